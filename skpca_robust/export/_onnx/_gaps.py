"""Imputers and indicators.

ONNX has no missing string. A gap in text comes as Python prints it, which is also what
onnxruntime makes of one in an array of objects.
"""

from itertools import groupby
from typing import Any

import numpy as np

from ...convert._schema import Gaps
from ...graph._entry import Selection
from ._graph import Column, Columns, Graph, columns_of


def fill_gaps(g: Graph, step: Any, reading: Selection, columns: Columns) -> Columns:
    """Return the filled columns of an imputer, and then its flags."""
    for word in step.words if isinstance(step, Gaps) else ():
        if word in _spellings(step):
            raise ValueError(
                f"ONNX cannot tell the category {word!r} from a gap. Rename it, and refit."
            )
    kept = reading.inputs[reading.inputs >= 0].tolist()
    result: list[Column] = []
    for run in _runs(kept, columns):
        part, fills = [columns[j] for j in run], step.statistics_[run]
        if part[0].is_text:
            values, fills = g.words(part[0]), np.array([str(fills[0])])
        elif any(isinstance(fill, str) for fill in fills):
            raise ValueError(
                f"it fills {part[0].label} with a word, but that holds numbers, or only "
                "gaps. Impute numbers and text apart, and give rows that show the text."
            )
        else:
            values, fills = g.matrix(part), fills.astype(np.float64)
        filled = g("Where", _gaps(g, step, reading, part, values), fills, values)
        for position, column in enumerate(part):
            new = column._replace(tensor=filled, position=position, width=len(part))
            if column.is_text:
                result.append(new._replace(filled=new.filled + _spellings(step)))
            else:
                result.append(new._replace(kind="d"))
    indicator = getattr(step, "indicator_", step)
    for run in _runs(list(getattr(indicator, "features_", ())), columns):
        part = [columns[j] for j in run]
        values = g.words(part[0]) if part[0].is_text else g.matrix(part)
        result += columns_of(g.double(_gaps(g, step, reading, part, values)), len(part))
    return result


def _runs(positions: list[int], columns: Columns) -> list[list[int]]:
    """Group neighbouring numbers, and leave each column of text by itself."""
    runs = groupby(positions, lambda j: j if columns[j].is_text else None)
    return [list(run) for _, run in runs]


def _gaps(g: Graph, step: Any, reading: Selection, part: Columns, values: str) -> str:
    if part[0].is_text:
        words = _spellings(step)
        return g("Less", g.find(values, words), len(words))
    if reading.gap is None or isinstance(reading.gap, str):
        return g("IsNaN", values)
    # A float32 column holds the marker rounded.
    markers = [np.array(reading.gap, "f" if c.kind == "f" else "d") for c in part]
    return g("Equal", values, np.array(markers, np.float64))


def _spellings(step: Any) -> tuple[str, ...]:
    word = str(step.missing_values)
    # scikit-learn takes pandas.NA to stand for a gap of any kind.
    return ("<NA>", "nan", "None") if word == "<NA>" else (word,)
