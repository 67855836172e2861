"""The outcome of a membership attack, with its uncertainty."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.stats import norm, rankdata, t
from sklearn.metrics import roc_curve

from ..data._intervals import Interval, rate_at_least
from ..data._records import Record, Table
from ..data._saving import saved_by_name
from ._summary import describe, tabulate

_SWAPPED = "non-members look more like members: check that the groups are not swapped"
_TOO_FEW = "too few rows to rule out a large leak: give more, in both groups"
_LARGE_AUC = 0.7


@saved_by_name
@dataclass(frozen=True, eq=False, repr=False)
class MembershipResult(Record):
    """How well an attacker tells members from non-members.

    Attributes
    ----------
    auc : float
        The chance that a member scores above a non-member; 0.5 is a blind guess.
    interval : (float, float)
        Its 95% interval over samples of rows. It spans both DeLong's interval and
        Newcombe's, which is the better for few rows or an AUC near 1.
    epsilon_lower_bound : float
        With 95% confidence, the release is not private at any smaller epsilon (at
        its own delta, if it has one). The threshold is chosen on half of the rows,
        and the bound computed on the other half.
    scores : ndarray of shape (n_members + n_non_members,)
        The score of each row, or with groups of each person, members first. Higher means
        more likely a member.
    is_member : ndarray of bool
        The truth, in the same order.
    unexamined : tuple of str
        Each fitted step that the audit did not examine. Any of them may leak, whatever
        the verdict: an imputer or a ``MinMaxScaler`` can hold a row's value.
    doubt : str or None
        Why finding nothing would give no verdict, if so.

    See Also
    --------
    MembershipInferenceAttack : The audit that returns it.

    Examples
    --------
    >>> import numpy as np
    >>> from skpca_robust import MembershipInferenceAttack, PCAProjector
    >>> members, others = np.random.default_rng(0).normal(size=(2, 100, 200))
    >>> pca = PCAProjector(50).fit(members)
    >>> result = MembershipInferenceAttack().evaluate(pca, members, others)
    >>> result.leak_detected, result.tpr_at(0.01)
    (True, 1.0)
    """

    auc: float
    interval: Interval
    epsilon_lower_bound: float
    scores: np.ndarray
    is_member: np.ndarray
    unexamined: tuple[str, ...] = ()
    doubt: str | None = None

    _properties = ("leak_detected",)

    @property
    def leak_detected(self) -> bool | None:
        """Whether the interval lies above 0.5, or the bound on epsilon above 0.

        None is no verdict: neither does, but there is a `doubt`.
        """
        if self.interval[0] > 0.5 or self.epsilon_lower_bound > 0:
            return True
        return None if self.doubt else False

    def tpr_at(self, fpr: float) -> float:
        """Return the share of members found at a given rate of false alarms.

        Parameters
        ----------
        fpr : float
            The highest share of non-members that may be taken for members. It must
            come to one row or more, or be 0.

        Returns
        -------
        float
            The true-positive rate.
        """
        if not 0 <= fpr <= 1:
            raise ValueError(f"fpr must be between 0 and 1, got {fpr}.")
        n_others = int((~self.is_member).sum())
        if 0 < fpr * n_others < 1 - 1e-9:
            raise ValueError(
                f"{n_others} non-members are too few to tell a false-positive rate of "
                f"{fpr:g} from 0. Use at least 1 / fpr of them, or a higher rate."
            )
        false, true, _ = roc_curve(self.is_member, self.scores, drop_intermediate=False)
        return float(true[false <= fpr].max())

    def __repr__(self) -> str:
        low, high = self.interval
        return describe(
            self,
            f"AUC {self.auc:.3f}, 95% interval {low:.3f} to {high:.3f}, epsilon at least "
            f"{self.epsilon_lower_bound:.2f}",
        )

    def _table(self) -> Table:
        epsilon = f"at least {self.epsilon_lower_bound:.2f}"
        return tabulate(self, {"AUC": self.auc, "epsilon": epsilon})


def summarize(
    scores: np.ndarray,
    is_member: np.ndarray,
    delta: float,
    seed: int,
    n_audits: int = 1,
) -> MembershipResult:
    """Turn the scores of members and non-members into a result.

    If it is the worst of `n_audits`, they share the chance of a false alarm.
    """
    risk = 0.025 / n_audits
    members, others = scores[is_member], scores[~is_member]
    ranks = rankdata(scores)
    # For each row, the share of the other group that it beats.
    wins = (ranks[is_member] - rankdata(members)) / len(others)
    losses = (ranks[~is_member] - rankdata(others)) / len(members)
    auc, sizes = float(wins.mean()), (len(members), len(others))
    variance = sum(side.var() / max(len(side) - 1, 1) for side in (wins, losses))
    margin = float(t.ppf(1 - risk, max(min(sizes) - 1, 1)) * variance**0.5)
    interval = (
        max(min(auc - margin, _newcombe_bound(auc, *sizes, risk)), 0.0),
        min(max(auc + margin, 1 - _newcombe_bound(1 - auc, *sizes, risk)), 1.0),
    )
    rng = np.random.default_rng(seed)
    bound = _epsilon_bound(
        rng.permutation(members), rng.permutation(others), delta, risk
    )
    doubt = _SWAPPED if interval[1] < 0.45 else None
    if interval[0] <= 0.5 and interval[1] > _LARGE_AUC:
        doubt = _TOO_FEW
    return MembershipResult(auc, interval, bound, scores, is_member, doubt=doubt)


def _newcombe_bound(auc: float, n_members: int, n_others: int, risk: float) -> float:
    """Return the least AUC from which the observed one is within chance."""
    z, n_pairs = norm.ppf(1 - risk), n_members * n_others
    observed = auc - 0.5 / n_pairs  # corrected for continuity

    def excess(true: float) -> float:
        ties = (1 - true) / (2 - true) + true / (1 + true)
        variance = true * (1 - true) * (1 + ((n_members + n_others) / 2 - 1) * ties)
        return observed - true - z * (variance / n_pairs) ** 0.5

    return float(brentq(excess, 0, observed)) if observed > 0 else 0.0


def _epsilon_bound(
    members: np.ndarray, others: np.ndarray, delta: float, risk: float
) -> float:
    """Invert TPR <= exp(epsilon) FPR + delta, or its mirror image for low scores."""
    if min(len(members), len(others)) < 2:
        return 0.0

    def ratios(found: np.ndarray, missed: np.ndarray, cuts: np.ndarray) -> np.ndarray:
        n_true = len(found) - np.searchsorted(np.sort(found), cuts)
        n_cleared = np.searchsorted(np.sort(missed), cuts)
        tpr = rate_at_least(n_true, len(found), risk)
        return (tpr - delta) / (1 - rate_at_least(n_cleared, len(missed), risk))

    trials = []
    for found, missed in ((members, others), (-others, -members)):
        cuts = np.quantile(found[::2], np.linspace(0, 1, 200), method="nearest")
        chosen_on = ratios(found[::2], missed[::2], cuts)
        tested_on = ratios(found[1::2], missed[1::2], cuts[chosen_on.argmax()])
        trials.append((chosen_on.max(), tested_on))
    _, ratio = max(trials, key=lambda trial: trial[0])
    return float(np.log(np.maximum(ratio, 1)))
