"""The loss of each row, and the choice among its perturbed versions."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

# From logits, to one loss for each row.
RowLoss = Callable[[Tensor], Tensor]


def cross_entropy_to(labels: Tensor) -> RowLoss:
    """Return the cross-entropy with these labels."""
    return lambda logits: nn.functional.cross_entropy(logits, labels, reduction="none")


def divergence_from(clean_logits: Tensor) -> RowLoss:
    """Return KL(clean || perturbed), with a gradient on both sides."""
    clean = clean_logits.log_softmax(dim=1)
    return lambda logits: (clean.exp() * (clean - logits.log_softmax(dim=1))).sum(dim=1)


def worst_of(network: nn.Module, candidates: list[Tensor], loss: RowLoss) -> Tensor:
    """Pick, for each row, the candidate with the highest loss."""
    if len(candidates) == 1:
        return candidates[0]
    with torch.no_grad():
        losses = torch.stack([loss(network(candidate)) for candidate in candidates])
    worst = losses.argmax(dim=0)[None, :, None]
    return torch.stack(candidates).take_along_dim(worst, dim=0)[0]
