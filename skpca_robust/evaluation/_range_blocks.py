"""Reach and bound the ends of a block's ranges. The model gives each reached number."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from ..attacks._optimum import Search, ascend_quickly
from ..convert._links import Link
from ..convert._numbers import Number
from ..data._rows import Rows
from ..graph._criterion import Beyond
from ..graph._ops import Opaque, run
from ..graph._predictor import Batch, Predictor
from ..graph._swaps import KEEP
from ..graph._tree_model import TreeModel
from ..threat._ball import Ball
from ..verify._ceilings import Ceilings, bound_layers
from ..verify._tree_ceilings import bound_trees
from ._blocks import BlockEvaluator, Budgets, Trial
from ._range_ends import End
from ._variants import variants

# A swap is searched to the end if a few points bring it within this share of the best.
_NEAR = 0.25
# An end is exact if it comes within so many times the rounding of its bound.
_ROUNDINGS = 4


class BlockRanger(BlockEvaluator):
    """A converted model, with its `number` and the `link` to that from its margin.

    If it `searches`, the model's answers lead the attack too. If it `enumerates`, they
    are the proof.
    """

    number: Number
    link: Link | None
    searches: bool
    enumerates: bool

    def ends(
        self, table: Rows, wanted: Sequence[np.ndarray], limits: Budgets, proves: bool
    ) -> tuple[list[End], Opaque | None]:
        """Return the lower and the upper end, and what failed the conversion check."""
        score, clean = self.number(table), self.predictor.read(table)
        ends = [
            End.of(way, mask, score, self.no_adversarials(len(score)))
            for way, mask in zip((-1, 1), wanted, strict=True)
        ]
        if self.family.has_gradients and self.predictor.family != "linear":
            for trial, own in self._each_trial(clean, ends, limits):
                for end, part in self._by_end(trial, own):
                    self._ascend(part, end, ascend_quickly)
        fault = None
        for trial, own in self._each_trial(clean, ends, limits):
            found = self._settle(trial, own, proves and not (fault or self.enumerates))
            fault = fault or found
        for end in ends:
            is_tried = ~end.is_wanted | self.enumerates
            end.ceiling[is_tried] = end.needed[is_tried] = end.reached[is_tried]
            if proves and (end.reached > end.ceiling).any():
                fault = fault or self._mismatch()
        return ends, fault

    def _each_trial(
        self, clean: Batch, ends: list[End], limits: Budgets
    ) -> Iterator[tuple[Trial, list[End]]]:
        """Offer each swap as it is, and yield it in each norm, with the ends it serves."""
        predictor = self.predictor
        is_listed = predictor.preprocessing.swaps.listed is not None
        for own in [ends] if is_listed else [[end] for end in ends]:
            # Of too many swaps, those are proposed that do most against this class.
            aimed = clean._replace(predicted=clean.predicted + (own[0].way < 0))
            wanted = np.any([end.is_wanted for end in own], axis=0)
            for rows, swaps, batch in variants(
                predictor, aimed, wanted, self.block_rows
            ):
                if batch.threat.has_rule:
                    batch = batch._replace(clean=clean.table.take(rows))
                self._offer_swaps(rows, swaps, batch, own)
                for norm, radii in limits if len(self.threat.movable) else limits[:1]:
                    radius = np.broadcast_to(np.float64(radii), len(wanted))[rows, None]
                    yield Trial(rows, swaps, batch, norm, radius), own

    def _offer_swaps(
        self, rows: np.ndarray, swaps: np.ndarray, batch: Batch, ends: list[End]
    ) -> None:
        is_kept = (swaps == KEEP).all()
        numbers = (
            ends[0].way * ends[0].score[rows]
            if is_kept
            else self._numbers(batch, batch.table)
        )
        at, margins = np.flatnonzero(is_kept | ~np.isnan(numbers)), self._margins(batch)
        for end in ends:
            end.offer(rows, end.way * numbers, swaps)
            np.fmax.at(end.record, rows[at], end.way * margins[at])

    def _settle(self, trial: Trial, ends: list[End], proves: bool) -> Opaque | None:
        """Attack these rows to the end, and if it `proves`, bound them."""
        predictor, checked = self.predictor, None
        is_solved = isinstance(predictor, TreeModel) and not len(predictor.loose)
        if proves or (is_solved and not self.enumerates):
            model, ball = self._around(trial)
            batch = trial.batch._replace(clean=None)
            if proves:
                checked = self.family.check(predictor, batch, model, ball)
            if is_solved and not isinstance(checked, tuple):
                fault, checked = checked, (predictor.cells(batch, ball), ball)
        fault = checked if isinstance(checked, Opaque) else None
        for end, part in self._by_end(trial, ends):
            hints = torch.zeros(part.batch.X.shape, dtype=torch.float64)
            is_open = np.full(len(part.rows), self.searches)
            if self.family.has_gradients:
                hints = self._ascend(part, end, self._attack)
                is_open |= hints.any(dim=1).numpy()
            if isinstance(checked, tuple):
                chosen = torch.from_numpy(np.flatnonzero(end.is_wanted[trial.rows]))
                model, ball = (
                    checked[0][chosen],
                    checked[1][chosen.to(checked[1].low.device)],
                )
                is_open |= self._bound(part, end, model, ball, hints) & is_solved
            self._search(part, end, is_open, hints)
        return fault

    def _ascend(self, trial: Trial, end: End, attack: Any) -> Tensor:
        """Follow gradients past the record. Return the moves that the threat refused."""
        refused = torch.zeros(trial.batch.X.shape, dtype=torch.float64)
        if not len(moving := self._moving(trial)):
            return refused
        trial = _part(trial, moving)
        model, ball = self._around(trial)
        criterion = Beyond.of(end.way, self.predictor.tensor(end.record[trial.rows]))
        u = attack(
            model, self.predictor.storable(trial.batch, ball), criterion
        ).double()
        part = u.any(dim=1).nonzero()[:, 0]
        if len(part):
            margins = end.way * model[part].logits(u[part]).diff()[:, 0]
            numbers = self._attempt(trial, end, part, u[part], margins)
            part = part.cpu()[numbers == -np.inf]
            refused[moving[part.numpy()]] = u.cpu()[part]
        return refused

    def _bound(
        self, trial: Trial, end: End, model: Any, ball: Ball, hints: Tensor
    ) -> np.ndarray:
        """Bound these rows, and try the points that are met. Return which keep a gap."""
        way, records = end.way, end.record[trial.rows]
        found = self._ceilings(model, ball, Beyond.of(way, torch.from_numpy(records)))
        at, errors = found.rows.numpy(), found.errors.numpy()
        bounds, margins = (
            found.bounds.numpy() + records,
            found.margins.numpy() + records[at],
        )
        numbers = np.full(len(at), -np.inf)
        # Behind monotone transforms, a point is one of the relaxation alone.
        if len(at) and (found.are_cells or not self.predictor.has_jumps):
            u = found.u.to(self.device)
            u = u if found.are_cells else self._around(_part(trial, at))[1].round(u)
            own = torch.from_numpy(margins) if found.are_cells else None
            numbers = self._attempt(trial, end, found.rows, u, own)
            hints[at[numbers == -np.inf]] = u.cpu()[numbers == -np.inf]
        if self.link is not None:
            end.cover(trial.rows, *self._linked(way, bounds, errors))
        if self.link is not None and found.are_cells and len(at):
            # The model itself ranks the cells that tie within rounding.
            ceilings, needed = self._linked(way, margins + errors[at], errors[at])
            is_met = (
                (needed <= numbers) & (numbers <= ceilings) & self.link.is_repeatable
            )
            end.cover(trial.rows[at], np.where(is_met, numbers, ceilings), needed)
        np.maximum.at(bounds, at, margins)
        return bounds - _ROUNDINGS * errors > end.record[trial.rows]

    def _linked(
        self, way: int, bounds: np.ndarray, errors: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return bounds on the number, and the least that meets them but for rounding."""
        assert self.link is not None
        inner = bounds - _ROUNDINGS * errors
        return self.link(way, bounds, errors), -self.link(-way, -inner, errors)

    def _ceilings(self, model: Any, ball: Ball, criterion: Beyond) -> Ceilings:
        bound = bound_layers if self.family.has_gradients else bound_trees
        n_rows, parts, quiet = len(ball.low), [], not self.verbose
        with tqdm(total=n_rows, desc="bounding", leave=False, disable=quiet) as bar:
            for rows in torch.arange(n_rows).split(4 * self.family.n_rows):
                part = model[rows], ball[rows.to(ball.low.device)], criterion[rows]
                found = bound(*part, self.effort)
                parts.append(found._replace(rows=rows[found.rows])[:-1])
                bar.update(len(rows))
        joined = map(torch.cat, zip(*parts, strict=True))
        return Ceilings(*joined, are_cells=found.are_cells)

    def _search(
        self, trial: Trial, end: End, is_open: np.ndarray, hints: Tensor
    ) -> None:
        """Ask the model for its answers, on the rows that are still open."""
        if not len(
            part := np.intersect1d(np.flatnonzero(is_open), self._moving(trial))
        ):
            return
        trial = _part(trial, part)

        def attempt(rows: Tensor, u: Tensor) -> Tensor:
            return u.new_tensor(self._attempt(trial, end, rows, u))

        around = Predictor.around(self.predictor, trial.batch, trial.norm, trial.radius)
        if (search := Search(*around, attempt, self._seed)).try_all():
            return
        search.screen(hints[part].to(self.device))
        reached, score = end.reached[trial.rows], end.score[trial.rows]
        is_near = search.best.numpy(force=True) >= reached - _NEAR * (reached - score)
        if len(rows := np.flatnonzero(is_near | (trial.swaps == KEEP).all(axis=1))):
            search.finish(torch.from_numpy(rows).to(self.device), end.way)

    def _attempt(
        self,
        trial: Trial,
        end: End,
        at: Tensor,
        u: Tensor,
        margins: Tensor | None = None,
    ) -> np.ndarray:
        """Offer moves, with our `margins` there. Return their numbers; -inf if refused."""
        trial = _part(trial, at.numpy(force=True))
        batch, moves = trial.batch, u.numpy(force=True).astype(np.float64)
        values = self.predictor.landed(batch, moves, trial.norm, trial.radius)
        np.putmask(values, values == batch.X, np.nan)
        movable, whole = batch.threat.movable, batch.threat.is_integer
        numbers = np.empty(len(values))
        # One move out of a column's dtype would change how all others are computed on.
        for rows in batch.table.rows_by_dtypes(movable[whole], values[:, whole]):
            part = batch.take(rows)
            moved = part.table.with_numbers(movable, values[rows], whole)
            numbers[rows] = end.way * self._numbers(part, moved)
        end.offer(trial.rows, numbers, trial.swaps, values)
        is_given = ~np.isnan(numbers)
        if margins is not None:
            own = margins.numpy(force=True)[is_given]
            np.fmax.at(end.record, trial.rows[is_given], own)
        return np.where(is_given, numbers, -np.inf)

    def _numbers(self, batch: Batch, changed: Rows) -> np.ndarray:
        """Return the model's own numbers, and NaN for a row that `valid` refuses."""
        if batch.clean is None:
            return self.number(changed)
        numbers = np.full(len(changed), np.nan)
        if len(rows := np.flatnonzero(batch.threat.allows(batch.clean, changed))):
            numbers[rows] = self.number(changed.take(rows))
        return numbers

    def _margins(self, batch: Batch) -> np.ndarray:
        """Return our margins at these rows, or zeros if the model only answers."""
        predictor: Any = self.predictor
        if self.family.has_gradients:
            scores = predictor.model.head.forward(batch.origin)[-1].numpy(force=True)
        elif isinstance(predictor, TreeModel):
            features = run(predictor.graph.steps, batch.table)
            scores = predictor.forest.own_totals(features) - predictor.shift
        else:
            return np.zeros(len(batch.X))
        return np.diff(scores.astype(np.float64))[:, 0]

    def _around(self, trial: Trial) -> tuple[Any, Ball]:
        """Return the model and the ball, whose box is a point where the radius is 0."""
        moves, (_, _, batch, norm, radius, _) = trial.radius > 0, trial
        model, ball = self.predictor.around(batch, norm, np.where(moves, radius, 1.0))
        if moves.all():
            return model, ball
        kept = ball.low.new_tensor(moves)
        return model, replace(ball, low=ball.low * kept, high=ball.high * kept)

    def _moving(self, trial: Trial) -> np.ndarray:
        return np.flatnonzero(trial.radius[:, 0] * len(self.threat.movable))

    def _by_end(self, trial: Trial, ends: list[End]) -> Iterator[tuple[End, Trial]]:
        for end in ends:
            if len(part := np.flatnonzero(end.is_wanted[trial.rows])):
                yield end, _part(trial, part)

    def _mismatch(self) -> Opaque:
        return Opaque(
            f"The score of {self.predictor.graph.last} is not what the fitted attributes "
            "say, so no range can be proved. Look for a model that was changed after fit."
        )


def _part(trial: Trial, rows: np.ndarray) -> Trial:
    chosen = trial.rows[rows], trial.swaps[rows], trial.batch.take(rows)
    return Trial(*chosen, trial.norm, trial.radius[rows])
