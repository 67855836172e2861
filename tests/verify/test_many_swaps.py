"""Three flips among 22 flags, against all 1,794 of them."""

from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import skpca_robust as sr
from skpca_robust.evaluation import _many_swaps
from skpca_robust.evaluation._blocks import BlockEvaluator
from skpca_robust.graph import _swaps

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

FLAGS = [f"flag{j}" for j in range(22)]
RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.integers(0, 2, (600, 22)), columns=FLAGS)
X["income"] = RNG.integers(0, 40, 600) * 100.0
SCORE = (X[FLAGS] - 0.5) @ RNG.normal(0, 0.5, 22) + (X.income - 2000) / 350
Y = (SCORE + RNG.normal(0, 0.5, 600) > 0).to_numpy(int)
FLIPS = np.array(
    [np.isin(range(22), c) for k in range(4) for c in combinations(range(22), k)]
)
WEAK = sr.MarginAttack(steps=1, restarts=1)
HEADS = {
    "linear": [LogisticRegression()],
    "network": [
        MLPClassifier((8,), learning_rate_init=0.02, max_iter=40, random_state=0)
    ],
    "boosting": [HistGradientBoostingClassifier(max_iter=15, max_depth=3)],
    "forest": [RandomForestClassifier(5, max_depth=4, max_features=15, random_state=0)],
}


def fitted(*steps, y=Y):
    encode = make_column_transformer(
        (OneHotEncoder(drop="if_binary", sparse_output=False), FLAGS),
        remainder=StandardScaler(),
    )
    return make_pipeline(encode, *steps).fit(X, y)


def threat_of(moves):
    return sr.Threat(
        "linf",
        1,
        bounds=None,
        mutable=FLAGS + ["income"] * moves,
        integer=["income"] * moves,
        categorical=FLAGS,
        max_swaps=3,
        feature_scale={"income": 120},
    )


def survives(model, row, label, moves):
    """Incomes in whole hundreds are split at fifties, so these steps visit every cell."""
    steps = [-120, -60, 0, 60, 120] if moves else [0]
    flags = row[FLAGS].to_numpy(int) ^ FLIPS
    tables = (
        pd.DataFrame(flags, columns=FLAGS).assign(income=row.income + step)
        for step in steps
    )
    return all((model.predict(table) == label).all() for table in tables)


@pytest.mark.parametrize(("head", "moves"), [*product(HEADS, [False, True])])
def test_proofs_equal_brute_force(head, moves):
    pytest.importorskip("veritas")
    model, rows, y = fitted(*HEADS[head]), X[:16], Y[:16]
    truth = [survives(model, rows.iloc[i], y[i], moves) for i in range(16)]
    scorer = sr.RobustnessScorer(threat=threat_of(moves), certify=True, attack=WEAK)
    result = scorer.evaluate(model, rows, y)
    assert 0 < sum(truth) < 16
    assert_array_equal(result.certified, truth)
    assert_array_equal(result.robust, truth)
    assert result.exact


@pytest.mark.parametrize("head", [*HEADS, "mixed"])
def test_no_swap_that_a_bound_covers_changes_the_class(head, monkeypatch):
    """With three classes, and with no attack to spare the bound a row."""
    pytest.importorskip("veritas")
    y = np.digitize(SCORE, [-2, 2])
    model = fitted(*HEADS.get(head) or [PCA(5), *HEADS["boosting"]], y=y)
    seen, real = [], _many_swaps.narrow

    def narrow(bound, owners, *settings):
        made, ceiling = real(bound, owners, *settings)
        seen.append(({frozenset(owners[m[m >= 0]].tolist()) for m in made}, ceiling))
        return made, ceiling

    monkeypatch.setattr(_many_swaps, "narrow", narrow)
    monkeypatch.setattr(BlockEvaluator, "attack", no_attack)
    rows = X[:6]
    labels = model.predict(rows)
    sr.RobustnessScorer(threat=threat_of(False), certify=True)(model, rows, labels)
    n_flipped = 0
    for (_, row), label, (left, ceiling) in zip(
        rows.iterrows(), labels, seen, strict=True
    ):
        table = pd.DataFrame(row[FLAGS].to_numpy(int) ^ FLIPS, columns=FLAGS)
        flips = FLIPS[model.predict(table.assign(income=row.income)) != label]
        assert ceiling < 0
        assert {frozenset(np.flatnonzero(flip).tolist()) for flip in flips} <= left
        assert head == "mixed" or len(left) <= len(flips)
        n_flipped += len(flips)
    assert n_flipped


def no_attack(evaluator, block, targets, limits):
    return evaluator.no_adversarials(len(targets))


def test_the_attack_on_a_lone_tree_finds_the_three_flags_it_needs():
    """No one or two of them change its answer, so nothing would guide a search."""
    pytest.importorskip("veritas")
    y = X[FLAGS[:3]].all(axis=1).to_numpy()
    model, rows = (
        fitted(DecisionTreeClassifier(), y=y),
        X[~X[FLAGS[:3]].any(axis=1)][:4],
    )
    for count, expected in ((3, 0), (2, 1)):
        threat = threat_of(False).set_params(max_swaps=count)
        assert sr.RobustnessScorer(threat=threat)(model, rows, [False] * 4) == expected


def test_a_linear_model_is_bounded_over_billions_of_swaps():
    rng = np.random.default_rng(1)
    table = pd.DataFrame(rng.integers(0, 5, (300, 40))).add_prefix("c")
    model = make_pipeline(OneHotEncoder(), LogisticRegression()).fit(
        table, table.c0 > 1
    )
    weights = model[-1].coef_ = rng.normal(size=(1, 200))
    weights = weights.reshape(40, 5)
    gains = weights.max(axis=1) - weights[range(40), table]
    worst = model.decision_function(table) + np.sort(gains)[:, -6:].sum(axis=1)
    model[-1].intercept_ -= (cut := np.median(worst[:20]))
    threat = sr.Threat(categorical=list(table), max_swaps=6)
    scorer = sr.RobustnessScorer(threat=threat, certify=True)
    result = scorer.evaluate(model, table[:20], np.zeros(20, bool))
    assert_array_equal(result.certified, worst[:20] < cut)


@pytest.mark.parametrize("head", ["linear", "boosting"])
def test_a_guard_says_what_it_would_by_trying_every_swap(head, monkeypatch):
    pytest.importorskip("veritas")
    flags = {"mutable": [*FLAGS[:5], "income"], "categorical": FLAGS[:5]}
    threat = threat_of(True).set_params(max_swaps=2, **flags)
    guard, results = sr.GuardedClassifier(fitted(*HEADS[head]), threat=threat), []
    for listed in (1000, 10):
        monkeypatch.setattr(_swaps, "MAX_LISTED", listed)
        results.append(guard.fit(X, Y).check(X[:8]))
    assert 0 < results[0].proved.sum() < 8
    assert_array_equal(results[1].proved, results[0].proved)
    assert_array_equal(results[1].suspect, results[0].suspect)


def test_a_model_that_only_answers_is_not_proved():
    scorer = sr.RobustnessScorer(threat=threat_of(False), certify=True, attack="search")
    with pytest.raises(sr.UnsupportedModelError, match="KNeighborsClassifier"):
        scorer(fitted(KNeighborsClassifier()), X[:3], Y[:3])
