"""Projected gradient ascent on the cross-entropy, for adversarial training."""

import torch
from torch import Tensor

from .._geometry._ball import Ball
from .._model._local import LocalModel


def pgd(
    surface: LocalModel,
    ball: Ball,
    labels: Tensor,
    steps: int,
    step_size: float,
    generator: torch.Generator,
) -> Tensor:
    """Return the perturbation after `steps` steps from a random start."""
    own = labels[:, None]

    def cross_entropy_slope(logits: Tensor) -> Tensor:
        # Divided by 1 - p(label): the direction is the same, but it does not round
        # to nothing when the model is confident.
        return logits.scatter(1, own, -torch.inf).softmax(dim=1).scatter_(1, own, -1.0)

    u = ball.random_start(generator)
    for _ in range(steps):
        slope = surface.head.gradient([surface.features(u)], cross_entropy_slope)
        u = ball.ascend(u, surface.to_input(slope), step_size)
    return u
