"""Who draws the noise. Each sampler adds it to a vector, at a given scale."""

import math
import os
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from ..data._extras import import_extra
from ..data._params import RandomState

# OpenDP rounds values to a grid, which adds to their sensitivity. The grid is fine
# enough for that to stay under this share, and the noise grows by as much.
_GRID_SHARE = 2.0**-32
# Other samplers' answers are rounded to a grid, at most this share of the noise's scale.
_RELEASED_SHARE = 2.0**-12
_TAIL = 8


def noise_generator(random_state: RandomState) -> np.random.Generator:
    """Return a generator that is seeded by 128 bits from the system, if unseeded.

    A 31-bit seed, such as scikit-learn's estimators draw, can be searched.
    """
    if random_state is None:
        return np.random.default_rng()
    seed = check_random_state(random_state).randint(2**31 - 1, size=4)
    return np.random.default_rng(seed)


def check_sampler(name: str, known: tuple[str, ...]) -> None:
    """Require one of the `known` samplers, and its package."""
    if name not in known:
        options = " or ".join(map(repr, known))
        raise ValueError(f"sampler must be {options}, got {name!r}.")
    import_extra(name)


@dataclass(frozen=True)
class Sampler:
    """A source of Gaussian or Laplace noise."""

    name: str
    rng: np.random.Generator
    is_seeded: bool

    @classmethod
    def of(cls, name: str, random_state: RandomState) -> "Sampler":
        """Return the sampler `name`. OpenDP takes no seed."""
        is_seeded = random_state is not None and name != "opendp"
        return cls(name, noise_generator(random_state), is_seeded)

    def uniform(self, size: int) -> np.ndarray:
        """Draw from [0, 1): for OpenDP, from the system's cryptographic generator."""
        if self.name != "opendp":
            return self.rng.random(size)
        return (np.frombuffer(os.urandom(8 * size), np.uint64) >> 11) * 2.0**-53

    def add(
        self, values: np.ndarray, scale: float, sensitivity: float, is_gaussian: bool
    ) -> np.ndarray:
        """Add independent noise to each entry.

        Which floats a sum can take depends on the value, so its low bits would betray it
        (Mironov, 2012). Rounding the sum removes them, and costs no privacy.
        """
        if self.name == "opendp" and len(values):
            measurement = opendp_measurement(
                len(values), scale, sensitivity, is_gaussian
            )
            return np.array(measurement(values.astype(np.float64).tolist()))
        if self.name == "diffprivlib":
            noise = self._by_diffprivlib(len(values), scale, is_gaussian)
        elif is_gaussian:
            noise = self.rng.normal(0, scale, len(values))
        else:
            noise = scale * self._laplace(len(values))
        step = 2.0 ** math.floor(math.log2(_RELEASED_SHARE * scale))
        noise += values
        # Adding 0 turns -0 into 0, whose sign would be one more bit.
        return np.rint(noise / step, out=noise) * step + 0.0

    def _laplace(self, size: int) -> np.ndarray:
        """Draw the tail afresh, where one draw's values would be sparser than the grid."""
        lengths, waiting = np.zeros(size), np.arange(size)
        while len(waiting):
            drawn = self.rng.standard_exponential(len(waiting))
            lengths[waiting] += np.minimum(drawn, _TAIL)
            waiting = waiting[drawn >= _TAIL]
        return lengths * self.rng.choice([-1, 1], size)

    def _by_diffprivlib(self, size: int, scale: float, is_gaussian: bool) -> np.ndarray:
        mechanisms = import_extra("diffprivlib").mechanisms
        # Without a seed, diffprivlib draws from the operating system's generator.
        seed = int(self.rng.integers(2**32)) if self.is_seeded else None
        # It takes a budget, not a scale. At these budgets the two are proportional.
        if is_gaussian:
            budget = {"epsilon": 1.0, "delta": 1e-5}
            unit = mechanisms.GaussianAnalytic(**budget, sensitivity=1).variance(0)
            mechanism = mechanisms.GaussianAnalytic(
                **budget, sensitivity=scale / unit**0.5, random_state=seed
            )
        else:
            mechanism = mechanisms.Laplace(
                epsilon=1.0, sensitivity=scale, random_state=seed
            )
        return np.array([mechanism.randomise(0.0) for _ in range(size)])


def opendp_measurement(
    size: int, scale: float, sensitivity: float, is_gaussian: bool
) -> Any:
    """Return OpenDP's exact sampler of discrete noise, on a very fine grid.

    One share more noise pays for the grid. The second makes the discrete Gaussian a
    random rounding of the continuous one that is accounted: see the manual.
    """
    dp = import_extra("opendp.prelude", "opendp")
    dp.enable_features("contrib")
    domain = dp.vector_domain(dp.atom_domain(T=float, nan=False), size=size)
    make, distance = (
        (dp.m.make_gaussian, dp.l2_distance)
        if is_gaussian
        else (dp.m.make_laplace, dp.l1_distance)
    )
    grid = math.floor(math.log2(_GRID_SHARE * min(scale, sensitivity / size)))
    return make(domain, distance(T=float), scale * (1 + _GRID_SHARE) ** 2, k=grid)
