"""Check on fitted trees that their monotone constraints hold."""

import numpy as np

from ._trees import Trees

_BLOCK_VALUES = 2**21


def allowance(booster: Trees) -> float:
    """Return by how much one tree may fall: a library clamps its leaves in floats."""
    share = 2.0**-20 if booster.dtype == "f" else 2.0**-40
    return share * float(abs(booster.nodes.values).max())


def obeys(booster: Trees, signs: np.ndarray) -> bool:
    """Whether no tree falls when columns move as their `signs` say, and others stay.

    That is up to its `allowance`. A missing value stays missing. The booster has one
    output, for the second class.
    """
    if booster.gaps or not booster.scale > 0:
        return False
    nodes, starts = booster.nodes, booster.roots
    sizes = np.diff([*starts, len(nodes.left)])
    least, most = _value_ranges(booster)
    least += allowance(booster)
    inner = np.flatnonzero(nodes.left >= 0)
    left, right, sign = (
        nodes.left[inner],
        nodes.right[inner],
        signs[nodes.feature[inner]],
    )
    # Most libraries keep all of a split's one side under all of its other.
    overlaps = np.where(sign > 0, most[left] > least[right], most[right] > least[left])
    unsure = np.searchsorted(starts, inner[overlaps & (sign != 0)], "right") - 1
    unsure = np.unique(unsure)
    size = max(1, _BLOCK_VALUES // sizes.max() ** 2)
    return all(
        _leaves_are_ordered(booster, signs, starts[part], sizes[part])
        for part in np.split(unsure, range(size, len(unsure), size))
        if len(part)
    )


def _value_ranges(booster: Trees) -> tuple[np.ndarray, np.ndarray]:
    """Return the least and the greatest leaf below each node."""
    nodes, levels = booster.nodes, []
    level = booster.roots
    while len(level := level[nodes.left[level] >= 0]):
        levels.append(level)
        level = np.r_[nodes.left[level], nodes.right[level]]
    least, most = nodes.values[:, 1].copy(), nodes.values[:, 1].copy()
    for level in reversed(levels):
        left, right = nodes.left[level], nodes.right[level]
        least[level] = np.minimum(least[left], least[right])
        most[level] = np.maximum(most[left], most[right])
    return least, most


def _leaves_are_ordered(
    booster: Trees, signs: np.ndarray, starts: np.ndarray, sizes: np.ndarray
) -> bool:
    """Whether, in these trees, no move leads from a leaf to a lower one.

    Each node but the root stands for the test that leads to it. Two leaves are kept apart
    if a test on the way to the first rules out one on the way to the second.
    """
    nodes, places = booster.nodes, np.arange(sizes.max())
    is_real = places < sizes[:, None]
    at = starts[:, None] + places * is_real
    parent, inner = np.arange(len(nodes.left)), np.flatnonzero(nodes.left >= 0)
    parent[nodes.left[inner]] = parent[nodes.right[inner]] = inner
    split = parent[at]
    is_test, is_left = split != at, nodes.left[split] == at

    def pairs(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return values[:, :, None], values[:, None, :]

    (left, then_left), (limit, then_limit) = pairs(is_left), pairs(nodes.limit[split])
    sign = signs[nodes.feature[split]][:, :, None]
    must_fall = ~left & then_left & (limit >= then_limit)
    must_rise = left & ~then_left & (limit <= then_limit)
    clashes = (must_fall & (sign >= 0)) | (must_rise & (sign <= 0))
    clashes &= np.equal(*pairs(nodes.feature[split]))
    clashes &= ~np.logical_and(*pairs(nodes.gap_goes_left[split] == is_left))
    clashes &= ~np.isin(nodes.feature[split], [*booster.categories])[:, :, None]
    clashes |= np.equal(*pairs(split)) & (left != then_left) & (sign == 0)
    clashes &= np.logical_and(*pairs(is_test))

    paths = np.zeros(clashes.shape, np.float32)
    tree, place = np.nonzero(is_leaf := is_real & (nodes.left[at] < 0))
    above = at[tree, place]
    while (is_below := parent[above] != above).any():
        tree, place, above = tree[is_below], place[is_below], above[is_below]
        paths[tree, place, above - starts[tree]] = 1
        above = parent[above]
    are_apart = paths @ clashes.astype(np.float32) @ paths.swapaxes(1, 2) > 0
    falls = np.subtract(*pairs(nodes.values[at, 1])) > allowance(booster)
    falls &= np.logical_and(*pairs(is_leaf))
    return not (falls & ~are_apart).any()
