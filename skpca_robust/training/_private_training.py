"""DP-SGD: release noised sums of gradients, and step along them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from tqdm.auto import trange

from ..data._people import People
from ..mechanisms._sums import NoisySums
from ._clipping import LAST_LAYER_SHARE, clipped_gradient_sum
from ._large_rows import LargeRows
from ._mlp import MLP
from ._updates import linear_schedule

# From a batch's positions, features and labels, to the features to train on.
BatchAttack = Callable[[Tensor, Tensor, Tensor], Tensor]

_MOMENTUM, _MEMORY = 0.5, 0.999
# So many copies at a time stay in the processor's cache, or more if they are narrower.
_BLOCK, _WIDTH = 768, 256


@dataclass(frozen=True)
class NoisyGradient:
    """The released sums of a fit, in units of `max_norm`.

    The steps take turns with the lists in `shifts`, each of which holds further copies of
    the `features`. The classes' weights are at most 1.
    """

    network: MLP
    features: Tensor
    labels: Tensor
    people: People
    sums: NoisySums
    max_norm: float
    attack: BatchAttack | None = None
    large: LargeRows | None = None
    class_weights: Tensor | None = None
    shifts: tuple[list[Tensor], ...] = ([],)

    def __call__(self, step: int) -> Tensor:
        """Draw a batch, and release its sum."""
        # torch draws neither the batch nor the noise: its generator has a 32-bit seed.
        rows = torch.from_numpy(self.sums.batch(self.people))
        limits = torch.full(rows.shape, self.max_norm, dtype=torch.float32)
        if self.large is not None:
            limits *= self.large.count(rows)
        versions = [self.features, *self.shifts[step % len(self.shifts)]]
        size = self._block // len(versions)
        total = sum(
            self._sum(versions, *block).double()
            for block in zip(rows.split(size), limits.split(size), strict=True)
        )
        assert isinstance(total, Tensor)
        return torch.from_numpy(
            self.sums.release(total.numpy() / self.max_norm)
        ).float()

    @cached_property
    def _block(self) -> int:
        # An attack works on the raw rows, which may be wider.
        width = max(max(weight.shape) for weight, _ in self.network.layers)
        return _BLOCK if self.attack else max(_BLOCK, _BLOCK * _WIDTH // width)

    def _sum(self, versions: list[Tensor], rows: Tensor, limits: Tensor) -> Tensor:
        labels, count = self.labels.index_select(0, rows), len(versions)
        copies = self.features.new_empty(count, len(rows), self.features.shape[1])
        for version, copy in zip(versions, copies, strict=True):
            torch.index_select(version, 0, rows, out=copy)
        if self.attack is not None and len(rows):
            batch = rows.repeat(count), copies.flatten(0, 1), labels.repeat(count)
            copies = self.attack(*batch).view(copies.shape)
        weights = None if self.class_weights is None else self.class_weights[labels]
        if self.people.shares is not None:
            shares = torch.from_numpy(self.people.shares)[rows].float()
            weights = shares if weights is None else weights * shares
        return clipped_gradient_sum(self.network, copies, labels, limits, weights)


@torch.no_grad()
@torch.autocast("cpu", enabled=False)
def train_privately(
    network: MLP,
    gradient: Callable[[int], Tensor],
    n_steps: int,
    learning_rate: float,
    weight_decay: float,
    verbose: bool,
) -> None:
    """Take AdamW's steps along released gradients, at a rate that rises and then falls.

    Where noise dominates, Adam divides by its size, so one rate suits every epsilon.
    """
    weights = parameters_to_vector(network.parameters())
    # The layers become views of this one vector.
    vector_to_parameters(weights, network.parameters())
    first, second = torch.zeros_like(weights), torch.zeros_like(weights)
    n_last = sum(map(torch.numel, network.layers[-1])) * (len(network.layers) > 1)
    for step in trange(1, n_steps + 1, unit="step", disable=not verbose):
        released = gradient(step)
        first.lerp_(released, 1 - _MOMENTUM)
        second.lerp_(released.square_(), 1 - _MEMORY)
        rate = learning_rate * linear_schedule((step - 0.5) / n_steps)
        for matrix, _ in network.layers:
            matrix.mul_(1 - rate * weight_decay)
        spread = second.sqrt().clamp_min_(1e-12)
        spread[len(spread) - n_last :] /= LAST_LAYER_SHARE
        size = rate * (1 - _MEMORY**step) ** 0.5 / (1 - _MOMENTUM**step)
        weights.addcdiv_(first, spread, value=-size)
