"""Bound one hidden layer over the L1 ball, by Jensen's inequality, in float64."""

from copy import copy
from typing import Self

import numpy as np

from ._descent import Descent
from ._linear import OWN_ROUNDING
from ._program import Problem


class Vertices:
    """The vertices of one row's ball, which its targets share.

    Each moves the units by its row of ``ends @ inputs``, and has at most `room` weight.
    """

    def __init__(self, problem: Problem) -> None:
        basis, self.room = problem.basis, 2 * problem.budget.linear[0]
        self.ends = basis * (2 / self.room[:, None])
        self.moves = problem.layers[0].inputs[1:].T @ self.ends.T
        self.rest, self.size = -basis.sum(axis=0), 3 * abs(basis).sum(axis=0)


class VertexBound:
    """A problem in L1 with one hidden layer, and the slopes that stand for its units.

    A unit with a positive weight stays a ReLU until it is split. Every other unit is
    replaced by a line through 0, whose slope lies within `_limits`.
    """

    cost, least_steps, patience = 1 / 8, 4, 3.5

    def __init__(self, problem: Problem, vertices: Vertices) -> None:
        self._vertices, self._moves, self._room = (
            vertices.ends,
            vertices.moves,
            vertices.room,
        )
        ((inputs, above, below),) = problem.layers
        n = len(inputs)
        # The objective's linear part goes last, as a unit of weight 1 and slope 1.
        inputs = np.column_stack([inputs, problem.objective[:n]])
        self._weights = np.append(problem.objective[n:], 1)
        self._centre, self._inputs = inputs[0] + vertices.rest @ inputs[1:], inputs[1:]

        self._is_relu = np.append(self._weights[:-1] > 0, False)
        self._limits = np.outer([0.0, 1.0], ~self._is_relu)
        self._limits[:, -1] = 1
        self._slopes = np.append(above / (above + below), 1).clip(*self._limits)
        self._level, self._rises = self._relu_part(self._is_relu)
        self._magnitudes = abs(inputs[0]) + vertices.size @ abs(inputs[1:])
        self._descent = Descent(self._slopes, 0.3, floor=0.02)
        self._best, self._shares = self._slopes, np.zeros_like(self._room)
        self.bound, self._price, self._best_price = np.inf, 0.0, 0.0

    @property
    def x(self) -> np.ndarray:
        """The average of the recent worst points."""
        return 2 * self._shares / self._room - 1

    def _relu_part(self, units: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the sum of these units at the centre, and its rise at each vertex."""
        centre, weights = self._centre[units], self._weights[units]
        level = np.maximum(centre, 0) @ weights
        ends = self._moves[units[:-1]]
        ends += centre[:, None]
        return level, weights @ np.maximum(ends, 0, out=ends) - level

    def step(self) -> bool:
        """Try the current slopes and move them. Return whether they prove it."""
        lines = self._weights * self._slopes
        rises = self._rises + self._vertices @ (self._inputs @ lines)
        # The bound holds at any price, so skip the vertices far below the last one.
        least = self._price / 2
        steep = (rises > least).nonzero()[0]
        order = steep[(-rises[steep]).argsort()]
        filled = self._room[order].cumsum()
        last = int(filled.searchsorted(1))
        self._price = price = rises[order[last]] if last < len(order) else least
        bound = self._level + lines @ self._centre
        bound += price + self._room @ np.maximum(rises - price, 0)
        if bound < 0:
            bound += self._rounding(self._slopes, price)
        if bound < self.bound:
            self.bound, self._best, self._best_price = bound, self._slopes, price

        used = order[: last + 1]
        shares = self._room[used] - np.maximum(filled[: last + 1] - 1, 0)
        self._shares *= 0.8
        self._shares[used] += 0.2 * shares
        t = self._centre + shares @ self._vertices[used] @ self._inputs
        move = self._descent.step(-np.sign(self._weights) * t)
        self._slopes = np.minimum(
            np.maximum(self._slopes + move, self._limits[0]), self._limits[1]
        )
        return bool(bound < 0)

    def checked(self) -> float:
        """Return the best bound, with its rounding."""
        return self.bound + self._rounding(self._best, self._best_price)

    def _rounding(self, slopes: np.ndarray, price: float) -> float:
        size = (abs(self._weights) * (1 + abs(slopes))) @ self._magnitudes
        return OWN_ROUNDING * (size + price) * (1 + self._room.sum())

    def split(self) -> list[Self]:
        """Split on the sign of the ReLU that Jensen's inequality treats most loosely."""
        if not self._is_relu.any():
            return [self]
        used = self._shares > 0
        shares, moves = self._shares[used], self._vertices[used] @ self._inputs
        average = shares @ np.maximum(self._centre + moves, 0)
        average += (1 - shares.sum()) * np.maximum(self._centre, 0)
        slack = self._weights * (average - np.maximum(self._centre + shares @ moves, 0))
        unit = np.where(self._is_relu, slack, -np.inf).argmax()
        is_unit = np.arange(len(slack)) == unit
        level, rises = self._relu_part(is_unit)
        parts = []
        for limits in np.array([[-np.inf, 0], [1, np.inf]]):
            part = copy(self)
            part._is_relu = self._is_relu & ~is_unit
            part._level, part._rises = self._level - level, self._rises - rises
            part._limits = np.where(is_unit, limits[:, None], self._limits)
            part._best = part._slopes = self._best.clip(*part._limits)
            part._descent = Descent(self._slopes, 0.15, floor=0.02)
            part._shares, part.bound = self._shares.copy(), np.inf
            parts.append(part)
        return parts
