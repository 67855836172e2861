"""Behind the steps of category_encoders and feature-engine, proofs equal brute force."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import skpca_robust as sr
from tests.convert import examples
from tests.convert.test_conversion_check import (
    each,
    slightly_wrong,
    spoil,
)

pytestmark = pytest.mark.filterwarnings("ignore")
RNG = np.random.default_rng(0)
JOBS = ["cook", "nurse", "pilot", "vet", "zookeeper"]
CODES = RNG.choice(5, 200, p=[0.3, 0.3, 0.25, 0.1, 0.05])
X = pd.DataFrame(
    {
        "rate": RNG.integers(0, 10, 200) / 1024,
        "job": np.array(JOBS)[CODES],
        "income": RNG.normal(3e4, 1e4, 200),
    }
)
Y = 1 * (500 * X.rate + X.income / 1e4 + (CODES > 1) + RNG.normal(0, 1, 200) > 5.6)
GAPPED = X.mask(RNG.random(X.shape) < 0.15)
EPS = 1.25 / 1024
THREAT = sr.Threat(
    "linf", EPS, bounds=None, mutable=["rate", "job"], categorical=["job"]
)


def before(steps, rows=X, head=None):
    first, *others = map(clone, steps)
    rest = make_pipeline(*others, StandardScaler(), head or LogisticRegression())
    return Pipeline([("it", first), *rest.steps]).fit(rows, Y)


def assert_as_by_brute_force(model, rows, moves=(-1, 1), threat=THREAT):
    rows, y = rows[:40], Y[:40].to_numpy()
    tables = [
        rows.assign(
            job=rows.job.where(rows.job.isna(), job), rate=rows.rate + EPS * move
        )
        for job in JOBS
        for move in moves
    ]
    predicted = model.predict(pd.concat(tables, ignore_index=True)).reshape(-1, len(y))
    truth = (predicted == y).all(axis=0)
    result = sr.RobustnessScorer(threat=threat, certify=True).evaluate(model, rows, y)
    assert 0 < truth.mean() < result.accuracy
    assert_array_equal(result.robust, truth)
    assert_array_equal(result.certified, truth)


@each(examples.FRAME_ENCODERS)
def test_an_encoder(step, monkeypatch):
    steps = [step]
    if type(step).__name__ == "RareLabelEncoder":
        steps.append(pytest.importorskip("feature_engine.encoding").MeanEncoder())
    model = before(steps)
    threat = THREAT
    if type(step).__name__ in ("HashingEncoder", "MultiHotEncoder"):
        with pytest.raises(sr.UnsupportedModelError, match="does not list"):
            assert_as_by_brute_force(model, X)
        threat = replace(THREAT, transitions={"job": dict.fromkeys(JOBS, JOBS)})
    assert_as_by_brute_force(model, X, threat=threat)

    def wrong(op, it):
        return replace(op, variant=lambda *args: slightly_wrong(op.variant(*args), it))

    spoil(monkeypatch, "transformer", step, wrong)
    with pytest.raises(sr.UnsupportedModelError, match=r"attributes say|as a number"):
        sr.RobustnessScorer(threat=threat, certify=True)(model, X[:5], Y[:5])


@each(examples.FRAME_IMPUTERS)
def test_an_imputer(step):
    from feature_engine import encoding, imputation

    rest = imputation.MeanMedianImputer(), imputation.CategoricalImputer()
    assert_as_by_brute_force(
        before([step, *rest, encoding.OneHotEncoder()], GAPPED), GAPPED
    )


@each(examples.UNPROVED_IMPUTERS)
def test_an_imputer_that_is_random_or_drops_rows(step):
    from feature_engine import encoding

    model = before([step, encoding.OneHotEncoder()])
    result = sr.RobustnessScorer(threat=THREAT).evaluate(model, X, Y)
    assert result.robust_accuracy < result.accuracy
    assert not result.exact
    with pytest.raises(sr.UnsupportedModelError, match=r"at random|drops rows"):
        sr.RobustnessScorer(threat=THREAT, certify=True)(model, X, Y)


@pytest.mark.parametrize(
    "settings", [{"drop_last": True}, {"top_categories": 2}], ids=str
)
def test_swaps_reach_a_category_that_the_encoder_forgot(settings):
    encoding = pytest.importorskip("feature_engine.encoding")
    assert_as_by_brute_force(before([encoding.OneHotEncoder(**settings)]), X)


def test_no_swap_is_made_up_that_would_give_the_model_a_word_for_a_number():
    encoding = pytest.importorskip("feature_engine.encoding")
    rows = X.assign(job=CODES)
    pool = encoding.RareLabelEncoder(0, 2, variables=["job"], ignore_format=True)
    model = before([pool], rows)
    result = sr.RobustnessScorer(threat=THREAT).evaluate(model, rows, Y)
    assert {*result.X_adv.job} <= {*CODES}
    assert result.robust_accuracy < result.accuracy
    assert not result.exact


def test_in_a_column_transformer_before_trees_with_missing_values():
    ce = pytest.importorskip("category_encoders")
    pytest.importorskip("veritas")
    encode = make_column_transformer(
        (ce.WOEEncoder(), ["income", "job"]), remainder="passthrough"
    )
    model = before(
        [encode], GAPPED, DecisionTreeClassifier(max_depth=5, random_state=0)
    )
    assert_as_by_brute_force(model, GAPPED, np.linspace(-1, 1, 11))


def test_no_library_is_imported_for_a_model_that_is_not_its_own():
    pytest.importorskip("veritas")
    others = "catboost category_encoders feature_engine imblearn lightgbm xgboost"
    code = f"""
import sys, skpca_robust as sr
from sklearn import datasets, ensemble, linear_model
X, y = datasets.load_iris(return_X_y=True)
for model in (linear_model.RidgeClassifier(), ensemble.BaggingClassifier()):
    sr.RobustnessScorer(bounds=None, certify=True)(model.fit(X, y), X, y)
print(*{{*{others.split()}}} & {{*sys.modules}})
"""
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (run.stdout.strip(), run.returncode) == ("", 0), run.stderr
