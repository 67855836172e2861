"""A few Frank-Wolfe steps, for fast adversarial training."""

from dataclasses import dataclass

from torch import Tensor

from .._geometry._ball import Ball
from .._model._local import LocalModel
from ._search import Loss, cross_entropy, loss_gradient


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
