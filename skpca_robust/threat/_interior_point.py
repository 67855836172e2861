"""Maximise a linear function over a box, half-spaces and the unit ball, for many rows.

It is Mehrotra's predictor-corrector method. A row's steps depend on that row alone.
"""

from typing import NamedTuple

import torch
from torch import Tensor

_BLOCK_VALUES = 2**20
_MOST_STEPS, _FIXED_STEPS = 80, 8
# The share of a sum's magnitude that is set aside for our own rounding.
_OWN_ROUNDING = 2.0**-42


class Problem(NamedTuple):
    """Maximise ``gradient @ x``, with ``low <= x <= high`` and ``normals @ x <= room``.

    Each has a line for each row, in float64. The box need not contain 0.
    """

    gradient: Tensor
    low: Tensor
    high: Tensor
    normals: Tensor
    room: Tensor


def solve(
    problem: Problem, order: float, tolerance: float, is_fixed: bool = False
) -> tuple[Tensor, Tensor]:
    """Return the best point whose norm is at most 1, and a bound on its value.

    The point is right to about `tolerance`. The bound is the Lagrangian dual's, which
    holds wherever the steps end. If it `is_fixed`, so is their number.
    """
    if order == 1:
        parts, bound = solve(_by_signs(problem), torch.inf, tolerance, is_fixed)
        return torch.sub(*parts.chunk(2, dim=1)), bound
    size = max(1, _BLOCK_VALUES // problem.normals.shape[1:].numel())
    found = [
        _solve(Problem(*block), order == 2, tolerance, is_fixed)
        for block in zip(*(part.split(size) for part in problem), strict=True)
    ]
    points, bounds = map(torch.cat, zip(*found, strict=True))
    return points, bounds


def heights(normals: Tensor, points: Tensor) -> Tensor:
    """Multiply each row's k normals by that row's point."""
    return (normals * points[:, None]).sum(dim=2)


def combined(prices: Tensor, normals: Tensor) -> Tensor:
    """Add up each row's k normals, at that row's prices."""
    return (prices[:, :, None] * normals).sum(dim=1)


def _by_signs(problem: Problem) -> Problem:
    """Split x into its rises and its falls, whose sum is its L1 norm."""
    gradient, low, high, normals, room = problem
    normals = torch.cat([normals, -normals], dim=2)
    return Problem(
        torch.cat([gradient, -gradient], dim=1),
        torch.cat([low, -high], dim=1).relu(),
        torch.cat([high, -low], dim=1).relu(),
        torch.cat([normals, torch.ones_like(normals[:, :1])], dim=1),
        torch.cat([room, torch.ones_like(room[:, :1])], dim=1),
    )


def _solve(
    problem: Problem, is_round: bool, tolerance: float, is_fixed: bool
) -> tuple[Tensor, Tensor]:
    gradient, low, high, normals, room = problem
    width = high - low
    # The steps are in shares of the box, and of how far each function varies over it.
    unit = _or_one((gradient * width).abs().sum(dim=1, keepdim=True))
    spans = _or_one(heights(normals.abs(), width))
    room = room.minimum(heights(normals, low) + 2 * spans)
    scaled = Problem(
        gradient / unit, low, high, normals / spans[..., None], room / spans
    )
    shares, prices = _follow_path(scaled, is_round, tolerance, is_fixed)
    # The steps only come near a side of the box, or near no move.
    near, ends = 10 * tolerance, shares.round()
    point = low.lerp(high, ends.where((shares - ends).abs() < near, shares))
    point = point.where(point.abs() >= near * width, 0).clamp(low, high)
    return point, unit[:, 0] * _dual(scaled, prices)


def _follow_path(
    problem: Problem, is_round: bool, tolerance: float, is_fixed: bool
) -> tuple[Tensor, Tensor]:
    """Return where in its box each row ends, and the prices of the rules and the ball."""
    gradient, low, high, _, room = problem
    width, n_columns = high - low, low.shape[1]
    start = (-low / width).nan_to_num(0.5).clamp(0, 1)
    start = start.lerp(start.new_tensor(0.5), n_columns**-0.5)
    spare = start.new_full((len(low), room.shape[1] + is_round), 0.5)
    # The distances to the box's two sides and to each limit, and a price for each.
    slacks = torch.cat([start, 1 - start, spare], dim=1)
    prices = 1 / slacks / n_columns
    prices += torch.cat([-gradient * width, gradient * width, 0 * spare], dim=1).relu()
    best, least = (slacks, prices), torch.full_like(room[:, :1], torch.inf)
    for left in reversed(range(1 + (_FIXED_STEPS if is_fixed else _MOST_STEPS))):
        newton = _Newton(problem, slacks, prices, is_round)
        # Rounding can spoil the last steps.
        is_best = (newton.error < least) & (least >= tolerance)
        best = slacks.where(is_best, best[0]), prices.where(is_best, best[1])
        least = newton.error.where(is_best, least)
        goes_on = (least >= tolerance) & (newton.gap > tolerance / 1e3)
        if not (left and (is_fixed or goes_on.any())):
            break
        ends = newton.step()
        slacks, prices = ends[0].where(goes_on, slacks), ends[1].where(goes_on, prices)
    return best[0][:, :n_columns].clamp(0, 1), best[1][:, 2 * n_columns :]


class _Newton:
    """The conditions of an optimum, linearised at some slacks and prices."""

    def __init__(
        self, problem: Problem, slacks: Tensor, prices: Tensor, is_round: bool
    ) -> None:
        gradient, low, high, normals, room = problem
        self.slacks, self.prices, self.is_round = slacks, prices, is_round
        self.width = width = high - low
        (shares, _, spare), (below, above, paid) = map(self._split, (slacks, prices))
        x = low + width * shares
        excess = heights(normals, x) - room
        if is_round:
            excess = torch.cat([excess, (_total(x.square()) - 1) / 2], dim=1)
            normals = torch.cat([normals, x[:, None]], dim=1)
        self.slopes, self.misfit = normals * width[:, None], excess + spare
        self.pull = gradient * width - combined(paid, self.slopes)
        self.gap = _total(slacks * prices)
        self.error = self.gap + _total(excess.relu())
        self.error += _total((self.pull + below - above).abs())

    def step(self) -> tuple[Tensor, Tensor]:
        """Return the next slacks and prices."""
        slacks, prices, slopes = self.slacks, self.prices, self.slopes
        below, above, limits = self._split(stiffness := prices / slacks)
        paid, curvature = self._split(prices)[2], below + above
        if self.is_round:
            curvature += paid[:, -1:] * self.width.square()
        # Eliminating the columns leaves an equation for each limit. Two may be alike.
        matrix = slopes / curvature[:, None] @ slopes.mT
        matrix.diagonal(dim1=1, dim2=2).mul_(1 + 1e-14).add_(1 / limits)
        factors = torch.linalg.lu_factor_ex(matrix)[:2]
        # Close to its surface, the ball turns a step aside.
        most = 0.95 if self.is_round else 0.995

        def toward(aim: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            on_low, on_high, on_limits = self._split(aim)
            free, drift = (self.pull + on_low - on_high) / curvature, on_limits - paid
            wanted = heights(slopes, free) + self.misfit + drift / limits
            rises = torch.linalg.lu_solve(*factors, wanted[..., None])[..., 0]
            move = free - combined(rises, slopes) / curvature
            moves = torch.cat([move, -move, (drift - rises) / limits], dim=1)
            changes = aim - prices - stiffness * moves
            fall = torch.minimum(moves / slacks, changes / prices).amin(1, keepdim=True)
            return moves, changes, -most / fall.clamp_max(-most)

        moves, changes, length = toward(torch.zeros_like(slacks))
        left = (
            _total((slacks + length * moves) * (prices + length * changes)) / self.gap
        )
        if self.is_round:
            move = length * self.width * self._split(moves)[0]
            self.misfit[:, -1:] += _total(move.square()) / 2
        product = left**3 * self.gap / slacks.shape[1] - moves * changes
        moves, changes, length = toward(product / slacks)
        return slacks + length * moves, prices + length * changes

    def _split(self, values: Tensor) -> tuple[Tensor, ...]:
        """Return the parts for the low sides, the high sides and the limits."""
        count = self.width.shape[1]
        return values.tensor_split([count, 2 * count], dim=1)


def _dual(problem: Problem, prices: Tensor) -> Tensor:
    """Pay each limit's price in place of obeying it, and maximise over the box."""
    gradient, low, high, normals, room = problem
    prices, of_ball = prices.relu().tensor_split([room.shape[1]], dim=1)
    of_ball = of_ball.sum(dim=1, keepdim=True)
    net, size = gradient - combined(prices, normals), high.maximum(-low)
    x = (net / of_ball).nan_to_num(0).clamp(low, high)
    gains = (x * (net - of_ball / 2 * x)).sum(dim=1)
    terms = (size * (gradient.abs() + combined(prices, normals.abs()))).sum(dim=1)
    terms += (prices * room.abs()).sum(dim=1) + of_ball[:, 0] * (1 + x.square().sum(1))
    bound = gains + (prices * room).sum(dim=1) + of_ball[:, 0] / 2
    return (bound + _OWN_ROUNDING * terms).nan_to_num(torch.inf, torch.inf, torch.inf)


def _total(values: Tensor) -> Tensor:
    return values.sum(dim=1, keepdim=True)


def _or_one(sizes: Tensor) -> Tensor:
    return sizes.where(sizes > 0, 1)
