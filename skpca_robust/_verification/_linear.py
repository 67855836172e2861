"""Linear bounds (CROWN; Zhang et al., 2018), for a batch of rows."""

from functools import reduce

import torch
from torch import Tensor

from .._geometry._ball import Ball
from .._model._relaxed import ReluModel
from .._utils._rounding import rounding_factor
from ._support import reach, support

# The share of a sum's magnitude that is set aside for our own float64 rounding.
OWN_ROUNDING = 2.0**-40


class LinearBounds:
    """The range of every hidden unit, and the error of every layer, for each row."""

    def __init__(self, model: ReluModel, ball: Ball) -> None:
        self.model, self.ball = model, ball
        size = ball.high.maximum(-ball.low)
        size = size if model.gain is None else size * model.gain.abs()
        size = reduce(torch.matmul, [f.abs() for f in model.factors], size)
        self.errors = [model.error + OWN_ROUNDING * (model.origin.abs() + size)]
        self.ranges: list[tuple[Tensor, Tensor]] = []
        for weight, bias in model.layers:
            self.ranges.append(self._next_range())
            size = self.ranges[-1][1].relu() @ weight.abs() + bias.abs()
            self.errors.append(rounding_factor(len(weight) + 1) * size)

    def _next_range(self) -> tuple[Tensor, Tensor]:
        model, error = self.model, self.errors[-1]
        if not self.ranges:
            first = reduce(torch.matmul, model.factors)
            fall, rise = reach(self.ball, model.gain, first)
            return model.origin - fall - error, model.origin + rise + error
        eye = torch.eye(error.shape[1], dtype=error.dtype)
        both = torch.cat([eye, -eye]).expand(len(error), -1, -1)
        upper, lower = self.upper_bound(both).chunk(2, dim=1)
        return -lower, upper

    def upper_bound(self, weights: Tensor) -> Tensor:
        """Bound (n_rows, k, n_units) linear functions of the deepest layer so far."""
        model, depth = self.model, len(self.ranges)
        level = (weights.abs() * self.errors[depth][:, None]).sum(dim=2)
        for i in reversed(range(depth)):
            weight, bias = model.layers[i]
            lower, upper = (side[:, None] for side in self.ranges[i])
            level, weights = level + weights @ bias, weights @ weight.T
            chord = (upper.relu() / (upper.relu() + (-lower).relu())).nan_to_num_(0)
            level += (weights.relu() * chord * (-lower).relu()).sum(dim=2)
            weights = weights * chord.where(weights > 0, upper > -lower)
            level += (weights.abs() * self.errors[i][:, None]).sum(dim=2)
        level += (weights * model.origin[:, None]).sum(dim=2)
        for factor in reversed(model.factors):
            weights = weights @ factor.T
        if model.gain is not None:
            weights = weights * model.gain[:, None]
        return level + support(self.ball, weights)
