"""A model's logits as a function of the perturbation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from .._steps._affine import chain
from ._heads import Head


@dataclass(frozen=True)
class LocalModel:
    """``head(origin + u @ factors...)``, for a batch of rows."""

    origin: Tensor
    factors: Sequence[Tensor]
    head: Head

    def __getitem__(self, rows: Tensor) -> Self:
        return replace(self, origin=self.origin.index_select(0, rows))

    def to(self, dtype: torch.dtype) -> Self:
        """Return the model with its origin and factors in another precision."""
        factors = [factor.to(dtype) for factor in self.factors]
        return replace(self, origin=self.origin.to(dtype), factors=factors)

    def features(self, u: Tensor) -> Tensor:
        """Return what the head sees once the rows have moved by `u`."""
        if not self.factors or self.factors[-1].is_sparse:
            return self.origin + chain(u, self.factors)
        return torch.addmm(self.origin, chain(u, self.factors[:-1]), self.factors[-1])

    def logits(self, u: Tensor) -> Tensor:
        """Return the logits once the rows have moved by `u`."""
        return self.head.trace(self.features(u))[-1]

    def to_input(self, slope: Tensor) -> Tensor:
        """Turn a gradient on the features into one on `u`."""
        return chain(slope, [factor.t() for factor in reversed(self.factors)])
