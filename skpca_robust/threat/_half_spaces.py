"""A threat's rules as half-spaces of moves, for a batch of rows."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ._interior_point import Problem, combined, heights, solve
from ._reach import ROUNDING, Reach

_N_PROPAGATIONS, _N_APPROACHES = 3, 6


@dataclass(frozen=True)
class HalfSpaces:
    """For each row, ``normals @ u[columns] <= room``. No room is below 0, nor above 2.

    Each rule is in units of how far it varies over the row's box. Points may pass it by
    the `tolerance`, which `Reach.obeying` takes back. If a method `is_fixed`, it does the
    same work for any rows. One row's half-spaces also serve many points.
    """

    columns: Tensor
    normals: Tensor
    room: Tensor
    # The rules that name several columns: a box says all that the others do.
    is_joint: np.ndarray

    def __getitem__(self, rows: Tensor) -> Self:
        return replace(self, normals=self.normals[rows], room=self.room[rows])

    def to(self, like: Tensor) -> Self:
        """Return them in the precision of a tensor, on its device."""
        parts = self.columns.to(like.device), self.normals.to(like), self.room.to(like)
        return type(self)(*parts, self.is_joint)

    def beyond_box(self) -> Self | None:
        """Return those that still cut a box after `tighten`, if any may."""
        if not len(joint := np.flatnonzero(self.is_joint)):
            return None
        parts = self.normals[:, joint], self.room[:, joint], self.is_joint[joint]
        return type(self)(self.columns, *parts)

    @property
    def tolerance(self) -> float:
        """How far past a rule a point may lie."""
        return 1e-9 if self.room.dtype == torch.float64 else 1e-5

    def excess(self, u: Tensor) -> Tensor:
        """Return how far each point passes each rule."""
        return heights(self.normals, u[:, self.columns].to(self.room)) - self.room

    def breaks(self, u: Tensor) -> Tensor:
        """Return which points break a rule."""
        return self.excess(u).amax(dim=1) > self.tolerance

    def tighten(
        self, low: Tensor, high: Tensor, step: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Return a box with all of this one's points that obey. Its sides may cross."""
        normals, at = self.normals, self.columns
        first, last = (side[:, at].to(normals) for side in (low, high))
        precision = (len(at) + 8) * torch.finfo(normals.dtype).eps
        for _ in range(min(normals.shape[1], _N_PROPAGATIONS)):
            least = torch.minimum(normals * first[:, None], normals * last[:, None])
            slack = precision * (least.abs().sum(dim=2) + self.room)
            ends = ((self.room + slack - least.sum(dim=2))[..., None] + least) / normals
            floor = ends.where(normals < 0, -torch.inf).amax(dim=1)
            ceiling = ends.where(normals > 0, torch.inf).amin(dim=1)
            if step is not None:
                own = step[..., at]
                floor, ceiling = -_last_step(-floor, own), _last_step(ceiling, own)
            first, last = first.fmax(floor), last.fmin(ceiling)
        return self._with(low, first), self._with(high, last)

    def maximise(
        self,
        gradient: Tensor,
        low: Tensor,
        high: Tensor,
        radius: Tensor,
        order: float,
        is_fixed: bool,
    ) -> tuple[Tensor, Tensor]:
        """Return the best point of a ball and a box around 0, and a bound on its value."""
        gradient, unit = gradient.double(), radius.double().where(radius > 0, 1)
        # A column that no rule names has no reason to move against the gradient.
        first = self._with(low * (gradient < 0), low[:, self.columns]).double()
        last = self._with(high * (gradient > 0), high[:, self.columns]).double()
        normals, point = self.normals.double(), first + last
        if order == torch.inf:
            at = self.columns
        else:
            at, normals = torch.arange(low.shape[1]).to(self.columns), self.widened(low)
        parts = gradient[:, at] * unit, first[:, at] / unit, last[:, at] / unit
        problem = Problem(*parts, normals * unit[..., None], self.room.double())
        tolerance = 1e-11 if self.room.dtype == torch.float64 else 1e-4
        best, bound = solve(problem, order, tolerance, is_fixed)
        bound += (gradient * point).index_fill_(1, at, 0).sum(dim=1)
        return point.index_copy_(1, at, best * unit).to(low).clamp_(low, high), bound

    def widened(self, like: Tensor) -> Tensor:
        """Return the normals in float64, with an entry for each column of `like`."""
        normals = self.normals.double()
        wide = normals.new_zeros(*self.room.shape, like.shape[1])
        return wide.index_copy_(2, self.columns, normals)

    def approach(self, u: Tensor, low: Tensor, high: Tensor, is_fixed: bool) -> Tensor:
        """Project on the broken rules, all at once and a few times, within the box."""
        normals = self.normals
        point, low, high = (part[:, self.columns] for part in (u, low, high))
        for _ in range(_N_APPROACHES):
            excess = heights(normals, point) - self.room
            excess = excess.where(excess > self.tolerance, 0)
            if not (is_fixed or excess.any()):
                break
            can_fall, can_rise = (point > low)[:, None], (point < high)[:, None]
            free = normals * torch.where(normals > 0, can_fall, can_rise)
            shares = (excess / free.square().sum(dim=2)).nan_to_num_(0, 0)
            way = combined(shares, free)
            length = (shares * excess).sum(dim=1) / way.square().sum(dim=1)
            point = (point - way * length.nan_to_num_(0, 0)[:, None]).clamp(low, high)
        return self._with(u, point)

    def pull_back(
        self,
        u: Tensor,
        is_fixed: bool,
        step: Tensor | None = None,
        aim: Tensor | None = None,
    ) -> Tensor:
        """Move columns toward 0 until all rules hold, which leaves no ball or box.

        Columns with a `step` keep to it, and the one furthest past its `aim` goes first.
        """
        point, normals = u[:, self.columns], self.normals.expand(len(u), -1, -1)
        for _ in range(2 * normals.shape[1] + 2):
            excess, worst = (heights(normals, point) - self.room).max(1, keepdim=True)
            excess = excess.where(excess > self.tolerance, 0)
            if not (is_fixed or excess.any()):
                return self._with(u, point)
            pushes = (normals.take_along_dim(worst[..., None], 1)[:, 0] * point).relu_()
            if step is not None and aim is not None:
                own, target = step[..., self.columns], aim[:, self.columns]
                point, excess = _step_back(point, pushes, excess, own, target)
                pushes *= own == 0
            share = (
                (excess / pushes.sum(dim=1, keepdim=True)).nan_to_num_(0).clamp_max(1)
            )
            point = point - point * share * (pushes > 0)
        # No move at all obeys every rule.
        excess = (heights(normals, point) - self.room).amax(dim=1, keepdim=True)
        return self._with(u, point.where(excess <= self.tolerance, 0))

    def _with(self, u: Tensor, named: Tensor) -> Tensor:
        return u.index_copy(1, self.columns, named.to(u))


@dataclass(frozen=True)
class RulesOnMoves:
    """The rules of many rows, kept small, in float64: ``weights @ (scale * u) <= room``.

    A move adds ``errors @ |scale * u|`` to the room, for its rounding.
    """

    is_joint: np.ndarray
    columns: Tensor
    weights: Tensor
    errors: Tensor
    scale: Tensor
    room: Tensor

    @classmethod
    def of(cls, threat: Reach, device: torch.device) -> Self | None:
        """Return those of a threat, once it has been set at some rows."""
        if (rules := threat.rules) is None or threat.is_shared:
            return None
        at, count = rules.columns, len(rules.columns)
        # A whole step is rounded when float32 stores it, and judged after that.
        stored = np.finfo("f").eps * (threat.is_single & threat.is_integer)[at]
        sizes, values = (
            rules.sizes[:, :count],
            np.nan_to_num(abs(rules.values[:, :count])),
        )
        # `Reach.moved` takes a move that is nearly whole for whole.
        errors = sizes * (rules.precisions[:, None] + stored + ROUNDING)
        room = rules.room() + values * stored @ sizes.T
        parts = at, rules.normals, errors, threat.scale[:, at], room
        is_joint = (rules.normals != 0).sum(axis=1) > 1
        return cls(is_joint, *(torch.tensor(part, device=device) for part in parts))

    def __getitem__(self, rows: Tensor) -> Self:
        return replace(self, scale=self.scale[rows], room=self.room[rows])

    def within(self, low: Tensor, high: Tensor) -> HalfSpaces:
        """Return half-spaces that hold every move of these boxes that obeys the rules."""
        low, high = (side[:, self.columns] * self.scale for side in (low, high))
        room = self.room + high.maximum(-low) @ self.errors.T
        spans = (high - low) @ self.weights.abs().T
        spans = spans.where(spans > 0, 1)
        normals = (
            self.weights * self.scale.where(high > low, 0)[:, None] / spans[..., None]
        )
        return HalfSpaces(
            self.columns, normals, (room / spans).clamp(0, 2), self.is_joint
        )


def _last_step(ends: Tensor, step: Tensor) -> Tensor:
    counts, slack = ends / step, max(ROUNDING, 4 * torch.finfo(step.dtype).eps)
    return ((counts + slack * (1 + counts.abs())).floor() * step).where(step > 0, ends)


def _step_back(
    point: Tensor, pushes: Tensor, excess: Tensor, step: Tensor, aim: Tensor
) -> tuple[Tensor, Tensor]:
    """Step back in one whole column, unless none is past its aim and the others suffice.

    Also return the excess that is left.
    """
    past = ((point.abs() - aim.abs()) / step).where(
        (step > 0) & (pushes > 0), -torch.inf
    )
    furthest, column = past.max(dim=1, keepdim=True)
    is_short = (pushes * (step == 0)).sum(dim=1, keepdim=True) < excess
    is_due = (excess > 0) & ((furthest > 1e-3) | (is_short & (furthest > -torch.inf)))
    is_chosen = is_due & (torch.arange(point.shape[1]).to(column) == column)
    counts = (point.abs() / step).round()
    # Far past a rule, several columns share the way back.
    share = excess / pushes.sum(dim=1, keepdim=True)
    left = counts - (share * counts - 1e-3).ceil().clamp_min(1)
    stepped = (left.clamp_min(0) * step).copysign(point)
    return stepped.where(is_chosen, point), excess * ~is_due
