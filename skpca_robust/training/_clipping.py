"""Sum the rows' clipped gradients on a dense ReLU network, without forming any of them."""

from dataclasses import replace
from itertools import islice

import torch
from torch import Tensor

from ._mlp import MLP

# Behind a hidden layer, the last one has this part in a row's gradient, and in a step.
# That leaves more of the clipping norm to the features that the network learns.
LAST_LAYER_SHARE = 0.5
# Beyond this squared length, float32 cannot be trusted with a row's gradient norm.
_LARGEST_SQUARE = 1e24
_ROUNDING = torch.finfo(torch.float32).eps


@torch.no_grad()
def clipped_gradient_sum(
    network: MLP,
    copies: Tensor,
    labels: Tensor,
    max_norm: float | Tensor,
    weights: Tensor | None = None,
) -> Tensor:
    """Return the sum of the rows' cross-entropy gradients, each clipped to `max_norm`.

    `copies` has shape (n_copies, n_rows, n_features). A row's gradient is half that of its
    first copy and half the mean of any others'. The rows' `weights` are at most 1, and
    apply after the clip, which would otherwise undo them.
    """
    n_copies, n_rows, _ = copies.shape
    # torch vectorises along the last axis, which a few classes do not fill. Here and
    # below, a transpose then makes a product or a softmax several times faster.
    *earlier, (weight, bias) = network.layers
    whole = replace(network.whole, layers=[*earlier, (weight.T.contiguous().T, bias)])
    *inputs, logits = whole.forward(copies.flatten(0, 1), in_place=True)
    error = logits.T.softmax(dim=0).T.contiguous()
    error.scatter_add_(1, _for_copies(labels, n_copies), -torch.ones_like(error[:, :1]))
    if n_copies > 1:
        error[:n_rows] /= 2
        error[n_rows:] /= 2 * (n_copies - 1)
    errors = [*islice(whole.backward(inputs, error), len(inputs))][::-1]
    if len(errors) > 1:
        error.mul_(LAST_LAYER_SHARE)

    # The 1 is the input of the bias.
    input_squares, error_squares = _squares(inputs) + 1, _squares(errors)
    # On a dense layer, the gradient is the outer product of the input and the error.
    squares = (input_squares * error_squares).sum(dim=0)
    is_sound = input_squares.amax(dim=0) < _LARGEST_SQUARE
    if n_copies > 1:
        squares = _squares_of_sums(inputs, errors, squares.view(n_copies, n_rows))
        is_sound = is_sound.view(n_copies, n_rows).all(dim=0)
    is_sound &= squares.isfinite()
    if not is_sound.all():
        # One row that overflows would turn every weight to NaN, and so betray itself.
        limits = max_norm[is_sound] if isinstance(max_norm, Tensor) else max_norm
        weights = None if weights is None else weights[is_sound]
        return clipped_gradient_sum(
            network, copies[:, is_sound], labels[is_sound], limits, weights
        )
    factors = (max_norm / squares.sqrt_()).clamp_max_(1)
    if weights is not None:
        factors *= weights
    factors, sums = _for_copies(factors, n_copies), []
    for values, error in zip(inputs, errors, strict=True):
        error.mul_(factors)
        is_narrow = error.shape[1] < values.shape[1]
        gradient = (error.T @ values).T if is_narrow else values.T @ error
        sums += [gradient.flatten(), error.sum(dim=0)]
    return torch.cat(sums)


def _for_copies(values: Tensor, n_copies: int) -> Tensor:
    """Return a column with each row's value. Unlike `repeat`, one copy costs nothing."""
    return values.expand(n_copies, -1).reshape(-1, 1)


def _squares(matrices: list[Tensor]) -> Tensor:
    return torch.stack([torch.linalg.vector_norm(m, dim=1) for m in matrices]).square_()


def _squares_of_sums(inputs: list[Tensor], errors: list[Tensor], own: Tensor) -> Tensor:
    """Bound the squared norm of the sum of each row's copies' gradients, from above."""
    (n_copies, n_rows), squares = own.shape, own.sum(dim=0)
    # Long gradients that cancel could round to a sum that seems to need no clip.
    width = max(matrix.shape[1] for matrix in inputs + errors)
    squares *= 1 + 4 * (width + len(inputs)) * n_copies * _ROUNDING
    for layer in zip(inputs, errors, strict=True):
        values, error = (part.view(n_copies, n_rows, part.shape[1]) for part in layer)
        for k in range(1, n_copies):
            shared = torch.linalg.vecdot(values[:k], values[k]) + 1
            squares += 2 * (shared * torch.linalg.vecdot(error[:k], error[k])).sum(
                dim=0
            )
    return squares
