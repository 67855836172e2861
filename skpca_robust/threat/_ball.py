"""A norm ball cut by a box and by rules, for a batch of perturbations."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from ._half_spaces import HalfSpaces
from ._reach import ROUNDING

MAX_ITERATIONS = 200


@dataclass(frozen=True)
class Ball(ABC):
    """For each row, the set ``|u| <= radius`` and ``low <= u <= high``.

    `radius` has shape (n_rows, 1). The box contains 0, and lies within the radius.
    `step` is the spacing of each column that moves in whole steps, and 0 for the
    others, for all rows or for each; only `round` heeds it.

    With `n_sorted`, every method does a fixed amount of work, and so reads nothing
    back from a GPU. Its points stay in the set, and may fall short of the best.

    Any `rules` cut it further. `replace` leaves them out, since they would be wrong in
    other coordinates, and a larger set is safe for a proof: `under` puts them back.
    """

    order: ClassVar[float]
    dual_order: ClassVar[float]

    radius: Tensor
    low: Tensor
    high: Tensor
    step: Tensor | None = None
    n_sorted: int | None = None
    rules: HalfSpaces | None = field(default=None, init=False)

    def __getitem__(self, rows: Tensor) -> Self:
        radius, low, high = (
            values.index_select(0, rows)
            for values in (self.radius, self.low, self.high)
        )
        step = (
            self.step if self.step is None or self.step.ndim == 1 else self.step[rows]
        )
        part = replace(self, radius=radius, low=low, high=high, step=step)
        return part if self.rules is None else part.under(self.rules[rows])

    def under(self, rules: HalfSpaces | None) -> Self:
        """Return the set cut by these rules alone, which are in its own coordinates."""
        if rules is self.rules:
            return self
        ball = replace(self)
        object.__setattr__(ball, "rules", rules and rules.to(self.low))
        return ball

    def to(self, dtype: torch.dtype) -> Self:
        """Return the set in another precision."""
        return replace(
            self,
            radius=self.radius.to(dtype),
            low=self.low.to(dtype),
            high=self.high.to(dtype),
            step=None if self.step is None else self.step.to(dtype),
        ).under(self.rules)

    def narrowed(
        self, low: np.ndarray, high: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Cut a part of each row's box to the rules. Also return which are not empty."""
        assert self.rules is not None
        sides = self.rules.tighten(
            self.low.new_tensor(low), self.low.new_tensor(high), self.step
        )
        first, last = (side.numpy(force=True) for side in sides)
        # Two ways to compute one whole step may differ in their last digits.
        is_met = first - last <= ROUNDING * np.maximum(abs(first), abs(last))
        first, last = np.sort([first, last], axis=0).clip(low, high)
        return first, last, is_met.all(axis=1)

    def linear_maximiser(self, gradient: Tensor) -> Tensor:
        """Return the point of the set with the largest product with `gradient`."""
        point = self._maximiser(gradient)
        if self.rules is None:
            return point
        is_broken = self.rules.breaks(point)
        if self.n_sorted:
            return self._solve(gradient)[0].where(is_broken[:, None], point)
        if len(rows := is_broken.nonzero()[:, 0]):
            point[rows] = self[rows]._solve(gradient[rows])[0].to(point)
        return point

    def project(self, point: Tensor) -> Tensor:
        """Return the point of the set that is nearest to a point of the box.

        Where that would break a rule, it is a near one.
        """
        return self._repair(self._project(point))

    @abstractmethod
    def _maximiser(self, gradient: Tensor) -> Tensor:
        """Return the linear maximiser, were there no rules."""

    @abstractmethod
    def _project(self, point: Tensor) -> Tensor:
        """Return the projection, were there no rules."""

    def _solve(self, gradient: Tensor) -> tuple[Tensor, Tensor]:
        """Return the linear maximiser under the rules, and a bound on its value."""
        assert self.rules is not None
        is_fixed = bool(self.n_sorted)
        limits = self.low, self.high, self.radius, self.order
        point, bound = self.rules.maximise(gradient, *limits, is_fixed)
        return self.rules.pull_back(self._shrink(point), is_fixed), bound

    def _repair(self, point: Tensor) -> Tensor:
        """Move a point of the ball and the box until it obeys the rules."""
        if self.rules is None:
            return point
        is_fixed = bool(self.n_sorted)
        point = self.rules.approach(point, self.low, self.high, is_fixed)
        return self.rules.pull_back(self._shrink(point), is_fixed)

    def loose_support(self, gradient: Tensor) -> Tensor:
        """Bound ``gradient @ u`` from above, by the box and by the ball, each alone.

        `gradient` has shape (n_rows, k, n_columns), and the bounds (n_rows, k). Rows may
        share a gradient of shape (1, k, n_columns).
        """
        up = gradient.relu()
        if self.order == torch.inf:
            return weigh(up, self.high - self.low) + weigh(gradient, self.low)
        down = up - gradient
        by_box = weigh(up, self.high) - weigh(down, self.low)
        return by_box.minimum(self._bound_by_norm(up, down))

    def support(self, gradient: Tensor) -> Tensor:
        """Bound ``gradient @ u`` by the box, the ball and the rules together, exactly."""
        bound = self._support(gradient)
        if self.rules is None:
            return bound
        rows = torch.arange(len(bound)).repeat_interleave(bound.shape[1])
        each, flat = self[rows], gradient.expand(len(bound), -1, -1).flatten(0, 1)
        is_broken = self.rules[rows].breaks(each._maximiser(flat))
        tighter = bound.new_full(rows.shape, torch.inf)
        if len(at := is_broken.nonzero()[:, 0]):
            tighter[at] = each[at]._solve(flat[at])[1]
        return bound.minimum(tighter.view(bound.shape))

    def _support(self, gradient: Tensor) -> Tensor:
        """Do so without the rules.

        The value is the Lagrangian dual's, which is an upper bound at any price of the
        radius. The linear maximiser only suggests that price, so it may fall short.
        """
        room = self.high[:, None].where(gradient > 0, -self.low[:, None])
        rows = torch.arange(len(gradient)).repeat_interleave(gradient.shape[1])
        move = self[rows]._maximiser(gradient.flatten(0, 1)).abs()
        dual = self._dual(gradient.abs(), move.view(gradient.shape), room)
        return torch.fmin(self.loose_support(gradient), dual)

    def _bound_by_norm(self, up: Tensor, down: Tensor) -> Tensor:
        """Apply Hölder's inequality to the columns that can move the way that helps."""
        raise NotImplementedError

    def _dual(self, size: Tensor, move: Tensor, room: Tensor) -> Tensor:
        """Return the dual's value, at the price that the best moves suggest."""
        return size.new_tensor(torch.inf)

    def ascend(self, point: Tensor, gradient: Tensor, size: float | Tensor) -> Tensor:
        """Take the steepest step of this norm that the box allows, then project.

        It may overwrite `point` and `gradient`.
        """
        reach = replace(
            self,
            radius=torch.zeros_like(self.radius).add_(size),
            low=self.low - point,
            high=self.high - point,
        )
        return self.project(reach._maximiser(gradient).add_(point))

    def count_sorted(self) -> int:
        """Return an `n_sorted` that suits boxes as wide as these."""
        return 1

    def random_start(self, generator: torch.Generator) -> Tensor:
        """Return a random point of the set."""
        noise = _uniform_like(self.low, generator).mul_(self.radius)
        return self.project(noise.clamp_(self.low, self.high))

    def lengths(self, points: Tensor) -> Tensor:
        """Return the norm of each point, as a column."""
        return torch.linalg.vector_norm(points, self.order, dim=1, keepdim=True)

    def shrink(self, point: Tensor) -> Tensor:
        """Move a point of the box toward 0 until it is in the ball, and into any rules."""
        return self._repair(self._shrink(point))

    def _shrink(self, point: Tensor) -> Tensor:
        return point * (self.radius / self.lengths(point)).nan_to_num_(1).clamp_max_(1)

    def round(self, point: Tensor) -> Tensor:
        """Return a point of the set near `point` that moves in whole steps."""
        point = self._repair(point)
        if self.step is None:
            return point
        is_whole = self.step > 0
        step = self.step.where(is_whole, 1)
        count = point.abs() / step * is_whole
        floor = (count + 1e-4).floor()
        rounded = self._spend(point, floor * step, step * is_whole, count - floor)
        return self._step_back(rounded, point)

    def round_inside(self, point: Tensor) -> Tensor:
        """Do so without giving what is left of the budget to the other columns."""
        rounded = self.round(point)
        if self.step is None:
            return rounded
        is_kept = (self.step > 0) | (rounded.abs() < point.abs())
        return self._step_back(rounded.where(is_kept, point), point)

    def _step_back(self, rounded: Tensor, point: Tensor) -> Tensor:
        """Take back as much of a point's rounding as breaks a rule."""
        if self.rules is None:
            return rounded
        return self.rules.pull_back(rounded, bool(self.n_sorted), self.step, point)

    def _spend(
        self, point: Tensor, floor: Tensor, step: Tensor, rest: Tensor
    ) -> Tensor:
        """Round up while the budget lasts, and give what is left to the other columns."""
        power, is_whole = self.order, step > 0
        free = (point * ~is_whole).abs().pow(power).sum(dim=1, keepdim=True)
        # Rounding up by more than half a step must not take from the other columns.
        rest, order = rest.sort(dim=1, descending=True)
        cost = ((floor + step).pow(power) - floor.pow(power)).gather(1, order)
        left = self.radius.pow(power) - floor.pow(power).sum(dim=1, keepdim=True)
        spare = left * (1 + 1e-6) - free * (rest < 0.5)
        wanted = (rest > 1e-3) & (cost <= spare)
        goes_up = wanted & ((cost * wanted).cumsum(dim=1) <= spare)
        left = (left - (cost * goes_up).sum(dim=1, keepdim=True)).clamp_min_(0)
        whole = floor + step * torch.zeros_like(goes_up).scatter_(1, order, goes_up)
        stretched = point * (left / free).pow(1 / power).nan_to_num_(1, 1)
        return (
            whole.copysign(point).where(is_whole, stretched).clamp_(self.low, self.high)
        )

    def _box_corner(self, gradient: Tensor) -> Tensor:
        return gradient.sign().mul_(self.radius).clamp_(self.low, self.high)


def weigh(values: Tensor, weights: Tensor) -> Tensor:
    """Multiply each row's k vectors by that row's one."""
    return torch.einsum("nkd,nd->nk", values, weights)


def _uniform_like(template: Tensor, generator: torch.Generator) -> Tensor:
    """Draw from [-1, 1), four values to a word: torch.rand costs three PGD steps."""
    count = template.numel()
    words = torch.empty(-(-count // 4), dtype=torch.int64, device=template.device)
    shorts = words.random_(-(2**63), None, generator=generator).view(torch.int16)
    return shorts[:count].view(template.shape).to(template.dtype).div_(2**15)
