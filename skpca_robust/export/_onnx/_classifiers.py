"""Write a classifier: its layers, its label and its probabilities."""

from numbers import Real

import numpy as np
from onnx import TensorProto
from sklearn.base import is_classifier

from ...convert._graph import convert_parts
from ...convert._original import Parts
from ...convert._outputs import has_layers, second_method
from ...graph._claim import UnsupportedModelError
from ._made_up import quietly, zeros
from ._ops import write_ops
from ._stock import convert_stock
from ._writer import Columns, Writer, columns_of


def labels_of(parts: Parts) -> np.ndarray | None:
    """Return a classifier's labels as ONNX holds them, or None for a transformer."""
    model = parts.outermost
    if hasattr(model, "transform") and not is_classifier(model):
        return None
    if not (
        hasattr(model, "classes_") and (is_classifier(model) or has_layers(parts.last))
    ):
        raise ValueError(
            f"{parts.last} is neither a classifier nor a transformer of scikit-learn's "
            "kind. End the pipeline in one: wrap a torch module in skorch."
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


def convert_classifier(
    g: Writer, parts: Parts, labels: np.ndarray, columns: Columns
) -> list[str]:
    """Return the label, and then what `second_method` gives."""
    if not has_layers(parts.last):
        label, *_, probabilities = convert_stock(g, parts.last, columns)
        return [g("Reshape", label, [-1]), probabilities]
    with quietly():
        graph = convert_parts(parts, lambda steps: zeros(len(columns)))
    for op in graph.opaque:
        if not op.is_exportable:
            raise UnsupportedModelError(op.reason)
        if not (op.has_gradient and graph.layers):
            cause = op.reason.replace(f"{parts.last}", "it").partition(". ")[0]
            raise ValueError(f"{cause}. Try to_torch, and then torch.onnx.export.")
    features = g.matrix(columns)
    scores = g.matrix(write_ops(g, graph.layers, columns_of(features, len(columns))))
    best = g("ArgMax", scores, axis=1, keepdims=0)
    if parts.wrappers:
        # The shift is the least margin that gives the second class.
        margin = g("Sub", *(g("Gather", scores, k, axis=1) for k in (1, 0)))
        is_second = g("GreaterOrEqual", margin, np.array(graph.decision.shift))
        best = g("Cast", is_second, to=TensorProto.INT64)
    # Where predict refuses a row, point beyond the labels, so that this is an error too.
    zero_or_nan = g("ReduceSum", g("Sub", features, features), [1], keepdims=0)
    best = g("Where", g("IsNaN", zero_or_nan), len(labels), best)
    label = g("Gather", labels, best, name="NaN or infinity reached the classifier")
    if second_method(parts) == "predict_proba":
        return [label, g("Softmax", scores, axis=1)]
    return [label, g("Gather", scores, 1, axis=1) if len(labels) == 2 else scores]


def zip_map(g: Writer, probabilities: str, labels: np.ndarray, output: str) -> None:
    """Write a dictionary for each row. ONNX has these in float32 alone."""
    kind = "strings" if labels.dtype == object else "int64s"
    single = g("Cast", probabilities, to=TensorProto.FLOAT)
    keys = {f"classlabels_{kind}": labels.tolist()}
    g.container.add_node("ZipMap", single, output, op_domain="ai.onnx.ml", **keys)
