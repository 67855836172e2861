"""Probabilities in torch: their own values, with slopes that lead off a plateau.

Each function takes and gives a column for each class.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

Function = Callable[[Tensor], Tensor]

# So much of a smooth stand-in is added to a value, that no two points tie.
_TILT = 1e-9
# The weight of its slope beside a true one, which vanishes where a model is sure.
_GUIDE = 0.5


def softmax(scores: Tensor) -> Tensor:
    """Return the probabilities of these logits."""
    smooth = (scores - scores.mean(dim=1, keepdim=True)).asinh().softmax(dim=1)
    return _guided(scores.softmax(dim=1), smooth, _GUIDE)


def one_against_rest(scores: Tensor) -> Tensor:
    """Return a sigmoid of each score, as its share of their sum."""
    return softmax(torch.nn.functional.logsigmoid(scores))


def calibration(fold: Any, are_probabilities: bool) -> Function:
    """Return what a fold of CalibratedClassifierCV makes of its model's answers.

    With two classes, a `decision_function` is the second column less the first.
    """
    is_binary = len(fold.estimator.classes_) == 2
    if fold.method == "temperature":
        beta = float(fold.calibrators[0].beta_)
        if are_probabilities:
            return lambda shares: softmax(beta * (shares + 1e-12).log())
        # It takes a margin m for the logits -m and m.
        return lambda scores: softmax(beta * (1 + is_binary) * scores)
    curves = (_sigmoids if fold.method == "sigmoid" else _isotonic)(fold.calibrators)
    if not is_binary:
        return curves
    return lambda scores: curves(scores[:, 1:] if are_probabilities else scores.diff())


def _guided(exact: Tensor, smooth: Tensor, weight: float) -> Tensor:
    return exact + _TILT * smooth + weight * (smooth - smooth.detach())


def _sigmoids(calibrators: list[Any]) -> Function:
    lines = torch.tensor(np.array([[part.a_, part.b_] for part in calibrators]).T)

    def function(scores: Tensor) -> Tensor:
        slopes, shifts = lines.to(scores)
        logits = -(slopes * scores + shifts)
        if len(calibrators) == 1:
            return softmax(torch.cat([0 * logits, logits], dim=1))
        return one_against_rest(logits)

    return function


def _isotonic(calibrators: list[Any]) -> Function:
    """Take the slopes from curves in which each rise is smeared far and wide."""
    size = max(len(part.X_thresholds_) for part in calibrators)
    points = [[part.X_thresholds_, part.y_thresholds_] for part in calibrators]
    padded = [np.pad(p, [(0, 0), (0, size - len(p[0]))], "edge") for p in points]
    table = torch.tensor(np.stack(padded, axis=1), dtype=torch.float64)

    def function(scores: Tensor) -> Tensor:
        knots, levels = table.to(scores)
        past = scores[..., None] - knots[:, :-1]
        runs, blur = knots.diff(), (knots[:, -1:] - knots[:, :1]) / 16
        ramps = (past.detach() / runs.where(runs > 0, 1)).clamp(0, 1)
        smeared = 0.5 + ((past - runs / 2) / blur.where(blur > 0, 1)).atan() / torch.pi
        exact, smooth = (
            _shares(levels[:, 0] + (passed * levels.diff()).sum(dim=2))
            for passed in (ramps, smeared)
        )
        return _guided(exact, smooth, 1)

    return function


def _shares(values: Tensor) -> Tensor:
    if values.shape[1] == 1:
        return torch.cat([1 - values, values], dim=1).clamp_min(0)
    # Where all are 0, the classes share alike.
    values = values + (values.sum(dim=1, keepdim=True) == 0)
    return values / values.sum(dim=1, keepdim=True)
