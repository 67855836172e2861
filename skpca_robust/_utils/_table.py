"""A user's table, which may hold text and gaps, and edited copies of it."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.utils import gen_batches

from . import _frames
from ._columns import Columns
from ._rows import BLOCK_SIZE, check_rows, dense, float_dtype, is_polars, text_columns

Positions = np.ndarray | Sequence[int]


class Table:
    """An array, a sparse matrix, or a pandas or polars frame. It is never changed."""

    def __init__(self, data: Any) -> None:
        self.is_frame = hasattr(data, "iloc") or is_polars(data)
        if sparse.issparse(data):
            data = data.tocsr()
        elif not self.is_frame:
            data = np.asarray(data)
        self.data = data

    @classmethod
    def of(cls, X: Any) -> Self:
        """Validate the shape of a user's `X`, without copying an array or a frame."""
        if is_polars(X) and hasattr(X, "collect"):
            raise TypeError(
                "X is a LazyFrame, which has no rows yet. Pass X.collect()."
            )
        if hasattr(X, "columns") and len(X) and X.shape[1]:
            return cls(X)
        if not hasattr(X, "columns") and text_columns(X):
            return cls(np.asarray(X, dtype=object))
        return cls(check_rows(X, finite=False))

    def __len__(self) -> int:
        return self.data.shape[0]

    @property
    def width(self) -> int:
        """The number of columns."""
        return self.data.shape[1]

    @property
    def columns(self) -> Columns:
        """The columns, with their names if they have any."""
        return Columns(self.width, self.data.columns if self.is_frame else ())

    def copy(self) -> Any:
        """Return the data for a step, which may overwrite what it is given."""
        return self.data.clone() if is_polars(self.data) else self.data.copy()

    def take(self, rows: np.ndarray) -> Self:
        """Return some rows, by position. A matrix of numbers comes dense, as floats."""
        if self.is_frame:
            return type(self)(getattr(self.data, "iloc", self.data)[rows])
        part = self.data[rows]
        return type(self)(
            part if part.dtype == object else dense(part, float_dtype(part))
        )

    def blocks(
        self, rows: np.ndarray | None = None
    ) -> Iterator[tuple[np.ndarray, Self]]:
        """Yield the positions and the contents of all rows, or of some, in blocks."""
        rows = np.arange(len(self)) if rows is None else rows
        for span in gen_batches(len(rows), max(1, BLOCK_SIZE // self.width)):
            yield rows[span], self.take(rows[span])

    def select(self, positions: Positions) -> Self:
        """Return some columns."""
        return type(self)(
            getattr(self.data, "iloc", self.data)[:, [*map(int, positions)]]
        )

    def column(self, position: int) -> np.ndarray:
        """Return one column as Python objects, with None for each gap."""
        if self.is_frame:
            values = _frames.column(self.data, position)
        else:
            part = self.data[:, [position]]
            values = (part.toarray() if sparse.issparse(part) else part)[:, 0].tolist()
        clean = (None if value != value else value for value in values)
        return np.fromiter(clean, object, len(self))

    def numbers(self, positions: Positions | None = None) -> np.ndarray:
        """Return a float64 copy of some columns, or of all, with NaN for each gap."""
        is_whole = positions is None or np.array_equal(positions, np.arange(self.width))
        part = self if positions is None or is_whole else self.select(positions)
        if not part.width:
            return np.empty((len(self), 0))
        if part._holds_numbers().all():
            values = _frames.numbers(part.data) if self.is_frame else part.data
            if sparse.issparse(values):
                return dense(values)
            return np.array(values, dtype=np.float64, order="C")
        return np.column_stack(
            [part.column(j).astype(np.float64) for j in range(part.width)]
        )

    def text(self, positions: Positions) -> np.ndarray:
        """Return those of `positions` whose columns cannot be read as numbers."""
        positions = np.asarray(positions, dtype=int)
        unsure = positions[~self._holds_numbers()[positions]]
        return np.array([j for j in unsure if not self._converts(j)], dtype=int)

    def is_single(self, positions: Positions) -> np.ndarray:
        """Return which of these columns are stored as float32."""
        if self.is_frame:
            return np.array(_frames.is_single(self.data))[positions]
        return np.full(len(positions), self.data.dtype == np.float32)

    def with_numbers(
        self, positions: Positions, values: np.ndarray, is_whole: Any = False
    ) -> Self:
        """Return a copy with new values in some columns; NaN leaves an entry as it is.

        A frame's column of integers becomes float, unless `is_whole` marks it.
        """
        is_whole = np.broadcast_to(is_whole, len(positions))
        if self.is_frame:
            edit = _frames.with_numbers(self.data, positions, values, is_whole)
            return type(self)(edit)
        data, is_new = self.take(np.arange(len(self))).data, ~np.isnan(values)
        if np.array_equal(positions, np.arange(self.width)):
            np.copyto(data, values, where=is_new)
        else:
            data[:, positions] = np.where(is_new, values, data[:, positions])
        return type(self)(data)

    def with_categories(
        self, position: int, rows: np.ndarray, values: np.ndarray
    ) -> Self:
        """Return a copy in which one column holds `values` at `rows`."""
        if self.is_frame:
            edit = _frames.with_categories(self.data, position, rows, values)
            return type(self)(edit)
        data = self.take(np.arange(len(self))).data
        data[rows, position] = values
        return type(self)(data)

    def _holds_numbers(self) -> np.ndarray:
        if self.is_frame:
            return np.array(_frames.holds_numbers(self.data), dtype=bool)
        return np.full(self.width, self.data.dtype.kind in "biuf")

    def _converts(self, position: int) -> bool:
        try:
            self.column(position).astype(np.float64)
        except (TypeError, ValueError):
            return False
        return True
