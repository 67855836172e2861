"""Thresholds and calibration on probabilities that are not quite a logistic function."""

from itertools import product

import numpy as np
import pytest
import torch
from sklearn.calibration import CalibratedClassifierCV
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.naive_bayes import ComplementNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from skorch import NeuralNetClassifier
from torch import nn

import skpca_robust as sr


def certified(model, X, threat):
    scorer = sr.RobustnessScorer(threat=threat, certify=True)
    return scorer.evaluate(model, X, model.predict(X)).certified


@pytest.mark.parametrize("kind", [MultinomialNB, ComplementNB])
@pytest.mark.parametrize("gap", [3e-14, 1e-13, 9e-13, 5e-12])
def test_naive_bayes_rounds_as_its_joint_likelihood_does(kind, gap):
    bayes = kind().fit([[520, 480], [480, 520]], [0, 1])
    model = FixedThresholdClassifier(FrozenEstimator(bayes), threshold=1 - gap)
    model.fit([[1, 1], [1, 1]], [0, 1])
    counts = np.c_[np.full(700, 700.0), np.arange(700.0, 1400)]
    threat = sr.Threat("linf", 1, bounds=(0, None), integer=[0, 1])
    labels = model.predict(counts)
    moves = product([-1, 0, 1], repeat=2)
    is_robust = np.all([model.predict(counts + m) == labels for m in moves], axis=0)
    proved = certified(model, counts, threat)
    assert not is_robust.all()
    assert not (proved & ~is_robust).any()
    # Where the rounding is a fraction of the gap, few rows are lost to it.
    assert gap < 1e-12 or proved.mean() > 0.8


def test_an_isotonic_plateau_that_starts_with_an_overshoot():
    xgboost = pytest.importorskip("xgboost")
    pytest.importorskip("veritas")
    X, y = np.repeat([[0.1], [0.3], [0.5], [0.7]], 40, axis=0), np.zeros(160, int)
    y[40:52] = y[80:108] = y[120:] = 1
    trees = xgboost.XGBClassifier(n_estimators=5, n_jobs=1).fit(X, y)
    rows, threat = np.array([[0.1], [0.7]]), sr.Threat("linf", 0.21)
    # Search the heights of the first plateau for one that interpolation overshoots.
    for n_low, n_all in product(range(1, 12), range(24, 41)):
        low = np.arange(n_all) < n_low
        labels = np.r_[low, [0, 1] * 2, 1, 1]
        held_out = np.r_[[0.1] * n_all, 0.3, 0.3, 0.5, 0.5, 0.7, 0.7][:, None]
        model = CalibratedClassifierCV(FrozenEstimator(trees), method="isotonic", cv=2)
        if model.fit(held_out, labels).predict([[0.3]]) == 1:
            break
    assert model.predict([[0.1], [0.3], [0.5], [0.7]]).tolist() == [0, 1, 0, 1]
    assert not certified(model, rows[:1], threat).any()


@pytest.mark.parametrize("squash", [nn.Softmax(1), nn.Sigmoid()])
def test_rows_at_a_tie_do_not_vouch_for_a_second_squash(squash):
    layer = nn.Linear(2, 2).double()
    with torch.no_grad():
        layer.weight[:], layer.bias[:] = torch.tensor([[0.0, 0], [3, -3]]), 0
    net = NeuralNetClassifier(
        nn.Sequential(layer, squash), criterion=nn.CrossEntropyLoss, classes=[0, 1]
    ).initialize()
    model = FixedThresholdClassifier(FrozenEstimator(net), threshold=0.6)
    X = np.r_[np.full((200, 2), 0.5), [[0.9, 0.1]]]
    with pytest.raises(ValueError, match="not a known function of the scores"):
        certified(model.fit(X[-2:], [0, 1]), X, sr.Threat("linf", 0.01))


def test_an_export_is_refused_where_rounding_decides_the_threshold():
    X = 10 * np.random.default_rng(0).normal(size=(1000, 3)).astype("f")
    model = FixedThresholdClassifier(LogisticRegression(), threshold=1.0)
    with pytest.raises(ValueError, match="threshold within rounding of 0 or 1"):
        sr.to_torch(model.fit(X, X.sum(axis=1) > 0), X)


def test_a_distant_class_excuses_no_disagreement_between_the_others():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=900)
    seconds = 150 * rng.normal(size=900) + 300 * (y == 1)
    X = np.c_[seconds, rng.normal(size=900) + 100 * (y == 2)]
    model = make_pipeline(StandardScaler(), LinearDiscriminantAnalysis())
    logits = sr.to_torch(model.fit(X, y), X)(torch.tensor(X).float())
    assert logits.argmax(dim=1).tolist() == model.predict(X).tolist()
    X[:, 0] += 1.7e9
    with pytest.raises(ValueError, match="such as a timestamp"):
        sr.to_torch(model.fit(X, y), X)
