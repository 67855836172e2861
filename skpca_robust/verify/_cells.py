"""Branch on the directions that reach the network, when there are very few.

Linear bounds on a small cell are nearly exact, however deep the network is.
"""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from ..graph._criterion import Criterion
from ..threat._norms import LinfBall
from ._directions import n_directions, narrowest
from ._linear import OWN_ROUNDING, LinearBounds, prove_by_lines

# For each number of directions, planes with whole normals up to this enclose the image.
_GRID = {1: 1, 2: 10, 3: 4, 4: 2}
_BLOCK_CELLS = 512
# Each cell costs as much as the linear bounds of a row.
_MOST_UNITS = 2**13


def prove_by_cells(
    bounds: LinearBounds,
    criterion: Criterion,
    effort: int,
    refutes: Callable[[Tensor], bool],
) -> bool:
    """Halve the cells of one row until each is proved, or misses the ball's image."""
    model, ball = bounds.model, bounds.ball
    widths = (ball.high - ball.low)[0]
    is_free = widths > 0
    is_few = min(int(is_free.sum()), n_directions(model)) in _GRID
    if not (is_few and sum(model.widths[:-1]) <= _MOST_UNITS):
        return False
    first, rest = narrowest(model)
    # The cells are boxes of v = u @ to_v, and v @ to_u is a point that gives v.
    if is_free.sum() <= len(rest):
        to_v = (torch.arange(len(widths))[:, None] == is_free.nonzero().T).double()
        to_u, weight = to_v.T, first[is_free] @ rest
    else:
        basis, triangle = torch.linalg.qr(widths[:, None] * first)
        to_v = (basis / widths[:, None]).where(is_free[:, None], 0)
        to_u, weight = basis.T * widths, triangle @ rest

    axes = torch.eye(len(weight), dtype=torch.float64)
    ticks = torch.arange(-_GRID[len(axes)], _GRID[len(axes)] + 1).double()
    normals = torch.cartesian_prod(*[ticks] * len(axes)).view(-1, len(axes))
    normals = torch.cat([-axes, axes, normals])
    limits = ball.support((normals @ to_v.T)[None])[0]
    limits += OWN_ROUNDING * normals.abs() @ (widths @ to_v.abs())
    low, high = -limits[None, : len(axes)], limits[None, len(axes) : 2 * len(axes)]

    n_weights = sum(len(matrix) * len(bias) for matrix, bias in model.layers)
    cells_left = effort * min(max(2**16 // n_weights, 1), 16)
    waiting = [(low, high)]
    while waiting:
        low, high = waiting.pop()
        cells_left -= len(low)
        if cells_left < 0:
            return False
        middle, half = (high + low) / 2, (high - low) / 2
        origin = model.origin + middle @ weight
        error = bounds.errors[0].expand_as(origin)
        cells = replace(model, origin=origin, factors=[weight], error=error, gain=None)
        boxes = LinfBall(half.amax(dim=1, keepdim=True), -half, half)
        is_unknown = ~prove_by_lines(
            cells, boxes, criterion[torch.zeros(len(low)).long()]
        )
        if is_unknown.any() and refutes(middle[is_unknown] @ to_u):
            return False
        low, high, middle = low[is_unknown], high[is_unknown], middle[is_unknown]
        widest = axes[((high - low) * weight.abs().sum(dim=1)).argmax(dim=1)] > 0
        low = torch.cat([low, middle.where(widest, low)])
        high = torch.cat([middle.where(widest, high), high])
        least = low @ normals.T.relu() - high @ (-normals.T).relu()
        kept = (~(least > limits).any(dim=1)).nonzero()[:, 0]
        waiting += [(low[i], high[i]) for i in kept.split(_BLOCK_CELLS) if len(i)]
    return True
