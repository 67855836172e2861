"""What a served model should give besides its labels, and which parts of it we convert."""

from typing import Any

from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import SGDClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from ..graph._claim import UnsupportedModelError
from ._graph import classifier_of
from ._original import Parts
from ._parse import Step
from ._scores import Module, Scores


def served_parts(estimator: Any) -> Parts:
    """Parse a model. A threshold is seen through only if it lies on layers."""
    parts = Parts.of(estimator)
    for step in parts.tree.walk():
        # skl2onnx goes by the class, and would convert what the user has replaced.
        if step.has_own_code and (step.is_stock or step.role != "leaf"):
            raise UnsupportedModelError(
                f"{step} cannot be exported: it has a transform or predict of its own. "
                "Use the class that it comes from."
            )
    if parts.wrappers and not has_layers(parts.last):
        *steps, last = parts.tree.sequence()
        return Parts(parts.tree, steps, last, [])
    return parts


def has_layers(step: Step) -> bool:
    """Whether it is a module, or a listed classifier with dense layers."""
    found, marks = classifier_of(step)
    return isinstance(found, Module) or (isinstance(found, Scores) and not marks)


def as_transformer(step: Step) -> Any:
    """Return it where one that also predicts would not be taken for a classifier."""
    return make_pipeline(step.estimator, FunctionTransformer())


def has_stock_trees(step: Step) -> bool:
    """Whether one of scikit-learn's trees is in it."""
    return any(hasattr(part.estimator, "tree_") for part in step.walk())


def second_method(parts: Parts) -> str | None:
    """Return the method besides `predict` that the scores can stand for, if any."""
    model, (scores, marks) = parts.last.estimator, classifier_of(parts.last)
    if any(isinstance(s.estimator, CalibratedClassifierCV) for s in parts.wrappers):
        return None
    if not isinstance(scores, Scores) or marks:
        return "predict_proba" if hasattr(model, "predict_proba") else None
    # With many classes, these normalise a sigmoid of each score.
    is_apart = isinstance(model, OneVsRestClassifier | SGDClassifier)
    is_softmax = scores.is_logistic and not (is_apart and len(model.classes_) > 2)
    if is_softmax and hasattr(model, "predict_proba"):
        return "predict_proba"
    return "decision_function" if hasattr(model, "decision_function") else None
