"""Recall at a false-positive rate, with intervals that allow for the threshold's error."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betainc, ndtr

from ._influence import missed_weight
from ._ranking_metrics import Ranking

# Sums of weights round, and a rate of just `max_fpr` must pass.
_ROUNDING = 1e-12
_N_DRAWS = 4000


@dataclass(frozen=True)
class RecallAtFpr(Ranking):
    """The share of positives above the lowest threshold that keeps to `max_fpr`."""

    max_fpr: float

    def __call__(self, scores: np.ndarray, is_proved: bool = False) -> float:
        return self._share(scores > self._cut(scores), self.is_positive)

    def fpr(self, scores: np.ndarray) -> float:
        """Return the false-positive rate that is reached."""
        rate = self._share(scores > self._cut(scores), ~self.is_positive)
        return min(rate, self.max_fpr)

    def threshold(self, scores: np.ndarray) -> float:
        """Return a score from which on rows are flagged, clear of the model's rounding."""
        cut = self._cut(scores)
        following = scores[scores > cut].min(initial=np.inf)
        # Compared with float32 scores, it would be rounded too, and must not meet the cut.
        with np.errstate(over="ignore"):
            clear = float(np.nextafter(np.float32(cut), np.float32(np.inf)))
        halfway = (cut + following) / 2 if following < np.inf else cut
        return float(min(max(halfway, clear), following))

    def at_least(self, scores: np.ndarray, is_proved: bool = False) -> float:
        """Return the low end of a 95% interval over samples of rows."""
        perfect = self.is_positive.astype(float)
        return min(1 + self.lead_at_least(scores, perfect), self(scores))

    def at_most(self, scores: np.ndarray) -> float:
        """Return its high end."""
        useless = -self.is_positive.astype(float)
        return abs(self.lead_at_least(useless, scores))

    def lead_at_least(
        self, scores: np.ndarray, other: np.ndarray, is_proved: bool = False
    ) -> float:
        """Return the low end of a paired 95% interval of the lead over `other`.

        Each draw takes thresholds that the negatives leave plausible, and then Dirichlet
        weights for the positives that are won, lost and tied at those. Each class gets one
        more row, which goes against the lead.
        """
        rng, overlap = np.random.default_rng(0), self._overlap(scores, other)
        first, second = rng.standard_normal((2, _N_DRAWS))
        second = overlap * first + np.sqrt(1 - overlap**2) * second
        cuts = self._cuts(scores, np.inf, first), self._cuts(other, -np.inf, second)

        rows = self.is_positive
        weights = self.weights[rows] / self.weights[rows].max()
        total, squares = _won_lost_tied(scores[rows], other[rows], cuts, weights)
        # A sum of exponential weights is about the gamma with its mean and variance.
        scale = np.clip(squares / np.where(total > 0, total, 1), _ROUNDING, 1)
        won, lost, tied = rng.gamma(np.maximum(total, 0) / scale, scale)
        lost += rng.exponential(missed_weight(weights), _N_DRAWS)
        end = np.quantile((won - lost) / (won + lost + tied), 0.025)
        return min(float(end), self(scores) - self(other))

    def _share(self, is_flagged: np.ndarray, rows: np.ndarray) -> float:
        return float(np.average(is_flagged[rows], weights=self.weights[rows]))

    def _cut(self, scores: np.ndarray) -> float:
        """Return the highest score of a negative that is not flagged."""
        rows = ~self.is_positive
        values, rank = np.unique(-scores[rows], return_inverse=True)
        rates = np.bincount(rank, self.weights[rows]).cumsum()
        most = self.max_fpr * rates[-1] * (1 + _ROUNDING)
        return float(-values[(rates[:-1] <= most).sum()])

    def _cuts(self, scores: np.ndarray, missed: float, z: np.ndarray) -> np.ndarray:
        """Return the quantiles of the true cut at normal deviates, with one missed row."""
        rows = ~self.is_positive
        weights = self.weights[rows] / self.weights[rows].max()
        weights = np.r_[np.maximum(weights, _ROUNDING), missed_weight(weights)]
        values, rank = np.unique(-np.r_[scores[rows], missed], return_inverse=True)
        sums = np.array([np.bincount(rank, weights), np.bincount(rank, weights**2)])
        above, above_squares = sums.cumsum(axis=1)[:, :-1]
        rest, rest_squares = sums[:, ::-1].cumsum(axis=1)[:, -2::-1]
        # For each score but the first, the chance that the rate above it is allowed.
        odds = above_squares / above * rest / rest_squares * (1 / self.max_fpr - 1)
        chance = betainc(
            above**2 / above_squares, rest**2 / rest_squares, 1 / (1 + odds)
        )
        return -values[np.searchsorted(-np.minimum.accumulate(chance), -ndtr(z))]

    def _overlap(self, scores: np.ndarray, other: np.ndarray) -> float:
        """Return the correlation of two models' false alarms, and so of their cuts."""
        rows = ~self.is_positive
        weights = self.weights[rows] / self.weights[rows].max()
        flags = (each > self._cut(each) for each in (scores, other))
        ours, theirs = (weights * (f[rows] - self._share(f, rows)) for f in flags)
        size = np.linalg.norm(ours) * np.linalg.norm(theirs)
        return float(np.clip(ours @ theirs / size, -1, 1)) if size else 0.0


def _won_lost_tied(
    scores: np.ndarray,
    other: np.ndarray,
    cuts: tuple[np.ndarray, np.ndarray],
    weights: np.ndarray,
) -> np.ndarray:
    """Sum weights, and their squares, by which model flags a row at each pair of cuts."""
    (ours, i), (theirs, j) = (np.unique(each, return_inverse=True) for each in cuts)
    table = np.zeros((len(ours) + 1, len(theirs) + 1, 2))
    cells = np.searchsorted(ours, scores), np.searchsorted(theirs, other)
    np.add.at(table, cells, np.c_[weights, weights**2])
    unflagged = table.cumsum(axis=0).cumsum(axis=1)
    won, lost = unflagged[-1, j] - unflagged[i, j], unflagged[i, -1] - unflagged[i, j]
    return np.array([won, lost, unflagged[-1, -1] - won - lost]).transpose(2, 0, 1)
