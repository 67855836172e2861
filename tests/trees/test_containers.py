"""Trees whose reading of a value depends on the container that it comes in."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline

import skpca_robust as sr
from tests.trees.brute_force import TREES, table, withstands

STEPS = {"a": [-1, 0, 1], "b": [-1, 0, 1]}
THREAT = sr.Threat(eps=1, bounds=None, mutable=[*"ab"], integer=[*"ab"])


def proof(model, X, y, threat=THREAT):
    return sr.RobustnessScorer(threat=threat, certify=True).evaluate(model, X, y)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_none_is_a_category_to_histograms_and_nan_is_not(library):
    X, y = table(0)
    # pandas 3 would take words for its string dtype, in which None is NaN.
    X["job"] = X.job.astype(object).where(X.job != "cook", None)
    if library == "pandas":
        X.loc[X.job == "pilot", "job"] = np.nan
    model = HistGradientBoostingClassifier(max_iter=12, categorical_features=["job"])
    truth = withstands(model.fit(X, y), X, y, STEPS)
    given = X if library == "pandas" else pl.DataFrame(X.to_dict("list"))
    assert_array_equal(proof(model, given, y).certified, truth)


def test_histograms_find_reordered_columns_by_name():
    X, y = table(1)
    model = TREES["histograms"]().fit(X, y)
    threat = sr.Threat(eps=1, bounds=None, mutable=["a", "job"], categorical=["job"])
    truth = withstands(model, X, y, {"a": [-1, 0, 1]}, X.job.cat.categories)
    result = proof(model, X[["job", "c", "a", "b"]], y, threat)
    assert_array_equal(result.certified, truth)


def test_lightgbm_rounds_an_array_of_integers():
    X = 2**26 + np.arange(400)[:, None] % 40
    y = X[:, 0] % 40 > 21
    model = TREES["lightgbm"](min_data_in_bin=1).fit(X.astype(float), y)
    y, threat = model.predict(X), sr.Threat(eps=1, bounds=None, integer=[0])
    truth = (model.predict(X - 1) == y) & (model.predict(X + 1) == y)
    assert_array_equal(proof(model, X, y, threat).certified, truth)
    with pytest.raises(ValueError, match="Cast X to float64"):
        proof(model, X, y, sr.Threat(eps=1, bounds=None))


def test_lightgbm_pairs_its_categories_with_the_columns_that_declare_some():
    X, y = table(2)
    X = X.assign(job=X.job.cat.as_ordered(), c=X.c.astype(int))
    model = TREES["lightgbm"]().fit(X, y, categorical_feature=["c"])
    assert_array_equal(proof(model, X, y).certified, withstands(model, X, y, STEPS))
    with pytest.raises(ValueError, match="category dtype"):
        proof(model, X, y, sr.Threat(eps=1, bounds=None, mutable=["a"]))


def fitted_on_codes(codes, counts):
    X = np.repeat(codes, counts).astype(float)[:, None]
    y = X[:, 0] == codes[0]
    model = TREES["lightgbm"](cat_smooth=0, cat_l2=0)
    weights = np.where(y, len(y) / y.sum(), 1)
    return model.fit(X, y, sample_weight=weights, categorical_feature=[0]), X, y


@pytest.mark.parametrize(("code", "count"), [(-2, 100), (7, 2)])
def test_a_code_that_lightgbm_forgets_is_never_proved_away(code, count):
    model, X, y = fitted_on_codes([code, 0, 5], [count, 100, 100])
    assert_array_equal(model.predict([[code], [0], [5]]), [True, False, False])
    threat = sr.Threat(eps=0, bounds=None, categorical=[0])
    scorer = sr.RobustnessScorer(threat=threat)
    result = scorer.evaluate(model, X, y)
    assert (result.score, result.exact) == (0, False)
    with pytest.raises(ValueError, match="swaps would be missed"):
        scorer(model, X[~y], y[~y])
    with pytest.raises(ValueError, match="negative or rare codes"):
        proof(model, X[~y], y[~y], threat)
    guard = sr.GuardedClassifier(FrozenEstimator(model), threat=threat)
    with pytest.warns(UserWarning, match="transitions"):
        guard.fit(X[~y], y[~y])
    assert_array_equal(guard.check(X).open, y)

    swaps = {0: {0: [code], 5: [0]}}
    listed = sr.Threat(eps=0, bounds=None, categorical=[0], transitions=swaps)
    assert_array_equal(proof(model, X[~y], y[~y], listed).certified, X[~y, 0] == 5)


def test_a_code_that_only_an_earlier_fit_saw_is_never_missed():
    old, X, y = fitted_on_codes([3, 0, 5], [100, 100, 100])
    later = X[~y], np.arange(200) % 20 == 0
    model = TREES["lightgbm"]().fit(*later, categorical_feature=[0], init_model=old)
    assert_array_equal(model.predict([[3], [0], [5]]), [True, False, False])
    scorer = sr.RobustnessScorer(threat=sr.Threat(eps=0, bounds=None, categorical=[0]))
    with pytest.raises(ValueError, match="swaps would be missed"):
        scorer(model, X[~y], y[~y])
    swaps = {0: {0: [3, 5], 5: [0, 3]}}
    listed = sr.Threat(eps=0, bounds=None, categorical=[0], transitions=swaps)
    assert sr.RobustnessScorer(threat=listed)(model, X[~y], y[~y]) == 0


def test_codes_that_lightgbm_keeps_are_proved():
    model, X, y = fitted_on_codes([2, 0, 5], [100, 100, 100])
    result = proof(model, X[~y], y[~y], sr.Threat(eps=0, bounds=None, categorical=[0]))
    assert result.exact
    assert result.robust_accuracy == 0


def test_lightgbm_that_stops_early_is_not_read():
    X, y = table(3)
    model = TREES["lightgbm"](pred_early_stop=True).fit(X, y)
    with pytest.raises(ValueError, match="pred_early_stop"):
        proof(model, X, y, sr.Threat(eps=1, bounds=None, mutable=["a"]))


def test_lightgbm_is_refused_where_only_a_null_keeps_integers_from_float32():
    times = 1_700_000_000 + 10 * np.arange(200)
    X, y = pl.DataFrame({"a": times, "b": [None] + [1] * 199}), times > times[99]
    as_array = make_column_transformer(("passthrough", ["a", "b"]))
    model = make_pipeline(as_array, TREES["lightgbm"]()).fit(X, y)
    threat = sr.Threat(eps=20, bounds=None, mutable=["a"], integer=["a"])
    with pytest.raises(ValueError, match="Cast X to float64"):
        proof(model, X, y, threat)
    assert proof(model, X.cast(pl.Float64), y, threat).certified.sum() > 190


def test_a_whole_step_that_float32_stores_beyond_its_end():
    X, y = np.float32([[2**25], [2**25 + 4], [2**25 + 40]]), [0, 0, 1]
    model = HistGradientBoostingClassifier(min_samples_leaf=1).fit(X, y)
    # A step of 3 is stored as one of 4, and the trees cut at 22.
    threat = sr.Threat(eps=3, bounds=None, integer=[0])
    assert proof(model, X, y, threat).certified.all()
