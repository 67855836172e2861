"""Find how high a sum of trees gets, with Veritas's search and its anytime bound."""

from typing import Any

import numpy as np
import torch

from ..data._extras import has_extra, import_extra
from ..graph._cells import Cells
from ..graph._criterion import LinearCriterion
from ..graph._trees import GRID
from ..threat._ball import Ball
from ._ceilings import Ceilings
from ._pruned import Pruned
from ._tree_search import _RowSearch
from ._veritas import STEPS_PER_EFFORT, start_search

# So many cells that tie within rounding are left for the model itself to rank.
_MOST_TIES = 16


def bound_trees(
    cells: Cells, ball: Ball, criterion: LinearCriterion, effort: int
) -> Ceilings:
    """Return a point in each of the best cells, and a bound on all the other cells."""
    forest, radii = Pruned(cells, criterion), ball.radius.numpy(force=True)[:, 0]
    bounds, bars = forest.ceilings[:, 0].copy(), forest.bars[:, 0]
    # Whole votes tie often, and have no rounding that the model would need to settle.
    ties = np.full_like(bars, -GRID / 8) if cells.forest.is_exact else 4 * bars
    rows, moves, margins = [], [], []
    for row in np.flatnonzero(bounds >= -ties).tolist():
        search = _RowMaximum(forest, row, ball.order, radii[row])
        bounds[row], found = search.maximise(effort, ties[row])
        for margin, move in found:
            rows.append(row)
            margins.append(margin)
            moves.append(move)
    met = torch.tensor(rows, dtype=torch.long)
    u = torch.from_numpy(np.reshape(moves, (len(rows), cells.X.shape[1])))
    u = u.clamp(ball.low.cpu()[met], ball.high.cpu()[met])
    errors = bars + GRID / 16 * cells.forest.is_exact
    tops, errors = torch.from_numpy(bounds + bars), torch.from_numpy(errors)
    return Ceilings(tops, errors, 4 * errors, met, u, u.new_tensor(margins))


class _RowMaximum(_RowSearch):
    """Go through the cells of one row from the top, to the first that the ball reaches."""

    def maximise(
        self, effort: int, tie: float
    ) -> tuple[float, list[tuple[float, np.ndarray]]]:
        """Return a bound on the cells left out, and the best ones' margins and moves."""
        cell, top = self.forest.top_cell(self.row), self.forest.ceilings[self.row, 0]
        move = None if cell is None else self._nearest(cell)[0]
        found = [] if move is None else [(top, move)]
        if cell and found and cell.gap > tie:
            return max(top - cell.gap, -tie), found
        if not has_extra("veritas"):
            return top, found
        veritas, done = import_extra("veritas", "trees"), 0
        margin, width = self.forest.margin(self.row, 0), self.forest.cells.low.shape[1]
        search = start_search(veritas, margin, width, -tie)
        while True:
            reason = search.steps(count := max(32, done))
            done += count
            # After any other, such as OUT_OF_MEMORY, a part of the search may be lost.
            if reason in (veritas.StopReason.NONE, veritas.StopReason.NO_MORE_OPEN):
                top = search.current_bounds().top_of_open
            unsure, found = self._best_cells(search, tie)
            best = found[0][0] if found else -np.inf
            is_spent = done >= STEPS_PER_EFFORT * effort
            is_spent |= search.num_solutions() > 10 * effort
            is_settled = top < best - tie or (top <= unsure and not self._has_moves)
            is_settled |= len(found) == _MOST_TIES and top <= best + abs(tie)
            if is_spent or is_settled or reason != veritas.StopReason.NONE:
                return max(top, unsure, -tie), found

    @property
    def _has_moves(self) -> bool:
        """Whether a cell says where to move: not if a feature mixes columns."""
        return self.forest.cells.low.shape[1] == len(self.move)

    def _best_cells(
        self, search: Any, tie: float
    ) -> tuple[float, list[tuple[float, np.ndarray]]]:
        """Return the best of the other cells that the ball may meet, and the sure ones."""
        unsure, found = -np.inf, list[tuple[float, np.ndarray]]()
        # New solutions are sorted in among the old, so all are looked at again.
        solutions = map(search.get_solution, range(search.num_solutions()))
        for solution in self._judged(solutions) if self._has_moves else solutions:
            is_enough = found and (
                solution.output < found[0][0] - tie or len(found) == _MOST_TIES
            )
            if is_enough or not self._has_moves:
                return max(unsure, solution.output), found
            move, may_reach = self._nearest(solution)
            if move is not None:
                found.append((solution.output, move))
            elif may_reach:
                unsure = max(unsure, solution.output)
        return unsure, found
