"""Gram matrices in float64, and their leading eigenpairs."""

from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.linalg.blas import dsyrk
from scipy.linalg.lapack import dgejsv, dpstrf

from ..data._matrices import Matrix, column_range, row_blocks

# A Gram matrix of this side takes 0.8 GB, and its decomposition thrice that.
MAX_GRAM_SIDE = 10_000
# Where the squares of two columns differ by this factor, an ordinary solver leaves the
# smaller with six digits. Jacobi's method keeps them all, at many times the cost.
_GRADED_RATIO = 1e10
_MAX_JACOBI_SIDE = 2_000
_LOST = 1e-13


class Spectrum(NamedTuple):
    """Leading eigenpairs of a Gram matrix, with their shares of its trace."""

    components: np.ndarray
    eigenvalues: np.ndarray
    ratios: np.ndarray


def check_gram_side(side: int, fix: str) -> None:
    """Refuse a Gram matrix that would exhaust memory."""
    if side > MAX_GRAM_SIDE:
        raise ValueError(
            f"This needs a {side} x {side} matrix ({8e-9 * side**2:.1f} GB), and the "
            f"limit is {MAX_GRAM_SIDE} a side. {fix}"
        )


def gram_matrix(blocks: Iterable[np.ndarray], side: int) -> np.ndarray:
    """Return the upper triangle of the sum of ``block.T @ block``."""
    gram = np.zeros((side, side), order="F")
    for block in blocks:
        gram = dsyrk(1.0, block.T, beta=1.0, c=gram, overwrite_c=True)
    return gram


def decompose(
    gram: np.ndarray,
    n_components: Any,
    limit: int,
    *,
    is_exact: bool = False,
    is_centred: bool = True,
) -> Spectrum:
    """Decompose an upper triangle; keep a count, a ratio, or (None) `limit`.

    `is_exact` says that no noise was added, so that no eigenvalue is negative. Unless it
    `is_centred`, a ratio is left to `about_the_mean`.
    """
    side = len(gram)
    is_count = isinstance(n_components, Integral)
    count = min(int(n_components), limit) if is_count else limit
    if is_exact and _needs_jacobi(gram.diagonal()):
        values, vectors = _jacobi_eigenpairs(gram)
    else:
        few = {"subset_by_index": (side - count, side - 1)} if 8 * count < side else {}
        values, vectors = linalg.eigh(
            gram, lower=False, driver="evr" if few else "evd", **few
        )
        values, vectors = values[::-1], vectors.T[::-1]
        if is_exact:
            _check_digits(gram.diagonal(), values[:count], n_components)
    values = np.maximum(values[:count], 0)
    # Noise inflates the positive eigenvalues, but leaves the trace unbiased.
    total = max(np.trace(gram), values[0], np.finfo(float).tiny)
    explained = np.minimum(np.cumsum(values / total), 1)
    if is_ratio(n_components) and is_centred:
        count = min(int(np.searchsorted(explained, n_components)) + 1, limit)
    ratios = np.minimum(values / total, 1 - np.r_[0, explained[:-1]])
    return Spectrum(_fix_signs(vectors[:count]), values[:count], ratios[:count])


def about_the_mean(
    spectrum: Spectrum, variances: np.ndarray, total: float, n_components: Any
) -> Spectrum:
    """Give uncentred components their shares of the variance, and cut them at a ratio."""
    ratios = variances.clip(0) / max(total, variances.sum(), np.finfo(float).tiny)
    count = len(ratios)
    if is_ratio(n_components) and ratios.any():
        count = int(np.searchsorted(np.cumsum(ratios), n_components)) + 1
    elif is_ratio(n_components):
        count = 1
    components, eigenvalues = (part[:count].copy() for part in spectrum[:2])
    return Spectrum(components, eigenvalues, ratios[:count])


def is_ratio(n_components: Any) -> bool:
    """Whether it asks for a share of the variance."""
    return isinstance(n_components, Real) and not isinstance(n_components, Integral)


def prefers_dual(rows: Matrix) -> bool:
    """Whether to use the n x n Gram matrix, where large columns swamp small ones."""
    if rows.shape[0] >= rows.shape[1]:
        return False
    least, most = column_range(rows)
    with np.errstate(invalid="ignore", over="ignore"):
        return not _needs_jacobi(
            np.array([np.maximum(-least, most), most - least]) ** 2
        )


def decompose_wide(
    rows: Matrix, n_components: Any, center: bool
) -> tuple[Spectrum, np.ndarray]:
    """Decompose through the n x n Gram matrix, and return the mean too."""
    n_samples, n_features = rows.shape
    columns = rows.T.tocsr() if sparse.issparse(rows) else rows.T
    mean = np.zeros(n_features)

    def blocks() -> Iterable[np.ndarray]:
        for span, block in row_blocks(columns):
            if center:
                mean[span] = block.mean(axis=1)
            yield block - mean[span, None]

    gram = gram_matrix(blocks(), n_samples)
    dual = decompose(gram, n_components, n_samples, is_centred=center)
    least, most = column_range(rows)
    _check_digits(np.maximum(-least, most) ** 2, dual.eigenvalues, n_components)
    directions = np.vstack([block @ dual.components.T for block in blocks()])
    # QR normalises, and completes the basis where the data has too low a rank.
    basis, _ = linalg.qr(directions, mode="economic", overwrite_a=True)
    spectrum = dual._replace(components=_fix_signs(basis.T))
    if center:
        return spectrum, mean
    scores, total = np.zeros((len(spectrum.components), n_samples)), 0.0
    for span, block in row_blocks(columns):
        block = block - block.mean(axis=1, keepdims=True)
        scores += spectrum.components[:, span] @ block
        total += np.square(block).sum()
    variances = np.square(scores).sum(axis=1)
    return about_the_mean(spectrum, variances, total, n_components), mean


def _needs_jacobi(squares: np.ndarray) -> bool:
    """Whether columns with these squared sizes are too far apart for `eigh`."""
    return _is_graded(squares) and squares.shape[-1] <= _MAX_JACOBI_SIDE


def _is_graded(squares: np.ndarray) -> bool:
    least = squares.min(where=squares > 0, initial=np.inf)
    return bool(squares.max() / _GRADED_RATIO > least)


def _check_digits(squares: np.ndarray, kept: np.ndarray, n_components: Any) -> None:
    """Refuse components that are all rounding, because some columns swamp the others."""
    is_lost = kept[-1] < _LOST * kept[0] and not is_ratio(n_components)
    if is_lost and _is_graded(squares):
        raise ValueError(
            f"With over {_MAX_JACOBI_SIDE:,} columns, those that are 100,000 times smaller "
            "than others lose their digits, and so would the last components. Scale the "
            "columns first, or keep fewer components."
        )


def _jacobi_eigenpairs(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return all eigenpairs, descending, each accurate relative to its own size.

    This is the method of Demmel and Veselic (1992): the singular values of a pivoted
    Cholesky factor, by one-sided Jacobi rotations.
    """
    size = np.sqrt(np.maximum(gram.diagonal(), 0))
    inverse = np.divide(1, size, out=np.zeros_like(size), where=size > 0)
    upper, pivots, rank, _ = dpstrf(gram * inverse * inverse[:, None])
    factor = np.triu(upper[:rank]).T[np.argsort(pivots)] * size[:, None]
    # Rows and columns may both be graded; all left vectors, and no right ones.
    roots, vectors, _, work, _, info = dgejsv(factor, joba=2, jobu=1, jobv=3, jobp=0)
    if info:
        raise linalg.LinAlgError("The eigenvalues did not converge. Rescale X.")
    values = np.pad(roots * work[0] / work[1], (0, len(gram) - rank)) ** 2
    # An entry that rounding leaves at 1e-16 still matters if its column holds 1e12.
    # So take out of each vector, to first order, what it has of much larger ones.
    spacings, whole = values[:, None] - values, np.triu(gram) + np.triu(gram, 1).T
    for _ in range(3):
        coupling = vectors.T @ whole @ vectors
        is_slight = np.abs(coupling) < 1e-12 * spacings
        angles = np.divide(
            coupling, spacings, out=np.zeros_like(spacings), where=is_slight
        )
        vectors -= vectors @ angles
    return values, vectors.T


def _fix_signs(components: np.ndarray) -> np.ndarray:
    """Make the largest entry positive; the first of them, where rounding ties."""
    size = np.abs(components)
    lead = (size >= (1 - 1e-6) * size.max(axis=1, keepdims=True)).argmax(axis=1)
    signs = np.sign(components[np.arange(len(components)), lead])
    return np.multiply(components, signs[:, None], order="C")
