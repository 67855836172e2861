"""Steps of private training that count the classes, or calibrate the probabilities."""

import numpy as np
import torch
from torch import Tensor

from ..data._people import People
from ..mechanisms._step import warn_of
from ..mechanisms._sums import NoisySums
from ._mlp import MLP

# In deviations of the noise: a count that is smaller may be that of an absent class.
_CLEAR = 3
_N_BISECTIONS, _LOG2_TEMPERATURES = 5, (0.0, 4.0)


def counting_steps(n_steps: int) -> int:
    """Return how many of the steps count the classes, for balanced weights."""
    return max(n_steps // 25, 1)


def calibrating_steps(n_steps: int) -> int:
    """Return how many of the steps find the temperature."""
    return _N_BISECTIONS * ((n_steps + 50) // 100 if n_steps < 200 else n_steps // 100)


def balanced_weights(
    labels: np.ndarray, n_classes: int, people: People, sums: NoisySums
) -> np.ndarray:
    """Return weights of at most 1, from noised counts. A row's term is one-hot."""
    n_steps, counts = counting_steps(sums.run.n_steps), np.zeros(n_classes)
    for _ in range(n_steps):
        rows = sums.batch(people)
        shares = people.weighted(np.ones(len(rows)), rows)
        counts += sums.release(np.bincount(labels[rows], shares, n_classes))
    is_clear = counts > _CLEAR * sums.run.noise_multiplier * n_steps**0.5
    if is_clear.sum() < 2:
        warn_of([_TOO_RARE])
        return np.ones(n_classes)
    # Were an absent class to set the scale, every row would weigh next to nothing.
    least = counts[is_clear].min()
    return least / counts.clip(min=least)


_TOO_RARE = (
    "Fewer than two classes have a count that stands clear of the noise, so "
    "class_weight='balanced' has no effect. Give the weights as a dict, from public "
    "knowledge. This warning follows from noised values, and costs no privacy."
)


@torch.no_grad()
@torch.autocast("cpu", enabled=False)
def calibrate_probabilities(
    network: MLP,
    features: Tensor,
    labels: Tensor,
    weights: Tensor,
    people: People,
    sums: NoisySums,
) -> None:
    """Divide the logits by the temperature at which confidence matches accuracy.

    Clipping spares the network its worst mistakes, which leaves it overconfident. A row's
    term is its confidence, less 1 if it is right, times its class's weight.
    """
    if not (n_steps := calibrating_steps(sums.run.n_steps) // _N_BISECTIONS):
        return
    low, high = _LOG2_TEMPERATURES
    for _ in range(_N_BISECTIONS):
        middle, excess = (low + high) / 2, 0.0
        for _ in range(n_steps):
            rows = torch.from_numpy(sums.batch(people))
            logits = network(features[rows]).double()
            confidence, predicted = (logits / 2**middle).softmax(dim=1).max(dim=1)
            terms = (confidence - (predicted == labels[rows]).double()).nan_to_num_(0)
            total = people.total((terms * weights[labels[rows]]).numpy(), rows.numpy())
            excess += sums.release(np.array([float(total)]))[0]
        low, high = (middle, high) if excess > 0 else (low, middle)
    for values in network.layers[-1]:
        values.div_(2 ** ((low + high) / 2))
