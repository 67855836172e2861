"""Validate class labels, and a regressor's targets."""

from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils import assert_all_finite
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, column_or_1d

from ._frames import decoded
from ._matrices import Matrix
from ._text import lookalikes


def check_labels(y: Any, rows: Matrix) -> np.ndarray:
    """Return one label for each row, as an array of the labels' own type."""
    if y is None:
        raise ValueError("This requires y to be passed, but the target y is None.")
    # scikit-learn would turn pandas' booleans and nullable integers into floats.
    y = column_or_1d(np.asarray(decoded(y)), warn=True)
    check_consistent_length(rows, y)
    kinds = str | int | float | np.generic
    if y.dtype == object and not all(isinstance(v, kinds) and v == v for v in y):
        raise ValueError("y has missing labels. Drop those rows, or label them.")
    assert_all_finite(y, input_name="y")
    check_classification_targets(y)
    return y


def check_several(classes: np.ndarray) -> None:
    """Refuse to train on one class."""
    if len(classes) < 2:
        raise ValueError(
            f"y has one class, {classes.tolist()[0]!r}. Give rows of two or more."
        )


def check_targets(y: Any, rows: Matrix) -> np.ndarray:
    """Return one finite float64 for each row."""
    if y is None:
        raise ValueError("This requires y to be passed, but the target y is None.")
    y = column_or_1d(np.asarray(decoded(y)), warn=True)
    check_consistent_length(rows, y)
    if y.dtype.kind not in "biuf" and not all(isinstance(v, Real | Decimal) for v in y):
        raise ValueError(
            "y has text or missing values, where a regressor's targets are numbers. Drop "
            "those rows, or convert them."
        )
    assert_all_finite(y := y.astype(np.float64), input_name="y")
    return y


def check_known(y: np.ndarray, classes: np.ndarray, name: str = "y") -> list[Any]:
    """Return the labels that the model never saw, unless they seem to be its own, recoded.

    A fold may well hold a rare class that its training rows lacked.
    """
    shown, known = np.unique(y).tolist(), classes.tolist()
    if not (unseen := [label for label in shown if label not in known]):
        return []
    stands_in = len(shown) == len(known) == 2
    is_common = np.isin(y, unseen).mean() > max(0.2, 2 / len(y))
    if stands_in or is_common or lookalikes(unseen, known):
        raise ValueError(
            f"{name} has labels that the model never saw, such as {unseen[:5]}; its "
            f"classes are {known[:10]}. Spell them as in fit, or stratify the split."
        )
    return unseen
