"""The categories that a swap can leave, though none can end on them."""

import warnings
from collections.abc import Sequence
from itertools import count, islice
from numbers import Real
from typing import Any

import numpy as np

from ..data._rows import Rows
from ._ops import Opaque, run
from ._predictor import Predictor

_FAR = 10**6


def unlisted_origins(
    predictor: Predictor, row: Rows
) -> tuple[dict[int, list[Any]], list[Opaque]]:
    """Return one of each kind by column, and why they may not stand for all, if so.

    They are an imputer's filler, and a category that the model has never seen.
    """
    steps, found, opaque = predictor.preprocessing, {}, []
    swaps = steps.swaps
    for index, group in enumerate(swaps.groups):
        known, position = [*swaps.categories[index]], int(group[0])
        if len(group) > 1 or index in swaps.pairs or not known:
            continue
        seen = _inputs(predictor, row, position, known)
        filler = steps.traced.fillers.get(position)
        unseen = _unseen([*known, filler, *swaps.markers(group)])
        taken = {}
        for value in [*(unseen or ()), *[filler] * (filler is not None)]:
            try:
                taken[value] = _inputs(predictor, row, position, [value])[0]
            except (LookupError, TypeError, ValueError):
                continue  # The model refuses such a row, so it is no origin.
        tried = {value: taken.pop(value) for value in unseen or () if value in taken}
        is_varied = len(np.unique([*tried.values()], axis=0)) > 1
        # On other rows, a formula may tell apart what it does not on this one.
        is_varied |= position in steps.traced.coupled
        if unseen is None or is_varied or position in steps.traced.unlisted.spelled:
            reason = (
                f"Column {swaps.columns.label(position)!r} could come from any value that "
                "the model has not seen. List its swaps in transitions."
            )
            opaque.append(Opaque.inexact(reason))
        taken |= islice(tried.items(), 1)
        is_read = predictor.family != "opaque"
        found[index] = [
            value
            for value, inputs in taken.items()
            if not (is_read and (seen == inputs).all(axis=1).any())
        ]
    return found, opaque


def _unseen(taken: Sequence[Any]) -> list[Any] | None:
    """Return some other values of this kind, or all there are; None if we know none."""
    if isinstance(taken[0], bool):
        return [value for value in (False, True) if value not in taken]
    if isinstance(taken[0], str):
        names = ("unseen" + "?" * length for length in count())
        return list(islice((name for name in names if name not in taken), 2))
    if not isinstance(taken[0], Real):
        return None
    # A step that clips or bins is flat on one side of the codes, or near them.
    numbers: list[Any] = [v for v in taken if isinstance(v, Real) and v == v]
    least, most = min(numbers), max(numbers)
    return [most + 1, most + 2, least - 1, most + _FAR, least - _FAR]


def _inputs(
    predictor: Predictor, row: Rows, position: int, values: list[Any]
) -> np.ndarray:
    """Return what the classifier gets, with each value in a column of `row`."""
    copies = np.arange(len(values))
    edit = {position: (copies, np.fromiter(values, object))}
    table = row.take(0 * copies).with_categories(edit)
    with warnings.catch_warnings(action="ignore"):
        inputs = predictor.read(table).origin.numpy()
        if not inputs.shape[1]:
            inputs = run(predictor.graph.steps, table).floats
    return np.nan_to_num(inputs, nan=np.inf)
