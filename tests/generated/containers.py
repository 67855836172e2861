"""A table as float64 cells, and the same table in the container that a user holds."""

from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from scipy import sparse

# A cell of text holds its word's position here, and a missing value is NaN.
WORDS = ("a", "b", "longer", "rare", "filler")
MATRICES = {
    "numpy": np.array,
    "fortran": np.asfortranarray,
    "csr_matrix": sparse.csr_matrix,
    "csr_array": sparse.csr_array,
    "csc_matrix": sparse.csc_matrix,
}
FRAMES = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "pyarrow": pa.Table}
NARROW_FLOATS = "float16", "float32"


@dataclass(frozen=True)
class Column:
    name: str
    role: str  # "number", "text", "code" (a numeric category) or "one-hot"
    dtype: str
    flavour: str = "plain"
    unit: float = 1.0
    offset: float = 0.0
    categories: tuple = ()

    @property
    def is_whole(self):
        return np.dtype(self.dtype).kind in "biu"

    def fits(self, cells):
        """Return which cells the dtype can hold; a float dtype may round them."""
        if not self.is_whole:
            return np.ones(np.shape(cells), bool)
        low, high = self.limits
        is_in_range = (cells == np.rint(cells)) & (low <= cells) & (cells <= high)
        return is_in_range | np.isnan(cells)

    @property
    def limits(self):
        if self.dtype == "bool":
            return 0, 1
        info = np.iinfo(self.dtype)
        return max(info.min, -(2**53)), min(info.max, 2**53)

    def decoded(self, cells):
        if self.role == "text":
            return [None if c != c else WORDS[int(c)] for c in cells]
        kind = bool if self.dtype == "bool" else int if self.is_whole else float
        return [None if c != c else kind(c) for c in cells]


@dataclass(frozen=True)
class Table:
    container: str
    columns: tuple[Column, ...]
    cells: np.ndarray
    marker: float = np.nan  # what stands for a missing value in the numbers
    has_gaps: bool = False
    declares_categories: bool = True
    is_shuffled: bool = False  # whether a pandas index is out of order

    def having(self, *roles):
        return [j for j, column in enumerate(self.columns) if column.role in roles]

    def with_cells(self, cells):
        return replace(self, cells=np.atleast_2d(cells))

    def stored(self, cells):
        """Round cells as their columns will."""
        return self._in_own_floats(lambda own: own, cells)

    def towards(self, cells, row):
        """Return the next value that each cell's column holds, on the way to `row`."""
        return self._in_own_floats(np.nextafter, cells, row)

    def spacing(self, cells):
        """Return the step between floats at each cell, or 0 if they are float64."""
        is_narrow = [column.dtype in NARROW_FLOATS for column in self.columns]
        return np.where(is_narrow, self._in_own_floats(np.spacing, abs(cells)), 0)

    def _in_own_floats(self, function, *arrays):
        found = function(*arrays)
        for dtype in {column.dtype for column in self.columns} & {*NARROW_FLOATS}:
            narrow = function(*(array.astype(dtype) for array in arrays))
            found = np.where([c.dtype == dtype for c in self.columns], narrow, found)
        return found

    def widened(self):
        """Return, for each cell, whether it turns its column of integers to float64."""
        pairs = zip(self.columns, self.cells.T, strict=True)
        misfits = np.column_stack([~column.fits(cells) for column, cells in pairs])
        if self.container in MATRICES:
            misfits[:] = misfits.any(axis=1, keepdims=True)
        return misfits

    def build(self):
        """Return a new container, since a step may overwrite what it is given."""
        columns = [
            replace(column, dtype="float64") if is_widened else column
            for column, is_widened in zip(
                self.columns, self.widened().any(axis=0), strict=True
            )
        ]
        if self.container in MATRICES:
            return MATRICES[self.container](self.cells.astype(columns[0].dtype))
        write, join = _WRITERS[self.container]
        X = join(
            {
                column.name: write(column, cells, self._listed(column, cells))
                for column, cells in zip(columns, self.cells.T, strict=True)
            }
        )
        if self.is_shuffled and self.container == "pandas":
            X.index = np.roll(X.index, 1)
        return X

    def _listed(self, column, cells):
        declared = column.categories if self.declares_categories else ()
        if column.flavour != "category":
            return None
        return column.decoded(np.union1d(declared, cells[~np.isnan(cells)]))

    def read(self, X):
        """Return the cells of a container with these columns."""
        if isinstance(X, pd.DataFrame):
            lists = [values.tolist() for _, values in X.items()]
        elif isinstance(X, pl.DataFrame):
            lists = [values.to_list() for values in X.get_columns()]
        elif isinstance(X, pa.Table):
            lists = [values.to_pylist() for values in X.columns]
        else:
            lists = (X.toarray() if sparse.issparse(X) else X).T.tolist()
        return np.array([[_cell(value) for value in values] for values in lists]).T

    def __str__(self):
        kinds = ", ".join(
            f"{c.name}: {c.role} {c.dtype} {c.flavour}".removesuffix(" plain")
            for c in self.columns
        )
        return f"{self.container} of {len(self.cells)} rows ({kinds})"

    def spell(self, row):
        pairs = zip(self.columns, row.tolist(), strict=True)
        return [
            c.decoded([v])[0] if c.role == "text" and v >= 0 else v for c, v in pairs
        ]


def kind_of(X):
    """Name a container, but for the format of a sparse matrix."""
    if sparse.issparse(X):
        return "sparse matrix"
    return f"{type(X).__module__.split('.')[0]} {type(X).__name__}"


def as_numbers(X):
    return np.asarray(X.toarray() if sparse.issparse(X) else X, dtype=np.float64)


def _cell(value):
    if isinstance(value, str):
        with suppress(ValueError):
            return float(value)
        return float(WORDS.index(value)) if value in WORDS else -1.0
    return np.nan if pd.isna(value) else float(value)


def _objects(column, cells, categories=None):
    values = [np.nan if value is None else value for value in column.decoded(cells)]
    return np.array(values, dtype=object)


def _pandas(column, cells, categories):
    if column.flavour == "category":
        return pd.Categorical(column.decoded(cells), categories)
    if column.role == "text" and column.flavour == "nullable":
        return pd.array(column.decoded(cells), dtype="string")
    if column.flavour == "with None":
        return pd.Series(column.decoded(cells), dtype=object)
    if column.flavour in ("arrow", "decimal"):
        return pd.arrays.ArrowExtensionArray(_arrow(column, cells, categories))
    if column.flavour == "digits":
        return pd.array(_arrow(column, cells, categories).to_pylist(), dtype="string")
    if column.role == "text" or column.flavour == "objects":
        return pd.Series(_objects(column, cells), dtype=object)
    if column.flavour == "nullable":
        values = pd.array(np.nan_to_num(cells).astype(column.dtype))
        values[np.isnan(cells)] = pd.NA
        return values
    values = cells.astype(column.dtype)
    if column.flavour == "sparse":
        return pd.arrays.SparseArray(values, fill_value=values.dtype.type(0).item())
    return values


def _arrow(column, cells, categories):
    if column.role == "text":
        words = pa.array(column.decoded(cells), pa.string())
        return words.dictionary_encode() if column.flavour == "category" else words
    if column.flavour == "digits":
        return pa.array(
            [None if v is None else repr(v) for v in column.decoded(cells)], pa.string()
        )
    # Like integers, decimals turn to float64 for a value that they cannot hold.
    if column.flavour == "decimal" and column.is_whole:
        values = [None if v is None else Decimal(v) for v in column.decoded(cells)]
        return pa.array(values, pa.decimal128(20, 2))
    if column.flavour in ("nullable", "arrow"):
        return pa.array(np.nan_to_num(cells).astype(column.dtype), mask=np.isnan(cells))
    return pa.array(cells.astype(column.dtype))


def _polars(column, cells, categories):
    if column.role == "text" and column.flavour == "category":
        return pl.Series(column.decoded(cells), dtype=pl.Enum(categories))
    return pl.Series(_arrow(column, cells, categories))


_WRITERS = {
    "objects": (_objects, lambda columns: np.column_stack([*columns.values()])),
    "pandas": (_pandas, pd.DataFrame),
    "polars": (_polars, pl.DataFrame),
    "pyarrow": (_arrow, pa.table),
}
