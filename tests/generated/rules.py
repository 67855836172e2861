"""Thresholds and calibration around a classifier: their scores, and how to move them."""

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV

from .containers import as_numbers
from .settings import vary

THRESHOLDS = FixedThresholdClassifier | TunedThresholdClassifierCV
RULES = THRESHOLDS | CalibratedClassifierCV


def with_rule(draw, model, classes):
    kinds = ["fixed", "fixed", "tuned", "calibrated", "calibrated", "both"]
    kind = draw.pick("kind", kinds) if len(classes) == 2 else "calibrated"
    if kind in ("calibrated", "both"):
        method = draw.pick("method", ["sigmoid", "sigmoid", "isotonic", "temperature"])
        folds = draw.chance("folds", 0.25)
        model = CalibratedClassifierCV(model, method=method, cv=2, ensemble=folds)
        vary(draw.within("calibration"), model, ["method", "cv", "ensemble"])
    if kind == "calibrated":
        return model
    methods = [m for m in ("predict_proba", "decision_function") if hasattr(model, m)]
    method = draw.pick("response", ["auto", *methods])
    if kind == "tuned":
        rule = TunedThresholdClassifierCV(model, thresholds=7, cv=0.4, random_state=0)
    else:
        positive = draw.pick("positive", [None, *classes.tolist()])
        rule = FixedThresholdClassifier(model, pos_label=positive)
    return vary(
        draw, rule.set_params(response_method=method), ["response_method", "cv"]
    )


def models_in(rule):
    if isinstance(rule, THRESHOLDS):
        return [rule.estimator_]
    return [fold.estimator for fold in rule.calibrated_classifiers_]


def rule_scores(rule, X):
    if isinstance(rule, CalibratedClassifierCV):
        shares = as_numbers(rule.predict_proba(X))
        # The other methods are shifted in log odds.
        return shares if rule.method == "isotonic" else np.log(shares.clip(1e-30))
    positive = _positive(rule)
    values = as_numbers(getattr(rule.estimator_, _method(rule))(X))
    scores = np.full((len(values), 2), float(_threshold(rule)))
    is_flat = values.ndim == 1
    scores[:, positive] = (
        values * (2 * positive - 1) if is_flat else values[:, positive]
    )
    return scores


def shift_rule(rule, label, amount, raise_inner):
    """Add to one class's score. Over folds or several classes, this is only roughly so."""
    if isinstance(rule, THRESHOLDS):
        old = _threshold(rule)
        # NumPy compares float32 scores with a Python float otherwise than with its own.
        new = type(old)(old + (-amount if label == _positive(rule) else amount))
        is_fixed = isinstance(rule, FixedThresholdClassifier)
        setattr(rule, "threshold" if is_fixed else "best_threshold_", new)
        return
    for fold in rule.calibrated_classifiers_:
        first = fold.calibrators[0]
        if rule.method == "temperature":
            raise_inner(fold.estimator, label, amount / float(first.beta_))
        elif rule.method == "sigmoid" and len(fold.calibrators) == 1:
            first.b_ -= amount if label else -amount
        elif rule.method == "sigmoid":
            fold.calibrators[label].b_ -= amount


def _method(rule):
    if rule.response_method != "auto":
        return rule.response_method
    has_shares = hasattr(rule.estimator_, "predict_proba")
    return "predict_proba" if has_shares else "decision_function"


def _positive(rule):
    return int(getattr(rule, "pos_label", None) != rule.classes_[0])


def _threshold(rule):
    if isinstance(rule, TunedThresholdClassifierCV):
        return rule.best_threshold_
    if rule.threshold == "auto":
        return 0.5 if _method(rule) == "predict_proba" else 0.0
    return rule.threshold
