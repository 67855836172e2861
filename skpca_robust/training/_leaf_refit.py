"""Refit all the boosters' leaves together, on the proved loss.

A round cannot take back what an earlier one added, and a booster of several sees only its
own class. A tree whose leaves keep their order keeps its constraints, so the variables are
the steps between a tree's sorted values, and none may be negative.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, minimize
from scipy.special import log_softmax
from sklearn.utils import gen_batches

from ..data._matrices import BLOCK_SIZE
from ..data._rows import Rows
from ..graph._constraints import allowance
from ..graph._trees import Trees

# It holds each step near the booster's own, against a loss that is summed over rows.
_PENALTY = 15.0
_MOST_STEPS = 150
# Past so many leaves in all, a sample of the rows is used.
_MOST_REACHED = 2**28


class Levels(NamedTuple):
    """A booster's distinct leaf `values`, sorted within each tree, which add to its `base`.

    `is_first` marks each tree's least. `of_nodes` has the position of each leaf's value,
    and `of_rows` that of each row's in each tree.
    """

    values: np.ndarray
    is_first: np.ndarray
    base: float
    of_nodes: np.ndarray
    of_rows: np.ndarray

    @classmethod
    def of(
        cls, booster: Trees, table: np.ndarray, order: np.ndarray, n_boosters: int
    ) -> Self:
        """Follow as many rows as fit, in this `order`."""
        nodes, n_trees = booster.nodes, len(booster.roots)
        leaves = np.flatnonzero(nodes.left < 0)
        trees = np.searchsorted(booster.roots, leaves, "right")
        leaves = leaves[np.lexsort((nodes.values[leaves, 1], trees))]
        values, is_first = nodes.values[leaves, 1], np.diff(trees, prepend=0) > 0
        # Leaves that a constraint has tied may differ by rounding, either way.
        is_new = is_first | (np.diff(values, prepend=0) > allowance(booster))
        of_nodes = np.zeros(len(nodes.left), np.int32)
        of_nodes[leaves] = is_new.cumsum() - 1
        rows = order[: _MOST_REACHED // (n_trees * n_boosters)]
        of_rows = [
            of_nodes[booster.leaves(booster.encode(Rows(table[rows[span]])))]
            for span in gen_batches(len(rows), max(1, BLOCK_SIZE // 8 // n_trees))
        ]
        values, base = (booster.scale * v for v in (values, np.ravel(booster.base)[-1]))
        return cls(values[is_new], is_first[is_new], base, of_nodes, np.vstack(of_rows))


def refit_leaves(
    boosters: Sequence[Levels], labels: np.ndarray, weights: np.ndarray
) -> list[np.ndarray]:
    """Return each booster's new values, by node. The rows are in the order of `Levels`."""
    n_rows = min(len(levels.of_rows) for levels in boosters)
    ones = np.ones(n_rows * max(levels.of_rows.shape[1] for levels in boosters))
    reached = [_indicators(levels, n_rows, ones) for levels in boosters]
    # A lone booster's score is that of the second class, beside a 0.
    n_zeros = int(len(boosters) == 1)
    is_own = labels[:n_rows] == np.arange(n_zeros + len(boosters))[:, None]
    values, is_first, bases = (
        np.hstack(part) for part in list(zip(*boosters, strict=True))[:3]
    )
    ends = np.cumsum([len(levels.values) for levels in boosters])[:-1]
    # A line for each tree, so that a cumulative sum stays within it.
    tree = is_first.cumsum() - 1
    at = tree, np.arange(len(tree)) - np.flatnonzero(is_first)[tree]

    def summed(terms: np.ndarray, way: int) -> np.ndarray:
        lines = np.zeros((tree[-1] + 1, at[1].max() + 1))
        lines[at] = terms
        return lines[:, ::way].cumsum(axis=1)[:, ::way][at]

    start = np.where(is_first, values, np.diff(values, prepend=0))

    def loss(steps: np.ndarray) -> tuple[float, np.ndarray]:
        own = zip(reached, np.split(summed(steps, 1), ends), strict=True)
        scores = np.zeros(is_own.shape)
        scores[n_zeros:] = np.array([rows @ new for rows, new in own]) + bases[:, None]
        logs = log_softmax(scores, axis=0)
        errors = ((np.exp(logs) - is_own) * weights[:n_rows])[n_zeros:]
        slopes = np.hstack([e @ rows for e, rows in zip(errors, reached, strict=True)])
        moves = steps - start
        total = _PENALTY / 2 * moves @ moves - (logs * is_own).sum(0) @ weights[:n_rows]
        return total, summed(slopes, -1) + _PENALTY * moves

    bounds, options = Bounds(np.where(is_first, -np.inf, 0)), {"maxiter": _MOST_STEPS}
    steps = minimize(loss, start, jac=True, bounds=bounds, options=options).x
    found = zip(np.split(summed(steps, 1), ends), boosters, strict=True)
    return [new[levels.of_nodes] for new, levels in found]


def _indicators(levels: Levels, n_rows: int, ones: np.ndarray) -> sparse.csr_array:
    places = levels.of_rows[:n_rows]
    starts = np.arange(0, places.size + 1, places.shape[1], dtype=np.int32)
    entries = ones[: places.size], places.ravel(), starts
    return sparse.csr_array(entries, (n_rows, len(levels.values)))
