"""Confidence intervals."""

import numpy as np
from scipy.stats import beta, binomtest, t

Interval = tuple[float, float]


def rate_interval(hits: int, trials: int) -> Interval:
    """Return the exact 95% interval of a rate, by Clopper and Pearson."""
    if not trials:
        return 0.0, 1.0
    low, high = binomtest(hits, trials).proportion_ci()
    return float(low), float(high)


def rate_at_least(hits: np.ndarray, trials: np.ndarray | int) -> np.ndarray:
    """Return the lower ends of many `rate_interval`s; counts may be fractions."""
    return np.where(hits > 0, beta.ppf(0.025, hits, trials - hits + 1), 0)


def mean_interval(shares: np.ndarray, shared_variance: float = 0.0) -> Interval:
    """Return a 95% interval for the mean of values in [0, 1].

    `shared_variance` is what they add to its variance by not being independent.
    """
    n = len(shares)
    if n < 2:
        return 0.0, 1.0
    error = (shares.var(ddof=1) / n + shared_variance) ** 0.5
    # A sample with no spread still leaves room for a rare row that differs.
    margin = max(t.ppf(0.975, n - 1) * error, rate_interval(0, n)[1])
    return float(max(shares.mean() - margin, 0)), float(min(shares.mean() + margin, 1))
