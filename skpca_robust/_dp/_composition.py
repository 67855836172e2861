"""The cost of DP-SGD and of whole pipelines, for replace-one neighbours."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

from scipy.optimize import brentq

from .._utils._extras import import_extra
from ._noise import analytic_sigma, gaussian_delta

# The accountant convolves by FFT, whose rounding swamps a smaller delta, and it
# overflows not far above this epsilon.
LEAST_DELTA, GREATEST_EPSILON = 1e-12, 300.0
_LEAST_NOISE = 0.06


class Training(NamedTuple):
    """A run of DP-SGD. Its noise is `noise_multiplier` times the clipping norm."""

    sampling_rate: float
    n_steps: int
    noise_multiplier: float


def composed_epsilon(
    budgets: Sequence[tuple[float, float]], runs: Sequence[Training], delta: float
) -> float:
    """Return the epsilon at `delta` of one-shot mechanisms and of training `runs`.

    Each of `budgets` is the (epsilon, delta) of a Gaussian mechanism, or with delta 0
    that of a Laplace one. Gaussian mechanisms compose to one, exactly.
    """
    pure = math.fsum(epsilon for epsilon, own in budgets if not own)
    gaussians = [(epsilon, own) for epsilon, own in budgets if own]
    mu = math.hypot(*(1 / analytic_sigma(*budget) for budget in gaussians))
    if not (mu or runs):
        return pure
    if not delta or (runs and delta < LEAST_DELTA):
        return math.inf
    if runs:
        return pure + _accounted_epsilon(mu, tuple(runs), delta)
    if [own for _, own in gaussians] == [delta]:
        return pure + gaussians[0][0]
    return pure + gaussian_epsilon(1 / mu, delta)


def gaussian_epsilon(sigma: float, delta: float) -> float:
    """Return the least epsilon of Gaussian noise, at sensitivity 1."""
    if gaussian_delta(0, sigma) <= delta:
        return 0.0
    most = 1 / sigma**2 + 40 / sigma
    return brentq(lambda e: gaussian_delta(e, sigma) - delta, 0, most, xtol=1e-300)


@lru_cache(maxsize=256)
def calibrate(
    epsilon: float,
    delta: float,
    sampling_rate: float,
    n_steps: int,
    beside: tuple[tuple[float, float], ...] = (),
) -> Training:
    """Return the run with the least noise that, with `beside`, stays in the budget."""
    epsilon = min(epsilon, GREATEST_EPSILON)

    def excess(log_noise: float) -> float:
        run = Training(sampling_rate, n_steps, math.exp(log_noise))
        return composed_epsilon(beside, [run], delta) / epsilon - 1

    # Many small steps are nearly one Gaussian mechanism.
    guess = 2 * sampling_rate * n_steps**0.5 * analytic_sigma(epsilon, delta)
    log_noise = _first_root(excess, math.log(max(guess, 0.5)))
    return Training(sampling_rate, n_steps, math.exp(log_noise))


def check_accountable(delta: float) -> None:
    """Refuse a budget that DP-SGD's accountant cannot work with."""
    import_extra("dp_accounting", "dp")
    if delta < LEAST_DELTA:
        raise ValueError(
            f"Private training needs a delta of at least {LEAST_DELTA:g}, got {delta:g}."
        )


def _first_root(falling: Callable[[float], float], start: float) -> float:
    """Return a point just past the root, where `falling` was seen to be at most 0."""
    step = 0.3 if falling(start) > 0 else -0.3
    while (falling(start + step) > 0) == (step > 0):
        start += step
        # Where delta exceeds a row's chance of being drawn, no noise is too little.
        if start < math.log(_LEAST_NOISE):
            return start
    root = brentq(falling, start, start + step, xtol=3e-5)
    while falling(root) > 0:
        root += 2e-5
    return root


@lru_cache(maxsize=256)
def _accounted_epsilon(mu: float, runs: tuple[Training, ...], delta: float) -> float:
    dp = import_extra("dp_accounting", "dp")
    # A tenth of one step's privacy loss. Any grid gives an upper bound, and this one
    # keeps it tight and quick at every epsilon.
    grid = min(
        0.2 * max(rate, 0.003) * max(1 / noise, 0.1 / noise**2)
        for rate, _, noise in runs
    )
    accountant = dp.pld.PLDAccountant(
        dp.NeighboringRelation.REPLACE_ONE, max(grid, mu / 2000)
    )
    # Under REPLACE_ONE a multiplier is relative to half the sensitivity. For a run
    # that is the clipping norm.
    for rate, n_steps, noise in runs:
        step = dp.PoissonSampledDpEvent(rate, dp.GaussianDpEvent(noise))
        accountant.compose(step, n_steps)
    if mu:
        accountant.compose(dp.GaussianDpEvent(2 / mu))
    return float(accountant.get_epsilon(delta))
