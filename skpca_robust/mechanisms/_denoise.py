"""What the eigenvalues of a noised Gram matrix say of the data behind it."""

import numpy as np
from scipy.optimize import isotonic_regression


def variance_shares(
    eigenvalues: np.ndarray, deviation: float, spike: float
) -> tuple[np.ndarray, bool]:
    """Estimate the share of the data's variance along each noised eigenvector.

    `eigenvalues` are all of them, descending. `deviation` is that of the noise off
    the diagonal, and `spike` the eigenvalue that centring on a noised mean adds.
    Also return whether these two alone could have made the spectrum.
    """
    values, spike, side = eigenvalues / deviation, spike / deviation, len(eigenvalues)
    # The edge of Wigner's semicircle, or where the spike lands if it clears that
    # (Baik, Ben Arous and Peche); and then room for chance.
    pull = max(spike * (1 + 2 / side**0.5), side**0.5)
    if values[0] < 1.1 * (pull + side / pull) + 1.5:
        return np.full(side, 1 / side), True
    # Noise pushes eigenvalues apart, by this much on average (Stein's lemma).
    kept = values - [2 * np.sum(1 / (v - values[values != v])) for v in values]
    kept[0] -= spike
    kept = isotonic_regression(kept, increasing=False).x
    # The trace is noised too, so add two deviations of it, spread evenly.
    kept = np.maximum(kept, 0) + 2 * (2 / side) ** 0.5
    return kept / kept.sum(), False
