"""Robust accuracy, as a scikit-learn scorer."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from .._evasion._foolbox import check_foolbox_attack
from .._evasion._margin import MarginAttack
from .._geometry._box import Norms, Radii, check_budgets, check_limits
from .._geometry._device import check_device
from .._utils._columns import Bounds, PerFeature
from .._utils._intervals import Interval, rate_interval
from .._utils._params import RandomState, check_count, draw_seed
from ._evaluation import Trial


@dataclass(frozen=True, eq=False, repr=False)
class RobustnessResult:
    """What :meth:`RobustnessScorer.evaluate` found.

    Attributes
    ----------
    accuracy : float
        The share of rows that are classified correctly.
    robust_accuracy : float
        The share that stay so under attack.
    interval : (float, float)
        The exact 95% interval of `robust_accuracy` over samples of rows. It does
        not allow for what the attack misses.
    robust : ndarray of bool
        Which of the scored rows are robust.
    X_adv : ndarray of shape (n_scored, n_features)
        For a broken row, a point within the threat that the estimator
        misclassifies. Other rows are unchanged.
    rows : ndarray of int
        The positions in `X` of the scored rows: all, unless `max_samples` is set.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skpca_robust import RobustnessScorer
    >>> X, y = [[0.0], [0.45], [0.55], [1.0]], [0, 0, 1, 1]
    >>> result = RobustnessScorer().evaluate(LogisticRegression().fit(X, y), X, y)
    >>> result.robust
    array([ True, False, False,  True])
    """

    accuracy: float
    robust_accuracy: float
    interval: Interval
    robust: np.ndarray
    X_adv: np.ndarray
    rows: np.ndarray

    def __repr__(self) -> str:
        low, high = self.interval
        return (
            f"RobustnessResult(accuracy {self.accuracy:.1%}, robust accuracy "
            f"{self.robust_accuracy:.1%}, 95% interval {low:.1%} to {high:.1%}, "
            f"{len(self.rows)} rows)"
        )


@dataclass(eq=False)
class RobustnessScorer:
    """Score a fitted pipeline by its accuracy under a white-box attack.

    The pipeline may hold any affine steps, and end in
    :class:`RobustMLPClassifier`, scikit-learn's ``MLPClassifier``, a linear
    classifier or a skorch classifier. The score is exact for a linear model.
    Otherwise it is an upper bound: each adversarial row is confirmed by the
    pipeline's own `predict`, but a stronger attack may find more.

    Parameters
    ----------
    norm : {"l1", "l2", "linf"} or tuple of those, default="linf"
        The norm of the attack. With several, a row must survive them all.
    eps : float or tuple of float, default=0.1
        The radius at the pipeline's input, one for each norm.
    bounds : (low, high), dict or None, default=(0, 1)
        The valid range of the input. Each side is a number, one number a column,
        or a mapping from column names; ``{column: (low, high)}`` works too.
    feature_scale : float, array-like, dict or None, default=None
        A perturbation is measured as ``delta / feature_scale``, and 0 freezes a
        feature. Columns that a mapping leaves out have scale 1.
    attack : "auto", "foolbox", MarginAttack or Foolbox attack, default="auto"
        "auto" is ``MarginAttack()``. "foolbox" is the protocol of Al-Najjar and
        Megyeri: PGD with 100 steps of ``2.5 * eps / 100`` and 10 restarts. In L1
        that greatly overstates robustness.
    max_samples : int or None, default=None
        Score at most this many rows, drawn at random.
    device : str, default="cpu"
        Where to attack: "cpu" or "cuda".
    random_state : int, RandomState or None, default=0
        Seeds the restarts and the choice of rows.
    verbose : int, default=0
        Whether to show a progress bar.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.linear_model import RidgeClassifier
    >>> from skpca_robust import PCAProjector, RobustnessScorer, make_pipeline
    >>> X, y = load_digits(return_X_y=True)
    >>> pipe = make_pipeline(PCAProjector(16), RidgeClassifier()).fit(X / 16, y)
    >>> RobustnessScorer(norm="l2", eps=0.5).evaluate(pipe, X / 16, y)
    RobustnessResult(accuracy 9..., robust accuracy ..., 1797 rows)
    """

    norm: Norms = "linf"
    eps: Radii = 0.1
    _: KW_ONLY
    bounds: Bounds | None = (0, 1)
    feature_scale: PerFeature | None = None
    attack: Any = "auto"
    max_samples: int | None = None
    device: str = "cpu"
    random_state: RandomState = 0
    verbose: int = 0

    def __post_init__(self) -> None:
        # A search would turn a later error into NaN scores, and pick the first model.
        budgets = check_budgets(self.norm, self.eps)
        check_limits(self.bounds, self.feature_scale)
        check_count(self.max_samples, "max_samples", optional=True)
        check_device(self.device)
        if not isinstance(self.random_state, np.random.RandomState | None):
            draw_seed(self.random_state)
        if self.attack not in ("auto", "foolbox") and not isinstance(
            self.attack, MarginAttack
        ):
            for norm, _ in budgets:
                check_foolbox_attack(self.attack, norm)

    def __call__(self, estimator: Any, X: Any, y: Any) -> float:
        """Return the robust accuracy of `estimator` on `X` and `y`."""
        trial, budgets = (
            Trial(self, estimator, X, y),
            check_budgets(self.norm, self.eps),
        )
        n_robust = 0
        for block in trial.blocks():
            broken, _ = trial.attack(block, block.correct, budgets)
            n_robust += int((block.correct & ~broken).sum())
        return n_robust / len(trial.rows)

    def evaluate(self, estimator: Any, X: Any, y: Any) -> RobustnessResult:
        """Attack `estimator`, and keep the details.

        Parameters
        ----------
        estimator : fitted classifier, pipeline or search
            The model under attack.
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows, as the estimator's `predict` takes them.
        y : array-like of shape (n_samples,)
            Their true labels.

        Returns
        -------
        RobustnessResult
            The scores, which rows are robust, and the adversarial rows.
        """
        trial, budgets = (
            Trial(self, estimator, X, y),
            check_budgets(self.norm, self.eps),
        )
        n_rows = len(trial.rows)
        correct, robust = np.empty((2, n_rows), dtype=bool)
        X_adv = np.empty((n_rows, trial.data.shape[1]), trial.dtype)
        for block in trial.blocks():
            broken, X_adv[block.span] = trial.attack(block, block.correct, budgets)
            correct[block.span], robust[block.span] = (
                block.correct,
                block.correct & ~broken,
            )
        return RobustnessResult(
            accuracy=float(correct.mean()),
            robust_accuracy=float(robust.mean()),
            interval=rate_interval(int(robust.sum()), n_rows),
            robust=robust,
            X_adv=X_adv,
            rows=trial.rows,
        )
