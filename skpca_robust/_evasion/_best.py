"""The best perturbation found so far for each row."""

import torch
from torch import Tensor

from .._geometry._ball import Ball
from .._model._local import LocalModel

# Search on past a win this narrow, which rounding in the real model might undo.
_CLEARANCE = 1e-3


def margins(logits: Tensor, labels: Tensor) -> Tensor:
    """Return by how much the best other class leads each row's label."""
    own = labels[:, None]
    return logits.scatter(1, own, -torch.inf).amax(dim=1) - logits.gather(1, own)[:, 0]


class Best:
    """Perturbations that reach another class, and the rows that need no more work."""

    def __init__(self, model: LocalModel, ball: Ball, labels: Tensor) -> None:
        self.model, self.ball, self.labels = model, ball, labels
        self.clean = model.head.trace(model.origin)
        spread = self.clean[-1].amax(dim=1) - self.clean[-1].amin(dim=1)
        self.clearance = _CLEARANCE * spread
        self.margin = torch.full_like(spread, -torch.inf)
        self.u = torch.zeros_like(ball.low)

    @property
    def is_open(self) -> Tensor:
        """Which rows still need attacking."""
        return self.margin <= self.clearance

    def close(self, rows: Tensor) -> None:
        """Spend no more on these rows."""
        self.clearance[rows] = -torch.inf
        self.margin[rows] = self.margin[rows].clamp_min(-1)

    def offer(self, rows: Tensor, u: Tensor, logits: Tensor) -> None:
        """Keep each `u` that leads by more than earlier ones. `rows` may repeat."""
        margin = margins(logits, self.labels[rows])
        if self.ball.step is not None and (wins := margin >= 0).any():
            rows, u = rows[wins], self.ball[rows[wins]].round(u[wins])
            margin = margins(self.model[rows].logits(u), self.labels[rows])
        better = ((margin >= 0) & (margin > self.margin[rows])).nonzero()[:, 0]
        if not len(better):
            return
        # One winner for each row: on a GPU, repeated indices are written in any order.
        self.margin.scatter_reduce_(0, rows[better], margin[better], "amax")
        better = better[margin[better] == self.margin[rows[better]]]
        first = torch.full_like(self.labels, len(rows))
        first.scatter_reduce_(0, rows[better], better, "amin")
        winners = first[first < len(rows)]
        self.u[rows[winners]] = u[winners]
