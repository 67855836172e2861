"""Bounds on one row's margins over a set of swaps: see docs/certificates_tables.rst."""

from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np
import torch
from sklearn.utils import gen_batches
from torch import Tensor

from ..graph._cells import Cells
from ..graph._criterion import Criterion
from ..graph._relaxed import ReluModel
from ..graph._sparse import product
from ..graph._swaps import KEEP
from ..threat._ball import Ball
from ._linear import OWN_ROUNDING, in_blocks
from ._swap_search import SwapSets

_BLOCK_VALUES = 2**21


@dataclass(frozen=True)
class NetworkBound:
    """Linear bounds, where each option adds its line of `changes` to the first layer.

    `model`, `ball` and `criterion` have one row.
    """

    model: ReluModel
    ball: Ball
    criterion: Criterion
    changes: Tensor
    owners: np.ndarray

    @torch.no_grad()
    def __call__(self, sets: SwapSets) -> np.ndarray:
        moves = product(self.model.factors)
        moves = moves if self.model.gain is None else moves * self.model.gain.T
        factors, owners = [torch.cat([moves, self.changes])], torch.tensor(self.owners)
        made, free, left = map(torch.from_numpy, sets)
        copies, ceilings = torch.zeros_like(left), []
        origin = self.model.origin.repeat(len(left), 1)
        for options in made.T:
            origin += self.changes[options] * (options >= 0)[:, None]
        model = replace(self.model[copies], origin=origin, factors=factors, gain=None)
        reach = _Reach(self.ball[copies], owners, free, left)
        for rows, bounds in in_blocks(model, cast(Ball, reach)):
            ceilings.append(bounds.margins(self.criterion[copies[rows]]).amax(dim=1))
        return torch.cat(ceilings).nan_to_num(torch.inf, torch.inf).numpy()


@dataclass(frozen=True)
class _Reach:
    """A move in `ball`, then a 0 or 1 for each option: a ball, to linear bounds."""

    ball: Ball
    owners: Tensor
    free: Tensor
    left: Tensor
    order = 0

    def __getitem__(self, rows: Tensor) -> Self:
        parts = {name: getattr(self, name)[rows] for name in ("ball", "free", "left")}
        return replace(self, **parts)

    @property
    def low(self) -> Tensor:
        return torch.nn.functional.pad(self.ball.low, (0, len(self.owners)))

    @property
    def high(self) -> Tensor:
        return torch.cat([self.ball.high, self.free[:, self.owners]], dim=1)

    def support(self, gradient: Tensor) -> Tensor:
        moves, swaps = self._parts(gradient)
        return swaps + self.ball.support(moves) if moves.numel() else swaps

    def loose_support(self, gradient: Tensor) -> Tensor:
        moves, swaps = self._parts(gradient)
        return swaps + self.ball.loose_support(moves) if moves.numel() else swaps

    def _parts(self, gradient: Tensor) -> tuple[Tensor, Tensor]:
        """Return the gradient on the move, and the most that the options add."""
        moves, options = gradient.split([self.ball.low.shape[1], len(self.owners)], 2)
        best = options.new_zeros(*options.shape[:2], self.free.shape[1])
        best.scatter_reduce_(2, self.owners.expand_as(options), options, "amax")
        gains = (best * self.free[:, None]).topk(int(self.left.max()), dim=2).values
        is_made = torch.arange(gains.shape[2]) < self.left[:, None, None]
        return moves, (gains * is_made).sum(dim=2)


class TreeBound:
    """Bounds by the leaves that a set of swaps can reach, each tree by itself.

    `cells` and `criterion` have one row. `values` has its features under each option, and
    `columns` the one categorical column that each feature follows.
    """

    def __init__(
        self,
        cells: Cells,
        criterion: Criterion,
        values: np.ndarray,
        owners: np.ndarray,
        columns: np.ndarray,
        max_swaps: int,
    ) -> None:
        trees, leaves, allows = _leaves(cells, values, owners, columns, max_swaps)
        self.owners, self.trees = owners, trees
        self.bars = (~allows[:, : len(owners)]).T.astype("f")
        self.needs = (~allows[:, len(owners) :]).T.astype("f")
        self.starts = np.flatnonzero(np.diff(trees, prepend=-1))
        # Each leaf once for each column that it needs swapped, by column and then by tree.
        column, self.needy = np.nonzero(self.needs)
        is_first = np.diff(column, prepend=-1) | np.diff(trees[self.needy], prepend=-1)
        self.pairs = np.flatnonzero(is_first)
        self.firsts = np.flatnonzero(np.diff(column[self.pairs], prepend=-1))
        self.needed = column[self.pairs][self.firsts]

        reached, base = (
            cells.forest.nodes.values[leaves],
            torch.tensor(cells.base)[None],
        )
        by_leaf = criterion[torch.zeros(len(leaves), dtype=torch.long)]
        leads = by_leaf.linear(torch.from_numpy(reached)).numpy()
        sizes = np.maximum.reduceat(abs(reached), self.starts).sum(0) + abs(cells.base)
        # `error` is for a difference of two scores, so each has half.
        errors = torch.tensor(cells.error / 2 + OWN_ROUNDING * sizes)[None]
        levels = (criterion.each(base) + criterion.error(errors))[0].numpy()
        self.levels = levels[counts := levels != -np.inf] + criterion.tolerance
        self.leads = leads.T[counts]

    def __call__(self, sets: SwapSets) -> np.ndarray:
        size = max(1, _BLOCK_VALUES // (len(self.trees) + len(self.needy)))
        spans = gen_batches(len(sets.left), size)
        return np.concatenate([self._bound(sets.take(span)) for span in spans])

    def _bound(self, sets: SwapSets) -> np.ndarray:
        at, places = np.nonzero(sets.made >= 0)
        made, is_kept = np.zeros((len(sets.left), len(self.owners)), "f"), ~sets.free
        made[at, options := sets.made[at, places]] = 1
        is_kept[at, self.owners[options]] = False
        counts = sets.free @ self.needs
        is_reached = made @ self.bars + is_kept @ self.needs == 0
        is_reached &= counts <= sets.left[:, None]
        ceilings = np.full(len(made), -np.inf)
        for level, leads in zip(self.levels, self.leads, strict=True):
            leads = np.where(is_reached, leads, -np.inf)
            most = np.maximum.reduceat(leads, self.starts, axis=1).sum(axis=1)
            if len(self.needy) and sets.left.any():
                most = np.minimum(most, self._by_columns(leads, counts, sets))
            ceilings = np.maximum(ceilings, level + most)
        return np.nan_to_num(ceilings, nan=np.inf, posinf=np.inf)

    def _by_columns(
        self, leads: np.ndarray, counts: np.ndarray, sets: SwapSets
    ) -> np.ndarray:
        """Share each leaf's gain among the columns it needs, of which few can swap."""
        still = np.maximum.reduceat(
            np.where(counts, -np.inf, leads), self.starts, axis=1
        )
        shares = (leads - still[:, self.trees]).clip(0) / counts.clip(1)
        by_tree = np.maximum.reduceat(shares[:, self.needy], self.pairs, axis=1)
        gains = (
            np.add.reduceat(by_tree, self.firsts, axis=1) * sets.free[:, self.needed]
        )
        is_made = np.arange(gains.shape[1]) < sets.left[:, None]
        return still.sum(axis=1) + (np.sort(gains)[:, ::-1] * is_made).sum(axis=1)


def _leaves(
    cells: Cells,
    values: np.ndarray,
    owners: np.ndarray,
    columns: np.ndarray,
    max_swaps: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the leaves in reach, after their trees, and what lets the row get to each.

    That is a mask of the options, and then of the columns as they stand.
    """
    forest, n_options, n_columns = cells.forest, len(owners), owners.max() + 1
    values = np.vstack([values, cells.features.repeat(n_columns, axis=0)])
    owners = np.r_[owners, range(n_columns)]
    columns = np.where(columns < n_columns, columns, KEEP)
    trees, nodes = np.arange(len(forest.roots)), forest.roots
    allows, found = np.ones((len(nodes), len(owners)), bool), []
    while len(nodes):
        is_leaf = forest.nodes.left[nodes] < 0
        found.append((trees[is_leaf], nodes[is_leaf], allows[is_leaf]))
        trees, nodes, allows = trees[~is_leaf], nodes[~is_leaf], allows[~is_leaf]
        column = columns[features := forest.nodes.feature[nodes]]
        is_open = np.array(cells.ways(0 * nodes, nodes)[1:3]) | (column != KEEP)
        at, options = np.nonzero(is_own := column[:, None] == owners)
        is_left = forest.goes_left(nodes[at], values[options, features[at]])
        allows = np.array([allows, allows])
        allows[:, at, options] &= [is_left, ~is_left]
        is_open &= (column < 0) | (allows & is_own).any(axis=2)
        is_open &= (~allows[..., n_options:]).sum(axis=2) <= max_swaps
        below = np.array([forest.nodes.left[nodes], forest.nodes.right[nodes]])
        trees, nodes = np.array([trees, trees])[is_open], below[is_open]
        allows = allows[is_open]
    trees, nodes, allows = map(np.concatenate, zip(*found, strict=True))
    order = np.argsort(trees, kind="stable")
    return trees[order], nodes[order], allows[order]
