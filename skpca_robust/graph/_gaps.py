"""Spell out, as plain splits, that a tree takes some numbers for missing values."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from ._ops import Opaque
from ._trees import Gap, Nodes, Trees

MOST_NODES = 10**6


def unfolded(forest: Trees, tags: np.ndarray, movable: np.ndarray) -> Trees | Opaque:
    """Return the same model, with its `gaps` as cells of the features that may move."""
    is_swapped = tags["is_pure"] & ~np.isin(tags["mover"], movable)
    moving = np.flatnonzero((tags["mover"] >= 0) & ~is_swapped)
    features = {*moving.tolist()} - {*forest.categories}
    if not (forest.gaps and features):
        return replace(forest, unfolded=features) if forest.gaps else forest
    trees, room = [], MOST_NODES + len(forest.nodes.left)
    for tree in forest.trees:
        if (found := _unfolded(tree, features, forest.gaps, room)) is None:
            return Opaque(
                f"{forest.source} takes some numbers, such as 0, for missing values, and "
                f"following them takes over {MOST_NODES:,} more nodes. Let fewer columns "
                "move, or fit it on dense rows in which only NaN is missing."
            )
        trees.append(found)
        room -= len(found.left)
    return replace(forest, trees=trees, unfolded=features)


def _unfolded(
    tree: Nodes, features: Collection[int], gaps: Sequence[Gap], room: int
) -> Nodes | None:
    """Split wherever the way at a node changes, and copy what lies below.

    A copy leaves out what its values cannot reach. NaN goes where the first gap does.
    """
    feature, limit, left, right, missing_left = (part.tolist() for part in tree[:5])
    ends = [end for gap in gaps for end in gap]

    def child(node: int, value: float) -> int:
        is_missing = any(low <= value < high for low, high in gaps)
        is_left = missing_left[node] if is_missing else value < limit[node]
        return left[node] if is_left else right[node]

    # Each new node stands for an old one, and for the ranges of values that get there.
    pending: list[tuple[int, dict[int, Gap]]] = [(0, {})]
    rows = []
    for node, ranges in pending:
        while left[node] >= 0 and (j := feature[node]) in features:
            low, high = ranges.get(j, (-np.inf, np.inf))
            first = child(node, low)
            edges = (edge for edge in (*ends, limit[node]) if low < edge < high)
            if cuts := [edge for edge in edges if child(node, edge) != first]:
                cut = min(cuts)
                rows.append((node, cut, len(pending), gaps[0][0] < cut))
                pending.append((first, ranges | {j: (low, cut)}))
                pending.append((node, ranges | {j: (cut, high)}))
                break
            node = first
        else:
            start = len(pending) if left[node] >= 0 else -1
            rows.append((node, limit[node], start, missing_left[node]))
            if start >= 0:
                pending += (left[node], ranges), (right[node], ranges)
        if len(pending) > room:
            return None
    old, limits, lefts, defaults = map(np.array, zip(*rows, strict=True))
    subsets = {
        i: tree.subsets[n] for i, (n, *_) in enumerate(rows) if n in tree.subsets
    }
    rights = lefts + (lefts >= 0)
    return Nodes(
        tree.feature[old], limits, lefts, rights, defaults, tree.values[old], subsets
    )
