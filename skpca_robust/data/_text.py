"""Users' own words: how to print them, and when two may be one."""

from collections.abc import Iterable
from typing import Any

import numpy as np


def printable(value: Any) -> str:
    """Return it as text that no terminal takes for a command."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))


def lookalikes(values: Iterable[Any], known: Iterable[Any]) -> list[tuple[Any, Any]]:
    """Pair each value that is not known with a known one in another spelling or type."""
    listed = set(known := list(known))
    if not (others := [value for value in values if value not in listed]):
        return []
    plain = {_plain(value): value for value in known}
    pairs = ((value, plain[key]) for value in others if (key := _plain(value)) in plain)
    return [pair for pair in pairs if not _are_distinct_codes(*pair)]


def _plain(value: Any) -> Any:
    """Return the number that a value stands for, or its text without case and spaces."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        text = value.decode(errors="replace") if isinstance(value, bytes) else value
        return " ".join(text.split()).casefold() if isinstance(text, str) else value
    with np.errstate(over="ignore"):
        return number if number.is_integer() else float(np.float32(number))


def _are_distinct_codes(first: Any, second: Any) -> bool:
    """Whether both are integers, or are text such as "007" and "7"."""
    if isinstance(first, str) and isinstance(second, str):
        return first.casefold().split() != second.casefold().split()
    return type(first) is type(second) is int
