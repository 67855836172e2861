"""The default synthesizer."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri
from scipy.stats import rankdata

from ..data._matrices import row_blocks


class GaussianCopula:
    """Keeps each column's distribution, and the correlations of their ranks."""

    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)

    def fit(self, X: np.ndarray, discrete_columns: Sequence[int]) -> Self:
        """Learn from dense rows."""
        self.sorted = np.sort(X, axis=0)
        self.discrete = list(discrete_columns)
        scores = np.empty_like(X)
        for span, columns in row_blocks(X.T):
            scores[:, span] = ndtri(rankdata(columns, axis=1) / (len(X) + 1)).T
        scores -= scores.mean(axis=0)
        scores /= np.maximum(np.linalg.norm(scores, axis=0), 1e-12)
        # R'R is the correlation matrix, and R has no more rows than X has.
        self.root = np.linalg.qr(scores, mode="r")
        return self

    def sample(self, n_rows: int) -> np.ndarray:
        """Draw rows."""
        n_known = len(self.sorted)
        rows = np.zeros((n_rows, self.sorted.shape[1]))
        for span, block in row_blocks(rows):
            normal = self.rng.normal(size=(len(block), len(self.root))) @ self.root
            rank = np.clip(ndtr(normal) * n_known - 0.5, 0, n_known - 1)
            rank[:, self.discrete] = rank[:, self.discrete].round()
            below, above = (
                np.take_along_axis(self.sorted, side(rank).astype(int), axis=0)
                for side in (np.floor, np.ceil)
            )
            rows[span] = below + (above - below) * (rank % 1)
        return rows
