"""Validate a user's rows, and read them in dense blocks."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from narwhals.dependencies import is_pandas_dataframe
from numpy.typing import DTypeLike
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import gen_batches
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from . import _frames

# What `check_rows` returns: an array of any numeric dtype, or a CSR matrix.
Matrix = Any

BLOCK_SIZE = 2**21


def check_rows(
    X: Any, fitted: BaseEstimator | None = None, *, finite: bool = True
) -> Matrix:
    """Return `X` as a numeric matrix, without copying an array or a memory map.

    With `fitted`, the columns must be those that this estimator was fitted on.
    """
    if fitted is not None:
        check_is_fitted(fitted)
    if hasattr(type(X), "collect"):
        raise TypeError("X is a LazyFrame, which has no rows yet. Pass X.collect().")
    if _frames.is_frame(X) and not all(X.shape):
        lacking = "columns" if len(X) else "rows"
        raise ValueError(
            f"X has no {lacking}: its shape is {X.shape}. Check its filters."
        )
    is_matrix = isinstance(X, np.ndarray) or sparse.issparse(X)
    options = {
        "dtype": "numeric" if is_matrix else [np.float64, np.float32],
        "accept_sparse": "csr",
        "ensure_all_finite": False,
        "allow_nd": True,
    }
    try:
        rows = check_array(_frames.decoded(X), **options)
    except (TypeError, ValueError) as error:
        if text := text_columns(X):
            raise ValueError(
                f"X has columns that are not numbers: {text[:5]}. Drop them, or encode "
                "them beforehand, for instance with OneHotEncoder. If they are numbers "
                "that were read as text, convert them, as with pandas.to_numeric."
            ) from error
        raise
    if rows.ndim > 2:
        raise ValueError(
            f"X has {rows.ndim} dimensions, {rows.shape}, but a row must be flat. "
            "Use X.reshape(len(X), -1), and begin a CNN with torch.nn.Unflatten."
        )
    if fitted is not None:
        check_columns(fitted, X, rows)
    if finite:
        check_finite(rows)
    return rows


def record_columns(estimator: BaseEstimator, X: Any, rows: Matrix) -> None:
    """Set `n_features_in_` and the names: last, so a failed fit changes nothing."""
    named = X if is_pandas_dataframe(X) else rows
    validate_data(estimator, named, reset=True, skip_check_array=True)
    # scikit-learn 1.8 does not see the names of every kind of frame.
    if named is not X and _frames.is_frame(X):
        estimator.feature_names_in_ = np.array(_frames.names(X), dtype=object)


def check_columns(fitted: BaseEstimator, X: Any, rows: Matrix) -> None:
    """Refuse other columns than those of `fit`."""
    names = list(getattr(fitted, "feature_names_in_", ()))
    if not (names and _frames.is_frame(X)) or is_pandas_dataframe(X):
        named = X if _frames.is_frame(X) else rows
        validate_data(fitted, named, reset=False, skip_check_array=True)
    elif _frames.names(X) != names:
        raise ValueError(
            "X must have the columns that were seen in fit, in the same order. Use "
            f"X.select(estimator.feature_names_in_), which begins {names[:5]}."
        )


def check_finite(rows: Matrix) -> None:
    """Refuse NaN and infinity, and say where the first one is."""
    if np.isfinite(rows.data if sparse.issparse(rows) else _extremes(rows)).all():
        return
    for span, block in row_blocks(rows):
        for row, column in np.argwhere(~np.isfinite(block))[:1]:
            cause = "NaN" if np.isnan(block[row, column]) else "infinity"
            raise ValueError(
                f"X contains {cause}, first in row {span.start + row}, column "
                f"{column}. Drop such rows, or fill them in beforehand, for instance "
                "with SimpleImputer."
            )


def column_range(rows: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """Return the least and the greatest value of each column."""
    least, most = (dense(side).ravel() for side in (rows.min(axis=0), rows.max(axis=0)))
    return least, most


def float_dtype(rows: Matrix) -> type[np.floating]:
    """Return the dtype of results: float32 stays, and all else becomes float64."""
    return np.float32 if rows.dtype == np.float32 else np.float64


def dense(rows: Matrix, dtype: DTypeLike = np.float64) -> np.ndarray:
    """Return a C-ordered array, which may share memory with `rows`."""
    if sparse.issparse(rows):
        rows = rows.astype(dtype).toarray()
    return np.ascontiguousarray(rows, dtype=dtype)


def row_blocks(
    rows: Matrix, dtype: DTypeLike = np.float64, width: int = 0
) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield dense blocks of bounded size; `width` is that of a wider result."""
    step = max(1, BLOCK_SIZE // max(rows.shape[1], width))
    for span in gen_batches(rows.shape[0], step):
        yield span, dense(rows[span], dtype)


def sample_rows(n_rows: int, limit: int | None, seed: int) -> np.ndarray:
    """Return the sorted positions of at most `limit` random rows."""
    if limit is None or limit >= n_rows:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(seed).choice(n_rows, limit, replace=False))


def _extremes(rows: np.ndarray) -> np.ndarray:
    return np.array([rows.min(), rows.max()], dtype=np.float64)


def text_columns(X: Any) -> list[Any]:
    """Return the names or positions of the columns that hold text or dates."""
    if _frames.is_frame(X):
        columns = {name: np.asarray(X[name]) for name in _frames.names(X)}
    elif isinstance(X, np.ndarray) and X.dtype.kind in "biuf":
        return []
    elif isinstance(X, list | np.ndarray) and np.asarray(X, dtype=object).ndim == 2:
        columns = dict(enumerate(np.asarray(X, dtype=object).T))
    else:
        return []
    return [
        name
        for name, values in columns.items()
        if values.dtype.kind in "USM" or any(isinstance(v, str) for v in values)
    ]
