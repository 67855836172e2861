"""Neighbouring tables on which a container, or pyarrow, lets one row reach the others."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sklearn
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import (
    Binarizer,
    FunctionTransformer,
    Normalizer,
    OneHotEncoder,
)
from sklearn.random_projection import GaussianRandomProjection

import skpca_robust as sr

pytest.importorskip("dp_accounting")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def fitted(step, X):
    return make_pipeline(sklearn.clone(step), sr.DPPCA(1, data_norm=10.0)).fit(X)


def hot(count):
    return OneHotEncoder(categories=[list(np.arange(float(count)))])


@pytest.mark.parametrize(
    ("inner", "n_zeros"),
    [
        (make_column_transformer((hot(10), [0]), ("passthrough", [0])), 2),
        (make_union(hot(3), "passthrough", Binarizer()), 15),
    ],
)
def test_a_nested_join_drops_the_zeros_of_a_dense_branch(inner, n_zeros):
    X = 1.0 * (np.arange(20) >= n_zeros)[:, None]
    other = np.r_[X[:-1], [[0.0]]]
    shares = [sparse.csr_array(inner.fit_transform(rows)) for rows in (X, other)]
    between = np.mean([share.nnz / np.prod(share.shape) for share in shares])
    outer = make_column_transformer((inner, [0]), sparse_threshold=between)
    models = [fitted(outer, rows) for rows in (X, other)]
    assert [model[0].sparse_output_ for model in models] == [False, True]
    assert not any(sr.privacy_report(model).is_private for model in models)
    dense = {name: 0 for name in outer.get_params() if "sparse_threshold" in name}
    assert sr.privacy_report(fitted(outer.set_params(**dense), X)).is_private


def test_a_public_step_is_assumed_to_be_dense():
    X = pd.DataFrame({"note": ["late", "paid"] * 5, "x": 1.0, "z": 2.0})
    front = make_column_transformer(
        (HashingVectorizer(n_features=2), "note"), remainder="passthrough"
    )
    public = "columntransformer__hashingvectorizer"
    for threshold in (0.3, 0):
        model = fitted(front.set_params(sparse_threshold=threshold), X)
        assumed = " ".join(sr.privacy_report(model, public=public).assumes)
        assert ("gives sparse output" in assumed) == bool(threshold)


@pytest.mark.parametrize(
    "step",
    [
        FunctionTransformer(np.square),
        make_column_transformer((MissingIndicator(features="all"), [0, 1])),
    ],
)
def test_steps_that_sparse_rows_would_change_assume_dense_ones(step):
    report = sr.privacy_report(fitted(step, np.eye(3)))
    assert report.assumes[0].startswith("X was not sparse")


@pytest.mark.parametrize("is_global", [True, False])
def test_a_join_on_an_index_that_one_branch_lost(is_global):
    X = pd.DataFrame({"job": [0.0, 0, 0, 0], "x": 0.0}, index=[2, 0, 3, 1])
    other = pd.DataFrame({"job": [0.0, 0, 0, 1], "x": [0.0, 0, 0, 1]}, index=X.index)
    encoder = hot(2)
    branch = make_pipeline(encoder, GaussianRandomProjection(1, random_state=0))
    front = make_column_transformer(
        (branch, ["job"]), ("passthrough", ["x"]), sparse_threshold=0
    )
    if not is_global:
        front.set_output(transform="pandas")
    encoder.set_output(transform="default")
    with sklearn.config_context(transform_output="pandas" if is_global else "default"):
        model = fitted(front, X)
        changed = model[0].transform(X) != model[0].transform(other)
    assert changed.any(axis=1).sum() == 2
    assert "pandas' index" in sr.privacy_report(model).steps[0].reason
    encoder.set_params(sparse_output=False)
    assert sr.privacy_report(fitted(front.set_output(transform="pandas"), X)).is_private


def validated(**settings):
    branch = make_pipeline(
        FunctionTransformer(np.log1p, validate=True, **settings), Normalizer()
    )
    return make_column_transformer(
        (branch, ["job"]), ("passthrough", ["x"]), sparse_threshold=0
    )


def lost_inside_one_branch():
    encoder = hot(2)
    branch = make_pipeline(encoder, GaussianRandomProjection(1, random_state=0))
    inner = [(branch, ["job"]), ("passthrough", ["x"])]
    front = make_union(*(make_column_transformer(p, sparse_threshold=0) for p in inner))
    front.set_output(transform="pandas")
    encoder.set_output(transform="default")
    return front


def lost_before_a_function():
    front = lost_inside_one_branch()
    last = FunctionTransformer(np.tanh).set_output(transform="default")
    front.set_params(
        **{"columntransformer-1": make_pipeline(front["columntransformer-1"], last)}
    )
    return front


SHUFFLED = pd.DataFrame({"job": 0.0, "x": 0.0}, index=[2, 0, 3, 1])


def count_changed_rows(front):
    other = SHUFFLED.copy()
    other.iloc[-1] = 1.0
    ours, theirs = (np.asarray(front.transform(X)) for X in (SHUFFLED, other))
    return (ours != theirs).any(axis=1).sum()


@pytest.mark.parametrize(
    "make",
    [
        lambda: validated().set_output(transform="pandas"),
        lost_inside_one_branch,
        lost_before_a_function,
    ],
)
def test_a_lost_index_is_followed_to_the_join(make):
    model = fitted(make(), SHUFFLED)
    assert count_changed_rows(model[0]) == 2
    assert "pandas' index" in sr.privacy_report(model).steps[0].reason


@pytest.mark.parametrize("output", ["default", "pandas"])
@pytest.mark.parametrize("names", [None, "one-to-one"])
def test_a_global_setting_that_would_lose_the_index(output, names):
    with sklearn.config_context(transform_output=output):
        model = fitted(validated(feature_names_out=names), SHUFFLED)
        is_misaligned = count_changed_rows(model[0]) > 1
    report = sr.privacy_report(model)
    assert is_misaligned == (output == "pandas" and names is None)
    assert report.is_private != is_misaligned
    if report.is_private:
        assert ("transform_output" in " ".join(report.assumes)) == (names is None)


def test_a_public_function_may_return_an_array():
    front = validated().set_output(transform="pandas")
    name = "pipeline__functiontransformer"
    front.set_params(**{f"{name}__func": np.nan_to_num, f"{name}__validate": False})
    for names, n_changed in [(None, 2), ("one-to-one", 1)]:
        model = fitted(
            front.set_params(**{f"{name}__feature_names_out": names}), SHUFFLED
        )
        report = sr.privacy_report(model, public=f"columntransformer__{name}")
        assert count_changed_rows(model[0]) == n_changed
        assert report.is_private == (n_changed == 1)


def test_a_branch_with_no_column_can_reorder_the_rows():
    empty = hot(1).set_params(drop="first", sparse_output=False)
    front = validated().set_params(pipeline__normalizer=empty)
    X = SHUFFLED.assign(x=range(4))
    model = fitted(front.set_output(transform="pandas"), X)
    assert model[0].transform(X).to_numpy().ravel().tolist() == [1, 3, 0, 2]
    assert "pandas' index" in sr.privacy_report(model).steps[0].reason


def test_a_branch_of_no_steps_assumes_plain_columns():
    front = make_column_transformer((make_pipeline("passthrough"), ["job"]))
    X = pa.table({"job": pa.array(["a", None, "b"]).dictionary_encode()})
    model = fitted(make_pipeline(front, sr.SchemaEncoder({0: ["a", "b"]})), X)
    assert "no pyarrow dictionary" in " ".join(sr.privacy_report(model).assumes)


def test_a_search_gives_its_trials_a_record_batch_as_a_table():
    head = sr.DPMLPClassifier((), classes=[0, 1], n_steps=2)
    model = make_pipeline(sr.SchemaEncoder({"c": [2**53 + 1]}), head)
    grid = {"dpmlpclassifier__learning_rate": [0.1, 0.01]}
    search = sr.DPGridSearch(model, grid, epsilon=1, delta=1e-5)
    # An array would have no column "c", and the null would round all its codes.
    search.fit(pa.record_batch({"c": [2**53 + 1] * 7 + [None]}), [0, 1] * 4)
    assert sr.privacy_report(search).is_private


class Centroids(ClassifierMixin, TransformerMixin, BaseEstimator):
    """It keeps exact means under names of its own, and gives no column."""

    classes_ = np.array([0, 1])

    def fit(self, X, y=None):
        self.means = np.mean(X, axis=0)
        return self

    def __sklearn_is_fitted__(self):
        return hasattr(self, "means")

    def transform(self, X):
        return np.empty((len(X), 0))

    def predict_proba(self, X):
        return np.full((len(X), 2), 0.5)


@pytest.mark.parametrize(
    "model",
    [
        FixedThresholdClassifier(Centroids()),
        make_column_transformer((Centroids(), [0]), ("passthrough", [1])),
        make_column_transformer((Centroids().fit([[1]]), []), ("passthrough", [1])),
    ],
)
def test_a_users_step_is_judged_whatever_it_calls_its_state(model):
    report = sr.privacy_report(model.fit(np.eye(2), [0, 1]))
    faults = [step.kind for step in report.steps if step.verdict == "not private"]
    assert faults == ["Centroids"]


@pytest.mark.parametrize(
    ("step", "last"),
    [
        (OneHotEncoder(categories=[[1, 2]], handle_unknown="ignore"), None),
        (
            SimpleImputer(
                missing_values=-1, strategy="constant", keep_empty_features=True
            ),
            2.5,
        ),
    ],
)
def test_a_stored_dtype_assumes_that_the_rows_were_no_list(step, last):
    for rows in ([[1], [2], [2]], [[1], [2], [last]]):
        assert "no frame or list" in " ".join(
            sr.privacy_report(fitted(step, rows)).assumes
        )


@pytest.mark.parametrize("as_table", [True, False])
def test_a_null_in_a_dictionary_of_labels_is_a_missing_label(as_table):
    table = pa.table({"y": pa.array(["good", "bad", None]).dictionary_encode()})
    model = sr.DPMLPClassifier((), classes=["bad", "good"])
    with pytest.raises(ValueError, match="missing labels"):
        model.fit(np.eye(3), table if as_table else table["y"])


@pytest.mark.parametrize("last", [1, None])
def test_a_null_in_a_record_batch_changes_no_other_row(last):
    code = 2**53 + 1
    rows = pa.record_batch({"c": [code, last]})
    assert_array_equal(sr.SchemaEncoder({"c": [code]}).fit_transform(rows)[0], [0, 1])
