"""Write a classifier: its dense layers, its label and its probabilities."""

from numbers import Real
from typing import Any

import numpy as np
import torch
from onnx import TensorProto
from sklearn.base import is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import SGDClassifier
from sklearn.multiclass import OneVsRestClassifier

from ...convert._networks import has_module, read_classifier
from ...convert._parse import Step
from ...graph._entry import Scores
from ...graph._predictor import Parts
from ._graph import Columns, Graph
from ._made_up import quietly, zeros
from ._stock import convert_stock

_ACTIVATIONS = {"relu": "Relu", "tanh": "Tanh", "logistic": "Sigmoid"}


def parts_of(estimator: Any) -> Parts:
    """Parse a model. A threshold is seen through only if it lies on dense layers."""
    parts = Parts.of(estimator)
    if parts.wrappers and not _has_layers(parts.last):
        *steps, last = parts.tree.sequence()
        return Parts(parts.tree, steps, last, [])
    return parts


def labels_of(parts: Parts) -> np.ndarray | None:
    """Return a classifier's labels as ONNX holds them, or None for a transformer."""
    model = [*parts.wrappers, parts.last][0].estimator
    if hasattr(model, "transform") and not is_classifier(model):
        return None
    if not (hasattr(model, "classes_") and (has_module(model) or is_classifier(model))):
        raise ValueError(
            f"{parts.last} is neither a classifier nor a transformer of scikit-learn's "
            "kind. End the pipeline in one, or use that library's own export."
        )
    labels = list(model.classes_)
    if all(isinstance(label, str) for label in labels):
        return np.array(labels, object)
    if all(isinstance(v, Real | np.bool_) and not v % 1 for v in labels):
        return np.array(labels, np.int64)
    raise ValueError(
        f"{parts.last} has the labels {labels[:3]}, but ONNX gives one word or one "
        "integer for each row. Recode them, and refit."
    )


def second_method(parts: Parts) -> str | None:
    """Return the method besides `predict` that the graph can stand for, if any."""
    model, scores = parts.last.estimator, parts.last.scores
    if any(isinstance(s.estimator, CalibratedClassifierCV) for s in parts.wrappers):
        return None
    if not isinstance(scores, Scores):
        return "predict_proba" if hasattr(model, "predict_proba") else None
    # With many classes, these normalise a sigmoid of each score.
    is_apart = isinstance(model, OneVsRestClassifier | SGDClassifier)
    is_softmax = scores.is_logistic and not (is_apart and len(model.classes_) > 2)
    if is_softmax and hasattr(model, "predict_proba"):
        return "predict_proba"
    return "decision_function" if hasattr(model, "decision_function") else None


def convert_classifier(
    g: Graph, parts: Parts, labels: np.ndarray, columns: Columns
) -> list[str]:
    """Return the label, and then what `second_method` gives."""
    if not _has_layers(parts.last):
        label, *_, probabilities = convert_stock(g, parts.last, columns)
        return [g("Reshape", label, [-1]), probabilities]
    with quietly():
        read = read_classifier(
            parts.last, zeros(len(columns)), torch.device("cpu"), parts.wrappers
        )
    if not read.scores.layers:
        cause = (read.cause or "").removeprefix(", which").strip(", ")
        raise ValueError(
            f"its module {cause}, which is no dense layer or ReLU. Export it with "
            "to_torch and torch.onnx.export."
        )
    features = g.matrix(columns)
    scores = _scores(g, read.scores, features)
    best = g("ArgMax", scores, axis=1, keepdims=0)
    if parts.wrappers:
        # The shift is the least margin that gives the second class.
        margin = g("Sub", *(g("Gather", scores, k, axis=1) for k in (1, 0)))
        is_second = g("GreaterOrEqual", margin, np.array(read.shift))
        best = g("Cast", is_second, to=TensorProto.INT64)
    # Where predict refuses a row, point beyond the labels, so that this is an error too.
    doubt = g("ReduceSum", g("Sub", features, features), [1], keepdims=0)
    best = g("Where", g("IsNaN", doubt), len(labels), best)
    label = g("Gather", labels, best, name="NaN or infinity reached the classifier")
    if second_method(parts) == "predict_proba":
        return [label, g("Softmax", scores, axis=1)]
    return [label, g("Gather", scores, 1, axis=1) if len(labels) == 2 else scores]


def zip_map(g: Graph, probabilities: str, labels: np.ndarray, output: str) -> None:
    """Write a dictionary for each row. ONNX has these in float32 alone."""
    kind = "strings" if labels.dtype == object else "int64s"
    single = g("Cast", probabilities, to=TensorProto.FLOAT)
    keys = {f"classlabels_{kind}": labels.tolist()}
    g.container.add_node("ZipMap", single, output, op_domain="ai.onnx.ml", **keys)


def _has_layers(step: Step) -> bool:
    return has_module(step.estimator) or isinstance(step.scores, Scores)


def _scores(g: Graph, scores: Scores, x: str) -> str:
    *layers, (weight, bias) = scores.layers
    if len(bias) == 1:
        weight, bias = weight @ np.eye(2)[1:], bias * [0, 1]
    for index, layer in enumerate([*layers, (weight, bias)]):
        if index >= scores.n_linear:
            x = g(_ACTIVATIONS[scores.activation], x)
        x = g.shift(g.product(x, layer[0]), layer[1])
    return x
