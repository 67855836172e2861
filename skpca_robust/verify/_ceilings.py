"""Bound how high a margin gets, where a proof only asks whether it stays under 0."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from ..graph._criterion import LinearCriterion
from ..graph._relaxed import ReluModel
from ..threat._ball import Ball
from ._certify import _is_hopeful, _leads, _RowSearch, _targets, _tuning
from ._linear import LinearBounds, in_blocks
from ._program import fits

# Tuning stops within this share of a row's range, over the effort: 1% at the default.
_GAP = 3.0
# How often tuning starts again from a point that passes the record.
_RESTARTS = 3


class Ceilings(NamedTuple):
    """A bound on each row's one margin, and the points `u` of some `rows` that were met.

    The bounds include rounding, which is about `errors`. If the points `are_cells`, all
    of a cell gives one answer, and the bounds leave those cells out.
    """

    bounds: Tensor
    errors: Tensor
    rows: Tensor
    u: Tensor
    margins: Tensor
    are_cells: bool = False


@torch.no_grad()
def bound_layers(
    model: ReluModel, ball: Ball, criterion: LinearCriterion, effort: int
) -> Ceilings:
    """Bound by lines, which is exact with no hidden layer, and then by tuning."""
    ceilings = torch.empty(len(ball.low), dtype=torch.float64)
    u, (errors, margins) = (
        torch.zeros_like(ball.low),
        ceilings.new_zeros(2, len(ceilings)),
    )
    for rows, bounds in in_blocks(model, ball):
        ceilings[rows] = bounds.margins(criterion[rows])[:, 0].nan_to_num(
            torch.inf, torch.inf
        )
        errors[rows] = criterion[rows].error(bounds.errors[-1])[:, 0]
        if effort and model.layers:
            with _tuning():
                found = _tuned(bounds, criterion[rows], ceilings[rows], effort)
            ceilings[rows], u[rows], margins[rows] = found
    met = u.any(dim=1).nonzero()[:, 0]
    return Ceilings(ceilings, errors, met, u[met], margins[met])


def _tuned(
    bounds: LinearBounds, criterion: LinearCriterion, ceilings: Tensor, effort: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Try to prove a level just over the record, and keep the bound where that fails."""
    u = torch.zeros_like(bounds.ball.low)
    own = _leads(bounds, criterion, u)[:, 0]
    margins = own.clamp_min(0)
    # Nor is a gap worth closing that is as small as the rounding.
    gaps = _GAP / effort * (ceilings - own.clamp_max(0))
    gaps += 4 * criterion.error(bounds.errors[-1])[:, 0]
    is_open = fits(bounds)
    for _ in range(_RESTARTS):
        levels = margins + gaps
        above = replace(criterion, offsets=criterion.offsets - levels[:, None])
        is_open &= (ceilings > levels) & _is_hopeful(bounds, above)
        for row, (target,) in _targets(bounds, above, is_open[:, None].clone()):
            search = _RowSearch(bounds[row], above[row], effort)
            ceilings[row] = ceilings[row].fmin(levels[row] + search.ceiling(target))
            is_open[row] = search.counterexample.any()
            if is_open[row]:
                u[row] = search.counterexample
                margins[row] = _leads(bounds[row], criterion[row], u[row])[:, 0]
    return ceilings, u, margins
