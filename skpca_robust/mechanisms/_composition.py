"""The cost of DP-SGD and of whole pipelines."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.optimize import brentq

from ..data._extras import import_extra
from ._events import Event, Gaussian, Laplace, OneOf, Training
from ._noise import analytic_sigma, gaussian_delta

# The accountant convolves by FFT, whose rounding swamps a smaller delta, and it
# overflows not far above this epsilon.
LEAST_DELTA, GREATEST_EPSILON = 1e-12, 300.0
_LEAST_NOISE = 0.06
# The rounding that each step may add to delta: twice the most that a second
# accountant has shown.
_ROUNDING = 1e-16
_MOST_STEPS, _LONG_RUN, _CHUNK = 10**7, 10**5, 1000


def composed_epsilon(
    events: Sequence[Event], delta: float, add_remove: bool = False
) -> float:
    """Return the epsilon at `delta` of all the events, each after those before it.

    Gaussian mechanisms compose to one, exactly. With `add_remove`, neighbours differ by
    zeroing one unit's terms, and the other events must be stated for that.
    """
    pure = math.fsum(event.epsilon for event in events if isinstance(event, Laplace))
    gaussians = [event for event in events if isinstance(event, Gaussian)]
    rest = tuple(event for event in events if isinstance(event, Training | OneOf))
    mu = math.hypot(*(1 / analytic_sigma(*event) for event in gaussians))
    if not (mu or rest):
        return pure
    if not delta or (rest and delta < _least_delta(_n_steps(rest))):
        return math.inf
    if rest:
        return pure + _accounted_epsilon(mu, rest, delta, add_remove)
    if [event.delta for event in gaussians] == [delta]:
        return pure + gaussians[0].epsilon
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
    beside: tuple[Event, ...] = (),
) -> Training:
    """Return the run with the least noise that, with `beside`, stays in the budget."""
    epsilon = min(epsilon, GREATEST_EPSILON)

    def excess(log_noise: float) -> float:
        run = Training(sampling_rate, n_steps, math.exp(log_noise))
        return composed_epsilon([*beside, run], delta) / epsilon - 1

    # Many small steps are nearly one Gaussian mechanism.
    guess = 2 * sampling_rate * n_steps**0.5 * analytic_sigma(epsilon, delta)
    log_noise = _first_root(excess, math.log(max(guess, 0.5)))
    return Training(sampling_rate, n_steps, math.exp(log_noise))


def check_accountable(delta: float, n_steps: int) -> None:
    """Refuse a budget that DP-SGD's accountant cannot work with."""
    import_extra("dp_accounting", "dp")
    if n_steps > _MOST_STEPS:
        raise ValueError(
            f"At most {_MOST_STEPS:,} steps can be accounted for, got n_steps={n_steps}. "
            "Take fewer, at a higher sampling_rate."
        )
    if delta < (least := _least_delta(n_steps)):
        fewer = ", or take fewer steps" * (delta >= LEAST_DELTA)
        raise ValueError(
            f"Private training with n_steps={n_steps} needs a delta of at least "
            f"{least:g}, got {delta:g}: rounding would swamp it. Raise delta{fewer}."
        )


def _least_delta(n_steps: int) -> float:
    return max(LEAST_DELTA, float(f"{2 * _ROUNDING * n_steps:.2g}"))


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


def _runs(events: Sequence[Event]) -> Iterator[Training]:
    for event in events:
        if isinstance(event, OneOf):
            yield from _runs([inner for option in event.options for inner in option])
        elif isinstance(event, Training):
            yield event


def _n_steps(events: Sequence[Event]) -> int:
    return sum(run.n_steps for run in _runs(events))


@lru_cache(maxsize=256)
def _accounted_epsilon(
    mu: float, events: tuple[Event, ...], delta: float, add_remove: bool
) -> float:
    # Any grid gives an upper bound.
    grid = max(min(map(_grid, _runs(events)), default=1e-3), mu / 2000)
    grid /= 2 if add_remove else 1
    total = _losses(events, grid, delta, add_remove)
    if mu:
        total = total.compose(_gaussian(2 / mu, grid))
    rounding = _ROUNDING * _n_steps(events)
    # The grid's own pessimism covers a smaller share.
    is_felt = rounding > 1e-4 * delta
    with np.errstate(over="ignore"):
        epsilon = float(total.get_epsilon_for_delta(delta - rounding * is_felt))
    if math.isinf(epsilon) and mu:
        # The accountant has overflowed, but a plain sum always holds.
        half = delta / 2
        return gaussian_epsilon(1 / mu, half) + _accounted_epsilon(
            0, events, half, add_remove
        )
    return epsilon


def _gaussian(
    noise: float, grid: float, rate: float = 1.0, add_remove: bool = False
) -> Any:
    """Under REPLACE_ONE `noise` is relative to half the sensitivity: a row's own norm."""
    dp = import_extra("dp_accounting", "dp")
    kinds = dp.NeighboringRelation
    return dp.pld.privacy_loss_distribution.from_gaussian_mechanism(
        noise,
        sampling_prob=rate,
        value_discretization_interval=grid,
        neighboring_relation=kinds.ADD_OR_REMOVE_ONE
        if add_remove
        else kinds.REPLACE_ONE,
    )


def _losses(
    events: Sequence[Event], grid: float, delta: float, add_remove: bool
) -> Any:
    """Return the privacy loss distribution of the events together."""
    library = import_extra("dp_accounting", "dp").pld
    pld = library.privacy_loss_distribution
    total = pld.identity(grid)
    for event in events:
        match event:
            case Training(rate, n_steps, noise):
                own = _repeated(_gaussian(noise, grid, rate, add_remove), n_steps)
            case Gaussian():
                own = _gaussian(2 * analytic_sigma(*event), grid)
            case Laplace(epsilon):
                budget = library.common.DifferentialPrivacyParameters(epsilon)
                own = pld.from_privacy_parameters(budget, grid)
            case OneOf(options):
                each = [_losses(option, grid, delta, add_remove) for option in options]
                own = pld.PrivacyLossDistribution(_envelope(each, grid, delta))
        total = total.compose(own)
    return total


def _envelope(options: list[Any], grid: float, delta: float) -> Any:
    """Return losses whose delta is the greatest of the options' at every epsilon.

    That each option fits the budget after the same earlier events would not be enough,
    since their answers pick the option.
    """
    pmf = import_extra("dp_accounting", "dp").pld.pld_pmf
    reach = max(option.get_epsilon_for_delta(delta) for option in options)
    # Whatever lies beyond the last point counts as an infinite loss.
    last = int(min(3 * reach, 2 * GREATEST_EPSILON) / grid) + 10
    epsilons = grid * np.arange(-last, last + 1)
    deltas = np.max([option.get_delta_for_epsilon(epsilons) for option in options], 0)
    falling = np.maximum.accumulate(deltas[::-1])[::-1].clip(0, 1)
    return pmf.create_pmf_pessimistic_connect_dots_fixed_gap(grid, -last, last, falling)


def _grid(run: Training) -> float:
    """Return a tenth of one step's privacy loss, which is tight and quick."""
    rate, n_steps, noise = run
    # Where hardly a row is drawn, the loss is a long tail, and needs no fine grid.
    least_rate = 0.003 if rate * n_steps > 0.01 else 0.03
    return 0.2 * max(rate, least_rate) * max(1 / noise, 0.1 / noise**2)


def _repeated(step: Any, n_steps: int) -> Any:
    """Compose a long run in chunks: at once, dp-accounting takes minutes."""
    if n_steps <= _LONG_RUN:
        return step.self_compose(n_steps)
    n_chunks, rest = divmod(n_steps, _CHUNK)
    chunks = step.self_compose(_CHUNK).self_compose(n_chunks)
    return chunks.compose(step.self_compose(rest)) if rest else chunks
