"""Cut a threat's balls around rows."""

from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ._ball import Ball
from ._half_spaces import RulesOnMoves
from ._norms import BALLS
from ._reach import ROUNDING, Reach


class Box:
    """The limits of a threat's movable columns, on a device."""

    def __init__(
        self,
        threat: Reach,
        dtype: torch.dtype,
        device: torch.device,
        has_missing: bool = True,
    ) -> None:
        def tensor(values: np.ndarray, is_needed: object = True) -> Tensor | None:
            return (
                torch.tensor(values, dtype=dtype, device=device) if is_needed else None
            )

        # A column that moves one way only is at its bound on the other side.
        low = np.where(threat.direction > 0, np.inf, threat.low)
        high = np.where(threat.direction < 0, -np.inf, threat.high)
        self.low, self.high = torch.tensor(np.array([low, high]), dtype=dtype).to(
            device
        )
        self.scale = tensor(threat.scale, (threat.scale != 1).any())
        self.step = tensor(threat.is_integer / threat.scale, threat.is_integer.any())
        self.holes = tensor(threat.holes, len(threat.holes))
        self.has_missing = has_missing
        # A value and its bound are each rounded, so a whole step may seem to pass it.
        self._spacing = tensor(np.finfo("d").eps + threat.is_single * np.finfo("f").eps)
        self.rules = RulesOnMoves.of(threat, device)

    def __getitem__(self, rows: Tensor) -> Self:
        if self.low.ndim == 1:
            return self
        part = copy(self)
        for name in ("low", "high", "scale", "step"):
            if (values := getattr(self, name)) is not None:
                setattr(part, name, values.index_select(0, rows))
        part.rules = self.rules and self.rules[rows]
        return part

    def ball(self, X: Tensor, norm: str, radius: float | Tensor) -> Ball:
        """Return the moves `u` that are open to each row; a NaN in `X` has none."""
        low, high = self.low - X, self.high - X
        for way, side in ((-1, low), (1, high)):
            if self.step is not None:
                slack = ((X.abs() + side.abs()) * self._spacing).clamp_max_(0.25)
                side += way * slack * (self.step > 0)
            if self.scale is not None:
                side /= self.scale
            if self.has_missing:
                side.nan_to_num_(0)
        low.clamp_max_(0).clamp_min_(-radius)
        high.clamp_min_(0).clamp_max_(radius)
        radii = X.new_zeros(len(X), 1).add_(radius)
        ball = BALLS[norm](radii, low, high, self.step)
        if self.step is not None:
            ball = self._in_whole_steps(ball, X, self.step)
        if self.rules is None:
            return ball
        rules = self.rules.within(ball.low, ball.high)
        low, high = (
            side.to(X) for side in rules.tighten(ball.low, ball.high, self.step)
        )
        ball = replace(ball, low=low.clamp_max(0), high=high.clamp_min(0))
        if self.step is not None and self.holes is not None:
            ball = self._in_whole_steps(ball, X, self.step)
        return ball.under(rules.beyond_box())

    def _in_whole_steps(self, ball: Ball, X: Tensor, step: Tensor) -> Ball:
        """Cut the box to its last whole steps that are no holes."""
        tolerance = max(ROUNDING, 4 * torch.finfo(X.dtype).eps)
        ends = torch.stack([ball.low, ball.high])
        steps = (ends * (1 + tolerance) / step).trunc()
        if self.holes is not None:
            for _ in self.holes:
                is_hole = ((X + steps)[..., None, :] == self.holes).any(dim=-2)
                steps = steps - steps.sign() * is_hole
        low, high = (steps * step).where(step > 0, ends)
        return replace(ball, low=low, high=high)
