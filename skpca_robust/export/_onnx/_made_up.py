"""Ask a fitted step about rows that are made up."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ...data._rows import Rows
from ...graph._source import transform

# It sorts last, since XGBoost takes any other unknown word for the next known one.
UNSEEN = "~ a category that was never seen"


def zeros(width: int) -> Rows:
    """Return a row that stands for the input of a step."""
    return Rows(np.zeros((1, width)))


@contextmanager
def quietly() -> Iterator[None]:
    """Hide what a step says of rows without names, or with unknown categories."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        yield


def image(step: Any, rows: np.ndarray) -> np.ndarray:
    """Return what the step itself makes of these rows."""
    with quietly():
        return transform([step], Rows(rows)).numbers()


def changed(few: Rows, positions: Sequence[int], value: Any) -> Rows | None:
    """Put `value` in one row of each of these columns, if their dtypes can hold it."""
    # Integers become floats, which can hold a missing value.
    whole = [j for j in positions if few.dtypes[j] not in "Ofd"]
    base = few.with_numbers(whole, few.numbers(whole)) if whole else few
    # Columns take turns, and one alone takes all rows.
    rows, turns = np.arange(len(few)), min(len(few), len(positions))
    chosen = {j: rows[i % turns :: turns] for i, j in enumerate(positions)}
    try:
        return base.with_categories(
            {j: (at, np.full(len(at), value, object)) for j, at in chosen.items()}
        )
    except (TypeError, ValueError):
        return None


def answer(method: Callable[[Rows], Any], probe: Rows | None) -> Any:
    """Return what a model's method gives, or None if it does not take such rows."""
    with quietly():
        try:
            return None if probe is None else method(probe)
        # Libraries share no type of error.
        except Exception:
            return None
