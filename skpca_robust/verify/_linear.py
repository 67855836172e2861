"""Linear bounds (CROWN; Zhang et al., 2018), for a batch of rows."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ..data._rounding import rounding_factor
from ..graph._affine import chain
from ..graph._criterion import Criterion
from ..graph._relaxed import ReluModel
from ..graph._sparse import MOST_DENSE, Matrix, SparseMatrix, product
from ..threat._ball import Ball

# The share of a sum's magnitude that is set aside for our own float64 rounding.
OWN_ROUNDING = 2.0**-40
_BLOCK_VALUES = 2**21

Range = tuple[Tensor, Tensor]


@torch.no_grad()
def prove_by_lines(model: ReluModel, ball: Ball, criterion: Criterion) -> Tensor:
    """Return the rows that plain linear bounds prove."""
    proved = torch.zeros(len(ball.low), dtype=torch.bool)
    for rows, bounds in in_blocks(model, ball):
        proved[rows] = (bounds.margins(criterion[rows]) < 0).all(dim=1)
    return proved


def in_blocks(model: ReluModel, ball: Ball) -> Iterator[tuple[Tensor, "LinearBounds"]]:
    """Yield some rows at a time, with their bounds."""
    widths = [len(model.factors[0]), *model.widths]
    is_at_hand = len(model.factors) == 1 and not model.factors[0].is_sparse
    fits = is_at_hand or widths[0] * widths[1] <= MOST_DENSE
    first = product(model.factors) if fits else None
    for rows in _blocks(len(ball.low), 4 * widths[-1] * max(widths)):
        yield rows, LinearBounds(model[rows], ball[rows], first)


def _blocks(count: int, n_values: int, most: int = _BLOCK_VALUES) -> Sequence[Tensor]:
    return torch.arange(count).split(max(1, most // n_values)) if count else ()


class LinearBounds:
    """For each row, the range of every hidden unit, and the error of every layer.

    `first` is the product of the model's factors, if that fits. `ranges` holds
    (lower, upper) for each hidden layer. `errors` has one more entry, for the outputs.
    """

    def __init__(self, model: ReluModel, ball: Ball, first: Tensor | None) -> None:
        self.model, self.ball, self.first = model, ball, first
        size = ball.high.maximum(-ball.low)
        size = size if model.gain is None else size * model.gain.abs()
        size = chain(size, [factor.abs() for factor in model.factors])
        size += model.origin.abs() + model.error
        self.errors = [model.error + OWN_ROUNDING * size]
        self.ranges: list[Range] = []
        for depth, (weight, bias) in enumerate(model.layers):
            self.ranges.append(self._later_range() if depth else self._first_range())
            low, high = (model.activate(depth, end) for end in self.ranges[-1])
            inputs = high.maximum(-low)
            size = inputs @ weight.abs() + bias.abs()
            self.errors.append((_rounding(weight) + OWN_ROUNDING) * size)
            for terms, constant in model.slack[depth : depth + 1]:
                self.errors[-1] += inputs @ terms + constant

    def __getitem__(self, rows: Tensor) -> Self:
        part = copy(self)
        part.model, part.ball = self.model[rows], self.ball[rows]
        part.errors = [error[rows] for error in self.errors]
        part.ranges = [(lower[rows], upper[rows]) for lower, upper in self.ranges]
        return part

    def margins(self, criterion: Criterion) -> Tensor:
        """Bound each margin from above, with the criterion's tolerance."""
        weights = criterion.all_weights(self.errors[-1])
        parts = weights.split(max(1, MOST_DENSE // (len(weights) * self._widest)), 1)
        bounds = [self._upper_bound(part, self.ball.support) for part in parts]
        return criterion.add_offsets(torch.cat(bounds, dim=1)) + criterion.tolerance

    def is_unstable(self, depth: int) -> Tensor:
        """Mark the ReLUs of a hidden layer whose input may have either sign."""
        return _is_unstable(self.ranges[depth], self.model.passing(depth))

    @property
    def _widest(self) -> int:
        """The width of the widest layer so far."""
        widths = [len(factor) for factor in self.model.factors]
        return max(*widths, *(error.shape[1] for error in self.errors))

    def _by_rows(self, n_units: int, bound: Callable[[Self], Range]) -> Range:
        """Bound a few rows at a time, where each has a matrix of its own."""
        blocks = _blocks(len(self.ball.low), 4 * n_units * self._widest)
        return _joined([bound(self[rows]) for rows in blocks], dim=0)

    def _first_range(self) -> Range:
        model, error = self.model, self.errors[0]
        if self.first is not None:
            fall, rise = self._reach(self.first.T)
        else:
            back, n_units = [f.T for f in reversed(model.factors)], error.shape[1]
            chunks = _blocks(n_units, 4 * max(map(len, model.factors)))
            gradients = (chain(_picks(units, n_units), back) for units in chunks)
            fall, rise = _joined([self._reach(g.to_dense()) for g in gradients], dim=1)
        return model.origin - fall - error, model.origin + rise + error

    def _reach(self, gradient: Tensor) -> Range:
        """Bound how far units with these gradients can fall, and rise."""
        gain, order = self.model.gain, self.ball.order

        def reach(part: "LinearBounds") -> Range:
            ball, gained = part.ball, gradient[None]
            if gain is not None and order == torch.inf:
                low, high = (torch.stack([ball.low, ball.high]) * gain).aminmax(dim=0)
                ball = replace(ball, low=low, high=high)
            else:
                gained = part._gained(gained)
            return ball.loose_support(-gained), ball.loose_support(gained)

        is_shared = order == torch.inf or (order == 2 and gain is None)
        return reach(self) if is_shared else self._by_rows(len(gradient), reach)

    def _later_range(self) -> Range:
        n_units, layers = (
            self.errors[-1].shape[1],
            self.model.layers[: len(self.ranges)],
        )
        is_sparse = any(weight.is_sparse for weight, _ in layers)
        if is_sparse or n_units * self._widest > MOST_DENSE:
            return self._wide_range()
        eye = torch.eye(n_units, dtype=torch.float64)
        both = torch.cat([eye, -eye])[None]
        return self._by_rows(n_units, lambda part: part._range_of(both))

    def _wide_range(self) -> Range:
        """Bound by intervals, and then by lines for each unit that may change sign.

        A unit of a convolution depends on few others, so its line stays sparse.
        """
        depth, error = len(self.ranges), self.errors[-1]
        weight, bias = self.model.layers[depth - 1]
        low, high = (self.model.activate(depth - 1, end) for end in self.ranges[-1])
        middle = (high + low) / 2 @ weight + bias
        half = (high - low) / 2 @ weight.abs() + error
        lower, upper = middle - half, middle + half
        is_unstable = _is_unstable((lower, upper), self.model.passing(depth))
        for row in torch.arange(len(lower)):
            part, wanted = self[row[None]], is_unstable[row].nonzero()[:, 0]
            for chunk in _blocks(len(wanted), 2 * self._widest, MOST_DENSE):
                units = wanted[chunk]
                least, most = part._range_of(_picks(units, len(bias), signs=(1, -1)))
                lower[row, units] = lower[row, units].maximum(least[0])
                upper[row, units] = upper[row, units].minimum(most[0])
        return lower, upper

    def _range_of(self, both: Matrix) -> Range:
        """Bound some functions from both sides, given them and then their negatives."""
        upper, lower = self._upper_bound(both, self.ball.loose_support).chunk(2, dim=1)
        return -lower, upper

    def _upper_bound(
        self, weights: Matrix, maximum: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """Bound (n_rows, k, n_units) linear functions of the deepest layer so far.

        For one row, they may be a sparse matrix of shape (k, n_units).
        """
        model, depth = self.model, len(self.ranges)
        level = weights.abs() @ self.errors[depth][..., None]
        for i in reversed(range(depth)):
            weight, bias = model.layers[i]
            level += weights @ bias[:, None]
            weights = weights @ weight.T
            chord, intercept, floor = self._lines(i)
            level += weights.relu() @ intercept[..., None]
            if isinstance(weights, SparseMatrix):
                weights = weights.scale_by_sign(chord[0], floor[0])
            else:
                weights = weights * chord[:, None].where(weights > 0, floor[:, None])
            level += weights.abs() @ self.errors[i][..., None]
        level += weights @ model.origin[..., None]
        gradient = chain(weights, [f.T for f in reversed(model.factors)]).to_dense()
        gradient = gradient if gradient.ndim == 3 else gradient[None]
        return level[..., 0] + maximum(self._gained(gradient))

    def _lines(self, depth: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return each unit's upper slope and intercept, and its lower slope."""
        below, above = (-self.ranges[depth][0]).relu(), self.ranges[depth][1].relu()
        chord = (above / (above + below)).where(above + below != 0, 0)
        intercept, floor = chord * below, above > below
        if (mask := self.model.passing(depth)) is None:
            return chord, intercept, floor
        return chord.where(~mask, 1), intercept.where(~mask, 0), floor | mask

    def _gained(self, gradient: Tensor) -> Tensor:
        gain = self.model.gain
        return gradient if gain is None else gradient * gain[:, None]


def _is_unstable(ends: Range, passes: Tensor | None) -> Tensor:
    is_stable = (ends[0] >= 0) | (ends[1] <= 0)
    return ~is_stable if passes is None else ~(is_stable | passes)


def _rounding(weight: Matrix) -> Tensor | float:
    """Return each unit's rounding, as a share of its terms. Adding a zero is exact."""
    if isinstance(weight, Tensor) and weight.count_nonzero() == weight.numel():
        return rounding_factor(len(weight) + 1)
    counts, places = weight.count_nonzero(dim=0).unique(return_inverse=True)
    shares = [rounding_factor(count + 1) for count in counts.tolist()]
    return torch.tensor(shares, dtype=torch.float64)[places]


def _picks(units: Tensor, width: int, signs: Sequence[int] = (1,)) -> SparseMatrix:
    """Return these rows of the identity, once for each sign."""
    values, columns = np.repeat(signs, len(units)), np.tile(units.numpy(), len(signs))
    parts = values, columns, np.arange(len(values) + 1)
    return SparseMatrix.of(sparse.csr_array(parts, shape=(len(values), width)))


def _joined(ranges: Sequence[Range], dim: int) -> Range:
    lower, upper = (torch.cat(ends, dim) for ends in zip(*ranges, strict=True))
    return lower, upper
