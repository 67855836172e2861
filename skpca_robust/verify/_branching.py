"""Branch and bound: tune a bound until it stalls, then split its problem in two."""

import heapq
from collections.abc import Callable, Sequence
from itertools import count
from typing import Protocol, Self

import numpy as np

from ._program import Array

_MOST_STEPS = 24
# A part's worst point is tried so many times, and then once in so many.
_TRIES = 8


class Bound(Protocol):
    """An upper bound that can be tuned, with the point x that it fears most.

    A part gets `least_steps` before it is split. The whole is given up once it seems to
    need `patience` times the steps that are left.
    """

    cost: float
    least_steps: int
    patience: float
    bound: float

    @property
    def x(self) -> Array: ...

    def step(self) -> bool:
        """Do `cost` of work, and return whether the maximum is proved negative."""

    def checked(self) -> float:
        """Return its best bound so far, with the rounding that `bound` leaves out."""

    def split(self) -> Sequence[Self]:
        """Return bounds on parts that together cover the problem."""


def unproved(root: Bound, effort: int, refutes: Callable[[Array], bool]) -> list[Bound]:
    """Return parts outside which the maximum is negative; none, if that is proved.

    It stops at a point that `refutes` it.
    `effort` only cuts the search short, so more of it loses no proof.
    """
    n_steps = steps_left = int(effort / root.cost)
    serial = count()
    gains: list[float] = []
    stalled: list[tuple[float, int, Bound]] = []
    parts: Sequence[Bound] = [root]
    whole = None

    def left(*others: Bound) -> list[Bound]:
        return [*others, *(part for *_, part in stalled)]

    while True:
        ends = []
        for part in parts:
            history: list[float] = []
            while not _has_stalled(history, root.least_steps):
                if not steps_left:
                    return left(whole or root)
                steps_left -= 1
                if part.step():
                    break
                history.append(part.bound)
            else:
                number = next(serial)
                if (number < _TRIES or number % _TRIES == 0) and refutes(part.x):
                    return left(whole or root)
                heapq.heappush(stalled, (-part.bound, number, part))
                ends.append(part.bound)
        if not stalled:
            return []
        if whole:
            gains.append(whole.bound - sum(ends) / len(parts))
        each = (n_steps - steps_left) / (len(gains) + 1)
        if each * _splits_needed(stalled, gains) > root.patience * steps_left:
            return left()
        whole = heapq.heappop(stalled)[2]
        parts = whole.split()


def _splits_needed(
    stalled: list[tuple[float, int, Bound]], gains: list[float]
) -> float:
    """Guess that each split gains what the recent ones did, and doubles the parts."""
    recent = gains[len(gains) // 2 :]
    if len(gains) < 2 or not np.isfinite(gain := sum(recent) / len(recent)):
        return 0
    depths = -np.array([bound for bound, *_ in stalled]) / max(gain, 1e-12)
    return float(np.exp2(depths.clip(max=60)).sum())


def _has_stalled(history: list[float], least_steps: int) -> bool:
    """Guess that no more is left to gain than the later half of the steps gained."""
    if not least_steps <= len(history) < _MOST_STEPS:
        return len(history) >= _MOST_STEPS
    return history[-1] > history[len(history) // 2 - 1] - history[-1]
