"""Find the columns that take few values."""

from typing import Any

import numpy as np

from ._columns import Columns
from ._matrices import Matrix, row_blocks

_MAX_LEVELS = 10


def find_levels(rows: Matrix, columns: Columns, discrete: Any) -> dict[int, np.ndarray]:
    """Return the valid values of each discrete column; a missing value is not one.

    "auto" takes those with at most 10 values, and 5 rows to each beyond the second.
    """
    is_auto = isinstance(discrete, str) and discrete == "auto"
    limit = np.clip(rows.shape[0] // 5, 2, _MAX_LEVELS) if is_auto else np.inf
    if is_auto:
        chosen = np.arange(columns.count)
    else:
        chosen = columns.select([] if discrete is None else discrete, "discrete")
    levels = {int(column): np.empty(0) for column in chosen}
    for _, block in row_blocks(rows):
        levels = {j: np.union1d(seen, block[:, j]) for j, seen in levels.items()}
        levels = {j: seen[~np.isnan(seen)] for j, seen in levels.items()}
        levels = {j: seen for j, seen in levels.items() if len(seen) <= limit}
    return levels
