"""What skl2onnx would get wrong never goes to it, such as the lines between knots."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_classification
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import SVC
from torch import nn

import skpca_robust as sr

onnxruntime = pytest.importorskip("onnxruntime")
X, y = make_classification(200, 4, flip_y=0.3, random_state=0)


def calibrated(model):
    return CalibratedClassifierCV(model, method="isotonic", cv=2, ensemble=False).fit(
        X, y
    )


@pytest.mark.parametrize(
    "inner",
    [
        sr.RobustMLPClassifier(
            module=nn.Sequential(nn.Linear(4, 3), nn.ReLU(), nn.Linear(3, 2)),
            max_epochs=2,
        ),
        GaussianNB(),
    ],
)
def test_an_export_from_one_row_serves_a_batch(inner):
    model = calibrated(inner)
    session = onnxruntime.InferenceSession(sr.to_onnx(model, X[:1]).SerializeToString())
    new = np.random.default_rng(0).normal(size=(50, 4))
    assert_allclose(
        session.run(None, {"X": new})[1], model.predict_proba(new), atol=1e-3
    )


def test_scores_that_are_not_read_are_refused():
    with pytest.raises(sr.UnsupportedModelError, match="scores are not read"):
        sr.to_onnx(calibrated(SVC()), X[:1])


@pytest.mark.parametrize("n_classes", [2, 3])
def test_svms_against_the_rest_are_refused_whatever_the_rows(n_classes):
    model = OneVsRestClassifier(SVC()).fit(X, np.arange(len(X)) % n_classes)
    with pytest.raises(ValueError, match="misreads the scores"):
        sr.to_onnx(model, X[:1])


def test_a_tie_that_skl2onnx_would_break_otherwise_is_refused():
    model = SVC(break_ties=True).fit(X, np.arange(len(X)) % 3)
    with pytest.raises(ValueError, match="break_ties=True"):
        sr.to_onnx(model, X[:1])
