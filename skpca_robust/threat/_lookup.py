"""Find the columns that each field of a threat names."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from itertools import chain, zip_longest
from numbers import Real
from typing import Any

import numpy as np

from ..data._columns import Columns, plain, split_bounds
from ..data._rows import Rows
from ._fields import (
    as_list,
    is_several,
    moving_bound,
    not_categorical,
    not_numeric,
    swapped_in_rule,
)
from ._json import is_null
from ._rules import Rule, Rules
from ._threat import Threat


def find_groups(
    threat: Threat, columns: Columns, is_mutable: np.ndarray
) -> list[np.ndarray]:
    """Return the positions of each categorical column or one-hot group."""
    entries = as_list(threat.categorical)
    if entries and all(isinstance(entry, bool | np.bool_) for entry in entries):
        entries = list(columns.select(entries, "categorical"))
    groups = [columns.select(entry, "categorical") for entry in entries]
    seen: set[int] = set()
    for entry, group in zip(entries, groups, strict=True):
        if is_several(entry) and len(group) < 2:
            raise ValueError(
                f"The one-hot group {entry!r} in categorical needs a column for every "
                "category, so at least two. For a single column, leave out the brackets."
            )
        for position in group:
            label = columns.label(position)
            if not is_mutable[position]:
                raise ValueError(
                    f"Column {label!r} is categorical but not mutable, so it would never "
                    "be swapped. Add it to mutable, or take it out of categorical."
                )
            if position in seen:
                raise ValueError(f"categorical lists column {label!r} twice. Drop one.")
            seen.add(position)
    return groups


def find_directions(
    threat: Threat, columns: Columns, is_numeric: np.ndarray
) -> np.ndarray:
    """Return 1 for each column that only rises, -1 if it only falls, and else 0."""
    direction = np.zeros(columns.count, dtype=int)
    for key, way in (threat.direction or {}).items():
        position = columns.position(key, "direction")
        if not is_numeric[position]:
            raise not_numeric("direction", key)
        direction[position] = 1 if way == "up" else -1
    return direction


def find_shares(threat: Threat, columns: Columns, movable: np.ndarray) -> np.ndarray:
    """Return the share that is each movable column's unit, or 0."""
    shares = np.zeros(len(movable))
    for key, share in (plain(threat.relative) or {}).items():
        if not (is_it := movable == columns.position(key, "relative")).any():
            raise ValueError(
                f"{not_numeric('relative', key)} A feature_scale of 0 also freezes it."
            )
        shares[is_it] = share
    return shares


def find_unitless(
    threat: Threat, columns: Columns, is_mutable: np.ndarray, movable: np.ndarray
) -> np.ndarray:
    """Return which movable columns `feature_scale` leaves out, if units go by name."""
    if threat.feature_scale is None:
        return np.full(len(movable), bool(threat.relative))
    scale = columns.values(threat.feature_scale, "feature_scale", -1.0)
    # A scale for every column, as X.std() gives, says nothing of which may move.
    if (is_left_out := scale[movable] < 0).any():
        for j in np.flatnonzero((scale > 0) & ~is_mutable)[:1]:
            raise ValueError(
                f"feature_scale names column {columns.label(j)!r}, which is not mutable. "
                "Add it to mutable, or leave it out of feature_scale."
            )
    return is_left_out


def find_bounds(
    threat: Threat, table: Rows, movable: np.ndarray, groups: list[np.ndarray]
) -> tuple[Any, np.ndarray]:
    """Return `bounds` with numbers alone, and the column that each side names, or -1."""
    columns = table.columns
    limits = np.full((2, columns.count), -1)

    def number(value: Any, side: int, key: Any) -> Any:
        if not isinstance(value, str):
            return value
        if value not in columns.names:
            with suppress(ValueError):
                return float(value)
        position = limits[side, key] = columns.position(value, "bounds")
        if position in np.concatenate([movable, *groups]):
            raise moving_bound(value)
        if table.text([position]):
            raise ValueError(
                f"bounds names column {value!r}, which is not numbers. Convert it."
            )
        return None

    def numbers(given: Any, side: int) -> Any:
        if isinstance(given, Mapping):
            return {
                key: number(value, side, columns.position(key, "bounds"))
                for key, value in given.items()
            }
        if isinstance(given, list | tuple) and len(given) == columns.count:
            return [number(value, side, j) for j, value in enumerate(given)]
        return number(given, side, slice(None))

    sides = (
        (None, None) if threat.bounds is None else split_bounds(plain(threat.bounds))
    )
    return tuple(map(numbers, sides, (0, 1))), limits[:, movable]


def find_rules(
    threat: Threat, table: Rows, movable: np.ndarray, groups: list[np.ndarray]
) -> Rules | None:
    """Return the rules that name a movable column, if any does."""
    if not (texts := as_list(threat.rules)):
        return None
    keys = {f"x{j}": j for j in range(table.width)}
    if any(isinstance(name, str) for name in table.columns.names):
        keys = {}
    keys |= {str(name): j for j, name in enumerate(table.columns.names)}
    for rule in map(Rule.parse, texts):
        rule.check_columns(keys)
    rules = [Rule.parse(text, keys) for text in texts]
    for rule in rules:
        for j in (j for j in rule.columns() if any(j in group for group in groups)):
            raise swapped_in_rule(rule.text, table.columns.label(j))
        for j in table.text(rule.columns()):
            raise ValueError(
                f"The rule {rule.text!r} names column {table.columns.label(j)!r}, which "
                "is not numbers. Convert it, or state the rule as Threat(valid=...)."
            )
    rules = [rule for rule in rules if np.isin(rule.columns(), movable).any()]
    return Rules.of(rules, movable, table.dtypes == "f") if rules else None


def find_missing(threat: Threat, table: Rows) -> dict[int, list[Any]]:
    """Return the markers of each column that has any, as numbers and as text."""

    def markers(given: Any) -> list[Any]:
        own = [value for value in as_list(given) if not is_null(value)]
        return list(dict.fromkeys(chain(*map(_spellings, own))))

    if not isinstance(given := threat.missing, Mapping):
        shared = markers(given)
        return dict.fromkeys(range(table.width * bool(shared)), shared)
    position = partial(table.columns.position, setting="missing")
    return {position(key): markers(values) for key, values in given.items()}


def _spellings(marker: Any) -> list[Any]:
    """Return -9 for "-9" and the reverse: a file does not say which it holds."""
    try:
        number = float(marker)
    except (TypeError, ValueError, OverflowError):
        return [marker]
    if not isinstance(marker, Real):
        return [marker, number] if number == number else [marker]
    return [marker, str(int(number) if number.is_integer() else number)]


def find_holes(
    missing: Mapping[int, list[Any]], table: Rows, positions: np.ndarray
) -> np.ndarray:
    """Return these columns' numeric markers as they store them, padded with NaN."""
    lists = [
        [float(value) for value in missing.get(j, ()) if isinstance(value, Real)]
        for j in positions.tolist()
    ]
    holes = np.array([*zip_longest(*lists, fillvalue=np.nan)]).reshape(
        max(map(len, lists), default=0), len(positions)
    )
    with np.errstate(over="ignore"):
        return np.where(table.dtypes[positions] == "f", holes.astype("f"), holes)


def find_transitions(
    threat: Threat,
    columns: Columns,
    groups: list[np.ndarray],
    missing: Mapping[int, list[Any]],
) -> dict[int, list[tuple[Any, Any]]]:
    """Return the pairs (from, to). A one-hot group's categories are positions."""
    found = {}
    for key, swaps in (threat.transitions or {}).items():
        group = columns.select(key, "transitions")
        if not any(np.array_equal(group, other) for other in groups):
            raise not_categorical(key)
        pairs = [(old, new) for old, ends in swaps.items() for new in as_list(ends)]
        if len(group) > 1:
            find = partial(columns.position, setting="transitions")
            pairs = [(find(old), find(new)) for old, new in pairs]
        for value in chain(*pairs):
            if len(group) > 1 and value not in group:
                raise ValueError(
                    f"transitions has {columns.label(value)!r}, which is not in the "
                    f"group {key!r}. Use the group's columns as its categories."
                )
            if len(group) == 1 and value in missing.get(group[0], ()):
                raise ValueError(
                    f"{value!r} is both in transitions and missing for {key!r}, but no "
                    "swap makes or fills a missing value. Take it out of one."
                )
        found[int(group[0])] = pairs
    return found
