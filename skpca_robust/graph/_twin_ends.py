"""How low and how high a threat can take each column that twin boosters get."""

from typing import NamedTuple

import numpy as np
import torch

from ..data._rows import Rows
from ..threat._box import Box
from ..threat._region import Region
from ._intervals import Interval
from ._ops import run
from ._preprocessing import Preprocessing
from ._swaps import KEEP, MIXED
from ._twins import Twins

# Some boosters compute in float32.
LARGEST = 1e38


class Ends(NamedTuple):
    """Each column's ends, which are NaN where it stays missing.

    Where it `may_vanish`, the threat can also make it missing, or fill it.
    """

    low: np.ndarray
    high: np.ndarray
    may_vanish: np.ndarray

    def hull(self, other: "Ends") -> "Ends":
        """Return the ends of both."""
        differs = np.isnan(self.low) != np.isnan(other.low)
        low, high = np.fmin(self.low, other.low), np.fmax(self.high, other.high)
        return Ends(low, high, self.may_vanish | other.may_vanish | differs)


class TwinEnds:
    """The `twins` behind some `steps`.

    Each may be `is_moved` as a number; `swapped` has the one categorical column that it
    is a lookup of.
    """

    def __init__(self, steps: Preprocessing, twins: Twins) -> None:
        self.steps, self.twins, traced = steps, twins, steps.traced
        self.is_moved = np.isin(twins.features, np.r_[traced.straight, traced.loose])
        self.swapped = steps.followed[twins.features]
        self.is_swapped = self.swapped != KEEP
        self.swapped[self.is_moved & self.is_swapped] = MIXED

    @property
    def has_mixed_swaps(self) -> bool:
        """Whether a swap changes some feature by more than a lookup."""
        return bool((self.swapped == MIXED).any())

    def own(self, table: Rows) -> np.ndarray:
        """Return the twins of raw rows."""
        return self.twins.table(run(self.steps.steps, table))

    def moved(self, own: np.ndarray, bounds: Interval) -> Ends:
        """Return the ends of these twins, from the `bounds` of their features."""
        features, still = self.twins.features, np.flatnonzero(~self.is_moved)
        low, high = (side.take(features, axis=1) for side in bounds[:2])
        ends = Ends(low, high, np.zeros(own.shape, bool))
        if bounds.may_be_missing.any():
            is_split = bounds.may_be_missing & ~np.isnan(bounds.low)
            ends.may_vanish[:] = is_split[:, features]
        ends.low[:, still] = ends.high[:, still] = own[:, still]
        return ends

    def moved_raw(
        self, own: np.ndarray, threat: Region, X: np.ndarray, radius: np.ndarray
    ) -> Ends:
        """Do so where there are no steps, with no work on the columns that no twin is."""
        moved = np.flatnonzero(self.is_moved)
        at = np.searchsorted(threat.movable, self.twins.features[moved])
        limits, X, ends = threat.of_columns(at), X.take(at, axis=1), []
        radii = radius if np.ptp(radius) else radius[:1]
        sides = [way * radii * (way * limits.direction >= 0) for way in (-1, 1)]
        if limits.is_integer.any() or len(limits.holes):
            box = Box(limits, torch.float64, torch.device("cpu"))
            ball = box.ball(torch.from_numpy(X), "linf", torch.from_numpy(radius))
            sides = [ball.low.numpy(), ball.high.numpy()]
        for way, u, further in zip((-1, 1), sides, (np.fmin, np.fmax), strict=True):
            values = limits.outermost(X, u, way)
            if self.is_moved.all():
                ends.append(further(values, own, out=values))
                continue
            ends.append(end := own.astype(np.float64))
            end[:, moved] = further(end[:, moved], values)
        return Ends(ends[0], ends[1], np.zeros(own.shape, bool))

    def add_lookups(self, ends: Ends, table: Rows, own: np.ndarray) -> np.ndarray:
        """Widen `ends` to each category in reach. Return the rows that agree with that."""
        swaps, agrees = self.steps.swaps, np.ones(len(table), bool)
        if not sum(swaps.sizes):
            return agrees
        options = swaps.singles
        changed = swaps.apply(table.take(np.zeros(len(options), int)), options)
        values, codes = self.own(changed), swaps.codes(table)
        for index in range(len(swaps.sizes)):
            is_own, columns = (
                swaps.owners == index,
                np.flatnonzero(self.swapped == index),
            )
            lookup = values[is_own][:, columns]
            for code in np.unique(codes[:, index]):
                rows = np.flatnonzero(codes[:, index] == code)
                at = np.ix_(rows, columns)
                if code >= 0:
                    is_same = np.isclose(own[at], lookup[code], 0, 0, equal_nan=True)
                    agrees[rows] &= is_same.all(axis=1)
                if len(
                    reached := lookup[swaps.allows(codes[rows[0]], options[is_own])]
                ):
                    low, high = np.fmin.reduce(reached), np.fmax.reduce(reached)
                    other = Ends(low, high, np.isnan(reached).any(0) & ~np.isnan(low))
                    wider = Ends(*(part[at] for part in ends)).hull(other)
                    for part, new in zip(ends, wider, strict=True):
                        part[at] = new
        return agrees & (changed.layout == table.layout)
