"""RobustBoostingClassifier: its training, and how the rest of the library reads it."""

import sys
from dataclasses import replace
from itertools import product

import joblib
import numpy as np
import pandas as pd
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_digits
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    OrdinalEncoder,
    TargetEncoder,
)

import skpca_robust as sr
from skpca_robust.convert._constrained import Booster, booster_of
from skpca_robust.evaluation._corners import Corners
from skpca_robust.evaluation._evaluation import Evaluation
from skpca_robust.training import _leaf_refit
from tests.trees.brute_force import TREES, table

LIBRARIES = ["histograms", "lightgbm", "xgboost"]
JOBS = ["cook", "nurse", "pilot", "vet"]
THREAT = sr.Threat(
    "linf",
    1,
    mutable=["a", "b", "job"],
    integer=["a", "b"],
    categorical=["job"],
    bounds=None,
)
MOVES = sr.Threat("linf", 1, mutable=["a", "b"], integer=["a", "b"], bounds=None)


def robust(name="histograms", threat=THREAT, **settings):
    booster = TREES[name]().set_params(learning_rate=0.5, **settings)
    if name != "histograms":
        booster.set_params(n_jobs=1)
    return sr.RobustBoostingClassifier(booster, threat=threat)


def messy(seed, n_rows=400, n_classes=2):
    """Return a table with missing values, and a second column of categories."""
    X, y = table(seed, n_rows, n_classes)
    X["town"] = np.where(y + np.arange(n_rows) % 3 > 1, "north", "south")
    X.loc[::9, "b"] = X.loc[::11, "job"] = X.loc[::13, "town"] = np.nan
    return X, y


def in_reach(X, jobs=JOBS):
    """Return each table that the threats above can make of `X`."""
    return [
        X.assign(
            a=X.a + a, b=X.b + b, job=X.job.where(X.job.isna() | (job is None), job)
        )
        for a, b, job in product([-1, 0, 1], [-1, 0, 1], [None, *jobs])
    ]


def answers(method, tables):
    values = method(pd.concat(tables, ignore_index=True))
    return values.reshape(len(tables), -1, *values.shape[1:])


@pytest.fixture
def by_corners(monkeypatch):
    """The count of rows that each call of the corners proves."""
    counts, prove = [], Corners.prove

    def counting(*args, **kwargs):
        counts.append((proved := prove(*args, **kwargs)).sum())
        return proved

    monkeypatch.setattr(Corners, "prove", counting)
    return counts


@pytest.fixture
def trained_on(monkeypatch):
    """What each booster is given to train and to stop on."""
    given, fit = [], Booster.fit

    def noting(self, twins, columns, train, valid):
        given.append((train, valid))
        return fit(self, twins, columns, train, valid)

    monkeypatch.setattr(Booster, "fit", noting)
    return given


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("name", LIBRARIES)
def test_the_score_is_that_of_brute_force(name, n_classes, by_corners):
    X, y = messy(0, 600, n_classes)
    model, X, y = robust(name).fit(X[100:], y[100:]), X[:100], y[:100]
    truth = (answers(model.predict, in_reach(X)) == y).all(axis=0)
    result = sr.RobustnessScorer(threat=THREAT, certify=True).evaluate(model, X, y)
    assert_array_equal(result.certified, truth)
    assert result.exact
    assert 0.8 * truth.sum() < by_corners[0] <= truth.sum() < model.score(X, y) * len(y)


def encoded(encoder):
    numbers = make_pipeline(SimpleImputer(), FunctionTransformer(np.log1p))
    return make_column_transformer((numbers, [*"abc"]), (encoder, ["job"]))


FRONTS = {
    "one-hot": lambda: [encoded(OneHotEncoder())],
    "codes": lambda: [encoded(OrdinalEncoder())],
    "cross-fitted": lambda: [encoded(TargetEncoder())],
    "projected": lambda: [encoded(OneHotEncoder()), sr.PCAProjector(5)],
    # The first has a pole at a = 2.
    "formulas": lambda: [sr.DerivedColumns({"r": "c / (a - 2)", "p": "b * c"})],
}


@pytest.mark.parametrize("front", FRONTS)
def test_behind_steps_it_withstands_more_than_a_plain_booster(front, by_corners):
    X, y = table(1, 900)
    # It gives the class away, until it moves.
    X["b"] = np.where(np.arange(900) % 8, y + 5, np.nan)
    ours, plain = (
        make_pipeline(*FRONTS[front](), head).fit(X[60:], y[60:])
        for head in (robust(), robust().estimator)
    )
    X, y = X[:60], y[:60]
    truth, other = (
        (answers(m.predict, in_reach(X)) == y).all(0) for m in (ours, plain)
    )
    result = sr.RobustnessScorer(threat=THREAT, certify=True).evaluate(ours, X, y)
    assert not (result.certified & ~truth).any()
    assert result.score >= 0.75 * truth.mean()
    assert truth.mean() > other.mean() + 0.25
    assert sum(by_corners) >= 0.5 * truth.sum()


def test_each_row_trains_at_its_worst_corner(trained_on):
    X = pd.DataFrame({"up": [1.0, 9.5, np.nan], "job": ["b", "a", None], "age": 7.0})
    threat = sr.Threat(
        "linf",
        1,
        mutable=["up", "job"],
        bounds=(0, 10),
        direction={"up": "up"},
        categorical=["job"],
        transitions={"job": {"b": ["a"]}},
    )
    robust(threat=threat).fit(X, [0, 1, 0])
    ((train, valid),) = trained_on
    # Rising: up, a, b. Then age. Falling: up, a, b.
    expected = [
        [2, 1, 1, 7, 1, 0, 0],
        [9.5, 1, 0, 7, 10, 1, 0],
        [np.nan, 0, 0, 7, np.nan, 0, 0],
    ]
    assert_allclose(train.X, expected)
    assert valid is train.weights is None


def test_other_classes_and_clean_copies_train_as_they_are(trained_on):
    threat = sr.Threat("linf", 1, bounds=None, classes=["bad"])
    model = robust(threat=threat).set_params(clean_weight=0.25)
    model.fit([[3.0], [5.0], [8.0]], ["bad", "good", "bad"], sample_weight=[2, 1, 0])
    rows = sorted(np.column_stack(trained_on[0][0]).tolist())
    assert_allclose(rows, [[3, 3, 0, 0.5], [4, 2, 0, 2], [5, 5, 1, 1]])


def test_a_feature_that_a_move_can_make_missing_trains_both_ways(trained_on):
    X = pd.DataFrame({"a": [0.5, 4.0]})
    head = robust(threat=sr.Threat("linf", 1, bounds=None))
    make_pipeline(sr.DerivedColumns({"a": "sqrt(a)"}), head).fit(X, [0, 1])
    expected = [[1.5**0.5, 0, 0, 0.5], [3**0.5, 5**0.5, 1, 1], [np.nan, np.nan, 0, 0.5]]
    assert_allclose(np.column_stack(trained_on[0][0]), expected)


def test_a_booster_that_breaks_its_constraint_earns_no_proof_by_corners(by_corners):
    X, y = messy(2)
    model = robust(threat=MOVES).fit(X, y)
    scorer = sr.RobustnessScorer(threat=MOVES, certify=True)
    scorer(model, X[:80], y[:80])
    assert by_corners
    for (tree,) in model.estimators_[0]._predictors:
        tree.nodes["value"] *= -1
    model.estimators_[0]._baseline_prediction *= -1
    by_corners.clear()
    result = scorer.evaluate(model, X[:80], y := 1 - y[:80])
    truth = (answers(model.predict, in_reach(X[:80], [])) == y).all(axis=0)
    assert_array_equal(result.certified, truth)
    assert truth.mean() < model.score(X[:80], y)
    assert not by_corners


@pytest.mark.parametrize("wider", [{"mutable": [*"abc"]}, THREAT.get_params()])
def test_a_wider_threat_than_in_training_is_still_exact(wider):
    X, y = messy(3)
    model, threat = robust(threat=MOVES).fit(X, y), replace(MOVES, **wider)
    X, y = X[:80], y[:80]
    tables = in_reach(X)
    if "c" in threat.mutable:
        tables = [t.assign(c=t.c + c) for t in in_reach(X, []) for c in (-1, 0, 1)]
    result = sr.RobustnessScorer(threat=threat, certify=True).evaluate(model, X, y)
    assert_array_equal(result.certified, (answers(model.predict, tables) == y).all(0))


def test_it_is_scored_without_the_solver(monkeypatch):
    X, y = messy(4)
    model, X, y = robust().fit(X, y), X[:80], y[:80]
    truth = (answers(model.predict, in_reach(X)) == y).all(axis=0)
    monkeypatch.setitem(sys.modules, "veritas", None)
    result = sr.RobustnessScorer(threat=THREAT, certify=True).evaluate(model, X, y)
    assert not (result.certified & ~truth).any()
    assert result.score > 0.95 * truth.mean()
    assert result.attacked_score == truth.mean()
    ranges = sr.score_range(model, X, threat=THREAT, certify=True)
    scores = answers(model.predict_proba, in_reach(X))[..., 1]
    assert (ranges.proved_low <= scores).all()
    assert (scores <= ranges.proved_high).all()


@pytest.mark.parametrize("name", LIBRARIES)
def test_ranges_the_guard_and_a_threshold_agree_with_brute_force(name, by_corners):
    X, y = messy(5)
    model, X = robust(name).fit(X, y), X[:60]
    scores = answers(model.predict_proba, in_reach(X))[..., 1]
    ranges = sr.score_range(model, X, threat=THREAT, certify=True)
    assert_array_equal([ranges.low, ranges.high], [scores.min(0), scores.max(0)])
    assert ranges.exact

    cut = FixedThresholdClassifier(FrozenEstimator(model), threshold=0.62).fit(
        X, y[:60]
    )
    guard = sr.GuardedClassifier(FrozenEstimator(cut), threat=MOVES).fit(X, y[:60])
    labels = answers(cut.predict, in_reach(X, []))
    assert_array_equal(guard.check(X).proved, (labels == labels[0]).all(axis=0))
    assert by_corners[0] > 30


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("name", LIBRARIES)
def test_it_exports_on_the_original_columns(name, n_classes):
    onnxruntime = pytest.importorskip("onnxruntime")
    X, y = messy(6, n_classes=n_classes)
    model = robust(name).fit(X, y)
    session = onnxruntime.InferenceSession(sr.to_onnx(model, X).SerializeToString())
    new = messy(7)[0].astype({"job": object})
    new.loc[::7, ["job", "town"]] = "other"
    kinds = dict.fromkeys("abc", float) | dict.fromkeys(["job", "town"], object)
    feed = {
        port.name: new[[port.name]].to_numpy(kinds[port.name])
        for port in session.get_inputs()
    }
    labels, probabilities = session.run(None, feed)
    assert_array_equal(labels, model.predict(new))
    assert_allclose(probabilities, model.predict_proba(new), atol=1e-6)


@pytest.mark.parametrize("name", LIBRARIES)
def test_skops_saves_it(name):
    X, y = messy(8)
    saved = skops.io.dumps(model := robust(name).fit(X, y))
    loaded = skops.io.loads(saved, trusted=skops.io.get_untrusted_types(data=saved))
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    scorer = sr.RobustnessScorer(
        threat=THREAT, certify=True, max_samples=40, random_state=0
    )
    assert scorer(loaded, X, y) == scorer(model, X, y)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("histograms", {"monotonic_cst": {"a": 1, "c": 1}}),
        ("lightgbm", {"monotone_constraints": [1, 0, 1, 0]}),
        ("xgboost", {"monotone_constraints": "(1,0,1,0)"}),
    ],
)
def test_its_own_constraints_hold(name, settings):
    X, y = table(9)
    for model, holds in ((robust(name, **settings), True), (robust(name), False)):
        tables = [X.assign(a=value) for value in range(12)]
        changes = np.diff(answers(model.fit(X, y).decision_function, tables), axis=0)
        assert (changes >= 0).all() == holds


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("histograms", {"interaction_cst": "no_interactions"}),
        ("lightgbm", {"interaction_constraints": [[0], [1], [2], [3]]}),
        ("xgboost", {"interaction_constraints": [["a"], ["b"], ["c"], ["job"]]}),
    ],
)
def test_its_own_limits_on_interactions_hold(name, settings):
    X, y = table(9)
    for model, holds in ((robust(name, **settings), True), (robust(name), False)):
        tables = [X.assign(b=1), X.assign(b=11)]
        changes = np.diff(answers(model.fit(X, y).decision_function, tables), axis=0)
        assert (np.ptp(changes) < 1e-5) == holds


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("lightgbm", {"boosting_type": "rf", "subsample": 0.5, "subsample_freq": 1}),
        ("lightgbm", {"sigmoid": 2.0, "monotone_constraints_method": "intermediate"}),
        ("lightgbm", {"boosting_type": "dart", "class_weight": {0: 1, 1: 2, 2: 3}}),
        (
            "lightgbm",
            {"objective": "multiclass", "num_class": 3, "metric": "multi_error"},
        ),
        ("xgboost", {"objective": "multi:softprob", "eval_metric": "mlogloss"}),
    ],
)
def test_probabilities_follow_each_boosters_own(name, settings, by_corners):
    X, y = table(10, n_classes=3)
    X = X[[*"abc"]]
    model = robust(name, MOVES, **settings).fit(X, y)
    twins = X.to_numpy()[:, [0, 1, 2, 0, 1]]
    odds = np.array(
        [np.divide(*m.predict_proba(twins).T[::-1]) for m in model.estimators_]
    )
    assert_allclose(model.predict_proba(X), (odds / odds.sum(axis=0)).T, atol=1e-5)
    assert sr.RobustnessScorer(threat=MOVES).evaluate(model, X[:50], y[:50]).exact
    assert by_corners[0]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        (
            "histograms",
            {"early_stopping": True, "scoring": "roc_auc", "max_iter": 300},
        ),
        (
            "lightgbm",
            {"early_stopping_rounds": 3, "n_estimators": 300, "metric": "auc"},
        ),
        ("xgboost", {"early_stopping_rounds": 3, "n_estimators": 300}),
    ],
)
def test_it_stops_early_on_the_corners_of_held_out_rows(name, settings, trained_on):
    X, y = table(11)
    model = robust(name, MOVES, **settings).set_params(clean_weight=1.0).fit(X, y)
    ((train, valid),), (booster,) = trained_on, model.estimators_
    assert (len(train.y), len(valid.y)) == (720, 40)
    assert_array_equal(valid.X[:, 0] - valid.X[:, 4], np.where(valid.y, -2, 2))
    names = "n_iter_", "best_iteration_", "best_iteration"
    assert next(getattr(booster, n) for n in names if hasattr(booster, n)) < 100
    assert "auc" not in repr(booster)
    assert sr.RobustnessScorer(threat=MOVES).evaluate(model, X[:50], y[:50]).exact


@pytest.mark.parametrize(
    ("name", "setting", "value"),
    [
        ("lightgbm", "linear_tree", True),
        ("lightgbm", "zero_as_missing", True),
        ("lightgbm", "objective", "regression"),
        ("lightgbm", "mc", [1, 0, 0, 0]),
        ("lightgbm", "monotone_constraints", [2, 0, 0, 0]),
        ("xgboost", "booster", "gblinear"),
        ("xgboost", "missing", 0),
        ("xgboost", "objective", "binary:hinge"),
    ],
)
def test_a_setting_that_would_void_the_bound_is_refused_by_name(name, setting, value):
    with pytest.raises(ValueError, match=setting):
        robust(name, **{setting: value}).fit(*table(0))


@pytest.mark.parametrize(
    ("settings", "change", "cause"),
    [
        ({"estimator": RandomForestClassifier()}, {}, "cannot be constrained"),
        ({"clean_weight": -1}, {}, "clean_weight"),
        ({"refit_leaves": "yes"}, {}, "refit_leaves"),
        ({"threat": None}, {}, "must be a Threat"),
        (
            {},
            {"id": [*map(str, range(400))]},
            "'id' holds categories, and has over 255",
        ),
        ({}, {"day": pd.Timestamp("2020")}, "'day', which holds no numbers"),
    ],
)
def test_bad_input_is_refused(settings, change, cause):
    X, y = table(0)
    with pytest.raises((TypeError, ValueError), match=cause):
        robust().set_params(**settings).fit(X.assign(**change), y)


def test_a_monotone_constraint_needs_two_classes():
    with pytest.raises(ValueError, match="monotonic_cst would make every class"):
        robust(monotonic_cst={"a": 1}).fit(*table(0, n_classes=3))


def test_the_default_booster_takes_settings_and_an_empty_column():
    X, y = table(0)
    model = sr.RobustBoostingClassifier(threat=THREAT).set_params(estimator__max_iter=5)
    expected = clone(model).fit(X, y).predict_proba(X)
    X = X.assign(empty=np.nan)
    assert model.fit(X, y).estimators_[0].n_iter_ == 5
    assert_array_equal(model.predict_proba(X), expected)


def test_containers_and_workers_give_the_same_model(capsys):
    polars = pytest.importorskip("polars")
    X, y = messy(12, n_classes=3)
    expected = robust().fit(X, y).predict_proba(X)
    words = X.astype({"job": object})
    for other in (words, X.convert_dtypes(), polars.from_pandas(X)):
        assert_array_equal(robust().fit(other, y).predict_proba(other), expected)
    with joblib.parallel_config("threading"):
        model = robust().set_params(n_jobs=2, verbose=True).fit(X, y)
    assert_array_equal(model.predict_proba(words), expected)
    assert "3/3" in capsys.readouterr().err

    numbers = X[[*"abc"]].to_numpy() - 5
    model = robust("xgboost", sr.Threat(eps=0.5, bounds=None))
    expected = clone(model).fit(numbers, y).predict_proba(numbers)
    stored = sparse.csr_array(numbers)
    assert_array_equal(model.fit(stored, y).predict_proba(stored), expected)


def test_corners_of_one_norm_do_not_stand_for_another():
    X, y = load_digits(n_class=2, return_X_y=True)
    X, threat = X / 16, sr.Threat("l2", 0.5)
    model = make_pipeline(sr.PCAProjector(3), robust(threat=threat)).fit(X, y)
    run = Evaluation(sr.RobustnessScorer(threat=threat), threat, model, X[:40], y[:40])
    ((*_, block),) = run.map(lambda _, block: block)
    in_l2, in_linf = (
        run._proved_at_once(block, block.attacks, [(norm, 0.5)])
        for norm in ("l2", "linf")
    )
    assert in_l2.mean() > 0.9
    assert not in_linf.any()


def test_a_search_chooses_m_for_it():
    X, y = load_digits(n_class=2, return_X_y=True)
    threat = sr.Threat("l2", 1.0)
    head = sr.RobustBoostingClassifier(
        HistGradientBoostingClassifier(max_iter=10), threat=threat
    )
    search = GridSearchCV(
        make_pipeline(sr.PCAProjector(), head),
        {"pcaprojector__n_components": [1, 3]},
        cv=2,
        scoring=sr.RobustnessScorer(threat=threat, certify=True, max_samples=20),
    ).fit(X / 16, y)
    assert search.best_params_ == {"pcaprojector__n_components": 3}
    assert search.best_score_ > 0.5


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {}) for name in LIBRARIES),
        ("lightgbm", {"sigmoid": 2.0, "early_stopping_rounds": 2}),
        ("xgboost", {"booster": "dart", "rate_drop": 0.3, "early_stopping_rounds": 2}),
    ],
)
def test_refitted_leaves_minimise_the_loss_of_the_corners(
    name, settings, n_classes, trained_on, monkeypatch, by_corners
):
    def loss(refits):
        trained_on.clear()
        model.set_params(refit_leaves=refits).fit(X, y)
        fitted = zip(model.estimators_, trained_on, strict=True)
        scores = [booster_of(one).scores(train.X) for one, (train, _) in fitted]
        own = [train.y for train, _ in trained_on]
        if n_classes == 2:
            scores, own = [0 * scores[0], *scores], [1 - own[0], *own]
        return -(log_softmax(scores, axis=0) * own).sum()

    def noting(*args, **kwargs):
        found.append(minimize(*args, **kwargs))
        return found[-1]

    (X, y), model, found = messy(13, n_classes=n_classes), robust(name, **settings), []
    monkeypatch.setattr(_leaf_refit, "minimize", noting)
    monkeypatch.setattr(_leaf_refit, "_PENALTY", 1e-9)
    before, after = loss(False), loss(True)
    assert_allclose([after], [result.fun for result in found], rtol=1e-4)
    assert after < 0.99 * before
    sr.RobustnessScorer(threat=THREAT)(model, X[:30], y[:30])
    assert by_corners[0]
