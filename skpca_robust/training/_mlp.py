"""The fully connected network."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Self

import torch
from torch import Tensor, nn

from ..graph._heads import DenseHead


class MLP(nn.Module):
    """Linear layers, with a ReLU before all but the first `n_linear` of them."""

    def __init__(self, layers: Sequence[tuple[Tensor, Tensor]], n_linear: int) -> None:
        super().__init__()
        self.n_linear = n_linear
        self.layers = [(nn.Parameter(w), nn.Parameter(b)) for w, b in layers]
        for index, (weight, bias) in enumerate(self.layers):
            self.register_parameter(f"weight{index}", weight)
            self.register_parameter(f"bias{index}", bias)
        self.whole = DenseHead(self.layers, n_linear=n_linear)
        self.stem = DenseHead(self.layers[:n_linear], n_linear=n_linear)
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

    def forward(self, features: Tensor) -> Tensor:
        """Return the logits."""
        return self.whole.forward(features)[-1]

    @torch.no_grad()
    def backpropagate(
        self, features: Tensor, labels: Tensor, weights: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Set the gradients of the mean cross-entropy; return it and the logits."""
        values, own = self.whole.forward(features, in_place=True), labels[:, None]
        share = (1 if weights is None else weights[:, None]) / labels.shape[0]
        log_p = values[-1].log_softmax(dim=1)
        log_own = log_p.gather(1, own)
        gradient = log_p.exp_().scatter_(1, own, log_own.expm1()).mul_(share)
        back = self.layers[::-1], values[-2::-1], self.whole.backward(values, gradient)
        for (weight, bias), inputs, gradient in zip(*back, strict=False):
            if weight.requires_grad:
                weight.grad = inputs.t().mm(gradient)
            if bias.requires_grad:
                bias.grad = gradient.sum(dim=0)
        return log_own.mul_(-share).sum(), values[-1]
