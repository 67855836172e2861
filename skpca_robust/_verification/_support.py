"""Upper bounds on linear functions over a ball that is cut by a box."""

import torch
from torch import Tensor

from .._geometry._ball import Ball


def loose_support(ball: Ball, gradient: Tensor) -> Tensor:
    """Bound ``gradient @ u`` by the box and by the ball, each alone.

    `gradient` has shape (n_rows, k, n_columns), and the bounds (n_rows, k). Rows may
    share a gradient of shape (1, k, n_columns).
    """
    up, down = gradient.relu(), gradient.neg().relu_()
    by_box = _weigh(up, ball.high) - _weigh(down, ball.low)
    if ball.order == torch.inf:
        return by_box
    # A column counts only if it can move in the direction that helps.
    can_rise, can_fall = ball.high.sign(), ball.low.sign().abs_()
    if ball.order == 1:
        length = (up * can_rise[:, None]).addcmul_(down, can_fall[:, None]).amax(dim=2)
    else:
        length = (
            _weigh(up.square_(), can_rise) + _weigh(down.square_(), can_fall)
        ).sqrt()
    return by_box.minimum(ball.radius * length)


def support(ball: Ball, gradient: Tensor) -> Tensor:
    """Bound ``gradient @ u`` by the box and the ball together, which is exact.

    The value is the Lagrangian dual's, which is an upper bound at any price of the
    radius. The linear maximiser only suggests that price, so it may fall short.
    """
    loose = loose_support(ball, gradient)
    if ball.order == torch.inf:
        return loose
    room = ball.high[:, None].where(gradient > 0, -ball.low[:, None])
    size = gradient.abs()
    rows = torch.arange(len(gradient)).repeat_interleave(gradient.shape[1])
    move = ball[rows].linear_maximiser(gradient.flatten(0, 1)).abs().view(size.shape)
    rate = size if ball.order == 1 else size / move
    price = rate.where(move * size > 0, torch.inf).amin(dim=2, keepdim=True)
    if ball.order == 1:
        gains, cost = (size - price).relu_().mul_(room), ball.radius
    else:
        move = (size / price).minimum(room)
        gains, cost = move * (size - price / 2 * move), ball.radius.square() / 2
    return torch.fmin(loose, gains.sum(dim=2) + price[..., 0] * cost)


def _weigh(values: Tensor, weights: Tensor) -> Tensor:
    return torch.einsum("nkd,nd->nk", values, weights)
