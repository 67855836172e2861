"""Bound a sum of trees by a linear program, and branch on its cuts.

It relaxes the integer program of Kantchelian, Tygar and Joseph (2016). The solver only
proposes multipliers: any that are not negative give a bound, which is computed here.
docs/certificates_tables.rst derives it.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from ..data._rounding import rounding_factor
from ._leaf_boxes import LeafBoxes
from ._top_cells import TopCell

# A larger program takes longer than a search.
_MOST_ENTRIES = 2**18
# A unit of effort pays for programs with so many leaves in all.
_LEAVES_PER_EFFORT = 1000


class _Branch(NamedTuple):
    """The slots that each variable has left, and a mask of the leaves that still count."""

    first: np.ndarray
    last: np.ndarray
    leaves: np.ndarray


def prove_by_relaxation(
    boxes: LeafBoxes, bar: float, effort: int, width: int
) -> TopCell | bool:
    """Return whether the margin stays under ``-bar``, or a cell in which it does not."""
    if (program := _Program.of(boxes)) is None:
        return False
    starts, budget = boxes.starts, _LEAVES_PER_EFFORT * effort
    waiting = [_Branch(starts[:-1], starts[1:] - 1, np.ones(len(boxes.values), bool))]
    while waiting:
        first, last, leaves = branch = program.trimmed(waiting.pop())
        if not np.bincount(boxes.tree, leaves).all():
            continue
        budget -= max(leaves.sum(), _LEAVES_PER_EFFORT)
        if budget < 0 or (solution := program.solve(branch)) is None:
            return False
        multipliers, beyond = solution
        tops = program.bounds(branch, multipliers)
        if (tops < -bar).all():
            continue
        slots = starts[:-1] + np.add.reduceat(beyond > 0.5, starts[:-1])
        if (cell := boxes.climb(slots, bar, width)).output >= -bar:
            return cell
        slot = program.most_torn(beyond, multipliers)
        axis = program.axes[slot]
        if not first[axis] <= slot < last[axis]:
            return False
        is_cut, leaves = np.arange(len(first)) == axis, ~(tops < -bar)
        halves = [
            _Branch(first, np.where(is_cut, slot, last), leaves),
            _Branch(np.where(is_cut, slot + 1, first), last, leaves),
        ]
        waiting += halves if beyond[slot] > 0.5 else halves[::-1]
    return True


class _Program(NamedTuple):
    """A leaf has a share of its tree, and a slot a chance that the value lies beyond it.

    For each tree and each of its cuts, two lines of `members` sum the shares of the leaves
    on either side. Neither may pass the chance of that side. The cut follows `slot`.
    """

    boxes: LeafBoxes
    members: sparse.csc_array
    slot: np.ndarray
    is_beyond: np.ndarray
    axes: np.ndarray

    @classmethod
    def of(cls, boxes: LeafBoxes) -> "_Program | None":
        starts, axis = boxes.starts, boxes.axis
        offset = boxes.tree[boxes.leaf] * starts[-1]
        has_floor = boxes.first > starts[axis]
        cuts = np.unique((offset + boxes.first - 1)[has_floor])
        # A leaf lies beyond the cuts under its floor, and short of those from its ceiling.
        spans = [(boxes.last, starts[axis + 1]), (starts[axis], boxes.first)]
        begin, end = np.hstack(
            [
                np.searchsorted(cuts, offset + s) + k * len(cuts)
                for k, s in enumerate(spans)
            ]
        )
        if (counts := end - begin).sum() > _MOST_ENTRIES:
            return None
        lines = np.arange(counts.sum()) + np.repeat(end - counts.cumsum(), counts)
        entries = lines, np.repeat(np.tile(boxes.leaf, 2), counts)
        shape = 2 * len(cuts), len(boxes.values)
        return cls(
            boxes,
            sparse.csc_array((np.ones(len(lines)), entries), shape),
            np.tile(cuts % starts[-1], 2),
            np.arange(shape[0]) >= len(cuts),
            np.repeat(np.arange(len(starts) - 1), np.diff(starts)),
        )

    def trimmed(self, branch: _Branch) -> _Branch:
        """Drop the leaves that lie outside the branch."""
        boxes, leaves = self.boxes, branch.leaves.copy()
        is_before = boxes.last < branch.first[boxes.axis]
        leaves[boxes.leaf[is_before | (boxes.first > branch.last[boxes.axis])]] = False
        return branch._replace(leaves=leaves)

    def solve(self, branch: _Branch) -> tuple[np.ndarray, ...] | None:
        """Return the lines' multipliers and the slots' chances."""
        boxes, every = self.boxes, np.arange(len(self.axes))
        beyond = (every < branch.first[self.axes]) * 1.0
        is_open = (beyond == 0) & (every < branch.last[self.axes])
        members = self.members[:, branch.leaves].tocsr()
        lines = np.flatnonzero(is_open[self.slot] & (np.diff(members.indptr) > 0))
        slots, column = np.unique(self.slot[lines], return_inverse=True)
        ordered = np.flatnonzero(np.diff(self.axes[slots]) == 0)
        n_leaves, n_lines, n_pairs = members.shape[1], len(lines), len(ordered)
        entries, pairs = members[lines].tocoo(), n_lines + np.arange(n_pairs)
        signs = np.where(self.is_beyond[lines], -1.0, 1.0)
        values = np.r_[entries.data, signs, np.repeat([-1.0, 1.0], n_pairs)]
        rows = np.r_[entries.row, :n_lines, pairs, pairs]
        columns = np.r_[entries.col, n_leaves + np.r_[column, ordered, ordered + 1]]
        width, tree = n_leaves + len(slots), boxes.tree[branch.leaves]
        # A spare leaf in each tree, worse than any cell, keeps the program feasible.
        spare = np.full(tree[-1] + 1, 4 * abs(boxes.values).sum())
        tree, width = np.r_[tree, : len(spare)], width + len(spare)
        result = linprog(
            np.r_[-boxes.values[branch.leaves], np.zeros(len(slots)), spare],
            sparse.coo_array((values, (rows, columns)), (n_lines + n_pairs, width)),
            np.r_[signs > 0, np.zeros(n_pairs)],
            sparse.coo_array(
                (
                    np.ones(len(tree)),
                    (tree, np.r_[:n_leaves, width - len(spare) : width]),
                )
            ),
            np.ones(len(spare)),
            bounds=(0, 1),
            method="highs-ds",
            options={"presolve": False, "maxiter": 10 * width},
        )
        if not result.success:
            return None
        multipliers = np.zeros(len(self.slot))
        multipliers[lines] = np.maximum(-result.ineqlin.marginals[:n_lines], 0)
        beyond[slots] = result.x[n_leaves : n_leaves + len(slots)]
        # A chance that no line reads takes the next one's value.
        return multipliers, self._falling(beyond)

    def bounds(self, branch: _Branch, multipliers: np.ndarray) -> np.ndarray:
        """Bound, for each leaf, the margin of the branch's points that reach it."""
        boxes, n_slots = self.boxes, len(self.axes)
        values = np.where(
            branch.leaves, boxes.values - multipliers @ self.members, -np.inf
        )
        best = np.maximum.reduceat(
            values, np.flatnonzero(np.diff(boxes.tree, prepend=-1))
        )
        # A variable earns back the multipliers of the sides that it is on.
        rises = np.where(self.is_beyond, multipliers, -multipliers)
        heights = np.bincount(self.slot + 1, rises, n_slots).cumsum()
        heights -= heights[boxes.starts[self.axes]]
        every = np.arange(n_slots)
        is_inside = (branch.first[self.axes] <= every) & (
            every <= branch.last[self.axes]
        )
        earned = np.maximum.reduceat(
            np.where(is_inside, heights, -np.inf), boxes.starts[:-1]
        )
        top = (
            boxes.base + best.sum() + earned.sum() + multipliers[~self.is_beyond].sum()
        )
        size = (
            abs(boxes.base) + abs(boxes.values).sum() + len(earned) * multipliers.sum()
        )
        rounding = 8 * size * rounding_factor(sum(self.members.shape) + 8, np.float64)
        return top + rounding - (best[boxes.tree] - values)

    def most_torn(self, beyond: np.ndarray, multipliers: np.ndarray) -> int:
        """Return the slot whose ceiling the solution gains most from straddling."""
        doubt = beyond * (1 - beyond)
        weights = np.bincount(self.slot, multipliers, len(beyond)) + 1e-9
        axis = np.bincount(self.axes, doubt * weights).argmax()
        return int((doubt * weights * (self.axes == axis)).argmax())

    def _falling(self, beyond: np.ndarray) -> np.ndarray:
        steps = 2 * self.axes[::-1]
        return (np.maximum.accumulate(beyond[::-1] - steps) + steps)[::-1]
