"""Put users' words on a figure as they are."""

import textwrap
from typing import Any

from ..data._text import printable


def as_text(value: Any) -> str:
    """Keep matplotlib from reading dollars as maths, or an underscore as "hide me"."""
    text = "\n".join(map(printable, str(value).split("\n"))).replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text


def as_label(value: Any, width: int, n_lines: int) -> str:
    """Return it within these lines. Names often differ at an end, so the middle is cut."""
    text, room = str(value), width * n_lines
    if len(text) > room:
        text = f"{text[: room // 2]}…{text[1 - room // 2 :]}"
    lines = textwrap.wrap(text, width)
    if len(lines) > n_lines:
        lines = [text[start : start + width] for start in range(0, len(text), width)]
    return as_text("\n".join(lines))
