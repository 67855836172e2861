"""The paths around some rows, where a move reaches a formula."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ..threat._ball import Ball
from ..threat._reach import ROUNDING
from ..threat._region import Region
from ._formula_stages import MOST_CHANGE, FormulaStages, Start, changes
from ._intervals import Interval
from ._paths import Relaxation, Straight


class Parts(NamedTuple):
    """Boxes of moves, from `low` to `high`, each inside the box of one of the `rows`.

    `cases` may narrow each down, as in `FormulaStages.enclose`.
    """

    rows: np.ndarray
    low: np.ndarray
    high: np.ndarray
    cases: np.ndarray

    def take(self, chosen: Any) -> "Parts":
        """Return some of them."""
        return Parts(*(field[chosen] for field in self))

    def joined(self, others: "Parts") -> "Parts":
        """Return them, and then the others."""
        return Parts(*map(np.concatenate, zip(self, others, strict=True)))

    def nearest(self, ball: Ball) -> tuple[np.ndarray, np.ndarray]:
        """Return each one's point nearest 0, and the radius left from there, or NaN.

        A move from that point adds to each column's size, so its norm adds as a power.
        """
        point, order = np.clip(0, self.low, self.high), ball.order
        radius = ball.radius.numpy(force=True)[self.rows] * (1 + 1e-9)
        if order == np.inf:
            return point, radius
        left = 1 - (np.abs(point / radius) ** order).sum(axis=1, keepdims=True)
        return point, radius * np.where(left > 0, left, np.nan) ** (1 / order)


@dataclass(frozen=True)
class Surroundings:
    """Rows whose movable columns hold `X`, and whose values are `base`, in their `ball`."""

    stages: FormulaStages
    threat: Region
    X: np.ndarray
    base: np.ndarray
    ball: Ball
    slack: np.ndarray | None = None

    @cached_property
    def start(self) -> Start:
        """The enclosure of the rows themselves."""
        slack = np.zeros(self.base.shape) if self.slack is None else self.slack
        return self.stages.enclosed(self.base, slack)

    @cached_property
    def whole(self) -> Parts:
        """Each row's own box."""
        low, high = (_doubles(side) for side in (self.ball.low, self.ball.high))
        cases = np.zeros((len(low), len(self.stages.results)), np.int8)
        return Parts(np.arange(len(low)), low, high, cases)

    @cached_property
    def box(self) -> Interval:
        """The enclosure of those."""
        return self.enclose(self.whole)

    @property
    def enclosed_outputs(self) -> Interval:
        """That of the stages' outputs, with a line for each row."""
        return Interval(*(part.T for part in self.box.at(self.stages.outputs)))

    def values(self, rows: np.ndarray, u: np.ndarray) -> np.ndarray:
        """Return all values, after these moves of these rows."""
        moved = self.threat[rows].moved(self.X[rows], u)
        return self.stages.compute(moved, self.base[:, rows])

    def enclose(self, parts: Parts) -> Interval:
        """Enclose all values over each part."""
        start, (low, high) = self.start.at(parts.rows), self.raw_ends(parts)
        return self.stages.enclose(low, high, start, parts.cases.T)

    def raw_ends(self, parts: Parts) -> list[np.ndarray]:
        """Return the furthest raw values that any rounding of their moves could give."""
        threat, X = self.threat[parts.rows], self.X[parts.rows]
        whole = self.whole.take(parts.rows)
        outer, ends = [threat.beyond(X, u) for u in (whole.low, whole.high)], []
        for side, way in enumerate((-1, 1)):
            move = (u := parts[1 + side]) * threat.scale
            slack = ROUNDING * np.abs(move) + 4 * np.spacing(np.abs(X + move))
            end = X + np.where(threat.is_integer, np.rint(move), move + way * slack)
            with np.errstate(over="ignore"):
                stored = np.where(threat.is_single, end.astype(np.float32), end)
            end = np.where(way * (stored - end) > 0, stored, end).clip(*outer)
            ends.append(np.where(u == whole[1 + side], outer[side], end))
        return ends

    def relax(self, parts: Parts, bounds: Interval) -> Relaxation:
        """Enclose the paths over each part, around a centre of its own."""
        paths, ball = self.stages.outputs, self.ball
        before = self.start.bounds.at(np.ix_(paths, parts.rows))
        shift, half, is_unbounded = (a.T for a in changes(bounds.at(paths), before))
        if ball.order == np.inf:
            radius, high = np.ones((len(half), 1)), (half > 0).astype(float)
            low, gain, error = -high, np.where(half > 0, half, 1), 0 * half
        else:
            # The raw columns stay in the ball, and all other paths are intervals.
            raw = paths[is_raw := paths < self.X.shape[1]]
            threat, (point, radius) = self.threat[parts.rows], parts.nearest(ball)
            scale = np.broadcast_to(threat.scale, point.shape)[:, raw]
            low, high, gain, error = 0 * half, 0 * half, np.ones(half.shape), half
            low[:, is_raw] = np.maximum(parts.low - point, -radius)[:, raw]
            high[:, is_raw] = np.minimum(parts.high - point, radius)[:, raw]
            size = np.nan_to_num(np.maximum(-bounds.low[raw], bounds.high[raw]).T)
            unit = np.where(threat.is_single, np.finfo("f").eps, 8 * np.finfo("d").eps)
            moves = (np.abs(shift) + half)[:, is_raw]
            error[:, is_raw] = unit[raw] * size + 4 * ROUNDING * moves
            gain[:, is_raw], shift[:, is_raw] = scale, point[:, raw] * scale
        error[is_unbounded] = np.inf
        box = type(ball)(torch.tensor(radius), torch.tensor(low), torch.tensor(high))
        return Relaxation(box, *map(torch.tensor, (gain, shift, error)))


@dataclass(frozen=True)
class FormulaPaths(Straight):
    """Some `rows` of the `surroundings`. A path may depend on several movable columns.

    `change` is cut to each path's entry in `limits`.
    """

    # A formula may have a pole at a bound, which only float64 lands on.
    dtype: ClassVar = torch.float64

    surroundings: Surroundings
    rows: np.ndarray
    limits: Any = np.inf

    def __getitem__(self, rows: Tensor) -> Self:
        return replace(self, rows=self.rows[rows.numpy(force=True)])

    @property
    def gain(self) -> Tensor:
        """How far a move of 1 takes each path. A row near a pole counts as a usual one."""
        ball = self.surroundings.ball
        slopes = reach(self.relax(ball)) / ball.radius.cpu()[self.rows]
        usual = slopes.minimum(slopes.quantile(0.9, dim=0))
        return usual.to(ball.low.device)

    def change(self, u: Tensor) -> Tensor:
        return _Change.apply(u, self) if u.requires_grad else self.real_change(u)

    def real_change(self, u: Tensor) -> Tensor:
        """Return the change. A move that leaves a path with no value makes none."""
        around, paths = self.surroundings, self.surroundings.stages.outputs
        before = around.base[np.ix_(paths, self.rows)]
        with np.errstate(all="ignore"):
            change = around.values(self.rows, _doubles(u))[paths] - before
        change[np.isnan(before)] = 0
        change[:, ~(np.abs(change) < MOST_CHANGE).all(axis=0)] = 0
        return u.new_tensor(change.T.clip(-self.limits, self.limits))

    def span(self, u: Tensor, values: np.ndarray) -> Tensor:
        stages, start = self.surroundings.stages, self.surroundings.start.at(self.rows)
        bounds = stages.enclose(values, values, start).at(stages.outputs)
        middle, half, is_unbounded = changes(bounds, start.bounds.at(stages.outputs))
        half[is_unbounded] = MOST_CHANGE
        return u.new_tensor(np.array([middle.T, (middle + half).T]))

    def to_input(self, gradient: Tensor, u: Tensor | None) -> Tensor:
        around, rows = self.surroundings, self.rows
        values = around.base[:, rows] if u is None else around.values(rows, _doubles(u))
        total = around.stages.pull(
            values, _doubles(gradient), lambda at: around.box.at(np.ix_(at, rows))
        )
        slopes = total[: around.X.shape[1]].T * around.threat[rows].scale
        # The square of a slope near a pole must stay within float32.
        slopes /= np.maximum(np.abs(slopes).max(axis=1, keepdims=True) / 1e12, 1)
        return gradient.new_tensor(np.nan_to_num(slopes))

    def keeps_maximiser(self, ball: Ball) -> bool:
        return False

    def relax(self, ball: Ball) -> Relaxation:
        # Where a caller has cut the box, this encloses more than it asks.
        parts = self.surroundings.whole.take(self.rows)
        return self.surroundings.relax(parts, self.surroundings.enclose(parts))


def reach(relaxation: Any) -> Tensor:
    """Bound the size of each path's change, where that has a bound."""
    box, gain, shift, error = relaxation
    return shift.abs() + error.nan_to_num(0, 0) + gain * box.high.maximum(-box.low)


class _Change(torch.autograd.Function):
    """Lets an attack that uses autograd through. It may step outside the box."""

    @staticmethod
    def forward(ctx: Any, u: Tensor, paths: FormulaPaths) -> Tensor:
        box = paths.surroundings.whole.take(paths.rows)
        ctx.paths = paths
        ctx.u = u.detach().clamp(u.new_tensor(box.low), u.new_tensor(box.high))
        return paths.real_change(ctx.u)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.paths.to_input(gradient, ctx.u), None


def _doubles(values: Tensor) -> np.ndarray:
    return values.numpy(force=True).astype(np.float64)
