"""The check of monotone constraints, against every point of a grid."""

from itertools import product

import numpy as np
import pytest

from skpca_robust.graph._constraints import obeys
from skpca_robust.graph._trees import Nodes, Trees, for_class

SIGNS = np.array([1, -1, 0])


def random_tree(rng):
    """Return a few splits of the values 0 to 3, none of which leaves a side empty."""
    columns = {name: [] for name in ("feature", "limit", "left", "right", "missing")}

    def grow(low, high, depth):
        node, feature = len(columns["left"]), rng.integers(3)
        limit = rng.integers(low[feature], high[feature] + 1)
        for name, value in zip(columns, (feature, limit, -1, -1, False), strict=True):
            columns[name].append(value)
        if depth and limit > low[feature]:
            is_split = np.arange(3) == feature
            columns["missing"][node] = rng.random() < 0.5
            columns["left"][node] = grow(
                low, np.where(is_split, limit - 1, high), depth - 1
            )
            columns["right"][node] = grow(
                np.where(is_split, limit, low), high, depth - 1
            )
        return node

    grow(np.zeros(3, int), np.full(3, 3), 3)
    values = for_class(rng.integers(3, size=len(columns["left"])), 0, 1)
    return Nodes(*map(np.array, columns.values()), values)


def is_monotone(forest, values):
    points = np.array([*product(values, repeat=3)], float)
    scores = np.array([forest.totals(point)[1] for point in points]).reshape(-1, 1)
    steps = (points[None] - points[:, None]) * np.where(SIGNS, SIGNS, 1)
    are_missing = np.isnan(points[None]) & np.isnan(points[:, None])
    is_move = (np.where(SIGNS, steps >= 0, steps == 0) | are_missing).all(axis=2)
    return not (is_move & (scores > scores.T)).any()


def test_no_tree_that_falls_anywhere_passes_and_few_others_fail():
    rng, outcomes = np.random.default_rng(0), []
    for _ in range(300):
        forest = Trees([random_tree(rng)], np.asarray)
        outcomes.append(
            (obeys(forest, SIGNS), is_monotone(forest, [0, 1, 2, 3, np.nan]))
        )
    passes, truth = np.transpose(outcomes)
    assert not (passes & ~truth).any()
    assert 60 < passes.sum() < 240
    assert passes.sum() > 0.95 * truth.sum()


@pytest.mark.parametrize("missing_goes_left", [False, True])
def test_a_missing_value_can_break_what_holds_for_numbers(missing_goes_left):
    """Below a rising split, two of another column meet only at a missing value."""
    tree = Nodes(
        feature=np.array([0, 2, 2, 0, 0, 0, 0]),
        limit=np.array([2.0, 2, 2, 0, 0, 0, 0]),
        left=np.array([1, 3, 5, -1, -1, -1, -1]),
        right=np.array([2, 4, 6, -1, -1, -1, -1]),
        gap_goes_left=np.array([0, 0, missing_goes_left, 0, 0, 0, 0], bool),
        values=for_class([0, 0, 0, 0, 2, 1, 3], 0, 1),
    )
    forest = Trees([tree], np.asarray)
    assert is_monotone(forest, [0, 1, 2, 3])
    assert is_monotone(forest, [0, 1, 2, 3, np.nan]) != missing_goes_left
    assert obeys(forest, SIGNS) != missing_goes_left
