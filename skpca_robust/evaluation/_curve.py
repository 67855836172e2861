"""The score against the radius of the attack."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..data._tensors import own_autograd_state
from ..threat._threat import Norms, Threat, budgets, threat_of
from ._blocks import Block, Budgets
from ._evaluation import Evaluation
from ._metrics import check_weights
from ._scorer import RobustnessScorer
from ._worst_case import WorstCase, check_not_regressor


def robustness_curve(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    eps: ArrayLike,
    norm: Norms = "linf",
    threat: Threat | None = None,
    certify: bool | int = False,
    sample_weight: Any = None,
    **scorer_params: Any,
) -> Any:
    """Return the score under attack at each radius. It never rises with the radius.

    Each radius gets the scorer's own attack. An adversarial example at one radius
    counts at larger ones, and a row that is proved at one is proved at smaller ones.
    Swaps of categories cost no `eps`, so they are made at a radius of 0 too.

    Parameters
    ----------
    estimator : fitted model, pipeline or search, or torch.nn.Module
        The model under attack.
    X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
        Rows, as the estimator's `predict` takes them.
    y : array-like of shape (n_samples,)
        Their true labels, or a regressor's targets.
    eps : array-like of shape (n_radii,) or (n_radii, n_norms)
        The radii, in any order, in place of the threat's own. With several norms,
        they must grow together.
    norm : {"l1", "l2", "linf"} or tuple of those, default="linf"
        Shorthand for ``Threat(norm=...)``.
    threat : Threat or None, default=None
        What the attacker may do.
    certify : bool or int, default=False
        Whether to prove too, or at what effort.
    sample_weight : array-like of shape (n_samples,), default=None
        The weight of each row.
    **scorer_params : dict
        Other parameters of :class:`RobustnessScorer`, such as `metric` or `max_fpr`.

    Returns
    -------
    ndarray of shape (n_radii,), or a pair of them
        The scores under attack, in the order of `eps`. With `certify`, the pair
        (proved, attacked). An error is given as its negative, as by the scorer.

    See Also
    --------
    RobustnessCurveDisplay : Draws it.
    robust_radius : The same, row by row.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skpca_robust import robustness_curve
    >>> X, y = [[0.0], [0.3], [0.7], [1.0]], [0, 0, 1, 1]
    >>> robustness_curve(LogisticRegression().fit(X, y), X, y, eps=[0, 0.3, 0.6])
    array([1. , 0.5, 0. ])
    """
    radii = np.asarray(eps, dtype=float)
    if radii.ndim not in (1, 2) or not radii.size:
        raise ValueError(f"eps must be a list of radii, got {eps!r}.")
    levels, position = np.unique(
        radii.reshape(len(radii), -1), axis=0, return_inverse=True
    )
    if threat is None:
        scorer_params["eps"] = levels[-1].tolist()
    scorer = RobustnessScorer(norm, threat=threat, certify=certify, **scorer_params)
    largest = replace(threat_of(scorer), eps=levels[-1].tolist())
    limits = [budgets(largest.norm, level) for level in levels.tolist()]
    if (np.diff(levels, axis=0) < 0).any():
        raise ValueError("With several norms, the radii in eps must grow together.")
    scores = scores_at(scorer, largest, limits, estimator, X, y, sample_weight)
    proved, attacked = scores[:, position.ravel()]
    return (proved, attacked) if certify else attacked


@own_autograd_state()
def scores_at(
    scorer: RobustnessScorer, largest: Threat, limits: Sequence[Budgets], *data: Any
) -> np.ndarray:
    """Return the proved and the attacked scores at growing radii, none past `largest`."""
    curve = _of_rows if scorer._counts_rows else _of_outputs
    return curve(scorer, largest, limits, *data)


def _of_outputs(
    scorer: RobustnessScorer, largest: Threat, limits: Sequence[Budgets], *data: Any
) -> np.ndarray:
    """Return the proved and the attacked scores at growing radii, from ranges."""
    worst = WorstCase(scorer, largest, *data)
    proved, attacked = np.transpose([worst.scores(limit) for limit in limits])
    attacked = np.minimum.accumulate(attacked)
    proved = np.maximum.accumulate(proved[::-1])[::-1]
    return np.array([np.minimum(proved, attacked), attacked])


def _of_rows(
    scorer: RobustnessScorer, largest: Threat, limits: Sequence[Budgets], *data: Any
) -> np.ndarray:
    """Return the same from the rows that keep their label."""
    estimator, X, y, sample_weight = data
    check_not_regressor(scorer, estimator)
    evaluation = Evaluation(scorer, largest, estimator, X, y)
    weights = check_weights(sample_weight, len(evaluation.y), evaluation.rows)
    metric = scorer._metric(evaluation.y[evaluation.rows], weights)

    parts = evaluation.map(partial(_count_levels, limits))
    counts = np.hstack([part for *_, part in parts])
    levels = range(len(limits))
    return np.array([[metric(count > level) for level in levels] for count in counts])


def _count_levels(
    limits: Sequence[Budgets], evaluation: Evaluation, block: Block
) -> np.ndarray:
    """For each row, at how many of the smallest radii it is proved, and not fooled."""
    n_unfooled = block.correct * len(limits)
    n_proved = n_unfooled * ~block.attacks
    for level, limit in enumerate(limits):
        found = evaluation.attack(block, block.attacks & (n_unfooled > level), limit)
        n_unfooled[found.is_fooled] = level
    for level in reversed(range(len(limits) if evaluation.settings.certify else 0)):
        found = evaluation.no_adversarials(len(n_proved))
        targets = (n_unfooled > level) & (n_proved == 0)
        n_proved[evaluation.prove(block, targets, limits[level], found)] = level + 1
        n_unfooled[found.is_fooled] = level
    return np.array([n_proved, n_unfooled])
