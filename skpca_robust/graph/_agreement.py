"""Compare the reading of one step with what the step itself gave.

The tables hold a few copies of the same rows, one after the other, each moved otherwise.
`error` bounds the rounding of the output, in any copy of each row.
"""

import numpy as np

from ..data._rows import Rows
from ._affine import chain
from ._entry import Binning, Encoding, Increasing, Mixing, Reading, Scaling, Selection


def agrees(reading: Reading, given: Rows, output: Rows, error: np.ndarray) -> bool:
    """Whether the step took `given` to `output` as its reading says."""
    n_rows = len(error)
    match reading:
        case Selection(inputs, gap):
            expected = given.floats[:, inputs]
            is_kept = (inputs >= 0) & ~np.isnan(expected)
            if isinstance(gap, int | float | np.number):
                is_kept &= ~np.isclose(expected, gap, rtol=1e-3, atol=0)
            return bool((output.floats == expected)[is_kept].all())
        case Scaling(gain):
            expected = _changes(given, n_rows) * gain
        case Mixing(factors):
            changes = _changes(given, n_rows)
            expected = chain(changes.reshape(-1, given.width), factors)
            expected = expected.reshape(*changes.shape[:2], -1)
        case Increasing():
            return all(_rises(given, output, error, shift) for shift in (1, n_rows))
        case Binning(inputs):
            bins = reading.upper_bins
            below, reached = (
                Rows(given.floats[:, inputs[bins]]),
                output.floats @ reading.at_least(bins),
            )
            counts = np.add.reduceat(
                output.floats, np.delete(range(len(inputs)), bins), axis=1
            )
            return bool((counts == 1).all()) and all(
                _rises(below, Rows(reached), 0 * error[:, bins], shift)
                for shift in (1, n_rows)
                if len(bins)
            )
        case Encoding(inputs):
            return all(
                _depends(output.floats[:n_rows, inputs == j], given.column(j)[:n_rows])
                for j in range(given.width)
            )
    return is_near(_changes(output, n_rows), expected, 2 * error)


def is_near(real: np.ndarray, expected: np.ndarray, error: np.ndarray) -> bool:
    """Whether no copy of any row is further from what was expected than `error`."""
    return not (np.abs(real - expected).reshape(-1, *error.shape) > error).any()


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
    is_gap = np.equal(categories, np.array(None))
    return np.array_equal(outputs[~is_gap], outputs[rows][~is_gap], equal_nan=True)
