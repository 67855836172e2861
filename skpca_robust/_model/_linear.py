"""Read the scores of a linear classifier."""

from typing import Any

import numpy as np
from sklearn import linear_model, naive_bayes, svm
from sklearn.base import is_classifier
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsRestClassifier

from .._steps._affine import Affine, affine_of
from .._steps._flatten import Step
from .._steps._known import is_stock
from .._utils._rows import dense
from .._utils._table import Table


def read_linear(step: Step, sample: Table) -> tuple[Affine, bool]:
    """Return a score for each class, and whether it is known or was only probed."""
    model = step.estimator
    refusal = ValueError(
        f"{step} cannot be attacked: its gradients are out of reach. End the pipeline "
        "in RobustMLPClassifier, MLPClassifier, a linear classifier or a skorch "
        "NeuralNetClassifier. One-against-one voting, as in SVC, is not linear: use "
        "LinearSVC."
    )
    method = getattr(model, "decision_function", None) or getattr(
        model, "predict_joint_log_proba", None
    )
    moves_threshold = FixedThresholdClassifier | TunedThresholdClassifierCV
    if method is None or not is_classifier(model) or isinstance(model, moves_threshold):
        raise refusal
    known = _weights(model)
    try:
        scores = Affine.layer(*known) if known else affine_of(step, method, sample.data)
    except ValueError as error:
        raise refusal from error
    if len(scores.offset) == 1:
        scores = scores.then(Affine.layer(np.array([[0.0, 1.0]])))
    if len(scores.offset) != len(model.classes_):
        raise refusal
    return scores, known is not None


def _weights(model: Any) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the weights and the biases, if the model's type says that it has them."""
    kind = type(model)
    if kind is OneVsRestClassifier:
        parts = [part for child in model.estimators_ if (part := _weights(child))]
        if len(parts) < len(model.estimators_) or any(len(b) > 1 for _, b in parts):
            return None
        return np.hstack([w for w, _ in parts]), np.hstack([b for _, b in parts])
    if kind in (naive_bayes.MultinomialNB, naive_bayes.ComplementNB):
        has_prior = kind is naive_bayes.MultinomialNB
        prior = model.class_log_prior_ if has_prior else np.zeros(len(model.classes_))
        return model.feature_log_prob_.T, prior
    if kind in (svm.SVC, svm.NuSVC):
        is_linear = model.kernel == "linear" and len(model.classes_) == 2
    else:
        is_linear = kind in (svm.LinearSVC, LinearDiscriminantAnalysis) or (
            is_stock(model) and kind.__module__.startswith(linear_model.__name__)
        )
    if not is_linear:
        return None
    weights = np.atleast_2d(dense(model.coef_)).T
    return weights, np.zeros(weights.shape[1]) + model.intercept_
