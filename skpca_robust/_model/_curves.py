"""Increasing steps around a batch of rows: their change, slopes and relaxation."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from .._geometry._ball import Ball
from .._steps._curves import Curves
from .._threat._resolved import ResolvedThreat

_N_CELLS = 128


class Relaxation(NamedTuple):
    """Each path's change is ``gain * v + shift``, give or take `error`.

    Here `v` is some point of `ball`, which has a column for each path.
    """

    ball: Ball
    gain: Tensor
    shift: Tensor
    error: Tensor


@dataclass(frozen=True)
class LocalCurves:
    """The paths of `curves`, for rows whose movable columns hold `X`.

    `gain` is each path's mean slope from `low` to `high`, the least and the greatest
    `u`. With `is_linearised` it stands in for the curve, which is much quicker.
    """

    curves: Curves
    threat: ResolvedThreat
    X: Tensor
    base: Tensor
    low: Tensor
    high: Tensor
    gain: Tensor
    needs_local_slopes: bool
    is_linearised: bool = False

    @classmethod
    def around(
        cls, curves: Curves, threat: ResolvedThreat, X: Tensor, ball: Ball
    ) -> Self:
        """Measure the curves at the rows, and at the ends of their boxes."""
        base = torch.from_numpy(curves(X.numpy(force=True).astype(np.float64)))
        # A step in L-inf follows signs alone, and a monotone curve keeps its sign.
        is_local = ball.order != torch.inf or not curves.has_one_path_each
        local = cls(curves, threat, X, base, ball.low, ball.high, base, is_local)
        return replace(local, gain=local._secant(ball.low, ball.high))

    def __getitem__(self, rows: Tensor) -> Self:
        return replace(
            self,
            X=self.X[rows],
            base=self.base[rows.cpu()],
            low=self.low[rows],
            high=self.high[rows],
            gain=self.gain[rows],
        )

    def change(self, u: Tensor) -> Tensor:
        """Return how far each path moves."""
        if self.is_linearised:
            return self._by_path(u) * self.gain
        X, moves = (v.numpy(force=True).astype(np.float64) for v in (self.X, u))
        values = torch.from_numpy(self.curves(self.threat.moved(X, moves)))
        return (values - self.base).nan_to_num_(0).to(u)

    def to_input(self, gradient: Tensor, u: Tensor | None) -> Tensor:
        """Turn a gradient on the paths into one on `u`; without `u`, on average."""
        slope = self.gain
        if u is not None and not self.is_linearised and self.needs_local_slopes:
            # A little of the mean slope leads off a flat stretch.
            width = (self.high - self.low) / 16
            near = (u - width).maximum(self.low), (u + width).minimum(self.high)
            slope = slope.lerp(self._secant(*near), 0.95)
        columns = np.equal.outer(self.curves.sources, np.arange(self.low.shape[1]))
        return (gradient * slope) @ torch.from_numpy(columns).to(slope)

    def relax(self, ball: Ball) -> Relaxation:
        """Enclose the curves by lines. Only monotonicity is assumed."""
        low, high = self.change(ball.low), self.change(ball.high)
        if ball.order == torch.inf:
            # An interval maps to an interval, so nothing is lost.
            reach = low.abs().maximum(high.abs())
            gain = (reach / ball.radius).where(reach > 0, 1)
            box = replace(
                ball,
                low=low.minimum(high).clamp_max(0) / gain,
                high=low.maximum(high).clamp_min(0) / gain,
                step=None,
            )
            return Relaxation(box, gain, *torch.zeros(2, *gain.shape).to(gain))

        least, most = torch.zeros_like(low), torch.zeros_like(low)
        line, curve = self._by_path(ball.low) * self.gain, low
        for cell in range(1, _N_CELLS + 1):
            u = ball.low.lerp(ball.high, cell / _N_CELLS)
            lines = torch.stack([line, line := self._by_path(u) * self.gain])
            curves = torch.stack([curve, curve := self.change(u)])
            least = least.minimum(curves.amin(0) - lines.amax(0))
            most = most.maximum(curves.amax(0) - lines.amin(0))
        # A column's paths share its part of the norm.
        sources = self.curves.sources
        share = low.new_tensor(np.bincount(sources)[sources] ** (1 / ball.order))
        low, high = (self._by_path(side) / share for side in (ball.low, ball.high))
        box = replace(ball, low=low, high=high, step=None)
        return Relaxation(
            box, self.gain * share, (most + least) / 2, (most - least) / 2
        )

    def _by_path(self, u: Tensor) -> Tensor:
        return u[:, self.curves.sources.tolist()]

    def _secant(self, low: Tensor, high: Tensor) -> Tensor:
        rise, run = self.change(high) - self.change(low), self._by_path(high - low)
        return (rise / run).where(run > 0, 0)
