"""What a guard found."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data._records import Record, Table
from ..data._saving import saved_by_name


@saved_by_name
@dataclass(frozen=True, eq=False, repr=False)
class GuardResult(Record):
    """What :meth:`GuardedClassifier.check` found.

    Attributes
    ----------
    prediction : ndarray of shape (n_samples,)
        The estimator's own labels.
    proved : ndarray of bool
        The rows that the threat cannot have made from a row of another, attacking class.
    suspect : ndarray of bool
        The rows that it could have made from one. Honest rows near the boundary are
        suspect too.
    X_original : table of shape (n_samples, n_features)
        Like `X`, with each suspect replaced by a row that it may have been made from. With
        `distance`, that is the nearest one found.
    distance : ndarray of shape (n_samples,) or None
        If it was asked for, the least share of the threat's radius at which an origin of
        another class was found: the true share is at most this. It is 0 at the boundary
        or where swaps suffice, infinite for a proved row, and NaN for an unknown one.

    See Also
    --------
    GuardedClassifier : Makes these results.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skpca_robust import GuardedClassifier, Threat
    >>> X, y = [[0.0], [0.45], [0.55], [1.0]], [0, 0, 1, 1]
    >>> GuardedClassifier(LogisticRegression(), threat=Threat()).fit(X, y).check(X)
    GuardResult(2 rows proved, 2 suspect, 0 unknown)
    """

    prediction: np.ndarray
    proved: np.ndarray
    suspect: np.ndarray
    X_original: Any
    distance: np.ndarray | None = None

    _properties = ("open",)

    @property
    def open(self) -> np.ndarray:
        """The mask of the unknown rows, which are neither proved nor suspect."""
        return ~(self.proved | self.suspect)

    def __repr__(self) -> str:
        n_proved, n_suspect, n_unknown = (count for _, count, _ in self._table()[1:])
        return (
            f"GuardResult({n_proved} rows proved, {n_suspect} suspect, "
            f"{n_unknown} unknown)"
        )

    def _table(self) -> Table:
        return [
            ("mark", "rows", "meaning"),
            ("proved", self.proved.sum(), "cannot have been made from another class"),
            ("suspect", self.suspect.sum(), "may have been, or may be honest"),
            ("unknown", self.open.sum(), "no origin was found, and no proof"),
        ]

    def _notes(self) -> str:
        if self.distance is None or not self.suspect.any():
            return ""
        median = np.median(self.distance[self.suspect])
        return f"The suspects' median distance is at most {median:.3g} of the radius."
