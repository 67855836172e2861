"""The public set that rows are clipped to. All sensitivities follow from it."""

from dataclasses import dataclass

import numpy as np

from .._utils._columns import Bounds, Columns


@dataclass(frozen=True)
class BoxDomain:
    """Each column lies between `low` and `high`."""

    low: np.ndarray
    high: np.ndarray

    def clip(self, rows: np.ndarray) -> np.ndarray:
        """Return the nearest points of the box."""
        return np.clip(rows, self.low, self.high)

    def diameter(self, order: int) -> float:
        """Return the largest distance between two rows."""
        return float(np.linalg.norm(self.high - self.low, order))

    def radius(self, center: np.ndarray) -> float:
        """Return the largest Euclidean distance of a row from `center`."""
        return float(np.linalg.norm(np.maximum(self.high - center, center - self.low)))


@dataclass(frozen=True)
class NormDomain:
    """Each row has Euclidean norm at most `norm`."""

    norm: float
    n_features: int

    def clip(self, rows: np.ndarray) -> np.ndarray:
        """Return the nearest points of the ball."""
        lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
        if (lengths <= self.norm).all():
            return rows
        return rows * (self.norm / np.maximum(lengths, self.norm))

    def diameter(self, order: int) -> float:
        """Return the largest distance between two rows."""
        return 2 * self.norm * (self.n_features**0.5 if order == 1 else 1)

    def radius(self, center: np.ndarray) -> float:
        """Return the largest Euclidean distance of a row from `center`."""
        return self.norm + float(np.linalg.norm(center))


Domain = BoxDomain | NormDomain


def domain_of(
    columns: Columns, bounds: Bounds | None, data_norm: float | None
) -> Domain:
    """Return the ball of `data_norm` if there is one, and else the box of `bounds`."""
    if data_norm is not None:
        return NormDomain(float(data_norm), columns.count)
    low, high = columns.bounds((-np.inf, np.inf) if bounds is None else bounds)
    if not np.isfinite([low, high]).all():
        raise ValueError(
            "DPPCA needs finite bounds, or data_norm: they set the noise, and must "
            "come from what is publicly known, not from the data."
        )
    return BoxDomain(low, high)
