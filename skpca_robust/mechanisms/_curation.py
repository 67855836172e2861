"""Tell the curator where a domain does not suit the rows. This reads them without noise."""

import numpy as np

from ..data._columns import Columns
from ..data._matrices import Matrix, column_range, dense, row_blocks
from ..data._people import People
from ..data._rows import Rows
from ..threat._region import Region
from ._domain import BoxDomain, Domain, row_norms

_SECRET = "This depends on the data, so do not publish it."
# Clipping a tail is what bounds are for.
_MOST_CLIPPED = 0.25
_ROUND_DIGITS = 4


def check_assumed(rows: Matrix, columns: Columns, box: BoxDomain) -> None:
    """Refuse rows outside bounds that nobody chose."""
    if breach := columns.breach(*column_range(rows), box.low, box.high):
        raise ValueError(
            f"DPPCA was given no bounds, and {breach}. Give bounds or data_norm from "
            f"public knowledge, or rescale X (pixels: X / 255). {_SECRET}"
        )


def check_not_read(
    rows: Matrix, people: People, columns: Columns, box: BoxDomain
) -> None:
    """Refuse bounds that evidently are somebody's values: a saved model shows them."""
    for side, ends in zip((box.low, box.high), column_range(rows), strict=True):
        for j in np.flatnonzero(side == ends):
            if _is_round(side[j]):
                continue
            if people.count_among(np.flatnonzero(dense(rows[:, [j]]) == side[j])) < 2:
                raise ValueError(
                    f"A bound of column {columns.label(j)!r} is the value of one "
                    f"{people.unit}, which the model would give away. Take bounds from "
                    f"public knowledge, and not from X.min() or X.max(). {_SECRET}"
                )


def check_public_threat(threat: Region, table: Rows, people: People) -> None:
    """Refuse a threat whose bounds or units were evidently computed from these rows."""
    settings = np.array([threat.low, threat.high, threat.scale])
    odd = [j for j, own in enumerate(settings.T) if not all(map(_is_round, own))]
    if not odd:
        return
    low, high, scale = settings[:, odd]
    columns = threat.columns.subset(threat.movable[odd])
    known = np.ma.masked_invalid(threat.numbers(table)[:, odd])
    filled = known.filled(np.ma.median(known, axis=0).filled(0))
    check_not_read(filled, people, columns, BoxDomain(low, high))
    spreads = known.std(axis=0), known.std(axis=0, ddof=1), known.ptp(axis=0)
    is_read = np.isclose(np.ma.filled(np.ma.vstack(spreads), 0), scale, 1e-6, 0)
    for j in np.flatnonzero(is_read.any(axis=0)):
        if not _is_round(scale[j]):
            raise ValueError(
                f"The feature_scale of column {columns.label(j)!r} is a statistic of these "
                "rows, which the model would give away. Use a round number from public "
                f"knowledge, and not X.std(). {_SECRET}"
            )


def _is_round(value: float) -> bool:
    return float(f"{value:.{_ROUND_DIGITS}g}") == value or value % 1 == 0


def clipping_warnings(
    rows: Matrix, people: People, columns: Columns, domain: Domain | None
) -> list[str]:
    """Say if so many rows are clipped that the components are biased."""
    if isinstance(domain, BoxDomain):
        outside = sum(people.total(domain.clip(b) != b, s) for s, b in row_blocks(rows))
        for j in np.flatnonzero(outside > _MOST_CLIPPED * people.count)[:1]:
            return [
                f"Rows were clipped, which biases the components: over a quarter of column "
                f"{columns.label(j)!r} is outside its bounds ({domain.low[j]:g}, "
                f"{domain.high[j]:g}). Rescale X, or set bounds in its units. {_SECRET}"
            ]
    elif domain is not None:
        norms = np.concatenate([row_norms(block) for _, block in row_blocks(rows)])
        # The slack lets a data_norm near the median pass, which is a good choice.
        if people.total(norms > 1.25 * domain.norm) > people.count / 2:
            return [
                f"Rows were clipped: data_norm={domain.norm:g} shrinks most of them, so "
                "the mean and the variances come out too small. Raise it, or use "
                f"data_norm='auto'. {_SECRET}"
            ]
    return []
