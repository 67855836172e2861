"""Trees around a batch of rows: the splits that a move can cross, and the leaves beyond."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from torch import Tensor

from ..threat._region import Region
from ._predictor import LocalPredictor
from ._trees import Trees


class Splits(NamedTuple):
    """For each node, the variable that it tests, or -1, and the least that goes right.

    Only values from `floor` on and under `ceiling` get there.
    """

    variable: np.ndarray
    cut: np.ndarray
    floor: np.ndarray
    ceiling: np.ndarray

    @classmethod
    def of(cls, forest: Trees, variable: np.ndarray, cut: np.ndarray) -> Self:
        """Find the floors and ceilings that each node's ancestors set."""
        left, right = forest.nodes.left, forest.nodes.right
        parent, inner = np.full(len(cut), -1), np.flatnonzero(left >= 0)
        parent[left[inner]] = parent[right[inner]] = inner
        floor, ceiling = np.full(len(cut), -np.inf), np.full(len(cut), np.inf)
        nodes = child = np.flatnonzero(variable >= 0)
        while len(nodes := nodes[(is_below := parent[child] >= 0)]):
            above = parent[child := child[is_below]]
            is_same = variable[above] == variable[nodes]
            is_right = right[above] == child
            at = is_same & is_right
            floor[nodes[at]] = np.maximum(floor[nodes[at]], cut[above[at]])
            at = is_same & ~is_right
            ceiling[nodes[at]] = np.minimum(ceiling[nodes[at]], cut[above[at]])
            child = above
        return cls(variable, cut, floor, ceiling)


class Places(NamedTuple):
    """Nodes of the pruned trees, sorted by `group`: row * n_trees + tree.

    `place` numbers them within a tree: the root is 0, and split i has 2i + 1 and 2i + 2.
    """

    group: np.ndarray
    place: np.ndarray
    node: np.ndarray
    cut: np.ndarray


@dataclass(frozen=True)
class Cells:
    """A forest whose scores are its totals plus `base`, give or take `error`.

    The variables are the movable raw columns `X`, counted in steps if those are whole,
    and then any features that mix them. They range from `low` to `high`. An attack can
    store the raw ones from `inner[0]` to `inner[1]`. Other `features` stay as they are.
    `known` has the effort that was spent on a row in vain, or inf once it is proved.
    """

    forest: Trees
    splits: Splits
    base: np.ndarray
    error: float
    threat: Region
    features: np.ndarray
    X: np.ndarray
    low: np.ndarray
    high: np.ndarray
    inner: np.ndarray
    known: dict[bytes, float]
    real: LocalPredictor

    def __getitem__(self, chosen: Tensor) -> Self:
        rows = chosen.numpy()
        parts = {n: getattr(self, n)[rows] for n in ("features", "X", "low", "high")}
        parts |= {"threat": self.threat[rows], "real": self.real[chosen]}
        return replace(self, inner=self.inner[:, rows], **parts)

    def reach(self) -> tuple[Places, Places]:
        """Return the splits whose sides can both be reached, and the leaves that can."""
        forest, n_trees = self.forest, len(self.forest.roots)
        group = np.arange(len(self.X) * n_trees)
        node, place = forest.roots[group % n_trees], np.full(len(group), -1)
        splits: list[Places] = []
        leaves, n_splits = [], 0
        while len(node):
            is_leaf = forest.nodes.left[node] < 0
            leaves.append(Places(group[is_leaf], place[is_leaf], *[node[is_leaf]] * 2))
            group, place, node = group[~is_leaf], place[~is_leaf], node[~is_leaf]
            cut, is_left, is_right = self.ways(group // n_trees, node)
            both = np.flatnonzero(is_left & is_right)
            splits.append(Places(group[both], place[both], node[both], cut[both]))
            place[both] = 2 * (n_splits + np.arange(len(both)))
            n_splits += len(both)
            group, place = np.r_[group, group[both]], np.r_[place, place[both] + 1]
            first = np.where(is_left, forest.nodes.left[node], forest.nodes.right[node])
            node = np.r_[first, forest.nodes.right[node[both]]]
        return _numbered(
            *(
                Places(*map(np.concatenate, zip(*p, strict=True)))
                for p in (splits, leaves)
            )
        )

    def totals(self) -> np.ndarray:
        """Return the scores, if `low` and `high` are one point."""
        values = self.forest.nodes.values[self.reach()[1].node]
        return values.reshape(len(self.X), -1, len(self.base)).sum(axis=1) + self.base

    def ways(self, rows: np.ndarray, nodes: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return each node's cut for that row, and whether it can go left, and right."""
        values = self.features[rows, self.forest.nodes.feature[nodes]]
        is_left = self.forest.goes_left(nodes, values)
        variable = self.splits.variable[nodes]
        is_right, cuts = ~is_left, np.zeros(len(nodes))
        at = np.flatnonzero(variable >= 0)
        at = at[~np.isnan(self.low[rows[at], variable[at]])]
        rows, variable = rows[at], variable[at]
        cut, floor, ceiling = (
            self._in_steps(rows, variable, part[nodes[at]]) for part in self.splits[1:]
        )
        is_left[at] = (cut > self.low[rows, variable]) & (cut > floor)
        is_right[at] = (cut <= self.high[rows, variable]) & (cut < ceiling)
        cuts[at] = cut
        return cuts, is_left, is_right

    def _in_steps(
        self, rows: np.ndarray, variable: np.ndarray, cut: np.ndarray
    ) -> np.ndarray:
        """Turn the cuts of whole columns into the fewest steps that reach them."""
        is_whole = np.isin(variable, np.flatnonzero(self.threat.is_integer))
        start, end = self.X[rows[is_whole], variable[is_whole]], cut[is_whole]
        steps = np.ceil(end - start)
        steps -= start + (steps - 1) >= end
        cut[is_whole] = steps + (start + steps < end)
        return cut


def _numbered(splits: Places, leaves: Places) -> tuple[Places, Places]:
    """Sort by tree, and turn places among all the splits into places within a tree."""
    order = np.argsort(splits.group, kind="stable")
    rank, group = np.zeros(len(order) + 1, int), splits.group[order]
    rank[order] = np.arange(len(order)) - np.searchsorted(group, group)

    def numbered(nodes: Places) -> Places:
        place = np.where(
            nodes.place < 0, 0, 2 * rank[nodes.place // 2] + nodes.place % 2 + 1
        )
        order = np.argsort(nodes.group, kind="stable")
        return Places(*(part[order] for part in nodes._replace(place=place)))

    return numbered(splits), numbered(leaves)
