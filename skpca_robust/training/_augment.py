"""Run the user's augmentation on raw rows, and take them through the steps."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..convert._parse import Step, transform
from ..data._frames import renumbered
from ..data._matrices import check_rows
from ..data._rows import Rows
from ._units import Units

Augment = Callable[[Any, np.random.Generator], Any]


@dataclass(frozen=True)
class Augmentation:
    """All raw rows, and the fitted steps between them and the network."""

    augment: Augment
    table: Rows
    steps: list[Step]
    units: Units

    def __call__(
        self, rows: np.ndarray, rng: np.random.Generator
    ) -> tuple[Rows, np.ndarray]:
        """Return new raw rows in place of these, and their features."""
        given = self.table.take(rows)
        # Numbered from 0, a pandas frame lines up with any series that is made for it.
        data = given.copy() if (own := renumbered(given.data)) is None else own
        shape, names = data.shape, given.columns.names
        result = self.augment(data, rng)
        if getattr(result, "shape", None) != shape:
            raise ValueError(
                f"augment must return rows like those it gets, of shape {shape}, but "
                f"gave {getattr(result, 'shape', type(result).__name__)}."
            )
        table = Rows.of(result)
        if table.columns.names != names or renumbered(result) is not None:
            raise ValueError(
                f"augment must return a {type(data).__name__} with the same columns and "
                "rows, in the same order, since the labels stay as they are."
            )
        try:
            features = check_rows(transform(self.steps, table).data)
        except ValueError as error:
            raise ValueError(
                f"augment gave rows that the pipeline cannot take: {error}"
            ) from error
        return table, self.units(features)
