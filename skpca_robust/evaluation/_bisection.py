"""The steps of a bisection on each row's own radius."""

from typing import Any

import numpy as np

MAX_STEPS = 40
# By then a search from above has come down to 1e-38 of where it began.
_MAX_DESCENTS = 7


def between(low: np.ndarray, high: np.ndarray, step: int) -> np.ndarray:
    """Bisect the exponent, since eps may exceed a radius by any number of digits."""
    return np.where(low > 0, np.sqrt(low) * np.sqrt(high), high * 0.5 ** (2**step))


def are_apart(low: np.ndarray, high: np.ndarray, precision: float, step: int) -> Any:
    """Return which rows need another step."""
    return (low < high * (1 - precision)) & ((low > 0) | (step < _MAX_DESCENTS))
