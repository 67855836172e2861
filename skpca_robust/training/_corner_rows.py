"""The table that robust boosting trains on: each row at its worst corners."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from sklearn.utils import gen_batches

from ..convert._constrained import Examples
from ..data._matrices import BLOCK_SIZE
from ..data._rows import Rows
from ..graph._feature_bounds import feature_bounds
from ..graph._swaps import KEEP
from ..graph._twin_ends import LARGEST, Ends, TwinEnds
from ._split import merge_equal_rows

Budgets = Sequence[tuple[str, float]]


# Among so few rows many splits tie, and the order of a sum would choose.
_FEW_ROWS = 256


class Part(NamedTuple):
    """The corners `at` some positions, with their labels and weights."""

    at: np.ndarray
    labels: np.ndarray
    weights: np.ndarray


class CornerRows(NamedTuple):
    """Twins on which any score is `lowest`, and `highest`.

    Each stands for a `share` of one of the training `rows`.
    """

    lowest: np.ndarray
    highest: np.ndarray
    rows: np.ndarray
    shares: np.ndarray

    def part(
        self, rows: np.ndarray, labels: np.ndarray, weights: np.ndarray, merges: bool
    ) -> Part:
        """Return those of some training rows. It may merge equal ones, if they are few."""
        at = np.flatnonzero(np.isin(self.rows, rows))
        labels, weights = labels[self.rows], weights[self.rows] * self.shares
        if merges and len(self.rows) <= _FEW_ROWS and len(at):
            both = np.c_[self.lowest, self.highest]
            at, weights = merge_equal_rows(both, labels, weights, at)
        return Part(at, labels[at], weights[at])

    def against(self, label: int, part: Part) -> Examples:
        """Set one class against the rest, each row at the corner that is worst for it."""
        table, y = self.highest[part.at], part.labels == label
        table[y] = self.lowest[part.at[y]]
        weights = None if (part.weights == 1).all() else part.weights
        return Examples(table, y.astype(int), weights)


def corner_rows(
    reach: TwinEnds,
    budgets: Budgets,
    table: Rows,
    given: Rows,
    attacks: np.ndarray,
    clean: np.ndarray,
) -> CornerRows:
    """Return them for raw rows, which reached the classifier as `given`.

    A row that `attacks` comes again as it is, with its share in `clean`, unless that is 0.
    """
    parts, is_rising = [], reach.twins.signs > 0
    size = max(1, BLOCK_SIZE // 8 // max(table.width, len(is_rising)))
    for span in gen_batches(len(table), size):
        rows = np.r_[span]
        received = reach.twins.table(given.take(rows))
        cases = [(received, received, rows, np.where(attacks[rows], clean[rows], 1))]
        if len(at := np.flatnonzero(attacks[rows])):
            low, high, may_vanish = _ends(
                reach, budgets, table.take(rows[at]), received[at]
            )
            shares = np.where(may_vanish.any(axis=1), 0.5, 1)
            cases.append((low, high, rows[at], shares))
            if may_vanish.any():
                low, high = (np.where(may_vanish, np.nan, side) for side in (low, high))
                cases.append((low, high, rows[at], 1 - shares))
        for low, high, own, shares in cases:
            kept = np.flatnonzero(shares)
            low, high = (
                side[kept].astype(received.dtype, copy=False) for side in (low, high)
            )
            corners = np.where(is_rising, low, high), np.where(is_rising, high, low)
            parts.append((*corners, own[kept], shares[kept]))
    return CornerRows(*map(np.concatenate, zip(*parts, strict=True)))


def _ends(reach: TwinEnds, budgets: Budgets, table: Rows, received: np.ndarray) -> Ends:
    own = reach.own(table) if reach.steps.steps else received
    ends = _moved(reach, budgets, table, own)
    if reach.has_mixed_swaps:
        ends = _with_mixed_swaps(reach, budgets, table, ends)
    else:
        reach.add_lookups(ends, table, own)
    for side in ends[:2]:
        if own is not received:
            # A cross-fitted encoder gave other features in fit than it gives now.
            side += np.nan_to_num(received - own)
        side.clip(-LARGEST, LARGEST, out=side)
    return ends


def _moved(reach: TwinEnds, budgets: Budgets, table: Rows, own: np.ndarray) -> Ends:
    each = (feature_bounds(reach.steps, table, *budget) for budget in budgets)
    return reduce(Ends.hull, (reach.moved(own, bounds) for bounds in each))


def _with_mixed_swaps(
    reach: TwinEnds, budgets: Budgets, table: Rows, ends: Ends
) -> Ends:
    """Add up what the `max_swaps` columns that do most can do to each end."""
    swaps, may_vanish = reach.steps.swaps, ends.may_vanish.copy()
    codes, gains = swaps.codes(table), np.zeros((2, len(swaps.sizes), *ends.low.shape))
    for index, swap in zip(swaps.owners, swaps.singles, strict=True):
        is_made = swaps.allows(codes, swap)[:, None]
        changed = swaps.apply(table, np.where(is_made, swap, KEEP))
        wider = ends.hull(_moved(reach, budgets, changed, reach.own(changed)))
        more = np.nan_to_num([ends.low - wider.low, wider.high - ends.high])
        gains[:, index] = np.maximum(gains[:, index], more.clip(max=LARGEST))
        may_vanish |= wider.may_vanish
    fall, rise = np.sort(gains, axis=1)[:, -swaps.max_swaps :].sum(axis=1)
    return Ends(ends.low - fall, ends.high + rise, may_vanish)
