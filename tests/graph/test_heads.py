"""Classifiers and modules whose scores are easy to misread."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from skorch import NeuralNetClassifier
from torch import nn
from torch.nn.utils import prune

import skpca_robust as sr

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
X = np.random.default_rng(0).random((300, 2), np.float32)
Y = (X[:, 0] > X[:, 1]).astype(int)
LEAD = np.abs(X[:, 0] - X[:, 1])


def classes(module, rows):
    return module(torch.tensor(rows, dtype=torch.float32)).argmax(dim=1)


@pytest.mark.parametrize("has_rows", [False, True])
def test_a_column_far_from_zero_is_exported_accurately(has_rows):
    rows = np.c_[X, 2.0**30 + 128 * (np.arange(300) % 2)]
    model = make_pipeline(StandardScaler(), LogisticRegression(C=100)).fit(rows, Y)
    module = sr.to_torch(model, rows if has_rows else None)
    assert_array_equal(classes(module, rows), model.predict(rows))


def test_rows_that_float32_cannot_tell_apart_are_refused():
    rows = 2.0**30 + 10 * X.astype(float)
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(rows, Y)
    with pytest.raises(ValueError, match="centre it"):
        sr.to_torch(model, rows)


@pytest.mark.parametrize("has_rows", [False, True])
def test_votes_of_pairs_are_not_scores_of_classes(has_rows):
    rows, y = load_iris(return_X_y=True)
    model = SVC(kernel="linear", decision_function_shape="ovo").fit(rows, y)
    with pytest.raises(ValueError, match="SVC is not a classifier whose weights"):
        sr.to_torch(model, rows if has_rows else None)


def test_a_skorch_net_is_exported():
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(2, 2), nn.Softmax(dim=1))
    net = NeuralNetClassifier(module, lr=2, train_split=None, verbose=0).fit(X, Y)
    assert_array_equal(classes(sr.to_torch(net, X), X), net.predict(X))


class Ensemble(nn.Module):
    def forward(self, X):
        return (X.new_tensor([3.0, 9.0]) * (X[:, :1] - X[:, 1:])).sigmoid().mean(dim=1)


def test_a_single_probability_is_not_taken_for_a_logit():
    result = sr.RobustnessScorer(bounds=None).evaluate(Ensemble(), X, Y)
    assert_array_equal(result.robust, LEAD > 0.2)


def test_a_pruned_module_is_scored_and_trained():
    layer = nn.Linear(2, 2, bias=False)
    layer.weight.data = torch.tensor([[0.01, 1], [1, 0.01]])
    prune.l1_unstructured(layer, "weight", 2)
    result = sr.RobustnessScorer(bounds=None).evaluate(layer, X, Y)
    assert_array_equal(result.robust, LEAD > 0.2)
    assert (
        sr.RobustMLPClassifier(module=layer, max_epochs=1).fit(X, Y).score(X, Y) > 0.9
    )


@pytest.mark.parametrize(
    ("model", "y"), [(Ridge(), Y), (MLPClassifier(2, max_iter=1), X > 0.5)]
)
def test_what_is_not_a_classifier_with_one_label_is_refused(model, y):
    with pytest.raises(ValueError, match="not a classifier with one label"):
        sr.RobustnessScorer()(model.fit(X, y), X, Y)
