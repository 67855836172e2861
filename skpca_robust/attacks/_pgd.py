"""Projected gradient ascent, for adversarial training."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ..graph._local import LocalModel
from ..threat._ball import Ball
from ._search import Loss, cross_entropy, loss_gradient


@dataclass(frozen=True)
class PGD:
    """The attack of Madry et al.: small steps from a random start.

    `step_sizes` has a length for each kind of ball. Without one, the steps add up
    to 2.5 radii.
    """

    generator: torch.Generator
    steps: int = 10
    step_sizes: Mapping[type[Ball], float] = field(default_factory=dict)
    loss: Loss = cross_entropy

    def __call__(self, model: LocalModel, ball: Ball, labels: Tensor) -> Tensor:
        """Return the perturbation after the last step."""
        objective = self.loss(model, labels)
        size = self.step_sizes.get(type(ball)) or ball.radius * (2.5 / self.steps)
        u = ball.random_start(self.generator)
        for _ in range(self.steps):
            gradient = loss_gradient(model, model.features(u), objective)
            u = ball.ascend(u, gradient, size)
        return u
