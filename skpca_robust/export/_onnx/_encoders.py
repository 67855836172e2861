"""Encoders, as tables of what the encoder itself gives for each category."""

from collections import Counter
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import gen_batches

from ...data._matrices import BLOCK_SIZE
from ...data._rows import Rows
from ...graph._ops import Lookup, run
from ._made_up import UNSEEN, quietly
from ._writer import Column, Columns, Writer, columns_of


def write_lookup(g: Writer, op: Lookup, columns: Columns) -> Columns:
    """Look up each column. Where the encoder refuses a category, so does the graph."""
    known = [_known(op, *pair) for pair in zip(op.categories, columns, strict=True)]
    keys = [keys_of(*pair) for pair in zip(known, columns, strict=True)]
    if op.takes_unseen:
        for j, column in enumerate(columns):
            known[j] = np.array([*known[j], unseen_value(column, keys[j])], object)
    tables, result = _tables(op, known), {}
    order = op.inputs.argsort(kind="stable")
    ends = op.inputs[order].searchsorted(np.arange(len(columns) + 1))
    for j, column in enumerate(columns):
        if not len(outputs := order[ends[j] : ends[j + 1]]):
            continue
        codes = g("Reshape", codes_of(g, column, keys[j]), [-1])
        if not op.takes_unseen:
            is_unknown = g("Equal", codes, len(keys[j]))
            codes = g.refuse(codes, is_unknown, f"unknown category in {column.label}")
        rows = _rows(g, tables[:, outputs][: len(known[j])], codes)
        result |= zip(outputs.tolist(), columns_of(rows, len(outputs)), strict=True)
    return [result[j] for j in range(len(op.inputs))]


def _known(op: Lookup, categories: np.ndarray, column: Column) -> np.ndarray:
    """Add what float32 makes of each category, which the encoder may take for it."""
    if column.kind != "f" or not op.takes_unseen:
        return categories
    with quietly():
        narrow = {
            float(np.float32(v)) for v in categories if isinstance(v, float) and v == v
        }
    return np.array([*categories, *sorted(narrow - {*categories})], object)


def keys_of(categories: np.ndarray, column: Column) -> list[Any]:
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


def unseen_value(column: Column, keys: list[Any]) -> Any:
    """Return a value that is none of these."""
    return UNSEEN if column.is_text else 2 * int(np.nansum(np.abs(keys))) + 1


def codes_of(g: Writer, column: Column, keys: list[Any]) -> str:
    """Return the position of each value in `keys`, or their number if it has none."""
    if column.is_text:
        return g.find(g.words(column), keys)
    values, numbers = g.matrix([column]), np.array(keys, float)
    order = numbers.argsort()
    rank = g.rank(values, numbers[order])
    is_key = g("Equal", g("Gather", np.r_[np.nan, numbers[order]], rank), values)
    codes = g("Where", is_key, g("Gather", np.r_[0, order], rank), len(keys))
    for missing in np.flatnonzero(np.isnan(numbers)):
        codes = g("Where", g("IsNaN", values), missing, codes)
    return codes


def _rows(g: Writer, table: sparse.csc_array, codes: str) -> str:
    """Look up rows. A one-hot table is stored as the place of each row's 1."""
    width = table.shape[1]
    if width > 1 and (table.data == 1).all() and table.sum(axis=1).max() <= 1:
        places = (table @ np.arange(1, width + 1)).astype(np.int64)[:, None] - 1
        return g.double(g("Equal", g("Gather", places, codes), np.arange(width)))
    return g("Gather", table.toarray(), codes)


def _tables(op: Lookup, known: list[np.ndarray]) -> sparse.csc_array:
    """Return in row i what each column's i-th value gives. All are asked at once."""
    blocks, size = [], max(1, BLOCK_SIZE // max(len(op.inputs), len(known)))
    for span in gen_batches(max(map(len, known)), size):
        rows = np.empty((span.stop - span.start, len(known)), object)
        for j, values in enumerate(known):
            rows[:, j] = values.take(range(span.start, span.stop), mode="clip")
        with quietly():
            blocks.append(sparse.csr_array(run([op], Rows(rows)).matrix()))
    tables = sparse.vstack(blocks, format="csc")
    tables.eliminate_zeros()
    return tables
