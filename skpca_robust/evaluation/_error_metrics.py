"""A regressor's mean absolute and root mean squared error, with their intervals."""

from dataclasses import dataclass

import numpy as np

from ._influence import Influence, missed_weight

# However heavy the tail looks, a missed row is at most this many times the largest.
_MAX_GROWTH = 4


@dataclass(frozen=True)
class NegativeError:
    """Minus the root of the mean `power` of the errors. Weights are above 0."""

    y: np.ndarray
    weights: np.ndarray
    power: int

    def __call__(self, predicted: np.ndarray, is_proved: bool = False) -> float:
        errors = np.abs(predicted - self.y)
        if (unit := errors.max()) in (0, np.inf):
            return 0 - float(unit)
        mean = np.average((errors / unit) ** self.power, weights=self.weights)
        return float(-unit * mean ** (1 / self.power))

    def at_least(self, predicted: np.ndarray, is_proved: bool = False) -> float:
        """Return the low end of a 95% interval over samples of rows."""
        if (score := self(predicted)) in (0, -np.inf):
            return score
        return score * self._mean(self._losses(predicted)).at_most() ** (1 / self.power)

    def at_most(self, predicted: np.ndarray) -> float:
        """Return its high end."""
        if not (score := self(predicted)):
            return score
        least = max(self._mean(self._losses(predicted)).at_least(), 0)
        return score * least ** (1 / self.power)

    def lead_at_least(
        self, predicted: np.ndarray, other: np.ndarray, is_proved: bool = False
    ) -> float:
        """Return the low end of a paired 95% interval of the lead over `other`."""
        score, other_score = self(predicted), self(other)
        if score == -np.inf:
            return score
        # To first order, each row's part in the two roots.
        gains = score * self._losses(predicted) - other_score * self._losses(other)
        lead = self._mean(gains / self.power, is_signed=True)
        return score - other_score + lead.at_least() - lead.value

    def _losses(self, predicted: np.ndarray) -> np.ndarray:
        """Return the errors to the power, in units of their mean."""
        return np.abs((predicted - self.y) / (self(predicted) or 1)) ** self.power

    def _mean(self, values: np.ndarray, is_signed: bool = False) -> Influence:
        shares = self.weights / self.weights.sum()
        mean, largest = float(shares @ values), _beyond(np.abs(values))
        ends = np.array([[-largest if is_signed else 0], [largest]])
        missed = missed_weight(shares)
        worst, best = (ends - mean) * missed / (1 + missed)
        return Influence(mean, shares * (values - mean), worst, best)


def _beyond(sizes: np.ndarray) -> float:
    """Return the mean size of a row beyond the largest, by Hill's estimate of the tail."""
    sizes = np.sort(sizes[sizes > 0])
    top = sizes[-int(len(sizes) ** 0.5) - 1 :]
    tail = np.mean(np.log(top[1:]) - np.log(top[0])) if len(top) > 1 else 1
    return float(top.max(initial=0) / max(1 - tail, 1 / _MAX_GROWTH))
