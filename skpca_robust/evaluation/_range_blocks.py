"""Reach and bound the ends of a block's ranges. The model gives each reached number."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from ..attacks._by_parts import bound_by_parts
from ..attacks._optimum import Search, ascend_quickly
from ..convert._links import Link
from ..convert._numbers import Number
from ..data._rows import Rows
from ..graph._check import check_formulas
from ..graph._criterion import Beyond
from ..graph._formula_stages import MOST_CHANGE
from ..graph._ops import Opaque, run
from ..graph._predictor import Batch, Predictor
from ..graph._swaps import KEEP
from ..graph._tree_model import TreeModel
from ..threat._ball import Ball
from ..verify._ceilings import TUNING_GAP, Ceilings, bound_layers, tune_layers
from ..verify._tree_ceilings import bound_trees
from ._blocks import BlockEvaluator, Budgets, Trial
from ._many_swaps import in_turns, narrow_swaps
from ._range_ends import End
from ._variants import Variants, swapped, variants

# A model and a ball as a verifier takes them.
Form = tuple[Any, Ball]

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
        self, table: Rows, wanted: np.ndarray, limits: Budgets, proves: bool
    ) -> tuple[list[End], Opaque | None]:
        """Return the lower and the upper end, and what failed the conversion check."""
        clean, ends = self._start(table, wanted)
        is_listed, fault = self.predictor.preprocessing.swaps.listed is not None, None
        for own in [ends] if is_listed else [[end] for end in ends]:
            # Of too many swaps, those are proposed that do most against this class.
            aimed = clean._replace(predicted=clean.predicted + (own[0].way < 0))
            is_wanted = np.any([end.is_wanted for end in own], axis=0)
            swapping = partial(
                variants, self.predictor, aimed, is_wanted, self.block_rows
            )
            if self.family.has_gradients and self.predictor.family != "linear":
                for trial in self._each_trial(swapping(), clean, own, limits):
                    for end in own:
                        self._ascend(
                            trial, end, ascend_quickly, end.is_wanted[trial.rows]
                        )
            bounds_each = proves and not self.enumerates
            for trial in self._each_trial(swapping(), clean, own, limits):
                # Of many swaps, the bounds below cover those that are proposed.
                is_due = bounds_each and (is_listed or (trial.swaps == KEEP).all())
                fault = self._settle(trial, own, is_due and not fault) or fault
            if proves and not is_listed:
                fault = fault or self._settle_many_swaps(clean, own[0], limits)
        for end in ends:
            is_tried = ~end.is_wanted | self.enumerates
            end.ceiling[is_tried] = end.needed[is_tried] = end.reached[is_tried]
            if self.enumerates and self.link is None:
                raised = self.number.in_any_batch(end.way, end.reached, end.score)
                np.copyto(end.ceiling, raised, where=end.is_wanted)
        return ends, fault or (self._mismatch(ends) if proves else None)

    def check_link(self, table: Rows) -> Opaque | None:
        """Hold the link to the model: with no move, bounds close in from both sides."""
        clean, ends = self._start(table, np.ones((2, len(table)), bool))
        unswapped = np.arange(len(table)), ends[0].found.swaps.copy(), clean
        (trial,) = self._each_trial([unswapped], clean, ends, [("linf", 0.0)])
        return self._settle(trial, ends, True) or self._mismatch(ends)

    def _start(self, table: Rows, wanted: Any) -> tuple[Batch, list[End]]:
        score, clean = self.number(table), self.predictor.read(table)
        if len(odd := score[~np.isfinite(score)]):
            raise ValueError(
                f"{self.predictor.graph.last} gives {odd[0]} for some rows as they are, so "
                "they have no range. Look for missing values, or for an overflow."
            )
        return clean, [
            End.of(way, mask, score, self.no_adversarials(len(score)))
            for way, mask in zip((-1, 1), wanted, strict=True)
        ]

    def _each_trial(
        self, todo: Iterable[Variants], clean: Batch, ends: list[End], limits: Budgets
    ) -> Iterator[Trial]:
        """Offer each swap as it is, and yield it in each norm."""
        for rows, swaps, batch in todo:
            if batch.threat.has_rule:
                batch = batch._replace(clean=clean.table.take(rows))
            self._offer_swaps(rows, swaps, batch, ends)
            for norm, radii in limits if len(self.threat.movable) else [("linf", 0.0)]:
                radius = np.broadcast_to(np.float64(radii), len(clean.X))[rows, None]
                yield Trial(rows, swaps, batch, norm, radius)

    def _settle_many_swaps(
        self, clean: Batch, end: End, limits: Budgets
    ) -> Opaque | None:
        """Bound most swaps together, just over the record, and settle the rest."""
        predictor, size = self.predictor, self.block_rows
        # Each swapped column brings a network's rounding in twice more.
        errors = 2 * end.error * (1 + self.threat.max_swaps * self.family.has_gradients)
        levels = end.record + errors
        if self.family.has_gradients and predictor.family != "linear":
            gains = end.record - end.way * self._margins(clean)
            levels += TUNING_GAP / self.effort * gains
        criterion = Beyond.of(end.way, torch.from_numpy(levels))
        settings = np.flatnonzero(end.is_wanted), limits, criterion, self.effort, size
        for found in narrow_swaps(predictor, clean, *settings):
            if isinstance(found, Opaque):
                return found
            at = np.array([part.row for part in found])
            bounds = levels[at] + [part.ceiling for part in found]
            end.cover(at, *self._linked(end.way, bounds, errors[at]))
            for turn in in_turns(found, size):
                left = swapped(predictor, clean, *turn)
                for trial in self._each_trial(left, clean, [end], limits):
                    if fault := self._settle(trial, [end], True):
                        return fault
        return None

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
        batch = trial.batch._replace(clean=None)
        if proves:
            checked = self.family.check(predictor, batch, *self._around(trial))
        # Without the check, a bound still shows an attack where to look.
        form = checked if isinstance(checked, tuple) else self._unchecked(trial, batch)
        by_parts = predictor.is_bisected and isinstance(checked, tuple)
        for end in ends:
            if not len(at := np.flatnonzero(end.is_wanted[trial.rows])):
                continue
            part, own = _part(trial, at), form and _some(form, at)
            hints = torch.zeros(part.batch.X.shape, dtype=torch.float64)
            is_open = np.full(len(at), self.searches)
            if self.family.has_gradients:
                hints = self._follow(part, end, own, form is checked and not by_parts)
                is_open |= hints.any(dim=1).numpy()
            elif own and not by_parts:
                is_open |= self._solve(part, end, own, hints)
            else:
                is_open |= by_parts
            self._search(part, end, is_open, hints)
            if by_parts and (fault := self._cover_by_parts(part, end)):
                return fault
        return checked if isinstance(checked, Opaque) else None

    def _cover_by_parts(self, trial: Trial, end: End) -> Opaque | None:
        """Bound rows behind formulas, whose enclosures tighten as a box is cut."""
        predictor: Any = self.predictor
        batch, records = trial.batch._replace(clean=None), end.record[trial.rows]
        checked = check_formulas(predictor, batch, *self._around(trial))
        if isinstance(checked, Opaque):
            return checked
        gaps = TUNING_GAP / self.effort * (records - end.way * self._margins(batch))
        criterion = Beyond.of(end.way, torch.from_numpy(records))
        bounds, errors = bound_by_parts(checked, criterion, gaps.clip(0), self.effort)
        end.cover(trial.rows, *self._linked(end.way, bounds + records, errors))
        return None

    def _unchecked(self, trial: Trial, batch: Batch) -> Form | None:
        predictor: Any = self.predictor
        if self.enumerates or not len(self._moving(trial)):
            return None
        model, ball = self._around(trial)
        if predictor.family in ("linear", "network"):
            return model.relaxed(ball)
        is_solved = predictor.family == "trees" and not predictor.is_sampled
        return (predictor.cells(batch, ball), ball) if is_solved else None

    def _follow(
        self, trial: Trial, end: End, form: Form | None, proves: bool
    ) -> Tensor:
        """Attack the rows whose bound leaves room. Return the moves that were refused."""
        if form is None:
            return self._ascend(trial, end, self._attack)
        records = end.record[trial.rows]
        found = self._ceilings(bound_layers, form, end.way, records)
        bounds, errors, gaps, at = (part.numpy() for part in found[:4])
        bounds = bounds + records
        # Behind monotone transforms, a point is one of the relaxation alone.
        if len(at) and not self.predictor.has_jumps:
            model, ball = self._around(part := _part(trial, at))
            self._offer_moves(part, end, model, ball.round(found.u.to(self.device)))
        is_open = ~(bounds <= end.record[trial.rows] + gaps)
        # Behind formulas, a gap may hold an enclosure's width.
        is_open |= self.predictor.is_bisected
        refused = self._ascend(trial, end, self._attack, is_open)
        # No bound can go under a point of the relaxation, reached or not.
        floors = end.record[trial.rows]
        floors[at] = np.maximum(floors[at], records[at] + found.margins.numpy())
        if proves and len(at := np.flatnonzero(~(bounds <= floors + gaps))):
            criterion = Beyond.of(end.way, torch.from_numpy(floors[at]))
            known = torch.from_numpy(bounds - floors)[at]
            tuned = tune_layers(*_some(form, at), criterion, self.effort, known)
            bounds[at] = tuned.numpy() + floors[at]
        np.fmax.at(end.error, trial.rows, errors)
        if proves:
            end.cover(trial.rows, *self._linked(end.way, bounds, errors))
        return refused

    def _ascend(
        self, trial: Trial, end: End, attack: Any, is_open: Any = True
    ) -> Tensor:
        """Follow gradients past the record. Return the moves that were refused."""
        refused = torch.zeros(trial.batch.X.shape, dtype=torch.float64)
        if len(at := self._moving(trial, is_open)):
            model, ball = self._around(trial := _part(trial, at))
            criterion = Beyond.of(
                end.way, self.predictor.tensor(end.record[trial.rows])
            )
            u = attack(model, self.predictor.storable(trial.batch, ball), criterion)
            refused[at] = self._offer_moves(trial, end, model, u.double())
        return refused

    def _offer_moves(self, trial: Trial, end: End, model: Any, u: Tensor) -> Tensor:
        """Offer a move for each row, or zeros. Return those that were refused."""
        if len(at := u.any(dim=1).nonzero()[:, 0]):
            margins = end.way * model[at].logits(u[at]).diff()[:, 0]
            numbers = self._attempt(trial, end, at, u[at], margins)
            u[at] *= u.new_tensor(numbers == -np.inf)[:, None]
        return u.cpu()

    def _solve(self, trial: Trial, end: End, form: Form, hints: Tensor) -> np.ndarray:
        """Try each row's best cells, and hint at those refused. Return which keep a gap."""
        way, records = end.way, end.record[trial.rows]
        found = self._ceilings(bound_trees, form, way, records)
        bounds, errors, gaps, at, _, margins = (part.numpy() for part in found)
        bounds, margins, numbers = bounds + records, margins + records[at], np.zeros(0)
        if len(at):
            numbers = self._attempt(
                trial, end, found.rows, found.u, torch.tensor(margins)
            )
            hints[at[numbers == -np.inf]] = found.u[numbers == -np.inf]
        np.fmax.at(end.error, trial.rows, errors)
        if self.link is not None:
            end.cover(trial.rows, *self._linked(way, bounds, errors))
        if self.link is not None and len(at):
            # All of a cell gets one answer, so the model ranks those that nearly tie.
            ceilings, needed = self._linked(way, margins + errors[at], errors[at])
            is_met = (
                (needed <= numbers) & (numbers <= ceilings) & self.link.is_repeatable
            )
            end.cover(trial.rows[at], np.where(is_met, numbers, ceilings), needed)
        np.maximum.at(bounds, at, margins)
        return bounds > end.record[trial.rows] + gaps

    def _linked(
        self, way: int, bounds: np.ndarray, errors: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return bounds on the number, and the least that meets them but for rounding."""
        assert self.link is not None
        errors = np.fmin(errors, MOST_CHANGE)
        # Behind formulas, an error may hold an enclosure's width, which is no rounding.
        inner = bounds - _ROUNDINGS * errors * (not self.predictor.is_bisected)
        return self.link(way, bounds, errors), -self.link(-way, -inner, errors)

    def _ceilings(
        self, bound: Callable[..., Ceilings], form: Form, way: int, records: np.ndarray
    ) -> Ceilings:
        """Bound by how much each row can pass its record, some rows at a time."""
        criterion, parts = Beyond.of(way, torch.from_numpy(records)), []
        size = self.block_rows if self.family.has_gradients else self.family.n_rows
        with self._progress(len(records), "bounding") as bar:
            for rows in torch.arange(len(records)).split(size):
                found = bound(*_some(form, rows), criterion[rows], self.effort)
                parts.append(found._replace(rows=rows[found.rows]))
                bar.update(len(rows))
        return Ceilings(*map(torch.cat, zip(*parts, strict=True)))

    def _progress(self, n_rows: int, name: str) -> tqdm:
        return tqdm(total=n_rows, desc=name, leave=False, disable=not self.verbose)

    def _search(
        self, trial: Trial, end: End, is_open: np.ndarray, hints: Tensor
    ) -> None:
        """Ask the model for its answers, on the rows that are still open."""
        if not len(part := self._moving(trial, is_open)):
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
        values = moves
        if moves.size:  # Only swaps may be allowed.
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
        return self.predictor.around_or_still(trial.batch, trial.norm, trial.radius)

    def _moving(self, trial: Trial, is_open: Any = True) -> np.ndarray:
        return np.flatnonzero(trial.radius[:, 0] * len(self.threat.movable) * is_open)

    def _mismatch(self, ends: list[End]) -> Opaque | None:
        """Refuse the proof if any of the model's answers has passed it."""
        if not any((end.reached > end.ceiling).any() for end in ends):
            return None
        return Opaque(
            f"The output of {self.predictor.graph.last} is not what the fitted attributes "
            "say, so no range can be proved. Look for a model that was changed after fit."
        )


def _part(trial: Trial, rows: np.ndarray) -> Trial:
    chosen = trial.rows[rows], trial.swaps[rows], trial.batch.take(rows)
    return Trial(*chosen, trial.norm, trial.radius[rows])


def _some(form: Form, rows: Any) -> Form:
    (model, ball), rows = form, torch.as_tensor(rows)
    return model[rows], ball[rows.to(ball.low.device)]
