"""Decide a sum of trees over a box, with Veritas (Devos, Meert and Davis, 2021)."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from hashlib import blake2b
from typing import Any

import numpy as np
import torch

from ..data._extras import has_extra, import_extra
from ..graph._cells import Cells, Places
from ..graph._criterion import Criterion, OtherClass
from ..threat._ball import Ball
from ..threat._reach import Reach
from ._certify import Verdicts
from ._linear import OWN_ROUNDING
from ._ruled_cells import Entry, RuledCells
from ._top_cells import TopCell, top_cells

_STEPS_PER_EFFORT = 100
# Veritas numbers a variable's cuts in 16 bits, and does not say when they overflow.
_MOST_CUTS = 65_000
# A move goes this share too far, so that no rounding leaves it short of its cell.
_OVERSHOOT = 1e-9


def certify_trees(
    cells: Cells, ball: Ball, criterion: Criterion, effort: int
) -> Verdicts:
    """Prove or refute each row, in ``100 * effort`` steps of search for each target."""
    goals, radii = criterion.key().numpy(), ball.radius.numpy(force=True)[:, 0]
    scale = np.broadcast_to(cells.threat.scale, cells.X.shape)
    state = np.c_[cells.features, cells.X, cells.low, cells.high, scale, goals, radii]
    if cells.threat.rules is not None:
        state = np.c_[state, cells.threat.rules.values]
    keys = [blake2b(np.r_[row, ball.order], digest_size=16).digest() for row in state]
    spent = np.array([cells.known.get(key, -1) for key in keys])
    proved, moves = np.isinf(spent), np.zeros(cells.X.shape)
    if len(rows := np.flatnonzero(spent < effort)):
        chosen = torch.from_numpy(rows)
        forest = _Pruned(cells[chosen], criterion[chosen])
        for index, row in enumerate(rows):
            search = _RowSearch(forest, index, ball.order, radii[row])
            proved[row], moves[row] = search.run(effort), search.move
            if not search.move.any():
                cells.known[keys[row]] = np.inf if proved[row] else effort
    u = torch.from_numpy(moves).clamp(ball.low.cpu(), ball.high.cpu())
    return Verdicts(torch.from_numpy(proved), u)


class _Pruned:
    """What some rows can reach. A margin under its ``-bar`` is safe."""

    def __init__(self, cells: Cells, criterion: Criterion) -> None:
        self.cells, self.n_trees = cells, len(cells.forest.roots)
        self.criterion, n_rows = criterion, len(cells.X)
        self.base = torch.tensor(cells.base, dtype=torch.float64).expand(n_rows, -1)
        self.splits, self.leaves = cells.reach()
        reached = cells.forest.nodes.values[self.leaves.node]
        by_leaf = criterion[torch.from_numpy(self.leaves.group // self.n_trees)]
        self.leads = by_leaf.linear(torch.from_numpy(reached).double()).numpy()
        starts = np.flatnonzero(np.diff(self.leaves.group, prepend=-1))
        shape = n_rows, self.n_trees, -1
        self.most = np.maximum.reduceat(self.leads, starts).reshape(shape)
        most, least = (f.reduceat(reached, starts) for f in (np.maximum, np.minimum))
        self.varies = (most > least).reshape(shape)
        self.ceilings = self.most.sum(axis=1) + criterion.each(self.base).numpy()
        # `error` is for a difference of two scores, so each has half.
        errors = torch.full_like(self.base, cells.error / 2)
        if not isinstance(criterion, OtherClass):
            # Where that difference is exact, `error` is 0, but other weights still round.
            sizes = np.maximum(most, -least).reshape(shape).sum(axis=1) + abs(
                cells.base
            )
            errors += OWN_ROUNDING * torch.from_numpy(sizes)
        self.bars = criterion.error(errors).numpy() + criterion.tolerance

    def top_cell(self, row: int) -> TopCell | None:
        """Return that of a row's highest ceiling, if it has one in the raw columns."""
        if self.cells.low.shape[1] > self.cells.X.shape[1]:
            return None
        ends, gap = (part[row] for part in self._top_cells)
        is_empty = (ends[0] >= ends[1]).any()
        return None if is_empty else TopCell(self.ceilings[row].max(), ends, gap)

    @cached_property
    def _top_cells(self) -> tuple[np.ndarray, np.ndarray]:
        targets = self.ceilings.argmax(axis=1)[self.leaves.group // self.n_trees]
        leads = self.leads[np.arange(len(targets)), targets]
        return top_cells(self.cells, self.splits, self.leaves, leads)

    def trees(self, veritas: Any, row: int, target: int) -> Any:
        """Return the margin of one target in one row, as Veritas takes it."""
        own = self.criterion[torch.tensor([row])]
        weights = own.gradient(self.base[:1], torch.tensor([target]))[0].numpy()
        # In a near tie, every tree that adds to one of its scores counts, by its rounding.
        varies = self.varies[row][:, weights != 0].any(axis=1)
        ensemble = veritas.AddTree(1, veritas.AddTreeType.REGR)
        ensemble.set_base_score(
            0, self.ceilings[row, target] - self.most[row, varies, target].sum()
        )
        trees = {
            index: ensemble.add_tree() for index in np.flatnonzero(varies).tolist()
        }
        if not trees:
            ensemble.add_tree()

        def of_row(nodes: Places) -> tuple[np.ndarray, list[int], list[int]]:
            ends = np.searchsorted(nodes.group, np.array([row, row + 1]) * self.n_trees)
            at = np.arange(*ends)
            at = at[varies[nodes.group[at] % self.n_trees]]
            return (
                at,
                (nodes.group[at] % self.n_trees).tolist(),
                nodes.place[at].tolist(),
            )

        at, *places = of_row(self.splits)
        variables, cuts = (
            self.cells.splits.variable[self.splits.node[at]],
            self.splits.cut[at],
        )
        variables = variables + self.cells.low.shape[1] * _parts(variables, cuts)
        for tree, *split in zip(
            *places, variables.tolist(), cuts.tolist(), strict=True
        ):
            trees[tree].split(*split)
        at, *places = of_row(self.leaves)
        for tree, place, value in zip(
            *places, self.leads[at, target].tolist(), strict=True
        ):
            trees[tree].set_leaf_value(place, 0, value)
        return ensemble


def _parts(variables: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """Share out each variable's cuts among parts that Veritas can number.

    It takes the parts for unrelated variables, so some cells that it finds are empty.
    """
    if len(cuts) <= _MOST_CUTS:
        return np.zeros_like(variables)
    pairs, inverse = np.unique(np.c_[variables, cuts], axis=0, return_inverse=True)
    ranks = np.arange(len(pairs)) - np.searchsorted(pairs[:, 0], pairs[:, 0])
    return ranks[inverse.ravel()] // _MOST_CUTS


class _RowSearch:
    """Go through the cells in which a margin may reach 0, for one within the ball."""

    def __init__(self, forest: _Pruned, row: int, order: float, radius: float) -> None:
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
        if self.move.any() or not has_extra("veritas"):
            return False
        for target in order:
            is_proved &= self._holds_against(target, effort)
            if self.move.any():
                break
        return is_proved

    def _holds_against(self, target: int, effort: int) -> bool:
        veritas, cells = import_extra("veritas", "trees"), self.forest.cells
        config = veritas.Config(veritas.HeuristicType.MAX_OUTPUT)
        bar = self.forest.bars[self.row, target]
        config.ignore_state_when_worse_than = -bar
        config.stop_when_optimal = False
        search = config.get_search(self.forest.trees(veritas, self.row, target))
        # After any other, such as OUT_OF_MEMORY, the search is incomplete.
        goes_on = veritas.StopReason.NONE, veritas.StopReason.NO_MORE_OPEN
        done, reason, is_clear = 0, None, True
        while reason != veritas.StopReason.NO_MORE_OPEN:
            if (
                done >= _STEPS_PER_EFFORT * effort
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
        start = np.where(threat.is_integer, 0, np.nan_to_num(cells.X[self.row]))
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
