"""DP-SGD for dense ReLU networks, without forming any row's gradient."""

from collections.abc import Callable
from itertools import islice

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from tqdm.auto import trange

from ..data._people import People
from ..mechanisms._sums import NoisySums
from ._large_rows import LargeRows
from ._mlp import MLP

# From a batch's positions, features and labels, to the features to train on.
BatchAttack = Callable[[Tensor, Tensor, Tensor], Tensor]

# Beyond this squared length, float32 cannot be trusted with a row's gradient norm.
_LARGEST_SQUARE = 1e24
# Adam's usual decay rates.
_MOMENTUM, _MEMORY = 0.9, 0.999


@torch.no_grad()
def clipped_gradient_sum(
    network: MLP,
    features: Tensor,
    labels: Tensor,
    max_norm: float | Tensor,
    weights: Tensor | None = None,
    shares: Tensor | None = None,
) -> Tensor:
    """Return the sum of the rows' cross-entropy gradients, each clipped to `max_norm`.

    A row's gradient on a dense layer is the outer product of the layer's input and the
    gradient on its output, so its norm is the product of theirs. The `weights` of the
    classes are at most 1, and apply after the clip, which would otherwise undo them.
    So do the rows' `shares` of their persons.
    """
    *inputs, logits = network.whole.forward(features, in_place=True)
    # torch vectorises along the last axis, which a few classes do not fill.
    error = logits.T.softmax(dim=0).T.contiguous()
    error.scatter_add_(1, labels[:, None], -torch.ones_like(error[:, :1]))
    errors = [*islice(network.whole.backward(inputs, error), len(inputs))][::-1]

    # The 1 is the input of the bias.
    input_squares, error_squares = _squares(inputs) + 1, _squares(errors)
    norms = (input_squares * error_squares).sum(dim=0).sqrt_()
    is_sound = (input_squares < _LARGEST_SQUARE).all(dim=0) & norms.isfinite()
    if not is_sound.all():
        # One row that overflows would turn every weight to NaN, and so betray itself.
        limits = max_norm[is_sound] if isinstance(max_norm, Tensor) else max_norm
        shares = None if shares is None else shares[is_sound]
        return clipped_gradient_sum(
            network, features[is_sound], labels[is_sound], limits, weights, shares
        )
    factors = (max_norm / norms).clamp_max_(1)[:, None]
    if weights is not None:
        factors *= weights.index_select(0, labels)[:, None]
    if shares is not None:
        factors *= shares[:, None]
    sums = []
    for values, error in zip(inputs, errors, strict=True):
        error.mul_(factors)
        sums += [(values.T @ error).flatten(), error.sum(dim=0)]
    return torch.cat(sums)


def _squares(matrices: list[Tensor]) -> Tensor:
    return torch.stack([torch.linalg.vector_norm(m, dim=1) for m in matrices]).square_()


def noisy_gradient(
    network: MLP,
    features: Tensor,
    labels: Tensor,
    sums: NoisySums,
    max_norm: float,
    attack: BatchAttack | None = None,
    large: LargeRows | None = None,
    weights: Tensor | None = None,
    *,
    people: People,
) -> Tensor:
    """Release one noised sum of gradients, in units of `max_norm`."""
    # torch draws neither the batch nor the noise: its generator has a 32-bit seed.
    rows = torch.from_numpy(sums.batch(people))
    features, labels = features.index_select(0, rows), labels.index_select(0, rows)
    if attack is not None and len(rows):
        features = attack(rows, features, labels)
    limits = max_norm if large is None else max_norm * large.count(rows)
    shares = None if people.shares is None else torch.from_numpy(people.shares)[rows]
    total = clipped_gradient_sum(network, features, labels, limits, weights, shares)
    return torch.from_numpy(sums.release(total.double().numpy() / max_norm)).float()


@torch.no_grad()
@torch.autocast("cpu", enabled=False)
def train_privately(
    network: MLP,
    gradient: Callable[[], Tensor],
    n_steps: int,
    learning_rate: float,
    verbose: bool,
) -> None:
    """Take Adam's steps along released gradients, and average the later weights.

    Where noise dominates, Adam divides by its size, so one rate suits every epsilon.
    """
    weights = parameters_to_vector(network.parameters())
    # The layers become views of this one vector.
    vector_to_parameters(weights, network.parameters())
    first, second, average = (torch.zeros_like(weights) for _ in range(3))
    n_unaveraged = n_steps // 2
    for step in trange(1, n_steps + 1, unit="step", disable=not verbose):
        released = gradient()
        first.lerp_(released, 1 - _MOMENTUM)
        second.lerp_(released.square_(), 1 - _MEMORY)
        size = learning_rate * (1 - _MEMORY**step) ** 0.5 / (1 - _MOMENTUM**step)
        weights.addcdiv_(first, second.sqrt().clamp_min_(1e-12), value=-size)
        if step > n_unaveraged:
            average.lerp_(weights, 1 / (step - n_unaveraged))
    weights.copy_(average)
