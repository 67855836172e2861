"""The kinds of op. Each maps rows of columns to rows of columns, and a chain is a model."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from ..data._formulas import Formula
from ..data._rows import Rows
from ._source import Source, transform

# A dense or sparse matrix, or a `Convolution`.
Factor = Any


def precision_of_output(given: Rows, output: Rows) -> np.dtype:
    """Return the coarsest float type among the columns of the output."""
    return np.dtype(next((code for code in "ef" if code in output.dtypes), "d"))


@dataclass(frozen=True, eq=False, kw_only=True)
class Op:
    """What all ops have.

    Attributes
    ----------
    source
        The fitted step that computes it. A classifier's layers have none.
    precision
        From its input and its output, to the float type that it rounds to.
    variant
        From its input, to the op that takes its place on that container and dtypes, if any.
    works_in_place
        Whether the step may overwrite its input.
    """

    source: Source | None = None
    precision: Callable[[Rows, Rows], np.dtype] = precision_of_output
    variant: Callable[[Any, Rows], "Op | None"] = lambda op, given: None
    works_in_place: bool = False

    def on(self, given: Rows) -> "Op":
        """Return what it computes on such input."""
        return self.variant(self, given) or self

    def origins(self, width: int) -> np.ndarray:
        """Return the one input that each output gives back, or -1."""
        return np.arange(width)


@dataclass(frozen=True, eq=False)
class Take(Op):
    """Output j copies input ``inputs[j]``, and is 0 at -1; with None, all are copied.

    If it has `names`, it finds a frame's columns by them.
    """

    inputs: np.ndarray | None = None
    names: Sequence[Any] = ()

    def origins(self, width: int) -> np.ndarray:
        """Return `inputs`."""
        return np.arange(width) if self.inputs is None else self.inputs

    def positions(self, given: Rows) -> np.ndarray:
        """Return where its columns stand in `given`, which may be in another order."""
        if not (len(self.names) and given.is_frame):
            return self.origins(given.width)
        return np.array([given.columns.position(n, "The pipeline") for n in self.names])


class Branch(NamedTuple):
    """Some columns, taken through `ops` and multiplied by `weight`.

    `width` is that of its output, if known. If it `is_flat`, it gets one column as a
    vector.
    """

    take: Take
    ops: Sequence[Op] = ()
    source: Source | None = None
    weight: Any = 1
    width: int | None = None
    is_flat: bool = False


@dataclass(frozen=True, eq=False)
class Join(Op):
    """The outputs of its branches, side by side."""

    branches: Sequence[Branch]


@dataclass(frozen=True, eq=False)
class Fill(Op):
    """The `kept` columns, filled with `values`, and then a flag for each of `flags`.

    `marker` is a value besides NaN that counts as missing, and `spellings` are how text
    writes a missing value. `filler` is a word that the step makes up for one. No word among
    `categories` is missing. A column whose value is NaN is left as it is.
    """

    kept: np.ndarray
    values: np.ndarray
    flags: np.ndarray
    marker: Any = None
    spellings: tuple[str, ...] = ("nan",)
    filler: Any = None
    categories: Sequence[Any] = ()
    filler_may_be_real: bool = False

    def origins(self, width: int) -> np.ndarray:
        """Give no input back from a flag."""
        return np.r_[self.kept, np.full(len(self.flags), -1)].astype(int)


@dataclass(frozen=True, eq=False)
class Linear(Op):
    """The row less `centre` is multiplied by each of `factors`, and `offset` is added.

    Without an offset, it is what the source gives at the centre. If it `is_diagonal`, the
    one factor scales each column alone. Where weights stand for a longer sum, rounding
    grows by ``|input| @ terms + constant`` from `slack`. `size` bounds the constants that
    are added, if they may cancel in the offset.
    """

    factors: tuple[Factor, ...]
    centre: Any = 0.0
    offset: np.ndarray | None = None
    is_diagonal: bool = False
    slack: tuple[Factor, np.ndarray] | None = None
    size: Any = 0.0

    @classmethod
    def diagonal(cls, gain: np.ndarray, centre: Any = 0.0, **fields: Any) -> Self:
        """Return one that multiplies each column by a number."""
        factor = sparse.diags_array(np.nan_to_num(gain.astype("d")), format="csr")
        return cls((factor,), centre, is_diagonal=True, **fields)

    def origins(self, width: int) -> np.ndarray:
        """Give no input back, unless it is diagonal."""
        n_outputs = self.factors[-1].shape[1]
        return np.arange(n_outputs) if self.is_diagonal else np.full(n_outputs, -1)


@dataclass(frozen=True, eq=False)
class Monotone(Op):
    """Each column goes through a function that never decreases.

    `formula` spells it out, where it has a closed form: each term is a `Linear`, or a
    function's name and its constants. `shift` bounds what is added last, and so may cancel
    the rest. If it `jumps` at a threshold that it rounds as it does its input, only a known
    precision can be followed.
    """

    formula: Sequence[Linear | tuple[Any, ...]] = ()
    shift: Any = 0.0
    jumps: bool = False


@dataclass(frozen=True, eq=False)
class Bins(Op):
    """Output j is 1 if input ``inputs[j]`` lies in its bin. Bins stand in order."""

    inputs: np.ndarray

    def origins(self, width: int) -> np.ndarray:
        """Give no input back."""
        return np.full(len(self.inputs), -1)

    @property
    def upper_bins(self) -> np.ndarray:
        """The outputs that have another bin below them."""
        return 1 + np.flatnonzero(np.diff(self.inputs) == 0)

    def at_least(self, bins: np.ndarray) -> Factor:
        """Return the matrix that tells if each of `bins` is reached or passed."""
        counts = np.searchsorted(self.inputs, self.inputs[bins], "right") - bins
        starts = np.r_[0, counts.cumsum()]
        rows = np.arange(starts[-1]) + np.repeat(bins - starts[:-1], counts)
        shape = len(self.inputs), len(bins)
        return sparse.csc_array((np.ones(len(rows)), rows, starts), shape=shape)


@dataclass(frozen=True, eq=False)
class Lookup(Op):
    """Output j depends on the category of input ``inputs[j]`` alone; at -1, on all.

    An input whose `categories` are None is no category, and its outputs copy it.

    Attributes
    ----------
    names
        Those of the inputs, if the step needs a frame. A NaN among the categories then
        stands for every kind of missing value.
    forgets
        The inputs that may have had more categories in fit than it lists.
    reads_words
        Whether it tells apart even the values that it does not list.
    pooled
        If given, the output is a category again: the input if it is listed, or else this.
    """

    inputs: np.ndarray
    categories: Sequence[np.ndarray | None]
    takes_unseen: bool = True
    names: Sequence[Any] = ()
    forgets: Sequence[int] = ()
    reads_words: bool = False
    pooled: Any = None

    @property
    def encoded(self) -> list[int]:
        """The inputs that are categories."""
        return [j for j, known in enumerate(self.categories) if known is not None]

    def origins(self, width: int) -> np.ndarray:
        """Return `inputs`."""
        return self.inputs


@dataclass(frozen=True, eq=False)
class Derive(Op):
    """The results of `formulas` are set beside the inputs, and `outputs` picks from all.

    A formula's columns are positions among those, so it may read an earlier result. If
    it `refuses_missing`, the step raises on a missing input. If it `is_exact`, the step
    makes just these operations, in float64; if not, the same products in another order,
    and in the precision of its input.
    """

    formulas: Sequence[Formula]
    outputs: np.ndarray
    refuses_missing: bool = False
    is_exact: bool = True

    def origins(self, width: int) -> np.ndarray:
        """Give no input back from a formula."""
        return np.where(self.outputs < width, self.outputs, -1)

    def reads(self, width: int) -> np.ndarray:
        """Return the inputs that some formula reads."""
        columns = {j for formula in self.formulas for j in formula.columns()}
        return np.array(sorted(j for j in columns if j < width), int)


@dataclass(frozen=True, eq=False)
class Max(Op):
    """Output j is the largest of the inputs ``windows[j]``. With None, this is ReLU."""

    windows: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Opaque(Op):
    """No proof goes through it. `reason` says why, and what to do.

    Without a source, it marks a place in the chain and computes nothing.

    Attributes
    ----------
    has_gradient, stand_in
        Whether an attack can follow a move through it, and perhaps by which op.
    is_unlisted
        Whether it may do anything. It is then tested, for a gradient and for treating each
        row by itself.
    is_enumerable
        Whether trying every move on the model itself settles a row, in spite of it.
    is_exportable
        Whether the other ops, or the module, still give what the model does.
    members, markers
        What can be seen inside it: models, each with any columns of its own, whose
        categories count; and the values that imputers take for missing.
    """

    reason: str
    has_gradient: bool = False
    stand_in: Op | None = None
    is_unlisted: bool = False
    is_enumerable: bool = True
    is_exportable: bool = True
    members: Callable[[], Iterable[tuple[Any, np.ndarray | None]]] = tuple
    markers: tuple[Any, ...] = ()

    @classmethod
    def inexact(cls, reason: str, stand_in: Op | None = None) -> Self:
        """Return one whose function is known, but not all that a row's output turns on."""
        op = cls(reason, has_gradient=True, stand_in=stand_in, is_enumerable=False)
        return replace(op, source=stand_in.source) if stand_in else op


def walk(ops: Sequence[Op]) -> Iterator[Op]:
    """Yield these ops, and those in their branches."""
    for op in ops:
        yield op
        for branch in op.branches if isinstance(op, Join) else ():
            yield from walk(branch.ops)


def run(ops: Sequence[Op], table: Rows) -> Rows:
    """Run the steps that these ops stand for."""
    return transform([op.source for op in ops if op.source], table)
