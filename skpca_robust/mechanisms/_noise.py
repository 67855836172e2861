"""The Gaussian and Laplace mechanisms, and how one budget is split among queries."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import brentq
from scipy.special import log_ndtr, ndtr, ndtri

from ._samplers import Sampler

# How often noise may exceed `Mechanism.margin`.
_RARELY = 1e-4


def gaussian_delta(epsilon: float, sigma: float) -> float:
    """Return delta at sensitivity 1, by the exact condition of Balle and Wang."""
    near, far = 0.5 / sigma, epsilon * sigma
    return ndtr(near - far) - np.exp(min(epsilon + log_ndtr(-near - far), 0))


def analytic_sigma(epsilon: float, delta: float) -> float:
    """Return the least Gaussian noise that is private at sensitivity 1."""
    root = brentq(
        lambda s: gaussian_delta(epsilon, np.exp(s)) - delta, -60, 60, xtol=1e-13
    )
    # Round up: the two terms of delta cancel, and the more so at a small epsilon.
    return float(np.exp(root + 1e-12 * (1 + 1 / epsilon)))


def gram_sensitivity(n_features: int, radius: float, order: int) -> float:
    """Bound the change in X'X when one row of norm at most `radius` is replaced.

    `order` 2 is the Frobenius norm, and 1 the L1 norm of the upper triangle.
    """
    return (2**0.5 if order == 2 else n_features / 2**0.5 + 1) * radius**2


@dataclass(frozen=True)
class Mechanism:
    """A budget for one query, as the scale of its noise at sensitivity 1.

    `order` is the norm in which sensitivities must be stated: 2 for Gaussian noise,
    and 1 for Laplace noise. Either way ``unit ** -order`` adds up over queries, also
    where each depends on the answers before it.
    """

    unit: float
    order: int
    sampler: Sampler

    @classmethod
    def of(cls, epsilon: float, delta: float, sampler: Sampler) -> "Mechanism":
        """Return the Gaussian mechanism, or the Laplace one if `delta` is 0."""
        if delta:
            return cls(analytic_sigma(epsilon, delta), 2, sampler)
        return cls(1 / epsilon, 1, sampler)

    def part(self, share: float) -> "Mechanism":
        """Return a share of the budget. Shares that add up to 1 cost the whole."""
        return replace(self, unit=self.unit / share ** (1 / self.order))

    def split(self, share: float) -> tuple["Mechanism", "Mechanism"]:
        """Return a share of the budget, and the rest."""
        return self.part(share), self.part(1 - share)

    def joined(self, other: "Mechanism") -> "Mechanism":
        """Return the budget of both together."""
        return self.part(1 + (self.unit / other.unit) ** self.order)

    def scale(self, sensitivity: float) -> float:
        """Return the Gaussian's sigma, or the Laplace distribution's b."""
        return sensitivity * self.unit

    def deviation(self, sensitivity: float) -> float:
        """Return the standard deviation of the noise."""
        return self.scale(sensitivity) * (1 if self.order == 2 else 2**0.5)

    def cube(self, size: int) -> float:
        """Return the sensitivity of `size` sums of terms that lie between 0 and 1."""
        return size ** (1 / self.order)

    def margin(self, sensitivity: float) -> float:
        """Return a value that one draw of noise rarely exceeds."""
        scales = -ndtri(_RARELY) if self.order == 2 else -np.log(2 * _RARELY)
        return float(scales * self.scale(sensitivity))

    def perturb(self, values: np.ndarray, sensitivity: float) -> np.ndarray:
        """Answer the query: add independent noise to each entry of a vector."""
        return self.sampler.add(
            values, self.scale(sensitivity), sensitivity, self.order == 2
        )

    def perturb_gram(self, gram: np.ndarray, sensitivity: float) -> np.ndarray:
        """Answer the query, for an upper triangle."""
        upper = np.triu(np.ones(gram.shape, dtype=bool), 1)
        noised = np.diag(self.perturb(gram.diagonal(), sensitivity))
        # An entry off the diagonal counts twice in the Frobenius norm.
        weight = 2**0.5 if self.order == 2 else 1
        noised[upper] = self.perturb(gram[upper], sensitivity / weight)
        return noised

    def gram_deviation(self, sensitivity: float) -> float:
        """Return the standard deviation of that noise, off the diagonal."""
        return self.deviation(sensitivity / (2**0.5 if self.order == 2 else 1))
