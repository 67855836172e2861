"""Data frames of any library, through narwhals. None of them is a dependency.

The columns of a pandas frame are read and written as pandas' own arrays: narwhals
knows no sparse column, cannot add a category, and is slower on a wide frame.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import (
    is_into_dataframe,
    is_pandas_dataframe,
    is_pyarrow_table,
)

_NUMBERS = {
    getattr(nw, f"{name}{bits}"): np.dtype(f"{name.lower()}{bits}")
    for name in ("Int", "UInt", "Float")
    for bits in (8, 16, 32, 64)
    if hasattr(nw, f"{name}{bits}")
} | {nw.Boolean: np.dtype(bool)}


class Edit(NamedTuple):
    """New `values` at some `rows` of a column, which is then stored as `dtype`."""

    rows: np.ndarray
    values: np.ndarray
    dtype: np.dtype


def is_frame(X: Any) -> bool:
    """Whether `X` is a data frame that holds its rows."""
    return not isinstance(X, np.ndarray) and is_into_dataframe(X)


def names(X: Any) -> list[Any]:
    """Return the labels of a frame's columns; anything else has none."""
    if is_pandas_dataframe(X):
        return list(X.columns)
    return _wrapped(X).columns if is_frame(X) else []


def dtypes(frame: Any) -> list[np.dtype]:
    """Return how each column's numbers are stored, and object for all other columns."""
    if is_pandas_dataframe(frame):
        kinds = list(frame.dtypes)
        stored = {kind: _stored(kind) for kind in set(kinds)}
        return [stored[kind] for kind in kinds]
    kinds = _wrapped(frame).schema.dtypes()
    return [
        _NUMBERS.get(type(k), np.dtype("d" if k.is_numeric() else "O")) for k in kinds
    ]


def is_sparse(frame: Any) -> bool:
    """Whether scikit-learn reads the frame as a sparse matrix."""
    return is_pandas_dataframe(frame) and all(map(_is_sparse, frame.dtypes))


def is_one_matrix(frame: Any, values: np.ndarray) -> bool:
    """Whether this is a pandas frame of one plain float type, which holds `values`."""
    dtype, *others = set(frame.dtypes) if is_pandas_dataframe(frame) else [None]
    if others or not isinstance(dtype, np.dtype) or dtype.kind != "f":
        return False
    return dtype == "d" or np.array_equal(values.astype(dtype), values, equal_nan=True)


def numbers(frame: Any) -> np.ndarray:
    """Return a frame of numbers, with NaN or None where a value is missing."""
    if is_pandas_dataframe(frame):
        return frame.to_numpy(dtype=np.float64, na_value=np.nan)
    return _wrapped(frame).to_numpy()


def unbatched(X: Any) -> Any:
    """Return pyarrow's RecordBatch, which is no frame to narwhals, as a Table."""
    is_batch = type(X).__name__ == "RecordBatch"
    return nw.from_arrow(X, backend="pyarrow").to_native() if is_batch else X


def decoded(X: Any) -> Any:
    """Undo pyarrow's dictionaries, in which NumPy sees another row's value for a null."""
    if hasattr(getattr(X, "type", None), "index_type"):
        return X.cast(X.type.value_type)
    if not is_pyarrow_table(X := unbatched(X)):
        return X
    for j, field in enumerate(X.schema):
        if hasattr(field.type, "index_type"):
            X = X.set_column(j, field.name, X.column(j).cast(field.type.value_type))
    return X


def dictionaries_with_nulls(X: Any) -> list[str]:
    """Return the names of the columns in which `decoded` makes a difference."""
    fields = X.schema if is_pyarrow_table(X) else ()
    coded = (field.name for field in fields if hasattr(field.type, "index_type"))
    return [name for name in coded if X[name].null_count]


def column(frame: Any, position: int) -> list[Any]:
    """Return a column's values, with None or NaN where a value is missing."""
    if is_pandas_dataframe(frame):
        values = frame.iloc[:, position].array
        return np.where(values.isna(), np.array(None), values.astype(object)).tolist()
    return _wrapped(frame)[:, int(position)].to_list()


def plain_cells(frame: Any, position: int) -> list[Any]:
    """Return a column as it is stored, so that no value can raise an error.

    A time may lie beyond Python's years, so ``...`` stands for times and nested values.
    """
    if is_pandas_dataframe(frame):
        values = frame.iloc[:, position]
        is_nested = getattr(values.dtype, "type", None) in (list, dict)
        if not (values.dtype.kind in "mM" or is_nested):
            return values.tolist()
        is_missing = values.isna()
    else:
        values = _wrapped(frame)[:, int(position)]
        if not (values.dtype.is_temporal() or values.dtype.is_nested()):
            return values.to_list()
        is_missing = values.is_null()
    return [None if missing else ... for missing in is_missing.to_numpy()]


def categories(X: Any, position: int) -> list[Any]:
    """Return the categories that the dtype of a frame's column lists, if any."""
    if not is_frame(X):
        return []
    kinds = list(X.dtypes) if is_pandas_dataframe(X) else _wrapped(X).schema.dtypes()
    return np.asarray(getattr(kinds[position], "categories", ()), object).tolist()


def without_categories(X: Any) -> Any:
    """Return the same values, in dtypes that list no categories."""
    if is_pandas_dataframe(X):
        return X.astype(dict.fromkeys(X.columns[category_columns(X)], object))
    if not is_frame(X):
        return X
    frame = _wrapped(X)
    listed = [name for name, kind in frame.schema.items() if kind == nw.Enum]
    return frame.with_columns(
        [frame[name].cast(nw.String) for name in listed]
    ).to_native()


def first_missing(X: Any) -> list[int]:
    """Return the first row with a missing value, for each column of a frame or an array."""
    if is_pandas_dataframe(X):
        is_missing = np.asarray(X.isna())
    elif is_frame(X):
        is_missing = _wrapped(X).select(nw.all().is_null()).to_numpy()
    elif isinstance(X, np.ndarray):
        is_missing = (X != X) | (
            np.equal(X, np.array(None)) if X.dtype == object else False
        )
    else:
        return []
    return is_missing.argmax(axis=0)[is_missing.any(axis=0)].tolist()


def category_columns(X: Any) -> list[int]:
    """Return the positions of the columns that have pandas' category dtype."""
    kinds = X.dtypes if is_pandas_dataframe(X) else ()
    return [j for j, kind in enumerate(kinds) if hasattr(kind, "categories")]


def as_objects(values: np.ndarray) -> list[Any]:
    """Return Python's own values. NumPy would give times in nanoseconds as integers."""
    if values.dtype.kind in "mM" and np.datetime_data(values.dtype)[0] == "ns":
        coarse = values.astype(f"{values.dtype.kind}8[us]")
        if not np.array_equal(coarse, values, equal_nan=True):
            return list(values)
        values = coarse
    return values.tolist()


def take_rows(frame: Any, positions: Any) -> Any:
    """Return some rows, by position."""
    if is_pandas_dataframe(frame):
        return frame.iloc[positions]
    return _wrapped(frame)[positions, :].to_native()


def take_columns(frame: Any, positions: Any) -> Any:
    """Return some columns, by position."""
    if is_pandas_dataframe(frame):
        return frame.take(positions, axis=1)
    return _wrapped(frame)[:, positions].to_native()


def copy(frame: Any) -> Any:
    """Return a frame that a step may overwrite."""
    if is_pandas_dataframe(frame):
        return frame.copy()
    return _wrapped(frame).clone().to_native()


def renumbered(X: Any) -> Any:
    """Return a pandas frame with its rows numbered from 0, if that changes its index."""
    if is_pandas_dataframe(X) and list(X.index) != list(range(len(X))):
        return X.reset_index(drop=True)
    return None


def like(template: Any, values: np.ndarray) -> Any:
    """Return `values` as a frame with the columns of `template`, if that is a frame."""
    if is_pandas_dataframe(template):
        return type(template)(values, columns=template.columns)
    if not is_frame(template):
        return values
    frame = _wrapped(template)
    columns = dict(zip(frame.columns, values.T, strict=True))
    return nw.from_dict(columns, backend=frame.implementation).to_native()


def edited(frame: Any, edits: Mapping[int, Edit]) -> Any:
    """Return a copy with these edits made. A dtype gains the categories that it lacks."""
    if not is_pandas_dataframe(frame):
        frame = _wrapped(frame)
        new = [_edited_series(frame[:, int(j)], edit) for j, edit in edits.items()]
        return frame.with_columns(new).to_native()
    import pandas as pd

    arrays = [values.array for _, values in frame.items()]
    for position, edit in edits.items():
        arrays[position] = _edited_array(arrays[position], edit)
    # Left to itself, pandas would guess a new dtype for a column of objects.
    arrays = [
        pd.Series(a, dtype=object) if a.dtype.kind == "O" and _is_plain(a) else a
        for a in arrays
    ]
    new = pd.DataFrame(dict(enumerate(arrays)))
    new.index, new.columns = frame.index, frame.columns
    return new


def _wrapped(frame: Any) -> Any:
    return nw.from_native(frame, eager_only=True)


def _edited_series(old: Any, edit: Edit) -> Any:
    dtype, backend = old.dtype, old.implementation
    if edit.dtype != object:
        old = old.cast(nw.Float64) if edit.dtype == np.float64 else old
        full, is_new = np.zeros(len(old), edit.dtype), np.zeros(len(old), bool)
        full[edit.rows], is_new[edit.rows] = edit.values, True
        new, mask = (
            nw.new_series(old.name, v, backend=backend) for v in (full, is_new)
        )
        return new.zip_with(mask, old)
    entries = np.fromiter(old.to_list(), object, len(old))
    entries[edit.rows] = [v if v == v else None for v in edit.values]
    new = nw.new_series(old.name, entries.tolist(), backend=backend)
    if dtype == nw.String and new.is_null().all():
        return new.cast(dtype)
    if isinstance(dtype, nw.Enum):
        lacking = sorted(set(entries) - {*dtype.categories, None})
        dtype = nw.Enum([*dtype.categories, *lacking])
    return new.cast(dtype) if dtype in (nw.Enum, nw.Categorical) else new


def _edited_array(old: Any, edit: Edit) -> Any:
    if _is_sparse(old.dtype):
        new = _edited_array(old.to_dense(), edit)
        fill = float(old.fill_value) if new.dtype.kind == "f" else old.fill_value
        return type(old)(new, fill_value=fill, dtype=new.dtype)
    if edit.dtype == _stored(old.dtype):
        new = np.array(old) if _is_plain(old) else old.copy()
        if hasattr(old, "categories"):
            kind = old.categories.dtype.kind
            if kind == "b" and set(edit.values) <= {0, 1}:
                # An encoder keeps Booleans as numbers, which pandas holds to be others.
                edit = edit._replace(values=edit.values.astype(bool))
            elif kind in "iuf" and all(isinstance(v, bool) for v in edit.values):
                edit = edit._replace(values=edit.values.astype(old.categories.dtype))
            known = set(old.categories)
            lacking = [
                v for v in dict.fromkeys(edit.values) if v == v and v not in known
            ]
            # Adding even none would widen the categories' own dtype.
            new = old.copy().add_categories(lacking) if lacking else new
    elif edit.dtype == object or old.dtype.kind in "biuf":
        is_masked = edit.dtype != object and not _is_plain(old)
        new = old.astype("Float64") if is_masked else np.array(old, edit.dtype)
    else:
        new = np.asarray(old.to_numpy(dtype=object, na_value=np.nan), edit.dtype)
    new[edit.rows] = edit.values.astype(edit.dtype)
    return new


def _is_plain(values: Any) -> bool:
    return type(values).__name__ in ("NumpyExtensionArray", "ndarray")


def _is_sparse(dtype: Any) -> bool:
    return hasattr(dtype, "fill_value")


def _stored(dtype: Any) -> np.dtype:
    stored = getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype))
    return np.dtype(stored if dtype.kind in "biuf" else object)
