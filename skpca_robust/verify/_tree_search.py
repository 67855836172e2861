"""Decide a sum of trees over a box: prove each row, or find a cell that breaks it."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from hashlib import blake2b
from typing import Any

import numpy as np
import torch

from ..data._extras import has_extra, import_extra
from ..graph._cells import Cells
from ..graph._criterion import Criterion, OtherClass
from ..threat._ball import Ball
from ..threat._reach import Reach
from ._certify import Verdicts
from ._leaf_boxes import LeafBoxes
from ._pruned import Margin, Pruned
from ._ruled_cells import Entry, RuledCells
from ._top_cells import TopCell
from ._tree_relaxation import prove_by_relaxation
from ._veritas import STEPS_PER_EFFORT, start_search

# Among so few reachable splits, Veritas is quicker than one linear program.
_FEW_SPLITS = 200
# A move goes this share too far, so that no rounding leaves it short of its cell.
_OVERSHOOT = 1e-9


def certify_trees(
    cells: Cells, ball: Ball, criterion: Criterion, effort: int
) -> Verdicts:
    """Prove or refute each row, in ``100 * effort`` steps of search for each target."""
    goals, radii = criterion.key().numpy(), ball.radius.numpy(force=True)[:, 0]
    scale = np.broadcast_to(cells.threat.scale, cells.X.shape)
    parts = [cells.features, cells.X, cells.low, cells.high, scale, goals, radii]
    if cells.threat.rules is not None:
        parts.append(cells.threat.rules.values)
    parts.append(np.full(len(radii), ball.order))
    state = np.ascontiguousarray(np.column_stack(parts))
    keys = [blake2b(row, digest_size=16).digest() for row in state]
    spent = np.array([cells.known.get(key, -1) for key in keys])
    proved, moves = np.isinf(spent), np.zeros(cells.X.shape)
    if len(rows := np.flatnonzero(spent < effort)):
        chosen = torch.from_numpy(rows)
        forest = Pruned(cells[chosen], criterion[chosen])
        for index, row in enumerate(rows):
            search = _RowSearch(forest, index, ball.order, radii[row])
            proved[row], moves[row] = search.run(effort), search.move
            if not search.move.any():
                cells.known[keys[row]] = np.inf if proved[row] else effort
    u = torch.from_numpy(moves).clamp(ball.low.cpu(), ball.high.cpu())
    return Verdicts(torch.from_numpy(proved), u)


class _RowSearch:
    """Go through the cells in which a margin may reach 0, for one within the ball."""

    def __init__(self, forest: Pruned, row: int, order: float, radius: float) -> None:
        self.forest, self.row, self.order, self.radius = forest, row, order, radius
        self.move = np.zeros(forest.cells.X.shape[1])
        self._tried: set[bytes] = set()
        self._entries: dict[bytes, Entry] = {}

    def run(self, effort: int) -> bool:
        ceilings, bars = self.forest.ceilings[self.row], self.forest.bars[self.row]
        order, is_proved = np.argsort(-ceilings), True
        if not len(order := order[~(ceilings < -bars)[order]]):
            return True
        top = self.forest.top_cell(self.row)
        if top and top.output > bars.max():
            self._are_clear([top], bars.max())
        if self.move.any():
            return False
        for target in order:
            is_proved &= self._holds_against(target, effort)
            if self.move.any():
                break
        return is_proved

    def _holds_against(self, target: int, effort: int) -> bool:
        margin, bar = (
            self.forest.margin(self.row, target),
            self.forest.bars[self.row, target],
        )
        methods = [self._relax, self._search]
        for method in methods if len(margin.variables) > _FEW_SPLITS else methods[::-1]:
            if (is_proved := method(margin, bar, effort)) or self.move.any():
                break
        return is_proved

    def _relax(self, margin: Margin, bar: float, effort: int) -> bool:
        """Search greedily, and then by linear programs."""
        if not len(margin.variables):
            return False
        boxes, width = LeafBoxes.of(*margin), self.forest.cells.low.shape[1]
        start = np.r_[self._start, np.zeros(width - len(self.move))]
        cell = boxes.climb(boxes.slots(start), bar, width)
        found = (
            prove_by_relaxation(boxes, bar, effort, width)
            if cell.output < -bar
            else cell
        )
        if (
            isinstance(found, TopCell)
            and found.output > bar
            and width == len(self.move)
        ):
            self._are_clear([found], bar)
        return found is True

    def _search(self, margin: Margin, bar: float, effort: int) -> bool:
        if not has_extra("veritas"):
            return False
        veritas, cells = import_extra("veritas", "trees"), self.forest.cells
        search = start_search(veritas, margin, cells.low.shape[1], -bar)
        # After any other, such as OUT_OF_MEMORY, the search is incomplete.
        goes_on = veritas.StopReason.NONE, veritas.StopReason.NO_MORE_OPEN
        done, reason, is_clear = 0, None, True
        while reason != veritas.StopReason.NO_MORE_OPEN:
            if (
                done >= STEPS_PER_EFFORT * effort
                or search.num_solutions() > 10 * effort
            ):
                return False
            reason = search.steps(count := max(32, done))
            done += count
            if search.num_solutions() and cells.low.shape[1] > len(self.move):
                return False  # A mix of columns may or may not reach the cell.
            # New solutions are sorted in among the old, so all are looked at again.
            solutions = map(search.get_solution, range(search.num_solutions()))
            is_clear = self._are_clear(solutions, bar)
            if self.move.any() or reason not in goes_on:
                return False
        return is_clear

    def _are_clear(self, solutions: Iterable[Any], bar: float) -> bool:
        """Whether none of these cells has a point in the ball that meets the criterion."""
        is_clear, ties = True, []
        for solution in self._judged(solutions):
            move, may_reach = self._nearest(solution)
            if move is None:
                is_clear &= not may_reach
            elif solution.output > bar:
                self.move = move
                return False
            elif move.tobytes() not in self._tried:
                self._tried.add(move.tobytes())
                ties.append(move)
        if not ties:
            return is_clear
        if not isinstance(self.forest.criterion, OtherClass):
            return False
        # All points of a cell reach the same leaves, so `predict` settles a near tie.
        moves, cells = torch.tensor(np.array(ties)), self.forest.cells
        copies = cells.real[torch.full((len(ties),), self.row)]
        # A repair could take a point out of its cell.
        threat = replace(copies.batch.threat, rules=None)
        copies = replace(copies, batch=copies.batch._replace(threat=threat))
        for move in moves[copies.flips(moves, moves.new_tensor(np.inf))][:1]:
            self.move, is_clear = move.numpy(), False
        return is_clear

    def _nearest(self, solution: Any) -> Entry:
        """Return a move into the cell, if any is sure; and whether the ball may meet it."""
        ends = self._ends(solution)
        if self.forest.cells.threat.rules is None:
            return self._entry(*ends)
        if ends.tobytes() not in self._entries:
            self._judged([solution])
        return self._entries[ends.tobytes()]

    def _judged(self, solutions: Iterable[Any]) -> Iterable[Any]:
        """Pass them on. Under rules, judge the new ones first: together, it is quicker."""
        if self.forest.cells.threat.rules is None:
            return solutions
        solutions, cells, moves = list(solutions), [], []
        for ends in map(self._ends, solutions):
            if ends.tobytes() not in self._entries:
                move, may_reach = self._entries[ends.tobytes()] = self._entry(*ends)
                if may_reach:
                    cells.append(ends)
                    moves.append(
                        np.full_like(self.move, np.nan) if move is None else move
                    )
        if cells:
            found = self._ruled.entries(np.array(cells), np.array(moves))
            self._entries.update(
                zip(map(np.ndarray.tobytes, cells), found, strict=True)
            )
        return solutions

    @cached_property
    def _start(self) -> np.ndarray:
        cells = self.forest.cells
        return np.where(cells.threat.is_integer, 0, np.nan_to_num(cells.X[self.row]))

    @cached_property
    def _ruled(self) -> RuledCells:
        return RuledCells(self.forest.cells, self.row, self.order, self.radius)

    def _ends(self, solution: Any) -> np.ndarray:
        """Return the least values of a cell, and the least beyond it."""
        if isinstance(solution, TopCell):
            return solution.ends
        low, high = ends = np.tile([[-np.inf], [np.inf]], len(self.move))
        for part, interval in solution.box().items():
            j = part % len(low)
            low[j], high[j] = max(low[j], interval.lo), min(high[j], interval.hi)
        return ends

    def _entry(self, low: np.ndarray, high: np.ndarray) -> Entry:
        """Do as `_nearest` does, were there no rules."""
        cells, threat = self.forest.cells, self.forest.cells.threat[self.row]
        start = self._start
        if (low >= high).any():
            return None, False
        ends = np.array([low, high])
        with np.errstate(over="ignore"):
            single = np.nextafter(ends.astype("f"), np.float32(-np.inf))
        under = np.where(threat.is_single, single, np.nextafter(ends, -np.inf))
        nearest = np.clip(start, low, np.where(threat.is_integer, high - 1, under[1]))
        for _ in threat.holes:
            nearest = self._past_holes(threat, start, nearest)
            if ((nearest < low) | (nearest >= high)).any():
                return None, not threat.is_integer[
                    (nearest < low) | (nearest >= high)
                ].any()
        # In finer numbers than the column's, the cell may begin sooner.
        soonest = np.where(threat.is_integer, nearest, np.clip(start, under[0], high))
        move, least = (np.array([nearest, soonest]) - start) / threat.scale
        if np.linalg.norm(least, self.order) > self.radius * (1 + _OVERSHOOT):
            return None, self.order == np.inf
        first, last = cells.inner[:, self.row]
        is_long = np.linalg.norm(move, self.order) > self.radius * (1 + _OVERSHOOT)
        if is_long or (nearest < first).any() or (nearest > last).any():
            return None, True
        # In a thin cell, it stops short of the far side.
        beyond = np.minimum(_OVERSHOOT * abs(move), (high - low) / threat.scale / 2)
        return move + np.sign(move) * beyond * ~threat.is_integer, True

    def _past_holes(
        self, threat: Reach, start: np.ndarray, at: np.ndarray
    ) -> np.ndarray:
        """Take values that are holes one step further from `start`."""
        values = at + np.where(threat.is_integer, self.forest.cells.X[self.row], 0)
        away = np.where(at > start, np.inf, -np.inf)
        with np.errstate(over="ignore"):
            single = np.nextafter(at.astype("f"), away.astype("f"))
        further = np.where(threat.is_single, single, np.nextafter(at, away))
        further = np.where(threat.is_integer, at + np.sign(at), further)
        return np.where(
            (values == threat.holes).any(axis=0) & (at != start), further, at
        )
