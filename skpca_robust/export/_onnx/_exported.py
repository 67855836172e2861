"""A model converted for a table: its inputs, its graph, and a run in onnxruntime."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from skl2onnx import convert_sklearn

from ...data._frames import names
from ...data._rows import Rows
from ._registry import TENSORS, Whole
from ._stock import open_session

# Old enough for most servers, and new enough for all that the graph uses.
_OPSET = {"": 17, "ai.onnx.ml": 3}


class Exported:
    """`model` takes a matrix, or each column that it needs of a frame or of text."""

    def __init__(self, estimator: Any, table: Rows, zipmap: bool = False) -> None:
        self.inputs, whole = _inputs(table), Whole(estimator)
        self.model = convert_sklearn(
            whole,
            name=type(estimator).__name__,
            initial_types=[
                (name, TENSORS[kind]([None, len(positions)]))
                for name, (kind, positions) in self.inputs.items()
            ],
            target_opset=_OPSET,
            options={id(whole): {"zipmap": zipmap}},
        )
        _name_inputs(self.model.graph, list(self.inputs))
        _drop_unused(self.model.graph)
        self.session = open_session(self.model)

    def run(self, table: Rows) -> list[np.ndarray]:
        """Return the outputs on rows like those that it was converted for."""
        feed = {}
        for needed in self.model.graph.input:
            kind, positions = self.inputs[needed.name]
            if kind == "O":
                feed[needed.name] = np.asarray(table.select(positions).data, object)
            else:
                feed[needed.name] = table.floats[:, positions].astype(kind)
        return [
            np.array([[*row.values()] for row in out]) if isinstance(out, list) else out
            for out in self.session.run(None, feed)
        ]


def _inputs(table: Rows) -> dict[str, tuple[str, range]]:
    """Return the kind and the columns of each input. Integers may be missing one day."""
    kinds, text = np.where(table.dtypes == "f", "f", "d"), table.text(strict=True)
    if not (table.is_frame or text):
        return {"X": (str(kinds[0]), range(table.width))}
    kinds[text] = "O"
    for j in np.flatnonzero(table.dtypes == "O").tolist():
        if all(value is None for value in table.column(j)):
            kinds[j] = "O"
    labels = names(table.data) or [f"x{j}" for j in range(table.width)]
    inputs = {str(n): (str(kinds[j]), range(j, j + 1)) for j, n in enumerate(labels)}
    if len(inputs) < table.width or "" in inputs:
        raise ValueError(
            "X has columns with the same name, or with none, and each becomes an input "
            "of that name. Rename them."
        )
    return inputs


def _name_inputs(graph: Any, wanted: list[str]) -> None:
    """Restore the names that skl2onnx has made into identifiers."""
    new = {given.name: name for given, name in zip(graph.input, wanted, strict=True)}
    others = {name for node in graph.node for name in node.output}
    others |= {tensor.name for tensor in graph.initializer}
    for name in others & set(wanted):
        new[name] = name
        while new[name] in others or new[name] in wanted:
            new[name] += "_"
    for node in graph.node:
        for edges in (node.input, node.output):
            edges[:] = [new.get(name, name) for name in edges]
    for value in (*graph.input, *graph.output, *graph.initializer, *graph.value_info):
        value.name = new.get(value.name, value.name)


def _drop_unused(graph: Any) -> None:
    """Ask for no dropped column, and keep no constant that onnxruntime warns of."""
    used = set(_names_read(graph))
    for values in (graph.input, graph.initializer):
        for value in [value for value in values if value.name not in used]:
            values.remove(value)


def _names_read(graph: Any) -> Iterator[str]:
    for node in graph.node:
        yield from node.input
        for attribute in node.attribute:
            yield from _names_read(attribute.g)
