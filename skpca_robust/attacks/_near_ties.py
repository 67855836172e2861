"""Attack a model whose plateaus end near a tie, as when half of an average is sure."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from ..graph._criterion import OtherClass
from ..graph._local import LocalModel
from ..threat._ball import Ball

# In log odds.
_NEAR = 0.05


@dataclass(frozen=True)
class _NearTie(OtherClass):
    """It is met a little before a row changes class."""

    def add_offsets(self, values: Tensor) -> Tensor:
        return super().add_offsets(values) + _NEAR

    def function(self, like: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        weights, offsets = super().function(like, targets)
        return weights, offsets + _NEAR


def attack_near_ties(
    attack: Callable[..., Tensor], model: LocalModel, ball: Ball, criterion: OtherClass
) -> Tensor:
    """Return a move that wins; or else one that nearly does, for a search to settle."""
    u = attack(model, ball, _NearTie(**vars(criterion)))
    is_short = criterion(model.logits(u.to(model.origin))) < _NEAR
    if len(rows := (is_short & u.any(dim=1)).nonzero()[:, 0]):
        better = attack(model[rows], ball[rows], criterion[rows])
        u[rows] = better.where(better.any(dim=1, keepdim=True), u[rows])
    return u
