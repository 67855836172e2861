"""Ask a classifier of any kind how much it favours each class."""

from typing import Any

import numpy as np

from ..data._rows import Rows
from ._parse import parse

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
