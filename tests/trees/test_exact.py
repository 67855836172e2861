"""The attack on trees, and the proof, equal brute force on every row."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import skpca_robust as sr
from tests.trees.brute_force import TREES, table, withstands

each_library = pytest.mark.parametrize("name", TREES)
# Their thresholds are drawn anywhere, so only whole steps can be enumerated.
OFF_GRID = "extra tree", "extra forest"
NATIVE = "histograms", "lightgbm", "xgboost"
QUARTERS = np.arange(-6, 7) / 4


def assert_decided(model, X, y, threat, truth):
    for certify in (False, True):
        result = sr.RobustnessScorer(threat=threat, certify=certify).evaluate(
            model, X, y
        )
        assert_array_equal(result.robust, truth)
        assert result.exact
    assert_array_equal(result.certified, truth)
    assert 0 < truth.mean() < result.accuracy
    assert (model.predict(result.X_adv).ravel() != y)[~truth].all()


@each_library
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_rows_and_ends_that_lie_on_a_split(name, n_classes, dtype):
    X, y = table(0, n_classes=n_classes)
    X = X[[*"abc"]].astype(dtype)
    model, rows = (
        TREES[name]().fit(X, y),
        X[:80] + np.arange(80, dtype=dtype)[:, None] % 2 / 2,
    )
    integer = ["a", "b"] if name in OFF_GRID else None
    steps = [-1, 0, 1] if integer else QUARTERS
    threat = sr.Threat(eps=1.5, bounds=None, mutable=["a", "b"], integer=integer)
    truth = withstands(model, rows, y[:80], {"a": steps, "b": steps})
    assert_decided(model, rows, y[:80], threat, truth)


@each_library
def test_values_that_float32_merges(name):
    X, y = table(1, step=2.0)
    X = X[[*"abc"]].assign(a=X.a + 2**24)
    model, rows = TREES[name]().fit(X, y), X[:80].assign(a=X.a + np.arange(400) % 8 / 4)
    threat = sr.Threat(eps=2.25, bounds=None, mutable=["a"])
    truth = withstands(model, rows, y[:80], {"a": np.arange(-18, 19) / 8})
    assert_decided(model, rows, y[:80], threat, truth)


@pytest.mark.parametrize("name", [n for n in TREES if n != "boosting"])
@pytest.mark.parametrize("is_seen", [True, False])
def test_missing_values_stay_and_go_their_own_way(name, is_seen):
    X, y = table(2)
    whole = X[[*"abc"]]
    X = whole.mask(np.random.default_rng(0).random(whole.shape) < 0.2)
    model = TREES[name]().fit(X if is_seen else whole, y)
    threat = sr.Threat(eps=1, bounds=None, mutable=["a", "b"], integer=["a", "b"])
    truth = withstands(model, X[:80], y[:80], {"a": [-1, 0, 1], "b": [-1, 0, 1]})
    assert_decided(model, X[:80], y[:80], threat, truth)


@pytest.mark.parametrize("name", NATIVE)
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("swaps", [0, 1])
def test_native_categories(name, n_classes, swaps):
    X, y = table(3, n_classes=n_classes)
    X = X.assign(job=X.job.mask(X.index % 9 == 0))[["a", "job", "b", "c"]]
    model, jobs = TREES[name]().fit(X, y), list(X.job.cat.categories)
    threat = sr.Threat(
        eps=1.5, bounds=None, mutable=["a", "job"], categorical=["job"], max_swaps=swaps
    )
    rows = X[:80].assign(job=X.job.cat.reorder_categories(jobs[::-1]))
    truth = withstands(model, rows, y[:80], {"a": QUARTERS}, jobs * swaps)
    assert_decided(model, rows, y[:80], threat, truth)


@pytest.mark.parametrize("swaps", [0, 1])
@pytest.mark.parametrize("fraction", [0.5, -0.5])
def test_lightgbm_drops_the_fraction_of_a_code(swaps, fraction):
    X, y = table(3)
    X = X.assign(job=X.job.cat.codes + fraction * (X.index % 2))
    model = TREES["lightgbm"]().fit(X, y, categorical_feature=["job"])
    threat = sr.Threat(
        eps=1.5, bounds=None, mutable=["a", "job"], categorical=["job"], max_swaps=swaps
    )
    truth = withstands(model, X[:80], y[:80], {"a": QUARTERS}, [*{*X.job}] * swaps)
    assert_decided(model, X[:80], y[:80], threat, truth)


@pytest.mark.parametrize("name", ["forest", "boosting", *NATIVE])
def test_every_field_of_a_threat_behind_steps(name):
    X, y = table(4)
    X = X.assign(a=X.a.mask(X.index % 7 == 0), b=X.b * 1e6, job=X.job.astype(str))
    twice = make_union(StandardScaler(), FunctionTransformer(np.log1p))
    prepare = make_column_transformer(
        (make_pipeline(SimpleImputer(add_indicator=True), twice), ["a", "b"]),
        (OneHotEncoder(), ["job"]),
        remainder="passthrough",
    )
    model = make_pipeline(prepare, TREES[name]()).fit(X, y)
    threat = sr.Threat(
        eps=1.25,
        mutable=["a", "b", "job"],
        bounds=(0, None),
        feature_scale={"b": 1e6},
        direction={"b": "up"},
        integer=["a"],
        categorical=["job"],
        classes=[0],
    )
    moves = {"a": [-1, 0, 1], "b": np.arange(11) * 125_000}
    X, y = X[:80], y[:80]
    truth = withstands(model, X, y, moves, set(X.job))
    assert_decided(model, X, y, threat, np.where(y == 0, truth, model.predict(X) == y))


@pytest.mark.parametrize(("norm", "order", "eps"), [("l1", 1, 2), ("l2", 2, 1.5)])
@pytest.mark.parametrize("name", ["forest", "histograms"])
def test_other_norms(name, norm, order, eps):
    X, y = table(5)
    model, X, y = TREES[name]().fit(X[[*"abc"]], y), X[[*"abc"]][:60], y[:60]
    moves = [
        m
        for m in np.ndindex(5, 5, 5)
        if np.linalg.norm(np.subtract(m, 2), order) <= eps
    ]
    truth = np.all([model.predict(X + np.subtract(m, 2)) == y for m in moves], axis=0)
    assert_decided(
        model, X, y, sr.Threat(norm, eps, bounds=None, integer=[*"abc"]), truth
    )


@pytest.mark.parametrize("norm", ["l1", "l2", "linf"])
def test_the_radius_is_the_distance_to_the_nearest_leaf(norm):
    X = np.array([[0.0, 0], [0, 2], [2, 0], [2, 2]])
    model, y = DecisionTreeClassifier().fit(X, [0, 0, 0, 1]), [0, 0, 0, 1]
    threat = sr.Threat(norm, 3, bounds=None)
    result = sr.robust_radius(model, X, y, threat=threat, certify=True)
    expected = [{"l1": 2, "l2": 2**0.5, "linf": 1}[norm], 1, 1, 1]
    assert_allclose([result.radius, result.certified_radius], [expected] * 2, rtol=2e-3)
    curves = sr.robustness_curve(
        model, X, y, eps=[0.9, 2.1], threat=threat, certify=True
    )
    assert_array_equal(curves, [[1, 0]] * 2)


@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_behind_a_projection_the_truth_lies_between_both_sides(norm):
    X, y = table(6)
    X = X[[*"abc"]]
    steps = FunctionTransformer(np.log), sr.PCAProjector(3, center=True)
    model = make_pipeline(*steps, TREES["histograms"]()).fit(X, y)
    threat = sr.Threat(norm, 0.5, bounds=None, mutable=["a"])
    result = sr.RobustnessScorer(threat=threat, certify=True).evaluate(
        model, X[:80], y[:80]
    )
    truth = withstands(model, X[:80], y[:80], {"a": np.linspace(-0.5, 0.5, 401)})
    assert (result.certified <= truth).all()
    assert 0.7 * truth.sum() < result.certified.sum()
    assert_array_equal(result.robust, truth)


@pytest.mark.parametrize(("norm", "dual"), [("l1", np.inf), ("l2", 2), ("linf", 1)])
def test_a_stump_behind_a_projection_is_a_plane(norm, dual):
    X = np.random.default_rng(0).normal(size=(80, 3)) @ [
        [3, 2, 1],
        [0, 1, 0],
        [0, 0, 1],
    ]
    pca = sr.PCAProjector(1).fit(X)
    y = (along := pca.transform(X)[:, 0]) > 0
    model = make_pipeline(pca, DecisionTreeClassifier(max_depth=1)).fit(X, y)
    reach = 0.8 * np.linalg.norm(pca.components_[0], dual)
    result = sr.RobustnessScorer(norm, 0.8, bounds=None, certify=True).evaluate(
        model, X, y
    )
    assert_array_equal(
        result.certified, abs(along - model[1].tree_.threshold[0]) > reach
    )


def test_little_effort_leaves_rows_open_and_says_so(monkeypatch):
    # One linear program would decide these rows.
    monkeypatch.setattr("skpca_robust.verify._tree_relaxation._LEAVES_PER_EFFORT", 100)
    rng = np.random.default_rng(0)
    X = rng.random((600, 8))
    y = X.sum(axis=1) + rng.normal(0, 0.3, 600) > 4
    model = TREES["boosting"]().set_params(n_estimators=300, max_depth=5).fit(X, y)
    low, high = (
        sr.RobustnessScorer(eps=0.07, certify=effort, attack="search")
        for effort in (1, 300)
    )
    low, high = (scorer.evaluate(model, X[:30], y[:30]) for scorer in (low, high))
    assert (low.certified <= high.certified).all()
    assert "at least" in repr(low)
    assert high.exact


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("lightgbm", {"linear_tree": True}, "linear_tree"),
        ("xgboost", {"objective": "binary:hinge"}, "objective"),
        ("boosting", {"init": DecisionTreeClassifier(max_depth=1)}, "init"),
    ],
)
def test_settings_that_are_not_read_are_searched_and_not_certified(
    name, settings, cause
):
    X, y = table(7)
    X = X[[*"abc"]]
    model = TREES[name]().set_params(**settings).fit(X, y)
    threat = sr.Threat(eps=0.75, bounds=None, mutable=["a"])
    result = sr.RobustnessScorer(threat=threat).evaluate(model, X[:50], y[:50])
    assert "at most" in repr(result)
    assert result.robust_accuracy < result.accuracy
    with pytest.raises(ValueError, match=cause):
        sr.RobustnessScorer(threat=threat, certify=True)(model, X, y)


def test_a_search_chooses_the_depth_on_the_proved_score():
    X, y = table(8)
    scorer = sr.RobustnessScorer(eps=1.5, bounds=None, certify=True)
    search = GridSearchCV(
        DecisionTreeClassifier(), {"max_depth": [1, 20]}, scoring=scorer
    )
    assert search.fit(X[[*"abc"]], y).best_params_ == {"max_depth": 1}


def test_without_the_solver_the_message_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "veritas", None)
    model = DecisionTreeClassifier().fit([[0], [1]], [0, 1])
    with pytest.raises(ImportError, match=r"\[trees\]"):
        sr.RobustnessScorer()(model, [[0], [1]], [0, 1])
