"""The values that a trace meets, and the stages that compute them."""

from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from operator import matmul
from typing import Any

import numpy as np
from scipy import sparse

from ._formula_stages import Compute, Filled, FormulaStages, Increasing, Read
from ._intervals import in_batches, renamed
from ._monotone import Stage
from ._ops import Branch, Derive, Fill, Op
from ._signal import FIXED, Signal


class Recorder:
    """Numbers the values. Each has the movable column that it increases with, or -1.

    Those at -1 lie behind a formula. `plain` has the stages of the others.
    """

    def __init__(self, n_movable: int) -> None:
        self.sources = list(range(n_movable))
        self.plain: list[Stage] = []
        self.feeds: set[int] = set()
        self._stages: list[Any] = []
        self._slack: list[tuple[np.ndarray, np.ndarray]] = []

    def like(self, values: np.ndarray) -> np.ndarray:
        """Return new values, each an increasing function of one of these."""
        self.sources += [self.sources[value] for value in values]
        return np.arange(len(self.sources) - len(values), len(self.sources))

    def is_derived(self, values: np.ndarray) -> np.ndarray:
        """Return which of these lie behind a formula; -1 is no value."""
        if not self.feeds:
            return np.zeros(len(values), bool)
        return np.array([*self.sources, 0])[values] < 0

    def stages(self, paths: np.ndarray, n_rows: int, share: float) -> FormulaStages:
        """Return all stages, with these `paths` for their outputs."""
        slack = np.zeros((len(self.sources), n_rows))
        for values, error in self._slack:
            slack[values] = error.T
        sources, feeds = np.array(self.sources), np.array(sorted(self.feeds))
        return FormulaStages(self._stages, paths, sources, feeds, slack, share)

    def increasing(self, stage: Stage) -> np.ndarray:
        """Record a step that maps each value alone, and return the values that it gives."""
        is_derived, outputs = self.is_derived(stage.inputs), stage.outputs.copy()
        if not is_derived.all():
            self.plain.append(plain := stage.part(~is_derived))
            self._stages.append(Increasing(plain, False))
        if is_derived.any():
            self._stages.append(Increasing(derived := stage.part(is_derived), True))
            if not np.isnan(fills := derived.at_missing()).all():
                filled = self._filled(
                    derived.outputs, fills, np.zeros(len(fills), bool)
                )
                outputs[np.isin(outputs, derived.outputs)] = filled
        return outputs

    def fill(self, op: Fill, signal: Signal, filled: Signal) -> Signal:
        """Amend `filled`, an imputer's output, where a move can make a value missing."""
        inputs = np.r_[op.kept, op.flags].astype(int)
        columns = np.flatnonzero(self.is_derived(signal.tags["value"][inputs]))
        if not len(columns) or "nan" not in op.spellings:
            return filled
        is_flag, fills = columns >= len(op.kept), np.ones(len(columns))
        fills[~is_flag] = [*map(_number, op.values[inputs[columns[~is_flag]]])]
        tags = signal.tags[inputs[columns]]
        tags["value"] = self._filled(tags["value"].copy(), fills, is_flag)
        return filled.restarted(columns, tags, filled.error[:, columns])

    def reaches(self, signal: Signal) -> bool:
        """Whether a move reaches any of its columns through a formula."""
        return bool(self.is_derived(signal.merged()[0]).any())

    def hides_missing(self, signal: Signal, columns: np.ndarray) -> bool:
        """Whether one of these columns mixes a formula's result with something else."""
        mixed = columns[signal.tags["value"][columns] < 0]
        if not (self.feeds and len(mixed)):
            return False
        return bool(self.is_derived(signal.terms(mixed)[0]).any())

    def read(
        self, signal: Signal, columns: np.ndarray, route: Sequence[Op | Branch]
    ) -> np.ndarray:
        """Return a value for each of these columns, at the end of the `route`."""
        values = signal.tags["value"][columns]
        if not (is_new := ~self.is_derived(values)).any():
            return values
        columns, sources = columns[is_new], values[is_new]
        paths, factors, growth = signal.terms(np.where(sources < 0, columns, -1))
        values[is_new] = outputs = self._new(len(columns))
        matrix = sparse.csr_array(reduce(matmul, factors))
        self._stages.append(
            Read(route, columns, sources, paths, matrix, growth, outputs)
        )
        self._slack.append((outputs, signal.error[:, columns]))
        return values

    def derive(
        self, op: Derive, signal: Signal, route: Sequence[Op | Branch], dtype: Any
    ) -> np.ndarray:
        """Record the formulas, and return the tags of their results."""
        width, read = signal.table.width, op.reads(signal.table.width)
        tags = np.r_[signal.tags, np.full(len(op.formulas), FIXED)]
        moves = np.r_[signal.moves, np.zeros(len(op.formulas), bool)]
        for formula, places in (batches := in_batches(op.formulas, width)):
            for columns in formula.columns():
                moves[places] |= moves[columns]
                tags["mover"][places] = tags["mover"][[places, columns]].max(axis=0)
        tags["is_pure"] = tags["mover"] >= 0
        if moves[read].any():
            values = np.full(len(moves), -1)
            values[read] = self.read(signal, read, route)
            values[width:] = self._new(len(op.formulas))
            own = tags["value"][read]
            given = np.r_[signal.terms(read)[0], own[own >= 0]]
            self.feeds |= {self.sources[value] for value in given} - {-1}
            for formula, places in batches:
                on_values = renamed(formula, values.__getitem__)
                self._stages.append(Compute(on_values, values[places], dtype))
            tags["value"] = np.where(moves, values, -1)
        return tags[width:]

    def _new(self, count: int) -> np.ndarray:
        self.sources += [-1] * count
        return np.arange(len(self.sources) - count, len(self.sources))

    def _filled(
        self, values: np.ndarray, fills: np.ndarray, is_flag: np.ndarray
    ) -> np.ndarray:
        self._stages.append(Filled(values, self._new(len(values)), fills, is_flag))
        return self._stages[-1].outputs


def _number(value: Any) -> float:
    with suppress(TypeError, ValueError):
        return float(value)
    return np.nan
