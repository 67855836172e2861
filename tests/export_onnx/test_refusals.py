"""An export that cannot be made, or that parts from the model, is refused by name."""

import sys

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import NotFittedError
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_union
from sklearn.preprocessing import (
    FunctionTransformer,
    MinMaxScaler,
    OneHotEncoder,
    QuantileTransformer,
    StandardScaler,
)
from torch import nn

import skpca_robust as sr
from skpca_robust.convert import _columnwise
from skpca_robust.export._onnx._check import _fault
from tests.convert.examples import UNITS, X, Y

from .serving import network


class Halve(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return X / 2


class Doubling(sr.Pipeline):
    def transform(self, X):
        return 2 * super().transform(X)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([Halve(), network()], r"'halve' \(Halve\).*register a converter"),
        (
            [FunctionTransformer(np.sin), network()],
            "Function.*skl2onnx fails",
        ),
        ([Doubling([("a", StandardScaler())]), network()], "Doubling.*of its own"),
        ([make_union(StandardScaler(copy=False), "passthrough")], "Set copy=True"),
        ([KNeighborsRegressor()], "cannot be exported.*not a regressor whose"),
        ([GaussianMixture()], "no classifier, regressor or transformer"),
        (
            [
                sr.RobustMLPClassifier(
                    module=nn.Sequential(nn.Linear(4, 3), nn.GELU()), max_epochs=1
                )
            ],
            r"it calls gelu in layer '1' \(GELU\).*to_torch",
        ),
    ],
)
def test_step_that_cannot_be_converted(steps, message):
    model = sr.make_pipeline(*steps).fit(X / UNITS, Y)
    with pytest.raises(ValueError, match=message):
        sr.to_onnx(model, X / UNITS)


def test_model_that_rounds_to_float32_far_from_zero():
    rows = np.float32(1e6 + np.random.default_rng(0).normal(size=(60, 3)))
    model = sr.make_pipeline(sr.PCAProjector(3), StandardScaler(), LogisticRegression())
    with pytest.raises(ValueError, match=r"refused.*differ from predict.*float64 rows"):
        sr.to_onnx(model.fit(rows, rows[:, 0] > rows[:, 1]), rows)


def test_scores_are_checked_where_there_are_no_probabilities():
    rows = np.float32(X / UNITS)
    model = sr.make_pipeline(MinMaxScaler((1e5, 1e5 + 1)), RidgeClassifier()).fit(
        rows, Y
    )
    with pytest.raises(ValueError, match="differ from decision_function by up to"):
        sr.to_onnx(model, rows)


def test_wrong_missing_values_are_caught_though_the_rows_have_none(monkeypatch):
    rows = X.assign(word=np.array(["a", "b", "c"])[Y])
    words = sr.make_pipeline(
        SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore")
    )
    step = make_column_transformer((words, ["word"]))
    model = sr.make_pipeline(step, network()).fit(rows, Y)
    monkeypatch.setattr(_columnwise, "_marker", lambda step: (None, ("",)))
    with pytest.raises(
        ValueError, match=r"a missing value in column 'word'.*'columntransformer'"
    ):
        sr.to_onnx(model, rows)


def test_the_step_that_parts_is_named(monkeypatch):
    step = make_column_transformer((FunctionTransformer(np.log1p), ["b", "c"]))
    model = sr.make_pipeline(step, LogisticRegression()).fit(X, Y)
    functions = sys.modules["skpca_robust.export._onnx._functions"].FUNCTIONS
    monkeypatch.setitem(functions, "log1p", functions["log"])
    with pytest.raises(
        ValueError, match="at step 'columntransformer__functiontransformer'"
    ):
        sr.to_onnx(model, X)


@pytest.mark.parametrize("first", [SimpleImputer(strategy="constant"), "passthrough"])
def test_category_that_is_written_like_a_missing_value(first):
    rows = pd.DataFrame({"name": ["nan", "ann", np.nan]})
    step = sr.make_pipeline(first, OneHotEncoder()).fit(rows)
    with pytest.raises(
        ValueError, match="cannot tell the category 'nan' from a missing value"
    ):
        sr.to_onnx(step, rows[1:2])


def test_quantiles_that_pass_over_sparse_zeros_though_the_rows_have_none():
    rows = sparse.csr_array(X.to_numpy())
    step = QuantileTransformer(n_quantiles=9, output_distribution="normal").fit(rows)
    with pytest.raises(ValueError, match="maps a sparse matrix's zeros otherwise"):
        sr.to_onnx(step, rows)


def test_rows_that_do_not_fit_the_model():
    with pytest.raises(NotFittedError):
        sr.to_onnx(sr.PCAProjector(), X)
    step = sr.PCAProjector(2).fit(X)
    for rows, message in [
        (X.drop(columns="b"), "column 'b' is not among the inputs"),
        (X.to_numpy()[:, :3], "have 3 columns, but the model was fitted on 4"),
        (X.astype({"c": str}), "column 'c' is text"),
    ]:
        with pytest.raises(ValueError, match=message):
            sr.to_onnx(step, rows)


@pytest.mark.parametrize("name", ["skl2onnx", "onnxruntime"])
def test_missing_extra_says_what_to_install(name, monkeypatch):
    to_onnx = sr.to_onnx
    monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ImportError, match=r"pip install '\.\[onnx\]'"):
        to_onnx(sr.PCAProjector(2).fit(X), X)


def test_scores_that_come_as_objects_are_compared_as_numbers():
    scores = np.array([[1.0, -2.0], [3.0, 4.0]])
    expected = {"decision_function": scores.astype(object)}
    assert not _fault([scores], expected)[1].any()
    assert _fault([scores + 1], expected)[1].all()


def test_a_refusal_does_not_run_the_transform_of_the_classifier(monkeypatch):
    X, y = np.arange(8.0)[:, None], np.arange(8) > 3
    model = LinearDiscriminantAnalysis(solver="lsqr").fit(X, y)
    monkeypatch.setattr(
        "skpca_robust.export._onnx._check._fault",
        lambda *_: ("it errs", np.zeros(8, bool)),
    )
    with pytest.raises(ValueError, match="by the end of LinearDiscriminantAnalysis"):
        sr.to_onnx(model, X)
