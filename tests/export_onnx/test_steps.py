"""Each known step in onnxruntime, against the step itself, on rows beyond the sample."""

from importlib.util import find_spec

import numpy as np
import pytest
from scipy import sparse
from sklearn import preprocessing
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import FeatureUnion
from torch import nn

import skpca_robust as sr
from skpca_robust.convert._columnwise import INCREASING_FUNCTIONS
from tests.convert import examples
from tests.convert.examples import UNITS, X, Y

from .serving import assert_agrees, assert_transforms, network, serve

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
NEW = X * np.random.default_rng(1).uniform(0.5, 1.5, X.shape)
PRIVATE = {"epsilon": 50, "random_state": 0}
TRANSFORMERS = [
    *examples.TRANSFORMERS,
    preprocessing.FunctionTransformer(np.clip, kw_args={"a_min": None, "a_max": 7}),
    *examples.INDICATORS,
    preprocessing.MinMaxScaler((-3, 2), clip=True),
    sr.PCAProjector(1),
    sr.PCAProjector(0.99, center=True),
    sr.SyntheticPCA(2, center=True, reconstruct=True, random_state=0),
    sr.DPPCA(2, bounds=(0, 1.8 * UNITS), center=True, **PRIVATE),
    sr.DPPCA(2, bounds=(0, 2 * UNITS), standardize=True, **PRIVATE),
    sr.DPPCA(2, data_norm=1500, reconstruct=True, **PRIVATE),
]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("step", TRANSFORMERS, ids=lambda step: type(step).__name__)
def test_transformer(step):
    # The last step makes a classifier that also transforms into a transformer.
    step = sr.make_pipeline(clone(step), preprocessing.FunctionTransformer()).fit(X, Y)
    assert_transforms(sr.to_onnx(step, X[:5]), step, NEW)


@pytest.mark.parametrize(("fitted", "served"), ["dd", "ff", "df"])
@pytest.mark.parametrize(
    ("step", "container"),
    [
        (preprocessing.StandardScaler(), np.array),
        (preprocessing.StandardScaler(with_mean=False), sparse.csr_array),
        (preprocessing.StandardScaler(with_std=False), np.array),
        (preprocessing.RobustScaler(), np.array),
        (preprocessing.MinMaxScaler((0.1, 0.7), clip=True), np.array),
        (preprocessing.MaxAbsScaler(clip=True), sparse.csr_array),
        (preprocessing.KBinsDiscretizer(7), np.array),
        (
            FeatureUnion([("a", "passthrough")], transformer_weights={"a": 0.1}),
            np.array,
        ),
        (preprocessing.PolynomialFeatures((2, 4)), np.array),
        (preprocessing.PolynomialFeatures(3, interaction_only=True), np.array),
    ],
    ids=lambda it: type(it).__name__,
)
def test_plain_arithmetic_keeps_every_digit(step, container, fitted, served):
    step = clone(step).fit(container(X.to_numpy(fitted)))
    rows = np.vstack([X, NEW]).astype(served)
    (got,) = serve(sr.to_onnx(step, container(rows[:2])), rows)
    expected = sparse.csr_array(step.transform(container(rows))).toarray()
    np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize(
    "step",
    [
        preprocessing.PowerTransformer(),
        preprocessing.PowerTransformer("box-cox", standardize=False),
        preprocessing.QuantileTransformer(n_quantiles=30),
        preprocessing.QuantileTransformer(n_quantiles=30, output_distribution="normal"),
    ],
    ids=repr,
)
def test_a_distribution_with_ties_tails_and_missing_values(step):
    rng = np.random.default_rng(0)
    rows = np.c_[
        rng.poisson(1, 400), rng.lognormal(9, 2, 400), rng.normal(0, 1e-3, 400)
    ]
    if getattr(step, "method", "") == "box-cox":
        rows = np.where(rows == 0, 0.5, abs(rows))
    rows[rng.random(rows.shape) < 0.1] = np.nan
    exported = sr.to_onnx(step.fit(rows[:100]), rows[:1])
    assert_transforms(exported, step, np.vstack([rows, rows * (1 + 1e-6)]), 1e-10)


@pytest.mark.parametrize(
    ("step", "value"),
    [
        (preprocessing.PowerTransformer("box-cox"), 0),
        (preprocessing.KBinsDiscretizer(), np.nan),
    ],
    ids=repr,
)
def test_what_a_step_refuses_is_an_error(step, value):
    exported, rows = sr.to_onnx(step.fit(X), X), X.assign(b=value)
    with pytest.raises(ValueError, match=r"positive|NaN"):
        step.transform(rows)
    with pytest.raises(Exception, match=r"needs_positive|reached_the_bins"):
        serve(exported, rows)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("threshold", [0.5, 0.1, np.float64(0.1)])
def test_a_value_on_the_threshold_is_not_above_it(threshold, dtype):
    step = sr.make_pipeline(preprocessing.Binarizer(threshold=threshold))
    rows = np.array([[0], [1], [0.1], [0.5]], dtype)
    assert_transforms(sr.to_onnx(step.fit(rows), rows[:2]), step, rows)


@pytest.mark.parametrize(
    "function",
    [f for f in INCREASING_FUNCTIONS if f is not np.arctan],
    ids=lambda function: function.__name__,
)
def test_function_keeps_its_digits_near_zero_and_far_from_it(function):
    values = np.r_[0, 1e-30, np.geomspace(1e-12, 1e12, 50)]
    with np.errstate(all="ignore"):
        rows = np.r_[values, -values][:, None]
        rows = rows[np.isfinite(function(rows))][:, None]
    step = preprocessing.FunctionTransformer(function).fit(rows)
    (got,) = serve(sr.to_onnx(step, rows), rows)
    np.testing.assert_allclose(got, function(rows), rtol=1e-13)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "head",
    [
        *examples.CLASSIFIERS,
        SGDClassifier("log_loss", random_state=0),
        MLPClassifier((4,), "tanh", max_iter=5, random_state=0),
        network(hidden_layer_sizes=(6, 5), bottleneck=2),
    ],
    ids=lambda head: type(head).__name__,
)
def test_classifier(head, n_classes):
    # One against one is not read as layers.
    n_classes = 2 if hasattr(head, "kernel") else n_classes
    scaler = preprocessing.MinMaxScaler(clip=True)
    model = sr.make_pipeline(scaler, clone(head)).fit(X.values, Y % n_classes)
    assert_agrees(sr.to_onnx(model, X.values[:5]), model, NEW.values)


@pytest.mark.parametrize("wrapper", examples.WRAPPERS, ids=lambda it: type(it).__name__)
def test_threshold_or_calibration(wrapper):
    model = sr.make_pipeline(preprocessing.StandardScaler(), clone(wrapper))
    exported = sr.to_onnx(model.fit(X, Y == 1), X)
    assert len(exported.graph.output) == 2
    assert_agrees(exported, model, NEW)


@pytest.mark.parametrize(
    "labels", [["no", "sí"], [-7, 3, 2**40], ["a", "b", "c"], [0.0, 2.0]]
)
@pytest.mark.parametrize("is_private", [False, True])
def test_labels_and_zipmap(labels, is_private):
    if is_private and not find_spec("dp_accounting"):
        pytest.skip("needs the dp extra")
    private = sr.DPMLPClassifier((4,), epsilon=1, classes=labels, n_steps=5)
    rows, y = (X / UNITS).to_numpy(), np.array(labels)[Y % len(labels)]
    model = (private if is_private else network()).fit(rows, y)
    assert_agrees(sr.to_onnx(model, rows[:1]), model, rows)
    label, mappings = serve(sr.to_onnx(model, rows, zipmap=True), rows)
    np.testing.assert_array_equal(label, model.predict(rows))
    by_label = [[row[name] for name in labels] for row in mappings]
    np.testing.assert_allclose(by_label, model.predict_proba(rows), atol=1e-7)


@pytest.mark.parametrize("n_outputs", [1, 3])
def test_dense_module(n_outputs):
    module = nn.Sequential(
        *(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.ReLU(), nn.Dropout()),
        *(
            nn.Linear(6, n_outputs),
            nn.Softmax(dim=1) if n_outputs > 1 else nn.Sigmoid(),
        ),
    )
    head = sr.RobustMLPClassifier(module=module, max_epochs=3, random_state=0)
    model = sr.make_pipeline(preprocessing.StandardScaler(), head)
    model.fit(X, Y % max(n_outputs, 2))
    assert_agrees(sr.to_onnx(model, X), model, NEW, 1e-5)


def test_one_column_stays_in_float64():
    scaler = preprocessing.StandardScaler
    steps = sr.PCAProjector(1), scaler(with_mean=False), LogisticRegression()
    model = sr.make_pipeline(*steps).fit(X, Y)
    assert_agrees(sr.to_onnx(model, X), model, NEW)


def test_a_scaled_zero_stays_in_the_domain_of_a_root():
    rows = np.random.default_rng(0).poisson(1.0, (40, 30)).astype(float)
    root = preprocessing.FunctionTransformer(np.sqrt)
    step = sr.make_pipeline(preprocessing.StandardScaler(with_mean=False), root).fit(
        rows
    )
    assert_transforms(sr.to_onnx(step, rows), step, rows)


@pytest.mark.parametrize("convert", [np.float32, sparse.csr_array, np.ndarray.tolist])
def test_search_on_other_containers(convert):
    rows = (X / UNITS).to_numpy()
    pipe = sr.make_pipeline(sr.PCAProjector(), network())
    search = GridSearchCV(pipe, {"pcaprojector__n_components": [3]}, cv=2)
    exported = sr.to_onnx(search.fit(convert(rows), Y), convert(rows))
    assert serve(exported, rows)[1].dtype == ("f" if convert is np.float32 else "d")
    assert_agrees(exported, search, rows, 1e-5)


@pytest.mark.parametrize(
    "steps",
    [
        (preprocessing.StandardScaler(), preprocessing.Normalizer(), network()),
        (sr.PCAProjector(3), GaussianNB()),
    ],
    ids=["normalizer", "bayes"],
)
def test_other_steps_go_to_skl2onnx(steps):
    model = sr.make_pipeline(*steps).fit(X, np.array(["a", "b", "c"])[Y])
    assert_agrees(sr.to_onnx(model, X), model, X, 1e-4)
