"""Hand a step that we do not read to the converter that skl2onnx has for it."""

import re
from typing import Any

import numpy as np
from onnx import compose, helper
from onnxruntime import InferenceSession, SessionOptions
from skl2onnx import convert_sklearn
from skl2onnx.common.data_types import DoubleTensorType, FloatTensorType
from sklearn.base import is_classifier

from ...convert._outputs import lost_on_skl2onnx
from ...graph._source import Source
from ._writer import Columns, Writer

_PRECISIONS = {np.float64: DoubleTensorType, np.float32: FloatTensorType}


def open_session(model: Any) -> InferenceSession:
    """Load a model in onnxruntime, which then raises its errors without printing them."""
    options = SessionOptions()
    options.log_severity_level = 4
    # A pool of threads does not survive a fork, and an arena keeps what it once needed.
    options.intra_op_num_threads, options.enable_cpu_mem_arena = 1, False
    return InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


def convert_stock(g: Writer, step: Source, columns: Columns) -> list[str]:
    """Convert the step by itself, add its nodes to the graph, and return its outputs."""
    if reason := lost_on_skl2onnx(step):
        raise ValueError(reason)
    model, precision = _alone(step, len(columns), g.opsets)
    graph = compose.add_prefix(model, g.new_name("stock_")).graph
    rows = g.cast(g.matrix(columns), precision)
    # skl2onnx sends NaN right at every node, and few rows would reach the deep ones.
    if any(node.op_type.startswith("TreeEnsemble") for node in graph.node):
        rows = g.refuse(rows, g("IsNaN", rows), "NaN reached trees of skl2onnx")
    g.nodes += [
        helper.make_node("Identity", [rows], [graph.input[0].name]),
        *graph.node,
    ]
    g.constants += graph.initializer
    g.opsets = {opset.domain: opset.version for opset in model.opset_import} | g.opsets
    g.has_stock_nodes = True
    return [output.name for output in graph.output]


def _alone(step: Source, width: int, opset: Any) -> tuple[Any, type]:
    """Return the step's model in float64, if onnxruntime takes that, or in float32."""
    estimator = step.estimator
    for precision, kind in _PRECISIONS.items():
        for options in [{"zipmap": False}] * is_classifier(estimator) + [None]:
            try:
                model = convert_sklearn(
                    estimator,
                    initial_types=[("X", kind([None, width]))],
                    target_opset=dict(opset),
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
