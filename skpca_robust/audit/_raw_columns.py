"""A user's table as a matrix of numbers, and such a matrix as a table again."""

from collections import Counter
from numbers import Real
from typing import Any

import numpy as np

from ..data._frames import Edit, edited, like
from ..data._matrices import Matrix, dense, row_blocks, sample_rows
from ..data._rows import Rows
from ..data._text import lookalikes
from ._blockwise import ColumnStats, LazyRows
from ._release import Release, Sample

N_EXAMPLES = 500
_COMMON = 0.02


class RawColumns:
    """The members' own columns. Text becomes codes, commonest first.

    A missing value is NaN. `typical` is a row of values that occur, and `examples` are
    the positions of some rows that stand for all.
    """

    def __init__(self, release: Release, members: Sample) -> None:
        self.table, self.has_steps = members.table, bool(release.transformers)
        self.columns = self.table.columns
        self.codes: dict[int, dict[Any, int]] = {}
        for j in self.table.text(strict=True) if self.has_steps else ():
            counts = Counter(v for v in self.table.column(j) if v is not None)
            self.codes[j] = {v: i for i, (v, _) in enumerate(counts.most_common())}
        self.values = self.read(members)
        self.stats = ColumnStats.of(block for _, block in row_blocks(self.values))
        self.examples = sample_rows(len(self.table), N_EXAMPLES, 0)
        ordered = np.sort(dense(self.values[self.examples]), axis=0)
        middle = (ordered == ordered).sum(axis=0, keepdims=True) // 2
        medians = np.take_along_axis(ordered, middle, axis=0)[0]
        self.typical = np.fmax(medians, self.stats.low)

    def read(self, sample: Sample) -> Matrix:
        """Return the values of any rows; text that no member has gets the code -1."""
        if not self.has_steps:
            return sample.inputs
        check_same_columns(sample.table, self.table)
        numeric = [j for j in range(self.table.width) if j not in self.codes]

        def compute(rows: np.ndarray) -> np.ndarray:
            part = sample.table.take(rows)
            values = np.empty((len(part), part.width))
            values[:, numeric] = part.numbers(numeric)
            for j, codes in self.codes.items():
                entries = part.column(j)
                values[:, j] = [
                    np.nan if v is None else codes.get(v, -1) for v in entries
                ]
            return values

        shape = len(sample.table), self.table.width
        return LazyRows(compute, shape, shape[1]).held_if_small()

    def filled(self, rows: Any) -> np.ndarray:
        """Return the members' values at `rows`, with a typical one for each missing."""
        values = dense(self.values[rows])
        return np.where(np.isnan(values), np.nan_to_num(self.typical), values)

    def write(self, values: np.ndarray) -> Rows:
        """Return the same kind of table as the members'."""
        if not self.codes:
            return Rows(like(self.table.data, values))
        table = self.table.take(np.zeros(len(values), dtype=int))
        rows, edits = np.arange(len(values)), {}
        for j, column in enumerate(values.T):
            if j in self.codes:
                entries = np.fromiter([*self.codes[j], np.nan], object)
                column = entries[np.nan_to_num(column, nan=-1).astype(int)]
            edits[j] = Edit(rows, column, column.dtype)
        if table.is_frame:
            return Rows(edited(table.data, edits))
        return Rows(np.column_stack([edit.values for edit in edits.values()]))

    def report(self, values: np.ndarray, rows: np.ndarray) -> Any:
        """Return guesses at the members `rows`: an array, or a table if there is text."""
        if not self.codes:
            return values
        data = self.write(values).data
        if hasattr(data, "iloc"):
            data.index = self.table.data.index[rows]
        return data

    def labels(self, positions: Any) -> list[Any]:
        """Return what the user calls these columns."""
        return [self.columns.label(j) for j in positions]


def check_same_columns(first: Rows, second: Rows) -> None:
    """Refuse tables that a ColumnTransformer takes alike, but that do not line up."""
    names = [table.columns.names for table in (first, second)]
    if first.width != second.width or (all(names) and names[0] != names[1]):
        raise ValueError(
            "Members and non-members must have the same columns, in the same order, but "
            f"have {names[0][:8] or first.width} and {names[1][:8] or second.width}."
        )


def check_same_spelling(members: Rows, others: Rows) -> None:
    """Refuse categories that differ in case or type: that alone would tell the groups."""
    if members.width != others.width:
        return
    for j in members.text(strict=True):
        label = members.columns.label(j)
        k = others.columns.names.index(label) if label in others.columns.names else j
        ours, theirs = (
            {value for value in column if isinstance(value, str | Real)}
            for column in (members.column(j), others.column(k))
        )
        # Free text may differ by chance, but not in a category that many rows have.
        for value, own in lookalikes(theirs, ours):
            if (others.column(k) == value).mean() > _COMMON:
                raise ValueError(
                    f"In column {label!r}, the non-members have {value!r} where the "
                    f"members have {own!r}, which would pass for a leak. Spell them alike."
                )
