"""Ranges against a closed form, a linear program, and the model's answers on a grid."""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog
from scipy.special import expit
from sklearn import ensemble, linear_model, tree
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, QuantileTransformer, StandardScaler
from sklearn.svm import SVC

import skpca_robust as sr
from skpca_robust.graph import _swaps
from tests.oracles import assert_within, best_gain
from tests.trees.brute_force import SIZE, TREES, table

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

RNG = np.random.default_rng(0)
UNITS = np.array([1e-4, 1, 1e7])
Z = RNG.random((200, 3))
X, TARGET = Z * UNITS, np.exp(np.sin(5 * Z[:, 0]) + Z[:, 1] * Z[:, 2] - Z[:, 1])
Y = np.where(TARGET > 1, "high", "low")
BOX = {"bounds": (0 * UNITS, UNITS), "feature_scale": UNITS}
TRAINING = {"learning_rate_init": 0.03, "max_iter": 40, "random_state": 0}


def scaled(head):
    y = Y if "Classifier" in repr(head) or "Logistic" in repr(head) else TARGET
    return make_pipeline(StandardScaler(), head).fit(X, y)


def number(model, rows):
    if hasattr(model, "predict_proba"):
        return model.predict_proba(rows)[:, 1]
    return getattr(model, "decision_function", model.predict)(rows)


def assert_encloses(result, numbers, gap):
    """No number passes a proved end, and both sides come within `gap` of the extremes."""
    low, high = numbers.min(axis=1), numbers.max(axis=1)
    assert (result.proved_low <= np.minimum(low, result.low)).all()
    assert (result.proved_high >= np.maximum(high, result.high)).all()
    assert (low < high).any()
    assert_allclose([result.low, result.proved_low], [low, low], 0, gap)
    assert_allclose([result.high, result.proved_high], [high, high], 0, gap)


@pytest.mark.parametrize("norm", ["l1", "l2", "linf"])
@pytest.mark.parametrize(
    ("head", "link"),
    [
        (linear_model.LogisticRegression(), expit),
        (linear_model.RidgeClassifier(), np.positive),
        (linear_model.Ridge(), np.positive),
        (linear_model.GammaRegressor(alpha=0), np.exp),
    ],
)
def test_a_linear_model_has_its_closed_form(head, link, norm):
    model = scaled(head)
    result = sr.score_range(
        model, X[:5], threat=sr.Threat(norm, 0.3, **BOX), certify=True
    )
    slope = np.ravel(head.coef_) / model[0].scale_ * UNITS
    margins = model[0].transform(X[:5]) @ np.ravel(head.coef_) + head.intercept_
    gains = [
        [way * best_gain(way * slope, -z, 1 - z, norm, 0.3) for way in (-1, 1)]
        for z in Z[:5]
    ]
    truth = link(margins[:, None] + gains).T
    assert result.exact
    assert_allclose([result.low, result.high], truth, atol=1e-5)
    assert_allclose([result.proved_low, result.proved_high], truth, atol=1e-5)
    assert_allclose(result.score, number(model, X[:5]))
    for rows, reached in ((result.X_low, result.low), (result.X_high, result.high)):
        assert_within(rows, X[:5], norm, 0.3, (0, UNITS), UNITS)
        assert_allclose(number(model, rows), reached)


@pytest.mark.parametrize("norm", ["l1", "l2"])
def test_the_width_of_a_curve_is_not_taken_for_rounding(norm):
    steps = QuantileTransformer(n_quantiles=50), linear_model.Ridge()
    model = make_pipeline(*steps).fit(Z**3, TARGET)
    threat = sr.Threat(norm, 0.2, mutable=[0, 1], bounds=None)
    result = sr.score_range(model, Z[:6] ** 3, threat=threat, certify=True)
    assert (result.proved_high - result.high).max() > 1e-3
    assert not result.exact


def test_under_a_rule_it_is_a_linear_program():
    frame = pd.DataFrame(Z, columns=[*"abc"])
    model, rows = linear_model.Ridge().fit(frame, TARGET), frame.query("a <= b")[:8]
    threat = sr.Threat(eps=0.3, bounds=(0, 1), rules=["a <= b"])
    result = sr.score_range(model, rows, threat=threat, certify=True)
    truth = [
        [
            way * linprog(way * model.coef_, [[1, -1, 0]], [0], bounds=box).fun
            for way in (1, -1)
        ]
        for box in np.stack([rows - 0.3, rows + 0.3], axis=2).clip(0, 1)
    ]
    assert_encloses(result, truth + model.intercept_, 1e-5)


def _third_party(library, name, **settings):
    return lambda: getattr(pytest.importorskip(library), name)(**SIZE | settings)


CATBOOST = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
REGRESSORS = {
    "tree": lambda: tree.DecisionTreeRegressor(max_depth=6, random_state=0),
    "forest": lambda: ensemble.RandomForestRegressor(**SIZE),
    "extra forest": lambda: ensemble.ExtraTreesRegressor(**SIZE),
    "boosting": lambda: ensemble.GradientBoostingRegressor(**SIZE),
    "histograms": lambda: ensemble.HistGradientBoostingRegressor(
        "poisson", max_iter=12
    ),
    "bagging": lambda: ensemble.BaggingRegressor(random_state=0),
    "lightgbm": _third_party("lightgbm", "LGBMRegressor", verbose=-1),
    "xgboost": _third_party("xgboost", "XGBRegressor"),
    "catboost": _third_party("catboost", "CatBoostRegressor", **CATBOOST),
}
CLASSIFIERS = TREES | {
    "catboost": _third_party("catboost", "CatBoostClassifier", **CATBOOST),
    "adaboost": lambda: ensemble.AdaBoostClassifier(n_estimators=12, random_state=0),
    "isotonic": lambda: CalibratedClassifierCV(
        TREES["boosting"](), method="isotonic", ensemble=False, cv=2
    ),
    "threshold": lambda: FixedThresholdClassifier(TREES["boosting"](), threshold=0.9),
}
WHOLE = sr.Threat(
    "l2",
    2.5,
    mutable=["a", "b", "job"],
    integer=["a", "b"],
    categorical=["job"],
    bounds=None,
)


def encoded(head):
    rows, y = table(0)
    encode = make_column_transformer(
        (OneHotEncoder(), ["job"]), remainder=StandardScaler()
    )
    return make_pipeline(encode, head).fit(rows, y), rows[:12]


def on_whole_steps(model, rows, eps=2.5):
    """Return each row's numbers under every move and swap of `WHOLE`."""
    moves = [move for move in product(range(-2, 3), repeat=2) if np.hypot(*move) <= eps]
    moved = pd.concat(
        rows.assign(a=rows.a + a, b=rows.b + b, job=job)
        for (a, b), job in product(moves, rows.job.cat.categories)
    )
    return number(model, moved).reshape(-1, len(rows)).T


@pytest.mark.parametrize(
    "make",
    [*CLASSIFIERS.values(), *REGRESSORS.values()],
    ids=[*CLASSIFIERS, *(f"{name} regressor" for name in REGRESSORS)],
)
def test_trees_have_the_ends_of_a_grid(make):
    pytest.importorskip("veritas")
    model, rows = encoded(make())
    result = sr.score_range(model, rows, threat=WHOLE, certify=True)
    assert_encloses(result, on_whole_steps(model, rows), 1e-5)
    assert result.exact
    assert_array_equal(number(model, result.X_low), result.low)
    assert_array_equal(number(model, result.X_high), result.high)


@pytest.mark.parametrize("eps", [2.5, 0])
def test_swaps_that_are_too_many_to_list_are_bounded(monkeypatch, eps):
    pytest.importorskip("veritas")
    monkeypatch.setattr(_swaps, "MAX_LISTED", 0)
    model, rows = encoded(REGRESSORS["boosting"]())
    threat = WHOLE if eps else sr.Threat(mutable=["job"], categorical=["job"])
    result = sr.score_range(model, rows[:5], threat=threat, certify=True)
    assert_encloses(result, on_whole_steps(model, rows[:5], eps), 1e-5)


def test_an_unlisted_model_is_tried_at_every_whole_step():
    model, rows = encoded(KNeighborsRegressor(weights="distance"))
    result = sr.score_range(model, rows, threat=WHOLE)
    numbers = on_whole_steps(model, rows)
    assert_allclose([result.low, result.high], [numbers.min(1), numbers.max(1)])
    assert result.proved_low is result.proved_high is None


def test_the_ends_of_an_unlisted_model_allow_for_another_batchs_rounding():
    model, rows = encoded(KNeighborsClassifier(weights="distance"))
    result = sr.score_range(model, rows, threat=WHOLE, certify=True)
    assert_encloses(result, on_whole_steps(model, rows), 1e-12)
    assert result.exact
    assert_array_equal(result.proved_high > result.high, result.high < 1)
    assert_array_equal(result.proved_low < result.low, result.low > 0)


def test_categories_that_would_move_as_numbers_are_refused_by_name():
    rows, y = table(0)
    rows = rows[["a", "b"]].astype(int).astype({"a": "category"})
    model = TREES["lightgbm"]().fit(rows, y)
    with pytest.raises(sr.UnsupportedModelError, match=r"\['a'\] hold categories"):
        sr.score_range(model, rows, threat=sr.Threat(eps=1.5, bounds=None))


def test_a_move_that_the_model_refuses_is_left_out():
    frame = pd.DataFrame(Z[:, :2] + 0.1, columns=["a", "b"])
    steps = sr.DerivedColumns({"a": "sqrt(a)"}), linear_model.Ridge()
    model, rows = make_pipeline(*steps).fit(frame, frame.a), frame.query("a < 0.3")[:3]
    threat = sr.Threat(eps=0.4, mutable=["a"], bounds=None)
    result = sr.score_range(model, rows, threat=threat)
    assert_allclose(result.low, model.predict(rows.assign(a=0.0)), atol=0.1)


def on_a_fine_grid(ask, rows, norm):
    """Return the numbers within 0.2 in the first two columns, the L2 circle included."""
    moves = np.array([*product(np.linspace(-0.2, 0.2, 81), repeat=2)])
    lengths = np.linalg.norm(moves, {"l1": 1, "l2": 2, "linf": np.inf}[norm], axis=1)
    moves = moves / np.maximum(lengths / 0.2 * (1 + 1e-9), 1)[:, None]
    moved = rows[:, None] + np.pad(moves, [(0, 0), (0, 1)])
    return ask(moved.reshape(-1, 3)).reshape(len(rows), -1)


@pytest.mark.parametrize("norm", ["l1", "l2", "linf"])
@pytest.mark.parametrize("kind", [MLPClassifier, MLPRegressor])
def test_a_network_is_bounded_near_the_ends_of_a_grid(kind, norm):
    model = scaled(kind(hidden_layer_sizes=(12, 6), **TRAINING))
    threat = sr.Threat(norm, 0.2, mutable=[0, 1], bounds=None, feature_scale=UNITS)
    result = sr.score_range(model, X[:6], threat=threat, certify=True)
    numbers = on_a_fine_grid(lambda z: number(model, z * UNITS), Z[:6], norm)
    assert_encloses(result, numbers, 0.02 * np.ptp(numbers))
    assert_allclose(number(model, result.X_low), result.low)


def test_a_module_with_one_output_is_a_regressor():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        layers = torch.nn.Linear(3, 16), torch.nn.ReLU(), torch.nn.Linear(16, 1)
    module = torch.nn.Sequential(*layers).double().requires_grad_(False)
    threat = sr.Threat("l2", 0.2, mutable=[0, 1], bounds=None)
    result = sr.score_range(module, Z[:6], threat=threat, certify=True)
    numbers = on_a_fine_grid(lambda z: module(torch.tensor(z)).numpy(), Z[:6], "l2")
    assert_encloses(result, numbers, 0.02 * np.ptp(numbers))
    scorer = sr.RobustnessScorer(threat=threat, metric="neg_mean_absolute_error")
    worst = np.abs(numbers - 0.1).max(axis=1).mean()
    assert scorer(module, Z[:6], np.full(6, 0.1)) == pytest.approx(-worst, rel=1e-3)


@pytest.mark.parametrize("rules", [None, ["a + b <= 1"]])
@pytest.mark.parametrize("norm", ["l1", "l2", "linf"])
def test_a_wide_network_is_bounded_near_the_ends_in_its_plane(norm, rules):
    """Ten columns are too many to halve, but the network reads only two."""
    frame = pd.DataFrame(np.c_[Z[:, :2], RNG.random((200, 8))], columns=[*"abcdefghij"])
    model = MLPRegressor(hidden_layer_sizes=16, **TRAINING)
    model.fit(frame, TARGET).coefs_[0][2:] = 0
    rows, threat = frame.query("a + b <= 1")[:5], sr.Threat(norm, 0.2, bounds=None)
    result = sr.score_range(
        model, rows, threat=replace(threat, rules=rules), certify=True
    )

    def ask(z):
        moved = pd.DataFrame(np.pad(z, [(0, 0), (0, 7)]), columns=frame.columns)
        return np.where(rules and moved.a + moved.b > 1, np.nan, model.predict(moved))

    numbers = on_a_fine_grid(ask, rows.to_numpy()[:, :3], norm)
    numbers = np.where(np.isnan(numbers), result.score[:, None], numbers)
    assert_encloses(result, numbers, 0.06 * np.ptp(numbers, axis=1).max())


@pytest.mark.filterwarnings("ignore:overflow")
def test_a_score_that_is_no_number_is_refused():
    model = linear_model.GammaRegressor(alpha=0).fit(Z, TARGET)
    rows = np.r_[Z[:40], 1e6 * np.sign([model.coef_])]
    with pytest.raises(ValueError, match="gives inf for some rows"):
        sr.score_range(model, rows, threat=sr.Threat(eps=0.1, bounds=None))


def test_a_model_that_was_changed_after_fit_earns_no_proof():
    model = scaled(linear_model.LogisticRegression())
    model[-1].predict_proba = lambda rows: expit(np.outer(rows[:, 0], [-9, 9]))
    with pytest.raises(sr.UnsupportedModelError):
        sr.score_range(model, X[:5], threat=sr.Threat(eps=0.1, **BOX), certify=True)


@pytest.mark.parametrize(
    ("head", "y", "params", "error", "message"),
    [
        (SVC(), Z.argmax(axis=1), {}, ValueError, "no single score"),
        (linear_model.Ridge(), Z, {}, ValueError, "a model for each target"),
        (SVC(), Y, {"certify": True}, sr.UnsupportedModelError, "SVC"),
        (SVC(), Y, {"attack": "foolbox"}, ValueError, "seeks another label"),
        (SVC(), Y, {"metric": "roc_auc"}, TypeError, "takes no metric"),
    ],
)
def test_what_has_no_range_is_refused(head, y, params, error, message):
    with pytest.raises(error, match=message):
        sr.score_range(head.fit(Z, y), Z[:3], threat=sr.Threat(eps=0.1), **params)
