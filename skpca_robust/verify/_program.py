"""One row's network and ball, as a problem with quadratic constraints.

The names follow docs/certificates.rst. The perturbation is rescaled to x in
[-1, 1]^d, and ``v = x @ basis``. Each unstable unit is rescaled so that its range has
width 1. Every unit is then affine in ``y = (1, v, z)``, where z holds the outputs of
the unstable units, layer after layer.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from ..graph._criterion import Criterion
from ..graph._sparse import Matrix, SparseMatrix
from ..threat._ball import Ball
from ._directions import MOST_VALUES, can_cut, n_directions, narrowest
from ._linear import LinearBounds

Array = NDArray[np.floating[Any]]

# A wider range is still a range, and keeps the multipliers fit for float32.
LEAST_SIDE = 1e-3
# The quadratic bound factors a square matrix with a row for each direction, and for each
# unstable unit before the last hidden layer.
_MOST_VARIABLES = 2048


class Units(NamedTuple):
    """A layer's unstable units: ``t = y[:len(inputs)] @ inputs`` in [-below, above]."""

    inputs: Array
    above: Array
    below: Array


class Budget(NamedTuple):
    """The norm, as ``square @ x**2 + linear @ x + level <= 1``: one line, or none."""

    square: Array
    linear: Array
    level: Array


@dataclass(frozen=True)
class Problem:
    """Maximise ``objective @ y`` over the ball. That is the margin over `scale`."""

    basis: Array
    budget: Budget
    layers: tuple[Units, ...]
    objective: Array
    scale: float

    def in_float32(self) -> Self:
        """Return a copy for tuning, without entries whose products would underflow."""

        def cast(values: Array) -> Array:
            return np.where(abs(values) > 1e-12, values, 0).astype(np.float32)

        return replace(
            self,
            basis=cast(self.basis),
            budget=Budget(*map(cast, self.budget)),
            layers=tuple(Units(*map(cast, units)) for units in self.layers),
            objective=cast(self.objective),
        )

    def split(self, unit: int, *, active: bool) -> Self:
        """Return the part of the problem where an unstable unit has one sign."""
        layers = []
        for inputs, *sides in self.layers:
            if 0 <= unit < inputs.shape[1]:
                sides[active] = sides[active].copy()
                sides[active][unit] = LEAST_SIDE
            unit -= inputs.shape[1]
            layers.append(Units(inputs, *sides))
        return replace(self, layers=tuple(layers))


def has_vertices(bounds: LinearBounds) -> bool:
    """Whether the bound on vertices applies, in place of the quadratic one."""
    return bounds.ball.order == 1 and len(bounds.ranges) == 1


def fits(bounds: LinearBounds) -> Tensor:
    """Mark the rows whose `Program` is small enough to build and to solve."""
    model, depth = bounds.model, len(bounds.ranges)
    counts = torch.stack([bounds.is_unstable(i).sum(dim=1) for i in range(depth)])
    n_moving = (bounds.ball.high > bounds.ball.low).sum(dim=1)
    rank = (n_moving * (2 if bounds.ball.order == 1 else 1)).clamp_max(
        n_directions(model)
    )
    # The number of variables that each layer depends on, the outputs last.
    heights = rank + torch.cat([0 * counts[:1], counts.cumsum(dim=0)])
    values = (heights * torch.tensor(model.widths)[:, None]).amax(dim=0)
    is_solvable = (heights[-2] <= _MOST_VARIABLES) | has_vertices(bounds)
    return is_solvable & (values <= MOST_VALUES) & can_cut(model)


class Program:
    """The problems of one row with hidden layers, one for each target.

    Tuning in float32 needs a basis that `is_orthonormal`, which takes longer to build.
    """

    def __init__(self, bounds: LinearBounds, is_orthonormal: bool) -> None:
        model = bounds.model
        self._n_columns = bounds.ball.low.shape[1]
        self._columns, self._middle, self._half, self._budget = _rescale(bounds.ball)
        first, rest = (factor.numpy() for factor in narrowest(model))
        first = first[self._columns]
        basis = self._half[:, None] * first
        if is_orthonormal or len(basis) < 2 * len(rest):
            self._basis, triangle = np.linalg.qr(basis)
            moves = triangle @ rest
        else:
            lengths = np.sqrt(np.einsum("ij,ij->j", basis, basis))
            self._basis = basis / np.where(lengths > 0, lengths, 1)
            moves = lengths[:, None] * rest
        affine = np.vstack([self._middle @ first @ rest, moves])
        affine[0] += model.origin[0].numpy()

        self._layers: list[Units] = []
        inherited: Any = 0.0
        unstable_by_layer = []
        for i, (matrix, bias) in enumerate(model.layers):
            weight = _entries(matrix)
            lower, upper = (side[0].numpy() for side in bounds.ranges[i])
            lower, upper = lower - inherited, upper + inherited
            active, inactive = lower >= 0, upper <= 0
            if (mask := model.passing(i)) is not None:
                active |= mask.numpy()
            unstable = ~(active | inactive)
            unstable_by_layer.append(unstable)
            width = (upper - lower)[unstable]
            sides = np.stack([upper[unstable], -lower[unstable]]) / width
            self._layers.append(
                Units(affine[:, unstable] / width, *np.maximum(sides, LEAST_SIDE))
            )
            outputs = width[:, None] * _dense(weight[unstable])
            affine = np.vstack([affine[:, active] @ weight[active], outputs])
            affine[0] += bias.numpy()
            error = inherited + bounds.errors[i][0].numpy()
            inherited = (error * (active | unstable)) @ abs(weight)
        self._is_unstable = np.concatenate(unstable_by_layer)
        self._outputs, self._output_error = affine, bounds.errors[-1]
        self._active_error, self._active_weight = error[active], weight[active]
        self._unstable_error = error[unstable] / width

    def problem(self, criterion: Criterion, target: int) -> Problem:
        """Return a problem whose maximum is negative only if the margin of `target` is.

        ReLU increases, so each error of the last hidden layer does the most harm at
        the end of its interval that has the sign of the unit's weight.
        """
        function = criterion.function(self._output_error, torch.tensor([target]))
        weights, offset = (part[0].numpy() for part in function)
        objective = self._outputs @ weights
        harm = self._active_error @ abs(self._active_weight @ weights)
        objective[0] += harm + self._output_error[0].numpy() @ abs(weights)
        objective[0] += offset + criterion.tolerance
        last = self._layers[-1]
        inputs = last.inputs.copy()
        inputs[0] += np.sign(objective[len(inputs) :]) * self._unstable_error
        layers = (*self._layers[:-1], last._replace(inputs=inputs))
        scale = abs(objective).sum()
        return Problem(self._basis, self._budget, layers, objective / scale, scale)

    def multipliers(self, box: Array, budget: Array, units: Array) -> Array:
        """Join those of the columns that move and of the units that are unstable."""
        kept = units[:, self._is_unstable].ravel()
        return np.concatenate([box[self._columns], budget, kept])

    def perturbation(self, x: Array) -> Array:
        """Return the perturbation that x stands for."""
        moves = self._middle + self._half * x.clip(-1, 1)
        return np.bincount(self._columns, moves, self._n_columns).astype(np.float64)


def _entries(matrix: Matrix) -> Any:
    return matrix.entries if isinstance(matrix, SparseMatrix) else matrix.numpy()


def _dense(matrix: Any) -> Array:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def _rescale(ball: Ball) -> tuple[NDArray[np.intp], Array, Array, Budget]:
    """Return the column that each x moves, by ``middle + half * x``, and the budget.

    In L1 a column has one x for each way it can move, which rests at -1. That makes
    the norm linear.
    """
    low, high, radius = ball.low[0].numpy(), ball.high[0].numpy(), ball.radius.item()
    if ball.order == 1:
        ends = np.stack([low, high])
        columns, half = ends.nonzero()[1], ends[ends != 0] / 2
        share = abs(half)[None] / radius
        return columns, half, half, Budget(0 * share, share, share.sum(axis=1))
    columns = np.flatnonzero(high > low)
    middle, half = (high + low)[columns] / 2, (high - low)[columns] / 2
    shift, share = np.tile([[middle], [half]], (int(ball.order == 2), 1)) / radius
    budget = Budget(share**2, 2 * shift * share, (shift**2).sum(axis=1))
    return columns, middle, half, budget
