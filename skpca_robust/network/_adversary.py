"""Perturb training batches at the pipeline's input."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from .._evasion._pgd import pgd
from .._geometry._box import Box, Threat
from .._geometry._device import to_tensor
from .._model._heads import ModuleHead
from .._model._local import LocalModel
from .._steps._affine import Affine, fold
from ._mlp import MLP


class Adversary:
    """PGD on the raw rows, through the frozen steps that precede the network."""

    def __init__(
        self,
        raw: Tensor,
        affine: Affine,
        threat: Threat,
        attacks: Sequence[tuple[str, float, float]],
        steps: int,
    ) -> None:
        self.raw = raw
        self.factors = [to_tensor(f, raw.device) for f in threat.effect(affine)]
        self.box = Box(threat, raw.dtype, raw.device)
        self.attacks = attacks
        self.steps = steps

    @torch.no_grad()
    def attack(
        self,
        network: nn.Module,
        rows: Tensor,
        features: Tensor,
        labels: Tensor,
        generator: torch.Generator,
    ) -> list[Tensor]:
        """Return the features of the perturbed rows, once for each norm."""
        surface = whole = LocalModel(features, self.factors, ModuleHead(network))
        if isinstance(network, MLP):
            stem = [weight for weight, _ in network.layers[: network.n_linear]]
            n_products = 2 * self.steps * len(self.attacks) * len(rows)
            factors = fold(self.factors + stem, n_products)
            surface = LocalModel(network.stem(features), factors, network.head)
        raw = self.raw.index_select(0, rows)
        perturbed = []
        for norm, radius, step_size in self.attacks:
            ball = self.box.ball(raw, norm, radius)
            u = pgd(surface, ball, labels, self.steps, step_size, generator)
            perturbed.append(whole.features(u))
        return perturbed


@torch.no_grad()
def worst_of(network: nn.Module, candidates: list[Tensor], labels: Tensor) -> Tensor:
    """Pick, for each row, the candidate with the highest loss."""
    if len(candidates) == 1:
        return candidates[0]
    losses = [
        nn.functional.cross_entropy(network(candidate), labels, reduction="none")
        for candidate in candidates
    ]
    worst = torch.stack(losses).argmax(dim=0)
    return torch.stack(candidates)[
        worst, torch.arange(len(labels), device=worst.device)
    ]
