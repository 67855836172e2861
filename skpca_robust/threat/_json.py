"""Spell a threat's settings in strict JSON, and read them back.

What JSON lacks is an object whose one key begins with "$".
"""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from ..data._columns import LabelledValues
from ._fields import is_several


def to_json(value: Any, setting: str) -> Any:
    """Return the value in dicts, lists, text and finite numbers."""
    if isinstance(value, LabelledValues):
        return {"$series": to_json([value.labels, value.values], setting)}
    if isinstance(value, Mapping):
        if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return {str(key): to_json(item, setting) for key, item in value.items()}
        return {"$items": to_json([*value.items()], setting)}
    if hasattr(value, "__array__") and np.asarray(value).dtype.kind in "biufUO":
        value = np.asarray(value).tolist()
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Real):
        return float(value) if np.isfinite(float(value)) else {"$float": str(value)}
    if is_several(value):
        return [to_json(item, setting) for item in value]
    if is_null(value):
        return {"$float": "nan"}
    raise ValueError(
        f"{setting} holds {value!r}, which JSON has no form for. Use text or a number "
        "there, or save the threat with pickle."
    )


def from_json(value: Any) -> Any:
    """Undo `to_json`. Sequences come back as lists, and as tuples in keys."""
    match value:
        case {"$float": "nan" | "inf" | "-inf" as text}:
            return float(text)
        case {"$series": [list() as labels, list() as values]}:
            return LabelledValues([*map(_key, labels)], np.array(from_json(values)))
        case {"$items": list() as items}:
            return {_key(key): from_json(item) for key, item in items}
        case Mapping():
            return {key: from_json(item) for key, item in value.items()}
        case list():
            return [*map(from_json, value)]
    return value


def is_null(value: Any) -> bool:
    """Whether this is NaN or pandas' NA, neither of which equals itself."""
    return (value == value) is not True and (value == value) is not np.True_


def _key(key: Any) -> Any:
    return tuple(map(_key, key)) if isinstance(key, list) else from_json(key)
