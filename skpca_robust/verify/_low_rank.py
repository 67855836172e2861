"""Guess the multipliers of many rows and targets at once. No proof rests on this file.

The quadratic bound is the dual of an ascent in which each x and each unit is a short
vector: its mean, and a few numbers for its spread. That ascent only multiplies by the
network's own weights, and the forces at its top are the multipliers. It runs in float32
on the model's device, and its steps read nothing back.
"""

from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import torch
from torch import Tensor

from ..graph._affine import chain
from ..graph._criterion import Criterion
from ..graph._sparse import Matrix, for_search
from ._linear import LinearBounds

_RANK = 5
# Pairs with `_AMPLE` room skip the later rounds.
_ROUNDS, _AMPLE = (4, 8), 0.3
# As shares of a unit's range: where its slope turns, and its least spread.
_TURN, _LEAST_SPREAD = 0.03, 0.02
_CPU_VALUES, _GPU_VALUES = 2**18, 2**25

# On a layer's z: the gradient, the lift and d.
_Forces = tuple[Tensor, Tensor, Tensor]


class Guess(NamedTuple):
    """For each pair, its multipliers, for the margin in the units of the outputs.

    `units` is (a, b, d) by hidden unit, each rescaled to a range of width 1. `room` is
    the share by which the inputs' multipliers could grow before the bound reaches 0.
    """

    room: Tensor
    box: Tensor
    budget: Tensor
    units: Tensor


def guess_multipliers(
    bounds: LinearBounds, criterion: Criterion, rows: Tensor, targets: Tensor
) -> Guess:
    """Return a guess for each of these rows and its target, in float64 on the CPU."""
    model, guesses = bounds.model, []
    factors, weights = (
        [for_search(matrix, model.device, torch.float32) for matrix in matrices]
        for matrices in (model.factors, [weight for weight, _ in model.layers[:-1]])
    )
    width = max(len(factors[0]), *(len(weight) for weight, _ in model.layers))
    n_values = _CPU_VALUES if model.device.type == "cpu" else _GPU_VALUES
    for pairs in torch.arange(len(rows)).split(max(n_values // (_RANK * width), 1)):
        own = rows[pairs]
        ascent = Ascent(bounds[own], criterion[own], targets[pairs], factors, weights)
        guess, left = ascent.run(_ROUNDS[0]), torch.arange(len(own)).to(model.device)
        for n_steps in _ROUNDS[1:]:
            if (is_tight := guess.room[left] < _AMPLE).any():
                left = left[is_tight]
                ascent.keep(is_tight.nonzero()[:, 0])
                for values, better in zip(guess, ascent.run(n_steps), strict=True):
                    values[left] = better
        guesses.append(guess)
    return Guess(*(torch.cat(parts).cpu() for parts in zip(*guesses, strict=True)))


@dataclass
class _ByPair:
    def __getitem__(self, pairs: Tensor) -> Self:
        return type(self)(*(getattr(self, part.name)[pairs] for part in fields(self)))


@dataclass
class _Layer(_ByPair):
    """Hidden units, each rescaled by its `width`. Vectors lie along axis 1, mean first.

    `floor` is the least output: 0, or -inf for a unit that skips the ReLU.
    """

    bias: Tensor
    width: Tensor
    above: Tensor
    slope: Tensor
    t: Tensor
    is_on: Tensor
    floor: Tensor

    def back(self, push: Tensor) -> tuple[Tensor, Tensor, tuple[Tensor, Tensor]]:
        """From the gradient on z, give that on t, where z points, and two multipliers.

        z lies on the sphere of which t is a diameter, which takes the multiplier d. Its
        mean is at least relu of t's mean, which takes the `lift`.
        """
        mean, is_unstable = self.t[:, 0], self.slope == 0.5
        square = self.t.square().sum(dim=1).add_(_LEAST_SPREAD**2)
        turn = (mean.square() + _TURN**2).rsqrt_().mul_(mean)
        self.is_on = self.is_on.lerp(turn.add_(1).div_(2), 0.5)
        if push.shape[1] == 1:
            ahead = length = push[:, 0].relu()
        else:
            aside = push[:, 1:].square().sum(dim=1)
            least = (aside * mean.square() / (square - mean.square())).sqrt_()
            ahead = push[:, 0].maximum(least)
            length = aside.addcmul_(ahead, ahead).sqrt_()
        d, lift = length * square.rsqrt_(), (ahead - push[:, 0]) * is_unstable
        gradient = self.t * (d * is_unstable).div_(2)[:, None]
        gradient[:, : push.shape[1]].addcmul_(push, self.slope[:, None])
        gradient[:, 0].addcmul_(lift, 0.5 - self.is_on)
        way = push / length.add(1e-30)[:, None]
        way[:, 0] = ahead / length.add(1e-30)
        return gradient, way, (ahead - push[:, 0], d)

    def forward(self, way: Tensor) -> Tensor:
        """Return z, which points that way."""
        radius = self.t.square().sum(dim=1).sqrt_().mul_(self.slope == 0.5).div_(2)
        z = (self.t[:, : way.shape[1]] * self.slope[:, None]).addcmul_(
            way, radius[:, None]
        )
        z[:, 0].clamp_(min=self.t[:, 0].maximum(self.floor))
        return z

    def multipliers(self, push: Tensor, lift: Tensor, d: Tensor) -> Tensor:
        least = 0.01 * push[:, 0].abs() + 1e-7
        a = (lift * (1 - self.is_on) + least) / self.above
        b = (lift * self.is_on + least) / (1 - self.above)
        return torch.stack([a, b, d + least], dim=1)


@dataclass
class _Inputs(_ByPair):
    """x in [-1, 1], which moves a path by `reach`, under the budget of an L2 ball."""

    reach: Tensor
    square: Tensor
    linear: Tensor
    level: Tensor
    price: Tensor

    def best(self, gradient: Tensor) -> tuple[Tensor, Tensor]:
        """Return the x that goes furthest along a gradient, and the box's multipliers."""
        if not self.price.shape[1]:
            length = gradient.square().sum(dim=1).add_(1e-18).sqrt_()
            return gradient.div_(length[:, None]), length.div_(2)
        ahead, aside = gradient[:, 0], gradient[:, 1:].square().sum(dim=1).add_(1e-18)
        whole = (ahead.square() + aside).div_(self.square + 1e-12).sum(1, keepdim=True)
        self.price = self.price.minimum(whole.sqrt_() / 2)
        spent = torch.ones_like(self.price)
        for _ in range(3):
            self.price = self.price * spent.clamp(0.01, 100) ** 0.7
            net, by_norm = ahead - self.price * self.linear, self.price * self.square
            length = aside.addcmul(net, net).sqrt_()
            curvature = (length / 2).maximum(by_norm)
            terms = (length / curvature).square_().mul_(self.square).div_(4)
            terms.addcdiv_(self.linear * net, curvature, value=0.5)
            spent = terms.sum(dim=1, keepdim=True) + self.level
        gradient[:, 0] = net
        box = (curvature - by_norm).maximum(1e-4 * curvature)
        return gradient.div_(2 * curvature[:, None]), box

    def size(self, box: Tensor) -> Tensor:
        """Return what the bound would gain, at most, were these multipliers doubled."""
        size = box.sum(dim=1, keepdim=True)
        if not self.price.shape[1]:
            return size
        pull, curvature = self.price * self.linear, box + self.price * self.square
        shift = (pull.square() / curvature).sum(dim=1, keepdim=True) / 4
        return size + shift + self.price * (1 - self.level)


class Ascent:
    """The ascent of each row's margin for its target, in L2 or L-inf."""

    def __init__(
        self,
        bounds: LinearBounds,
        criterion: Criterion,
        targets: Tensor,
        factors: list[Matrix],
        weights: list[Matrix],
    ) -> None:
        model, ball = bounds.model, bounds.ball
        self.factors, self.weights = factors, weights

        def cast(*values: Tensor) -> list[Tensor]:
            return [v.to(factors[0].device, torch.float32) for v in values]

        middle, half = (ball.high + ball.low) / 2, (ball.high - ball.low) / 2
        gain = 1 if model.gain is None else model.gain
        n_budgets = int(ball.order == 2)
        shift, share = (
            v[:, : v.shape[1] * n_budgets] / ball.radius for v in (middle, half)
        )
        level = shift.square().sum(dim=1, keepdim=True)
        price = torch.full((len(half), n_budgets), torch.inf)
        self.inputs = _Inputs(
            *cast(half * gain, share**2, 2 * shift * share, level, price)
        )

        weight, bias = model.layers[-1]
        contrast, offset = criterion.function(bounds.errors[-1], targets)
        push = contrast @ weight.T
        biases = [model.origin + chain(middle * gain, model.factors)]
        biases += [b.expand(len(half), -1) for _, b in model.layers[:-1]]
        biases[-1] = biases[-1] + push.sign() * bounds.errors[-2]
        self.layers: list[_Layer] = []
        seeded, values = torch.Generator().manual_seed(0), biases[0]
        for depth, (lower, upper) in enumerate(bounds.ranges):
            if depth:
                values = model.activate(depth - 1, values)
                values = values @ model.layers[depth - 1][0] + biases[depth]
            width = (upper - lower).clamp_min(1e-30)
            above = (upper / width).clamp(1e-3, 1 - 1e-3)
            slope = ((upper > 0).float() + (lower >= 0)) / 2
            floor = torch.zeros_like(slope)
            if (mask := model.passing(depth)) is not None:
                slope[:, mask], floor[:, mask] = 1, -torch.inf
            noise = torch.randn(
                _RANK, width.shape[1], generator=seeded, dtype=torch.float32
            )
            t = (0.05 * noise).repeat(len(width), 1, 1)
            t[:, 0] = (values / width).clamp(-1e6, 1e6)
            self.layers.append(
                _Layer(*cast(biases[depth], width, above, slope, t, above, floor))
            )
        push = push * width
        scale = (push.abs() * (slope > 0)).sum(dim=1, keepdim=True).clamp_min(1e-300)
        constant = (contrast @ bias + offset)[:, None] + criterion.tolerance
        self.push, self.constant = cast((push / scale)[:, None], constant / scale)
        self.scale = scale.to(self.push.device)

    def keep(self, pairs: Tensor) -> None:
        """Go on with these pairs alone."""
        self.inputs, self.layers = (
            self.inputs[pairs],
            [part[pairs] for part in self.layers],
        )
        self.push, self.constant = self.push[pairs], self.constant[pairs]
        self.scale = self.scale[pairs]

    def run(self, n_steps: int) -> Guess:
        """Climb for so many more steps."""
        for _ in range(n_steps):
            x, _, ways, _ = self._back()
            self._forward(x, ways)
        _, box, ways, forces = self._back()
        z = self.layers[-1].forward(ways[-1])
        value = (z * self.push).sum(dim=2) + self.constant
        price, size = self.inputs.price, self.inputs.size(box)
        by_layer = zip(self.layers, forces, strict=True)
        units = torch.cat([layer.multipliers(*own) for layer, own in by_layer], dim=2)
        room, scale = (-value / size).nan_to_num_(-torch.inf)[:, 0], self.scale
        return Guess(room, box * scale, price * scale, units * scale[..., None])

    def _back(self) -> tuple[Tensor, Tensor, list[Tensor], list[_Forces]]:
        push, ways, forces = self.push, [], []
        for depth, layer in reversed(list(enumerate(self.layers))):
            gradient, way, pair = layer.back(push)
            ways.append(way)
            forces.append((push, *pair))
            push = gradient.div_(layer.width[:, None])
            if depth:
                push = push @ self.weights[depth - 1].T
                push *= self.layers[depth - 1].width[:, None]
        push = chain(push, [factor.T for factor in reversed(self.factors)])
        x, box = self.inputs.best(push.mul_(self.inputs.reach[:, None]))
        return x, box, ways[::-1], forces[::-1]

    def _forward(self, x: Tensor, ways: list[Tensor]) -> None:
        t = chain(x.mul_(self.inputs.reach[:, None]), self.factors)
        for depth, (layer, way) in enumerate(zip(self.layers, ways, strict=True)):
            t[:, 0] += layer.bias
            layer.t = t.div_(layer.width[:, None])
            if depth < len(self.weights):
                t = layer.forward(way).mul_(layer.width[:, None]) @ self.weights[depth]
