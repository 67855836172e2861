"""Follow the mutable raw columns through fitted steps, to the features."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from ..convert._parse import Step, transform
from ..data._frames import as_objects, like
from ..data._rounding import function_rounding, unit_rounding
from ..data._rows import Rows
from ._affine import affine_of, compose, is_diagonal, rounding
from ._agreement import agrees, is_near
from ._entry import (
    Binning,
    Encoding,
    Entry,
    Factor,
    Increasing,
    Mixing,
    Reading,
    Scaling,
    Selection,
    Unreadable,
    precision_of_output,
)
from ._forest import Forest
from ._monotone import Bends, Stage, needed_stages
from ._signal import FIXED, Signal, selector

# Steps compute on these in half or single precision, and on fractions of them in double.
NARROW = [*"?bBhHe"]


class Unfollowed(ValueError):
    """A move cannot be followed through a step. What else serves is up to the caller."""


@dataclass
class Trace:
    """How the features answer to the mutable raw columns.

    When the movable columns change by `delta`, the features change by ``delta @
    factors[0] @ factors[1] ...``. With `bends`, the change of their paths stands in
    place of `delta`. Swaps of categories add to that, each on its own.

    Attributes
    ----------
    features, size, error
        The output for the traced rows, and bounds on its terms and its rounding.
    values, columnwise
        For each feature that is an increasing function of one movable column, the index
        of its value, and else -1; and those functions.
    categories, gaps, centres
        By raw column: what its encoders know; the value that an imputer takes for
        missing, with that imputer (under -1, if an earlier step changed the column);
        and what its first step subtracts.
    fillers
        By raw column, the text that an imputer writes for a gap. No swap ends on it.
    read, unfilled
        The mutable raw columns that the pipeline does more with than drop them; and
        those that it does so with before any imputer has looked for its value.
    hidden, forgotten
        The mutable raw columns that a step reads which could not be followed; and those
        of which the classifier may have been fitted on more categories than it lists.
    probed, misread
        The steps that are not known; and those that did otherwise than their reading.
    doubt
        Why a known step's output for a row may depend on more than its values.
    precisions, widest, dense_width
        The coarsest float type of each step; and the most columns between two steps,
        in any matrix and in a dense one.
    """

    features: Rows = field(init=False)
    factors: tuple[Factor, ...] = ()
    bends: Bends | None = None
    values: np.ndarray = field(init=False)
    columnwise: Bends = field(init=False)
    size: np.ndarray = field(init=False)
    error: np.ndarray = field(init=False)
    categories: dict[int, list[Any]] = field(default_factory=dict)
    gaps: dict[int, tuple[Any, Step]] = field(default_factory=dict)
    fillers: dict[int, Any] = field(default_factory=dict)
    centres: dict[int, float] = field(default_factory=dict)
    read: set[int] = field(default_factory=set)
    unfilled: set[int] = field(default_factory=set)
    hidden: set[int] = field(default_factory=set)
    forgotten: set[int] = field(default_factory=set)
    probed: list[Step] = field(default_factory=list)
    misread: list[Step] = field(default_factory=list)
    doubt: str | None = None
    precisions: dict[Any, np.dtype] = field(default_factory=dict)
    widest: int = 1
    dense_width: int = 1

    def precision(self, key: Any, dtype: np.dtype) -> np.dtype:
        """Return the coarser of `dtype` and what was seen at this place before."""
        self.precisions[key] = min(dtype, self.precisions.get(key, dtype))
        return self.precisions[key]


def trace(
    steps: Sequence[Step],
    table: Rows,
    movable: np.ndarray,
    groups: Sequence[np.ndarray] = (),
    earlier: Trace | None = None,
    n_copies: int = 1,
    last: Step | None = None,
    is_lenient: bool = False,
) -> Trace:
    """Trace the numeric columns `movable`, and the categorical ones in `groups`.

    If `table` is several copies of some rows, each moved otherwise, the bounds hold
    between the copies, and each step is compared with its reading. No step is taken for
    more precise than it was in an `earlier` trace. The classifier, `last`, may know
    categories too. A trace that `is_lenient` refuses no step, and finds only categories
    and gaps.
    """
    tags = np.full(table.width, FIXED)
    for positions in (movable, *groups):
        tags["mover"][positions] = positions
        tags["is_pure"][positions] = tags["is_raw"][positions] = True
    tags["value"][movable] = np.arange(len(movable))
    # A sparse table is made dense to be edited.
    result = Trace(dense_width=table.width, doubt=earlier.doubt if earlier else None)
    result.precisions.update(earlier.precisions if earlier else {})
    tracer = _Tracer(result, table, movable, n_copies, is_lenient)
    # A whole step may end between two floats, and is then stored as either.
    stored = np.where(table.dtypes == "f", unit_rounding("f"), unit_rounding("d"))
    error = tracer.magnitudes(table) * (stored * (tags["value"] >= 0))
    signal = tracer.follow(steps, Signal.start(table, tags, error))

    tracer.consume(signal)
    if last:
        tracer.listen(last, signal)
    result.values, sources = signal.tags["value"], np.array(tracer.sources, int)
    values = result.values[result.values >= 0]
    result.columnwise = Bends(
        needed_stages(tracer.stages, values), values, sources[values]
    )
    result.features, result.error = signal.table, signal.error
    result.size = np.maximum(signal.size, tracer.magnitudes(signal.table))
    paths, result.factors = signal.merged()
    if stages := needed_stages(tracer.stages, paths):
        result.bends = Bends(stages, paths, sources[paths])
    else:
        result.factors = compose((selector(paths, len(movable)),), result.factors)
    return result


class _Tracer:
    """One method for each kind of reading, from the signal before it to that after."""

    def __init__(
        self,
        result: Trace,
        table: Rows,
        movable: np.ndarray,
        n_copies: int,
        is_lenient: bool,
    ) -> None:
        self.result, self.columns, self.n_copies = result, table.columns, n_copies
        self.may_widen = bool(np.isin(table.dtypes[movable], NARROW).any())
        self.widens_all = table.dtypes[0] in "bBhHiI" and not table.is_frame
        self.is_lenient = is_lenient
        self.stages: list[Stage] = []
        # For each value, the movable column that it is a function of.
        self.sources = list(range(len(movable)))

    def follow(self, steps: Sequence[Step], signal: Signal) -> Signal:
        for index, step in enumerate(steps):
            reading = step.read(signal.table)
            is_known = step.is_stock and not step.has_own_code
            has_branches = step.role == "branches" and is_known
            is_read = has_branches or not isinstance(reading, Unreadable | None)
            if not (is_read or signal.is_mutable.any()):
                return self._fixed(step, transform(steps[index:], signal.table))
            given = signal.table
            output = self._measured(transform([step], given))
            if has_branches:
                signal = self._branch(step, signal, output)
            elif reading and len(reading.sources(given.width)) != output.width:
                self.result.misread.append(step)
                signal = self._probe(step, signal, output)
            else:
                signal = self._step(step, reading, signal, output)
                if reading and self.n_copies > 1:
                    is_right = agrees(reading, given, output, signal.error)
                    self.result.misread += [step] * (not is_right)
        return signal

    def listen(self, step: Step, signal: Signal) -> None:
        """Record the categories that a classifier knows, or a pipeline inside it."""
        if isinstance(step.scores, Forest):
            with suppress(*[ValueError] * self.is_lenient):
                known = step.scores.over(signal.table).categories
                self._learn_categories(step, known, signal)
                tags = signal.tags[list(step.scores.forgets)]
                self.result.forgotten.update(tags["mover"][tags["is_raw"]].tolist())
        elif self.is_lenient:
            for inner, own in [(w, None) for w in step.wrapped] or step.members():
                # An ensemble may hand its members other columns than its own.
                with suppress(ValueError, TypeError, IndexError):
                    check_is_fitted(inner.estimator)
                    *steps, last = inner.sequence()
                    given = signal
                    if own is not None:
                        given = signal.select(signal.table.select(own), own)
                    self.listen(last, self.follow(steps, given))

    def consume(self, signal: Signal) -> None:
        """Record that these columns reach the classifier, in some form."""
        tags = signal.tags
        self.result.read.update(tags["mover"].tolist())
        is_unfilled = tags["is_raw"] & ~tags["is_filled"]
        self.result.unfilled.update(tags["mover"][is_unfilled].tolist())

    def magnitudes(self, table: Rows) -> np.ndarray:
        """Return the largest magnitude of each entry, among the copies of its row."""
        copies = np.abs(self._measured(table).floats).reshape(
            self.n_copies, -1, table.width
        )
        return np.nan_to_num(copies.max(axis=0), copy=False, posinf=0)

    def _measured(self, table: Rows) -> Rows:
        self.result.widest = max(self.result.widest, table.width)
        if not sparse.issparse(table.data):
            self.result.dense_width = max(self.result.dense_width, table.width)
        return table

    def _step(
        self, step: Step, reading: Reading | None, signal: Signal, output: Rows
    ) -> Signal:
        if isinstance(reading, Reading) and reading.doubt and signal.is_mutable.any():
            self.result.doubt = f"In {step}, {reading.doubt}"
        if isinstance(reading, Selection):
            return self._select(step, reading, signal, output)
        self.consume(signal)
        dtype = self.result.precision(step, step.entry.precision(signal.table, output))
        match reading:
            case Scaling():
                return self._scale(step, reading, signal, output, dtype)
            case Mixing():
                return self._mix(reading, signal, output, dtype)
            case Increasing():
                return self._bend(step, reading, signal, output, dtype)
            case Binning():
                return self._bin(step, reading, signal, output)
            case Encoding():
                return self._encode(step, reading, signal, output)
            case Unreadable(cause) if not self.is_lenient:
                raise ValueError(f"{step} {cause}")
        return self._probe(step, signal, output)

    def _branch(self, step: Step, signal: Signal, output: Rows) -> Signal:
        parts: list[Signal] = []
        for branch, inputs, (keys, weight, width) in step.branches(signal.table):
            start, steps = sum(len(part.tags) for part in parts), branch.sequence()
            part = signal.select(signal.table.select(inputs), inputs)
            is_unknown = np.isscalar(keys) or any(s.entry == Entry() for s in steps)
            if width and is_unknown and not part.is_mutable.any():
                parts.append(
                    self._fixed(branch, output.select(start + np.arange(width)))
                )
                continue
            if np.isscalar(keys) and self.is_lenient:
                self.consume(part)
                parts.append(
                    self._fixed(branch, output.select(start + np.arange(width or 0)))
                )
                continue
            if np.isscalar(keys):
                raise self._refusal(steps[0], part, "is not affine")
            if part.is_mutable.any():
                self.result.probed += branch.wrappers_with_own_code()
            part = self.follow(steps, part)
            if not len(part.tags):
                continue
            is_fixed = ~part.is_mutable
            parts.append(part if weight == 1 else self._weigh(branch, weight, part))
            if self.n_copies > 1:
                # Branches that share their input may overwrite it.
                real = output.floats[:, start : start + len(part.tags)]
                expected = part.table.floats * weight
                # A fixed column need only keep still: its product may wrap around.
                still = real[: len(part.error), is_fixed]
                expected[:, is_fixed] = np.tile(still, (self.n_copies, 1))
                is_right = is_near(real, expected, 2 * parts[-1].error)
                self.result.misread += [step] * (not is_right)
        return Signal.side_by_side(output, parts or [self._fixed(step, output)])

    def _weigh(self, branch: Step, weight: Any, signal: Signal) -> Signal:
        """Scale a branch. No step computes this alone, so no bend can follow it."""
        table, moves = signal.table, signal.tags["value"] >= 0
        if self.widens_all and not table.is_frame:
            # In an array, a move in another column ends the wrapping of this one.
            moves |= (Rows(table.data * weight).floats != table.floats * weight).any(0)
        if (
            np.isin(table.dtypes[moves], [*"bBhHiI"]).any()
            and np.result_type(weight) != "d"
        ):
            self.result.probed.append(branch)  # The product wraps around.
        self.consume(signal)
        dtype = self.result.precision((branch,), precision_of_output(table, table))
        weights = weight * sparse.eye_array(table.width, format="csr")
        return self._mix(Mixing((weights,)), signal, table, dtype)

    def _fixed(self, step: Step, output: Rows) -> Signal:
        """Return columns that no move changes, though their rounding may vary."""
        dtype = self.result.precision((step, 0), precision_of_output(output, output))
        error = function_rounding(dtype) * self.magnitudes(output)
        return Signal.start(output, np.full(output.width, FIXED), error)

    def _select(
        self, step: Step, selection: Selection, signal: Signal, output: Rows
    ) -> Signal:
        gap, mutable = selection.gap, signal.tags[signal.is_mutable]
        if selection.filler:
            self.result.fillers |= dict.fromkeys(
                mutable["mover"].tolist(), selection.filler
            )
        for mover, _, is_raw, *_ in mutable.tolist() if gap is not None else ():
            first, _ = self.result.gaps.setdefault(mover if is_raw else -1, (gap, step))
            if first != gap or not is_raw:
                self.result.probed.append(step)
        selected = signal.select(output, selection.inputs)
        selected.tags["is_filled"] |= gap is not None
        return selected

    def _scale(
        self,
        step: Step,
        scaling: Scaling,
        signal: Signal,
        output: Rows,
        dtype: np.dtype,
    ) -> Signal:
        gain = np.nan_to_num(np.broadcast_to(scaling.gain, output.width).astype("d"))
        mixing = Mixing((sparse.diags_array(gain, format="csr"),), scaling.centre)
        scaled = self._mix(mixing, signal, output, dtype)
        tags = self._stage(step, 2 * gain * scaling.centre, signal, output, dtype)
        return replace(scaled, tags=tags, size=scaled.size * ~tags["is_pure"])

    def _mix(
        self, mixing: Mixing, signal: Signal, output: Rows, dtype: np.dtype
    ) -> Signal:
        factors = tuple(
            factor.astype(np.float64, copy=False) for factor in mixing.factors
        )
        centre = np.nan_to_num(np.broadcast_to(mixing.centre, signal.table.width))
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
        factors = compose(signal.factors, factors)
        return Signal(output, tags, signal.paths, factors, size, error)

    def _bend(
        self,
        step: Step,
        bend: Increasing,
        signal: Signal,
        output: Rows,
        dtype: np.dtype,
    ) -> Signal:
        self._refuse_mixed(step, signal)
        # A computed function may fall short of increasing by a few roundings.
        error = function_rounding(dtype) * (self.magnitudes(output) + bend.shift)
        tags = self._stage(step, bend.shift, signal, output, dtype)
        if bend.jumps and self.stages[-1].slack:
            self.result.probed.append(step)
        return Signal.start(output, tags, error)

    def _bin(
        self, step: Step, binning: Binning, signal: Signal, output: Rows
    ) -> Signal:
        """Make a path of each edge. Crossing it fills a bin, and empties the one below."""
        self._refuse_mixed(step, signal)
        tags = signal.tags[binning.inputs]
        is_moved = tags["value"] >= 0
        bins = binning.upper_bins[is_moved[binning.upper_bins]]
        paths = len(self.sources) + np.arange(len(bins))
        self.sources += [self.sources[value] for value in tags["value"][bins]]
        positions = np.flatnonzero(signal.tags["value"] >= 0)
        self.stages.append(
            Stage(
                step,
                signal.table,
                np.dtype("d"),
                0.0,
                np.zeros(len(bins)),
                positions,
                signal.tags["value"][positions],
                paths,
                [
                    self.columns.label(mover)
                    for mover in signal.tags["mover"][positions]
                ],
                binning.at_least(bins),
                np.searchsorted(positions, binning.inputs[bins]),
            )
        )
        tags["is_raw"], tags["value"] = False, -1
        tags["is_pure"] &= ~is_moved
        crossings = selector(bins, output.width) - selector(bins - 1, output.width)
        error = np.zeros((len(signal.error), output.width))
        return Signal(
            output, tags, paths, (crossings.T.tocsr(),), error + is_moved, error
        )

    def _refuse_mixed(self, step: Step, signal: Signal) -> None:
        is_mixed = signal.is_mutable & ~signal.tags["is_pure"]
        if is_mixed.any() and not self.is_lenient:
            mixed = signal.select(signal.table, np.flatnonzero(is_mixed))
            raise self._refusal(
                step, mixed, "is not affine, and follows a step that mixes columns"
            )

    def _encode(
        self, step: Step, encoding: Encoding, signal: Signal, output: Rows
    ) -> Signal:
        known = {j: as_objects(values) for j, values in enumerate(encoding.categories)}
        self._learn_categories(step, known, signal)
        tags = signal.tags[encoding.inputs]
        tags["is_raw"], tags["value"] = False, -1
        return Signal.start(output, tags, np.zeros((len(signal.error), output.width)))

    def _learn_categories(
        self, step: Step, categories: Mapping[int, list[Any]], signal: Signal
    ) -> None:
        for index, values in categories.items():
            mover, is_pure, is_raw, _, value = signal.tags[index].tolist()
            if mover >= 0 and (value >= 0 or not is_pure) and not self.is_lenient:
                raise ValueError(
                    f"{step} encodes column {self.columns.label(mover)!r}, which the "
                    "threat moves as a number. List it in Threat(categorical=...), or "
                    "leave it out of mutable."
                )
            if is_raw:
                gaps = None, self.result.fillers.get(mover)
                known = self.result.categories.setdefault(mover, [])
                known[:] = dict.fromkeys(
                    v for v in known + values if v == v and v not in gaps
                )

    def _pass_over(self, signal: Signal, output: Rows) -> Signal:
        """Follow only the columns that a step seems to keep, under their name or place."""
        given, tags = signal.table, np.full(output.width, FIXED)
        self.result.hidden.update(signal.tags["mover"].tolist())
        is_named = given.is_frame and output.is_frame
        places = {name: j for j, name in enumerate(output.columns.names)}
        is_raw = signal.tags["is_raw"].copy()
        if not is_named and (is_raw & (is_swapped := signal.tags["value"] < 0)).any():
            # By place alone, a column cannot be told from its twin.
            cells = [repr(given.column(i).tolist()) for i in range(given.width)]
            counts = Counter(cells)
            is_raw &= ~is_swapped | [counts[column] == 1 for column in cells]
        for i in np.flatnonzero(is_raw).tolist():
            j = places.get(given.columns.label(i), output.width) if is_named else i
            if j < output.width and (given.column(i) == output.column(j)).all():
                tags[j] = signal.tags[i]
        return Signal.start(output, tags, np.zeros(output.data.shape))

    def _probe(self, step: Step, signal: Signal, output: Rows) -> Signal:
        if self.is_lenient:
            return self._pass_over(signal, output)
        try:
            sample = like(signal.table.data, np.nan_to_num(signal.table.numbers()))
            affine = affine_of(step, step.estimator.transform, sample)
        except (TypeError, ValueError) as error:
            raise self._refusal(step, signal, "is not affine") from error
        self.result.probed.append(step)
        dtype = precision_of_output(signal.table, output)
        if is_diagonal(matrix := affine.factors[0]):
            return self._scale(step, Scaling(matrix.diagonal()), signal, output, dtype)
        return self._mix(Mixing(affine.factors), signal, output, dtype)

    def _stage(
        self, step: Step, shift: Any, signal: Signal, output: Rows, dtype: np.dtype
    ) -> np.ndarray:
        """Record a step that maps each column alone, and return its output's tags."""
        tags = signal.tags.copy()
        tags["is_raw"] = False
        positions = np.flatnonzero(tags["value"] >= 0)
        inputs = tags["value"][positions]
        tags["value"][positions] = outputs = len(self.sources) + np.arange(len(inputs))
        self.sources += [self.sources[value] for value in inputs]
        labels = [self.columns.label(mover) for mover in tags["mover"][positions]]
        shift = np.abs(np.nan_to_num(np.broadcast_to(shift, output.width)[positions]))
        slack = 0.0
        if dtype != "d" and (self.may_widen or (output.dtypes != dtype.char).any()):
            dtype, slack = np.dtype("d"), function_rounding(dtype)
        self.stages.append(
            Stage(
                step,
                signal.table,
                dtype,
                slack,
                shift,
                positions,
                inputs,
                outputs,
                labels,
            )
        )
        return tags

    def _refusal(self, step: Step, signal: Signal, cause: str) -> ValueError:
        movers = np.unique(signal.tags["mover"][signal.is_mutable])
        labels = [self.columns.label(mover) for mover in movers[:5]]
        return Unfollowed(
            f"{step} {cause}, so a change in the mutable columns that it reads, "
            f"{labels}, cannot be followed through it. Keep them to an imputer, an encoder "
            "or an increasing step such as FunctionTransformer(np.log1p), and then to "
            "affine steps; a lambda, a ratio or a product of them must go."
        )
