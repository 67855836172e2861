"""The Lagrangian of a problem, and the float64 check that accepts its bound."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import get_lapack_funcs

from ._linear import OWN_ROUNDING
from ._program import Array, Problem, Units


class Multipliers(NamedTuple):
    """Positive weights of the constraints: `units` is (a, b, d) by unstable unit."""

    box: Array
    budget: Array
    units: Array

    @classmethod
    def view(cls, problem: Problem, values: Array) -> "Multipliers":
        """Name the parts of a flat array, without copying."""
        n_box = len(problem.basis)
        n_inputs = n_box + len(problem.budget.level)
        units = values[n_inputs:].reshape(3, -1)
        return cls(values[:n_box], values[n_box:n_inputs], units)

    def by_layer(self, problem: Problem) -> Iterator[tuple[Units, Array]]:
        """Pair each layer with its (a, b, d)."""
        start = 0
        for layer in problem.layers:
            yield layer, self.units[:, start : start + len(layer.above)]
            start += len(layer.above)


class Ellipsoid(NamedTuple):
    """The set ``sum(((x - centre) / axes) ** 2) <= 1``, which covers the ball.

    `size` is the sum of multipliers that it was divided by.
    """

    centre: Array
    axes: Array
    size: float

    @classmethod
    def covering(cls, problem: Problem, multipliers: Multipliers) -> "Ellipsoid":
        """Add up the constraints on x, and complete the square."""
        budget, (box, price, _) = problem.budget, multipliers
        curvature = box + price @ budget.square
        centre = price @ budget.linear / (-2 * curvature)
        spent = box.sum() + curvature @ centre**2
        size = spent + price @ (1 - budget.level)
        size += OWN_ROUNDING * (spent + price @ (1 + abs(budget.level)))
        return cls(centre, np.sqrt(size / curvature), size)

    def image(self, basis: Array, slack: float) -> Array | None:
        """Return E such that ``(1, v) = E @ (1, q)`` for a q in the unit ball."""
        scaled = self.axes[:, None] * basis
        shape = scaled.T @ scaled
        shape.flat[:: len(shape) + 1] += slack * shape.trace()
        factor = cholesky(shape)
        if factor is None:
            return None
        image = np.zeros((len(shape) + 1,) * 2, basis.dtype)
        image[0, 0], image[1:, 0], image[1:, 1:] = 1, self.centre @ basis, factor
        return image


def quadratic_form(problem: Problem, multipliers: Multipliers) -> Array:
    """Return H such that the objective is at most ``y @ H @ y``.

    The last layer's outputs have been maximised out, so y ends before them.
    """
    *earlier, ((inputs, above, below), (a, b, d)) = multipliers.by_layer(problem)
    n, total = len(inputs), a + b + d
    push = problem.objective[n:] + a * above + b * below
    form = (inputs * ((d * d / 4 - a * b) / total)) @ inputs.T
    linear = problem.objective[:n] + inputs @ (push * (b + d / 2) / total - b * below)
    linear[0] += push @ (push / total) / 4
    for (inputs, above, below), (a, b, d) in earlier:
        t, z = slice(len(inputs)), slice(len(inputs), len(inputs) + len(a))
        cross = inputs * (b + d / 2)
        form[t, t] -= (inputs * b) @ inputs.T
        form[t, z] += cross
        form[z, t] += cross.T
        np.einsum("ii->i", form)[z] -= a + b + d
        linear[z] += a * above + b * below
        linear[t] -= inputs @ (b * below)
    form[0] += linear / 2
    form[:, 0] += linear / 2
    return form


def checked_bound(problem: Problem, values: Array) -> float:
    """Bound a float64 problem from above. Unfit multipliers give infinity."""
    if not (values > 0).all():
        return np.inf
    multipliers = Multipliers.view(problem, values.astype(np.float64))
    ellipsoid = Ellipsoid.covering(problem, multipliers)
    image = ellipsoid.image(problem.basis, OWN_ROUNDING)
    return _bound_over(problem, multipliers, image, ellipsoid.size)


def checked_bounds(problems: Sequence[Problem], values: Sequence[Array]) -> list[float]:
    """Bound several problems of one row over one ellipsoid, the mean of their own.

    Its image costs most, and any ellipsoid that covers the ball serves every target.
    """
    if not all((own > 0).all() for own in values):
        return [np.inf] * len(problems)
    first, exact = problems[0], np.array(values, np.float64)
    each = [Multipliers.view(first, own) for own in exact]
    sizes = np.array([Ellipsoid.covering(first, own).size for own in each])
    if not ((sizes > 0) & np.isfinite(sizes)).all():
        return [np.inf] * len(problems)
    shared = Ellipsoid.covering(first, Multipliers.view(first, 1 / sizes @ exact))
    image = shared.image(first.basis, OWN_ROUNDING)
    return [
        _bound_over(problem, own, image, size)
        for problem, own, size in zip(problems, each, sizes, strict=True)
    ]


def _bound_over(
    problem: Problem, multipliers: Multipliers, image: Array | None, nu: float
) -> float:
    """Bound the problem over an ellipsoid's image, whose multiplier is `nu`."""
    if image is None:
        return np.inf
    form, k = quadratic_form(problem, multipliers), len(image)
    form[:k] = image.T @ form[:k]
    form[:, :k] = form[:, :k] @ image
    np.einsum("ii->i", form)[1:k] -= nu
    factor = cholesky(-form[1:, 1:])
    if factor is None:
        return np.inf
    rise = np.square(solve_lower(factor, form[1:, 0])).sum()
    size = _magnitude(problem, multipliers, image) + len(form) * (
        abs(form).sum() + rise
    )
    bound = form[0, 0] + nu + rise + OWN_ROUNDING * (size + nu)
    return float(bound) if np.isfinite(bound) else np.inf


def _magnitude(problem: Problem, multipliers: Multipliers, image: Array) -> float:
    """Bound the sum of the magnitudes of the terms of ``y @ H @ y``."""
    y = np.ones_like(problem.objective)
    y[: len(image)] = abs(image).sum(axis=1)
    size = abs(problem.objective) @ y
    for (inputs, _, _), weights in multipliers.by_layer(problem):
        reach, total = 1 + y[: len(inputs)] @ abs(inputs), weights.sum(axis=0)
        size += total @ reach**2
    return (
        size
        + ((abs(problem.objective[len(inputs) :]) + total * reach) ** 2 / total).sum()
    )


# scipy.linalg's own wrappers cost more than the work, at these sizes.
def cholesky(matrix: Array) -> Array | None:
    """Return the lower factor, or None unless the matrix is positive definite."""
    factor, failed = get_lapack_funcs("potrf", (matrix,))(matrix, lower=True)
    return None if failed else factor


def solve_lower(factor: Array, values: Array, *, transposed: bool = False) -> Array:
    """Solve by a Cholesky factor, or by its transpose."""
    solve = get_lapack_funcs("trtrs", (factor,))
    return solve(factor, values, lower=True, trans=transposed)[0]
