"""Trees cut down to what each row can reach, and what their leaves add to its margins."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from ..graph._cells import Cells, Places
from ..graph._criterion import Criterion, OtherClass
from ._linear import OWN_ROUNDING
from ._top_cells import TopCell, top_cells


class Margin(NamedTuple):
    """`base`, plus one of the `values` of each tree. The `splits` test the `variables`."""

    base: float
    values: np.ndarray
    leaves: Places
    splits: Places
    variables: np.ndarray


class Pruned:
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
        # By target: the scores that its margin reads, in each row.
        self._reads: dict[int, np.ndarray] = {}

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

    def margin(self, row: int, target: int) -> Margin:
        """Return the trees that can change the margin of one target in one row."""
        if target not in self._reads:
            targets = torch.full((len(self.base),), target)
            self._reads[target] = (
                self.criterion.gradient(self.base, targets).numpy() != 0
            )
        # In a near tie, every tree that adds to one of its scores counts, by its rounding.
        varies = self.varies[row][:, self._reads[target][row]].any(axis=1)

        def of_row(nodes: Places) -> tuple[np.ndarray, Places]:
            first = row * self.n_trees
            start, stop = nodes.group.searchsorted((first, first + self.n_trees))
            at = start + varies[nodes.group[start:stop] - first].nonzero()[0]
            return at, Places(*(part[at] for part in nodes))

        (at, leaves), (_, splits) = of_row(self.leaves), of_row(self.splits)
        base = self.ceilings[row, target] - self.most[row, varies, target].sum()
        variables = self.cells.splits.variable[splits.node]
        return Margin(base, self.leads[at, target], leaves, splits, variables)
