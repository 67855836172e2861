"""Exports agree with `predict` on gaps and on ties, and hold nobody's values."""

import io

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import StandardScaler

import skpca_robust as sr

RNG = np.random.default_rng(0)
FULL = RNG.normal([0, 1e4, 5], [1, 100, 1], (200, 3))
Y = FULL[:, 0] + FULL[:, 2] > 5
X = np.where(RNG.random(FULL.shape) < [0, 0.3, 0.3], np.nan, FULL)


def logits(module, rows):
    return module(torch.tensor(rows, dtype=torch.float32)).detach()


def onnx_labels(model, X, rows):
    runtime = pytest.importorskip("onnxruntime")
    session = runtime.InferenceSession(sr.to_onnx(model, X).SerializeToString())
    return session.run(["label"], {"X": rows})[0]


@pytest.mark.parametrize("has_rows", [False, True])
@pytest.mark.parametrize(
    "steps",
    [
        [SimpleImputer()],
        [StandardScaler(), SimpleImputer(strategy="median", add_indicator=True)],
        [make_union(SimpleImputer(), SimpleImputer(strategy="constant"))],
        [make_column_transformer((SimpleImputer(), [2]), ("passthrough", [0]))],
        [make_column_transformer(("passthrough", [0]))],
    ],
    ids=["mean", "indicator", "two fills", "branch", "dropped"],
)
def test_a_module_fills_missing_values_as_the_pipeline_does(steps, has_rows):
    model = make_pipeline(*steps, StandardScaler(), LogisticRegression()).fit(X, Y)
    torch.save(sr.to_torch(model, X if has_rows else None), saved := io.BytesIO())
    assert b"skpca_robust" not in saved.getvalue()
    module = torch.load(io.BytesIO(saved.getvalue()), weights_only=False)
    assert_allclose(logits(module, X).softmax(dim=1), model.predict_proba(X), atol=1e-4)


def test_a_missing_value_that_the_pipeline_refuses_gives_nan():
    prepare = make_column_transformer((SimpleImputer(), [2]), ("passthrough", [0]))
    module = sr.to_torch(make_pipeline(prepare, LogisticRegression()).fit(X, Y))
    assert logits(module, [[np.nan, 0, 0]]).isnan().all()


def test_an_imputer_that_no_layer_can_stand_for_is_refused():
    with pytest.raises(ValueError, match="KNNImputer"):
        sr.to_torch(make_pipeline(KNNImputer(), LogisticRegression()).fit(X, Y))


@pytest.mark.parametrize("is_private", [False, True])
def test_a_module_holds_no_value_of_the_rows_that_checked_it(is_private):
    pytest.importorskip("dp_accounting")
    rows = RNG.normal(1e6, 100, (2001, 3)).astype("f").astype("d")
    pca = sr.DPPCA(standardize=True, bounds=(999_000, 1_001_000), epsilon=5)
    head = sr.DPMLPClassifier((), classes=[False, True], n_steps=10)
    model = make_pipeline(pca, head) if is_private else RidgeClassifier()
    model.fit(rows, rows[:, 0] > 1e6)
    first, second = (
        torch.cat([v.flatten() for v in sr.to_torch(model, part).state_dict().values()])
        for part in (rows[:51], rows[51:102])
    )
    assert (
        torch.equal(first, second)
        if is_private
        else not np.isin(rows[:51], first).any()
    )


@pytest.mark.parametrize(
    ("inner", "threshold"),
    [
        (RidgeClassifier(fit_intercept=False), 0),
        (LogisticRegression(fit_intercept=False), 0.5),
    ],
)
def test_a_row_on_the_threshold_gets_the_class_of_predict(inner, threshold):
    rows = RNG.normal(size=(100, 4))
    model = FixedThresholdClassifier(inner, threshold=threshold).fit(
        rows, rows[:, 0] > 0
    )
    assert model.predict(tie := 0 * rows[:1]).tolist() == [True]
    assert logits(sr.to_torch(model), tie).argmax(dim=1).tolist() == [1]
    assert onnx_labels(model, rows, tie).tolist() == [1]


@pytest.mark.parametrize("steps", [[], [StandardScaler()], [SimpleImputer()]], ids=str)
def test_trees_send_a_missing_value_where_predict_does(steps):
    pytest.importorskip("skl2onnx")
    rng = np.random.default_rng(0)
    rows = rng.random((200, 10))
    forest = RandomForestClassifier(3, max_depth=4, random_state=0)
    model = make_pipeline(*steps, forest).fit(rows, rows[:, 2] > 0.6)
    holed = np.where(rng.random(rows.shape) < 0.3, np.nan, rows)
    assert (model.predict(holed) != model.predict(rows)).any()
    assert_array_equal(onnx_labels(model, rows, holed), model.predict(holed))


def test_pixels_in_float32_are_proved_behind_a_reconstruction(digits):
    """Constant pixels leave dust in the components, which float32 takes for 0."""
    X, rows, y, labels = (part.astype("f") for part in digits)
    model = make_pipeline(sr.PCAProjector(12, reconstruct=True), RidgeClassifier()).fit(
        X, y
    )
    model[0].components_[:, 0] = 1e-33
    result = sr.RobustnessScorer("l2", 0.3, certify=True).evaluate(model, rows, labels)
    assert result.certified_accuracy > result.robust_accuracy - 0.02 > 0.3
