"""The outcome of a reconstruction attack, beside what it must beat."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import binomtest, ttest_ind_from_stats, ttest_rel

from ..data._intervals import Interval, mean_interval
from ..data._records import Record, Table
from ..data._saving import saved_by_name
from ._summary import describe, tabulate

_LEVEL = 0.025


@saved_by_name
@dataclass(frozen=True, eq=False, repr=False)
class ReconstructionResult(Record):
    """What a reconstruction attack recovered.

    Attributes
    ----------
    accuracy : float
        The share of the attacked values that were guessed right. Missing values do
        not count.
    interval : (float, float)
        Its 95% interval for this release, over samples of rows, real and synthetic.
        Another draw of a release's noise has an accuracy of its own.
    per_feature : ndarray of shape (n_attacked_columns,)
        The accuracy on each of `features`.
    features : list
        The names, or else the positions, of the attacked columns.
    control : float or None
        The accuracy of the same attack on non-members, if any were given.
    baseline : float
        The best accuracy that the attacker reaches without the release.
    n_exact : int or None
        For the informed attack, how many rows came back whole, as the PCA received
        them, with each value within 1% of its column's standard deviation.
    exact_features : list or None
        For the informed attack, the columns that came back that closely in every
        attacked row, apart from those in which the rows all agree. Matches that chance
        can explain are left out, here and in `n_exact`.
    leak_detected : bool or None
        Whether any row or column came back whole, or `accuracy` is above both
        control and baseline, each by a one-sided test at 2.5%. False says that this
        attack found nothing, not that there is nothing to find. None is no verdict: it
        found nothing, but could not run, or the model has other steps that may leak.
    X_reconstructed : ndarray or data frame of shape (n_attacked_rows, n_features)
        The attacked rows, with guesses in the attacked columns. It is the members' kind
        of table if they hold text, and otherwise an array.
    rows : ndarray of int
        The positions of the attacked rows among the members.
    unexamined : tuple of str
        Each fitted step that the audit did not examine. Any of them may leak, whatever
        the verdict: an imputer or a ``MinMaxScaler`` can hold a row's value.
    not_undone : tuple
        The columns that were not attacked, because the steps before the PCA drop them,
        mix them or merge their values. The PCA may still give something of them away.
    leaking_scalers : tuple of str
        For the informed attack, the steps whose stored means gave rows away.
    doubt : str or None
        Why there is no verdict, if so.

    See Also
    --------
    InformedReconstructionAttack, ReconstructionAttack : The audits that return it.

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
    leak_detected: bool | None
    X_reconstructed: Any
    rows: np.ndarray
    unexamined: tuple[str, ...] = ()
    not_undone: tuple[Any, ...] = ()
    leaking_scalers: tuple[str, ...] = ()
    doubt: str | None = None

    def __repr__(self) -> str:
        low, high = self.interval
        control = (
            "no control" if self.control is None else f"control {self.control:.3f}"
        )
        return describe(
            self,
            f"accuracy {self.accuracy:.3f}, 95% interval {low:.3f} to {high:.3f}, "
            f"{control}, baseline {self.baseline:.3f}{self._remark()}",
        )

    def _table(self) -> Table:
        control = "none" if self.control is None else f"{self.control:.3f}"
        figures = {
            "accuracy": self.accuracy,
            "control": control,
            "baseline": f"{self.baseline:.3f}",
            "remark": self._remark().lstrip(",; "),
        }
        return tabulate(self, figures)

    def _remark(self) -> str:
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
        elif self.leak_detected and self.control is None:
            remark = (
                ", but only non_members can tell a leak from what any PCA would show"
            )
        if self.leaking_scalers:
            remark += f"; given away by the means in {', '.join(self.leaking_scalers)}"
        if lost := [repr(label) for label in self.not_undone]:
            remark += f"; columns not undone: {', '.join(lost[:10])}"
            remark += f" and {len(lost) - 10} more" * (len(lost) > 10)
        return remark


def accuracies(hits: np.ma.MaskedArray, shared_variance: float = 0.0) -> dict[str, Any]:
    """Return the fields of a result that follow from its right guesses."""
    return {
        "accuracy": float(hits.mean()),
        "interval": mean_interval(_by_row(hits), shared_variance),
        "per_feature": hits.mean(axis=0).filled(np.nan),
    }


def verdict(is_found: bool, doubt: str | None) -> dict[str, Any]:
    """Return the fields of a result that say whether there is a leak."""
    if is_found or not doubt:
        return {"leak_detected": is_found}
    return {"leak_detected": None, "doubt": doubt}


def beats_baseline(hits: np.ma.MaskedArray, baseline: np.ma.MaskedArray) -> bool:
    """Test two sets of guesses at the same rows: values in one row go together."""
    ours, theirs = _by_row(hits), _by_row(baseline)
    if np.ptp(ours - theirs) < 1e-9:
        # Without spread there is no t statistic, and a sign test remains.
        wins = len(ours) * int(hits.sum() > baseline.sum())
        return bool(binomtest(wins, len(ours), alternative="greater").pvalue < _LEVEL)
    return bool(ttest_rel(ours, theirs, alternative="greater").pvalue < _LEVEL)


def beats_control(hits: np.ma.MaskedArray, control: np.ma.MaskedArray) -> bool:
    """Test guesses at members against guesses at other rows, by Welch's test."""
    if min(len(hits), len(control)) < 2:
        return False
    ours, theirs = (
        (shares.mean(), shares.std(ddof=1), len(shares))
        for shares in (_by_row(hits), _by_row(control))
    )
    test = ttest_ind_from_stats(*ours, *theirs, equal_var=False, alternative="greater")
    return bool(test.pvalue < _LEVEL)


def _by_row(hits: np.ma.MaskedArray) -> np.ndarray:
    """Return each row's share of hits; with missing values, its pull on the whole."""
    right, known = hits.filled(False).sum(axis=1), hits.count(axis=1)
    overall = right.sum() / known.sum()
    return overall + (right - overall * known) / known.mean()
