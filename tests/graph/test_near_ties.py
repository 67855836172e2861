"""Trying every move proves no row that another batch may round to another class."""

import numpy as np
import pytest
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import skpca_robust as sr

STEPS = sr.Threat("linf", 1, bounds=None, integer=[0])
SWAPS = sr.Threat("linf", 1, bounds=None, categorical=[0])


class RoundsByBatch(ClassifierMixin, BaseEstimator):
    """Its score falls just short of 0 at 0, but a row that comes alone is rounded up."""

    def fit(self, X, y):
        self.classes_ = np.arange(2)
        return self

    def decision_function(self, X):
        return np.asarray(X)[:, 0] ** 3 - 1e-7 + 2e-7 * (len(X) == 1)

    def predict(self, X):
        return (self.decision_function(X) > 0).astype(int)


def evaluate(model, X, threat, **settings):
    scorer = sr.RobustnessScorer(threat=threat, **settings)
    return scorer.evaluate(model, X, model.predict(X))


@pytest.mark.parametrize("edge", [0, 2])
def test_a_move_that_flips_when_it_comes_alone(edge):
    X = edge + np.array([[-1.0], [-1], [-2], [-2], [5]])
    model = RoundsByBatch().fit(X, None)
    if edge:
        model = FixedThresholdClassifier(FrozenEstimator(model), threshold=edge**3)
        model.fit(X, [0, 0, 0, 0, 1])
    assert model.predict([[edge], [edge]]).tolist() == [0, 0]
    assert model.predict([[edge]]) == 1
    result = evaluate(model, X, STEPS, attack="search", certify=True)
    assert result.certified.tolist() == [False, False, True, True, True]
    assert not evaluate(model, X, STEPS, attack="search").exact
    assert evaluate(model, X[2:], STEPS, attack="search").exact


def swapped_to(margin, dtype):
    """Return a linear model of one category, which gives the last one this margin."""
    X, y = np.array([[0.0], [1], [2]]), [1, 1, 0]
    model = make_pipeline(OneHotEncoder(dtype=dtype), LogisticRegression()).fit(X, y)
    model[-1].coef_ = np.array([[2, 1, margin]], dtype)
    model[-1].intercept_ = np.zeros(1, dtype)
    return model, X[:2]


@pytest.mark.parametrize(
    ("margin", "dtype", "is_proved"),
    [(1e-7, "f", False), (1e-3, "f", True), (1e-15, "d", False), (1e-7, "d", True)],
)
def test_swaps_alone(margin, dtype, is_proved):
    model, X = swapped_to(margin, dtype)
    assert evaluate(model, X, SWAPS).exact == is_proved
    result = evaluate(model, X, SWAPS, certify=True)
    assert result.robust.all()
    assert result.certified.tolist() == [is_proved] * 2
    guard = sr.GuardedClassifier(FrozenEstimator(model), threat=SWAPS).fit(X, [1, 0])
    assert guard.check(X).proved.tolist() == [is_proved] * 2


def test_a_bare_module():
    module = torch.nn.Linear(1, 2)
    module.weight.data, module.bias.data = torch.eye(2)[:, 1:], torch.tensor([1e-7, 0])
    scorer = sr.RobustnessScorer(threat=STEPS, attack="search")
    near, far = (scorer.evaluate(module, np.array([[x]]), [0]) for x in (-1.0, -2.0))
    assert (near.score, near.exact, far.exact) == (1, False, True)


@pytest.mark.parametrize("model", [KNeighborsClassifier(2), DecisionTreeClassifier()])
def test_tied_votes_stay_tied(model):
    X = np.array([[0.0], [0], [9], [9]])
    assert (model.fit(X, [0, 1, 1, 1]).predict_proba(X[:1]) == 0.5).all()
    result = evaluate(model, X, STEPS, attack="search", certify=True)
    assert result.certified.all()
