"""Run Foolbox's attacks."""

import os
import sys
import threading
import warnings
from dataclasses import replace
from importlib import import_module
from types import ModuleType
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn

from ..data._tensors import seeded_globally, to_tensor
from ..graph._criterion import OtherClass
from ..graph._local import LocalModel
from ..threat._ball import Ball
from ..threat._norms import BALLS

_STEPS = 100
_RESTARTS = 10
_IMPORTING = threading.Lock()


def import_foolbox() -> ModuleType:
    """Import Foolbox, which looks for git and uses deprecated parts of SciPy."""
    with _IMPORTING:
        if "foolbox" not in sys.modules:
            quiet = patch.dict(os.environ, GIT_PYTHON_REFRESH="quiet")
            with quiet, warnings.catch_warnings(action="ignore"):
                import_module("foolbox")
    return import_module("foolbox")


def is_foolbox_attack(attack: Any) -> bool:
    """Tell an instance of one of Foolbox's attacks, without loading Foolbox."""
    return any(kind.__module__.startswith("foolbox.") for kind in type(attack).__mro__)


def check_foolbox_attack(attack: Any, norm: str) -> None:
    """Require that a Foolbox attack searches in the norm that is being scored."""
    if attack.distance.p != BALLS[norm].order:
        raise ValueError(
            f"{type(attack).__name__} searches in L{attack.distance.p}, but norm is "
            f"{norm!r}, so the score would be overestimated. Use an attack of the "
            "same norm."
        )


class _Module(nn.Module):
    """Foolbox moves inputs within one range; the box here may differ by entry."""

    def __init__(self, model: LocalModel, inputs: Tensor, box: Ball | None) -> None:
        super().__init__()
        self.model = replace(model, origin=model.features(-inputs))
        self.limits = None if box is None else (box.low, box.high)

    def forward(self, inputs: Tensor) -> Tensor:
        if self.limits:
            inputs = inputs.clamp(*self.limits)
        return self.model.logits(inputs.float())


def foolbox_attack(
    attack: Any,
    bounds: tuple[float, float] | None,
    seed: int,
    model: LocalModel,
    ball: Ball,
    criterion: OtherClass,
) -> Tensor:
    """Return the perturbations that Foolbox ends on.

    `attack` is an instance, or None for the protocol of Al-Najjar and Megyeri. Where
    all columns share `bounds`, Foolbox moves the rows. Elsewhere it moves `u`, whose
    range is finite, as many of its attacks need.
    """
    foolbox = import_foolbox()
    restarts, radius, labels = 1, float(ball.radius[0]), criterion.labels
    if attack is None:
        name = {1: "L1PGD", 2: "L2PGD", torch.inf: "LinfPGD"}[ball.order]
        attack = getattr(foolbox.attacks, name)(rel_stepsize=2.5 / _STEPS, steps=_STEPS)
        restarts = _RESTARTS
    model, ball = model.to(torch.float32), ball.to(torch.float32)
    inputs, u = torch.zeros_like(ball.low), torch.zeros_like(ball.low)
    # Autograd cannot see into scikit-learn's steps.
    model = replace(model, paths=model.paths.linearised())
    if bounds and model.table is not None:
        values = to_tensor(model.table.numbers(), u.device)
        bounds = None if values.isnan().any() else bounds
        inputs = values.clamp(*bounds) if bounds else inputs
    else:
        bounds = None
    rows = torch.arange(len(labels), device=labels.device)
    with seeded_globally(seed, u.device), torch.enable_grad():
        for _ in range(restarts):
            module = _Module(model[rows], inputs[rows], None if bounds else ball[rows])
            wrapped = foolbox.PyTorchModel(
                module.eval(), bounds=bounds or (-radius, radius), device=u.device
            )
            _, moved, won = attack(wrapped, inputs[rows], labels[rows], epsilons=radius)
            # What fails on the lines may still succeed on the real steps.
            u[rows] = (moved.detach() - inputs[rows]).to(u)
            rows = rows[~won]
            if not len(rows):
                break
    return ball.round(u.clamp_(ball.low, ball.high))
