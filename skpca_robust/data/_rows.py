"""A user's table, which may hold text and missing values, and edited copies of it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from numbers import Number
from operator import attrgetter
from typing import Any, Self

import numpy as np
from narwhals.dependencies import is_into_series
from scipy import sparse
from sklearn.utils import gen_batches

from . import _frames
from ._columns import Columns
from ._frames import Edit
from ._matrices import BLOCK_SIZE, check_rows, dense, float_dtype, text_columns

Positions = np.ndarray | Sequence[int]
_ends = attrgetter("min", "max")


class Rows:
    """An array, a sparse matrix or a data frame. It is never changed.

    Its parts and its copies keep its container and its dtypes, since a model may
    compute otherwise on any others.
    """

    def __init__(self, data: Any) -> None:
        self.is_frame = _frames.is_frame(data := _frames.unbatched(data))
        if sparse.issparse(data):
            data = data.tocsr()
        elif not self.is_frame:
            data = np.asarray(data)
        self.data = data

    @classmethod
    def of(cls, X: Any) -> Self:
        """Validate the shape of a user's `X`, without copying an array or a frame."""
        if _frames.is_frame(X := _frames.unbatched(X)) and all(X.shape):
            return cls(X)
        if (isinstance(X, Mapping) and not sparse.issparse(X)) or is_into_series(X):
            raise ValueError(
                f"Expected a 2-dimensional table of rows, got a {type(X).__name__}. "
                "Reshape your data: one row is frame.iloc[[i]], or pandas.DataFrame([row])."
            )
        if isinstance(X, list) and X and isinstance(X[0], Mapping):
            raise ValueError("X is a list of records. Pass pandas.DataFrame(X).")
        if isinstance(X, np.ndarray) and X.dtype.kind == "M":
            raise ValueError("X is an array of dates. Put them in a data frame.")
        if isinstance(X, list | np.ndarray) and text_columns(X):
            return cls(np.asarray(X, dtype=object))
        rows = check_rows(X, finite=False)
        return cls(X if getattr(X, "dtype", None) == np.dtype(object) else rows)

    def __len__(self) -> int:
        return self.data.shape[0]

    @property
    def width(self) -> int:
        """The number of columns."""
        return self.data.shape[1]

    @property
    def is_sparse(self) -> bool:
        """Whether scikit-learn's steps take it as a sparse matrix."""
        return sparse.issparse(self.data) or _frames.is_sparse(self.data)

    @cached_property
    def columns(self) -> Columns:
        """The columns, with their names if they have any."""
        return Columns(self.width, _frames.names(self.data))

    @cached_property
    def dtypes(self) -> np.ndarray:
        """NumPy's letter for each column's dtype, and "O" for all but numbers."""
        if self.is_frame:
            return np.array([dtype.char for dtype in _frames.dtypes(self.data)], "U1")
        dtype = self.data.dtype
        return np.full(self.width, dtype.char if dtype.kind in "biuf" else "O")

    @property
    def layout(self) -> tuple[Any, ...]:
        """All that converting a model takes from a table, besides its values."""
        names = tuple(self.columns.names)
        return type(self.data), self.is_sparse, names, self.dtypes.tobytes()

    @cached_property
    def floats(self) -> np.ndarray:
        """All columns in float64, NaN for missing values and text. Callers share it."""
        if not (text := self.text()):
            return self.numbers()
        values = np.full(self.data.shape, np.nan)
        rest = np.delete(range(self.width), text)
        values[:, rest] = self.numbers(rest)
        return values

    def copy(self) -> Any:
        """Return the data for a step, which may overwrite what it is given."""
        return _frames.copy(self.data) if self.is_frame else self.data.copy()

    def given_to(self, method: Callable[[Any], Any]) -> Any:
        """Call a model's method on a copy; on a plainer one, if it takes no other."""
        try:
            return method(self.copy())
        except Exception as error:
            # A model that joins branches on the index cannot take repeated rows.
            if (renumbered := _frames.renumbered(self.data)) is not None:
                return method(renumbered)
            is_plain = not self.is_sparse and np.isin(self.dtypes, [*"fd"]).all()
            is_refused = isinstance(error, TypeError | ValueError)
            if is_plain or self.is_frame or "O" in self.dtypes or not is_refused:
                raise
        return method(dense(self.data, float_dtype(self.data)))

    def take(self, rows: np.ndarray) -> Self:
        """Return some rows, by position."""
        data = self.data
        return type(self)(
            _frames.take_rows(data, rows) if self.is_frame else data[rows]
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
        if self._is_all(positions):
            return self
        positions = np.asarray(positions, dtype=int).tolist()
        if self.is_frame:
            return type(self)(_frames.take_columns(self.data, positions))
        return type(self)(self.data[:, positions])

    def column(self, position: int) -> np.ndarray:
        """Return one column as Python objects, with None where a value is missing."""
        if self.is_frame:
            values = _frames.column(self.data, position)
        else:
            part = self.data[:, [position]]
            values = (part.toarray() if sparse.issparse(part) else part)[:, 0].tolist()
        clean = (None if value != value else value for value in values)
        return np.fromiter(clean, object, len(self))

    def numbers(self, positions: Positions | None = None) -> np.ndarray:
        """Return a float64 copy of some columns, or of all, with NaN where missing."""
        if positions is not None and not len(positions):
            return np.empty((len(self), 0))
        part = self if positions is None else self.select(positions)
        if "O" in part.dtypes:
            columns = [part.column(j).astype(np.float64) for j in range(part.width)]
            return np.column_stack(columns)
        if sparse.issparse(part.data):
            return dense(part.data)
        values = _frames.numbers(part.data) if self.is_frame else part.data
        return np.array(values, dtype=np.float64, order="C")

    def matrix(self) -> Any:
        """Return the numbers in float64; a sparse matrix stays one."""
        return (
            self.data.astype(np.float64)
            if sparse.issparse(self.data)
            else self.numbers()
        )

    def text(
        self, positions: Positions | None = None, strict: bool = False
    ) -> list[int]:
        """Return the columns that cannot be read as numbers. If `strict`, nor can "007"."""
        chosen = (
            np.arange(self.width) if positions is None else np.array(positions, int)
        )
        unsure = chosen[self.dtypes[chosen] == "O"].tolist()
        return [j for j in unsure if not _are_numbers(self.column(j), strict)]

    def keys(self, text: list[int]) -> Iterator[int]:
        """Yield a hash of each row, with those columns read as `text`."""
        numeric = [j for j in range(self.width) if j not in text]
        for _, block in self.blocks():
            numbers = block.numbers(numeric)
            # Give one spelling to every NaN, and to -0.0 and 0.0.
            numbers = np.where(np.isnan(numbers), np.nan, numbers + 0.0)
            words = [map(str, block.column(j)) for j in text]
            rows = map(np.ndarray.tobytes, numbers)
            yield from map(hash, zip(rows, *words, strict=True))

    def complaint_of_text(self, positions: Positions | None = None) -> str | None:
        """Name a column that a classifier takes for numbers in a way of its own, if any."""
        for j in self.text(positions):
            return (
                f"The classifier reads column {self.columns.label(j)!r}, which holds no "
                "numbers. Encode it before the classifier: a date, say, as a count of days."
            )
        return None

    def refuse_text(self, positions: Positions | None = None) -> None:
        """Raise that complaint."""
        if complaint := self.complaint_of_text(positions):
            raise ValueError(complaint)

    def with_numbers(
        self, positions: Positions, values: np.ndarray, is_whole: Any = False
    ) -> Self:
        """Return a copy with new values in some columns; NaN leaves an entry as it is.

        A column keeps its dtype if that holds them, and becomes float64 otherwise. So
        does a column of integers, unless `is_whole` marks it.
        """
        is_whole, is_new = np.broadcast_to(is_whole, len(positions)), values == values
        if self.is_frame and not _frames.is_one_matrix(self.data, values):
            edits = {
                j: self._edit(j, np.flatnonzero(rows), new[rows], whole)
                for j, new, rows, whole in zip(
                    positions, values.T, is_new.T, is_whole, strict=True
                )
            }
            return type(self)(_frames.edited(self.data, edits))
        data = self._dense_copy(self._dtype(0, values, bool(is_whole.all())))
        if self._is_all(positions):
            np.copyto(data, values, "unsafe", where=is_new)
        else:
            data[:, positions] = np.where(is_new, values, data[:, positions])
        return self._in_own_container(data)

    def rows_by_dtypes(
        self, positions: Positions, values: np.ndarray
    ) -> list[np.ndarray]:
        """Group the rows by which columns of integers their whole `values` overflow."""
        overflows = np.zeros(values.shape, bool)
        for i, dtype in enumerate(map(np.dtype, self.dtypes[positions])):
            if dtype.kind in "iub":
                low, high = (0, 1) if dtype.kind == "b" else _ends(np.iinfo(dtype))
                overflows[:, i] = (values[:, i] < low) | (values[:, i] > high)
        if not overflows.any():
            return [np.arange(len(values))]
        kinds = np.unique(overflows, axis=0, return_inverse=True)[1].ravel()
        return [np.flatnonzero(kinds == kind) for kind in range(kinds.max() + 1)]

    def with_categories(self, new: Mapping[int, tuple[np.ndarray, np.ndarray]]) -> Self:
        """Return a copy in which, by column, some rows hold some objects."""
        edits = {}
        for j, (rows, values) in new.items():
            if self.dtypes[j] != "O" and _are_numbers(values, strict=True):
                # NumPy would round a mix of integers below and beyond 2**63.
                is_unsigned = all(type(v) is int and 0 <= v < 2**64 for v in values)
                is_wide = is_unsigned and self.dtypes[j] in "LQ"
                values = np.array(values.tolist(), np.uint64 if is_wide else None)
            edits[j] = self._edit(j, rows, values, True)
        if self.is_frame:
            return type(self)(_frames.edited(self.data, edits))
        data = self._dense_copy(
            np.result_type(*{edit.dtype for edit in edits.values()})
        )
        for j, (rows, values, _) in edits.items():
            data[rows, j] = values
        return self._in_own_container(data)

    def _edit(self, j: int, rows: np.ndarray, values: np.ndarray, whole: bool) -> Edit:
        return Edit(rows, values, self._dtype(j, values, whole))

    def _dtype(self, j: int, values: np.ndarray, is_whole: bool) -> np.dtype:
        """Return the column's dtype if it holds these values exactly, or one that does."""
        dtype = np.dtype(self.dtypes[j])
        if values.dtype.kind == "O" or (dtype.kind == "O" and not self.is_frame):
            return np.dtype(object)
        if dtype != "d" and (dtype.kind == "f" or (is_whole and dtype.kind != "O")):
            with np.errstate(all="ignore"):
                if ((values.astype(dtype) == values) | (values != values)).all():
                    return dtype
        return np.dtype(np.float64)

    def _dense_copy(self, dtype: np.dtype) -> np.ndarray:
        data = self.data.toarray() if sparse.issparse(self.data) else self.data
        return np.array(data, dtype, order="C")

    def _in_own_container(self, data: np.ndarray) -> Self:
        if self.is_frame:
            return type(self)(type(self.data)(data, self.data.index, self.data.columns))
        return type(self)(type(self.data)(data) if sparse.issparse(self.data) else data)

    def _is_all(self, positions: Positions) -> bool:
        return np.array_equal(positions, np.arange(self.width))


def _are_numbers(values: np.ndarray, strict: bool) -> bool:
    if strict:
        return all(isinstance(value, Number | np.bool_ | None) for value in values)
    try:
        values.astype(np.float64)
    except (TypeError, ValueError):
        return False
    return True
