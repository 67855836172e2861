"""The parser and the converter that skl2onnx calls, for our own classes alone.

A whole model is one operator, so that no stock converter needs to be replaced.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import helper
from skl2onnx import update_registered_converter
from skl2onnx.common import data_types as types

from ...convert._original import Parts
from ...convert._outputs import second_method, served_parts
from ...convert._steps import convert_steps, opaque_containers
from ...training._classifier import RobustMLPClassifier
from ...training._pipeline import Pipeline
from ...training._private import DPMLPClassifier
from ...transformers._dppca import DPPCA
from ...transformers._pca import PCAProjector
from ...transformers._random import RandomProjector
from ...transformers._schema import SchemaEncoder
from ...transformers._synthetic import SyntheticPCA
from ._classifiers import (
    convert_classifier,
    labels_of,
    zip_map,
)
from ._ops import naming, write_ops
from ._writer import Column, Columns, Writer, columns_of

TENSORS = {
    "O": types.StringTensorType,
    "f": types.FloatTensorType,
    "d": types.DoubleTensorType,
}
_LEAST_OPSET = 14


@dataclass(frozen=True)
class Whole:
    """Brings any library's model to our converter, without registering its class."""

    estimator: Any


def _parts(model: Any) -> Parts:
    return served_parts(model.estimator if isinstance(model, Whole) else model)


def _parse(scope: Any, model: Any, inputs: Any, custom_parsers: Any = None) -> Any:
    """Declare the outputs, under the names that skl2onnx gives to any model's."""
    parts = _parts(model)
    labels = labels_of(parts)
    is_single = {_kind(variable) for variable in inputs} - {"O"} == {"f"}
    number = TENSORS["f" if is_single else "d"]
    outputs = {"variable": number([None, None])}
    if labels is not None:
        label = TENSORS["O"] if labels.dtype == object else types.Int64TensorType
        # The option may be set on a pipeline, or on its classifier.
        options = scope.get_options(model, {"zipmap": True})
        for key in (type(parts.last.estimator), id(parts.last.estimator)):
            options |= (scope.options or {}).get(key, {})
        outputs, method = {"label": label([None])}, second_method(parts)
        if method == "decision_function":
            outputs["scores"] = number([None] + [len(labels)] * (len(labels) > 2))
        elif method and not options["zipmap"]:
            outputs["probabilities"] = number([None, len(labels)])
        elif method:
            each = types.DictionaryType(label([None]), types.FloatTensorType([]))
            outputs = {
                "output_label": label([None]),
                "output_probability": types.SequenceType(each),
            }
    operator = scope.declare_local_operator(_alias(type(model)), model)
    operator.inputs = list(inputs)
    operator.outputs = [scope.declare_local_variable(*pair) for pair in outputs.items()]
    return list(operator.outputs)


def _shapes(operator: Any) -> None:
    """Leave them to the converter, which finds the width on its way."""


def _convert(scope: Any, operator: Any, container: Any) -> None:
    if container.target_opset < _LEAST_OPSET:
        raise ValueError(
            f"target_opset is {container.target_opset}, which lacks operators in float64. "
            f"Use {_LEAST_OPSET} or more."
        )
    g, parts = Writer(scope, container), _parts(operator.raw_operator)
    labels, outputs = labels_of(parts), list(operator.outputs)
    steps = [*parts.steps, *[parts.last] * (labels is None)]
    ops = [*opaque_containers(parts.tree), *convert_steps(steps)]
    columns = write_ops(g, ops, _columns(parts, operator.inputs))
    if labels is None:
        outputs[0].type.shape = [None, len(columns)]
    with naming(parts.last):
        if labels is None:
            results = [g.matrix(columns)]
        else:
            results = convert_classifier(g, parts, labels, columns)
    for result, output in zip(results, outputs, strict=False):
        if labels is not None and isinstance(output.type, types.SequenceType):
            zip_map(g, result, labels, output.full_name)
            continue
        if (kind := _kind(output)) in "fd":
            result = g(
                "Cast", result, to=helper.np_dtype_to_tensor_dtype(np.dtype(kind))
            )
        container.add_node("Identity", result, output.full_name)


def _columns(parts: Parts, inputs: Any) -> Columns:
    """Return the columns in the order of `fit`: by name if they have one, or in turn."""
    first = [*parts.steps, parts.last][0].estimator
    names = list(getattr(first, "feature_names_in_", ()))
    expected = getattr(first, "n_features_in_", None)
    columns: list[Column] = []
    for variable in inputs:
        # A stock step may not say how wide its output is.
        width = variable.get_second_dimension() or (len(inputs) == 1 and expected)
        if not width:
            raise ValueError(
                f"The input {variable.raw_name!r} has no fixed number of columns. Give it "
                "the shape [None, n_columns]."
            )
        label = f"column {variable.raw_name!r}"
        columns += columns_of(variable.full_name, width, _kind(variable), label)
    if len(columns) == len(inputs) and any(v.raw_name in names for v in inputs):
        named = {v.raw_name: column for v, column in zip(inputs, columns, strict=True)}
        return [named.get(n, Column(None, 0, 1, "d", f"column {n!r}")) for n in names]
    if expected not in (None, len(columns)):
        raise ValueError(
            f"The inputs have {len(columns)} columns, but the model was fitted on "
            f"{expected}. Give all of them, in that order."
        )
    return columns


def _kind(variable: Any) -> str:
    return next((k for k, t in TENSORS.items() if isinstance(variable.type, t)), "l")


def _alias(kind: type) -> str:
    return f"SkpcaRobust{kind.__name__}"


for _class in (
    *(PCAProjector, RandomProjector, DPPCA, SyntheticPCA, SchemaEncoder),
    *(RobustMLPClassifier, DPMLPClassifier, Pipeline, Whole),
):
    update_registered_converter(
        _class,
        _alias(_class),
        _shapes,
        _convert,
        parser=_parse,
        options={"zipmap": [True, False]},
    )
