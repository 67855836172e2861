"""The steps before a classifier, as training and scoring both see them."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse
from torch import Tensor

from ..convert._parse import Step, transform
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
from ._batches import doubt_batches
from ._paths import STRAIGHT, LocalBends, Straight, Stretched
from ._swaps import Swaps
from ._trace import NARROW, Trace, trace

_N_TRACED_ROWS = 32


class Preprocessing:
    """Fitted steps under a threat, checked against `rows` of `table`, or all of it.

    `factors` take `u`, or the change of the bends if there are any, to the change
    in the features. `radius` is the largest that will be used. No proof can rest on
    the reading of the `unknown` steps. `last` and `is_lenient` are as for `trace`.
    If the model `may_read_all` columns, none counts as dropped. The `guessed` columns may
    have more categories than are swapped to; of the `unshown`, the table shows none of
    those. Any `doubt` rules out an exact figure, even from trying every change.
    """

    def __init__(
        self,
        steps: Sequence[Step],
        threat: Region,
        table: Rows,
        radius: float,
        rows: np.ndarray | None = None,
        last: Step | None = None,
        is_lenient: bool = False,
        may_read_all: bool = False,
    ) -> None:
        self.steps, self.threat, self.radius = steps, threat, radius
        self.traced = self._trace(table, last, is_lenient)
        self.factors, self.unknown = self.traced.factors, list(self.traced.probed)
        if not self.traced.bends:
            scale = sparse.diags_array(threat.scale, format="csr")
            self.factors = compose([scale], self.factors)
        if is_diagonal(first := self.factors[0]) and (first.diagonal() == 1).all():
            self.factors = self.factors[1:]
        self.unshown: list[Any] = []
        self.guessed = self._guess_categories(table, is_lenient, may_read_all)
        self.doubt = (
            self._doubt_categories(table)
            or self.traced.doubt
            or doubt_batches(steps, table)
        )
        self.swaps = Swaps(steps, self.traced, threat)

        # By movable column: a number that an imputer takes for missing, and the imputer.
        self.gaps = {
            index: (float(np.float32(gap) if threat.is_single[index] else gap), imputer)
            for position, (gap, imputer) in self.traced.gaps.items()
            for index in np.flatnonzero(threat.movable == position)
            if not isinstance(gap, str) and gap not in threat.missing.get(position, ())
        }
        self.has_gaps = self.holds_a_number_still = False
        if (extremes := self._extremes(table, rows)) is not None:
            threat.check_inside(extremes, np.arange(2))
        elif len(threat.movable) and (rows is None or len(rows)):
            for positions, block in table.blocks(rows):
                X = self.numbers(block)
                threat.check_inside(X, positions)
                self._check_gaps(threat.at(block, X), X, None if is_lenient else radius)
                self.has_gaps |= bool(np.isnan(X.min()))

    @property
    def marks_gaps_by_number(self) -> bool:
        """Whether `numbers` differs from the movable columns as they stand."""
        return bool(self.gaps or len(self.threat.holes))

    def numbers(self, table: Rows) -> np.ndarray:
        """Return the movable columns in float64, with NaN for each gap."""
        X = self.threat.numbers(table)
        for index, (gap, _) in self.gaps.items():
            X[X[:, index] == gap, index] = np.nan
        return X

    def bends(self, threat: Region, X: Tensor, ball: Ball) -> Straight:
        """Return the increasing steps around these movable values, under their threat."""
        if bends := self.traced.bends:
            return LocalBends.around(bends, threat, X, ball)
        if np.count_nonzero(threat.shares):
            return Stretched(X.new_tensor(threat.scale / self.threat.scale))
        return STRAIGHT

    def check_threat(self, table: Rows | None) -> None:
        """Refuse a threat that is weaker than was meant; by the rows too, if given."""
        check_moves(self.threat, self.radius)
        self.swaps.check_transitions(table)
        if table is None:
            return
        check_against_rows(self.threat, self.radius, table)
        self.swaps.check_categories(table)
        self._refuse_gaps_as_bounds(table)
        sample = table.take(np.arange(min(len(table), _N_TRACED_ROWS)))
        for position, formula in derived_columns(self.threat, table):
            if not self._is_dropped(sample, position):
                raise ValueError(
                    f"Column {self.threat.columns.label(position)!r} is not mutable, but "
                    f"follows from {formula}, which the threat changes. Compute it inside "
                    "the pipeline, or drop it. If it really cannot change, list it in "
                    "mutable, with a feature_scale of 0."
                )

    def refuse_gaps_in_bounds(self) -> None:
        """Refuse a number that an imputer takes for missing, and that a move may end on."""
        threat = self.threat
        for index, (gap, imputer) in self.gaps.items():
            if threat.low[index] <= gap <= threat.high[index]:
                raise self._jump(index, gap, imputer)

    def _refuse_gaps_as_bounds(self, table: Rows) -> None:
        threat, parts = self.threat, (p for step in self.steps for p in step.walk())
        if not len(named := np.unique(threat.limits[threat.limits >= 0])):
            return
        markers = {getattr(part.estimator, "missing_values", None) for part in parts}
        values = threat.numbers(table, named)
        for marker in [m for m in markers if isinstance(m, Real)]:
            for position in named[(values == marker).any(axis=0)]:
                raise ValueError(
                    f"Column {threat.columns.label(position)!r} is a bound, and holds "
                    f"{marker}, which an imputer takes for missing. List it in "
                    "Threat(missing=...), or it would hold those rows still."
                )

    def _jump(self, index: np.integer, gap: float, imputer: Step) -> ValueError:
        return ValueError(
            f"{imputer} takes {gap:g} for missing, and the threat can move column "
            f"{self.threat.label(index)!r} to that value, where the model jumps. List it "
            "in Threat(missing=...), or set bounds that leave that value out."
        )

    def _is_dropped(self, sample: Rows, position: int) -> bool:
        others = np.roll(sample.numbers([position]), 1)
        try:
            before, after = (
                transform(self.steps, rows).floats
                for rows in (sample, sample.with_numbers([position], others, True))
            )
        except ValueError:
            return False
        return np.array_equal(before, after, equal_nan=True)

    def _guess_categories(
        self, table: Rows, is_lenient: bool, may_read_all: bool
    ) -> list[Any]:
        """Where the model shows no categories, or only some, turn to the table."""
        traced, guessed = self.traced, []
        for group in self.threat.groups:
            j, is_read = int(group[0]), not traced.read.isdisjoint(group)
            if (
                len(group) == 1
                and j not in {*traced.categories, *self.threat.transitions}
                and (is_read or may_read_all)
            ):
                guessed.append(self.threat.columns.label(j))
                if is_lenient and (declared := categories(table.data, j)):
                    traced.categories[j] = declared
                elif may_read_all:
                    self.unshown.append(guessed[-1])
            elif j in traced.forgotten and j not in self.threat.transitions:
                guessed.append(self.threat.columns.label(j))
                if not self._add_shown_categories(table, j):
                    self.unshown.append(guessed[-1])
            if may_read_all and (
                len(group) > 1 or j in {*traced.categories, *self.threat.transitions}
            ):
                traced.read.update(group.tolist())
        return guessed

    def _doubt_categories(self, table: Rows) -> str | None:
        """Behind an unknown step, an encoder's categories may not be the raw ones."""
        hidden = self.traced.hidden & {*self.traced.categories}
        labels = [
            self.threat.columns.label(j)
            for j in sorted(hidden - {*self.threat.transitions})
            if self._add_shown_categories(table, j)
        ]
        if not labels:
            return None
        return (
            f"A step that is not known reads columns {labels[:5]}, which have more "
            "categories than the model shows. List the swaps in Threat(transitions=...)."
        )

    def _add_shown_categories(self, table: Rows, j: int) -> list[Any]:
        """Swap to the table's other categories of a column too, and return them."""
        known, marker = self.traced.categories[j], self.traced.gaps.get(j, [None])[0]
        listed = {*known, None, marker, *self.threat.missing.get(j, ())}
        shown = dict.fromkeys([*categories(table.data, j), *table.column(j)])
        known += (others := [value for value in shown if value not in listed])
        return others

    def _trace(self, table: Rows, last: Step | None, is_lenient: bool) -> Trace:
        """Trace some rows. Gaps make a frame's integers floats, so try with and without."""
        rows, earlier = np.arange(min(len(table), _N_TRACED_ROWS)), None
        columns = self.threat.movable, self.threat.groups
        narrow = np.flatnonzero(np.isin(table.dtypes, NARROW) & table.is_frame)
        if (is_gap := np.isnan(values := table.numbers(narrow))).any():
            whole = table.take(rows[:1]).with_numbers(
                narrow, np.fmax.reduce(values)[None], True
            )
            earlier = trace(self.steps, whole, *columns, is_lenient=is_lenient)
            rows = np.union1d(rows, is_gap.argmax(axis=0))
        return trace(
            self.steps, table.take(rows), *columns, earlier, 1, last, is_lenient
        )

    def _extremes(self, table: Rows, rows: np.ndarray | None) -> np.ndarray | None:
        """Return the movable columns' range, if that is quick and says all there is."""
        is_whole = rows is None or len(rows) == len(table)
        is_plain = not (table.is_frame or self.marks_gaps_by_number)
        if not (is_plain and is_whole) or table.data.dtype == object:
            return None
        extremes = np.array(column_range(table.data))[:, self.threat.movable]
        return extremes if np.isfinite(extremes).all() else None

    def _check_gaps(self, threat: Region, X: np.ndarray, radius: float | None) -> None:
        """Note gaps that are numbers too, and refuse any that is within `radius`."""
        for index, (gap, imputer) in self.gaps.items():
            spacing = abs(gap) * unit_rounding("f" if threat.is_single[index] else "d")
            low, high = (
                threat.low[..., index] - spacing,
                threat.high[..., index] + spacing,
            )
            if not (is_inside := (low <= gap) & (gap <= high)).any():
                continue
            move = gap - X[:, index]
            if threat.movable[index] in self.traced.unfilled and np.isnan(move).any():
                self.unknown.append(imputer)  # To another branch, this gap is a number.
                self.holds_a_number_still = True
            if radius is None:
                continue
            reach = radius * threat.scale[..., index] * (1 + ROUNDING) + spacing
            is_ahead = is_inside & (move * threat.direction[index] >= 0)
            if (is_ahead & (np.abs(move) <= reach)).any():
                raise self._jump(index, gap, imputer)
