"""Attack and certify a block of rows; the model confirms each adversarial example."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from tqdm.auto import tqdm

from ..attacks._blind import attack_within_rule
from ..attacks._by_parts import certify_by_parts
from ..attacks._near_ties import attack_near_ties
from ..attacks._registry import Context, is_default, is_search, make_attack
from ..graph._claim import Level, UnsupportedModelError
from ..graph._criterion import OtherClass
from ..graph._network_model import NetworkModel
from ..graph._ops import Opaque
from ..graph._predictor import Batch, Predictor
from ..threat._ball import Ball
from ..verify._certify import Verdicts
from ._adversarials import Adversarials
from ._corners import Corners
from ._families import FAMILIES
from ._many_swaps import in_turns, narrow_swaps
from ._variants import Variants, swapped, variants

# Each norm, with one radius for all rows of a block or one for each.
Budgets = Sequence[tuple[str, Any]]

# The most values and rows in a block.
_GPU_BLOCK, _CPU_ROWS = (2**24, 16384), 2048
# Rows times weights that take some seconds to prove, and the fewest rows worth a block.
_WEIGHTS_AT_A_TIME, _LEAST_ROWS = 2**25, 128


class Block(NamedTuple):
    """Some scored rows. Those in `attacks` are correct, and of an attacking class.

    They may come with all their `variants`.
    """

    batch: Batch
    correct: np.ndarray
    attacks: np.ndarray
    variants: Variants | None = None


class Trial(NamedTuple):
    """Some of a block's `rows`, each under a swap, to be moved in one norm.

    Where the swap alone changes the class, the threat's rule has `refused` it.
    """

    rows: np.ndarray
    swaps: np.ndarray
    batch: Batch
    norm: str
    radius: np.ndarray
    refused: np.ndarray | bool = False


class BlockEvaluator:
    """A converted model, against an attack and a certifier of some `effort`.

    `seems_exact` holds while every search is one that cannot miss, if the graph is true
    to the model.
    """

    def __init__(
        self,
        predictor: Predictor,
        attack: Any,
        context: Context,
        effort: int,
        verbose: bool = False,
    ) -> None:
        self.predictor, self.family = predictor, FAMILIES[predictor.family]
        self.threat, self.device = predictor.threat, predictor.device
        self.effort, self.verbose, self._seed = effort, verbose, context.seed
        self._is_search, self._is_default = is_search(attack), is_default(attack)
        self._is_ours = self._is_search or self._is_default
        self._attack = make_attack(attack, context)
        self.seems_exact = predictor.claim.level == Level.EXACT
        self._corners = Corners.of(predictor)
        is_cpu = self.device.type == "cpu"
        n_values, n_rows = (self.family.n_values, _CPU_ROWS) if is_cpu else _GPU_BLOCK
        self.block_rows = min(max(n_values // predictor.width, 1), n_rows)

    def rows_at_a_time(self, norms: Iterable[str], proves: bool) -> int:
        """Return how many rows go to a worker at once: few, where each takes long."""
        predictor, n_rows = self.predictor, self.block_rows
        if predictor.family == "trees" and {*norms} != {"linf"}:
            n_rows = _LEAST_ROWS
        elif proves and predictor.family in ("network", "convolutional"):
            assert isinstance(predictor, NetworkModel)
            n_rows = max(_WEIGHTS_AT_A_TIME // (predictor.n_weights + 1), _LEAST_ROWS)
        return min(n_rows, self.block_rows)

    def no_adversarials(self, n_rows: int) -> Adversarials:
        """Return a record with no adversarial example yet."""
        return Adversarials.none(n_rows, self.predictor.preprocessing)

    def attack(
        self, block: Block, targets: np.ndarray, limits: Budgets
    ) -> Adversarials:
        """Attack the rows in the mask `targets`: under each swap, in each norm."""
        found, predictor = self.no_adversarials(len(targets)), self.predictor
        family = FAMILIES["opaque"] if self._is_search else self.family
        around = Predictor.around if self._is_search else type(predictor).around
        has_ties = (
            predictor.graph.has_plateaus and family.has_gradients and self._is_ours
        )
        attack = partial(attack_near_ties, self._attack) if has_ties else self._attack
        is_safe = self._is_default and self._proved_at_once(block, targets, limits)
        for trial in self._trials(block, targets & ~np.array(is_safe), limits, found):
            model, ball = around(predictor, trial.batch, trial.norm, trial.radius)
            self.seems_exact &= self._is_ours
            self.seems_exact = self.seems_exact and family.cannot_miss(model, ball)
            ball = (
                predictor.storable(trial.batch, ball) if family.has_gradients else ball
            )
            u = attack(model, ball, predictor.margins(trial.batch))
            self._confirm(trial, u, found)
            if family.has_gradients and (has_ties or trial.batch.clean is not None):
                self._search_again(trial, u, found)
        return found

    def prove(
        self,
        block: Block,
        targets: np.ndarray,
        limits: Budgets,
        found: Adversarials,
        is_asked: bool = True,
    ) -> np.ndarray:
        """Return which of `targets` are proved, and add counterexamples to `found`.

        If the proof `is_asked` for, a model that fails the conversion check is refused.
        """
        is_safe, predictor = (
            self._proved_at_once(block, targets, limits),
            self.predictor,
        )
        proved = targets & ~is_safe
        for trial in self._trials(block, proved, limits, found, True):
            batch = trial.batch._replace(clean=None)
            model, ball = predictor.around(batch, trial.norm, trial.radius)
            checked = self.family.check(predictor, batch, model, ball)
            if isinstance(checked, Opaque):
                if is_asked:
                    raise UnsupportedModelError(checked.reason)
                return np.zeros_like(proved)
            margins = predictor.margins(batch, predictor.decision.tolerance).cpu()
            holds, u = self._certify(*checked, margins)
            if predictor.is_bisected and self.effort and not holds.all():
                holds[~holds] = self._bisect(trial, np.flatnonzero(~holds), found)
            proved[trial.rows[~holds.numpy()]] = False
            if not self.family.has_gradients:
                self._confirm(trial, u, found)
            elif not predictor.has_jumps:
                # Behind monotone transforms, a counterexample is one to the relaxation
                # alone.
                self._confirm(trial, ball.round(u.to(self.device)), found)
        return proved | is_safe

    def _proved_at_once(
        self, block: Block, targets: np.ndarray, limits: Budgets
    ) -> np.ndarray:
        if self._corners is None:
            return np.zeros_like(targets)
        return self._corners.prove_all_swaps(block.batch, targets, limits)

    def _bisect(
        self, trial: Trial, part: np.ndarray, found: Adversarials
    ) -> torch.Tensor:
        """Return which of these rows are proved by parts, and add counterexamples."""
        where = trial.batch.take(part), trial.norm, trial.radius[part]
        holds, u = certify_by_parts(
            self.predictor, *where, self.family.certify, self.effort
        )
        self._confirm(Trial(trial.rows[part], trial.swaps[part], *where), u, found)
        return holds

    def _trials(
        self,
        block: Block,
        is_unknown: np.ndarray,
        limits: Budgets,
        found: Adversarials,
        is_proof: bool = False,
    ) -> Iterator[Trial]:
        """Yield the rows that are still unknown; unmark each that is fooled."""
        predictor, corners = self.predictor, None
        if self.threat.groups and (is_proof or self._is_default):
            # Each swap has corners of its own, which are nearer than those of all.
            corners = self._corners
        if block.variants and is_unknown.any():
            rows, swaps, batch = block.variants
            part = np.flatnonzero(is_unknown[rows])
            todo: Iterable[Variants] = [(rows[part], swaps[part], batch.take(part))]
        elif self._narrows(is_proof):
            todo = self._narrowed(block.batch, is_unknown, limits, is_proof)
        else:
            todo = variants(predictor, block.batch, is_unknown, self.block_rows)
        # No bound will cover the rounding of these rows, so they rest on predict.
        is_unbounded = np.full(len(is_unknown), predictor.is_enumerable)
        for _, radii in limits if self.threat.groups else ():
            is_unbounded |= np.equal(radii, 0)
        for rows, swaps, batch in todo:
            labels = predictor.labels(batch)
            batch = batch._replace(predicted=block.batch.predicted[rows])
            is_flipped = predictor.are_wins(batch, labels)
            if is_proof:  # It ignores the threat's rule.
                is_unknown[rows[is_flipped]] = False
                if len(part := np.flatnonzero(is_unbounded[rows])):
                    is_close = predictor.are_close(batch.take(part).table)
                    is_unknown[rows[part[is_close]]] = False
            if batch.threat.has_rule or predictor.goals is not None:
                batch = batch._replace(clean=block.batch.table.take(rows))
            is_won = predictor.counts(batch, batch.table, labels)
            found.add(rows[is_won], swaps[is_won])
            is_unknown &= ~found.is_fooled
            for norm, radii in limits if len(self.threat.movable) else ():
                radius = np.broadcast_to(np.float64(radii), len(is_unknown))[rows, None]
                part = np.flatnonzero(is_unknown[rows] & (radius[:, 0] > 0))
                if corners and len(part):
                    part = part[
                        ~corners.prove(batch.take(part), [(norm, radius[part])])
                    ]
                if len(part):
                    chosen = rows[part], swaps[part], batch.take(part)
                    yield Trial(*chosen, norm, radius[part], is_flipped[part])
                    is_unknown &= ~found.is_fooled

    def _narrows(self, is_proof: bool) -> bool:
        """Whether bounds pick the swaps to try. Without gradients, an attack wants them."""
        if self.predictor.preprocessing.swaps.listed is not None:
            return False
        is_blind = not (self.family.has_gradients or self._is_search)
        return is_proof or (is_blind and self.predictor.claim.level >= Level.PROVED)

    def _narrowed(
        self, clean: Batch, is_unknown: np.ndarray, limits: Budgets, is_proof: bool
    ) -> Iterator[Variants]:
        """Yield the swaps that no bound rules out. Where those are too many, give up."""
        predictor, size, is_wide = self.predictor, self.block_rows, is_unknown.copy()
        margins = predictor.margins(clean, predictor.decision.tolerance).cpu()
        settings = limits, margins, self.effort, size
        for found in narrow_swaps(predictor, clean, np.flatnonzero(is_wide), *settings):
            if isinstance(found, Opaque):
                if is_proof:
                    raise UnsupportedModelError(found.reason)
                break
            for row, _, ceiling in found:
                is_wide[row] = ceiling >= 0
            for rows, swaps in in_turns(found, size):
                if (is_wanted := is_unknown[rows]).any():
                    yield from swapped(
                        predictor, clean, rows[is_wanted], swaps[is_wanted]
                    )
        if is_proof:
            is_unknown &= ~is_wide
        else:
            yield from variants(predictor, clean, is_unknown & is_wide, size)

    def _search_again(self, trial: Trial, u: torch.Tensor, found: Adversarials) -> None:
        """Ask `predict` for another example, where it or the rule refused the first."""
        is_refused = u.numpy(force=True).any(axis=1) | trial.refused
        if len(part := np.flatnonzero(is_refused & ~found.is_fooled[trial.rows])):
            batch, radius = trial.batch.take(part), trial.radius[part]
            model, ball = Predictor.around(self.predictor, batch, trial.norm, radius)
            margins, refused = self.predictor.margins(batch), u[part].to(ball.low)
            u = attack_within_rule(self._seed, model, ball, margins, refused)
            again = Trial(
                trial.rows[part], trial.swaps[part], batch, trial.norm, radius
            )
            self._confirm(again, u, found)

    def _certify(self, model: Any, ball: Ball, margins: OtherClass) -> Verdicts:
        n_rows, effort, verdicts = len(ball.low), self.effort, []
        quiet = not self.verbose
        with tqdm(total=n_rows, desc="proving", leave=False, disable=quiet) as bar:
            for rows in torch.arange(n_rows).split(self.family.n_rows):
                part = model[rows], ball[rows.to(ball.low.device)], margins[rows]
                verdicts.append(self.family.certify(*part, effort))
                bar.update(len(rows))
        return Verdicts(*map(torch.cat, zip(*verdicts, strict=True)))

    def _confirm(self, trial: Trial, u: torch.Tensor, found: Adversarials) -> None:
        """Record the moves `u` on which the pipeline's own `predict` changes its mind."""
        if len(part := np.flatnonzero(u.numpy(force=True).any(axis=1))):
            moves = u.numpy(force=True)[part].astype(np.float64)
            batch, radius = trial.batch.take(part), trial.radius[part]
            is_won, values = self.predictor.try_moves(batch, moves, trial.norm, radius)
            found.add(
                trial.rows[part][is_won], trial.swaps[part][is_won], values[is_won]
            )
