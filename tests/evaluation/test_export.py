"""Exported pipelines, in torch and in onnxruntime."""

import pickletools
import zipfile

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_wine
from sklearn.decomposition import IncrementalPCA
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from torch import nn

import skpca_robust as sr

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, Y = load_wine(return_X_y=True, as_frame=True)
ROWS = torch.tensor(X.to_numpy(), dtype=torch.float32)


def ours(**params):
    return sr.RobustMLPClassifier(
        (8, 8), learning_rate=0.05, max_epochs=10, random_state=0, **params
    )


HEADS = {
    "linear": LogisticRegression(),
    "tanh": MLPClassifier((8,), "tanh", solver="lbfgs", max_iter=20, random_state=0),
    "bottleneck": ours(bottleneck=3),
    "softmax": lambda n: ours(module=nn.Sequential(nn.Linear(5, n), nn.Softmax(dim=1))),
    "one logit": lambda n: ours(module=nn.Linear(5, 1 if n == 2 else n)),
}


def fitted(name, n_classes=3):
    head = HEADS[name](n_classes) if callable(HEADS[name]) else HEADS[name]
    scale = make_column_transformer(("drop", ["ash"]), remainder=StandardScaler())
    labels = np.array(["x", "b", "m"])[Y % n_classes]
    return sr.make_pipeline(
        SimpleImputer().set_output(transform="pandas"), scale, sr.PCAProjector(5), head
    ).fit(X, labels)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("name", HEADS)
def test_the_module_gives_the_pipelines_probabilities(name, n_classes):
    model = fitted(name, n_classes)
    state = torch.get_rng_state()
    module = sr.to_torch(model)
    assert torch.equal(state, torch.get_rng_state())
    logits = module(ROWS).detach()
    assert_allclose(logits.softmax(dim=1), model.predict_proba(X), atol=1e-4)
    assert_array_equal(model.classes_[logits.argmax(dim=1)], model.predict(X))
    assert all(
        type(layer).__module__.startswith("torch.") and not layer.training
        for layer in module.modules()
    )


def test_a_saved_module_names_torch_alone(tmp_path):
    torch.save(sr.to_torch(fitted("bottleneck")), tmp_path / "module.pt")
    pickled = zipfile.ZipFile(tmp_path / "module.pt").read("module/data.pkl")
    needed = {
        argument.split()[0].split(".")[0]
        for code, argument, _ in pickletools.genops(pickled)
        if code.name == "GLOBAL"
    }
    assert "torch" in needed <= {"torch", "collections", "__builtin__"}


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
def test_onnxruntime_gives_predicts_classes(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model, path = fitted("bottleneck"), str(tmp_path / "model.onnx")
    torch.onnx.export(
        sr.to_torch(model),
        (ROWS[:2],),
        path,
        input_names=["X"],
        dynamic_shapes=({0: torch.export.Dim("n")},),
        dynamo=True,
    )
    (logits,) = onnxruntime.InferenceSession(path).run(None, {"X": ROWS.numpy()})
    assert_array_equal(model.classes_[logits.argmax(axis=1)], model.predict(X))


def test_a_bare_module_is_scored_like_its_pipeline_and_left_as_it_was():
    model = fitted("linear")
    module = nn.Sequential(sr.to_torch(model), nn.Dropout(0.5)).train()
    scorer = sr.RobustnessScorer(eps=0.3, bounds=(0, None), feature_scale=X.std())
    labels = np.array(["x", "b", "m"])[Y]
    result = scorer.evaluate(module, X, np.searchsorted(model.classes_, labels))
    assert_array_equal(result.robust, scorer.evaluate(model, X, labels).robust)
    assert 0 < result.robust_accuracy < result.accuracy
    assert module.training
    assert all(parameter.grad is None for parameter in module.parameters())


class SoftmaxInside(nn.Linear):
    def forward(self, X):
        return super().forward(X).sin().softmax(dim=1)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([FunctionTransformer(np.log1p), ours()], "functiontransformer.*not affine"),
        ([SimpleImputer(missing_values=-1), ours()], "simpleimputer.*not affine"),
        ([OneHotEncoder(handle_unknown="ignore"), ours()], "onehotencoder"),
        ([StandardScaler(), ours(module=SoftmaxInside(13, 3))], "SoftmaxInside"),
    ],
)
def test_what_stock_layers_cannot_do_is_refused_by_name(steps, message):
    with pytest.raises(ValueError, match=message):
        sr.to_torch(sr.make_pipeline(*steps).fit(pd.DataFrame(X), Y))


@pytest.mark.parametrize("seed", range(5))
def test_a_whitened_component_with_no_variance_is_refused(seed):
    rng = np.random.default_rng(seed)
    rows = np.c_[rng.normal(size=30), np.eye(3)[np.arange(30) % 3]]
    model = sr.make_pipeline(IncrementalPCA(whiten=True), LogisticRegression())
    model.fit(rows, rows[:, 0] > 0)
    with pytest.raises(ValueError, match="whitened component"):
        sr.to_torch(model, rows)


def test_a_step_that_overwrites_floats_alone_is_refused():
    rows = X.to_numpy().round().astype(int)
    union = make_union(StandardScaler(copy=False), "passthrough")
    model = sr.make_pipeline(union, LogisticRegression()).fit(rows, Y)
    with pytest.raises(ValueError, match="works in place"):
        sr.to_torch(model, rows)


def test_what_only_seems_linear_near_one_row_is_refused():
    rows = 1e9 + np.arange(8.0)[:, None]
    model = SVC().fit(rows, rows[:, 0] < 1e9 + 5)
    with pytest.raises(sr.UnsupportedModelError, match="has no layers"):
        sr.to_torch(model, rows)
    rows = np.random.default_rng(0).normal(size=(40, 2))
    with pytest.raises(sr.UnsupportedModelError):
        sr.to_torch(SVC().fit(rows, rows[:, 0] > 0))
    curved = sr.make_pipeline(FunctionTransformer(np.sin), LogisticRegression())
    with pytest.raises(sr.UnsupportedModelError, match="Pass some rows"):
        sr.to_torch(curved.fit(rows, rows[:, 0] > 0))


def test_a_sparse_column_of_booleans():
    values = np.random.default_rng(0).normal(size=24)
    rows = pd.DataFrame({"x": values, "b": pd.arrays.SparseArray(values > 1)})
    model = sr.make_pipeline(StandardScaler(), LogisticRegression()).fit(
        rows, values > 0
    )
    logits = sr.to_torch(model, rows)(torch.tensor(rows.to_numpy("f")))
    assert (logits.argmax(dim=1).numpy() == model.predict(rows)).all()
