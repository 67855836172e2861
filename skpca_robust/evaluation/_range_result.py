"""How low and how high each row's score can go."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data._records import Record, Table
from ..data._saving import saved_by_name


@saved_by_name
@dataclass(frozen=True, eq=False, repr=False)
class RangeResult(Record):
    """What :func:`score_range` found.

    For each row, ``proved_low <= low <= score <= high <= proved_high``. The true ends
    lie between the proved ones and the reached ones.

    Attributes
    ----------
    score : ndarray of float
        The model's number for each row as it is.
    low, high : ndarray of float
        The lowest and the highest that the attack reached.
    X_low, X_high : table of shape (n_scored, n_features)
        Rows within the threat that give those, in the same kind of table as `X`.
    proved_low, proved_high : ndarray of float or None
        With `certify`, ends that nothing in the threat passes, rounding included.
    rows : ndarray of int
        The positions in `X` of the scored rows: all, unless `max_samples` is set.
    exact : bool
        Whether `low` and `high` are known to be the true ends, but for rounding. It is
        known with `certify`, and for trees and few enough moves also without.

    See Also
    --------
    score_range : Makes these results.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skpca_robust import Threat, score_range
    >>> X, y = [[0.0], [0.3], [0.7], [1.0]], [0, 0, 1, 1]
    >>> model = LogisticRegression(C=100).fit(X, y)
    >>> result = score_range(model, X, threat=Threat(eps=0.1), certify=True)
    >>> result.X_high.ravel().round(2)
    array([0.1, 0.4, 0.8, 1. ])
    >>> result.exact
    True
    """

    score: np.ndarray
    low: np.ndarray
    high: np.ndarray
    X_low: Any
    X_high: Any
    proved_low: np.ndarray | None
    proved_high: np.ndarray | None
    rows: np.ndarray
    exact: bool = False

    def __repr__(self) -> str:
        (_, score), (_, low), (_, high) = self._table()[1:]
        return (
            f"RangeResult(mean score {score}, lowest {low}, highest {high}, "
            f"{len(self.rows)} rows)"
        )

    def _table(self) -> Table:
        def end(reached: Any, proved: Any, inner: str, outer: str) -> str:
            if self.exact:
                return f"{reached.mean():.4g} (exact)"
            bound = "" if proved is None else f" and {outer} {proved.mean():.4g}"
            return f"{inner} {reached.mean():.4g}{bound}"

        return [
            ["", f"mean of {len(self.rows)} rows"],
            ["score", f"{self.score.mean():.4g}"],
            ["lowest", end(self.low, self.proved_low, "at most", "at least")],
            ["highest", end(self.high, self.proved_high, "at least", "at most")],
        ]
