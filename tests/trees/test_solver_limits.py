"""Cells that are too many, too thin or too dear for the solver, and trees under dropout."""

import json
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.ensemble import ExtraTreesClassifier, GradientBoostingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import StandardScaler

import skpca_robust as sr
from skpca_robust.verify import _tree_search, _veritas

veritas = pytest.importorskip("veritas")
RNG = np.random.default_rng(0)
X = RNG.random((300, 2))
Y = X.sum(axis=1) + RNG.normal(0, 0.2, 300) > 1
SCORER = sr.RobustnessScorer(eps=0.1, certify=True)


def test_more_cuts_in_a_column_than_sixteen_bits_hold():
    count = 17_500
    x, y = np.repeat(np.linspace(0, 1, count), 2)[:, None], np.tile([0, 1], count)
    weights = np.where(y, RNG.uniform(0.1, 0.5, len(y)), 1)
    weights[pocket := 2 * int(0.99 * count) + 1] = 9
    model = ExtraTreesClassifier(4, random_state=0).fit(x, y, sample_weight=weights)
    assert len({cut for tree in model for cut in tree.tree_.threshold}) > 2**16
    assert model.predict([[0.5], x[pocket]]).tolist() == [0, 1]
    assert (
        sr.RobustnessScorer(eps=0.5, certify=True)(model, np.array([[0.5]]), [0]) == 0
    )


def test_a_column_in_parts_gives_the_same_verdicts(monkeypatch):
    model = GradientBoostingClassifier(n_estimators=8, random_state=0).fit(X, Y)
    whole = SCORER.evaluate(model, X[:60], Y[:60])
    monkeypatch.setattr(_veritas, "_MOST_CUTS", 2)
    in_parts = SCORER.evaluate(model, X[:60], Y[:60])
    assert whole.exact
    assert_array_equal(in_parts.certified, whole.certified)


def test_a_search_that_runs_out_of_memory_leaves_its_row_open(monkeypatch):
    model = GradientBoostingClassifier(n_estimators=60, random_state=0).fit(X, Y)
    truth = SCORER.evaluate(model, X[:30], Y[:30])

    def starved(kind):
        search = SimpleNamespace(
            steps=lambda _: veritas.StopReason.OUT_OF_MEMORY,
            num_solutions=lambda: 0,
            get_solution=None,
        )
        return SimpleNamespace(get_search=lambda _: search)

    monkeypatch.setattr(veritas, "Config", starved)
    monkeypatch.setattr(_tree_search._RowSearch, "_relax", lambda *args: False)
    result = SCORER.evaluate(model, X[:30], Y[:30])
    assert (result.certified <= truth.certified).all()
    assert result.score < truth.score


@pytest.mark.parametrize("dtype", ["f", "d"])
@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.parametrize("is_scaled", [False, True])
def test_the_cell_that_lightgbm_gives_to_zero(is_scaled, norm, dtype):
    lightgbm = pytest.importorskip("lightgbm")
    rows = RNG.normal(0.7 * is_scaled, 3, (300, 2)).astype(dtype)
    rows[::3, 0] = np.nan if is_scaled else 0
    labels = ~(abs(rows[:, 0]) > 0)
    steps = [SimpleImputer(), StandardScaler()] * is_scaled
    model = sr.make_pipeline(
        *steps, lightgbm.LGBMClassifier(n_estimators=9, verbose=-1)
    )
    model.fit(rows, labels)
    rows = rows[~labels][:50]
    cell = model[0].statistics_[0] if is_scaled else 0
    moved = np.c_[np.full(50, cell), rows[:, 1]].astype(dtype)
    flips = model.predict(moved) & (abs(rows[:, 0] - cell) < 2.1) & ~model.predict(rows)
    threat = sr.Threat(norm, 0.7, feature_scale=3, bounds=None)
    result = sr.RobustnessScorer(threat=threat).evaluate(model, rows, [False] * 50)
    guard = sr.GuardedClassifier(FrozenEstimator(model), threat=threat).fit(rows, flips)
    assert flips.any()
    assert not (flips & result.robust).any()
    assert guard.check(rows).suspect[flips].all()


def test_an_exact_score_of_many_columns_gives_no_warning(digits):
    lightgbm = pytest.importorskip("lightgbm")
    X, rows, y, labels = digits
    model = lightgbm.LGBMClassifier(n_estimators=9, verbose=-1).fit(X - 0.5, y > 4)
    with warnings.catch_warnings(action="error"):
        scorer = sr.RobustnessScorer(eps=0.1, bounds=None, certify=True)
        assert scorer.evaluate(model, rows[:40] - 0.5, labels[:40] > 4).exact


@pytest.mark.parametrize("is_saved_as_gbtree", [False, True])
def test_trees_that_dropout_has_reweighted(monkeypatch, is_saved_as_gbtree):
    xgboost = pytest.importorskip("xgboost")
    rows = (X * 8).round()
    model = xgboost.XGBClassifier(
        booster="dart", n_estimators=12, rate_drop=0.4, skip_drop=0
    )
    saved = json.loads(model.fit(rows, Y).get_booster().save_raw("json"))
    outer = saved["learner"]["gradient_booster"]
    trees = outer.get("gbtree", outer)["model"]
    weights = (outer | trees)["weight_drop"]
    assert min(weights) < 0.9
    if is_saved_as_gbtree:  # As from XGBoost 3.4 on.
        inner = {"name": "gbtree", "model": trees | {"weight_drop": weights}}
        saved["learner"]["gradient_booster"] = inner
        stand_in = SimpleNamespace(loads=lambda _: saved)
        monkeypatch.setattr("skpca_robust.convert._xgboost.json", stand_in)
    moves = [[a, b] for a in (-1, 0, 1) for b in (-1, 0, 1)]
    truth = np.all([model.predict(rows + move) == Y for move in moves], axis=0)
    threat = sr.Threat(eps=1, bounds=None, integer=[0, 1])
    result = sr.RobustnessScorer(threat=threat, certify=True).evaluate(model, rows, Y)
    assert_array_equal(result.certified, truth)
