"""The branches of a `SchemaEncoder`. Each treats a cell by itself."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data._frames import plain_cells
from ..data._rows import Rows


@dataclass(frozen=True)
class Ranges:
    """Takes each range to [0, 1], in float64. A missing value becomes 0."""

    low: np.ndarray
    high: np.ndarray

    @property
    def width(self) -> int:
        """The number of outputs."""
        return len(self.low)

    def transform(self, X: Any) -> np.ndarray:
        """Clip and scale."""
        values = _numbers(Rows(X)).clip(self.low, self.high)
        return np.nan_to_num((values - self.low) / (self.high - self.low))


@dataclass(frozen=True)
class MissingFlags:
    """Marks what is missing. Among the first `n_ranges` columns, so is what is no number.

    `words` are the categories of the others.
    """

    n_ranges: int
    width: int
    words: Sequence[Any]

    def transform(self, X: Any) -> np.ndarray:
        """Return 1 for each missing value."""
        table, marks = Rows(X), np.empty((len(X), self.width))
        if self.n_ranges:
            marks[:, : self.n_ranges] = np.isnan(
                _numbers(table.select(range(self.n_ranges)))
            )
        for j in range(self.n_ranges, self.width):
            marks[:, j] = [value is None for value in _cells(table, j)]
        return marks


@dataclass(frozen=True)
class Categories:
    """One column for each listed category. Any other value has none."""

    categories_: list[np.ndarray]

    @property
    def width(self) -> int:
        """The number of outputs."""
        return sum(map(len, self.categories_))

    def transform(self, X: Any) -> np.ndarray:
        """Return 1 where a row has the category."""
        table, blocks = Rows(X), []
        for j, categories in enumerate(self.categories_):
            known = _codes(categories, table.dtypes[j])
            codes = [_or(-1, known.__getitem__, value) for value in _cells(table, j)]
            blocks.append(np.equal.outer(codes, range(len(categories))))
        return np.hstack(blocks, dtype=np.float64)


@np.errstate(over="ignore")
def _codes(categories: np.ndarray, dtype: str) -> dict[Any, int]:
    """Return each category's position, also under what a narrower float makes of it."""
    known = {value: code for code, value in enumerate(categories)}
    for value, code in list(known.items()):
        if isinstance(value, float) and value % 1:
            narrow = float(np.float16(value) if dtype == "e" else np.float32(value))
            known.setdefault(narrow if narrow % 1 else value, code)
    return known


def _or(default: Any, function: Callable[[Any], Any], value: Any) -> Any:
    with suppress(KeyError, TypeError, ValueError, ArithmeticError):
        return function(value)
    return default


def _cells(table: Rows, position: int) -> Sequence[Any]:
    """Return a column, None where missing. pandas.NA in an array is neither 0 nor 1."""
    data = table.data
    cells = (
        plain_cells(data, position) if table.is_frame else data[:, position].tolist()
    )
    return [
        cell if _or(False, lambda v: bool(v == v), cell) else None for cell in cells
    ]


def _real(cell: Any) -> float:
    # NumPy would warn of these, and convert them.
    return np.nan if isinstance(cell, np.complexfloating | np.ndarray) else float(cell)


@np.errstate(all="ignore")
def _numbers(table: Rows) -> np.ndarray:
    if "O" not in table.dtypes:
        return table.numbers()
    columns = (_cells(table, j) for j in range(table.width))
    return np.array(
        [[_or(np.nan, _real, cell) for cell in cells] for cells in columns]
    ).T
