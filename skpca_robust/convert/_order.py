"""Notice columns in another order than in fit: some models never look at their names."""

from typing import Any

import numpy as np

from ..data._matrices import sample_rows
from ..data._rows import Rows
from ._answers import class_scores, score_method
from ._native import adapted
from ._parse import parse

_N_ROWS = 256


def check_column_order(model: Any, table: Rows) -> None:
    """Refuse a frame to which a classifier answers otherwise than in the order of fit."""
    steps = parse(model := adapted(model)).sequence()
    fitted = next((n for s in steps if len(n := _names(s.estimator))), [])
    given = _spelt(table.columns.names)
    if len(fitted) != len(given) or not hasattr(model, "classes_"):
        return
    if all(name not in fitted or name == fitted[j] for j, name in enumerate(given)):
        return
    if sorted(fitted) == sorted(given):
        sample = table.take(sample_rows(len(table), _N_ROWS, 0))
        classes = np.asarray(model.classes_)
        ours, theirs = (
            class_scores(model, score_method(model, len(classes)), rows, classes)
            for rows in (sample, sample.select([*map(given.index, fitted)]))
        )
        if np.allclose(ours, theirs, equal_nan=True):
            return
    elif steps[0].role == "branches" or not len(_names(steps[0].estimator)):
        return  # Steps that choose or make columns may give any.
    raise ValueError(
        f"The model takes its columns by position, and these are not in the order of fit, "
        f"which begins {fitted[:5]}. Reorder them."
    )


def _names(estimator: Any) -> list[str]:
    return _spelt(getattr(estimator, "feature_names_in_", ()))


def _spelt(names: Any) -> list[str]:
    """Write them as LightGBM does."""
    return [str(name).replace(" ", "_") for name in names]
