"""How sure a classifier is of each row, as evidence that it was trained on it."""

from typing import Any

import numpy as np

from ..convert._answers import class_scores, score_method
from ..convert._order import check_column_order
from ..convert._parse import parse
from ..data._labels import check_known, check_labels
from ..data._rows import Rows
from ..mechanisms._step import PrivateStep
from ._raw_columns import check_same_columns, check_same_spelling

_ROUNDING, _MOST_TIED = 1e-5, 0.9


def is_classifier(model: Any) -> bool:
    """Whether it is fitted, and gives labels."""
    return hasattr(model, "predict") and hasattr(model, "classes_")


def prediction_scores(
    model: Any, members: Rows, others: Rows, y_members: Any, y_others: Any
) -> np.ndarray:
    """Return how sure the model is of each member, and then of each other row."""
    if not is_classifier(model):
        raise ValueError(
            f"target='predictions' needs a fitted classifier, and this "
            f"{type(model).__name__} is none. To audit a PCA, use target='pca'."
        )
    classes = np.asarray(model.classes_)
    if not hasattr(model, "feature_names_in_"):
        check_same_columns(members, others)
    for table in (members, others):
        check_column_order(model, table)
    check_same_spelling(members, others)
    if y_members is not None:
        y_members = check_labels(y_members, members.data)
        y_others = check_labels(y_others, others.data)
        check_known(y_others, classes, "y_non_members")
        if unseen := check_known(y_members, classes, "y_members"):
            raise ValueError(
                f"y_members has {unseen[:5]}, which the model never saw. Give the rows "
                "that it was fitted on, with their labels as in fit."
            )
    pairs = (members, y_members), (others, y_others)
    leads = np.concatenate([_sureness(model, classes, *pair) for pair in pairs])
    return _without_rounding(leads)


def _sureness(model: Any, classes: np.ndarray, table: Rows, labels: Any) -> np.ndarray:
    """Return the lead of each row's label; without labels, that of the likeliest class."""
    method = score_method(model, len(classes))
    leads = np.empty(len(table))
    for rows, block in table.blocks():
        scores = class_scores(model, method, block, classes)
        is_own = np.arange(len(classes)) == scores.argmax(axis=1)[:, None]
        if labels is not None:
            is_own = labels[rows, None] == classes
        # As a ratio, a probability that rounds to 1 still tells rows apart.
        own, others = (
            np.logaddexp.reduce(np.where(mask, scores, -np.inf), axis=1)
            for mask in (is_own, ~is_own)
        )
        leads[rows] = np.nan_to_num(own - others)
    return leads


def says_nothing(confidences: np.ndarray) -> bool:
    """Whether nearly all are equal, as those of a fully grown tree are."""
    counts = np.unique(confidences, return_counts=True)[1]
    return bool(counts.max() > _MOST_TIED * len(confidences))


def _without_rounding(scores: np.ndarray) -> np.ndarray:
    """Merge scores that differ by rounding, which may follow the group or its dtype."""
    values, positions = np.unique(scores, return_inverse=True)
    is_first = np.r_[True, np.diff(np.arcsinh(values)) > _ROUNDING]
    first, last = (
        values[ends][is_first.cumsum() - 1]
        for ends in (is_first, np.roll(is_first, -1))
    )
    # Among very many rows, a run of near neighbours may be no tie at all.
    is_tie = np.arcsinh(last) - np.arcsinh(first) < 100 * _ROUNDING
    return np.where(is_tie, first, values.round(4))[positions]


def delta_of(model: Any) -> float:
    """Return the delta at which the model's guarantee is stated, if it has one."""
    steps = (step.estimator for step in parse(model).walk())
    fitted = (s for s in steps if isinstance(s, PrivateStep) and hasattr(s, "_spent"))
    return max((step._spent["delta"] for step in fitted), default=0.0)
