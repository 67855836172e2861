"""What scoring found."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data._intervals import Interval
from ..data._saving import saved_by_name


@saved_by_name
@dataclass(frozen=True, eq=False, repr=False)
class RobustnessResult:
    """What :meth:`RobustnessScorer.evaluate` found.

    Shares are weighted by `sample_weight`, if that was given.

    Attributes
    ----------
    accuracy : float
        The share of rows that are classified correctly.
    robust_accuracy : float
        The share that stay so under the attack: the true share is at most this.
    interval : (float, float)
        A 95% interval of the metric over samples of rows. With `certify` it runs
        from the low end for the proved rows to the high end for the robust ones.
        Without, it does not allow for what the attack misses. It is Clopper and
        Pearson's; for balanced accuracy, Zou and Donner's rule joins the classes' own.
    robust : ndarray of bool
        Which of the scored rows the attack left correct.
    X_adv : table of shape (n_scored, n_features)
        Where the attack succeeded, a point within the threat that the estimator
        misclassifies. Other rows are unchanged. With ``threat=`` it is the same kind
        of table as `X`, and otherwise an array.
    rows : ndarray of int
        The positions in `X` of the scored rows: all, unless `max_samples` is set.
    score : float
        What calling the scorer gives: the metric over the robust rows, or with
        `certify` over the proved ones.
    per_class : dict
        For each label, the share of its rows that count toward `score`.
    certified : ndarray of bool or None
        With `certify`, the rows that are proved correct under the whole threat.
    certified_accuracy : float or None
        Their share: the true share is at least this.
    metric : str
        The name of the metric.
    attacked_score : float
        The metric over the robust rows, whatever `certify` is.
    clean_score : float
        The metric with no attack.
    exact : bool
        Whether the attack is known to have missed no row.

    See Also
    --------
    RobustnessScorer : Makes these results.
    ChangedColumnsDisplay : Shows what the attacker did.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skpca_robust import RobustnessScorer
    >>> X, y = [[0.0], [0.45], [0.55], [1.0]], [0, 0, 1, 1]
    >>> result = RobustnessScorer().evaluate(LogisticRegression().fit(X, y), X, y)
    >>> result.robust
    array([ True, False, False,  True])
    >>> result.per_class, result.exact
    ({0: 0.5, 1: 0.5}, True)
    """

    accuracy: float
    robust_accuracy: float
    interval: Interval
    robust: np.ndarray
    X_adv: Any
    rows: np.ndarray
    score: float = np.nan
    per_class: dict[Any, float] | None = None
    certified: np.ndarray | None = None
    certified_accuracy: float | None = None
    metric: str = "accuracy"
    attacked_score: float = np.nan
    clean_score: float = np.nan
    exact: bool = False

    def __post_init__(self) -> None:
        for name in ("score", "attacked_score"):
            if np.isnan(getattr(self, name)):
                vars(self)[name] = self.robust_accuracy
        if np.isnan(self.clean_score):
            vars(self)["clean_score"] = self.accuracy

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()

    def __repr__(self) -> str:
        figure = f"at most {self.attacked_score:.1%}"
        if self.exact:
            figure = f"{self.attacked_score:.1%} (exact)"
        elif self.certified is not None:
            figure = f"at least {self.score:.1%}, {figure}"
        name, (low, high) = self.metric.replace("_", " "), self.interval
        return (
            f"RobustnessResult({name} {self.clean_score:.1%}, robust {name} {figure}, "
            f"95% interval {low:.1%} to {high:.1%}, {len(self.rows)} rows)"
        )
