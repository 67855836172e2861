"""How far each row is from a wrong answer."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..attacks._registry import is_default, is_search
from ..data._records import Record, Table
from ..data._saving import saved_by_name
from ..data._tensors import own_autograd_state
from ..threat._threat import ORDERS, Threat, budgets, threat_of
from ._adversarials import Adversarials
from ._bisection import MAX_STEPS, are_apart, between
from ._blocks import Block
from ._evaluation import Evaluation
from ._scorer import RobustnessScorer

_SCORER_PARAMS = {
    "attack",
    "device",
    "max_samples",
    "n_jobs",
    "random_state",
    "verbose",
}


@saved_by_name
@dataclass(frozen=True, eq=False, repr=False)
class RadiusResult(Record):
    """What :func:`robust_radius` found.

    Attributes
    ----------
    radius : ndarray of shape (n_scored,)
        The least `eps` at which each row was fooled: the true one is at most this. It is
        0 for a row that is wrong as it stands or after a swap alone, and inf for one
        that withstood the threat's `eps` or whose class does not attack.
    certified_radius : ndarray of shape (n_scored,) or None
        With `certify`, the largest `eps` at which each row was proved, up to the
        threat's own; 0 where nothing was.
    X_adv : table of shape (n_scored, n_features)
        Like `X`, with each fooled row moved by its `radius`.
    rows : ndarray of int
        The positions in `X` of the scored rows: all, unless `max_samples` is set.

    See Also
    --------
    robust_radius : Makes these results.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skpca_robust import Threat, robust_radius
    >>> X, y = [[0.0], [0.3], [0.7], [1.0]], [0, 0, 1, 1]
    >>> robust_radius(LogisticRegression().fit(X, y), X, y, threat=Threat(eps=1))
    RadiusResult(0 rows wrong at radius 0, 4 broken at a median radius of at most 0.35,
    0 unbroken)
    """

    radius: np.ndarray
    certified_radius: np.ndarray | None
    X_adv: Any
    rows: np.ndarray

    def __repr__(self) -> str:
        (_, n_wrong, _), (_, n_broken, median), (_, n_unbroken, _) = self._table()[1:]
        median = median and f" at a median radius of {median}"
        return (
            f"RadiusResult({n_wrong} rows wrong at radius 0, {n_broken} broken{median}, "
            f"{n_unbroken} unbroken)"
        )

    def _table(self) -> Table:
        is_moved = np.isfinite(self.radius) & (self.radius > 0)
        median = ""
        if is_moved.any():
            median = f"at most {np.median(self.radius[is_moved]):.3g}"
            if self.certified_radius is not None:
                least = np.median(self.certified_radius[is_moved])
                median = f"at least {least:.3g}, {median}"
        return [
            ("outcome", "rows", "median radius"),
            ("wrong at radius 0", (self.radius == 0).sum(), ""),
            ("broken", is_moved.sum(), median),
            ("unbroken by this attack", np.isinf(self.radius).sum(), ""),
        ]


@own_autograd_state()
def robust_radius(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    threat: Threat,
    certify: bool | int = False,
    **scorer_params: Any,
) -> RadiusResult:
    """Find how large a threat each row withstands, by bisection on `eps`.

    The search stops within 0.2% of the radius for the attack and 2% for the proof,
    and within a millionth for a linear model. It costs about ten scorings.

    Parameters
    ----------
    estimator : fitted classifier, pipeline or search, or torch.nn.Module
        The model under attack.
    X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
        Rows, as the estimator's `predict` takes them.
    y : array-like of shape (n_samples,)
        Their true labels.
    threat : Threat
        What the attacker may do, in one norm. Its `eps` is the largest radius tried.
    certify : bool or int, default=False
        Whether to prove a radius too, or at what effort.
    **scorer_params : dict
        `max_samples`, `device`, `random_state`, `verbose`, `n_jobs`, or a
        :class:`MarginAttack` as `attack`, as in :class:`RobustnessScorer`.

    Returns
    -------
    RadiusResult
        Both radii for each row, and the nearest adversarial rows found.

    See Also
    --------
    robustness_curve : The score at several radii.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skpca_robust import Threat, robust_radius
    >>> X, y = [[0.0], [0.3], [0.7], [1.0]], [0, 0, 1, 1]
    >>> model = LogisticRegression().fit(X, y)
    >>> robust_radius(model, X, y, threat=Threat(eps=0.4)).radius.round(2)
    array([inf, 0.2, 0.2, inf])
    """
    if not isinstance(threat, Threat):
        raise TypeError(f"threat must be a Threat, got {threat!r}.")
    if unknown := scorer_params.keys() - _SCORER_PARAMS:
        raise TypeError(
            f"robust_radius works row by row, and takes no {unknown.pop()}. Beside the "
            f"threat and certify, it takes {sorted(_SCORER_PARAMS)}."
        )
    scorer = RobustnessScorer(threat=threat, certify=certify, **scorer_params)
    if len(budgets(threat.norm, threat.eps)) > 1:
        raise ValueError("A radius is in one norm. Call robust_radius once for each.")
    if not (is_default(scorer.attack) or is_search(scorer.attack)):
        raise ValueError(
            "robust_radius gives each row its own eps, which only attack='auto', 'search' "
            "or a MarginAttack can take. For another attack, use robustness_curve."
        )
    evaluation = Evaluation(scorer, threat_of(scorer), estimator, X, y)
    radius, certified = np.empty((2, len(evaluation.rows)))
    adversarials = evaluation.no_adversarials(len(evaluation.rows))
    for span, _, (nearest, *radii) in evaluation.map(_bisect):
        radius[span], certified[span] = radii
        adversarials.update(span, nearest)
    X_adv = evaluation.adversarial_rows(adversarials)
    return RadiusResult(radius, certified if certify else None, X_adv, evaluation.rows)


def _bisect(evaluation: Evaluation, block: Block) -> tuple[Adversarials, Any, Any]:
    bisection = _Bisection(evaluation, block)
    bisection.attack()
    certified = bisection.prove() if evaluation.settings.certify else 0
    return bisection.nearest, bisection.radius, certified


class _Bisection:
    """The nearest adversarial example of each row of a block, and the search for it."""

    def __init__(self, evaluation: Evaluation, block: Block) -> None:
        self.evaluation, self.block = evaluation, block
        ((self.norm, self.eps),) = evaluation.budgets
        self.radius = np.where(block.correct, np.inf, 0)
        self.nearest = evaluation.no_adversarials(len(self.radius))

    def attack(self) -> None:
        """Try swaps alone, then the whole radius, then ever nearer."""
        precision = self.evaluation.family.precisions[0]
        withstood = np.zeros_like(self.radius)
        for end in (0, self.eps):
            self._try(self.block.attacks & (self.radius > 0), withstood + end)
        for step in range(MAX_STEPS):
            is_unsettled = are_apart(withstood, self.radius, precision, step)
            if not (is_unsettled := is_unsettled & np.isfinite(self.radius)).any():
                break
            trial = between(withstood, np.where(is_unsettled, self.radius, 0), step)
            withstood = np.where(
                is_unsettled & ~self._try(is_unsettled, trial), trial, withstood
            )

    def prove(self) -> np.ndarray:
        """Return the largest radius at which each row is proved."""
        precision = self.evaluation.family.precisions[1]
        is_unsettled = self.block.attacks & (self.radius > 0)
        proved = np.where(self.block.correct & ~self.block.attacks, self.eps, 0.0)
        failed = np.minimum(self.radius, self.eps)
        # Proofs often reach as far as the attack allows, so try that first.
        trial = np.minimum(self.radius * (1 - precision / 2), self.eps)
        for step in range(MAX_STEPS):
            if not is_unsettled.any():
                break
            found = self.evaluation.no_adversarials(len(trial))
            holds = self.evaluation.prove(
                self.block, is_unsettled, [(self.norm, trial)], found
            )
            self._keep(found)
            proved = np.where(holds, trial, proved)
            failed = np.minimum(
                np.where(is_unsettled & ~holds, trial, failed), self.radius
            )
            is_unsettled &= are_apart(proved, failed, precision, step)
            trial = between(proved, failed, step)
        return proved

    def _try(self, targets: np.ndarray, radius: np.ndarray) -> np.ndarray:
        found = self.evaluation.attack(self.block, targets, [(self.norm, radius)])
        self._keep(found)
        return found.is_fooled

    def _keep(self, found: Adversarials) -> None:
        moves = (found.values - self.block.batch.X) / self.block.batch.threat.scale
        # One more column, since there may be none.
        moves = np.c_[np.nan_to_num(moves), np.zeros(len(moves))]
        length = np.minimum(np.linalg.norm(moves, ORDERS[self.norm], axis=1), self.eps)
        nearer = found.is_fooled & (length < self.radius)
        self.radius[nearer] = length[nearer]
        self.nearest.update(nearer, found, nearer)
