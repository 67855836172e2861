"""The generator repeats its cases, and notices claims that are false on purpose."""

from dataclasses import replace
from itertools import count, islice
from unittest.mock import DEFAULT, patch

import numpy as np
import pytest

import skpca_robust as sr
from skpca_robust.attacks import _blind
from skpca_robust.convert import (
    _catboost,
    _ensembles,
    _lightgbm,
    _shifts,
    _thresholds,
    _xgboost,
)
from skpca_robust.graph import _check
from skpca_robust.graph._trees import Trees
from skpca_robust.threat import _lattice

from . import model_checks
from .campaign import choices_of, run_case, run_numbered
from .choices import Choices
from .plans import draw_plan
from .splits import GAPS
from .trees import BOOSTERS, TREES

# A fault in the head shows sooner if the steps before it are the plainest.
NO_STEPS = {"front/": 0, "wrappers/": 0, "head/settings/": 0}
PLAIN = {"table/dtype": 0, "threat/integer": 0, "threat/norm": 0}
PLAIN |= {f"table/x{j}/role": 0 for j in range(4)}
# Rows that disagree about the trees' base would give the fault away, so score one.
WITH_GAPS = {"rows": 0, "table/gaps": 19, "table/marker": 0, "table/container": 0,
             "table/dtype": 0, "head/kind": TREES.index(BOOSTERS[0])}  # fmt: skip
WITH_GAPS |= {f"table/x{j}/role": 0 for j in range(4)}


def steered(index, fixed):
    """Take these options for the choices whose names start so, and draw the rest."""
    source = choices_of(1, index).source

    def choose(name, n_options):
        options = (i for start, i in fixed.items() if name.startswith(start))
        return next(options, source(name, n_options))

    return Choices(choose)


def finds(fault, privacy=False, fixed=(), **plan):
    """Look among the first cases whose plan has these fields."""
    plan = {"has_named_steps": False, "is_robust": False} | plan
    plans = ((i, draw_plan(choices_of(1, i).within("plan"))) for i in count())
    indices = (i for i, drawn in plans if plan.items() <= vars(drawn).items())
    # These faults show in the scorer, and soonest with no rules between columns.
    fixed = {"threat/rules/given": 0} | dict(fixed)
    others = dict.fromkeys(["check_guard", "check_onnx", "check_torch"], DEFAULT)
    with patch.multiple(model_checks, **others):
        cases = (run_case(steered(i, fixed), privacy) for i in islice(indices, 60))
        return any(fault in found for case in cases for found in case.faults)


@pytest.fixture
def no_conversion_check(monkeypatch):
    for name in ("_stem_agrees", "_head_agrees", "_totals_agree"):
        monkeypatch.setattr(_check, name, lambda *args: True)
    monkeypatch.setattr(_check, "_fault_in_steps", lambda traced: None)


@pytest.mark.parametrize("privacy", [False, True])
@pytest.mark.parametrize("index", range(3))
def test_a_case_repeats_from_its_index_and_from_its_code(index, privacy):
    first = run_numbered(0, index, privacy)
    assert run_numbered(0, index, privacy) == first
    again = run_case(Choices.from_code(first.code), privacy)
    assert replace(again, origin=first.origin) == first


@pytest.mark.parametrize(
    ("factor", "fault"),
    [
        (0.999, "false proof, refuted by a move"),
        (0.999, "false exact, refuted by a move"),
        (1.001, "X_adv goes beyond eps"),
    ],
)
def test_a_radius_that_is_wrong_is_found(monkeypatch, factor, fault):
    real = sr.RobustnessScorer

    def scorer(threat, **options):
        eps = (factor * np.asarray(threat.eps)).tolist()
        return real(threat=replace(threat, eps=eps), **options)

    monkeypatch.setattr(sr, "RobustnessScorer", scorer)
    assert finds(fault, fixed=NO_STEPS, kind="plain")


def cut_in_float64(monkeypatch):
    """Forget that a tree rounds a value to float32 before it compares."""
    for module in (_ensembles, _xgboost):
        monkeypatch.setattr(module, "least_single", lambda limits: limits)


def cut_too_high(monkeypatch):
    misread(monkeypatch, lambda tree: {"limit": tree.limit + 1e-5 * abs(tree.limit)})


def gaps_go_the_other_way(monkeypatch):
    misread(monkeypatch, lambda tree: {"gap_goes_left": tree.gap_goes_left == 0})


def misread(monkeypatch, changes):
    def forest(trees, *args, **kwargs):
        return Trees([t._replace(**changes(t)) for t in trees], *args, **kwargs)

    for module in (_catboost, _ensembles, _lightgbm, _xgboost):
        monkeypatch.setattr(module, "Trees", forest)


@pytest.mark.usefixtures("no_conversion_check")
@pytest.mark.parametrize(
    ("spoil", "fixed"),
    [
        # XGBoost, the last, cuts at a training row's own value.
        (cut_in_float64, {"head/kind": TREES.index(BOOSTERS[-1]), "splits/place": 0}),
        (cut_too_high, {"splits/gap": GAPS.index(1e-6)}),
        (gaps_go_the_other_way, WITH_GAPS),
    ],
)
def test_a_tree_that_is_misread_is_found(monkeypatch, spoil, fixed):
    spoil(monkeypatch)
    plan = {"is_searched": False, "has_rule": False, "in_whole_steps": False}
    assert finds("false proof", fixed=NO_STEPS | PLAIN | fixed, kind="trees", **plan)


@pytest.mark.usefixtures("no_conversion_check")
def test_a_threshold_that_is_misread_is_found(monkeypatch):
    def find_shift(*args):
        shift, doubt = _thresholds.find_shift(*args)
        return shift * 1.001, doubt

    monkeypatch.setattr(_shifts, "find_shift", find_shift)
    assert finds("false proof", fixed=NO_STEPS, kind="rule", is_searched=False)


def test_a_wrong_graph_behind_the_conversion_check_is_found(monkeypatch):
    misread(monkeypatch, lambda tree: {"values": 1.001 * tree.values})
    fault, fixed = "the conversion check stopped a stock model", NO_STEPS | PLAIN
    assert finds(fault, fixed=fixed, kind="trees", is_searched=False)


def test_a_search_that_leaves_out_a_move_is_found(monkeypatch):
    def lattice(*args):
        moves = _lattice.lattice(*args)
        return moves if moves is None else moves[: max(len(moves) - 1, 1)]

    monkeypatch.setattr(_blind, "lattice", lattice)
    assert finds("false exact", fixed=NO_STEPS, kind="search", in_whole_steps=True)


def test_a_report_that_calls_everything_private_is_found(monkeypatch):
    real = sr.privacy_report
    monkeypatch.setattr(
        sr,
        "privacy_report",
        lambda model, public: replace(real(model), is_private=True),
    )
    assert finds("Scaler", privacy=True)


def test_a_join_that_pairs_halves_of_different_rows_is_found(monkeypatch):
    monkeypatch.setattr(
        "skpca_robust.convert._safe_joins.loses_index", lambda step: False
    )
    assert finds("a row beside them", privacy=True, fixed={"joined frames": 19})
