"""The default attack where the gradient at a row says little about its ball."""

import copy
import os
import warnings
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier
from torch import nn

from skpca_robust import MarginAttack, RobustnessScorer, Threat, robust_radius
from skpca_robust.attacks import _roaming
from skpca_robust.graph._heads import DenseHead, ModuleHead

THREATS = [("l1", 4.0), ("l2", 0.7), ("linf", 0.06)]


def classifier(layers, activation="relu"):
    width, n_classes = len(layers[0][0]), len(layers[-1][1])
    model = MLPClassifier([len(bias) for _, bias in layers[:-1]], activation)
    classes = np.arange(n_classes)
    model.partial_fit(np.eye(n_classes, width), classes, classes=classes)
    model.coefs_, model.intercepts_ = map(list, zip(*layers, strict=True))
    return model


def from_torch(module):
    return classifier([(k.weight.numpy().T, k.bias.numpy()) for k in module[::2]])


@cache
def wide_digits():
    X, y = load_digits(return_X_y=True)
    return np.kron(X.reshape(-1, 8, 8) / 16, np.ones((2, 2))).reshape(-1, 256), y


@pytest.fixture(scope="module")
def rows():
    return tuple(part[:120] for part in wide_digits())


@pytest.fixture(scope="module")
def flat():
    """Outputs that are fitted to 0 and 1 are flat around each row."""
    X, y = (torch.tensor(part) for part in wide_digits())
    with torch.random.fork_rng():
        torch.manual_seed(0)
        layers = [nn.Linear(*size) for size in pairwise([256, 64, 64, 64, 64, 10])]
        module = nn.Sequential(*[part for k in layers for part in (k, nn.ReLU())][:-1])
        adam = torch.optim.Adam(module.parameters(), 5e-3)
        for batch in torch.randint(len(y), (1500, 64)):
            adam.zero_grad()
            (
                module(X[batch].float()) - torch.eye(10)[y[batch]]
            ).square().mean().backward()
            adam.step()
    return module.requires_grad_(False)


def plain_pgd(module, X, y, eps):
    """Return the rows that withstand 30 signed steps toward each class."""
    X, y = torch.tensor(X).float(), torch.tensor(y)
    robust = module(X).argmax(dim=1) == y
    for shift in range(1, 10):
        moved, contrast = X.clone(), torch.eye(10)[(y + shift) % 10] - torch.eye(10)[y]
        for step in range(30):
            logits = module(moved.requires_grad_())
            robust &= logits.argmax(dim=1) == y
            (gradient,) = torch.autograd.grad(logits, moved, contrast)
            moved = moved.detach() + 2 * eps * 0.85**step * gradient.sign()
            moved = moved.clamp(X - eps, X + eps).clamp(0, 1)
    return robust.numpy()


@pytest.mark.parametrize("container", [from_torch, copy.deepcopy])
def test_plain_steps_toward_every_class_find_no_more(flat, rows, container):
    expected = plain_pgd(flat, *rows, 0.08).sum()
    result = RobustnessScorer("linf", 0.08).evaluate(container(flat), *rows)
    assert 10 < result.robust.sum() <= expected


@pytest.mark.parametrize("norm", ["l1", "l2", "linf"])
@pytest.mark.parametrize("cliff", [0.6, 1.05])
def test_a_cliff_beyond_a_slope_that_leads_elsewhere(norm, cliff):
    """The other class gains 2% of its deficit along `a`, and all of it far along `b`."""
    a, b = np.kron(np.eye(2), np.ones(128)) * np.tile([1, -1], 128)
    eps = {"l1": 25.6, "l2": 0.2 * 128**0.5, "linf": 0.2}[norm]
    # Either sum can reach 1. Units that are far from on make a blur too wide to see `b`.
    first = np.c_[a, b, -b, np.zeros((256, 5))] / 25.6
    layers = [
        (first, np.r_[1, -0.3, -0.3, np.full(5, -30.0)]),
        (np.eye(8, 4) + np.eye(8, 4, -1) * [0, 1, 0, 0], np.r_[0, 0.3 - cliff, -9, -9]),
        (np.outer([0.02, 10, 0, 0], [0, 1, 0]), np.r_[1, -0.02, -5]),
    ]
    score = RobustnessScorer(norm, eps)(classifier(layers), np.full((1, 256), 0.5), [0])
    assert score == (cliff > 1)


@pytest.mark.parametrize(("norm", "eps"), THREATS)
def test_more_effort_only_adds_fooled_rows_whatever_the_batch(
    flat, rows, norm, eps, monkeypatch
):
    # Only the rounds that are added while many rows still fall depend on the others.
    monkeypatch.setattr("skpca_robust.attacks._roaming._MANY_ROWS", np.inf)
    model, (X, y) = from_torch(flat), rows

    def robust(part, *effort):
        scorer = RobustnessScorer(norm, eps, attack=MarginAttack(*effort))
        return scorer.evaluate(model, X[part], y[part]).robust

    efforts = [(1, 0, 1), (1, 0), (2, 0), (2, 1), (9, 1), (9, 3), (20, 3), (25, 5)]
    masks = np.array([robust(..., *effort) for effort in efforts], dtype=int)
    assert (np.diff(masks, axis=0) <= 0).all()
    assert masks[-1].sum() < masks[2].sum()
    assert_array_equal(robust(slice(1, None, 3), 9, 3), masks[5][1::3])


@pytest.mark.parametrize("factor", [2.0**-30, 2.0**30])
@pytest.mark.parametrize(("norm", "eps"), THREATS)
def test_the_scale_of_the_logits_changes_no_verdict(flat, rows, norm, eps, factor):
    scaled = copy.deepcopy(flat)
    for part in scaled[-1].parameters():
        part *= factor
    scorer = RobustnessScorer(norm, eps)
    masks = (scorer.evaluate(from_torch(m), *rows).robust for m in (flat, scaled))
    assert_array_equal(*masks)


@pytest.mark.parametrize("eps", [1e-3, 0.05])
def test_few_rows_of_an_ordinary_network_get_the_last_resort(
    model, digits, eps, monkeypatch
):
    ascents = []
    monkeypatch.setattr(
        _roaming, "_ascend", lambda _, rows, *rest: ascents.extend(rows)
    )
    assert RobustnessScorer("linf", eps)(model, digits[1], digits[3]) > 0.5
    assert len(ascents) < 0.3 * len(digits[1])


class InPlace(nn.Module):
    def forward(self, X):
        X.relu_()
        return X


@pytest.mark.parametrize(
    ("name", "unit"),
    [
        ("relu", nn.ReLU()),
        ("relu", nn.ReLU(inplace=True)),
        ("relu", InPlace()),
        ("tanh", nn.Tanh()),
        ("logistic", nn.Sigmoid()),
    ],
)
def test_a_module_is_blurred_as_dense_layers_are(name, unit):
    generator = torch.Generator().manual_seed(0)
    features = 5 * torch.randn(4, 6, generator=generator)
    last = nn.Linear(6, 3).requires_grad_(False)
    heads = (
        ModuleHead(nn.Sequential(unit, last)),
        DenseHead([(last.weight.T, last.bias)], name),
    )
    gradients = (head.gradient([features], lambda z: z, blur=0.5) for head in heads)
    torch.testing.assert_close(*gradients)


def test_the_published_network(real_data):
    path = Path(os.environ["SKPCA_ROBUST_DATA"], "vnncomp", "mnistfc_256x4.npz")
    if not path.exists():
        pytest.skip("the data folder has no vnncomp network")
    saved = np.load(path)
    model = classifier([(saved[f"W{k}"], saved[f"b{k}"]) for k in range(5)])
    _, X, _, y = real_data("mnist")
    # APGD-CE and APGD-T leave 63.0%.
    assert RobustnessScorer("linf", 0.05)(model, X[:200], y[:200]) <= 0.635
    X, y = saved["centres_uint8"].reshape(30, -1) / 255, saved["label"]
    for eps in np.unique(saved["eps"]):
        part = saved["eps"] == eps
        robust = RobustnessScorer("linf", eps).evaluate(model, X[part], y[part]).robust
        assert not robust[saved["verdict"][part] == "violated"].any()
        assert robust[saved["verdict"][part] == "holds"].all()


def test_a_last_resort_goes_on_while_it_still_fools_rows(flat, rows, monkeypatch):
    scorer = RobustnessScorer("l2", 1.0, attack=MarginAttack(restarts=0))
    longer = scorer(from_torch(flat), *rows)
    monkeypatch.setattr("skpca_robust.attacks._roaming._MANY_ROWS", np.inf)
    assert longer < scorer(from_torch(flat), *rows) - 0.01


def test_rows_with_no_gradient_are_fooled_all_the_same(rows):
    """No unit is on at the fifth of the rows that are darkest, but one pixel can tip it."""
    X = rows[0]
    cut = np.quantile(X.sum(axis=1), 0.2)
    layers = [
        (np.ones((256, 8)), np.full(8, -cut)),
        (np.tile([0, 100.0, 0], (8, 1)), np.r_[1.0, 0, -1]),
    ]
    model, dark = classifier(layers), X[X.sum(axis=1) < cut]
    result = RobustnessScorer("l1", 2.0).evaluate(model, dark, model.predict(dark))
    assert_array_equal(result.robust, dark.sum(axis=1) + 2 < cut + 1 / 800)
    assert 0 < result.score < 1


@pytest.mark.parametrize(("norm", "eps"), [("l1", 1), ("l2", 0.4), ("linf", 0.07)])
def test_ordinary_networks_raise_no_warning(model, deep_model, digits, norm, eps):
    _, X, _, y = digits
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for network in (model, deep_model):
            RobustnessScorer(norm, eps)(network, X, y)
        robust_radius(deep_model, X[:60], y[:60], threat=Threat(norm, 4 * eps))
