"""The default attack: Frank-Wolfe on the margin of each rival class."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._geometry._ball import Ball
from .._model._heads import DenseHead, Objective
from .._model._local import LocalModel
from .._utils._params import check_count
from ._best import Findings


class _Pacing(NamedTuple):
    """When to give up on a rival, by the share of its gap that has been closed.

    These are fixed thresholds, never rankings of rows, so that more steps or
    restarts can only add to the rows that are broken.
    """

    by_step: Mapping[int, float]
    by_restart: Sequence[float]
    climbs_per_restart: int


# Early progress predicts the outcome well on a dense ReLU network. It does not
# where units saturate or pool, so every other model gets more patience.
_BRISK = _Pacing(
    {1: 0.35, 2: 0.55, 3: 0.65, 4: 0.75, 7: 0.88, 10: 0.95, 15: 0.98},
    (0.75, 0.85, 0.93),
    1,
)
_PATIENT = _Pacing({2: 0.1, 4: 0.4, 7: 0.65, 10: 0.8, 15: 0.9}, (0.2, 0.4, 0.6, 0.8), 4)

# In L1 above all, the best attack often switches on units that have no gradient at
# the clean row. Two things find them: blurred activations, which sharpen step by
# step, and (on restarts) gradients taken this many times further out.
_BLUR = (1.0, 0.6, 0.3, 0.3, 0.15, 0.15, 0.07)
_OVERSHOOT = {1: 3.0, 2: 2.0, 3: 1.5}


@dataclass(frozen=True)
class MarginAttack:
    """The effort of the default attack, for use as ``RobustnessScorer(attack=...)``.

    For each rival class, likeliest first, the attack raises the rival's logit
    above the label's by Frank-Wolfe steps, each toward the best point of the ball
    within the bounds. Rivals that make little progress are dropped early, and
    those that come close are tried again. With the same seed, more effort only
    adds to the broken rows. Linear models are solved exactly, whatever is set here.

    Parameters
    ----------
    steps : int, default=20
        The most steps in one climb.
    restarts : int, default=3
        The most further climbs for a rival that came close. Models other than
        dense ReLU networks, which are harder to search, get four times as many.
    max_rivals : int, default=9
        How many of the likeliest rival classes to try. This caps the cost where
        there are many classes.

    Examples
    --------
    >>> from skpca_robust import MarginAttack, RobustnessScorer
    >>> thorough = RobustnessScorer(attack=MarginAttack(steps=50, restarts=20))
    >>> thorough.attack
    MarginAttack(steps=50, restarts=20, max_rivals=9)
    """

    steps: int = 20
    restarts: int = 3
    max_rivals: int = 9

    def __post_init__(self) -> None:
        check_count(self.steps, "steps")
        check_count(self.restarts, "restarts", 0)
        check_count(self.max_rivals, "max_rivals")


def margin_attack(
    effort: MarginAttack, surface: LocalModel, ball: Ball, labels: Tensor, seed: int
) -> Tensor:
    """Return a perturbation that changes the class, for each row where one is found."""
    is_relu = isinstance(surface.head, DenseHead) and surface.head.activation == "relu"
    pacing = _BRISK if is_relu else _PATIENT
    search = _Search(surface, ball, labels, effort.max_rivals, pacing.by_step)
    # Screening first lets the few long climbs share batches.
    search.climb_all(0, 1, _BLUR, {})
    search.climb_all(pacing.by_step.get(1, 0), effort.steps, _BLUR, {})
    generator = torch.Generator().manual_seed(seed)
    for restart in range(effort.restarts * pacing.climbs_per_restart):
        # One random direction serves all rows, so no row depends on the others.
        push = torch.randn(1, surface.origin.shape[1], generator=generator)
        search.climb_all(
            pacing.by_restart[min(restart, len(pacing.by_restart) - 1)],
            effort.steps,
            _BLUR if restart % 2 else (),
            _OVERSHOOT if restart % 4 < 2 else {},
            push.to(surface.origin) if restart else None,
        )
    return search.findings.u


class _Search:
    """The state that all climbs on a batch of rows share."""

    def __init__(
        self,
        surface: LocalModel,
        ball: Ball,
        labels: Tensor,
        max_rivals: int,
        pace: Mapping[int, float],
    ) -> None:
        self.pace = pace
        self.surface, self.ball, self.labels = surface, ball, labels
        self.clean = surface.head.trace(surface.origin)
        logits = self.clean[-1]
        others = logits.scatter(1, labels[:, None], -torch.inf)
        self.rivals = others.topk(min(max_rivals, logits.shape[1] - 1)).indices
        self.progress = torch.zeros_like(self.rivals, dtype=logits.dtype)
        self.findings = Findings(logits, ball.low)

    def climb_all(self, bar: float, *style: Any) -> None:
        """Climb from each row toward each rival whose progress reaches `bar`."""
        for pairs in (self.progress >= bar).T.nonzero().split(len(self.labels)):
            ranks, rows = pairs[self.findings.is_open[pairs[:, 1]]].T
            if len(rows):
                self._climb(rows, ranks, *style)

    def _climb(
        self,
        rows: Tensor,
        ranks: Tensor,
        steps: int,
        blur: Sequence[float],
        overshoot: Mapping[int, float],
        push: Tensor | None = None,
    ) -> None:
        surface, ball, head = self.surface[rows], self.ball[rows], self.surface.head
        trace = [values.index_select(0, rows) for values in self.clean]
        contrast = torch.zeros_like(trace[-1]).scatter_(
            1, self.labels[rows, None], -1.0
        )
        contrast.scatter_(1, self.rivals[rows, ranks, None], 1.0)
        gap = -(trace[-1] * contrast).sum(dim=1).clamp_max(-1e-30)
        progress = torch.zeros_like(gap)
        if push is not None:
            u = ball.linear_maximiser(surface.to_input(push).expand_as(ball.low))
            trace = [surface.features(u)]

        for step in range(steps):
            if step in overshoot:
                trace = [surface.origin.lerp(trace[0], overshoot[step])]
            slope = head.gradient(
                trace, _constant(contrast), blur[step] if step < len(blur) else 0
            )
            slope = slope / slope.abs().amax(dim=1, keepdim=True).clamp_min(1e-37)
            corner = ball.linear_maximiser(surface.to_input(slope))
            u = corner if step < 2 else u.lerp_(corner, 3 / (step + 2))
            trace = head.trace(surface.features(u))

            self.findings.offer(rows, u, trace[-1], self.labels[rows])
            progress = progress.maximum(1 + (trace[-1] * contrast).sum(dim=1) / gap)
            self.progress[rows, ranks] = self.progress[rows, ranks].maximum(progress)
            pace = self.pace.get(step + 1 - (push is not None), 0)
            keep = (self.findings.is_open[rows] & (progress >= pace)).nonzero()[:, 0]
            if not len(keep) or step + 1 == steps:
                break
            if len(keep) < len(rows):
                surface, ball = surface[keep], ball[keep]
                rows, ranks, contrast, gap, progress, u, *trace = (
                    values.index_select(0, keep)
                    for values in (rows, ranks, contrast, gap, progress, u, *trace)
                )


def _constant(slope: Tensor) -> Objective:
    return lambda logits: slope
