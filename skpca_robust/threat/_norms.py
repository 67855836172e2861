"""The linear maximiser and the projection of each norm."""

from dataclasses import replace

import torch
from torch import Tensor

from ._ball import MAX_ITERATIONS, Ball, weigh

_FIXED_ITERATIONS = {"l1": 4, "l2": 2}


class LinfBall(Ball):
    """Each column moves by at most `radius`, so the set is the box."""

    order = torch.inf
    dual_order = 1.0

    def _maximiser(self, gradient: Tensor) -> Tensor:
        """Move each column as far as it goes."""
        return self._box_corner(gradient)

    def _project(self, point: Tensor) -> Tensor:
        """Clamp each column."""
        return point.clamp(self.low, self.high)

    def ascend(self, point: Tensor, gradient: Tensor, size: float | Tensor) -> Tensor:
        """Step along the sign of the gradient."""
        point.add_(gradient.sign_().mul_(size)).clamp_(self.low, self.high)
        return self._repair(point)

    def _support(self, gradient: Tensor) -> Tensor:
        """Bound by the box, which is all there is."""
        return self.loose_support(gradient)

    def _spend(
        self, point: Tensor, floor: Tensor, step: Tensor, rest: Tensor
    ) -> Tensor:
        whole = (floor + step * (rest >= 0.5)).copysign(point)
        return whole.where(step > 0, point).clamp_(self.low, self.high)


class L2Ball(Ball):
    """The Euclidean length of the move is at most `radius`."""

    order = 2.0
    dual_order = 2.0

    def _maximiser(self, gradient: Tensor) -> Tensor:
        """Fill like water: find t so that ``clamp(t * gradient)`` has full length.

        Each Newton step stretches the columns that still have room, by as much as
        would fill the ball if none met its bound. So every iterate is feasible, and
        no column is too shallow to get its turn.
        """
        corner = self._box_corner(gradient)
        room = corner.abs()
        size = room.sign().mul_(gradient).abs_()
        size /= size.amax(dim=1, keepdim=True).clamp_min_(torch.finfo(size.dtype).tiny)
        size = size.mul_(self.radius / self.lengths(size).clamp_min_(1)).clamp_max_(
            room
        )
        if self.n_sorted is None:
            return self._fill(size, room, self.radius, MAX_ITERATIONS).copysign_(corner)
        for _ in range(_FIXED_ITERATIONS["l2"]):
            size.mul_(self._stretch(size, room, self.radius)).clamp_max_(room)
        return size.copysign_(corner)

    def _stretch(self, size: Tensor, room: Tensor, radius: Tensor) -> Tensor:
        free = self.lengths((room - size).sign_().mul_(size))
        missing = (radius.square() - self.lengths(size).square_()).clamp_min_(0)
        return (
            missing.div_(free.square_()).nan_to_num_(0).add_(1).sqrt_().clamp_max_(1e6)
        )

    def _fill(self, size: Tensor, room: Tensor, radius: Tensor, count: int) -> Tensor:
        tolerance = 1e-13 if size.dtype == torch.float64 else 5e-4
        for left in range(count, 0, -1):
            size.mul_(self._stretch(size, room, radius)).clamp_max_(room)
            short = self.lengths(size) < radius * (1 - tolerance)
            rows = short.nonzero()[:, 0]
            if 2 * len(rows) <= len(size) or left % 2:
                # A row is done too once every column that moves is at its bound.
                rows = rows[((room[rows] - size[rows]) * size[rows].sign()).amax(1) > 0]
                if len(rows):
                    size[rows] = self._fill(
                        size[rows], room[rows], radius[rows], left - 1
                    )
                break
        return size

    def _project(self, point: Tensor) -> Tensor:
        """Shrink toward 0, which never leaves the box."""
        return self._shrink(point)

    def _bound_by_norm(self, up: Tensor, down: Tensor) -> Tensor:
        squares = weigh(up.square_(), self.high.sign())
        return self.radius * (squares - weigh(down.square_(), self.low.sign())).sqrt()

    def _dual(self, size: Tensor, move: Tensor, room: Tensor) -> Tensor:
        price = (size / move).where(move * size > 0, torch.inf).amin(2, keepdim=True)
        move = (size / price).minimum(room)
        gains = (move * (size - price / 2 * move)).sum(dim=2)
        return gains + price[..., 0] * self.radius.square() / 2


class L1Ball(Ball):
    """The moves of all columns add up to at most `radius`."""

    order = 1.0
    dual_order = torch.inf

    def _maximiser(self, gradient: Tensor) -> Tensor:
        """Spend the radius greedily, on the steepest columns that have room."""
        corner = self._box_corner(gradient)
        count = self.n_sorted or self.columns_needed(corner[:8], self.radius[:8])
        return self._fill(corner.sign().mul_(gradient), corner, count)

    def count_sorted(self) -> int:
        """Allow for rows that have half of each column's range left."""
        room = (self.high - self.low) / 2
        return max(32, self.columns_needed(room, self.radius))

    @staticmethod
    def columns_needed(room: Tensor, radius: Tensor) -> int:
        """Estimate how many columns it takes to spend the radius."""
        share = (room.abs() / radius).nan_to_num_(1).mean().item()
        return int(8 + 1.5 / max(share, 1 / room.shape[1]))

    def _fill(self, gain: Tensor, corner: Tensor, count: int) -> Tensor:
        # Sorting is the main cost, so sort a few columns, and more where needed.
        width = gain.shape[1]
        steepest, columns = _largest(gain, min(count, width))
        move = corner.gather(1, columns)
        room = move.abs()
        spent = room.cumsum(dim=1)
        share = (self.radius - spent + room).clamp_min_(0).minimum(room)
        point = torch.zeros_like(corner).scatter_(1, columns, share.copysign(move))
        if count >= width or self.n_sorted:
            return point
        short = (spent[:, -1] < self.radius[:, 0]) & (steepest[:, -1] > 0)
        if short.any():
            rest = replace(self, radius=self.radius[short])
            point[short] = rest._fill(gain[short], corner[short], 4 * count)
        return point

    def _project(self, point: Tensor) -> Tensor:
        """Soft-threshold, which never leaves the box; Newton finds the threshold."""
        size, tolerance = point.abs(), 16 * torch.finfo(point.dtype).eps * self.radius
        for _ in range(_FIXED_ITERATIONS["l1"] if self.n_sorted else MAX_ITERATIONS):
            excess = (size.sum(dim=1, keepdim=True) - self.radius).clamp_min_(0)
            if not self.n_sorted and (excess <= tolerance).all():
                break
            n_moved = size.sign().sum(dim=1, keepdim=True).clamp_min_(1)
            size.sub_(excess / n_moved).clamp_min_(0)
        return self._shrink(size.copysign_(point))

    def _bound_by_norm(self, up: Tensor, down: Tensor) -> Tensor:
        steepest = up * self.high.sign()[:, None]
        steepest.addcmul_(down, self.low.sign()[:, None], value=-1)
        return self.radius * steepest.amax(dim=2)

    def _dual(self, size: Tensor, move: Tensor, room: Tensor) -> Tensor:
        price = size.where(move * size > 0, torch.inf).amin(dim=2, keepdim=True)
        return (size - price).relu_().mul_(room).sum(dim=2) + price[
            ..., 0
        ] * self.radius

    def lengths(self, points: Tensor) -> Tensor:
        """Return the norm of each point: torch's own L1 norm is several times slower."""
        return points.abs().sum(dim=1, keepdim=True)


def _largest(values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Do as `topk` does. On many long rows, NumPy's selection takes a third of the time."""
    if not (values.is_cpu and len(values) >= 16 and values.shape[1] >= 4 * count):
        return values.topk(count, dim=1)
    chosen = values.numpy(force=True).argpartition(-count)[:, -count:]
    columns = torch.from_numpy(chosen)
    order = values.gather(1, columns).neg_().numpy(force=True).argsort()
    columns = columns.gather(1, torch.from_numpy(order))
    return values.gather(1, columns), columns


BALLS: dict[str, type[Ball]] = {"l1": L1Ball, "l2": L2Ball, "linf": LinfBall}
