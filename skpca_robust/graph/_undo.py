"""The pass that says which raw column each output may give back."""

from collections.abc import Sequence

import numpy as np

from ..data._rows import Rows
from ._ops import Branch, Join, Lookup, Op, run


def raw_columns(
    ops: Sequence[Op], table: Rows, columns: np.ndarray, encoded: set[int]
) -> np.ndarray:
    """Follow `columns`, which has a raw column or -1 for each of `table`, to the outputs.

    Those that meet an encoder are added to `encoded`. An opaque step is taken to keep its
    columns in place, if it keeps their number.
    """
    for op in ops:
        output = run([op], table)
        if isinstance(op, Join):
            parts = [
                _of_branch(branch, table, columns, encoded) for branch in op.branches
            ]
            columns = np.concatenate(parts)
        else:
            if isinstance(op, Lookup):
                encoded.update({*columns[op.encoded].tolist()} - {-1})
            if len(inputs := op.origins(table.width)) != output.width:
                inputs = np.full(output.width, -1)
            columns = np.where(inputs >= 0, columns[inputs], -1)
        table = output
    return columns


def _of_branch(
    branch: Branch, table: Rows, columns: np.ndarray, encoded: set[int]
) -> np.ndarray:
    if branch.is_flat:
        return np.full(branch.width or 0, -1)
    inputs = branch.take.positions(table)
    return raw_columns(branch.ops, table.select(inputs), columns[inputs], encoded)
