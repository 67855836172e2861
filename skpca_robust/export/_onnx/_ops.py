"""The pass that writes ops as ONNX nodes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any

import numpy as np

from ...data._rows import Rows
from ...graph._claim import UnsupportedModelError
from ...graph._ops import (
    Bins,
    Derive,
    Fill,
    Join,
    Linear,
    Lookup,
    Max,
    Monotone,
    Op,
    Opaque,
    Take,
    run,
    walk,
)
from ._encoders import write_lookup
from ._fill import write_fill
from ._formulas import write_formulas
from ._functions import FUNCTIONS
from ._made_up import image, quietly
from ._stock import convert_stock
from ._writer import Column, Columns, Origin, Writer, columns_of


@contextmanager
def naming(step: Any) -> Iterator[None]:
    """Put the name of the step before the cause of a refusal."""
    try:
        yield
    except UnsupportedModelError:
        raise
    except ValueError as error:
        raise UnsupportedModelError(f"{step} cannot be exported: {error}") from error


def write_ops(
    g: Writer, ops: Sequence[Op], columns: Columns, given: Rows | None = None
) -> tuple[Columns, Rows | None]:
    """Return the columns that come out of these ops, and what their steps make of `given`.

    Those are a few real rows, which show the dtypes and the container that each step gets.
    """
    for op in ops:
        with naming(op.source or "A layer"):
            if isinstance(op, Join):
                output = _join(g, op, columns, given)
            else:
                output = _RULES[type(op)](g, op, columns)
            if given is not None and op.source:
                if _is_increasing(op):
                    output = _traced(op, given, columns, output)
                with quietly():
                    given = run([op], given)
                if isinstance(op, Fill) and (given.dtypes == "f").all():
                    # Many rows have the value that fills, so a split may lie right on it.
                    output = columns_of(g.cast(g.matrix(output), "f"), len(output), "f")
        columns = output
    return columns, given


def _is_increasing(op: Op) -> bool:
    """Whether it maps each column by itself, in order, and keeps a missing value."""
    if isinstance(op, Monotone):
        names = {term[0] for term in op.formula if isinstance(term, tuple)}
        return bool(op.formula) and "fill" not in names
    return isinstance(op, Linear) and op.is_diagonal


def _traced(op: Op, given: Rows, inputs: Columns, outputs: Columns) -> Columns:
    return [
        new._replace(is_inexact=True, origin=Origin(op, given, j, old))
        for j, (old, new) in enumerate(zip(inputs, outputs, strict=True))
    ]


def _take(g: Writer, op: Take, columns: Columns) -> Columns:
    if ((inputs := op.origins(len(columns))) < 0).any():
        zero = g("Mul", g.matrix(columns[:1]), 0.0)
        columns = [*columns, *columns_of(zero, 1)]
        return columns_of(g("Gather", g.matrix(columns), inputs, axis=1), len(inputs))
    return [columns[j] for j in inputs]


def _join(g: Writer, op: Join, columns: Columns, given: Rows | None) -> Columns:
    result: list[Column] = []
    for branch in op.branches:
        # A union's branches share their input. Whether one overwrites it turns on the
        # dtype, so the rows of the check may not show it.
        if branch.width is None and len(op.branches) > 1:
            for inner in (inner for inner in walk(branch.ops) if inner.works_in_place):
                raise UnsupportedModelError(
                    f"{inner.source} cannot be exported: it may overwrite what another "
                    "branch reads. Set copy=True, and refit."
                )
        part = None if given is None else given.select(branch.take.positions(given))
        output, _ = write_ops(g, [branch.take, *branch.ops], columns, part)
        if branch.weight != 1:
            weighted = g.scale(g.matrix(output), branch.weight, len(output))
            output = columns_of(weighted, len(output))
        result += output
    return result


def _linear(g: Writer, op: Linear, columns: Columns) -> Columns:
    """Subtract the centre first, so that a column far from 0 keeps its digits."""
    x, width = g.matrix(columns), len(columns)
    centre, offset = np.zeros(width) + op.centre, op.offset
    if op.source and offset is None:
        at_zero, offset = image(op.source, np.array([0 * centre, centre]))
        if not at_zero.any():
            # It does not centre. A zero must stay one, since a root may follow.
            centre, offset = 0 * centre, at_zero
    x = g.shift(x, -centre)
    if op.is_diagonal:
        x = g.scale(x, op.factors[0].diagonal(), width)
    else:
        x = reduce(g.product, op.factors, x)
    return columns_of(
        g.shift(x, 0 if offset is None else offset), op.factors[-1].shape[1]
    )


def _monotone(g: Writer, op: Monotone, columns: Columns) -> Columns:
    if not op.formula:
        return _stock(g, op, columns)
    for term in op.formula:
        if isinstance(term, Linear):
            columns = _linear(g, term, columns)
            continue
        name, *constants = term
        if name not in FUNCTIONS:
            raise ValueError(
                f"ONNX has no float64 form of {name}. Apply it beforehand."
            )
        columns = columns_of(FUNCTIONS[name](g, columns, *constants), len(columns))
    return columns


def _max(g: Writer, op: Max, columns: Columns) -> Columns:
    x = g.matrix(columns)
    if op.windows is None:
        return columns_of(g("Relu", x), len(columns))
    parts = (g("Gather", x, inputs, axis=1) for inputs in op.windows.T.astype(np.int64))
    return columns_of(g("Max", *parts), len(op.windows))


def _stock(g: Writer, op: Op, columns: Columns) -> Columns:
    if op.source is None:
        assert isinstance(op, Opaque)
        raise UnsupportedModelError(f"The model cannot be exported: {op.reason}")
    output = g.double(convert_stock(g, op.source, columns)[-1])
    return columns_of(output, image(op.source, np.ones((1, len(columns)))).shape[1])


_RULES: dict[type, Callable[..., Columns]] = {
    Take: _take,
    Derive: write_formulas,
    Fill: write_fill,
    Lookup: write_lookup,
    Linear: _linear,
    Monotone: _monotone,
    Max: _max,
    Bins: _stock,
    Opaque: _stock,
}
