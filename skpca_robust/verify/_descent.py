"""The step rule that tunes every bound."""

import numpy as np

from ._program import Array


class Descent:
    """Adam, with a rate for each entry that grows until its direction turns.

    Directions within about `floor` of 0 give shorter steps.
    """

    def __init__(self, like: Array, rate: float, floor: float) -> None:
        self._mean, self._square = np.zeros_like(like), np.zeros_like(like)
        self._rate, self._floor, self._count = np.full_like(like, rate), floor, 0

    def step(self, direction: Array) -> Array:
        """Return the move to make."""
        self._count += 1
        self._rate *= (direction * self._mean > 0) * np.float32(0.3) + np.float32(0.8)
        # Quicker than clip, at these sizes.
        np.minimum(np.maximum(self._rate, 0.003), 0.5, out=self._rate)
        self._mean += 0.5 * (direction - self._mean)
        self._square += 0.1 * (direction * direction - self._square)
        size = np.sqrt(self._square / (1 - 0.9**self._count)) + self._floor
        return self._rate * self._mean / (size * (1 - 0.5**self._count))
