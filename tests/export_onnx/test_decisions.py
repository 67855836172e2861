"""Thresholds and calibration in onnxruntime, on the very rows that they were set on."""

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, make_scorer
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from skorch import NeuralNetBinaryClassifier

import skpca_robust as sr

from .serving import assert_agrees, network, serve
from .test_trees import MODELS, UNITS, X, Y, around_splits

ROWS = np.vstack([X, around_splits(n_rows=500)])
INNER = {
    "linear": make_pipeline(StandardScaler(), LogisticRegression()),
    "no probabilities": make_pipeline(StandardScaler(), LinearSVC()),
} | {
    name: MODELS[name] for name in ("forest", "histograms", "xgboost") if name in MODELS
}


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("method", ["sigmoid", "isotonic", "temperature"])
@pytest.mark.parametrize("name", INNER)
def test_calibration_with_folds(name, method, n_classes):
    model = CalibratedClassifierCV(INNER[name], method=method, cv=2).fit(
        X, Y % n_classes
    )
    assert_agrees(
        sr.to_onnx(model, X[:3]), model, ROWS, 1e-6 if name == "xgboost" else 1e-9
    )


@pytest.mark.parametrize("name", INNER)
def test_a_plateau_at_a_half_is_a_tie_up_to_its_ends(name):
    frozen = FrozenEstimator(clone(INNER[name]).fit(X, Y % 2))
    # Each row comes with both labels, but for the most and the least likely.
    order = getattr(
        frozen, "decision_function", lambda X: frozen.predict_proba(X)[:, 1]
    )(X).argsort()
    rows = X[np.r_[order[0], order[60:180], order[60:180], order[-1]]]
    model = CalibratedClassifierCV(frozen, method="isotonic", cv=2)
    model.fit(rows, np.repeat([0, 1], 121))
    assert (model.predict_proba(X) == 0.5).mean() > 0.4
    assert_agrees(sr.to_onnx(model, X[:1]), model, X, 1e-6)


@pytest.mark.parametrize("positive", [0, 1])
@pytest.mark.parametrize("name", INNER)
def test_a_threshold_that_is_a_rows_own_score(name, positive):
    inner = clone(INNER[name]).fit(X, Y % 2)
    if hasattr(inner, "predict_proba"):
        scores = inner.predict_proba(X)[:, positive]
    else:
        scores = inner.decision_function(X) * (2 * positive - 1)
    for cut in np.sort(scores)[[40, 130, 200]]:
        model = FixedThresholdClassifier(
            FrozenEstimator(inner), threshold=float(cut), pos_label=positive
        ).fit(X, Y % 2)
        assert_agrees(sr.to_onnx(model, X[:1]), model, X, 2e-7)


def test_a_tuned_threshold_on_the_first_class_of_a_calibrated_forest():
    forest = RandomForestClassifier(3, random_state=0)
    scoring, y = make_scorer(f1_score, pos_label="bad"), np.where(Y % 2, "good", "bad")
    model = TunedThresholdClassifierCV(
        CalibratedClassifierCV(forest), scoring=scoring, cv=2, thresholds=9
    )
    assert_agrees(sr.to_onnx(model.fit(X, y), X), model, ROWS)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_calibration_of_bagged_scores(n_classes):
    model = CalibratedClassifierCV(MODELS["bagged histograms"], cv=2)
    assert_agrees(sr.to_onnx(model.fit(X, Y % n_classes), X[:1]), model, ROWS)


def test_a_networks_score_is_the_difference_of_two_logits():
    inner = FrozenEstimator(network(max_epochs=2).fit(X / UNITS, Y % 2))
    cut = np.mean(inner.decision_function(X / UNITS))
    for model in (
        CalibratedClassifierCV(inner),
        FixedThresholdClassifier(
            inner, threshold=cut, response_method="decision_function"
        ),
    ):
        model.fit(X / UNITS, Y % 2)
        assert_agrees(sr.to_onnx(model, X[:1] / UNITS), model, X / UNITS)


def test_a_threshold_on_a_classifier_of_skl2onnx():
    model = FixedThresholdClassifier(GaussianNB(), threshold=0.4).fit(X / UNITS, Y % 2)
    assert_agrees(sr.to_onnx(model, X / UNITS), model, X / UNITS, 1e-5)


@pytest.mark.parametrize("threshold", [0.3, 0.5, 0.8])
def test_a_skorch_nets_own_threshold_leaves_its_probabilities(threshold):
    torch.manual_seed(0)
    rows, module = np.float32(X / UNITS), torch.nn.Linear(3, 1)
    net = NeuralNetBinaryClassifier(
        module, threshold=threshold, max_epochs=0, train_split=None
    )
    exported = sr.to_onnx(net.fit(rows, np.float32(Y % 2)), rows[:1])
    assert len(set(serve(exported, rows)[0])) == 2
    assert_agrees(exported, net, rows, 1e-6)
