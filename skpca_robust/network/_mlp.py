"""The fully connected network."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Self

import torch
from torch import Tensor, nn

from .._model._heads import DenseHead

_relu_backward = torch.ops.aten.threshold_backward.default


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

    @torch.no_grad()
    def backpropagate(
        self, features: Tensor, labels: Tensor, weights: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Set the gradients of the mean weighted cross-entropy; return it and the logits.

        This is by hand because autograd would double the time of a small batch.
        """
        inputs, values = [], features
        for depth, (weight, bias) in enumerate(self.layers):
            inputs.append(values if depth < self.n_linear else values.relu_())
            values = torch.addmm(bias, values, weight)
        own = labels[:, None]
        share = 1 / len(labels) if weights is None else weights[:, None] / len(labels)
        log_p = values.log_softmax(dim=1)
        log_own = log_p.gather(1, own)
        gradient = log_p.exp_().scatter_(1, own, log_own.expm1()).mul_(share)
        for depth, (weight, bias) in reversed(list(enumerate(self.layers))):
            if weight.requires_grad:
                weight.grad = inputs[depth].T @ gradient
            if bias.requires_grad:
                bias.grad = gradient.sum(dim=0)
            if depth:
                gradient = gradient @ weight.T
            if depth >= self.n_linear:
                gradient = _relu_backward(gradient, inputs[depth], 0)
        return log_own.mul_(-share).sum(), values
