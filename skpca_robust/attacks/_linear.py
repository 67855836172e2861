"""The attack on a linear model, where it cannot miss."""

from torch import Tensor

from ..graph._criterion import Criterion
from ..graph._local import LocalModel
from ..graph._sparse import product
from ..threat._ball import Ball
from ._best import Best


def maximise_margins(model: LocalModel, ball: Ball, criterion: Criterion) -> Tensor:
    """Return a perturbation that meets the criterion, for each row that has one.

    The margin of each target is linear, so its maximum is the ball's linear
    maximiser. A monotone path leaves the ends of an interval the best points of it.
    """
    best, logits = Best(model, ball, criterion), model.origin
    weights = product(model.factors)
    # Without the box, a margin would rise to this. Most fall short even so.
    slopes = criterion.slopes(weights, ball.dual_order)
    ceiling = criterion.each(logits) + model.paths.longest(ball) * slopes
    ceiling, targets = ceiling.sort(descending=True)
    for rank in range(criterion.n_targets(logits.shape[1])):
        rows = (best.is_unknown & (ceiling[:, rank] >= 0)).nonzero()[:, 0]
        if not len(rows):
            break
        part = model[rows]
        contrast = criterion[rows].gradient(logits[rows], targets[rows, rank])
        u = ball[rows].linear_maximiser(part.to_input(contrast))
        best.offer(rows, u, part.logits(u))
    return best.u
