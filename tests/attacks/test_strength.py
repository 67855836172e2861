"""The default attack on small tables, against grids, exact answers and itself."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial import KDTree
from sklearn import datasets
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, minmax_scale

from skpca_robust import MarginAttack, RobustnessScorer, robustness_curve
from tests.oracles import ORDERS, can_be_broken

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def network(*sizes, activation="relu"):
    return MLPClassifier(
        sizes, activation, solver="lbfgs", max_iter=150, random_state=0
    )


def chequers():
    X = np.random.default_rng(0).random((300, 2))
    return X, (3 * X).astype(int).sum(axis=1) % 2


PLANES = {
    "circles": lambda: datasets.make_circles(
        300, noise=0.06, factor=0.4, random_state=0
    ),
    "blobs": lambda: datasets.make_blobs(300, centers=7, random_state=3),
    "chequers": chequers,
}


@pytest.mark.parametrize(
    ("name", "activation"),
    [("circles", "relu"), ("circles", "tanh"), ("blobs", "relu"), ("chequers", "relu")],
)
def test_a_fine_grid_finds_no_more_in_two_dimensions(name, activation):
    X, y = PLANES[name]()
    X = minmax_scale(X)
    model = make_pipeline(StandardScaler(), network(16, 16, activation=activation))
    model.fit(X, y)
    X, y = X[:100], y[:100]
    grid = np.stack(np.meshgrid(*[np.linspace(0, 1, 201)] * 2), axis=-1).reshape(-1, 2)
    answers = model.predict(grid)
    trees = {label: KDTree(grid[answers != label]) for label in set(y)}
    for norm, order in ORDERS.items():
        nearest = [
            trees[label].query(x, p=order)[0] for x, label in zip(X, y, strict=True)
        ]
        for eps in (0.05, 0.15, 0.4, 1.0):
            by_grid = np.mean((model.predict(X) == y) & (np.array(nearest) > eps))
            assert RobustnessScorer(norm, eps)(model, X, y) <= by_grid + 0.005


@pytest.mark.parametrize(("norm", "eps"), [("linf", 0.1), ("l1", 0.4)])
@pytest.mark.parametrize("sizes", [(10,), (6, 5)])
def test_an_exact_solver_finds_no_more_in_thirteen_columns(sizes, norm, eps):
    X, y = datasets.load_wine(return_X_y=True)
    X = minmax_scale(X)
    model = network(*sizes).fit(X, y)
    layers = list(zip(model.coefs_, model.intercepts_, strict=True))
    X, y = X[::6], y[::6]
    exact = [
        not can_be_broken(layers, x, label, -x, 1 - x, norm, eps)
        for x, label in zip(X, y, strict=True)
    ]
    assert_array_equal(RobustnessScorer(norm, eps).evaluate(model, X, y).robust, exact)
    assert 0.1 < np.mean(exact) < 0.9


@cache
def in_mixed_units(width):
    """A class that lies between two others, in columns from 1e-6 to 1e12."""
    rng = np.random.default_rng(width)
    Z, units = rng.random((200, width)), 10.0 ** rng.integers(-6, 13, width)
    score = Z @ rng.normal(size=width)
    y = np.abs(score - score.mean()) < 0.6 * score.std()
    model = make_pipeline(StandardScaler(), network(16)).fit(Z * units, y)
    return model, (Z * units)[:60], y[:60], units


@pytest.mark.parametrize("is_scaled", [True, False])
@pytest.mark.parametrize("width", [2, 7, 30, 60])
def test_a_larger_set_never_leaves_more_rows(width, is_scaled):
    model, X, y, units = in_mixed_units(width)
    limits = {"bounds": (0, units), "feature_scale": units if is_scaled else None}
    radii = np.array([0.01, 0.05, 0.3, 1.0]) * (1 if is_scaled else np.median(units))
    scores = np.array(
        [
            [RobustnessScorer(norm, eps, **limits)(model, X, y) for eps in radii]
            for norm in ("l1", "l2", "linf")
        ]
    )
    assert (np.diff(scores, axis=0) <= 0).all()
    assert (np.diff(scores, axis=1) <= 0).all()
    assert scores[0, 0] > scores[-1, -1] or not is_scaled
    assert (robustness_curve(model, X, y, eps=radii, **limits) <= scores[-1]).all()


@pytest.mark.parametrize(("norm", "eps"), [("l1", 0.1), ("l2", 0.07), ("linf", 0.03)])
def test_other_units_change_no_verdict(norm, eps):
    model, X, y, units = in_mixed_units(7)
    plain = make_pipeline(StandardScaler().fit(X / units), model[-1])
    plain[0].mean_, plain[0].scale_ = model[0].mean_ / units, model[0].scale_ / units
    expected = RobustnessScorer(norm, eps, certify=10).evaluate(plain, X / units, y)
    result = RobustnessScorer(
        norm, eps, bounds=(0, units), feature_scale=units, certify=10
    ).evaluate(model, X, y)
    assert_array_equal(result.robust, expected.robust)
    assert_array_equal(result.certified, expected.certified)
    assert 0 < result.certified_accuracy < result.accuracy


def test_a_class_between_two_others_is_found_at_any_radius():
    X, y = datasets.load_iris(return_X_y=True)
    X, y = minmax_scale(X), y == 1
    model = network(32).fit(X, y)
    assert [RobustnessScorer(eps=eps)(model, X, y) for eps in (0.3, 0.5, 1)] == [
        0,
        0,
        0,
    ]


def test_more_sampling_only_adds_fooled_rows_whatever_the_batch():
    model, X, y, units = in_mixed_units(30)

    def robust(rows, *effort):
        scorer = RobustnessScorer(
            "l1",
            0.15,
            bounds=(0, units),
            feature_scale=units,
            attack=MarginAttack(*effort),
        )
        return scorer.evaluate(model, X[rows], y[rows]).robust

    masks = [
        robust(..., *effort) for effort in [(1, 0), (1, 1), (6, 1), (6, 3), (30, 4)]
    ]
    assert (np.diff(np.array(masks, dtype=int), axis=0) <= 0).all()
    assert_array_equal(robust(slice(1, None, 3), 30, 4), masks[-1][1::3])
