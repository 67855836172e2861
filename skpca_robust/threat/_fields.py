"""Check as much of a threat's fields as can be without the data."""

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from ..data._columns import Bounds, Columns, PerFeature, plain, split_bounds
from ..data._params import check_count
from ._rules import Rule, refuse_equalities


def as_list(value: Any) -> list[Any]:
    """Return the items of a setting that takes none, one or several."""
    if value is None:
        return []
    return list(value) if is_several(value) else [value]


def is_several(value: Any) -> bool:
    """Whether this is a collection, and not one column or one label."""
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def without_names(side: Any) -> Any:
    """Return a side of `bounds`, left open wherever it holds text."""
    if isinstance(side, Mapping):
        return {key: without_names(value) for key, value in side.items()}
    if isinstance(side, list | tuple):
        return list(map(without_names, side))
    return None if isinstance(side, str) else side


def check_fields(threat: Any) -> None:
    """Refuse a field that no table could make right."""
    _check_limits(threat.bounds, threat.feature_scale)
    check_count(threat.max_swaps, "max_swaps", 0)
    ways = threat.direction
    if ways is not None and not (
        isinstance(ways, Mapping) and all(w in ("up", "down") for w in ways.values())
    ):
        raise ValueError(
            f"direction must be {{column: 'up' or 'down'}}, got {threat.direction!r}."
        )
    for name in ("mutable", "integer", "categorical", "classes", "missing", "rules"):
        if (
            isinstance(value := getattr(threat, name), Iterable)
            and iter(value) is value
        ):
            raise ValueError(f"{name} can be read only once. Pass it as a list.")
    for name in ("mutable", "classes"):
        if (value := getattr(threat, name)) is not None and not as_list(value):
            raise ValueError(
                f"{name} is empty, so nothing would be attacked. List at least one, "
                "or use None for all."
            )
    if not (threat.valid is None or callable(threat.valid)):
        raise ValueError(
            f"valid must be a function (X, X_changed) -> mask, got {threat.valid!r}."
        )
    _check_relative(threat)
    for name in ("relative", "feature_scale"):
        if threat.eps is None and getattr(threat, name) is not None:
            raise ValueError(
                f"{name} sets a unit, and eps says how many units a column may move. "
                f"Give eps too: with eps=1, each column moves by just its {name}."
            )
    _check_missing(threat.missing)
    _check_transitions(threat)
    _check_named_bounds(threat)
    _check_rules(threat)


def moving_bound(name: Any) -> ValueError:
    """Return the error for a bound that an attacker could shift."""
    return ValueError(
        f"bounds names column {name!r}, which the threat lets change. Take it out of "
        "mutable, or state the rule as Threat(rules=...)."
    )


def not_numeric(setting: str, key: Any) -> ValueError:
    """Return the error for a setting on a column that does not move."""
    return ValueError(
        f"{setting} names column {key!r}, which is not a mutable numeric column. "
        f"Add it to mutable, spelt alike in both, or take it out of {setting}."
    )


def not_categorical(key: Any) -> ValueError:
    """Return the error for transitions in a column that is not swapped."""
    return ValueError(
        f"transitions names {key!r}, which is not in categorical. List it in both "
        "mutable and categorical."
    )


def swapped_in_rule(text: str, key: Any) -> ValueError:
    """Return the error for a rule on a column that is swapped."""
    return ValueError(
        f"The rule {text!r} names column {key!r}, which is categorical. Rules are on "
        "numbers: limit swaps with Threat(transitions=...) or Threat(valid=...)."
    )


def _surely_lacks(listed: list[Any], key: Any) -> bool:
    """Whether a column is left out. Only a table can match a name to a position."""
    return all(isinstance(name, str) for name in [key, *listed]) and key not in listed


def _check_relative(threat: Any) -> None:
    if (shares := plain(threat.relative)) is None:
        return
    if not isinstance(shares, Mapping) or not all(
        isinstance(share, Real) and 0 < float(share) < np.inf
        for share in shares.values()
    ):
        raise ValueError(
            "relative must be {column: share}, with shares above 0 such as 0.2 for 20%, "
            f"got {threat.relative!r}."
        )
    for key in shares:
        is_frozen = threat.mutable is not None and _surely_lacks(
            as_list(threat.mutable), key
        )
        if is_frozen or key in [
            c for c in as_list(threat.categorical) if isinstance(c, str)
        ]:
            raise not_numeric("relative", key)


def _check_missing(missing: Any) -> None:
    for given in missing.values() if isinstance(missing, Mapping) else [missing]:
        if any(map(is_several, as_list(given))):
            raise ValueError(
                f"missing must be a list or {{column: [values]}}, got {missing!r}."
            )


def _check_transitions(threat: Any) -> None:
    if (given := threat.transitions) is None:
        return
    if not isinstance(given, Mapping) or not all(
        isinstance(swaps, Mapping)
        and not any(is_several(to) for ends in swaps.values() for to in as_list(ends))
        for swaps in given.values()
    ):
        raise ValueError(
            f"transitions must be {{column: {{from: [to, ...]}}}}, got {given!r}."
        )
    if given and not threat.max_swaps:
        raise ValueError(
            "transitions lists swaps, but max_swaps=0 allows none. Change one of them."
        )
    listed = as_list(threat.categorical)
    for key, swaps in given.items():
        if not listed or _surely_lacks(listed, key):
            raise not_categorical(key)
        named = [*swaps, *(to for ends in swaps.values() for to in as_list(ends))]
        if any(value is None or value != value for value in named):
            raise ValueError(
                f"transitions has a missing value for {key!r}, but no swap makes or "
                "fills a missing value. Take it out, or make it a category beforehand."
            )


def _check_named_bounds(threat: Any) -> None:
    if threat.bounds is None or (
        threat.feature_scale is not None and _may_freeze(threat)
    ):
        return
    listed = [name for name in as_list(threat.mutable) if isinstance(name, str)]
    for side in split_bounds(threat.bounds):
        for name in side.values() if isinstance(side, Mapping) else [side]:
            if isinstance(name, str) and name in listed:
                raise moving_bound(name)


def _check_rules(threat: Any) -> None:
    if isinstance(threat.rules, Mapping):
        raise ValueError(
            f"rules must be a list, such as ['Amount <= Price'], got {threat.rules!r}."
        )
    swapped = [key for group in as_list(threat.categorical) for key in as_list(group)]
    refuse_equalities(rules := [*map(Rule.parse, as_list(threat.rules))])
    for rule in rules:
        for name in (name for name in rule.columns() if name in swapped):
            raise swapped_in_rule(rule.text, name)


def _may_freeze(threat: Any) -> bool:
    given = plain(threat.feature_scale)
    return not np.all([*given.values()] if isinstance(given, Mapping) else given)


def _check_limits(bounds: Bounds | None, feature_scale: PerFeature | None) -> None:
    if isinstance(bounds, Mapping):
        split_bounds(bounds)
        columns = Columns(len(bounds), map(str, bounds))
        columns.bounds(
            {str(key): without_names([*sides]) for key, sides in bounds.items()}
        )
    elif bounds is not None and all(
        side is None or np.isscalar(side) for side in split_bounds(bounds)
    ):
        Columns(1).bounds(without_names([*bounds]))
    if feature_scale is not None:
        given: Any = feature_scale
        scales = np.asarray(
            list(given.values()) if isinstance(given, Mapping) else given, dtype=float
        )
        if not (np.isfinite(scales) & (scales >= 0)).all():
            raise ValueError(
                "feature_scale must be finite and not negative; 0 freezes a feature."
            )
