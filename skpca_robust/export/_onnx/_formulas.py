"""Formulas over columns. A result that is not finite is a missing value."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from operator import itemgetter
from typing import Any

import numpy as np

from ...data._formulas import Formula
from ...graph._ops import Derive
from ._functions import is_not_finite, log1p
from ._writer import Column, Columns, Writer, columns_of

Shape = tuple[Any, ...]
# IEEE 754 fixes every digit of these.
_EXACT = {"number", "column", "+", "-", "*", "/", "neg", "abs", "min", "max", "sqrt"}


def write_formulas(
    g: Writer, op: Derive, columns: Columns, dtype: str = "d"
) -> Columns:
    """Return the columns that it keeps, and those that it computes in `dtype`."""
    if op.refuses_missing:
        x = g.matrix(columns)
        x = g.refuse(x, is_not_finite(g, x), "NaN or infinity reached the formulas")
        columns = [
            new._replace(is_inexact=old.is_inexact)
            for old, new in zip(columns, columns_of(x, len(columns)), strict=True)
        ]
    values = dict(enumerate(columns))
    for shape, batch in _batches(op.formulas, len(columns)):
        x = _evaluate(g, list(batch.values()), values, dtype)
        if shape[0] == "number":
            x = g("Expand", x, g("Shape", g.words(columns[0])))
        is_exact = op.is_exact and set(shape[::2]) <= _EXACT
        for j, new in zip(batch, columns_of(x, len(batch)), strict=True):
            reads_inexact = any(values[i].is_inexact for i in batch[j].columns())
            values[j] = new._replace(is_inexact=reads_inexact or not is_exact)
    return [values[j] for j in op.outputs]


def _shape(formula: Formula) -> Shape:
    """List the kind of each node, and its number of arguments."""
    below = (part for arg in formula.args for part in _shape(arg))
    return formula.kind, len(formula.args), *below


def _batches(
    formulas: Sequence[Formula], width: int
) -> Iterator[tuple[Shape, dict[int, Formula]]]:
    """Group formulas of one shape, by position, so that a polynomial takes few nodes."""
    depths = [0] * width
    batches: dict[tuple[int, Shape], dict[int, Formula]] = {}
    for j, formula in enumerate(formulas, width):
        depths.append(1 + max((depths[i] for i in formula.columns()), default=0))
        batches.setdefault((depths[j], _shape(formula)), {})[j] = formula
    for depth, shape in sorted(batches, key=itemgetter(0)):
        yield shape, batches[depth, shape]


def _evaluate(
    g: Writer, batch: Sequence[Formula], values: dict[int, Column], dtype: str
) -> str:
    kind = batch[0].kind
    if kind == "number":
        return g.constant(np.array([[formula.value for formula in batch]], float))
    if kind == "column":
        x = g.matrix([values[formula.value] for formula in batch])
    else:
        places = zip(*(formula.args for formula in batch), strict=True)
        args = [_evaluate(g, place, values, dtype) for place in places]
        x = g(_NODES[kind], *args) if kind in _NODES else _SPELLED[kind](g, *args)
        x = g.rounded(x, dtype)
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
