"""The dtypes in which a column may move, and still earn a proof."""

from typing import Any

import narwhals.stable.v2 as nw
from narwhals.dependencies import is_pandas_dataframe

from ._frames import is_frame

NUMBERS = (
    *("bool", "float16", "float32", "float64"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
)
# These hold numbers as Python's objects, or as their digits.
OTHERS = ("object", "category", "string", "decimal")
# NumPy's own, pandas' nullable and sparse ones, Arrow's and polars' count alike.
LISTED = frozenset(NUMBERS + OTHERS)

_SYNONYMS = {
    "boolean": "bool",
    "categorical": "category",
    "enum": "category",
    "str": "string",
}


def dtype_names(X: Any) -> list[str]:
    """Return each column's dtype as `LISTED` would spell it."""
    if is_pandas_dataframe(X):
        names = {dtype: _pandas_name(dtype) for dtype in set(X.dtypes)}
        found = [names[dtype] for dtype in X.dtypes]
    elif is_frame(X):
        found = [type(dtype).__name__ for dtype in nw.from_native(X).schema.dtypes()]
    else:
        return ["string" if X.dtype.kind == "U" else X.dtype.name] * X.shape[1]
    return [_SYNONYMS.get(name.lower(), name.lower()) for name in found]


def _pandas_name(dtype: Any) -> str:
    if type(dtype).__name__ == "SparseDtype":
        return dtype.subtype.name
    if type(dtype).__name__ != "ArrowDtype":
        return dtype.name
    if dtype.kind in "biuf":
        return dtype.numpy_dtype.name
    return next((n for n in OTHERS if n in dtype.name), dtype.name)
