"""How scores become a class, and the margins that attacks raise and proofs bound."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ._criterion import OtherClass


@dataclass(frozen=True)
class Rule:
    """The label of the largest score, to which any threshold has been added as a shift.

    A model that compares probabilities cannot tell apart scores within `doubt`.
    """

    labels: np.ndarray
    doubt: float = 0.0

    def positions(self, predicted: Any, scores: Tensor, slack: Any) -> Tensor | None:
        """Return where each predicted label stands, or None if the scores deny it."""
        matches = torch.from_numpy(np.asarray(predicted).reshape(-1, 1) == self.labels)
        positions = matches.byte().argmax(dim=1).to(scores.device)
        is_kept = OtherClass(positions)(scores) <= slack + self.doubt
        return positions if matches.any(dim=1).all() and is_kept.all() else None


def spread(scores: Tensor) -> Tensor:
    """Return a scale for each row's scores: their range, or the median range."""
    ranges = scores.amax(dim=1) - scores.amin(dim=1)
    return ranges.clamp_min(ranges.quantile(0.5))
