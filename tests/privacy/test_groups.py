"""With groups, every query keeps a row's sensitivity for all the rows of one person."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

import skpca_robust as sr
from skpca_robust.data import _matrices
from skpca_robust.data._people import People
from skpca_robust.mechanisms._samplers import Sampler
from skpca_robust.mechanisms._sums import NoisySums
from skpca_robust.training._private_training import NoisyGradient
from tests.generated.state import differences
from tests.privacy.test_private_classifier import autograd_sum, problem, sums_of

pytest.importorskip("dp_accounting")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

RNG = np.random.default_rng(0)
N_PEOPLE = 300
IDS = RNG.permutation(np.repeat(np.arange(N_PEOPLE), RNG.integers(1, 5, N_PEOPLE)))
X = RNG.normal(size=(N_PEOPLE, 3))[IDS] + 0.3 * RNG.normal(size=(len(IDS), 3))
Y = (X[:, 0] > 0.5) * 1
# The rows and labels that one more person may have.
STRANGERS = [
    (np.full((1, 3), -9.0), [0]),
    (np.full((400, 3), 9.0), [1] * 400),
    (np.tile([9.0, -9, 9], (400, 1)), [0] * 400),
    (np.full((400, 3), 1e3), [0] * 400),
    (np.r_[5 * RNG.normal(size=(399, 3)), [[1e30] * 3]], [0, 1] * 200),
]
PCAS = [
    {"bounds": (-9, 9)},
    {"bounds": (-9, 9), "center": True},
    {"data_norm": 2, "center": True},
    {"data_norm": "auto"},
    {"data_norm": "auto", "center": True},
    {"bounds": (-9, 9), "standardize": True},
    {"bounds": (-9, 9), "standardize": True, "data_norm": 2},
]


def mlp(**params):
    settings = {"classes": [0, 1], "n_steps": 50, "sampling_rate": 0.5, "epsilon": 8}
    return sr.DPMLPClassifier((4,), **settings | {"random_state": 0} | params)


def search(**params):
    pipe = sr.make_pipeline(sr.DPPCA(data_norm=2, random_state=1), mlp(n_steps=3))
    grid = {"dppca__n_components": [1, 3]}
    return sr.DPGridSearch(pipe, grid, epsilon=8, delta=1e-6, random_state=0, **params)


def with_stranger(rows, labels):
    return np.r_[X, rows], np.r_[Y, labels], np.r_[IDS, [N_PEOPLE] * len(rows)]


@pytest.fixture
def replay(monkeypatch):
    """Fit on the first stranger, and give the others' fits the same noised answers.

    Return the models, and for each the change of every exact sum over its sensitivity.
    """
    add, batch = Sampler.add, NoisySums.batch

    def fit_all(model):
        answers, fits, changes, steps = [], [], [], []

        def new_step(self, people):
            steps.append(len(seen))
            return batch(self, people)

        def spy(self, values, scale, sensitivity, is_gaussian):
            drawn = add(self, values, scale, sensitivity, is_gaussian)
            if not fits:
                answers.append((values.copy(), scale, sensitivity, drawn))
            exact, *stated, answer = answers[len(seen)]
            assert stated == [scale, sensitivity]
            change = np.linalg.norm(values - exact, 2 if is_gaussian else 1)
            seen.append(change / sensitivity)
            return answer.copy()

        monkeypatch.setattr(Sampler, "add", spy)
        monkeypatch.setattr(NoisySums, "batch", new_step)
        for stranger in STRANGERS:
            seen, steps = [], []
            fits.append(clone(model).fit(*with_stranger(*stranger)))
            assert len(seen) == len(answers)
            changes.append(seen)
        return fits, np.array(changes), steps

    return fit_all


@pytest.mark.parametrize("delta", [0, 1e-6])
@pytest.mark.parametrize("params", PCAS, ids=str)
def test_no_person_moves_a_query_of_dppca_too_far(replay, monkeypatch, params, delta):
    monkeypatch.setattr(_matrices, "BLOCK_SIZE", 1500)
    pca = sr.DPPCA(epsilon=60, delta=delta, random_state=0, **params)
    fits, changes, _ = replay(pca)
    # The Gram matrix is one query, released in two parts.
    gram = np.linalg.norm(changes[:, -2:], 2 if delta else 1, axis=1)
    assert 0.2 < gram.max() <= 1 + 1e-9
    assert changes.max() <= 1 + 1e-9
    if changes.shape[1] > 2:
        assert changes[:, :-2].max() > 0.99
    assert len({pickle.dumps(fit) for fit in fits}) == 1
    assert fits[0].n_samples_ == N_PEOPLE + 1


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"class_weight": "balanced"},
        {"class_weight": {0: 1, 1: 9}},
        {"threat": sr.Threat("l2", 0.3, bounds=None)},
        {"image_shape": (1, 3)},
        {"image_shape": (3, 1), "threat": sr.Threat("l2", 0.3, bounds=None)},
    ],
    ids=["plain", "balanced", "weighted", "threat", "shifts", "attacked shifts"],
)
def test_no_person_moves_a_step_of_training_too_far(replay, params):
    fits, changes, steps = replay(mlp(max_grad_norm=0.1, **params))
    of_steps = np.add.reduceat(changes**2, steps, axis=1) ** 0.5
    assert len(steps) == 50
    assert 0.9 < of_steps.max() <= 2 * (1 + 1e-4)
    # The person is in about half of the batches, however many rows they have.
    assert 0.3 < np.mean(of_steps.max(axis=0) > 1e-3) < 0.7
    assert len({pickle.dumps(fit) for fit in fits}) == 1


@pytest.mark.parametrize("scoring", ["accuracy", "balanced_accuracy"])
def test_no_person_moves_a_query_of_a_search_too_far(replay, scoring):
    fits, changes, steps = replay(search(scoring=scoring))
    of_scores = changes[:, steps[6]]
    assert len(steps) == 3 * 3 + 1
    assert 0.1 < of_scores.max() <= 2
    assert changes.max() <= 2 * (1 + 1e-4)
    for fit in fits[1:]:
        assert not [*differences(fits[0], fit)]
        assert_array_equal(fit.predict_proba(X), fits[0].predict_proba(X))


def test_a_robustness_scorer_samples_whole_people(monkeypatch):
    batch, drawn = NoisySums.batch, []

    def spy(self, people):
        rows = batch(self, people)
        drawn.extend([(self.run.sampling_rate, rows)] * (self.run.n_steps == 1))
        return rows

    monkeypatch.setattr(NoisySums, "batch", spy)
    scorer = sr.RobustnessScorer(
        "l2", 0.1, bounds=None, attack=sr.MarginAttack(2, 1), max_samples=6
    )
    search(scoring=scorer).fit(X, Y, IDS)
    ((rate, rows),) = drawn
    assert rate == 6 / N_PEOPLE
    assert len(rows) > len(set(IDS[rows]))
    assert_array_equal(rows, np.flatnonzero(np.isin(IDS, IDS[rows])))


def test_a_person_adds_the_mean_of_their_clipped_gradients():
    network, features, labels = problem((5, 16, 3))
    ids = np.arange(40) ** 2 % 11
    expected = sum(
        autograd_sum(network, features[own], labels[own], 2) / own.sum()
        for own in torch.tensor(ids == np.unique(ids)[:, None])
    )
    sums, people = sums_of(1, 1, 1e-12), People.of(ids, 40)
    ours = NoisyGradient(network, features, labels, people, sums, 2)(1)
    assert_allclose(2 * ours, expected, atol=1e-4)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_a_huge_budget_gives_the_pca_of_rows_weighed_by_person(container):
    pca = sr.DPPCA(epsilon=1e12, delta=0, bounds=(-9, 9), center=True, random_state=0)
    pca.fit(container(X), groups=IDS)
    weights = 1 / pd.Series(IDS).groupby(IDS).transform("size")
    variances = np.linalg.eigvalsh(np.cov(X.T, aweights=weights, ddof=0))[::-1]
    assert_allclose(pca.mean_, np.average(X, 0, weights), atol=1e-8)
    assert_allclose(
        pca.explained_variance_, variances * N_PEOPLE / (N_PEOPLE - 1), 1e-6
    )


MODELS = {
    "pca": sr.DPPCA(standardize=True, bounds=(-9, 9), epsilon=30, random_state=0),
    "mlp": mlp(class_weight="balanced"),
    "threat": mlp(threat=sr.Threat("linf", 0.1, bounds=None), n_steps=3),
    "search": search(scoring="balanced_accuracy"),
}


def output(model):
    return model.transform(X) if hasattr(model, "transform") else model.predict_proba(X)


@pytest.mark.parametrize("name", MODELS)
def test_groups_of_one_row_or_of_copies_equal_no_groups(name):
    model, ids = MODELS[name], RNG.permutation(len(X)).astype(str)
    expected = output(clone(model).fit(X, Y))
    assert_array_equal(output(clone(model).fit(X, Y, groups=ids)), expected)
    rows = np.repeat(np.arange(len(X)), 1 + np.arange(len(X)) % 5)
    copied = clone(model).fit(X[rows], Y[rows], groups=ids[rows])
    assert_allclose(output(copied), expected, atol=1e-3)


def test_thresholds_count_people():
    rows, y, ids = with_stranger(np.full((5000, 3), 1e3), [0] * 5000)
    with warnings.catch_warnings(action="error"):
        mlp(delta=1e-3).fit(rows, y, ids)
        for domain in ({"bounds": (-9, 9)}, {"data_norm": 3}):
            sr.DPPCA(epsilon=50, delta=1e-3, **domain).fit(rows, y, ids)
    with pytest.warns(UserWarning, match="these 301 groups"):
        sr.DPPCA(delta=0.01, data_norm=3).fit(rows, y, ids)
    with pytest.raises(ValueError, match="Many rows have values beyond"):
        mlp(random_state=None).fit(
            np.where(ids[:, None] < N_PEOPLE, 1e3, 0 * rows), y, ids
        )
    with pytest.raises(ValueError, match="n_components=3 is more"):
        sr.DPPCA(3, data_norm=3).fit(X, groups=IDS % 2)
    assert sr.DPPCA(data_norm=3).fit(X, groups=IDS % 2).n_components_ == 2


def test_a_bound_that_is_one_persons_value_is_refused():
    rows, y, ids = with_stranger(np.full((5, 3), 8.76543), [0] * 5)
    with pytest.raises(ValueError, match="value of one group"):
        sr.DPPCA(bounds=(-9, rows.max())).fit(rows, y, ids)
    with pytest.raises(ValueError, match="value of one group"):
        mlp(threat=sr.Threat(bounds=(-9, rows.max()))).fit(rows, y, ids)


TEXT = [f"patient {id_}" for id_ in IDS]
SPELLINGS = {
    "list": IDS.tolist,
    "tuple of text": lambda: tuple(TEXT),
    "floats": lambda: IDS / 4,
    "huge": lambda: [2**64 + int(id_) for id_ in IDS],
    "array of text": lambda: np.array(TEXT),
    "pandas text": lambda: pd.Series(TEXT, index=IDS),
    "nullable": lambda: pd.Series(2**60 + IDS, dtype="Int64"),
    "category": lambda: pd.Series(pd.Categorical(TEXT, [*set(TEXT), "nobody"])),
    "index": lambda: pd.Index(TEXT),
    "polars": lambda: pytest.importorskip("polars").Series(2**60 + IDS),
    "polars text": lambda: pytest.importorskip("polars").Series(TEXT),
    "arrow": lambda: pytest.importorskip("pyarrow").chunked_array([TEXT]),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_ids_of_any_kind_give_the_same_model_and_are_not_kept(name):
    pca = sr.DPPCA(data_norm=2, random_state=0)
    expected = pickle.dumps(pca.fit(X, groups=IDS))
    assert pickle.dumps(pca.fit(X, groups=SPELLINGS[name]())) == expected


BAD_IDS = {
    "missing ids": [
        ["a", None, "b"],
        ["a", " ", "b"],
        [1, np.nan, 2],
        np.ma.masked_equal([1, 2, 3], 2),
        pd.Series([1, None, 2], dtype="Int64"),
        pd.Series(["a", None, "b"]),
        pd.Categorical(["a", None, "b"]),
    ],
    "all text or all numbers": [
        [1, "1", 2],
        pd.Series([1, "1", 2]),
        ["a", b"a", "b"],
        [True, False, True],
        [[1], [2], [3]],
    ],
    "one column": [
        "abc",
        [1, 2],
        np.eye(3),
        pd.DataFrame({"id": [1, 2, 3]}),
        {1, 2, 3},
    ],
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("message", BAD_IDS)
def test_bad_ids_are_refused(name, message):
    for ids in BAD_IDS[message]:
        with pytest.raises(ValueError, match=message):
            clone(MODELS[name]).fit(X[:3], [0, 1, 0], groups=ids)


def test_polars_nulls_are_refused():
    pl = pytest.importorskip("polars")
    for ids in (
        pl.Series([1, None, 2]),
        pl.Series(["a", None, "b"], dtype=pl.Categorical),
    ):
        with pytest.raises(ValueError, match="missing ids"):
            sr.DPPCA(data_norm=2).fit(X[:3], groups=ids)
