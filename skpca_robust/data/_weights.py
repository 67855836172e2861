"""Validate row weights."""

from typing import Any

import numpy as np


def check_sample_weight(sample_weight: Any, n_rows: int) -> np.ndarray:
    """Return a float64 weight for each row; None stands for 1."""
    weights = np.array(1 if sample_weight is None else sample_weight, dtype=np.float64)
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}. Give one weight for each of the "
            f"{n_rows} rows."
        )
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
        raise ValueError(
            "sample_weight must be finite, not negative, and not all zero."
        )
    return weights
