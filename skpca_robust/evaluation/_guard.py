"""A classifier that tells which of the rows it gets may have been gamed."""

import warnings
from collections.abc import Callable
from copy import deepcopy
from itertools import zip_longest
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from ..convert._callers import pipeline_fits, transformers
from ..convert._native import adapted
from ..convert._parse import count_changes, parse
from ..data._params import check_n_jobs
from ..data._requests import Form, as_table, form_of, is_request
from ..data._rows import Rows
from ..data._saving import saved_by_name
from ..data._tensors import own_autograd_state
from ..threat._threat import Threat
from ._guard_result import GuardResult
from ._suspects import Checker

_MAX_CHECKERS, _N_TRIED = 16, 32


def _estimator_has(name: str) -> Callable[[Any], bool]:
    return lambda guard: hasattr(getattr(guard, "estimator_", guard.estimator), name)


def _check_outermost() -> None:
    """Refuse steps before the guard: its threat would be in their units."""
    for fit in pipeline_fits():
        last = parse(fit.pipeline.steps[-1][1], fitted=False)
        is_held = any(
            isinstance(step.estimator, GuardedClassifier)
            for step in last.walk(unfitted=True)
        )
        if is_held and count_changes(transformers(fit)):
            raise ValueError(
                "A guard behind other steps would measure the threat on their output, and "
                "not on the raw rows. Put the whole pipeline inside GuardedClassifier."
            )


def _warn_of(reason: str) -> None:
    message = f"check can find suspects, but can prove nothing. {reason}"
    warnings.warn(message, UserWarning, stacklevel=3)


@saved_by_name
class GuardedClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """Predict as a classifier does, and tell which rows may have been gamed.

    :meth:`check` needs no label: it runs the threat backward, from a row to those that
    it may have been made from. It is safe to call from several threads, if the
    estimator's `predict` is. See :doc:`/guarding`.

    Parameters
    ----------
    estimator : classifier or pipeline
        It is cloned and fitted. Wrap a fitted one in
        :class:`~sklearn.frozen.FrozenEstimator`.
    threat : Threat
        What an attacker may have done.
    n_jobs : int or None, default=None
        How many of joblib's workers share the rows of a large `check`; -1 is all. None
        stays in this process. The results are the same: see :ref:`many-cores`.
    verbose : bool, default=False
        Whether `check` shows a progress bar, one for all workers.

    Attributes
    ----------
    estimator_ : classifier
        The fitted model.
    threat_ : Threat
        A copy of the threat, as it was at `fit`.
    classes_ : ndarray of shape (n_classes,)
        The estimator's labels.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of str
        Their names, if they were all strings.

    See Also
    --------
    GuardResult : What `check` returns.
    RobustnessScorer : Score rows that have labels.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skpca_robust import GuardedClassifier, Threat
    >>> X, y = [[10.0], [40.0], [60.0], [90.0]], ["bad", "bad", "good", "good"]
    >>> threat = Threat(eps=1, bounds=(0, None), relative={0: 0.2}, classes=["bad"])
    >>> guard = GuardedClassifier(LogisticRegression(), threat=threat).fit(X, y)
    >>> result = guard.check([[30.0], [54.0], [75.0]])
    >>> result.suspect, result.X_original[1]
    (array([False,  True, False]), array([45.]))
    >>> guard.check([[30.0], [54.0], [75.0]], distance=True).distance.round(2)
    array([inf, 0.4, inf])
    """

    # For guards that were saved without it.
    _form: Form | None = None

    def __init__(
        self,
        estimator: Any,
        *,
        threat: Threat,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.estimator = estimator
        self.threat = threat
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Any, y: Any, **fit_params: Any) -> Self:
        """Fit the estimator, and convert it.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
            Rows, as the estimator takes them.
        y : array-like of shape (n_samples,)
            Their labels.
        **fit_params : dict
            Passed to the estimator's `fit`.

        Returns
        -------
        GuardedClassifier
            This guard.
        """
        if not isinstance(self.threat, Threat):
            raise TypeError(f"threat must be a Threat, got {self.threat!r}.")
        check_n_jobs(self.n_jobs)
        _check_outermost()
        if not hasattr(given := adapted(self.estimator), "fit"):
            raise TypeError(
                f"{type(self.estimator).__name__} has no fit. Pass a scikit-learn "
                "classifier; wrap a torch module in skorch's NeuralNetClassifier."
            )
        estimator = clone(given).fit(X, y, **fit_params)
        threat = clone(self.threat)
        if not hasattr(estimator, "classes_"):
            raise ValueError(
                f"{type(estimator).__name__} has no classes_. Pass a classifier."
            )
        table = Rows.of(X)
        with own_autograd_state():
            checker = Checker(estimator, threat, table, True)
        if checker.reason:
            _warn_of(checker.reason)
        self.estimator_, self.threat_, self.classes_ = (
            estimator,
            threat,
            estimator.classes_,
        )
        self.n_features_in_, self._names = table.width, table.columns.names
        self.__dict__.pop("feature_names_in_", None)
        if self._names and all(isinstance(name, str) for name in self._names):
            self.feature_names_in_ = np.array(self._names, dtype=object)
        self._checkers, self._obstacle = {table.layout: checker}, checker.reason
        self._form = form_of(table)
        return self

    @own_autograd_state()
    def check(self, X: Any, distance: bool = False) -> GuardResult:
        """Mark each row as proved, suspect or unknown.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame, dict, pandas Series}
            Rows, as the estimator's `predict` takes them. A dict or a Series is one
            request, with a value or None for each column, in any order. It is read as
            a table of one row, in the container and the dtypes of `fit`.
        distance : bool, default=False
            Whether to rank the suspects, by how little of the threat's radius leads to
            an origin. It attacks each suspect about 15 more times, ever nearer to the
            boundary, where an attack takes longest.

        Returns
        -------
        GuardResult
            The predictions, the two masks, and an origin for each suspect.
        """
        check_is_fitted(self)
        if not isinstance(distance, bool | np.bool_):
            raise TypeError(
                f"distance must be True or False, got a {type(distance).__name__}. "
                "check takes no labels."
            )
        if is_request(X):
            if self._form is None:
                raise ValueError(
                    "This guard was saved without the dtypes that a request needs. Pass "
                    "a table of one row, or fit a new guard around "
                    "FrozenEstimator(guard.estimator_)."
                )
            X = as_table(X, self._form)
        table = Rows.of(X)
        if table.width != self.n_features_in_ or (
            self._names and table.columns.names != self._names
        ):
            message = (
                f"X must have the {self.n_features_in_} columns that the guard was fitted "
                f"on, in that order. It has {table.width}."
            )
            for j, (name, given) in enumerate(
                zip_longest(self._names, table.columns.names)
            ):
                if self._names and name != given:
                    message += (
                        f" At position {j} it has {given!r}, and fit had {name!r}."
                    )
                    break
            raise ValueError(message)
        # A model computes otherwise on other dtypes, so each layout has its own graph.
        if (checker := self._checkers.get(layout := table.layout)) is None:
            # A row that the model refuses must not pass for an opaque model.
            table.take(np.arange(min(len(table), _N_TRIED))).given_to(self.predict)
            checker = Checker(self.estimator_, self.threat_, table, False)
            # These rows may be too few to show what those of `fit` did.
            checker.reason = checker.reason or self._obstacle
            if checker.reason and not self._obstacle:
                _warn_of(checker.reason)
            else:
                kept = list(self._checkers.items())[-_MAX_CHECKERS:]
                self._checkers = dict([*kept, (layout, checker)])
        return checker(table, distance, self.n_jobs, self.verbose)

    def predict(self, X: Any) -> np.ndarray:
        """Return the estimator's labels.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
            Rows, as the estimator takes them.

        Returns
        -------
        ndarray of shape (n_samples,)
            One label for each row.
        """
        check_is_fitted(self)
        return self.estimator_.predict(X)

    @available_if(_estimator_has("predict_proba"))
    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the estimator's probabilities.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
            Rows, as the estimator takes them.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            In the order of `classes_`.
        """
        check_is_fitted(self)
        return self.estimator_.predict_proba(X)

    @available_if(_estimator_has("decision_function"))
    def decision_function(self, X: Any) -> np.ndarray:
        """Return the estimator's scores.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n_samples, n_features)
            Rows, as the estimator takes them.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            As the estimator gives them.
        """
        check_is_fitted(self)
        return self.estimator_.decision_function(X)

    def get_metadata_routing(self) -> MetadataRouter:
        """Return how metadata reaches the estimator's `fit`.

        Returns
        -------
        MetadataRouter
            The routes.
        """
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        mapping = MethodMapping().add(caller="fit", callee="fit")
        return router.add(estimator=adapted(self.estimator), method_mapping=mapping)

    def __sklearn_tags__(self) -> Tags:
        tags, inner = (
            super().__sklearn_tags__(),
            deepcopy(get_tags(adapted(self.estimator))),
        )
        tags.input_tags = inner.input_tags
        tags.classifier_tags = inner.classifier_tags or tags.classifier_tags
        tags.classifier_tags.multi_label = False
        return tags

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"n_jobs": None, "verbose": False} | state)

    def __getstate__(self) -> dict[str, Any]:
        # A checker holds a few training rows. The first check after loading converts anew.
        state = dict(super().__getstate__())
        return state | {"_checkers": {}} if "_checkers" in state else state
