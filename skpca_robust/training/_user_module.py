"""Prepare a user's torch module for training."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from ..graph._logits import Logits, private_copy

UserModule = nn.Module | Callable[[], nn.Module]


def prepare(module: UserModule, features: Tensor, n_classes: int) -> Logits:
    """Return a private copy that gives logits, after a trial on two rows."""
    instance = private_copy(module) if isinstance(module, nn.Module) else module()
    network = Logits(instance).to(features.device).eval()
    try:
        with torch.no_grad():
            n_outputs = network(features[:2].clone()).shape[1]
    except RuntimeError as error:
        raise ValueError(
            f"module failed on flat rows of {features.shape[1]} features ({error}). "
            "Match its input size; a CNN needs reconstruct=True in the projector, and "
            "torch.nn.Unflatten as its first layer."
        ) from error
    if n_outputs != n_classes:
        raise ValueError(
            f"module has {n_outputs} outputs, but y has {n_classes} classes. Give it "
            "one output for each class."
        )
    return network
