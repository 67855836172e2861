"""A threat in sentences, for a reader who knows the table and not the library."""

from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from ..data._columns import LabelledValues, plain, split_bounds
from ..data._text import printable
from ._fields import as_list, is_several

_MAX_LISTED = 30
# Any column that no field names; and a value that only a table could look up.
_OTHERS, _UNKNOWN = object(), object()
_STUCK = "cannot change, since a whole step is more than the threat allows"
_SHARING = {
    "linf": "All these moves can be made at once.",
    "l1": "The moves share one budget: as shares of their limits, they add up to at "
    "most 1.",
    "l2": "The moves share one budget: as shares of their limits, their squares add up "
    "to at most 1.",
}


def sentences(threat: Any, budgets: Sequence[tuple[str, float]]) -> str:
    """Return a line on who attacks, and one for each thing that they may do."""
    who = _either(threat.classes)
    head = f"A row of class {who}" if who else "Any row"
    groups = _listed(threat.categorical)
    swapped = [key for group in groups for key in as_list(group)]
    sides = () if threat.bounds is None else split_bounds(threat.bounds)
    settings = map(
        plain, (threat.relative, threat.direction, threat.feature_scale, *sides)
    )
    named = [key for given in settings if isinstance(given, Mapping) for key in given]
    named += _listed(threat.integer)
    keys = _listed(threat.mutable) or [*dict.fromkeys(named), _OTHERS]
    keys = [key for key in keys if key not in swapped]
    lines = [*_swaps(threat, groups)] * (len(budgets) > 1)
    for index, (norm, eps) in enumerate(budgets):
        moves = list(_moves(threat, keys, eps, bool(named or swapped)))
        if len(budgets) > 1:
            lines.append(
                "Or else:" if index else "Also, either:" if lines else "Either:"
            )
        lines += moves + [_SHARING[norm]] * (len(keys) > 1 or _OTHERS in keys)
    lines += [*_swaps(threat, groups)] * (len(budgets) == 1) + [*_rest(threat)]
    limited = [key for group in threat.transitions or () for key in as_list(group)]
    mentioned = {*keys, *named, *swapped, *limited} - {_OTHERS}
    # A name, a position and a position from the end may all be one column.
    kinds = {
        str(int(key) < 0) if isinstance(key, Integral) else "name" for key in mentioned
    }
    is_unmatched = any(
        _look_up(threat.feature_scale, key) is _UNKNOWN for key in swapped
    )
    if len(kinds) > 1 or is_unmatched:
        lines.append(
            "These sentences may be incomplete: name all columns, or number all from 0."
        )
    return "\n- ".join([f"{head} may be changed as follows.", *lines])


def _moves(threat: Any, keys: list[Any], eps: float, has_named: bool) -> Iterator[str]:
    alike: dict[str, list[Any]] = {}
    for key in keys:
        alike.setdefault(_move(threat, key, eps), []).append(key)
    if len(stuck := alike.get(_STUCK, ())) > 1:
        del alike[_STUCK]
        listed = _joined([*map(_column, stuck)], "and")
        yield f"{len(stuck)} columns {_STUCK}: {listed}."
    for text, same in alike.items():
        names = [_column(key) for key in same if key is not _OTHERS]
        if len(names) > _MAX_LISTED:
            names[_MAX_LISTED:] = [f"{len(names) - _MAX_LISTED} more"]
        names += ["any other column" if has_named else "any column"] * (_OTHERS in same)
        subject = f"each of {_joined(names, 'and')}" if len(names) > 1 else names[0]
        yield f"{subject[0].upper()}{subject[1:]} {text}."


def _move(threat: Any, key: Any, eps: float) -> str:
    share, scale = _look_up(threat.relative, key), _look_up(threat.feature_scale, key)
    if share is not None:
        size = f"{_number(100 * eps * share)}% of its size"
    elif scale is _UNKNOWN:
        size = f"{_number(eps)} times its feature_scale"
    elif scale == 0:
        return "cannot change"
    else:
        reach = eps * (1 if scale is None else scale)
        if key in _listed(threat.integer) and reach * (1 + 1e-12) < 1:
            return _STUCK
        size = _number(reach)
    way = {"up": "rise", "down": "fall", None: "rise or fall"}[
        _look_up(threat.direction, key)
    ]
    text = f"may {way} by up to {size}" + " in whole steps" * (
        key in _listed(threat.integer)
    )
    sides = () if threat.bounds is None else split_bounds(threat.bounds)
    values = [_look_up(side, key) for side in sides]
    limits = [
        f"{word} {_bound(value)}"
        for word, value in zip(("at or above", "at or below"), values, strict=False)
        if value not in (None, -np.inf, np.inf)
    ]
    text += f", and stays {' and '.join(limits)}" * bool(limits)
    if any(isinstance(value, str) for value in values):
        text += ", unless it was already past that: then it may only move back"
    return text


def _swaps(threat: Any, groups: list[Any]) -> Iterator[str]:
    given = {frozenset(as_list(k)): v for k, v in (threat.transitions or {}).items()}
    for group in groups if threat.max_swaps else ():
        keys = [k for k in as_list(group) if _look_up(threat.feature_scale, k) != 0]
        subject = _joined([*map(_column, keys)], "and")
        subject = f"the choice among {subject}" if is_several(group) else subject
        swaps = given.get(frozenset(as_list(group)))
        if swaps is None:
            text = "may change to any category that the model knows"
        else:
            frozen = [key for key in as_list(group) if key not in keys]
            ways = [
                f"from {_value(old)} to {_either(ends)}"
                for old, new in swaps.items()
                if old not in frozen
                and (ends := [v for v in as_list(new) if v not in frozen])
            ]
            text = f"may change only {', or '.join(ways)}" if ways else "cannot change"
        if keys:
            yield f"{subject[0].upper()}{subject[1:]} {text}."
    if len(groups) > threat.max_swaps > 0:
        yield f"Of these categories, at most {threat.max_swaps} may change in one row."


def _rest(threat: Any) -> Iterator[str]:
    for rule in (rules := as_list(threat.rules)):
        yield f"The changed row obeys {printable(' '.join(rule.split()))}."
    if rules:
        yield (
            "A row that already breaks a rule may stay, or move toward it. A rule with a "
            "missing value does not bind."
        )
    if isinstance(threat.missing, Mapping):
        for key, markers in threat.missing.items():
            yield f"In {_column(key)}, {_either(markers)} means missing."
    elif markers := _either(threat.missing):
        yield f"In every column, {markers} means missing."
    if threat.valid is not None:
        name = getattr(threat.valid, "__name__", type(threat.valid).__name__)
        yield (
            f"A change counts only if the rule {printable(name)} accepts it. Proofs hold "
            "without it."
        )
    yield "Nothing else changes, and a missing value stays missing."


def _listed(setting: Any) -> list[Any]:
    keys = as_list(setting)
    is_mask = all(isinstance(key, bool | np.bool_) for key in keys)
    return np.flatnonzero(keys).tolist() if is_mask else keys


def _look_up(setting: Any, key: Any) -> Any:
    if isinstance(setting := plain(setting), Mapping):
        return setting.get(key)
    if setting is None or not np.ndim(setting):
        return setting
    values = np.asarray(setting, dtype=object)
    if len(set(values)) == 1:
        return values[0]
    is_position = isinstance(key, Integral) and not isinstance(setting, LabelledValues)
    return (
        values[key] if is_position and -len(values) <= key < len(values) else _UNKNOWN
    )


def _bound(value: Any) -> str:
    if value is _UNKNOWN:
        return "its bound"
    return f"the row's {_value(value)}" if isinstance(value, str) else _number(value)


def _column(key: Any) -> str:
    return _value(key) if isinstance(key, str) else f"column {printable(key)}"


def _number(value: Any) -> str:
    return f"{value:,.12g}"


def _value(value: Any) -> str:
    return repr(value.item() if isinstance(value, np.generic) else value)


def _either(values: Any) -> str:
    return _joined([*map(_value, as_list(values))], "or")


def _joined(words: list[str], last: str) -> str:
    return f" {last} ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
