"""Shadow PCAs, and how well a PCA fits each candidate row."""

from collections.abc import Iterator, Sequence
from functools import lru_cache, reduce
from operator import add
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..data._matrices import Matrix
from ..data._people import People
from ..mechanisms._noise import Mechanism
from ..mechanisms._samplers import Sampler
from ..mechanisms._step import has_taken_groups
from ..transformers._dppca import DPPCA
from ..transformers._moments import Moments
from ..transformers._pca import PCAProjector
from ..transformers._spectrum import check_gram_side, decompose
from ._blockwise import ColumnStats, blocks_at
from ._release import Release

N_FOLDS = 8
# The most values that the folds' Gram matrices, or the shadows, may hold at once.
MAX_HELD = 2**24
# An eigenvalue or an error below this share of its columns' squares is rounding.
_ROUNDING = 1e-9


class Subspace(NamedTuple):
    """A PCA of rows as trained: about `offset`, with `variances` along `components`."""

    components: np.ndarray
    variances: np.ndarray
    offset: np.ndarray


class Candidates:
    """The members and then the others, read a block at a time and never copied."""

    def __init__(
        self, release: Release, parts: Sequence[Matrix], people: People
    ) -> None:
        self.release, self.parts, self.people = release, parts, people
        self.count, self.width = sum(p.shape[0] for p in parts), parts[0].shape[1]
        stats = ColumnStats.of(self.blocks())
        self._squares = stats.mean**2 + stats.std**2
        least = stats.std.min(where=stats.std > 0, initial=np.inf)
        self._floor = _ROUNDING * least**2 if stats.std.any() else 1.0
        precision = np.result_type(release.dtype, np.float32)
        self._cancelled = 10 * np.finfo(precision).eps ** 0.5
        self.released = self._subspace(release.components, release.eigenvalues, 0)

    def blocks(self, mask: np.ndarray | None = None) -> Iterator[np.ndarray]:
        """Yield the rows in `mask`, or all, as they would go into the Gram matrix."""
        for part, positions in self._select(mask):
            yield from map(self.release.as_trained, blocks_at(part, positions))

    def shadows(
        self, folds: np.ndarray, n_folds_in: int, rng: np.random.Generator
    ) -> Iterator[tuple[np.ndarray, Subspace]]:
        """Yield which folds each shadow has, and the shadow. Each fold is in as many."""

        @lru_cache(MAX_HELD // self.width**2)
        def moments(fold: int) -> Moments:
            return Moments.of(self._summed(folds == fold), np.zeros(self.width))

        for turn in range(N_FOLDS):
            has_fold = (np.arange(N_FOLDS) + turn) % N_FOLDS < n_folds_in
            is_in, seed = has_fold[folds], int(rng.integers(2**31))
            if is_in.sum() < self.width and not isinstance(self.release.pca, DPPCA):
                yield has_fold, self._fit_wide(is_in)
            else:
                check_gram_side(self.width, "Use fewer rows, or calibrate=False.")
                sums = reduce(add, map(moments, np.flatnonzero(has_fold)))
                yield has_fold, self._fit(sums, seed)

    def distances(self, pca: Subspace, block: np.ndarray) -> np.ndarray:
        """Return each row's reconstruction error, and its Mahalanobis distance.

        The second keeps the attack alive where no component is discarded.
        """
        block = block - pca.offset if pca.offset.any() else block
        scores = block @ pca.components.T
        squares, error = scores**2, np.zeros(len(block))
        if len(pca.components) < self.width:
            lengths = np.einsum("ij,ij->i", block, block)
            error = lengths - squares.sum(axis=1)
            is_lost = error < self._cancelled * lengths
            error[is_lost] = _small_errors(
                block[is_lost], scores[is_lost], pca.components
            )
        error = np.maximum(error, self._floor)
        return np.array(
            [error, squares @ (1 / pca.variances) + error / pca.variances[-1]]
        )

    def _summed(self, mask: np.ndarray) -> Iterator[np.ndarray]:
        """Yield those rows, weighed as the PCA weighs a person's."""
        people = (
            self.people if has_taken_groups(self.release.pca) else People(self.count)
        )
        positions = np.flatnonzero(mask)
        for block in self.blocks(mask):
            own, positions = np.split(positions, [len(block)])
            yield people.weighted(block, own, 0.5)

    def _select(self, mask: np.ndarray | None) -> Iterator[tuple[Matrix, np.ndarray]]:
        mask = np.ones(self.count, dtype=bool) if mask is None else mask
        pieces = np.split(mask, [self.parts[0].shape[0]])
        return zip(self.parts, map(np.flatnonzero, pieces), strict=True)

    def _fit(self, sums: Moments, seed: int) -> Subspace:
        """Imitate the release on other rows, noise and all.

        DPPCA's mean, scales and radius are published, so its shadows share them.
        """
        pca, is_exact = self.release.pca, not isinstance(self.release.pca, DPPCA)
        gram, offset = sums.scatter(self.release.is_centred and is_exact)
        if not is_exact:
            order, sampler = 2 if pca.delta else 1, Sampler.of("numpy", seed)
            gram = Mechanism(pca.noise_scale_, order, sampler).perturb_gram(gram, 1)
        count = len(self.release.components)
        spectrum = decompose(gram, count, count, is_exact=is_exact)
        return self._subspace(spectrum.components, spectrum.eigenvalues, offset)

    def _fit_wide(self, is_in: np.ndarray) -> Subspace:
        parts = [part[positions] for part, positions in self._select(is_in)]
        if any(map(sparse.issparse, parts)):
            rows = sparse.vstack(
                [sparse.csr_array(part) for part in parts], format="csr"
            )
        else:
            rows = np.vstack(parts)
        count = min(len(self.release.components), rows.shape[0])
        pca = PCAProjector(count, center=self.release.is_centred).fit(rows)
        eigenvalues = pca.explained_variance_ * max(rows.shape[0] - 1, 1)
        offset = pca.mean_ - self.release.clipping.mean
        return self._subspace(pca.components_, eigenvalues, offset)

    def _subspace(
        self, components: np.ndarray, eigenvalues: np.ndarray | None, offset: object
    ) -> Subspace:
        variances = np.ones(len(components))
        if eigenvalues is not None and self.release.eigenvalues is not None:
            floor = _ROUNDING * components**2 @ self._squares + self._floor
            # Noise moves eigenvalues by about this much, so none is known to be less.
            noise = self.release.noise_scale * self.width**0.5
            variances = np.maximum(eigenvalues, self.count * floor + noise)
        return Subspace(components, variances, np.asarray(offset))


def _small_errors(
    rows: np.ndarray, scores: np.ndarray, basis: np.ndarray
) -> np.ndarray:
    """Return errors that are lost in the rows' lengths, as beside a huge column."""
    residual = rows - scores @ basis
    # A second projection removes what rounding left along the components.
    residual -= residual @ basis.T @ basis
    # So that rounding does not pass for a signal when all is explained.
    is_rounding = np.abs(residual) <= 1e-6 * (
        np.abs(rows) + np.abs(scores) @ np.abs(basis)
    )
    return np.square(residual).sum(axis=1, where=~is_rounding)
