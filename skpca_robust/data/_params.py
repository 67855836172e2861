"""Checks of scalar parameters that several estimators share."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_random_state, check_scalar

RandomState = int | np.random.RandomState | None


def check_count(
    value: Any, name: str, minimum: int = 1, *, optional: bool = False
) -> None:
    """Require an integer of at least `minimum`, or None where that is allowed."""
    if value is not None or not optional:
        check_scalar(value, name, Integral, min_val=minimum)


def check_n_jobs(value: Any) -> None:
    """Require what joblib takes for a number of workers."""
    if not (value is None or (isinstance(value, Integral) and value)):
        raise ValueError(
            f"n_jobs must be a number of workers, -1 for all, or None; got {value!r}."
        )


def check_size(value: Any, name: str, *, zero: bool = False) -> None:
    """Require a finite number above 0, or from 0 on."""
    closed = "left" if zero else "neither"
    check_scalar(value, name, Real, min_val=0, include_boundaries=closed)
    if not math.isfinite(value):
        raise ValueError(f"{name} must be a finite number, got {value}.")


def check_flag(value: Any, name: str) -> None:
    """Require True or False."""
    check_scalar(value, name, (bool, np.bool_))


def draw_seed(random_state: RandomState) -> int:
    """Turn any scikit-learn `random_state` into a seed for a local generator."""
    return int(check_random_state(random_state).randint(2**31 - 1))
