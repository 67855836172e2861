"""Nearest neighbours that leave out the columns to be guessed."""

from collections.abc import Iterator, Sequence

import numpy as np
from sklearn.utils import gen_batches

# Small enough for the distances to stay in cache while each column takes its turn.
_CHUNK_SIZE = 2**16
_GREATEST_RATIO = 20


def comparable_units(ranges: np.ndarray) -> np.ndarray:
    """Return divisors that bring columns far wider or narrower than most to the median.

    Otherwise one column would decide every distance, or have no say in any.
    """
    if not ranges.any():
        return np.ones_like(ranges)
    ratios = ranges / np.quantile(ranges[ranges > 0], 0.5, method="lower")
    is_far = (ratios > _GREATEST_RATIO) | (ratios < 1 / _GREATEST_RATIO)
    # What a projection leaves in a constant column is rounding, in unknown units.
    return np.where(ranges > 0, np.where(is_far, ratios, 1), np.inf)


def nearest_rows(
    queries: np.ndarray, pool: np.ndarray, groups: Sequence[np.ndarray]
) -> np.ndarray:
    """Return the row of `pool` nearest to each query, without each group of columns."""
    center = pool.mean(axis=0)
    queries, pool = queries - center, pool - center
    if len(groups) == 1:
        queries[:, groups[0]], pool[:, groups[0]] = 0, 0
        nearest = [d.argmin(axis=1) for _, d in _distances(queries, pool)]
        return np.concatenate(nearest)[:, None]

    # Less its own square, column j adds pool_j**2 - 2 query_j pool_j to a distance.
    terms = [
        np.vstack([2 * pool[:, g].T, -(pool[:, g] ** 2).sum(axis=1)]) for g in groups
    ]
    weights = [np.c_[queries[:, g], np.ones(len(queries))] for g in groups]
    positions = np.empty((len(queries), len(groups)), dtype=int)
    for span, distances in _distances(queries, pool):
        without = np.empty_like(distances)
        for index, (weight, term) in enumerate(zip(weights, terms, strict=True)):
            np.add(np.matmul(weight[span], term, out=without), distances, out=without)
            positions[span, index] = without.argmin(axis=1)
    return positions


def _distances(
    queries: np.ndarray, pool: np.ndarray
) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield squared distances, less the square of each query."""
    squares = (pool**2).sum(axis=1)
    # Break ties by position: rounding would break them by the hidden value.
    squares += np.arange(len(pool)) * 1e-13 * squares.max()
    step = max(1, _CHUNK_SIZE // len(pool))
    for batch in gen_batches(len(queries), 16 * step):
        distances = squares - 2 * (queries[batch] @ pool.T)
        for part in gen_batches(len(distances), step):
            yield (
                slice(batch.start + part.start, batch.start + part.stop),
                distances[part],
            )
