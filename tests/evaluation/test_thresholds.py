"""Thresholds and calibration, inside a pipeline and around it, against a fine grid."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

import skpca_robust as sr
from tests.trees.brute_force import TREES, table, withstands

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
X, CODES = table(0)
X, Y = X.assign(job=X.job.astype(str)), np.array(["good", "bad"])[CODES]
THREAT = sr.Threat(eps=0.75, bounds=None, mutable=["b", "job"], categorical=["job"])
HEADS = {
    "linear": LogisticRegression,
    "network": lambda: MLPClassifier(6, solver="lbfgs", max_iter=40, random_state=0),
    **{name: TREES[name] for name in ("forest", "histograms", "lightgbm", "xgboost")},
}
RULES = {
    "fixed": lambda model: FixedThresholdClassifier(model, threshold=0.75),
    "first class": lambda model: FixedThresholdClassifier(
        model, threshold=0.625, pos_label=min(model.labels)
    ),
    "tuned": lambda model: TunedThresholdClassifierCV(model, scoring="f1_macro", cv=2),
    "sigmoid": lambda model: CalibratedClassifierCV(model, cv=2, ensemble=False),
    "both": lambda model: FixedThresholdClassifier(
        CalibratedClassifierCV(model, method="isotonic", cv=2, ensemble=False),
        threshold=0.3,
    ),
}


def prepared(head):
    prepare = make_column_transformer(
        (OneHotEncoder(), ["job"]), remainder=StandardScaler()
    )
    return make_pipeline(prepare, head)


def scored(model, y=Y, **settings):
    result = sr.RobustnessScorer(threat=THREAT, **settings).evaluate(
        model, X[:60], y[:60]
    )
    truth = withstands(
        model, X[:60], y[:60], {"b": np.linspace(-0.75, 0.75, 25)}, set(X.job)
    )
    assert_array_equal(result.robust, truth)
    assert 0 < result.robust_accuracy < result.accuracy
    return result


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("head", HEADS)
def test_a_shifted_margin_is_proved(head, rule):
    y, is_around = CODES if head == "xgboost" else Y, len(rule + head) % 2
    inner = prepared(HEADS[head]()) if is_around else HEADS[head]()
    inner.labels = y
    model = RULES[rule](inner) if is_around else prepared(RULES[rule](inner))
    assert scored(model.fit(X, y), y, certify=True).exact


@pytest.mark.parametrize("threshold", [0.0, 1.5])
@pytest.mark.parametrize("head", HEADS)
def test_a_rule_that_always_gives_one_class_is_proved(head, threshold):
    model = FixedThresholdClassifier(prepared(HEADS[head]()), threshold=threshold)
    scorer = sr.RobustnessScorer(threat=THREAT, certify=True)
    uneven = CODES * (np.arange(len(X)) % 3 > 0)
    with pytest.warns(UserWarning, match="predicts one class"):
        result = scorer.evaluate(model.fit(X, uneven), X[:30], uneven[:30])
    assert_array_equal(result.certified, uneven[:30] == (threshold == 0))


def test_a_threshold_on_a_decision_function_of_a_frozen_model():
    inner = FrozenEstimator(prepared(LinearSVC()).fit(X, Y))
    assert scored(FixedThresholdClassifier(inner, threshold=-0.3).fit(X, Y)).exact
    assert scored(CalibratedClassifierCV(inner, method="temperature").fit(X, Y)).exact


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (
            CalibratedClassifierCV(prepared(LogisticRegression()), cv=2),
            "ensemble=False",
        ),
        (
            FixedThresholdClassifier(
                prepared(SGDClassifier("modified_huber", alpha=0.1, random_state=0)),
                threshold=0.6,
            ),
            "not a known function",
        ),
    ],
)
def test_any_other_rule_is_searched(model, cause):
    assert "at most" in repr(scored(model.fit(X, Y)))
    with pytest.raises(ValueError, match=cause):
        scored(model, certify=True)


@pytest.mark.parametrize("activation", [torch.nn.ReLU, torch.nn.Tanh])
def test_a_threshold_is_exported(activation):
    torch.manual_seed(0)
    module = torch.nn.Sequential(
        torch.nn.Linear(3, 4), activation(), torch.nn.Linear(4, 2)
    )
    rows = X[[*"abc"]].to_numpy() / 10
    inner = sr.RobustMLPClassifier(module=module, learning_rate=0.05, random_state=0)
    model = FixedThresholdClassifier(inner, threshold=0.7).fit(rows, CODES)
    assert (model.predict(rows) != model.estimator_.predict(rows)).any()
    scores = sr.to_torch(model)(torch.tensor(rows).float())
    assert_array_equal(scores.argmax(dim=1), model.predict(rows))


@pytest.mark.parametrize("attack", ["auto", "search"])
def test_calibration_that_fits_its_model_on_codes(attack):
    model = CalibratedClassifierCV(
        prepared(TREES["forest"]()), method="temperature", cv=2, ensemble=False
    ).fit(X, Y)
    threat = sr.Threat(eps=1, bounds=None, mutable=["b"], integer=["b"])
    result = sr.RobustnessScorer(threat=threat, attack=attack).evaluate(model, X, Y)
    assert_array_equal(result.robust, withstands(model, X, Y, {"b": [-1, 0, 1]}))


def test_tuning_on_predictions_points_to_a_search():
    tuned = TunedThresholdClassifierCV(
        prepared(LogisticRegression()), scoring=sr.RobustnessScorer(threat=THREAT)
    )
    with pytest.raises(AttributeError, match=r"GridSearchCV\(FixedThreshold"):
        tuned.fit(X, Y)
