"""How a result travels: as plain data for JSON, and as a table in a notebook."""

import dataclasses
import math
from collections.abc import Mapping, Sequence, Set
from decimal import Decimal
from html import escape
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from narwhals.dependencies import is_into_series
from scipy import sparse

from . import _frames
from ._rows import Rows
from ._text import printable

# A header, and then the rows.
Table = Sequence[Sequence[Any]]


class Record:
    """The base of each public result, which is a dataclass."""

    # The properties that `to_dict` gives beside the fields.
    _properties: ClassVar[tuple[str, ...]] = ()

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes as plain data, which makes strict JSON.

        An array is a list, a data frame has its ``"columns"`` and its ``"data"`` by row,
        and a sparse matrix its ``"shape"``, ``"row"``, ``"col"`` and ``"data"``. Keys
        and dates are text. NaN is None, and an infinity is ``"Infinity"`` or
        ``"-Infinity"``, which ``float`` reads back.

        Returns
        -------
        dict
            Each attribute by its name. Tables of the user's rows are among them.
        """
        names = [*_field_names(self), *self._properties]
        return {name: plain(getattr(self, name)) for name in names}

    def _table(self) -> Table:
        """Return what a notebook shows. Each figure says which side it errs on."""
        raise NotImplementedError

    def _notes(self) -> str:
        """Return what must be read with that table."""
        return ""

    def _repr_html_(self) -> str:
        header, *rows = self._table()
        body = "".join(_html_row("td", row) for row in rows)
        notes = f"<p>{_html(notes)}</p>" if (notes := self._notes()) else ""
        # The classes keep Jupyter and Sphinx from reading dollar signs as mathematics.
        return (
            '<div class="tex2jax_ignore mathjax_ignore"><table>'
            f"<caption>{type(self).__name__}</caption>"
            f"<thead>{_html_row('th', header)}</thead><tbody>{body}</tbody>"
            f"</table>{notes}</div>"
        )


def plain(value: Any) -> Any:
    """Return the value in the types of strict JSON, and as text if it has no other."""
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, np.datetime64 | np.timedelta64):
        return None if np.isnat(value) else str(value)
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Real | Decimal):
        if math.isinf(number := float(value)):
            return "Infinity" if number > 0 else "-Infinity"
        return None if math.isnan(number) else number
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if hasattr(value, "isoformat"):
        return value.isoformat() if value == value else None
    return _plain_container(value)


def _plain_container(value: Any) -> Any:
    if isinstance(value, Record):
        return value.to_dict()
    if dataclasses.is_dataclass(value):
        return {name: plain(getattr(value, name)) for name in _field_names(value)}
    if sparse.issparse(value):
        entries = value.tocoo()
        return plain({k: getattr(entries, k) for k in ("shape", "row", "col", "data")})
    if _frames.is_frame(value):
        rows = Rows(value)
        columns = [plain(rows.column(j)) for j in range(rows.width)]
        data = [list(row) for row in zip(*columns, strict=True)]
        return {"columns": plain(_frames.names(rows.data)), "data": data}
    if isinstance(value, np.ndarray):
        kind = value.dtype.kind
        if kind in "biu" or (value.dtype.char in "efd" and np.isfinite(value).all()):
            return value.tolist()
        return plain(list(value) if kind in "mM" else value.tolist())
    if is_into_series(value):
        return plain(np.asarray(value))
    if isinstance(value, Mapping):
        return dict(zip(_keys(value), map(plain, value.values()), strict=True))
    if isinstance(value, Set):
        return sorted(map(plain, value), key=str)
    if isinstance(value, list | tuple | range):
        return [plain(item) for item in value]
    return None if type(value).__name__ == "NAType" else str(value)


def _keys(mapping: Mapping[Any, Any]) -> list[str]:
    """Return the keys as text, in which none is lost: 1 and "1" may both be there."""
    for spell in (str, repr):
        if len(set(keys := [*map(spell, mapping)])) == len(keys):
            return keys
    return [f"{key} ({i})" for i, key in enumerate(mapping)]


def _field_names(instance: Any) -> list[str]:
    return [f.name for f in dataclasses.fields(instance) if not f.name.startswith("_")]


def _html_row(tag: str, cells: Sequence[Any]) -> str:
    inner = (f'<{tag} style="text-align: left">{_html(c)}</{tag}>' for c in cells)
    return f"<tr>{''.join(inner)}</tr>"


def _html(value: Any) -> str:
    return escape(printable(value))
