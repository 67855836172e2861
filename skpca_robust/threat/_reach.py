"""How far numeric columns may move, and the values that a move ends on."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from sklearn.utils import gen_batches

from ._rules import Rules
from ._threat import ORDERS

# One radius for all rows, or a column that has one for each.
Radius = float | np.ndarray

# So that 0.29 * 100 counts as 29 whole steps.
ROUNDING = 1e-12
_CACHED_VALUES = 2**15
# Mending one rule may break another, so each gets several turns.
_N_TURNS = 6


@dataclass(frozen=True)
class Reach:
    """Limits on moves. The last axis of each array runs over the movable columns.

    Attacks work on ``u = delta / scale``, so that their balls are round. `low`, `high`
    and `scale` are shared by all rows, or each have a line for every row. Each line of
    `holes` has a value that no move may end on, or NaN. Only `obeying` heeds `rules`.
    """

    low: np.ndarray
    high: np.ndarray
    scale: np.ndarray
    direction: np.ndarray
    is_integer: np.ndarray
    is_single: np.ndarray
    holes: np.ndarray
    rules: Rules | None = field(default=None, kw_only=True)

    def __getitem__(self, rows: Any) -> Self:
        if self.is_shared:
            return self
        low, high, scale = self.low[rows], self.high[rows], self.scale[rows]
        rules = self.rules and self.rules[rows]
        return replace(self, low=low, high=high, scale=scale, rules=rules)

    def of_columns(self, columns: np.ndarray) -> "Reach":
        """Return the limits of some columns alone, without the rules."""
        names = "low", "high", "scale", "direction", "is_integer", "is_single", "holes"
        return Reach(*(getattr(self, name)[..., columns] for name in names))

    @property
    def is_shared(self) -> bool:
        """Whether all rows have the same limits."""
        return self.scale.ndim == 1

    @property
    def shared_bounds(self) -> tuple[float, float] | None:
        """The one finite range in which all columns move alike, if there is one."""
        if not self.is_shared or len(self.holes):
            return None
        low, high = self.low[:1], self.high[:1]
        is_alike = (self.low == low) & (self.high == high) & np.isfinite(high - low)
        is_alike &= (self.scale == 1) & (self.direction == 0)
        return (float(low[0]), float(high[0])) if len(low) and is_alike.all() else None

    def off_holes(self, X: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Take values that are holes back toward `X`, by the least step."""
        for _ in self.holes:
            with np.errstate(over="ignore"):
                single = values.astype(np.float32)
                inward = np.where(
                    self.is_single,
                    np.nextafter(single, X.astype(np.float32)),
                    np.nextafter(values, X),
                )
            is_hole = np.where(self.is_single, single, values) == self.holes[:, None]
            steps = np.rint(values - X)
            inward = np.where(self.is_integer, X + (steps - np.sign(steps)), inward)
            values = np.where(is_hole.any(axis=0), inward, values)
        return values

    def moved(self, X: np.ndarray, u: np.ndarray) -> np.ndarray:
        """Return ``X + scale * u``, exactly so for a whole move or one to a bound."""
        delta = u * self.scale
        whole, slack = np.rint(delta), ROUNDING * np.abs(delta)
        is_whole = np.abs(whole - delta) <= slack * np.where(self.is_integer, 1e6, 0.1)
        moved = X + np.where(is_whole, whole, delta)
        for way, bound in ((-1, self.low), (1, self.high)):
            is_there = (way * (bound - moved) <= slack) & (way * delta > 0)
            np.copyto(moved, way * np.maximum(way * bound, way * X), where=is_there)
        return moved

    def beyond(self, X: np.ndarray, u: np.ndarray) -> np.ndarray:
        """Return the furthest value that any rounding of the move `u` could reach.

        In fractions, 0.4 + 1.5 * 0.7 is 1.45, and a step may jump there.
        """
        end, way = self.moved(X, u), np.sign(u)
        with np.errstate(over="ignore"):
            is_exact = (end.astype(np.float32) == end) | (np.rint(end) == end)
            # Only a product of short decimals is round as it was written.
            is_exact &= self.is_integer | (_is_short(u, 6) & _is_short(self.scale, 7))
            slack = ROUNDING * np.abs(end - X) + 4 * np.spacing(np.abs(end))
            end += way * slack * ~is_exact
            stored = np.where(self.is_single, end.astype(np.float32), end)
        end = np.where(way * (stored - end) > 0, stored, end)
        return self.off_holes(X, end.clip(np.fmin(self.low, X), np.fmax(self.high, X)))

    def outermost(self, X: np.ndarray, u: np.ndarray, way: int) -> np.ndarray:
        """Go as far as `beyond` for moves of one `way`, or a rounding more, and quickly."""
        if self.is_integer.any() or len(self.holes):
            return self.beyond(X, u)
        end = np.abs(X)
        end *= way * 2.0**-49 * (u != 0)
        end += u * (self.scale * (1 + 3 * ROUNDING))
        end += X
        further, nearer = (np.minimum, np.maximum)[::-way]
        with np.errstate(over="ignore"):
            if self.is_single.all():
                further(end, end.astype("f"), out=end)
            elif self.is_single.any():
                further(end, end.astype("f"), out=end, where=self.is_single)
        return nearer(end, self.high if way > 0 else self.low, out=end)

    def perturb(
        self, X: np.ndarray, u: np.ndarray, norm: str, radius: Radius, has_jumps: bool
    ) -> np.ndarray:
        """Return the moved values as they will be stored, inside the threat still."""
        # Landing exactly takes several passes, which pixels can do without.
        lands = has_jumps or bool(self.is_integer.any()) or not self.shared_bounds
        moved, radius = np.empty_like(X), np.broadcast_to(radius, (len(X), 1))
        for rows in gen_batches(len(X), max(_CACHED_VALUES // X.shape[1], 1)):
            moved[rows] = self[rows]._perturb(
                X[rows], u[rows], norm, radius[rows], lands
            )
        return self.off_holes(X, moved)

    def obeying(self, X: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Take stored values back toward `X` until they obey the rules, as written.

        That keeps all other limits, but it is no projection: it suits a small excess.
        """
        if self.rules is None:
            return values
        values, rows, n_rules = values.copy(), np.arange(len(X)), len(self.rules.each)
        for turn in range((_N_TURNS + 1) * n_rules):
            excess = (rules := self.rules[rows]).excess(values[rows])
            if not (is_broken := (excess > 0).any(axis=1)).any():
                break
            rows, rules, excess = rows[is_broken], rules[is_broken], excess[is_broken]
            broken, start = (excess > 0).argmax(axis=1), X[rows]
            weights = np.zeros(start.shape)
            weights[:, rules.columns] = rules.normals[broken]
            if turn >= _N_TURNS * n_rules:
                # The row itself obeys every rule.
                is_named = np.zeros(start.shape, bool)
                is_named[:, rules.columns] = (
                    rules.sizes[broken, : len(rules.columns)] > 0
                )
                values[rows] = np.where(is_named, start, values[rows])
                continue
            # A sum may swallow the last digits of one term.
            excess = excess + (turn >= 2 * n_rules) * rules.rounding()
            excess = np.take_along_axis(excess, broken[:, None], axis=1)
            values[rows] = self._pull_back(start, values[rows], weights, excess)
        return values

    def _pull_back(
        self, X: np.ndarray, values: np.ndarray, weights: np.ndarray, excess: np.ndarray
    ) -> np.ndarray:
        """Lower ``weights * values`` by `excess`: in fractions, or else in one column."""
        moves = np.nan_to_num(values - X)
        pushes = np.maximum(weights * moves, 0)
        is_free = (pushes > 0) & ~self.is_integer
        is_largest = np.arange(X.shape[1]) == pushes.argmax(axis=1, keepdims=True)
        is_pulled = np.where(is_free.any(1, keepdims=True), is_free, is_largest)
        is_pulled &= pushes > 0
        with np.errstate(all="ignore"):
            back = moves * (excess / (pushes * is_pulled).sum(1, keepdims=True)).clip(
                max=1
            )
            steps = np.rint(moves) - np.sign(moves) * np.ceil(
                abs(back) * (1 - ROUNDING)
            )
            pulled = np.where(self.is_integer, X + steps, values - back)
            pulled = np.where(self.is_single, pulled.astype("f"), pulled)
            single = np.nextafter(values.astype("f"), X.astype("f"))
            beside = np.where(self.is_single, single, np.nextafter(values, X))
        pulled = np.where(pulled == values, beside, pulled)
        pulled = np.where((pulled - X) * moves > 0, pulled, X)
        return self.off_holes(X, np.where(is_pulled, pulled, values))

    def _perturb(
        self, X: np.ndarray, u: np.ndarray, norm: str, radius: Radius, lands: bool
    ) -> np.ndarray:
        whole = self.is_integer
        length = np.linalg.norm(u, ORDERS[norm], axis=1, keepdims=True)
        too_long = length > radius * (1 + ROUNDING / 2)
        share = np.divide(radius, length, where=too_long, out=np.ones_like(length))
        if whole.any():
            u = self._fit_beside_whole_steps(
                np.where(whole, u, u * share), norm, radius
            )
        else:
            u = u * share
        if lands:
            moved = self.moved(X, u)
        else:
            moved = np.clip(X + u, np.minimum(self.low, X), np.maximum(self.high, X))
        limit = np.abs(u, out=u)
        limit *= self.scale * (1 + ROUNDING / 4)
        limit[:, whole] = np.inf
        for dtype, is_stored in (
            (np.float32, self.is_single),
            (float, ~self.is_single),
        ):
            if not is_stored.any():
                continue
            part = slice(None) if is_stored.all() else is_stored
            stored, start = moved[:, part].astype(dtype), X[:, part]
            beyond = np.abs(stored - start) > limit[:, part]
            beyond |= (stored < self.low[..., part]) | (stored > self.high[..., part])
            entries = np.flatnonzero(beyond)
            inward = start.flat[entries].astype(dtype)
            stored.flat[entries] = np.nextafter(stored.flat[entries], inward)
            moved[:, part] = stored
        return moved

    def _fit_beside_whole_steps(
        self, u: np.ndarray, norm: str, radius: Radius
    ) -> np.ndarray:
        """Make whole steps exact, and shrink the other moves to the budget left."""
        steps = np.where(self.is_integer, np.rint(u * self.scale) / self.scale, 0)
        rest, order = np.where(self.is_integer, 0, u), ORDERS[norm]
        if np.isfinite(order):
            spent, wanted = (
                (np.abs(part) ** order).sum(axis=1, keepdims=True)
                for part in (steps, rest)
            )
            left = np.maximum(radius**order - spent, 0)
            share = np.divide(left, wanted, where=wanted > left, out=np.ones_like(left))
            rest *= share ** (1 / order)
            steps *= spent <= radius**order * (1 + 4 * ROUNDING)
        else:  # In float32, a move of many steps may end some steps too far.
            most = np.floor(radius * self.scale * (1 + 4 * ROUNDING)) / self.scale
            steps = steps.clip(-most, most)
        return steps + rest


def _is_short(values: np.ndarray, digits: int) -> np.ndarray:
    """Whether each has at most so many significant digits, but for a few roundings."""
    sizes = np.abs(values)
    with np.errstate(all="ignore"):
        scaled = sizes * 10.0 ** (digits - 1 - np.floor(np.log10(sizes)))
        return (sizes == 0) | (
            np.abs(scaled - np.rint(scaled)) <= 8 * np.spacing(scaled)
        )
