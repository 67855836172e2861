"""The parser and the converter that skl2onnx calls, for our own classes alone.

A whole model is one operator, so that no stock converter needs to be replaced.
"""

from typing import Any

from skl2onnx import update_registered_converter
from skl2onnx.common import data_types as types

from ...training._boosting import RobustBoostingClassifier
from ...training._classifier import RobustMLPClassifier
from ...training._pipeline import Pipeline
from ...training._private import DPMLPClassifier
from ...transformers._derived import DerivedColumns
from ...transformers._dppca import DPPCA
from ...transformers._pca import PCAProjector
from ...transformers._random import RandomProjector
from ...transformers._schema import SchemaEncoder
from ...transformers._synthetic import SyntheticPCA
from ._model import Model, Port
from ._writer import ML, Writer

_TENSORS = {
    "O": types.StringTensorType,
    "f": types.FloatTensorType,
    "d": types.DoubleTensorType,
    "q": types.Int64TensorType,
}
_LEAST_OPSET = 14


def _parse(scope: Any, estimator: Any, inputs: Any, custom_parsers: Any = None) -> Any:
    """Declare the outputs."""
    model = Model(estimator)
    # The option may be set on a pipeline, or on its classifier.
    options, last = scope.get_options(estimator, {"zipmap": True}), model.parts.last
    for key in (type(last.estimator), id(last.estimator)):
        options |= (scope.options or {}).get(key, {})
    ports = model.outputs([*map(_port, inputs)], options["zipmap"])
    operator = scope.declare_local_operator(_alias(type(estimator)), estimator)
    operator.inputs = list(inputs)
    operator.outputs = [
        scope.declare_local_variable(port.name, _type(port, ports[0])) for port in ports
    ]
    return list(operator.outputs)


def _shapes(operator: Any) -> None:
    """Leave them to the converter, which finds the width on its way."""


def _convert(scope: Any, operator: Any, container: Any) -> None:
    if container.target_opset < _LEAST_OPSET:
        raise ValueError(
            f"target_opset is {container.target_opset}, which lacks operators in float64. "
            f"Use {_LEAST_OPSET} or more."
        )
    prefix = scope.get_unique_variable_name("skpca") + "_n"
    g = Writer(prefix, {"": container.target_opset, ML: 3})
    model, outputs = Model(operator.raw_operator), list(operator.outputs)
    inputs = {variable.full_name: _port(variable) for variable in operator.inputs}
    ports = [_port(variable)._replace(name=variable.full_name) for variable in outputs]
    first, *_ = model.write(g, inputs, ports)
    if model.labels is None:
        outputs[0].type.shape = [None, first.width]
    container.initializers.extend(g.constants)
    container.nodes.extend(g.nodes)
    for domain in {node.domain for node in g.nodes}:
        container.node_domain_version_pair_sets.add((domain, g.opsets[domain]))


def _port(variable: Any) -> Port:
    if isinstance(variable.type, types.SequenceType):
        return Port(variable.raw_name, "z", 0)
    kind = next((k for k, t in _TENSORS.items() if isinstance(variable.type, t)), "q")
    width = variable.get_second_dimension() if len(variable.type.shape) > 1 else 0
    return Port(variable.raw_name, kind, width)


def _type(port: Port, label: Port) -> Any:
    if port.kind == "z":
        keys = _TENSORS[label.kind]([None])
        return types.SequenceType(types.DictionaryType(keys, types.FloatTensorType([])))
    return _TENSORS[port.kind]([None] if port.width == 0 else [None, port.width])


def _alias(kind: type) -> str:
    return f"SkpcaRobust{kind.__name__}"


for _class in (
    *(PCAProjector, RandomProjector, DPPCA, SyntheticPCA, SchemaEncoder),
    *(DerivedColumns, RobustMLPClassifier, DPMLPClassifier, Pipeline),
    RobustBoostingClassifier,
):
    update_registered_converter(
        _class,
        _alias(_class),
        _shapes,
        _convert,
        parser=_parse,
        options={"zipmap": [True, False]},
    )
