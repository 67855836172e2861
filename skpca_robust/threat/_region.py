"""A threat, with its columns found in a table."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ..data._columns import Columns
from ..data._rows import Rows
from ._fields import as_list
from ._lookup import (
    find_bounds,
    find_directions,
    find_groups,
    find_holes,
    find_missing,
    find_rules,
    find_shares,
    find_transitions,
    find_unitless,
)
from ._reach import Reach
from ._rules import Rules
from ._threat import Threat


@dataclass(frozen=True)
class Region(Reach):
    """The columns that an attacker may change, and how.

    `movable` holds the positions of the numeric ones. Each has one of the `shares`, or
    0, and two `limits`: the columns that bound it, or -1. Only `at` applies those.

    Each of `groups` is a categorical column, or a set of one-hot columns. No swap changes
    those of them that are `frozen`. `transitions` has the pairs (from, to) of some groups,
    under their first position. `missing` has markers by position. The `unlisted` columns
    are those that `mutable` leaves out. A movable column `lacks_unit` if only others are
    given one by name.
    """

    columns: Columns
    movable: np.ndarray
    shares: np.ndarray
    limits: np.ndarray
    groups: list[np.ndarray]
    frozen: list[int]
    max_swaps: int
    transitions: dict[int, list[tuple[Any, Any]]]
    missing: dict[int, list[Any]]
    classes: list[Any] | None
    valid: Callable[[Any, Any], Any] | None
    unlisted: np.ndarray
    has_default_radius: bool
    lacks_unit: np.ndarray

    @classmethod
    def of(cls, threat: Threat, table: Rows) -> Self:
        """Find each column that `threat` names, and refuse what cannot be meant."""
        columns = table.columns
        given = 1.0 if threat.feature_scale is None else threat.feature_scale
        scale = columns.values(given, "feature_scale", 1.0)
        is_mutable = np.full(columns.count, threat.mutable is None)
        is_mutable[columns.select(as_list(threat.mutable), "mutable")] = True
        groups = find_groups(threat, columns, is_mutable)
        is_numeric = is_mutable.copy()
        for group in groups:
            is_numeric[group] = False
        direction = find_directions(threat, columns, is_numeric)
        movable = np.flatnonzero(is_numeric & (scale > 0))
        if text := [columns.label(j) for j in table.text(movable)[:5]]:
            raise ValueError(
                f"X has mutable columns that are not numbers: {text}. Drop them from "
                "Threat(mutable=...), or list them in its categorical too, with a "
                "OneHotEncoder or another encoder in the pipeline. If they are numbers "
                "that were read as text, convert them, as with pandas.to_numeric."
            )
        is_integer = np.isin(
            movable, columns.select(as_list(threat.integer), "integer")
        )
        shares = find_shares(threat, columns, movable)
        groups_swapped = [g for g in groups if threat.max_swaps and scale[g].any()]
        bounds, limits = find_bounds(threat, table, movable, groups_swapped)
        missing = find_missing(threat, table)
        return cls(
            *columns.bounds(bounds, movable),
            np.where(shares > 0, 1, scale[movable]),
            direction[movable],
            is_integer,
            table.dtypes[movable] == "f",
            find_holes(missing, table, movable),
            columns,
            movable,
            shares,
            limits,
            groups_swapped,
            [j for group in groups for j in group[scale[group] == 0].tolist()],
            threat.max_swaps,
            find_transitions(threat, columns, groups, missing),
            missing,
            None if threat.classes is None else as_list(threat.classes),
            threat.valid,
            np.flatnonzero(~is_mutable),
            threat.eps is None,
            find_unitless(threat, columns, is_mutable, movable) & (shares == 0),
            rules=find_rules(threat, table, movable, groups),
        )

    def label(self, index: int | np.integer) -> Any:
        """Return what the user calls the movable column at `index`."""
        return self.columns.label(self.movable[index])

    @property
    def shared_bounds(self) -> tuple[float, float] | None:
        """Its range, if no column is frozen and no limit depends on the row."""
        is_whole = len(self.movable) == self.columns.count and not self.varies
        return super().shared_bounds if is_whole else None

    @property
    def varies(self) -> bool:
        """Whether a unit, a bound or a rule depends on the row."""
        return bool(self.shares.any() or (self.limits >= 0).any() or self.rules)

    @property
    def limiting(self) -> np.ndarray:
        """The columns that a bound or a rule names."""
        named = np.unique(self.limits[self.limits >= 0])
        return named if self.rules is None else np.union1d(named, self.rules.positions)

    @property
    def has_rule(self) -> bool:
        """Whether a change within all limits and `rules` may still not be allowed."""
        return self.valid is not None

    def numbers(self, table: Rows, positions: np.ndarray | None = None) -> np.ndarray:
        """Return the movable columns, or others, in float64, with NaN where missing."""
        positions = self.movable if positions is None else positions
        X = table.numbers(positions)
        if self.missing:
            holes = find_holes(self.missing, table, positions)
            X[(holes[:, None] == X).any(axis=0)] = np.nan
        return X

    def named_bounds(self, table: Rows) -> np.ndarray:
        """Return the low and the high side that columns set; NaN where none does."""
        sides = np.full((2, len(table), len(self.movable)), np.nan)
        for side, positions in zip(sides, self.limits, strict=True):
            named, back = np.unique(positions[positions >= 0], return_inverse=True)
            side[:, positions >= 0] = self.numbers(table, named)[:, back]
        return sides

    def at(self, table: Rows, X: np.ndarray) -> Self:
        """Return it with the limits of these rows, whose movable columns hold `X`."""
        if not self.varies:
            return self
        low, high = self.named_bounds(table)
        low = np.fmax(self.low, np.minimum(low, X))
        high = np.fmin(self.high, np.maximum(high, X))
        scale = np.where(self.shares > 0, self.shares * abs(X), self.scale)
        low, high = np.where(scale == 0, X, [low, high])
        scale, rules = np.where(scale > 0, scale, 1), self.rules_at(table, X)
        return replace(self, low=low, high=high, scale=scale, rules=rules)

    def rules_at(self, table: Rows, X: np.ndarray) -> Rules | None:
        """Return the rules, with these rows' values in them."""
        if (rules := self.rules) is None:
            return None
        frozen = self.numbers(table, rules.positions[len(rules.columns) :])
        return rules.at(np.c_[X[:, rules.columns], frozen])

    def allows(self, table: Rows, changed: Rows) -> np.ndarray:
        """Return which of these changes, all within the limits, pass the user's rule."""
        if self.valid is None:
            return np.ones(len(table), bool)
        mask = np.asarray(self.valid(table.copy(), changed.copy()))
        if mask.shape != (len(table),) or mask.dtype != bool:
            raise ValueError(
                f"Threat(valid=...) must return True or False for each of {len(table)} "
                f"rows, but gave {mask.dtype} of shape {mask.shape}. A comparison with a "
                "missing value may give a null: fill it in."
            )
        return mask

    def attacking(self, labels: np.ndarray) -> np.ndarray:
        """Return which of these distinct labels are classes whose rows attack."""
        known = labels.tolist()
        for label in self.classes or ():
            if label not in known:
                raise ValueError(
                    f"The threat's classes has {label!r}, which is not a class. Use some "
                    f"of {known[:10]}."
                )
        return np.array([label in (self.classes or known) for label in known])

    def check_finite(self, X: np.ndarray, rows: np.ndarray) -> None:
        """Refuse infinite movable values; `rows` says where they are."""
        for row, index in np.argwhere(np.isinf(X))[:1]:
            raise ValueError(
                f"X contains infinity, first in row {rows[row]}, column "
                f"{self.label(index)!r}. Drop such rows, or replace it with NaN and "
                "impute that."
            )

    def check_inside(self, X: np.ndarray, rows: np.ndarray) -> None:
        """Refuse movable values that break the bounds, or are infinite."""
        least, most = np.fmin.reduce(X), np.fmax.reduce(X)
        if np.isinf([least, most]).any():
            self.check_finite(X, rows)
        movable = self.columns.subset(self.movable)
        if breach := movable.breach(least, most, self.low, self.high):
            raise ValueError(
                f"In X, {breach}. Set bounds that hold every row, or None. eps is in the "
                "units of X: for a table, set feature_scale too. For pixels, use X / 255."
            )
