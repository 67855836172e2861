"""Branch and bound over one row's swaps, where they are too many to try.

An *option* gives one column one other category, and a swap makes a few options.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

# For each unit of effort: the sets that are bounded, and the swaps that are handed on.
_SETS, _SWAPS = 100, 10
_SETS_AT_ONCE, _FEW = 256, 16


class SwapSets(NamedTuple):
    """Each set makes the options in `made`, and up to `left` more in its `free` columns.

    `made` is padded with -1.
    """

    made: np.ndarray
    free: np.ndarray
    left: np.ndarray

    def take(self, sets: np.ndarray | slice) -> "SwapSets":
        """Return some of them."""
        return SwapSets(*(part[sets] for part in self))


# For each set, an upper bound on every margin.
SetBound = Callable[[SwapSets], np.ndarray]


def narrow(
    bound: SetBound, owners: np.ndarray, max_swaps: int, effort: int
) -> tuple[np.ndarray, float]:
    """Return the swaps that may meet the criterion, worst first, and a bound on the rest.

    `owners` has each option's column. The row as it stands is left to the caller. If the
    effort runs out, the bound is not negative.
    """
    free = np.ones((1, owners.max() + 1), bool)
    sets = SwapSets(
        np.full((1, max_swaps), -1), free, np.minimum([max_swaps], free.size)
    )
    ceilings, rest, spent = bound(sets), -np.inf, 0
    ranks = None
    while True:
        is_safe = ceilings < 0
        rest = max(rest, ceilings[is_safe].max(initial=-np.inf))
        order = np.argsort(-ceilings, kind="stable")[: np.count_nonzero(~is_safe)]
        sets, ceilings = sets.take(order), ceilings[order]
        wide = np.flatnonzero(sets.left > 0)
        is_many = len(ceilings) - len(wide) > _SWAPS * effort
        if is_many or not len(wide) or spent >= _SETS * effort:
            break
        ranks = _ranks(bound, owners, max_swaps) if ranks is None else ranks
        chosen = wide[: max(1, _SETS_AT_ONCE // len(owners))]
        parts = _split(sets.take(chosen), owners, ranks)
        kept = np.delete(np.arange(len(ceilings)), chosen)
        sets = SwapSets(*map(np.concatenate, zip(sets.take(kept), parts, strict=True)))
        ceilings = np.r_[ceilings[kept], bound(parts)]
        spent += len(parts.left)
    # Where no proof can follow, a few may still be adversarial examples.
    single = np.flatnonzero(sets.left == 0)[: _FEW if is_many or len(wide) else None]
    return sets.made[single], max(
        rest, np.delete(ceilings, single).max(initial=-np.inf)
    )


def _ranks(bound: SetBound, owners: np.ndarray, max_swaps: int) -> np.ndarray:
    """Rank the columns by the harm that one swap does, so the worst are fixed first."""
    made = np.full((len(owners), max_swaps), -1)
    made[:, 0] = range(len(owners))
    none = np.zeros((len(owners), owners.max() + 1), bool)
    harm = np.full(none.shape[1], -np.inf)
    np.maximum.at(harm, owners, bound(SwapSets(made, none, 0 * owners)))
    return np.argsort(np.argsort(-harm, kind="stable"))


def _split(sets: SwapSets, owners: np.ndarray, ranks: np.ndarray) -> SwapSets:
    """Part each set by the next option that it makes, in the order of `ranks`, if any."""
    parents, options = np.nonzero(sets.free[:, owners])
    made, free, left = sets.take(parents)
    made[np.arange(len(made)), (made >= 0).sum(axis=1)] = options
    free &= ranks > ranks[owners[options], None]
    left = (left - 1) * free[:, owners].any(axis=1)
    ended = sets.take(sets.made[:, 0] >= 0)
    return SwapSets(
        np.r_[made, ended.made],
        np.r_[free & (left > 0)[:, None], np.zeros_like(ended.free)],
        np.r_[left, 0 * ended.left],
    )
