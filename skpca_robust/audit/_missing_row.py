"""Solve for the one row that a PCA has and the attacker lacks."""

from typing import NamedTuple

import numpy as np

from ..data._matrices import Matrix, row_blocks
from ._blockwise import batches
from ._release import Release


class KnownSums(NamedTuple):
    """All that the attacker needs of the known rows, as trained: their sum, and V C."""

    total: np.ndarray
    image: np.ndarray

    @classmethod
    def of(cls, release: Release, inputs: Matrix, weights: np.ndarray) -> "KnownSums":
        """Sum rows, each as many times as `weights` says."""
        total, image = np.zeros(inputs.shape[1]), np.zeros_like(release.components)
        for span, block in row_blocks(inputs):
            block = release.as_trained(block)
            total += weights[span] @ block
            if not _has_usable_mean(release):
                image += (release.components @ block.T * weights[span]) @ block
        return cls(total, image)

    def less_error(self, release: Release, members: "KnownSums") -> "KnownSums":
        """Return these sums as they would be if the release fitted `members` exactly."""
        eigenvalues = release.eigenvalues
        if eigenvalues is None:
            eigenvalues = (members.image * release.components).sum(axis=1)
        exact = eigenvalues[:, None] * release.components
        return KnownSums(self.total - members.total, self.image - members.image + exact)


class Solver:
    """Finds missing rows, as trained. `examples` are some of the rows, as trained."""

    def __init__(self, release: Release, examples: np.ndarray) -> None:
        self.release, self.examples = release, np.sort(examples, axis=0)
        components, noise = release.components, release.noise_scale
        count = release.n_samples or len(examples)
        sizes = count * components**2 @ np.square(examples).mean(axis=0)
        sizes += 0 if release.eigenvalues is None else release.eigenvalues
        # Each component is weighed by its error, so that a huge column drowns no other.
        self.errors = 1e-15 * sizes + noise
        self.units = np.where(self.errors > 0, self.errors, np.inf)[:, None] ** -0.5
        self.least_signal = 0 if noise else 1

    def missing_row(self, known: KnownSums) -> np.ndarray:
        """Return the row that the sums lack, or zeros if the release says nothing."""
        nothing = np.zeros((1, len(known.total)))
        return self.each_left_out(known, nothing, np.ones(1), np.zeros(1, bool))[0][0]

    def each_left_out(
        self,
        sums: KnownSums,
        rows: np.ndarray,
        weights: np.ndarray,
        is_example: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Take each of `rows` out of the sums, which hold it `weights` times, and solve.

        Return the solutions, and for which of them the release said anything.
        """
        counts, is_in = np.maximum(weights, 1)[:, None], weights[:, None] > 0
        from_mean = is_in * (counts * rows - sums.total) / counts
        if _has_usable_mean(self.release):
            return from_mean, weights > 0
        solved, scores = np.empty_like(rows), counts * rows @ self.release.components.T
        for span in batches(len(rows), sums.image.size):
            images = sums.image - scores[span, :, None] * rows[span, None]
            solved[span] = self._up_to_sign(images)
        solved *= is_in / counts**0.5

        # A row that is among the examples is left out of those for its own guess.
        own = np.where(is_example[:, None], rows, np.nan)
        others = self.examples.sum(axis=0) - np.nan_to_num(own)
        typical = others / (len(self.examples) - is_example[:, None])
        # Where an earlier step centred the rows, the others' mean lies opposite the row.
        expected = np.array(
            [from_mean] if self.release.is_centred else [from_mean, typical]
        )
        plus, minus = (self._likeness(s * solved, expected, own) for s in (1, -1))
        is_mirrored = np.where(
            plus[0] == minus[0], plus[1] < minus[1], plus[0] < minus[0]
        )
        solved[is_mirrored] *= -1
        return solved, np.count_nonzero(solved, axis=1) > 0

    def _up_to_sign(self, images: np.ndarray) -> np.ndarray:
        """Return a row for each V C in a stack, or zeros."""
        images, components = images * self.units, self.release.components * self.units
        eigenvalues = self.release.eigenvalues
        if eigenvalues is None:
            inferred = [_infer_eigenvalues(image @ components.T) for image in images]
            eigenvalues = np.array(inferred) * self.errors
        # With a = V x, this is the outer product of a and x.
        outer = eigenvalues[..., None] * components - images
        squares, directions = np.linalg.eigh(outer @ components.T)
        top = np.where(squares[:, -1:] > self.least_signal, squares[:, -1:], np.inf)
        return np.einsum("ik,ikj->ij", directions[:, :, -1], outer) / top**0.5

    def _likeness(
        self, guesses: np.ndarray, expected: np.ndarray, own: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return how common the guesses' exact values are, and how near any `expected`."""
        examples = self.examples
        # A guess's own size stands in for the spread of a column that is constant here.
        spread = examples.std(axis=0) + 1e-3 * np.abs(guesses) + np.finfo(float).tiny
        low, high = guesses - 1e-7 * spread, guesses + 1e-7 * spread
        n_equal = np.column_stack(
            [
                column.searchsorted(above, "right") - column.searchsorted(below)
                for column, below, above in zip(examples.T, low.T, high.T, strict=True)
            ]
        )
        n_equal -= (low <= own) & (own <= high)
        distances = np.abs((guesses - expected) / spread).sum(axis=2).min(axis=0)
        return np.log1p(100 * n_equal).sum(axis=1), -distances


def _has_usable_mean(release: Release) -> bool:
    """Whether the mean is that of the rows as trained: DPPCA may clip them after it."""
    return release.is_centred and release.clipping.ball is None


def _infer_eigenvalues(known: np.ndarray) -> np.ndarray:
    """Complete V C V' + a a', which is diagonal, from the entries off its diagonal."""
    if len(known) < 3:
        raise ValueError(
            "Without eigenvalues or a mean, this attack needs three components. Raise "
            "n_intercepted, or pass the PCA with its explained_variance_."
        )
    products = np.diag(known.diagonal()) - known
    # Least squares on a_i^2 (a_j a_k) = (a_i a_j)(a_i a_k), over all j and k but i.
    weights = (products**2).sum() - 2 * (products**2).sum(axis=1)
    cubes = ((products @ products) * products).sum(axis=1)
    return known.diagonal() + cubes / np.maximum(weights, np.finfo(float).tiny)
