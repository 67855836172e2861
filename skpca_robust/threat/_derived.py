"""Find frozen columns that were evidently computed from a moving one."""

from collections.abc import Callable, Iterator
from itertools import product

import numpy as np

from ..data._rows import Rows
from ._region import Region

_N_ROWS, _MIN_ROWS, _MIN_VALUES = 200, 20, 8
# Past this many pairs of a moving and another column, only copies are sought.
_MAX_PAIRS, _MAX_COLUMNS = 2000, 2000
_FORMS: dict[str, Callable[..., np.ndarray]] = {
    "{a} + {b}": np.add,
    "{a} - {b}": np.subtract,
    "{a} * {b}": np.multiply,
    "{a} / {b}": np.divide,
    "{b} / {a}": lambda a, b: b / a,
}


def derived_columns(threat: Region, table: Rows) -> Iterator[tuple[int, str]]:
    """Yield frozen columns, each with a formula that gives it up to units and rounding.

    Of two that each give the other, it is the later.
    """
    is_small = len(table) >= _MIN_ROWS and table.width <= _MAX_COLUMNS
    if not (is_small and len(threat.movable) and len(threat.unlisted)):
        return
    rows = np.linspace(0, len(table) - 1, min(len(table), _N_ROWS)).astype(int)
    sample = table.take(rows)
    numeric = np.setdiff1d(range(table.width), sample.text())
    values = np.full((table.width, len(rows)), np.nan)
    values[numeric] = threat.numbers(sample, numeric).T
    values[~np.isfinite(values)] = np.nan
    varied = [j for j in numeric.tolist() if _n_values(values[j]) > 1]
    frozen = [
        j
        for j in varied[::-1]
        if j in threat.unlisted and _n_values(values[j]) >= _MIN_VALUES
    ]
    moving = [j for j in varied if j in threat.movable]
    if not (frozen and moving):
        return
    # A derived column that is listed, and frozen on purpose, would give its own sources.
    varied = [j for j in varied if j in threat.unlisted or j in moving]
    formulas = [("{a}", a, a) for a in moving]
    if len(moving) * len(varied) <= _MAX_PAIRS:
        formulas += [f for f in product(_FORMS, moving, varied) if f[1] != f[2]]
    with np.errstate(all="ignore"):
        made = np.array(
            [_FORMS.get(form, np.fmax)(values[a], values[b]) for form, a, b in formulas]
        )
        made[~np.isfinite(made)] = np.nan
        used = set()
        for j in frozen:
            for index in (
                np.flatnonzero(_gives(made, values[j])) if j not in used else ()
            ):
                form, a, b = formulas[index]
                if b != j and (a == b or not _gives(values[[b]], values[j])[0]):
                    label = threat.columns.label
                    yield j, form.format(a=repr(label(a)), b=repr(label(b)))
                    used.add(b)
                    break


def _n_values(column: np.ndarray) -> int:
    return len(np.unique(column[column == column]))


def _gives(made: np.ndarray, column: np.ndarray) -> np.ndarray:
    """Return which lines of `made` give `column`, by a factor and an offset."""
    known = column[column == column]
    slack = 3e-7 * abs(known).max()
    for decimals in range(7):
        if np.allclose(known.round(decimals), known, rtol=2e-7, atol=0):
            # Rounding explains little of a column that has few values to begin with.
            slack += min(10.0**-decimals, np.ptp(np.quantile(known, [0.1, 0.9])) / 20)
            break
    is_both = (made == made) & (column == column)
    count = is_both.sum(axis=1, keepdims=True)
    x, y = (np.where(is_both, part, 0) for part in (made, column))
    x, y = (
        (part - part.sum(axis=1, keepdims=True) / count) * is_both for part in (x, y)
    )
    slope = (x * y).sum(axis=1, keepdims=True) / (x * x).sum(axis=1, keepdims=True)
    is_near = (abs(y - slope * x) <= slack).all(axis=1)
    gives = is_near & (count[:, 0] >= _MIN_ROWS) & (np.ptp(y, axis=1) > 10 * slack)
    # Where a quotient is defined, both may be 0 in all rows but one.
    gives[gives] = [_n_values(column[rows]) >= _MIN_VALUES for rows in is_both[gives]]
    return gives
