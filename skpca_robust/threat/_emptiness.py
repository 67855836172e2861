"""Refuse a threat that is evidently weaker than was meant: its score would be too high."""

import warnings
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import numpy as np

from ..data._matrices import sample_rows
from ..data._rows import Rows
from ._reach import ROUNDING
from ._region import Region
from ._threat import DEFAULT_RADIUS

# Fewer rows may be stuck, or look one-hot, by chance.
MIN_ROWS = 20
_N_ROWS = 500
# Beside a larger standard deviation, the default radius is no attack.
_LARGEST_DEVIATION = 5


def check_moves(threat: Region, radius: float) -> None:
    """Refuse a threat under which no row could change, and warn of stuck columns."""
    if not radius:
        return
    reach = np.where(threat.shares > 0, np.inf, radius * threat.scale * (1 + ROUNDING))
    is_stuck = threat.is_integer & (reach < 1)
    is_pinned = threat.high - threat.low < np.where(threat.is_integer, 1, 1e-300)
    if (is_stuck | is_pinned).all() and not _has_swaps(threat):
        cause = "Check its mutable, feature_scale, bounds and max_swaps"
        if is_stuck.any():
            cause = (
                f"Columns {_some(threat, threat.movable[is_stuck])} move in whole steps, "
                "and eps * feature_scale is under 1 there. Raise eps or feature_scale"
            )
        raise ValueError(f"The threat lets no column change. {cause}.")
    if is_stuck.any():
        warnings.warn(
            f"{is_stuck.sum()} of the {len(is_stuck)} mutable numeric columns cannot move: "
            f"{_some(threat, threat.movable[is_stuck])}. They go in whole steps, and eps * "
            "feature_scale is under 1 there. Raise that, or leave them out of mutable.",
            UserWarning,
            stacklevel=2,
        )
    if threat.frozen and threat.max_swaps:
        warnings.warn(
            f"Columns {_some(threat, threat.frozen)} are categorical, but their "
            "feature_scale of 0 freezes them. To allow those swaps, give them any other.",
            UserWarning,
            stacklevel=2,
        )


def check_against_rows(threat: Region, radius: float, table: Rows) -> None:
    """Refuse a threat whose radius, rule or columns do not suit these rows."""
    if len(table) < MIN_ROWS:
        return
    sample = table.take(sample_rows(len(table), _N_ROWS, 0))
    if not threat.allows(sample, sample).any():
        raise ValueError(
            "Threat(valid=...) refuses even the rows that were not changed. It must return "
            "True for the changes that it allows, and for no change."
        )
    if not (radius and len(threat.movable)):
        return
    X = threat.numbers(sample)
    _warn_of_broken_rules(threat, sample, X)
    if threat.has_default_radius or threat.lacks_unit.any():
        _check_units(threat, radius, X)
    if threat.columns.names:
        _check_one_hot(threat, radius, X)
    blocks = (block for _, block in table.blocks())
    if not _has_swaps(threat) and not any(
        _can_move(threat, radius, part)
        for parts in ([sample.take(np.arange(MIN_ROWS))], blocks)
        for part in parts
    ):
        raise ValueError(
            "The threat lets no row of X change: each mutable value is missing, at its "
            "bound, or too small for its relative share to reach a step. Check direction, "
            "bounds, relative and integer."
        )


def _warn_of_broken_rules(threat: Region, table: Rows, X: np.ndarray) -> None:
    """Warn of a rule that seems the wrong way round, and so holds rows still."""
    if (rules := threat.rules_at(table, X)) is None:
        return
    for rule, gaps in zip(rules.each, rules.gaps(rules.values).T, strict=True):
        if (n_broken := (gaps > 0).sum()) >= max(MIN_ROWS, 10 * (gaps < 0).sum()):
            warnings.warn(
                f"{n_broken} of {len(gaps)} rows already break the rule {rule.text!r}, and "
                "may only move toward it. Check that it is the right way round.",
                UserWarning,
                stacklevel=2,
            )


def _has_swaps(threat: Region) -> bool:
    listed = (threat.transitions.get(int(group[0])) for group in threat.groups)
    return any(pairs is None or any(a != b for a, b in pairs) for pairs in listed)


def _can_move(threat: Region, radius: float, table: Rows) -> bool:
    own = threat.at(table, X := threat.numbers(table))
    up = np.where(own.direction >= 0, own.high - X, 0)
    down = np.where(own.direction <= 0, X - own.low, 0)
    reach = np.minimum(radius * own.scale, np.maximum(up, down)) * (1 + ROUNDING)
    return bool(np.where(own.is_integer, reach >= 1, reach > 0).any())


def _check_units(threat: Region, radius: float, X: np.ndarray) -> None:
    deviations = np.ma.masked_invalid(X).std(axis=0).filled(0)
    is_idle = deviations * DEFAULT_RADIUS > _LARGEST_DEVIATION * radius
    for index in np.flatnonzero(is_idle & threat.lacks_unit)[:1]:
        raise ValueError(
            f"Column {threat.label(index)!r} was given no unit, so it moves by {radius:g} "
            f"beside a standard deviation of {deviations[index]:.3g}. Name it in "
            "feature_scale or relative, or leave it out of mutable."
        )
    if threat.has_default_radius and is_idle[index := deviations.argmax()]:
        raise ValueError(
            f"eps was not given, and its default of {DEFAULT_RADIUS} is no attack on "
            f"column {threat.label(index)!r}, whose standard deviation is "
            f"{deviations[index]:.3g}. Give eps in the units of X, and for a table "
            "feature_scale too."
        )


def _check_one_hot(threat: Region, radius: float, X: np.ndarray) -> None:
    is_short = (radius * threat.scale < 1) & (threat.shares == 0)
    for indices in _namesakes(threat):
        values = X[:, indices]
        is_one_hot = np.isin(values, (0, 1)).all() and (values.sum(axis=1) == 1).all()
        if is_one_hot and values.any(axis=0).sum() > 1 and is_short[indices].all():
            raise ValueError(
                f"Columns {_some(threat, threat.movable[indices])} are one-hot, so moving "
                "them as numbers never swaps their category. List them as a group, as in "
                "Threat(categorical=[[...]]), or leave them out of mutable."
            )


def _namesakes(threat: Region) -> Iterator[list[int]]:
    """Yield runs of movable columns that are named as encoders do: "Job_fixed"."""
    words = [str(threat.label(i)).split("_") for i in range(len(threat.movable))]
    for depth in range(1, max(map(len, words))):
        stems = [parts[:depth] if len(parts) > depth else None for parts in words]
        for stem, run in groupby(range(len(words)), stems.__getitem__):
            if stem and len(indices := list(run)) > 1:
                yield indices


def _some(threat: Region, positions: Any) -> str:
    rest = f" and {len(positions) - 8} more" if len(positions) > 8 else ""
    return f"{[threat.columns.label(j) for j in positions[:8]]}{rest}"
