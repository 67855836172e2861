"""A model's logits as a function of the perturbation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from ..data._rows import Rows
from ..data._tensors import flush_underflow
from ..threat._ball import Ball
from ._affine import chain
from ._heads import DenseHead, Head
from ._paths import STRAIGHT, Straight
from ._relaxed import ReluModel


@dataclass(frozen=True)
class LocalModel:
    """``head(origin + bends.change(u) @ factors...)``, for a batch of rows.

    `table` holds the raw rows, for attacks that need them; a slice goes without.
    """

    origin: Tensor
    factors: Sequence[Tensor]
    head: Head
    bends: Straight = STRAIGHT
    table: Rows | None = None

    def __getitem__(self, rows: Tensor) -> "LocalModel":
        origin = self.origin.index_select(0, rows)
        return LocalModel(origin, self.factors, self.head, self.bends[rows])

    def to(self, dtype: torch.dtype) -> Self:
        """Return the model in another precision."""
        factors = [flush_underflow(factor.to(dtype)) for factor in self.factors]
        origin, head = self.origin.to(dtype), self.head.to(dtype)
        return replace(self, origin=origin, factors=factors, head=head)

    def features(self, u: Tensor) -> Tensor:
        """Return what the head sees once the rows have moved by `u`."""
        u = self.bends.change(u)
        if not self.factors or self.factors[-1].is_sparse:
            return self.origin + chain(u, self.factors)
        return torch.addmm(self.origin, chain(u, self.factors[:-1]), self.factors[-1])

    def logits(self, u: Tensor) -> Tensor:
        """Return the logits once the rows have moved by `u`."""
        return self.head.forward(self.features(u))[-1]

    def to_input(self, gradient: Tensor, u: Tensor | None = None) -> Tensor:
        """Turn a gradient on the features into one on `u`, which only bends need."""
        gradient = chain(gradient, [factor.t() for factor in reversed(self.factors)])
        return self.bends.to_input(gradient, u)

    def relaxed(self, ball: Ball) -> tuple[ReluModel, Ball]:
        """Return a model and a ball, on the CPU, that reach all that these do."""
        assert isinstance(self.head, DenseHead)

        def exact(values: Tensor) -> Tensor:
            return values.to_dense().to("cpu", torch.float64)

        origin, factors = exact(self.origin), [exact(f) for f in self.factors]
        layers = [(exact(weight), exact(bias)) for weight, bias in self.head.layers]
        ball, *parts = self.bends.relax(ball)
        gain, shift, error = (None if part is None else exact(part) for part in parts)
        if shift is None or error is None:
            error = torch.zeros_like(origin)
        else:
            origin = origin + chain(shift, factors)
            error = chain(error, [factor.abs() for factor in factors])
        radius, low, high = map(exact, (ball.radius, ball.low, ball.high))
        ball = replace(ball, radius=radius, low=low, high=high, step=None)
        device = self.origin.device
        return ReluModel(origin, factors, layers, error, gain, device=device), ball
