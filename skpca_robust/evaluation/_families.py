"""Which attack and which certifier serve each family of model."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor

from ..attacks._blind import attack_blindly, certify_by_enumeration, is_enumerable
from ..attacks._by_parts import attack_trees_by_parts
from ..attacks._by_solver import is_solvable
from ..attacks._margin import attack_linear, attack_network, attack_other
from ..graph._check import check_layers, check_trees
from ..graph._ops import Opaque
from ..threat._ball import Ball
from ..verify._certify import DEFAULT_EFFORT, Verdicts, certify_affine, certify_network
from ..verify._tree_search import certify_trees


class Family(NamedTuple):
    """How a family is scored.

    Attributes
    ----------
    attack, check, certify
        `check` is the conversion check. It returns the model and the ball for `certify`,
        or the op that failed it.
    cannot_miss
        Whether the attack tries the worst points, so that a proof is worth trying.
    n_values, n_rows
        On a CPU a block holds `n_values`: fewer stay in the cache, and more share each
        step. Proofs take `n_rows` at a time, so that their progress bar moves.
    precisions
        The shares of a radius at which its bisections stop: the attack's, the proof's.
    efforts
        Those of a guard's proofs: before it attacks, and after.
    """

    attack: Callable[..., Tensor]
    check: Callable[..., tuple[Any, Ball] | Opaque] = check_layers
    certify: Callable[..., Verdicts] = certify_network
    cannot_miss: Callable[[Any, Ball], bool] = lambda model, ball: False
    has_gradients: bool = True
    n_values: int = 2**20
    n_rows: int = 64
    precisions: tuple[float, float] = (2e-3, 2e-2)
    efforts: tuple[int, ...] = (DEFAULT_EFFORT,)


FAMILIES = {
    "linear": Family(
        attack_linear,
        certify=certify_affine,
        cannot_miss=lambda model, ball: model.paths.keeps_maximiser(ball),
        n_values=2**18,
        n_rows=2**16,
        precisions=(1e-6, 1e-6),
    ),
    "network": Family(attack_network, efforts=(0, DEFAULT_EFFORT)),
    "convolutional": Family(attack_other, efforts=(0, DEFAULT_EFFORT)),
    "trees": Family(
        attack_trees_by_parts,
        check_trees,
        certify_trees,
        is_solvable,
        False,
        precisions=(1e-3, 1e-3),
    ),
    # It always has an opaque op.
    "other": Family(attack_other),
    "opaque": Family(
        attack_blindly,
        lambda predictor, batch, model, ball: (model, ball),
        certify_by_enumeration,
        is_enumerable,
        has_gradients=False,
        n_rows=2048,
    ),
}
