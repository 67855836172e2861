"""What a threat allows, from its documentation alone: nothing here asks the library."""

from copy import copy
from fractions import Fraction

import numpy as np

from .containers import WORDS
from .steps import NUMBER_FILLER, TEXT_FILLER
from .threats import groups_of, numeric_of, obeys

ORDERS = {"l1": 1, "l2": 2, "linf": np.inf}


class Reach:
    def __init__(self, table, fields, markers=(), encodes_codes=True):
        def each(name, default):
            given = fields[name] or {}
            return [given.get(j, default) for j in range(len(table.columns))]

        positions = np.arange(len(table.columns))
        self.table, self.max_swaps = table, fields["max_swaps"]
        # A number that any imputer takes for missing may be missing, and then it stays.
        self.markers = [table.marker, *markers]
        # In codes, so is it, unless an encoder reads them.
        self.code_markers = [table.marker] if encodes_codes else self.markers
        self.budgets = list(zip(fields["norm"], fields["eps"], strict=True))
        self.groups, self.classes = groups_of(fields), fields["classes"]
        scale = np.array(each("feature_scale", 1.0))
        self.is_frozen, self.scale = scale == 0, np.where(scale == 0, 1, scale)
        self.moves = np.isin(positions, numeric_of(table, fields)) & ~self.is_frozen
        self.is_integer = np.isin(positions, fields["integer"] or [])
        self.shares, self.rule = np.array(each("relative", 0.0)), fields["valid"]
        self.transitions = fields["transitions"] or {}
        self.rules = fields["rules"] or []
        is_listed = isinstance(fields["missing"], list)
        missing = (
            [fields["missing"]] * len(positions)
            if is_listed
            else each("missing", [np.nan])
        )
        # No text is a marker, though its cell is a number.
        holes = table.stored(np.array(missing).T)[0]
        self.holes = np.where(np.isin(positions, table.having("text")), np.nan, holes)
        for group in self.groups:
            if len(group) > 1:
                self.holes[group] = np.nan
        sides = np.array(each("bounds", (None, None)), dtype=object).T
        names = {column.name: j for j, column in enumerate(table.columns)}
        self.limits = np.array([[names.get(v, -1) for v in side] for side in sides])
        low, high = np.where(self.limits < 0, sides, None).astype(float)
        self.low = np.where(np.isnan(low), -np.inf, low)
        self.high = np.where(np.isnan(high), np.inf, high)
        self.direction = np.array(each("direction", "both"))

    def attacks(self, label):
        return self.classes is None or label in self.classes

    def known(self, row):
        return np.where(row == self.holes, np.nan, row)

    def around(self, row):
        """Return it with the units and the bounds of one row."""
        own = copy(self)
        values = self.known(row)
        floor, ceiling = np.where(self.limits < 0, np.nan, values[self.limits])
        own.low = np.fmax(self.low, np.minimum(floor, row))
        own.high = np.fmin(self.high, np.maximum(ceiling, row))
        scale = np.where(self.shares > 0, self.shares * abs(values), self.scale)
        own.moves = self.moves & (scale > 0) & (row != self.holes)
        own.scale = np.where(scale > 0, scale, 1)
        return own

    def box(self, row, eps):
        """Return each cell's least and greatest value, were it to move alone."""
        is_free = self.moves & ~np.isnan(row) & ~np.isin(row, self.markers)
        starts = [*zip(np.nan_to_num(row), self.scale, strict=True)]
        low = np.maximum([_end(x, -eps, scale) for x, scale in starts], self.low)
        high = np.minimum([_end(x, eps, scale) for x, scale in starts], self.high)
        return (
            np.where(is_free & (self.direction != "up"), low, row),
            np.where(is_free & (self.direction != "down"), high, row),
        )

    def length(self, row, rows, norm):
        steps = np.where(self.moves, np.nan_to_num(rows - row) / self.scale, 0)
        return np.linalg.norm(steps, ORDERS[norm], axis=1)

    def breaches(self, row, rows, slack=0.0):
        """Return, for each rule, which of `rows` break it as changes of `row`."""
        delta = np.nan_to_num(rows - row)
        changed = delta != 0
        moved = changed & self.moves
        may_change = self.moves.copy()
        n_swaps, is_unknown = np.zeros(len(rows)), np.zeros(len(rows), bool)
        is_barred = np.zeros(len(rows), bool)
        for group in self.groups:
            may_change[group] = ~self.is_frozen[group]
            is_swapped = changed[:, group].any(axis=1)
            n_swaps += is_swapped
            is_unknown |= is_swapped & ~self._is_category(group, rows[:, group])
            if (swaps := self.transitions.get(tuple(group))) is not None:
                old, *new = (
                    group[cells.argmax()] if len(group) > 1 else cells[0]
                    for cells in np.vstack([row, rows])[:, group]
                )
                is_barred |= is_swapped & ~np.isin(new, swaps.get(old, []))
        is_whole = np.abs(delta - np.rint(delta)) <= slack * np.abs(delta)
        is_whole |= rows == self.table.stored(row + np.rint(delta))
        # A whole step that its dtype rounded is let off that rounding, in X_adv alone.
        excess = np.floor(self.table.spacing(rows) / 2)
        steps = np.rint(delta) - np.sign(delta) * excess
        meant = np.where(self.is_integer & is_whole, row + steps, rows)
        measured = meant if slack else rows
        is_backward = np.where(delta > 0, "down", "up") == self.direction
        is_beyond = [
            self.length(row, measured, n) > e * (1 + slack) for n, e in self.budgets
        ]
        is_outside = (rows < self.low) | (rows > self.high)
        is_fraction = self.is_integer & ~is_whole
        return {
            "makes or fills a missing value": (np.isnan(rows) != np.isnan(row)).any(
                axis=1
            ),
            "changes a frozen column": (changed & ~may_change).any(axis=1),
            "leaves the bounds": (moved & is_outside).any(axis=1),
            "moves the wrong way": (moved & is_backward).any(axis=1),
            "takes a fraction of a step": (moved & is_fraction).any(axis=1),
            "goes beyond eps": np.all(is_beyond, axis=0),
            "swaps too many columns": n_swaps > self.max_swaps,
            "swaps to an unknown category": is_unknown,
            "makes a swap that is not listed": is_barred,
            "makes or fills a marker": (
                changed & ((rows == self.holes) | (row == self.holes))
            ).any(axis=1),
            "breaks a linear rule": np.any(
                [rule.excess(self.known(row), rows) > 0 for rule in self.rules]
                or [np.zeros(len(rows), bool)],
                axis=0,
            ),
            "breaks the rule": changed.any(axis=1)
            & bool(self.rule)
            & ~obeys(self.rule or [0] * 3, row, rows),
        }

    def keep_inside(self, row, rows):
        return rows[~np.any([*self.breaches(row, rows).values()], axis=0)]

    def how(self, row, changed):
        """Name the kinds of change, which sorts faults roughly by their cause."""
        differs = np.nan_to_num(changed - row) != 0
        kinds = {
            "a one-hot swap" if len(group) > 1 else "a swap"
            for group in self.groups
            if differs[group].any()
        }
        return " and ".join(sorted(kinds)) or ("a move" if differs.any() else "the row")

    def is_exactly_within_eps(self, row, changed):
        """Measure in fractions, so that no witness is inside by rounding alone."""
        steps = [
            abs(Fraction(changed[j]) - Fraction(row[j])) / Fraction(self.scale[j])
            for j in np.flatnonzero(self.moves & ~np.isnan(row))
        ]
        squares = {
            "l1": sum(steps) ** 2,
            "l2": sum(step**2 for step in steps),
            "linf": max(steps, default=0) ** 2,
        }
        # The float 0.1 is a little over the tenth that was written.
        radii = [min(Fraction(eps), Fraction(str(eps))) for _, eps in self.budgets]
        pairs = zip(self.budgets, radii, strict=True)
        return any(squares[norm] <= radius**2 for (norm, _), radius in pairs)

    def _is_category(self, group, cells):
        if len(group) > 1:
            return np.isin(cells, (0, 1)).all(axis=1) & (cells.sum(axis=1) == 1)
        column = self.table.columns[group[0]]
        # An encoder behind an imputer also knows what that fills in.
        fillers = (
            [WORDS.index(TEXT_FILLER)] if column.role == "text" else [0, NUMBER_FILLER]
        )
        return np.isin(cells[:, 0], [*column.categories, *fillers, self.table.marker])


def _end(start, eps, scale):
    """Return the last float on the way from `start` to ``start + eps * scale``."""
    exact = Fraction(start) + Fraction(eps) * Fraction(scale)
    end = float(exact)
    return np.nextafter(end, start) if (Fraction(end) - exact) * eps > 0 else end
