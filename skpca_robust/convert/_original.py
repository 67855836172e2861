"""A fitted model's parts, and its own answers."""

from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.utils.validation import check_is_fitted

from ..data._frames import dictionaries_with_nulls
from ..data._rows import Rows
from ..graph._source import Source
from ..transformers._schema import SchemaEncoder
from ._answers import class_scores, score_method, threshold_leads, top_leads
from ._native import adapted, is_native
from ._parse import Step, parse
from ._thresholds import wrapped


class Parts(NamedTuple):
    """A model's transformers and classifier, and the thresholds and calibration on it."""

    tree: Step
    steps: list[Step]
    last: Step
    wrappers: list[Step]

    @classmethod
    def of(cls, estimator: Any, name: str = "") -> Self:
        """Parse a fitted model. The outermost of `wrappers` comes first."""
        tree, wrappers = parse(adapted(estimator), name), []
        *steps, last = tree.sequence()
        if is_native(last.estimator):
            raise ValueError(
                "scikit-learn's Pipeline cannot hold a native Booster. Join the fitted "
                "steps and the booster with skpca_robust.make_pipeline."
            )
        while isinstance(last.estimator, BaseEstimator) or hasattr(
            last.estimator, "initialized_"
        ):
            check_is_fitted(last.estimator)
            inner = wrapped(last)
            if len(inner) != 1 or len(inner[0].estimator.classes_) != 2:
                break
            wrappers.append(last)
            *more, last = inner[0].sequence()
            steps += more
        return cls(tree, steps, last, wrappers)

    @property
    def outermost(self) -> Any:
        """The estimator whose labels the model gives."""
        return [*self.wrappers, self.last][0].estimator


def check_one_label(step: Source, has_one: bool) -> None:
    """Refuse a regressor, a transformer, or a classifier of several labels at once."""
    if not has_one:
        raise ValueError(
            f"{step} is not a classifier with one label for each row. End the pipeline "
            "in one; for several labels, score a classifier of each."
        )


class Estimator:
    """A model with `predict`."""

    def __init__(self, parts: Parts) -> None:
        self.parts, self.model = parts, parts.tree.estimator

    def predict(self, table: Rows) -> np.ndarray:
        """Return its labels."""
        last = self.parts.last
        self._refuse_null_categories(table)
        labels = np.asarray(table.given_to(self.model.predict))
        check_one_label(last, labels.size == len(table))
        if labels.dtype.kind == "f" and (labels % 1 != 0).any():
            raise ValueError(
                f"The predict of {last} gives numbers such as "
                f"{labels[labels % 1 != 0].flat[0]:.3g}, and not labels. Pass a "
                "classifier; a native booster must stand alone."
            )
        return labels.ravel()

    def predict_features(self, table: Rows, features: Rows) -> np.ndarray:
        """Do so for rows that its steps have already taken to `features`."""
        if self.parts.wrappers:
            return self.predict(table)
        return np.ravel(features.given_to(self.parts.last.estimator.predict))

    def scores(self, table: Rows, labels: np.ndarray) -> np.ndarray:
        """Return how much it favours each of these labels."""
        return class_scores(self.model, self._method, table, labels)

    def leads(self, table: Rows, labels: np.ndarray) -> np.ndarray:
        """Return the share by which each row's scores must change, for another class."""
        last, outermost = self.parts.last.estimator, self.parts.outermost
        if type(last) is KNeighborsClassifier and last.weights == "uniform":
            # It counts votes, whose ties stay ties.
            return np.full(len(table), np.inf)
        if isinstance(outermost, FixedThresholdClassifier | TunedThresholdClassifierCV):
            return threshold_leads(self.model, outermost, table)
        return top_leads(self.scores(table, labels))

    @cached_property
    def _method(self) -> str:
        if not hasattr(self.model, "classes_"):
            return "predict"
        return score_method(self.model, len(self.model.classes_))

    def _refuse_null_categories(self, table: Rows) -> None:
        """Refuse nulls that scikit-learn's steps would take for another row's category."""
        for name in dictionaries_with_nulls(table.data):
            if not isinstance(self.parts.tree.sequence()[0].estimator, SchemaEncoder):
                raise ValueError(
                    f"Column {name!r} is a pyarrow dictionary with nulls, for which NumPy "
                    "gets another row's category. Cast it to a plain type, such as string."
                )


class BareModule(NamedTuple):
    """A torch module, whose labels are the positions of its scores."""

    own_scores: Any

    def predict(self, table: Rows) -> np.ndarray:
        """Return the position of each row's largest score."""
        return self.own_scores(table).argmax(axis=1)

    def predict_features(self, table: Rows, features: Rows) -> np.ndarray:
        """Do the same, since it has no steps."""
        return self.predict(table)

    def scores(self, table: Rows, labels: np.ndarray) -> np.ndarray:
        """Return its logits."""
        return self.own_scores(table)

    def leads(self, table: Rows, labels: np.ndarray) -> np.ndarray:
        """Return the share by which each row's logits must change, for another class."""
        return top_leads(self.own_scores(table))
