"""The exact attack on a linear model."""

import torch
from torch import Tensor

from .._geometry._ball import Ball
from .._model._local import LocalModel
from ._best import Findings


def exact_attack(surface: LocalModel, ball: Ball, labels: Tensor) -> Tensor:
    """Return a perturbation that changes the class, for each row that has one.

    The margin of each rival is linear, so its maximum is the ball's best corner.
    """
    weights = surface.factors[0].T.contiguous()
    findings = Findings(surface.origin, ball.low)
    present, position = labels.unique(return_inverse=True)
    reach = torch.cdist(
        weights[present],
        weights,
        p=ball.dual_order,
        compute_mode="donot_use_mm_for_euclid_dist",
    )
    # Without the box, a margin would rise to this. Most rivals fall short even so.
    ceiling = (
        surface.origin
        - surface.origin.gather(1, labels[:, None])
        + ball.radius * reach[position]
    )
    ceiling, rivals = ceiling.scatter(1, labels[:, None], -torch.inf).sort(
        descending=True
    )
    for rank in range(len(weights) - 1):
        rows = (findings.is_open & (ceiling[:, rank] >= 0)).nonzero()[:, 0]
        if not len(rows):
            break
        u = ball[rows].linear_maximiser(
            weights[rivals[rows, rank]] - weights[labels[rows]]
        )
        findings.offer(rows, u, surface[rows].logits(u), labels[rows])
    return findings.u
