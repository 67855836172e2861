"""What lies between a move and the affine steps: nothing, or monotone transforms."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ..threat._ball import Ball
from ..threat._region import Region
from ._monotone import MonotonePaths

_N_CELLS = 128


class Relaxation(NamedTuple):
    """Each path's change is ``gain * v + shift``, give or take `error`.

    Here `v` is some point of `ball`, which has a column for each path.
    """

    ball: Ball
    gain: Tensor | None = None
    shift: Tensor | None = None
    error: Tensor | None = None


class Straight:
    """Each movable column is its own path, so that the change is `u` itself."""

    # The least precision in which to search.
    dtype: ClassVar = torch.float32

    def __getitem__(self, rows: Tensor) -> Self:
        return self

    def change(self, u: Tensor) -> Tensor:
        """Return how far each path moves."""
        return u

    def span(self, u: Tensor, values: np.ndarray) -> Tensor:
        """Stack bounds on that change, where `u` ends on these raw values."""
        return u[None]

    def longest(self, ball: Ball) -> Tensor:
        """Bound the norm of that change."""
        return ball.radius

    def to_input(self, gradient: Tensor, u: Tensor | None) -> Tensor:
        """Turn a gradient on the paths into one on `u`; without `u`, on average."""
        return gradient

    def keeps_maximiser(self, ball: Ball) -> bool:
        """Whether a linear function of the paths is largest at the linear maximiser."""
        return ball.step is None or (ball.order == torch.inf and ball.rules is None)

    def linearised(self) -> Self:
        """Return a quick stand-in, which autograd can follow."""
        return self

    def relax(self, ball: Ball) -> Relaxation:
        """Enclose the paths by lines."""
        return Relaxation(ball)


STRAIGHT = Straight()


@dataclass(frozen=True)
class Stretched(Straight):
    """Each row has units of its own, `gain` times those of the factors."""

    gain: Tensor

    def __getitem__(self, rows: Tensor) -> Self:
        return replace(self, gain=self.gain[rows])

    def change(self, u: Tensor) -> Tensor:
        return u * self.gain.to(u)

    def span(self, u: Tensor, values: np.ndarray) -> Tensor:
        return self.change(u)[None]

    def longest(self, ball: Ball) -> Tensor:
        return ball.radius * self.gain.amax(dim=1, keepdim=True)

    def to_input(self, gradient: Tensor, u: Tensor | None) -> Tensor:
        return self.change(gradient)

    def relax(self, ball: Ball) -> Relaxation:
        return Relaxation(ball, self.gain)


@dataclass(frozen=True)
class LocalPaths(Straight):
    """The paths of `transforms`, for rows whose movable columns hold `X`.

    `gain` is each path's mean slope from `low` to `high`, the least and the greatest
    `u`. Only monotonicity is assumed of the paths.
    """

    # A path may jump at a bound, which only float64 lands on.
    dtype: ClassVar = torch.float64

    transforms: MonotonePaths
    threat: Region
    X: Tensor
    base: Tensor
    low: Tensor
    high: Tensor
    gain: Tensor
    needs_local_slopes: bool
    is_linearised: bool = False

    @classmethod
    def around(
        cls, transforms: MonotonePaths, threat: Region, X: Tensor, ball: Ball
    ) -> Self:
        """Measure the paths at the rows, and at the ends of their boxes."""
        base = torch.from_numpy(transforms(_doubles(X))).to(X.device)
        # A step in L-inf follows signs alone, and a monotone path keeps its sign.
        is_local = ball.order != torch.inf or not transforms.has_one_path_each
        local = cls(transforms, threat, X, base, ball.low, ball.high, base, is_local)
        return replace(local, gain=local._secant(ball.low, ball.high))

    def __getitem__(self, rows: Tensor) -> Self:
        names = "X", "base", "low", "high", "gain"
        parts = {name: getattr(self, name)[rows] for name in names}
        return replace(self, threat=self.threat[rows.numpy(force=True)], **parts)

    def change(self, u: Tensor) -> Tensor:
        if self.is_linearised:
            return self._by_path(u) * self.gain
        values = self.transforms(self.threat.moved(_doubles(self.X), _doubles(u)))
        return (self.base.new_tensor(values) - self.base).nan_to_num_(0).to(u)

    def span(self, u: Tensor, values: np.ndarray) -> Tensor:
        ends = np.array(
            [self.transforms(values, side) for side in self.transforms.sides]
        )
        return u.new_tensor(np.nan_to_num(ends - self._bases[::-1]))

    def longest(self, ball: Ball) -> Tensor:
        return ball.lengths(self.change(ball.low).abs() + self.change(ball.high).abs())

    def to_input(self, gradient: Tensor, u: Tensor | None) -> Tensor:
        slope = self.gain
        if u is not None and not self.is_linearised and self.needs_local_slopes:
            # A little of the mean slope leads off a flat stretch.
            width = (self.high - self.low) / 16
            near = (u - width).maximum(self.low), (u + width).minimum(self.high)
            slope = slope.lerp(self._secant(*near), 0.95)
        if self._is_in_order:
            return gradient * slope
        sources = torch.from_numpy(self.transforms.sources).to(slope.device)
        return slope.new_zeros(self.low.shape).index_add_(1, sources, gradient * slope)

    def keeps_maximiser(self, ball: Ball) -> bool:
        return not self.needs_local_slopes and ball.rules is None

    def linearised(self) -> Self:
        return replace(self, gain=self.gain.float(), is_linearised=True)

    def relax(self, ball: Ball) -> Relaxation:
        def at(u: Tensor, is_end: bool = True) -> tuple[Tensor, Tensor]:
            move = self.threat.beyond if is_end else self.threat.moved
            values = move(_doubles(self.X), _doubles(u))
            return self._by_path(u)[None] * self.gain, self.span(u, values)

        if ball.order == torch.inf:
            # An interval maps to an interval, so nothing is lost.
            low, high = torch.cat([at(ball.low)[1], at(ball.high)[1]]).aminmax(dim=0)
            reach = high.maximum(-low)
            gain = (reach / ball.radius).where(reach > 0, 1)
            low, high = low.clamp_max(0) / gain, high.clamp_min(0) / gain
            return Relaxation(replace(ball, low=low, high=high), gain)

        least, most = torch.zeros_like(self.gain), torch.zeros_like(self.gain)
        borders = (
            at(ball.low.lerp(ball.high, cell / _N_CELLS), cell in (0, _N_CELLS))
            for cell in range(_N_CELLS + 1)
        )
        for cell in pairwise(borders):
            lines, paths = map(torch.cat, zip(*cell, strict=True))
            least = least.minimum(paths.amin(0) - lines.amax(0))
            most = most.maximum(paths.amax(0) - lines.amin(0))
        # A column's paths share its part of the norm.
        sources = self.transforms.sources
        share = least.new_tensor(np.bincount(sources)[sources] ** (1 / ball.order))
        low, high = (self._by_path(side) / share for side in (ball.low, ball.high))
        rules = ball.rules if self._is_in_order else None
        box = replace(ball, low=low, high=high).under(rules)
        return Relaxation(
            box, self.gain * share, (most + least) / 2, (most - least) / 2
        )

    @cached_property
    def _bases(self) -> np.ndarray:
        return np.array(
            [self.transforms(_doubles(self.X), side) for side in self.transforms.sides]
        )

    @property
    def _is_in_order(self) -> bool:
        return np.array_equal(self.transforms.sources, range(self.low.shape[1]))

    def _by_path(self, u: Tensor) -> Tensor:
        sources = torch.from_numpy(self.transforms.sources).to(u.device)
        return u if self._is_in_order else u.index_select(1, sources)

    def _secant(self, low: Tensor, high: Tensor) -> Tensor:
        rise, run = self.change(high) - self.change(low), self._by_path(high - low)
        return (rise / run).where(run > 0, 0)


def _doubles(values: Tensor) -> np.ndarray:
    return values.numpy(force=True).astype(np.float64)
