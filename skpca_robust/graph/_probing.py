"""Learn what an unlisted step seems to do, by running it. No proof rests on this file."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from operator import matmul
from typing import Any

import numpy as np
from scipy import sparse

from ..data._frames import like
from ..data._matrices import BLOCK_SIZE, dense
from ..data._rows import Rows
from ._affine import Affine, is_diagonal
from ._graph import Graph
from ._ops import Factor, Linear, Op, Opaque
from ._signal import FIXED, Signal

Function = Callable[[np.ndarray], np.ndarray]

_N_CHECKED_ROWS = 32
_TOLERANCE = 1e-5


def probe_step(op: Op, given: Rows) -> Linear | None:
    """Return the linear op that a transformer seems to be, if any."""
    assert op.source is not None
    if given.text():
        return None
    model, sample = (
        op.source.estimator,
        like(given.data, np.nan_to_num(given.numbers())),
    )
    if (affine := affine_of(model, model.transform, sample)) is None:
        return None
    keeps_apart = len(affine.factors) == 1 and is_diagonal(affine.factors[0])
    return Linear(affine.factors, is_diagonal=keeps_apart, source=op.source)


def with_gradient(graph: Graph, features: Rows) -> Graph | Opaque:
    """Return a graph whose classifier an attack can follow, or the op that it cannot."""
    for op in graph.opaque:
        if op.has_gradient:
            continue
        if not (found := op.is_unlisted and _probe_classifier(graph, features)):
            return op
        graph = replace(graph, classifier=[found, replace(op, has_gradient=True)])
    return graph


def _probe_classifier(graph: Graph, features: Rows) -> Linear | None:
    """Return the scores of a classifier that is not listed, if they seem linear."""
    model, labels = graph.last.estimator, graph.decision.labels
    if labels is None or features.text() or not np.isfinite(features.floats).all():
        return None
    for name in ("decision_function", "predict_joint_log_proba"):
        method = getattr(model, name, None)
        if (stem := method and affine_of(model, method, features.data)) is None:
            continue
        if len(stem.offset) == 1:
            stem = stem.then(Affine.layer(np.array([[0.0, 1.0]])))
        scores = stem(rows := probes(features.numbers()))
        if scores.shape[1] != len(labels):
            continue
        with suppress(ValueError):
            is_own = (
                np.reshape(model.predict(like(features.data, rows)), (-1, 1)) == labels
            )
            ranges = np.ptp(scores, axis=1)
            shortfall = scores.max(axis=1) - np.where(is_own, scores, -np.inf).max(
                axis=1
            )
            if (shortfall <= 1e-3 * ranges.clip(np.median(ranges))).all():
                return Linear(
                    (dense(reduce(matmul, stem.factors)),), offset=stem.offset
                )
    return None


def kept_columns(signal: Signal, output: Rows) -> np.ndarray:
    """Tag the raw columns that a step seems to keep, under their name or in their place."""
    given, tags = signal.table, np.full(output.width, FIXED)
    is_named = given.is_frame and output.is_frame
    places = {name: j for j, name in enumerate(output.columns.names)}
    is_raw = signal.tags["is_raw"].copy()
    if not is_named and (is_raw & (is_swapped := signal.tags["value"] < 0)).any():
        # By place alone, a column cannot be told from its twin.
        cells = [repr(given.column(i).tolist()) for i in range(given.width)]
        counts = Counter(cells)
        is_raw &= ~is_swapped | [counts[column] == 1 for column in cells]
    for i in np.flatnonzero(is_raw).tolist():
        j = places.get(given.columns.label(i), output.width) if is_named else i
        if j < output.width and (given.column(i) == output.column(j)).all():
            tags[j] = signal.tags[i]
    return tags


def affine_of(model: Any, method: Callable[[Any], Any], sample: Any) -> Affine | None:
    """Return the affine map that equals its `method`, near `sample` and far from it."""

    def function(X: np.ndarray) -> np.ndarray:
        return dense(method(like(sample, X.copy()))).reshape(len(X), -1)

    # A step that is not affine may warn or raise this far from its data.
    with np.errstate(all="ignore"), suppress(TypeError, ValueError):
        rows = probes(dense(sample))
        expected = function(rows)
        offset = function(np.zeros_like(rows[:1]))[0]
        size = np.abs(expected).max(axis=0)
        tolerance = _TOLERANCE * (np.ptp(expected, axis=0) + 0.05 * size)
        for factors in _candidates(model, function, rows, expected - offset):
            candidate = Affine(tuple(f.astype(np.float64) for f in factors), offset)
            if (np.abs(candidate(rows) - expected) <= tolerance).all():
                return candidate
    return None


def probes(rows: np.ndarray) -> np.ndarray:
    """Add distant points, which expose a step that is affine on its data alone."""
    rows = np.resize(rows, (_N_CHECKED_ROWS, rows.shape[1]))
    size = np.abs(rows).max(axis=0)
    noise = np.random.default_rng(0).normal(size=rows.shape) * np.where(size, size, 1)
    return np.vstack([rows, rows + noise, rows - 10 * noise])


def _candidates(
    estimator: Any, function: Function, probes: np.ndarray, image: np.ndarray
) -> Iterator[tuple[Factor, ...]]:
    """Yield linear parts that might take `probes` to `image`, cheapest first."""
    n_in, n_out = probes.shape[1], image.shape[1]

    def column_gains(unscaled: np.ndarray) -> Factor:
        power = np.maximum((unscaled**2).sum(axis=0), np.finfo(float).tiny)
        return sparse.diags_array((unscaled * image).sum(axis=0) / power).tocsr()

    if n_in == n_out:
        yield (column_gains(probes),)
    if hasattr(estimator, "get_support"):
        yield (sparse.eye_array(n_in, format="csc")[:, estimator.get_support()],)
    for attribute in ("components_", "coef_"):
        matrix: Any = getattr(estimator, attribute, None)
        if getattr(matrix, "ndim", 0) == 1:
            matrix = matrix[None]
        if getattr(matrix, "shape", ())[1:] != (n_in,):
            continue
        if getattr(estimator, "reconstruct", False):
            yield (matrix.T, matrix)
        elif matrix.shape[0] == n_out:
            yield (matrix.T,)
            yield (matrix.T @ column_gains(probes @ matrix.T),)  # whitening
    yield (_jacobian(function, np.abs(probes).max(axis=0), n_out),)


def _jacobian(function: Function, size: np.ndarray, n_out: int) -> Factor:
    """Measure the matrix one input at a time, and keep it sparse if it is."""
    n_in = len(size)
    step = max(1, BLOCK_SIZE // max(n_in, n_out))
    blocks = []
    for start in range(0, n_in, step):
        basis = np.eye(min(step, n_in - start), n_in, start) * size
        change = function(basis) - function(np.zeros_like(basis))
        blocks.append(sparse.csr_array(change / size[start : start + step, None]))
    matrix = sparse.vstack(blocks, format="csr")
    return matrix if matrix.nnz < 0.1 * n_in * n_out else matrix.toarray()
