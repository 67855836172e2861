"""Ops for steps that take a whole table, and find their own columns in it by name."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..data._rows import Rows
from ..graph._ops import Lookup, Op, Opaque, Take

# From the names of a table's columns, and some rows of it if there are any, to the op.
Build = Callable[[list[Any], Rows | None], Op]


def by_name(step: Any, build: Build) -> Op:
    """Return the op for the columns of fit, which is built anew for the frame at hand."""
    fitted = list(step.feature_names_in_)

    def variant(op: Op, given: Rows) -> Op:
        names = list(given.columns.names)
        # An array goes by position, and a frame that lacks a column is refused by the step.
        built = build(names if {*fitted} <= {*names} else fitted, given)
        if isinstance(built, Opaque) and built.stand_in:
            built = replace(built, stand_in=replace(built.stand_in, source=op.source))
        return replace(built, source=op.source)

    return replace(build(fitted, None), variant=variant)


def lookup(
    names: list[Any],
    owners: Sequence[Any],
    categories: Mapping[Any, Collection[Any]],
    takes_missing: bool,
    forgets: Collection[Any] = (),
    **fields: Any,
) -> Op:
    """Return an op that encodes the columns with `categories`, and passes on the others.

    Each output comes from the column in `owners`; at None, from all that are encoded.
    """
    places = {None: -1} | {name: j for j, name in enumerate(names)}
    inputs = np.array([places[owner] for owner in owners], int)
    if not categories:
        return Take(inputs)
    known = [
        _objects(categories[name], takes_missing) if name in categories else None
        for name in names
    ]
    forgotten = [places[name] for name in forgets]
    return Lookup(inputs, known, names=names, forgets=forgotten, **fields)


def holds_words(names: list[Any], name: Any, given: Rows | None) -> bool:
    """Whether a column is text, so that a step which reads it as text lists its values."""
    j = names.index(name)
    return given is None or (j < given.width and bool(given.text([j], strict=True)))


def _objects(values: Collection[Any], takes_missing: bool) -> np.ndarray:
    """Return Python's own values, with one NaN for every kind of missing value."""
    import pandas as pd  # Both libraries need it.

    own = (
        v.item() if isinstance(v, np.number | np.bool_ | np.str_) else v for v in values
    )
    known = dict.fromkeys(value for value in own if not pd.isna(value))
    return np.fromiter([*known, *[np.nan] * takes_missing], object)
