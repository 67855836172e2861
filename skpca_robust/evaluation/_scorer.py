"""A metric under attack, as a scikit-learn scorer."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from numbers import Real
from typing import Any, NoReturn, Self

import numpy as np
from sklearn import get_config
from sklearn.utils.metadata_routing import UNCHANGED, MetadataRequest

from ..attacks._registry import check_attack
from ..data._columns import Bounds, PerFeature
from ..data._params import RandomState, check_count, check_n_jobs, draw_seed
from ..data._saving import saved_by_name
from ..data._searches import stops_a_search
from ..data._tensors import check_device, own_autograd_state
from ..threat._fields import as_list
from ..threat._threat import (
    Norms,
    Radii,
    Threat,
    budgets,
    threat_of,
    without_old_default,
)
from ._adversarials import Adversarials
from ._blocks import Block
from ._evaluation import Evaluation
from ._metrics import (
    ERRORS,
    METRICS,
    RANKINGS,
    SHARES,
    Metric,
    check_weights,
    rows_by_label,
)
from ._range_evaluation import check_range_attack
from ._result import RobustnessResult
from ._worst_case import WorstCase, check_not_regressor


def _judge(keeps_rows: bool, evaluation: Evaluation, block: Block) -> tuple[Any, ...]:
    """Return which rows are correct, robust and counted; any examples; if that is exact."""
    limits = evaluation.budgets
    found = evaluation.attack(block, block.attacks, limits)
    passes = block.correct & ~found.is_fooled
    if evaluation.settings.certify:
        proved = evaluation.prove(block, passes & block.attacks, limits, found)
        passes &= proved | ~block.attacks
    elif keeps_rows:
        evaluation.check_exact(block, passes & block.attacks, limits)
    masks = block.correct, block.correct & ~found.is_fooled, passes
    return *masks, found if keeps_rows else None, evaluation.seems_exact


@saved_by_name
@dataclass(eq=False)
class RobustnessScorer:
    """Score a fitted pipeline by how it does under a white-box attack.

    The pipeline may end in a linear classifier, a network or trees, with a threshold
    or calibration, or in any classifier with ``attack="search"``: see :doc:`/models`.
    For an error it ends in a regressor. Each adversarial row is confirmed by the
    pipeline's own `predict`, or its own scores, but a stronger attack may do more harm,
    so the true score is at most this one. With `certify` it is at least this one. The
    result of :meth:`evaluate` says where it is exact.

    Parameters
    ----------
    norm : {"l1", "l2", "linf"} or tuple of those, default="linf"
        Shorthand for ``Threat(norm=...)``.
    eps : float, tuple of float or None, default=None
        Shorthand for ``Threat(eps=...)``: the radius at the pipeline's input.
    bounds : (low, high), dict or None, default=(0, 1)
        Shorthand for ``Threat(bounds=...)``.
    feature_scale : float, array-like, dict or None, default=None
        Shorthand for ``Threat(feature_scale=...)``.
    threat : Threat or None, default=None
        What the attacker may do, in place of the four arguments above.
    metric : str, default="accuracy"
        What to compute, under attack. "accuracy", "balanced_accuracy" and "recall" count
        rows. "roc_auc", "average_precision" and "recall" with `max_fpr` rank two classes,
        with attacking positives at their lowest score and attacking negatives at their
        highest. "neg_mean_absolute_error" and "neg_root_mean_squared_error" take each
        prediction at its furthest from the target. See :doc:`/worst_case_scores`.
    pos_label : label or None, default=None
        The positive class, for recall and the rankings. None is the threat's one attacking
        class, or else 1 if the labels are 0 and 1, or -1 and 1.
    max_fpr : float or None, default=None
        For "recall": in place of the model's own threshold, take the lowest one at which
        at most this share of the scored negatives is positive. It lies between 0 and 1.
    certify : bool or int, default=False
        Whether to count only what is proved. A whole number sets the effort, and True
        is 300. More effort only adds proved rows.
    attack : str, MarginAttack, Foolbox attack or function, default="auto"
        "auto" is ``MarginAttack()``, or a solver for trees. "search" only calls
        `predict`. "foolbox" is the protocol of Al-Najjar and Megyeri:
        PGD with 100 steps of ``2.5 * eps / 100`` and 10 restarts. In L1
        that greatly overestimates robustness. A function
        ``(module, X, y, *, norm, eps) -> X_adv`` runs in place of ours, on tensors of
        raw rows and class positions. It also gets `low`, `high` and `scale` if it
        takes them. A point outside the threat is an error. The rankings and the errors
        take only "auto", "search" or a ``MarginAttack``.
    max_samples : int or None, default=None
        Score at most this many rows, drawn at random.
    device : str, default="cpu"
        Where to attack a network: "cpu" or "cuda". Proofs are checked on the CPU.
    random_state : int, RandomState or None, default=0
        Seeds the restarts and the choice of rows.
    verbose : int, default=0
        Whether to show a progress bar.
    n_jobs : int or None, default=None
        How many of joblib's workers share the rows; -1 is all. None stays in this
        process. The results are the same: see :ref:`many-cores`.

    See Also
    --------
    Threat : What the attacker may do.
    compare_robustness : Several models on the same rows.
    robustness_curve : The score at several radii.
    score_range : How low and how high each row's score can go.
    robust_radius : The radius that each row withstands.
    MarginAttack : The effort of the default attack.

    References
    ----------
    N. Carlini, A. Athalye, N. Papernot, W. Brendel, J. Rauber, D. Tsipras, I.
    Goodfellow, A. Madry and A. Kurakin, "On evaluating adversarial robustness",
    arXiv:1902.06705, 2019. What to check before you publish a score.

    A. Al-Najjar and I. Megyeri, "PCA improves the adversarial robustness of neural
    networks", University of Szeged. The protocol of ``attack="foolbox"``.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.linear_model import RidgeClassifier
    >>> from skpca_robust import PCAProjector, RobustnessScorer, make_pipeline
    >>> X, y = load_digits(return_X_y=True)
    >>> pipe = make_pipeline(PCAProjector(16), RidgeClassifier()).fit(X / 16, y)
    >>> RobustnessScorer(norm="l2", eps=0.5).evaluate(pipe, X / 16, y)
    RobustnessResult(accuracy 9..., robust accuracy ...% (exact), ..., 1797 rows)
    """

    norm: Norms = "linf"
    eps: Radii | None = None
    _: KW_ONLY
    bounds: Bounds | None = (0, 1)
    feature_scale: PerFeature | None = None
    threat: Threat | None = None
    metric: str = "accuracy"
    pos_label: Any = None
    max_fpr: float | None = None
    certify: bool | int = False
    attack: Any = "auto"
    max_samples: int | None = None
    device: str = "cpu"
    random_state: RandomState = 0
    verbose: int = 0
    n_jobs: int | None = None

    # As in scikit-learn's scorers, routed weights are an error until they are requested.
    _weight_request = None

    def __post_init__(self) -> None:
        # A search would turn a later error into NaN scores, and pick the first model.
        threat = threat_of(self)
        check_attack(self.attack, dict(budgets(threat.norm, threat.eps)))
        self._check_metric(threat)
        if isinstance(self.certify, np.bool_):
            self.certify = bool(self.certify)
        if not isinstance(self.certify, bool):
            check_count(self.certify, "certify")
        check_count(self.max_samples, "max_samples", optional=True)
        check_device(self.device)
        check_n_jobs(self.n_jobs)
        if not isinstance(self.random_state, np.random.RandomState | None):
            draw_seed(self.random_state)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(without_old_default(state))

    @stops_a_search
    def __call__(
        self, estimator: Any, X: Any, y: Any, sample_weight: Any = None
    ) -> float:
        """Return the metric under attack; with `certify`, what is proved of it."""
        with own_autograd_state():
            if self._counts_rows:
                return self._run(estimator, X, y, sample_weight, keeps_rows=False).score
            worst = WorstCase(self, threat_of(self), estimator, X, y, sample_weight)
            return worst.scores()[0]

    def evaluate(
        self, estimator: Any, X: Any, y: Any, sample_weight: Any = None
    ) -> RobustnessResult:
        """Attack `estimator`, and keep the details.

        Parameters
        ----------
        estimator : fitted model, pipeline or search, or torch.nn.Module
            The model under attack. A module's classes are 0, 1 and so on.
        X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
            Rows, as the estimator's `predict` takes them.
        y : array-like of shape (n_samples,)
            Their true labels, or a regressor's targets.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row.

        Returns
        -------
        RobustnessResult
            The scores, which rows are robust, and the adversarial rows.
        """
        with own_autograd_state():
            if self._counts_rows:
                return self._run(estimator, X, y, sample_weight, keeps_rows=True)
            worst = WorstCase(self, threat_of(self), estimator, X, y, sample_weight)
            return worst.result()

    def set_score_request(self, *, sample_weight: Any = UNCHANGED) -> Self:
        """Say whether routed row weights reach this scorer.

        Parameters
        ----------
        sample_weight : bool, str or None
            As for scikit-learn's scorers.

        Returns
        -------
        RobustnessScorer
            This scorer.
        """
        if not get_config()["enable_metadata_routing"]:
            raise RuntimeError(
                "This needs sklearn.set_config(enable_metadata_routing=True). Without "
                "routing, a search passes its sample_weight on by itself."
            )
        if sample_weight is not UNCHANGED:
            self._weight_request = sample_weight
        return self

    def get_metadata_routing(self) -> MetadataRequest:
        """Return what this scorer asks of scikit-learn's metadata routing.

        Returns
        -------
        MetadataRequest
            The request for `sample_weight`.
        """
        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="sample_weight", alias=self._weight_request)
        return request

    @property
    def _score_func(self) -> NoReturn:
        # TunedThresholdClassifierCV asks for this, to score predictions on clean rows.
        raise AttributeError(
            "A RobustnessScorer needs the model, and not only its predictions. To tune a "
            "threshold under attack, use GridSearchCV(FixedThresholdClassifier(model), "
            "{'threshold': [...]}, scoring=scorer)."
        )

    def _accept_sample_weight(self) -> bool:
        # A search asks each of several scorers this, and has no public way to.
        return True

    @property
    def _counts_rows(self) -> bool:
        """Whether each row passes or fails by its label, whatever the others do."""
        return self.metric in SHARES and self.max_fpr is None

    def _check_metric(self, threat: Threat) -> None:
        metric, rate = self.metric, self.max_fpr
        if not (isinstance(metric, str) and metric in METRICS):
            raise ValueError(f"metric must be one of {METRICS}, got {metric!r}.")
        if self.pos_label is not None and metric not in RANKINGS:
            raise ValueError(
                f"pos_label means nothing to metric={metric!r}. Leave it out, or use "
                "metric='recall'; Threat(classes=...) says who attacks."
            )
        if rate is not None and metric != "recall":
            raise ValueError(
                f"max_fpr sets the threshold for metric='recall', and means nothing to "
                f"{metric!r}. Leave it out, or use metric='recall'."
            )
        if rate is not None and not (isinstance(rate, Real) and 0 < float(rate) < 1):
            raise ValueError(
                f"max_fpr must be a share above 0 and below 1, got {rate!r}. For 5%, use "
                "0.05."
            )
        if metric in ERRORS and threat.classes is not None:
            raise ValueError(
                f"metric={metric!r} is for a regressor, which has no classes. Leave "
                "classes out of the threat, and score only the rows that attack."
            )
        if not self._counts_rows:
            check_range_attack(self.attack)

    def _pos_label(self) -> Any:
        attacking = as_list(threat_of(self).classes)
        if self.pos_label is None and len(attacking) == 1:
            return attacking[0]
        return self.pos_label

    def _metric(self, y: np.ndarray, weights: np.ndarray) -> Metric:
        """Return the metric that counts rows with these labels."""
        return Metric.of(self.metric, y, weights, self._pos_label())

    def _run(
        self, estimator: Any, X: Any, y: Any, sample_weight: Any, keeps_rows: bool
    ) -> RobustnessResult:
        check_not_regressor(self, estimator)
        evaluation = Evaluation(self, threat_of(self), estimator, X, y)
        rows = evaluation.rows
        y = evaluation.y[rows]
        weights = check_weights(sample_weight, len(evaluation.y), rows)
        metric, accuracy = self._metric(y, weights), Metric.of("accuracy", y, weights)

        correct, robust, counted = np.empty((3, len(rows)), dtype=bool)
        predicted, is_exact = [], True
        adversarials: Adversarials | None = (
            evaluation.no_adversarials(len(rows)) if keeps_rows else None
        )
        for span, labels, outcome in evaluation.map(partial(_judge, keeps_rows)):
            correct[span], robust[span], counted[span], found, seems_exact = outcome
            predicted.append(labels)
            is_exact &= seems_exact
            if adversarials is not None:
                adversarials.update(span, found)

        by_label, fpr = rows_by_label(y, weights), None
        if self.metric == "recall" and len(by_label) > 1:
            positive = y[metric.groups[0][0]]
            is_alarm = np.concatenate(predicted) == positive
            fpr = float(np.average(is_alarm, weights=weights * (y != positive)))
        return RobustnessResult(
            accuracy=accuracy(correct),
            robust_accuracy=accuracy(robust),
            interval=(metric.interval(counted)[0], metric.interval(robust)[1]),
            robust=robust,
            X_adv=None
            if adversarials is None
            else evaluation.adversarial_rows(adversarials),
            rows=rows,
            score=metric(counted),
            per_class={
                k: Metric([part], weights)(counted) for k, part in by_label.items()
            },
            certified=counted if self.certify else None,
            certified_accuracy=accuracy(counted) if self.certify else None,
            metric=self.metric,
            attacked_score=metric(robust),
            clean_score=metric(correct),
            fpr=fpr,
            exact=bool((counted == robust).all() if self.certify else is_exact),
        )
