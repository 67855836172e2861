"""What a guard found."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data._saving import saved_by_name


@saved_by_name
@dataclass(frozen=True, eq=False, repr=False)
class GuardResult:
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
        Like `X`, with each suspect replaced by a row that it may have been made from.

    See Also
    --------
    GuardedClassifier : Makes these results.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skpca_robust import GuardedClassifier, Threat
    >>> X, y = [[0.0], [0.45], [0.55], [1.0]], [0, 0, 1, 1]
    >>> GuardedClassifier(LogisticRegression(), threat=Threat()).fit(X, y).check(X)
    GuardResult(2 rows proved, 2 suspect, 0 open)
    """

    prediction: np.ndarray
    proved: np.ndarray
    suspect: np.ndarray
    X_original: Any

    @property
    def open(self) -> np.ndarray:
        """The mask of the rows that are neither proved nor suspect."""
        return ~(self.proved | self.suspect)

    def __repr__(self) -> str:
        n_proved, n_suspect, n_open = map(
            np.sum, (self.proved, self.suspect, self.open)
        )
        return (
            f"GuardResult({n_proved} rows proved, {n_suspect} suspect, {n_open} open)"
        )
