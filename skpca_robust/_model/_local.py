"""A model's logits as a function of the perturbation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from .._geometry._ball import Ball
from .._geometry._device import flush_underflow
from .._steps._affine import chain
from .._utils._table import Table
from ._curves import LocalCurves
from ._heads import DenseHead, Head
from ._relaxed import ReluModel


@dataclass(frozen=True)
class LocalModel:
    """``head(origin + u @ factors...)``, for a batch of rows.

    With `curves`, their change stands in place of `u`. `table` holds the raw rows,
    for attacks that need them; a slice of the model goes without.
    """

    origin: Tensor
    factors: Sequence[Tensor]
    head: Head
    curves: LocalCurves | None = None
    table: Table | None = None

    def __getitem__(self, rows: Tensor) -> Self:
        curves = None if self.curves is None else self.curves[rows]
        origin = self.origin.index_select(0, rows)
        return replace(self, origin=origin, curves=curves, table=None)

    @property
    def is_linear(self) -> bool:
        """Whether the head passes its input on as the logits."""
        return isinstance(self.head, DenseHead) and not self.head.layers

    @property
    def is_relu(self) -> bool:
        """Whether the head is linear, or a dense ReLU network."""
        return isinstance(self.head, DenseHead) and self.head.activation == "relu"

    def to(self, dtype: torch.dtype) -> Self:
        """Return the model in another precision. A user's module keeps its own."""
        head = self.head
        if isinstance(head, DenseHead):
            layers = [
                (weight.to(dtype), bias.to(dtype)) for weight, bias in head.layers
            ]
            head = replace(head, layers=layers)
        factors = [flush_underflow(factor.to(dtype)) for factor in self.factors]
        return replace(self, origin=self.origin.to(dtype), factors=factors, head=head)

    def features(self, u: Tensor) -> Tensor:
        """Return what the head sees once the rows have moved by `u`."""
        if self.curves is not None:
            u = self.curves.change(u)
        if not self.factors or self.factors[-1].is_sparse:
            return self.origin + chain(u, self.factors)
        return torch.addmm(self.origin, chain(u, self.factors[:-1]), self.factors[-1])

    def logits(self, u: Tensor) -> Tensor:
        """Return the logits once the rows have moved by `u`."""
        return self.head.trace(self.features(u))[-1]

    def to_input(self, gradient: Tensor, u: Tensor | None = None) -> Tensor:
        """Turn a gradient on the features into one on `u`, which only curves need."""
        gradient = chain(gradient, [factor.t() for factor in reversed(self.factors)])
        return gradient if self.curves is None else self.curves.to_input(gradient, u)

    def relaxed(self, ball: Ball) -> tuple[ReluModel, Ball]:
        """Return a model and a ball, on the CPU, that reach all that these do."""
        assert isinstance(self.head, DenseHead)

        def exact(values: Tensor) -> Tensor:
            return values.to_dense().to("cpu", torch.float64)

        origin, factors = exact(self.origin), [exact(f) for f in self.factors]
        layers = [(exact(weight), exact(bias)) for weight, bias in self.head.layers]
        error, gain = torch.zeros_like(origin), None
        if self.curves is not None:
            ball, *parts = self.curves.relax(ball)
            gain, shift, error = map(exact, parts)
            origin = origin + chain(shift, factors)
            error = chain(error, [factor.abs() for factor in factors])
        radius, low, high = map(exact, (ball.radius, ball.low, ball.high))
        ball = replace(ball, radius=radius, low=low, high=high, step=None)
        return ReluModel(origin, factors, layers, error, gain), ball
