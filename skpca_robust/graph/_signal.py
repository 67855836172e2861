"""The columns between two steps, and how they depend on the mutable raw columns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import matmul
from typing import Self

import numpy as np
from scipy import sparse

from ..data._rows import Rows
from ._affine import chain, compose
from ._ops import Factor

# What is known of each column:
# mover: a mutable raw column that it depends on, or -1.
# is_pure: whether it depends on no other column, or is a formula's result.
# is_raw: whether it is a copy of that column.
# is_filled: whether an imputer has looked in it for its marker of missing values.
# value: if it is pure and moves by numbers, the index of its value in the `Recorder`.
_FLAGS = [(flag, bool) for flag in ("is_pure", "is_raw", "is_filled")]
TAG = np.dtype([("mover", int), *_FLAGS, ("value", int)])
FIXED = np.array((-1, False, False, False, -1), TAG)


@dataclass(frozen=True)
class Signal:
    """Some rows at one point of a pipeline.

    The columns change by ``change[:, paths] @ factors[0] @ factors[1] ...``, where
    `change` is that of the raw movable columns and of functions of them.
    `error` bounds the rounding in each entry so far. `size` bounds the entries of
    columns that are not pure, however their terms cancel. So does `growth`, for a change of
    1 in each path; only formulas ask for it.
    """

    table: Rows
    tags: np.ndarray
    paths: np.ndarray
    factors: tuple[Factor, ...]
    size: np.ndarray
    error: np.ndarray
    growth: Callable[[], Factor]

    @classmethod
    def start(cls, table: Rows, tags: np.ndarray, error: np.ndarray) -> Self:
        """Return columns in which each that has a value is a path of its own."""
        moving = np.flatnonzero(tags["value"] >= 0)
        matrix = selector(moving, len(tags)).T.tocsr()
        paths, size = tags["value"][moving], np.zeros(error.shape)
        return cls(table, tags, paths, (matrix,), size, error, lambda: matrix)

    @classmethod
    def side_by_side(cls, table: Rows, parts: Sequence[Self]) -> Self:
        """Join the outputs of branches."""
        blocks = [sparse.csr_array(reduce(matmul, part.factors)) for part in parts]
        growths = [part.growth for part in parts]
        return cls(
            table,
            np.concatenate([part.tags for part in parts]),
            np.concatenate([part.paths for part in parts]),
            (sparse.csr_array(sparse.block_diag(blocks)),),
            np.hstack([part.size for part in parts]),
            np.hstack([part.error for part in parts]),
            lambda: sparse.block_diag([sparse.csr_array(each()) for each in growths]),
        )

    @property
    def is_mutable(self) -> np.ndarray:
        """Which columns the attacker can change."""
        return self.tags["mover"] >= 0

    @property
    def moves(self) -> np.ndarray:
        """Which columns a movable number reaches."""
        return (self.tags["value"] >= 0) | (_sums(self.growth(), 0) > 0)

    def grown(self, factors: Sequence[Factor]) -> Callable[[], Factor]:
        """Return its `growth` behind these factors."""
        before = self.growth
        return lambda: chain(before(), [abs(factor) for factor in factors])

    def restarted(
        self, columns: np.ndarray, tags: np.ndarray, error: np.ndarray
    ) -> Self:
        """Return it with other columns in the place of some, each a path of its own."""
        inputs = np.arange(len(self.tags))
        inputs[columns] = len(inputs) + np.arange(len(columns))
        both = self.side_by_side(
            self.table, [self, self.start(self.table, tags, error)]
        )
        return both.select(self.table, inputs)

    def select(self, table: Rows, inputs: np.ndarray) -> Self:
        """Return the columns at `inputs`, now held in `table`; -1 is a fixed column."""
        is_copy, picks = inputs >= 0, (selector(inputs, len(self.tags)),)
        return replace(
            self,
            table=table,
            tags=np.where(is_copy, self.tags[inputs], FIXED),
            factors=compose(self.factors, picks),
            growth=self.grown(picks),
            size=self.size[:, inputs] * is_copy,
            error=self.error[:, inputs] * is_copy,
        )

    def merged(self) -> tuple[np.ndarray, tuple[Factor, ...]]:
        """Return the paths that reach a column, each once, and their factors."""
        paths, merge = self._merge(_sums(abs(self.factors[0]), 1) != 0)
        return paths, compose((merge,), self.factors)

    def terms(
        self, columns: np.ndarray
    ) -> tuple[np.ndarray, tuple[Factor, ...], Factor]:
        """Do so for some columns, with any path that cancels out, and with their growth."""
        part = self.select(self.table, columns)
        growth = sparse.csr_array(part.growth())
        paths, merge = self._merge(_sums(growth, 1) != 0)
        return paths, compose((merge,), part.factors), merge @ growth

    def _merge(self, is_used: np.ndarray) -> tuple[np.ndarray, Factor]:
        paths = np.unique(self.paths[is_used])
        rank = np.where(is_used, np.searchsorted(paths, self.paths), -1)
        return paths, selector(rank, len(paths))


def _sums(matrix: Factor, axis: int) -> np.ndarray:
    return np.asarray(matrix.sum(axis=axis)).ravel()


def selector(inputs: np.ndarray, n_inputs: int) -> sparse.csr_array:
    """Return the matrix whose output j is input ``inputs[j]``, or 0 at -1."""
    outputs = np.flatnonzero(inputs >= 0)
    entries = np.ones(len(outputs)), (inputs[outputs], outputs)
    return sparse.csr_array(entries, shape=(n_inputs, len(inputs)))
