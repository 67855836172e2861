"""The cell in which every tree has its best leaf, if those leaves meet."""

from typing import NamedTuple

import numpy as np

from ..graph._cells import Cells, Places


class TopCell(NamedTuple):
    """A margin, the `ends` of a cell that has it, and the `gap` down to any other."""

    output: float
    ends: np.ndarray
    gap: float


def top_cells(
    cells: Cells, splits: Places, leaves: Places, leads: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's ends and gap, given what each leaf adds to the margin.

    The cell is empty where the leaves do not meet. For twin boosters they mostly do, and
    are those of the row's corner.
    """
    n_rows, n_trees = len(cells.X), len(cells.forest.roots)
    starts = np.flatnonzero(np.diff(leaves.group, prepend=-1))
    falls = np.maximum.reduceat(leads, starts)[leaves.group] - leads
    gaps = np.minimum.reduceat(np.where(falls > 0, falls, np.inf), starts)
    best = np.flatnonzero(falls == 0)
    best = best[np.flatnonzero(np.diff(leaves.group[best], prepend=-1))]

    low, high = np.full((2, *cells.low.shape), [[[-np.inf]], [[np.inf]]])
    leaf, above, is_left = ancestors(splits, leaves.group[best], leaves.place[best])
    rows, cuts = leaves.group[best[leaf]] // n_trees, splits.cut[above]
    variables = cells.splits.variable[splits.node[above]]
    np.minimum.at(high, (rows[is_left], variables[is_left]), cuts[is_left])
    np.maximum.at(low, (rows[~is_left], variables[~is_left]), cuts[~is_left])
    return np.stack([low, high], axis=1), gaps.reshape(n_rows, n_trees).min(axis=1)


def ancestors(
    splits: Places, group: np.ndarray, place: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Pair these nodes with each split above them, and say if they lie to its left."""
    nodes, first = np.arange(len(group)), np.searchsorted(splits.group, group)
    pairs = [(nodes[:0], nodes[:0], np.zeros(0, bool))]
    while (is_below := place > 0).any():
        nodes, place = nodes[is_below], place[is_below]
        above = first[nodes] + (place - 1) // 2
        pairs.append((nodes, above, place % 2 == 1))
        place = splits.place[above]
    return tuple(map(np.concatenate, zip(*pairs, strict=True)))
