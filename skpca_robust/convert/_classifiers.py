"""The entries of the classifiers whose scores are dense layers."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn import linear_model, naive_bayes, svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neural_network import MLPClassifier

from ..data._matrices import dense, float_dtype
from ..data._rounding import rounding_factor
from ..data._rows import Rows
from ..graph._entry import Entry, Mixing, Reading, Scores, Unreadable, nothing

_LINEAR_MODELS = (
    *("LogisticRegression", "LogisticRegressionCV", "RidgeClassifier"),
    *(
        "RidgeClassifierCV",
        "SGDClassifier",
        "Perceptron",
        "PassiveAggressiveClassifier",
    ),
)


class FittedNetwork:
    """One of this library's classifiers: `coefs_` and `intercepts_`, or `module_`."""

    classes_: np.ndarray
    bottleneck_: int | None


def _linear(model: Any) -> Scores:
    weights = np.atleast_2d(dense(model.coef_, float_dtype(model.coef_))).T
    layers = [(weights, np.zeros(weights.shape[1]) + model.intercept_)]
    return Scores(layers, is_logistic=getattr(model, "loss", "") != "modified_huber")


def _support_vectors(model: Any) -> Scores | None:
    if model.kernel != "linear" or len(model.classes_) > 2:
        return None
    # It sums over its vectors, whose terms may cancel in `coef_`, as they do here.
    terms = dense(abs(model.dual_coef_) @ abs(model.support_vectors_)).T
    counts = len(model.support_), len(terms)
    slack = 2 * terms * sum(rounding_factor(n, "d") for n in counts), np.zeros(1)
    return replace(_linear(model), slack=[slack], is_logistic=False)


def _one_against_rest(model: Any) -> Scores | None:
    parts = [
        ENTRIES.get(type(part), Entry()).scores(part) for part in model.estimators_
    ]
    known = [p for p in parts if isinstance(p, Scores) and p.method == Scores.method]
    if len(known) < len(parts) or any(len(part.layers) > 1 for part in known):
        return None
    weights, biases = map(
        np.hstack, zip(*(part.layers[0] for part in known), strict=True)
    )
    terms = np.hstack([p.slack[0][0] if p.slack else 0 * p.layers[0][0] for p in known])
    slack, is_logistic = [(terms, 0 * biases)], all(part.is_logistic for part in known)
    return Scores([(weights, biases)], slack=slack, is_logistic=is_logistic)


def _counts(model: Any) -> Scores:
    prior = model.class_log_prior_ * (type(model) is naive_bayes.MultinomialNB)
    return Scores([(model.feature_log_prob_.T, prior)], "predict_joint_log_proba")


def _discriminants(step: Any, given: Rows) -> Reading:
    count = len(step.explained_variance_ratio_)
    return Mixing((step.scalings_[:, :count],), getattr(step, "xbar_", 0.0))


def dense_layers(model: Any) -> Scores | None:
    """Read one of our classifiers, an MLPClassifier, or a subclass of either."""
    if not isinstance(model, FittedNetwork | MLPClassifier) or hasattr(
        model, "module_"
    ):
        return None
    layers = list(zip(model.coefs_, model.intercepts_, strict=True))  # type: ignore[union-attr]
    if isinstance(model, FittedNetwork):
        return Scores(layers, n_linear=1 if model.bottleneck_ is None else 2)
    if model.activation == "identity":
        return Scores(layers, "predict_proba", len(layers))
    return Scores(layers, "predict_proba", activation=model.activation)


# Around one classifier of two classes, these are seen through.
_rule = partial(
    Entry,
    scores=lambda it: Unreadable(
        "calibrates several models, or more than two classes, which is no shift of a "
        "margin. For two classes, use ensemble=False"
    ),
)
ENTRIES: dict[type, Entry] = {
    **{
        getattr(linear_model, name): Entry(scores=_linear)
        for name in _LINEAR_MODELS
        if hasattr(linear_model, name)
    },
    svm.LinearSVC: Entry(scores=_linear),
    svm.SVC: Entry(scores=_support_vectors),
    svm.NuSVC: Entry(scores=_support_vectors),
    LinearDiscriminantAnalysis: Entry(_discriminants, scores=_linear),
    naive_bayes.MultinomialNB: Entry(scores=_counts),
    naive_bayes.ComplementNB: Entry(scores=_counts),
    OneVsRestClassifier: Entry(scores=_one_against_rest),
    MLPClassifier: Entry(scores=dense_layers),
    FittedNetwork: Entry(scores=dense_layers, covers_subclasses=True),
    # It fits the classifier that it holds once, and that one is judged by itself.
    FixedThresholdClassifier: _rule(
        wraps=lambda it: [getattr(it, "estimator_", it.estimator)], stores=nothing
    ),
    TunedThresholdClassifierCV: _rule(wraps=lambda it: [it.estimator_]),
    CalibratedClassifierCV: _rule(
        wraps=lambda it: [fold.estimator for fold in it.calibrated_classifiers_]
    ),
}
