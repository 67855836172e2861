"""Validate class labels."""

from typing import Any

import numpy as np
from sklearn.utils import assert_all_finite
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, column_or_1d

from ._frames import decoded
from ._rows import Rows


def check_labels(y: Any, rows: Rows) -> np.ndarray:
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
