"""Adversarial training in which no row's attack depends on another row."""

import torch
from torch import Tensor

from ..attacks._frank_wolfe import FrankWolfe
from ..data._rows import Rows
from ..graph._claim import UnsupportedModelError
from ._adversary import Adversary
from ._losses import cross_entropy_to, worst_of
from ._mlp import MLP
from ._private_training import BatchAttack


def private_attack(
    adversary: Adversary, network: MLP, raw: Rows, features: Tensor, steps: int
) -> BatchAttack:
    """Return the attack on a batch. `raw` is the table that gave `features`."""
    _refuse_opaque_steps(adversary)
    if adversary.codes is not None:
        # One huge row would round away the effects that all rows share.
        sizes = torch.linalg.vector_norm(features, torch.inf, dim=1)
        adversary.measure_swaps(raw.take(sizes.argmin()[None].numpy()))
    # It draws nothing: random starts from one stream would tie the rows together.
    search = FrankWolfe(steps)

    def attack(rows: Tensor, batch: Tensor, labels: Tensor) -> Tensor:
        tries = adversary.attack(network, rows, batch, labels, search)
        return worst_of(network, tries, cross_entropy_to(labels))

    return attack


def _refuse_opaque_steps(adversary: Adversary) -> None:
    for position in adversary.preprocessing.traced.coupled:
        raise UnsupportedModelError(
            f"A formula reads column {adversary.threat.columns.label(position)!r}, so what "
            "its swaps do differs by row, and to measure that on a row is not private. "
            "Leave that column out of mutable, or out of the formulas."
        )
    for op in adversary.preprocessing.traced.opaque:
        raise UnsupportedModelError(
            f"{op.reason} To follow it by probing it near some of the rows is not private."
        )
