"""Calibrated noise for a sum of rows, and for their Gram matrix."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import log_ndtr, ndtr

from .._utils._extras import import_extra


def analytic_sigma(epsilon: float, delta: float) -> float:
    """Return the least Gaussian noise that is private at sensitivity 1.

    This solves the exact condition of Balle and Wang (2018).
    """

    def excess(log_sigma: float) -> float:
        near, far = 0.5 * np.exp(-log_sigma), epsilon * np.exp(log_sigma)
        tail = np.exp(min(epsilon + log_ndtr(-near - far), 0))
        return ndtr(near - far) - tail - delta

    # Round up: the root finder may land on either side.
    return float(np.exp(brentq(excess, -60, 60, xtol=1e-13) + 1e-12))


def gram_sensitivity(n_features: int, radius: float, order: int) -> float:
    """Bound the change in X'X when one row of norm at most `radius` is replaced.

    `order` 2 is the Frobenius norm, and 1 the L1 norm of the upper triangle.
    """
    return (2**0.5 if order == 2 else n_features / 2**0.5 + 1) * radius**2


@dataclass(frozen=True)
class Mechanism:
    """One spend of budget: Gaussian if `delta` is positive, and Laplace if it is 0."""

    epsilon: float
    delta: float
    sampler: str
    rng: np.random.Generator
    is_seeded: bool

    @property
    def order(self) -> int:
        """The norm in which sensitivities must be stated."""
        return 2 if self.delta else 1

    def scale(self, sensitivity: float) -> float:
        """Return the Gaussian's sigma, or the Laplace distribution's b."""
        if self.delta:
            return sensitivity * analytic_sigma(self.epsilon, self.delta)
        return sensitivity / self.epsilon

    def perturb(self, values: np.ndarray, scale: float) -> np.ndarray:
        """Add independent noise to each entry of a vector."""
        if self.sampler == "numpy":
            draw = self.rng.normal if self.delta else self.rng.laplace
            return draw(values, scale)
        mechanisms = import_extra("diffprivlib").mechanisms
        # Without a seed, diffprivlib draws from the operating system's generator.
        seed = int(self.rng.integers(2**32)) if self.is_seeded else None
        # The unit budgets make it draw at our scale, which holds at any epsilon.
        if self.delta:
            mechanism = mechanisms.GaussianAnalytic(
                epsilon=1.0,
                delta=1e-5,
                sensitivity=scale / analytic_sigma(1.0, 1e-5),
                random_state=seed,
            )
        else:
            mechanism = mechanisms.Laplace(
                epsilon=1.0, sensitivity=scale, random_state=seed
            )
        return np.array([mechanism.randomise(value) for value in values.tolist()])

    def perturb_gram(self, gram: np.ndarray, scale: float) -> np.ndarray:
        """Add noise to an upper triangle, at `scale` on the diagonal."""
        # An entry off the diagonal counts twice in the Frobenius norm.
        off_scale = scale / 2**0.5 if self.delta else scale
        upper = np.triu(np.ones(gram.shape, dtype=bool), 1)
        noised = np.diag(self.perturb(gram.diagonal(), scale))
        noised[upper] = self.perturb(gram[upper], off_scale)
        return noised
