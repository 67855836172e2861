"""What pandas and polars each spell in their own way. Neither is a dependency."""

from typing import Any

import numpy as np

from ._rows import is_polars


def holds_numbers(frame: Any) -> list[bool]:
    """Return which columns have a dtype of numbers or booleans."""
    if is_polars(frame):
        return [kind.is_numeric() or str(kind) == "Boolean" for kind in frame.dtypes]
    return [kind.kind in "biuf" for kind in frame.dtypes]


def is_single(frame: Any) -> list[bool]:
    """Return which columns are float32."""
    if is_polars(frame):
        return [str(kind) == "Float32" for kind in frame.dtypes]
    return [kind.kind == "f" and _stored(kind) == np.float32 for kind in frame.dtypes]


def numbers(frame: Any) -> np.ndarray:
    """Return a frame of numbers as float64, with NaN for each gap."""
    if is_polars(frame):
        return frame.cast(float).to_numpy()
    return frame.to_numpy(dtype=np.float64, na_value=np.nan)


def column(frame: Any, position: int) -> list[Any]:
    """Return a column's values, with None or NaN for each gap."""
    if is_polars(frame):
        return frame.to_series(int(position)).to_list()
    values = frame.iloc[:, position]
    return values.astype(object).where(values.notna(), None).tolist()


def with_numbers(
    frame: Any, positions: Any, values: np.ndarray, is_whole: np.ndarray
) -> Any:
    """Write the entries of `values` that are not NaN into a copy."""
    write = _polars_numbers if is_polars(frame) else _pandas_numbers
    old = _arrays(frame)
    edits = zip(positions, np.ascontiguousarray(values.T), is_whole, strict=True)
    return _rebuilt(frame, old, {j: write(old[j], *edit) for j, *edit in edits})


def with_categories(
    frame: Any, position: int, rows: np.ndarray, values: np.ndarray
) -> Any:
    """Write `values` at `rows` of a copy; a dtype gains the categories that it lacks."""
    old = _arrays(frame)
    write = _polars_categories if is_polars(frame) else _pandas_categories
    return _rebuilt(frame, old, {position: write(old[position], rows, values.tolist())})


def _arrays(frame: Any) -> list[Any]:
    if is_polars(frame):
        return frame.get_columns()
    return [values.array for _, values in frame.items()]


def _rebuilt(frame: Any, old: list[Any], edits: dict[int, Any]) -> Any:
    arrays = [edits.get(j, values) for j, values in enumerate(old)]
    if is_polars(frame):
        return type(frame)(arrays)
    import pandas as pd

    # Left to itself, pandas would guess a new dtype for a column of objects.
    arrays = [
        pd.Series(values, dtype=object)
        if values.dtype.kind == "O" and _is_plain(values)
        else values
        for values in arrays
    ]
    copy = pd.DataFrame(dict(enumerate(arrays)))
    copy.index, copy.columns = frame.index, frame.columns
    return copy


def _is_plain(values: Any) -> bool:
    return type(values).__name__ in ("NumpyExtensionArray", "ndarray")


def _stored(dtype: Any) -> Any:
    return getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype))


def _fits(values: np.ndarray, dtype: Any) -> bool:
    with np.errstate(all="ignore"):
        return bool((values.astype(dtype) == values).all())


def _pandas_numbers(old: Any, values: np.ndarray, is_whole: bool) -> Any:
    is_new = ~np.isnan(values)
    values, stored = values[is_new], _stored(old.dtype)
    keeps_dtype = old.dtype.kind == "f" or (is_whole and old.dtype.kind in "biu")
    if not (keeps_dtype and _fits(values, stored)):
        stored = np.dtype(np.float64)
        is_masked = old.dtype.kind in "biuf" and not _is_plain(old)
        old = old.astype("Float64" if is_masked else object)
        if not is_masked:
            old = np.where(old == old, old, np.nan).astype(stored)
    new = np.array(old) if _is_plain(old) else old.copy()
    new[is_new] = values.astype(stored)
    return new


def _polars_numbers(old: Any, values: np.ndarray, is_whole: bool) -> Any:
    is_new = ~np.isnan(values)
    new = type(old)(old.name, np.nan_to_num(values))
    cast = new.cast(old.dtype, strict=False)
    if not ((old.dtype.is_float() or is_whole) and cast.cast(float).equals(new)):
        cast, old = new, old.cast(float)
    return cast.zip_with(type(old)(is_new), old)


def _pandas_categories(old: Any, rows: np.ndarray, values: list[Any]) -> Any:
    new = old.copy()
    if hasattr(old, "categories"):
        lacking = [v for v in dict.fromkeys(values) if v not in old.categories]
        new = new.add_categories(lacking) if lacking else new
    new[rows] = np.array(
        values, _stored(old.dtype) if old.dtype.kind in "biuf" else object
    )
    return new


def _polars_categories(old: Any, rows: np.ndarray, values: list[Any]) -> Any:
    import polars as pl

    dtype, entries = old.dtype, np.array(old.to_list(), dtype=object)
    entries[rows] = values
    if isinstance(dtype, pl.Enum):
        dtype = pl.Enum(list(dict.fromkeys([*dtype.categories, *values])))
    return pl.Series(old.name, entries.tolist(), strict=False).cast(dtype)
