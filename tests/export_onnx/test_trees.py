"""Trees in onnxruntime against their own predict, on and next to their splits."""

import warnings
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble, preprocessing, tree
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils import get_tags

import skpca_robust as sr
from skpca_robust.export._onnx._writer import Writer

from .serving import assert_agrees, serve

pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names")

# Few values in each column, so that held-out rows can be laid on every possible split.
UNITS = np.array([0.1, 1e-6, 1e12])
RNG = np.random.default_rng(0)
WHOLE = RNG.integers(-4, 5, (240, 3))
X = WHOLE * UNITS
Y = (np.hypot(*WHOLE.T[:2]) + WHOLE[:, 2] / 2 + RNG.normal(0, 1, 240)).astype(int) % 3
GAPPED = np.where(RNG.random(X.shape) < [0.2, 0.1, 0], np.nan, X)

HISTOGRAMS = ensemble.HistGradientBoostingClassifier(max_iter=5, min_samples_leaf=3)
FOREST = ensemble.RandomForestClassifier(6, max_depth=5, random_state=0)
MODELS = {
    "tree": tree.DecisionTreeClassifier(random_state=0),
    "one leaf": tree.DecisionTreeClassifier(min_samples_split=999),
    "forest": FOREST,
    "extra": ensemble.ExtraTreesClassifier(4, random_state=0),
    "boosting": ensemble.GradientBoostingClassifier(n_estimators=5),
    "histograms": HISTOGRAMS,
    "adaboost": ensemble.AdaBoostClassifier(n_estimators=6, random_state=0),
    "bagging": ensemble.BaggingClassifier(
        n_estimators=4, max_features=2, random_state=0
    ),
    "bagged forests": ensemble.BaggingClassifier(FOREST, 2, random_state=0),
    "bagged histograms": ensemble.BaggingClassifier(
        HISTOGRAMS, 2, max_features=2, random_state=0
    ),
    **{
        f"{voting} vote": ensemble.VotingClassifier(
            [("a", FOREST), ("b", "drop"), ("c", HISTOGRAMS)],
            voting=voting,
            weights=[1, 5, 1 + (voting == "soft")],
        )
        for voting in ("soft", "hard")
    },
}
NATIVE_CATEGORIES = {"histograms": HISTOGRAMS}
with suppress(ImportError):
    from lightgbm import LGBMClassifier

    LIGHT = {"n_estimators": 5, "min_child_samples": 3, "verbose": -1, "n_jobs": 1}
    MODELS |= {
        "lightgbm": LGBMClassifier(**LIGHT),
        "zero as missing": LGBMClassifier(zero_as_missing=True, **LIGHT),
        "lightgbm forest": LGBMClassifier(
            boosting_type="rf", subsample=0.5, subsample_freq=1, **LIGHT
        ),
    }
    NATIVE_CATEGORIES["lightgbm"] = LGBMClassifier(min_data_per_group=2, **LIGHT)
with suppress(ImportError):
    from xgboost import XGBClassifier

    EXTREME = {"n_estimators": 5, "max_depth": 4, "n_jobs": 1}
    MODELS |= {
        "xgboost": XGBClassifier(**EXTREME),
        "dart": XGBClassifier(booster="dart", rate_drop=0.3, **EXTREME),
    }
    NATIVE_CATEGORIES["xgboost"] = XGBClassifier(enable_categorical=True, **EXTREME)
with suppress(ImportError):
    from catboost import CatBoostClassifier

    MODELS["catboost"] = CatBoostClassifier(
        5, depth=3, verbose=0, thread_count=1, allow_writing_files=False
    )
with suppress(ImportError):
    from imblearn import ensemble as balanced

    MODELS |= {
        "balanced forest": balanced.BalancedRandomForestClassifier(4, random_state=0),
        "balanced bagging": balanced.BalancedBaggingClassifier(None, 4, random_state=0),
    }


def around_splits(dtype="d", n_rows=3000):
    """Return rows of values, midpoints, and their neighbours in both precisions."""
    rng, columns = np.random.default_rng(1), []
    for unit in UNITS:
        values = np.arange(-4, 5) * unit
        points = [
            (v[:, None] / 2 + v / 2).ravel() for v in (values, values.astype("f"))
        ]
        single = np.concatenate(points).astype("f")
        # Halfway between two of float32's numbers, a double starts to round up.
        halfway = [
            single / 2.0 + np.nextafter(single, s).astype("d") / 2
            for s in (-1e30, 1e30)
        ]
        points = np.concatenate([*points, single, *halfway]).astype(dtype)
        near = [np.nextafter(points, np.dtype(dtype).type(s)) for s in (-1e30, 1e30)]
        columns.append(rng.choice(np.concatenate([points, *near]), n_rows))
    return np.column_stack(columns)


def tolerance(model, dtype="d"):
    return 2e-7 if dtype == "f" or "XGB" in repr(model) else 1e-14


@pytest.mark.parametrize(("n_classes", "dtype"), [(2, "d"), (3, "d"), (2, "f")])
@pytest.mark.parametrize("name", MODELS)
def test_on_and_next_to_the_splits(name, n_classes, dtype):
    model, rows = clone(MODELS[name]), around_splits(dtype)
    takes_missing = name not in ("boosting", "adaboost")
    if takes_missing:
        # The last column had none in fit.
        rows[np.random.default_rng(2).random(rows.shape) < 0.1] = np.nan
    model.fit((GAPPED if takes_missing else X).astype(dtype), Y % n_classes)
    exported = sr.to_onnx(model, X[:3].astype(dtype))
    assert not any("stock" in node.name for node in exported.graph.node)
    assert_agrees(exported, model, rows, tolerance(model, dtype))


def test_a_forest_breaks_ties_by_its_own_order_of_adding():
    rng = np.random.default_rng(0)
    rows, y = rng.integers(0, 6, (500, 4)).astype(float), rng.integers(0, 2, 500)
    model = ensemble.RandomForestClassifier(4, min_samples_leaf=2, random_state=0)
    grid = np.indices([6] * 4).reshape(4, -1).T.astype(float)
    shares = model.fit(rows, y).predict_proba(grid)
    gaps = abs(np.diff(shares))
    assert (gaps == 0).any()
    assert ((gaps > 0) & (gaps < 1e-15)).any()
    assert_agrees(sr.to_onnx(model, rows[:1]), model, grid, tolerance=0)


@pytest.mark.parametrize(
    "name", [n for n in MODELS if n not in ("adaboost", "catboost", "lightgbm forest")]
)
def test_a_score_of_zero_is_decided_as_by_predict(name):
    rows, y = np.repeat([[0.0], [1.0]], 8, axis=0) * np.ones(2), np.arange(16) % 2
    model = clone(MODELS[name]).fit(rows, y)
    assert_agrees(sr.to_onnx(model, rows), model, rows, tolerance(model))


@pytest.mark.parametrize("dtype", ["d", "f"])
@pytest.mark.parametrize(
    "steps",
    [
        [preprocessing.StandardScaler()],
        [SimpleImputer(), preprocessing.MinMaxScaler()],
        [preprocessing.StandardScaler(), SimpleImputer(strategy="median")],
        [preprocessing.StandardScaler(), preprocessing.PowerTransformer()],
        [preprocessing.QuantileTransformer(n_quantiles=20)],
        [
            preprocessing.MinMaxScaler((1, 9), clip=True),
            preprocessing.FunctionTransformer(np.log1p),
            preprocessing.RobustScaler(),
        ],
    ],
    ids=["standard", "imputed", "then imputed", "power", "quantiles", "logarithm"],
)
@pytest.mark.parametrize("name", ["forest", "histograms"])
def test_the_last_digit_of_a_scaler_decides(name, steps, dtype):
    model = clone(make_pipeline(*steps, MODELS[name])).fit(GAPPED.astype(dtype), Y)
    rows = np.vstack([around_splits(dtype), GAPPED.astype(dtype)])
    assert_agrees(sr.to_onnx(model, rows[:3]), model, rows, tolerance(model, dtype))


def projected(dtype, trees=HISTOGRAMS):
    """Return trees with more values than bins, so that they split on rows' own values."""
    rng = np.random.default_rng(0)
    rows = rng.normal(5, 1, (1200, 9)).astype(dtype)
    model = make_pipeline(PCA(4), clone(trees))
    return model.fit(rows[:600], rng.integers(0, 2, 600)), rows


def test_a_projected_row_on_a_split():
    model, rows = projected("d")
    with warnings.catch_warnings(action="error"):
        assert_agrees(sr.to_onnx(model, rows), model, rows)


def test_rows_that_float32_leaves_to_chance_are_counted():
    pytest.importorskip("xgboost")
    model, rows = projected("f", MODELS["xgboost"])
    with pytest.warns(UserWarning, match=r"on \d+ of 1200 rows") as caught:
        exported = sr.to_onnx(model, rows)
    errors = abs(serve(exported, rows)[1] - model.predict_proba(rows)).max(axis=1)
    assert f"on {(errors > 1e-4).sum()} of" in str(caught[0].message)
    assert caught[0].filename == __file__
    assert (errors[600:] > 1e-6).mean() < 0.01


def test_a_wrong_projection_is_not_taken_for_rounding(monkeypatch):
    model, rows = projected("f")
    monkeypatch.setattr(Writer, "shift", lambda g, x, by: g("Add", x, 1.001 * by))
    with pytest.raises(ValueError, match=r"refused.*at step 'pca'"):
        sr.to_onnx(model, rows)


def test_a_power_that_overflows_not_far_from_the_rows():
    rows = np.random.default_rng(0).lognormal(-7, 1, (200, 2))
    model = make_pipeline(preprocessing.PowerTransformer(), clone(HISTOGRAMS))
    assert (model.fit(rows, Y[:200])[0].lambdas_ < -200).all()
    assert_agrees(sr.to_onnx(model, rows[:1]), model, rows)


def test_a_value_outside_a_functions_domain_is_missing():
    root = preprocessing.FunctionTransformer(np.sqrt)
    with np.errstate(invalid="ignore"):
        model = make_pipeline(root, clone(HISTOGRAMS)).fit(X, Y)
        assert_agrees(sr.to_onnx(model, abs(X)), model, around_splits())


def shops(n_rows, seed):
    rng = np.random.default_rng(seed)
    shop, floor = rng.integers(0, 40, n_rows), rng.integers(0, 5, n_rows)
    names = np.array(["None", "", *(f"shop {i}" for i in range(38))], object)
    table = pd.DataFrame(
        {"sum, net": rng.normal(size=n_rows), "shop": names[shop], "floor": 10 * floor}
    )
    y = (shop % 3 + (floor == 2) + (table["sum, net"] > 1)) % 3
    table["shop"] = pd.Categorical(table["shop"].mask(rng.random(n_rows) < 0.1), names)
    table["floor"] = pd.Categorical(table["floor"], range(0, 50, 10))
    return table.rename(columns={"sum, net": "net sum"}), y


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("name", NATIVE_CATEGORIES)
def test_native_categories_are_fed_as_they_are_written(name, n_classes):
    (table, y), (new, _) = shops(400, 0), shops(400, 1)
    model = clone(NATIVE_CATEGORIES[name]).fit(table, y % n_classes)
    exported = sr.to_onnx(model, table[:5])
    new.loc[::7, "floor"] = np.nan
    assert_agrees(exported, model, new, tolerance(model))
    new["shop"] = new["shop"].cat.rename_categories({"shop 3": "the new shop"})
    if name == "xgboost":
        with pytest.raises(Exception, match="category not in the training set"):
            model.predict(new)
        with pytest.raises(Exception, match="unknown_category_in_column__shop"):
            serve(exported, new)
    else:
        new["floor"] = new["floor"].cat.rename_categories({20: 25})
        assert_agrees(exported, model, new)


def test_histograms_find_their_columns_by_name():
    table, y = shops(300, 0)
    model = clone(HISTOGRAMS).fit(table, y)
    assert_agrees(sr.to_onnx(model, table[table.columns[::-1]]), model, table)


def test_lightgbm_truncates_the_codes_of_an_array():
    lightgbm = pytest.importorskip("lightgbm")
    model = lightgbm.LGBMClassifier(min_data_per_group=2, **LIGHT)
    model.fit(WHOLE + 4.0, Y, categorical_feature=[0, 1])
    values = [-1, -0.5, 0, 0.9, 3.5, 8, 9, 1e10, np.nan]
    rows = np.random.default_rng(0).choice(values, (500, 3))
    assert_agrees(sr.to_onnx(model, WHOLE + 4.0), model, rows)


@pytest.mark.parametrize("sparse_threshold", [0, 1])
def test_xgboost_takes_a_sparse_zero_for_missing(sparse_threshold):
    pytest.importorskip("xgboost")
    table, y = shops(300, 0)
    table["net sum"] = table["net sum"].round()
    encode = make_column_transformer(
        (preprocessing.OneHotEncoder(), ["shop", "floor"]),
        remainder="passthrough",
        sparse_threshold=sparse_threshold,
    )
    model = make_pipeline(encode, clone(MODELS["xgboost"])).fit(table, y)
    assert_agrees(sr.to_onnx(model, table[:3]), model, table, 2e-7)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_native_booster(library, n_classes):
    module, rows, y = pytest.importorskip(library), around_splits(), Y % n_classes
    settings = {"num_class": 3} if n_classes == 3 else {}
    if library == "lightgbm":
        settings["objective"] = "multiclass" if settings else "binary"
        booster = module.train(settings | {"verbose": -1}, module.Dataset(X, y), 4)
        expected = booster.predict(rows)
    else:
        settings["objective"] = "multi:softprob" if settings else "binary:logistic"
        booster = module.train(settings | {"nthread": 1}, module.DMatrix(X, y), 4)
        expected = booster.predict(module.DMatrix(rows))
    expected = np.c_[1 - expected, expected] if n_classes == 2 else expected
    label, probabilities = serve(sr.to_onnx(booster, X), rows)
    np.testing.assert_array_equal(label, expected.argmax(axis=1))
    np.testing.assert_allclose(probabilities, expected, rtol=0, atol=2e-7)


def test_exponential_loss():
    model = ensemble.GradientBoostingClassifier(n_estimators=5, loss="exponential")
    assert_agrees(sr.to_onnx(model.fit(X, Y % 2), X), model, around_splits())


@pytest.mark.parametrize(("name", "value"), [("adaboost", np.nan), ("forest", np.inf)])
def test_what_the_trees_refuse_is_an_error(name, value):
    model, rows = clone(MODELS[name]).fit(X, Y), np.array([[0, value, 0]])
    with pytest.raises(ValueError, match=r"NaN|infinity"):
        model.predict(rows)
    with pytest.raises(Exception, match="reached_the_trees"):
        serve(sr.to_onnx(model, X), rows)


def test_trees_that_skl2onnx_converts_get_no_missing_value():
    members = [("tree", tree.DecisionTreeClassifier(max_depth=3, random_state=0))]
    model = ensemble.StackingClassifier(members, LogisticRegression(), cv=2).fit(X, Y)
    assert get_tags(model).input_tags.allow_nan
    with pytest.raises(
        ValueError, match=r"refused.*a missing value.*trees_of_skl2onnx"
    ):
        sr.to_onnx(model, X)
    with pytest.raises(ValueError, match="fitted on missing values"):
        sr.to_onnx(model.set_params(tree__max_depth=None).fit(GAPPED, Y), X)
