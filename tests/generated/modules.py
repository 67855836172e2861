"""Draw a torch module, dense or convolutional, bare or in a classifier that holds one."""

import numpy as np
import torch
from scipy import special
from sklearn.base import BaseEstimator
from skorch import NeuralNetBinaryClassifier, NeuralNetClassifier
from torch import nn

import skpca_robust as sr

from .containers import as_numbers
from .convolutions import draw_convolutions
from .layers import batch_norm, linear
from .settings import vary

# skorch is not trained, since its dropout would draw from torch's global generator.
UNTRAINED = {"max_epochs": 0, "train_split": None, "verbose": 0, "batch_size": 4096}
CONVOLUTIONS = nn.Conv1d | nn.Conv2d


class Cast(nn.Module):
    """skorch hands a module its rows in whatever dtype they have."""

    def __init__(self, dtype):
        super().__init__()
        self.dtype = dtype

    def forward(self, x):
        return x.to(self.dtype)


class Bare(BaseEstimator):
    """Gives the oracle a `predict` for a module. The library gets the module alone."""

    def __init__(self, module):
        self.module = module

    def fit(self, X, y):
        self.module_, self.classes_ = self.module.eval(), np.unique(y)
        return self

    def decision_function(self, X):
        dtype = next(self.module_.parameters()).dtype
        return self.module_(torch.tensor(as_numbers(X), dtype=dtype)).numpy(force=True)

    def predict(self, X):
        scores = self.decision_function(X)
        if not np.isfinite(scores).all():
            raise ValueError("The module does not take missing values.")
        return scores.argmax(axis=1)


def draw_bare_module(draw, features, n_classes):
    dtype = draw.pick("dtype", [torch.float32, torch.float32, torch.float64])
    return Bare(nn.Sequential(*_layers(draw, features, n_classes)).to(dtype))


def draw_own_network(draw, features, n_classes):
    module = nn.Sequential(*_layers(draw, features, n_classes))
    return sr.RobustMLPClassifier(
        module=module, max_epochs=1, validation_size=None, random_state=0
    )


def draw_skorch_net(draw, features, n_classes):
    is_binary = n_classes == 2 and draw.chance("one logit", 0.4)
    dtype = draw.pick("dtype", [torch.float32, torch.float32, torch.float64])
    layers = _layers(draw, features, 1 if is_binary else n_classes)
    module = nn.Sequential(Cast(dtype), *layers).to(dtype)
    if is_binary:
        threshold = draw.pick("threshold", [0.5, 0.8, 0.01, 0.6, 0.6])
        if draw.chance("sigmoid", 0.4):
            module.append(nn.Sigmoid())
        criterion = draw.pick("criterion", [nn.BCEWithLogitsLoss] * 2 + [nn.BCELoss])
        net = NeuralNetBinaryClassifier(
            module, criterion=criterion, threshold=threshold, **UNTRAINED
        )
        return vary(draw, net, UNTRAINED)
    if draw.chance("softmax", 0.5):
        module.append(nn.Softmax(dim=1))
    criterion = draw.pick("criterion", [nn.CrossEntropyLoss, nn.NLLLoss])
    classes = np.arange(n_classes)
    net = NeuralNetClassifier(module, criterion=criterion, classes=classes, **UNTRAINED)
    return vary(draw, net, UNTRAINED)


def layers_of(head, kind):
    module = getattr(head, "module_", nn.Identity())
    return [layer for layer in module.modules() if isinstance(layer, kind)]


def skorch_scores(net, X):
    squashes = nn.Softmax, nn.Sigmoid
    layers = [layer for layer in net.module_.eval() if not isinstance(layer, squashes)]
    with torch.no_grad():
        logits = as_numbers(nn.Sequential(*layers)(torch.tensor(as_numbers(X))).numpy())
    if not isinstance(net, NeuralNetBinaryClassifier):
        return logits
    cutoff = net.threshold
    for _ in layers_of(net, nn.Sigmoid) + [net] * (net.criterion is not nn.BCELoss):
        cutoff = special.logit(np.clip(cutoff, 1e-9, 1 - 1e-9))
    return np.c_[np.full(len(logits), cutoff), logits]


def _layers(draw, features, n_outputs):
    rng, width, layers = draw.rng("weights"), features.shape[1], []
    if draw.chance("flatten", 0.3):
        layers += [nn.Unflatten(1, (1, width)), nn.Flatten()]
    if draw.chance("normalised", 0.5):
        spread = np.where(features.var(axis=0) > 0, features.var(axis=0), 1)
        layers.append(batch_norm(draw, rng, features.mean(axis=0), spread))
    sizes = [(), (3,), (3,), (3, 2)]
    if draw.chance("convolutional", 0.6):
        more, width = draw_convolutions(draw.within("convolutions"), rng, width)
        layers, sizes = [*layers, *more], [(), (), (3,)]
    for i, size in enumerate(draw.pick("sizes", sizes)):
        own, block = draw.within(f"block {i}"), [nn.ReLU(draw.chance("in place", 0.3))]
        if own.chance("batch norm", 0.5):
            norm = batch_norm(own, rng, rng.normal(size=size), rng.lognormal(size=size))
            block.insert(own.pick("place", [0, 1]), norm)
        block += [nn.Dropout(0.3)] * own.chance("dropout", 0.4)
        block = [linear(rng, width, size, not own.chance("no bias", 0.2)), *block]
        layers += [nn.Sequential(*block)] if own.chance("nested", 0.3) else block
        width = size
    return [*layers, linear(rng, width, n_outputs)]
