"""Halve the boxes of many rows at once, where few columns move.

Linear bounds on a small box are nearly exact, however deep the network is.
"""

from dataclasses import replace

import torch
from torch import Tensor

from ..graph._criterion import Criterion
from ..graph._heads import DenseHead
from ..threat._ball import weigh
from ._linear import OWN_ROUNDING, LinearBounds

_MOST_COLUMNS, _BLOCK_VALUES = 8, 2**18


def can_halve(bounds: LinearBounds) -> bool:
    """Whether a few halvings make a box much smaller."""
    first, ball = bounds.first, bounds.ball
    is_dense = isinstance(first, Tensor) and not first.is_sparse
    return is_dense and int((ball.high > ball.low).any(dim=0).sum()) <= _MOST_COLUMNS


def halve(
    bounds: LinearBounds, criterion: Criterion, known: Tensor, gaps: Tensor, effort: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Return lower bounds than the `known`, the best points met, and their margins or 0.

    A box is halved until its bound is within its row's gap of the best margin, or the
    row has had `effort` boxes.
    """
    ball, model = bounds.ball, bounds.model
    assert isinstance(bounds.first, Tensor)
    pulls = bounds.first.abs().sum(dim=1) * (
        1 if model.gain is None else model.gain.abs()
    )
    pulls, u = pulls.expand_as(ball.low), torch.zeros_like(ball.low)
    ceilings, best, spent = (
        torch.full_like(known, -torch.inf),
        *known.new_zeros(2, len(known)),
    )
    rows, low, high, above = torch.arange(len(known)), ball.low, ball.high, known
    size = max(1, _BLOCK_VALUES // max(model.widths))
    while True:
        is_open = (above > (best + gaps)[rows]) & (spent[rows] < effort)
        ceilings.scatter_reduce_(0, rows[~is_open], above[~is_open], "amax")
        if not is_open.any():
            return ceilings, u, best
        rows, low, high, above = (part[is_open] for part in (rows, low, high, above))
        widest = ((high - low) * pulls[rows]).argmax(dim=1, keepdim=True)
        middle = ((high + low) / 2).gather(1, widest)
        low = torch.cat([low, low.scatter(1, widest, middle)])
        high = torch.cat([high.scatter(1, widest, middle), high])
        rows, above = rows.repeat(2), above.repeat(2)
        spent.index_add_(0, rows, torch.ones_like(above))
        for at in torch.arange(len(rows)).split(size):
            own = rows[at]
            bound, point, margin = _bound(bounds, criterion, own, low[at], high[at])
            above[at] = above[at].fmin(bound)
            best.scatter_reduce_(0, own, margin.nan_to_num(0), "amax")
            is_best = margin == best[own]
            u[own[is_best]] = point[is_best]


def _bound(
    bounds: LinearBounds, criterion: Criterion, rows: Tensor, low: Tensor, high: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Bound a box of each of these rows. Also return a point near it, and its margin."""
    model, ball, criterion = bounds.model[rows], bounds.ball[rows], criterion[rows]

    def origin_at(u: Tensor) -> Tensor:
        assert isinstance(bounds.first, Tensor)
        return (
            model.origin + (u if model.gain is None else u * model.gain) @ bounds.first
        )

    # From its point nearest to the row, a box lies within what is left of the radius.
    nearest, radius = torch.zeros_like(low).clamp(low, high), ball.radius
    if (power := ball.order) < torch.inf:
        left = radius**power * (1 + OWN_ROUNDING) - ball.lengths(nearest) ** power
        radius = left.relu() ** (1 / power)
    sides = (low - nearest).maximum(-radius), (high - nearest).minimum(radius)
    box = replace(ball, radius=radius, low=sides[0], high=sides[1])
    is_outside = radius[:, 0] == 0
    if ball.rules is not None:
        normals = ball.rules.widened(low)
        # More room is safe, and a ball holds its own centre.
        room = ball.rules.room - weigh(normals, nearest) + ball.rules.tolerance
        is_outside |= (-box.loose_support(-normals) > room).any(dim=1)
        box = box.under(replace(ball.rules, room=room.relu()))
    part = replace(model, origin=origin_at(nearest), error=bounds.errors[0][rows])
    bound = LinearBounds(part, box, bounds.first).margins(criterion)[:, 0]
    point = ball.shrink((low + high) / 2)
    head = DenseHead(model.layers, passes=model.passes)
    margin = criterion(head.forward(origin_at(point))[-1])
    return bound.masked_fill(is_outside, -torch.inf), point, margin
