"""Look inside a fitted model: its parts, its scores, and how to move its boundary."""

import numpy as np
import torch
from scipy import special
from sklearn import naive_bayes, svm
from sklearn.base import BaseEstimator
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline
from skorch import NeuralNet

from skpca_robust import RobustBoostingClassifier

from .containers import as_numbers
from .modules import CONVOLUTIONS, layers_of, skorch_scores
from .rules import RULES, models_in, rule_scores, shift_rule

ACTIVATIONS = {
    "relu": lambda values: np.maximum(values, 0),
    "identity": lambda values: values,
    "tanh": np.tanh,
    "logistic": special.expit,
}


def split(model):
    """Return the fitted steps, and the fitted head, from inside any wrappers."""
    if isinstance(model, FrozenEstimator):
        return split(model.estimator)
    if isinstance(model, Pipeline):
        steps, head = split(model[-1])
        return [step for _, step in model.steps[:-1]] + steps, head
    return (
        split(model.best_estimator_)
        if hasattr(model, "best_estimator_")
        else ([], model)
    )


def unwrapped(model):
    """Return the steps, the rules and the head. Of several folds, it takes the first."""
    steps, head = split(model)
    if not isinstance(head, RULES):
        return steps, [], head
    more, rules, inner = unwrapped(models_in(head)[0])
    return steps + more, [head, *rules], inner


def text_of(model):
    """Return a model's whole repr, on one line."""
    is_cut = isinstance(model, BaseEstimator) and not isinstance(model, NeuralNet)
    return " ".join(
        (model.__repr__(N_CHAR_MAX=10**6) if is_cut else repr(model)).split()
    )


def has_hidden_layers(model):
    head = unwrapped(model)[2]
    if hasattr(head, "module_"):
        return bool(layers_of(head, torch.nn.ReLU | CONVOLUTIONS))
    return bool(getattr(head, "hidden_layer_sizes", ()))


def class_scores(model, X):
    """Return a score for each class. They only aim the search: `predict` is the judge."""
    steps, head = split(model)
    for step in steps:
        X = step.transform(X)
    if isinstance(head, RULES):
        scores = rule_scores(head, X)
    elif isinstance(head, NeuralNet):
        scores = skorch_scores(head, X)
    elif isinstance(head, MLPClassifier):
        scores = as_numbers(X) @ head.coefs_[0] + head.intercepts_[0]
        for weights, bias in zip(head.coefs_[1:], head.intercepts_[1:], strict=True):
            scores = ACTIVATIONS[head.activation](scores) @ weights + bias
    elif hasattr(head, "decision_function"):
        scores = head.decision_function(X)
    elif hasattr(head, "predict_joint_log_proba"):
        scores = head.predict_joint_log_proba(X)
    else:
        scores = head.predict_proba(X)
    scores = as_numbers(scores).reshape(len(scores), -1)
    return scores if scores.shape[1] > 1 else scores * [0, 1]


def raise_score(model, label, amount):
    """Add to one class's score, if the head has an intercept; `label` is a position."""
    head = split(model)[1]
    n_classes = len(head.classes_)

    def raised(intercepts):
        change = np.eye(n_classes)[label] * amount
        change = change if len(intercepts) > 1 else change[1] - change[0]
        return (intercepts + change).astype(intercepts.dtype)

    if isinstance(head, RULES):
        shift_rule(head, label, amount, raise_score)
    elif hasattr(head, "module_"):
        bias = layers_of(head, torch.nn.Linear)[-1].bias
        bias.data = torch.tensor(raised(bias.numpy(force=True)))
    elif isinstance(head, HistGradientBoostingClassifier):
        head._baseline_prediction = raised(head._baseline_prediction[0])[None]
    elif isinstance(head, OneVsRestClassifier | RobustBoostingClassifier):
        if n_classes == 2:
            raise_score(head.estimators_[0], label, amount)
        else:
            raise_score(head.estimators_[label], 1, amount)
    elif hasattr(head, "intercepts_"):
        head.intercepts_[-1] = raised(head.intercepts_[-1])
    elif isinstance(head, naive_bayes.MultinomialNB):
        head.class_log_prior_ = raised(head.class_log_prior_)
    elif isinstance(head, svm.SVC | svm.NuSVC):
        if n_classes == 2:
            head.intercept_ = raised(head.intercept_)
            # This copy is the one that libsvm predicts with.
            head._intercept_ = -head.intercept_
    elif "intercept_" in vars(head) and getattr(head, "fit_intercept", True):
        head.intercept_ = raised(np.atleast_1d(head.intercept_))
