"""Write nodes into skl2onnx's container, and keep track of the columns between steps."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, numpy_helper
from scipy import sparse

from ...data._matrices import dense
from ...graph._convolution import Convolution

_MOST_DENSE = 2**16


class Column(NamedTuple):
    """One of the `width` columns of a tensor; `kind` is NumPy's letter, or "O" for text.

    `label` names it in errors. `filled` lists the words that an imputer has replaced.
    Without a `tensor`, it is a column that the graph is not given.
    """

    tensor: str | None
    position: int
    width: int
    kind: str
    label: str
    filled: tuple[str, ...] = ()

    @property
    def is_text(self) -> bool:
        """Whether it holds strings."""
        return self.kind == "O"


Columns = Sequence[Column]


def columns_of(tensor: str, width: int, kind: str = "d", label: str = "") -> Columns:
    """Return all the columns of a matrix."""
    labels = [label] if label and width == 1 else [f"column {j}" for j in range(width)]
    return [Column(tensor, j, width, kind, labels[j]) for j in range(width)]


class Writer:
    """The graph under construction. Its arithmetic is in float64, but for convolutions."""

    def __init__(self, scope: Any, container: Any) -> None:
        self.scope, self.container = scope, container

    def __call__(self, op: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        """Add a node, and return its output. An input is a tensor's name, or a value."""
        names = [v if isinstance(v, str) else self.constant(v) for v in inputs]
        output = self.scope.get_unique_variable_name(op.lower())
        name = self.scope.get_unique_operator_name(name or op)
        self.container.add_node(op, names, [output], name=name, **attributes)
        return output

    def constant(self, value: Any) -> str:
        """Store an array of numbers, or of strings."""
        array, name = np.asarray(value), self.scope.get_unique_variable_name("constant")
        if array.dtype.kind in "OU":
            words = [word.encode() for word in array.ravel()]
            self.container.add_initializer(name, TensorProto.STRING, array.shape, words)
        else:
            tensor = numpy_helper.from_array(array)
            self.container.add_initializer(name, tensor.data_type, array.shape, tensor)
        return name

    def double(self, tensor: str) -> str:
        """Cast to float64."""
        return self("Cast", tensor, to=TensorProto.DOUBLE)

    def matrix(self, columns: Columns) -> str:
        """Return these columns side by side, in float64."""
        blocks = []
        for _, run in groupby(columns, lambda column: column.tensor):
            first, *_ = neighbours = list(run)
            if first.is_text:
                raise ValueError(
                    f"{first.label} is text, where numbers are needed. Encode it, or "
                    "convert it to numbers before the pipeline."
                )
            block, positions = _tensor(first), [c.position for c in neighbours]
            if positions != list(range(first.width)):
                block = self("Gather", block, positions, axis=1)
            blocks.append(block if first.kind == "d" else self.double(block))
        return blocks[0] if len(blocks) == 1 else self("Concat", *blocks, axis=1)

    def words(self, column: Column) -> str:
        """Return a column of text, as a matrix."""
        if column.width == 1:
            return _tensor(column)
        return self("Gather", _tensor(column), [column.position], axis=1)

    def find(self, words: str, keys: Sequence[str]) -> str:
        """Return where each word stands in `keys`, or their number if it does not."""
        return self(
            "LabelEncoder",
            words,
            op_domain="ai.onnx.ml",
            op_version=2,
            keys_strings=list(keys),
            values_int64s=list(range(len(keys))),
            default_int64=len(keys),
        )

    def shift(self, x: str, by: Any) -> str:
        """Add a number to each column."""
        return self("Add", x, np.asarray(by, np.float64)) if np.any(by) else x

    def scale(self, x: str, gain: Any, width: int) -> str:
        """Multiply each column by a number."""
        gain = np.broadcast_to(gain, width).astype(np.float64)
        # onnxruntime would fold a lone factor into the next product, as a float32.
        return self("Mul", x, gain) if width > 1 else self.product(x, gain[None])

    def product(self, x: str, factor: Any) -> str:
        """Multiply by a factor, and make no large one dense."""
        if isinstance(factor, Convolution):
            return self._convolve(x, factor)
        if not sparse.issparse(factor) or np.prod(factor.shape) <= _MOST_DENSE:
            return self("MatMul", x, dense(factor))
        factor = factor.tocsc()
        counts = np.diff(factor.indptr)
        slots = np.arange(counts.max())
        places = np.minimum(factor.indptr[:-1, None] + slots, factor.nnz - 1)
        weights = np.where(slots < counts[:, None], factor.data[places], 0.0)
        terms = self("Gather", x, factor.indices[places].astype(np.int64), axis=1)
        return self(
            "ReduceSum", self("Mul", terms, weights.astype("d")), [2], keepdims=0
        )

    def _convolve(self, x: str, factor: Convolution) -> str:
        # onnxruntime has no Conv in float64.
        images = self(
            "Cast", self("Reshape", x, [-1, *factor.given]), to=TensorProto.FLOAT
        )
        output = self(
            "Conv",
            images,
            factor.kernel.astype(np.float32),
            strides=factor.stride.tolist(),
            pads=factor.padding.ravel().tolist(),
            dilations=factor.dilation.tolist(),
            group=factor.groups,
        )
        return self.double(self("Flatten", output))


def _tensor(column: Column) -> str:
    if column.tensor is None:
        raise ValueError(f"{column.label} is not among the inputs. Add it.")
    return column.tensor
