import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import VarianceThreshold
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from skpca_robust import (
    PCAProjector,
    RandomProjector,
    ReconstructionAttack,
    make_pipeline,
)
from skpca_robust.audit._matching import MatchRule


class Fixed:
    def __init__(self, rows):
        self.rows = rows

    def fit(self, X):
        return self

    def sample(self, n):
        return self.rows


def table(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 2)) @ [[1, 2, 0.5, 1, 0], [0, 1, 1, -1, 9]] + 1
    X += 0.3 * rng.normal(size=X.shape)
    X[:, 2] = X[:, 2] > 1
    return pd.DataFrame(X, columns=list("abcde"))


def test_the_tolerance_is_relative_to_the_guess():
    rule = MatchRule(np.arange(5), {4: np.array([2.0, 3.0])}, 0.5)
    hits = rule.hits(np.array([-1, 0, 0, -2, 2]), np.array([100, 0, 1, -3, 3]))
    assert hits.tolist() == [False, True, False, True, False]


@pytest.mark.parametrize("sensitive", [None, ["c", "a"]])
@pytest.mark.parametrize(
    "scaler",
    [StandardScaler(with_mean=False, with_std=False), StandardScaler()],
    ids=["plain", "scaled"],
)
@pytest.mark.parametrize("pca", [PCAProjector(4), PCA(4)], ids=repr)
def test_agrees_with_a_direct_reading_of_kwatra_and_torra(pca, scaler, sensitive):
    members, synthetic = table(60, 0), table(40, 1)
    pipe = make_pipeline(scaler, pca).fit(members)
    V = pca.components_[:2]
    pool = (scaler.transform(synthetic) - pca.mean_) @ V.T @ V + pca.mean_
    X, answers, expected = (
        members.to_numpy(),
        scaler.inverse_transform(pool),
        members.to_numpy(copy=True),
    )
    for hidden in [[0, 2]] if sensitive else [[j] for j in range(5)]:
        gaps = np.delete(scaler.transform(members)[:, None] - pool, hidden, axis=2)
        expected[:, hidden] = answers[(gaps**2).sum(axis=2).argmin(axis=1)][:, hidden]
    expected[:, 2] = expected[:, 2] > 0.5
    hits = (np.abs((X - expected) / np.where(expected, expected, 1e-9)) <= 0.5)[
        :, [0, 2] if sensitive else slice(None)
    ]

    attack = ReconstructionAttack(
        synthesizer=Fixed(synthetic), sensitive=sensitive, n_intercepted=2
    )
    result = attack.evaluate(pipe, members)
    assert_allclose(result.X_reconstructed, expected)
    assert_allclose(result.per_feature, hits.mean(axis=0))
    assert result.features == (["a", "c"] if sensitive else list("abcde"))
    assert result.interval[0] < result.accuracy < result.interval[1]
    assert pickle.loads(pickle.dumps(attack))(pipe, members) == -result.accuracy


@pytest.mark.parametrize("sensitive", [None, "b"])
def test_a_column_transformer_may_reorder(sensitive):
    members = table(60, 0)
    shuffled = make_column_transformer(
        (MinMaxScaler(), ["d", "e", "a"]), remainder=MinMaxScaler()
    )
    first, second = (
        ReconstructionAttack(sensitive=sensitive).evaluate(
            make_pipeline(step, PCA(2)).fit(members), members
        )
        for step in (shuffled, MinMaxScaler())
    )
    assert_allclose(first.X_reconstructed, second.X_reconstructed)


def test_a_release_that_helps_with_members_alone_is_a_leak():
    """In many columns, the few members span a space that tells their values."""
    rng = np.random.default_rng(0)
    members, others = (rng.random((2, 20, 300)) < 0.5).astype(float)
    noisy = np.repeat(members, 3, axis=0) + 0.7 * rng.normal(size=(60, 300))
    attack = ReconstructionAttack(synthesizer=Fixed(noisy))
    result = attack.evaluate(PCAProjector().fit(members), members, others)
    assert result.accuracy > result.baseline + 0.1 > result.control
    assert "LEAK DETECTED" in repr(result)


def test_a_synthesizer_that_memorises_is_not_blamed_on_the_release():
    members, others = table(200, 0), table(200, 1)
    result = ReconstructionAttack(synthesizer=Fixed(members)).evaluate(
        PCAProjector().fit(members), members, others
    )
    assert result.accuracy == result.baseline == 1 > result.control
    assert "no leak detected" in repr(result)
    assert "safe" not in repr(result)


def test_the_hidden_value_does_not_break_ties():
    X = (np.random.default_rng(0).random((2000, 4)) < 0.5) / 3
    result = ReconstructionAttack().evaluate(PCAProjector().fit(X), X)
    assert result.accuracy == pytest.approx(0.5, abs=0.03)


def test_a_search_trains_the_synthesizer_once_a_fold():
    class Counting:
        sizes = []  # noqa: RUF012

        def fit(self, X):
            self.sizes.append(len(X))
            self.rows = X

        def sample(self, n):
            return self.rows

    X = table(90, 0)
    scoring = ReconstructionAttack(synthesizer=Counting(), fraction=0.5)
    pipe = make_pipeline(PCAProjector(), RidgeClassifier())
    grid = {"pcaprojector__n_components": [1, 2, 3]}
    GridSearchCV(pipe, grid, scoring=scoring, cv=3, error_score="raise").fit(X, X.a > 1)
    assert Counting.sizes == [15] * 3


def test_distances_are_never_held_all_at_once():
    """They would take 0.48 GB."""
    X = (np.random.default_rng(0).random((12_000, 8)) < 0.5).astype(float)
    tracemalloc.start()
    result = ReconstructionAttack(sensitive=[1, 2]).evaluate(PCAProjector(3).fit(X), X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(np.unique(result.X_reconstructed), [0, 1])
    assert result.X_reconstructed.shape == X.shape
    assert peak < 0.1e9


@pytest.mark.parametrize(
    ("steps", "settings", "message"),
    [
        ([RandomProjector(2)], {}, "no fitted PCA"),
        ([VarianceThreshold(0.5), PCA(2)], {"sensitive": "c"}, "cannot be undone"),
        ([RandomProjector(3), PCA(2)], {}, "No column.*RandomProjector"),
        ([PCA(2)], {"sensitive": "z"}, "'z', which X lacks"),
        ([PCA(2)], {"sensitive": 7}, "has 5 columns"),
        ([PCA(2)], {"sensitive": list("abcde")}, "leave others"),
        ([PCA(2)], {"fraction": 2}, "fraction"),
        ([PCA(2)], {"synthesizer": Fixed(np.eye(3))}, "returned 3 columns"),
    ],
)
def test_bad_input_is_refused(steps, settings, message):
    X = table(30, 0)
    with pytest.raises(ValueError, match=message):
        ReconstructionAttack(**settings).evaluate(make_pipeline(*steps).fit(X), X)
