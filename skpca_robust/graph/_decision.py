"""How scores become a class."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..data._rows import Rows
from ._criterion import OtherClass


@dataclass(frozen=True)
class Decision:
    """The label of the largest score, once `shift` has been taken off the second.

    Attributes
    ----------
    labels
        None if the model does not list them.
    shift
        What a threshold or a calibration amounts to; None if there is neither.
    tolerance
        A model that compares probabilities cannot tell apart scores within this.
    dtype
        What the classifier's first layer rounds to.
    own_scores, are_probabilities
        The classifier's own scores for some features, and whether they are the softmax of
        ours.
    is_regressor
        Whether it predicts a number. Its scores are then 0 and a margin.
    output
        The increasing function from a margin, before `shift`, to a regressor's prediction,
        or to the trees' own probability of the second class. None for other models.
    """

    labels: Any
    shift: float | None = None
    tolerance: float = 0.0
    dtype: np.dtype = field(default=np.dtype("f"))
    own_scores: Callable[[Rows], np.ndarray] = Rows.numbers
    are_probabilities: bool = False
    is_regressor: bool = False
    output: Callable[[np.ndarray], np.ndarray] | None = None

    def positions(self, predicted: Any, scores: Tensor, slack: Any) -> Tensor | None:
        """Return where each predicted label stands, or None if the scores deny it."""
        matches = torch.from_numpy(np.asarray(predicted).reshape(-1, 1) == self.labels)
        positions = matches.byte().argmax(dim=1).to(scores.device)
        is_kept = OtherClass(positions)(scores) <= slack + self.tolerance
        return positions if matches.any(dim=1).all() and is_kept.all() else None


def spread(scores: Tensor) -> Tensor:
    """Return a scale for each row's scores: their range, or the median range."""
    ranges = scores.amax(dim=1) - scores.amin(dim=1)
    return ranges.clamp_min(ranges.quantile(0.5))
