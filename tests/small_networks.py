"""Small ReLU networks, and their exact worst cases by a grid or by integer programming."""

from dataclasses import replace
from functools import reduce
from itertools import pairwise

import numpy as np
import torch
from scipy.optimize import Bounds, LinearConstraint, milp

from skpca_robust.graph._criterion import OtherClass
from skpca_robust.graph._relaxed import ReluModel
from skpca_robust.threat._norms import BALLS
from skpca_robust.verify._certify import certify_affine, certify_network
from skpca_robust.verify._linear import prove_by_lines


def certify(model, ball, labels, effort):
    certifier = certify_network if model.layers else certify_affine
    return certifier(model, ball, OtherClass(labels), effort)


def certify_linear(model, ball, labels):
    return prove_by_lines(model, ball, OtherClass(labels))


def random_case(seed, norm, hidden, *, n_rows=1, n_inputs=2, n_classes=3, **options):
    """Return a model, a ball and the predicted labels. Some rows are on their bounds.

    `gain` adds columns in units from 1e-6 to 1e12, `error` is a size for the first
    layer's, and `components` is the width of a projection.
    """
    rng = np.random.default_rng(seed)
    widths = [n_inputs, *options.get("components", ()), *hidden, n_classes]
    weights = [torch.tensor(rng.normal(size=s) / s[0] ** 0.5) for s in pairwise(widths)]
    factors = weights[: len(weights) - len(hidden)]
    layers = [
        (2 * weight, torch.tensor(rng.normal(size=weight.shape[1]) / 4))
        for weight in weights[len(factors) :]
    ]
    X = torch.tensor(rng.uniform(-1.2, 1.2, (n_rows, n_inputs))).clamp(-1, 1)
    radius = torch.tensor(rng.uniform(0.3, 1, (n_rows, 1))) * options.get("eps", 0.8)
    ball = BALLS[norm](radius, (-1 - X).maximum(-radius), (1 - X).minimum(radius))
    origin = reduce(torch.matmul, factors, X)
    origin += torch.tensor(rng.normal(size=origin.shape[1]) / 3)
    error = torch.tensor(rng.uniform(size=origin.shape)) * options.get("error", 0)
    gain = None
    if options.get("gain"):
        units = torch.tensor(10 ** rng.uniform(-6, 12, n_inputs))
        gain = torch.tensor(rng.uniform(-1.5, 1.5, X.shape)) * units
        factors[0] = factors[0] / units[:, None]
    model = ReluModel(origin, factors, layers, error, gain)
    return model, ball, logits(model, torch.zeros_like(X)).argmax(dim=1)


def logits(model, u):
    moves = u if model.gain is None else u * model.gain
    values = model.origin + reduce(torch.matmul, model.factors, moves)
    for weight, bias in model.layers:
        values = values.relu() @ weight + bias
    return values


def with_logit_raised(model, target, amount):
    rise = amount * torch.eye(len(logits(model, 0 * model.factors[0].T[:1])[0]))[target]
    if not model.layers:
        return replace(model, origin=model.origin + rise)
    *earlier, (weight, bias) = model.layers
    return replace(model, layers=[*earlier, (weight, bias + rise)])


def grid_margins(model, ball, label):
    """Return how far each class gets above the label on a grid, for two inputs."""
    sides = zip(ball.low[0], ball.high[0], strict=True)
    axes = [torch.linspace(*side, 101, dtype=torch.float64) for side in sides]
    values = logits(model, ball.shrink(torch.cartesian_prod(*axes)))
    return (values - values[:, [label]]).amax(dim=0)


def exact_margin(model, ball, label, target):
    """Return the most that `target` gets above the label, in L1 or L-inf, with errors."""
    first = reduce(torch.matmul, model.factors)
    first = (first if model.gain is None else model.gain.T * first).numpy()
    error, n = model.error[0].numpy(), len(first)
    # The variables: moves up, moves down, errors, then each unit's output and switch.
    low = np.r_[np.zeros(2 * n), -error]
    high = np.r_[ball.high[0].numpy(), -ball.low[0].numpy(), error]
    size = len(low) + 2 * sum(len(weight) for weight, _ in model.layers)
    eye, is_switch = np.eye(size), np.zeros(size)
    t = np.vstack([first, -first, np.eye(len(error))]).T @ eye[: len(low)]
    shift, constraints = model.origin[0].numpy(), []
    if ball.order == 1:
        constraints.append(
            LinearConstraint(eye[: 2 * n].sum(axis=0), ub=ball.radius.item())
        )
    for weight, bias in model.layers:
        used = len(low)
        big = abs(t[:, :used]) @ high + abs(shift)
        z, switch = np.split(eye[used : used + 2 * len(t)], 2)
        constraints += [
            LinearConstraint(z - t, lb=shift),
            LinearConstraint(z - t + big[:, None] * switch, ub=shift + big),
            LinearConstraint(z - big[:, None] * switch, ub=0),
        ]
        low, high = np.r_[low, np.zeros(2 * len(t))], np.r_[high, big, np.ones(len(t))]
        is_switch += switch.sum(axis=0)
        t, shift = weight.numpy().T @ z, bias.numpy()
    result = milp(
        t[label] - t[target],
        constraints=constraints,
        integrality=is_switch,
        bounds=Bounds(low, high),
        options={"mip_rel_gap": 0},
    )
    return shift[target] - shift[label] - result.fun
