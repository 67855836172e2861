"""A few Frank-Wolfe steps, for fast adversarial training."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..graph._criterion import OtherClass
from ..graph._local import LocalModel
from ..threat._ball import Ball
from ._search import Loss, cross_entropy, loss_gradient

_LENGTHS = 0, 1 / 64, 1 / 16, 1 / 4, 1


@dataclass(frozen=True)
class FrankWolfe:
    """From the clean row, average the ball's linear maximisers at each new point.

    It draws nothing at random, and needs no projection.
    """

    steps: int = 2
    loss: Loss = cross_entropy

    def __call__(self, model: LocalModel, ball: Ball, labels: Tensor) -> Tensor:
        """Return the perturbation after the last step."""
        # A divergence from the clean row has no gradient there: aim by the label.
        objective = cross_entropy(model, labels)
        u = ball.linear_maximiser(loss_gradient(model, model.origin, objective))
        if self.loss is not cross_entropy:
            objective = self.loss(model, labels)
        for step in range(2, self.steps + 1):
            gradient = loss_gradient(model, model.features(u), objective)
            u.lerp_(ball.linear_maximiser(gradient), 1 / step)
        return u


@dataclass(frozen=True)
class LineSearch:
    """Frank-Wolfe steps from the clean row, each as long as does the most harm.

    Where only some classes attack, a network can learn that a long move means such a
    class. The worst point then lies inside the ball, or is the row itself.
    """

    steps: int = 4

    def __call__(self, model: LocalModel, ball: Ball, labels: Tensor) -> Tensor:
        """Return the worst perturbation that was met."""
        objective, u = cross_entropy(model, labels), torch.zeros_like(ball.low)
        lengths, features = u.new_tensor(_LENGTHS)[:, None, None], model.origin
        criterion = OtherClass(labels.repeat(len(lengths)))
        rows = torch.arange(len(u), device=u.device)
        for _ in range(self.steps):
            corner = ball.linear_maximiser(loss_gradient(model, features, objective))
            line = features.lerp(model.features(corner), lengths)
            harm = criterion(model.head.forward(line.flatten(0, 1))[-1])
            best = harm.view(len(lengths), -1).argmax(dim=0)
            u, features = u.lerp(corner, lengths[best, 0]), line[best, rows]
        return u
