"""Fit a booster to each class's corners, or one to the second of two."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.parallel import Parallel, delayed
from tqdm.auto import tqdm

from ..convert._constrained import Booster, booster_of
from ..data._columns import Columns
from ..graph._claim import UnsupportedModelError
from ..graph._ops import Opaque
from ..graph._trees import Trees
from ..graph._twins import Twins
from ._corner_rows import CornerRows, Part
from ._leaf_refit import Levels, refit_leaves


class Boosting(NamedTuple):
    """The user's `booster`, and the `corners` of its `columns` to train and to stop on."""

    booster: Booster
    twins: Twins
    columns: Columns
    corners: CornerRows
    train: Part
    valid: Part
    n_classes: int
    refits: bool

    def run(self, n_jobs: int | None, verbose: bool) -> list[Any]:
        """Return the fitted boosters."""
        order = np.random.default_rng(0).permutation(len(self.train.at))
        fits = Parallel(n_jobs, return_as="generator")(
            delayed(Boosting._fit)(self, label, order) for label in self._labels
        )
        bar = tqdm(fits, total=len(self._labels), unit="booster", disable=not verbose)
        models, levels = zip(*bar, strict=True)
        if self.refits:
            rows = self.train.labels[order], self.train.weights[order]
            for model, values in zip(models, refit_leaves(levels, *rows), strict=True):
                booster_of(model).set_leaves(_trees(model), values)
        return list(models)

    def _fit(self, label: int, order: np.ndarray) -> tuple[Any, Levels | None]:
        train, valid = (
            self.corners.against(label, p) for p in (self.train, self.valid)
        )
        held = valid if len(valid.y) else None
        model = self.booster.fit(self.twins, self.columns, train, held)
        if not self.refits:
            return model, None
        return model, Levels.of(_trees(model), train.X, order, len(self._labels))

    @property
    def _labels(self) -> range:
        return range(self.n_classes == 2, self.n_classes)


def _trees(model: Any) -> Trees:
    if isinstance(trees := booster_of(model).trees(), Opaque):
        raise UnsupportedModelError(trees.reason)
    return trees
