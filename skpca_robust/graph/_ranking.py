"""Rank swaps by the gradient, in time and memory that are linear in the categories."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..data._rows import Rows
from ..data._tensors import to_tensor
from ._affine import chain
from ._ops import Factor
from ._swaps import KEEP, MISSING, Swaps

_SMALL_MATRIX = 2**14


class Ranking:
    """The effect of each category on the features, as measured on one `row`.

    Any `factors` follow the steps.
    """

    def __init__(
        self,
        swaps: Swaps,
        row: Rows,
        device: torch.device,
        dtype: torch.dtype,
        factors: Sequence[Factor] = (),
    ) -> None:
        effects, sizes = chain(swaps.effects(row), factors), np.array(swaps.sizes)
        if np.prod(effects.shape) <= max(_SMALL_MATRIX, 4 * effects.nnz):
            effects = effects.toarray()
        self.effects = to_tensor(effects, device, dtype)
        self.max_swaps = swaps.max_swaps
        # Where each column's categories start, and whose each category is.
        starts = np.minimum(sizes.cumsum() - sizes, sizes.sum() - 1)
        self._starts = to_tensor(starts, device, torch.long)
        self._owners = to_tensor(
            np.repeat(range(len(sizes)), sizes), device, torch.long
        )
        # A swap is numbered by its two categories, among those of all columns.
        pairs = [
            (starts[i] + part) @ [sizes.sum(), 1] for i, part in swaps.pairs.items()
        ]
        self._pairs = (
            to_tensor(np.concatenate(pairs), device, torch.long) if pairs else None
        )
        is_limited = np.repeat([i in swaps.pairs for i in range(len(sizes))], sizes)
        self._is_limited = to_tensor(is_limited, device, torch.bool)

    def propose(self, gradient: Tensor, codes: Tensor, count: int) -> Tensor:
        """Return up to `count` swaps for each row, by its `gradient` on the features.

        Each changes a different category, and beside it those that do most in other
        columns.
        """
        values, owners = (self.effects @ gradient.T).T, self._owners
        options = torch.arange(len(owners)).to(owners) - self._starts[owners]
        gains = values - values.gather(1, self._starts + codes.clamp_min(0))[:, owners]
        own = codes[:, owners]
        gains.masked_fill_((own == options) | (own == MISSING), -torch.inf)
        if self._pairs is not None:
            pairs = (
                (self._starts[owners] + own) * len(owners)
                + self._starts[owners]
                + options
            )
            is_barred = self._is_limited & ~torch.isin(pairs, self._pairs)
            gains.masked_fill_(is_barred, -torch.inf)
        gain, chosen = gains.topk(min(count, len(owners)), dim=1)
        column = owners[chosen][..., None]
        swaps = codes.new_full((*chosen.shape, codes.shape[1]), KEEP)
        if self.max_swaps > 1:
            index = owners.expand_as(gains)
            most = gains.new_full(codes.shape, -torch.inf)
            most.scatter_reduce_(1, index, gains, "amax")
            leaders = options.where(gains == most[:, owners], len(owners))
            best = torch.full_like(codes, len(owners))
            best.scatter_reduce_(1, index, leaders, "amin")
            others = most[:, None].expand_as(swaps).scatter(2, column, -torch.inf)
            rise, places = others.topk(self.max_swaps - 1, dim=2)
            added = best[:, None].expand_as(swaps).gather(2, places)
            swaps.scatter_(2, places, added.where(rise > 0, KEEP))
        swaps.scatter_(2, column, options[chosen][..., None])
        return swaps.masked_fill_(gain.isinf()[..., None], KEEP)

    def change(self, codes: Tensor, swaps: Tensor) -> Tensor:
        """Return what swaps of shape (n_rows, n_swaps, n_columns) add to the features."""
        is_made = (swaps != KEEP).to(self.effects.dtype)
        shares = is_made.new_zeros((*swaps.shape[:2], len(self._owners)))
        for sign, places in ((1, swaps), (-1, codes[:, None].expand_as(swaps))):
            shares.scatter_add_(2, self._starts + places.clamp_min(0), sign * is_made)
        return (shares.flatten(0, 1) @ self.effects).unflatten(0, swaps.shape[:2])
