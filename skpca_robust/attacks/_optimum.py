"""Seek the highest score of each row, and not only a point that is high enough."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from ..graph._criterion import Beyond
from ..graph._local import LocalModel
from ..graph._predictor import LocalPredictor
from ..threat._ball import Ball
from ._best import Best
from ._blind import _all_moves, _batch_size, _if_inside, _placed, _shares
from ._climb import climb
from ._extremes import PATIENT, search_extremes

# From some rows and a move for each, to the model's own number there, which is to be
# raised; -inf where the threat does not allow the move. The caller keeps the best.
Attempt = Callable[[Tensor, Tensor], Tensor]

_QUICK_STEPS = 5
_N_SCREENED, _N_SAMPLED, _N_NEARBY, _N_PARTS = 32, 512, 16, 16
_CLIMB = 20, 3
# As shares of each column's interval, how far from the best point others are drawn.
_SPREADS = 0.5 * 0.6 ** np.arange(12)


def ascend_quickly(model: LocalModel, ball: Ball, criterion: Beyond) -> Tensor:
    """Return a good point in a few steps: a record that spares most swaps a search."""
    best = Best(model.to(model.paths.dtype), ball.to(model.paths.dtype), criterion)
    search_extremes(best, _QUICK_STEPS, 0, 1, PATIENT, 0)
    return best.u


class Search:
    """The best move of each row so far, found by asking the model for its answers."""

    def __init__(
        self, model: LocalPredictor, ball: Ball, attempt: Attempt, seed: int
    ) -> None:
        self.model, self.ball, self.attempt = model, ball, attempt
        self.u = torch.zeros_like(ball.low)
        self.best = torch.full_like(self.u[:, 0], -torch.inf)
        # The same draws serve all rows, so no row depends on the others.
        self._rng = np.random.default_rng(seed)
        self._all = torch.arange(len(self.u), device=self.u.device)

    def try_all(self) -> bool:
        """Try every move, if they are few enough, and return whether they were."""
        if (moves := _all_moves(self.model, self.ball)) is not None:
            self._try(self._all, moves, lambda ball, rows, s: _if_inside(ball, s))
        return moves is not None

    def screen(self, hints: Tensor) -> None:
        """Try a few points, and parts of the `hints`: good moves, perhaps not allowed."""
        self._sample(self._all, _N_SCREENED)
        width = hints.shape[1]
        columns = torch.eye(min(width, _N_PARTS), width).to(hints)
        lengths = torch.linspace(1, 0, _N_PARTS + 1).to(hints)[:-1, None]
        shares = torch.cat([columns, 1 - columns, lengths.expand(-1, width)])
        self._try(
            hints.any(dim=1).nonzero()[:, 0],
            shares,
            lambda ball, rows, part: ball.round(ball.shrink(hints[rows] * part)),
        )

    def finish(self, rows: Tensor, way: int) -> None:
        """Sample, climb column by column, and then look ever nearer the best point."""
        self._sample(rows, _N_SAMPLED)
        # The model may refuse a row that lies outside the ball, or breaks the rule.
        with suppress(ValueError):
            self._climb(rows, way)
        for spread in _SPREADS:
            noise = self._rng.normal(0, spread, (_N_NEARBY, self.u.shape[1]))
            noise *= (
                self._rng.random(noise.shape) < np.linspace(0.2, 1, _N_NEARBY)[:, None]
            )
            self._try(rows, self.u.new_tensor(noise), self._nearby)

    def _nearby(self, ball: Ball, rows: Tensor, noise: Tensor) -> Tensor:
        points = self.u[rows] + noise * (ball.high - ball.low)
        return ball.round(ball.project(points.clamp(ball.low, ball.high)))

    def _sample(self, rows: Tensor, count: int) -> None:
        shares = _shares(self.u.shape[1], count, self.ball.order, self._rng)
        self._try(rows, self.u.new_tensor(shares), lambda ball, _, s: _placed(ball, s))

    def _climb(self, rows: Tensor, way: int) -> None:
        model = self.model[rows]

        def wins(part: Tensor, u: Tensor) -> Tensor:
            self._keep(rows[part], u[:, None])
            return torch.zeros_like(part, dtype=torch.bool)

        own = way * model.scores(0 * self.u[rows]).diff()[:, 0]
        criterion = Beyond.of(way, own.nan_to_num())
        climb(
            lambda part, u: model[part].scores(u),
            wins,
            self.ball[rows],
            criterion,
            _CLIMB,
        )

    def _try(self, rows: Tensor, points: Tensor, place: Callable[..., Tensor]) -> None:
        """Try each of the points on each of the rows, once it has been placed."""
        size = _batch_size(self.model)
        for part in points.split(size) if len(rows) else ():
            for chosen in rows.split(size // len(part)):
                copies = chosen.repeat_interleave(len(part))
                u = place(self.ball[copies], copies, part.repeat(len(chosen), 1))
                self._keep(chosen, u.view(len(chosen), len(part), -1))

    def _keep(self, rows: Tensor, u: Tensor) -> None:
        values = self.attempt(rows.repeat_interleave(u.shape[1]), u.flatten(0, 1))
        best, at = values.view(len(rows), -1).max(dim=1)
        is_better = best > self.best[rows]
        self.best[rows[is_better]] = best[is_better]
        self.u[rows[is_better]] = u[is_better, at[is_better]]
