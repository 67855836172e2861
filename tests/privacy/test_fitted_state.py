"""Fitted state that depends on the rows, in places that a report could overlook."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import BaggingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    Normalizer,
    OneHotEncoder,
    StandardScaler,
)

from skpca_robust import DPPCA, DPMLPClassifier, privacy_report

pytest.importorskip("dp_accounting")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
X = np.random.default_rng(0).random((100, 2))
Y = np.arange(100) % 2
MLP = DPMLPClassifier((), epsilon=6, classes=[0, 1], n_steps=4)


def reasons(model, **options):
    steps = privacy_report(model, **options).steps
    return " ".join(step.reason for step in steps if step.verdict == "not private")


@pytest.mark.parametrize("first", [7, None])
def test_a_null_that_decides_the_dtype(first):
    imputer = SimpleImputer(strategy="constant", keep_empty_features=True)
    frame = pl.DataFrame({"a": [first, 200, 9]}, {"a": pl.UInt8})
    assert "cast to float64" in reasons(imputer.fit(frame))
    assert not reasons(imputer.fit(frame.cast(pl.Float64)))


@pytest.mark.parametrize("count", [5, 95])
def test_sparsity_that_an_earlier_step_decides(count):
    rows = pd.DataFrame({"k": np.where(np.arange(100) < count, "a", "b")})
    encoder = OneHotEncoder(categories=[["a"]], handle_unknown="ignore")
    for threshold in (0.3, 0):
        joint = make_column_transformer(
            ("passthrough", [0]), sparse_threshold=threshold
        )
        found = reasons(make_pipeline(encoder, joint).fit(rows))
        assert ("if its output is sparse" in found) == bool(threshold)


def test_sparsity_that_the_input_decided():
    joint = make_column_transformer(("passthrough", [0, 1]))
    assert "sparse" in reasons(joint.fit(sparse.csr_matrix(X * (X > 0.9))))
    # A full matrix leaves no trace of having been sparse.
    assert "assumes that X was not sparse" in repr(privacy_report(joint.fit(X)))
    assert not privacy_report(joint.set_params(sparse_threshold=0).fit(X)).assumes


def test_sparsity_that_a_frames_columns_decide():
    joint = make_column_transformer((Normalizer(), [0, 1]), sparse_threshold=0.6)
    tables = [[1.0, 0], [1, 1]], [[1.0, 0], [1, 0]]
    full, thin = (
        pd.DataFrame(rows).astype(pd.SparseDtype(float, 0)) for rows in tables
    )
    assert "nor any column" in repr(privacy_report(joint.fit(full)))
    assert "if its output is sparse" in reasons(joint.fit(thin))


@pytest.mark.parametrize(
    "joint",
    [
        lambda kept: make_column_transformer(("passthrough", [0, 1]), remainder=kept),
        lambda kept: make_column_transformer(("passthrough", [0]), (kept, [])),
        lambda kept: make_column_transformer(
            ("passthrough", [0]), (make_pipeline(kept), [])
        ),
    ],
)
@pytest.mark.parametrize("wrap", [FrozenEstimator, lambda step: step])
def test_an_unused_branch_that_holds_a_fit(joint, wrap):
    assert reasons(joint(wrap(StandardScaler().fit(X))).fit(X))
    assert not reasons(joint(wrap(Normalizer().fit(X))).fit(X))


def test_a_frozen_step_in_a_branch_is_paid_for_once():
    frozen = FrozenEstimator(DPPCA(1, epsilon=2, data_norm=2).fit(X))
    joint = make_column_transformer((make_pipeline(frozen), [0, 1])).fit(X)
    assert privacy_report(joint).epsilon == pytest.approx(2)


@pytest.mark.parametrize("public", [[], ["cut"]])
def test_a_threshold_costs_what_it_holds(public):
    model = Pipeline([("cut", FixedThresholdClassifier(MLP, threshold=0.3))]).fit(X, Y)
    assert privacy_report(model, public=public).epsilon == pytest.approx(6, rel=0.01)
    frozen = FixedThresholdClassifier(FrozenEstimator(model[0].estimator_)).fit(X, Y)
    assert privacy_report(frozen).epsilon == pytest.approx(6, rel=0.01)


@pytest.mark.parametrize(
    "wrapper",
    [
        BaggingClassifier(clone(MLP).set_params(random_state=0), 2),
        GridSearchCV(MLP, {"n_steps": [3, 4]}, cv=2),
    ],
)
def test_no_word_covers_a_wrapper_that_spends_many_times(wrapper):
    assert reasons(Pipeline([("many", wrapper)]).fit(X, Y), public=["many"])


def test_a_lone_step_is_declared_public_by_the_name_that_is_printed():
    assert not reasons(StandardScaler().fit(X), public=["StandardScaler"])


def test_an_indicator_of_all_columns_learns_nothing():
    assert not reasons(MissingIndicator(features="all").fit(X))
    assert "which columns have missing values" in reasons(MissingIndicator().fit(X))


def test_a_cache_of_raw_rows_is_mentioned(tmp_path):
    model = make_pipeline(Normalizer(), DPPCA(1, data_norm=1), memory=str(tmp_path))
    assert "raw rows to disk" in repr(privacy_report(model.fit(X)))


def test_a_null_that_decides_the_dtype_of_a_later_step():
    imputer = SimpleImputer(strategy="constant", keep_empty_features=True)
    model = make_pipeline(make_column_transformer(("passthrough", [0])), imputer)
    frame = pl.DataFrame({"a": [None, 100, 9]}, {"a": pl.Int8})
    assert "cast to float64" in reasons(model.fit(frame))
    assert not reasons(model.fit(frame.cast(pl.Float64)))


def test_a_null_among_wide_integers_leaves_no_trace_and_so_is_assumed_away():
    imputer = SimpleImputer(strategy="constant", keep_empty_features=True)
    assert "are int64" in reasons(imputer.fit(pl.DataFrame({"a": [1, 100, 9]})))
    report = privacy_report(imputer.fit(pl.DataFrame({"a": [None, 100, 9]})))
    assert "was float64 or text" in report.assumes[0]


@pytest.mark.parametrize(
    "step",
    [
        SimpleImputer(strategy="constant", keep_empty_features=True),
        OneHotEncoder(categories=[[1, 2]], handle_unknown="ignore"),
    ],
)
def test_a_frame_whose_columns_are_numbered_leaves_no_trace(step):
    step.fit(pd.DataFrame({0: pd.Categorical([None, 1, 2])}))
    (assumed,) = privacy_report(step).assumes
    assert "no step saw column names" in assumed
    assert not privacy_report(Normalizer().fit(X)).assumes


def test_one_clipped_row_decides_the_dtype_of_a_pandas_column():
    clip = FunctionTransformer(np.clip, kw_args={"a_min": 0.5, "a_max": None})
    tables = [pd.DataFrame({"years": [first, 2]}) for first in (0, 1)]
    assert len({clip.fit_transform(table).years.dtype for table in tables}) == 2
    assert "was float64 or text" in repr(privacy_report(clip))


def test_one_null_decides_whether_a_function_wraps_around():
    square = FunctionTransformer(np.square)
    tables = [
        pl.DataFrame({"age": [first, 20]}, {"age": pl.Int8}) for first in (1, None)
    ]
    assert [np.asarray(square.fit_transform(t))[1, 0] for t in tables] == [-112, 400]
    assert "was float64 or text" in repr(privacy_report(square))


def test_a_null_in_a_pyarrow_dictionary_is_not_read_as_another_row():
    table = pa.table({"a": pa.array([0.1, 0.2, None]).dictionary_encode()})
    with pytest.raises(ValueError, match="NaN, first in row 2"):
        DPPCA(1).fit(table)
    encoder = OneHotEncoder(categories=[["a", "b"]], handle_unknown="ignore")
    encoder.fit(pa.table({"job": pa.array(["a", "b", None]).dictionary_encode()}))
    assert "pyarrow dictionary" in repr(privacy_report(encoder))


def test_a_ufunc_of_ones_own_may_hold_anything():
    centre = np.frompyfunc(lambda value: value - X.mean(), 1, 1)
    assert "hold their values" in reasons(FunctionTransformer(centre).fit(X))
    assert not reasons(FunctionTransformer(np.log1p).fit(X))


@pytest.mark.parametrize(
    ("values", "dtype"), [([0, 1], pl.Int64), ([False, True], None)]
)
def test_a_null_that_decides_the_dtype_of_an_encoders_categories(values, dtype):
    encoder = OneHotEncoder(categories=[values], handle_unknown="ignore")
    whole, holed = (
        pl.DataFrame({"k": [*values, last]}, {"k": dtype}) for last in (values[0], None)
    )
    assert "categories' dtype" in reasons(encoder.fit(holed))
    assert "was float64 or text" in privacy_report(encoder.fit(whole)).assumes[0]
