"""Test whether steps that are not known treat each row by itself."""

from collections.abc import Callable, Sequence

import numpy as np

from ..convert._parse import Step, transform
from ..convert._schema import Schema
from ..data._frames import dictionaries_with_nulls, first_gaps
from ..data._rows import Rows
from ._entry import Entry

_N_ROWS, _N_ALONE = 32, 8
_TOLERANCE = 1e-4


def doubt_batches(steps: Sequence[Step], table: Rows) -> str | None:
    """Say why nothing can be proved, if a row's features depend on the rows beside it."""
    unknown = [
        part
        for step in steps
        for part in step.walk()
        if part.role == "leaf" and _is_unknown(part, table)
    ]
    if not unknown:
        return None
    # Filling from the batch shows only in rows with gaps.
    alone = list(dict.fromkeys([*first_gaps(table.data), 0, len(table) - 1]))[:_N_ALONE]
    sample = table.take(np.r_[alone, : min(len(table), _N_ROWS)])
    together = transform(steps, sample)
    for i in range(len(alone)):
        if not _is_alike(steps, sample.take(np.array([i, i])), together, i):
            return (
                f"The output for a row changes with the rows beside it, perhaps in "
                f"{unknown[0]}. Have each step learn its statistics in fit."
            )
    return None


def doubt_answers(
    scores: Callable[[Rows], np.ndarray], step: Step, table: Rows
) -> str | None:
    """Do so for a classifier that is not known, by its own `scores`."""
    rows = np.arange(min(len(table), _N_ROWS))
    together = scores(table.take(rows))
    for i in rows[:_N_ALONE]:
        alone = scores(table.take(np.array([i, i])))[0]
        if not np.allclose(alone, together[i], _TOLERANCE, _TOLERANCE, equal_nan=True):
            return (
                f"The answer of {step} for a row changes with the rows beside it, or from "
                "call to call. Have it learn its statistics in fit, and draw nothing."
            )
    return None


def refuse_null_categories(model: Step, table: Rows) -> None:
    """Refuse nulls that scikit-learn's steps would take for another row's category."""
    for name in dictionaries_with_nulls(table.data):
        if not isinstance(model.sequence()[0].estimator, Schema):
            raise ValueError(
                f"Column {name!r} is a pyarrow dictionary with nulls, for which NumPy gets "
                "another row's category. Cast it to its values' type, such as string."
            )


def _is_unknown(step: Step, table: Rows) -> bool:
    has_function = getattr(step.estimator, "func", None) is not None
    return step.entry == Entry() or (has_function and step.read(table) is None)


def _is_alike(steps: Sequence[Step], copies: Rows, together: Rows, row: int) -> bool:
    try:
        alone = transform(steps, copies)
    except (ValueError, TypeError, LookupError):
        return False
    if alone.width != together.width:
        return False
    size = np.nan_to_num(abs(together.floats)).max(axis=0)
    is_near = np.isclose(
        alone.floats[0], together.floats[row], 0, _TOLERANCE * size, equal_nan=True
    )
    text = (alone.column(j)[0] == together.column(j)[row] for j in together.text())
    return bool(is_near.all()) and all(text)
