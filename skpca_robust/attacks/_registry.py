"""From the scorer's `attack` setting to a function with the one signature."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor, nn

from ..graph._criterion import OtherClass
from ..threat._ball import Ball
from ..threat._region import Region
from ._blind import attack_blindly
from ._foolbox import check_foolbox_attack, foolbox_attack, is_foolbox_attack
from ._function import extras_of, function_attack
from ._margin import MarginAttack
from ._ruled import attack_under_rules

# (model, ball, margins) -> a perturbation in the ball for each row; zeros for none.
Attack = Callable[[Any, Ball, OtherClass], Tensor]


class Context(NamedTuple):
    """What an attack may need besides its arguments. `own` is ours, for this model."""

    threat: Region
    seed: int
    export: Callable[[], nn.Module]
    own: Callable[..., Tensor]


NAMED_ATTACKS: dict[str, Callable[[Context], Attack]] = {
    "search": lambda c: partial(attack_blindly, None, c.seed),
    "auto": lambda c: partial(c.own, MarginAttack(), c.seed),
    "foolbox": lambda c: partial(foolbox_attack, None, c.threat.shared_bounds, c.seed),
}


def is_default(attack: Any) -> bool:
    """Whether this is our own attack, at any effort."""
    return isinstance(attack, MarginAttack) or (
        isinstance(attack, str) and attack == "auto"
    )


def is_search(attack: Any) -> bool:
    """Whether this attack only calls `predict`."""
    return isinstance(attack, str) and attack == "search"


def check_attack(attack: Any, norms: Iterable[str]) -> None:
    """Refuse a setting that could not run."""
    if is_default(attack) or (isinstance(attack, str) and attack in NAMED_ATTACKS):
        return
    if is_foolbox_attack(attack):
        for norm in norms:
            check_foolbox_attack(attack, norm)
    elif callable(attack) and not isinstance(attack, type):
        extras_of(attack)
    else:
        raise ValueError(
            f"attack must be one of {[*NAMED_ATTACKS]}, a MarginAttack, an instance of a "
            f"Foolbox attack or a function, got {attack!r}."
        )


def make_attack(attack: Any, context: Context) -> Attack:
    """Return the attack that a checked setting stands for."""
    made = _made(attack, context)
    if context.threat.rules is None:
        return made
    own = made if is_default(attack) else _made("auto", context)
    return partial(attack_under_rules, made, own)


def _made(attack: Any, context: Context) -> Attack:
    threat, seed, export, own = context
    if isinstance(attack, str):
        return NAMED_ATTACKS[attack](context)
    if isinstance(attack, MarginAttack):
        return partial(own, attack, seed)
    if is_foolbox_attack(attack):
        return partial(foolbox_attack, attack, threat.shared_bounds, seed)
    return partial(function_attack, attack, export(), threat, seed)
