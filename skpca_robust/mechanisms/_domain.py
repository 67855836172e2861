"""The public sets that rows are clipped to. All sensitivities follow from them."""

from dataclasses import dataclass

import numpy as np

from ..data._columns import Bounds, Columns

# Between these, a squared length neither underflows nor overflows.
_LEAST_RADIUS, _GREATEST_RADIUS = 1e-100, 1e100


def row_norms(rows: np.ndarray) -> np.ndarray:
    """Return the Euclidean norm of each row."""
    return np.sqrt(np.einsum("ij,ij->i", rows, rows))


@dataclass(frozen=True)
class BoxDomain:
    """Each column lies between `low` and `high`."""

    low: np.ndarray
    high: np.ndarray

    @property
    def middle(self) -> np.ndarray:
        """The centre of the box."""
        return self.low / 2 + self.high / 2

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

    @property
    def middle(self) -> np.ndarray:
        """The centre of the ball."""
        return np.zeros(self.n_features)

    def clip(self, rows: np.ndarray) -> np.ndarray:
        """Return the nearest points of the ball."""
        lengths = row_norms(rows)[:, None]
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


@dataclass(frozen=True)
class Clipping:
    """The way of a row into the Gram matrix.

    It is clipped to `domain`, centred on `mean`, divided by `scale`, and clipped to
    `ball`. At least one of the two sets is given.
    """

    domain: Domain | None
    mean: np.ndarray
    scale: np.ndarray
    ball: NormDomain | None = None

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        if self.domain is not None:
            rows = self.domain.clip(rows)
        if self.mean.any():
            rows = rows - self.mean
        if (self.scale != 1).any():
            rows = rows / self.scale
        return rows if self.ball is None else self.ball.clip(rows)

    def clip(self, rows: np.ndarray) -> np.ndarray:
        """Return what is left of `rows` after both clips, in their own units."""
        return self(rows) * self.scale + self.mean

    @property
    def radius(self) -> float:
        """The largest norm of a row that comes out."""
        if self.ball is not None:
            return self.ball.norm
        assert self.domain is not None
        return self.domain.radius(self.mean)


def domain_of(columns: Columns, bounds: Bounds, data_norm: float | None) -> Domain:
    """Return the ball of `data_norm` if there is one, and else the box of `bounds`."""
    if data_norm is not None:
        check_radius(data_norm, "data_norm")
        return NormDomain(float(data_norm), columns.count)
    low, high = columns.bounds(bounds)
    if not np.isfinite([low, high]).all():
        raise ValueError(
            "DPPCA needs finite bounds, or data_norm, to set its noise. Take them from "
            "public knowledge. standardize=True always needs bounds, which may be loose."
        )
    check_radius(np.abs([low, high]).max(), "the size of bounds")
    check_radius((high - low).max(), "the width of bounds")
    return BoxDomain(low, high)


def check_radius(radius: float, name: str) -> None:
    """Refuse a length whose noise floating point cannot hold."""
    if not _LEAST_RADIUS <= float(radius) <= _GREATEST_RADIUS:
        raise ValueError(
            f"The noise cannot be computed when {name} is {radius:g}. Rescale X, so "
            f"that it is between {_LEAST_RADIUS:g} and {_GREATEST_RADIUS:g}."
        )
