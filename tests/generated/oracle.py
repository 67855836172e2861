"""Ask a fitted model about cells, handed over in the user's container and dtypes."""

import numpy as np
from scipy import sparse

from .findings import gist
from .modules import Bare
from .regressors import Predicted
from .scores import class_scores
from .trees import Native

MAX_RETRIES = 12


def given_of(model):
    """Return what is inside those that only stand in for a classifier."""
    if isinstance(model, Predicted):
        return given_of(model.regressor)
    if isinstance(model, Native):
        return model.booster_
    return model.module_ if isinstance(model, Bare) else model


class Oracle:
    def __init__(self, model, training, scored):
        self.model, self.training, self.scored = model, training, scored
        self.classes = np.asarray(model.classes_)
        # What the user hands to the library.
        self.given = given_of(model)
        self.errors = set()  # the gist of each ValueError that the model has raised

    def labels(self, rows):
        """Return the position of each row's class, or NaN where `predict` fails."""

        def predict(X):
            # CatBoost's classes need not be sorted, and its labels may stand in a column.
            labels = np.reshape(self.model.predict(X), (-1, 1))
            return (labels == self.classes).argmax(axis=1, keepdims=True)

        return self._ask(predict, rows, 1)[:, 0]

    def labels_of(self, X):
        try:
            return np.ravel(self.model.predict(X))
        except ValueError:
            if not sparse.issparse(X):
                raise
            return np.ravel(self.model.predict(X.toarray()))

    def scores(self, rows):
        return self._ask(lambda X: class_scores(self.model, X), rows, len(self.classes))

    def margins(self, rows, label):
        """Return how far one class's score is above all others."""
        scores = self.scores(rows)
        return scores[:, label] - np.delete(scores, label, axis=1).max(axis=1)

    def _ask(self, method, rows, width):
        """Ask in batches of one set of dtypes, as if each row had come alone."""
        answers = np.full((len(rows), width), np.nan)
        widened = self.scored.with_cells(rows).widened() @ 2 ** np.arange(rows.shape[1])
        batches = [np.flatnonzero(widened == key) for key in np.unique(widened)]
        retries = 0
        while batches:
            batch = batches.pop(0)
            X = self.scored.with_cells(rows[batch]).build()
            try:
                answers[batch] = method(X)
            except Exception as error:
                if isinstance(error, ValueError):
                    self.errors.add(gist(error))
                # Some row has left a step's domain. It has no class, so it flips nothing.
                if len(batch) > 1 and (retries := retries + 1) <= MAX_RETRIES:
                    batches += np.array_split(batch, 2)
        return answers
