"""Which columns are discrete, and what counts as guessing a value right."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

_N_CANDIDATES = 32


def nearest_value(values: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Round each value to the nearest in the sorted array `valid`."""
    return valid[np.searchsorted((valid[1:] + valid[:-1]) / 2, values)]


@dataclass(frozen=True)
class Judge:
    """Scores guesses at some columns: exact if discrete, and else within a ratio."""

    columns: np.ndarray
    levels: Mapping[int, np.ndarray]
    tolerance: float

    def snap(self, guesses: np.ndarray) -> np.ndarray:
        """Move guesses at discrete columns to the nearest valid value."""
        snapped = guesses.copy()
        for i, column in enumerate(self.columns):
            if column in self.levels:
                snapped[:, i] = nearest_value(guesses[:, i], self.levels[column])
        return snapped

    def hits(self, guesses: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """Apply ``|truth - guess| <= tolerance * |guess|``, which needs no division."""
        tolerance = np.where(
            np.isin(self.columns, list(self.levels)), 0, self.tolerance
        )
        return np.abs(truth - guesses) <= tolerance * np.abs(guesses)

    def best_constant(self, sample: np.ndarray) -> np.ndarray:
        """Return, for each column, the one guess that is right most often on `sample`."""
        shares = np.linspace(0, 1, _N_CANDIDATES)
        candidates = np.quantile(sample, shares, axis=0, method="nearest")
        rates = [self.hits(guess, sample).mean(axis=0) for guess in candidates]
        return candidates[np.argmax(rates, axis=0), np.arange(sample.shape[1])]
