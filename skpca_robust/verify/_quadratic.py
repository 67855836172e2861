"""Tune the multipliers of the Lagrangian, in float32. No proof rests on this file.

The bound is smoothed by a log-barrier, whose gradient is a set of averages over a
Gaussian "worst case". Each constraint reads ``mean(left) <= mean(right)``, and its
multiplier moves by the logarithm of their ratio.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.linalg.lapack import ssyevd

from ._descent import Descent
from ._lagrangian import (
    Ellipsoid,
    Multipliers,
    checked_bound,
    cholesky,
    quadratic_form,
    solve_lower,
)
from ._program import LEAST_SIDE, Array, Problem

# From a start that is near the best: the rate, the barrier and the patience. One layer
# behind many components gains little from splits, and each of its steps costs more.
_WIDE, _WHEN_WIDE, _OTHERWISE = 24, (0.1, 1e-3, 0.7), (0.1, 2e-3, 1.5)
# Past this many unstable units before the last hidden layer, a step counts as several.
_MANY_UNITS = 512


class _WorstCase(NamedTuple):
    """The bound once the inputs' multipliers are scaled by `scale`, and its Gaussian."""

    bound: float
    scale: float
    x: Array
    ratios: Array
    t_mean: Array
    t_variance: Array


class QuadraticBound:
    """A problem, and the best multipliers found for it so far."""

    least_steps = 8

    def __init__(
        self, problem: Problem, start: Array | None, tuned: Problem | None = None
    ) -> None:
        self._problem, self._tuned = problem, tuned or problem.in_float32()
        n_units = sum(len(layer.above) for layer in problem.layers[:-1])
        self.cost = max(1.0, (n_units / _MANY_UNITS) ** 2)
        is_wide = len(problem.layers) == 1 and problem.basis.shape[1] >= _WIDE
        rate, self._barrier, self.patience = _WHEN_WIDE if is_wide else _OTHERWISE
        if start is None or not np.isfinite(start).all():
            self._values, rate, self._barrier = _first_guess(self._tuned), 0.3, 5e-3
        else:
            self._values = start.astype(np.float32)
        self._descent = Descent(self._values, rate, floor=0.05)
        self._best, self._slack = self._values.copy(), np.zeros(0, np.float32)
        self.bound = np.inf
        self.x: Array = np.zeros(len(problem.basis))

    def step(self) -> bool:
        """Try the current multipliers and move them. Return whether they prove it."""
        values, multipliers = self._values, Multipliers.view(self._tuned, self._values)
        inputs = values[: len(values) - multipliers.units.size]
        self._barrier = max(0.96 * self._barrier, 2e-4)
        worst = _worst_case(self._tuned, multipliers, self._barrier)
        if worst is None or not np.isfinite(worst.ratios).all():
            inputs += inputs.mean() / 100
            for _, weights in list(multipliers.by_layer(self._tuned))[:-1]:
                weights *= 1.5
            return False
        inputs *= worst.scale
        if worst.bound < 0 and checked_bound(self._problem, values) < 0:
            return True
        if worst.bound < self.bound:
            self.bound, self.x, self._best = worst.bound, worst.x, values.copy()
            mean, variance = worst.t_mean, worst.t_variance
            spread = np.sqrt(variance) * (np.sqrt(mean**2 + variance) - abs(mean))
            self._slack = multipliers.units[2] * spread
        values *= np.exp(self._descent.step(np.log(np.maximum(worst.ratios, 1e-6))))
        np.minimum(np.maximum(values, 1e-9), 1e4, out=values)
        np.maximum(inputs, 1e-4 / len(inputs) * inputs.sum(), out=inputs)
        return False

    def checked(self) -> float:
        """Return the bound that the best multipliers give in float64."""
        return checked_bound(self._problem, self._best)

    def split(self) -> list[Self]:
        """Split on the sign of the unit that the bound treats most loosely."""
        sides = np.hstack([layer[1:] for layer in self._tuned.layers])
        is_unsplit = sides.min(axis=0) > LEAST_SIDE
        if not (self._slack.size and is_unsplit.any()):
            return [self]
        unit, parts = int(np.where(is_unsplit, self._slack, -1).argmax()), []
        for active in (False, True):
            values = self._best.copy()
            weights = Multipliers.view(self._tuned, values).units[:, unit]
            weights[int(active)] = (
                weights[:2] @ sides[:, unit] + weights[2]
            ) / LEAST_SIDE
            problem, tuned = (
                whole.split(unit, active=active)
                for whole in (self._problem, self._tuned)
            )
            parts.append(type(self)(problem, values, tuned))
        return parts


def _first_guess(problem: Problem) -> Array:
    """Weigh each constraint by the mean and the spread of the gradient that it meets."""
    units: list[Array] = []
    gradient, spread = problem.objective, 0 * problem.objective
    for inputs, above, below in reversed(problem.layers):
        n = len(inputs)
        weight, noise = gradient[n:], spread[n:]
        least = 0.03 * (abs(weight) + noise) + 1e-7
        concave = np.maximum(-weight, 0) + noise
        a, b = (concave * below + least) / above, (concave * above + least) / below
        d = np.maximum(weight, 0) / np.sqrt(above * below) + least + 5 * noise
        units.insert(0, np.stack([a, b, d]))
        gradient = gradient[:n] + inputs @ (weight * above)
        variance = (weight**2 + noise**2) * above * below
        spread = np.sqrt(spread[:n] ** 2 + inputs**2 @ variance)
    basis, (square, linear, _) = problem.basis, problem.budget
    box = np.sqrt((basis @ gradient[1:]) ** 2 + 2 * basis**2 @ spread[1:] ** 2) + 1e-9
    if square.any():
        price = np.sqrt((box**2 / (square + 1e-12)).sum(axis=1))
        box *= 0.3
    else:
        price = (box / (linear + 1e-12)).max(axis=1)
    return np.concatenate([box, price, np.hstack(units).ravel()])


def _worst_case(
    problem: Problem, multipliers: Multipliers, barrier: float
) -> _WorstCase | None:
    """Maximise the smoothed Lagrangian, or return None if it is unbounded."""
    ellipsoid = Ellipsoid.covering(problem, multipliers)
    image = ellipsoid.image(problem.basis, 1e-8)
    if image is None:
        return None
    form, k = quadratic_form(problem, multipliers), len(image)
    response = None
    if len(form) > k:  # Maximise out the earlier layers' outputs.
        factor = cholesky(-form[k:, k:])
        if factor is None:
            return None
        coupling = solve_lower(factor, form[k:, :k])
        form = form[:k, :k] + coupling.T @ coupling
        response = solve_lower(factor, coupling, transposed=True)
    # In q, x, y and t, column 0 is the mean and the others factor the covariance.
    bound, nu, q = _trust_region(image.T @ form @ image, barrier, ellipsoid.size)
    x = problem.basis @ solve_lower(image[1:, 1:], q[1:], transposed=True)
    stretch, spread = ellipsoid.axes**2, _dot(x[:, 1:], x[:, 1:])
    x = stretch * x[:, 0] + ellipsoid.centre
    y = image @ q
    y = y if response is None else np.concatenate([y, response @ y])
    squares, budget = x**2 + stretch**2 * spread, problem.budget
    spent = budget.square @ squares + budget.linear @ x + budget.level
    ratios, mean, variance = _unit_ratios(problem, multipliers, y)
    ratios = np.concatenate([squares, spent, ratios.ravel()])
    return _WorstCase(bound, nu / ellipsoid.size, x, ratios, mean, variance)


def _trust_region(
    form: Array, barrier: float, guess: float
) -> tuple[float, float, Array]:
    """Return the bound of a form over the unit ball, its multiplier, and its Gaussian."""
    values, vectors, _ = ssyevd(form[1:, 1:])
    linear = form[0, 1:] @ vectors
    top = max(values[-1], 0)
    spacings, tau = top - values, barrier * (top + np.sqrt(linear @ linear))
    # Newton's method on the secular equation. Its root is no less than this.
    least = max(tau, (abs(linear) - spacings).max())
    excess = max(least, guess - top)
    for _ in range(8):
        inverse = 1 / (spacings + excess)
        means, variances = (linear * inverse) ** 2, tau * inverse
        total = (means + variances).sum()
        change = total * (total**0.5 - 1) / ((means + variances / 2) @ inverse)
        excess = max(least, excess + change)
        if abs(total - 1) < 0.05:
            break
    inverse = 1 / (spacings + excess)
    q = np.zeros(form.shape, form.dtype)
    q[0, 0], q[1:, 0] = 1, vectors @ (linear * inverse)
    q[1:, 1:] = vectors * np.sqrt(tau * inverse)
    return form[0, 0] + top + excess + linear**2 @ inverse, top + excess, q


def _unit_ratios(
    problem: Problem, multipliers: Multipliers, y: Array
) -> tuple[Array, Array, Array]:
    """Return the ratios of each unit's constraints, and its input's mean and variance."""
    ratios, moments = [], []
    for depth, (layer, (a, b, d)) in enumerate(multipliers.by_layer(problem), 1):
        (inputs, above, below), n = layer, len(layer.inputs)
        t = inputs.T @ y[:n]
        t0, tt = t[:, 0], _dot(t, t)
        if depth < len(problem.layers):
            z = y[n : n + len(t)]
            z0, zt, zz = z[:, 0], _dot(z, t), _dot(z, z)
        else:  # There z is a line in t.
            slope = (b + d / 2) / (total := a + b + d)
            shift = (problem.objective[n:] + a * above + b * below) / (2 * total)
            z0, zt = slope * t0 + shift, slope * tt + shift * t0
            zz = slope * zt + shift * z0
        ratios.append(
            [
                (zz - above * z0) / above**2,
                (zz - 2 * zt + tt - below * (z0 - t0)) / below**2,
                (zz - zt) / (tt + 1e-12),
            ]
        )
        moments.append([t0, np.maximum(tt - t0**2, 0)])
    mean, variance = np.concatenate(moments, axis=1)
    return 1 + 4 * np.concatenate(ratios, axis=1), mean, variance


def _dot(first: Array, second: Array) -> Array:
    return np.einsum("ij,ij->i", first, second)
