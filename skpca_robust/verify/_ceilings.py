"""Bound how high a margin gets, where a proof only asks whether it stays under 0.

The criterion has one margin for each row, which is 0 at the best point known so far.
"""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from ..graph._criterion import LinearCriterion
from ..graph._relaxed import ReluModel
from ..threat._ball import Ball
from ..threat._norms import LinfBall
from ._certify import DEFAULT_EFFORT, _is_hopeful, _leads, _RowSearch, _targets, _tuning
from ._halving import can_halve, halve
from ._linear import LinearBounds, in_blocks
from ._program import fits

# Work stops within these shares of a row's range, over the effort.
_HALVING_GAP, TUNING_GAP = 1e-3 * DEFAULT_EFFORT, 1e-2 * DEFAULT_EFFORT
# A label needs tuning for a few rows, but a range for all, so each gets fewer steps.
_EFFORT_PER_STEP, _RESTARTS = 10, 3


class Ceilings(NamedTuple):
    """A bound on each row's margin, and the points `u` of some `rows` that were met.

    The bounds include rounding, which is about `errors`. One that is under its `gaps`
    leaves no attack anything worth finding.
    """

    bounds: Tensor
    errors: Tensor
    gaps: Tensor
    rows: Tensor
    u: Tensor
    margins: Tensor


@torch.no_grad()
def bound_layers(
    model: ReluModel, ball: Ball, criterion: LinearCriterion, effort: int
) -> Ceilings:
    """Bound by lines, which is exact with no hidden layer, and then by halving."""
    ceilings, errors, gaps, margins = ball.low.new_zeros(4, len(ball.low))
    u = torch.zeros_like(ball.low)
    for rows, bounds in in_blocks(model, ball):
        own = criterion[rows]
        ceilings[rows] = bounds.margins(own)[:, 0].nan_to_num(torch.inf, torch.inf)
        own_margins, errors[rows] = _at_rest(bounds, own)
        if not model.layers:
            continue
        gaps[rows] = _gaps(
            own_margins, errors[rows], ceilings[rows], _HALVING_GAP / effort
        )
        if can_halve(bounds):
            found = halve(bounds, own, ceilings[rows], gaps[rows], effort)
            ceilings[rows], u[rows], margins[rows] = found
    met = (margins > 0).nonzero()[:, 0]
    return Ceilings(ceilings, errors, gaps, met, u[met], margins[met])


@torch.no_grad()
def tune_layers(
    model: ReluModel, ball: Ball, criterion: LinearCriterion, effort: int, known: Tensor
) -> Tensor:
    """Lower the `known` bounds: try to prove a level just over 0, and keep what fails."""
    ceilings = known.clone()
    for rows, bounds in in_blocks(model, ball) if model.layers else ():
        with _tuning():
            ceilings[rows] = _tuned(bounds, criterion[rows], known[rows], effort)
    return ceilings


def _at_rest(bounds: LinearBounds, criterion: LinearCriterion) -> tuple[Tensor, Tensor]:
    """Return each row's own margin, and what rounding adds to a bound on it."""
    zeros = 0 * bounds.ball.low
    point = LinfBall(bounds.ball.radius, zeros, zeros)
    margins = _leads(bounds, criterion, zeros)[:, 0]
    model = replace(bounds.model, error=bounds.errors[0])
    return margins, LinearBounds(model, point, bounds.first).margins(criterion)[
        :, 0
    ] - margins


def _gaps(margins: Tensor, errors: Tensor, ceilings: Tensor, share: float) -> Tensor:
    """Return gaps too small to matter: beside the range, or beside the rounding."""
    return (share * (ceilings - margins.clamp_max(0)) + 2 * errors).nan_to_num(0, 0)


def _tuned(
    bounds: LinearBounds, criterion: LinearCriterion, ceilings: Tensor, effort: int
) -> Tensor:
    margins, errors = _at_rest(bounds, criterion)
    gaps = _gaps(margins, errors, ceilings, TUNING_GAP / effort)
    levels = gaps + margins.relu()
    is_open = fits(bounds)
    for _ in range(_RESTARTS):
        above = replace(criterion, offsets=criterion.offsets - levels[:, None])
        is_open &= (ceilings > levels) & _is_hopeful(bounds, above)
        for row, (target,) in _targets(bounds, above, is_open[:, None].clone()):
            search = _RowSearch(bounds[row], above[row], -(-effort // _EFFORT_PER_STEP))
            ceilings[row] = ceilings[row].fmin(levels[row] + search.ceiling(target))
            is_open[row] = search.counterexample.any()
            if is_open[row]:  # No level under that point can be proved.
                lead = _leads(bounds[row], criterion[row], search.counterexample)
                levels[row] = gaps[row] + lead[:, 0]
    return ceilings
