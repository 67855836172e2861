"""The best perturbation found so far for each row."""

import torch
from torch import Tensor

from ..graph._criterion import Criterion
from ..graph._local import LocalModel
from ..threat._ball import Ball

# Search on past a win this narrow, which rounding in the real model might undo.
_CLEARANCE = 1e-3


class Best:
    """Perturbations that meet the criterion, and the rows that need no more work."""

    def __init__(self, model: LocalModel, ball: Ball, criterion: Criterion) -> None:
        self.model, self.ball, self.criterion = model, ball, criterion
        self.clean = model.head.forward(model.origin)
        self.closest = criterion(self.clean[-1])
        self.clearance = _CLEARANCE * criterion.scale(self.clean[-1])
        self.margin = torch.full_like(self.closest, -torch.inf)
        self.u = torch.zeros_like(ball.low)
        self.deficit = -self.closest.clamp_max(-torch.finfo(self.closest.dtype).tiny)

    @property
    def progress(self) -> Tensor:
        """The largest share of each row's deficit that any point has made up."""
        return 1 + self.closest / self.deficit

    @property
    def is_unknown(self) -> Tensor:
        """Which rows still need attacking."""
        return self.margin <= self.clearance

    def close(self, rows: Tensor) -> None:
        """Spend no more on these rows."""
        self.clearance[rows] = -torch.inf
        self.margin[rows] = self.margin[rows].clamp_min(-1)

    def offer(self, rows: Tensor, u: Tensor, logits: Tensor) -> None:
        """Keep each `u` that leads by more than earlier ones. `rows` may repeat."""
        margin = self.criterion[rows](logits)
        self.closest.scatter_reduce_(0, rows, margin, "amax")
        wins = (margin >= 0).nonzero()[:, 0]
        if not len(wins):
            return
        rows, u, margin = (values.index_select(0, wins) for values in (rows, u, margin))
        if self.ball.step is not None:
            u = self.ball[rows].round(u)
            margin = self.criterion[rows](self.model[rows].logits(u))
            margin.masked_fill_(margin < 0, -torch.inf)
        # One winner for each row: on a GPU, repeated indices are written in any order.
        is_better = margin > self.margin.index_select(0, rows)
        self.margin.scatter_reduce_(0, rows, margin, "amax")
        is_better &= margin == self.margin.index_select(0, rows)
        places = torch.arange(len(rows), device=rows.device).where(is_better, len(rows))
        first = rows.new_full(self.margin.shape, len(rows))
        first.scatter_reduce_(0, rows, places, "amin")
        won = (first < len(rows)).nonzero()[:, 0]
        self.u.index_copy_(0, won, u.index_select(0, first.index_select(0, won)))
