"""Upper bounds on linear functions over a ball that is cut by a box."""

import torch
from torch import Tensor

from .._geometry._ball import Ball


def support(ball: Ball, gradient: Tensor) -> Tensor:
    """Bound ``gradient @ u`` over the set, for a gradient of shape (n_rows, k, d).

    The value is the Lagrangian dual's, which is an upper bound at any price of the
    radius. The linear maximiser only suggests that price, so it may fall short.
    """
    room = ball.high[:, None].where(gradient > 0, -ball.low[:, None])
    size = gradient.abs()
    by_box = (size * room).sum(dim=2)
    if ball.order == torch.inf:
        return by_box
    rows = torch.arange(len(gradient)).repeat_interleave(gradient.shape[1])
    move = ball[rows].linear_maximiser(gradient.flatten(0, 1)).abs().view(size.shape)
    rate = size if ball.order == 1 else size / move
    price = rate.where(move * size > 0, torch.inf).amin(dim=2, keepdim=True)
    if ball.order == 1:
        gains = (size - price).relu_().mul_(room)
        by_ball = gains.sum(dim=2) + price[..., 0] * ball.radius
    else:
        move = (size / price).minimum(room)
        gains = move * (size - price / 2 * move)
        by_ball = gains.sum(dim=2) + price[..., 0] * ball.radius.square() / 2
    return torch.fmin(by_box, by_ball)


def reach(ball: Ball, gain: Tensor | None, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Bound how far ``(gain * u) @ weight`` can fall and rise, by matrix products.

    It takes the box and the ball in turn, so it is looser than `support`.
    """
    low, high = ball.low, ball.high
    if gain is not None:
        low, high = (gain * low).minimum(gain * high), (gain * low).maximum(gain * high)
    middle, spread = (high + low) / 2 @ weight, (high - low) / 2 @ weight.abs()
    fall, rise = spread - middle, spread + middle
    if ball.order == torch.inf:
        return fall, rise
    scale = (high > low).to(weight.dtype) * (1 if gain is None else gain.abs())
    if ball.order == 2:
        lengths = (scale.square() @ weight.square()).sqrt()
    elif gain is None:
        lengths = weight.abs().amax(dim=0)
    else:
        lengths = torch.stack([(s[:, None] * weight.abs()).amax(dim=0) for s in scale])
    return fall.minimum(ball.radius * lengths), rise.minimum(ball.radius * lengths)
