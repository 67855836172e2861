"""Search inside the ball, where a jump to its surface would step over a class."""

import torch
from torch import Tensor

from .._model._heads import Objective
from ._best import Best, margins

_N_STARTS = 4
_SAMPLES_PER_START = 32
_BLOCK_VALUES = 2**20
_DECAY = 0.85
_CYCLE = 20


def search_outward(best: Best, steps: int) -> None:
    """Walk from each row whose tangent meets another class within the ball.

    Each step goes a little past where the tangent says that the margin is 0.
    """
    rows = best.is_open.nonzero()[:, 0]
    u = torch.zeros_like(best.u[rows])
    for _ in range(steps):
        if not len(rows):
            return
        model, labels = best.model[rows], best.labels[rows]
        trace = model.head.trace(model.features(u))
        best.offer(rows, u, trace[-1])
        gradient = model.to_input(model.head.gradient(trace, _margin(labels)), u)
        move = best.ball[rows].linear_maximiser(gradient) - u
        wanted = 2 * best.clearance[rows] - margins(trace[-1], labels)
        share = wanted / (gradient * move).sum(dim=1)
        keep = best.is_open[rows] & (share > 0) & (share < 0.9)
        rows, u = rows[keep], u.addcmul(move, 1.05 * share[:, None])[keep]


def search_from_samples(best: Best, steps: int, rounds: int, seed: int) -> None:
    """Sample each ball at all scales, and ascend from the best samples."""
    generator = torch.Generator().manual_seed(seed)
    count, width = _N_STARTS * _SAMPLES_PER_START, best.u.shape[1]
    widest = max(width, *(values.shape[1] for values in best.clean))
    for round_ in range(rounds):
        # The same draws serve all rows, so no row depends on the others.
        draws = [draw.to(best.u) for draw in _draw(count, width, generator)]
        rows = best.is_open.nonzero()[:, 0]
        if not len(rows):
            return
        blocks = rows.split(max(1, _BLOCK_VALUES // (count * widest)))
        starts = zip(*(_sample(best, block, *draws) for block in blocks), strict=True)
        rows, u, size = map(torch.cat, starts)
        for block in torch.arange(len(rows)).split(max(1, _BLOCK_VALUES // widest)):
            _ascend(best, rows[block], u[block], size[block], steps, round_ % 2 == 0)


def _draw(count: int, width: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Return directions, and the share of the way to go in each column."""
    options = {"generator": generator, "dtype": torch.float32}
    directions = torch.randn(count, width, **options)  # type: ignore[call-overload]
    shares = torch.rand(count, width, **options)  # type: ignore[call-overload]
    surface, ray, inside, near = shares.view(_N_STARTS, -1, width)
    surface.fill_(1)
    ray.copy_(ray[:, :1].sqrt().expand_as(ray))
    inside.sqrt_()
    near.mul_(torch.logspace(0, -1.5, len(near), dtype=torch.float32)[:, None])
    return directions, shares


def _sample(
    best: Best, rows: Tensor, directions: Tensor, shares: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the best sample of each kind for each row, and how far out it is."""
    copies = rows.repeat_interleave(len(directions))
    shares = shares.repeat(len(rows), 1)
    u = best.ball[copies].linear_maximiser(directions.repeat(len(rows), 1)) * shares
    logits = best.model[copies].logits(u)
    best.offer(copies, u, logits)
    winners = (
        margins(logits, best.labels[copies]).view(-1, _SAMPLES_PER_START).argmax(1)
    )
    winners += _SAMPLES_PER_START * torch.arange(len(winners), device=winners.device)
    return copies[winners], u[winners], shares[winners].amax(dim=1, keepdim=True)


def _ascend(
    best: Best, rows: Tensor, u: Tensor, size: Tensor, steps: int, by_chords: bool
) -> None:
    """Take ever shorter steps, measured against the set so that units do not matter.

    A step runs along the set's chord in the gradient's direction, which reaches faces
    exactly, or toward the linear maximiser, which needs no projection.
    """
    model, ball, labels = best.model[rows], best.ball[rows], best.labels[rows]
    for step in range(steps + 1):
        trace = model.head.trace(model.features(u))
        best.offer(rows, u, trace[-1])
        keep = best.is_open[rows].nonzero()[:, 0]
        if step == steps or not len(keep):
            return
        if len(keep) < 0.8 * len(rows):
            model, ball = model[keep], ball[keep]
            rows, u, size, labels, *trace = (
                values[keep] for values in (rows, u, size, labels, *trace)
            )
        gradient = model.to_input(model.head.gradient(trace, _margin(labels)), u)
        share = size * _DECAY ** (step % _CYCLE)
        corner = ball.linear_maximiser(gradient)
        if by_chords:
            chord = corner - ball.linear_maximiser(-gradient)
            u = ball.project(u.addcmul(chord, share / 4).clamp_(ball.low, ball.high))
        else:
            u = u.lerp(corner, share * 0.6)


def _margin(labels: Tensor) -> Objective:
    def gradient(logits: Tensor) -> Tensor:
        own = labels[:, None]
        target = logits.scatter(1, own, -torch.inf).argmax(dim=1, keepdim=True)
        return torch.zeros_like(logits).scatter_(1, target, 1.0).scatter_(1, own, -1.0)

    return gradient
