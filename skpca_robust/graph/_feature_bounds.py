"""The interval of each feature, while a row's numbers move within the threat."""

from typing import Any

import numpy as np
import torch

from ..data._matrices import BLOCK_SIZE
from ..data._rows import Rows
from ..data._tensors import to_tensor
from ..threat._ball import Ball
from ..threat._box import Box
from ..threat._region import Region
from ._affine import chain
from ._formula_paths import Surroundings
from ._heads import DenseHead
from ._intervals import Interval
from ._local import LocalModel
from ._ops import run
from ._preprocessing import Preprocessing
from ._relaxed import ReluModel
from ._trace import Trace

_CPU = torch.device("cpu")


def feature_bounds(
    steps: Preprocessing, table: Rows, norm: str, radius: float
) -> Interval:
    """Enclose the features, in arrays with a line for each row.

    No category is swapped, and the rounding of steps that mix columns is left out.
    """
    traced, X = steps.traced, steps.numbers(table)
    features, threat = run(steps.steps, table).floats, steps.threat.at(table, X)
    box = Box(threat, torch.float64, _CPU, steps.has_missing)
    ball, loose = box.ball(torch.from_numpy(X), norm, radius), None
    if len(traced.loose) and traced.formulas:
        stages = traced.formulas.only(traced.derived[traced.loose])
        start = stages.start(table, X)
        loose = Surroundings(stages, threat, X, start, ball).enclosed_outputs
    elif len(traced.loose):
        given = torch.tensor(features), traced.loose, ball
        relaxed = relax_features(steps, threat, X, *given)
        loose = Interval.of(*affine_ends(*relaxed, is_quick=True))
    return all_bounds(traced, features, threat, X, ball, loose)


def all_bounds(
    traced: Trace,
    features: np.ndarray,
    threat: Region,
    X: np.ndarray,
    ball: Ball,
    loose: Interval | None,
) -> Interval:
    """Enclose all `features`, given those that are `loose`."""
    ends, own = [], traced.straight
    for way, u, further in ((-1, ball.low, np.fmin), (1, ball.high, np.fmax)):
        values = traced.columnwise(threat.outermost(X, u.numpy(force=True), way))
        # A missing raw value never moves, whatever an imputer has put in its place.
        if len(own) == features.shape[1]:
            ends.append(further(features, values, out=values))
            continue
        ends.append(end := features.copy())
        if len(own):
            end[:, own] = further(features[:, own], values)
    bounds = Interval(ends[0], ends[1], np.isnan(features))
    if loose is not None:
        for whole, part in zip(bounds, loose, strict=True):
            whole[:, traced.loose] = part
    return bounds


def relax_features(
    steps: Preprocessing,
    threat: Region,
    X: np.ndarray,
    features: torch.Tensor,
    columns: np.ndarray,
    ball: Ball,
) -> tuple[ReluModel, Ball]:
    """Return some `columns` of the `features` as an affine model."""

    def tensor(array: Any) -> torch.Tensor:
        return to_tensor(array, features.device, torch.float64)

    factors = [tensor(factor).to_dense() for factor in steps.factors]
    *first, final = factors or [torch.eye(features.shape[1]).to(features)]
    paths = steps.paths(threat, tensor(X), ball)
    factors = [*first, final[:, columns]]
    return LocalModel(features[:, columns], factors, DenseHead([]), paths).relaxed(ball)


def affine_ends(
    model: ReluModel, ball: Ball, more_error: Any = 0.0, is_quick: bool = False
) -> np.ndarray:
    """Bound each output of a model with no hidden layer: exactly, unless it `is_quick`."""
    error, n_rows = model.error + more_error, len(model.origin)
    weights, ends = chain(model.factors[0], model.factors[1:]).T[None], []
    support = type(ball).loose_support if is_quick else type(ball).support
    is_shared = is_quick and model.gain is None
    size = n_rows if is_shared else max(1, BLOCK_SIZE // weights.numel())
    for rows in torch.arange(n_rows).split(size):
        gain = 1 if model.gain is None else model.gain[rows, None]
        gradient = weights if is_shared else weights.expand(len(rows), -1, -1) * gain
        sides = [way * support(ball[rows], way * gradient) for way in (-1, 1)]
        ends.append(torch.stack(sides))
    reach = torch.cat(ends, dim=1) * (1 + 1e-9)
    return (model.origin + reach + torch.stack([-error, error])).numpy()
