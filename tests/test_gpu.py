"""Training, attacks and proofs with `device="cuda"`, held to the same on the CPU."""

import pickle
from copy import deepcopy

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from skorch import NeuralNetClassifier
from torch import nn

import skpca_robust as sr
from tests.gpu import gpu
from tests.tables import applicants, brute_force

QUICK = {"max_epochs": 3, "learning_rate": 0.02, "alpha": 0, "random_state": 0}
WEAK = sr.MarginAttack(steps=3, restarts=1)


@pytest.fixture(autouse=True)
def _gpu():
    with gpu():
        yield


@pytest.fixture
def precision():
    """Yield torch's settings for products and convolutions, and put them back."""
    settings = torch.backends.cuda.matmul, torch.backends.cudnn.conv
    before = [each.fp32_precision for each in settings]
    yield settings
    for each, value in zip(settings, before, strict=True):
        each.fp32_precision = value


def dense():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(64, 8), nn.ReLU(), nn.Linear(8, 10))


def convolutional():
    torch.manual_seed(0)
    layers = nn.Conv2d(1, 8, 4, stride=2), nn.ReLU(), nn.Flatten(), nn.Linear(72, 10)
    return nn.Sequential(nn.Unflatten(1, (1, 8, 8)), *layers)


def on_both(model, X, y, *threat, **settings):
    return (
        sr.RobustnessScorer(*threat, device=device, **settings).evaluate(model, X, y)
        for device in ("cuda", "cpu")
    )


def test_the_device_keeps_its_memory_apart():
    there, here = torch.ones(2, device="cuda"), torch.ones(2)
    for sent in (there * 2, here.to(there), pickle.loads(pickle.dumps(there))):
        with pytest.raises(RuntimeError, match="cuda:0"):
            sent + here
        with pytest.raises(TypeError, match="numpy"):
            np.asarray(sent)
        assert (sent.cpu() + here).numpy().min() >= 2


@pytest.mark.parametrize(
    "settings",
    [
        {"norm": "l1", "eps": 0.5, "attack": "pgd"},
        {"norm": "l2", "eps": 0.2, "attack": "fast", "proof_penalty": 1},
        {"eps": 0.02, "attack": "fast", "module": convolutional, "max_epochs": 8},
    ],
)
def test_a_fit_learns_and_comes_back_to_the_cpu(digits, settings):
    X, X_test, y, y_test = digits
    mlp = sr.RobustMLPClassifier(adversarial=True, device="cuda", **QUICK | settings)
    model = sr.make_pipeline(sr.PCAProjector(16, reconstruct=True), mlp).fit(X, y)
    assert model.score(X_test, y_test) > 0.6
    if "module" in settings:
        assert all(weight.is_cpu for weight in mlp.module_.parameters())
    else:
        assert all(isinstance(weight, np.ndarray) for weight in mlp.coefs_)
        assert_array_equal(clone(model).fit(X, y)[-1].coefs_[0], mlp.coefs_[0])


@pytest.mark.parametrize(("norm", "eps"), [("l1", 1.5), ("l2", 0.5), ("linf", 0.1)])
def test_attacks_and_proofs_agree_with_the_cpu(digits, deep_model, norm, eps):
    X, y = digits[1][:12], digits[3][:12]
    there, here = on_both(deep_model, X, y, norm, eps, attack=WEAK, certify=5)
    assert 0 < here.certified.sum() < len(X)
    assert abs(there.certified.sum() - here.certified.sum()) <= 1
    assert not (there.certified & ~here.robust).any()
    assert_array_equal(deep_model.predict(there.X_adv) == y, there.robust)


@pytest.mark.parametrize(
    "head",
    [
        LogisticRegression(),
        DecisionTreeClassifier(max_depth=4, random_state=0),
        sr.RobustMLPClassifier((8,), device="cuda", **QUICK | {"max_epochs": 20}),
    ],
    ids=["linear", "tree", "network"],
)
def test_a_table_against_brute_force(head):
    X, y = applicants()
    numbers = sr.make_pipeline(
        SimpleImputer(), FunctionTransformer(np.log1p), StandardScaler()
    )
    prepare = make_column_transformer(
        (numbers, ["income", "loans"]), (OneHotEncoder(), ["home"])
    )
    model = sr.make_pipeline(prepare, clone(head)).fit(X, y)
    names = ["income", "loans"]
    threat = sr.Threat(
        "l2",
        1.5,
        mutable=[*names, "home"],
        integer=names,
        categorical=["home"],
        feature_scale={"income": 2},
        bounds=(0, None),
    )
    X, y = X[:30], y[:30]
    survives = brute_force(model, X, y, threat, {"home": X.home.cat.categories})
    scorer = sr.RobustnessScorer(threat=threat, certify=5, device="cuda")
    result = scorer.evaluate(model, X, y)
    assert_array_equal(result.robust, survives)
    assert 0 < result.certified.sum() == (result.certified & survives).sum()


def test_a_range_agrees_with_the_cpu(digits):
    X, y = digits[0], digits[2] < 5
    model, threat = (
        sr.RobustMLPClassifier((8,), **QUICK).fit(X, y),
        sr.Threat("l2", 0.2),
    )
    there, here = (
        sr.score_range(model, X[:3], threat=threat, certify=5, device=device)
        for device in ("cuda", "cpu")
    )
    for name in ("proved_low", "low", "high", "proved_high"):
        assert_allclose(getattr(there, name), getattr(here, name), atol=0.01)


def test_the_rounding_of_a_gpu_does_not_reach_a_modules_own_answers(digits):
    class Coarse(nn.Sequential):
        def forward(self, rows):
            rows = rows.bfloat16().float() if self[1].weight.is_cuda else rows
            return super().forward(rows)

    X, module = digits[1][:6] * 0.9, Coarse(*convolutional())
    y = module(torch.tensor(X).float()).argmax(dim=1).numpy()
    there, here = on_both(module, X, y, "l2", 0.01, attack=WEAK, certify=5)
    assert here.certified.any()
    assert_array_equal(there.certified, here.certified)


@pytest.mark.parametrize("is_bare", [True, False])
@pytest.mark.parametrize("network", [dense, convolutional])
def test_a_module_that_may_round_to_tf32_is_not_proved(
    digits, precision, network, is_bare
):
    X = digits[1][:4].astype("f")
    net = NeuralNetClassifier(network(), criterion=nn.CrossEntropyLoss, device="cuda")
    y = net.set_params(classes=np.arange(10)).initialize().predict(X)
    model = net.module_ if is_bare else net
    proof = sr.RobustnessScorer("l2", 1e-3, certify=5)
    products, convolutions = precision
    assert convolutions.fp32_precision == "tf32"
    if network is dense:
        assert proof(model, X, y) == 1
        products.fp32_precision = "tf32"
    with pytest.raises(sr.UnsupportedModelError, match="TF32"):
        proof(model, X, y)
    assert sr.RobustnessScorer("l2", 1e-3)(model, X, y) == 1
    assert proof(deepcopy(net.module_).cpu(), X, y) == 1
    products.fp32_precision = convolutions.fp32_precision = "ieee"
    assert proof(model, X, y) == 1
