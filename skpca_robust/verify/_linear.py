"""Linear bounds (CROWN; Zhang et al., 2018), for a batch of rows."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import reduce
from typing import Self

import torch
from torch import Tensor

from ..data._rounding import rounding_factor
from ..graph._criterion import OtherClass
from ..graph._relaxed import ReluModel
from ..threat._ball import Ball

# The share of a sum's magnitude that is set aside for our own float64 rounding.
OWN_ROUNDING = 2.0**-40
_BLOCK_VALUES = 2**21


@torch.no_grad()
def prove_by_lines(model: ReluModel, ball: Ball, margins: OtherClass) -> Tensor:
    """Return the rows that plain linear bounds prove."""
    proved = torch.zeros(len(ball.low), dtype=torch.bool)
    for rows, bounds in in_blocks(model, ball):
        proved[rows] = (bounds.margins(margins[rows]) < 0).all(dim=1)
    return proved


def in_blocks(model: ReluModel, ball: Ball) -> Iterator[tuple[Tensor, "LinearBounds"]]:
    """Yield some rows at a time, with their bounds."""
    first = reduce(torch.matmul, model.factors)
    widths = [*first.shape, *(len(bias) for _, bias in model.layers)]
    for rows in _blocks(len(ball.low), 4 * widths[-1] * max(widths)):
        yield rows, LinearBounds(model[rows], ball[rows], first)


def _blocks(n_rows: int, n_values: int) -> Sequence[Tensor]:
    size = max(1, _BLOCK_VALUES // n_values)
    return torch.arange(n_rows).split(size) if n_rows else ()


def narrowest(model: ReluModel) -> tuple[Tensor, Tensor]:
    """Return one row's gain and factors as two matrices, which meet where narrowest."""
    widths = [factor.shape[1] for factor in model.factors]
    cut = widths.index(min(widths)) + 1
    first = reduce(torch.matmul, model.factors[:cut])
    rest = model.factors[cut:] or [torch.eye(min(widths), dtype=first.dtype)]
    first = first if model.gain is None else model.gain.T * first
    return first, reduce(torch.matmul, rest)


class LinearBounds:
    """For each row, the range of every hidden unit, and the error of every layer.

    `first` is the product of the model's factors. `ranges` holds (lower, upper) for
    each hidden layer. `errors` has one more entry, for the logits.
    """

    def __init__(self, model: ReluModel, ball: Ball, first: Tensor) -> None:
        self.model, self.ball, self.first = model, ball, first
        size = ball.high.maximum(-ball.low)
        size = size if model.gain is None else size * model.gain.abs()
        size = reduce(torch.matmul, [factor.abs() for factor in model.factors], size)
        size += model.origin.abs() + model.error
        self.errors = [model.error + OWN_ROUNDING * size]
        self.ranges: list[tuple[Tensor, Tensor]] = []
        for depth, (weight, bias) in enumerate(model.layers):
            self.ranges.append(self._next_range())
            size = self.ranges[-1][1].relu() @ weight.abs() + bias.abs()
            self.errors.append((rounding_factor(len(weight) + 1) + OWN_ROUNDING) * size)
            for terms, constant in model.slack[depth : depth + 1]:
                self.errors[-1] += self.ranges[-1][1].relu() @ terms + constant

    def __getitem__(self, rows: Tensor) -> Self:
        part = copy(self)
        part.model, part.ball = self.model[rows], self.ball[rows]
        part.errors = [error[rows] for error in self.errors]
        part.ranges = [(lower[rows], upper[rows]) for lower, upper in self.ranges]
        return part

    def margins(self, margins: OtherClass) -> Tensor:
        """Bound each class's margin and its doubt, and give -inf for the label."""
        eye = torch.eye(self.errors[-1].shape[1], dtype=torch.float64)
        bounds = self._upper_bound(eye - eye[margins.labels, None], self.ball.support)
        return margins.of_rivals(bounds) + margins.doubt

    def _next_range(self) -> tuple[Tensor, Tensor]:
        (n_rows, n_units), order = self.errors[-1].shape, self.ball.order
        is_shared = order == torch.inf or (order == 2 and self.model.gain is None)
        if is_shared and not self.ranges:
            return self._first_range()
        # Each row has a matrix of its own.
        widest = max(len(self.first), *(error.shape[1] for error in self.errors))
        parts = (self[rows] for rows in _blocks(n_rows, 4 * n_units * widest))
        ends = [p._later_range() if self.ranges else p._first_range() for p in parts]
        lower, upper = map(torch.cat, zip(*ends, strict=True))
        return lower, upper

    def _first_range(self) -> tuple[Tensor, Tensor]:
        model, ball, error = self.model, self.ball, self.errors[0]
        gradient = self.first.T[None]
        if model.gain is not None and ball.order == torch.inf:
            low, high = (torch.stack([ball.low, ball.high]) * model.gain).aminmax(dim=0)
            ball = replace(ball, low=low, high=high)
        else:
            gradient = self._gained(gradient)
        fall, rise = map(ball.loose_support, (-gradient, gradient))
        return model.origin - fall - error, model.origin + rise + error

    def _later_range(self) -> tuple[Tensor, Tensor]:
        eye = torch.eye(self.errors[-1].shape[1], dtype=torch.float64)
        both = self._upper_bound(torch.cat([eye, -eye])[None], self.ball.loose_support)
        upper, lower = both.chunk(2, dim=1)
        return -lower, upper

    def _upper_bound(
        self, weights: Tensor, maximum: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """Bound (n_rows, k, n_units) linear functions of the deepest layer so far."""
        model, depth = self.model, len(self.ranges)
        level = weights.abs() @ self.errors[depth][..., None]
        for i in reversed(range(depth)):
            weight, bias = model.layers[i]
            level += weights @ bias[:, None]
            weights = weights @ weight.T
            below, above = (-self.ranges[i][0]).relu(), self.ranges[i][1].relu()
            chord = (above / (above + below)).where(above + below != 0, 0)
            level += weights.relu() @ (chord * below)[..., None]
            weights = weights * chord[:, None].where(
                weights > 0, (above > below)[:, None]
            )
            level += weights.abs() @ self.errors[i][..., None]
        level += weights @ model.origin[..., None]
        for factor in reversed(model.factors):
            weights = weights @ factor.T
        return level[..., 0] + maximum(self._gained(weights))

    def _gained(self, gradient: Tensor) -> Tensor:
        gain = self.model.gain
        return gradient if gain is None else gradient * gain[:, None]
