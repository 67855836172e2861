"""The values that depend on the movable columns through formulas, stage by stage.

Arrays have a line for each value, and a column for each row. The first values are the
movable columns. A stage computes its `outputs` at a point, encloses them over a box, and
pulls a gradient on them back to its `inputs`.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from ..data._formulas import Formula
from ..data._rows import Rows
from ._intervals import LARGEST, Interval, enclose, pull_back
from ._monotone import Stage, needed_stages
from ._ops import Branch, Factor, Op, run

Shares = Iterator[tuple[Any, np.ndarray]]
# From some values, to their enclosure over the rows' whole boxes.
Box = Callable[[np.ndarray], Interval]
# A change past this may overflow float32 further on.
MOST_CHANGE = 1e30
# The cases of a formula's result, besides 0 for both.
PRESENT, MISSING = 1, 2


class Start(NamedTuple):
    """The values at the rows themselves, and their enclosure.

    `slack` bounds the rounding in what is read from the real steps. That grows with each
    term of an affine map, by a `share` of its change.
    """

    values: np.ndarray
    bounds: Interval
    slack: np.ndarray
    share: float

    def at(self, rows: np.ndarray) -> "Start":
        """Return some of the rows."""
        index = slice(None), rows
        bounds = self.bounds.at(index)
        return Start(self.values[index], bounds, self.slack[index], self.share)


def changes(now: Interval, before: Interval) -> tuple[np.ndarray, ...]:
    """Return the middle and half the width of each change, and where it has no bound."""
    stays_missing = np.isnan(now.low) & np.isnan(before.low)
    with np.errstate(over="ignore"):
        low, high = now.low - before.high, now.high - before.low
    is_bounded = np.maximum(-low, high) < MOST_CHANGE
    is_bounded &= ~(now.may_be_missing | before.may_be_missing)
    low, high = (np.where(is_bounded, end, 0) for end in (low, high))
    return (low + high) / 2, (high - low) / 2, ~(is_bounded | stays_missing)


@dataclass(frozen=True)
class Read:
    """Some `columns` of what the ops on `route` give, which keep still unless listed.

    Each follows its value among `sources`, if it has one that is not missing. The others
    change by that of `paths` times `matrix`, whose terms `growth` bounds.
    """

    route: Sequence[Op | Branch]
    columns: np.ndarray
    sources: np.ndarray
    paths: np.ndarray
    matrix: Factor
    growth: Factor
    outputs: np.ndarray

    @property
    def inputs(self) -> np.ndarray:
        """The values that it depends on."""
        return np.r_[self.sources[self.sources >= 0], self.paths]

    def given(self, table: Rows) -> np.ndarray:
        """Run the real steps."""
        for op in self.route:
            if isinstance(op, Branch):
                table = table.select(op.take.positions(table))
            else:
                table = run([op], table)
        return table.numbers(self.columns).T

    def compute(self, values: np.ndarray, start: np.ndarray) -> np.ndarray:
        moves = np.nan_to_num(values[self.paths] - start[self.paths])
        mixed = start[self.outputs] + self.matrix.T @ moves
        return np.where(self._follows(start), values[self.sources], mixed)

    def enclose(self, bounds: Interval, start: Start) -> Interval:
        middle, half, is_unbounded = changes(
            bounds.at(self.paths), start.bounds.at(self.paths)
        )
        error = abs(self.matrix).T @ half + 2 * start.slack[self.outputs]
        error += start.share * (self.growth.T @ (np.abs(middle) + half))
        middle = start.values[self.outputs] + self.matrix.T @ middle
        error += 2 * np.spacing(np.abs(middle)) * (error > 0)
        mixed = Interval.of(middle - error, middle + error)
        mixed = mixed.or_anything(self.growth.T @ is_unbounded.astype(float) > 0)
        pairs = zip(bounds.at(self.sources), mixed, strict=True)
        return Interval(*(np.where(self._follows(start.values), *p) for p in pairs))

    def pull(self, values: np.ndarray, gradient: np.ndarray, box: Box) -> Shares:
        yield self.sources, gradient * self._follows(values)
        yield self.paths, self.matrix @ gradient

    def _follows(self, values: np.ndarray) -> np.ndarray:
        # A missing raw value never moves, whatever an imputer has put in its place.
        return (self.sources >= 0)[:, None] & ~np.isnan(values[self.sources])


@dataclass(frozen=True)
class Compute:
    """Formulas of one shape: each column of `formula` is an array of values.

    `dtype` is as for `enclose`.
    """

    formula: Formula
    outputs: np.ndarray
    dtype: Any = None

    @property
    def inputs(self) -> np.ndarray:
        """The values that it depends on."""
        return np.concatenate([self.outputs[:0], *self.formula.columns()])

    def compute(self, values: np.ndarray, start: np.ndarray) -> np.ndarray:
        return self.formula.evaluate(values)

    def enclose(self, bounds: Interval, start: Start) -> Interval:
        return enclose(self.formula, bounds, self.dtype)

    def pull(self, values: np.ndarray, gradient: np.ndarray, box: Box) -> Shares:
        return pull_back(self.formula, values, gradient)


@dataclass(frozen=True)
class Filled:
    """Its inputs, with `fills` where they are missing. A flag is 0 where they are not."""

    inputs: np.ndarray
    outputs: np.ndarray
    fills: np.ndarray
    is_flag: np.ndarray

    def compute(self, values: np.ndarray, start: np.ndarray) -> np.ndarray:
        given = values[self.inputs]
        return np.where(np.isnan(given), self.fills[:, None], self._kept(given))

    def enclose(self, bounds: Interval, start: Start) -> Interval:
        low, high, may_be_missing = bounds.at(self.inputs)
        fills = np.where(may_be_missing, self.fills[:, None], np.nan)
        low, high = np.fmin(self._kept(low), fills), np.fmax(self._kept(high), fills)
        return Interval(low, high, may_be_missing & np.isnan(fills))

    def pull(self, values: np.ndarray, gradient: np.ndarray, box: Box) -> Shares:
        yield self.inputs, self._kept(gradient) * ~np.isnan(values[self.inputs])

    def _kept(self, values: np.ndarray) -> np.ndarray:
        return values * ~self.is_flag[:, None]


@dataclass(frozen=True)
class Increasing:
    """A real step that maps each value alone.

    A raw column that can leave its domain is an error. If it `is_lenient`, the value is
    unknown there instead: no bounds can keep a formula inside.
    """

    stage: Stage
    is_lenient: bool

    @property
    def inputs(self) -> np.ndarray:
        """The values that it depends on."""
        return self.stage.inputs

    @property
    def outputs(self) -> np.ndarray:
        """The values that it gives."""
        return self.stage.outputs

    def compute(self, values: np.ndarray, start: np.ndarray) -> np.ndarray:
        return self._step(values[self.inputs])

    def enclose(self, bounds: Interval, start: Start) -> Interval:
        given = bounds.at(self.inputs)
        ends = self._step(np.hstack(given[:2]))
        low, high = np.hsplit(np.where(np.isinf(ends), np.nan, ends), 2)
        given = given.at(self._owners)
        is_outside = np.isnan(low + high) & ~np.isnan(given.low)
        low = np.where(is_outside & np.isnan(low), -LARGEST, low)
        high = np.where(is_outside & np.isnan(high), LARGEST, high)
        low, high = np.minimum(low, high), np.maximum(low, high)
        result = Interval(low, high, given.may_be_missing | is_outside)
        shift = np.reshape(self.stage.shift, (-1, 1))
        return result.widened(self.stage.precision, shift)

    def pull(self, values: np.ndarray, gradient: np.ndarray, box: Box) -> Shares:
        """Follow secants. A little of the whole box's leads off a flat stretch."""
        given, (low, high, _) = values[self.inputs], box(self.inputs)
        is_wide = ~(high - low < MOST_CHANGE)
        low = np.where(is_wide, np.fmax(low, given - np.abs(given)), low)
        high = np.where(is_wide, np.fmin(high, given + np.abs(given)), high)
        near = [np.clip(given + way * (high - low) / 16, low, high) for way in (-1, 1)]
        ends = np.hstack([low, near[0], high, near[1]])
        rise, length = (
            np.subtract(*np.hsplit(part, 2)[::-1])
            for part in (self._step(ends), ends[self._owners])
        )
        mean, local = np.hsplit(np.nan_to_num(rise / length, False, 0, 0, 0), 2)
        yield self.inputs[self._owners], gradient * (0.05 * mean + 0.95 * local)

    @property
    def _owners(self) -> Any:
        return slice(None) if self.stage.owners is None else self.stage.owners

    def _step(self, values: np.ndarray) -> np.ndarray:
        if not self.is_lenient:
            return self.stage(values.T).T
        largest = float(np.finfo(self.stage.dtype).max)
        try:
            return self.stage.unchecked(values.clip(-largest, largest).T).T
        except ValueError:
            # The step does not say which rows it refuses.
            if values.shape[1] == 1:
                return np.full((len(self.outputs), 1), np.inf)
            return np.hstack([*map(self._step, np.array_split(values, 2, axis=1))])


@dataclass(frozen=True)
class FormulaStages:
    """The `stages` behind some `outputs`.

    `sources` has the movable column that each value is an increasing function of, or -1
    behind a formula. Those in `feeds` reach a formula. `slack` and `share` are as in
    `Start`, for the rows that were traced.
    """

    stages: Sequence[Any]
    outputs: np.ndarray
    sources: np.ndarray
    feeds: np.ndarray
    slack: np.ndarray
    share: float

    def only(self, outputs: np.ndarray) -> Self:
        """Return those that these values need."""
        return replace(
            self, stages=needed_stages(self.stages, outputs), outputs=outputs
        )

    @cached_property
    def results(self) -> np.ndarray:
        """The values that formulas give, in order."""
        makers = [stage for stage in self.stages if isinstance(stage, Compute)]
        return np.concatenate([self.outputs[:0], *(stage.outputs for stage in makers)])

    @cached_property
    def watched(self) -> Self:
        """The stages of what a move can make missing, or too large for a later step."""
        outputs = np.union1d(self.outputs, self.results)
        return self.only(outputs[self.sources[outputs] < 0])

    def start(self, table: Rows, X: np.ndarray) -> np.ndarray:
        """Return all values at these rows, whose movable columns hold `X`."""
        values = self._with(X.T)
        with np.errstate(all="ignore"):
            for stage in self.stages:
                if isinstance(stage, Read):
                    values[stage.outputs] = stage.given(table)
                values[stage.outputs] = stage.compute(values, values)
        return values

    def compute(self, X: np.ndarray, start: np.ndarray) -> np.ndarray:
        """Return all values, once the movable columns have moved to `X`."""
        values = self._with(X.T)
        with np.errstate(all="ignore"):
            for stage in self.stages:
                values[stage.outputs] = stage.compute(values, start)
        return values

    def enclose(
        self, low: np.ndarray, high: np.ndarray, start: Start, cases: Any = 0
    ) -> Interval:
        """Enclose all values, while the movable columns lie between these ends.

        `cases` has a line for each of the `results`, and may keep to the points at which
        that is `PRESENT`, or `MISSING`.
        """
        bounds = Interval.of(self._with(low.T), self._with(high.T))
        return self._fill(bounds, start, cases)

    def enclosed(self, values: np.ndarray, slack: np.ndarray) -> Start:
        """Enclose the values at the rows themselves."""
        start = Start(values, Interval.of(values, values), slack, self.share)
        self._fill(start.bounds, start, 0)
        return start

    def pull(self, values: np.ndarray, gradient: np.ndarray, box: Box) -> np.ndarray:
        """Turn a gradient on the outputs into one on all values, within their `box`."""
        total = np.zeros(values.shape)
        total[self.outputs] = gradient.T
        with np.errstate(all="ignore"):
            for stage in reversed(self.stages):
                for inputs, share in stage.pull(values, total[stage.outputs], box):
                    np.add.at(total, inputs, np.nan_to_num(share, True, 0, 0, 0))
        return total

    def _fill(self, bounds: Interval, start: Start, cases: Any) -> Interval:
        by_value = np.zeros(bounds.low.shape, np.int8)
        by_value[self.results] = cases
        with np.errstate(all="ignore"):
            for stage in self.stages:
                low, high, may_be_missing = stage.enclose(bounds, start)
                case = by_value[at := stage.outputs]
                bounds.low[at] = np.where(case == MISSING, np.nan, low)
                bounds.high[at] = np.where(case == MISSING, np.nan, high)
                bounds.may_be_missing[at] = may_be_missing & (case != PRESENT)
        return bounds

    def _with(self, movable: np.ndarray) -> np.ndarray:
        values = np.zeros((len(self.sources), movable.shape[1]))
        values[: len(movable)] = movable
        return values
