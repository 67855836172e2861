"""What training minimises, and how held-out rows are scored."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from ..attacks._pgd import PGD
from ..attacks._search import Search
from ..data._tensors import to_tensor
from ._adversary import Adversary
from ._augment import Augmentation
from ._losses import cross_entropy_to, divergence_from, worst_of
from ._mlp import MLP
from ._proof_penalty import ProofPenalty

Examples = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class TrainingObjective:
    """All rows, on the training device; a batch is some positions in them.

    `search` attacks the training rows, and `validation_search` the held-out ones.
    With a `trades_weight`, the loss is TRADES. `decay` weighs half the squared norm
    of the weights against the sum of a batch's losses, and `prior` against their mean.
    """

    features: Tensor
    labels: Tensor
    weights: Tensor | None
    adversary: Adversary | None
    search: Search
    validation_search: PGD
    trades_weight: float | None
    decay: float
    prior: float
    augmentation: Augmentation | None
    penalty: ProofPenalty | None

    @property
    def is_plain(self) -> bool:
        """Whether it is the cross-entropy on the rows as they are."""
        parts = self.adversary, self.augmentation, self.penalty
        return all(part is None for part in parts)

    def augmented(
        self, rows: Tensor, rng: np.random.Generator
    ) -> tuple["TrainingObjective", Tensor]:
        """Return an objective that holds a fresh version of `rows`, and where."""
        if self.augmentation is None:
            return self, rows
        table, features = self.augmentation(rows.numpy(force=True), rng)
        return replace(
            self,
            features=to_tensor(features, rows.device),
            labels=self.labels[rows],
            weights=None if self.weights is None else self.weights[rows],
            adversary=None if self.adversary is None else self.adversary.on(table),
        ), torch.arange(len(rows), device=rows.device)

    def batch(self, rows: Tensor) -> Examples:
        """Return the features and the labels of `rows`."""
        return self.features.index_select(0, rows), self.labels.index_select(0, rows)

    def backward(
        self, network: nn.Module, rows: Tensor, batch: Examples, share: float
    ) -> tuple[Tensor, Tensor]:
        """Set the gradients at this share of eps; return the mean loss and the logits."""
        features, labels = batch
        weights = None if self.weights is None else self.weights.index_select(0, rows)
        tries = [features]
        if self.adversary is not None:
            _set_training(network, False)
            # The MLP's gradients need no autograd, whose bookkeeping costs a tenth.
            # torch cannot multiply by a sparse matrix without it.
            with torch.inference_mode(
                isinstance(network, MLP) and self.adversary.is_dense
            ):
                tries = self.adversary.attack(network, rows, *batch, self.search, share)
        if self.adversary is not None and self.trades_weight is not None:
            losses, logits = _trades(network, batch, tries, self.trades_weight)
            loss = _backpropagate(losses, weights)
        else:
            worst = worst_of(network, tries, cross_entropy_to(labels))
            if isinstance(network, MLP) and self.penalty:
                logits, charge = self.penalty.logits(
                    network, worst.clone(), labels, share
                )
                loss = _backpropagate(
                    cross_entropy_to(labels)(logits + charge), weights
                )
            elif isinstance(network, MLP):
                loss, logits = network.backpropagate(worst, labels, weights)
            else:
                logits = network.train()(worst)
                loss = _backpropagate(cross_entropy_to(labels)(logits), weights)
        if strength := self.prior + self.decay / len(rows):
            for weight in network.parameters():
                if weight.ndim > 1 and weight.grad is not None:
                    weight.grad.add_(weight.detach(), alpha=strength)
        return loss, logits.detach()

    def for_validation(self) -> "TrainingObjective":
        """Return one that meets the same random starts each time, so epochs compare."""
        generator = torch.Generator(self.features.device).manual_seed(0)
        return replace(
            self, search=replace(self.validation_search, generator=generator)
        )

    @torch.no_grad()
    def score(
        self, network: nn.Module, rows: Tensor, batch: Examples
    ) -> tuple[Tensor, Tensor]:
        """Return four weighted sums over the rows, and the clean logits.

        The sums are of the worst cross-entropy, of being right, of being right under
        every attack too, and of 1.
        """
        features, labels = batch
        _set_training(network, False)
        inputs = [features]
        if self.adversary is not None:
            inputs += self.adversary.attack(network, rows, *batch, self.search)
        logits = [network(version.clone()) for version in inputs]
        hits = torch.stack([scores.argmax(dim=1) == labels for scores in logits])
        worst = torch.stack([*map(cross_entropy_to(labels), logits)]).amax(dim=0)
        terms = torch.stack([worst, hits[0], hits.all(dim=0), torch.ones_like(worst)])
        if self.weights is not None:
            terms = terms * self.weights[rows]
        return terms.double().sum(dim=1), logits[0]


def _backpropagate(losses: Tensor, weights: Tensor | None) -> Tensor:
    loss = (losses if weights is None else losses * weights).mean()
    loss.backward()
    return loss.detach()


def _trades(
    network: nn.Module, batch: Examples, tries: list[Tensor], weight: float
) -> tuple[Tensor, Tensor]:
    features, labels = batch
    worst = tries[0]
    if len(tries) > 1:
        with torch.no_grad():
            worst = worst_of(network, tries, divergence_from(network(features.clone())))
    _set_training(network, True)
    clean, perturbed = network(torch.cat([features, worst])).chunk(2)
    divergence = divergence_from(clean)(perturbed)
    return cross_entropy_to(labels)(clean) + weight * divergence, clean


def _set_training(network: nn.Module, mode: bool) -> None:
    """Switch dropout and batch norm, which the MLP does not have."""
    if not isinstance(network, MLP):
        network.train(mode)
