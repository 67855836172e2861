"""A second accountant, which shares nothing with dp-accounting."""

import numpy as np
from scipy import stats


def replace_one_delta(epsilon, rate, n_steps, noise, gaussian_sigma=np.inf):
    """Return delta for DP-SGD and, beside it, Gaussian noise at sensitivity 1.

    At worst the replaced row's gradient is +1 on one side and -1 on the other. This
    inverts the characteristic function of the privacy loss by quadrature.
    """
    x, dx = np.linspace(-1 - 12 * noise, 1 + 12 * noise, 1500, retstep=True)
    p, q = (
        (1 - rate) * stats.norm.pdf(x, 0, noise) + rate * stats.norm.pdf(x, side, noise)
        for side in (1, -1)
    )
    loss, mu = np.log(p / q), 1 / gaussian_sigma
    spread = (n_steps * np.sum(p * dx * loss**2) + mu**2) ** 0.5
    t, dt = np.linspace(-14 / spread, 14 / spread, 401, retstep=True)
    s = 3 / spread + 1j * t
    moments = (np.exp(s[:, None] * loss) @ (p * dx)) ** n_steps
    moments *= np.exp(mu**2 / 2 * s * (s + 1))
    # The Laplace transform of (1 - exp(epsilon - loss))+.
    return (
        (moments * np.exp(-s * epsilon) / (s * (s + 1))).sum().real * dt / (2 * np.pi)
    )
