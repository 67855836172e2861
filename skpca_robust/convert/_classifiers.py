"""The classifiers whose scores are dense layers."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn import linear_model, naive_bayes, svm
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neural_network import MLPClassifier

from ..data._matrices import dense, float_dtype
from ..data._rounding import rounding_factor
from ..graph._ops import Linear, Opaque
from ._parse import parse
from ._projections import DISCRIMINANT_SETTINGS
from ._registry import classifier, converted
from ._scores import Scores

_LINEAR = "fit_intercept class_weight max_iter tol random_state"
_LOGISTIC = f"{_LINEAR} penalty dual intercept_scaling solver verbose n_jobs"
_STOCHASTIC = f"""{_LINEAR} shuffle verbose n_jobs early_stopping validation_fraction
    n_iter_no_change warm_start"""
KERNEL = "kernel degree gamma coef0 shrinking tol cache_size verbose max_iter"
_KERNEL = f"""{KERNEL} probability class_weight decision_function_shape break_ties
    random_state"""
PERCEPTRON = """hidden_layer_sizes activation solver alpha batch_size learning_rate power_t
    max_iter learning_rate_init shuffle random_state tol verbose warm_start momentum max_fun
    epsilon nesterovs_momentum early_stopping validation_fraction beta_1 beta_2
    n_iter_no_change"""
_COUNTS = "alpha force_alpha fit_prior class_prior"


@classifier(linear_model.LogisticRegression, f"{_LOGISTIC} C l1_ratio warm_start")
@classifier(
    linear_model.LogisticRegressionCV,
    f"{_LOGISTIC} Cs l1_ratios cv scoring refit use_legacy_attributes",
)
@classifier(linear_model.RidgeClassifier, f"{_LINEAR} alpha copy_X solver positive")
@classifier(
    linear_model.RidgeClassifierCV,
    "alphas fit_intercept scoring cv class_weight store_cv_results",
)
@classifier(
    linear_model.SGDClassifier,
    f"{_STOCHASTIC} loss penalty alpha l1_ratio epsilon learning_rate eta0 power_t average",
)
@classifier(linear_model.Perceptron, f"{_STOCHASTIC} penalty alpha l1_ratio eta0")
# By name, since scikit-learn is about to remove it.
@classifier("sklearn.PassiveAggressiveClassifier", f"{_STOCHASTIC} C loss average")
@classifier(
    svm.LinearSVC,
    f"{_LINEAR} penalty loss dual C multi_class intercept_scaling verbose",
)
@classifier(LinearDiscriminantAnalysis, DISCRIMINANT_SETTINGS)
def _linear(model: Any) -> Scores | Opaque:
    is_logistic = getattr(model, "loss", "") != "modified_huber"
    return Scores.of_layers([layer_of(model)], is_logistic=is_logistic)


def layer_of(model: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return a linear model's weights and biases."""
    # A sparsified regressor holds a matrix of one dimension, which SciPy cannot cast.
    coef = model.coef_.toarray() if sparse.issparse(model.coef_) else model.coef_
    weights = np.atleast_2d(dense(coef, float_dtype(coef))).T
    return weights, np.zeros(weights.shape[1]) + model.intercept_


@classifier(svm.SVC, f"{_KERNEL} C")
@classifier(svm.NuSVC, f"{_KERNEL} nu")
def support_vectors(model: Any, **fields: Any) -> Scores | Opaque | None:
    """Read one margin of a linear kernel."""
    if model.kernel != "linear" or len(model.intercept_) > 1:
        return None
    # It sums over its vectors, whose terms may cancel in `coef_`, as they do here.
    terms = dense(abs(model.dual_coef_) @ abs(model.support_vectors_)).T
    counts = len(model.support_), len(terms)
    slack = 2 * terms * sum(rounding_factor(n, "d") for n in counts), np.zeros(1)
    return Scores.of_layers([layer_of(model)], slack=slack, is_logistic=False, **fields)


@classifier(OneVsRestClassifier, "estimator n_jobs verbose")
def _one_against_rest(model: Any) -> Scores | Opaque | None:
    parts = [converted("classifier", parse(part)) for part in model.estimators_]
    if not all(map(_is_one_margin, parts)):
        return None
    ops: list[Linear] = [part.ops[0] for part in parts]
    weights = np.column_stack([op.factors[0] @ [-1, 1] for op in ops])
    biases = np.array([op.offset @ np.array([-1, 1]) for op in ops])
    none = np.zeros((len(weights), 1))
    terms = np.hstack([op.slack[0] if op.slack else none for op in ops])
    found = Scores.of_layers([(weights, biases)], slack=(terms, 0 * biases))
    if isinstance(found, Opaque):
        return found
    is_logistic = all(part.is_logistic for part in parts)
    return found._replace(dtype=min(p.dtype for p in parts), is_logistic=is_logistic)


def _is_one_margin(part: Any) -> bool:
    is_dense = isinstance(part, Scores) and part.method == "decision_function"
    return is_dense and len(part.ops) == 1


@classifier(naive_bayes.MultinomialNB, _COUNTS)
@classifier(naive_bayes.ComplementNB, f"{_COUNTS} norm")
def _counts(model: Any) -> Scores | Opaque:
    prior = model.class_log_prior_ * (type(model) is naive_bayes.MultinomialNB)
    layers = [(model.feature_log_prob_.T, prior)]
    return Scores.of_layers(layers, method="predict_joint_log_proba")


@classifier(MLPClassifier, PERCEPTRON, guides_attacks=True)
def perceptron(
    model: Any, method: str = "predict_proba", **fields: Any
) -> Scores | Opaque:
    """Read the layers, up to the last activation."""
    layers = list(zip(model.coefs_, model.intercepts_, strict=True))
    n_linear = len(layers) if model.activation == "identity" else 1
    return Scores.of_layers(layers, n_linear, model.activation, method=method, **fields)
