"""Move the splits of trees back through logarithms and other increasing steps.

A split often lies right on a value, so that the last digit decides, and onnxruntime's
need not be NumPy's. The step itself tells from which input on it reaches the split.
"""

from collections import defaultdict

import numpy as np

from ...data._rounding import least_true
from ...graph._ops import run
from ._made_up import quietly
from ._writer import Column, Columns, Origin

# A step is run 66 times on this many cells at most.
_MOST_CELLS = 2**20
# It leaves room for a sum whose terms cancel.
_SLACK = 2.0**-40


def limits_on_inputs(
    columns: Columns,
    feature: np.ndarray,
    limit: np.ndarray,
    is_compared: np.ndarray,
    nudge: float,
) -> tuple[Columns, np.ndarray]:
    """Return the earliest column behind each feature, and each node's limit on that."""
    columns, limit = list(columns), limit.astype(np.float64)
    nodes = np.flatnonzero(is_compared)
    nodes = nodes[feature[nodes].argsort()]
    used, starts = np.unique(feature[nodes], return_index=True)
    splits = dict(zip(used.tolist(), np.split(nodes, starts[1:]), strict=False))
    while steps := _by_step(columns, splits):
        for origins in steps:
            found = _pulled_back(origins, {j: limit[splits[j]] for j in origins})
            for j, origin in origins.items():
                if found is None:
                    columns[j] = columns[j]._replace(origin=None)
                else:
                    columns[j], limit[splits[j]] = origin.column, found[j]
    # What is left inexact must still go left if it is right on a split.
    for j in (j for j in splits if columns[j].is_inexact):
        size = np.nan_to_num(abs(limit[splits[j]]), posinf=0)
        limit[splits[j]] += _SLACK * size + nudge * (size + np.median(size))
    return columns, limit


def _by_step(
    columns: list[Column], splits: dict[int, np.ndarray]
) -> list[dict[int, Origin]]:
    steps: dict[int, dict[int, Origin]] = defaultdict(dict)
    for j in splits:
        if origin := columns[j].origin:
            steps[id(origin.op)][j] = origin
    return list(steps.values())


def _pulled_back(
    origins: dict[int, Origin], limits: dict[int, np.ndarray]
) -> dict[int, np.ndarray] | None:
    """Return the least input that reaches each limit, unless there are too many."""
    op, given, *_, domain = next(iter(origins.values()))
    # A union may have made several features of one output.
    shared = defaultdict(list)
    for j, origin in origins.items():
        shared[origin.position].append(limits[j])
    distinct = {at: np.unique(np.concatenate(own)) for at, own in shared.items()}
    shape = max(map(len, distinct.values())), given.width
    if np.prod(shape) > _MOST_CELLS:
        return None
    targets, everywhere = np.zeros(shape), range(given.width)
    for at, own in distinct.items():
        targets[: len(own), at] = own
    is_single = given.dtypes == "f"
    largest = np.full(shape, np.where(is_single, np.finfo("f").max, np.finfo("d").max))
    template = given.take(np.zeros(len(targets), int))
    template = template.with_numbers(everywhere, np.full(shape, 0.5))

    def reaches(x: np.ndarray) -> np.ndarray:
        x = np.where(is_single, x.astype("f"), x)
        output = run([op], template.with_numbers(everywhere, x)).numbers()
        # Every listed step takes a half, so that tells on which side its domain ends.
        return np.where(np.isnan(output), x > 0.5, output >= targets)

    with quietly():
        least = least_true(
            reaches, *(np.clip(end, -largest, largest) for end in domain)
        )
    least[targets == np.inf] = np.inf
    return {
        j: least[distinct[origin.position].searchsorted(limits[j]), origin.position]
        for j, origin in origins.items()
    }
