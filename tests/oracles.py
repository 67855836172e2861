"""Answers worked out by general solvers, which share no code with the package."""

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, brentq, linprog, milp

ORDERS = {"l1": 1, "l2": 2, "linf": np.inf}


def best_gain(slope, low, high, norm, radius):
    """Return the most that slope @ u reaches, for low <= u <= high and |u| <= radius."""
    if norm == "linf":
        box = np.column_stack([np.maximum(low, -radius), np.minimum(high, radius)])
        return -linprog(-slope, bounds=box).fun
    if norm == "l1":
        box = [(0, side) for side in np.r_[high, -low]]
        budget = np.ones((1, len(box)))
        return -linprog(np.r_[-slope, slope], budget, [radius], bounds=box).fun

    def excess(log_level):
        return np.linalg.norm(np.clip(np.exp(log_level) * slope, low, high)) - radius

    log_level = brentq(excess, -50, 50, xtol=1e-14) if excess(50) > 0 else 50
    return slope @ np.clip(np.exp(log_level) * slope, low, high)


def assert_within(moved, X, norm, radius, bounds=(0, 1), scale=1.0, slack=1e-12):
    delta = np.asarray(moved, float) - np.asarray(X, float)
    scale = np.broadcast_to(scale, delta.shape[1])
    assert not delta[:, scale == 0].any()
    lengths = np.linalg.norm(
        delta[:, scale > 0] / scale[scale > 0], ORDERS[norm], axis=1
    )
    assert lengths.max() <= radius * (1 + slack)
    assert (moved >= np.subtract(bounds[0], slack)).all()
    assert (moved <= np.add(bounds[1], slack)).all()
    return lengths


def can_be_broken(layers, x, label, low, high, norm, radius):
    """Decide by mixed-integer programming if a ReLU network can change its class.

    `layers` take the row ``x + u``, for ``low <= u <= high`` in an L1 or L-inf ball.
    """
    width, n_hidden = len(x), sum(len(bias) for _, bias in layers[:-1])
    # The variables: the moves up and down, then each unit's output, then its switch.
    eye = np.eye(2 * width + 2 * n_hidden)
    most = np.r_[np.minimum(high, radius), np.minimum(-low, radius)]
    rules = [LinearConstraint(eye[: 2 * width].sum(axis=0), ub=radius)] * (norm == "l1")
    slope, constant = eye[:width] - eye[width : 2 * width], x
    least, greatest, start = x - most[width:], x + most[:width], 2 * width
    for weight, bias in layers[:-1]:
        slope, constant = weight.T @ slope, constant @ weight + bias
        centre = (least + greatest) / 2 @ weight + bias
        reach = (greatest - least) / 2 @ np.abs(weight)
        least, greatest = np.minimum(centre - reach, 0), np.maximum(centre + reach, 0)
        out, on = (eye[s : s + len(bias)] for s in (start, start + n_hidden))
        rules += [
            LinearConstraint(out - slope, lb=constant),
            LinearConstraint(out - slope - least[:, None] * on, ub=constant - least),
            LinearConstraint(out - greatest[:, None] * on, ub=0),
        ]
        slope, constant, start = out, 0 * bias, start + len(bias)
        least = np.maximum(centre - reach, 0)
    weight, bias = layers[-1]
    slope, constant = weight.T @ slope, constant @ weight + bias
    limits = Bounds(0, np.r_[most, np.full(n_hidden, np.inf), np.ones(n_hidden)])
    return any(
        milp(
            slope[label] - slope[other],
            integrality=np.arange(len(eye)) >= len(eye) - n_hidden,
            bounds=limits,
            constraints=[
                *rules,
                LinearConstraint(
                    slope[other] - slope[label], lb=constant[label] - constant[other]
                ),
            ],
            options={"mip_rel_gap": 1e9},
        ).x
        is not None
        for other in range(len(bias))
        if other != label
    )
