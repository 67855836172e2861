"""The record of broken rows, and the adversarial rows that it stands for."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..data._matrices import check_rows, float_dtype
from ..data._rows import Rows
from ..graph._preprocessing import Preprocessing
from ..graph._swaps import KEEP


@dataclass
class Breaks:
    """For each broken row, its movable values (NaN where unchanged) and its swap."""

    broken: np.ndarray
    values: np.ndarray
    swaps: np.ndarray

    @classmethod
    def none(cls, n_rows: int, reading: Preprocessing) -> Self:
        """Return a record in which no row is broken yet."""
        return cls(
            np.zeros(n_rows, dtype=bool),
            np.full((n_rows, len(reading.threat.movable)), np.nan),
            np.full((n_rows, len(reading.swaps.groups)), KEEP),
        )

    def add(self, rows: np.ndarray, swaps: np.ndarray, values: Any = None) -> None:
        """Record these breaks; of a row that repeats, the first."""
        rows, first = np.unique(rows, return_index=True)
        self.broken[rows], self.swaps[rows] = True, swaps[first]
        self.values[rows] = np.nan if values is None else values[first]

    def update(self, rows: Any, other: "Breaks", chosen: Any = slice(None)) -> None:
        """Overwrite `rows` with the `chosen` rows of `other`."""
        for name, values in vars(self).items():
            values[rows] = getattr(other, name)[chosen]

    def applied(
        self, table: Rows, rows: np.ndarray, reading: Preprocessing, as_array: bool
    ) -> Any:
        """Return `rows` of `table` with each break made: like it, or as floats."""
        threat = reading.threat
        moved = reading.swaps.apply(table.take(rows), self.swaps)
        moved = moved.with_numbers(threat.movable, self.values, threat.is_integer)
        if not as_array or moved.text():
            return moved.data
        dtype = float_dtype(check_rows(table.take(rows[:1]).data, finite=False))
        return moved.numbers().astype(dtype, copy=False)
