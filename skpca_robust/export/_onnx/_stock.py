"""Hand a step that we do not read to the converter that skl2onnx has for it."""

import re
from typing import Any

from onnx import TensorProto, compose
from onnxruntime import InferenceSession, SessionOptions
from skl2onnx import convert_sklearn
from skl2onnx.common.data_types import DoubleTensorType, FloatTensorType
from sklearn.base import is_classifier

from ...graph._source import Source
from ._writer import Columns, Writer

_PREFIX = "stock"
_PRECISIONS = {TensorProto.DOUBLE: DoubleTensorType, TensorProto.FLOAT: FloatTensorType}


def open_session(model: Any) -> InferenceSession:
    """Load a model in onnxruntime, which then raises its errors without printing them."""
    options = SessionOptions()
    options.log_severity_level = 4
    return InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


def convert_stock(g: Writer, step: Source, columns: Columns) -> list[str]:
    """Convert the step by itself, add its nodes to the graph, and return its outputs."""
    model, precision = _alone(step, len(columns), g.container.target_opset_all)
    prefix = g.scope.get_unique_variable_name(_PREFIX) + "_"
    graph, container = compose.add_prefix(model, prefix).graph, g.container
    rows = g("Cast", g.matrix(columns), to=precision)
    container.add_node("Identity", rows, graph.input[0].name)
    container.initializers.extend(graph.initializer)
    container.nodes.extend(graph.node)
    for opset in model.opset_import:
        container.node_domain_version_pair_sets.add((opset.domain, opset.version))
    return [output.name for output in graph.output]


def has_stock_nodes(model: Any) -> bool:
    """Whether `convert_stock` wrote any part of this graph."""
    return any(node.name.startswith(_PREFIX) for node in model.graph.node)


def _alone(step: Source, width: int, opset: Any) -> tuple[Any, int]:
    """Return the step's model in float64, if onnxruntime takes that, or in float32."""
    estimator = step.estimator
    for precision, kind in _PRECISIONS.items():
        for options in [{"zipmap": False}] * is_classifier(estimator) + [None]:
            try:
                model = convert_sklearn(
                    estimator,
                    initial_types=[("X", kind([None, width]))],
                    target_opset=opset,
                    options={id(estimator): options} if options else None,
                )
                open_session(model)
            # Converters and onnxruntime share no type of error.
            except Exception as error:
                failure = error
                continue
            is_plain = all(o.type.HasField("tensor_type") for o in model.graph.output)
            if is_plain and not model.functions:
                return model, precision
            failure = ValueError("its graph is not made of plain tensors and nodes")
    cause = re.split(r"\n|\. ", str(failure).strip())[0][:200]
    raise ValueError(
        f"it is not a step that this package converts, and skl2onnx fails on it ({cause})"
        ". Replace it, apply it beforehand, or register a converter for it with skl2onnx."
    ) from failure
