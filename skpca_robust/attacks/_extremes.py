"""Frank-Wolfe steps among the ball's extreme points, for each target."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..graph._heads import Objective
from ._best import Best


class Pacing(NamedTuple):
    """When to give up on a target, by the share of its deficit that is made up.

    These are fixed thresholds, never rankings of rows, so that more steps or
    restarts can only add to the adversarial examples.
    """

    by_step: Mapping[int, float]
    by_restart: Sequence[float]
    ascents_per_restart: int


# Early progress predicts the outcome well on a dense ReLU network with hundreds of
# columns, if its tangents hold; `roam` takes up the rows where they do not. It predicts
# less with fewer columns, or where units saturate or pool.
MANY_COLUMNS = 256
BRISK = Pacing(
    {1: 0.35, 2: 0.55, 3: 0.65, 4: 0.75, 7: 0.88, 10: 0.95, 15: 0.98},
    (0.75, 0.85, 0.93),
    1,
)
PATIENT = Pacing({2: 0.1, 4: 0.4, 7: 0.65, 10: 0.8, 15: 0.9}, (0.2, 0.4, 0.6, 0.8), 4)

# In L1 above all, the best attack often switches on units that have no gradient at
# the clean row. Two things find them: blurred activations, which sharpen step by
# step, and (on restarts) gradients taken this many times further out.
_BLUR = (1.0, 0.6, 0.3, 0.3, 0.15, 0.15, 0.07)
_OVERSHOOT = {1: 3.0, 2: 2.0, 3: 1.5}


def search_extremes(
    best: Best, steps: int, restarts: int, n_targets: int, pacing: Pacing, seed: int
) -> None:
    """Raise each target's margin to 0, and drop those that lag."""
    origin = best.model.origin
    search = _Search(best, n_targets, pacing.by_step)
    # Screening first lets the few long ascents share batches.
    search.ascend_all(0, 1, _BLUR, {})
    search.ascend_all(pacing.by_step.get(1, 0), steps, _BLUR, {})
    generator = torch.Generator().manual_seed(seed)
    for restart in range(restarts * pacing.ascents_per_restart):
        # One random direction serves all rows, so no row depends on the others.
        push = torch.randn(1, origin.shape[1], generator=generator, dtype=torch.float32)
        search.ascend_all(
            pacing.by_restart[min(restart, len(pacing.by_restart) - 1)],
            steps,
            _BLUR if restart % 2 else (),
            _OVERSHOOT if restart % 4 < 2 else {},
            push.to(origin) if restart else None,
        )


class _Search:
    """The state that all ascents on a batch of rows share."""

    def __init__(self, best: Best, n_targets: int, pace: Mapping[int, float]) -> None:
        self.best, self.pace = best, pace
        outputs = best.clean[-1]
        n_targets = min(n_targets, best.criterion.n_targets(outputs.shape[1]))
        self.targets = best.criterion.each(outputs).topk(n_targets).indices
        self.progress = torch.zeros_like(self.targets, dtype=outputs.dtype)

    def ascend_all(self, bar: float, *style: Any) -> None:
        """Ascend from each row toward each target whose progress reaches `bar`."""
        is_due = (self.progress >= bar) & self.best.is_unknown[:, None]
        for pairs in is_due.T.nonzero().split(len(is_due)):
            ranks, rows = pairs[self.best.is_unknown[pairs[:, 1]]].T
            if len(rows):
                self._ascend(rows, ranks, *style)

    def _ascend(
        self,
        rows: Tensor,
        ranks: Tensor,
        steps: int,
        blur: Sequence[float],
        overshoot: Mapping[int, float],
        push: Tensor | None = None,
    ) -> None:
        model, ball = self.best.model[rows], self.best.ball[rows]
        head, u = model.head, None
        values = [part.index_select(0, rows) for part in self.best.clean]
        contrast, offset = self.best.criterion[rows].function(
            values[-1], self.targets[rows, ranks]
        )
        deficit = -((values[-1] * contrast).sum(dim=1) + offset).clamp_max(-1e-30)
        progress = torch.zeros_like(deficit)
        pairs = rows * self.targets.shape[1] + ranks
        if push is not None:
            u = ball.linear_maximiser(model.to_input(push).expand_as(ball.low))
            values = [model.features(u)]

        for step in range(steps):
            if step in overshoot:
                values = [model.origin.lerp(values[0], overshoot[step])]
            gradient = head.gradient(
                values, _constant(contrast), blur[step] if step < len(blur) else 0
            )
            corner = ball.linear_maximiser(model.to_input(levelled(gradient), u))
            u = corner if u is None or step < 2 else u.lerp_(corner, 3 / (step + 2))
            values = head.forward(model.features(u))

            self.best.offer(rows, u, values[-1])
            margin = (values[-1] * contrast).sum(dim=1) + offset
            progress = progress.maximum(1 + margin / deficit)
            self.progress.view(-1).scatter_reduce_(0, pairs, progress, "amax")
            pace = self.pace.get(step + 1 - (push is not None), 0)
            is_unknown = self.best.is_unknown.index_select(0, rows)
            keep = (is_unknown & (progress >= pace)).nonzero()[:, 0]
            if not len(keep) or step + 1 == steps:
                break
            if len(keep) < len(rows):
                model, ball = model[keep], ball[keep]
                state = rows, pairs, contrast, offset, deficit, progress, u, *values
                rows, pairs, contrast, offset, deficit, progress, u, *values = (
                    part.index_select(0, keep) for part in state
                )


def levelled(gradient: Tensor) -> Tensor:
    """Scale each row's largest entry to 1, so that a faint gradient cannot underflow."""
    return gradient / gradient.abs().amax(1, keepdim=True).clamp_min_(1e-37)


def _constant(gradient: Tensor) -> Objective:
    return lambda logits: gradient
