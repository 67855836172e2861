"""The geometry of a norm ball cut by a box, for a batch of perturbations."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import torch
from torch import Tensor

_MAX_ITERATIONS = 200


@dataclass(frozen=True)
class Ball(ABC):
    """For each row, the set ``|u| <= radius`` and ``low <= u <= high``.

    The box contains 0.
    """

    order: ClassVar[float]
    dual_order: ClassVar[float]

    radius: float
    low: Tensor
    high: Tensor

    def __getitem__(self, rows: Tensor) -> Self:
        low, high = self.low.index_select(0, rows), self.high.index_select(0, rows)
        return replace(self, low=low, high=high)

    def in_float32(self) -> Self:
        """Return the set in float32."""
        return replace(self, low=self.low.float(), high=self.high.float())

    @abstractmethod
    def linear_maximiser(self, gradient: Tensor) -> Tensor:
        """Return the point of the set with the largest product with `gradient`."""

    @abstractmethod
    def project(self, point: Tensor) -> Tensor:
        """Return the point of the set that is nearest to a point of the box."""

    def ascend(self, point: Tensor, gradient: Tensor, size: float) -> Tensor:
        """Take the steepest step of this norm that the box allows, then project.

        It may overwrite `point` and `gradient`.
        """
        reach = replace(self, radius=size, low=self.low - point, high=self.high - point)
        return self.project(reach.linear_maximiser(gradient).add_(point))

    def random_start(self, generator: torch.Generator) -> Tensor:
        """Return a random point of the set."""
        noise = _uniform_like(self.low, generator).mul_(self.radius)
        return self.project(noise.clamp_(self.low, self.high))

    def _box_corner(self, gradient: Tensor) -> Tensor:
        return gradient.sign().mul_(self.radius).clamp_(self.low, self.high)


@dataclass(frozen=True)
class LinfBall(Ball):
    """Each feature moves by at most `radius`."""

    order = torch.inf
    dual_order = 1.0

    def __post_init__(self) -> None:
        # Ball and box meet in a box, so one clamp enforces both.
        object.__setattr__(self, "low", self.low.clamp_min(-self.radius))
        object.__setattr__(self, "high", self.high.clamp_max(self.radius))

    def linear_maximiser(self, gradient: Tensor) -> Tensor:
        """Move each feature as far as it goes."""
        return self._box_corner(gradient)

    def project(self, point: Tensor) -> Tensor:
        """Clamp each feature."""
        return point.clamp(self.low, self.high)

    def ascend(self, point: Tensor, gradient: Tensor, size: float) -> Tensor:
        """Step along the sign of the gradient."""
        return point.add_(gradient.sign_(), alpha=size).clamp_(self.low, self.high)


class L2Ball(Ball):
    """The Euclidean length of the move is at most `radius`."""

    order = 2.0
    dual_order = 2.0

    def linear_maximiser(self, gradient: Tensor) -> Tensor:
        """Fill like water: find t so that ``clamp(t * gradient)`` has full length.

        The squared length is concave in t**2, so secant steps from 0 approach the
        root from below, and every iterate is feasible.
        """
        tolerance = 1e-12 if gradient.dtype == torch.float64 else 2e-3
        goal = self.radius**2
        ball, rows = self, torch.arange(len(gradient), device=gradient.device)
        level = step = goal / _lengths(gradient).square().clamp_min(1e-30)
        filled = torch.zeros_like(level)
        corner = point = torch.empty_like(gradient)
        for _ in range(_MAX_ITERATIONS):
            torch.mul(gradient, level.sqrt(), out=point).clamp_(ball.low, ball.high)
            if point is not corner:
                corner[rows] = point
            gain = _lengths(point).square() - filled
            filled = filled + gain
            is_open = (filled < goal * (1 - tolerance)) & (gain > goal * tolerance**2)
            step = torch.where(is_open, step * (goal - filled) / gain, 0)
            level = level + step
            left = is_open.flatten().nonzero().flatten()
            if not len(left):
                break
            if 2 * len(left) < len(rows):
                ball, rows, gradient = ball[left], rows[left], gradient[left]
                level, step, filled = level[left], step[left], filled[left]
                point = torch.empty_like(gradient)
        return self.project(corner) if filled.max() > goal * (1 + tolerance) else corner

    def project(self, point: Tensor) -> Tensor:
        """Shrink toward 0, which never leaves the box."""
        return point * (self.radius / _lengths(point).clamp_min(1e-30)).clamp_max(1)


class L1Ball(Ball):
    """The moves of all features add up to at most `radius`."""

    order = 1.0
    dual_order = torch.inf

    def linear_maximiser(self, gradient: Tensor) -> Tensor:
        """Spend the radius greedily, on the steepest features that have room."""
        corner = self._box_corner(gradient)
        typical_room = corner[:8].abs().mean().item()
        n_needed = 8 + 1.5 * self.radius / max(typical_room, 1e-30)
        return self._fill(corner.sign().mul_(gradient), corner, int(n_needed))

    def _fill(self, slope: Tensor, corner: Tensor, count: int) -> Tensor:
        # Sorting is the main cost, so sort a few features, and more where needed.
        width = slope.shape[1]
        steepest, features = slope.topk(min(count, width), dim=1)
        move = corner.gather(1, features)
        room = move.abs()
        spent = room.cumsum(dim=1)
        share = (self.radius - spent + room).clamp_min_(0).minimum(room)
        point = torch.zeros_like(corner).scatter_(1, features, share.copysign(move))
        short = (spent[:, -1] < self.radius) & (steepest[:, -1] > 0)
        if count < width and short.any():
            point[short] = self._fill(slope[short], corner[short], 4 * count)
        return point

    def project(self, point: Tensor) -> Tensor:
        """Soft-threshold, which never leaves the box; Newton finds the threshold."""
        size = point.abs()
        for _ in range(_MAX_ITERATIONS):
            excess = (size.sum(dim=1, keepdim=True) - self.radius).clamp_min_(0)
            if excess.max() <= 16 * torch.finfo(point.dtype).eps * self.radius:
                break
            n_moved = size.sign().sum(dim=1, keepdim=True).clamp_min_(1)
            size.sub_(excess / n_moved).clamp_min_(0)
        return size.copysign_(point)


BALLS: dict[str, type[Ball]] = {"l1": L1Ball, "l2": L2Ball, "linf": LinfBall}


def _lengths(points: Tensor) -> Tensor:
    return torch.linalg.vector_norm(points, dim=1, keepdim=True)


def _uniform_like(template: Tensor, generator: torch.Generator) -> Tensor:
    """Draw from [-1, 1), four values to a word: torch.rand costs three PGD steps."""
    count = template.numel()
    words = torch.empty(-(-count // 4), dtype=torch.int64, device=template.device)
    shorts = words.random_(-(2**63), None, generator=generator).view(torch.int16)
    return shorts[:count].view(template.shape).to(template.dtype).div_(2**15)
