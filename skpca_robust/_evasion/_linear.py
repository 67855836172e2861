"""The exact attack on a linear model."""

import torch
from torch import Tensor

from .._geometry._ball import Ball
from .._model._local import LocalModel
from ._best import Best


def is_exact(model: LocalModel, ball: Ball) -> bool:
    """Whether each margin is largest where `linear_attack` looks."""
    if ball.order != torch.inf:
        return model.is_linear and model.curves is None and ball.step is None
    return model.is_linear and (
        model.curves is None or model.curves.curves.has_one_path_each
    )


def linear_attack(model: LocalModel, ball: Ball, labels: Tensor) -> Tensor:
    """Return a perturbation that changes the class, for each row that has one.

    The margin of each target class is linear, so its maximum is the ball's linear
    maximiser. A monotone curve leaves the ends of an interval the best points of it.
    """
    best = Best(model, ball, labels)
    own, logits = labels[:, None], model.origin
    ceiling = logits - logits.gather(1, own)
    if model.curves is None:
        # Without the box, a margin would rise to this. Most fall short even so.
        weights = model.factors[0].T.contiguous()
        present, position = labels.unique(return_inverse=True)
        mode = "donot_use_mm_for_euclid_dist"
        reach = torch.cdist(weights[present], weights, ball.dual_order, mode)
        ceiling += ball.radius * reach[position]
    else:
        ceiling -= ceiling.amin(dim=1, keepdim=True)  # Try every class.
    ceiling, targets = ceiling.scatter(1, own, -torch.inf).sort(descending=True)
    for rank in range(logits.shape[1] - 1):
        rows = (best.is_open & (ceiling[:, rank] >= 0)).nonzero()[:, 0]
        if not len(rows):
            break
        contrast = torch.zeros_like(logits[rows]).scatter_(1, own[rows], -1.0)
        contrast.scatter_(1, targets[rows, rank, None], 1.0)
        part = model[rows]
        u = ball[rows].linear_maximiser(part.to_input(contrast))
        best.offer(rows, u, part.logits(u))
    return best.u
