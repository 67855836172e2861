"""How near each suspect is to an origin of another class."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ..threat._threat import ORDERS
from ._adversarials import Adversarials
from ._bisection import MAX_STEPS, are_apart, between
from ._blocks import Block, BlockEvaluator, Trial

# A share of the distance, which is enough to rank by.
# Each step of a search by predict is dear, and its answer no more precise than this.
_PRECISION, _SEARCH_PRECISION = 1e-3, 5e-2
# A smaller share of the radius is the boundary itself.
_BOUNDARY = 1e-9


class NearestOrigins(BlockEvaluator):
    """The attack of a threat run backward, at a radius of each row's own."""

    threat: Any

    def distances(self, block: Block, found: Adversarials) -> np.ndarray:
        """Return the share of the radius that takes each origin in `found` to its row."""
        threat, X = self.threat, block.batch.X
        origins = np.where(np.isnan(found.values), X, found.values)
        # A relative unit is a share of the origin.
        units = np.where(threat.shares > 0, threat.shares * abs(origins), threat.scale)
        with np.errstate(divide="ignore", invalid="ignore"):
            moves = np.where(abs(X - origins) > 0, (X - origins) / units, 0)
            # One more column, since there may be none.
            length = np.linalg.norm(
                np.c_[moves, np.zeros(len(X))], ORDERS[threat.norm], 1
            )
            shares = np.where(
                length > _BOUNDARY * threat.radius, length / threat.radius, 0
            )
        return np.where(found.is_fooled, shares, np.inf)

    def approach(
        self,
        block: Block,
        rows: np.ndarray,
        nearest: Adversarials,
        distance: np.ndarray,
    ) -> None:
        """Bisect in the mask `rows`, and update `nearest` and `distance`."""
        low, high = np.zeros(len(rows)), np.where(rows, distance, 0)
        # Swaps alone come first.
        trial = low
        precision = _SEARCH_PRECISION if self.predictor.is_sampled else _PRECISION
        for step in range(MAX_STEPS):
            if not (rows := rows & are_apart(low, high, precision, step)).any():
                break
            limits = [(self.threat.norm, trial * self.threat.radius)]
            found = self.attack(block, rows, limits)
            shares = self.distances(block, found)
            nearer = shares < distance
            nearest.update(nearer, found, nearer)
            distance[nearer] = shares[nearer]
            # Under relative units in L1 or L2, an origin may lie a little past its trial.
            high = np.where(found.is_fooled, np.minimum(trial, shares), high)
            low = np.where(found.is_fooled, low, trial)
            trial = between(low, high, step)

    def _trials(self, *args: Any, **kwargs: Any) -> Iterator[Trial]:
        """Narrow the limits too, which under a relative unit depend on the radius."""
        for trial in super()._trials(*args, **kwargs):
            batch, threat = trial.batch, self.threat
            if threat.shares.any():
                own = replace(threat, radius=trial.radius).at(batch.table, batch.X)
                batch = batch._replace(threat=replace(own, radius=threat.radius))
            yield trial._replace(batch=batch)
