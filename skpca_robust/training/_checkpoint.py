"""Where a fit stopped, as plain arrays, so that a warm start can go on from there."""

from collections.abc import Callable
from typing import Any

import torch
from skorch import NeuralNet

from ._base import to_array
from ._units import Layer, Units

Checkpoint = dict[str, Any]


def save_checkpoint(
    net: NeuralNet, generator: torch.Generator, units: Units
) -> Checkpoint:
    """Return the last weights, Adam's moments and the generator's state."""
    state = net.optimizer_.state
    weights = {k: to_array(v) for k, v in net.module_.state_dict().items()}
    return {
        "weights": _with_first_layer(weights, units.folded),
        "moments": {
            name: {k: to_array(v) for k, v in state[parameter].items()}
            for name, parameter in net.module_.named_parameters()
            if parameter in state
        },
        "generator": {generator.device.type: to_array(generator.get_state())},
    }


def load_checkpoint(
    checkpoint: Checkpoint, net: NeuralNet, generator: torch.Generator, units: Units
) -> None:
    """Put back what `save_checkpoint` returned, and leave `checkpoint` as it is."""
    device = generator.device
    weights = _with_first_layer(checkpoint["weights"], units.unfolded)
    net.module_.load_state_dict({k: torch.tensor(v) for k, v in weights.items()})
    parameters = dict(net.module_.named_parameters())
    for name, moments in checkpoint["moments"].items():
        net.optimizer_.state[parameters[name]] = {
            k: torch.tensor(v, device=device) for k, v in moments.items()
        }
    # Each kind of device has its own kind of generator.
    if device.type in checkpoint["generator"]:
        generator.set_state(torch.tensor(checkpoint["generator"][device.type]))


def _with_first_layer(weights: dict[str, Any], change: Callable[..., Layer]) -> Any:
    """Change an MLP's, since the next fit may train in other units."""
    if "weight0" not in weights:
        return weights
    weight, bias = change(weights["weight0"], weights["bias0"])
    return weights | {"weight0": weight, "bias0": bias}
