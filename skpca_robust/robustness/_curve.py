"""Robust accuracy against the radius of the attack."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._geometry._box import Norms, check_budgets
from ._evaluation import Trial
from ._scorer import RobustnessScorer


def robustness_curve(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    eps: ArrayLike,
    norm: Norms = "linf",
    **scorer_params: Any,
) -> np.ndarray:
    """Return the robust accuracy at each radius. It never rises with the radius.

    Radii are tried from the largest down. Breaking a row is quick and failing to
    is slow, so a row is left alone once it has survived two radii running.

    Parameters
    ----------
    estimator : fitted classifier, pipeline or search
        The model under attack.
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        Rows, as the estimator's `predict` takes them.
    y : array-like of shape (n_samples,)
        Their true labels.
    eps : array-like of shape (n_radii,) or (n_radii, n_norms)
        The radii, in any order. With several norms, they must grow together.
    norm : {"l1", "l2", "linf"} or tuple of those, default="linf"
        The norm of the attack.
    **scorer_params : dict
        Other parameters of :class:`RobustnessScorer`, such as `bounds`.

    Returns
    -------
    ndarray of shape (n_radii,)
        The robust accuracies, in the order of `eps`.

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
    budgets = [check_budgets(norm, level) for level in levels.tolist()]
    if (np.diff(levels, axis=0) < 0).any():
        raise ValueError("With several norms, the radii in eps must grow together.")
    scorer = RobustnessScorer(norm, levels[0].tolist(), **scorer_params)
    trial = Trial(scorer, estimator, X, y)
    n_robust = np.zeros(len(levels))
    for block in trial.blocks():
        first_broken = np.where(block.correct, len(levels), 0)
        for level in reversed(range(len(levels))):
            targets = block.correct & (first_broken <= level + 2)
            first_broken[trial.attack(block, targets, budgets[level])[0]] = level
        n_robust += (first_broken > np.arange(len(levels))[:, None]).sum(axis=1)
    return n_robust[position.ravel()] / len(trial.rows)
