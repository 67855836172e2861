"""Gram matrices in float64, and their leading eigenpairs."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.linalg.blas import dsyrk

from .._utils._rows import Rows, row_blocks

# A Gram matrix of this side takes 0.8 GB, and its decomposition thrice that.
MAX_GRAM_SIDE = 10_000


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


def decompose(gram: np.ndarray, n_components: Any, limit: int) -> Spectrum:
    """Decompose an upper triangle; keep a count, a ratio, or (None) `limit`."""
    side = len(gram)
    is_count = isinstance(n_components, Integral)
    count = min(int(n_components), limit) if is_count else limit
    few = {"subset_by_index": (side - count, side - 1)} if 8 * count < side else {}
    values, vectors = linalg.eigh(
        gram, lower=False, driver="evr" if few else "evd", **few
    )
    values, vectors = np.maximum(values[::-1][:count], 0), vectors.T[::-1]
    # Noise inflates the positive eigenvalues, but leaves the trace unbiased.
    total = max(np.trace(gram), values[0], np.finfo(float).tiny)
    explained = np.minimum(np.cumsum(values / total), 1)
    if n_components is not None and not is_count:
        count = min(int(np.searchsorted(explained, n_components)) + 1, limit)
    ratios = np.minimum(values / total, 1 - np.r_[0, explained[:-1]])
    return Spectrum(_fix_signs(vectors[:count]), values[:count], ratios[:count])


def decompose_wide(
    rows: Rows, n_components: Any, center: bool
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

    dual = decompose(gram_matrix(blocks(), n_samples), n_components, n_samples)
    directions = np.vstack([block @ dual.components.T for block in blocks()])
    # QR normalises, and completes the basis where the data has too low a rank.
    basis, _ = linalg.qr(directions, mode="economic", overwrite_a=True)
    return dual._replace(components=_fix_signs(basis.T)), mean


def _fix_signs(components: np.ndarray) -> np.ndarray:
    """Make the largest entry positive; the first of them, where rounding ties."""
    size = np.abs(components)
    lead = (size >= (1 - 1e-6) * size.max(axis=1, keepdims=True)).argmax(axis=1)
    signs = np.sign(components[np.arange(len(components)), lead])
    return np.multiply(components, signs[:, None], order="C")
