import pickle
import warnings
from dataclasses import FrozenInstanceError

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer

from skpca_robust import RobustnessScorer, Threat, compare_robustness
from skpca_robust.evaluation._metrics import Metric

THREAT = Threat(eps=0.2, bounds=None)
y = (np.arange(200) % 3 == 0).astype(int)
X = y[:, None] * [0.3, 3] + np.random.default_rng(0).normal(0, [0.1, 1], (200, 2))
OLD, NEW = (LogisticRegression(C=C).fit(X, y) for C in (1000, 0.1))
MODELS = {"old": OLD, "new": NEW}


def idle(module, X, y, *, norm, eps):
    return X


def compare(models=MODELS, **options):
    return compare_robustness(models, X, y, **{"threat": THREAT} | options)


@pytest.mark.parametrize("metric", ["accuracy", "balanced_accuracy", "recall"])
def test_the_lead_is_scikit_learns_on_the_worst_rows(metric):
    weights = np.random.default_rng(0).random(len(y))
    old, new = (
        get_scorer(metric)(
            model,
            X - 0.2 * np.outer(2 * y - 1, np.sign(model.coef_)),
            y,
            sample_weight=weights,
        )
        for model in (OLD, NEW)
    )
    found = compare(metric=metric, sample_weight=weights)
    assert found.lead == pytest.approx({"old": 0, "new": new - old})
    low, high = found.lead_interval["new"]
    assert low < new - old < high
    back = compare({"new": NEW, "old": OLD}, metric=metric, sample_weight=weights)
    assert back.lead_interval == {"new": (0, 0), "old": (-high, -low)}


def test_recall_is_that_of_the_attacking_class_in_a_frame():
    frame, names = (
        pd.DataFrame(X, columns=["a", "b"]),
        pd.Series(np.where(y, "bad", "ok")),
    )
    models = {C: LogisticRegression(C=C).fit(frame, names) for C in (1000, 0.1)}
    threat = Threat(eps=0.2, bounds=None, classes=["bad"])
    found = compare_robustness(models, frame, names, threat=threat, metric="recall")
    expected = compare(metric="recall").lead_interval["new"]
    assert found.lead_interval[0.1] == pytest.approx(expected)


@pytest.mark.parametrize("state", [None, np.random.RandomState(0), 3])
def test_all_models_get_the_same_rows(state):
    found = compare(max_samples=50, random_state=state, sample_weight=1 + y)
    old, new = found.results.values()
    assert_array_equal(old.rows, new.rows)
    metric = Metric.of("accuracy", y[old.rows], 1 + y[old.rows])
    assert found.lead_interval["new"][0] == metric.lead_at_least(new.robust, old.robust)
    if state == 3:
        alone = RobustnessScorer(threat=THREAT, max_samples=50, random_state=3)
        assert_array_equal(alone.evaluate(NEW, X, y).rows, new.rows)


@pytest.mark.parametrize(
    ("missed", "lead", "notes"),
    [
        ([], "{} (exact)", []),
        (["new"], "at most {}", ["too high"]),
        (["old"], "at least {}", ["too low"]),
        (["old", "new"], "{} (may err either way)", ["too high", "too low"]),
    ],
)
def test_the_table_says_which_side_a_lead_errs_on(missed, lead, notes):
    found = compare(attack=dict.fromkeys(missed, idle))
    assert lead.format(f"{100 * found.lead['new']:+.1f}") in repr(found).splitlines()[3]
    text = " ".join(repr(found).split())
    assert [note for note in ("too high", "too low") if note in text] == notes


def test_open_rows_of_both_models_widen_the_interval(deep_model, digits):
    models, rows = {"a": deep_model, "b": deep_model}, (digits[1][:30], digits[3][:30])
    found = compare_robustness(models, *rows, threat=Threat("l1", 1.0), certify=1)
    n_open = (found.results["a"].robust & ~found.results["a"].certified).sum()
    assert n_open > 0
    assert found.lead["b"] == 0
    low, high = found.lead_interval["b"]
    assert low == -high < -n_open / 30
    gap, text = 100 * n_open / 30, " ".join(repr(found).split())
    assert f"at least -{gap:.1f}, at most +{gap:.1f}" in text
    assert f"{n_open} for 'a', {n_open} for 'b'" in text


def test_a_weak_attack_cannot_overestimate_a_proved_lead():
    found = compare(attack={"new": idle}, certify=True)
    assert found.lead_interval["new"][0] <= compare().lead_interval["new"][0]


def test_a_long_name_is_wrapped_and_kept_whole():
    name = "boosted trees, calibrated and with a tuned threshold, as in production"
    lines = repr(compare({"old": OLD, name: NEW})).splitlines()
    assert max(map(len, lines)) <= 80
    assert " ".join(line[:24].strip() for line in lines[3:]) == name


def test_the_result_is_frozen_and_pickles():
    found = compare(attack={"new": lambda module, X, y, *, norm, eps: X})
    copy = pickle.loads(pickle.dumps(found))
    assert (repr(copy), copy.lead_interval) == (repr(found), found.lead_interval)
    with pytest.raises(FrozenInstanceError):
        found.lead = {}


def test_warnings_name_each_model_and_point_to_the_caller():
    constant = LogisticRegression(C=1e-9).fit(X, y)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        compare({"a": constant, "b": NEW, "c": constant})
    assert [str(each.message)[:29] for each in caught] == [
        f"Model '{name}': The model predicts" for name in "ac"
    ]
    assert {each.filename for each in caught} == {__file__}
    with (
        warnings.catch_warnings(action="error"),
        pytest.raises(UserWarning, match=r"^Model 'c': The model"),
    ):
        compare({"b": NEW, "c": constant})


def broken(module, X, y, *, norm, eps):
    raise KeyError("step")


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"models": [OLD, NEW]}, TypeError, "must be a dict"),
        ({"models": {"old": OLD}}, ValueError, "two models or more"),
        (
            {"models": {"a": OLD, "b": LogisticRegression()}},
            NotFittedError,
            "^Model 'b'",
        ),
        ({"attack": {"nwe": idle}}, ValueError, r"names \['nwe'\]"),
        ({"attack": {"new": "best"}}, ValueError, "^Model 'new': attack must"),
        ({"attack": {"new": broken}}, KeyError, "Model 'new'"),
        ({"metric": "f1"}, ValueError, "^metric must"),
        ({"sample_weight": [1, 2]}, ValueError, "^sample_weight has shape"),
    ],
)
def test_errors_name_the_model_only_if_it_is_the_cause(options, kind, message):
    with pytest.raises(kind, match=message):
        compare(**options)
