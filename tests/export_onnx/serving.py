"""Run an export as the manual says, with no help from the package."""

import numpy as np
import onnx
from onnxruntime import InferenceSession

from skpca_robust import RobustMLPClassifier

DTYPES = {"tensor(string)": object, "tensor(double)": "d", "tensor(float)": "f"}


def serve(exported, X):
    onnx.checker.check_model(exported, full_check=True)
    session = InferenceSession(exported.SerializeToString())
    feed = {
        i.name: np.asarray(X[[i.name]] if hasattr(X, "columns") else X, DTYPES[i.type])
        for i in session.get_inputs()
    }
    return session.run(None, feed)


def assert_agrees(exported, model, X, tolerance=1e-12):
    label, *rest = serve(exported, X)
    np.testing.assert_array_equal(label, np.ravel(model.predict(X)))
    for got in rest:
        is_score = exported.graph.output[1].name == "scores"
        expected = model.decision_function(X) if is_score else model.predict_proba(X)
        np.testing.assert_allclose(got, expected, rtol=0, atol=tolerance)


def assert_transforms(exported, step, X, tolerance=1e-12):
    (got,), expected = serve(exported, X), step.transform(X)
    expected = expected.toarray() if hasattr(expected, "toarray") else expected
    expected = np.asarray(expected, float)
    allowed = tolerance * np.nanmax(abs(expected), axis=0)
    assert got.shape == expected.shape
    assert np.isclose(got, expected, rtol=0, atol=allowed, equal_nan=True).all()


def network(**settings):
    defaults = {"learning_rate": 0.05, "max_epochs": 8, "random_state": 0}
    return RobustMLPClassifier(**{"hidden_layer_sizes": 8} | defaults | settings)
