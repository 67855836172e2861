"""Hand a sum of trees to Veritas (Devos, Meert and Davis, 2021)."""

from typing import Any

import numpy as np

from ._pruned import Margin

STEPS_PER_EFFORT = 100
# Veritas numbers a variable's cuts in 16 bits, and does not say when they overflow.
_MOST_CUTS = 65_000


def start_search(veritas: Any, margin: Margin, width: int, least: float) -> Any:
    """Return a search for all cells of `width` variables with at least this margin."""
    config = veritas.Config(veritas.HeuristicType.MAX_OUTPUT)
    config.ignore_state_when_worse_than = least
    config.stop_when_optimal = False
    return config.get_search(_ensemble(veritas, margin, width))


def _ensemble(veritas: Any, margin: Margin, width: int) -> Any:
    base, values, leaves, splits, variables = margin
    ensemble = veritas.AddTree(1, veritas.AddTreeType.REGR)
    ensemble.set_base_score(0, base)
    groups = leaves.group.tolist()
    trees = {index: ensemble.add_tree() for index in dict.fromkeys(groups)}
    if not trees:
        ensemble.add_tree()
    variables = variables + width * _parts(variables, splits.cut)
    parts = splits.group, splits.place, variables, splits.cut
    for tree, place, variable, cut in zip(*(p.tolist() for p in parts), strict=True):
        trees[tree].split(place, variable, cut)
    for tree, place, value in zip(
        groups, leaves.place.tolist(), values.tolist(), strict=True
    ):
        trees[tree].set_leaf_value(place, 0, value)
    return ensemble


def _parts(variables: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """Share out each variable's cuts among parts that Veritas can number.

    It takes the parts for unrelated variables, so some cells that it finds are empty.
    """
    if len(cuts) <= _MOST_CUTS:
        return np.zeros_like(variables)
    pairs, inverse = np.unique(np.c_[variables, cuts], axis=0, return_inverse=True)
    ranks = np.arange(len(pairs)) - np.searchsorted(pairs[:, 0], pairs[:, 0])
    return ranks[inverse.ravel()] // _MOST_CUTS
