"""What we read from each known step, against what the step itself does."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import decomposition, preprocessing
from sklearn.base import clone
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.feature_selection import SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.pipeline import FeatureUnion, Pipeline, make_pipeline

import skpca_robust as sr
from skpca_robust.convert._parse import parse, transform
from skpca_robust.convert._steps import convert_steps
from skpca_robust.data._rows import Rows
from skpca_robust.graph._affine import chain
from skpca_robust.graph._tracing import trace
from tests.convert.examples import TRANSFORMERS, X, Y

RNG = np.random.default_rng(0)
SCALE = preprocessing.StandardScaler()
LOG = preprocessing.FunctionTransformer(np.log)

JOINED = [
    make_pipeline(
        LOG, SCALE, preprocessing.FunctionTransformer(np.tanh), SelectKBest(k=2)
    ),
    FeatureUnion(
        [
            ("a", LOG),
            ("b", "drop"),
            ("c", "passthrough"),
            ("d", MissingIndicator(features="all")),
        ],
        transformer_weights={"a": -2},
    ),
    ColumnTransformer(
        [
            ("slice", LOG, slice("b", "c")),
            ("mask", decomposition.PCA(1), [True, False, False, True]),
            ("function", "passthrough", make_column_selector("c")),
            ("position", SCALE, [-1]),
            ("none", SCALE, []),
        ],
        transformer_weights={"position": 3},
    ).set_output(transform="pandas"),
    ColumnTransformer([("gone", "drop", ["b"])], remainder=SCALE),
]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    "step", TRANSFORMERS + JOINED, ids=lambda step: type(step).__name__
)
def test_the_graph_gives_the_real_change_within_its_rounding(step, dtype):
    rows, movable = X.astype(dtype), np.array([0, 1, 3])
    is_sparse = getattr(step, "encode", "") == "onehot"
    scale = preprocessing.StandardScaler(with_mean=not is_sparse)
    model = make_pipeline(clone(step), scale, sr.PCAProjector(1)).fit(rows, Y)
    steps = parse(model).sequence()
    before = Rows(rows)
    values = (before.numbers(movable) * RNG.uniform(0.8, 1.2, (60, 3))).astype(dtype)
    after = before.with_numbers(movable, values.astype(float))
    start, end = (
        trace(convert_steps(steps), table, movable) for table in (before, after)
    )
    assert not start.opaque
    path = start.paths or np.asarray
    ours = chain(
        path(after.numbers(movable)) - path(before.numbers(movable)), start.factors
    )
    real = transform(steps, after).numbers() - transform(steps, before).numbers()
    assert (np.abs(ours - real) <= start.error + end.error).all()
    assert_allclose(ours, real, atol=1e-2 * real.std())
    assert np.median(start.error) < 1e4 * np.finfo(dtype).eps * real.std() * 50


class Subclass(preprocessing.StandardScaler):
    pass


class Head(LogisticRegression):
    pass


@pytest.mark.parametrize(
    ("steps", "name"),
    [
        ([Subclass(), LogisticRegression()], "Subclass"),
        (
            [preprocessing.FunctionTransformer(lambda Z: 2 * Z), RidgeClassifier()],
            "Function",
        ),
        ([SCALE, SimpleImputer(missing_values=9.0), LogisticRegression()], "Imputer"),
        ([SCALE, Head()], "Head"),
    ],
)
def test_a_probe_earns_neither_exact_nor_a_certificate(steps, name):
    y = X.b > 1.5
    model, threat = (
        make_pipeline(*steps).fit(X, y),
        sr.Threat(bounds=None, mutable=["b"]),
    )
    result = sr.RobustnessScorer(threat=threat).evaluate(model, X, y)
    assert "at most" in repr(result)
    assert result.robust_accuracy < result.accuracy
    with pytest.raises(sr.UnsupportedModelError, match=f"{name}.*cannot be certified"):
        sr.RobustnessScorer(threat=threat, certify=True)(model, X, y)


class Lenient(Pipeline):
    def predict(self, X):
        return self.predict_proba(X)[:, 1] > 0.499


def test_a_wrapper_with_its_own_predict_earns_neither_exact_nor_a_certificate():
    y, threat = X.b > 1.5, sr.Threat(bounds=None, mutable=["b"])
    model = FrozenEstimator(
        Lenient([("s", SCALE), ("m", LogisticRegression())]).fit(X, y)
    )
    assert not sr.RobustnessScorer(threat=threat).evaluate(model, X, y).exact
    with pytest.raises(sr.UnsupportedModelError, match=r"Lenient.*cannot be certified"):
        sr.RobustnessScorer(threat=threat, certify=True)(model, X, y)


@pytest.mark.parametrize("kind", [RidgeClassifier, type("Own", (RidgeClassifier,), {})])
def test_a_wide_binary_model_is_read_from_a_few_rows(kind, monkeypatch):
    wide = np.random.default_rng(0).random((20, 3000))
    model, sizes = kind().fit(wide, np.arange(20) % 2), []
    original = model.decision_function
    monkeypatch.setattr(
        model, "decision_function", lambda Z: sizes.append(len(Z)) or original(Z)
    )
    assert sr.RobustnessScorer(eps=1e-4)(model, wide, np.arange(20) % 2) == 1
    assert sum(sizes) < 300
