"""What scoring found."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data._intervals import Interval
from ..data._records import Record, Table
from ..data._saving import saved_by_name
from ._wording import Wording, rate_text


@saved_by_name
@dataclass(frozen=True, eq=False, repr=False)
class RobustnessResult(Record):
    """What :meth:`RobustnessScorer.evaluate` found.

    Shares are weighted by `sample_weight`, if that was given. Greater scores are better,
    so an error is held as its negative, and printed as an error.

    ROC AUC, average precision, recall with `max_fpr` and the errors are about the model's
    scores, and ask nothing about its labels. Under them `accuracy`, `robust_accuracy`,
    `robust`, `per_class`, `certified` and `certified_accuracy` are None. Under the other
    metrics, the three `y_score` arrays are.

    Attributes
    ----------
    accuracy : float or None
        The share of rows that are classified correctly.
    robust_accuracy : float or None
        The share that stay so under the attack: the true share is at most this.
    interval : (float, float)
        A 95% interval of the metric over samples of rows. With `certify` it runs
        from the low end for the proof to the high end for the attack.
        Without, it does not allow for what the attack misses. For shares of rows it is
        Clopper and Pearson's; for balanced accuracy, Zou and Donner's rule joins the
        classes' own. With `max_fpr` it includes the error of the threshold. The others
        have their :ref:`coverage measured <metric-coverage>` too.
    robust : ndarray of bool or None
        Which of the scored rows the attack left correct.
    X_adv : table of shape (n_scored, n_features)
        Where the attack succeeded, a point within the threat that the estimator
        misclassifies. Other rows are unchanged. Under a metric of scores, each attacking
        row at the worst that was found. With ``threat=`` it is the same kind
        of table as `X`, and otherwise an array.
    rows : ndarray of int
        The positions in `X` of the scored rows: all, unless `max_samples` is set.
    score : float
        What calling the scorer gives: `attacked_score`, or with `certify`
        `certified_score`.
    per_class : dict or None
        For each label, the share of its rows that count toward `score`.
    certified : ndarray of bool or None
        With `certify`, the rows that are proved correct under the whole threat.
    certified_accuracy : float or None
        Their share: the true share is at least this.
    metric : str
        The name of the metric.
    attacked_score : float
        The metric on `X_adv`, whatever `certify` is: the true score is at most this.
    clean_score : float
        The metric with no attack.
    exact : bool
        Whether `attacked_score` is known to be the true score.
    certified_score : float or None
        With `certify`, what is proved of the metric: the true score is at least this.
    max_fpr : float or None
        The scorer's.
    fpr : float or None
        For recall, the false-positive rate. With `max_fpr` it is the rate reached at
        `threshold`, by the negatives at their highest if they attack. Without, it is that
        of `predict` on clean rows.
    threshold : float or None
        With `max_fpr`, the threshold that `score` and `fpr` are for. Rows from it on are
        positive, as in ``FixedThresholdClassifier``. It lies halfway between two scores
        of the scored rows, on which it is chosen.
    y_score, y_score_adv : ndarray of shape (n_scored,) or None
        The model's score for the positive class, or a regressor's prediction, on the
        scored rows and on `X_adv`.
    y_score_proved : ndarray of shape (n_scored,) or None
        With `certify`, the worse end of each row's proved range.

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

    # None under a metric of scores. Typed loosely, so that other callers need no check.
    accuracy: float | Any
    robust_accuracy: float | Any
    interval: Interval
    robust: np.ndarray | Any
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
    certified_score: float | None = None
    max_fpr: float | None = None
    fpr: float | None = None
    threshold: float | None = None
    y_score: np.ndarray | None = None
    y_score_adv: np.ndarray | None = None
    y_score_proved: np.ndarray | None = None

    def __post_init__(self) -> None:
        for name in ("score", "attacked_score"):
            if np.isnan(getattr(self, name)):
                vars(self)[name] = self.robust_accuracy
        if np.isnan(self.clean_score):
            vars(self)["clean_score"] = self.accuracy
        if self.certified is not None:
            vars(self)["certified_score"] = self.score

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()

    def __repr__(self) -> str:
        words = wording(self)
        attacked = "under attack" if words.is_error else f"robust {words.noun}"
        parts = [
            f"{words.noun} {words.figure(self.clean_score)}",
            f"{attacked} {score_text(self)}",
            f"95% interval {words.interval(self.interval)}",
        ]
        if self.max_fpr is not None and self.fpr is not None:
            parts.append(f"false-positive rate {rate_text(self.fpr)}")
        return f"RobustnessResult({', '.join(parts)}, {len(self.rows)} rows)"

    def _table(self) -> Table:
        words = wording(self)
        table = [
            ["", f"{words.name}, on {len(self.rows)} rows"],
            ["clean", words.figure(self.clean_score)],
            ["under attack", score_text(self)],
            ["95% interval", words.interval(self.interval)],
        ]
        if self.fpr is not None:
            which = "on clean rows" if self.max_fpr is None else "reached"
            table.append([f"false-positive rate {which}", rate_text(self.fpr)])
        return table

    def _notes(self) -> str:
        if known_score(self)[0] is not None:
            return ""
        return (
            "A stronger attack may do more harm, and the interval does not allow for that. "
            "For a model that can be proved, certify=True does."
        )


def wording(result: RobustnessResult) -> Wording:
    """Return how the result's figures are written."""
    return Wording.of(result.metric, result.max_fpr)


def known_score(result: RobustnessResult) -> tuple[float | None, float]:
    """Return the least and the most that the true score on the scored rows can be."""
    least = result.attacked_score if result.exact else result.certified_score
    return least, result.attacked_score


def score_text(result: RobustnessResult) -> str:
    """Return the score under attack, with the side that it errs on."""
    return wording(result).sided(known_score(result))
