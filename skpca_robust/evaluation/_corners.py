"""Prove rows of twin boosters by their corners, with one call of each booster."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch

from ..graph._check import check_loose, check_trees
from ..graph._claim import Level
from ..graph._feature_bounds import all_bounds
from ..graph._ops import Opaque, run
from ..graph._predictor import Batch, Predictor
from ..graph._tree_model import TreeModel
from ..graph._twin_ends import LARGEST, Ends, TwinEnds
from ..graph._twins import TwinBoosters

# The trees themselves are compared with the model on so many rows.
_N_COMPARED = 4


class Corners:
    """The `boosters` of a model that earns a proof, whose constraints hold."""

    def __init__(self, predictor: TreeModel, boosters: TwinBoosters) -> None:
        self.predictor, self.boosters, self._is_compared = predictor, boosters, False
        self.reach = TwinEnds(predictor.preprocessing, boosters.read)
        self._last: tuple[Any, ...] = (None,)

    @classmethod
    def of(cls, predictor: Predictor) -> "Corners | None":
        """Return them, unless something can move that has no constraint."""
        if not (
            isinstance(predictor, TreeModel) and (boosters := predictor.forest.twins)
        ):
            return None
        if predictor.claim.level < Level.PROVED or not boosters.are_monotone:
            return None
        corners = cls(predictor, boosters)
        return corners if boosters.read.signs[corners.reach.is_moved].all() else None

    def prove_all_swaps(
        self, batch: Batch, targets: np.ndarray, limits: Sequence[tuple[str, Any]]
    ) -> np.ndarray:
        """Return the `targets` that keep their class under the whole threat."""
        radii = np.array([np.broadcast_to(r, len(targets)) for _, r in limits], float)
        is_safe, rows = np.zeros_like(targets), np.flatnonzero(targets)
        if not (len(rows) and self._covers_swaps):
            return is_safe
        # A proof follows the attack on the same rows.
        norms = [norm for norm, _ in limits]
        if self._last[0] is batch and self._last[1] == norms:
            *_, before, is_tried, was_safe = self._last
            if np.array_equal(before, radii) and is_tried[rows].all():
                return was_safe & targets
        own = list(zip(norms, radii[:, rows, None], strict=True))
        is_safe[rows] = self.prove(batch.take(rows), own, swaps=True)
        self._last = batch, norms, radii, targets.copy(), is_safe
        return is_safe

    def prove(
        self,
        batch: Batch,
        limits: Sequence[tuple[str, np.ndarray]],
        swaps: bool = False,
    ) -> np.ndarray:
        """Return the rows that keep their class under moves of their radii."""
        predictor, boosters = self.predictor, self.boosters
        own = self.reach.own(batch.table)
        each = [self._moved(batch, own, *limit) for limit in limits]
        if any(ends is None for ends in each):
            return np.zeros(len(own), bool)
        low, high, may_vanish = ends = reduce(Ends.hull, filter(None, each))
        is_sure = np.ones(len(own), bool)
        if swaps:
            is_sure = self.reach.add_lookups(ends, batch.table, own)
        if may_vanish.any() or not np.maximum(-low.min(), high.max()) <= LARGEST:
            is_sure &= ~(may_vanish | (low < -LARGEST) | (high > LARGEST)).any(axis=1)
            low[~is_sure] = high[~is_sure] = 0

        criterion = predictor.margins(batch, predictor.decision.tolerance).cpu()
        is_other = np.arange(len(predictor.base)) != criterion.labels.numpy()[:, None]
        scores = boosters.at_corners(low, high, is_other) - predictor.shift
        margins = criterion(torch.from_numpy(scores)).numpy()
        return is_sure & (
            margins + predictor.error + boosters.error < -criterion.tolerance
        )

    @property
    def _covers_swaps(self) -> bool:
        is_constrained = self.boosters.read.signs[self.reach.is_swapped].all()
        return bool(is_constrained) and not self.reach.has_mixed_swaps

    def _moved(
        self, batch: Batch, own: np.ndarray, norm: str, radius: np.ndarray
    ) -> Ends | None:
        """Return the twins' ends, unless the model fails the conversion check."""
        predictor, steps = self.predictor, self.predictor.graph.steps
        if not self._is_compared:
            rows = np.arange(min(len(radius), _N_COMPARED))
            few = batch.take(rows)
            around = predictor.around_or_still(few, norm, radius[rows])
            if isinstance(check_trees(predictor, few, *around), Opaque):
                return None
            self._is_compared = True
        if not steps:
            return self.reach.moved_raw(own, batch.threat, batch.X, radius)
        _, ball = predictor.around_or_still(batch, norm, radius)
        if isinstance(loose := check_loose(predictor, batch, ball), Opaque):
            return None
        traced, features = (
            predictor.preprocessing.traced,
            run(steps, batch.table).floats,
        )
        bounds = all_bounds(traced, features, batch.threat, batch.X, ball, loose)
        return self.reach.moved(own, bounds)
