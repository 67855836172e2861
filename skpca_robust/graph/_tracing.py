"""The pass that follows the mutable raw columns through the steps, and bounds rounding."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from ..data._frames import as_objects
from ..data._rounding import function_rounding, rounding_factor, unit_rounding
from ..data._rows import Rows
from ._affine import compose, rounding
from ._agreement import agrees, is_near
from ._intervals import enclose_all
from ._monotone import MonotonePaths, Stage, needed_stages
from ._ops import (
    Bins,
    Branch,
    Derive,
    Fill,
    Join,
    Linear,
    Lookup,
    Monotone,
    Op,
    Opaque,
    Take,
    precision_of_output,
    run,
)
from ._probing import kept_columns, probe_step
from ._recording import Recorder
from ._signal import FIXED, Signal, selector
from ._trace import Trace
from ._trees import Trees

# Steps compute on these in half or single precision, and on fractions of them in double.
NARROW = [*"?bBhHe"]


def trace(
    steps: Sequence[Op],
    table: Rows,
    movable: np.ndarray,
    groups: Sequence[np.ndarray] = (),
    earlier: Trace | None = None,
    n_copies: int = 1,
    classifier: Sequence[Op] = (),
    is_searched: bool = False,
) -> Trace:
    """Trace the numeric columns `movable`, and the categorical ones in `groups`.

    If `table` is several copies of some rows, each moved otherwise, the bounds hold
    between the copies, and each step is compared with its op. No step is taken for more
    precise than it was in an `earlier` trace. The `classifier` may know categories too.
    For a model that `is_searched`, only categories and markers are found.
    """
    tags = np.full(table.width, FIXED)
    for positions in (movable, *groups):
        tags["mover"][positions] = positions
        tags["is_pure"][positions] = tags["is_raw"][positions] = True
    tags["value"][movable] = np.arange(len(movable))
    # A sparse table is made dense to be edited.
    result = Trace(dense_width=table.width)
    if earlier:
        result.precisions, result.opaque = {**earlier.precisions}, [*earlier.opaque]
    tracer = _Tracer(result, table, movable, groups, n_copies, is_searched)
    # A whole step may end between two floats, and is then stored as either.
    stored = np.where(table.dtypes == "f", unit_rounding("f"), unit_rounding("d"))
    error = tracer.magnitudes(table) * (stored * (tags["value"] >= 0))
    signal = tracer.follow(steps, Signal.start(table, tags, error))
    tracer.consume(signal)
    tracer.listen(classifier, signal)

    recorder = tracer.recorder
    is_derived = recorder.is_derived(signal.tags["value"])
    result.values = np.where(is_derived, -1, signal.tags["value"])
    values, sources = result.values[result.values >= 0], np.array(recorder.sources, int)
    stages = needed_stages(recorder.plain, values)
    result.columnwise = MonotonePaths(stages, values, sources[values])
    result.features, result.error = signal.table, signal.error
    result.tags = signal.tags
    result.size = np.maximum(signal.size, tracer.magnitudes(signal.table))
    if recorder.feeds:
        _finish_formulas(result, tracer, signal, steps)
        return result
    paths, result.factors = signal.merged()
    if stages := needed_stages(recorder.plain, paths):
        result.paths = MonotonePaths(stages, paths, sources[paths])
    else:
        result.factors = compose((selector(paths, len(movable)),), result.factors)
    return result


def _finish_formulas(
    result: Trace, tracer: "_Tracer", signal: Signal, steps: Sequence[Op]
) -> None:
    paths, result.factors, result.growth = signal.terms(np.arange(signal.table.width))
    if not len(paths):
        # Every pass wants a path, if only one that reaches nothing.
        paths, result.growth = (
            np.zeros(1, int),
            sparse.csr_array((1, signal.table.width)),
        )
        result.factors = (result.growth,)
    moving = np.flatnonzero(signal.moves)
    result.derived = np.full(signal.table.width, -1)
    result.derived[moving] = tracer.recorder.read(signal, moving, steps)
    result.formulas = tracer.recorder.stages(paths, len(signal.error), tracer.share)


class _Tracer:
    """A rule for each kind of op, from the signal before it to that after."""

    def __init__(
        self,
        result: Trace,
        table: Rows,
        movable: np.ndarray,
        groups: Sequence[np.ndarray],
        n_copies: int,
        is_searched: bool,
    ) -> None:
        self.result, self.columns, self.n_copies = result, table.columns, n_copies
        self.may_widen = bool(np.isin(table.dtypes[movable], NARROW).any())
        self.widens_all = table.dtypes[0] in "bBhHiI" and not table.is_frame
        self.is_searched = is_searched
        self.movable, self.recorder = movable, Recorder(len(movable))
        self.swapped = {j for group in groups for j in group.tolist()}
        # The way from the raw rows to the op at hand, and the rounding of all affine ops.
        self.route: tuple[Op | Branch, ...] = ()
        self.share = 0.0

    def follow(
        self, ops: Sequence[Op], signal: Signal, route: Sequence[Op | Branch] = ()
    ) -> Signal:
        for index, op in enumerate(ops):
            self.route = (*route, *ops[:index])
            op, given, is_reached = (
                op.on(signal.table),
                signal.table,
                signal.is_mutable.any(),
            )
            if isinstance(op, Opaque) and op.has_gradient:
                self.result.opaque += [op] * int(is_reached)
                if (stand_in := op.stand_in) is None:
                    continue
                op = stand_in
            if isinstance(op, Opaque) and not is_reached:
                return self._fixed(op.source, run(ops[index:], given))
            output = self._measured(run([op], given))
            is_leaf = not isinstance(op, Join | Opaque)
            if is_leaf and len(op.origins(given.width)) != output.width:
                self.result.mismatched.append(op.source)
                reason = f"{op.source} has other outputs than it says. Refit it."
                op, is_leaf = Opaque(reason, is_unlisted=True, source=op.source), False
            signal = _RULES[type(op)](self, op, signal, output)
            if (
                is_leaf
                and self.n_copies > 1
                and not agrees(op, given, output, signal.error)
            ):
                self.result.mismatched.append(op.source)
        return signal

    def listen(self, classifier: Sequence[Op], signal: Signal) -> None:
        """Record the categories that a classifier knows, or a pipeline inside it."""
        for op in classifier:
            if isinstance(op, Trees) and isinstance(op := op.on(signal.table), Trees):
                self._learn_categories(op, op.categories, signal)
                tags = signal.tags[list(op.forgets)]
                self.result.forgotten.update(tags["mover"][tags["is_raw"]].tolist())
            elif isinstance(op, Opaque) and self.is_searched:
                for member, own in op.members():
                    # An ensemble may hand its members other columns than its own.
                    with suppress(ValueError, TypeError, IndexError):
                        given = signal
                        if own is not None:
                            given = signal.select(signal.table.select(own), own)
                        self.listen(member.classifier, self.follow(member.steps, given))

    def consume(self, signal: Signal) -> None:
        """Record that these columns reach the classifier, in some form."""
        tags = signal.tags
        self.result.read.update(tags["mover"].tolist())
        is_unfilled = tags["is_raw"] & ~tags["is_filled"]
        self.result.unfilled.update(tags["mover"][is_unfilled].tolist())

    def magnitudes(self, table: Rows) -> np.ndarray:
        """Return the largest magnitude of each entry, among the copies of its row."""
        sizes = np.abs(self._measured(table).floats)
        copies = sizes.reshape(self.n_copies, -1, table.width)
        return np.nan_to_num(copies.max(axis=0), copy=False, posinf=0)

    def take(self, op: Take | Derive, signal: Signal, output: Rows) -> Signal:
        return signal.select(output, op.origins(signal.table.width))

    def fill(self, op: Fill, signal: Signal, output: Rows) -> Signal:
        mutable, found = signal.tags[signal.is_mutable], self.result
        if op.filler:
            movers = signal.tags["mover"][signal.is_mutable & (op.values == op.filler)]
            found.fillers |= (fillers := dict.fromkeys(movers.tolist(), op.filler))
            found.unlisted.fillers |= fillers if op.filler_may_be_real else {}
        for mover, _, is_raw, *_ in mutable.tolist() if op.marker is not None else ():
            key = mover if is_raw else -1
            first, _ = found.markers.setdefault(key, (op.marker, op.source))
            if first != op.marker or not is_raw:
                self._bar_proof(
                    f"{op.source} takes {op.marker!r} for missing, behind a step that "
                    "changes the column or knows another marker. Impute first, and once."
                )
        filled = signal.select(output, op.origins(signal.table.width))
        filled.tags["is_filled"] |= op.marker is not None
        if self.recorder.hides_missing(signal, op.flags):
            self._bar_proof(
                f"{op.source} marks missing values in a weighted formula, where a move may "
                "make one. Impute before the weights."
            )
        return self.recorder.fill(op, signal, filled)

    def join(self, op: Join, signal: Signal, output: Rows) -> Signal:
        parts: list[Signal] = []
        route = self.route
        for branch in op.branches:
            start = sum(len(part.tags) for part in parts)
            inputs = branch.take.positions(signal.table)
            part = signal.select(signal.table.select(inputs), inputs)
            is_plain = not any(isinstance(inner, Opaque | Join) for inner in branch.ops)
            if branch.is_flat and part.is_mutable.any():
                self.consume(part)
                first = branch.ops[0].source if branch.ops else branch.source
                self._block(first, part, "is not affine")
            if branch.is_flat or (
                branch.width and not (is_plain or part.is_mutable.any())
            ):
                own = output.select(start + np.arange(branch.width or 0))
                parts.append(self._fixed(branch.source, own))
                continue
            if not len((part := self.follow(branch.ops, part, (*route, branch))).tags):
                continue
            parts.append(part if branch.weight == 1 else self._weigh(branch, part))
            if self.n_copies > 1:
                # Branches that share their input may overwrite it.
                real = output.floats[:, start : start + len(part.tags)]
                expected, is_fixed = part.table.floats * branch.weight, ~part.is_mutable
                # A fixed column need only keep still: its product may wrap around.
                still = real[: len(part.error), is_fixed]
                expected[:, is_fixed] = np.tile(still, (self.n_copies, 1))
                if not is_near(real, expected, 2 * parts[-1].error):
                    self.result.mismatched.append(op.source)
        return Signal.side_by_side(output, parts or [self._fixed(op.source, output)])

    def linear(self, op: Linear, signal: Signal, output: Rows) -> Signal:
        mixed = self._mix(op, signal, output, dtype := self._enter(op, signal, output))
        if not op.is_diagonal:
            return mixed
        shift = 2 * op.factors[0].diagonal() * op.centre
        tags = self._stage(op, shift, signal, output, dtype)
        return replace(mixed, tags=tags, size=mixed.size * ~tags["is_pure"])

    def monotone(self, op: Monotone, signal: Signal, output: Rows) -> Signal:
        dtype = self._enter(op, signal, output)
        self._block_mixed(op, signal)
        # A computed function may fall short of increasing by a few roundings.
        error = function_rounding(dtype) * (self.magnitudes(output) + op.shift)
        tags = self._stage(op, op.shift, signal, output, dtype)
        if op.jumps and self._is_unsure(output, dtype):
            self._bar_proof(
                f"{op.source} jumps at a threshold, in a precision that the dtypes of X "
                "leave open. Cast X to float64."
            )
        return Signal.start(output, tags, error)

    def bins(self, op: Bins, signal: Signal, output: Rows) -> Signal:
        """Make a path of each edge. Crossing it fills a bin, and empties the one below."""
        self.consume(signal)
        self._block_mixed(op, signal)
        tags = signal.tags[op.inputs]
        is_moved = tags["value"] >= 0
        bins = op.upper_bins[is_moved[op.upper_bins]]
        stage = self._plain_stage(op, signal, self.recorder.like(tags["value"][bins]))
        owners = np.searchsorted(stage.positions, op.inputs[bins])
        stage = replace(stage, sums=op.at_least(bins), owners=owners)
        paths = self.recorder.increasing(stage)
        tags["is_raw"], tags["value"] = False, -1
        tags["is_pure"] &= ~is_moved
        crossings = selector(bins, output.width) - selector(bins - 1, output.width)
        error = np.zeros((len(signal.error), output.width))
        matrix, size = crossings.T.tocsr(), error + is_moved
        return Signal(output, tags, paths, (matrix,), size, error, lambda: abs(matrix))

    def derive(self, op: Derive, signal: Signal, output: Rows) -> Signal:
        """Make a path of each result that a move reaches."""
        width, read = signal.table.width, op.reads(signal.table.width)
        self.consume(given := signal.select(signal.table, read))
        movers = given.tags["mover"]
        # A column that mixes others may hold any that has been read.
        is_mixed = (given.is_mutable & ~given.tags["is_pure"]).any()
        self.result.coupled |= self.swapped & (
            self.result.read if is_mixed else {*movers}
        )
        dtype = None if op.is_exact else self._enter(op, signal, output)
        if dtype == "e" and given.is_mutable.any():
            self._bar_proof(f"{op.source} multiplies in float16. Cast X to float64.")
        tags = self.recorder.derive(op, signal, self.route, dtype)
        # A pure column whose mover is swapped is taken to keep still between swaps.
        is_masked = (tags["value"] >= 0) & np.isin(tags["mover"], [*self.swapped])
        tags["mover"][is_masked] = self.movable[sorted(self.recorder.feeds)[:1]]

        columns = np.flatnonzero(op.outputs >= width)
        tags = tags[results := op.outputs[columns] - width]
        error = np.zeros((len(signal.error), len(columns)))
        if (is_fixed := tags["value"] < 0).any() and (dtype or given.error.any()):
            # No move changes these, though their rounding may vary.
            values = signal.table.floats[: len(error)]
            ends = values - signal.error, values + signal.error
            bounds = enclose_all(op.formulas, *ends, dtype).at(np.s_[:, results])
            is_bounded = is_fixed & ~bounds.may_be_missing
            np.subtract(bounds.high, bounds.low, out=error, where=is_bounded)
        return self.take(op, signal, output).restarted(columns, tags, error)

    def lookup(self, op: Lookup, signal: Signal, output: Rows) -> Signal:
        encoded = np.array(op.encoded, int)
        self.consume(read := signal.select(signal.table, encoded))
        if op.reads_words:
            self.result.unlisted.spelled.update(read.tags["mover"].tolist())
        known = {
            j: as_objects(values)
            for j, values in enumerate(op.categories)
            if values is not None
        }
        self._learn_categories(op, known, signal)
        is_encoded = np.isin(op.inputs, encoded)
        result = signal.select(output, np.where(is_encoded, -1, op.inputs))
        tags = signal.tags[op.inputs[is_encoded]]
        tags["is_raw"] &= op.pooled is not None
        tags["value"] = -1
        result.tags[is_encoded] = tags
        result.tags["mover"][op.inputs < 0] = read.tags["mover"].max()
        return result

    def opaque(self, op: Opaque, signal: Signal, output: Rows) -> Signal:
        self.consume(signal)
        if not op.is_unlisted:
            self.result.opaque.append(op)
        elif not self.is_searched and (linear := probe_step(op, signal.table)):
            self.result.opaque.append(replace(op, has_gradient=True))
            return self.linear(linear, signal, output)
        else:
            self._block(op.source, signal, "is not affine")
        self.result.hidden.update(signal.tags["mover"].tolist())
        tags = kept_columns(signal, output)
        return Signal.start(output, tags, np.zeros(output.data.shape))

    def _enter(self, op: Op, signal: Signal, output: Rows) -> np.dtype:
        """Note that the op computes on these columns, and return what it rounds to."""
        self.consume(signal)
        return self.result.precision(op.source, op.precision(signal.table, output))

    def _measured(self, table: Rows) -> Rows:
        self.result.widest = max(self.result.widest, table.width)
        if not sparse.issparse(table.data):
            self.result.dense_width = max(self.result.dense_width, table.width)
        return table

    def _weigh(self, branch: Branch, signal: Signal) -> Signal:
        """Scale a branch. No step computes this alone, so no monotone op can follow it."""
        table, weight, moves = signal.table, branch.weight, signal.tags["value"] >= 0
        if self.widens_all and not table.is_frame:
            # In an array, a move in another column ends the wrapping of this one.
            moves |= (Rows(table.data * weight).floats != table.floats * weight).any(0)
        is_narrow = np.isin(table.dtypes[moves], [*"bBhHiI"]).any()
        if is_narrow and np.result_type(weight) != "d":
            self._bar_proof(
                f"The weight of {branch.source} may overflow its integers. Give the weight "
                "as a float, or cast X to float64."
            )
        if not np.all(weight) and self.recorder.reaches(signal):
            self._bar_proof(
                f"{branch.source} has a weight of 0, and a formula in it may still give a "
                "missing value. Drop that branch."
            )
        self.consume(signal)
        dtype = self.result.precision(
            (branch.source,), precision_of_output(table, table)
        )
        weights = weight * sparse.eye_array(table.width, format="csr")
        return self._mix(Linear((weights,)), signal, table, dtype)

    def _fixed(self, key: Any, output: Rows) -> Signal:
        """Return columns that no move changes, though their rounding may vary."""
        dtype = self.result.precision((key, 0), precision_of_output(output, output))
        error = function_rounding(dtype) * self.magnitudes(output)
        return Signal.start(output, np.full(output.width, FIXED), error)

    def _mix(self, op: Linear, signal: Signal, output: Rows, dtype: np.dtype) -> Signal:
        factors = tuple(factor.astype(np.float64, copy=False) for factor in op.factors)
        centre = np.nan_to_num(np.broadcast_to(op.centre, signal.table.width))
        is_raw = signal.tags["is_raw"]
        centres = zip(
            signal.tags["mover"][is_raw].tolist(), centre[is_raw], strict=True
        )
        self.result.centres |= {mover: value for mover, value in centres if value}
        size = np.maximum(signal.size, self.magnitudes(signal.table)) + np.abs(centre)
        size, error = rounding(
            factors, size, signal.error, self.magnitudes(output), dtype
        )
        tags = np.full(output.width, FIXED)
        tags["mover"] = signal.tags["mover"].max()
        self.share += sum(rounding_factor(f.shape[0], dtype) for f in factors)
        self.share += (len(factors) + 1) * rounding_factor(3, dtype)
        factors, growth = compose(signal.factors, factors), signal.grown(factors)
        return Signal(output, tags, signal.paths, factors, size, error, growth)

    def _learn_categories(
        self, op: Op, categories: Mapping[int, list[Any]], signal: Signal
    ) -> None:
        for index, values in categories.items():
            mover, is_pure, is_raw, _, value = signal.tags[index].tolist()
            if mover >= 0 and (value >= 0 or not is_pure):
                reason = (
                    f"{op.source} encodes column {self.columns.label(mover)!r}, which the "
                    "threat moves as a number. List it in Threat(categorical=...), or "
                    "leave it out of mutable."
                )
                self.result.opaque.append(Opaque(reason))
            if is_raw:
                self.result.unlisted.note(op, index, mover, values)
                absent = None, self.result.fillers.get(mover)
                known = self.result.categories.setdefault(mover, [])
                known[:] = dict.fromkeys(
                    v for v in known + values if v == v and v not in absent
                )

    def _plain_stage(self, op: Op, signal: Signal, outputs: np.ndarray) -> Stage:
        """Return the op as a function of the values that move, in float64."""
        assert op.source is not None
        tags = signal.tags[positions := np.flatnonzero(signal.tags["value"] >= 0)]
        labels = [self.columns.label(mover) for mover in tags["mover"]]
        return Stage(op.source, signal.table, positions, tags["value"], outputs, labels)

    def _stage(
        self, op: Op, shift: Any, signal: Signal, output: Rows, dtype: np.dtype
    ) -> np.ndarray:
        """Record an op that maps each column alone, and return its output's tags."""
        tags, moves = signal.tags.copy(), signal.tags["value"] >= 0
        stage = self._plain_stage(op, signal, self.recorder.like(tags["value"][moves]))
        shift = np.abs(np.nan_to_num(np.broadcast_to(shift, output.width)[moves]))
        stage = replace(stage, shift=shift, precision=dtype)
        if self._is_unsure(output, dtype):
            stage = replace(stage, slack=function_rounding(dtype))
        else:
            stage = replace(stage, dtype=dtype)
        tags["is_raw"], tags["value"][moves] = False, self.recorder.increasing(stage)
        return tags

    def _is_unsure(self, output: Rows, dtype: np.dtype) -> bool:
        """Whether other rows' dtypes may give a step another precision."""
        return dtype != "d" and bool(
            self.may_widen or (output.dtypes != dtype.char).any()
        )

    def _bar_proof(self, reason: str) -> None:
        self.result.opaque.append(Opaque(reason, has_gradient=True))

    def _block_mixed(self, op: Op, signal: Signal) -> None:
        if (is_mixed := signal.is_mutable & ~signal.tags["is_pure"]).any():
            mixed = signal.select(signal.table, np.flatnonzero(is_mixed))
            cause = "is not affine, and follows a step that mixes columns"
            self._block(op.source, mixed, cause)

    def _block(self, step: Any, signal: Signal, cause: str) -> None:
        """Record that no move can be followed further. Later ops only list categories."""
        movers = np.unique(signal.tags["mover"][signal.is_mutable])
        labels = [self.columns.label(mover) for mover in movers[:5]]
        reason = (
            f"{step} {cause}, so a change in the mutable columns that it reads, {labels}, "
            "cannot be followed through it. Write it as formulas in DerivedColumns, or "
            "keep them to imputers, encoders and increasing steps, and then affine ones."
        )
        self.result.opaque.append(Opaque(reason))
        self.is_searched = True


_RULES: dict[type, Callable[..., Signal]] = {
    Take: _Tracer.take,
    Derive: _Tracer.derive,
    Fill: _Tracer.fill,
    Join: _Tracer.join,
    Linear: _Tracer.linear,
    Monotone: _Tracer.monotone,
    Bins: _Tracer.bins,
    Lookup: _Tracer.lookup,
    Opaque: _Tracer.opaque,
}
