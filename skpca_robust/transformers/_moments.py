"""The sums from which an exact PCA follows."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from ..data._matrices import Matrix, dense
from ._spectrum import gram_matrix


@dataclass(frozen=True)
class Moments:
    """The count, the sum and the upper Gram triangle of rows less `shift`."""

    n_rows: int
    total: np.ndarray
    gram: np.ndarray
    shift: np.ndarray

    @classmethod
    def of(cls, blocks: Iterable[np.ndarray], shift: np.ndarray) -> "Moments":
        """Sum dense blocks of rows, in one pass."""
        n_rows, total = 0, np.zeros(len(shift))

        def shifted() -> Iterator[np.ndarray]:
            nonlocal n_rows, total
            for block in blocks:
                block = block - shift if shift.any() else block
                n_rows, total = n_rows + len(block), total + block.sum(axis=0)
                yield block

        with np.errstate(invalid="ignore", over="ignore"):
            gram = gram_matrix(shifted(), len(shift))
        return cls(n_rows, total, gram, shift)

    def __add__(self, other: "Moments") -> "Moments":
        n_rows = self.n_rows + other.n_rows
        return Moments(
            n_rows, self.total + other.total, self.gram + other.gram, self.shift
        )

    def scatter(self, center: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return the Gram triangle about the mean, or about 0, and that point."""
        if not (center or self.shift.any()):
            return self.gram, np.zeros_like(self.shift)
        mean = self.shift + self.total / self.n_rows
        scatter = self.gram - np.outer(self.total, self.total / self.n_rows)
        if center:
            return scatter, mean
        return scatter + np.outer(mean, mean * self.n_rows), np.zeros_like(mean)


def large_offset(rows: Matrix) -> np.ndarray:
    """Return a point near the mean where sums about 0 would lose digits, else 0."""
    sample = dense(rows[:256])
    with np.errstate(invalid="ignore", over="ignore"):
        # A value of the column itself leaves exact zeros if the column is constant.
        is_far = np.abs(sample.mean(axis=0)) > 10 * sample.std(axis=0)
        return np.where(is_far, np.quantile(sample, 0.5, axis=0, method="lower"), 0)
