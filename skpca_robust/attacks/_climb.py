"""Raise a margin without gradients: try each column by itself, then join the best moves."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..graph._criterion import Criterion
from ..threat._ball import Ball

# From some rows and a move for each, to the scores there; and to whether it wins.
Scores = Callable[[Tensor, Tensor], Tensor]
Judge = Callable[[Tensor, Tensor], Tensor]

_N_TARGETS = 3
# A round is idle if it makes up under this share of what is left.
_STALL = 0.005
# Past this many columns, only the ends of each are tried.
_FEW_COLUMNS = 128
_BLOCK_VALUES = 2**21
_LENGTHS = 1, 0.5, 0.2, 0.05
_PRICES = torch.logspace(-0.01, -4, 12)
# Where in its interval a column is tried besides, round by round.
_SHARES = 0.3, 0.03, 0.6, 0.1, 0.01, 0.45, 0.2, 0.8


def climb(
    scores: Scores,
    wins: Judge,
    ball: Ball,
    criterion: Criterion,
    effort: tuple[int, int],
) -> Tensor:
    """Return a move that `wins` for each row where one is found, and zeros elsewhere.

    `effort` is the most rounds of an ascent, and the most idle ones in a row.
    """
    found = torch.zeros_like(ball.low)
    width = found.shape[1]
    size = max(1, _BLOCK_VALUES // (5 * width * min(width, _FEW_COLUMNS)))
    for rows in torch.arange(len(found), device=found.device).split(size):
        _climb(scores, wins, ball, criterion, effort, rows, found)
    return found


def _climb(
    scores: Scores,
    wins: Judge,
    ball: Ball,
    criterion: Criterion,
    effort: tuple[int, int],
    rows: Tensor,
    found: Tensor,
) -> None:
    """Ascend from each of `rows` toward each of its most promising targets."""

    def leads(rows: Tensor, points: Tensor) -> Tensor:
        """Return each target's margin at points of shape (n_rows, ..., n_columns)."""
        flat = points.flatten(0, -2)
        copies = rows.repeat_interleave(len(flat) // len(rows))
        each = criterion[copies].each(scores(copies, flat).to(flat))
        return each.view(*points.shape[:-1], -1)

    u, (n_rounds, patience) = torch.zeros_like(found[rows]), effort
    if u.shape[1] > _FEW_COLUMNS:
        patience = 1  # Each round tries the same values.
    now, options = leads(rows, u), _options(ball[rows], u, 0)
    probed = _probe(leads, rows, u, options)
    pairs, targets = _promising(ball[rows], now, options, probed)
    rows, u, options, lead = rows[pairs], u[pairs], options[pairs], now[pairs, targets]
    probed, idle = probed[pairs], torch.zeros_like(targets)
    for turn in range(1, n_rounds * bool(len(rows)) + 1):
        gains = _of(targets, probed) - lead[:, None, None]
        tries = _tries(ball[rows], u, options, gains.nan_to_num(0, 0, 0))
        best, chosen = (
            _of(targets, leads(rows, tries)).nan_to_num(-torch.inf).max(dim=1)
        )
        point = tries[torch.arange(len(rows), device=u.device), chosen]
        is_won = wins(rows, point)
        for row, move in zip(rows[is_won].tolist(), point[is_won], strict=True):
            found[row] = move
        idle = (idle + 1) * ~(best - lead > _STALL * lead.abs())
        u, lead = point.where((best >= lead)[:, None], u), lead.maximum(best)
        is_unknown = ~found[rows].any(dim=1) & (idle < patience)
        rows, u, lead, targets, idle = (
            part[is_unknown] for part in (rows, u, lead, targets, idle)
        )
        if turn == n_rounds or not len(rows):
            return
        options = _options(ball[rows], u, turn)
        probed = _probe(leads, rows, u, options)


def _of(targets: Tensor, leads: Tensor) -> Tensor:
    index = targets.view(-1, *[1] * (leads.ndim - 1))
    return leads.take_along_dim(index, dim=-1)[..., 0]


def _options(ball: Ball, u: Tensor, turn: int) -> Tensor:
    """Return values to try in each column, its two ends first."""
    values = [ball.low, ball.high]
    if u.shape[1] <= _FEW_COLUMNS:
        share = _SHARES[turn % len(_SHARES)]
        values += [u.lerp(ball.low, share), u.lerp(ball.high, share), 0 * u]
    options = torch.stack(values, dim=2)
    if ball.step is None:
        return options
    step, start = ball.step[..., None], u[..., None]
    counts = (options - start) / step
    whole = start + counts.sign() * (counts.abs() - 1e-4).ceil() * step
    return whole.where(step > 0, options)


def _probe(leads: Scores, rows: Tensor, u: Tensor, options: Tensor) -> Tensor:
    """Return the margins with one column at a time set to each of its options."""
    n_rows, width, n_options = options.shape
    size, parts = max(1, _BLOCK_VALUES // (n_rows * n_options * width)), []
    for columns in torch.arange(width, device=u.device).split(size):
        points = u[:, None, None].repeat(1, len(columns), n_options, 1)
        index = columns.view(1, -1, 1, 1).expand(n_rows, -1, n_options, 1)
        parts.append(
            leads(rows, points.scatter_(3, index, options[:, columns, :, None]))
        )
    return torch.cat(parts, dim=1)


def _promising(
    ball: Ball, now: Tensor, options: Tensor, probed: Tensor
) -> tuple[Tensor, Tensor]:
    """Pair each row with the targets that would rise highest, were the margins linear."""
    hopes = now.clone()
    for target in range(now.shape[1]):
        slopes = _slopes(options, probed[..., target])
        hopes[:, target] += (slopes * ball.linear_maximiser(slopes)).sum(dim=1)
    hope, targets = hopes.topk(min(_N_TARGETS, now.shape[1]), dim=1)
    pairs, places = (hope > -torch.inf).nonzero().T
    return pairs, targets[pairs, places]


def _slopes(options: Tensor, values: Tensor) -> Tensor:
    rise, run = (part[..., 1] - part[..., 0] for part in (values, options))
    return (rise / run).nan_to_num(0, 0, 0)


def _tries(ball: Ball, u: Tensor, options: Tensor, gains: Tensor) -> Tensor:
    """Return points of the ball: toward the slopes' maximiser, and sets of best options.

    An option is taken if it gains more than its cost, at each of a range of prices.
    """
    corner = ball.linear_maximiser(_slopes(options, gains))
    points = [u.lerp(corner, length) for length in _LENGTHS]
    costs = torch.ones_like(options)
    if ball.order < torch.inf:
        costs = options.abs() ** ball.order - u[..., None].abs() ** ball.order
    dearest = (gains / costs).where(costs > 0, 0).amax(dim=(1, 2), keepdim=True)
    for price in _PRICES.tolist():
        profit, best = (gains - price * dearest * costs).max(dim=2)
        points.append(options.gather(2, best[..., None])[..., 0].where(profit > 0, u))
    return torch.stack([ball.round(ball.shrink(point)) for point in points], dim=1)
