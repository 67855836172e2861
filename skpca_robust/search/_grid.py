"""Choose settings, and fit the final model, under one privacy budget."""

import secrets
import warnings
from collections.abc import Callable, Collection
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.metrics import get_scorer
from sklearn.model_selection import ParameterGrid
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted
from tqdm.auto import tqdm

from ..convert._parse import parse
from ..data._labels import check_labels
from ..data._params import RandomState
from ..data._people import People
from ..data._rows import Rows
from ..data._saving import saved_by_name
from ..mechanisms._composition import GREATEST_EPSILON, check_accountable
from ..mechanisms._events import stored
from ..mechanisms._samplers import Sampler
from ..mechanisms._step import (
    Choice,
    PrivateSearch,
    PrivateStep,
    check_budget,
    empty_guarantees,
    warn_of,
)
from ..mechanisms._sums import NoisySums
from ..privacy._assumptions import assumptions
from ..privacy._budget import private_steps
from ..privacy._listing import as_names, check_private
from ..privacy._routing import handing_on
from ..privacy._verdicts import SEEDED, StepVerdict, faults, kept_faults
from ._plan import plan_search
from ._scores import best_candidate, check_scoring, scored_share

MOST_CANDIDATES = 50


def _has(method: str) -> Callable[[Any], bool]:
    return lambda it: hasattr(getattr(it, "best_estimator_", it.estimator), method)


@saved_by_name
class DPGridSearch(ClassifierMixin, MetaEstimatorMixin, PrivateSearch, BaseEstimator):
    """Choose among private models, with one budget for the choice and the final fit.

    Each candidate is fitted on all the rows at a small budget. One noised query compares
    their scores, and the best is fitted afresh with what is left: about four fifths of
    `epsilon`. Neither the trials nor their scores are kept. It needs the ``dp`` extra.
    See :ref:`private-search`.

    Parameters
    ----------
    estimator : classifier or pipeline
        Unfitted, since the search keeps it. It has private steps, whose `epsilon`
        and `delta` the search sets.
    param_grid : dict or list of dict
        As for :class:`~sklearn.model_selection.GridSearchCV`. The trials share their
        budget, so keep it to a few candidates. At most 50 are taken.
    epsilon : float
        The budget of the whole search. No more than 300 is ever spent.
    delta : float
        The budget's delta, well below one over the number of rows, or of people.
    scoring : {"accuracy", "balanced_accuracy"} or RobustnessScorer, default="accuracy"
        What to maximise. A scorer takes the rows one at a time, on a random sample of
        about its `max_samples`, or of 500 if that is None; with `groups`, these count
        people. Its metric must count rows: rankings, `max_fpr` and errors are refused.
    public : collection of str, default=()
        The steps that you vouch for, as in :func:`privacy_report`. Any other that would
        learn from the rows without noise is refused.
    random_state : int, RandomState or None, default=None
        Seeds the noise on the scores, for tests. Leave it None for a real release.
    verbose : bool, default=False
        Whether to show progress bars.

    Attributes
    ----------
    best_params_ : dict
        The settings that were chosen.
    best_estimator_ : estimator
        The final model. Its :func:`privacy_report` gives the cost of the whole search.
    classes_ : ndarray of shape (n_classes,)
        Its labels.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of str
        Their names, if all were strings.

    See Also
    --------
    set_privacy_budget : One budget for one pipeline, with no choice.
    privacy_report : What the fitted search guarantees.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> import skpca_robust as sr
    >>> X, y = make_blobs(3000, centers=[[-2, 0], [2, 0]], random_state=0)
    >>> mlp = sr.DPMLPClassifier((), classes=[0, 1])
    >>> grid = {"learning_rate": [0.01, 0.1]}
    >>> search = sr.DPGridSearch(mlp, grid, epsilon=2, delta=1e-5).fit(X, y)
    >>> search.score(X, y) > 0.9, round(sr.privacy_report(search).epsilon, 1)
    (True, 2.0)
    """

    def __init__(
        self,
        estimator: Any,
        param_grid: Any,
        *,
        epsilon: float,
        delta: float,
        scoring: Any = "accuracy",
        public: Collection[str] = (),
        random_state: RandomState = None,
        verbose: bool = False,
    ) -> None:
        self.estimator = estimator
        self.param_grid = param_grid
        self.epsilon = epsilon
        self.delta = delta
        self.scoring = scoring
        self.public = public
        self.random_state = random_state
        self.verbose = verbose

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"public": ()} | state)

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Spend the budget: try each candidate, choose one, and fit it afresh.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
            The training rows, as the estimator takes them.
        y : array-like of shape (n_samples,)
            Their labels.
        groups : array-like of shape (n_samples,), default=None
            The id of each row's person, as text or numbers. The guarantee is then for all
            the rows of one person, who counts as one row does. No id is kept.

        Returns
        -------
        self
            The fitted search.
        """
        check_budget(self.epsilon, self.delta)
        check_accountable(self.delta, 1)
        check_scoring(self.scoring)
        epsilon, delta = min(float(self.epsilon), GREATEST_EPSILON), float(self.delta)
        grid = self._grid()
        candidates = [
            clone(self.estimator).set_params(**clone(p, safe=False)) for p in grid
        ]
        steps = [step for model in candidates for step in private_steps(model)]
        check_private(candidates, public := as_names(self.public), will_fit=True)
        _refuse(kept_faults(parse(self, fitted=False)))
        table = Rows(X if hasattr(X, "shape") else _as_array(X))
        y = check_labels(y, table.data)
        if not len(y):
            raise ValueError("X has no rows. Give the training rows.")
        people = People.of(groups, len(y))
        warn_of(empty_guarantees(float(self.epsilon), delta, people.count, people.unit))
        plan = plan_search(
            candidates, epsilon, delta, scored_share(self.scoring, people.count)
        )

        is_safe = any(getattr(step, "sampler", "") == "opendp" for step in steps)
        sampler, best = (
            Sampler.of("opendp" if is_safe else "numpy", self.random_state),
            0,
        )
        seeded: list[StepVerdict] = []
        # A trial's noise is expected to be large, and the final fit repeats the rest.
        with warnings.catch_warnings(action="ignore"):
            for model in tqdm(plan.trials, unit="trial", disable=not self.verbose):
                with handing_on(groups, model) as params:
                    model.fit(table.copy(), y, **params)
                seeded += faults(parse(model), public)
                _refuse(seeded)
        if plan.scoring:
            sums = NoisySums(plan.scoring, sampler)
            best = best_candidate(
                plan.trials, self.scoring, table, y, people, sums, self.verbose
            )
        with handing_on(groups, final := plan.finals[best]) as params:
            final.fit(X, y, **params)

        _refuse(faults(parse(final), public))
        assumed = (
            text for model in plan.trials for text in assumptions(parse(model), public)
        )
        self._choice = Choice(
            secrets.randbits(62),
            epsilon,
            delta,
            people.count,
            len(grid),
            sampler.is_seeded,
            stored(plan.events),
            list(dict.fromkeys((s.name, s.kind, s.reason) for s in seeded)),
            list(dict.fromkeys(assumed)),
            public,
            stored(plan.zeroed_events(people.count)),
            people.token,
        )._asdict()
        for step in parse(final).walk():
            if isinstance(step.estimator, PrivateStep) and hasattr(
                step.estimator, "_spent"
            ):
                step.estimator._spent = step.estimator._spent | {
                    "choice": self._choice,
                    "name_in_search": step.name,
                }
        self.best_params_, self.best_estimator_ = grid[best], final
        return self

    def _grid(self) -> list[dict[str, Any]]:
        grid = ParameterGrid(self.param_grid)
        if not 0 < len(grid) <= MOST_CANDIDATES:
            raise ValueError(
                f"param_grid has {len(grid)} candidates. They share one budget, so give "
                f"from 1 to {MOST_CANDIDATES}, and better under 10."
            )
        for key in (key for part in grid.param_grid for key in part):
            if key.rpartition("__")[-1] in ("epsilon", "delta"):
                raise ValueError(
                    f"param_grid has {key!r}, but the search sets each step's budget. "
                    "Drop it, and give the whole budget to DPGridSearch."
                )
        return list(grid)

    def predict(self, X: Any) -> np.ndarray:
        """Return the final model's labels.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from `classes_`.
        """
        check_is_fitted(self)
        return self.best_estimator_.predict(X)

    @available_if(_has("predict_proba"))
    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the final model's probabilities.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            In the order of `classes_`.
        """
        check_is_fitted(self)
        return self.best_estimator_.predict_proba(X)

    @available_if(_has("decision_function"))
    def decision_function(self, X: Any) -> np.ndarray:
        """Return the final model's scores.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples, n_classes) or (n_samples,)
            As that model gives them.
        """
        check_is_fitted(self)
        return self.best_estimator_.decision_function(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the final model's `scoring`. It has no noise, and so is not private.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,)
            Their labels.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row.

        Returns
        -------
        float
            Greater is better.
        """
        check_is_fitted(self)
        scorer = get_scorer(self.scoring)
        return scorer(self.best_estimator_, X, y, sample_weight=sample_weight)

    @property
    def classes_(self) -> np.ndarray:
        """The final model's labels."""
        return self.best_estimator_.classes_

    @property
    def n_features_in_(self) -> int:
        """The number of columns seen in `fit`."""
        return self.best_estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        """Their names, if all were strings."""
        return self.best_estimator_.feature_names_in_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self.estimator).input_tags
        return tags


def _as_array(X: Any) -> np.ndarray:
    """Keep the cells of a list as they are, whatever the others hold."""
    return np.asarray(X) if hasattr(X, "__array__") else np.array(X, dtype=object)


def _refuse(found: list[StepVerdict]) -> None:
    """Raise the first, but for a seed: that is how a test is made to repeat."""
    for fault in found:
        if not fault.reason.startswith(SEEDED):
            raise ValueError(
                f"The search would not be private. Step {fault.name!r} ({fault.kind}): "
                f"{fault.reason}."
            )
