"""A guard's distance, against a closed form and against brute force."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import brentq, minimize_scalar
from sklearn.neighbors import NearestCentroid
from sklearn.tree import DecisionTreeClassifier

import skpca_robust as sr
from tests.evaluation.test_guard import X, assert_true_origins, guarded
from tests.graph.hand_made import line
from tests.threat.brute_force import (
    FIELDS,
    JOBS,
    ORDERS,
    fitted,
    neighbours,
    reaches,
    threat_with,
)

DUAL = {"l1": np.inf, "l2": 2, "linf": 1}
CASES = FIELDS | {"rules": FIELDS["relative"] | {"rules": ["a + b <= 1"]}}
SCALE = np.array([1e-4, 3.0, 2e6])
WEIGHTS, ROWS = [1, -2, 0.5] / SCALE, np.random.default_rng(0).normal(size=(40, 3))


@pytest.mark.parametrize(
    ("norm", "eps"), [("l1", 1.5), ("l2", 1), ("linf", 0.7), (("l1", "linf"), (1, 0.6))]
)
def test_a_linear_models_distance_is_its_margin_over_the_dual_norm(norm, eps):
    model, rows = line(WEIGHTS, 0.1), ROWS * SCALE
    threat = sr.Threat(norm, eps, bounds=None, feature_scale=SCALE)
    result = guarded(model, threat, rows).check(rows, distance=True)
    budgets = [*zip(np.atleast_1d(norm), np.atleast_1d(eps), strict=True)]
    reach = max(e * np.linalg.norm(WEIGHTS * SCALE, DUAL[n]) for n, e in budgets)
    truth = abs(model.decision_function(rows)) / reach
    assert 10 < (truth < 1).sum() < 38
    assert_allclose(result.distance, np.where(truth < 1, truth, np.inf), rtol=1.1e-3)
    moves = (result.X_original - rows)[result.suspect] / SCALE
    spent = np.min([np.linalg.norm(moves, ORDERS[n], 1) / e for n, e in budgets], 0)
    assert_allclose(spent, result.distance[result.suspect])
    assert_array_equal(
        model.predict(result.X_original) != result.prediction, result.suspect
    )


def test_a_relative_unit_is_a_share_of_the_origin_beside_an_absolute_one():
    rng = np.random.default_rng(0)
    rows = np.c_[rng.uniform(60, 150, 30), rng.normal(0, 5, 30)]
    threat = sr.Threat(eps=2, bounds=None, relative={0: 0.15}, feature_scale={1: 4})
    result = guarded(line([1, 1], -100), threat, rows).check(rows, distance=True)

    def margin(share, a, b, way):
        return a / (1 + way * 0.3 * share) + b - way * 8 * share - 100

    truth = np.array([brentq(margin, 0, 3, (*r, np.sign(r.sum() - 100))) for r in rows])
    assert 15 < (truth < 1).sum() < 30
    assert_allclose(result.distance, np.where(truth < 1, truth, np.inf), rtol=1.1e-3)


def test_in_l2_a_relative_distance_is_a_little_over_the_least():
    rows = np.c_[np.linspace(82, 122, 12), np.zeros(12)]
    threat = sr.Threat("l2", 1, bounds=None, relative={0: 0.2}, feature_scale={1: 15})
    result = guarded(line([1, 1], -100), threat, rows).check(rows, distance=True)

    def length(origin, a):
        return np.hypot((a - origin) / (0.2 * origin), (100 - origin) / 15)

    least = np.array(
        [minimize_scalar(length, (70, 130), args=a).fun for a in rows[:, 0]]
    )
    assert (result.distance >= least * (1 - 1e-9)).all()
    assert_allclose(result.distance, least, rtol=0.02)


def least_share(model, threat, rows):
    copies, origins = neighbours(rows, [*JOBS, "never seen"])
    is_origin = model.predict(origins) != model.predict(copies)
    is_origin &= reaches(threat, origins, copies)
    if threat.rules:
        is_origin &= (copies.a + copies.b <= (origins.a + origins.b).clip(1)).to_numpy()
    units = 0.4 * origins.a.abs() if threat.relative else 2, 2
    moves = [
        ((copies[name] - origins[name]) / unit).fillna(0)
        for name, unit in zip("ab", units, strict=True)
    ]
    lengths = np.linalg.norm(moves, ORDERS[threat.norm], axis=0)
    return np.where(is_origin, lengths, np.inf).reshape(len(rows), -1).min(axis=1)


@pytest.mark.parametrize(
    ("head", "fields", "norm"),
    [
        ("trees", "transitions", "linf"),
        ("trees", "transitions", "l2"),
        ("trees", "all but valid", "linf"),
        ("trees", "relative", "linf"),
        ("linear", "rules", "linf"),
        ("bent", "all but valid", "linf"),
        ("network", "all but valid", "linf"),
    ],
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_distances_equal_brute_force(head, fields, norm):
    model, threat = fitted(head), threat_with(CASES[fields], norm)
    guard = guarded(model, threat)
    result, plain = guard.check(X, distance=True), guard.check(X)
    truth = least_share(model, threat, X)
    assert_allclose(result.distance[~result.open], truth[~result.open], rtol=3e-3)
    assert result.open.sum() <= 2
    assert {0, np.inf} < {*truth}
    assert_true_origins(model, threat, X, result)
    assert_array_equal(result.suspect, plain.suspect)
    assert_array_equal(result.proved, plain.proved)
    assert plain.distance is None


def test_a_trees_distance_is_the_way_to_its_split():
    pytest.importorskip("veritas")
    model = DecisionTreeClassifier().fit([[99.0], [101.0]], [0, 1])
    rows, threat = (
        [[85.0], [110], [121]],
        sr.Threat(eps=1, bounds=None, relative={0: 0.2}),
    )
    found = guarded(model, threat, rows).check(rows, distance=True).distance
    assert_allclose(found, [0.75, 0.5, np.inf], rtol=1e-3)


def test_the_boundary_is_0_and_an_unknown_row_nan():
    guard = guarded(line([1], -0.5), sr.Threat(), np.array([[0.0], [1]]))
    found = guard.check([[0.5], [0.9], [1.5]], distance=True).distance
    assert_array_equal(found, [0, np.inf, np.nan])
    with pytest.raises(TypeError, match="takes no labels"):
        guard.check([[0.5]], [1])


def test_a_model_that_is_only_searched_ranks_its_suspects():
    rows = np.array([[0.0], [0.42], [0.53]])
    model = NearestCentroid().fit([[-0.1], [0.1], [0.9], [1.1]], [0, 0, 1, 1])
    with pytest.warns(UserWarning, match="can prove nothing"):
        found = guarded(model, sr.Threat(), rows).check(rows, distance=True).distance
    assert_allclose(found, [np.nan, 0.8, 0.3], rtol=3e-3)
