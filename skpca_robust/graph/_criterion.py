"""What attacks raise and verifiers bound: linear functions of the outputs."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor


@dataclass(frozen=True)
class OtherClass:
    """By how much each other class leads `labels`. At 0, a row may change class.

    A proof must keep them under ``-doubt``. A class that `is_idle` never leads.
    """

    labels: Tensor
    doubt: float = 0.0
    is_idle: Tensor | None = None

    def __getitem__(self, rows: Tensor) -> "OtherClass":
        return replace(self, labels=self.labels.index_select(0, rows))

    def __call__(self, scores: Tensor) -> Tensor:
        return self.each(scores).amax(dim=1)

    def cpu(self) -> "OtherClass":
        """Return them where proofs run."""
        return replace(self, labels=self.labels.cpu())

    def each(self, scores: Tensor) -> Tensor:
        """Return the margin of each class, and -inf for the label."""
        return self.of_rivals(scores - scores.gather(1, self.labels[:, None]))

    def of_rivals(self, values: Tensor) -> Tensor:
        """Overwrite the values of the label, and of idle classes, with -inf."""
        if self.is_idle is not None:
            values.masked_fill_(self.is_idle.to(values.device), -torch.inf)
        return values.scatter_(1, self.labels[:, None], -torch.inf)

    def gradient(self, scores: Tensor, targets: Tensor | None = None) -> Tensor:
        """Return the gradient on the scores of each target's margin, or of the largest."""
        targets = self.each(scores).argmax(dim=1) if targets is None else targets
        contrast = torch.zeros_like(scores).scatter_(1, targets[:, None], 1.0)
        return contrast.scatter_(1, self.labels[:, None], -1.0)

    def slopes(self, weights: Tensor, order: float) -> Tensor:
        """Return the norm of each margin's gradient, if the scores are ``u @ weights``."""
        present, position = self.labels.unique(return_inverse=True)
        weights, mode = weights.T.contiguous(), "donot_use_mm_for_euclid_dist"
        return torch.cdist(weights[present], weights, order, mode)[position]
