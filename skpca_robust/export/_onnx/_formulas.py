"""Formulas over columns, in float64. A result that is not finite is a missing value."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from ...data._formulas import Formula
from ...graph._ops import Derive
from ._functions import log1p
from ._writer import Column, Columns, Writer, columns_of

# IEEE 754 fixes every digit of these.
_EXACT = {"number", "column", "+", "-", "*", "/", "neg", "abs", "min", "max", "sqrt"}


def write_formulas(g: Writer, op: Derive, columns: Columns) -> Columns:
    """Return the columns that it keeps and those that it adds."""
    values = list(columns)
    if op.refuses_missing:
        x = g.matrix(columns)
        x = g.refuse(x, is_not_finite(g, x), "NaN or infinity reached the formulas")
        values = list(columns_of(x, len(columns)))
    for batch in _batches(op.formulas, len(columns)):
        x = _evaluate(g, batch, values)
        if batch[0].kind == "number":
            x = g("Expand", x, g("Shape", g.matrix(values[:1])))
        is_exact = set(_shape(batch[0])[::2]) <= _EXACT
        for formula, new in zip(batch, columns_of(x, len(batch)), strict=True):
            reads_inexact = any(values[j].is_inexact for j in formula.columns())
            values.append(new._replace(is_inexact=reads_inexact or not is_exact))
    return [values[j] for j in op.outputs]


def is_not_finite(g: Writer, x: str) -> str:
    """Mark NaN and infinity."""
    return g("IsNaN", g("Sub", x, x))


def _shape(formula: Formula) -> list[Any]:
    """List the kind of each node, and its number of arguments."""
    below = (part for arg in formula.args for part in _shape(arg))
    return [formula.kind, len(formula.args), *below]


def _batches(formulas: Sequence[Formula], width: int) -> Iterator[list[Formula]]:
    """Group neighbours of one shape, so that a polynomial takes a few nodes in all."""
    batch: list[Formula] = []
    for formula in formulas:
        reads_batch = any(j >= width for j in formula.columns())
        if batch and (reads_batch or _shape(formula) != _shape(batch[0])):
            yield batch
            width, batch = width + len(batch), []
        batch.append(formula)
    if batch:
        yield batch


def _evaluate(g: Writer, batch: Sequence[Formula], values: list[Column]) -> str:
    kind = batch[0].kind
    if kind == "number":
        return g.constant(np.array([[formula.value for formula in batch]], float))
    if kind == "column":
        x = g.matrix([values[formula.value] for formula in batch])
    else:
        places = zip(*(formula.args for formula in batch), strict=True)
        args = [_evaluate(g, place, values) for place in places]
        x = g(_NODES[kind], *args) if kind in _NODES else _SPELLED[kind](g, *args)
    return g("Where", is_not_finite(g, x), np.nan, x)


def _extreme(beats: str, g: Writer, *args: str) -> str:
    # Unlike Min and Max, this is sure to keep NaN.
    def better(a: str, b: str) -> str:
        return g("Where", g("Or", g(beats, a, b), g("IsNaN", a)), a, b)

    return reduce(better, args)


def _power(g: Writer, base: str, exponent: str) -> str:
    # Pow takes NaN ** 0 for 1.
    return g("Where", g("IsNaN", base), base, g("Pow", base, exponent))


_NODES = {"+": "Add", "-": "Sub", "*": "Mul", "/": "Div"} | {
    name: name.capitalize() for name in ("neg", "abs", "log", "sqrt", "exp")
}
_SPELLED: dict[str, Callable[..., str]] = {
    "**": _power,
    "min": partial(_extreme, "Less"),
    "max": partial(_extreme, "Greater"),
    "log1p": log1p,
}
