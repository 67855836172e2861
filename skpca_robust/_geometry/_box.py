"""What an attacker may do to a row: norms, radii, bounds and scales."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from .._steps._affine import Affine
from .._utils._columns import Bounds, Columns, PerFeature, split_bounds
from .._utils._params import check_size
from .._utils._rows import Rows, column_range, dense
from ._ball import Ball
from ._norms import BALLS

Norms = str | Sequence[str]
Radii = float | Sequence[float]


def check_budgets(norm: Norms, eps: Radii) -> tuple[tuple[str, float], ...]:
    """Pair each norm with its radius."""
    norms: list[Any] = list(norm) if isinstance(norm, list | tuple) else [norm]
    radii: list[Any] = list(eps) if np.ndim(eps) else [eps]  # type: ignore[arg-type]
    if not norms or not all(isinstance(n, str) and n in BALLS for n in norms):
        raise ValueError(
            f"norm must be 'l1', 'l2', 'linf' or a tuple of those, got {norm!r}."
        )
    if len(norms) != len(radii):
        raise ValueError(
            f"norm={norm!r} and eps={eps!r} differ in length. Give one eps for each "
            "norm; robustness_curve tries several radii in one norm."
        )
    for radius in radii:
        check_size(radius, "eps", zero=True)
    return tuple(zip(norms, map(float, radii), strict=True))


def check_limits(bounds: Bounds | None, feature_scale: PerFeature | None) -> None:
    """Check as much of `bounds` and `feature_scale` as can be without the data."""
    if bounds is not None and all(map(np.isscalar, split_bounds(bounds))):
        Columns(1).bounds(bounds)
    if feature_scale is not None:
        given: Any = feature_scale
        scales = np.asarray(
            list(given.values()) if isinstance(given, dict) else given, dtype=float
        )
        if not (np.isfinite(scales) & (scales >= 0)).all():
            raise ValueError(
                "feature_scale must be finite and not negative; 0 freezes a feature."
            )


@dataclass(frozen=True)
class Threat:
    """Bounds and scales, resolved against the columns of a data set.

    Attacks work on ``u = delta / scale``, so that their balls are round.
    """

    columns: Columns
    low: np.ndarray
    high: np.ndarray
    scale: np.ndarray

    @classmethod
    def resolve(
        cls, columns: Columns, bounds: Bounds | None, feature_scale: PerFeature | None
    ) -> "Threat":
        """Give each column its bounds and its scale."""
        check_limits(bounds, feature_scale)
        low, high = columns.bounds((-np.inf, np.inf) if bounds is None else bounds)
        scale = 1.0 if feature_scale is None else feature_scale
        return cls(columns, low, high, columns.values(scale, "feature_scale", 1.0))

    @property
    def is_scaled(self) -> bool:
        """Whether any feature has a scale other than 1."""
        return bool((self.scale != 1).any())

    @property
    def shared_bounds(self) -> tuple[float, float] | None:
        """The one range of all features, unless bounds differ or there are scales."""
        low, high = float(self.low[0]), float(self.high[0])
        if self.is_scaled or (self.low != low).any() or (self.high != high).any():
            return None
        return low, high

    def check_inside(self, rows: Rows) -> None:
        """Refuse rows that break the bounds by more than rounding."""
        if breach := self.columns.breach(*column_range(rows), self.low, self.high):
            raise ValueError(
                f"In X, {breach}. Rescale X (pixels: X / 255), or set bounds that hold "
                "every row, or None. eps is in the units of X: for a table, set "
                "feature_scale too."
            )

    def effect(self, affine: Affine) -> tuple[Any, ...]:
        """Return the factors that take `u` to the change in the output of `affine`."""
        if self.is_scaled:
            affine = Affine.layer(sparse.diags_array(self.scale).tocsr()).then(affine)
        return affine.factors

    def perturb(self, X: np.ndarray, u: Tensor, norm: str, radius: float) -> np.ndarray:
        """Return ``X + scale * u``, in the ball and the bounds despite rounding."""
        moves = u.cpu().numpy().astype(np.float64)
        length = np.linalg.norm(moves, BALLS[norm].order, axis=1, keepdims=True)
        moves *= np.minimum(1, radius / np.maximum(length, 1e-300)) * self.scale
        origin = dense(X)
        low, high = np.minimum(self.low, origin), np.maximum(self.high, origin)
        moved = np.clip(origin + moves, low, high).astype(X.dtype)
        overshot = np.abs(moved - origin) > np.abs(moves)
        overshot |= (moved < low) | (moved > high)
        moved[overshot] = np.nextafter(moved[overshot], X[overshot])
        return moved


class Box:
    """The bounds of a threat on a device, ready to cut balls around rows."""

    def __init__(
        self, threat: Threat, dtype: torch.dtype, device: torch.device
    ) -> None:
        def tensor(values: np.ndarray) -> Tensor:
            return torch.tensor(values, dtype=dtype, device=device)

        self.low, self.high = tensor(threat.low), tensor(threat.high)
        self.scale = tensor(threat.scale) if threat.is_scaled else None

    def ball(self, X: Tensor, norm: str, radius: float) -> Ball:
        """Return the moves `u` that are open to each row of `X`."""
        low, high = (self.low - X).clamp_max_(0), (self.high - X).clamp_min_(0)
        if self.scale is not None:
            low, high = (
                torch.where(self.scale > 0, s / self.scale, 0) for s in (low, high)
            )
        radii = torch.full_like(X[:, :1], radius)
        return BALLS[norm](radii, low.clamp_min_(-radius), high.clamp_max_(radius))
