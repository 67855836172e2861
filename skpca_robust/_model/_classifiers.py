"""Read a fitted classifier as an affine map followed by a torch head."""

import copy
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.base import is_classifier
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.neural_network import MLPClassifier
from skorch import NeuralNetBinaryClassifier, NeuralNetClassifier

from .._geometry._device import to_tensor
from .._steps._affine import Affine, affine_of
from .._steps._flatten import Step
from ._heads import DenseHead, Head, ModuleHead
from ._logits import Logits
from ._network import FittedNetwork

_SKORCH = NeuralNetClassifier | NeuralNetBinaryClassifier


class Classifier(NamedTuple):
    """A stem, then a head (None if linear), whose logits stand for `labels`."""

    stem: Affine
    head: Head | None
    labels: np.ndarray


def read_classifier(step: Step, sample: Any, device: torch.device) -> Classifier:
    """Translate the last step of a pipeline; `sample` is some of its input."""
    model = step.estimator
    identity = Affine.identity(sample.shape[1])
    if isinstance(model, _SKORCH):
        head = _module_head(model.module_, getattr(model, "threshold", 0.5), device)
        # skorch predicts the position of the largest output, whatever its classes_.
        n_outputs = model.predict_proba(sample).shape[1]
        return Classifier(identity, head, np.arange(n_outputs))
    if isinstance(model, FittedNetwork):
        if hasattr(model, "module_"):
            head = _module_head(model.module_, 0.5, device)
            return Classifier(identity, head, model.classes_)
        return _dense(model, 1 if model.bottleneck_ is None else 2, "relu", device)
    if isinstance(model, MLPClassifier):
        n_linear = len(model.coefs_) if model.activation == "identity" else 1
        return _dense(model, n_linear, model.activation, device)
    return Classifier(_linear(step, sample), None, model.classes_)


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
    rest = [(to_tensor(w, device), to_tensor(b, device)) for w, b in layers[n_linear:]]
    return Classifier(
        stem, DenseHead(rest, activation) if rest else None, model.classes_
    )


def _linear(step: Step, sample: Any) -> Affine:
    model = step.estimator
    refusal = ValueError(
        f"{step} cannot be attacked: its gradients are out of reach. End the pipeline "
        "in RobustMLPClassifier, MLPClassifier, a linear classifier or a skorch "
        "NeuralNetClassifier. One-against-one voting, as in SVC, is not linear: use "
        "LinearSVC."
    )
    method = getattr(model, "decision_function", None) or getattr(
        model, "predict_joint_log_proba", None
    )
    moves_threshold = FixedThresholdClassifier | TunedThresholdClassifierCV
    if method is None or not is_classifier(model) or isinstance(model, moves_threshold):
        raise refusal
    try:
        scores = affine_of(step, method, sample)
    except ValueError as error:
        raise refusal from error
    if len(scores.offset) == 1:
        scores = scores.then(Affine.layer(np.array([[0.0, 1.0]])))
    if len(scores.offset) != len(model.classes_):
        raise refusal
    return scores
