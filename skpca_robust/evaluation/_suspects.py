"""Prove that rows have no origin of another class, or find one."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from sklearn.utils import gen_batches

from ..attacks._registry import Context
from ..convert._graph import convert
from ..convert._order import check_column_order
from ..data._rows import Rows
from ..graph._binding import bind
from ..graph._origins import unlisted_origins
from ..graph._predictor import Setting
from ..threat._backward import BackwardThreat
from ..threat._region import Region
from ..threat._threat import Threat, budgets
from ..verify._certify import DEFAULT_EFFORT
from ._breaks import Breaks
from ._contest import Block, Contest
from ._families import FAMILIES
from ._guard_result import GuardResult
from ._variants import all_variants

_MAX_FAILURES = 100


class Checker:
    """A model, read for tables with the columns and dtypes of `table`.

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
        self.pipeline = pipeline = bind(convert(estimator, table), setting, True)
        reading, row = pipeline.preprocessing, table.take(np.arange(1))
        reading.refuse_gaps_in_bounds()
        forward.allows(row, row)
        # Each row, and each swap, still goes through the whole model's own predict.
        pipeline.trusts_chain = True
        self._classes = labels
        if forward.classes is not None:
            self._check_labels(pipeline.rule.labels)
            pipeline.goals = labels[forward.attacking(labels)]
        if is_fit:
            check_column_order(estimator, table)
            reading.check_threat(table)
            for backward in self.threats:
                with suppress(ValueError):  # `check` warns of each such row.
                    pipeline.prepare(backward, table, backward.radius)
        others, opaque = unlisted_origins(pipeline, row)
        reading.swaps = reading.swaps.reversed(others)
        pipeline.opaque += opaque
        # Why nothing can be proved, if so.
        self.reason = pipeline.claim.reason

    def __call__(self, table: Rows) -> GuardResult:
        """Check the rows in blocks, so that working memory stays flat."""
        contests = [self._contest(threat) for threat in self.threats]
        first, n_rows = contests[0], len(table)
        proved, breaks, labels = np.zeros(n_rows, bool), first.no_breaks(n_rows), []
        for span in gen_batches(n_rows, first.block_rows):
            part = table if span == slice(0, n_rows) else table.take(np.r_[span])
            labels.append(self._check_block(contests, part, span, proved, breaks))
        reading = first.pipeline.preprocessing
        if breaks.broken.any():
            originals = breaks.applied(table, np.arange(n_rows), reading, False)
        else:
            originals = table.copy()
        return GuardResult(np.concatenate(labels), proved, breaks.broken, originals)

    def _check_labels(self, predicted: np.ndarray) -> None:
        """Refuse labels that `classes` cannot name: no class would seem to attack."""
        if not {*predicted.tolist()} <= {*self._classes.tolist()}:
            raise ValueError(
                f"The model predicts other labels than its classes_, "
                f"{self._classes[:5].tolist()}, so Threat(classes=...) cannot name them. "
                "A skorch net predicts positions: leave out its classes."
            )

    def _contest(self, threat: BackwardThreat) -> Contest:
        pipeline = self.pipeline.under(threat)
        context = Context(
            threat, 0, torch.nn.Identity, FAMILIES[pipeline.family].attack
        )
        return Contest(pipeline, "auto", context, DEFAULT_EFFORT)

    def _check_block(
        self,
        contests: Sequence[Contest],
        table: Rows,
        span: slice,
        proved: np.ndarray,
        breaks: Breaks,
    ) -> np.ndarray:
        holds, forward = np.ones(len(table), bool), self.pipeline.threat
        forward.check_finite(forward.numbers(table), np.r_[span])
        for contest in contests:
            pipeline = contest.pipeline
            stack = all_variants(pipeline, table)
            batch = (
                stack[2].take(np.arange(len(table))) if stack else pipeline.read(table)
            )
            labels, goals = pipeline.labels(batch), pipeline.goals
            has_rival = np.full(len(table), True)
            if goals is not None:
                self._check_labels(labels)
                has_rival = (labels[:, None] != goals).any(axis=1)
            targets = has_rival & ~breaks.broken[span]
            block, found = (
                Block(span, batch, targets, targets, stack),
                contest.no_breaks(len(table)),
            )
            holds &= ~has_rival | self._decide(contest, block, found)
            breaks.update(
                span.start + np.flatnonzero(found.broken), found, found.broken
            )
        proved[span] = holds & ~breaks.broken[span]
        return labels

    def _decide(self, contest: Contest, block: Block, found: Breaks) -> np.ndarray:
        """Return the proved rows. One on which the model fails is found, and left open."""
        threat, X = contest.threat, block.batch.X
        # The threat says nothing of a row outside its bounds.
        is_inside = ~((threat.low > X) | (threat.high < X)).any(axis=1)
        proved = np.zeros(len(X), bool)
        errors: list[ValueError] = []
        waiting = [np.flatnonzero(block.attacks & is_inside)]
        while waiting and len(errors) < _MAX_FAILURES:
            targets = np.isin(range(len(X)), rows := waiting.pop()) & ~found.broken
            try:
                proved |= self._contend(contest, block, targets, found)
            except ValueError as error:
                errors.append(error)
                waiting += np.array_split(rows, 2) if len(rows) > 1 else []
        if errors:
            warnings.warn(
                f"Rows are left open. {errors[-1]}", UserWarning, stacklevel=2
            )
        return proved

    def _contend(
        self, contest: Contest, block: Block, targets: np.ndarray, found: Breaks
    ) -> np.ndarray:
        """Try a quick proof, then the attack, and last the full proof."""
        threat: Any = contest.threat
        limits, X = [(threat.norm, threat.radius)], block.batch.X
        provable, proved = targets & (self.reason is None), np.zeros_like(targets)
        if not contest.family.has_gradients:
            # Whole steps from a fraction are rounded, so going back may miss the origin.
            provable &= ~(threat.is_integer & (X % 1 > 0)).any(axis=1)
        for turn, effort in enumerate(contest.family.efforts):
            contest.effort, wanted = effort, provable & ~proved & ~found.broken
            proved |= contest.prove(block, wanted, limits, found)
            if not turn and (is_open := targets & ~proved & ~found.broken).any():
                more = contest.attack(block, is_open, limits)
                found.update(more.broken, more, more.broken)
        return proved
