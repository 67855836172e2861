"""Notice columns that are too large for DP-SGD, within the budget of its gradients."""

import numpy as np
import torch
from torch import Tensor

from ..data._people import People
from ..mechanisms._step import warn_of
from ..mechanisms._sums import NoisySums

_LARGE = 100
# A large row's part in the count, and in the gradient. The squares add up to 1.
_COUNTED, _TRAINED = 0.28, 0.96
_TOO_LARGE = (
    f"Many rows have values beyond ±{_LARGE}, on which private training learns little. "
    "Divide the columns by public constants, or put DPPCA(standardize=True, bounds=...) "
    "first. This follows from noised values, and may be published."
)


class LargeRows:
    """A count of the rows with a large value, as one more entry of each noised sum.

    Such a row pays for its entry with a shorter gradient. No row's whole vector then
    exceeds the clipping norm, so the accounting stands. Other rows pay nothing.
    """

    def __init__(self, features: Tensor, sums: NoisySums, people: People) -> None:
        sizes = torch.maximum(features.amax(dim=1), -features.amin(dim=1))
        self.is_large = sizes.numpy() > _LARGE
        self.sums, self.people, self.total, self.n_steps = sums, people, 0.0, 0

    def count(self, rows: Tensor) -> Tensor:
        """Count a batch, and return the share of the clipping norm left to each row."""
        is_large = self.is_large[positions := rows.numpy()]
        n_large = self.people.total(is_large, positions)
        self.total += self.sums.release(np.array([_COUNTED * n_large]))[0]
        self.n_steps += 1
        return torch.from_numpy(np.where(is_large, _TRAINED, 1).astype(np.float32))

    def check(self) -> None:
        """Refuse a real fit if, beyond the noise, a quarter of the people are large."""
        (rate, _, noise), n_steps = self.sums.run, self.n_steps
        quarter = _COUNTED * rate * n_steps * self.people.count / 4
        if self.total <= max(quarter, 4.5 * noise * n_steps**0.5):
            return
        if not self.sums.sampler.is_seeded:
            raise ValueError(_TOO_LARGE)
        warn_of([_TOO_LARGE])  # scikit-learn's checks give such rows.
