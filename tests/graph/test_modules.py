"""A user's own network is proved as the same weights in an MLPClassifier are."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from sklearn.datasets import load_digits
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.neural_network import MLPClassifier
from skorch import NeuralNetBinaryClassifier, NeuralNetClassifier
from skorch.dataset import Dataset
from torch import nn
from torch.nn import functional as F
from torch.utils.data import default_collate

import skpca_robust as sr

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
X, Y = load_digits(return_X_y=True)
X = (X / 16).astype("f4")
ROWS, LABELS = X[:40], Y[:40]
SCORER = sr.RobustnessScorer("linf", 0.04, certify=10)


@pytest.fixture(scope="module")
def reference():
    mlp = MLPClassifier((12, 8), learning_rate_init=0.02, max_iter=15, random_state=0)
    result = SCORER.evaluate(mlp.fit(X, Y), ROWS, LABELS)
    assert 0 < result.certified_accuracy < result.accuracy
    return mlp, result.certified


def linears(mlp):
    layers = [nn.Linear(*weight.shape) for weight in mlp.coefs_]
    for layer, weight, bias in zip(layers, mlp.coefs_, mlp.intercepts_, strict=True):
        layer.weight.data, layer.bias.data = torch.tensor(weight.T), torch.tensor(bias)
    return layers


def plain(mlp):
    a, b, c = linears(mlp)
    return nn.Sequential(a, nn.ReLU(), b, nn.ReLU(inplace=True), c)


def dressed(mlp):
    a, b, c = linears(mlp)
    norm = nn.BatchNorm1d(12, eps=1e-30)
    norm.running_mean, norm.running_var = torch.full((12,), 0.5), torch.full((12,), 4.0)
    norm.weight.data, norm.bias.data = torch.full((12,), 2.0), torch.full((12,), 0.5)
    first = nn.Sequential(nn.Unflatten(1, (8, 8)), nn.Flatten(), a, norm, nn.ReLU())
    return nn.Sequential(first, nn.Dropout(), b, nn.ReLU(), c, nn.LogSoftmax(dim=1))


class Own(nn.Module):
    def __init__(self, mlp):
        super().__init__()
        self.layers = nn.ModuleList(linears(mlp))

    def forward(self, x):
        x = (1 - (1 - x.view(x.size(0), -1)) * 2 + 1) / 2
        for layer in self.layers[:-1]:
            x = F.dropout(F.relu(layer(x)), training=self.training)
        return x @ self.layers[-1].weight.T + self.layers[-1].bias


def in_skorch(mlp):
    return NeuralNetClassifier(dressed(mlp), classes=range(10)).initialize()


def in_ours(mlp):
    model = sr.RobustMLPClassifier(module=plain(mlp), max_epochs=1).fit(X, Y)
    model.module_ = plain(mlp)
    return model


@pytest.mark.parametrize(
    "build", [plain, dressed, Own, in_skorch, in_ours, sr.to_torch]
)
def test_the_same_rows_are_proved(reference, build):
    mlp, proved = reference
    assert_array_equal(SCORER.evaluate(build(mlp), ROWS, LABELS).certified, proved)


@pytest.mark.parametrize("threshold", [0.5, 0.8])
def test_one_logit_and_its_threshold(threshold):
    layer = nn.Linear(1, 1)
    layer.weight.data, layer.bias.data = torch.ones(1, 1), torch.zeros(1)
    net = NeuralNetBinaryClassifier(layer, threshold=threshold).initialize()
    rows = np.linspace(-3, 3, 30, dtype="f4")[:, None]
    cut = np.log(threshold / (1 - threshold))
    scorer = sr.RobustnessScorer(eps=0.5, bounds=None, certify=True)
    result = scorer.evaluate(net, rows, (rows[:, 0] > cut).astype(int))
    assert_array_equal(result.certified, abs(rows[:, 0] - cut) > 0.5)


class Forward(nn.Linear):
    def __init__(self, function):
        super().__init__(64, 64)
        self.function = function

    def forward(self, x):
        return self.function(x, super().forward(x))[:, :64]


@pytest.mark.parametrize(
    ("layer", "name"),
    [
        (nn.Tanh(), r"tanh in layer '0' \(Tanh\)"),
        (nn.LeakyReLU(), "LeakyReLU"),
        (nn.LayerNorm(64), "LayerNorm"),
        (nn.BatchNorm1d(64, track_running_stats=False), "BatchNorm1d"),
        (Forward(lambda x, h: x * h), "mul in layer '0'"),
        (Forward(lambda x, h: (x.view(-1).relu_(), x + h)[1]), "add"),
        (Forward(lambda x, h: torch.zeros(h.shape, dtype=h.dtype).add_(h)), "add"),
        (Forward(lambda x, h: h - h.mean(0)), "mean"),
        (Forward(lambda x, h: h if h.max() < 50 else -h), "max"),
        (Forward(lambda x, h: h.flip(1)), "flip"),
        (Forward(lambda x, h: h[torch.arange(len(h)).roll(1)]), "getitem"),
        (Forward(lambda x, h: 1 / (h + 99)), "div|recipro"),
        (Forward(lambda x, h: h * (1 + len(h) % 2 / 1e4)), "same for every batch"),
        (Forward(lambda x, h: h.half().float()), "half"),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_any_other_layer_is_refused_by_name(layer, name):
    with pytest.raises(ValueError, match=f"({name}).*cannot be certified"):
        SCORER(nn.Sequential(layer, nn.Linear(64, 10)), ROWS, LABELS)


class Cancels(nn.Module):
    def forward(self, x):
        return (x.float().relu() + 1e6 - 1e6) @ torch.tensor([[0.0, 1.0]]) - torch.eye(
            2
        )[1] * 0.49


def test_rounding_between_layers_that_are_merged_is_allowed_for():
    scorer = sr.RobustnessScorer(eps=0.02, certify=True)
    assert Cancels()(torch.tensor([[0.48]])).argmax() == 1
    assert scorer(Cancels(), np.array([[0.46]], "f4"), [0]) == 0


class Jumping(Dataset):
    def transform(self, X, y):
        return super().transform(np.where(abs(X - 0.2) < 0.01, X + 5, X), y)


def jumping(batch):
    X, y = default_collate(batch)
    return X + 5 * (abs(X - 0.2) < 0.01), y


@pytest.mark.parametrize(
    "settings", [{"dataset": Jumping}, {"iterator_valid__collate_fn": jumping}]
)
def test_a_skorch_setting_that_changes_the_rows_is_not_proved(settings):
    layer = nn.Linear(1, 1)
    layer.weight.data, layer.bias.data = torch.ones(1, 1), -torch.ones(1)
    net = NeuralNetBinaryClassifier(layer, **settings).initialize()
    row = np.array([[0.15]], "f4")
    assert net.predict(np.r_[row, row + 0.05]).tolist() == [0, 1]
    with pytest.raises(ValueError, match="cannot be certified"):
        sr.RobustnessScorer(certify=True)(net, row, [0])


def test_a_trained_skorch_net_is_proved():
    net = NeuralNetClassifier(
        nn.Linear(64, 10), criterion=nn.CrossEntropyLoss, verbose=0, lr=0.5
    )
    assert SCORER(net.fit(X, Y), ROWS, LABELS) > 0


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_compiled_side_branch_is_no_constant():
    spike = torch.jit.trace(nn.Threshold(2.0, 0.0), torch.ones(1, 1))
    layer = Forward(lambda x, h: h + spike(x)[:1])
    with pytest.raises(ValueError, match=r"TorchScript.*cannot be certified"):
        SCORER(nn.Sequential(layer, nn.Linear(64, 10)), ROWS, LABELS)


def test_a_wrapper_overrides_the_threshold_of_its_net():
    layer = nn.Linear(1, 1)
    layer.weight.data, layer.bias.data = torch.ones(1, 1), torch.zeros(1)
    net = NeuralNetBinaryClassifier(layer, threshold=0.9).initialize()
    rows, y = np.array([[-12], [12]], "f4"), [0, 1]
    model = FixedThresholdClassifier(FrozenEstimator(net), threshold=0.5).fit(rows, y)
    radii = sr.robust_radius(
        model, rows, y, threat=sr.Threat(eps=20, bounds=None), certify=True
    )
    assert radii.certified_radius == pytest.approx([12, 12], rel=1e-3)


@pytest.mark.parametrize("export", ["to_torch", "to_onnx"])
def test_nor_is_a_skorch_setting_that_changes_the_rows_exported(export):
    pytest.importorskip("skl2onnx")
    rows, settings = np.float32([[0.0], [1.0]]), {"max_epochs": 0, "train_split": None}
    net = NeuralNetClassifier(nn.Linear(1, 2), dataset=Jumping, **settings)
    with pytest.raises(sr.UnsupportedModelError, match="changes the rows"):
        getattr(sr, export)(net.fit(rows, np.arange(2)), rows)
