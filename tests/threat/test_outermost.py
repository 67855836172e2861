"""The quick outer end of a move, against the exact one."""

import numpy as np
import pytest

from skpca_robust.threat._reach import Reach


@pytest.mark.parametrize("way", [-1, 1])
def test_it_goes_as_far_as_any_rounding_and_hardly_further(way):
    rng, shape = np.random.default_rng(0), (2000, 6)
    scale, is_single = 10.0 ** rng.integers(-6, 9, 6), np.arange(6) % 2 == 0
    X = (rng.normal(size=shape) * 10.0 ** rng.integers(-2, 4, shape)).round(2) * scale
    X[:, is_single] = X[:, is_single].astype("f")
    u = way * rng.choice([0, 0.1, 0.29, 1, 1.05], shape)
    free, none = np.zeros(6, int), np.zeros((0, 6))
    reach = Reach(X.min(0), X.max(0), scale, free, free > 0, is_single, none)
    excess = way * (reach.outermost(X, u, way) - reach.beyond(X, u))
    assert excess.min() == 0
    assert (
        excess <= np.where(is_single, 2e-7, 1e-11) * (abs(X) + abs(u) * scale)
    ).all()
    assert not excess[u == 0].any()


def test_a_whole_step_back_from_a_hole_ends_on_the_row_itself():
    X, one = np.array([[3e-7]], "f").astype(float), np.ones(1)
    hole = (X - 1).astype("f").astype(float)
    reach = Reach(-9 * one, 9 * one, one, 0 * one, one > 0, one > 0, hole)
    assert reach.off_holes(X, hole) == X


@pytest.mark.parametrize(
    ("u", "unit", "is_exact"), [(0.1, 10, True), (0.29, 1 / 0.29, False)]
)
def test_a_move_ends_on_a_round_number_only_as_it_was_written(u, unit, is_exact):
    one, none = np.ones(1), np.zeros((0, 1))
    reach = Reach(-9 * one, 9 * one, unit * one, 0 * one, one < 0, one < 0, none)
    (end,) = reach.beyond(one[None], -u * one[None])
    assert end == 0 if is_exact else -1e-11 < end < 0
