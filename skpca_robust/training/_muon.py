"""Muon (Jordan et al., 2024): momentum, with its singular values evened out.

`torch.optim.Muon` always computes in bfloat16, which is tens of times slower than
float32 on a processor that lacks instructions for it.
"""

from typing import Any

import torch
from torch import Tensor

_MOMENTUM, _N_ITERATIONS = 0.95, 5
_QUINTIC = 3.4445, -4.7750, 2.0315
# The root mean square of an Adam step, so that one learning rate suits both.
_ADAM_SIZE = 0.2


@torch.no_grad()
def muon_step(weight: Tensor, state: dict[str, Any], rate: float) -> None:
    """Move a matrix along its gradient, and drop that."""
    assert weight.grad is not None
    if not state:
        state["exp_avg"] = torch.zeros_like(weight)
    ahead = weight.grad.lerp(
        state["exp_avg"].lerp_(weight.grad, 1 - _MOMENTUM), _MOMENTUM
    )
    size = _ADAM_SIZE * max(weight.shape) ** 0.5
    weight.sub_(_orthogonalised(ahead), alpha=rate * size)
    weight.grad = None


def _orthogonalised(matrix: Tensor) -> Tensor:
    """Take each singular value near 1, by Newton-Schulz steps."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    a, b, c = _QUINTIC
    matrix = matrix / matrix.norm().clamp_min(1e-7)
    for _ in range(_N_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix
