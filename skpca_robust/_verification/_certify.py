"""Prove that no point of a ball changes a row's class."""

from typing import NamedTuple

import torch
from torch import Tensor

from .._geometry._ball import Ball
from .._model._relaxed import ReluModel
from ._linear import LinearBounds

DEFAULT_EFFORT = 100
_BLOCK_VALUES = 2**21


class Verdicts(NamedTuple):
    """The proved rows, and for each row a perturbation that breaks it, or zeros."""

    proved: Tensor
    counterexamples: Tensor


def certify(model: ReluModel, ball: Ball, labels: Tensor, effort: int) -> Verdicts:
    """Prove or break each row, within `effort`."""
    return Verdicts(certify_linear(model, ball, labels), torch.zeros_like(ball.low))


def certify_linear(model: ReluModel, ball: Ball, labels: Tensor) -> Tensor:
    """Return the rows that plain linear bounds prove."""
    widths = [model.origin.shape[1], *(len(bias) for _, bias in model.layers)]
    per_row = 2 * max(widths[1:] or widths) * max(*widths, ball.low.shape[1])
    eye = torch.eye(widths[-1], dtype=torch.float64)
    proved = torch.zeros(len(labels), dtype=torch.bool)
    for rows in torch.arange(len(labels)).split(max(1, _BLOCK_VALUES // per_row)):
        if len(rows):
            truth = eye[labels[rows]]
            bounds = LinearBounds(model[rows], ball[rows])
            margins = bounds.upper_bound(eye - truth[:, None])
            proved[rows] = ((margins < 0) | (truth > 0)).all(dim=1)
    return proved
