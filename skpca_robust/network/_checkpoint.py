"""Where a fit stopped, as plain arrays, so that a warm start can go on from there."""

from typing import Any

import torch
from skorch import NeuralNet

from ._base import to_array

Checkpoint = dict[str, Any]


def save_checkpoint(net: NeuralNet, generator: torch.Generator) -> Checkpoint:
    """Return the last weights, Adam's moments and the generator's state."""
    state = net.optimizer_.state
    return {
        "weights": {k: to_array(v) for k, v in net.module_.state_dict().items()},
        "moments": {
            name: {k: to_array(v) for k, v in state[parameter].items()}
            for name, parameter in net.module_.named_parameters()
            if parameter in state
        },
        "generator": {generator.device.type: to_array(generator.get_state())},
    }


def load_checkpoint(
    checkpoint: Checkpoint, net: NeuralNet, generator: torch.Generator
) -> None:
    """Put back what `save_checkpoint` returned, and leave `checkpoint` as it is."""
    device = generator.device
    weights = {k: torch.tensor(v) for k, v in checkpoint["weights"].items()}
    net.module_.load_state_dict(weights)
    parameters = dict(net.module_.named_parameters())
    for name, moments in checkpoint["moments"].items():
        net.optimizer_.state[parameters[name]] = {
            k: torch.tensor(v, device=device) for k, v in moments.items()
        }
    # Each kind of device has its own kind of generator.
    if device.type in checkpoint["generator"]:
        generator.set_state(torch.tensor(checkpoint["generator"][device.type]))
