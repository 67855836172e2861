"""The scorer on models that users already have."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_array_equal
from sklearn import preprocessing as scalers
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA, IncrementalPCA, TruncatedSVD
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import (
    BaggingClassifier,
)
from sklearn.feature_selection import SelectKBest, VarianceThreshold
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import (
    LogisticRegression,
    Ridge,
    RidgeClassifier,
    SGDClassifier,
)
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import MultinomialNB
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.random_projection import GaussianRandomProjection, SparseRandomProjection
from sklearn.svm import SVC, LinearSVC
from skorch import NeuralNetBinaryClassifier, NeuralNetClassifier
from torch import nn

from skpca_robust import (
    DPPCA,
    PCAProjector,
    RandomProjector,
    RobustMLPClassifier,
    RobustnessScorer,
)
from tests.oracles import assert_within, best_gain

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

WIDTH = 6
STEPS = [
    "passthrough",
    PCA(4),
    PCA(4, whiten=True),
    IncrementalPCA(4),
    TruncatedSVD(4, random_state=0),
    GaussianRandomProjection(5, random_state=0),
    SparseRandomProjection(5, random_state=0),
    scalers.StandardScaler(),
    scalers.MinMaxScaler(),
    scalers.MaxAbsScaler(),
    scalers.RobustScaler(),
    scalers.MinMaxScaler(clip=True),
    scalers.FunctionTransformer(np.log1p),
    SimpleImputer(),
    SelectKBest(k=3),
    VarianceThreshold(),
    make_column_transformer(
        (PCA(2), ["f", "b", "c"]), (scalers.StandardScaler(), ["a"])
    ),
    make_union(PCA(2), SelectKBest(k=2)),
    make_pipeline(
        scalers.StandardScaler(), PCAProjector(4, center=True, reconstruct=True)
    ),
    RandomProjector(5, random_state=0),
    DPPCA(4, random_state=0),
]
LINEAR = [
    LogisticRegression(),
    RidgeClassifier(),
    SGDClassifier(random_state=0),
    LinearSVC(),
    LinearDiscriminantAnalysis(),
    MultinomialNB(),
    OneVsRestClassifier(LogisticRegression()),
    MLPClassifier((5,), "identity", solver="lbfgs", max_iter=30, random_state=0),
    RobustMLPClassifier((), bottleneck=3, learning_rate=0.1, random_state=0),
]


def table(n_classes=3, n_rows=60):
    rng = np.random.default_rng(0)
    y = np.arange(n_rows) % n_classes
    X = rng.random((n_classes, WIDTH))[y] + 0.25 * rng.normal(size=(n_rows, WIDTH))
    return np.clip(X, 0, 1), y


def assert_attack_is_real(model, X, y, eps=0.15):
    """Check against predict: the attack is valid, and random corners find no more."""
    result = RobustnessScorer(eps=eps).evaluate(model, X, y)
    X = np.asarray(X)
    assert_within(result.X_adv, X, "linf", eps)

    def predict(rows):
        names = getattr(model, "feature_names_in_", None)
        return model.predict(
            rows if names is None else pd.DataFrame(rows, columns=names)
        )

    assert_array_equal(predict(result.X_adv) == y, result.robust)
    signs = 2 * ((np.arange(2**WIDTH)[:, None] >> np.arange(WIDTH)) & 1) - 1
    corners = np.clip(X[:, None] + 0.9999 * eps * signs, 0, 1).astype(X.dtype)
    survives = (
        predict(corners.reshape(-1, WIDTH)).reshape(len(X), -1) == y[:, None]
    ).all(axis=1)
    assert not (result.robust & ~survives).any()
    assert 0 < result.robust_accuracy < result.accuracy
    return result.robust, survives


@pytest.mark.parametrize("step", STEPS, ids=lambda step: type(step).__name__)
def test_each_kind_of_step(step):
    X, y = table()
    X = pd.DataFrame(X, columns=list("abcdef"))
    model = make_pipeline(
        scalers.FunctionTransformer(), step, LogisticRegression()
    ).fit(X, y)
    assert_array_equal(*assert_attack_is_real(model, X, y))


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("head", LINEAR, ids=lambda head: type(head).__name__)
def test_each_linear_head(head, n_classes):
    X, y = table(n_classes)
    y = np.array(["$7", "3", "x"])[y]
    assert_array_equal(*assert_attack_is_real(head.fit(X, y), X, y))


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("activation", ["relu", "tanh", "logistic"])
def test_each_activation(activation, n_classes):
    X, y = table(n_classes)
    mlp = MLPClassifier((8, 8), activation, solver="lbfgs", max_iter=60, random_state=0)
    assert_attack_is_real(make_pipeline(PCA(4), mlp).fit(X, 4 * y + 3), X, 4 * y + 3)


@pytest.mark.parametrize("n_classes", [2, 14])
@pytest.mark.parametrize(("norm", "eps"), [("l1", 0.2), ("l2", 0.12), ("linf", 0.06)])
@pytest.mark.parametrize("is_bounded", [False, True])
def test_linear_models_are_scored_exactly(norm, eps, n_classes, is_bounded):
    X, y = table(n_classes, 42)
    model = make_pipeline(scalers.StandardScaler(), PCA(5), LogisticRegression()).fit(
        X, y
    )
    scale = np.array([1, 0, 2, 0.5, 1, 3]) * (1 if n_classes > 2 else 2)
    low, high = (X.min(axis=0), X.max(axis=0) + 0.01) if is_bounded else (-99, 99)

    def logits(rows):
        return model.predict_log_proba(rows) - model.predict_log_proba(rows)[:, :1]

    weights = (
        (logits(np.eye(WIDTH) * 0.1) - logits(np.zeros((1, WIDTH)))).T * 10 * scale
    )
    units = np.where(scale > 0, scale, 1)
    expected = [
        all(
            scores[other]
            - scores[label]
            + best_gain(
                weights[other] - weights[label],
                (low - x) / units,
                (high - x) / units,
                norm,
                eps,
            )
            < 0
            for other in np.argsort(-scores)
            if other != label
        )
        for x, label, scores in zip(X, y, logits(X), strict=True)
    ]
    bounds = (low, high) if is_bounded else None
    result = RobustnessScorer(norm, eps, bounds=bounds, feature_scale=scale).evaluate(
        model, X, y
    )
    assert_array_equal(result.robust, expected)
    assert 0 < result.robust_accuracy < result.accuracy


def skorch_net(kind, n_outputs, X, y, **params):
    torch.manual_seed(0)
    module = nn.Sequential(
        nn.Linear(WIDTH, 8), nn.GELU(), nn.Dropout(0.1), nn.Linear(8, n_outputs)
    )
    net = kind(
        module,
        lr=0.05,
        optimizer=torch.optim.Adam,
        train_split=None,
        verbose=0,
        **params,
    )
    return make_pipeline(scalers.StandardScaler(), net).fit(X, y)


class ByHand(nn.Module):
    def forward(self, logits):
        return logits.exp() / logits.exp().sum(dim=1, keepdim=True)


@pytest.mark.parametrize(
    ("ending", "factor"),
    [(nn.Softmax(1), 1), (nn.Softmax(1), 1000), (nn.LogSoftmax(1), 1), (ByHand(), 1)],
)
def test_a_final_softmax_does_not_matter(ending, factor):
    X, y = table()
    X = X.astype(np.float32)
    plain = skorch_net(NeuralNetClassifier, 3, X, y, criterion=nn.CrossEntropyLoss)
    squashed = copy.deepcopy(plain)
    for parameter in squashed[-1].module_[-1].parameters():
        parameter.data *= factor
    squashed[-1].module_.append(ending)
    assert_array_equal(
        assert_attack_is_real(squashed, X, y)[0], assert_attack_is_real(plain, X, y)[0]
    )


@pytest.mark.parametrize("threshold", [0.5, 0.8])
def test_a_skorch_net_with_one_logit(threshold):
    X, y = table(2)
    X = X.astype(np.float32)
    model = skorch_net(
        NeuralNetBinaryClassifier, 1, X, y.astype(np.float32), threshold=threshold
    )
    assert_attack_is_real(model, X, y)


class Backward(torch.autograd.Function):
    """The identity, with a gradient that is `gain` times the true one."""

    @staticmethod
    def forward(context, X, gain):
        context.gain = gain
        return X.clone()

    @staticmethod
    def backward(context, gradient):
        return context.gain * gradient, None


@pytest.mark.parametrize("gain", [0, -1])
@pytest.mark.parametrize("width", [8, 60])
def test_a_module_whose_gradient_misleads_gets_its_true_score(gain, width):
    class Misleading(nn.Linear):
        def forward(self, X):
            return super().forward(Backward.apply(X, gain))

    torch.manual_seed(0)
    X, honest = np.random.default_rng(0).random((80, width)), nn.Linear(width, 3)
    honest.bias.data = -0.5 * honest.weight.data.sum(dim=1)
    module = Misleading(width, 3)
    module.load_state_dict(honest.state_dict())
    y = honest(torch.tensor(X).float()).argmax(dim=1).numpy()
    scorer = RobustnessScorer(eps=0.2 / width**0.5)
    assert 0.1 < scorer(module, X, y) == scorer(honest, X, y) < 0.9


def test_wrappers_are_seen_through():
    X, y = table()
    search = GridSearchCV(
        make_pipeline(PCA(), LogisticRegression()), {"pca__n_components": [3]}
    )
    inner = search.fit(X, y).best_estimator_
    wrapped = [
        search,
        FrozenEstimator(search),
        make_pipeline(
            FrozenEstimator(inner[0]), make_pipeline("passthrough", inner[1])
        ),
    ]
    assert {RobustnessScorer()(model, X, y) for model in wrapped} == {
        RobustnessScorer()(inner, X, y)
    }


@pytest.mark.parametrize(
    "steps",
    [
        [scalers.Normalizer(), LogisticRegression()],
        [scalers.FunctionTransformer(np.abs), LogisticRegression()],
        [scalers.SplineTransformer(), LogisticRegression()],
        [scalers.OneHotEncoder(), LogisticRegression()],
        [BaggingClassifier(SVC(), n_estimators=3)],
        [SVC(kernel="linear")],
        [SVC(kernel="linear", decision_function_shape="ovo")],
        [Ridge()],
    ],
    ids=lambda steps: type(steps[0]).__name__,
)
def test_anything_else_is_refused_by_name(steps):
    X, y = table()
    model = make_pipeline(*steps).fit(X, y)
    with pytest.raises(ValueError, match=f"step '{model.steps[0][0]}'"):
        RobustnessScorer()(model, X, y)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_never_takes_a_row_past_its_bounds(dtype):
    rng = np.random.default_rng(0)
    rows = rng.uniform(0.2, 9, (200, 6)).astype(dtype)
    labels = rows[:, 0] > rows[:, 1]
    model = LogisticRegression().fit(rows, labels)
    scorer = RobustnessScorer(eps=20, bounds=(0.1, 9.3))
    moved = scorer.evaluate(model, rows, labels).X_adv.astype(np.float64)
    assert 0.1 <= moved.min() < 0.1001
    assert 9.2999 < moved.max() <= 9.3
