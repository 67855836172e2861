"""The fully connected network."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Self

import torch
from torch import Tensor, nn

from .._model._heads import DenseHead


class MLP(nn.Module):
    """Linear layers, with a ReLU before all but the first `n_linear` of them."""

    def __init__(self, layers: Sequence[tuple[Tensor, Tensor]], n_linear: int) -> None:
        super().__init__()
        self.n_linear = n_linear
        self.layers = [(nn.Parameter(w), nn.Parameter(b)) for w, b in layers]
        for index, (weight, bias) in enumerate(self.layers):
            self.register_parameter(f"weight{index}", weight)
            self.register_parameter(f"bias{index}", bias)
        self.head = DenseHead(self.layers[n_linear:])

    @classmethod
    def random(
        cls, sizes: Sequence[int], n_linear: int, generator: torch.Generator
    ) -> Self:
        """Return a float32 network with Glorot's initial weights."""
        layers = []
        for shape in pairwise(sizes):
            weight = torch.empty(shape, dtype=torch.float32, device=generator.device)
            nn.init.xavier_uniform_(weight, generator=generator)
            layers.append((weight, weight.new_zeros(shape[1])))
        return cls(layers, n_linear)

    def stem(self, features: Tensor) -> Tensor:
        """Apply the layers before the first ReLU."""
        for weight, bias in self.layers[: self.n_linear]:
            features = torch.addmm(bias, features, weight)
        return features

    def forward(self, features: Tensor) -> Tensor:
        """Return the logits."""
        return self.head.trace(self.stem(features))[-1]
