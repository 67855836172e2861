"""Prove that rows have no origin of another class, or find one."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch

from ..attacks._registry import Context
from ..convert._graph import convert
from ..convert._order import check_column_order
from ..convert._recoding import as_named
from ..data._rows import Rows
from ..graph._binding import bind
from ..graph._origins import unlisted_origins
from ..graph._predictor import Setting
from ..threat._backward import BackwardThreat
from ..threat._region import Region
from ..threat._threat import Threat, budgets
from ..verify._certify import DEFAULT_EFFORT
from ._adversarials import Adversarials
from ._blocks import Block, BlockEvaluator
from ._families import FAMILIES
from ._guard_distance import NearestOrigins
from ._guard_result import GuardResult
from ._variants import all_variants
from ._workers import map_blocks

_MAX_FAILURES = 100


class Checker:
    """A model, converted for tables with the columns and dtypes of `table`.

    If those are the rows of `fit`, the threat is held to them. Calls share nothing that
    changes, so threads need no lock.
    """

    def __init__(
        self, estimator: Any, threat: Threat, table: Rows, is_fit: bool
    ) -> None:
        forward, limits = (
            Region.of(threat, table),
            budgets(threat.norm, threat.eps),
        )
        rows, labels = np.arange(len(table) * is_fit), np.asarray(estimator.classes_)
        setting = Setting(forward, limits, table, rows, labels, torch.device("cpu"))
        self.threats = [BackwardThreat.reversing(forward, *limit) for limit in limits]
        self.predictor = predictor = bind(convert(estimator, table), setting, True)
        steps, row = predictor.preprocessing, table.take(np.arange(1))
        steps.refuse_markers_in_bounds()
        forward.allows(row, row)
        # Each row, and each swap, still goes through the whole model's own predict.
        predictor.trusts_chain = True
        self._classes = labels
        if forward.classes is not None:
            self._check_labels(predictor.decision.labels)
            predictor.goals = labels[
                forward.attacking(as_named(labels, forward.classes or ()))
            ]
        if is_fit:
            check_column_order(estimator, table)
            steps.check_threat(table)
            for backward in self.threats:
                with suppress(ValueError):  # `check` warns of each such row.
                    predictor.prepare(backward, table, backward.radius)
        others, opaque = unlisted_origins(predictor, row)
        steps.swaps = steps.swaps.reversed(others)
        predictor.opaque += opaque
        # Why nothing can be proved, if so.
        self.reason = predictor.claim.reason

    def __call__(
        self, table: Rows, has_distance: bool, n_jobs: int | None, verbose: bool
    ) -> GuardResult:
        """Check the rows in blocks, so that working memory stays flat."""
        evaluators = [self._evaluator(threat) for threat in self.threats]
        first, n_rows = evaluators[0], len(table)
        proved, adversarials = np.zeros(n_rows, bool), first.no_adversarials(n_rows)
        labels, distance = [], np.empty(n_rows)
        for span, (predicted, found, *marks) in map_blocks(
            partial(self._check_block, evaluators, has_distance),
            lambda span: (
                table if span == slice(0, n_rows) else table.take(np.r_[span]),
                span,
            ),
            n_rows,
            first.rows_at_a_time([threat.norm for threat in self.threats], True),
            n_jobs,
            verbose,
        ):
            labels.append(predicted)
            adversarials.update(span, found)
            proved[span], distance[span] = marks
        steps, suspect = first.predictor.preprocessing, adversarials.is_fooled
        if suspect.any():
            originals = adversarials.applied(table, np.arange(n_rows), steps, False)
        else:
            originals = table.copy()
        distance[~(proved | suspect)] = np.nan
        return GuardResult(
            np.concatenate(labels),
            proved,
            suspect,
            originals,
            distance if has_distance else None,
        )

    def _approach(
        self, table: Rows, rows: np.ndarray, adversarials: Adversarials
    ) -> np.ndarray:
        """Put the nearest origins of these suspects in place; return their distances."""
        searches = [self._evaluator(threat, NearestOrigins) for threat in self.threats]
        nearest, every = (
            searches[0].no_adversarials(len(rows)),
            np.ones(len(rows), bool),
        )
        nearest.update(every, adversarials, rows)
        blocks = [_read(search, table) for search in searches]
        shares = (
            s.distances(b, nearest) for s, b in zip(searches, blocks, strict=True)
        )
        # Rounding may put an origin at the threat's edge just past it.
        distance = np.min([*shares], axis=0).clip(max=1)
        for search, block in zip(searches, blocks, strict=True):
            work = partial(search.approach, block, nearest=nearest, distance=distance)
            _sparing_others(work, every, "Some distances may be too high.")
        adversarials.update(rows, nearest)
        return distance

    def _check_labels(self, predicted: np.ndarray) -> None:
        """Refuse labels that `classes` cannot name: no class would seem to attack."""
        if not {*predicted.tolist()} <= {*self._classes.tolist()}:
            raise ValueError(
                f"The model predicts other labels than its classes_, "
                f"{self._classes[:5].tolist()}, so Threat(classes=...) cannot name them. "
                "A skorch net predicts positions: leave out its classes."
            )

    def _evaluator(self, threat: BackwardThreat, kind: type = BlockEvaluator) -> Any:
        predictor = self.predictor.under(threat)
        context = Context(
            threat, 0, torch.nn.Identity, FAMILIES[predictor.family].attack
        )
        return kind(predictor, "auto", context, DEFAULT_EFFORT)

    def _check_block(
        self,
        evaluators: Sequence[BlockEvaluator],
        has_distance: bool,
        table: Rows,
        span: slice,
    ) -> tuple[np.ndarray, Adversarials, np.ndarray, np.ndarray]:
        """Return the predictions, the origins, which rows are proved, and the distances."""
        holds, forward = np.ones(len(table), bool), self.predictor.threat
        adversarials = evaluators[0].no_adversarials(len(table))
        forward.check_finite(forward.numbers(table), np.r_[span])
        for evaluator in evaluators:
            predictor, block = evaluator.predictor, _read(evaluator, table)
            labels, goals = predictor.labels(block.batch), predictor.goals
            has_other_class = np.full(len(table), True)
            if goals is not None:
                self._check_labels(labels)
                has_other_class = (labels[:, None] != goals).any(axis=1)
            targets = has_other_class & ~adversarials.is_fooled
            block = block._replace(correct=targets, attacks=targets)
            found = evaluator.no_adversarials(len(table))
            holds &= ~has_other_class | self._decide(evaluator, block, found)
            adversarials.update(found.is_fooled, found, found.is_fooled)
        distance = np.full(len(table), np.inf)
        if has_distance and len(rows := np.flatnonzero(adversarials.is_fooled)):
            distance[rows] = self._approach(table.take(rows), rows, adversarials)
        return labels, adversarials, holds & ~adversarials.is_fooled, distance

    def _decide(
        self, evaluator: BlockEvaluator, block: Block, found: Adversarials
    ) -> np.ndarray:
        """Return the proved rows. One on which the model fails is left unknown."""
        threat, X = evaluator.threat, block.batch.X
        # The threat says nothing of a row outside its bounds.
        is_inside = ~((threat.low > X) | (threat.high < X)).any(axis=1)
        proved = np.zeros(len(X), bool)

        def work(rows: np.ndarray) -> None:
            targets = rows & ~found.is_fooled
            proved[self._prove_or_attack(evaluator, block, targets, found)] = True

        _sparing_others(work, block.attacks & is_inside, "Rows are left unknown.")
        return proved

    def _prove_or_attack(
        self,
        evaluator: BlockEvaluator,
        block: Block,
        targets: np.ndarray,
        found: Adversarials,
    ) -> np.ndarray:
        """Try a quick proof, then the attack, and last the full proof."""
        threat: Any = evaluator.threat
        limits, X = [(threat.norm, threat.radius)], block.batch.X
        provable, proved = targets & (self.reason is None), np.zeros_like(targets)
        if not evaluator.family.has_gradients:
            # Whole steps from a fraction are rounded, so going back may miss the origin.
            provable &= ~(threat.is_integer & (X % 1 > 0)).any(axis=1)
        for turn, effort in enumerate(evaluator.family.efforts):
            evaluator.effort, wanted = effort, provable & ~proved & ~found.is_fooled
            proved |= evaluator.prove(block, wanted, limits, found)
            if not turn and (is_unknown := targets & ~proved & ~found.is_fooled).any():
                more = evaluator.attack(block, is_unknown, limits)
                found.update(more.is_fooled, more, more.is_fooled)
        return proved


def _read(evaluator: BlockEvaluator, table: Rows) -> Block:
    """Return all these rows as a block, with their swaps if those are few."""
    predictor, every = evaluator.predictor, np.ones(len(table), bool)
    stack = all_variants(predictor, table)
    batch = stack[2].take(np.arange(len(table))) if stack else predictor.read(table)
    return Block(batch, every, every, stack)


def _sparing_others(
    work: Callable[[np.ndarray], None], mask: np.ndarray, loss: str
) -> None:
    """Call `work` on a mask of rows, and halve it to find any that the model refuses."""
    errors: list[ValueError] = []
    waiting = [np.flatnonzero(mask)]
    while waiting and len(errors) < _MAX_FAILURES:
        rows = waiting.pop()
        try:
            work(np.isin(range(len(mask)), rows))
        except ValueError as error:
            errors.append(error)
            waiting += np.array_split(rows, 2) if len(rows) > 1 else []
    if errors:
        warnings.warn(f"{loss} {errors[-1]}", UserWarning, stacklevel=2)
