"""Rows that are computed a block at a time, and statistics of their columns."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import gen_batches

from ..data._matrices import BLOCK_SIZE, Matrix, dense


@dataclass(frozen=True)
class LazyRows:
    """A matrix whose rows `compute` makes from their positions, when they are read."""

    compute: Callable[[np.ndarray], np.ndarray]
    shape: tuple[int, int]
    source_width: int

    def __getitem__(self, rows: Any) -> np.ndarray:
        if isinstance(rows, slice):
            rows = np.arange(*rows.indices(self.shape[0]))
        result = np.empty((len(rows), self.shape[1]))
        for span in batches(len(rows), max(self.shape[1], self.source_width)):
            result[span] = self.compute(rows[span])
        return result

    def held_if_small(self) -> Matrix:
        """Return an array if that takes no more than a few blocks."""
        return self[:] if self.shape[0] * self.shape[1] <= 2 * BLOCK_SIZE else self


def batches(count: int, size: int) -> Iterator[slice]:
    """Split `count` things of `size` values each into blocks of bounded size."""
    return gen_batches(count, max(1, BLOCK_SIZE // size))


def blocks_at(rows: Matrix, positions: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the rows at `positions`, in dense blocks."""
    for span in batches(len(positions), rows.shape[1]):
        yield dense(rows[positions[span]])


class ColumnStats(NamedTuple):
    """Each column's extremes, mean and standard deviation; NaN if it has no value."""

    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    std: np.ndarray

    @classmethod
    def of(cls, blocks: Iterable[np.ndarray]) -> "ColumnStats":
        """Read dense blocks once, and skip their missing values."""
        low = high = np.array(np.nan)
        count = mean = squares = np.array(0.0)
        for block in blocks:
            low = np.fmin(low, np.fmin.reduce(block))
            high = np.fmax(high, np.fmax.reduce(block))
            is_known = block == block
            added = is_known.sum(axis=0)
            own_mean = block.sum(axis=0, where=is_known) / np.maximum(added, 1)
            own_squares = np.square(block - own_mean).sum(axis=0, where=is_known)
            # The update of Chan, Golub and LeVeque: a large mean costs no digits.
            share, step = added / np.maximum(count + added, 1), own_mean - mean
            squares = squares + own_squares + step**2 * count * share
            count, mean = count + added, mean + step * share
        std = np.sqrt(squares / np.maximum(count, 1)) * np.sign(high - low)
        return cls(low, high, np.where(count, mean, np.nan), std)

    def are_close(self, guesses: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """Compare to 1% of each column's deviation. A constant is known to all."""
        return (np.abs(guesses - truth) <= 0.01 * self.std) | (self.std == 0)
