"""95% intervals of a smooth metric, from how much each row moves it.

An end is a quantile of the metric under random exponential weights, to first order and from
three moments. As in Clopper and Pearson's, the worst row counts once more. The end also
lies at least as far out as a kind of row that the sample missed could put the truth.
"""

from dataclasses import dataclass

import numpy as np
from scipy.stats import pearson3

# A sample in which a kind of row is expected this often misses it 2.5% of the time.
N_MISSED = -np.log(0.025)


@dataclass(frozen=True)
class Influence:
    """A metric's value, and how it answers to its rows.

    Attributes
    ----------
    parts
        Its derivative in the logarithm of each row's weight.
    worst, best
        For each class, the least and the most that one missed row adds to it.
    bias
        By how much `value` tends to lie above the truth.
    """

    value: float
    parts: np.ndarray
    worst: np.ndarray
    best: np.ndarray
    bias: float = 0.0

    def __neg__(self) -> "Influence":
        return Influence(-self.value, -self.parts, -self.best, -self.worst, -self.bias)

    def __sub__(self, other: "Influence") -> "Influence":
        return Influence(
            self.value - other.value,
            self.parts - other.parts,
            self.worst - other.best,
            self.best - other.worst,
            self.bias - other.bias,
        )

    def at_least(self) -> float:
        """Return the low end."""
        unseen = N_MISSED * min(self.worst.min(), 0)
        parts = np.r_[self.parts, self.parts.min()]
        if not (unit := np.abs(parts).max()):
            return float(self.value + unseen)
        variance, third = ((parts / unit) ** 2).sum(), 2 * ((parts / unit) ** 3).sum()
        end = pearson3.ppf(0.025, third / variance**1.5, scale=unit * variance**0.5)
        return float(self.value + min(parts[-1] + end - max(self.bias, 0), unseen))

    def at_most(self) -> float:
        """Return the high end."""
        return -(-self).at_least()


def missed_weight(weights: np.ndarray) -> float:
    """Return the weight of a missed row: as heavy as those that make up the variance."""
    relative = weights / weights.max()
    return float(weights.max() * (relative**3).sum() / (relative @ relative))
