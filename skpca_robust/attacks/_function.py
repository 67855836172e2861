"""Run an attack that the user brings, and hold it to the threat."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..data._tensors import seeded_globally, to_tensor
from ..graph._criterion import OtherClass
from ..graph._local import LocalModel
from ..threat._ball import Ball
from ..threat._box import Box
from ..threat._region import Region
from ..threat._threat import ORDERS

_EXTRAS = ("low", "high", "scale")
# What float32 arithmetic may overshoot by: in roundings of a value, and of the radius.
_VALUE_SLACK = 4 * float(np.finfo(np.float32).eps)
_RADIUS_SLACK = 1e-4


def extras_of(function: Callable[..., Any]) -> list[str]:
    """Check an attack's signature, and return the optional arguments that it takes."""
    signature = inspect.signature(function)

    def accepts(*names: str, bind: Any = signature.bind_partial) -> bool:
        try:
            bind(None, None, None, **dict.fromkeys(("norm", "eps", *names)))
        except TypeError:
            return False
        return True

    extras = [name for name in _EXTRAS if accepts(name)]
    if not accepts(*extras, bind=signature.bind):
        raise ValueError(
            "attack must be a function (module, X, y, *, norm, eps) -> X_adv, which may "
            f"also take low, high and scale. This one takes {signature}."
        )
    return extras


def function_attack(
    function: Callable[..., Any],
    module: nn.Module,
    threat: Region,
    seed: int,
    model: LocalModel,
    ball: Ball,
    criterion: OtherClass,
) -> Tensor:
    """Return the moves that `function` makes, with an overshoot by rounding clipped."""
    assert model.table is not None
    X = to_tensor(model.table.numbers(), ball.low.device)
    if X.isnan().any():
        raise ValueError(
            "An attack function gets the rows as tensors, and these have missing "
            "values. Impute them beforehand, or use attack='auto'."
        )
    norm = next(name for name, order in ORDERS.items() if order == ball.order)
    values = threat.numbers(model.table)
    threat = threat.at(model.table, values)
    limits = _limits(threat, X, np.isnan(values))
    options = {name: limits[name] for name in extras_of(function)}
    with seeded_globally(seed, X.device), torch.enable_grad():
        eps = float(ball.radius[0])
        moved = function(
            module, X.clone(), criterion.labels.clone(), norm=norm, eps=eps, **options
        )
    if getattr(moved, "shape", None) != X.shape:
        got = tuple(moved.shape) if hasattr(moved, "shape") else type(moved).__name__
        raise ValueError(
            f"The attack must return the rows, of shape {tuple(X.shape)}, but gave {got}."
        )
    moved = torch.as_tensor(moved, device=X.device).detach().double()
    if threat.rules is not None:
        # It was not told of them, so the caller repairs what breaks them.
        box = Box(replace(threat, rules=None), torch.float64, X.device)
        ball = box.ball(to_tensor(values, X.device, torch.float64), norm, ball.radius)
    return _checked(X.double(), moved, threat, ball)


def _limits(threat: Region, X: Tensor, is_missing: np.ndarray) -> dict[str, Tensor]:
    """Return a value for each column, or for each entry if the rows differ."""
    limits = np.zeros((3, *threat.scale.shape[:-1], X.shape[1]))
    limits[0], limits[1] = -np.inf, np.inf
    limits[..., threat.movable] = threat.low, threat.high, threat.scale
    low, high, scale = to_tensor(limits, X.device)
    if threat.direction.any() or is_missing.any():
        is_barred = np.zeros((2, *X.shape), bool)
        for side, way in enumerate((1, -1)):
            is_barred[side][:, threat.movable] = is_missing | (threat.direction == way)
        no_fall, no_rise = to_tensor(is_barred, X.device, torch.bool)
        low, high = X.where(no_fall, low), X.where(no_rise, high)
    return {"low": low, "high": high, "scale": scale}


def _checked(X: Tensor, moved: Tensor, threat: Region, ball: Ball) -> Tensor:
    def refuse(is_wrong: Tensor, positions: Any, fault: str) -> None:
        if is_wrong.any():
            column = positions[int(is_wrong.any(dim=0).nonzero()[0])]
            raise ValueError(
                f"The attack left the threat: in column {threat.columns.label(column)!r} "
                f"it {fault}. Have it take low, high and scale, and keep to them."
            )

    movable, everything = threat.movable.tolist(), range(X.shape[1])
    refuse(~moved.isfinite(), everything, "gave NaN or infinity")
    slack = _VALUE_SLACK * X.abs().maximum(moved.abs())
    is_changed = (moved - X).abs() > slack
    is_changed[:, movable] = False
    refuse(is_changed, everything, "changed a value that may not move")

    scale = X.new_tensor(threat.scale)
    u, slack = (moved - X)[:, movable] / scale, slack[:, movable] / scale
    length = ball.lengths((u.abs() - slack).clamp_min(0))
    if (length > ball.radius * (1 + _RADIUS_SLACK)).any():
        raise ValueError(
            f"The attack left the threat: it moved a row by {ball.lengths(u).max():.6g}, "
            f"but eps is {ball.radius.max():.6g}. A move counts as delta / scale."
        )
    slack = slack + _RADIUS_SLACK * (ball.high - ball.low)
    inside = u.clamp(ball.low, ball.high)
    is_whole = X.new_tensor(threat.is_integer) > 0
    whole = ((u * scale).round() / scale).where(is_whole, u)
    refuse((whole - u).abs() > slack, movable, "moved by a fraction of a whole step")
    refuse((inside - u).abs() > slack, movable, "broke a bound or a direction")
    return inside
