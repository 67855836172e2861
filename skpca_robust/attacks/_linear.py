"""The attack on a linear model, where it cannot miss."""

from functools import reduce

import torch
from torch import Tensor

from ..graph._criterion import OtherClass
from ..graph._local import LocalModel
from ..threat._ball import Ball
from ._best import Best


def maximise_margins(model: LocalModel, ball: Ball, margins: OtherClass) -> Tensor:
    """Return a perturbation that changes the class, for each row that has one.

    The margin of each target class is linear, so its maximum is the ball's linear
    maximiser. A monotone path leaves the ends of an interval the best points of it.
    """
    best, logits = Best(model, ball, margins), model.origin
    weights = reduce(torch.matmul, model.factors).to_dense()
    # Without the box, a margin would rise to this. Most fall short even so.
    slopes = margins.slopes(weights, ball.dual_order)
    ceiling = margins.each(logits) + model.bends.longest(ball) * slopes
    ceiling, targets = ceiling.sort(descending=True)
    for rank in range(logits.shape[1] - 1):
        rows = (best.is_open & (ceiling[:, rank] >= 0)).nonzero()[:, 0]
        if not len(rows):
            break
        part = model[rows]
        contrast = margins[rows].gradient(logits[rows], targets[rows, rank])
        u = ball[rows].linear_maximiser(part.to_input(contrast))
        best.offer(rows, u, part.logits(u))
    return best.u
