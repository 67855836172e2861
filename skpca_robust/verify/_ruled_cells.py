"""Find a point that obeys a threat's rules in each cell of some trees, or prove none."""

import numpy as np
import torch
from torch import Tensor

from ..graph._cells import Cells
from ..threat._half_spaces import RulesOnMoves
from ..threat._interior_point import Problem, solve
from ..threat._threat import ORDERS

# A move into a cell, if any is sure; and whether the threat may reach it.
Entry = tuple[np.ndarray | None, bool]

# How often one row's cells are split on whole steps, and into how many parts at once.
_MOST_DEPTH, _MOST_PARTS = 16, 2048
# A move stays this share of itself inside a cell, so that no rounding takes it out.
_INSET = 1e-9
# The most by which rules are broken is one more column, too narrow to add to a norm.
_NARROW = 1e-12


class RuledCells:
    """One row under its rules. A cell runs from the first of its `ends` to the second."""

    def __init__(self, cells: Cells, row: int, order: float, radius: float) -> None:
        self.threat, self.X = cells.threat[[row]], cells.X[[row]]
        self.order, self.radius, threat = order, radius, self.threat
        self.start = np.where(threat.is_integer, 0, np.nan_to_num(self.X))
        width = self.X.shape[1]
        self.outer, self.inner = (
            np.where(np.isnan(self.X), 0, sides)
            for sides in (
                np.array([cells.low[row, :width], cells.high[row, :width]]),
                cells.inner[:, row],
            )
        )
        self.step = torch.from_numpy(threat.is_integer * (1 / threat.scale))
        rules = RulesOnMoves.of(threat, torch.device("cpu"))
        assert rules is not None
        self.rules = rules.within(*self._as_moves(self.outer)[:, None])

    def entries(self, ends: np.ndarray, moves: np.ndarray) -> list[Entry]:
        """Judge cells that the ball may meet. `moves` lead into them, or are NaN."""
        is_found = ~np.isnan(moves).any(axis=1)
        _, values, obeying = self._landings(np.nan_to_num(moves))
        is_found &= np.isclose(values, obeying, 0, 0, equal_nan=True).all(axis=1)
        first, last = self._closed(ends)
        owners = np.flatnonzero(~is_found & ~self._corners_break(first, last))
        low, high = self._as_moves(first[owners]), self._as_moves(last[owners])
        may_reach, moves = is_found.copy(), moves.copy()

        def is_left(points: Tensor, is_kept: Tensor) -> np.ndarray:
            """Try the points of the parts that are kept, and return those still needed."""
            at = owners[is_kept.numpy()]
            tries, is_in = self._entered(ends[at], points[is_kept].numpy())
            moves[at[is_in]], is_found[at[is_in]] = tries[is_in], True
            return is_kept.numpy() & ~is_found[owners]

        for _ in range(_MOST_DEPTH):
            if not 0 < len(owners) <= _MOST_PARTS:
                break
            low, high = self.rules.tighten(low, high, self.step)
            nearest = torch.zeros_like(low).clamp(low, high)
            kept = is_left(nearest, (low <= high).all(dim=1) & self._is_near(nearest))
            owners, low, high = owners[kept], low[kept], high[kept]
            if not len(owners):
                break
            points, is_empty = self._centres(low, high)
            kept = is_left(points, ~is_empty)
            counts = (points / self.step).where(self.step > 0, 0)
            distance, column = (counts - counts.round()).abs().max(dim=1)
            is_split = kept & (distance > 1e-6).numpy()
            may_reach[owners[kept & ~is_split]] = True
            at = torch.arange(low.shape[1]) == column[:, None]
            below = high.where(~at, counts.floor() * self.step)[is_split]
            above = low.where(~at, counts.ceil() * self.step)[is_split]
            low, high = (
                torch.cat([low[is_split], above]),
                torch.cat([below, high[is_split]]),
            )
            owners = np.tile(owners[is_split], 2)
        may_reach[owners] = True
        return [
            (move, True) if found else (None, bool(may))
            for move, found, may in zip(moves, is_found, may_reach, strict=True)
        ]

    def _as_moves(self, variables: np.ndarray) -> Tensor:
        # Whole steps come out just as multiples of `step` do.
        return torch.from_numpy((variables - self.start) * (1 / self.threat.scale))

    def _closed(self, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the least and the greatest float64 of each cell, within the box."""
        (low, high), threat = ends.transpose(1, 0, 2), self.threat
        with np.errstate(over="ignore"):
            before = np.nextafter(low.astype("f"), np.float32(-np.inf)).astype(float)
        # In finer numbers than the column's, the cell may begin sooner.
        is_coarse = threat.is_single & ~threat.is_integer
        first = np.where(is_coarse, np.nextafter(before, np.inf), low)
        last = np.where(threat.is_integer, high - 1, np.nextafter(high, -np.inf))
        return np.maximum(first, self.outer[0]), np.minimum(last, self.outer[1])

    def _corners_break(self, first: np.ndarray, last: np.ndarray) -> np.ndarray:
        """Mark the cells whose best corner breaks a rule as it is written.

        That needs no allowance for rounding, so it settles a cut just past a rule.
        """
        threat, is_broken = self.threat, np.zeros(len(first), bool)
        assert threat.rules is not None
        rules, at = threat.rules[np.zeros(len(first), int)], threat.rules.columns
        ends = np.where(threat.is_integer, self.X, 0) + np.array([first, last])
        with np.errstate(over="ignore"):
            stored = np.where(
                threat.is_single & threat.is_integer, ends.astype("f"), ends
            )
        stored = stored.clip(np.fmin(threat.low, self.X), np.fmax(threat.high, self.X))
        least, most = np.minimum(ends, stored)[0], np.maximum(ends, stored)[1]
        # Rounding keeps a rule monotone, unless a column has terms of both signs.
        is_monotone = (abs(rules.normals) == rules.sizes[:, : len(at)]).all(axis=1)
        for i in np.flatnonzero(is_monotone & np.isfinite(threat.rules.room()[0])):
            corners = least.copy()
            corners[:, at] = np.where(rules.normals[i] > 0, least[:, at], most[:, at])
            is_broken |= rules.excess(corners)[:, i] > 0
        return is_broken

    def _is_near(self, moves: Tensor) -> Tensor:
        """In L-inf the box is the ball, widened for rounding."""
        lengths = torch.linalg.vector_norm(moves, self.order, dim=1)
        return (lengths <= self.radius * (1 + _INSET)) | (self.order == np.inf)

    def _centres(self, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
        """Return a point amid those of each box that obey, and which provably have none."""
        nearest, unit = (
            torch.zeros_like(low).clamp(low, high),
            self.radius * (1 + _INSET),
        )
        is_named = torch.zeros(low.shape[1]).index_fill_(0, self.rules.columns, 1) > 0
        low, high = (side.where(is_named, nearest) / unit for side in (low, high))
        ones, room = low.new_ones(len(low), 1), self.rules.room.expand(len(low), -1)
        normals = (self.rules.widened(low) * unit).expand(len(low), -1, -1)
        problem = Problem(
            torch.cat([0 * low, -ones / _NARROW], dim=1),
            torch.cat([low, -1e-6 * _NARROW * ones], dim=1),
            torch.cat([high, _NARROW * ones], dim=1),
            torch.cat(
                [normals, torch.full_like(normals[..., :1], -2 / _NARROW)], dim=2
            ),
            room,
        )
        points, bound = solve(problem, self.order, 1e-11)
        return points[:, :-1] * unit, bound < 0

    def _entered(
        self, ends: np.ndarray, moves: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return moves near these, and which of them land in their cells and obey."""
        (low, high), threat = ends.transpose(1, 0, 2), self.threat
        with np.errstate(invalid="ignore"):
            insets = np.fmin(_INSET * abs(ends - self.start), (high - low)[:, None] / 2)
        below, above = np.nan_to_num(insets, posinf=0).transpose(1, 0, 2)
        aims = self.start + moves * threat.scale
        aims = np.where(
            threat.is_integer,
            np.rint(aims).clip(low, high - 1),
            np.where(moves == 0, self.start, aims.clip(low + below, high - above)),
        )
        moves = (aims.clip(*self.inner) - self.start) / threat.scale
        values = np.array(self._landings(moves))
        values = np.where(threat.is_integer, np.rint(values - self.X), values)
        return moves, ~((values < low) | (values >= high)).any(axis=(0, 2))

    def _landings(self, moves: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return where the moves end: in the box, in the ball, and under the rules."""
        if not len(moves):
            return (moves,) * 3
        copies = np.zeros(len(moves), int)
        threat, X = self.threat[copies], self.X[copies]
        norm = next(name for name, order in ORDERS.items() if order == self.order)
        values = threat.perturb(X, moves, norm, self.radius, True)
        free = threat.perturb(X, moves, "linf", np.inf, True)
        return free, values, threat.obeying(X, values)
