"""Write ONNX nodes, and keep track of the columns between steps."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from onnx import helper, numpy_helper
from scipy import sparse

from ...data._matrices import dense
from ...data._rows import Rows
from ...graph._convolution import Convolution
from ...graph._ops import Op

ML = "ai.onnx.ml"
_MOST_DENSE = 2**16


class Column(NamedTuple):
    """One of the `width` columns of a tensor; `kind` is NumPy's letter, or "O" for text.

    `label` names it in errors. `filled` lists the words that an imputer has replaced.
    Without a `tensor`, it is a column that the graph is not given. If it `is_inexact`,
    its last digits may not be the model's. An increasing function of one other column
    has an `origin`.
    """

    tensor: str | None
    position: int
    width: int
    kind: str
    label: str
    filled: tuple[str, ...] = ()
    is_inexact: bool = False
    origin: "Origin | None" = None

    @property
    def is_text(self) -> bool:
        """Whether it holds strings."""
        return self.kind == "O"


class Origin(NamedTuple):
    """The `column` at `position` in the input of `op`, which gets rows like `given`.

    Outside `domain`, the step may raise.
    """

    op: Op
    given: Rows
    position: int
    column: Column
    domain: tuple[Any, Any]


Columns = Sequence[Column]


def columns_of(tensor: str, width: int, kind: str = "d", label: str = "") -> Columns:
    """Return all the columns of a matrix."""
    labels = [label] if label and width == 1 else [f"column {j}" for j in range(width)]
    return [Column(tensor, j, width, kind, labels[j]) for j in range(width)]


class Writer:
    """The graph under construction. Its arithmetic is in float64, but for convolutions.

    Every name that it makes starts with `prefix`. `widest` is the most numbers that a
    tensor holds for one row. If it `has_stock_nodes`, skl2onnx wrote a part. With a
    `nudge` of 1 or -1, the splits of inexact features move up or down by their rounding.
    """

    def __init__(self, prefix: str, opsets: Mapping[str, int], nudge: int = 0) -> None:
        self.prefix, self.opsets, self._serial = prefix, dict(opsets), count()
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.read: set[str] = set()
        self.widest, self.has_stock_nodes, self.nudge = 1, False, nudge

    def __call__(self, op: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        """Add a node, and return its output. An input is a tensor's name, or a value."""
        names = [v if isinstance(v, str) else self.constant(v) for v in inputs]
        output = self.new_name(name or op)
        self.nodes.append(helper.make_node(op, names, [output], output, **attributes))
        return output

    def new_name(self, words: str) -> str:
        """Return an identifier that nothing else has."""
        identifier = re.sub(r"\W", "_", words)
        return f"{self.prefix}{next(self._serial)}_{identifier}"

    def constant(self, value: Any) -> str:
        """Store an array of numbers, or of strings."""
        array, name = np.asarray(value), self.new_name("constant")
        array = array.astype(object) if array.dtype.kind == "U" else array
        self.constants.append(numpy_helper.from_array(array, name))
        return name

    def prune(self, outputs: Sequence[str]) -> None:
        """Keep what the outputs need. An input that was `read` must stay one."""
        self.read = {name for node in self.nodes for name in _names_read(node)}
        needed, kept = set(outputs), []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.output):
                needed.update(_names_read(node))
                kept.append(node)
        self.nodes = kept[::-1]
        self.constants = [tensor for tensor in self.constants if tensor.name in needed]

    def cast(self, tensor: str, dtype: Any) -> str:
        """Cast to one of NumPy's types."""
        return self("Cast", tensor, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def double(self, tensor: str) -> str:
        """Cast to float64."""
        return self.cast(tensor, "d")

    def rounded(self, x: str, dtype: Any) -> str:
        """Round a float64 tensor to the values that `dtype` holds."""
        return x if np.dtype(dtype) == "d" else self.double(self.cast(x, dtype))

    def refuse(self, x: str, is_refused: str, reason: str) -> str:
        """Return `x`, or fail with `reason` if any entry is refused.

        ONNX has no assertion, and a GPU lets an index out of range pass. But no provider
        can reshape a tensor to a larger size, and its error quotes the node's name.
        """
        n_refused = self("ReduceSum", self.cast(is_refused, np.int64), keepdims=0)
        is_any = self.cast(self("Greater", n_refused, 0), np.int64)
        return self("Reshape", x, self("Add", self("Shape", x), is_any), name=reason)

    def pick(self, x: str, position: int) -> str:
        """Return one column of a matrix, as a matrix."""
        return self("Gather", x, [position], axis=1)

    def rank(self, x: str, *ends: np.ndarray) -> str:
        """Count, by bisection, the sorted `ends` that are at most each value.

        There is one array of them, or one for each column.
        """
        n_steps = max(1, max(map(len, ends)).bit_length())
        padded = np.full((len(ends), 2**n_steps), np.nan)
        for row, own in zip(padded, ends, strict=True):
            row[1 : 1 + len(own)] = own
        table = self.constant(padded.ravel())
        found = starts = self.constant(np.arange(len(ends)) * 2**n_steps)
        for step in 2 ** np.arange(n_steps)[::-1]:
            further = self("Add", found, step)
            is_passed = self("LessOrEqual", self("Gather", table, further), x)
            found = self("Where", is_passed, further, found)
        return self("Sub", found, starts)

    def matrix(self, columns: Columns) -> str:
        """Return these columns side by side, in float64. Each tensor is read once."""
        self.widest = max(self.widest, len(columns))
        places: dict[str, list[int]] = {}
        for place, column in enumerate(columns):
            if column.is_text:
                raise ValueError(
                    f"{column.label} is text, where numbers are needed. Encode it, or "
                    "convert it to numbers before the pipeline."
                )
            places.setdefault(_tensor(column), []).append(place)
        blocks = []
        for block, own in places.items():
            first, positions = columns[own[0]], [columns[j].position for j in own]
            if len(own) != first.width or positions != [*range(first.width)]:
                block = self("Gather", block, positions, axis=1)
            blocks.append(block if first.kind == "d" else self.double(block))
        x = blocks[0] if len(blocks) == 1 else self("Concat", *blocks, axis=1)
        order = np.concatenate([*places.values()])
        return (
            self("Gather", x, order.argsort(), axis=1)
            if (np.diff(order) < 0).any()
            else x
        )

    def words(self, column: Column) -> str:
        """Return a column as it is, which may be text, as a matrix."""
        if column.width == 1:
            return _tensor(column)
        return self.pick(_tensor(column), column.position)

    def find(self, words: str, keys: Sequence[str]) -> str:
        """Return where each word stands in `keys`, or their number if it does not."""
        return self(
            "LabelEncoder",
            words,
            domain=ML,
            keys_strings=list(keys) or [""],
            values_int64s=list(range(len(keys))) or [0],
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
        self.widest = max(self.widest, places.size)
        terms = self("Gather", x, factor.indices[places].astype(np.int64), axis=1)
        return self(
            "ReduceSum", self("Mul", terms, weights.astype("d")), [2], keepdims=0
        )

    def _convolve(self, x: str, factor: Convolution) -> str:
        # onnxruntime has no Conv in float64.
        images = self.cast(self("Reshape", x, [-1, *factor.given]), "f")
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


def _names_read(node: Any) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _names_read(inner)
