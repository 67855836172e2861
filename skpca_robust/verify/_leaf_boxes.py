"""One row's reachable leaves as boxes on the grid of its cuts, and a greedy search."""

from typing import NamedTuple, Self

import numpy as np

from ..graph._cells import Places
from ._top_cells import TopCell, ancestors

# No gain this small is worth a step, and rounding could make one up.
_LEAST_GAIN = 1e-9


class LeafBoxes(NamedTuple):
    """A margin of `base` plus one of the `values` of each tree, whose leaves are in a row.

    The cuts part each of the `variables` into slots, numbered across all of them from
    `starts` on. A slot runs from its `floor` to its `ceiling`. Each side says that a `leaf`
    needs the slot of variable `axis` to lie from `first` to `last`.
    """

    base: float
    values: np.ndarray
    tree: np.ndarray
    variables: np.ndarray
    starts: np.ndarray
    floor: np.ndarray
    ceiling: np.ndarray
    leaf: np.ndarray
    axis: np.ndarray
    first: np.ndarray
    last: np.ndarray

    @classmethod
    def of(
        cls,
        base: float,
        values: np.ndarray,
        leaves: Places,
        splits: Places,
        variable: np.ndarray,
    ) -> Self:
        """Lay out pruned trees, whose splits test these variables."""
        variables, axes = np.unique(variable, return_inverse=True)
        cuts, rank = np.unique(splits.cut, return_inverse=True)
        keys, left = np.unique(axes * len(cuts) + rank, return_inverse=True)
        owner = keys // len(cuts)
        below = np.arange(len(keys)) + owner
        starts = np.searchsorted(owner, np.arange(len(variables) + 1))
        starts += np.arange(len(starts))
        floor, ceiling = np.full((2, starts[-1]), [[-np.inf], [np.inf]])
        floor[below + 1] = ceiling[below] = cuts[keys % len(cuts)]

        leaf, split, is_left = ancestors(splits, leaves.group, leaves.place)
        pairs, side = np.unique(leaf * len(starts) + axes[split], return_inverse=True)
        leaf, axis = np.divmod(pairs, len(starts))
        first, last, slot = starts[axis], starts[axis + 1] - 1, below[left[split]]
        np.minimum.at(last, side[is_left], slot[is_left])
        np.maximum.at(first, side[~is_left], slot[~is_left] + 1)
        tree = np.unique(leaves.group, return_inverse=True)[1]
        slots = variables, starts, floor, ceiling
        return cls(base, values, tree, *slots, leaf, axis, first, last)

    def slots(self, point: np.ndarray) -> np.ndarray:
        """Return the slots of a point, which has a value for every variable of the row."""
        is_past = np.repeat(point[self.variables], np.diff(self.starts)) >= self.ceiling
        is_past[self.starts[1:] - 1] = False
        return self.starts[:-1] + np.add.reduceat(is_past, self.starts[:-1])

    def climb(self, slots: np.ndarray, goal: float, width: int) -> TopCell:
        """Move the variable that gains most, while one does and `goal` is not passed."""
        slots, n_slots, values = slots.copy(), self.starts[-1], self.values[self.leaf]
        axes = np.repeat(np.arange(len(slots)), np.diff(self.starts))
        for step in range(2 * len(slots), -1, -1):
            at = slots[self.axis]
            is_outside = (at < self.first) | (at > self.last)
            misses = np.bincount(self.leaf, is_outside, len(self.values))
            margin = self.base + self.values[misses == 0].sum()
            if margin > goal or not step:
                break
            # These leaves are one variable's move away.
            near = np.flatnonzero(misses[self.leaf] == is_outside)
            rises = np.bincount(self.first[near], values[near], n_slots + 1)
            rises -= np.bincount(self.last[near] + 1, values[near], n_slots + 1)
            heights = rises.cumsum()[:-1]
            gains = heights - heights[slots][axes]
            if gains[best := gains.argmax()] < _LEAST_GAIN:
                break
            slots[axes[best]] = best
        sides, ends = misses[self.leaf] == 0, np.tile([[-np.inf], [np.inf]], width)
        variables = self.variables[self.axis[sides]]
        np.maximum.at(ends[0], variables, self.floor[self.first[sides]])
        np.minimum.at(ends[1], variables, self.ceiling[self.last[sides]])
        return TopCell(margin, ends, 0.0)
