"""The last resort: long jumps from many starts, where the gradient is a poor guide.

On a plateau, progress says nothing of how near the cliff is, and careful steps settle
on the nearest bump. So these ascents are not paced by early progress, keep no target,
and jump across the ball before they settle.
"""

from itertools import count
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from ._best import Best
from ._extremes import levelled
from ._tangent import Tangents


class _Style(NamedTuple):
    """One kind of ascent. `blur` and `overshoot` fade, step by step."""

    start: Literal["features", "logits", "downhill"]
    blur: float
    overshoot: float
    n_jumps: int


# No one style suits all networks: a blur finds units that are off or saturated, but it
# also hides the few that matter.
_STYLES = (
    _Style("features", 0.2, 2, 8),
    _Style("downhill", 0.2, 0, 5),
    _Style("features", 0.1, 2, 5),
    _Style("features", 0.05, 2, 2),
    _Style("logits", 0.1, 0, 2),
    _Style("features", 0.4, 4, 8),
    _Style("logits", 0, 2, 2),
    _Style("logits", 0.4, 0, 5),
    _Style("features", 0, 1, 8),
    _Style("logits", 0.2, 2, 8),
)
_BLUR_FADE, _OVERSHOOT_FADE, _N_OVERSHOOTS = 0.85, 0.6, 7
# The misfit that earns a row each round.
_BARS = (0.25, 0.4, 0.6)
# An ascent ends if it lags at these steps, or if a step changes this little.
_PACE = {10: 0.6, 14: 0.9}
_STALL = 0.02
# Any search wins a row late now and then, so going on takes this many, and this share.
_MANY_ROWS, _MANY_SHARE, _LAST_ROUNDS = 3, 0.01, 3


def roam(best: Best, tangents: Tangents, steps: int, rounds: int, seed: int) -> None:
    """Ascend from rows that misfit: in so many `rounds`, and on while many fall."""
    generator, n_closed = torch.Generator().manual_seed(seed), list[int]()
    many = max(_MANY_ROWS, _MANY_SHARE * len(best.u))
    for turn in count():
        if turn >= rounds and sum(n_closed[-_LAST_ROUNDS:]) < many:
            break
        is_sure = tangents.misfit < _BARS[min(turn, len(_BARS) - 1)]
        if not turn:
            # A small misfit is enough to matter, at a row that has nearly fallen.
            is_sure &= best.progress + 2 * tangents.error < 1
        rows = (best.is_unknown & ~is_sure).nonzero()[:, 0]
        if not len(rows):
            break
        style = _STYLES[turn % len(_STYLES)]
        _ascend(best, rows, _start(best, rows, style, generator), style, steps)
        n_closed.append(int((~best.is_unknown[rows]).sum()))


def _start(
    best: Best, rows: Tensor, style: _Style, generator: torch.Generator
) -> Tensor:
    """Return a point on the surface of each ball."""

    def noise(like: Tensor) -> Tensor:
        # One draw serves all rows, so no row depends on the others.
        draw = torch.randn(like.shape[1], generator=generator, dtype=torch.float32)
        return draw.to(like).repeat(len(like), 1)

    model, values = best.model[rows], [part[rows] for part in best.clean]
    if style.start == "features":
        push = noise(model.origin)
    elif style.start == "logits":
        push = model.head.gradient(values, noise, blur=0.3)
    else:
        # A plateau may slope away from its cliff.
        push = -model.head.gradient(values, best.criterion[rows].gradient)
    return best.ball[rows].linear_maximiser(model.to_input(push))


def _ascend(best: Best, rows: Tensor, u: Tensor, style: _Style, steps: int) -> None:
    model, ball, criterion = best.model[rows], best.ball[rows], best.criterion[rows]
    record = progress = torch.full_like(best.deficit[rows], -torch.inf)
    for step in range(steps + 1):
        values = model.head.forward(model.features(u))
        best.offer(rows, u, values[-1])
        before, progress = progress, 1 + criterion(values[-1]) / best.deficit[rows]
        record = record.maximum(progress)
        is_kept = best.is_unknown[rows] & (record >= _PACE.get(step, -torch.inf))
        if step > 2:
            scale = progress.minimum(1 - progress)
            is_kept &= (progress - before).abs() >= _STALL * scale
        keep = is_kept.nonzero()[:, 0]
        if step == steps or not len(keep):
            return
        if len(keep) < len(rows):
            model, ball, criterion = model[keep], ball[keep], criterion[keep]
            rows, u, record, progress, *values = (
                part.index_select(0, keep)
                for part in (rows, u, record, progress, *values)
            )
        if style.overshoot and step < _N_OVERSHOOTS:
            reach = 1 + style.overshoot * _OVERSHOOT_FADE**step
            values = [model.origin.lerp(values[0], reach)]
        blur = style.blur * _BLUR_FADE**step
        gradient = model.head.gradient(values, criterion.gradient, blur)
        corner = ball.linear_maximiser(model.to_input(levelled(gradient), u))
        settling = step - style.n_jumps
        u = corner if settling < 0 else u.lerp_(corner, 2 / (settling + 3))
