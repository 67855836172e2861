"""Attack under linear rules: first as if there were none, which costs far less."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from ..graph._criterion import Criterion
from ..graph._local import LocalModel
from ..threat._ball import Ball
from ._best import Best


def attack_under_rules(
    first: Callable[..., Tensor],
    second: Callable[..., Tensor],
    model: Any,
    ball: Ball,
    criterion: Criterion,
) -> Tensor:
    """Repair the moves of `first`. Where that undoes a win, `second` follows the rules."""
    if not isinstance(model, LocalModel):
        return first(model, ball, criterion)
    free = first(model, ball.under(None), criterion).to(ball.low)
    u = free.clamp(ball.low, ball.high)
    is_broken = ((u - free).abs() > 1e-6 * (ball.high - ball.low)).any(dim=1)
    if ball.rules is not None:
        is_broken |= ball.rules.breaks(u)
    if not len(rows := is_broken.nonzero()[:, 0]):
        return u
    best = Best(model[rows], ball[rows], criterion[rows])
    u[rows] = best.ball.round(u[rows])
    before, after = (best.criterion(best.model.logits(v[rows])) for v in (free, u))
    if len(rows := rows[(before >= -best.clearance) & (after <= best.clearance)]):
        again = second(model[rows], ball[rows], criterion[rows]).to(u)
        u[rows] = again.where(again.any(dim=1, keepdim=True), u[rows])
    return u
