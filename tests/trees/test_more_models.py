"""Native boosters, CatBoost, committees and numbers that count as missing: brute force."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.ensemble import AdaBoostClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, OneHotEncoder, StandardScaler

import skpca_robust as sr
from tests.trees.brute_force import MORE_TREES, TREES, table, withstands
from tests.trees.test_exact import QUARTERS, assert_decided

lightgbm, xgboost = map(pytest.importorskip, ("lightgbm", "xgboost"))
pytest.importorskip("veritas")
N = 50
MOVES = {"a": QUARTERS, "b": QUARTERS}
THREAT = sr.Threat(eps=1.5, bounds=None, mutable=["a", "b"])
WITH_SWAPS = sr.Threat(eps=1.5, bounds=None, mutable=["a", "job"], categorical=["job"])
JOBS = "cook", "nurse", "pilot", "vet"


def with_missing(X):
    return X.mask(np.random.default_rng(0).random(X.shape) < 0.15)


@pytest.mark.parametrize("name", MORE_TREES)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_alone_with_text_labels_and_missing_values(name, n_classes):
    X, y = table(0, n_classes=n_classes)
    X = X[[*"abc"]]
    X = X if name.endswith(("boosting", "adaboost")) else with_missing(X)
    y = y if "xgboost" in name else np.array(["low", "mid", "top"])[y]
    model = MORE_TREES[name]().fit(X, y)
    truth = withstands(model, X[:N], y[:N], MOVES)
    assert_decided(model, X[:N], y[:N], THREAT, truth)


@pytest.mark.parametrize("name", ["catboost", "adaboost", "bagging", "vote"])
def test_behind_steps_and_under_a_threshold(name):
    X, y = table(1)
    encode = make_column_transformer(
        (OneHotEncoder(), ["job"]), remainder=StandardScaler()
    )
    model = FixedThresholdClassifier(
        make_pipeline(encode, MORE_TREES[name]()), threshold=0.53
    ).fit(X, y)
    X = X[:N].assign(a=X.a + 0.125)
    truth = withstands(model, X, y[:N], {"a": QUARTERS}, JOBS)
    assert_decided(model, X, y[:N], WITH_SWAPS, truth)


class Labels:
    """What a user makes of a native booster's probabilities."""

    def __init__(self, probabilities):
        self.probabilities = probabilities

    def predict(self, X):
        shares = self.probabilities(X)
        return shares.argmax(axis=1) if shares.ndim > 1 else 1 * (shares > 0.5)


def native_lightgbm(X, y, path):
    settings = {"objective": "multiclass", "num_class": 3} if 2 in y else {}
    booster = lightgbm.train(
        {"objective": "binary", "verbose": -1, "learning_rate": 0.9} | settings,
        lightgbm.Dataset(X[100:], y[100:]),
        valid_sets=[lightgbm.Dataset(X[:100], y[:100])],
        callbacks=[lightgbm.early_stopping(3, verbose=False)],
        keep_training_booster=True,
    )
    assert booster.best_iteration < booster.current_iteration()
    if path:
        booster.save_model(path)
        booster = lightgbm.Booster(model_file=path)
    return booster, Labels(booster.predict)


def native_xgboost(X, y, path):
    def matrix(*given):
        return xgboost.DMatrix(*given, enable_categorical=True)

    settings = {"objective": "multi:softprob", "num_class": 3} if 2 in y else {}
    booster = xgboost.train(
        {"objective": "binary:logistic", "eta": 0.9, "max_depth": 3} | settings,
        matrix(X[100:], y[100:]),
        50,
        evals=[(matrix(X[:100], y[:100]), "validation")],
        early_stopping_rounds=3,
        verbose_eval=False,
    )
    assert booster.best_iteration + 1 < booster.num_boosted_rounds()
    if path:
        booster.save_model(path)
        booster = xgboost.Booster(model_file=path)
    return booster, Labels(lambda rows: booster.predict(matrix(rows)))


@pytest.mark.parametrize("train", [native_lightgbm, native_xgboost])
@pytest.mark.parametrize(("n_classes", "is_saved"), [(2, True), (3, False), (3, True)])
def test_a_native_booster_that_stopped_early(train, n_classes, is_saved, tmp_path):
    X, y = table(2, n_classes=n_classes)
    X = with_missing(X)
    booster, labels = train(X, y, is_saved and tmp_path / "model.json")
    X, y = X[:N], y[:N]
    truth = withstands(labels, X, y, {"a": QUARTERS}, JOBS)
    result = sr.RobustnessScorer(threat=WITH_SWAPS, certify=True).evaluate(
        booster, X, y
    )
    assert 0 < truth.mean() < result.accuracy
    assert result.exact
    assert_array_equal(result.certified, truth)
    assert (labels.predict(result.X_adv) != y)[~truth].all()


@pytest.mark.parametrize("n_classes", [2, 3])
def test_catboost_with_classes_that_are_not_sorted(n_classes):
    X, y = table(3, n_classes=n_classes)
    X, names = X[[*"abc"]], [*range(n_classes)][::-1]
    model = MORE_TREES["catboost"](class_names=names).fit(X, y)
    truth = withstands(model, X[:N], y[:N], MOVES)
    assert_decided(model, X[:N], y[:N], THREAT, truth)


def test_what_catboost_train_gives():
    catboost = pytest.importorskip("catboost")
    X, y = table(3)
    X, settings = X[[*"abc"]], MORE_TREES["catboost"]().get_params()
    booster = catboost.train(
        catboost.Pool(X, y), settings | {"loss_function": "Logloss"}
    )
    labels = Labels(lambda rows: booster.predict(rows, "Probability"))
    result = sr.RobustnessScorer(threat=THREAT, certify=True).evaluate(booster, X, y)
    assert_array_equal(result.certified, withstands(labels, X, y, MOVES))
    assert type(booster) is catboost.CatBoost


def test_catboost_that_stopped_early_and_finds_its_columns_by_name():
    X, y = table(3)
    X = X[[*"abc"]]
    model = MORE_TREES["catboost"](n_estimators=60, learning_rate=1)
    model.fit(X[100:], y[100:], eval_set=(X[:100], y[:100]), early_stopping_rounds=3)
    assert model.tree_count_ < 60
    X = X[[*"cab"]][:N]
    assert_decided(model, X, y[:N], THREAT, withstands(model, X, y[:N], MOVES))


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("lightgbm", {"zero_as_missing": True}),
        ("xgboost", {"missing": 0}),
        ("xgboost", {"missing": -1}),
    ],
)
def test_a_move_may_end_on_a_number_that_counts_as_missing(name, settings):
    X, y = table(4)
    X = with_missing(X[[*"abc"]] - 5)
    y = np.where(X.a.isin([0, -1]), 1 - y, y)
    model = TREES[name]().set_params(**settings).fit(X, y)
    truth = withstands(model, X[:N], y[:N], MOVES)
    assert_decided(model, X[:N], y[:N], THREAT, truth)


def test_xgboost_takes_what_a_sparse_matrix_leaves_out_for_missing():
    X, y = table(5)
    X = X.assign(a=X.a - 5)
    y = np.where(X.a == 0, 1 - y, y)
    encode = make_column_transformer(
        (OneHotEncoder(), ["job"]), remainder=MaxAbsScaler(), sparse_threshold=1
    )
    model = make_pipeline(encode, TREES["xgboost"]()).fit(X, y)
    assert sparse.issparse(encode.transform(X))
    threat = sr.Threat(eps=1.25, bounds=None, mutable=["a", "job"], categorical=["job"])
    truth = withstands(model, X[:N], y[:N], {"a": QUARTERS[1:-1]}, JOBS)
    assert_decided(model, X[:N], y[:N], threat, truth)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: AdaBoostClassifier(LogisticRegression()), "single decision trees"),
        (lambda: MORE_TREES["vote"]().set_params(voting="hard"), "soft votes"),
        (
            lambda: VotingClassifier(
                [(name, TREES[name]()) for name in ("tree", "lightgbm")], voting="soft"
            ),
            "soft votes",
        ),
        (lambda: MORE_TREES["catboost"](cat_features=["c"]), "categorical, text"),
    ],
)
def test_what_is_no_sum_of_trees_is_not_certified(build, cause):
    X, y = table(6)
    X = X[[*"abc"]].astype({"c": int})
    model = build().fit(X, y)
    with pytest.raises(sr.UnsupportedModelError, match=cause):
        sr.RobustnessScorer(threat=THREAT, certify=True)(model, X, y)
