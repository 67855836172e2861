"""With `predict` alone: find another class beyond the ball, and follow it inward.

A region too small to be sampled within the ball is often the tip of a large one outside.
Lengths are in radii.
"""

import numpy as np
import torch
from torch import Tensor

from ..graph._predictor import LocalPredictor
from ..threat._ball import Ball

_REACH = 1.15, 1.4, 2.0
N_WALKERS, _N_CHILDREN = 8, 16
# A walker is given up unless it has come this near, by each quarter of its steps.
_PACE = 2.0, 1.6, 1.3, 1.15
# The chances that a changed column is reset, shrunk or pushed.
_CHANCES = 0.15, 0.45, 0.4
_INSIDE = 1 + 1e-12


def walk_inward(
    model: LocalPredictor,
    ball: Ball,
    starts: Tensor,
    n_points: int,
    rng: np.random.Generator,
) -> tuple[Tensor, Tensor]:
    """Return a move in each ball, or 0, and the least length at which the class changed.

    `starts` has shape (n_rows, n_starts, n_columns), and is spread over the ball. About
    `n_points` more are tried for each row.
    """
    n_rows, n_starts, width = starts.shape
    everyone = torch.arange(n_rows * N_WALKERS, device=starts.device)
    rows, slots = everyone // N_WALKERS, everyone % N_WALKERS
    # Each walker starts from the nearest of its own share, so that they differ.
    tries = starts * starts.new_tensor(np.resize(_REACH, n_starts))[:, None]
    tries = tries.view(len(everyone), -1, width)
    u, length = _nearest_flip(model, ball, rows, tries, tries.new_tensor(max(_REACH)))
    n_steps = n_points // (N_WALKERS * _N_CHILDREN)
    for step in range(n_steps):
        is_unknown = length.view(n_rows, -1).amin(dim=1) > _INSIDE
        is_near = length <= _PACE[len(_PACE) * step // n_steps] * _INSIDE
        if not len(live := everyone[is_unknown[rows] & is_near]):
            break
        gain, push, share = (
            u.new_tensor(part)[slots[live]] for part in _changes(rng, width)
        )
        tries = u[live, None] * gain + push * ball.radius[rows[live], None]
        most = 1 + (length[live, None, None] - 1) * share
        child, shorter = _nearest_flip(model, ball, rows[live], tries, most)
        is_better = shorter <= length[live]
        u[live[is_better]] = child[is_better]
        length[live[is_better]] = shorter[is_better]
    length, best = length.view(n_rows, -1).min(dim=1)
    return u[everyone[::N_WALKERS] + best] * (length <= _INSIDE)[:, None], length


def _changes(rng: np.random.Generator, width: int) -> tuple[np.ndarray, ...]:
    """Draw changes to a few columns of each child, and the share of the excess to keep."""
    children = N_WALKERS, _N_CHILDREN, 1
    shape = N_WALKERS, _N_CHILDREN, width
    is_changed = rng.random(shape) < rng.uniform(min(1 / width, 0.7), 0.7, children)
    kind = rng.choice(len(_CHANCES), shape, p=_CHANCES)
    reset, shrink, push = (is_changed & (kind == k) for k in range(3))
    size = 10 ** rng.uniform(-1.5, 0, children)
    gain = ~reset * (1 - shrink * size * rng.random(shape))
    share = rng.uniform(-0.2, 1.6, children).clip(0, 1)
    return gain, push * size * rng.normal(size=shape), share


def _nearest_flip(
    model: LocalPredictor, ball: Ball, rows: Tensor, tries: Tensor, most: Tensor
) -> tuple[Tensor, Tensor]:
    """Hold each walker's tries to `most`; return its shortest flip, and its length."""
    copies, predictor = rows.repeat_interleave(tries.shape[1]), model.predictor
    radius = ball.radius[copies] * most.expand_as(tries[..., :1]).reshape(-1, 1)
    wider = predictor.box(model.batch)[copies].ball(
        predictor.tensor(model.batch.X)[copies], model.norm, radius
    )
    u = wider.shrink(tries.flatten(0, 1).clamp(wider.low, wider.high))
    if wider.step is not None:
        steps = (u / wider.step + 1e-6 * u.sign()).trunc() * wider.step
        u = steps.where(wider.step > 0, u)
    length = (wider.lengths(u) / ball.radius[copies])[:, 0]
    length = length.where(model[copies].flips(u, radius), torch.inf)
    length, best = length.view(len(rows), -1).min(dim=1)
    return u.view(tries.shape)[torch.arange(len(rows)), best], length
