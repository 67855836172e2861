"""The steps before a classifier, as training and scoring both see them."""

from collections.abc import Sequence
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse
from torch import Tensor

from ..data._dtypes import LISTED, dtype_names
from ..data._frames import categories
from ..data._matrices import column_range
from ..data._rounding import unit_rounding
from ..data._rows import Rows
from ..threat._ball import Ball
from ..threat._derived import derived_columns
from ..threat._emptiness import check_against_rows, check_moves
from ..threat._reach import ROUNDING
from ..threat._region import Region
from ._affine import compose, is_diagonal
from ._batches import mixes_rows
from ._formula_paths import FormulaPaths, Surroundings
from ._formula_stages import FormulaStages
from ._ops import Fill, Op, Opaque, run, walk
from ._paths import STRAIGHT, LocalPaths, Straight, Stretched
from ._source import Source
from ._swaps import KEEP, MIXED, Swaps, lacks_categories
from ._trace import Trace
from ._tracing import NARROW, trace

_N_TRACED_ROWS = 32


class Preprocessing:
    """Fitted steps under a threat, checked against `rows` of `table`, or all of it.

    `factors` take `u`, or the change of the monotone paths if any, to the change
    in the features. `radius` is the largest that will be used. `classifier` and
    `is_searched` are as for `trace`. `opaque` has the ops that stand in a move's way. Of
    the `unshown` columns, neither the model nor the table shows all the categories.
    """

    def __init__(
        self,
        steps: Sequence[Op],
        threat: Region,
        table: Rows,
        radius: float,
        rows: np.ndarray | None = None,
        classifier: Sequence[Op] = (),
        is_searched: bool = False,
    ) -> None:
        self.steps, self.threat, self.radius = steps, threat, radius
        self._row = table.take(np.arange(1))
        self.traced = self._trace(table, classifier, is_searched)
        self.factors = self.traced.factors
        self.opaque = self._unlisted_dtypes(table) + self.traced.opaque
        if not (self.traced.paths or self.traced.formulas):
            scale = sparse.diags_array(threat.scale, format="csr")
            self.factors = compose([scale], self.factors)
        if is_diagonal(first := self.factors[0]) and (first.diagonal() == 1).all():
            self.factors = self.factors[1:]
        self._limits: Any = np.inf
        self.unshown: list[Any] = []
        self._add_unlisted_categories(table)
        self._complete_categories(table, is_searched)
        self.opaque += self._hidden_categories(table) + mixes_rows(steps, table)
        # By movable column: a number that an imputer takes for missing, and the imputer.
        self.markers = {
            index: (
                float(np.float32(marker) if threat.is_single[index] else marker),
                imputer,
            )
            for position, (marker, imputer) in self.traced.markers.items()
            for index in np.flatnonzero(threat.movable == position)
            if not isinstance(marker, str)
            and marker not in threat.missing.get(position, ())
        }
        self.has_missing = False
        if (extremes := self._extremes(table, rows)) is not None:
            threat.check_inside(extremes, np.arange(2))
        elif len(threat.movable) and (rows is None or len(rows)):
            for positions, block in table.blocks(rows):
                X = self.numbers(block)
                threat.check_inside(X, positions)
                self._check_markers(
                    threat.at(block, X), X, None if is_searched else radius
                )
                self.has_missing |= bool(np.isnan(X.min()))

    @cached_property
    def swaps(self) -> Swaps:
        """The swaps of categories that the threat allows."""
        return Swaps(self.steps, self.traced, self.threat)

    @cached_property
    def _path_stages(self) -> FormulaStages:
        assert self.traced.formulas is not None
        return self.traced.formulas.only(self.traced.formulas.outputs)

    @cached_property
    def followed(self) -> np.ndarray:
        """The one swapped column that each feature is a lookup of; else KEEP or MIXED."""
        if not (groups := self.swaps.groups):
            return np.full(self.traced.features.width, KEEP)
        traced = trace(self.steps, self._row, np.arange(0), groups)
        movers = traced.tags["mover"]
        is_lookup = traced.tags["is_pure"] & (not traced.coupled)
        columns = np.where(movers < 0, KEEP, MIXED)
        for index, group in enumerate(groups):
            columns[is_lookup & np.isin(movers, group)] = index
        return columns

    @property
    def blocking(self) -> Opaque | None:
        """The first op that no move can be followed through."""
        return next((op for op in self.opaque if not op.has_gradient), None)

    @property
    def marks_missing_by_number(self) -> bool:
        """Whether `numbers` differs from the movable columns as they stand."""
        return bool(self.markers or len(self.threat.holes))

    def numbers(self, table: Rows) -> np.ndarray:
        """Return the movable columns in float64, with NaN where a value is missing."""
        X = self.threat.numbers(table)
        for index, (marker, _) in self.markers.items():
            X[X[:, index] == marker, index] = np.nan
        return X

    def paths(
        self, threat: Region, X: Tensor, ball: Ball, table: Rows | None = None
    ) -> Straight:
        """Return the paths around these movable values. Formulas need their `table` too."""
        if self.traced.formulas:
            assert table is not None
            stages, values = self._path_stages, X.double().numpy(force=True)
            around = Surroundings(
                stages, threat, values, stages.start(table, values), ball
            )
            return FormulaPaths(around, np.arange(len(values)), self._limits)
        if paths := self.traced.paths:
            return LocalPaths.around(paths, threat, X, ball)
        if np.count_nonzero(threat.shares):
            return Stretched(X.new_tensor(threat.scale / self.threat.scale))
        return STRAIGHT

    def limit_formulas(self, table: Rows) -> None:
        """Let no formula change by more than its range in the table.

        Near a pole it has no bound, and one such row would make training diverge.
        """
        if self.traced.formulas:
            stages = self._path_stages
            ends = []
            for _, block in table.blocks():
                values = stages.start(block, self.numbers(block))[stages.outputs]
                ends += [np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)]
            width = np.fmax.reduce(ends) - np.fmin.reduce(ends)
            is_limited = (stages.sources[stages.outputs] < 0) & (width > 0)
            self._limits = np.where(is_limited, width, np.inf)

    def check_threat(self, table: Rows | None) -> None:
        """Refuse a threat that is weaker than was meant; by the rows too, if given."""
        check_moves(self.threat, self.radius)
        self.swaps.check_transitions(table)
        if table is None:
            return
        check_against_rows(self.threat, self.radius, table)
        self.swaps.check_categories(table)
        self._refuse_markers_as_bounds(table)
        sample = table.take(np.arange(min(len(table), _N_TRACED_ROWS)))
        for position, formula in derived_columns(self.threat, table):
            if not self._is_dropped(sample, position):
                raise ValueError(
                    f"Column {self.threat.columns.label(position)!r} is not mutable, but "
                    f"follows from {formula}, which the threat changes. Compute it in a "
                    "DerivedColumns, or drop it. If it really cannot change, list it in "
                    "mutable, with a feature_scale of 0."
                )

    def refuse_markers_in_bounds(self) -> None:
        """Refuse a number that an imputer takes for missing, and that a move may end on."""
        threat = self.threat
        for index, (marker, imputer) in self.markers.items():
            if threat.low[index] <= marker <= threat.high[index]:
                raise ValueError(self._jump(index, marker, imputer))

    def _refuse_markers_as_bounds(self, table: Rows) -> None:
        threat, ops = self.threat, list(walk(self.steps))
        if not len(named := threat.limiting):
            return
        markers = {op.marker for op in ops if isinstance(op, Fill)}
        markers.update(*(op.markers for op in ops if isinstance(op, Opaque)))
        values = threat.numbers(table, named)
        for marker in [m for m in markers if isinstance(m, Real)]:
            for position in named[(values == marker).any(axis=0)]:
                role = "a bound" if position in threat.limits else "in a rule"
                raise ValueError(
                    f"Column {threat.columns.label(position)!r} is {role}, and holds "
                    f"{marker}, which an imputer takes for missing. List it in "
                    "Threat(missing=...), or it would hold those rows still."
                )

    def _jump(self, index: np.integer, marker: float, imputer: Source | None) -> str:
        return (
            f"{imputer} takes {marker:g} for missing, and the threat can move column "
            f"{self.threat.label(index)!r} to that value, where the model jumps. List it "
            "in Threat(missing=...), or set bounds that leave that value out."
        )

    def _is_dropped(self, sample: Rows, position: int) -> bool:
        others = np.roll(sample.numbers([position]), 1)
        try:
            before, after = (
                run(self.steps, rows).floats
                for rows in (sample, sample.with_numbers([position], others, True))
            )
        except ValueError:
            return False
        return np.array_equal(before, after, equal_nan=True)

    def _unlisted_dtypes(self, table: Rows) -> list[Opaque]:
        names = dtype_names(table.data)
        return [
            Opaque.inexact(
                f"Column {table.columns.label(j)!r} moves, and its dtype, {names[j]}, is "
                "not one whose rounding is known. Cast it to float64."
            )
            for j in self.threat.movable.tolist()
            if names[j] not in LISTED
        ][:1]

    def _add_unlisted_categories(self, table: Rows) -> None:
        traced, threat = self.traced, self.threat
        absent = {
            j: {traced.markers.get(j, [None])[0], *threat.missing.get(j, ())}
            for j in traced.categories.keys() - threat.transitions.keys()
        }
        self.opaque += traced.unlisted.add_to(traced.categories, table, absent)

    def _complete_categories(self, table: Rows, is_searched: bool) -> None:
        """Where the model shows no categories, or only some, turn to the table."""
        traced, listed, incomplete = self.traced, {*self.threat.transitions}, []
        # A container with code of its own may read the columns that its steps drop.
        reads_all = any(isinstance(op, Opaque) and not op.source for op in self.steps)
        for group in self.threat.groups:
            j, label = int(group[0]), self.threat.columns.label(group[0])
            is_read = not traced.read.isdisjoint(group)
            is_known = len(group) > 1 or j in listed or j in traced.categories
            if not is_known and (is_read or reads_all):
                incomplete.append(label)
                if is_searched and (declared := categories(table.data, j)):
                    traced.categories[j], is_known = declared, True
                elif reads_all:
                    self.unshown.append(label)
                if is_read and not is_known:
                    self.opaque.append(
                        Opaque(lacks_categories(label), is_enumerable=False)
                    )
            elif j in traced.forgotten and j not in listed:
                incomplete.append(label)
                if not self._add_shown_categories(table, j):
                    self.unshown.append(label)
            if reads_all and is_known:
                traced.read.update(group.tolist())
        if incomplete:
            reason = (
                "The model does not show all the categories that it knows in columns "
                f"{incomplete[:5]}. List the swaps in Threat(transitions=...). LightGBM "
                "forgets negative or rare codes, unless fitted on pandas' category dtype."
            )
            self.opaque.append(Opaque.inexact(reason))

    def _hidden_categories(self, table: Rows) -> list[Opaque]:
        """Behind an unlisted step, an encoder's categories may not be the raw ones."""
        hidden = self.traced.hidden & {*self.traced.categories}
        labels = [
            self.threat.columns.label(j)
            for j in sorted(hidden - {*self.threat.transitions})
            if self._add_shown_categories(table, j)
        ]
        reason = (
            f"An opaque step reads columns {labels[:5]}, which have more "
            "categories than the model shows. List the swaps in Threat(transitions=...)."
        )
        return [Opaque.inexact(reason)] if labels else []

    def _add_shown_categories(self, table: Rows, j: int) -> list[Any]:
        """Swap to the table's other categories of a column too, and return them."""
        known, marker = self.traced.categories[j], self.traced.markers.get(j, [None])[0]
        listed = {*known, None, marker, *self.threat.missing.get(j, ())}
        shown = dict.fromkeys([*categories(table.data, j), *table.column(j)])
        known += (others := [value for value in shown if value not in listed])
        return others

    def _trace(self, table: Rows, classifier: Sequence[Op], is_searched: bool) -> Trace:
        """Trace some rows. NaN makes a frame's integers floats, so try with and without."""
        rows, earlier = np.arange(min(len(table), _N_TRACED_ROWS)), None
        columns = self.threat.movable, self.threat.groups
        narrow = np.flatnonzero(np.isin(table.dtypes, NARROW) & table.is_frame)
        if (is_missing := np.isnan(values := table.numbers(narrow))).any():
            whole = table.take(rows[:1]).with_numbers(
                narrow, np.fmax.reduce(values)[None], True
            )
            earlier = trace(self.steps, whole, *columns, is_searched=is_searched)
            rows = np.union1d(rows, is_missing.argmax(axis=0))
        return trace(
            self.steps, table.take(rows), *columns, earlier, 1, classifier, is_searched
        )

    def _extremes(self, table: Rows, rows: np.ndarray | None) -> np.ndarray | None:
        """Return the movable columns' range, if that is quick and says all there is."""
        is_whole = rows is None or len(rows) == len(table)
        is_plain = not (table.is_frame or self.marks_missing_by_number)
        if not (is_plain and is_whole) or table.data.dtype == object:
            return None
        extremes = np.array(column_range(table.data))[:, self.threat.movable]
        return extremes if np.isfinite(extremes).all() else None

    def _check_markers(
        self, threat: Region, X: np.ndarray, radius: float | None
    ) -> None:
        """Note markers that are plain numbers to another branch, or lie within `radius`."""
        for index, (marker, imputer) in self.markers.items():
            spacing = abs(marker) * unit_rounding(
                "f" if threat.is_single[index] else "d"
            )
            low, high = (
                threat.low[..., index] - spacing,
                threat.high[..., index] + spacing,
            )
            if not (is_inside := (low <= marker) & (marker <= high)).any():
                continue
            move = marker - X[:, index]
            if threat.movable[index] in self.traced.unfilled and np.isnan(move).any():
                reason = (
                    f"{imputer} takes {marker:g} for missing in column "
                    f"{threat.label(index)!r}, but to another branch that is a number. "
                    "List it in Threat(missing=...)."
                )
                self.opaque.append(Opaque.inexact(reason))
            if radius is None:
                continue
            reach = radius * threat.scale[..., index] * (1 + ROUNDING) + spacing
            is_ahead = is_inside & (move * threat.direction[index] >= 0)
            if (is_ahead & (np.abs(move) <= reach)).any():
                self.opaque.append(Opaque(self._jump(index, marker, imputer)))
