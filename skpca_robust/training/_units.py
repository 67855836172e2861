"""Train on features of about unit size, also under attack, whatever units they come in."""

from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from ..data._matrices import BLOCK_SIZE, Matrix, dense, row_blocks
from ..graph._ops import Factor
from ..graph._signal import selector

Layer = tuple[np.ndarray, np.ndarray]

_N_ROWS, _MOST_MOVED = 2000, 2000
# Within this factor of 1, the default rate and initial weights serve.
_FAR = 16


class Units(NamedTuple):
    """The network trains on ``(X - mean) @ matrix``, which is then folded into it.

    `spread` is the largest standard deviation there, before any shrinking for a threat.
    """

    mean: np.ndarray
    matrix: Factor
    inverse: Factor
    spread: float

    @classmethod
    def of(cls, rows: Matrix, weights: np.ndarray, may_change: bool) -> Self:
        """Standardise the columns, if they are far from unit size."""
        kept = np.flatnonzero(weights)
        count = min(_N_ROWS, max(BLOCK_SIZE // rows.shape[1], 2))
        chosen = kept[:: -(-len(kept) // count)]
        sample, shares = dense(rows[chosen]), weights[chosen] / weights[chosen].max()
        mean = shares @ sample / shares.sum()
        with np.errstate(over="ignore"):
            scale = np.sqrt(shares @ (sample - mean) ** 2 / shares.sum())
        spread = float(scale.max())
        is_far = spread < 1 / _FAR or np.hypot(mean, scale).max() > _FAR
        if not (
            may_change and is_far and np.ptp(sample, axis=0).any() and spread < np.inf
        ):
            identity = _diagonal(np.ones(len(mean)))
            return cls(0 * mean, identity, identity, spread)
        # Beside larger ones, a small column is not blown up: it may be a null component.
        scale = np.maximum(scale, min(spread, 1))
        return cls(mean, _diagonal(1 / scale), _diagonal(scale), 1.0)

    @property
    def is_identity(self) -> bool:
        """Whether the columns are taken as they are."""
        is_diagonal = self.matrix.count_nonzero() == len(self.mean)
        return (
            is_diagonal and (self.matrix.diagonal() == 1).all() and not self.mean.any()
        )

    def against(self, moves: Factor) -> Self:
        """Shrink the directions in which the lines of `moves` go further than 1.

        Left as they are, they would swamp the features that cannot be moved. So training
        starts near the plainest defence, which is to drop the moving columns.
        """
        moves = moves @ self.matrix
        moved = np.flatnonzero(abs(moves).sum(axis=0))
        if not 0 < len(moved) <= _MOST_MOVED:
            return self
        squares, directions = np.linalg.eigh(dense(moves[:, moved].T @ moves[:, moved]))
        lengths, place = np.sqrt(squares.clip(1)), selector(moved, len(self.mean))

        def scaled(gains: np.ndarray) -> Factor:
            change = directions * (gains - 1) @ directions.T
            change = sparse.csr_array(change * (abs(change) > 1e-13))
            return _diagonal(np.ones(len(self.mean))) + place @ change @ place.T

        return self._replace(
            matrix=self.matrix @ scaled(1 / lengths),
            inverse=scaled(lengths) @ self.inverse,
        )

    def __call__(self, rows: Matrix) -> np.ndarray:
        if self.is_identity:
            return dense(rows, np.float32)
        features = np.empty(rows.shape, np.float32)
        for span, block in row_blocks(rows):
            features[span] = (block - self.mean) @ self.matrix
        return features

    def folded(self, weight: np.ndarray, bias: np.ndarray) -> Layer:
        """Return a first layer for the columns as they are. A large mean needs float64."""
        if self.is_identity:
            return weight, bias
        weight = self.matrix @ weight
        return weight, bias - self.mean @ weight

    def unfolded(self, weight: np.ndarray, bias: np.ndarray) -> Layer:
        """Undo `folded`."""
        return self.inverse @ weight, bias + self.mean @ weight


def _diagonal(values: np.ndarray) -> Factor:
    return sparse.diags_array(values, format="csr")
