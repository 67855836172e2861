"""The best perturbation found so far for each row."""

import torch
from torch import Tensor

# Search on past a win this narrow, which rounding in the real model might undo.
_CLEARANCE = 1e-3


class Findings:
    """Perturbations that reach a rival class, and the rows that need no more work."""

    def __init__(self, clean_logits: Tensor, template: Tensor) -> None:
        spread = clean_logits.amax(dim=1) - clean_logits.amin(dim=1)
        self.clearance = _CLEARANCE * spread
        self.margin = torch.full_like(spread, -torch.inf)
        self.u = torch.zeros_like(template)

    @property
    def is_open(self) -> Tensor:
        """Which rows still need attacking."""
        return self.margin <= self.clearance

    def offer(self, rows: Tensor, u: Tensor, logits: Tensor, labels: Tensor) -> None:
        """Keep each `u` that reaches a rival by more than earlier ones did."""
        own = labels[:, None]
        best_rival = logits.scatter(1, own, -torch.inf).amax(dim=1)
        margin = best_rival - logits.gather(1, own)[:, 0]
        better = ((margin >= 0) & (margin > self.margin[rows])).nonzero()[:, 0]
        if len(better):
            self.margin[rows[better]] = margin[better]
            self.u[rows[better]] = u[better]
