"""A threat run backward: from a row, to the rows that it may have been made from."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ..data._rows import Rows
from ._reach import ROUNDING, Radius
from ._region import Region
from ._threat import ORDERS


@dataclass(frozen=True)
class BackwardThreat(Region):
    """The origins of rows, in one norm and at one radius. `forward` is the user's threat.

    A relative unit depends on the origin, so the limits only enclose the origins, and
    `allows` has the last word. In L-inf they are exact, up to a reach of 100%.
    """

    forward: Region
    norm: str
    radius: float

    @classmethod
    def reversing(cls, threat: Region, norm: str, radius: float) -> Self:
        """Refuse a threat under which a row could come from any distance."""
        low, high, way = threat.low, threat.high, threat.direction
        is_bounded = (np.isfinite(low) | (way < 0) & (high <= 0)) & (
            np.isfinite(high) | (way > 0) & (low >= 0)
        )
        for i in np.flatnonzero((radius * threat.shares >= 1) & ~is_bounded)[:1]:
            raise ValueError(
                f"Column {threat.label(i)!r} may change by 100% or more, so a row could "
                "come from any value, however large. For 20%, relative is 0.2. If more is "
                "meant, give it finite bounds as numbers, or a bound at 0 and a direction "
                "away from that."
            )
        turned: dict[str, Any] = vars(threat) | {"direction": -way}
        turned["rules"] = threat.rules and replace(threat.rules, way=-1)
        return cls(**turned, forward=threat, norm=norm, radius=radius)

    @property
    def has_rule(self) -> bool:
        """Whether a row within all limits may still be no origin."""
        is_exact = self.norm == "linf" and (self.radius * self.shares < 1).all()
        return self.valid is not None or bool(self.shares.any() and not is_exact)

    def at(self, table: Rows, X: np.ndarray) -> Self:
        """Return it with the limits of these rows' origins."""
        if not self.varies:
            return self
        # A row past a bound that a column sets can only have come from further out.
        floor, ceiling = self.named_bounds(table)
        low = np.where(ceiling < X, X, self.low)
        high = np.where(floor > X, X, self.high)
        scale = np.broadcast_to(self.scale, X.shape)
        if (is_relative := self.shares > 0).any():
            ends = self._origins(X, low, high)
            low, high = np.where(is_relative, ends, [low, high])
            largest = self.shares * abs(ends).max(axis=0) * (1 + 4 * ROUNDING)
            scale = np.where(is_relative, np.where(largest > 0, largest, 1), scale)
        rules = self.rules_at(table, X)
        return replace(self, low=low, high=high, scale=scale, rules=rules)

    def perturb(
        self, X: np.ndarray, u: np.ndarray, norm: str, radius: Radius, has_jumps: bool
    ) -> np.ndarray:
        """Stay inside the relative limits, by as much as they were widened for proofs."""
        if not self.shares.any():
            return super().perturb(X, u, norm, radius, has_jumps)
        low, high = (
            _shifted(end, way, (self.shares > 0) & (end != bound), 2)
            for end, bound, way in (
                (self.low, self.forward.low, 1),
                (self.high, self.forward.high, -1),
            )
        )
        inner = replace(self, low=np.fmin(low, X), high=np.fmax(high, X))
        return Region.perturb(inner, X, u, norm, radius, has_jumps)

    def allows(self, table: Rows, changed: Rows) -> np.ndarray:
        """Return which `changed` rows the threat really takes to those of `table`."""
        origin = self.numbers(changed)
        scale = self.forward.at(changed, origin).scale
        moves = np.nan_to_num(self.numbers(table) - origin)
        is_stuck = ((moves != 0) & (self.shares > 0) & (origin == 0)).any(axis=1)
        lengths = np.linalg.norm(np.c_[moves / scale, is_stuck], ORDERS[self.norm], 1)
        is_near = ~is_stuck & (lengths <= self.radius * (1 + ROUNDING))
        # A rule on the changed row alone says what any real row is like, origins too.
        is_real = self.forward.allows(changed, changed)
        return is_near & is_real & self.forward.allows(changed, table)

    def _origins(self, X: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Enclose the x with ``|X - x| <= reach * |x|``, within `low` and `high`."""
        reach, sign = self.radius * self.shares, np.where(X < 0, -1, 1)
        # Mirror negative values, so that `near` is toward 0 and `far` away from it.
        floor = np.where(X < 0, -high, low)
        with np.errstate(divide="ignore", invalid="ignore"):
            near = abs(X) / (1 + reach)
            far = np.where(reach < 1, abs(X) / (1 - reach), np.inf)
            can_cross = (reach >= 1) & (floor * (reach - 1) <= -abs(X))
        ends = np.sort(sign * np.array([np.where(can_cross, floor, near), far]), axis=0)
        low = np.where(self.direction > 0, X, np.fmax(_shifted(ends[0], -1), low))
        high = np.where(self.direction < 0, X, np.fmin(_shifted(ends[1], 1), high))
        return np.array([np.minimum(low, X), np.maximum(high, X)])


def _shifted(
    ends: np.ndarray, way: int, is_chosen: np.ndarray | bool = True, count: int = 1
) -> np.ndarray:
    """Move ends past their rounding. One that is whole but for rounding is made so."""
    with np.errstate(invalid="ignore"):
        whole, slack = np.rint(ends), ROUNDING / 4 * abs(ends)
        is_whole = abs(whole - ends) <= 4 * np.spacing(abs(ends))
        moved = np.where(is_whole, whole, ends + way * count * slack)
    return np.where(is_chosen & np.isfinite(ends), moved, ends)
