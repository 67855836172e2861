"""How far rounding can take a sum of products."""

import numpy as np
from numpy.typing import DTypeLike


def rounding_factor(n_terms: int, dtype: DTypeLike = np.float32) -> float:
    """Bound the error of a sum, as a share of the sum of its terms' magnitudes.

    Up to 9 terms this is the worst case. Beyond, it assumes that errors do not all
    fall the same way, and so grow with the square root (Higham and Mary, 2019).
    """
    unit = float(np.finfo(np.dtype(dtype)).eps) / 2
    return min(n_terms + 1, 4 + 2 * n_terms**0.5) * unit
