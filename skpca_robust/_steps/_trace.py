"""Follow the mutable raw columns through fitted steps, to the features."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse

from .._utils._rounding import rounding_factor
from .._utils._rows import like
from .._utils._table import Table
from ._affine import Factor, affine_of, compose, is_diagonal, rounding
from ._branches import branches, has_branches
from ._curves import Curves, Stage, needed_stages
from ._flatten import Step, overriding_wrappers
from ._known import (
    Encoding,
    Increasing,
    Mixing,
    Scaling,
    Selection,
    check_takes_sparse_as_dense,
    read_step,
)
from ._signal import FIXED, Signal, selector


@dataclass
class Trace:
    """How the features answer to the mutable raw columns.

    When the movable columns change by `delta`, the features change by ``delta @
    factors[0] @ factors[1] ...``. With `curves`, the change of the curves stands in
    place of `delta`. Swaps of categories add to that, each on its own.

    Attributes
    ----------
    features, size, error
        The output for the traced rows, and bounds on its terms and its rounding.
    categories, gaps
        By raw column: what its encoders know; and the value that an imputer takes for
        missing, with that imputer.
    read
        The mutable raw columns that the pipeline does more with than drop them.
    probed
        The steps that passed as affine, but are not known to be.
    """

    features: Table = field(init=False)
    factors: tuple[Factor, ...] = ()
    curves: Curves | None = None
    size: np.ndarray = field(init=False)
    error: np.ndarray = field(init=False)
    categories: dict[int, list[Any]] = field(default_factory=dict)
    gaps: dict[int, tuple[Any, Step]] = field(default_factory=dict)
    read: set[int] = field(default_factory=set)
    probed: list[Step] = field(default_factory=list)


def trace(
    steps: Sequence[Step],
    table: Table,
    movable: np.ndarray,
    groups: Sequence[np.ndarray] = (),
) -> Trace:
    """Trace the numeric columns `movable`, and the categorical ones in `groups`."""
    tags = np.full(table.width, FIXED)
    for positions in (movable, *groups):
        tags["mover"][positions] = positions
        tags["is_pure"][positions] = tags["is_raw"][positions] = True
    tags["value"][movable] = np.arange(len(movable))
    tracer = _Tracer(table, movable)
    signal = tracer.follow(steps, Signal.start(table, tags))

    result = tracer.result
    result.features, result.size, result.error = signal.table, signal.size, signal.error
    result.read.update(signal.tags["mover"].tolist())
    paths, result.factors = signal.merged()
    if stages := needed_stages(tracer.stages, paths):
        result.curves = Curves(stages, paths, np.array(tracer.sources)[paths])
    else:
        result.factors = compose((selector(paths, len(movable)),), result.factors)
    return result


def transform(steps: Sequence[Step], table: Table) -> Table:
    """Run the steps themselves, on a copy."""
    data = table.copy()
    for step in steps:
        if not hasattr(step.estimator, "transform"):
            raise ValueError(
                f"{step} has no transform method, so it is not affine. Apply it to "
                "the data beforehand, and leave it out of the pipeline."
            )
        data = step.estimator.transform(data)
    return Table(data)


class _Tracer:
    """One method for each kind of step, from the signal before it to that after."""

    def __init__(self, table: Table, movable: np.ndarray) -> None:
        self.columns, self.movable = table.columns, movable
        self.result = Trace()
        self.stages: list[Stage] = []
        # For each value, the movable column that it is a function of.
        self.sources = list(range(len(movable)))

    def follow(self, steps: Sequence[Step], signal: Signal) -> Signal:
        for index, step in enumerate(steps):
            if not signal.is_mutable.any():
                output = transform(steps[index:], signal.table)
                return Signal.fixed(output, output.width)
            signal = self._step(step, signal, transform([step], signal.table))
        return signal

    def _step(self, step: Step, signal: Signal, output: Table) -> Signal:
        if has_branches(step.estimator):
            return self._branch(step, signal, output)
        reading = read_step(step.estimator, signal.table.width)
        if isinstance(reading, Selection):
            return self._select(step, reading, signal, output)
        self.result.read.update(signal.tags["mover"].tolist())
        match reading:
            case Scaling(gain, centre):
                return self._scale(step, gain, centre, signal, output)
            case Mixing(factors, centre):
                return self._mix(factors, centre, signal, output)
            case Increasing():
                return self._bend(step, signal, output)
            case Encoding() as encoding:
                return self._encode(step, encoding, signal, output)
        return self._probe(step, signal, output)

    def _branch(self, step: Step, signal: Signal, output: Table) -> Signal:
        parts = []
        for branch in branches(step, signal.table):
            part = signal.select(signal.table.select(branch.inputs), branch.inputs)
            if branch.width and not part.is_mutable.any():
                parts.append(Signal.fixed(output, branch.width))
                continue
            if branch.takes_vector:
                raise self._refusal(branch.steps[0], part, "is not affine")
            self.result.probed += overriding_wrappers(branch.estimator)
            part = self.follow(branch.steps, part)
            if branch.weight != 1:
                # No step computes the weighted column alone, so no curve can follow it.
                weights = branch.weight * sparse.eye_array(len(part.tags), format="csr")
                self.result.read.update(part.tags["mover"].tolist())
                part = self._mix((weights,), 0, part, part.table)
            parts.append(part)
        return Signal.side_by_side(output, parts or [Signal.fixed(output, 0)])

    def _select(
        self, step: Step, selection: Selection, signal: Signal, output: Table
    ) -> Signal:
        for mover, _, is_raw, _ in signal.tags[signal.is_mutable].tolist():
            if selection.gap is None:
                continue
            if is_raw and mover not in self.result.gaps:
                self.result.gaps[mover] = selection.gap, step
            elif step not in self.result.probed:
                self.result.probed.append(step)
        return signal.select(output, selection.inputs)

    def _scale(
        self, step: Step, gain: Any, centre: Any, signal: Signal, output: Table
    ) -> Signal:
        gain = np.nan_to_num(np.broadcast_to(gain, output.width))
        factors = (sparse.diags_array(gain, format="csr"),)
        scaled = self._mix(factors, centre, signal, output)
        tags = self._stage(step, signal, output)
        return replace(scaled, tags=tags, size=scaled.size * ~tags["is_pure"])

    def _mix(
        self, factors: tuple[Factor, ...], centre: Any, signal: Signal, output: Table
    ) -> Signal:
        factors = tuple(factor.astype(np.float64) for factor in factors)
        size = np.maximum(signal.size, _magnitudes(signal.table))
        size, error = rounding(
            factors,
            size + np.abs(np.nan_to_num(centre)),
            signal.error,
            _magnitudes(output),
            precision(output),
        )
        tags = np.full(output.width, FIXED)
        tags["mover"] = signal.tags["mover"].max()
        factors = compose(signal.factors, factors)
        return Signal(output, tags, signal.paths, factors, size, error)

    def _bend(self, step: Step, signal: Signal, output: Table) -> Signal:
        if sparse.issparse(signal.table.data):
            check_takes_sparse_as_dense(step)
        is_mixed = signal.is_mutable & ~signal.tags["is_pure"]
        if is_mixed.any():
            mixed = signal.select(output, np.flatnonzero(is_mixed))
            raise self._refusal(
                step, mixed, "is not affine, and follows a step that mixes columns"
            )
        bent = Signal.start(output, self._stage(step, signal, output))
        # A computed function may fall short of increasing by a few roundings.
        error = 16 * rounding_factor(3, precision(output)) * _magnitudes(output)
        return replace(bent, error=error)

    def _encode(
        self, step: Step, encoding: Encoding, signal: Signal, output: Table
    ) -> Signal:
        for index in np.flatnonzero(signal.is_mutable):
            mover, is_pure, is_raw, value = signal.tags[index].tolist()
            if value >= 0 or not is_pure:
                raise ValueError(
                    f"{step} encodes column {self.columns.label(mover)!r}, which the "
                    "threat moves as a number. List it in Threat(categorical=...), or "
                    "leave it out of mutable."
                )
            if is_raw:
                known = self.result.categories.setdefault(mover, [])
                known[:] = dict.fromkeys([*known, *encoding.categories[index].tolist()])
        tags = signal.tags[encoding.inputs]
        tags["is_raw"] = False
        return Signal.start(output, tags)

    def _probe(self, step: Step, signal: Signal, output: Table) -> Signal:
        try:
            sample = like(signal.table.data, np.nan_to_num(signal.table.numbers()))
            affine = affine_of(step, step.estimator.transform, sample)
        except (TypeError, ValueError) as error:
            raise self._refusal(step, signal, "is not affine") from error
        self.result.probed.append(step)
        if is_diagonal(matrix := affine.factors[0]):
            return self._scale(step, matrix.diagonal(), 0, signal, output)
        return self._mix(affine.factors, 0, signal, output)

    def _stage(self, step: Step, signal: Signal, output: Table) -> np.ndarray:
        """Record a step that maps each column alone, and return its output's tags."""
        tags = signal.tags.copy()
        tags["is_raw"] = False
        positions = np.flatnonzero(tags["value"] >= 0)
        inputs = tags["value"][positions]
        tags["value"][positions] = outputs = len(self.sources) + np.arange(len(inputs))
        self.sources += [self.sources[value] for value in inputs]
        labels = [self.columns.label(mover) for mover in tags["mover"][positions]]
        self.stages.append(
            Stage(
                step,
                signal.table,
                precision(output),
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
        return ValueError(
            f"{step} {cause}, so a change in the mutable columns that it reads, "
            f"{labels}, cannot be followed through it. Leave those out of "
            "Threat(mutable=...), or give them their own branch of a ColumnTransformer: "
            "an imputer, an encoder or an increasing step such as "
            "FunctionTransformer(np.log1p), with the function itself and not a lambda, "
            "and then affine steps such as scalers and PCA."
        )


def precision(table: Table) -> type:
    """Return the coarsest float type among the columns."""
    return np.float32 if table.is_single(np.arange(table.width)).any() else np.float64


def _magnitudes(table: Table) -> np.ndarray:
    return np.abs(np.nan_to_num(table.numbers(), posinf=0, neginf=0))
