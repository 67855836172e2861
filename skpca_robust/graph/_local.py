"""A model's logits as a function of the perturbation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from ..data._rows import Rows
from ..threat._ball import Ball
from ._affine import chain
from ._heads import DenseHead, Head
from ._paths import STRAIGHT, Relaxation, Straight
from ._relaxed import ReluModel
from ._sparse import affine, for_search, in_float64


@dataclass(frozen=True)
class LocalModel:
    """``head(origin + paths.change(u) @ factors...)``, for a batch of rows.

    A factor is a tensor, dense or sparse, or a `SparseMatrix`.
    `table` holds the raw rows, for attacks that need them; a slice goes without.
    """

    origin: Tensor
    factors: Sequence[Any]
    head: Head
    paths: Straight = STRAIGHT
    table: Rows | None = None

    def __getitem__(self, rows: Tensor) -> "LocalModel":
        origin = self.origin.index_select(0, rows)
        return LocalModel(origin, self.factors, self.head, self.paths[rows])

    def to(self, dtype: torch.dtype) -> Self:
        """Return the model in another precision."""
        factors = [for_search(factor, dtype) for factor in self.factors]
        origin, head = self.origin.to(dtype), self.head.to(dtype)
        return replace(self, origin=origin, factors=factors, head=head)

    def features(self, u: Tensor) -> Tensor:
        """Return what the head sees once the rows have moved by `u`."""
        u = self.paths.change(u)
        if not self.factors:
            return self.origin + u
        return affine(chain(u, self.factors[:-1]), self.factors[-1], self.origin)

    def logits(self, u: Tensor) -> Tensor:
        """Return the logits once the rows have moved by `u`."""
        return self.head.forward(self.features(u))[-1]

    def to_input(self, gradient: Tensor, u: Tensor | None = None) -> Tensor:
        """Turn a gradient on the features into one on `u`, at `u` if the slope varies."""
        gradient = chain(gradient, [factor.T for factor in reversed(self.factors)])
        return self.paths.to_input(gradient, u)

    def relaxed(self, ball: Ball) -> tuple[ReluModel, Ball]:
        """Return a model and a ball, on the CPU, that reach all that these do."""
        return self.enclosed(self.paths.relax(ball))

    def enclosed(self, relaxation: Relaxation) -> tuple[ReluModel, Ball]:
        """Do so with this enclosure of the paths. An error that has no bound is inf."""
        assert isinstance(self.head, DenseHead)

        def exact(values: Tensor) -> Tensor:
            return values.to("cpu", torch.float64)

        origin, factors = exact(self.origin), [in_float64(f) for f in self.factors]
        layers = [
            (in_float64(weight), exact(bias)) for weight, bias in self.head.layers
        ]
        passes = [None if mask is None else mask.cpu() for mask in self.head.passes]
        ball, *parts = relaxation
        gain, shift, error = (None if part is None else exact(part) for part in parts)
        if shift is None or error is None:
            error = torch.zeros_like(origin)
        else:
            origin = origin + chain(shift, factors)
            is_unbounded = error.isinf().any(dim=1, keepdim=True)
            error = chain(error.nan_to_num(0, 0), [factor.abs() for factor in factors])
            error = error.masked_fill(is_unbounded, torch.inf)
        radius, low, high = map(exact, (ball.radius, ball.low, ball.high))
        ball = replace(ball, radius=radius, low=low, high=high, step=None).under(
            ball.rules
        )
        device = self.origin.device
        model = ReluModel(origin, factors, layers, error, gain, (), device, passes)
        return model, ball
