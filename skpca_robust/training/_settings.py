"""Check the settings of a `RobustMLPClassifier`, and read those of its attack."""

from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from sklearn.utils import check_scalar

from ..attacks._frank_wolfe import FrankWolfe
from ..attacks._pgd import PGD
from ..attacks._search import Search, cross_entropy, divergence
from ..data._params import check_count, check_flag, check_size
from ..threat._ball import Ball
from ..threat._norms import BALLS
from ..threat._threat import budgets, changed_shorthand, same
from ._callbacks import check_callbacks, has_schedule
from ._updates import check_decay

_OPTIONS = {
    "attack": ("pgd", "fast", None),
    "monitor": ("loss", "accuracy"),
    "loss": ("cross_entropy", "trades"),
    "solver": ("adam", "muon"),
    "schedule": ("constant", "linear"),
}


# Those that mean nothing without an attack, and their defaults.
_OF_THE_ATTACK = {
    "threat": None,
    "norm": None,
    "attack": None,
    "attack_steps": 10,
    "attack_step_size": None,
    "loss": "cross_entropy",
    "trades_weight": 6.0,
    "warmup_epochs": 0,
    "proof_penalty": 0.0,
}


def attack_settings(mlp: Any) -> list[str]:
    """Return the settings of the attack that were given."""
    given = [k for k, v in _OF_THE_ATTACK.items() if not same(getattr(mlp, k), v)]
    return given + changed_shorthand(mlp)


def searches(mlp: Any, generator: torch.Generator) -> tuple[Search, PGD]:
    """Return the attack on training rows, and the one on validation rows."""
    loss = divergence if mlp.loss == "trades" else cross_entropy
    pgd = PGD(generator, mlp.attack_steps, _step_sizes(mlp))
    if mlp.attack == "fast":
        return FrankWolfe(loss=loss), pgd
    return replace(pgd, loss=loss), pgd


def _step_sizes(mlp: Any) -> dict[type[Ball], float]:
    """Return the length of a PGD step in each norm for which one is set."""
    if mlp.attack_step_size is None:
        return {}
    threat = mlp._threat()
    balls = [BALLS[norm] for norm, _ in budgets(threat.norm, threat.eps)]
    sizes = np.atleast_1d(mlp.attack_step_size).tolist()
    if len(sizes) != len(balls):
        raise ValueError(
            f"attack_step_size has length {len(sizes)}, but norm has length "
            f"{len(balls)}. Give one attack_step_size for each norm, or None."
        )
    for size in sizes:
        check_size(size, "attack_step_size")
    return dict(zip(balls, sizes, strict=True))


def check_settings(mlp: Any) -> None:
    """Refuse bad settings."""
    for size in mlp._hidden_sizes():
        check_count(size, "hidden_layer_sizes")
    for name in ("attack_steps", "batch_size"):
        check_count(getattr(mlp, name), name)
    check_count(mlp.bottleneck, "bottleneck", optional=True)
    check_count(mlp.warmup_epochs, "warmup_epochs", 0)
    check_flag(mlp.warm_start, "warm_start")
    if mlp.adversarial is not None:
        check_flag(mlp.adversarial, "adversarial")
    if not same(mlp.max_epochs, "auto"):
        check_count(mlp.max_epochs, "max_epochs")
    if not same(mlp.patience, "auto"):
        check_count(mlp.patience, "patience", optional=True)
    if not same(mlp.alpha, "auto"):
        check_size(mlp.alpha, "alpha", zero=True)
    for name in ("trades_weight", "weight_decay", "proof_penalty"):
        check_size(getattr(mlp, name), name, zero=True)
    check_size(mlp.learning_rate, "learning_rate")
    mlp._threat()
    _step_sizes(mlp)
    for name, options in _OPTIONS.items():
        if (value := getattr(mlp, name)) not in options:
            raise ValueError(f"{name} must be one of {options}, got {value!r}.")
    check_callbacks(mlp.callbacks)
    _check_combinations(mlp)
    if mlp.validation_size is not None:
        is_count = isinstance(mlp.validation_size, Integral)
        check_scalar(
            mlp.validation_size,
            "validation_size",
            Real,
            min_val=0,
            max_val=None if is_count else 1,
            include_boundaries="neither",
        )
    if mlp.module is not None and not callable(mlp.module):
        raise TypeError(
            f"module must be a torch module, or build one; got {mlp.module!r}."
        )
    if mlp.module is not None and mlp.bottleneck is not None:
        raise ValueError(
            "module replaces the MLP, bottleneck included. Set bottleneck=None, "
            "and put the layer in the module."
        )


def _check_combinations(mlp: Any) -> None:
    if mlp.threat is not None and not mlp._is_adversarial:
        raise ValueError(
            "adversarial=False contradicts the threat. Leave adversarial out to train "
            "against it, or set threat=None."
        )
    if not (mlp.augment is None or callable(mlp.augment)):
        raise TypeError(
            f"augment must be a function (rows, rng) -> rows, got {mlp.augment!r}."
        )
    if mlp.schedule != "constant" and has_schedule(mlp.callbacks):
        raise ValueError(
            "schedule and an LRScheduler callback both set the learning rate. Drop one."
        )
    check_decay(mlp.learning_rate, mlp.weight_decay)
    if mlp.module is not None and mlp.solver == "muon":
        raise ValueError("solver='muon' cannot train a module. Use solver='adam'.")
    conflicts = {
        "a module": mlp.module is not None,
        "several hidden layers": len(mlp._hidden_sizes()) > 1,
        "loss='trades'": mlp.loss == "trades",
    }
    for name, is_met in conflicts.items():
        if mlp.proof_penalty and is_met:
            raise ValueError(
                f"proof_penalty does not work with {name}. Use one hidden layer and "
                "the cross-entropy, or set proof_penalty=0."
            )
