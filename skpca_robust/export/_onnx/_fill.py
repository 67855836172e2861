"""Imputers and indicators.

ONNX has no missing string. A missing value in text comes as Python prints it, which is also
what onnxruntime makes of one in an array of objects.
"""

from itertools import groupby

import numpy as np

from ...graph._ops import Fill
from ._writer import Column, Columns, Writer, columns_of


def write_fill(g: Writer, op: Fill, columns: Columns) -> Columns:
    """Return the filled columns, and then the flags."""
    for word in op.categories:
        if word in op.spellings:
            raise ValueError(
                f"ONNX cannot tell the category {word!r} from a missing value. "
                "Rename it, and refit."
            )
    result: list[Column] = []
    for run in _runs(op.kept.tolist(), columns):
        part, fills = [columns[j] for j in run], op.values[run]
        if all(fill != fill for fill in fills):
            result += part
            continue
        if part[0].is_text:
            values, fills = g.words(part[0]), np.array([str(fills[0])])
        elif any(isinstance(fill, str) for fill in fills):
            raise ValueError(
                f"it fills {part[0].label} with a word, but that holds numbers, or only "
                "missing values. Impute numbers and text apart, and give rows that show "
                "the text."
            )
        else:
            values, fills = g.matrix(part), fills.astype(np.float64)
        filled = g("Where", _is_missing(g, op, part, values), fills, values)
        for position, column in enumerate(part):
            new = column._replace(
                tensor=filled, position=position, width=len(part), origin=None
            )
            if column.is_text:
                result.append(new._replace(filled=new.filled + op.spellings))
            else:
                result.append(new._replace(kind="d"))
    for run in _runs(op.flags.tolist(), columns):
        part = [columns[j] for j in run]
        values = g.words(part[0]) if part[0].is_text else g.matrix(part)
        result += columns_of(g.double(_is_missing(g, op, part, values)), len(part))
    return result


def _runs(positions: list[int], columns: Columns) -> list[list[int]]:
    """Group neighbouring numbers, and leave each column of text by itself."""
    runs = groupby(positions, lambda j: j if columns[j].is_text else None)
    return [list(run) for _, run in runs]


def _is_missing(g: Writer, op: Fill, part: Columns, values: str) -> str:
    if part[0].is_text:
        words = op.spellings
        return g("Less", g.find(values, words), len(words))
    if op.marker is None or isinstance(op.marker, str):
        return g("IsNaN", values)
    # A float32 column holds the marker rounded.
    markers = [np.array(op.marker, "f" if c.kind == "f" else "d") for c in part]
    return g("Equal", values, np.array(markers, np.float64))
