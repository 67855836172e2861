"""The linear relaxation of trees, against brute force and against Veritas."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.ensemble import GradientBoostingClassifier

import skpca_robust as sr
from skpca_robust.verify import _tree_relaxation, _tree_search
from skpca_robust.verify._tree_relaxation import _Branch, _Program
from tests.trees.brute_force import TREES, table, withstands
from tests.trees.test_exact import assert_decided

pytest.importorskip("veritas")
WHOLE = sr.Threat(eps=2, bounds=None, integer=[*"abc"])
MOVES = dict.fromkeys("abc", range(-2, 3))


@pytest.fixture
def programs(monkeypatch):
    """Leave Veritas out, and list the boxes for which a linear program is made."""
    made, of = [], _Program.of
    monkeypatch.setattr(_tree_search._RowSearch, "_search", lambda *args: False)
    monkeypatch.setattr(_Program, "of", lambda boxes: made.append(boxes) or of(boxes))
    return made


def boosted():
    X, y = table(0)
    X = X[[*"abc"]].astype(float)
    model = GradientBoostingClassifier(n_estimators=40, learning_rate=1, random_state=0)
    return model.fit(X, y), X[:60], y[:60]


@pytest.mark.parametrize("name", ["boosting", "histograms", "lightgbm", "xgboost"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_it_decides_every_row_as_brute_force_does(programs, name, n_classes):
    X, y = table(1, n_classes=n_classes)
    X = X[[*"abc"]].astype(float)
    model, X, y = TREES[name]().set_params(learning_rate=1).fit(X, y), X[:150], y[:150]
    assert_decided(model, X, y, WHOLE, withstands(model, X, y, MOVES))
    assert programs


def test_any_multipliers_bound_every_point_that_reaches_a_leaf(programs):
    sr.RobustnessScorer(threat=WHOLE, certify=True)(*boosted())
    rng, n_checked = np.random.default_rng(0), 0
    for boxes in programs[:5]:
        program, starts = _Program.of(boxes), boxes.starts
        first, last = np.sort(
            rng.integers(starts[:-1], starts[1:], (2, len(starts) - 1)), 0
        )
        whole = _Branch(starts[:-1], starts[1:] - 1, np.ones(len(boxes.values), bool))
        for branch in whole, program.trimmed(whole._replace(first=first, last=last)):
            drawn = rng.exponential(1e-3, len(program.slot))
            tops = [
                program.bounds(branch, m) for m in (program.solve(branch)[0], drawn)
            ]
            for slots in np.ndindex(*branch.last - branch.first + 1):
                at = (branch.first + slots)[boxes.axis]
                missed = boxes.leaf[(at < boxes.first) | (at > boxes.last)]
                reached = np.setdiff1d(range(len(boxes.values)), missed)
                assert_array_equal(boxes.tree[reached], range(boxes.tree[-1] + 1))
                margin = boxes.base + boxes.values[reached].sum()
                assert margin <= np.min(tops, axis=0)[reached].min()
                n_checked += 1
    assert n_checked > 100


@pytest.mark.parametrize("factor", [0, -1, 1e3, np.nan])
def test_a_solver_that_lies_gains_no_proof(programs, monkeypatch, factor):
    def lying(*args, solve=_tree_relaxation.linprog, **kwargs):
        result = solve(*args, **kwargs)
        result.ineqlin.marginals *= factor
        result.fun = 1e9
        return result

    monkeypatch.setattr(_tree_relaxation, "linprog", lying)
    # Without the greedy search, rows that can be broken reach the programs too.
    nothing = _tree_search.TopCell(-np.inf, None, 0)
    monkeypatch.setattr(_tree_search.LeafBoxes, "climb", lambda *args: nothing)
    monkeypatch.setattr(_tree_search.Pruned, "top_cell", lambda *args: None)
    monkeypatch.setattr("skpca_robust.attacks._by_solver.is_solvable", lambda *_: False)
    monkeypatch.setattr(
        "skpca_robust.attacks._by_solver.attack_blindly", lambda *args: 0 * args[3].low
    )
    model, X, y = boosted()
    result = sr.RobustnessScorer(threat=WHOLE, certify=3).evaluate(model, X, y)
    truth = withstands(model, X, y, MOVES)
    assert programs
    assert result.robust.sum() > truth.sum()
    assert (result.certified <= truth).all()


def test_on_many_columns_it_agrees_with_veritas(digits, monkeypatch):
    X, rows, y, labels = digits
    model = GradientBoostingClassifier(n_estimators=40, random_state=0).fit(X, y % 2)
    scorer, given = (
        sr.RobustnessScorer(eps=0.2, certify=True),
        (rows[:80], labels[:80] % 2),
    )
    verdicts = []
    for left_out in "_relax", "_search":
        with monkeypatch.context() as patch:
            patch.setattr(_tree_search._RowSearch, left_out, lambda *args: False)
            verdicts.append(scorer.evaluate(model, *given))
    assert all(result.exact for result in verdicts)
    assert 0.1 < verdicts[0].score < verdicts[0].accuracy - 0.1
    assert_array_equal(*(result.certified for result in verdicts))
