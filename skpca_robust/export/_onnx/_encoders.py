"""Encoders, as tables of what the encoder itself gives for each category."""

from collections import Counter
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import gen_batches

from ...data._matrices import BLOCK_SIZE
from ...graph._ops import Lookup
from ._made_up import image
from ._writer import Column, Columns, Writer, columns_of

UNSEEN = "a category that was never seen"


def write_lookup(g: Writer, op: Lookup, columns: Columns) -> Columns:
    """Look up each column. Where the encoder refuses a category, so does the graph."""
    result: list[Column] = []
    for j, column in enumerate(columns):
        keys = _keys(op.categories[j], column)
        unseen = UNSEEN if column.is_text else 2 * np.nansum(np.abs(keys)) + 1
        table = _table(op, j, unseen)
        if not (width := table.shape[1]):
            continue
        codes = g("Reshape", _codes(g, column, keys), [-1])
        # A code beyond the table is an error, which quotes the name of the node.
        name = f"unknown category in {column.label}"
        if width > 1 and (table.data == 1).all() and table.sum(axis=1).max() <= 1:
            places = (table @ np.arange(1, width + 1)).astype(np.int64)[:, None] - 1
            place = g("Gather", places, codes, name=name)
            rows = g.double(g("Equal", place, np.arange(width)))
        else:
            rows = g("Gather", table.toarray(), codes, name=name)
        result += columns_of(rows, width)
    return result


def _keys(categories: np.ndarray, column: Column) -> list[Any]:
    """Return the categories as the graph receives them."""
    words = [value for value in categories if isinstance(value, str)]
    if words and not column.is_text:
        raise ValueError(
            f"its categories are words, but {column.label} holds numbers, or only missing "
            "values. Give rows that show the text."
        )
    keys = [*map(str, categories)] if column.is_text else [*categories.astype(float)]
    counts = Counter([*map(str, keys), *set(column.filled) & set(words)])
    for key in (key for key, count in counts.items() if count > 1):
        raise ValueError(
            f"in {column.label}, ONNX cannot tell the category {key!r} from a missing "
            "value or another category that is written alike. Rename it, and refit."
        )
    return keys


def _codes(g: Writer, column: Column, keys: list[Any]) -> str:
    """Return the position of each value in `keys`, or their number if it has none."""
    if column.is_text:
        return g.find(g.words(column), keys)
    values = g.matrix([column])
    is_key = g("Equal", values, np.array([*keys, np.nan]))
    # The last entry, which no value equals, wins where no other does.
    votes = g("Add", g.double(is_key), np.r_[np.zeros(len(keys)), 0.5])
    codes = g("ArgMax", votes, axis=1)
    for missing in np.flatnonzero(np.isnan(keys)):
        codes = g("Where", g("IsNaN", values), missing, codes)
    return codes


def _table(op: Lookup, j: int, unseen: Any) -> sparse.csr_array:
    """Return a row for each category of column `j`, and for an unseen one if it may be."""

    def outputs(values: Any) -> sparse.csr_array:
        rows = np.empty((len(values), len(op.categories)), object)
        rows[:] = [categories[0] for categories in op.categories]
        rows[:, j] = values
        return sparse.csr_array(image(op.source, rows)[:, op.inputs == j])

    known, size = op.categories[j], max(1, BLOCK_SIZE // len(op.inputs))
    blocks = [outputs(known[span]) for span in gen_batches(len(known), size)]
    if op.takes_unseen:
        blocks.append(outputs([unseen]))
    return sparse.vstack(blocks, format="csr")
