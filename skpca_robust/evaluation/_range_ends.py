"""What is known so far of one end of some rows' ranges."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ._adversarials import Adversarials


@dataclass
class End:
    """The lower end, whose `way` is -1, or the upper. All is times `way`, so it rises.

    Attributes
    ----------
    score, reached, found
        The model's number for each row as it is, its best so far, and where that was.
    record, error
        Our margin there, and its rounding. They say what is worth more work, and no proof
        rests on them.
    ceiling, needed
        The bound on all that has been looked at, and what would meet it but for rounding.
    """

    way: int
    is_wanted: np.ndarray
    score: np.ndarray
    reached: np.ndarray
    found: Adversarials
    record: np.ndarray
    ceiling: np.ndarray
    needed: np.ndarray
    error: np.ndarray

    @classmethod
    def of(
        cls, way: int, is_wanted: np.ndarray, score: np.ndarray, found: Adversarials
    ) -> Self:
        """Start from the rows as they are."""
        record, ceiling, needed = np.full((3, len(score)), -np.inf)
        own, errors = way * score, np.zeros(len(score))
        return cls(
            way, is_wanted, own, own.copy(), found, record, ceiling, needed, errors
        )

    def offer(
        self,
        rows: np.ndarray,
        numbers: np.ndarray,
        swaps: np.ndarray,
        values: np.ndarray | None = None,
    ) -> None:
        """Keep the best of these points for each row, if it is better. Rows may repeat."""
        better = np.flatnonzero(self.is_wanted[rows] & (numbers > self.reached[rows]))
        better = better[np.argsort(-numbers[better], kind="stable")]
        moved = None if values is None else values[better]
        self.found.add(rows[better], swaps[better], moved)
        np.maximum.at(self.reached, rows[better], numbers[better])

    def cover(self, rows: np.ndarray, ceilings: np.ndarray, needed: np.ndarray) -> None:
        """Take in the bounds on some more of the threat."""
        np.maximum.at(
            self.ceiling, rows, np.where(np.isnan(ceilings), np.inf, ceilings)
        )
        np.maximum.at(self.needed, rows, np.where(np.isnan(needed), np.inf, needed))
