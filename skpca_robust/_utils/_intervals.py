"""Confidence intervals."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import beta, t

Interval = tuple[float, float]


def rate_at_least(hits: ArrayLike, trials: int, risk: float) -> np.ndarray:
    """Return the Clopper-Pearson lower bound on a rate, wrong with chance `risk`."""
    hits = np.asarray(hits)
    return np.where(hits > 0, beta.ppf(risk, np.maximum(hits, 1), trials - hits + 1), 0)


def rate_interval(hits: int, trials: int) -> Interval:
    """Return the exact 95% interval of a rate."""
    low = rate_at_least(hits, trials, 0.025)
    return float(low), float(1 - rate_at_least(trials - hits, trials, 0.025))


def mean_interval(shares: np.ndarray) -> Interval:
    """Return a 95% interval for the mean of independent values in [0, 1]."""
    n = len(shares)
    if n < 2:
        return 0.0, 1.0
    # A sample with no spread still leaves room for a rare row that differs.
    margin = max(
        t.ppf(0.975, n - 1) * shares.std(ddof=1) / n**0.5, 1 - 0.025 ** (1 / n)
    )
    return float(max(shares.mean() - margin, 0)), float(min(shares.mean() + margin, 1))
