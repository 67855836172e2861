"""Which features a booster gets as categories, and which as twins."""

from typing import Any

import numpy as np

from ..convert._constrained import Booster
from ..convert._steps import convert_steps
from ..data._frames import categories
from ..data._rows import Rows
from ..graph._claim import UnsupportedModelError
from ..graph._preprocessing import Preprocessing
from ..graph._tracing import trace
from ..graph._trees import Trees
from ..graph._twin_ends import TwinEnds
from ..graph._twins import Twins
from ..threat._region import Region
from ._upstream import Upstream

_MOST_SWAPPED_CATEGORIES = 1000
# A sparse table is made dense.
_MOST_VALUES = 2**30


def follow(
    booster: Booster, given: Rows, upstream: Upstream, threat: Region, radius: float
) -> TwinEnds:
    """Lay out the features that were `given`, and follow the threat to them."""
    ops, row = convert_steps(upstream.steps), upstream.table.take(np.arange(1))
    tags = trace(ops, row, threat.movable, threat.groups).tags
    # With no encoder on its way, a swapped column of numbers holds codes.
    coded = [
        g[0] for g in threat.groups if len(g) == 1 and g[0] not in threat.transitions
    ]
    is_listed = tags["is_raw"] & np.isin(tags["mover"], coded)
    is_listed[booster.categorical(given.columns)] = True
    known = _categories(given, is_listed, tags["value"] >= 0)

    # The steps are followed as they will be for the fitted model.
    classifier = Trees([], np.asarray, categories=known)
    steps = Preprocessing(ops, threat, upstream.table, radius, classifier=[classifier])
    if steps.blocking:
        raise UnsupportedModelError(steps.blocking.reason)
    steps.check_threat(upstream.table)
    moves, signs = tags["mover"] >= 0, booster.signs(given.columns)
    for j, values in known.items():
        most = _MOST_SWAPPED_CATEGORIES if moves[j] else booster.most_categories
        if len(values) > most or signs[j]:
            cause = "a monotone constraint" if signs[j] else f"over {most} of them"
            raise ValueError(
                f"Column {given.columns.label(j)!r} holds categories, and has {cause}. "
                "Encode it as numbers before the classifier, or drop it."
            )
    twins = Twins.of(moves, signs, known)
    if given.is_sparse and len(given) * len(twins.features) > _MOST_VALUES:
        raise ValueError(
            f"X is sparse, and its corners would take {len(given)} rows of "
            f"{len(twins.features)} numbers, which is over 2**30. Keep fewer columns, as "
            "with a PCAProjector before the classifier."
        )
    return TwinEnds(steps, twins)


def _categories(
    given: Rows, is_listed: np.ndarray, is_moved: np.ndarray
) -> dict[int, list[Any]]:
    """Return those of each column that is listed, holds words, or has such a dtype."""
    known = {}
    for j in np.flatnonzero(is_listed | (given.dtypes == "O")).tolist():
        declared, shown = categories(given.data, j), set(given.column(j)) - {None}
        has_words = any(isinstance(value, str) for value in shown)
        if is_listed[j] or ((declared or has_words) and not is_moved[j]):
            known[j] = sorted({*declared, *shown}, key=repr)
    return known
