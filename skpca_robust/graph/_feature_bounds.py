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

_CPU = torch.device("cpu")


def feature_bounds(
    steps: Preprocessing, table: Rows, norm: str, radius: float
) -> Interval:
    """Enclose the features, in arrays with a line for each row.

    No category is swapped, and the rounding of steps that mix columns is left out.
    """
    traced, X = steps.traced, steps.numbers(table)
    features = run(steps.steps, table).floats
    low, high, may_be_missing = features.copy(), features.copy(), np.isnan(features)
    if not X.size:
        return Interval(low, high, may_be_missing)
    threat = steps.threat.at(table, X)
    ball = Box(threat, torch.float64, _CPU).ball(torch.tensor(X), norm, radius)
    moving, own = traced.moving, np.flatnonzero(traced.values >= 0)
    if len(mixed := np.setdiff1d(moving, own)) and traced.formulas:
        stages = traced.formulas.only(traced.derived[mixed])
        box = Surroundings(stages, threat, X, stages.start(table, X), ball).box
        parts = (part.T for part in box.at(stages.outputs))
        low[:, mixed], high[:, mixed], may_be_missing[:, mixed] = parts
    elif len(mixed):
        relaxed = relax_features(steps, threat, X, torch.tensor(features), mixed, ball)
        low[:, mixed], high[:, mixed] = affine_ends(*relaxed)
    for end, u in ((low, ball.low), (high, ball.high)):
        values = traced.columnwise(threat.moved(X, u.numpy()))
        # A missing raw value never moves, whatever an imputer has put in its place.
        end[:, own] = np.where(np.isnan(values), features[:, own], values)
    return Interval(np.fmin(low, features), np.fmax(high, features), may_be_missing)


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


def affine_ends(model: ReluModel, ball: Ball, more_error: Any = 0.0) -> np.ndarray:
    """Return the least and the greatest of each output of a model with no hidden layer."""
    error = model.error + more_error
    weights, ends = chain(model.factors[0], model.factors[1:]).T, []
    size = max(1, BLOCK_SIZE // weights.numel())
    for rows in torch.arange(len(model.origin)).split(size):
        gain = 1 if model.gain is None else model.gain[rows, None]
        gradient = weights.expand(len(rows), -1, -1) * gain
        ends.append(
            torch.stack([way * ball[rows].support(way * gradient) for way in (-1, 1)])
        )
    reach = torch.cat(ends, dim=1) * (1 + 1e-9)
    return (model.origin + reach + torch.stack([-error, error])).numpy()
