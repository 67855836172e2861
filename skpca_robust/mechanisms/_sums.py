"""The mechanism of a `Training` event: draw a batch, and release a sum over it."""

from dataclasses import dataclass

import numpy as np

from ..data._people import People
from ._events import Training
from ._samplers import Sampler


@dataclass(frozen=True)
class NoisySums:
    """Each batch is one step of the `run`, and may give one sum.

    A person's term in it depends on their rows and on earlier answers alone, and has a
    Euclidean norm of at most 1. It need not be a gradient.
    """

    run: Training
    sampler: Sampler

    def batch(self, people: People) -> np.ndarray:
        """Return the positions of the rows of a Poisson batch of people."""
        is_drawn = self.sampler.uniform(people.count) < self.run.sampling_rate
        return people.rows_of(np.flatnonzero(is_drawn))

    def release(self, total: np.ndarray) -> np.ndarray:
        """Add the noise to some entries of the sum."""
        return self.sampler.add(total, self.run.noise_multiplier, 1.0, True)
