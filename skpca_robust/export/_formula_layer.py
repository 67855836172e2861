"""The pass that writes steps with formulas as one torch layer, which works in float64."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import fx, nn

from ..data._formulas import Formula
from ..data._frames import like
from ..data._matrices import dense
from ..data._rows import Rows
from ..graph._affine import Affine
from ..graph._claim import UnsupportedModelError
from ..graph._intervals import in_batches
from ..graph._ops import Derive, Fill, Join, Linear, Op, Opaque, Take, run

_OPERATIONS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "**": operator.pow,
    "min": lambda *values: reduce(torch.minimum, values),
    "max": lambda *values: reduce(torch.maximum, values),
} | {
    name: getattr(torch, name) for name in ("neg", "abs", "log", "log1p", "sqrt", "exp")
}


def formula_layer(steps: Sequence[Op], row: Rows, stem: Affine) -> nn.Module:
    """Return these steps and then the `stem`. The `row` only shows the containers."""
    writer = _Writer()
    x = writer.chain(steps, writer.rows.double(), row)
    if stem.factors:
        x = writer.product(x, stem.factors) + writer.constant(stem.offset)
    writer.graph.output(x.float().node)
    return fx.GraphModule(writer.buffers, writer.graph, "Formulas")


def not_affine(step: Any) -> ValueError:
    """Return the refusal of a step that has no layer."""
    return UnsupportedModelError(
        f"{step} is not affine on numbers, so no stock torch layer can stand for it. Apply "
        "the steps up to it beforehand, and use the rest of the pipeline, as in pipe[1:]."
    )


class _Writer:
    """A rule for each kind of op, from its input `x`, and a row that is `given` to it."""

    def __init__(self) -> None:
        self.buffers, self.graph = nn.Module(), fx.Graph()
        self._tracer = fx.proxy.GraphAppendingTracer(self.graph)
        self.rows: Any = fx.Proxy(self.graph.placeholder("rows"), self._tracer)

    def constant(self, values: Any, dtype: torch.dtype = torch.float64) -> Any:
        name = f"constant{len(self.graph.nodes)}"
        self.buffers.register_buffer(name, torch.tensor(np.array(values), dtype=dtype))
        stored: Any = fx.Proxy(self.graph.get_attr(name), self._tracer)
        # The user may cast the whole module.
        return stored.double() if dtype.is_floating_point else stored

    def columns(self, x: Any, positions: np.ndarray) -> Any:
        return x.index_select(1, self.constant(positions, torch.long))

    def product(self, x: Any, factors: Sequence[Any]) -> Any:
        return reduce(operator.matmul, [self.constant(dense(f)) for f in factors], x)

    def chain(self, ops: Sequence[Op], x: Any, given: Rows) -> Any:
        for op in ops:
            own = op.on(given)
            if isinstance(own, Opaque) and own.has_gradient and own.stand_in:
                own = own.stand_in
            if type(own) in _RULES:
                x = _RULES[type(own)](self, own, x, given)
            elif own.source:
                raise not_affine(own.source)
            given = run([op], given)
        return x

    def take(self, op: Take, x: Any, given: Rows) -> Any:
        inputs = op.origins(given.width)
        return self.columns(x, inputs.clip(0)).masked_fill(
            self.constant(inputs < 0, torch.bool), 0
        )

    def join(self, op: Join, x: Any, given: Rows) -> Any:
        parts = []
        for branch in op.branches:
            if branch.is_flat:
                raise not_affine(branch.source)
            inputs = branch.take.positions(given)
            part = self.chain(branch.ops, self.columns(x, inputs), given.select(inputs))
            parts.append(part * self.constant(branch.weight))
        return torch.cat(parts, 1)

    def fill(self, op: Fill, x: Any, given: Rows) -> Any:
        has_words = any(isinstance(value, str) for value in op.values[op.kept])
        if op.marker is not None or has_words or given.text():
            raise not_affine(op.source)
        kept, values = self.columns(x, op.kept), op.values[op.kept].astype(float)
        filled = torch.where(kept.isnan(), self.constant(values), kept)
        return torch.cat([filled, self.columns(x, op.flags).isnan().double()], 1)

    def linear(self, op: Linear, x: Any, given: Rows) -> Any:
        centre, offset = np.nan_to_num(np.zeros(given.width) + op.centre), op.offset
        if offset is None:
            offset = run([op], Rows(like(given.data, centre[None]))).numbers()[0]
        x = x - self.constant(centre)
        if op.is_diagonal:
            return x * self.constant(op.factors[0].diagonal()) + self.constant(offset)
        return self.product(x, op.factors) + self.constant(offset)

    def derive(self, op: Derive, x: Any, given: Rows) -> Any:
        places, width = np.arange(given.width + len(op.formulas)), given.width
        for formula, own in in_batches(op.formulas, given.width):
            # A constant needs a line for each row.
            zeros = torch.zeros_like(self.columns(x, 0 * own))
            x = torch.cat([x, zeros + self._formula(formula, x, places)], 1)
            places[own] = width + np.arange(len(own))
            width += len(own)
        return self.columns(x, places[op.outputs])

    def _formula(self, formula: Formula, x: Any, places: np.ndarray) -> Any:
        """Compute it on `x`, which holds each of the op's columns at one of `places`."""
        if formula.kind == "number":
            return self.constant(formula.value)
        if formula.kind == "column":
            return self.columns(x, places[formula.value])
        function = _OPERATIONS[formula.kind]
        args = [self._formula(arg, x, places) for arg in formula.args]
        is_there = reduce(
            operator.and_, [v.isfinite() for v in (function(*args), *args)]
        )
        # Again on harmless values, or a missing result would spoil every gradient.
        args = [torch.where(is_there, arg, 1.0) for arg in args]
        return torch.where(is_there, function(*args), torch.nan)


_RULES: dict[type, Callable[..., Any]] = {
    Take: _Writer.take,
    Join: _Writer.join,
    Fill: _Writer.fill,
    Linear: _Writer.linear,
    Derive: _Writer.derive,
}
