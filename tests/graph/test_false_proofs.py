"""Rows that a known change breaks, where a careless reading of the model proves them."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    QuantileTransformer,
    StandardScaler,
)
from sklearn.svm import SVC

import skpca_robust as sr
from tests.graph.hand_made import line, scored

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
FRAMES = pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])


@FRAMES
@pytest.mark.parametrize(("dtype", "other"), [("i8", 2.5), ("u1", 300), ("f4", 0.1)])
def test_a_category_that_the_columns_dtype_cannot_hold(frame, dtype, other):
    model = make_pipeline(OneHotEncoder(), LogisticRegression())
    model.fit(pd.DataFrame({"k": [1.0, other, 4] * 9}), [0, 1, 0] * 9)
    row, witness = frame({"k": np.array([4], dtype)}), frame({"k": [float(other)]})
    result = scored(model, row, witness, sr.Threat(categorical=["k"]))
    assert np.asarray(result.X_adv["k"]).tolist() == [other]


def test_a_frozen_column_of_a_one_hot_group_freezes_no_other():
    rows, model = np.eye(3), line([-1, 1, 1], 0)
    threat = sr.Threat(eps=1, feature_scale=[1, 1, 0], categorical=[[0, 1, 2]])
    assert not scored(model, rows[:2], rows[1::-1], threat).robust.any()
    assert sr.RobustnessScorer(threat=threat, certify=True)(model, rows[2:], [1]) == 1


def test_a_category_that_another_branch_takes_for_a_missing_value():
    rows = np.resize([-1, 3, 7], (30, 1))
    union = make_union(OneHotEncoder(), MissingIndicator(missing_values=-1))
    model = make_pipeline(union, LogisticRegression()).fit(rows, rows[:, 0] < 0)
    threat = sr.Threat(categorical=[0])
    assert not scored(model, rows[:3], rows[[1, 0, 0]], threat).robust.any()


def test_a_missing_value_that_is_a_number_to_another_branch_is_not_proved():
    union = make_union(SimpleImputer(missing_values=0.0), "passthrough")
    model = make_pipeline(union.fit([[0.0], [1.0]]), line([0, 1], -0.05))
    with pytest.raises(ValueError, match=r"SimpleImputer.*cannot be certified"):
        sr.RobustnessScorer(certify=True)(model, [[0.0]], [0])


def test_a_missing_value_in_single_precision_is_out_of_bounds_for_a_proof():
    rows = np.array([[0.1], [0.15], [0.9]], "f4")
    model = make_pipeline(SimpleImputer(missing_values=0.1).fit(rows), line([1], -0.4))
    with pytest.raises(ValueError, match="where the model jumps"):
        sr.RobustnessScorer(certify=True)(model, rows[1:2], [0])


def test_quantiles_treat_a_sparse_zero_otherwise():
    step = QuantileTransformer(n_quantiles=9).fit(np.linspace(-2, 2, 9)[:, None])
    model, row = make_pipeline(step, line([1], -0.3)), np.array([[0.02]])
    assert model.predict(sparse.csr_array(0 * row)) == 0
    assert sr.RobustnessScorer(certify=True)(model, row, [1]) == 1
    with pytest.raises(ValueError, match=r"QuantileTransformer.*dense rows"):
        sr.RobustnessScorer(certify=True)(model, sparse.csr_array(row), [1])


@pytest.mark.parametrize("norm", ["l1", "l2"])
def test_a_column_too_coarse_to_move_leaves_the_budget_to_the_rest(norm):
    row = np.array([[1e8, 0]], "f4")
    centre = StandardScaler(with_std=False).fit(row)
    model = make_pipeline(centre, line([5, 1], -0.8, "f4"))
    witness, threat = row + np.float32([0, 0.9]), sr.Threat(norm, 1, bounds=None)
    assert not scored(model, row, witness, threat).robust.any()


@pytest.mark.parametrize("start", [16383.1, 1023.3, 65535.7, 0.1])
def test_a_whole_step_that_ends_on_the_bound(start):
    row = np.array([[start]])
    threat = sr.Threat("linf", 3, bounds=(0, start + 1), integer=[0])
    assert not scored(line([1], -start - 0.5), row, row + 1, threat).robust.any()


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_a_jump_that_the_interval_reaches_only_in_fractions(norm):
    assert 0.4 + 1.5 * 0.7 < 1.45
    ties = np.repeat([[0.45], [1.45], [2.45]], 20, axis=0)
    model = make_pipeline(
        QuantileTransformer(n_quantiles=60).fit(ties), line([1], -0.42)
    )
    threat = sr.Threat(norm, 1.5, bounds=None, feature_scale=0.7)
    scored(model, np.array([[0.4]]), np.array([[1.45]]), threat)


def test_support_vectors_whose_terms_cancel():
    rng = np.random.default_rng(1)
    rows = 1e6 + rng.normal(size=(80, 2))
    model = SVC(kernel="linear", max_iter=3000).fit(
        rows, rng.normal(1e6, 1, 80) < rows[:, 1]
    )
    (w,), (b,) = model.coef_, model.intercept_
    # By its coefficients, each of these points is just short of class 1.
    points = rows - np.outer(rows @ w + b + 1e-4, w) / (w @ w)
    witness = points[[model.decision_function(points).argmax()]]
    threat = sr.Threat("linf", 1 + 1e-7, bounds=None)
    scored(model, witness - np.sign(w), witness, threat)


@pytest.mark.parametrize("frame", [np.c_.__getitem__, pd.DataFrame])
@pytest.mark.parametrize(("dtype", "gap"), [("u1", 1e-4), ("i2", 1e-9)])
def test_a_logarithm_in_the_precision_of_narrow_integers(frame, dtype, gap):
    values = np.arange(100, 250, dtype=dtype)
    end = values[(np.log1p(values) - np.log1p(values / 1)).argmax()]
    row, witness = (frame(np.array([value], dtype)) for value in (end - 1, end))
    model = make_pipeline(
        FunctionTransformer(np.log1p), line([1], -np.log1p(end / 1) - gap)
    )
    scored(model, row, witness, sr.Threat("linf", 1, bounds=(0, 255), integer=[0]))


def test_logits_too_small_for_a_float32_sigmoid():
    rows = np.array([[1.0], [-1.0]], "f4")
    model = MLPClassifier((1,), max_iter=1).fit(rows, [1, 0])
    model.coefs_ = [np.ones((1, 1), "f4"), np.full((1, 1), 2e-7, "f4")]
    model.intercepts_ = [np.zeros(1, "f4")] * 2
    scored(model, rows[:1], rows[:1] / 10, sr.Threat(eps=0.95, bounds=None))


def test_a_sparse_column_of_a_frame_moves():
    rows = pd.DataFrame({"a": pd.arrays.SparseArray([0, 1]), "b": 0.5})
    model = LogisticRegression().fit(rows.assign(a=[0, 1]), [0, 1])
    with pytest.warns(UserWarning, match="sparse columns"):
        result = scored(model, rows, rows[::-1], sr.Threat(eps=1, integer=["a"]))
    assert result.X_adv.a.dtype == rows.a.dtype
    assert result.X_adv.a.tolist() == [1, 0]


class Vetoing(Pipeline):
    def predict(self, X):
        return super().predict(X) | (X.job == "b")


def test_a_dropped_column_that_own_code_reads_needs_its_swaps_listed():
    rows = pd.DataFrame({"x": [0.0, 1.0] * 4, "job": "a"})
    prepare = make_column_transformer(("passthrough", ["x"]))
    model = Vetoing([("prepare", prepare), ("head", LogisticRegression())])
    model.fit(rows, [0, 1] * 4)
    threat = sr.Threat(mutable=["job"], categorical=["job"])
    with pytest.raises(ValueError, match="swaps would be missed"):
        sr.RobustnessScorer(threat=threat).evaluate(model, rows, [0, 1] * 4)


def test_categories_that_only_the_scored_frame_lists_prove_nothing():
    lightgbm = pytest.importorskip("lightgbm")
    rows = pd.DataFrame({"k": pd.Categorical([*"abc"] * 40, ordered=True)})
    model = lightgbm.LGBMClassifier(verbose=-1)
    model.fit(rows, rows.k == "c")
    seen = pd.DataFrame({"k": pd.Categorical([*"ab"], ordered=True)})
    scorer = sr.RobustnessScorer(threat=sr.Threat(categorical=["k"]), certify=True)
    with pytest.raises(ValueError, match="cannot be certified"):
        scorer(model, seen, [False, False])


def test_scores_that_come_as_python_objects():
    rows = np.array([[-2.0, 0], [-1, 1], [1, 0], [2, 1]] * 5, dtype=object)
    prepare = make_column_transformer(
        (OneHotEncoder(sparse_output=False), [1]), remainder="passthrough"
    )
    model = make_pipeline(prepare.set_output(transform="polars"), LogisticRegression())
    model.fit(rows, y := (rows[:, 0] > 0).astype(int))
    threat = sr.Threat("linf", 1.5, bounds=None, categorical=[1])
    result = sr.RobustnessScorer(threat=threat, certify=True).evaluate(model, rows, y)
    assert result.certified.tolist() == [True, False, False, True] * 5


@pytest.mark.parametrize(("filler", "dtype"), [(0.5, "i8"), (-1.0, "u1")])
def test_a_filler_that_a_table_of_integers_cannot_hold(filler, dtype):
    imputer = SimpleImputer(missing_values=9, strategy="constant", fill_value=filler)
    model = make_pipeline(imputer.fit([[1.0, 2.0]]), line([1.0, 1.0], 30.0))
    threat = sr.Threat(eps=0.5, bounds=None, mutable=[1])
    scorer, row = sr.RobustnessScorer(threat=threat, certify=True), np.array([[9, 2]])
    with pytest.raises(ValueError, match="cannot hold what fills its missing"):
        scorer.evaluate(model, row.astype(dtype), [1])
    assert scorer.evaluate(model, row.astype(float), [1]).certified.all()


def test_a_weighted_column_that_wraps_around_but_keeps_still():
    X = pd.DataFrame({"still": np.int16([2000, 3000]), "moves": [0.0, 1.0]})
    front = make_column_transformer(("passthrough", ["still", "moves"]))
    front.set_params(transformer_weights={"passthrough": 100})
    assert front.fit_transform(X)[0, 0] == 200_000 - 3 * 2**16
    model = make_pipeline(front, line([0.0, 1.0], 40.0))
    threat = sr.Threat(eps=0.5, bounds=None, mutable=["moves"])
    result = sr.RobustnessScorer(threat=threat, certify=True).evaluate(model, X, [1, 1])
    assert result.certified.tolist() == [False, True]


def test_weights_that_are_nan_are_refused_by_name():
    with pytest.raises(ValueError, match="NaN among its weights"):
        sr.RobustnessScorer()(line([np.nan], 0.0), np.zeros((2, 1)), [0, 0])


def test_a_weighted_column_that_wraps_around_until_a_move_widens_its_array():
    X = np.int8([[4, 1], [1, 2]])
    front = make_column_transformer(("passthrough", [0]), remainder="passthrough")
    front.set_params(transformer_weights={"passthrough": 100}).fit(X)
    model = make_pipeline(front, line([1.0, 0.0], 0.0))
    assert model.predict(X[:1]) != model.predict(X[:1] + 0.0)
    threat = sr.Threat(eps=0.5, bounds=None, mutable=[1])
    with pytest.raises(ValueError, match=r"passthrough.*cannot be certified"):
        sr.RobustnessScorer(threat=threat, certify=True)(model, X, [0, 1])


@pytest.mark.filterwarnings("ignore:X has feature names")
def test_half_precision_in_polars():
    X = np.uint8([[3], [66]])
    root = FunctionTransformer(np.cbrt, feature_names_out="one-to-one")
    model = make_pipeline(root.set_output(transform="polars"), line([1.0], -3.0))
    model[0].fit(X)
    threat = sr.Threat(eps=1.5, bounds=None)
    result = sr.RobustnessScorer(threat=threat, certify=True).evaluate(model, X, [0, 1])
    assert result.certified.all()


@pytest.mark.filterwarnings("ignore:Skipping features")
def test_a_weighted_branch_with_no_columns():
    X = np.array([[0.0], [1.0]])
    union = make_union(SimpleImputer(missing_values=-1), "passthrough")
    union.set_params(transformer_weights={"simpleimputer": 2.0})
    union.fit(np.full((2, 1), -1.0))
    scorer = sr.RobustnessScorer(eps=0.3, certify=True)
    assert scorer(make_pipeline(union, line([1.0], -0.2)), X, [0, 1]) == 0.5
