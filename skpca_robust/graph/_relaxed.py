"""A model in the form that certificates take."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from ._sparse import Matrix

_CPU = torch.device("cpu")


@dataclass(frozen=True)
class ReluModel:
    """A ReLU network around a batch of rows, in float64.

    Its first layer is ``origin + (gain * u) @ factors[0] @ factors[1] ...``, and
    each of `layers` is a ReLU followed by ``@ weight + bias``. With no layers, the
    first layer is the logits. `factors` are never empty, and not multiplied out across
    their narrowest width. `gain` differs by row, and None stands for 1. `passes` marks,
    for each of `layers`, the units before it that skip the ReLU.

    `error` has the shape of `origin`. It bounds how far rounding in the real
    pipeline can take each unit of the first layer from that formula, anywhere in
    the ball. Rounding in `layers` is not included. Where one of those stands for several
    real ones, its pair in `slack` adds ``|input| @ terms + constant`` to its rounding.

    The tensors are on the CPU, and multipliers are sought on `device`.
    """

    origin: Tensor
    factors: Sequence[Matrix]
    layers: Sequence[tuple[Matrix, Tensor]]
    error: Tensor
    gain: Tensor | None = None
    slack: Sequence[tuple[Matrix, Tensor]] = ()
    device: torch.device = _CPU
    passes: Sequence[Tensor | None] = ()

    def __getitem__(self, rows: Tensor) -> Self:
        gain = None if self.gain is None else self.gain[rows]
        return replace(
            self, origin=self.origin[rows], error=self.error[rows], gain=gain
        )

    @property
    def widths(self) -> list[int]:
        """The numbers of units in each hidden layer, and then of outputs."""
        return [self.origin.shape[1], *(len(bias) for _, bias in self.layers)]

    def passing(self, depth: int) -> Tensor | None:
        """Return which units of a hidden layer skip the ReLU, or None if none does."""
        return self.passes[depth] if self.passes else None

    def activate(self, depth: int, values: Tensor) -> Tensor:
        """Return the outputs of a hidden layer's units."""
        mask = self.passing(depth)
        return values.relu() if mask is None else values.where(mask, values.relu())
