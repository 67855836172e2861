"""A model behind formulas, in the form that certificates take, over parts of its boxes."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from ..threat._ball import Ball
from ._affine import rounding
from ._cells import Cells
from ._formula_paths import Parts, Surroundings, reach
from ._intervals import Interval
from ._local import LocalModel
from ._network_model import NetworkModel
from ._predictor import Batch
from ._relaxed import ReluModel
from ._tree_model import TreeModel

# For our own float64 sums.
_OWN_SHARE = 2.0**-44


def surroundings(predictor: TreeModel, batch: Batch, ball: Ball) -> Surroundings:
    """Return the trees' loose features around these rows."""
    assert predictor.formulas is not None
    base = predictor.formulas.start(batch.table, batch.X)
    return Surroundings(predictor.formulas, batch.threat, batch.X, base, ball)


@dataclass(frozen=True)
class Enclosure:
    """A `batch` of rows, with their `surroundings`."""

    predictor: Any
    batch: Batch
    surroundings: Surroundings

    def over(self, parts: Parts, bounds: Interval) -> tuple[Any, Ball]:
        """Return a model and a ball that reach all that these parts do."""
        raise NotImplementedError

    def whole(self) -> tuple[Any, Ball]:
        """Do so for each row's own box."""
        return self.over(self.surroundings.whole, self.surroundings.box)


@dataclass(frozen=True)
class LayerEnclosure(Enclosure):
    """`error` bounds the rounding of the first layer at the rows themselves.

    A formula need not be largest at a corner, so the rest is bounded from its enclosure.
    """

    predictor: NetworkModel
    model: LocalModel
    error: torch.Tensor

    def over(self, parts: Parts, bounds: Interval) -> tuple[ReluModel, Ball]:
        predictor, rows = self.predictor, torch.from_numpy(parts.rows)
        relaxation = self.surroundings.relax(parts, bounds)
        size = reach(relaxation).numpy() @ predictor.preprocessing.traced.growth
        (stem, *_, slack), dtype = predictor.layers, predictor.decision.dtype
        inherited = (self.surroundings.stages.share + _OWN_SHARE) * size
        # The result is no larger than its terms, and is rounded once more.
        _, more = rounding(stem.factors, 2 * size, inherited, np.zeros(1), dtype)
        for terms, _ in filter(None, slack[:1]):
            more += size @ terms
        model, ball = self.model[rows.to(predictor.device)].enclosed(relaxation)
        total = model.error + self.error[rows] + torch.from_numpy(2 * more)
        return replace(model, error=total, slack=predictor.slack_on_cpu), ball


@dataclass(frozen=True)
class TreeEnclosure(Enclosure):
    """The values that its stages give are the loose features."""

    predictor: TreeModel

    def over(self, parts: Parts, bounds: Interval) -> tuple[Cells, Ball]:
        around = self.surroundings
        raw = np.array(around.raw_ends(parts))
        loose = self.predictor.loose_ends(bounds.at(around.stages.outputs))
        cells = self._between(parts, raw)
        low, high = np.concatenate([[cells.low, cells.high], loose], axis=2)
        return replace(cells, low=low, high=high), self._balls(parts)

    def at_points(self, parts: Parts, u: np.ndarray) -> tuple[Cells, Ball]:
        """Return the trees once `u` has set the columns that feed formulas.

        The solver can then attack the other columns. It proves nothing.
        """
        around = self.surroundings
        is_set = np.isin(range(u.shape[1]), around.stages.feeds)
        u = u * is_set
        low, high = (np.where(is_set, u, side) for side in (parts.low, parts.high))
        parts = parts._replace(low=low, high=high)
        values = around.values(parts.rows, u)
        raw = np.where(is_set, values[: len(is_set)].T, around.raw_ends(parts))
        cells, ball = self._between(parts, raw), self._balls(parts)
        cells.features[:, self.predictor.loose] = values[around.stages.outputs].T
        variable = cells.splits.variable
        splits = cells.splits._replace(
            variable=np.where(variable < len(is_set), variable, -1)
        )
        radius = ball.radius.new_tensor(np.nan_to_num(parts.nearest(around.ball)[1]))
        return replace(cells, splits=splits, known={}), replace(ball, radius=radius)

    @cached_property
    def _cells(self) -> Cells:
        return self.predictor.cells(self.batch, self.surroundings.ball)

    def _between(self, parts: Parts, raw: np.ndarray) -> Cells:
        cells = self._cells[torch.from_numpy(parts.rows)]
        steps = np.rint(np.array([parts.low, parts.high]) * cells.threat.scale)
        low, high = np.where(cells.threat.is_integer, steps + 0 * cells.X, raw)
        return replace(cells, low=low, high=high)

    def _balls(self, parts: Parts) -> Ball:
        ball = self.surroundings.ball
        return ball[torch.from_numpy(parts.rows).to(ball.low.device)]
