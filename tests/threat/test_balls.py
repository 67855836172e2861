"""Seeded property tests of the geometry."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from skpca_robust.threat._norms import BALLS
from tests.oracles import ORDERS, assert_within, best_gain

CASES = [(norm, radius) for norm in ORDERS for radius in (0.05, 1.5, 12.0, 500.0)]


def random_ball(norm, radius, width=90):
    rng = np.random.default_rng(0)
    X = np.clip(rng.uniform(-0.3, 1.3, (12, width)), 0, 1)
    X[0], X[1], X[11] = 0, 1, 0.999
    slope = rng.standard_cauchy(X.shape) * (rng.random(X.shape) < 0.9)
    slope[2] = 0
    low, high = (torch.tensor(side).clamp(-radius, radius) for side in (-X, 1 - X))
    return BALLS[norm](torch.full_like(low[:, :1], radius), low, high), X, slope


@pytest.mark.parametrize(("norm", "radius"), CASES)
def test_linear_maximiser_is_optimal(norm, radius):
    ball, X, slope = random_ball(norm, radius)
    corner = ball.linear_maximiser(torch.tensor(slope)).numpy()
    assert_within(X + corner, X, norm, radius, slack=1e-9)
    expected = [
        best_gain(g, -x, 1 - x, norm, radius) for g, x in zip(slope, X, strict=True)
    ]
    assert_allclose((corner * slope).sum(axis=1), expected, rtol=1e-7, atol=1e-9)
    single = (
        ball.to(torch.float32).linear_maximiser(torch.tensor(slope).float()).numpy()
    )
    assert_allclose((single * slope).sum(axis=1), expected, rtol=2e-3, atol=1e-6)


@pytest.mark.parametrize(("norm", "radius"), CASES)
def test_projection_is_the_nearest_point(norm, radius):
    ball, X, _ = random_ball(norm, radius)
    point = np.clip(np.random.default_rng(1).random(X.shape) - X, -radius, radius)
    nearest = ball.project(torch.tensor(point)).numpy()
    assert_within(X + nearest, X, norm, radius, slack=1e-9)
    # A point is the projection if no point of the set lies further along the residual.
    for x, residual, found in zip(X, point - nearest, nearest, strict=True):
        assert best_gain(residual, -x, 1 - x, norm, radius) <= residual @ found + 1e-7


def test_l1_projection_treats_each_row_by_itself():
    points = torch.tensor([[3, 1, 0], [0.1, 0.1, 0.1]])
    ball = BALLS["l1"](
        torch.ones(2, 1), torch.full((2, 3), -9.0), torch.full((2, 3), 9.0)
    )
    assert_allclose(ball.project(points), [[1, 0, 0], [0.1, 0.1, 0.1]], atol=1e-6)


@pytest.mark.parametrize(("norm", "radius"), [("l1", 5), ("l2", 1), ("linf", 0.1)])
def test_ascent_stays_inside_and_nears_the_optimum(norm, radius):
    ball, X, _ = random_ball(norm, radius)
    slope = torch.tensor(np.random.default_rng(1).normal(size=X.shape))
    point = ball.random_start(torch.Generator().manual_seed(0))
    assert (point.abs().sum(dim=1) > 0).all()
    for _ in range(10):
        assert_within(X + point.numpy(), X, norm, radius, slack=1e-9)
        point = ball.ascend(point, slope.clone(), radius / 4)
    share = (point * slope).sum() / (ball.linear_maximiser(slope) * slope).sum()
    assert 0.9 < share <= 1 + 1e-9


@pytest.mark.parametrize(("norm", "radius"), CASES)
@pytest.mark.parametrize("n_sorted", [1, None])
def test_fixed_work_stays_inside_and_treats_each_row_by_itself(norm, radius, n_sorted):
    ball, X, slope = random_ball(norm, radius)
    ball = replace(ball, n_sorted=n_sorted or ball.count_sorted())
    gradient, some = torch.tensor(slope), torch.tensor([3, 11])
    start = ball.random_start(torch.Generator().manual_seed(0))
    corner = ball.linear_maximiser(gradient)
    stepped = ball.ascend(start.clone(), gradient.clone(), ball.radius / 2)
    for point in (start, corner, stepped):
        assert_within(X + point.numpy(), X, norm, radius, slack=1e-9)
    assert_allclose(ball[some].linear_maximiser(gradient[some]), corner[some])
    alone = ball[some].ascend(start[some], gradient[some], radius / 2)
    assert_allclose(alone, stepped[some], atol=1e-12)


@pytest.mark.parametrize(("norm", "radius"), CASES)
def test_fixed_work_nears_the_optimum(norm, radius):
    ball, X, _ = random_ball(norm, radius)
    slope = np.random.default_rng(1).normal(size=X.shape)
    ball = replace(ball, n_sorted=ball.count_sorted())
    corner = ball.linear_maximiser(torch.tensor(slope)).numpy()
    best = [
        best_gain(g, -x, 1 - x, norm, radius) for g, x in zip(slope, X, strict=True)
    ]
    assert ((corner * slope).sum(axis=1) >= 0.95 * np.array(best)).all()


def test_a_point_inside_is_not_taken_to_the_edge_by_rounding():
    one = torch.ones(1, 2)
    ball = BALLS["l2"](one[:, :1], -one, one, step=torch.tensor([0.25, 0]))
    assert ball.round_inside(torch.tensor([[0.24, 0.1]]))[0].tolist() == pytest.approx(
        [0.25, 0.1]
    )
