"""The entries of the steps that encode categories."""

from typing import Any

import numpy as np
from sklearn import preprocessing

from ..data._rows import Rows
from ..graph._entry import Encoding, Entry, Reading

_WIDENINGS = {*"if"}, {*"uf"}, {*"bO"}, {*"bf"}


def _one_hot(step: Any, given: Rows) -> Reading:
    widths = np.array([len(categories) for categories in step.categories_])
    for index, rare in enumerate(getattr(step, "infrequent_categories_", ())):
        widths[index] -= 0 if rare is None else len(rare) - 1
    if step.drop_idx_ is not None:
        widths -= [dropped is not None for dropped in step.drop_idx_]
    return Encoding(np.repeat(np.arange(given.width), widths), step.categories_)


def _one_hot_density(step: Any) -> tuple[float, float]:
    if not step.sparse_output:
        return 1, 1
    most = min(step.n_features_in_ / max(len(step.get_feature_names_out()), 1), 1)
    # A full sparse matrix must not pass for a dense one.
    is_fixed = step.drop is None and step.handle_unknown == "error" and most < 1
    return most * is_fixed, most


def _target(step: Any, given: Rows) -> Reading:
    width = len(step.encodings_) // given.width
    return Encoding(np.repeat(np.arange(given.width), width), step.categories_)


def _stores(step: Any) -> str | None:
    """Hold the settings to the fitted state, since they may have changed since."""

    def values(lists: Any) -> list[list[Any]]:
        return [[v if v == v else None for v in column] for column in lists]

    given, fitted = step.categories, step.categories_
    if isinstance(given, str) or values(given) != values(fitted):
        return "learned its categories from the rows: give categories, and refit"
    limits = step.min_frequency, step.max_categories
    if limits != (None, None) or hasattr(step, "infrequent_categories_"):
        return "counted which categories are infrequent"
    # It keeps them in the column's dtype. One null turns a frame's integers to floats,
    # and its Booleans to objects.
    if step.handle_unknown != "error" and hasattr(step, "feature_names_in_"):
        for listed, kept in zip(given, fitted, strict=True):
            if {np.asarray(listed).dtype.kind, kept.dtype.kind} in _WIDENINGS:
                return "a gap may decide its categories' dtype: give them the column's"
    return None


def _will_store(step: Any) -> str | None:
    if isinstance(step.categories, str) or step.min_frequency or step.max_categories:
        return (
            "learns its categories, or which are rare, from the rows: use SchemaEncoder"
        )
    return None


def _assumes(step: Any) -> str | None:
    """Another row might have been a null, which these rows do not show."""
    has_numbers = any(kept.dtype.kind in "biuf" for kept in step.categories_)
    if has_numbers and step.handle_unknown != "error":
        return (
            "no encoded column is of nullable integers or Booleans; cast those to text"
        )
    return None


ENTRIES = {
    preprocessing.OneHotEncoder: Entry(
        _one_hot,
        stores=_stores,
        will_store=_will_store,
        assumes_of_frames=_assumes,
        density=_one_hot_density,
        keeps_dtype=True,
    ),
    preprocessing.OrdinalEncoder: Entry(
        lambda step, given: Encoding(np.arange(given.width), step.categories_),
        stores=_stores,
        will_store=_will_store,
        assumes_of_frames=_assumes,
        keeps_dtype=True,
    ),
    preprocessing.TargetEncoder: Entry(_target, is_cross_fitted=True),
}
