"""Private statistics of people: a mean, a clipping radius, and column deviations."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..data._matrices import Matrix, row_blocks
from ..data._people import People
from ._domain import BoxDomain, Domain, NormDomain, row_norms
from ._noise import Mechanism

# A radius is sought between 2**-64 and 2**64, and twelve halvings find it to 2%.
_RADIUS_OCTAVES, _RADIUS_ROUNDS = 64, 12
_MOST_MEDIAN_ROUNDS, _FEWEST_MEDIAN_ROUNDS, _TAIL_ROUNDS = 24, 6, 5
# Of what standardising costs. The rest goes to the variances.
_MEDIAN_SHARE, _TAIL_SHARE, _MEAN_SHARE = 0.2, 0.3, 0.15
# Indicators of missing values and rare categories are near constant, and may be many.
_MOST_HIDDEN = 0.8

OfRows = Callable[[np.ndarray], np.ndarray]


class ColumnMoments(NamedTuple):
    """Each column's mean and scale.

    `squared_error` is that expected of the mean, in scaled units and over all
    columns. `is_hidden` says that noise hid the deviation of most columns.
    """

    mean: np.ndarray
    scale: np.ndarray
    squared_error: float = 0.0
    is_hidden: bool = False


def private_mean(
    rows: Matrix, people: People, domain: Domain, mechanism: Mechanism
) -> ColumnMoments:
    """Return the noised mean of the clipped rows, with scales of 1."""
    n_people, n_features = people.count, rows.shape[1]
    # Far from the origin, the rounding of a plain sum would swallow the noise.
    middle, sensitivity = domain.middle, domain.diameter(mechanism.order)
    total = _total(rows, people, lambda block: domain.clip(block) - middle)
    mean = middle + mechanism.perturb(total, sensitivity) / n_people
    error = n_features * (mechanism.deviation(sensitivity) / n_people) ** 2
    return ColumnMoments(domain.clip(mean[None])[0], np.ones(n_features), error)


def split_for_radius(
    mechanism: Mechanism, n_people: int
) -> tuple[Mechanism, Mechanism]:
    """Return what finding a radius takes among so many people, and the rest."""
    margin = mechanism.part(1 / _RADIUS_ROUNDS).margin(1)
    share = np.clip((8 * margin / n_people) ** mechanism.order, 0.02, 0.3)
    return mechanism.split(float(share))


def private_ball(
    rows: Matrix, people: People, prepare: OfRows, n_clipped: float, search: Mechanism
) -> NormDomain:
    """Return a ball that clips the prepared rows of `n_clipped` people, half at most."""
    n_people, n_features = people.count, rows.shape[1]
    norms = np.concatenate([row_norms(prepare(b)) for _, b in row_blocks(rows)])
    # Fewer rows than the margin cannot be told from none: the radius would run away.
    each = search.part(1 / _RADIUS_ROUNDS)
    octave = _bisect(
        lambda octave: np.array([people.total(norms > 2.0**octave)]),
        (np.array([-_RADIUS_OCTAVES]), np.array([_RADIUS_OCTAVES])),
        min(max(n_clipped, each.margin(1)), n_people / 2),
        _RADIUS_ROUNDS,
        each,
    )
    return NormDomain(2.0 ** float(octave[0]), n_features)


def private_moments(
    rows: Matrix, people: People, box: BoxDomain, mechanism: Mechanism
) -> ColumnMoments:
    """Estimate each column's mean and deviation, however loosely `box` holds it."""
    n_people, n_features = people.count, rows.shape[1]
    box, mechanism = _shrink(rows, people, box, mechanism)
    of_means, of_variances = mechanism.split(
        _MEAN_SHARE / (1 - _MEDIAN_SHARE - _TAIL_SHARE)
    )
    sensitivity = mechanism.cube(n_features)
    width = np.where(box.high > box.low, box.high - box.low, 1)

    def unit(block: np.ndarray) -> np.ndarray:
        return (box.clip(block) - box.low) / width

    mean = of_means.perturb(_total(rows, people, unit), sensitivity) / n_people
    mean = np.clip(mean, 0, 1)
    reach = np.maximum(mean, 1 - mean)
    squares = _total(rows, people, lambda block: ((unit(block) - mean) / reach) ** 2)
    squares = of_variances.perturb(squares, sensitivity)
    # Dividing by less than the noise would blow a constant column up.
    floor = max(of_variances.scale(sensitivity), np.finfo(float).eps)
    deviation = np.minimum(reach * np.sqrt(np.maximum(squares, floor) / n_people), 0.5)
    return ColumnMoments(
        box.clip(box.low + width * mean),
        width * deviation,
        float(np.sum((of_means.deviation(sensitivity) / n_people / deviation) ** 2)),
        bool(np.mean(squares < 2 * floor) > _MOST_HIDDEN),
    )


def _shrink(
    rows: Matrix, people: People, box: BoxDomain, mechanism: Mechanism
) -> tuple[BoxDomain, Mechanism]:
    """Return a box that holds nearly all of each column, and the budget left."""
    n_people, n_features = people.count, rows.shape[1]
    of_medians, of_tails = mechanism.part(_MEDIAN_SHARE), mechanism.part(_TAIL_SHARE)
    # As many rounds as leave each count clear of its noise.
    sensitivity = mechanism.cube(n_features)
    clearance = n_people / 2 / of_medians.margin(sensitivity)
    n_rounds = int(min(clearance**mechanism.order, _MOST_MEDIAN_ROUNDS))
    if n_rounds < _FEWEST_MEDIAN_ROUNDS:
        return box, mechanism

    median = _bisect(
        lambda cut: _total(rows, people, lambda block: block > cut),
        (box.low, box.high),
        n_people / 2,
        n_rounds,
        of_medians.part(1 / n_rounds),
    )
    width = box.high - box.low

    def count_beyond(octave: np.ndarray) -> np.ndarray:
        return _total(
            rows, people, lambda block: np.abs(block - median) > width * 2.0**octave
        )

    # Many columns hold one value in most rows. Their spread is in the other rows.
    each = of_tails.part(1 / (_TAIL_ROUNDS + 2))
    least = np.full(n_features, 1 - n_rounds)
    n_others = each.perturb(count_beyond(least), sensitivity)
    margin = each.margin(sensitivity)
    wanted = np.minimum(margin, n_others / 2)
    octave = 1 + _bisect(count_beyond, (least, 0 * least), wanted, _TAIL_ROUNDS, each)
    # The 1s of a column of 0s and 1s may be few enough to pass for a tail.
    many = np.clip(n_people / 8, 0.45 * margin, margin)
    is_wide = each.perturb(count_beyond(0 * least - 1), sensitivity) > many
    # Where those rows are too few to find, only the bounds say how far they lie.
    reach = width * np.where(is_wide | (n_others < 1.3 * margin), 1, 2**octave)
    return (
        BoxDomain(box.clip(median - reach), box.clip(median + reach)),
        mechanism.part(1 - _MEDIAN_SHARE - _TAIL_SHARE),
    )


def _bisect(
    count_beyond: OfRows,
    interval: tuple[np.ndarray, np.ndarray],
    wanted: float | np.ndarray,
    n_rounds: int,
    each: Mechanism,
) -> np.ndarray:
    """Search by noised counts for the cuts that leave `wanted` rows beyond them."""
    low, high = interval
    for _ in range(n_rounds):
        cut = low / 2 + high / 2
        is_low = each.perturb(count_beyond(cut), each.cube(len(cut))) > wanted
        low, high = np.where(is_low, cut, low), np.where(is_low, high, cut)
    return high


def _total(rows: Matrix, people: People, terms: OfRows) -> np.ndarray:
    sums = [people.total(terms(block), span) for span, block in row_blocks(rows)]
    return np.sum(sums, axis=0)
