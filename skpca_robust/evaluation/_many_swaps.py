"""Narrow swaps that are too many to try down to those that a bound cannot rule out."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from ..graph._cells import Cells
from ..graph._criterion import Criterion
from ..graph._ops import Opaque
from ..graph._predictor import Batch, Predictor
from ..graph._swaps import KEEP
from ..threat._ball import Ball
from ..verify._swap_bounds import NetworkBound, TreeBound
from ..verify._swap_search import SetBound, narrow
from ._families import FAMILIES

_WIDENS = Opaque(
    "Some categories do not fit their column's dtype, and there are too many swaps to try "
    "each in its own. Cast X as it was in fit, or lower max_swaps."
)
_NOT_ADDITIVE = Opaque(
    "Swaps of several columns do not add up as the fitted attributes say, so nothing can "
    "be proved. Look for a step that works in place, or was changed after fit."
)


class Narrowed(NamedTuple):
    """Under any swap but these `swaps` and none, no margin of `row` passes `ceiling`."""

    row: int
    swaps: np.ndarray
    ceiling: float


def narrow_swaps(
    predictor: Predictor,
    batch: Batch,
    rows: np.ndarray,
    limits: Sequence[tuple[str, Any]],
    criterion: Criterion,
    effort: int,
    block_rows: int,
) -> Iterator[list[Narrowed] | Opaque]:
    """Yield a few of `rows` at a time, or the op that failed the conversion check."""
    size = max(1, block_rows // (sum(predictor.preprocessing.swaps.sizes) + 2))
    for start in range(0, len(rows), size):
        part = rows[start : start + size]
        own = [
            (n, np.broadcast_to(np.float64(r), len(batch.X))[part]) for n, r in limits
        ]
        yield _narrowed(
            _Options(predictor, batch.take(part)), part, own, criterion, effort
        )


def _narrowed(
    options: "_Options",
    rows: np.ndarray,
    limits: Sequence[tuple[str, np.ndarray]],
    criterion: Criterion,
    effort: int,
) -> list[Narrowed] | Opaque:
    if fault := options.read():
        return fault
    found = [Narrowed(row, options.swaps[:0], -np.inf) for row in rows.tolist()]
    for norm, radii in limits:
        around = _checked(options.predictor, options.batch, norm, radii[:, None])
        if isinstance(around, Opaque):
            return around
        for i, (row, swaps, ceiling) in enumerate(found):
            more = options.narrow(i, *around, criterion[torch.tensor([row])], effort)
            if isinstance(more, Opaque):
                return more
            swaps = np.r_[swaps, more[0]]
            firsts = np.sort(np.unique(swaps, axis=0, return_index=True)[1])
            found[i] = Narrowed(row, swaps[firsts], max(ceiling, more[1]))
    return found


def in_turns(
    narrowed: Sequence[Narrowed], size: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield rows with a swap for each: first none, and then each row's worst first."""
    rows = np.array([part.row for part in narrowed])
    yield rows, np.full((len(rows), narrowed[0].swaps.shape[1]), KEEP)
    counts = [len(part.swaps) for part in narrowed]
    order = np.argsort(np.concatenate([*map(np.arange, counts)]), kind="stable")
    rows, swaps = rows.repeat(counts), np.vstack([part.swaps for part in narrowed])
    for start in range(0, len(order), size):
        yield rows[turn := order[start : start + size]], swaps[turn]


def _checked(
    predictor: Predictor, batch: Batch, norm: str, radius: np.ndarray
) -> tuple[Any, Ball] | Opaque:
    """Run the conversion check, where a radius may be 0."""
    model, ball = predictor.around_or_still(batch, norm, radius)
    return FAMILIES[predictor.family].check(predictor, batch, model, ball)


class _Options:
    """Some rows, each as it stands, under every option, and last under several at once."""

    def __init__(self, predictor: Predictor, batch: Batch) -> None:
        self.predictor, self.batch = predictor, batch
        swaps = predictor.preprocessing.swaps
        self.max_swaps, self.owners = swaps.max_swaps, swaps.owners
        self.swaps = swaps.singles
        codes, generator = swaps.codes(batch.table), np.random.default_rng(0)
        self.allowed = [np.flatnonzero(swaps.allows(own, self.swaps)) for own in codes]
        self.several = []
        for allowed in self.allowed:
            order = generator.permutation(len(allowed))
            firsts = np.unique(self.owners[allowed[order]], return_index=True)[1]
            self.several.append(order[np.sort(firsts)[: self.max_swaps]])
        self.starts = np.cumsum([0, *(len(allowed) + 2 for allowed in self.allowed)])

    def read(self) -> Opaque | None:
        """Run the real model on them all, and return what failed the check, if anything."""
        made = []
        for allowed, several in zip(self.allowed, self.several, strict=True):
            together = self.swaps[allowed[several]].max(axis=0, initial=KEEP)
            made += [np.full_like(together, KEEP), self.swaps[allowed], together]
        rows = np.repeat(range(len(self.allowed)), np.diff(self.starts))
        table = self.predictor.preprocessing.swaps.apply(
            self.batch.table.take(rows), np.vstack(made)
        )
        if table.layout != self.batch.table.layout:
            return _WIDENS
        still = np.zeros((len(rows), 1))
        found = _checked(self.predictor, self.predictor.read(table), "linf", still)
        if isinstance(found, Opaque):
            return found
        self.swapped = found[0]
        return None

    def narrow(
        self, row: int, model: Any, ball: Ball, criterion: Criterion, effort: int
    ) -> tuple[np.ndarray, float] | Opaque:
        """Return one row's swaps that are left, and a bound under the others."""
        if not len(allowed := self.allowed[row]):
            return self.swaps[:0], -np.inf
        own, index = torch.arange(*self.starts[row : row + 2]), torch.tensor([row])
        bound: SetBound | Opaque
        if isinstance(model, Cells):
            values = self.swapped.features[own.numpy()]
            bound = self._of_trees(row, model[index], values, criterion)
        else:
            bound = self._of_network(row, model[index], ball[index], own, criterion)
        if isinstance(bound, Opaque):
            return bound
        made, ceiling = narrow(bound, self.owners[allowed], self.max_swaps, effort)
        options = np.where(made[..., None] >= 0, self.swaps[allowed[made]], KEEP)
        return options.max(axis=1), ceiling

    def _of_network(
        self, row: int, model: Any, ball: Ball, own: torch.Tensor, criterion: Criterion
    ) -> SetBound | Opaque:
        swapped = self.swapped[own]
        changes = swapped.origin[1:] - swapped.origin[0]
        # Each option brings its own rounding, and that of measuring its change.
        error = 2 * self.max_swaps * swapped.error.amax(dim=0)
        if not ((changes[-1] - changes[self.several[row]].sum(0)).abs() <= error).all():
            return _NOT_ADDITIVE
        model, owners = replace(model, error=model.error + error), self.owners
        return NetworkBound(
            model, ball, criterion, changes[:-1], owners[self.allowed[row]]
        )

    def _of_trees(
        self, row: int, cells: Cells, values: np.ndarray, criterion: Criterion
    ) -> SetBound | Opaque:
        owners = self.owners[self.allowed[row]]
        columns = self.predictor.preprocessing.followed
        # The option that each feature follows under `several`, where 0 is none.
        follows = np.zeros(len(columns), int)
        for option in self.several[row]:
            follows[columns == owners[option]] = option + 1
        is_pure, expected = columns >= 0, values[follows, np.arange(len(columns))]
        if not np.array_equal(values[-1, is_pure], expected[is_pure], equal_nan=True):
            return _NOT_ADDITIVE
        return TreeBound(
            cells, criterion, values[1:-1], owners, columns, self.max_swaps
        )
