"""The outcome of a reconstruction attack, beside what it must beat."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import t

from .._utils._intervals import Interval, mean_interval


@dataclass(frozen=True, eq=False, repr=False)
class ReconstructionResult:
    """What a reconstruction attack recovered.

    Attributes
    ----------
    accuracy : float
        The share of the attacked values that were guessed right.
    interval : (float, float)
        Its 95% interval over samples of rows.
    per_feature : ndarray of shape (n_attacked_columns,)
        The accuracy on each of `features`.
    features : list
        The names, or else the positions, of the attacked columns.
    control : float or None
        The accuracy of the same attack on non-members, if any were given.
    baseline : float
        The best accuracy that the attacker reaches without the release.
    n_exact : int or None
        For the informed attack, how many rows came back whole, with each value
        within 1% of its column's standard deviation.
    exact_features : list or None
        For the informed attack, the columns that came back that closely in every
        attacked row, apart from those in which the rows all agree.
    leak_detected : bool
        Whether any row or column came back whole, or `accuracy` is above both
        control and baseline, each by a one-sided test at 2.5%. False says that this
        attack found nothing, not that there is nothing to find.
    X_reconstructed : ndarray of shape (n_attacked_rows, n_features)
        The attacked rows, with guesses in the attacked columns.
    rows : ndarray of int
        The positions of the attacked rows among the members.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skpca_robust import InformedReconstructionAttack, PCAProjector
    >>> X = load_iris().data
    >>> result = InformedReconstructionAttack().evaluate(PCAProjector(1).fit(X), X)
    >>> result.accuracy, result.leak_detected
    (1.0, True)
    """

    accuracy: float
    interval: Interval
    per_feature: np.ndarray
    features: list[Any]
    control: float | None
    baseline: float
    n_exact: int | None
    exact_features: list[Any] | None
    leak_detected: bool
    X_reconstructed: np.ndarray
    rows: np.ndarray

    def __repr__(self) -> str:
        verdict = "LEAK DETECTED" if self.leak_detected else "no leak detected"
        low, high = self.interval
        control = (
            "no control" if self.control is None else f"control {self.control:.3f}"
        )
        remark = ""
        if self.n_exact is not None:
            remark = f", {self.n_exact} of {len(self.rows)} rows"
            if self.exact_features and not self.n_exact:
                remark += (
                    f" but {len(self.exact_features)} of {len(self.features)} columns"
                )
            remark += " recovered whole"
        elif self.baseline > 0.95 and not self.leak_detected:
            remark = ", which leaves little room to see a leak: try a lower tolerance"
        return (
            f"ReconstructionResult({verdict}: accuracy {self.accuracy:.3f}, 95% interval "
            f"{low:.3f} to {high:.3f}, {control}, baseline {self.baseline:.3f}"
            f"{remark})"
        )


def summarize(
    hits: np.ndarray,
    baseline_hits: np.ndarray,
    control_hits: np.ndarray | None,
    n_exact: int | None = None,
    exact_features: list[Any] | None = None,
    **details: Any,
) -> ReconstructionResult:
    """Compare masks of right guesses, row by row: values in one row go together."""
    by_row = hits.mean(axis=1)
    gain = by_row - baseline_hits.mean(axis=1)
    leak = _is_positive(gain.mean(), [gain])
    if control_hits is not None:
        control = control_hits.mean(axis=1)
        leak = leak and _is_positive(by_row.mean() - control.mean(), [by_row, control])
    return ReconstructionResult(
        accuracy=float(hits.mean()),
        interval=mean_interval(by_row),
        per_feature=hits.mean(axis=0),
        control=None if control_hits is None else float(control_hits.mean()),
        baseline=float(baseline_hits.mean()),
        n_exact=n_exact,
        exact_features=exact_features,
        leak_detected=leak or bool(n_exact or exact_features),
        **details,
    )


def _is_positive(difference: float, samples: list[np.ndarray]) -> bool:
    freedom = min(map(len, samples)) - 1
    if not freedom:
        return bool(difference > 0)
    error = sum(sample.var(ddof=1) / len(sample) for sample in samples) ** 0.5
    return bool(difference > t.ppf(0.975, freedom) * error)
