"""One request, a dict or a Series, as a row of the table that a model was fitted on.

A `form` describes that table in Python's own types. It holds no row, and opens without
the table's library.
"""

from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from numbers import Number
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import is_pandas_dataframe, is_pandas_series
from scipy import sparse

from . import _frames
from ._rows import Rows

Form = dict[str, Any]
# The narwhals dtypes that their name describes in full, besides those of numbers.
_NAMED = ("String", "Categorical", "Date")


def is_request(X: Any) -> bool:
    """Whether `X` is one row, with a label on each value."""
    return is_pandas_series(X) or (isinstance(X, Mapping) and not sparse.issparse(X))


def form_of(table: Rows) -> Form:
    """Return the library, the names and the dtypes of a table."""
    data = table.data
    if not table.is_frame:
        library = "scipy" if table.is_sparse else "numpy"
        column = {"dtype": data.dtype.name, "letter": str(table.dtypes[0])}
        columns = [column] * table.width if column["letter"] == "O" else [column]
    elif is_pandas_dataframe(data):
        library, columns = "pandas", [{"dtype": str(kind)} for kind in data.dtypes]
        for j in _frames.category_columns(data):
            kind = data.dtypes.iloc[j]
            columns[j] |= {"levels": kind.categories.tolist(), "ordered": kind.ordered}
    else:
        frame = nw.from_native(data, eager_only=True)
        library = frame.implementation.value
        columns = [*map(_narwhals_column, frame.schema.dtypes())]
    for j, column in enumerate(columns):
        columns[j] = column | {"letter": str(table.dtypes[j])}
        if column["dtype"] == "object":
            cells = data.iloc[:, j] if table.is_frame else data[:, j]
            marks = {type(cell).__name__ for cell in cells if _is_missing(cell)}
            columns[j]["marks"] = sorted(marks)
    names = list(table.columns.names)
    return {"library": library, "names": names, "width": table.width, "of": columns}


def as_table(request: Any, form: Form) -> Any:
    """Return a table of one row. A dtype is widened if it cannot hold the value."""
    labels = form["names"] or [*range(form["width"])]
    columns = form["of"] * (len(labels) // len(form["of"]))
    given = _in_order(request, labels, bool(form["names"]))
    cells = [*map(_cell, labels, given, columns)]
    if form["library"] in ("numpy", "scipy"):
        is_held = all(fits for _, fits in cells)
        dtype = columns[0]["letter"] if is_held else np.float64
        row = np.array([[value for value, _ in cells]], dtype)
        return sparse.csr_matrix(row) if form["library"] == "scipy" else row
    if form["library"] != "pandas":
        parts = [
            _narwhals_series(label, *cell, column, form["library"]).to_frame()
            for label, cell, column in zip(labels, cells, columns, strict=True)
        ]
        return nw.concat(parts, how="horizontal").to_native()
    pd, name = import_module("pandas"), getattr(request, "name", None)
    arrays = (_pandas_series(pd, *c, of) for c, of in zip(cells, columns, strict=True))
    frame = pd.DataFrame(dict(enumerate(arrays)))
    frame.columns, frame.index = labels, frame.index if name is None else [name]
    return frame


def _in_order(request: Any, labels: list[Any], has_names: bool) -> list[Any]:
    keys = list(request.keys())
    is_positional = is_pandas_series(request) and not has_names
    if keys == labels or (
        is_positional and len(keys) == len(labels) and set(keys) != set(labels)
    ):
        return [value for _, value in request.items()]
    if lacking := [label for label in labels if label not in request]:
        raise ValueError(
            f"The request lacks the columns {lacking[:5]}. Give each column of fit, with "
            "None for a missing value. Several rows go in a table."
        )
    if len(keys) != len(labels) or len(set(keys)) != len(keys):
        extra = [key for key in keys if key not in labels or keys.count(key) > 1]
        raise ValueError(
            f"The request has {extra[:5]} beside the columns of fit. Leave those out."
        )
    return [request[label] for label in labels]


def _cell(label: Any, value: Any, column: dict[str, Any]) -> tuple[Any, bool]:
    """Return the value as this column spells it, and whether its dtype holds that."""
    if np.ndim(value):
        raise ValueError(
            f"A request has one value for each column, but {label!r} has a "
            f"{type(value).__name__}. Several rows go in a table."
        )
    letter = column["letter"]
    if _is_missing(value):
        return _mark(value, column.get("marks", [])), letter in "efdO"
    is_text = column["dtype"].lower().startswith(("str", "large_string"))
    wanted = "a number" if letter != "O" else "text" if is_text else None
    if wanted and not isinstance(value, str if is_text else Number | np.bool_):
        raise ValueError(
            f"In the request, {label!r} is {value!r}, where fit had {wanted}. Convert it, "
            "or give None for a missing value."
        )
    if letter == "O":
        return value, True
    if letter in "efd":
        return float(value), True
    limits = None if letter == "?" else np.iinfo(letter)
    low, high = (limits.min, limits.max) if limits else (0, 1)
    if low <= value <= high and value == int(value):
        return np.dtype(letter).type(int(value)).item(), True
    return float(value), False


def _is_missing(value: Any) -> bool:
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return True
    return isinstance(value, Number | np.datetime64) and bool(value != value)


def _mark(value: Any, marks: list[str]) -> Any:
    """Spell a missing value as fit did: to an encoder, None is not NaN."""
    if type(value).__name__ in marks:
        return value
    if marks == ["NAType"]:
        return import_module("pandas").NA
    return None if marks == ["NoneType"] else np.nan


def _pandas_series(pd: Any, value: Any, fits: bool, column: dict[str, Any]) -> Any:
    dtype, is_missing = column["dtype"], _is_missing(value)
    if (levels := column.get("levels")) is not None:
        # A new category would otherwise become a missing value.
        new = [] if is_missing or value in levels else [value]
        dtype = pd.CategoricalDtype([*levels, *new], column["ordered"])
        return pd.Series([value], dtype=dtype)
    is_nullable = dtype.endswith("[pyarrow]") or dtype.startswith(
        ("Int", "UI", "boole")
    )
    if not (fits or (is_missing and is_nullable)):
        return pd.Series([value], dtype=np.float64)
    value = None if is_missing and dtype != "object" else value
    # Not every dtype can be made from its name.
    with suppress(TypeError, NotImplementedError):
        return pd.Series([value], dtype=dtype)
    return pd.Series([value])


def _narwhals_column(kind: Any) -> dict[str, Any]:
    column: dict[str, Any] = {"dtype": type(kind).__name__}
    if kind == nw.Enum:
        column["levels"] = list(kind.categories)
    if kind == nw.Datetime:
        column["time"] = [kind.time_unit, kind.time_zone]
    return column


def _narwhals_series(
    name: str, value: Any, fits: bool, column: dict[str, Any], library: Any
) -> Any:
    dtype, value = column["dtype"], None if _is_missing(value) else value
    series = nw.new_series(name, [value], backend=library)
    if (levels := column.get("levels")) is not None:
        new = [] if value is None or value in levels else [value]
        return series.cast(nw.Enum([*levels, *new]))
    if "time" in column:
        is_text = isinstance(value, str)
        series = series.str.to_datetime() if is_text else series
        return series.cast(nw.Datetime(*column["time"]))
    if dtype == "Categorical":
        series = series.cast(nw.String)
    is_named = dtype in _NAMED or (column["letter"] != "O" and dtype != "Decimal")
    is_cast = is_named and (fits or value is None)
    return series.cast(getattr(nw, dtype)) if is_cast else series
