"""A model converted for a table: its inputs, its graph, and a run in onnxruntime."""

from functools import cached_property
from typing import Any

import numpy as np
from narwhals.dependencies import is_pandas_dataframe
from onnx import TensorProto, helper
from sklearn.utils import gen_batches

from ...data._frames import names
from ...data._matrices import BLOCK_SIZE, sample_rows
from ...data._rows import Rows
from ._model import Model, Port
from ._stock import open_session
from ._writer import ML, Writer

# Old enough for most servers, and new enough for all that the graph uses.
_OPSETS, _IR_VERSION = {"": 17, ML: 3}, 8
_CHECKED_ROWS, _MOST_BLOCKS, _TRACED_ROWS = 2000, 4, 8


class Exported:
    """`proto` takes a matrix, or each column that it needs of a frame or of text.

    `sample` holds some of the table's rows, so that a longer one costs no more.
    """

    def __init__(
        self, estimator: Any, table: Rows, zipmap: bool = False, nudge: int = 0
    ) -> None:
        self._arguments = estimator, table, zipmap
        self.model = Model(estimator)
        rows = sample_rows(len(table), _CHECKED_ROWS, 0)
        # One row could not show a graph that mixes the rows of a batch.
        self.sample = table.take(np.resize(rows, max(len(rows), 2)))
        self.inputs = _inputs(table, self.sample)
        taken, prefix = {port.name for port in self.inputs}, "_"
        while any(name.startswith(prefix) for name in taken):
            prefix += "_"
        outputs = self.model.outputs(self.inputs, zipmap)
        outputs = [port._replace(name=_unlike(port.name, taken)) for port in outputs]
        self.writer = g = Writer(prefix, _OPSETS, nudge)
        few = self.sample.take(np.arange(min(len(table), _TRACED_ROWS)))
        outputs = self.model.write(g, {p.name: p for p in self.inputs}, outputs, few)
        graph = helper.make_graph(
            g.nodes,
            type(estimator).__name__,
            [_value(port, port) for port in self.inputs if port.name in g.read],
            [_value(port, outputs[0]) for port in outputs],
            g.constants,
        )
        domains = sorted({node.domain for node in g.nodes})
        self.proto = helper.make_model(
            graph,
            opset_imports=[helper.make_opsetid(d, g.opsets[d]) for d in domains],
            ir_version=_IR_VERSION,
            producer_name="skpca_robust",
        )
        self.session = open_session(self.proto)

    @cached_property
    def nudged(self) -> list["Exported"]:
        """The export with its splits lower and higher, by the rounding of features."""
        return [Exported(*self._arguments, nudge) for nudge in (-1, 1)]

    def blocks(self) -> list[Rows]:
        """Return a few parts of the sample, for which no tensor of the graph is large.

        A model's call costs time for each column, so a wider table gets no more of them.
        """
        size = max(1, BLOCK_SIZE // max(self.writer.widest, self.sample.width))
        rows = sample_rows(len(self.sample), _MOST_BLOCKS * size, 0)
        return [self.sample.take(rows[span]) for span in gen_batches(len(rows), size)]

    def run(self, table: Rows) -> list[np.ndarray]:
        """Return the outputs on rows like those that it was converted for."""
        feed = {}
        for j, (name, kind, width) in enumerate(self.inputs):
            if name not in self.writer.read:
                continue
            if kind == "O":
                feed[name] = _words(table, j)
            else:
                feed[name] = table.floats[:, j : j + (width or 1)].astype(kind)
        return [
            np.array([[*row.values()] for row in out]) if isinstance(out, list) else out
            for out in self.session.run(None, feed)
        ]


def _words(table: Rows, j: int) -> np.ndarray:
    """Return a column of text, with a missing value as its container has it."""
    if table.is_frame and not is_pandas_dataframe(table.data):
        return table.column(j)[:, None]
    return np.asarray(table.select([j]).data, object)


def _inputs(table: Rows, sample: Rows) -> list[Port]:
    """Return an input for each column, or one for all. Integers may be missing one day."""
    kinds, text = np.where(table.dtypes == "f", "f", "d"), sample.text(strict=True)
    # A column that is mostly missing may show its words in other rows only.
    objects = np.setdiff1d(np.flatnonzero(table.dtypes == "O"), text).tolist()
    empty = [j for j in objects if all(v is None for v in sample.column(j))]
    text += table.text(empty, strict=True)
    if not (table.is_frame or text):
        return [Port("X", str(kinds[0]), table.width)]
    kinds[text + [j for j in empty if all(v is None for v in table.column(j))]] = "O"
    labels = [*map(str, names(table.data))] or [f"x{j}" for j in range(table.width)]
    if len({*labels} - {""}) < table.width:
        raise ValueError(
            "X has columns with the same name, or with none, and each becomes an input "
            "of that name. Rename them."
        )
    return [Port(name, str(kind), 1) for name, kind in zip(labels, kinds, strict=True)]


def _unlike(name: str, taken: set[str]) -> str:
    return _unlike(f"{name}_", taken) if name in taken else name


def _value(port: Port, label: Port) -> Any:
    """Declare a tensor, or dictionaries whose keys are of the label's kind."""
    if port.kind == "z":
        shares = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
        each = helper.make_map_type_proto(_element(label), shares)
        return helper.make_value_info(port.name, helper.make_sequence_type_proto(each))
    shape = [None, port.width] if port.width else [None]
    return helper.make_tensor_value_info(port.name, _element(port), shape)


def _element(port: Port) -> int:
    dtype = np.int64 if port.kind == "q" else port.kind
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
