"""Ask a classifier of any kind how much it favours each class."""

from typing import Any

import numpy as np

from ..data._rows import Rows
from ._parse import parse
from ._thresholds import cut_of

_TINY = 1e-300


def score_method(model: Any, n_classes: int) -> str:
    """Return the name of its most telling method that has a value for each class."""
    if hasattr(model, "predict_proba"):
        return "predict_proba"
    if not hasattr(model, "decision_function"):
        return "predict"
    steps = parse(model).walk()
    shapes = {getattr(step.estimator, "decision_function_shape", "") for step in steps}
    # With three classes, the scores of the three pairs would pass for theirs.
    return "decision_function" if n_classes == 2 or "ovo" not in shapes else "predict"


def top_leads(scores: np.ndarray) -> np.ndarray:
    """Return how far each row's best score is above its next, beside 1 plus its size."""
    if scores.shape[1] == 1:
        return np.full(len(scores), np.inf)
    second, best = np.sort(scores, axis=1)[:, -2:].T
    with np.errstate(invalid="ignore"):
        return (best - second) / (1 + abs(best))


def threshold_leads(model: Any, threshold: Any, table: Rows) -> np.ndarray:
    """Do so for the distance from the cut of a `threshold` that ends the model."""
    method, cut, positive = cut_of(threshold)
    answers = np.asarray(table.given_to(getattr(model, method)), np.float64)
    if method == "predict_proba":
        return abs(answers[:, positive] - cut) / max(cut, _TINY)
    return abs(answers.ravel() * (1 if positive else -1) - cut) / (1 + abs(cut))


def class_scores(model: Any, method: str, table: Rows, classes: np.ndarray) -> Any:
    """Return log probabilities, scores, or else 1 for the predicted class."""
    answers = np.asarray(table.given_to(getattr(model, method)))
    if method == "predict":
        return 1.0 * (answers.reshape(-1, 1) == classes)
    scores = answers.astype(np.float64)
    if method == "predict_proba":
        scores = np.log(scores.clip(0) + _TINY)
    elif scores.ndim == 1:
        scores = np.c_[-scores, scores] / 2
    if scores.shape[1:] != (len(classes),):
        return class_scores(model, "predict", table, classes)
    return scores
