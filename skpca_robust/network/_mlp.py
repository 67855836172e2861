"""The fully connected network."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from .._model._heads import DenseHead


class MLP(nn.Module):
    """Linear layers, with a ReLU before all but the first `n_linear` of them."""

    def __init__(
        self, sizes: Sequence[int], n_linear: int, generator: torch.Generator
    ) -> None:
        super().__init__()
        self.n_linear = n_linear
        self.layers: list[tuple[Tensor, Tensor]] = []
        for index, (n_in, n_out) in enumerate(pairwise(sizes)):
            weight = nn.Parameter(torch.empty(n_in, n_out, device=generator.device))
            bias = nn.Parameter(torch.zeros(n_out, device=generator.device))
            nn.init.xavier_uniform_(weight, generator=generator)
            self.register_parameter(f"weight{index}", weight)
            self.register_parameter(f"bias{index}", bias)
            self.layers.append((weight, bias))
        self.head = DenseHead(self.layers[n_linear:])

    def stem(self, features: Tensor) -> Tensor:
        """Apply the layers before the first ReLU."""
        for weight, bias in self.layers[: self.n_linear]:
            features = torch.addmm(bias, features, weight)
        return features

    def forward(self, features: Tensor) -> Tensor:
        """Return the logits."""
        return self.head.trace(self.stem(features))[-1]
