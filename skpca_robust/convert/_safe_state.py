"""What a listed step's fit may hold of the rows, although its settings are safe.

The settings may have changed since, and one row may have decided a dtype or a container.
"""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

ROWS_DECIDE_SPARSITY = "the rows decide if its output is sparse: set sparse_threshold=0"
_OUTDATED = "was fitted under other settings, and learned from the rows: refit it"
# One null turns a frame's integers into floats, and its Booleans into objects.
_WIDENINGS = {*"if"}, {*"uf"}, {*"bO"}, {*"bf"}


def of_column_transformer(step: Any) -> str | None:
    """Require dense output. It is sparse only if the rows had few enough values."""
    check_is_fitted(step)
    return f"{ROWS_DECIDE_SPARSITY}, and refit" if step.sparse_output_ else None


def of_encoder(step: Any) -> str | None:
    """Require the given categories, in a dtype that no null has widened."""

    def values(lists: Any) -> list[list[Any]]:
        return [[v if v == v else None for v in column] for column in lists]

    given, fitted = step.categories, step.categories_
    if values(given) != values(fitted) or hasattr(step, "infrequent_categories_"):
        return _OUTDATED
    if step.handle_unknown != "error" and hasattr(step, "feature_names_in_"):
        for own, kept in zip(given, fitted, strict=True):
            if {np.asarray(own).dtype.kind, kept.dtype.kind} in _WIDENINGS:
                return (
                    "a missing value may decide its categories' dtype: give them the "
                    "column's"
                )
    return None


def of_imputer(step: Any) -> str | None:
    """Require the given constant, and a dtype that no null could have widened."""
    fills = [0, "missing_value"] if step.fill_value is None else [step.fill_value]
    is_constant = all(value in fills for value in step.statistics_.tolist())
    if not is_constant or step.indicator_ is not None:
        return _OUTDATED
    marker = step.missing_values
    imputes_nulls = not np.isscalar(marker) or marker != marker
    if imputes_nulls and (dtype := step._fit_dtype).char in "?bBhHiIlLqQef":
        return (
            f"a missing value may decide that its columns are {dtype}: cast to float64, "
            "and refit"
        )
    return None


def of_indicator(step: Any) -> str | None:
    """Require a mark for every column."""
    return None if len(step.features_) == step.n_features_in_ else _OUTDATED
