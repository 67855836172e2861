"""A norm ball cut by a box, for a batch of perturbations."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import torch
from torch import Tensor

MAX_ITERATIONS = 200


@dataclass(frozen=True)
class Ball(ABC):
    """For each row, the set ``|u| <= radius`` and ``low <= u <= high``.

    `radius` has shape (n_rows, 1). The box contains 0, and lies within the radius.
    `step` is the spacing of each column that moves in whole steps, and 0 for the
    others, for all rows or for each; only `round` heeds it.

    With `n_sorted`, every method does a fixed amount of work, and so reads nothing
    back from a GPU. Its points stay in the set, and may fall short of the best.
    """

    order: ClassVar[float]
    dual_order: ClassVar[float]

    radius: Tensor
    low: Tensor
    high: Tensor
    step: Tensor | None = None
    n_sorted: int | None = None

    def __getitem__(self, rows: Tensor) -> Self:
        radius, low, high = (
            values.index_select(0, rows)
            for values in (self.radius, self.low, self.high)
        )
        step = (
            self.step if self.step is None or self.step.ndim == 1 else self.step[rows]
        )
        return replace(self, radius=radius, low=low, high=high, step=step)

    def to(self, dtype: torch.dtype) -> Self:
        """Return the set in another precision."""
        return replace(
            self,
            radius=self.radius.to(dtype),
            low=self.low.to(dtype),
            high=self.high.to(dtype),
            step=None if self.step is None else self.step.to(dtype),
        )

    @abstractmethod
    def linear_maximiser(self, gradient: Tensor) -> Tensor:
        """Return the point of the set with the largest product with `gradient`."""

    @abstractmethod
    def project(self, point: Tensor) -> Tensor:
        """Return the point of the set that is nearest to a point of the box."""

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
        """Bound ``gradient @ u`` by the box and the ball together, which is exact.

        The value is the Lagrangian dual's, which is an upper bound at any price of the
        radius. The linear maximiser only suggests that price, so it may fall short.
        """
        room = self.high[:, None].where(gradient > 0, -self.low[:, None])
        rows = torch.arange(len(gradient)).repeat_interleave(gradient.shape[1])
        move = self[rows].linear_maximiser(gradient.flatten(0, 1)).abs()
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
        return self.project(reach.linear_maximiser(gradient).add_(point))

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
        """Move a point of the box toward 0 until it is in the ball."""
        return point * (self.radius / self.lengths(point)).nan_to_num_(1).clamp_max_(1)

    def round(self, point: Tensor) -> Tensor:
        """Return a point of the set near `point` that moves in whole steps."""
        if self.step is None:
            return point
        is_whole = self.step > 0
        step = self.step.where(is_whole, 1)
        count = point.abs() / step * is_whole
        floor = (count + 1e-4).floor()
        return self._spend(point, floor * step, step * is_whole, count - floor)

    def round_inside(self, point: Tensor) -> Tensor:
        """Do so without giving what is left of the budget to the other columns."""
        rounded = self.round(point)
        if self.step is None:
            return rounded
        return rounded.where((self.step > 0) | (rounded.abs() < point.abs()), point)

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
