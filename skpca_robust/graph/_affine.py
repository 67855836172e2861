"""Turn fitted steps into an affine map, verified against the steps themselves."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from ..convert._parse import Step
from ..data._frames import like
from ..data._matrices import BLOCK_SIZE, dense
from ..data._rounding import rounding_factor
from ._entry import Factor

Function = Callable[[np.ndarray], np.ndarray]

_N_CHECKED_ROWS = 32
_TOLERANCE = 1e-5
_DUST = 2.0**-103


@dataclass(frozen=True)
class Affine:
    """The map ``x @ factors[0] @ factors[1] ... + offset``.

    The factors stay apart because their product may be d x d.
    """

    factors: tuple[Factor, ...]
    offset: np.ndarray

    @classmethod
    def identity(cls, width: int) -> "Affine":
        """Return the map that changes nothing."""
        return cls((), np.zeros(width))

    @classmethod
    def layer(cls, weight: Factor, bias: Any = 0.0) -> "Affine":
        """Return ``x @ weight + bias``, in float64."""
        return cls((weight.astype(np.float64),), np.zeros(weight.shape[1]) + bias)

    def __call__(self, X: np.ndarray) -> np.ndarray:
        return chain(X, self.factors) + self.offset

    def then(self, other: "Affine") -> "Affine":
        """Return this map followed by `other`."""
        factors = compose(self.factors, other.factors)
        return Affine(factors, other(self.offset[None])[0])


def is_diagonal(factor: Factor) -> bool:
    """Whether this is a sparse matrix that scales each column alone."""
    if not sparse.issparse(factor) or factor.shape[0] != factor.shape[1]:
        return False
    return factor.count_nonzero() == np.count_nonzero(factor.diagonal())


def compose(first: Sequence[Factor], second: Sequence[Factor]) -> tuple[Factor, ...]:
    """Join two chains of factors, and multiply each sparse one into a neighbour."""
    factors: list[Factor] = []
    for factor in (*first, *second):
        if factors and (sparse.issparse(factor) or sparse.issparse(factors[-1])):
            factor = factors.pop() @ factor
        factors.append(factor)
    return tuple(factors)


def rounding(
    factors: Sequence[Factor],
    size: np.ndarray,
    error: np.ndarray,
    output: np.ndarray,
    dtype: Any,
) -> tuple[np.ndarray, np.ndarray]:
    """Bound the terms of an affine map, and the error in its output.

    `size` bounds the input, `error` its error, and `output` the result's magnitude.
    """
    for factor in map(abs, factors):
        n_terms = factor.shape[0]
        if sparse.issparse(factor):
            n_terms = np.diff(factor.tocsc().indptr).max(initial=0)
        # Weights whose products would be subnormal in float32 may be taken for 0.
        dust = _DUST * (np.dtype(dtype) == "f") * size.sum(axis=-1, keepdims=True)
        size = size @ factor
        # Besides the sum: centring, scaling, and weights stored in this precision.
        error = (
            error @ factor
            + dust
            + (rounding_factor(n_terms, dtype) + rounding_factor(3, dtype)) * size
        )
    error = (
        error + rounding_factor(1, dtype) * output + np.finfo(dtype).smallest_subnormal
    )
    return size + output, error


def chain(X: Any, factors: Sequence[Factor]) -> Any:
    """Multiply `X` by each factor in turn."""
    for factor in factors:
        X = X @ factor
    return X


def fold(factors: Sequence[Factor], n_rows: float = np.inf) -> list[Factor]:
    """Multiply out neighbours where that saves work over `n_rows` products."""

    def saving(left: Factor, right: Factor) -> float:
        (a, b), c = left.shape, right.shape[1]
        return a * b + b * c - a * c - a * b * c / n_rows

    factors = list(factors)
    while len(factors) > 1:
        savings = [saving(*pair) for pair in pairwise(factors)]
        best = savings.index(max(savings))
        if savings[best] <= 0:
            break
        factors[best : best + 2] = [factors[best] @ factors[best + 1]]
    return factors


def affine_of(step: Step, method: Callable[[Any], Any], sample: Any) -> Affine:
    """Return the affine map that equals `method`, near `sample` and far from it."""

    def function(X: np.ndarray) -> np.ndarray:
        return dense(method(like(sample, X.copy()))).reshape(len(X), -1)

    failure = None
    try:
        # A step that is not affine may warn or raise this far from its data.
        with np.errstate(all="ignore"):
            rows = probes(dense(sample))
            expected = function(rows)
            offset = function(np.zeros_like(rows[:1]))[0]
            size = np.abs(expected).max(axis=0)
            tolerance = _TOLERANCE * (np.ptp(expected, axis=0) + 0.05 * size)
            for factors in _guesses(step.estimator, function, rows, expected - offset):
                guess = Affine(tuple(f.astype(np.float64) for f in factors), offset)
                if (np.abs(guess(rows) - expected) <= tolerance).all():
                    return guess
    except (TypeError, ValueError) as error:
        failure = error
    raise ValueError(
        f"{step} is not affine, so a perturbation of the input cannot be followed "
        "through it. Use affine steps (PCA, random projections, scalers, "
        "feature selectors), and apply any other, such as an encoder inside "
        "this step, to the data beforehand."
    ) from failure


def probes(rows: np.ndarray) -> np.ndarray:
    """Add distant points, which expose a step that is affine on its data alone."""
    rows = np.resize(rows, (_N_CHECKED_ROWS, rows.shape[1]))
    size = np.abs(rows).max(axis=0)
    noise = np.random.default_rng(0).normal(size=rows.shape) * np.where(size, size, 1)
    return np.vstack([rows, rows + noise, rows - 10 * noise])


def _guesses(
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
