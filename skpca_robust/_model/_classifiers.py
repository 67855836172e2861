"""Read a fitted classifier as an affine map followed by a torch head."""

import copy
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.neural_network import MLPClassifier
from skorch import NeuralNetBinaryClassifier, NeuralNetClassifier

from .._geometry._device import to_tensor
from .._steps._affine import Affine
from .._steps._flatten import Step
from .._steps._known import is_stock
from .._utils._table import Table
from ._heads import DenseHead, Head, ModuleHead
from ._linear import read_linear
from ._logits import Logits
from ._network import FittedNetwork

_SKORCH = NeuralNetClassifier | NeuralNetBinaryClassifier


class Classifier(NamedTuple):
    """A stem and then a head, whose logits stand for `labels`.

    It `is_known` if its type says that it predicts the largest of these logits.
    """

    stem: Affine
    head: Head
    labels: np.ndarray
    is_known: bool


class BareModule:
    """A torch module, as a classifier whose labels are the positions of its logits."""

    def __init__(self, module: torch.nn.Module, device: torch.device) -> None:
        self.module, self.device = module, device
        self.head = _module_head(module, 0.5, device)

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the logits."""
        rows = to_tensor(Table(X).numbers(), self.device, torch.float64)
        return self.head.trace(rows)[-1].numpy(force=True)

    def predict(self, X: Any) -> np.ndarray:
        """Return the position of the largest logit."""
        return self.decision_function(X).argmax(axis=1)


def read_classifier(step: Step, sample: Table, device: torch.device) -> Classifier:
    """Translate the last step of a pipeline; `sample` is some of its input."""
    model = step.estimator
    identity = Affine.identity(sample.width)
    if isinstance(model, BareModule):
        n_outputs = model.decision_function(sample.data).shape[1]
        return Classifier(identity, model.head, np.arange(n_outputs), False)
    if isinstance(model, _SKORCH):
        head = _module_head(model.module_, getattr(model, "threshold", 0.5), device)
        # skorch predicts the position of the largest output, whatever its classes_.
        n_outputs = model.predict_proba(sample.copy()).shape[1]
        return Classifier(identity, head, np.arange(n_outputs), False)
    if isinstance(model, FittedNetwork):
        if hasattr(model, "module_"):
            head = _module_head(model.module_, 0.5, device)
            return Classifier(identity, head, model.classes_, False)
        return _dense(model, 1 if model.bottleneck_ is None else 2, "relu", device)
    if isinstance(model, MLPClassifier):
        n_linear = len(model.coefs_) if model.activation == "identity" else 1
        return _dense(model, n_linear, model.activation, device)
    scores, is_known = read_linear(step, sample)
    return Classifier(scores, DenseHead([]), model.classes_, is_known)


def _module_head(
    module: torch.nn.Module, threshold: float, device: torch.device
) -> Head:
    network = Logits(copy.deepcopy(module), threshold).to(device).eval()
    return ModuleHead(network)


def _dense(
    model: Any, n_linear: int, activation: str, device: torch.device
) -> Classifier:
    layers = list(zip(model.coefs_, model.intercepts_, strict=True))
    weight, bias = layers[-1]
    if len(bias) == 1:
        layers[-1] = (weight * [0, 1], bias * [0, 1])
    stem = Affine.layer(*layers[0])
    for layer in layers[1:n_linear]:
        stem = stem.then(Affine.layer(*layer))
    rest = [
        (
            to_tensor(weight, device, torch.float64),
            to_tensor(bias, device, torch.float64),
        )
        for weight, bias in layers[n_linear:]
    ]
    head = DenseHead(rest, activation if rest else "relu")
    return Classifier(stem, head, model.classes_, is_stock(model))
