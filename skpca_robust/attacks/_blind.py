"""An attack that only asks the model: it tries every move, or climbs and samples."""

from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from scipy.stats import qmc
from torch import Tensor

from ..data._matrices import BLOCK_SIZE
from ..graph._criterion import OtherClass
from ..graph._predictor import LocalPredictor
from ..threat._ball import Ball
from ..threat._lattice import lattice
from ..verify._certify import Verdicts
from ._climb import climb
from ._inward import N_WALKERS, walk_inward

# Sampling alone covers no more columns than these.
N_POINTS, FEW_COLUMNS = 4096, 5
# With more swaps than this, they share the points.
_FEW_SWAPS = 8
_CLIMB = 40, 6
_MOST_ROWS, _N_PARTS = 2**16, 16
# A row gets each turn if another class has been seen within so many radii.
_NEAR = np.inf, np.inf, 1.6, 1.3, 1.2, 1.1, 1.1, 1.05


def attack_blindly(
    effort: Any, seed: int, model: LocalPredictor, ball: Ball, criterion: OtherClass
) -> Tensor:
    """Return a move that changes the class, for each row where one is found."""
    if (moves := _all_moves(model, ball)) is not None:
        return _first_flips(model, ball, moves, _if_inside)
    listed, u = model.predictor.preprocessing.swaps.listed, torch.zeros_like(ball.low)
    n_swaps = np.inf if listed is None else len(listed)
    least = 64 if model.predictor.is_graded else 512
    count = int(np.clip(N_POINTS * _FEW_SWAPS / (n_swaps + 1), least, N_POINTS))
    if model.predictor.is_graded and (u.shape[1] > FEW_COLUMNS or count < N_POINTS):
        # The model may refuse a row that lies outside the ball, or breaks the rule.
        with suppress(ValueError):
            u = climb(
                lambda rows, moves: model[rows].scores(moves),
                lambda rows, moves: model[rows].flips(moves, ball.radius[rows]),
                ball,
                criterion,
                _CLIMB,
            )
    nearest = torch.full_like(u[:, 0], torch.inf)
    for turn, bar in enumerate(_NEAR):
        if not len(rows := (~u.any(dim=1) & (nearest <= bar)).nonzero()[:, 0]):
            break
        u[rows], length = _search(model[rows], ball[rows], count, (seed, turn))
        nearest[rows] = nearest[rows].minimum(length)
    return u


def attack_within_rule(
    seed: int, model: LocalPredictor, ball: Ball, criterion: OtherClass, refused: Tensor
) -> Tensor:
    """Do so for rows whose winning move was `refused`: try parts of it, then search."""
    width = refused.shape[1]
    columns = torch.eye(min(width, _N_PARTS), width).to(refused)
    lengths = torch.linspace(1, 0, _N_PARTS + 1).to(refused)[1:-1, None]
    u = torch.zeros_like(refused)
    for shares in torch.cat([columns, 1 - columns, lengths.expand(-1, width)]).split(
        16
    ):
        if not len(rows := (~u.any(dim=1)).nonzero()[:, 0]):
            return u
        copies = rows.repeat_interleave(len(shares))
        tries = ball[copies].round(refused[copies] * shares.repeat(len(rows), 1))
        is_won = model[copies].flips(tries, ball.radius[copies])
        has_won, first = is_won.view(len(rows), -1).max(dim=1)
        u[rows] = (
            tries[torch.arange(len(rows)).to(first) * len(shares) + first]
            * has_won[:, None]
        )
    if len(rows := (~u.any(dim=1)).nonzero()[:, 0]):
        u[rows] = attack_blindly(None, seed, model[rows], ball[rows], criterion[rows])
    return u


def is_enumerable(model: LocalPredictor, ball: Ball) -> bool:
    """Whether every move is tried."""
    return _all_moves(model, ball) is not None


def certify_by_enumeration(
    model: LocalPredictor, ball: Ball, criterion: OtherClass, effort: int
) -> Verdicts:
    """Try every move, on the model itself. One that nearly wins leaves the row unknown."""
    if (moves := _all_moves(model, ball)) is None:
        return Verdicts(
            torch.zeros(len(ball.low), dtype=torch.bool), 0 * ball.low.cpu()
        )
    u = _first_flips(model, ball, moves, _if_inside).cpu()
    holds = ~u.any(dim=1)
    rows = holds.nonzero()[:, 0].to(ball.low.device)
    near = _first_flips(
        model[rows], ball[rows], moves, _if_inside, LocalPredictor.are_close
    )
    holds[rows.cpu()] = ~near.any(dim=1).cpu()
    return Verdicts(holds, u)


def _search(
    model: LocalPredictor, ball: Ball, count: int, seed: tuple[int, int]
) -> tuple[Tensor, Tensor]:
    """Sample the ball, then walk inward. Also return how near each row's class ends."""
    rng, width = np.random.default_rng(seed), ball.low.shape[1]
    inner, outer = (_shares(width, count // k, ball.order, rng) for k in (2, 4))
    u = _first_flips(model, ball, ball.low.new_tensor(inner), _placed)
    nearest = torch.full_like(u[:, 0], torch.inf)
    n_starts = count // 4 // N_WALKERS * N_WALKERS
    shares = u.new_tensor(np.resize(outer, (n_starts, width)))
    remaining, size = (~u.any(dim=1)).nonzero()[:, 0], _batch_size(model) // n_starts
    for rows in remaining.split(max(size, 1)) if len(remaining) else ():
        copies = ball[rows.repeat_interleave(n_starts)]
        starts = _placed(copies, shares.repeat(len(rows), 1)).view(-1, n_starts, width)
        # Beyond the threat, the model may refuse a row.
        with suppress(ValueError), np.errstate(all="ignore"):
            u[rows], nearest[rows] = walk_inward(
                model[rows], ball[rows], starts, 2 * count, deepcopy(rng)
            )
    return u, nearest


def _batch_size(model: LocalPredictor) -> int:
    return min(max(BLOCK_SIZE // model.predictor.width, 1), _MOST_ROWS)


def _all_moves(model: LocalPredictor, ball: Ball) -> Tensor | None:
    moves = lattice(model.batch.threat, model.norm, float(ball.radius.max()))
    return None if moves is None else ball.low.new_tensor(moves)


def _shares(
    width: int, count: int, order: float, rng: np.random.Generator
) -> np.ndarray:
    """Return points of [-1, 1]^width, corners first. The worst are often on a face."""
    inside = 2 * qmc.LatinHypercube(width, seed=rng).random(count) - 1
    # From none of a point's columns inside their interval, to all of them.
    chance = np.linspace(0, 1, count)[:, None] ** 0.5
    shares = np.where(rng.random(inside.shape) < chance, inside, np.sign(inside))
    if order < np.inf:
        # A budget that the columns share is often best spent on a few.
        shares *= rng.random(inside.shape) < rng.uniform(0.2, 1.2, (count, 1))
        length = np.linalg.norm(shares, order, axis=1, keepdims=True)
        is_out = rng.random((count, 1)) < 0.7
        shares /= np.where(is_out | (length > 1), length, 1).clip(1e-300)
    return shares[np.sort(np.unique(shares, axis=0, return_index=True)[1])]


def _placed(ball: Ball, shares: Tensor) -> Tensor:
    if ball.order == torch.inf:
        return ball.round(ball.low.lerp(ball.high, (shares + 1) / 2))
    # What a bound keeps one column from spending goes to the others.
    return ball.round(_spent(ball, shares))


def _spent(ball: Ball, shares: Tensor) -> Tensor:
    u, wanted = shares * ball.radius, ball.lengths(shares) * ball.radius
    for _ in range(3):
        u = u.clamp(ball.low, ball.high)
        u = u * (wanted / ball.lengths(u)).nan_to_num(0, 0)
    return u.clamp(ball.low, ball.high)


def _if_inside(ball: Ball, steps: Tensor) -> Tensor:
    step = 0 if ball.step is None else ball.step
    u, room = steps * step, step / 4
    is_inside = ((ball.low - room <= u) & (u <= ball.high + room)).all(1, keepdim=True)
    return u * (is_inside & (ball.lengths(u) <= ball.radius * (1 + 1e-12)))


def _first_flips(
    model: LocalPredictor,
    ball: Ball,
    points: Tensor,
    place: Callable[..., Tensor],
    wins: Callable[..., Tensor] = LocalPredictor.flips,
) -> Tensor:
    """Try the points in turn, in ever larger batches, on the rows that have no flip yet."""
    found, done = torch.zeros_like(ball.low), 0
    size = _batch_size(model)
    while done < len(points) and len(rows := (~found.any(dim=1)).nonzero()[:, 0]):
        part = points[done : done + min(max(32, done), size)]
        for chosen in rows.split(size // len(part)):
            copies = chosen.repeat_interleave(len(part))
            u = place(ball[copies], part.repeat(len(chosen), 1))
            is_won = u.any(dim=1)
            if len(tried := is_won.nonzero()[:, 0]):
                moved = copies[tried]
                is_won[tried] = wins(model[moved], u[tried], ball.radius[moved])
            has_won, first = is_won.view(len(chosen), -1).max(dim=1)
            u = u.view(len(chosen), len(part), -1)[torch.arange(len(chosen)), first]
            found[chosen] = u * has_won[:, None]
        done += len(part)
    return found
