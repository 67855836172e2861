"""A model may refuse a row that we make up to test it. That must not end in its error."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import logit
from sklearn.feature_selection import SelectFpr
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, TargetEncoder
from sklearn.tree import DecisionTreeClassifier

import skpca_robust as sr

CODES = np.arange(60) % 3
Y = CODES > 0


@pytest.mark.parametrize(
    ("dtype", "integer"), [(int, None), (int, ["a"]), (float, None)]
)
def test_lightgbm_s_categories_cannot_move_as_numbers(dtype, integer):
    lightgbm = pytest.importorskip("lightgbm")
    X = pd.DataFrame({"a": pd.Categorical(CODES.astype(dtype)), "b": np.arange(60.0)})
    model = lightgbm.LGBMClassifier(n_estimators=2, min_child_samples=1, verbose=-1)
    threat = sr.Threat("linf", 3, bounds=None, integer=integer)
    with pytest.raises(sr.UnsupportedModelError, match=r"'a'.*categorical="):
        sr.RobustnessScorer(threat=threat)(model.fit(X, Y), X, Y)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_guard_behind_an_encoder_that_fails_on_an_unseen_code():
    X = pl.DataFrame({"code": np.array([-2.0, 0, 5])[CODES]})
    encoder = TargetEncoder(categories=[[-2.0, 0.0, 5.0]])
    model = make_pipeline(encoder, LogisticRegression(C=100)).fit(X, Y)
    rows = X[1:3].cast(pl.UInt32)
    threat = sr.Threat("linf", 1, bounds=None, categorical=["code"])
    guard = sr.GuardedClassifier(model, threat=threat).fit(X, Y)
    # Either row may have come from the code -2, of the other class.
    assert not guard.check(rows).proved.any()


def test_a_rule_may_bar_the_moves_that_leave_a_step_s_domain():
    X = np.c_[np.linspace(0.1, 0.9, 60), np.tile([0.3, 0.7], 30)]
    y = X[:, 0] > 0.5
    steps = FunctionTransformer(logit), SelectFpr(), DecisionTreeClassifier()
    model = make_pipeline(*steps).fit(X, y)
    threat = sr.Threat(
        "linf",
        1,
        bounds=None,
        feature_scale=[0.05, 0.5],
        valid=lambda old, new: abs(new[:, 1] - 0.5) < 0.45,
    )
    result = sr.RobustnessScorer(threat=threat).evaluate(model, X, y)
    np.testing.assert_array_equal(result.robust, abs(X[:, 0] - 0.5) > 0.05)
