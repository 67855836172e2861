"""Branch and bound: tune a bound until it stalls, then split its problem in two."""

import heapq
from collections.abc import Callable, Sequence
from itertools import count
from typing import Protocol, Self

from ._program import Array

_LEAST_STEPS, _MOST_STEPS = 8, 24


class Bound(Protocol):
    """An upper bound that can be tuned, with the point x that it fears most."""

    cost: float
    bound: float

    @property
    def x(self) -> Array: ...

    def step(self) -> bool:
        """Do `cost` of work, and return whether the maximum is proved negative."""

    def split(self) -> Sequence[Self]:
        """Return bounds on parts that together cover the problem."""


def prove(root: Bound, effort: int, breaks: Callable[[Array], bool]) -> bool:
    """Return whether the maximum is proved negative. Stop at a point that `breaks`.

    `effort` only cuts the search short, so more of it loses no proof.
    """
    steps_left, ties = int(effort / root.cost), count()
    stalled: list[tuple[float, int, Bound]] = []
    parts: Sequence[Bound] = [root]
    while True:
        for part in parts:
            history: list[float] = []
            while not _has_stalled(history):
                if not steps_left:
                    return False
                steps_left -= 1
                if part.step():
                    break
                history.append(part.bound)
            else:
                if breaks(part.x):
                    return False
                heapq.heappush(stalled, (-part.bound, next(ties), part))
        if not stalled:
            return True
        parts = heapq.heappop(stalled)[2].split()


def _has_stalled(history: list[float]) -> bool:
    """Guess that no more is left to gain than the later half of the steps gained."""
    if not _LEAST_STEPS <= len(history) < _MOST_STEPS:
        return len(history) >= _MOST_STEPS
    return history[-1] > history[len(history) // 2 - 1] - history[-1]
