"""Each row's lowest and highest score under a threat."""

from typing import Any

import numpy as np

from ..data._tensors import own_autograd_state
from ..threat._threat import Threat
from ._range_evaluation import RangeEvaluation
from ._range_result import RangeResult
from ._scorer import RobustnessScorer

_SCORER_PARAMS = {
    "attack",
    "max_samples",
    "device",
    "n_jobs",
    "random_state",
    "verbose",
}


@own_autograd_state()
def score_range(
    estimator: Any,
    X: Any,
    *,
    threat: Threat,
    certify: bool | int = False,
    **scorer_params: Any,
) -> RangeResult:
    """Find how low and how high an attacker can take each row's score.

    The score is the model's `predict_proba` of its second class, or else its
    `decision_function`, or a regressor's `predict`. The ends are exact for a linear
    model, and for trees within an effort. They are bounded for a ReLU network, and
    searched for the rest: see :doc:`/worst_case_scores`.

    Parameters
    ----------
    estimator : fitted regressor, classifier of two classes, or torch.nn.Module
        The model, or a pipeline or search that ends in it.
    X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
        Rows, as the estimator's `predict` takes them.
    threat : Threat
        What the attacker may do. There are no labels here, so its `classes` play no
        part: every row moves.
    certify : bool or int, default=False
        Whether to prove ends that nothing passes. A whole number sets the effort, and
        True is 300.
    **scorer_params : dict
        `max_samples`, `device`, `random_state`, `verbose`, `n_jobs`, or as `attack` a
        :class:`MarginAttack` or "search", as in :class:`RobustnessScorer`.

    Returns
    -------
    RangeResult
        The ends that were reached, the rows that reach them, and the proved ends.

    Raises
    ------
    UnsupportedModelError
        With `certify`, if nothing can be proved of the model.

    See Also
    --------
    RobustnessScorer : AUC and the errors of a regressor, from these ranges.
    robust_radius : How far each row must move to change its label.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skpca_robust import Threat, score_range
    >>> X, y = [[0.0], [0.3], [0.7], [1.0]], [0, 0, 1, 1]
    >>> model = LogisticRegression(C=100).fit(X, y)
    >>> result = score_range(model, X, threat=Threat(eps=0.1), certify=True)
    >>> result.score.round(2), result.proved_low.round(2)
    (array([0.02, 0.16, 0.84, 0.98]), array([0.02, 0.08, 0.69, 0.96]))
    """
    if not isinstance(threat, Threat):
        raise TypeError(f"threat must be a Threat, got {threat!r}.")
    if unknown := scorer_params.keys() - _SCORER_PARAMS:
        raise TypeError(
            f"score_range works row by row, and takes no {unknown.pop()}. Beside the "
            f"threat and certify, it takes {sorted(_SCORER_PARAMS)}."
        )
    settings = RobustnessScorer(threat=threat, certify=certify, **scorer_params)
    evaluation = RangeEvaluation(settings, threat, estimator, X, may_search=True)
    every = np.ones(len(evaluation.rows), bool)
    return evaluation.run(every, every)
