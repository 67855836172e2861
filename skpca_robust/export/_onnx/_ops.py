"""The pass that writes ops as ONNX nodes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from ...convert._arithmetic import Arithmetic, arithmetic_of, products_of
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
    precision_of_output,
    run,
    walk,
)
from ._columnwise import write_one_hot, write_terms
from ._encoders import write_lookup
from ._fill import write_fill
from ._formulas import write_formulas
from ._functions import FUNCTIONS
from ._made_up import answer, image, quietly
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
            output = _write(g, op, columns, given)
            if given is not None and op.source:
                with quietly():
                    given = run([op], given)
                if isinstance(op, Fill) and (given.dtypes == "f").all():
                    # Many rows have the value that fills, so a split may lie right on it.
                    output = write_terms(g, Arithmetic([]), output, "f")
        columns = output
    return columns, given


def _write(g: Writer, op: Op, columns: Columns, given: Rows | None) -> Columns:
    """Repeat the step's own operations where they are known, or else its function."""
    if isinstance(op, Join):
        return _join(g, op, columns, given)
    source = op.source
    if source is None or not isinstance(op, Linear | Monotone | Bins | Derive):
        return _RULES[type(op)](g, op, columns)
    dtype, is_sparse = _precision(op, given), given is not None and given.is_sparse
    if isinstance(op, Derive):
        if op.is_exact or is_sparse:
            return write_formulas(g, op, columns)
        op = replace(op, formulas=products_of(source), is_exact=True)
        return write_formulas(g, op, columns, dtype)
    if given is not None and is_sparse and isinstance(found := op.on(given), Opaque):
        raise UnsupportedModelError(f"The model cannot be exported: {found.reason}")
    if step := arithmetic_of(source, dtype, is_sparse):
        output = write_terms(g, step, columns, dtype)
        if isinstance(op, Bins):
            return write_one_hot(g, op, output)
    else:
        output = _inexact(_RULES[type(op)](g, op, columns))
    if given is None or not (step or _is_increasing(op)):
        return output
    domain = (step or Arithmetic([])).domain
    return [
        new._replace(origin=Origin(op, given, j, old, domain))
        if new.is_inexact
        else new
        for j, (old, new) in enumerate(zip(columns, output, strict=True))
    ]


def _precision(op: Op, given: Rows | None) -> str:
    """Return the float type of what the step makes of such rows."""
    output = answer(partial(run, [op]), given)
    return "d" if output is None else precision_of_output(output, output).char


def _is_increasing(op: Op) -> bool:
    """Whether it maps each column by itself, in order, and keeps a missing value."""
    if isinstance(op, Monotone):
        names = {term[0] for term in op.formula if isinstance(term, tuple)}
        return bool(op.formula) and "fill" not in names
    return isinstance(op, Linear) and op.is_diagonal


def _inexact(columns: Columns) -> Columns:
    return [column._replace(is_inexact=True) for column in columns]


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
        output, part = write_ops(g, [branch.take, *branch.ops], columns, part)
        if branch.weight != 1:
            # Against float32 columns, NumPy rounds a Python weight to float32.
            own = "f" if part is not None and (part.dtypes == "f").all() else "d"
            weight = np.array([branch.weight], np.result_type(own, branch.weight))
            product = Arithmetic([("*", weight)])
            output = write_terms(g, product, output, weight.dtype.char)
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
    width = image(op.source, np.ones((1, len(columns)))).shape[1]
    return _inexact(columns_of(output, width))


_RULES: dict[type, Callable[..., Columns]] = {
    Take: _take,
    Fill: write_fill,
    Lookup: write_lookup,
    Linear: _linear,
    Monotone: _monotone,
    Max: _max,
    Bins: _stock,
    Opaque: _stock,
}
