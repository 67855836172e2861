"""The network that a `RobustMLPClassifier` starts from: a new one, or its last."""

from copy import copy, deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ._mlp import MLP
from ._units import Units
from ._user_module import prepare


def new_network(
    mlp: Any, features: Tensor, n_classes: int, generator: torch.Generator
) -> nn.Module:
    """Return a copy of the user's module, or a random MLP."""
    if mlp.module is not None:
        return prepare(mlp.module, features, n_classes)
    sizes = [features.shape[1], *_widths(mlp, n_classes)]
    return MLP.random(sizes, 1 if mlp.bottleneck is None else 2, generator)


def warm_network(mlp: Any, classes: np.ndarray, units: Units) -> nn.Module:
    """Return a copy of the fitted network, if the settings still describe it."""
    if not np.array_equal(classes, mlp.classes_):
        raise ValueError(
            f"warm_start needs the classes of the last fit, {mlp.classes_}, but y "
            f"has {classes}. Set warm_start=False to start afresh."
        )
    if not _has_same_layers(mlp):
        raise ValueError(
            "warm_start needs the hidden_layer_sizes, bottleneck and module of the "
            "last fit. Set warm_start=False to start afresh."
        )
    if mlp.module is not None:
        return deepcopy(mlp._fitted_network())
    weight, bias = units.unfolded(mlp.coefs_[0], mlp.intercepts_[0])
    in_units = copy(mlp)
    in_units.coefs_ = [weight, *mlp.coefs_[1:]]
    in_units.intercepts_ = [bias, *mlp.intercepts_[1:]]
    return in_units._fitted_network(torch.float32)


def _widths(mlp: Any, n_classes: int) -> list[int]:
    bottleneck = [] if mlp.bottleneck is None else [mlp.bottleneck]
    return [*bottleneck, *mlp._hidden_sizes(), n_classes]


def _has_same_layers(mlp: Any) -> bool:
    if hasattr(mlp, "module_"):
        return mlp.module is not None
    return (
        mlp.module is None
        and mlp.bottleneck == mlp.bottleneck_
        and _widths(mlp, len(mlp.classes_)) == [len(bias) for bias in mlp.intercepts_]
    )
