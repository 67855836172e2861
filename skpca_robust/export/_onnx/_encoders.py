"""Encoders, as tables of what the encoder itself gives for each category."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import gen_batches

from ...data._matrices import BLOCK_SIZE
from ...data._rows import Rows
from ...graph._ops import Lookup, run
from ._made_up import UNSEEN, quietly
from ._writer import Column, Columns, Writer, columns_of

_MISSING = "nan", "None", "<NA>"
# A call costs time for each category, so a wider table must not take more calls.
_LEAST_ROWS = 256


def write_lookup(g: Writer, op: Lookup, columns: Columns) -> Columns:
    """Look up each column. Where the encoder refuses a category, so does the graph."""
    if op.reads_words:
        raise ValueError(
            "it reads the spelling of any word, which no table can hold. Use an encoder "
            "that lists its categories."
        )
    known = {
        j: _known(op, categories, columns[j])
        for j, categories in enumerate(op.categories)
        if categories is not None
    }
    keys = {j: keys_of(known[j], columns[j]) for j in known}
    if op.takes_unseen:
        for j in known:
            known[j] = np.array([*known[j], unseen_value(columns[j], keys[j])], object)
    tables = _tables(op, known) if op.pooled is None else None
    outputs_of = defaultdict(list)
    for output, j in enumerate(op.inputs.tolist()):
        outputs_of[j].append(output)
    result = [columns[j] for j in op.inputs]
    for j in (j for j in known if j in outputs_of):
        codes, outputs = _codes(g, op, columns[j], keys[j]), outputs_of[j]
        if tables is None:
            is_rare = g("Equal", codes, len(keys[j]))
            new: Columns = [_pooled(g, columns[j], is_rare, op.pooled)]
        else:
            table = tables[:, outputs][: len(known[j])]
            new = columns_of(_rows(g, table, g("Reshape", codes, [-1])), len(outputs))
        for output, column in zip(outputs, new, strict=True):
            result[output] = column
    return result


def _codes(g: Writer, op: Lookup, column: Column, keys: list[Any]) -> str:
    codes = codes_of(g, column, keys)
    if len(op.names):
        is_absent, spelled = is_missing(g, column, keys), [*map(str, keys)]
        if "nan" in spelled:
            codes = g("Where", is_absent, spelled.index("nan"), codes)
        else:
            codes = g.refuse(codes, is_absent, f"missing value in {column.label}")
    return codes if op.takes_unseen else refuse_unknown(g, column, keys, codes)


def _pooled(g: Writer, column: Column, is_rare: str, pooled: Any) -> Column:
    if isinstance(pooled, str) != column.is_text:
        raise ValueError(
            f"it mixes words and numbers in {column.label}, which ONNX cannot. Replace "
            "rare categories with one of their own kind."
        )
    if column.is_text:
        values = g("Where", is_rare, [pooled], g.words(column))
    else:
        values = g("Where", is_rare, float(pooled), g.matrix([column]))
    return columns_of(values, 1, "O" if column.is_text else "d", column.label)[0]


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


def is_missing(g: Writer, column: Column, keys: list[Any]) -> str:
    """Mark every kind of missing value, unless it is written like a category."""
    if not column.is_text:
        return g("IsNaN", g.matrix([column]))
    words = [word for word in _MISSING if word not in keys]
    return g("Less", g.find(g.words(column), words), len(words))


def refuse_unknown(g: Writer, column: Column, keys: list[Any], codes: str) -> str:
    """Return `codes`, or fail if one is that of an unknown category."""
    is_unknown = g("Equal", codes, len(keys))
    return g.refuse(codes, is_unknown, f"unknown category in {column.label}")


def _rows(g: Writer, table: sparse.csc_array, codes: str) -> str:
    """Look up rows. A one-hot table is stored as the place of each row's 1."""
    width = table.shape[1]
    if width > 1 and (table.data == 1).all() and table.sum(axis=1).max() <= 1:
        places = (table @ np.arange(1, width + 1)).astype(np.int64)[:, None] - 1
        return g.double(g("Equal", g("Gather", places, codes), np.arange(width)))
    return g("Gather", table.toarray(), codes)


def _tables(op: Lookup, known: dict[int, np.ndarray]) -> sparse.csc_array:
    """Return in row i what each column's i-th value gives. All are asked at once."""
    blocks, width = [], len(op.categories)
    size = max(_LEAST_ROWS, BLOCK_SIZE // max(len(op.inputs), width))
    for span in gen_batches(max(map(len, known.values())), size):
        rows: Any = np.full((span.stop - span.start, width), 0.0, object)
        for j, values in known.items():
            rows[:, j] = values.take(range(span.start, span.stop), mode="clip")
        if len(op.names):
            import pandas as pd  # The step needs it.

            rows = pd.DataFrame(rows, columns=op.names, dtype=object).infer_objects()
        with quietly():
            blocks.append(sparse.csr_array(run([op], Rows(rows)).matrix()))
    tables = sparse.vstack(blocks, format="csc")
    tables.eliminate_zeros()
    return tables
