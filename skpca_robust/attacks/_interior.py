"""Search inside the ball, where a jump to its surface would step over a class."""

import torch
from torch import Tensor

from ._best import Best

_N_SAMPLES = 128
# At these steps, only so many of a round's best points go on.
_SURVIVORS = {0: 32, 4: 8, 9: 3}
_BLOCK_VALUES = 2**20
_DECAY = 0.85
_CYCLE = 20
_BLUR = 0.1


def search_outward(best: Best, steps: int) -> None:
    """Walk from each row whose tangent reaches a margin of 0 within the ball.

    Each step goes a little past where the tangent says that the margin is 0.
    """
    rows = best.is_unknown.nonzero()[:, 0]
    u = torch.zeros_like(best.u[rows])
    for _ in range(steps):
        if not len(rows):
            return
        model, criterion = best.model[rows], best.criterion[rows]
        values = model.head.forward(model.features(u))
        best.offer(rows, u, values[-1])
        gradient = model.to_input(model.head.gradient(values, criterion.gradient), u)
        move = best.ball[rows].linear_maximiser(gradient) - u
        wanted = 2 * best.clearance[rows] - criterion(values[-1])
        share = wanted / (gradient * move).sum(dim=1)
        keep = best.is_unknown[rows] & (share > 0) & (share < 0.9)
        rows, u = rows[keep], u.addcmul(move, 1.05 * share[:, None])[keep]


def search_from_samples(best: Best, steps: int, rounds: int, seed: int) -> None:
    """Sample each ball at all scales, and ascend from ever fewer of the samples."""
    rows, width = best.is_unknown.nonzero()[:, 0], best.u.shape[1]
    if not rounds or not len(rows):
        return
    # The same draws serve all rows, so no row depends on the others.
    generator = torch.Generator().manual_seed(seed)
    draws = zip(*(_draw(width, generator) for _ in range(rounds)), strict=True)
    directions, shares = (torch.cat(part).to(best.u) for part in draws)
    widest = max(width, *(part.shape[1] for part in best.clean))
    size = max(1, _BLOCK_VALUES // (len(shares) * widest))
    for block in rows.split(size * _N_SAMPLES // _SURVIVORS[0]):
        starts = (_sample(best, part, directions, shares) for part in block.split(size))
        _ascend(best, *map(torch.cat, zip(*starts, strict=True)), steps=steps)


def _draw(width: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Return directions, and the share of the way to go in each column."""
    directions, shares = torch.empty(2, _N_SAMPLES, width, dtype=torch.float32)
    directions.normal_(generator=generator)
    surface, ray, inside, near = shares.uniform_(generator=generator).view(4, -1, width)
    surface.fill_(1)
    ray.copy_(ray[:, :1].sqrt().expand_as(ray))
    inside.sqrt_()
    near.mul_(torch.logspace(0, -1.5, len(near), dtype=torch.float32)[:, None])
    return directions, shares


def _sample(
    best: Best, rows: Tensor, directions: Tensor, shares: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the best of every few samples: its row, itself, and how far out it is."""
    copies = rows.repeat_interleave(len(directions))
    ball, shares = best.ball[copies], shares.repeat(len(rows), 1)
    u = ball.round(ball.linear_maximiser(directions.repeat(len(rows), 1)) * shares)
    logits = best.model[copies].logits(u)
    best.offer(copies, u, logits)
    margin = best.criterion[copies](logits)
    winners = _leaders(margin, _N_SAMPLES // _SURVIVORS[0], 1)
    return copies[winners], u[winners], shares[winners].amax(dim=1, keepdim=True)


def _leaders(scores: Tensor, group: int, count: int) -> Tensor:
    """Return the positions of the `count` highest in each run of `group` scores."""
    leaders = scores.view(-1, group).topk(count).indices
    return (leaders + group * torch.arange(len(leaders)).to(leaders)[:, None]).flatten()


def _ascend(best: Best, rows: Tensor, u: Tensor, size: Tensor, *, steps: int) -> None:
    """Take ever shorter steps, measured against the set so that units do not matter.

    Half of the points step along the set's chord in the gradient's direction, which
    reaches faces exactly. Half step toward the linear maximiser, which needs no
    projection. Momentum and blurred activations lead along ridges, where a ReLU
    network's maxima often lie.
    """
    by_chords = (torch.arange(len(rows), device=u.device) % 2 == 0)[:, None]
    record, group = torch.full_like(size[:, 0], -torch.inf), _SURVIVORS[0]
    model, ball, momentum = best.model[rows], best.ball[rows], torch.zeros_like(u)
    for step in range(steps + 1):
        values = model.head.forward(model.features(u))
        best.offer(rows, u, values[-1])
        record = record.maximum(best.criterion[rows](values[-1]))
        keep = _leaders(record, group, group := _SURVIVORS.get(step, group))
        keep = keep[best.is_unknown[rows[keep]]]
        if step == steps or not len(keep):
            return
        if len(keep) < len(rows):
            model, ball = model[keep], ball[keep]
            state = rows, u, size, record, by_chords, momentum, *values
            rows, u, size, record, by_chords, momentum, *values = (
                v[keep] for v in state
            )
        decay = _DECAY ** (step % _CYCLE)
        gradient = model.head.gradient(
            values, best.criterion[rows].gradient, _BLUR * decay**2
        )
        momentum = model.to_input(gradient, u).add(momentum, alpha=0.5)
        corner, share = ball.linear_maximiser(momentum), size * decay
        along = u.addcmul(corner - ball.linear_maximiser(-momentum), share / 2)
        along = ball.project(along.clamp_(ball.low, ball.high))
        u = along.where(by_chords, u.lerp(corner, share * 0.8))
