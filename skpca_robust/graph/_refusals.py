"""Moves on which the model has no answer, as where a formula gives it a missing value."""

from typing import Any

import numpy as np

from ._formula_stages import MOST_CHANGE


def answered(predictor: Any, batch: Any, values: np.ndarray) -> np.ndarray:
    """Return these movable values, with the row's own where the model would refuse them.

    Such a move changes no class. The model is asked once for each set of values that are
    missing, or huge.
    """
    traced, threat = predictor.preprocessing.traced, batch.threat
    if traced.formulas is None:
        return values
    stages = traced.formulas.watched
    start = stages.start(batch.table, batch.X)
    before, after = (
        _kinds(v[stages.outputs]) for v in (start, stages.compute(values, start))
    )
    if not len(rows := np.flatnonzero((before != after).any(axis=0))):
        return values
    patterns, first, kinds = np.unique(
        after[:, rows], return_index=True, return_inverse=True, axis=1
    )
    is_path = np.isin(stages.outputs, traced.formulas.outputs)
    is_refused = np.zeros(len(first), bool)
    for kind, row in enumerate(rows[first, None]):
        moved = batch.table.take(row)
        moved = moved.with_numbers(threat.movable, values[row], threat.is_integer)
        # A network may take a missing value, and then gives noise.
        is_noise = predictor.needs_finite and patterns[is_path, kind].any()
        is_refused[kind] = is_noise or _is_refused(predictor, moved)
    values, refused = values.copy(), rows[is_refused[kinds.ravel()]]
    values[refused] = batch.X[refused]
    return values


def _kinds(values: np.ndarray) -> np.ndarray:
    edges = np.array([MOST_CHANGE, float(np.finfo("f").max), np.inf])
    sizes = np.digitize(np.abs(values), edges)
    return np.where(np.isnan(values), -1, sizes)


def _is_refused(predictor: Any, row: Any) -> bool:
    try:
        with np.errstate(all="ignore"):
            predictor.predict(row)
    except ValueError:
        return True
    return False
