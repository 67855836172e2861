"""What the training attacks share: their signature, and the losses that they raise."""

from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor

from ..graph._heads import Objective
from ..graph._local import LocalModel
from ..threat._ball import Ball

# From a model and its labels, to the gradient of a loss on the logits.
Loss = Callable[[LocalModel, Tensor], Objective]


class Search(Protocol):
    """An attack that does fixed work, and treats each row by itself."""

    @property
    def steps(self) -> int:
        """The number of gradients that it takes."""

    def __call__(self, model: LocalModel, ball: Ball, labels: Tensor) -> Tensor:
        """Return a point of `ball` for each row."""


def cross_entropy(model: LocalModel, labels: Tensor) -> Objective:
    """Return the gradient of the cross-entropy, divided by ``1 - p(label)``.

    The direction is the same, but it does not round to 0 when the model is confident.
    """
    own = labels[:, None]
    return lambda logits: (
        logits.scatter(1, own, -torch.inf).softmax(dim=1).scatter_(1, own, -1.0)
    )


def divergence(model: LocalModel, labels: Tensor) -> Objective:
    """Return the gradient of KL(clean || perturbed), which TRADES raises."""
    clean = model.head.forward(model.origin)[-1].softmax(dim=1)
    top = clean.argmax(dim=1, keepdim=True)

    def gradient(logits: Tensor) -> Tensor:
        # Two probabilities near 1 would cancel; the entries add up to 0 instead.
        change = logits.softmax(dim=1).sub_(clean).scatter_(1, top, 0.0)
        return change.scatter_(1, top, -change.sum(dim=1, keepdim=True))

    return gradient


def loss_gradient(model: LocalModel, features: Tensor, objective: Objective) -> Tensor:
    """Return the gradient on the perturbation that gave `features`."""
    return model.to_input(model.head.gradient([features], objective))
