"""Test whether a row's answer turns on its batch, where no list can say so."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from ..data._frames import first_missing, plain_cells
from ..data._rows import Rows
from ._graph import Graph
from ._ops import Lookup, Op, Opaque, run, walk
from ._source import Source
from ._trees import Trees

_N_ROWS, _N_ALONE = 32, 8
_TOLERANCE, _DOUBLE_TOLERANCE = 1e-4, 1e-10


def mixes_rows(steps: Sequence[Op], table: Rows) -> list[Opaque]:
    """Return an op that says so, if a row's features depend on the rows beside it."""
    unlisted = [op for op in walk(steps) if isinstance(op, Opaque) and op.is_unlisted]
    if not unlisted:
        return _respells_missing_text(steps, table)
    # Filling from the batch shows only in rows with missing values.
    alone = list(dict.fromkeys([*first_missing(table.data), 0, len(table) - 1]))[
        :_N_ALONE
    ]
    sample = table.take(np.r_[alone, : min(len(table), _N_ROWS)])
    together = run(steps, sample)
    for i in range(len(alone)):
        if not _is_alike(steps, sample.take(np.array([i, i])), together, i):
            reason = (
                f"The output for a row changes with the rows beside it, perhaps in "
                f"{unlisted[0].source}. Have each step learn its statistics in fit."
            )
            return [Opaque.inexact(reason)]
    return []


def _respells_missing_text(steps: Sequence[Op], table: Rows) -> list[Opaque]:
    """Between steps, pandas makes NaN of a None, but not in a column of nothing else."""
    text = np.flatnonzero(table.dtypes == "O")
    if not (len(text) and any(isinstance(op, Lookup) for op in walk(steps))):
        return []
    rows = list(dict.fromkeys(first_missing(table.select(text).data)))[:_N_ALONE]
    others = np.arange(min(len(table), _N_ROWS))
    if len(rows) > 1:
        # One row with all their gaps is quicker, unless the steps refuse one of those.
        with suppress(ValueError, TypeError):
            batch = _gather_gaps(table.take(np.r_[rows, others]), text)
            if _are_alike(run(steps, batch.take(others[:1])), run(steps, batch), 0):
                return []
    for row in rows:
        together = run(steps, table.take(np.r_[row, others]))
        with suppress(ValueError, TypeError):  # A row that is refused has no class.
            if not _are_alike(run(steps, table.take(np.array([row]))), together, 0):
                reason = (
                    "A row with missing text gets other features alone than in a batch, "
                    "since pandas spells None otherwise there. Fill such text in "
                    "beforehand, or give the imputer missing_values=None."
                )
                return [Opaque.inexact(reason)]
    return []


def _gather_gaps(table: Rows, text: np.ndarray) -> Rows:
    """Copy each column's first missing value, as it is spelled, to the first row."""
    data, gaps = table.data, {}
    for j in text.tolist():
        if len(at := np.flatnonzero(np.equal(table.column(j), np.array(None)))):
            cells = plain_cells(data, j) if table.is_frame else data[:, j]
            gaps[j] = np.zeros(1, int), np.array([cells[at[0]]], object)
    return table.with_categories(gaps)


def mixes_answers(
    scores: Callable[[Rows], np.ndarray], step: Source, table: Rows
) -> list[Opaque]:
    """Do so for a classifier that is not listed, by its own `scores`."""
    rows = np.arange(min(len(table), _N_ROWS))
    together = scores(table.take(rows))
    for i in rows[:_N_ALONE]:
        alone = scores(table.take(np.array([i, i])))[0]
        if not np.allclose(alone, together[i], _TOLERANCE, _TOLERANCE, equal_nan=True):
            reason = (
                f"The answer of {step} for a row changes with the rows beside it, or from "
                "call to call. Have it learn its statistics in fit, and draw nothing."
            )
            return [Opaque.inexact(reason)]
    return []


def may_round_over(graph: Graph, table: Rows, labels: np.ndarray) -> np.ndarray:
    """Return which rows are so near another class that another batch may give it.

    A product of matrices adds in an order that turns on their sizes. Trees do not.
    """
    if any(isinstance(op, Trees) for op in graph.classifier):
        return np.zeros(len(table), bool)
    is_double = graph.decision.dtype == np.float64 and not {"e", "f"} & {*table.dtypes}
    tolerance = _DOUBLE_TOLERANCE if is_double else _TOLERANCE
    return ~(graph.original.leads(table, labels) > tolerance)


def _is_alike(steps: Sequence[Op], copies: Rows, together: Rows, row: int) -> bool:
    try:
        return _are_alike(run(steps, copies), together, row)
    except (ValueError, TypeError, LookupError):
        return False


def _are_alike(alone: Rows, together: Rows, row: int) -> bool:
    if alone.width != together.width:
        return False
    size = np.nan_to_num(abs(together.floats)).max(axis=0)
    is_near = np.isclose(
        alone.floats[0], together.floats[row], 0, _TOLERANCE * size, equal_nan=True
    )
    text = (alone.column(j)[0] == together.column(j)[row] for j in together.text())
    return bool(is_near.all()) and all(text)
