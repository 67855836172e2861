"""A table as float64 cells, and the same table in the container that a user holds."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from scipy import sparse

# A cell of text holds its word's position here, and a gap is NaN.
WORDS = ("a", "b", "longer", "rare", "filler")
MATRICES = {
    "numpy": np.array,
    "fortran": np.asfortranarray,
    "csr_matrix": sparse.csr_matrix,
    "csr_array": sparse.csr_array,
    "csc_matrix": sparse.csc_matrix,
}
FRAMES = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "pyarrow": pa.Table}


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
    marker: float = np.nan  # what stands for a gap in the numbers
    has_gaps: bool = False
    declares_categories: bool = True
    is_shuffled: bool = False  # whether a pandas index is out of order

    @property
    def is_single(self):
        return [column.dtype == "float32" for column in self.columns]

    def having(self, *roles):
        return [j for j, column in enumerate(self.columns) if column.role in roles]

    def with_cells(self, cells):
        return replace(self, cells=np.atleast_2d(cells))

    def stored(self, cells):
        """Round cells as their columns will."""
        return np.where(self.is_single, cells.astype(np.float32), cells)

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
    if column.role == "text":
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
    if column.flavour == "nullable":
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
