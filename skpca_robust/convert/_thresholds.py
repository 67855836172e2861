"""Find the margin at which thresholds and calibration change the class."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from itertools import product
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.isotonic import IsotonicRegression
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.utils.metaestimators import available_if

from ..data._rounding import least_true, unit_rounding
from ..graph._ops import Opaque
from ._parse import Step, joined, parse
from ._registry import converted, converts

# From margins to the probabilities of the two classes.
Link = Callable[[np.ndarray], np.ndarray]
# How far a threshold is sought, and where that of a rule with one answer is put.
_FAR, NEVER = 2.0**100, 2.0**40


@converts(
    "wrapper", FixedThresholdClassifier, "estimator threshold pos_label response_method"
)
@converts(
    "wrapper",
    TunedThresholdClassifierCV,
    """estimator scoring response_method thresholds cv refit n_jobs random_state
    store_cv_results""",
)
def _thresholded(model: Any) -> list[Any]:
    return [getattr(model, "estimator_", model.estimator)]


@converts("wrapper", CalibratedClassifierCV, "estimator method cv n_jobs ensemble")
def _calibrated(model: Any) -> list[Any]:
    return [fold.estimator for fold in model.calibrated_classifiers_]


def wrapped(step: Step) -> list[Step]:
    """Return the classifiers whose scores a fitted step thresholds or calibrates."""
    found, name = converted("wrapper", step), joined(step.name, "estimator")
    return [] if isinstance(found, Opaque) else [parse(inner, name) for inner in found]


def cut_of(model: Any) -> tuple[str, Any, int]:
    """Return the method that a threshold reads, its cut, and the class above that."""
    if (method := model.response_method) == "auto":
        has_shares = hasattr(model, "predict_proba")
        method = "predict_proba" if has_shares else "decision_function"
    if isinstance(model, FixedThresholdClassifier):
        cut, label = model.threshold, model.pos_label
        cut = 0.5 * (method == "predict_proba") if isinstance(cut, str) else cut
    else:
        # It shows its positive class nowhere else.
        cut, label = model.best_threshold_, model._curve_scorer._get_pos_label()
    return method, cut, 1 if label is None else list(model.classes_).index(label)


def logistic(margins: np.ndarray) -> np.ndarray:
    """Return the probabilities for which these are the log odds."""
    return np.c_[1 - expit(margins), expit(margins)]


class _Margin(ClassifierMixin, BaseEstimator):
    """Stands in for a classifier. Its columns are the margin, and an error to add."""

    def __init__(self, model: Any, link: Link | None, dtype: Any) -> None:
        self.model, self.link, self.dtype = model, link, dtype
        self.classes_ = model.classes_

    def fit(self) -> None:
        """Let scikit-learn take this for an estimator."""

    @available_if(lambda self: hasattr(self.model, "decision_function"))
    def decision_function(self, X: np.ndarray) -> np.ndarray:
        return (X[:, 0] + X[:, 1] * (1 + abs(X[:, 0]))).astype(self.dtype)

    @available_if(lambda self: hasattr(self.model, "predict_proba"))
    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        if self.link is None:
            raise ValueError(
                "its model's probabilities are not a known function of the scores"
            )
        shares = self.link(X[:, 0]) + X[:, 1:] * [-1, 1]
        return shares.clip(0, 1).astype(self.dtype)


class _Envelope:
    """A monotone bound on an isotonic calibrator, which can overshoot at a knot."""

    def __init__(self, calibrator: IsotonicRegression, is_upper: bool) -> None:
        self.real, self.knots = calibrator.predict, calibrator.X_thresholds_
        self.is_upper = is_upper
        before = np.nextafter(self.knots, -np.inf)
        peaks = np.maximum(self.real(self.knots), self.real(before))
        self.floors = np.r_[-np.inf, np.maximum.accumulate(peaks)]
        self.ceilings = np.r_[calibrator.y_thresholds_, np.inf]

    def predict(self, scores: np.ndarray) -> np.ndarray:
        scores = scores.ravel().astype(self.knots.dtype)
        values = self.real(scores)
        if self.is_upper:
            passed = self.knots.searchsorted(scores, "right")
            return np.maximum(values, self.floors[passed])
        return np.minimum(values, self.ceilings[self.knots.searchsorted(scores)])


def _isotonic_calibrators(wrapper: Step) -> list[IsotonicRegression]:
    folds = getattr(wrapper.estimator, "calibrated_classifiers_", ())
    found = (calibrator for fold in folds for calibrator in fold.calibrators)
    return [part for part in found if isinstance(part, IsotonicRegression)]


def on_margins(
    wrappers: Sequence[Step], link: Link | None, dtype: Any, is_upper: bool
) -> Any:
    """Return a copy of the wrappers that takes rows of a margin and an error to add."""
    model: Any = _Margin(wrapped(wrappers[-1])[0].estimator, link, dtype)
    for wrapper in reversed(wrappers):
        stand_ins = {id(wrapped(wrapper)[0].estimator): model} | {
            id(part): _Envelope(part, is_upper)
            for part in _isotonic_calibrators(wrapper)
        }
        model = deepcopy(wrapper.estimator, stand_ins)
    return model


def find_shift(
    wrappers: Sequence[Step], link: Link | None, dtype: Any, is_exact: bool = False
) -> tuple[float, float] | Opaque:
    """Return the least margin that gives the second class, and how far rounding moves it.

    The wrappers' own code decides, on copies that hold a stand-in for the classifier.
    If `is_exact`, the classifier's probabilities are `link`'s to the last bit.
    """
    errors = np.array([0, -8, 8]) * unit_rounding(dtype) * (not is_exact)
    shifts = []
    kinds = dict.fromkeys([np.dtype(dtype), np.dtype("d")])
    sides = [False, True] if any(map(_isotonic_calibrators, wrappers)) else [False]
    for kind, is_upper in product(kinds, sides):
        model = on_margins(wrappers, link, kind, is_upper)

        def is_second(margins: np.ndarray, model: Any = model) -> np.ndarray:
            rows = np.c_[margins, np.resize(errors, len(margins))]
            return model.predict(rows) == model.classes_[1]

        try:
            first, *_ = ends = is_second(np.repeat([-_FAR, _FAR], 3)).reshape(2, 3)
        except ValueError as error:
            return Opaque(f"{wrappers[-1]} cannot be read: {error}.")
        if (first > ends[1]).any():
            return Opaque(f"{wrappers[0]} turns the scores of its model around.")
        shifts.append(least_true(is_second, np.full(3, -_FAR), np.full(3, _FAR)))
    found = np.where(np.abs(shifts) < _FAR, shifts, np.sign(shifts) * NEVER)
    return float(found[0, 0]), float(abs(found - found[0, 0]).max())
