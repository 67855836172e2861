"""A few adversarial rows, beside their originals."""

from typing import Any

import numpy as np

from ..data._rows import Rows
from ..evaluation._result import RobustnessResult

_MAX_CELLS = 10


def examples(
    result: RobustnessResult, table: Rows, y: np.ndarray, count: int
) -> list[dict[str, Any]]:
    """Return the first rows that were fooled, or those whose score moved the most."""
    if not count:
        return []
    after = Rows(result.X_adv)
    found: list[dict[str, Any]] = []
    if result.robust is None:
        scores = np.stack([np.asarray(result.y_score), np.asarray(result.y_score_adv)])
        shift = abs(scores[1] - scores[0])
        order = np.argsort(-shift, kind="stable")[: np.count_nonzero(shift)]
    else:
        order = np.flatnonzero(~result.robust)
    for chosen, new in after.blocks(order) if len(order) else ():
        old = table.take(result.rows[chosen])
        cells = [np.array([*map(t.column, range(t.width))]).T for t in (old, new)]
        # A row that the model gets wrong by itself is unchanged.
        for i in np.flatnonzero((cells[0] != cells[1]).any(axis=1))[
            : count - len(found)
        ]:
            row = int(result.rows[chosen[i]])
            example = {"row": row, "truth": _text(y[row])}
            if result.robust is None:
                clean, attacked = scores[:, chosen[i]]
                example["scores"] = _told_apart(clean, attacked, digits=3)
            found.append(example | _changes(table, cells[0][i], cells[1][i]))
        if len(found) == count:
            break
    return found


def _changes(table: Rows, old: np.ndarray, new: np.ndarray) -> dict[str, Any]:
    changed = np.flatnonzero(old != new)
    cells = [
        (column_name(table.columns.label(j)), *_told_apart(old[j], new[j]))
        for j in changed[:_MAX_CELLS]
    ]
    return {"cells": cells, "n_more": len(changed) - len(cells)}


def column_name(label: Any) -> str:
    """Return what the page calls a column."""
    return label if isinstance(label, str) else f"column {label}"


def _told_apart(old: Any, new: Any, digits: int = 6) -> tuple[str, str]:
    """Write both with as many digits as it takes to see the change."""
    while _text(old, digits) == _text(new, digits) and digits < 17:
        digits += 1
    return _text(old, digits), _text(new, digits)


def _text(value: Any, digits: int = 6) -> str:
    if not isinstance(value, float | np.floating):
        return "missing" if value is None else str(value)
    n_whole = len(f"{abs(value):.0f}")
    return f"{value:.{max(digits, min(n_whole, 17))}g}"
