"""How far rounding can take a computed value, as a share of its magnitude."""

from collections.abc import Callable
from typing import Any

import numpy as np


def unit_rounding(dtype: Any) -> float:
    """Bound the error of storing a number."""
    return float(np.finfo(dtype).eps) / 2


def rounding_factor(n_terms: int, dtype: Any = np.float32) -> float:
    """Bound the error of a sum, as a share of the sum of its terms' magnitudes.

    Up to 9 terms this is the worst case. Beyond, it assumes that errors do not all
    fall the same way, and so grow with the square root (Higham and Mary, 2019).
    """
    return min(n_terms + 1, 4 + 2 * n_terms**0.5) * unit_rounding(dtype)


def function_rounding(dtype: Any) -> float:
    """Bound the error of a function such as log. Half precision rounds a single's."""
    return (2 if np.dtype(dtype) == np.float16 else 64) * unit_rounding(dtype)


def least_single(limits: np.ndarray) -> np.ndarray:
    """Return the least float64 that, rounded to float32, is at least each limit."""
    with np.errstate(over="ignore", invalid="ignore"):
        above = limits.astype(np.float32)
        above = np.where(above < limits, np.nextafter(above, np.inf), above)
        middle = above.astype(np.float64) / 2 + np.nextafter(
            above, -np.inf
        ) / np.float64(2)
        return np.where(
            middle.astype("f") < above, np.nextafter(middle, np.inf), middle
        )


def least_true(
    holds: Callable[[np.ndarray], np.ndarray], low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """Return the least float64 from which each entry of `holds` is true, by bisection.

    It is -inf where that is true at `low` already, and inf where not even at `high`.
    """

    def ordered(bits: np.ndarray) -> np.ndarray:
        return bits ^ (bits >> 63 & np.int64(2**63 - 1))

    below, above = (
        ordered(np.array(end, np.float64).view(np.int64)) for end in (low, high)
    )
    for _ in range(64):
        middle = (below >> 1) + (above >> 1) + (below & above & 1)
        is_true = holds(ordered(middle).view(np.float64))
        below = np.where(is_true, below, middle)
        above = np.where(is_true, middle, above)
    least = np.where(holds(high), ordered(above).view(np.float64), np.inf)
    return np.where(holds(low), -np.inf, least)
