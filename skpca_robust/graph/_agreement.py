"""Compare one op with what its step itself gave.

The tables hold a few copies of the same rows, one after the other, each moved otherwise.
`error` bounds the rounding of the output, in any copy of each row.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..data._rows import Rows
from ._affine import chain
from ._intervals import enclose_all
from ._ops import Bins, Derive, Fill, Linear, Lookup, Monotone, Op, Take


def agrees(op: Op, given: Rows, output: Rows, error: np.ndarray) -> bool:
    """Whether the step took `given` to `output` as its op says."""
    return bool(_RULES[type(op)](op, given, output, error))


def is_near(real: np.ndarray, expected: np.ndarray, error: np.ndarray) -> bool:
    """Whether no copy of any row is further from what was expected than `error`."""
    return not (np.abs(real - expected).reshape(-1, *error.shape) > error).any()


def _copies(op: Op, given: Rows, output: Rows, error: np.ndarray) -> Any:
    expected = given.floats[:, inputs := op.origins(given.width)]
    is_kept = (inputs >= 0) & ~np.isnan(expected)
    if isinstance(op, Fill) and isinstance(op.marker, int | float | np.number):
        is_kept &= ~np.isclose(expected, op.marker, rtol=1e-3, atol=0)
    return (output.floats == expected)[is_kept].all()


def _derived(op: Derive, given: Rows, output: Rows, error: np.ndarray) -> Any:
    dtype = None if op.is_exact else op.precision(given, output)
    results = enclose_all(op.formulas, given.floats, given.floats, dtype)
    is_result = op.outputs >= given.width
    low, high, may_be_missing = results.at(
        np.s_[:, op.outputs[is_result] - given.width]
    )
    real = output.floats[:, is_result]
    is_inside = np.where(
        np.isfinite(real), (low <= real) & (real <= high), may_be_missing
    )
    return is_inside.all() and _copies(op, given, output, error)


def _linear(op: Linear, given: Rows, output: Rows, error: np.ndarray) -> bool:
    changes = _changes(given, len(error))
    expected = chain(changes.reshape(-1, given.width), op.factors)
    expected = expected.reshape(*changes.shape[:2], -1)
    return is_near(_changes(output, len(error)), expected, 2 * error)


def _monotone(op: Op, given: Rows, output: Rows, error: np.ndarray) -> bool:
    return all(_rises(given, output, error, shift) for shift in (1, len(error)))


def _bins(op: Bins, given: Rows, output: Rows, error: np.ndarray) -> bool:
    bins = op.upper_bins
    counts = np.add.reduceat(output.floats, np.delete(range(len(op.inputs)), bins), 1)
    if not (counts == 1).all():
        return False
    below, reached = given.floats[:, op.inputs[bins]], output.floats @ op.at_least(bins)
    return not len(bins) or _monotone(
        op, Rows(below), Rows(reached), 0 * error[:, bins]
    )


def _lookup(op: Lookup, given: Rows, output: Rows, error: np.ndarray) -> bool:
    rows, is_copy = slice(len(error)), ~np.isin(op.inputs, [*op.encoded, -1])
    expected = given.floats[:, op.inputs[is_copy]]
    return np.array_equal(output.floats[:, is_copy], expected, equal_nan=True) and all(
        _depends(output.floats[rows, op.inputs == j], given.column(j)[rows])
        for j in op.encoded
    )


_RULES: dict[type, Callable[..., Any]] = {
    Take: _copies,
    Fill: _copies,
    Derive: _derived,
    Linear: _linear,
    Monotone: _monotone,
    Bins: _bins,
    Lookup: _lookup,
}


def _changes(table: Rows, n_rows: int) -> np.ndarray:
    copies = table.floats.reshape(-1, n_rows, table.width)
    return np.nan_to_num(copies[1:] - copies[0], copy=False)


def _rises(given: Rows, output: Rows, error: np.ndarray, shift: int) -> bool:
    """Whether, between rows so far apart, each output goes the way of its input."""
    run, rise = (t.floats - np.roll(t.floats, shift, axis=0) for t in (given, output))
    fall = np.where(run == 0, np.abs(rise), -np.sign(run) * rise)
    return is_near(fall.clip(0), np.zeros(1), error + np.roll(error, shift, axis=0))


def _depends(outputs: np.ndarray, categories: np.ndarray) -> bool:
    first: dict[object, int] = {}
    rows = [first.setdefault(value, row) for row, value in enumerate(categories)]
    is_known = np.not_equal(categories, np.array(None))
    return np.array_equal(outputs[is_known], outputs[rows][is_known], equal_nan=True)
