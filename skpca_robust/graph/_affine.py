"""Affine maps as chains of factors, and bounds on their rounding."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from ..data._rounding import rounding_factor
from ._ops import Factor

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


def n_terms(factor: Factor) -> int:
    """Return the most products that an output adds up."""
    if sparse.issparse(factor):
        return int(np.diff(factor.tocsc().indptr).max(initial=0))
    return factor.shape[0]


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
        # Weights whose products would be subnormal in float32 may be taken for 0.
        dust = _DUST * (np.dtype(dtype) == "f") * size.sum(axis=-1, keepdims=True)
        size = size @ factor
        # Besides the sum: centring, scaling, and weights stored in this precision.
        error = (
            error @ factor
            + dust
            + (rounding_factor(n_terms(factor), dtype) + rounding_factor(3, dtype))
            * size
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
