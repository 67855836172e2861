"""Averages of differentiable models are attacked with gradients, and earn no proof."""

from itertools import cycle, product

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_breast_cancer, load_wine, make_blobs
from sklearn.decomposition import PCA
from sklearn.ensemble import BaggingClassifier, VotingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    MinMaxScaler,
    Normalizer,
    OneHotEncoder,
    PowerTransformer,
    StandardScaler,
)
from sklearn.svm import LinearSVC
from torch import nn

import skpca_robust as sr
from skpca_robust.convert._graph import convert
from skpca_robust.data._rows import Rows

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
UNITS = np.array([1e-3, 1e4])


def scaled(model):
    return make_pipeline(StandardScaler(), model)


def network(**settings):
    return MLPClassifier((16,), solver="lbfgs", max_iter=60, random_state=0, **settings)


def vote(*members, weights=None):
    named = [(f"m{i}", member) for i, member in enumerate(members)]
    return VotingClassifier(named, voting="soft", weights=weights)


def folds(model, method="sigmoid"):
    return CalibratedClassifierCV(scaled(model), method=method, cv=3)


def module(n_classes):
    layers = nn.Sequential(nn.Linear(2, 8), nn.GELU(), nn.Linear(8, n_classes))
    return sr.RobustMLPClassifier(module=layers, max_epochs=5, random_state=0)


AVERAGES = {
    "sigmoid": lambda n: folds(LinearSVC()),
    "isotonic": lambda n: folds(LinearSVC(), "isotonic"),
    "temperature": lambda n: folds(LinearSVC(), "temperature"),
    "sigmoid of networks": lambda n: folds(network()),
    "isotonic of networks": lambda n: folds(network(), "isotonic"),
    "temperature of networks": lambda n: folds(network(), "temperature"),
    "vote": lambda n: vote(
        scaled(SGDClassifier("log_loss", alpha=0.01, random_state=0)),
        "drop",
        make_pipeline(MinMaxScaler(), PCA(1), network(activation="tanh")),
        make_pipeline(StandardScaler(), PowerTransformer(), network()),
        weights=[1, 9, 2, 2],
    ),
    "bagging": lambda n: scaled(
        BaggingClassifier(network(), 4, bootstrap_features=True, random_state=0)
    ),
    "nested": lambda n: vote(
        folds(BaggingClassifier(LogisticRegression(), 2, random_state=0)),
        scaled(module(n)),
    ),
}


def blobs(n_classes):
    X, y = make_blobs(200, centers=n_classes, cluster_std=4, random_state=1)
    return (X + 50) * UNITS, np.array(["a", "b", "c"])[y]


def survivors(model, X, y, moves):
    moved = (X + moves[:, None]).reshape(-1, X.shape[1])
    return (model.predict(moved).reshape(len(moves), -1) == y).all(axis=0)


def has_gradients(model, X):
    return convert(model, Rows(X)).module is not None


def assert_as_on_a_grid(model, X, y):
    line = np.linspace(-1, 1, 21)
    truth = survivors(model, X, y, np.array([*product(line, line)]) * UNITS)
    assert 0 < truth.sum() < (model.predict(X) == y).sum()
    threat = sr.Threat("linf", 1, bounds=None, feature_scale=UNITS)
    result = sr.RobustnessScorer(threat=threat).evaluate(model, X, y)
    assert not (result.robust & ~truth).any()
    assert (model.predict(result.X_adv) != y)[~result.robust].all()
    assert has_gradients(model, X)
    assert not result.exact
    with pytest.raises(sr.UnsupportedModelError, match="can only be attacked"):
        sr.RobustnessScorer(threat=threat, certify=True)(model, X, y)


@pytest.mark.parametrize(
    ("name", "n_classes"),
    [*product(list(AVERAGES)[:3], [2, 3]), *zip(list(AVERAGES)[3:], cycle([2, 3]))],
)
def test_in_two_dimensions_it_finds_what_a_grid_does(name, n_classes):
    X, y = blobs(n_classes)
    assert_as_on_a_grid(AVERAGES[name](n_classes).fit(X, y), X[:40], y[:40])


def test_under_a_threshold():
    X, y = blobs(2)
    model = FixedThresholdClassifier(folds(LinearSVC()), threshold=0.9)
    assert_as_on_a_grid(model.fit(X, y), X[:40], y[:40])


@pytest.mark.parametrize(
    ("load", "model", "norm", "eps"),
    [
        (load_breast_cancer, folds(LinearSVC(), "isotonic"), "linf", 0.3),
        # Where half of these are sure of each class, the last digits decide.
        (
            load_wine,
            scaled(BaggingClassifier(network(), 4, max_features=0.7, random_state=0)),
            "l2",
            1.2,
        ),
    ],
)
def test_it_is_at_least_as_strong_as_the_search(load, model, norm, eps):
    X, y = load(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    X, y = X[order], y[order]
    model.fit(X[40:], y[40:])
    threat = sr.Threat(norm, eps, bounds=None, feature_scale=X.std(axis=0))
    ours, searched = (
        sr.RobustnessScorer(threat=threat, attack=a).evaluate(model, X[5:15], y[5:15])
        for a in ("auto", "search")
    )
    assert 0 < searched.robust.sum() < 10
    assert not (ours.robust & ~searched.robust).any()


def test_each_fold_has_its_own_imputer_and_encoder():
    numbers, y = blobs(2)
    rng = np.random.default_rng(0)
    shops = np.where((y == "a") ^ (rng.random(200) < 0.2), "north", "south").astype(
        object
    )
    shops[0], numbers[::7, 0] = "rare", np.nan
    X = pd.DataFrame({"rate": numbers[:, 0], "shop": shops})
    encode = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["shop"]),
        (scaled(SimpleImputer()), ["rate"]),
    )
    model = CalibratedClassifierCV(
        make_pipeline(encode, LogisticRegression()), cv=2
    ).fit(X, y)
    X, y = X[:40], y[:40]
    moves = product({*shops}, [-1e-3, 1e-3])
    tables = (X.assign(shop=shop, rate=X.rate + move) for shop, move in moves)
    truth = np.all([model.predict(table) == y for table in tables], axis=0)
    threat = sr.Threat("linf", 1e-3, bounds=None, categorical=["shop"])
    result = sr.RobustnessScorer(threat=threat).evaluate(model, X, y)
    assert has_gradients(model, X)
    assert 0 < truth.sum() < 40
    np.testing.assert_array_equal(result.robust, truth)


def test_whole_steps_are_still_all_tried():
    X, y = blobs(2)
    X = np.rint(X / UNITS)
    model = folds(LinearSVC(), "isotonic").fit(X, y)
    threat = sr.Threat("linf", 1, bounds=None, integer=[0, 1])
    result = sr.RobustnessScorer(threat=threat, certify=True).evaluate(model, X, y)
    moves = np.array([*product([-1, 0, 1], repeat=2)])
    np.testing.assert_array_equal(result.certified, survivors(model, X, y, moves))


@pytest.mark.parametrize(
    "member",
    [
        KNeighborsClassifier(),
        SGDClassifier("modified_huber", alpha=0.1, random_state=0),
        make_pipeline(Normalizer(), LogisticRegression()),
    ],
)
def test_a_member_that_cannot_be_followed_leaves_it_to_the_search(member):
    X, y = blobs(2)
    model = folds(vote(LogisticRegression(), member)).fit(X, y)
    threat = sr.Threat("linf", 1, bounds=None, feature_scale=UNITS)
    with pytest.raises(sr.UnsupportedModelError, match="has no gradients"):
        sr.RobustnessScorer(threat=threat, attack="foolbox")(model, X, y)
