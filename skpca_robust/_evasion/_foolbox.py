"""Run Foolbox's attacks on a surface."""

import os
import warnings
from dataclasses import replace
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from .._geometry._ball import Ball
from .._geometry._device import seeded_globally
from .._geometry._norms import BALLS
from .._model._local import LocalModel

_STEPS = 100
_RESTARTS = 10


def import_foolbox() -> ModuleType:
    """Import Foolbox, which looks for git and uses deprecated parts of SciPy."""
    os.environ.setdefault("GIT_PYTHON_REFRESH", "quiet")
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        import foolbox
    return foolbox


def check_foolbox_attack(attack: Any, norm: str) -> None:
    """Require a Foolbox attack that searches in the norm that is being scored."""
    if isinstance(attack, str) or not isinstance(attack, import_foolbox().Attack):
        raise ValueError(
            "attack must be 'auto', 'foolbox', a MarginAttack or an instance of a "
            f"Foolbox attack, got {attack!r}."
        )
    if attack.distance.p != BALLS[norm].order:
        raise ValueError(
            f"{type(attack).__name__} searches in L{attack.distance.p}, but norm is "
            f"{norm!r}, so the score would flatter. Use an attack of the same norm."
        )


class _Model(nn.Module):
    """Foolbox moves inputs within one range; the box here may differ by feature."""

    def __init__(self, surface: LocalModel, inputs: Tensor, box: Ball | None) -> None:
        super().__init__()
        self.surface = replace(surface, origin=surface.features(-inputs))
        self.limits = None if box is None else (inputs + box.low, inputs + box.high)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.surface.logits(
            inputs.clamp(*self.limits) if self.limits else inputs
        )


def foolbox_attack(
    attack: Any,
    surface: LocalModel,
    ball: Ball,
    labels: Tensor,
    seed: int,
    inputs: Tensor,
    bounds: tuple[float, float] | None,
) -> Tensor:
    """Return the perturbations with which Foolbox succeeds.

    `attack` is an instance, or "foolbox" for the paper's protocol. `bounds` is the
    range that all features share, if there is one.
    """
    foolbox = import_foolbox()
    restarts = 1
    if attack == "foolbox":
        name = {1: "L1PGD", 2: "L2PGD", torch.inf: "LinfPGD"}[ball.order]
        attack = getattr(foolbox.attacks, name)(rel_stepsize=2.5 / _STEPS, steps=_STEPS)
        restarts = _RESTARTS
    inputs = inputs.clamp(*bounds) if bounds else inputs
    u = torch.zeros_like(inputs)
    rows = torch.arange(len(labels), device=labels.device)
    with seeded_globally(seed, inputs.device), torch.enable_grad():
        for _ in range(restarts):
            model = foolbox.PyTorchModel(
                _Model(
                    surface[rows], inputs[rows], None if bounds else ball[rows]
                ).eval(),
                bounds=bounds or (-torch.inf, torch.inf),
                device=inputs.device,
            )
            _, moved, won = attack(
                model, inputs[rows], labels[rows], epsilons=float(ball.radius[0])
            )
            u[rows[won]] = (moved.detach() - inputs[rows])[won]
            rows = rows[~won]
            if not len(rows):
                break
    return u.clamp_(ball.low, ball.high)
