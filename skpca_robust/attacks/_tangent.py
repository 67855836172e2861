"""Test how well the gradient at a row predicts its margin across the ball."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..graph._heads import ModuleHead
from ._best import Best

# The far look goes where the tangent has made up this share of the deficit, and at
# least this many times as far as the ball's surface.
_FAR_SHARE = 0.5
_FAR = (2.0, 1e3)
# A tangent sees only the units that are on. With less than this share of a layer, it can
# hold all along its own line, and miss the units that another line would switch on.
_FEW_ON = 0.15
_SHORT = 0.01


class Tangents(NamedTuple):
    """For each row, by how much its tangents were wrong.

    `error` is a share of the deficit, and `misfit` a share of the progress made;
    it is infinite where they cannot be vouched for. `is_blind` marks a gradient that is
    0, or that lowers the margin.
    """

    error: Tensor
    misfit: Tensor
    is_blind: Tensor


def check_tangents(best: Best) -> Tangents:
    """Jump twice to the point that the gradient favours, and then look further out.

    It does the same at any effort, so the rows that it marks do not depend on that.
    """
    model, ball, criterion, deficit = (
        best.model,
        best.ball,
        best.criterion,
        best.deficit,
    )
    rows = torch.arange(len(deficit), device=deficit.device)
    values, u = best.clean, torch.zeros_like(ball.low)
    progress, error = torch.zeros_like(deficit), torch.zeros_like(deficit)
    is_blind = torch.ones_like(deficit, dtype=torch.bool)
    is_wrong = torch.zeros_like(is_blind)
    for jump in range(2):
        gradient = model.head.gradient(values, criterion.gradient)
        is_blind &= ~(gradient.abs().amax(dim=1) > 0)
        gradient = model.to_input(gradient, u)
        start, u = u, ball.linear_maximiser(gradient)
        if not jump and isinstance(model.head, ModuleHead):
            # A module's own backward pass may be anything, so try a short way along it.
            near = criterion(model.logits(_SHORT * u)) + deficit
            is_wrong = ~(near / (_SHORT * (gradient * u).sum(dim=1)) > 0.1)
        promise = (gradient * (u - start)).sum(dim=1) / deficit
        values = model.head.forward(model.features(u))
        best.offer(rows, u, values[-1])
        before, progress = progress, 1 + criterion(values[-1]) / deficit
        error = error.maximum((progress - before - promise).abs())
        # On a plane, the first jump would have left nothing to gain.
        error = error.maximum(promise) if jump else error

    # A plateau is as straight as a slope, but it ends in a cliff. Going on in the
    # features, past the bounds, shows that without any gradient.
    far = (_FAR_SHARE / progress).clamp(*_FAR)
    logits = model.head.forward(model.origin.lerp(values[0], far[:, None]))[-1]
    curvature = ((1 + criterion(logits) / deficit) / far - progress).abs()
    is_seen = model.head.share_on(best.clean) >= _FEW_ON
    misfit = error.maximum(curvature) / progress
    misfit = misfit.where(is_seen & (progress > 0), torch.inf)
    return Tangents(error, misfit, is_blind | is_wrong)
