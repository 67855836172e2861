"""Torch layers whose weights come from the case's own generator, and not torch's."""

import torch
from torch import nn


def linear(rng, n_inputs, n_outputs, has_bias=True):
    layer = nn.utils.skip_init(nn.Linear, n_inputs, n_outputs, bias=has_bias)
    return randomised(layer, rng)


def batch_norm(draw, rng, mean, variance, n_axes=1):
    kind = getattr(nn, f"BatchNorm{n_axes}d")
    layer = kind(len(mean), affine=not draw.chance("no gain", 0.3))
    layer.running_mean = torch.tensor(mean, dtype=torch.float32)
    layer.running_var = torch.tensor(variance, dtype=torch.float32)
    return randomised(layer, rng)


def randomised(layer, rng):
    for values in layer.parameters():
        values.data = torch.tensor(rng.normal(size=values.shape), dtype=torch.float32)
    return layer
