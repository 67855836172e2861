"""Which rows train, which pick the epoch, and how much each counts."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils.class_weight import compute_class_weight

from ..convert._recoding import as_named
from ..data._matrices import Matrix, dense, float_dtype

ClassWeight = Mapping[Any, float] | str | None

# Fewer rows than this would pick an epoch by chance.
_MIN_VALIDATION_ROWS = 10


def split_rows(
    labels: np.ndarray, sample_weight: np.ndarray, size: float | None, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the training and the validation rows; a row of weight 0 is in neither."""
    rows = np.flatnonzero(sample_weight)
    held = _hold_out(labels[rows], size, seed)
    return rows[~held], rows[held]


def merge_equal_rows(
    X: Matrix, labels: np.ndarray, sample_weight: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return one of each distinct row among `rows`, and weights that make up for the rest.

    They are sorted by content, so that a weight of 2 and a repeated row give the same
    sum even in float32, whose rounding Adam would magnify.
    """
    first: dict[tuple[int, bytes], int] = {}
    weights = sample_weight.copy()
    for row, values in zip(rows, dense(X[rows], float_dtype(X)), strict=True):
        kept = first.setdefault((labels[row], values.tobytes()), row)
        if kept != row:
            weights[kept], weights[row] = weights[kept] + weights[row], 0
    return np.array([first[key] for key in sorted(first)]), weights


def _hold_out(labels: np.ndarray, size: float | None, seed: int) -> np.ndarray:
    """Return a stratified mask of validation rows, which spares a row of each class."""
    held = np.zeros(len(labels), dtype=bool)
    if size is None:
        return held
    counts = np.bincount(labels)
    available = len(labels) - int(np.count_nonzero(counts))
    if isinstance(size, Integral) and size > available:
        raise ValueError(
            f"validation_size={size} leaves too few of the {len(labels)} rows to train "
            f"on. Use at most {available}, a fraction, or None."
        )
    n_held = size if isinstance(size, Integral) else min(size * len(labels), available)
    if not isinstance(size, Integral) and n_held < _MIN_VALIDATION_ROWS:
        return held
    order = np.lexsort((np.random.default_rng(seed).random(len(labels)), labels))
    rank = np.arange(len(labels)) - np.repeat(counts.cumsum() - counts, counts)
    quantile = (rank + 1) / counts[labels[order]]
    held[order[np.argsort(quantile, kind="stable")[: int(n_held)]]] = True
    return held


def row_weights(
    class_weight: ClassWeight,
    y: np.ndarray,
    sample_weight: np.ndarray,
    train: np.ndarray,
) -> tuple[np.ndarray, float]:
    """Return each row's weight, and its unit: the mean sample weight in `train`."""
    largest = sample_weight.max()  # Their sum may overflow.
    unit = (sample_weight[train] / largest).mean() * largest
    weights = sample_weight / unit
    return weights * class_weight_of_rows(class_weight, y, weights), float(unit)


def class_weight_of_rows(
    class_weight: ClassWeight, y: np.ndarray, sample_weight: np.ndarray
) -> np.ndarray:
    """Return the weight of each row's class."""
    if class_weight is None:
        return np.ones(len(y))
    classes, labels = np.unique(y, return_inverse=True)
    if isinstance(class_weight, Mapping):
        classes = as_named(classes, class_weight)
    # "balanced" divides by each class's total, which may be 0; such rows never train.
    counted = np.where(np.bincount(labels, sample_weight)[labels], sample_weight, 1)
    weights = compute_class_weight(
        class_weight, classes=classes, y=classes[labels], sample_weight=counted
    )
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
        raise ValueError("class_weight must be finite, not negative, and not all 0.")
    return weights[labels]
