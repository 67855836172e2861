"""Confidence intervals."""

import numpy as np
from scipy.stats import beta, binomtest, pearson3, t

Interval = tuple[float, float]


def rate_interval(hits: int, trials: int) -> Interval:
    """Return the exact 95% interval of a rate, by Clopper and Pearson."""
    if not trials:
        return 0.0, 1.0
    low, high = binomtest(hits, trials).proportion_ci()
    return float(low), float(high)


def rate_at_least(
    hits: np.ndarray, trials: np.ndarray | int, risk: float = 0.025
) -> np.ndarray:
    """Return the lower ends of many `rate_interval`s; counts may be fractions."""
    return np.where(hits > 0, beta.ppf(risk, hits, trials - hits + 1), 0)


def mean_at_least(values: np.ndarray, weights: np.ndarray, extra: float) -> float:
    """Return the lower end of a 95% interval for the weighted mean of values from -1 on.

    One more row, of weight `extra`, has the value -1: it stands for what the sample
    missed. The end is a quantile of the mean under Dirichlet weights, which for two
    values and equal weights is Clopper and Pearson's. Three moments give the quantile.
    """
    values, shares = np.r_[values, -1], np.r_[weights, extra] / (weights.sum() + extra)
    mean, overlap = shares @ values, shares @ shares
    parts = shares * (values - mean)
    if not (variance := parts @ parts / (1 + overlap)):
        return -1.0
    third = 2 * (parts**3).sum() / ((1 + overlap) * (1 + 2 * overlap))
    return max(
        float(pearson3.ppf(0.025, third / variance**1.5, mean, variance**0.5)), -1.0
    )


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
