"""Convolutions, pooling and skip connections, against torch's own results."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.datasets import load_digits
from skorch import NeuralNetClassifier
from torch import nn
from torch.nn import functional

import skpca_robust as sr
from skpca_robust.convert import _modules
from skpca_robust.convert._graph import convert
from skpca_robust.data._rows import Rows
from skpca_robust.graph._layers import lower
from tests.export_onnx.serving import assert_agrees

X, Y = load_digits(return_X_y=True)
X = X / 16
IMAGE, SERIES = nn.Unflatten(1, (1, 8, 8)), nn.Unflatten(1, (4, 16))


class Residual(nn.Module):
    def __init__(self, inner, skip=None):
        super().__init__()
        self.inner, self.skip = inner, skip or nn.Identity()

    def forward(self, x):
        out = self.inner(x)
        out += self.skip(x)
        return functional.relu(out)


class Crossing(nn.Module):
    """Its skips overlap, and one joins by concatenation."""

    def __init__(self):
        super().__init__()
        self.a, self.b, self.c = (nn.Conv2d(n, 2, 3, padding=1) for n in (1, 2, 3))

    def forward(self, x):
        first = self.a(x).relu()
        second = self.b(first).relu()
        third = self.c(torch.cat([x, second], dim=1))
        return (third - first)[:, :, 1:-1].mean((2, 3))


class Doubled(nn.Module):
    def forward(self, x):
        return torch.cat([x, 2 * x], dim=1)


LAYERS = {
    "strided": lambda: [IMAGE, nn.Conv2d(1, 4, (3, 2), 2, (1, 0)), nn.ReLU()],
    "dilated groups": lambda: [
        SERIES,
        nn.Conv1d(4, 6, 4, padding="same", dilation=3, groups=2, bias=False),
        nn.ReLU(),
        nn.AvgPool1d(3, 2, 1, count_include_pad=False),
    ],
    "reflected": lambda: [
        IMAGE,
        nn.Conv2d(1, 2, 3, padding=1, padding_mode="reflect"),
        nn.BatchNorm2d(2),
        nn.ReLU(inplace=True),
        nn.Dropout2d(0.1),
        nn.AdaptiveAvgPool2d(3),
    ],
    "max": lambda: [IMAGE, nn.Conv2d(1, 3, 3), nn.ReLU(), nn.MaxPool2d(2)],
    "ragged max": lambda: [
        IMAGE,
        nn.ZeroPad2d((1, 0, 0, 1)),
        nn.Conv2d(1, 2, 3),
        nn.MaxPool2d(3, 2, 1, ceil_mode=True),
    ],
    "max of a series": lambda: [SERIES, nn.MaxPool1d(2), nn.Conv1d(4, 3, 3), nn.ReLU()],
    "residual": lambda: [
        IMAGE,
        nn.Conv2d(1, 2, 3, 2),
        nn.ReLU(),
        Residual(
            nn.Sequential(nn.Conv2d(2, 2, 3, 1, 1), nn.ReLU(), nn.Conv2d(2, 2, 1))
        ),
    ],
    "residual and dense": lambda: [
        Residual(
            nn.Sequential(nn.Linear(64, 8), nn.ReLU(), nn.Linear(8, 12)),
            nn.Linear(64, 12),
        )
    ],
    "crossing": lambda: [IMAGE, Crossing()],
    "linear with a skip": lambda: [IMAGE, nn.Conv2d(1, 1, 3), Doubled()],
    "linear": lambda: [IMAGE, nn.Conv2d(1, 2, 3), nn.AvgPool2d(2)],
}
each_network = pytest.mark.parametrize("name", LAYERS)
pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


def network(name, n_steps=60):
    torch.manual_seed(0)
    body, rows = (
        nn.Sequential(*LAYERS[name](), nn.Flatten()),
        torch.tensor(X[:300]).float(),
    )
    module = nn.Sequential(body, nn.Linear(body(rows).shape[1], 3))
    optimizer = torch.optim.Adam(module.parameters(), 0.03)
    for _ in range(n_steps):
        optimizer.zero_grad()
        functional.cross_entropy(module(rows), torch.tensor(Y[:300] % 3)).backward()
        optimizer.step()
    return module.eval()


@each_network
def test_the_layers_compute_what_the_module_does(name):
    module = network(name, 3).double()
    graph = convert(module, Rows(X))
    assert not graph.opaque
    stem, later, _, passes, _ = lower(graph.layers, 64)
    values = stem(rows := np.random.default_rng(0).normal(size=(50, 64)))
    for (weight, bias), mask in zip(later, passes, strict=True):
        values = np.where(False if mask is None else mask, values, values.clip(0))
        values = values @ weight + bias
    assert_allclose(values, module(torch.tensor(rows)).detach(), atol=1e-9)


@each_network
@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_proofs_on_two_pixels_agree_with_a_grid(name, norm):
    module, rows, pixels = network(name), X[300:330].astype("f"), [27, 36]
    y = module(torch.tensor(rows)).argmax(dim=1).numpy()
    threat = sr.Threat(norm, 1.5, bounds=None, mutable=pixels)
    result = sr.RobustnessScorer(threat=threat, certify=True).evaluate(module, rows, y)
    moves = torch.cartesian_prod(*[torch.linspace(-1.5, 1.5, 21)] * 2)
    moves = moves[moves.norm(2 if norm == "l2" else torch.inf, dim=1) <= 1.5]
    grid = torch.tensor(rows)[:, None].repeat(1, len(moves), 1)
    grid[:, :, pixels] += moves
    answers = module(grid.flatten(0, 1)).argmax(dim=1).view(len(rows), -1).numpy()
    holds = (answers == y[:, None]).all(axis=1)
    assert not holds.all()
    assert not (result.certified & ~holds).any()
    assert result.certified.sum() >= holds.sum() - 2 > 0


@each_network
def test_onnx_gives_the_same(name):
    mlp = sr.RobustMLPClassifier(module=network(name), max_epochs=1, random_state=0)
    model = sr.make_pipeline(sr.PCAProjector(20, reconstruct=True), mlp)
    exported = sr.to_onnx(model.fit(X[:300], Y[:300] % 3), X[:50])
    assert_agrees(exported, model, X[300:500], tolerance=1e-4)


def test_a_wide_convolution_is_proved_as_a_sparse_matrix():
    torch.manual_seed(0)
    layers = [
        nn.Conv2d(3, 8, 3),
        nn.ReLU(),
        nn.AvgPool2d(6),
        nn.Flatten(),
        nn.Linear(200, 2),
    ]
    module = nn.Sequential(nn.Unflatten(1, (3, 32, 32)), *layers).eval()
    rows = np.random.default_rng(0).random((2, 3072), "f")
    assert sparse.issparse(
        lower(convert(module, Rows(rows)).layers, 3072).stem.factors[0]
    )
    y = module(torch.tensor(rows)).argmax(dim=1).numpy()
    assert sr.RobustnessScorer(eps=1e-3, certify=True)(module, rows, y) == 1
    assert sr.RobustnessScorer(eps=0.3, certify=True)(module, rows, y) == 0


def test_past_the_limit_it_is_attacked_and_not_proved(monkeypatch):
    monkeypatch.setattr(_modules, "MOST_ENTRIES", 100)
    module, given = network("strided"), (X[:20], Y[:20] % 3)
    assert 0 < sr.RobustnessScorer(eps=0.05)(module, *given) < 1
    with pytest.raises(sr.UnsupportedModelError, match="over 100 connections"):
        sr.RobustnessScorer(eps=0.05, certify=True)(module, *given)


class Detaches(nn.Module):
    def forward(self, x):
        return x.detach()


def test_a_module_that_detaches_its_input_is_still_proved():
    module, given = network("max"), (X[:20], Y[:20] % 3)
    scorer = sr.RobustnessScorer(eps=0.02, certify=True)
    assert (
        scorer(nn.Sequential(Detaches(), module), *given) == scorer(module, *given) > 0
    )


def test_onnx_takes_a_skorch_net_that_answers_nan_with_nan():
    net = NeuralNetClassifier(
        network("max"), criterion=nn.CrossEntropyLoss, max_epochs=0, train_split=None
    ).fit(rows := X[:50].astype("f"), Y[:50] % 3)
    assert_agrees(sr.to_onnx(net, rows), net, rows, tolerance=1e-4)


def test_a_network_that_takes_images_is_told_of_unflatten():
    cnn = nn.Sequential(nn.Conv2d(1, 2, 8), nn.Flatten())
    for rows in (X[:5], X[:5].reshape(5, 1, 8, 8)):
        with pytest.raises(ValueError, match=r"torch\.nn\.Unflatten"):
            sr.RobustnessScorer()(cnn, rows, Y[:5] % 2)
