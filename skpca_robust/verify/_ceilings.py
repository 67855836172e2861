"""Bound how high a margin gets, where a proof only asks whether it stays under 0.

The criterion has one margin for each row, which is 0 at the best point known so far.
"""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from ..graph._affine import chain
from ..graph._criterion import LinearCriterion
from ..graph._heads import DenseHead
from ..graph._relaxed import ReluModel
from ..threat._ball import Ball
from ..threat._norms import LinfBall
from ._certify import DEFAULT_EFFORT, _is_hopeful, _leads, _RowSearch, _targets, _tuning
from ._halving import can_halve, halve
from ._linear import LinearBounds, in_blocks
from ._penalties import penalised
from ._program import fits

# Work stops within these shares of a row's range, over the effort.
_HALVING_GAP, TUNING_GAP = 1e-3 * DEFAULT_EFFORT, 1e-2 * DEFAULT_EFFORT
# A label needs tuning for a few rows, but a range would for all. So a first guess may leave
# this many such gaps, and a row gets fewer steps.
_GUESSED_GAPS, _EFFORT_PER_STEP = 5, 10
# How far each step of an ascent goes toward the point that its gradient favours.
_STRIDES = 1, 1, 0.7, 0.5, 0.4, 0.3, 0.2, 0.1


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
    """Lower the `known` bounds by the quadratic one."""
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
    """Try to prove a level just over the best point, and keep the bound that is reached."""
    margins, errors = _at_rest(bounds, criterion)
    gaps = _gaps(margins, errors, ceilings, TUNING_GAP / effort)
    # No bound goes under a point of the relaxation, even one between whole steps.
    levels = _ascended(bounds, criterion).maximum(margins).relu() + 2 * errors
    above = replace(criterion, offsets=criterion.offsets - levels[:, None])
    is_open = fits(bounds) & (ceilings > levels) & _is_hopeful(bounds, above)
    for row, (target,) in _targets(bounds, above, is_open[:, None]):
        search = _RowSearch(bounds[row], above[row], effort)
        ceilings[row] = ceilings[row].fmin(levels[row] + search.guessed(target))
        n_gaps = _GUESSED_GAPS if target.multipliers else 1
        if ceilings[row] <= levels[row] + n_gaps * gaps[row]:
            continue
        level, ball = levels[row] + gaps[row], bounds.ball[row]
        own = replace(criterion[row], offsets=criterion.offsets[row] - level[:, None])
        if ball.rules is not None and (larger := penalised(bounds[row], own)):
            ((_, ruled),) = in_blocks(larger, ball.under(None))
            ceilings[row] = _tuned(ruled, criterion[row], ceilings[row], effort)
        else:
            search = _RowSearch(bounds[row], own, -(-effort // _EFFORT_PER_STEP))
            ceilings[row] = ceilings[row].fmin(level + search.ceiling(target))
    return ceilings


def _ascended(bounds: LinearBounds, criterion: LinearCriterion) -> Tensor:
    """Return the best margin of a few steps of Frank and Wolfe's ascent."""
    model, u = bounds.model, torch.zeros_like(bounds.ball.low)
    head, best = DenseHead(model.layers, passes=model.passes), torch.zeros_like(u[:, 0])
    gain = 1 if model.gain is None else model.gain
    back = [factor.T for factor in reversed(model.factors)]
    values = head.forward(model.origin)
    for stride in _STRIDES:
        gradient = chain(head.gradient(values, criterion.gradient), back) * gain
        u = u.lerp(bounds.ball.linear_maximiser(gradient.nan_to_num()), stride)
        values = head.forward(model.origin + chain(u * gain, model.factors))
        best = best.fmax(criterion(values[-1]))
    return best
