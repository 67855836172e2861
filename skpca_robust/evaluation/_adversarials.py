"""The adversarial examples found so far, and the table that they stand for."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..data._matrices import check_rows, float_dtype
from ..data._rows import Rows
from ..graph._preprocessing import Preprocessing
from ..graph._swaps import KEEP


@dataclass
class Adversarials:
    """For each fooled row, its movable values (NaN where unchanged) and its swap."""

    is_fooled: np.ndarray
    values: np.ndarray
    swaps: np.ndarray

    @classmethod
    def none(cls, n_rows: int, steps: Preprocessing) -> Self:
        """Return a record with no adversarial example yet."""
        return cls(
            np.zeros(n_rows, dtype=bool),
            np.full((n_rows, len(steps.threat.movable)), np.nan),
            np.full((n_rows, len(steps.swaps.groups)), KEEP),
        )

    def add(self, rows: np.ndarray, swaps: np.ndarray, values: Any = None) -> None:
        """Record these examples; of a row that repeats, the first."""
        rows, first = np.unique(rows, return_index=True)
        self.is_fooled[rows], self.swaps[rows] = True, swaps[first]
        self.values[rows] = np.nan if values is None else values[first]

    def update(
        self, rows: Any, other: "Adversarials", chosen: Any = slice(None)
    ) -> None:
        """Overwrite `rows` with the `chosen` rows of `other`."""
        for name, values in vars(self).items():
            values[rows] = getattr(other, name)[chosen]

    def applied(
        self, table: Rows, rows: np.ndarray, steps: Preprocessing, as_array: bool
    ) -> Any:
        """Return `rows` of `table` with each example in place: like it, or as floats."""
        threat = steps.threat
        moved = steps.swaps.apply(table.take(rows), self.swaps)
        moved = moved.with_numbers(threat.movable, self.values, threat.is_integer)
        if not as_array or moved.text():
            return moved.data
        dtype = float_dtype(check_rows(table.take(rows[:1]).data, finite=False))
        return moved.numbers().astype(dtype, copy=False)
