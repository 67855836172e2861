"""Where a guard may stand, and what it may hold."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import skpca_robust as sr

X = pd.DataFrame({"a": np.arange(100.0), "b": 2.0})
y = (X.a >= 50).astype(int)
THREAT = sr.Threat(eps=3, bounds=None, mutable=["a"])


def test_a_guard_behind_a_step_is_refused():
    guard = sr.GuardedClassifier(LogisticRegression(), threat=THREAT)
    with pytest.raises(ValueError, match="whole pipeline inside"):
        make_pipeline(StandardScaler().set_output(transform="pandas"), guard).fit(X, y)
    assert make_pipeline("passthrough", guard).fit(X, y)[-1].check(X).suspect.sum() == 6


@pytest.mark.parametrize("hold", [lambda booster: booster, FrozenEstimator])
def test_a_native_booster_is_guarded_as_it_is(hold):
    lightgbm = pytest.importorskip("lightgbm")
    settings = {"objective": "binary", "verbose": -1, "min_data_in_bin": 1}
    booster = lightgbm.train(settings, lightgbm.Dataset(X, y), 3)
    found = sr.GuardedClassifier(hold(booster), threat=THREAT).fit(X, y).check(X)
    assert_array_equal(np.flatnonzero(found.suspect), range(47, 53))


def test_a_native_booster_follows_steps_in_our_pipeline():
    lightgbm = pytest.importorskip("lightgbm")
    ratio = sr.DerivedColumns({"a": "a / b"}).fit(X)
    settings = {"objective": "binary", "verbose": -1, "min_data_in_bin": 1}
    booster = lightgbm.train(settings, lightgbm.Dataset(ratio.transform(X), y), 3)
    scorer = sr.RobustnessScorer(threat=THREAT, certify=True)
    assert scorer(sr.make_pipeline(ratio, booster), X, y) == 0.94
    with pytest.raises(ValueError, match=r"skpca_robust\.make_pipeline"):
        scorer(make_pipeline(ratio, booster), X, y)


@pytest.mark.parametrize("pools", [False, True])
def test_a_category_that_the_encoder_forgot_may_be_the_end_of_a_swap(pools):
    encoding = pytest.importorskip("feature_engine.encoding")
    jobs = pd.DataFrame({"job": ["cook"] * 50 + ["vet", "pilot", "nurse"] * 10})
    steps = [encoding.OneHotEncoder(top_categories=1)]
    if pools:
        steps = [encoding.RareLabelEncoder(0.2, 1), encoding.OneHotEncoder()]
    model = make_pipeline(*steps, LogisticRegression()).fit(jobs, jobs.job == "cook")
    threat = sr.Threat(eps=1, bounds=None, categorical=["job"])
    guard = sr.GuardedClassifier(FrozenEstimator(model), threat=threat)
    assert guard.fit(jobs, jobs.job == "cook").check(jobs).suspect.all()
