"""What counts as guessing a value right."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

_N_CANDIDATES = 32


def snap(guesses: np.ndarray, levels: Mapping[int, np.ndarray]) -> np.ndarray:
    """Round each discrete column to the nearest of its sorted `levels`. NaN stays."""
    snapped = guesses.copy()
    for j, valid in levels.items():
        if len(valid):
            nearest = np.searchsorted((valid[1:] + valid[:-1]) / 2, guesses[:, j])
            snapped[:, j] = np.where(np.isnan(guesses[:, j]), np.nan, valid[nearest])
    return snapped


@dataclass(frozen=True)
class MatchRule:
    """Guesses at `columns` must be exact if discrete, and else within a ratio."""

    columns: np.ndarray
    levels: Mapping[int, np.ndarray]
    tolerance: float

    def hits(self, guesses: np.ndarray, truth: np.ndarray) -> np.ma.MaskedArray:
        """Apply ``|truth - guess| <= tolerance * |guess|``, masked where `truth` is NaN."""
        is_discrete = np.isin(self.columns, list(self.levels))
        tolerance = np.where(is_discrete, 0, self.tolerance)
        is_right = np.abs(truth - guesses) <= tolerance * np.abs(guesses)
        return np.ma.array(is_right, mask=np.isnan(truth))

    def best_constant(self, sample: np.ndarray) -> np.ndarray:
        """Return, for each column, the one guess that is right most often on `sample`."""
        shares = np.linspace(0, 1, _N_CANDIDATES)
        candidates = np.quantile(sample, shares, axis=0, method="nearest")
        counts = [self.hits(guess, sample).data.sum(axis=0) for guess in candidates]
        return candidates[np.argmax(counts, axis=0), np.arange(sample.shape[1])]
