"""Charge for the hidden units that loosen a proof: see docs/proved_accuracy.rst."""

from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple, Self

import torch
from torch import Tensor

from ..threat._norms import BALLS
from ._adversary import Adversary
from ._mlp import MLP

# Keeps the square root's gradient finite for a unit that nothing moves.
_TINY = 1e-12


class _Budget(NamedTuple):
    """A move of norm 1 changes the features by ``(move * gain) @ factors...``."""

    gain: Tensor
    factors: list[Tensor]
    dual_order: float

    def reach(self, weight: Tensor) -> Tensor:
        for factor in reversed(self.factors):
            weight = factor @ weight
        if self.dual_order == 1:
            return self.gain @ weight.abs()
        weight = self.gain[:, None] * weight
        if self.dual_order == 2:
            return (weight.square().sum(dim=0) + _TINY).sqrt()
        return weight.abs().amax(dim=0)


@dataclass(frozen=True)
class ProofPenalty:
    """The penalty for one hidden layer. `attacks` marks the classes that are charged."""

    budgets: list[_Budget]
    attacks: Tensor | None

    @classmethod
    def of(cls, adversary: Adversary, strength: float) -> Self:
        """Measure the threat once, for all batches."""
        budgets = []
        for norm, radius in adversary.budgets:
            gain = strength * radius * adversary.mean_slopes(norm, radius)
            factors = list(adversary.factors)
            if norm == "l2" and factors and not factors[0].is_sparse:
                # The triangle gives the same lengths, in fewer rows.
                factors[0] = torch.linalg.qr(gain[:, None] * factors[0], "r").R
                gain = gain.new_ones(len(factors[0]))
            budgets.append(_Budget(gain, factors, BALLS[norm].dual_order))
        return cls(budgets, adversary.attacks)

    def logits(
        self, network: MLP, features: Tensor, labels: Tensor, share: float
    ) -> tuple[Tensor, Tensor]:
        """Return the logits, and each class's charge at this share of eps."""
        *_, units, logits = network.whole.forward(features)
        stem = reduce(torch.matmul, [weight for weight, _ in network.stem.layers])
        reach = share * reduce(torch.maximum, [b.reach(stem) for b in self.budgets])
        slack = (units.square() + (reach.square() + _TINY)).sqrt() - units.abs()
        charge = _charge(slack, network.layers[-1][0], labels) / 2
        if self.attacks is not None:
            charge = charge * self.attacks[labels, None]
        return logits, charge


def _charge(slack: Tensor, weight: Tensor, labels: Tensor) -> Tensor:
    """Weigh each unit's slack by how far it speaks for a class, against the label."""
    n_rows, n_classes = len(labels), weight.shape[1]
    if n_classes > n_rows:
        leads = (weight - weight.T[labels, :, None]).relu()
        return (slack[:, None] @ leads)[:, 0]
    leads = (weight[:, None] - weight[:, :, None]).relu()
    by_label = (slack @ leads.flatten(1)).view(n_rows, n_classes, n_classes)
    return by_label.take_along_dim(labels[:, None, None], dim=1)[:, 0]
