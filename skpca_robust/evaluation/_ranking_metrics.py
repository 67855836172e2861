"""ROC AUC and average precision, with their intervals."""

from dataclasses import dataclass

import numpy as np

from ._influence import N_MISSED, Influence, missed_weight


@dataclass(frozen=True)
class Ranking:
    """How well scores rank the positive rows above the others. Weights are above 0.

    With `is_proved`, the scores are bounds, and the result holds for all scores that are
    no lower for the positives, and no higher for the others.
    """

    is_positive: np.ndarray
    weights: np.ndarray

    def __call__(self, scores: np.ndarray, is_proved: bool = False) -> float:
        return self._influence(scores, is_proved).value

    def at_least(self, scores: np.ndarray, is_proved: bool = False) -> float:
        """Return the low end of a 95% interval over samples of rows."""
        return max(self._influence(scores, is_proved).at_least(), 0.0)

    def at_most(self, scores: np.ndarray) -> float:
        """Return its high end."""
        return min(self._influence(scores).at_most(), 1.0)

    def lead_at_least(
        self, scores: np.ndarray, other: np.ndarray, is_proved: bool = False
    ) -> float:
        """Return the low end of a paired 95% interval of the lead over `other`."""
        lead = self._influence(scores, is_proved) - self._influence(other)
        return max(lead.at_least(), -1.0)

    def _influence(self, scores: np.ndarray, is_proved: bool = False) -> Influence:
        raise NotImplementedError

    def _by_class(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the weights of the positives and of the others, with 0 elsewhere."""
        return self.weights * self.is_positive, self.weights * ~self.is_positive


class RocAuc(Ranking):
    """The share of pairs in which the positive scores more. A tie counts half."""

    def _influence(self, scores: np.ndarray, is_proved: bool = False) -> Influence:
        positive, negative = (weights / weights.sum() for weights in self._by_class())
        rank = _rank(scores)
        # For each row, the share of the other class that it is on the right side of.
        placed = np.where(
            self.is_positive,
            1 - _through(rank, negative) + _tied(rank, negative) / 2,
            _through(rank, positive) - _tied(rank, positive) / 2,
        )
        value = float(np.clip(np.average(placed, weights=positive), 0, 1))
        missed = np.array([missed_weight(positive), missed_weight(negative)])
        missed /= 1 + N_MISSED * missed
        parts = (positive + negative) * (placed - value)
        return Influence(value, parts, -missed * value, missed * (1 - value))


class AveragePrecision(Ranking):
    """The mean, over the positives, of the precision at their own score."""

    def _influence(self, scores: np.ndarray, is_proved: bool = False) -> Influence:
        positive, negative = self._by_class()
        positive, negative = positive / positive.sum(), negative / positive.sum()
        rank = _rank(scores)
        if is_proved:
            # Tied positives all get the precision of the last, so they are set apart.
            rank = np.lexsort((self.is_positive, rank)).argsort()
        hits, alarms = _through(rank, positive), _through(rank, negative)
        flagged, from_below = hits + alarms, rank.max() - rank
        precision = hits / flagged
        value = float(np.average(precision, weights=positive))
        parts = positive * (precision - value)
        parts += positive * _through(from_below, positive / flagged * (1 - precision))
        parts -= negative * _through(from_below, positive / flagged * precision)

        hit, alarm = (N_MISSED * missed_weight(each) for each in (positive, negative))
        hit_last = (value + hit * (1 + hit) / (flagged.max() + hit)) / (1 + hit)
        hit_first = (positive @ ((hits + hit) / (flagged + hit)) + hit) / (1 + hit)
        # A missed negative is taken to pass most positives that no negative reaches.
        is_passed = hits > positive[alarms == 0].sum() / 3
        alarm_amid = positive @ (hits / (flagged + alarm * is_passed))
        worst = (np.array([hit_last, alarm_amid]) - value) / N_MISSED
        best = np.array([hit_first - value, 0]) / N_MISSED
        # A positive counts itself among the hits, where half of it would be fair.
        bias = positive @ (precision - (hits - positive / 2) / (flagged - positive / 2))
        if is_proved and np.ptp(self.weights[self.is_positive]):
            rows = self.is_positive
            value = _in_any_order(positive[rows], hits[rows], alarms[rows])
        return Influence(value, parts, worst, best, bias)


def _in_any_order(shares: np.ndarray, hits: np.ndarray, alarms: np.ndarray) -> float:
    """Bound the average precision of positives that differ in weight, from below.

    A light positive may lower it by rising past a heavy one. But no rise adds to the
    alarms at a given recall r. Precision, r / (r + alarms), is concave and rises with r, so
    a row's own is at least its mean over the row's stretch of recall, moved up by half the
    lightest row. The integral of that is the same in any order.
    """
    start = np.maximum(hits - shares, 0) + shares.min() / 2 + alarms
    return float(max(1 - alarms @ np.log1p(shares / start), 0))


def _rank(scores: np.ndarray) -> np.ndarray:
    """Return 0 for the highest score, 1 for the next, and so on."""
    return np.unique(-scores, return_inverse=True)[1]


def _tied(rank: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return for each row the sum over the rows of its rank."""
    return np.bincount(rank, values)[rank]


def _through(rank: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return for each row the sum over the rows of its rank or an earlier one."""
    return np.bincount(rank, values).cumsum()[rank]
