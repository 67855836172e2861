"""Only what is listed earns a proof: classes, their settings, and dtypes."""

import inspect

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from lightgbm import LGBMClassifier
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import skpca_robust as sr
from skpca_robust.convert import _graph  # noqa: F401 (it fills the registry)
from skpca_robust.convert._registry import LISTED, transformer
from skpca_robust.data._dtypes import LISTED as DTYPES
from skpca_robust.data._dtypes import dtype_names
from skpca_robust.graph._ops import Linear

X = np.random.default_rng(0).random((80, 3))
Y = X[:, 0] > 0.5
THREAT = sr.Threat("linf", 0.1, bounds=None, mutable=[0, 1])
ATTACK, PROOF = (sr.RobustnessScorer(threat=THREAT, certify=c) for c in (False, True))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("role", "kind", "setting", "build"),
    [
        (
            "transformer",
            StandardScaler,
            "with_std",
            lambda: make_pipeline(StandardScaler(with_std=False), LogisticRegression()),
        ),
        ("classifier", LogisticRegression, "C", lambda: LogisticRegression(C=2)),
        (
            "classifier",
            MLPClassifier,
            "solver",
            lambda: MLPClassifier(4, solver="lbfgs"),
        ),
        (
            "classifier",
            DecisionTreeClassifier,
            "max_depth",
            lambda: DecisionTreeClassifier(max_depth=2),
        ),
        (
            "wrapper",
            FixedThresholdClassifier,
            "threshold",
            lambda: FixedThresholdClassifier(LogisticRegression(), threshold=0.4),
        ),
        (
            "container",
            Pipeline,
            "verbose",
            lambda: make_pipeline(LogisticRegression(), verbose=True),
        ),
        (
            "container",
            ColumnTransformer,
            "remainder",
            lambda: make_pipeline(
                ColumnTransformer([], remainder="passthrough"), LogisticRegression()
            ),
        ),
    ],
)
def test_a_setting_that_a_library_adds_cannot_pass_unseen(
    role, kind, setting, build, monkeypatch
):
    proved = PROOF(model := build().fit(X, Y), X, Y)
    listing = LISTED[role, kind]
    older = listing._replace(settings=listing.settings - {setting})
    monkeypatch.setitem(LISTED, (role, kind), older)
    with pytest.raises(sr.UnsupportedModelError, match=f"has {setting} set"):
        PROOF(model, X, Y)
    result = ATTACK.evaluate(model, X, Y)
    assert not result.exact
    assert result.score == pytest.approx(proved, abs=0.02)


def test_so_for_a_keyword_that_a_booster_passes_on():
    model = LGBMClassifier(n_estimators=3, verbose=-1, num_iteration_predict=1).fit(
        X, Y
    )
    model.set_params(silent=True, start_iteration_predict=0)
    with pytest.raises(
        sr.UnsupportedModelError, match="has num_iteration_predict, start_"
    ):
        PROOF(model, X, Y)


@pytest.mark.parametrize(
    "key", [key for key, listing in LISTED.items() if listing.settings], ids=str
)
def test_each_setting_of_the_installed_libraries_has_been_read(key):
    if isinstance(kind := key[1], type):
        named = inspect.signature(kind).parameters.values()
        settings = {p.name for p in named if p.kind == p.KEYWORD_ONLY or p.kind == 1}
        assert settings - LISTED[key].settings <= {"force_int_remainder_cols"}
    elif (library := kind.partition(".")[0]) in ("lightgbm", "xgboost"):
        model = getattr(pytest.importorskip(library), kind.partition(".")[2])()
        assert model.get_params().keys() <= LISTED[key].settings


@pytest.mark.skipif(np.dtype(np.longdouble) == "d", reason="It is float64 here.")
def test_a_dtype_counts_only_in_a_column_that_moves():
    rows = pd.DataFrame(X)
    model = make_pipeline(
        ColumnTransformer([("kept", "passthrough", [0, 1])]), LogisticRegression()
    ).fit(rows, Y)
    assert PROOF(model, rows.astype({2: np.longdouble}), Y) == PROOF(model, rows, Y)
    with pytest.raises(
        sr.UnsupportedModelError, match=r"Column 1 .*Cast it to float64"
    ):
        PROOF(model, rows.astype({1: np.longdouble}), Y)


def test_each_library_spells_the_listed_dtypes_alike():
    kinds = [
        "Int8",
        "Float32",
        "boolean",
        "uint16[pyarrow]",
        "double[pyarrow]",
        "category",
    ]
    kinds += [
        "Sparse[float64]",
        "string",
        "str",
        object,
        pd.ArrowDtype(pa.decimal128(20)),
    ]
    frame = pd.DataFrame(
        dict(enumerate(pd.Series([0, 1]).astype(kind) for kind in kinds))
    )
    assert {*dtype_names(frame)} <= DTYPES
    plain = {"a": np.int16([1]), "b": np.float32([1]), "c": [True], "d": ["1"]}
    for rows in (pd.DataFrame(plain), pl.DataFrame(plain), pa.table(plain)):
        assert dtype_names(rows)[:3] == ["int16", "float32", "bool"]
        assert dtype_names(rows)[3] in DTYPES


class Differences(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.n_features_in_ = X.shape[1]
        return self

    def transform(self, X):
        return np.diff(X) + 1


def test_one_function_teaches_every_pass_a_step(monkeypatch):
    model = make_pipeline(Differences(), LogisticRegression(C=99)).fit(X, Y)
    with pytest.raises(sr.UnsupportedModelError, match="Differences"):
        PROOF(model, X, Y)
    monkeypatch.setitem(LISTED, ("transformer", Differences), None)

    @transformer(Differences, "")
    def differences(step):
        return Linear((np.diff(np.eye(step.n_features_in_)),))

    slopes = np.diff(np.eye(3)) @ model[-1].coef_[0]
    margins = model.decision_function(X) * (2 * Y - 1)
    assert PROOF(model, X, Y) == np.mean(margins > 0.1 * abs(slopes[:2]).sum())
    guard = sr.GuardedClassifier(model, threat=THREAT).fit(X, Y)
    assert guard.check(X).proved.any()
    assert len(sr.to_torch(model, X))
    pytest.importorskip("skl2onnx")
    assert sr.to_onnx(model, X).graph.node
