"""The columns between two steps, and how they depend on the mutable raw columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import matmul
from typing import Self

import numpy as np
from scipy import sparse

from ..data._rows import Rows
from ._affine import compose
from ._ops import Factor

# What is known of each column:
# mover: a mutable raw column that it depends on, or -1.
# is_pure: whether it depends on no other column. is_raw: whether it is a copy of it.
# is_filled: whether an imputer has looked in it for its marker of missing values.
# value: if it is pure and moves by numbers, the index of its value in `MonotonePaths`.
_FLAGS = [(flag, bool) for flag in ("is_pure", "is_raw", "is_filled")]
TAG = np.dtype([("mover", int), *_FLAGS, ("value", int)])
FIXED = np.array((-1, False, False, False, -1), TAG)


@dataclass(frozen=True)
class Signal:
    """Some rows at one point of a pipeline.

    The columns change by ``change[:, paths] @ factors[0] @ factors[1] ...``, where
    `change` is that of the raw movable columns and of increasing functions of them.
    `error` bounds the rounding in each entry so far. `size` bounds the entries of
    columns that are not pure, however their terms cancel.
    """

    table: Rows
    tags: np.ndarray
    paths: np.ndarray
    factors: tuple[Factor, ...]
    size: np.ndarray
    error: np.ndarray

    @classmethod
    def start(cls, table: Rows, tags: np.ndarray, error: np.ndarray) -> Self:
        """Return columns in which each that has a value is a path of its own."""
        moving = np.flatnonzero(tags["value"] >= 0)
        matrix = selector(moving, len(tags)).T.tocsr()
        return cls(
            table, tags, tags["value"][moving], (matrix,), np.zeros(error.shape), error
        )

    @classmethod
    def side_by_side(cls, table: Rows, parts: Sequence[Self]) -> Self:
        """Join the outputs of branches."""
        blocks = [sparse.csr_array(reduce(matmul, part.factors)) for part in parts]
        return cls(
            table,
            np.concatenate([part.tags for part in parts]),
            np.concatenate([part.paths for part in parts]),
            (sparse.csr_array(sparse.block_diag(blocks)),),
            np.hstack([part.size for part in parts]),
            np.hstack([part.error for part in parts]),
        )

    @property
    def is_mutable(self) -> np.ndarray:
        """Which columns the attacker can change."""
        return self.tags["mover"] >= 0

    def select(self, table: Rows, inputs: np.ndarray) -> Self:
        """Return the columns at `inputs`, now held in `table`; -1 is a fixed column."""
        is_copy = inputs >= 0
        return replace(
            self,
            table=table,
            tags=np.where(is_copy, self.tags[inputs], FIXED),
            factors=compose(self.factors, (selector(inputs, len(self.tags)),)),
            size=self.size[:, inputs] * is_copy,
            error=self.error[:, inputs] * is_copy,
        )

    def merged(self) -> tuple[np.ndarray, tuple[Factor, ...]]:
        """Return the paths that reach a column, each once, and their factors."""
        is_used = np.asarray(abs(self.factors[0]).sum(axis=1)).ravel() != 0
        paths = np.unique(self.paths[is_used])
        rank = np.where(is_used, np.searchsorted(paths, self.paths), -1)
        return paths, compose((selector(rank, len(paths)),), self.factors)


def selector(inputs: np.ndarray, n_inputs: int) -> sparse.csr_array:
    """Return the matrix whose output j is input ``inputs[j]``, or 0 at -1."""
    outputs = np.flatnonzero(inputs >= 0)
    entries = np.ones(len(outputs)), (inputs[outputs], outputs)
    return sparse.csr_array(entries, shape=(n_inputs, len(inputs)))
