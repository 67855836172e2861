"""Metrics of a model's own numbers, with each row at the worst end of its range."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..convert._graph import role_of
from ..convert._original import Parts
from ..convert._recoding import as_named
from ..data._labels import check_known, check_labels, check_targets
from ..threat._threat import Threat
from ._blocks import Budgets
from ._error_metrics import NegativeError
from ._metrics import ERRORS, check_weights, positive_label
from ._range_evaluation import RangeEvaluation
from ._ranking_metrics import AveragePrecision, Ranking, RocAuc
from ._recall_at_fpr import RecallAtFpr
from ._result import RobustnessResult


def checked_y(scorer: Any, y: Any, rows: Any) -> np.ndarray:
    """Return the labels or the targets, as the scorer's metric takes them."""
    return (check_targets if scorer.metric in ERRORS else check_labels)(y, rows)


def check_not_regressor(scorer: Any, estimator: Any) -> None:
    """Refuse a regressor under a classifier's metric, and name the ones that it takes."""
    last = Parts.of(estimator).last
    if scorer.metric not in ERRORS and role_of(last) == "regressor":
        raise ValueError(
            f"{last} is a regressor, and not a classifier with one label for each row, as "
            f"metric={scorer.metric!r} needs. Use one of {[*ERRORS]}."
        )


def output_metric(scorer: Any, y: np.ndarray, weights: np.ndarray) -> Any:
    """Return the scorer's metric on these rows, whose weights are above 0."""
    if scorer.metric in ERRORS:
        return NegativeError(y, weights, ERRORS[scorer.metric])
    labels, pos_label = np.unique(y), scorer._pos_label()
    if len(labels) != 2:
        raise ValueError(
            f"metric={scorer.metric!r} ranks one class against one other, but the scored "
            f"rows with any weight have the labels {labels[:10].tolist()}. Score rows of "
            "two classes, and stratify folds."
        )
    if scorer.metric == "roc_auc" and pos_label is None:
        return RocAuc(y == labels[1], weights)
    is_positive = y == positive_label(scorer.metric, labels.tolist(), pos_label)
    if scorer.metric == "recall":
        return RecallAtFpr(is_positive, weights, float(scorer.max_fpr))
    kind = RocAuc if scorer.metric == "roc_auc" else AveragePrecision
    return kind(is_positive, weights)


@dataclass(frozen=True)
class Outputs:
    """The model's number for each scored row: as it is, as attacked, and as proved."""

    clean: np.ndarray
    attacked: np.ndarray
    proved: np.ndarray | None
    X_adv: Any
    are_ends: bool


class WorstCase:
    """One fitted pipeline and one data set, under a scorer with such a metric.

    `threat` has the largest radii that will be used.
    """

    def __init__(
        self,
        scorer: Any,
        threat: Threat,
        estimator: Any,
        X: Any,
        y: Any,
        sample_weight: Any,
    ) -> None:
        self.scorer = scorer
        check_not_regressor(scorer, estimator)
        self.ranges = ranges = RangeEvaluation(
            scorer, threat, estimator, X, may_regress=scorer.metric in ERRORS
        )
        if ranges.labels is not None and scorer.metric in ERRORS:
            raise ValueError(
                f"metric={scorer.metric!r} needs a regressor, and this is a classifier. To "
                "judge its scores, use 'roc_auc' or 'average_precision'."
            )
        y = checked_y(scorer, y, ranges.table.data)
        weights = check_weights(sample_weight, len(y), ranges.rows)
        self.y, self.kept = y[ranges.rows], weights > 0
        self.metric = output_metric(scorer, self.y[self.kept], weights[self.kept])
        self.falls = self.rises = np.ones(len(self.y), dtype=bool)
        if isinstance(self.metric, Ranking):
            self._choose_ends(self.y[self.kept][self.metric.is_positive][0])

    def scores(self, limits: Budgets | None = None) -> tuple[float, float]:
        """Return the score, which is proved with `certify`, and the attacked one."""
        return self._scores(self._outputs(limits, keeps_rows=False))

    def result(self) -> RobustnessResult:
        """Return all that was found at the threat's own radius."""
        found, metric, kept = (
            self._outputs(None, keeps_rows=True),
            self.metric,
            self.kept,
        )
        score, attacked = self._scores(found)
        is_proved = found.proved is not None
        sure = (found.attacked if found.proved is None else found.proved)[kept]
        has_rate = isinstance(metric, RecallAtFpr)
        return RobustnessResult(
            accuracy=None,
            robust_accuracy=None,
            robust=None,
            interval=(
                min(metric.at_least(sure, is_proved), score),
                metric.at_most(found.attacked[kept]),
            ),
            X_adv=found.X_adv,
            rows=self.ranges.rows,
            score=score,
            metric=self.scorer.metric,
            attacked_score=attacked,
            clean_score=metric(found.clean[kept]),
            certified_score=score if is_proved else None,
            exact=self._is_exact(found, attacked),
            max_fpr=metric.max_fpr if has_rate else None,
            fpr=metric.fpr(sure) if has_rate else None,
            threshold=metric.threshold(sure) if has_rate else None,
            y_score=found.clean,
            y_score_adv=found.attacked,
            y_score_proved=found.proved,
        )

    def _choose_ends(self, positive: Any) -> None:
        """Let attacking positives fall, and attacking negatives rise."""
        labels, region = self.ranges.labels, self.ranges.threat
        assert labels is not None
        if unseen := check_known(self.y, labels):
            raise ValueError(
                f"y has labels that the model never saw, such as {unseen[:5]}, and so has "
                f"no score for. Keep to its classes, {labels.tolist()}."
            )
        attacking = labels[region.attacking(as_named(labels, region.classes or ()))]
        attacks, is_positive = np.isin(self.y, attacking), self.y == positive
        self.falls, self.rises = attacks & is_positive, attacks & ~is_positive
        # 1 less the second probability would part rows that the first one ties.
        self.ranges.number.is_first = bool(positive == labels[0])

    def _outputs(self, limits: Budgets | None, keeps_rows: bool) -> Outputs:
        ranges, is_error = self.ranges, self.ranges.labels is None
        found = ranges.run(
            self.falls,
            self.rises,
            limits,
            "one" if keeps_rows else False,
            away_from=self.y if is_error else None,
        )

        def worse(low: np.ndarray, high: np.ndarray) -> np.ndarray:
            is_high = high - self.y > self.y - low if is_error else self.rises
            return np.where(is_high, high, low)

        clean, attacked = found.score, worse(found.low, found.high)
        proved = None
        if found.proved_low is not None and found.proved_high is not None:
            proved = worse(found.proved_low, found.proved_high)
        if self.metric(attacked[self.kept]) <= self.metric(clean[self.kept]):
            return Outputs(clean, attacked, proved, found.X_low, found.exact)
        # Average precision can rise as positives fall into ties. Then nobody moves.
        nobody = np.zeros(len(clean), dtype=bool)
        X_adv = ranges.run(nobody, nobody, limits, "one").X_low if keeps_rows else None
        return Outputs(clean, clean, proved, X_adv, False)

    def _scores(self, found: Outputs) -> tuple[float, float]:
        attacked = self.metric(found.attacked[self.kept])
        if found.proved is None:
            return attacked, attacked
        # Only rounding in the metric's sums could put the bound above.
        return min(self.metric(found.proved[self.kept], True), attacked), attacked

    def _is_exact(self, found: Outputs, attacked: float) -> bool:
        if not isinstance(self.metric, Ranking):
            return found.are_ends
        if found.proved is None and not found.are_ends:
            return False
        bounds = found.attacked if found.proved is None else found.proved
        return math.isclose(
            self.metric(bounds[self.kept], True), attacked, rel_tol=1e-12
        )
