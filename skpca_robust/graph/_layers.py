"""The pass from a classifier's ops to a chain of layers, as attacks and verifiers take it.

A value that a later op needs rides past each ReLU as a unit of its own, and the larger of a
and b is ``b + relu(a - b)``. So pooling and skip connections are layers too.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from itertools import takewhile
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from ..data._rounding import rounding_factor
from ._affine import Affine, n_terms
from ._convolution import Convolution
from ._ops import Factor, Join, Linear, Max, Monotone, Op, Take
from ._signal import selector

# Batch normalisation takes this many roundings, for one term.
_LEAST_TERMS = 6
# Past this, a sparse matrix stays one.
_MOST_DENSE = 2**21

Slack = tuple[Factor, np.ndarray]


class Layers(NamedTuple):
    """A `stem`, and `later` layers with an activation before each.

    The units that `passes` marks skip it. Where a layer stands for several ops, its pair
    in `slack` adds ``|input| @ terms + constant`` to its rounding; the stem's comes first.
    """

    stem: Affine
    later: list[tuple[Factor, np.ndarray]]
    activation: str
    passes: list[np.ndarray | None]
    slack: list[Slack | None]


def is_dense(ops: Sequence[Op]) -> bool:
    """Whether these are plain layers, or have no nonlinearity at all."""
    is_plain = [_is_matrix(op) or _is_activation(op) for op in ops]
    return all(is_plain) or all(isinstance(op, Linear | Take) for op in ops)


def lower(ops: Sequence[Op], width: int, shift: float | None = None) -> Layers:
    """Return the layers of a chain that takes `width` features, less any `shift`."""
    lowering = _Lowering()
    lowering.values.append(lowering.follow(ops, _Value.identity(width)))
    if shift:
        last = lowering.values.pop()
        lowering.values.append(last._replace(bias=last.bias - [0, shift]))
    first, *rest = values = lowering.values
    stem = Affine((_compact(first.weight, is_last=not rest),), first.bias)
    slack = [value.slack for value in values]
    leading = [op for op in takewhile(_is_matrix, ops) if isinstance(op, Linear)]
    is_whole = all(map(_is_activation, ops[len(leading) : len(leading) + 1]))
    if is_whole and not all(sparse.issparse(op.factors[0]) for op in leading):
        # Their product may be far larger than they are. Each is rounded where it is
        # applied.
        parts = (Affine.layer(op.factors[0]) for op in leading)
        stem = replace(reduce(Affine.then, parts), offset=first.bias)
        nothing = sparse.csr_array(first.weight.shape)
        slack[0] = leading[0].slack or (slack[0] and (nothing, slack[0][1]))
    later = [(_compact(value.weight), value.bias) for value in rest]
    return Layers(stem, later, lowering.activation, lowering.passes, slack)


def _is_matrix(op: Op) -> bool:
    return isinstance(op, Linear) and not isinstance(op.factors[0], Convolution)


def _is_activation(op: Op) -> bool:
    return isinstance(op, Monotone) or (isinstance(op, Max) and op.windows is None)


def _compact(matrix: Factor, is_last: bool = False) -> Factor:
    is_small = is_last or np.prod(matrix.shape) <= _MOST_DENSE
    return matrix.toarray() if sparse.issparse(matrix) and is_small else matrix


class _Value(NamedTuple):
    """``x @ weight + bias``, for the output x of the last activation.

    The real ops err by up to ``share * (|x| @ terms + size)``. The rounding of one dense
    layer is left to whoever applies it.
    """

    weight: Factor
    bias: np.ndarray
    terms: Factor
    size: np.ndarray
    share: float = 0.0
    n_ops: int = 0

    @classmethod
    def identity(cls, width: int) -> Self:
        eye = sparse.eye_array(width, format="csr")
        return cls(eye, np.zeros(width), eye, np.zeros(width))

    @classmethod
    def side_by_side(cls, parts: Sequence[Self]) -> Self:
        weights, biases, terms, sizes, shares, counts = zip(*parts, strict=True)
        weight, both = (
            sparse.hstack([*map(sparse.csr_array, blocks)], format="csr")
            for blocks in (weights, terms)
        )
        bias, size = np.concatenate(biases), np.concatenate(sizes)
        return cls(weight, bias, both, size, max(shares), max(counts) + 1)

    @property
    def slack(self) -> Slack | None:
        if not self.share or (self.n_ops == 1 and not sparse.issparse(self.weight)):
            return None
        return _compact(self.share * self.terms), self.share * self.size

    def times(self, factor: Factor, share: float = 0.0) -> Self:
        sizes = abs(factor)
        return type(self)(
            self.weight @ factor,
            self.bias @ factor,
            self.terms @ sizes,
            self.size @ sizes,
            self.share + share,
            self.n_ops + 1,
        )

    def take(self, positions: np.ndarray) -> Self:
        return self.times(selector(positions, len(self.bias)))


class _Lowering:
    """`values` are the finished layers, and `held` what later ops still need."""

    def __init__(self) -> None:
        self.values: list[_Value] = []
        self.passes: list[np.ndarray | None] = []
        self.held: list[_Value] = []
        self.activation = "relu"

    def follow(self, ops: Sequence[Op], value: _Value) -> _Value:
        ops = list(ops)
        for i in range(len(ops) - 1):
            is_pair = isinstance(ops[i], Max) and isinstance(ops[i + 1], Max)
            if is_pair and _is_activation(ops[i]):
                # ReLU commutes with pooling, and has fewer units behind it.
                ops[i], ops[i + 1] = ops[i + 1], ops[i]
        for op in ops:
            value = _RULES[type(op)](self, op, value)
        return value

    def take(self, op: Take, value: _Value) -> _Value:
        return value.take(op.origins(len(value.bias)))

    def linear(self, op: Linear, value: _Value) -> _Value:
        (factor,) = op.factors
        factor = (
            factor.astype("d") if isinstance(factor, np.ndarray) else factor.tocsr()
        )
        value = value.times(
            factor, rounding_factor(max(n_terms(factor), _LEAST_TERMS) + 1)
        )
        offset = np.float64(0 if op.offset is None else op.offset)
        size = value.size + abs(offset) + op.size
        return value._replace(bias=value.bias + offset, size=size)

    def join(self, op: Join, value: _Value) -> _Value:
        start = len(self.held)
        self.held += [self.take(branch.take, value) for branch in op.branches]
        for place, branch in enumerate(op.branches, start):
            output = self.follow(branch.ops, self.held.pop(place))
            self.held.insert(place, output)
        parts, self.held = self.held[start:], self.held[:start]
        return _Value.side_by_side(parts)

    def monotone(self, op: Monotone, value: _Value) -> _Value:
        ((self.activation,),) = op.formula  # type: ignore[misc]
        return self._activate(value)

    def maximum(self, op: Max, value: _Value) -> _Value:
        if (windows := op.windows) is None:
            return self._activate(value)
        while (half := windows.shape[1] // 2) > 0:
            firsts, rest = windows[:, :half].T.ravel(), windows[:, half:].T.ravel()
            width, count = len(value.bias), len(firsts)
            self.held.append(value.take(rest))
            leads = selector(firsts, width) - selector(rest[:count], width)
            excess = self._activate(value.times(leads))
            sums = sparse.vstack(
                [sparse.eye_array(count, len(rest)), sparse.eye_array(len(rest))], "csr"
            )
            value = _Value.side_by_side([excess, self.held.pop()]).times(sums)
            windows = np.arange(len(rest)).reshape(-1, len(windows)).T
        return value.take(windows[:, 0])

    def _activate(self, value: _Value) -> _Value:
        """End a layer, and return the value's units after their activation."""
        if not self.held:
            self.values.append(value)
            self.passes.append(None)
            return _Value.identity(len(value.bias))
        parts = [value, *self.held]
        self.values.append(_Value.side_by_side(parts))
        ends = np.cumsum([len(part.bias) for part in parts])
        self.passes.append(np.arange(ends[-1]) >= ends[0])
        spans = np.split(np.arange(ends[-1]), ends[:-1])
        value, *self.held = map(_Value.identity(ends[-1]).take, spans)
        return value


_RULES: dict[type, Callable[..., _Value]] = {
    Take: _Lowering.take,
    Linear: _Lowering.linear,
    Join: _Lowering.join,
    Monotone: _Lowering.monotone,
    Max: _Lowering.maximum,
}
