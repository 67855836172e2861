"""A model in the form that certificates take."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

_CPU = torch.device("cpu")


@dataclass(frozen=True)
class ReluModel:
    """A ReLU network around a batch of rows, in float64.

    Its first layer is ``origin + (gain * u) @ factors[0] @ factors[1] ...``, and
    each of `layers` is a ReLU followed by ``@ weight + bias``. With no layers, the
    first layer is the logits. `factors` are dense, never empty, and not multiplied
    out across their narrowest width. `gain` differs by row, and None stands for 1.

    `error` has the shape of `origin`. It bounds how far rounding in the real
    pipeline can take each unit of the first layer from that formula, anywhere in
    the ball. Rounding in `layers` is not included. Where one of those stands for several
    real ones, its pair in `slack` adds ``input @ terms + constant`` to its rounding.

    The tensors are on the CPU, and multipliers are sought on `device`.
    """

    origin: Tensor
    factors: Sequence[Tensor]
    layers: Sequence[tuple[Tensor, Tensor]]
    error: Tensor
    gain: Tensor | None = None
    slack: Sequence[tuple[Tensor, Tensor]] = ()
    device: torch.device = _CPU

    def __getitem__(self, rows: Tensor) -> Self:
        gain = None if self.gain is None else self.gain[rows]
        return replace(
            self, origin=self.origin[rows], error=self.error[rows], gain=gain
        )
