"""Reconstruction by an attacker who knows every training row but one."""

import operator
import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._utils._columns import Columns
from .._utils._levels import find_levels
from .._utils._params import RandomState, check_count, check_size, draw_seed
from .._utils._rows import Rows, dense, row_blocks, sample_rows
from ..projection._private import DPPCA
from ..projection._synthetic import SyntheticPCA
from ._reconstruction_result import ReconstructionResult, summarize
from ._release import Release, intercept
from ._scaler_means import published_means
from ._schema import Judge

_N_EXAMPLES = 500


@dataclass(eq=False, kw_only=True)
class InformedReconstructionAttack:
    """Recover one training row from a released PCA and all the other rows.

    This is the attacker that differential privacy guards against. With C the Gram
    matrix of the known rows, each released eigenpair satisfies
    ``lambda v - C v = (x . v) x``. One pair gives x up to its sign, which is settled
    by likeness to the known rows. Three eigenvectors do so without eigenvalues. A
    released mean gives x at once, and so does a ``StandardScaler`` that was fitted
    on the same rows, whatever PCA follows it. Steps after the PCA are not audited.

    Parameters
    ----------
    tolerance : float, default=0.5
        A guess S at a continuous value O is right if ``|O - S| <= tolerance * |S|``.
        Columns with few values need an exact guess.
    n_intercepted : int or None, default=None
        The attacker has only this many leading components.
    max_samples : int or None, default=100
        How many members `evaluate` attacks, each in turn as the missing row.
    random_state : int, RandomState or None, default=0
        Seeds the choice of those members.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skpca_robust import InformedReconstructionAttack, PCAProjector
    >>> X = load_iris().data
    >>> pca = PCAProjector(1).fit(X)
    >>> InformedReconstructionAttack().reconstruct(pca, X[1:]).round(6), X[0]
    (array([5.1, 3.5, 1.4, 0.2]), array([5.1, 3.5, 1.4, 0.2]))
    """

    tolerance: float = 0.5
    n_intercepted: int | None = None
    max_samples: int | None = 100
    random_state: RandomState = 0

    def __post_init__(self) -> None:
        check_size(self.tolerance, "tolerance", zero=True)
        check_count(self.n_intercepted, "n_intercepted", optional=True)
        check_count(self.max_samples, "max_samples", optional=True)

    def reconstruct(self, estimator: Any, known_rows: Any) -> np.ndarray:
        """Return the one training row that is missing from `known_rows`.

        Parameters
        ----------
        estimator : fitted PCA, or a pipeline or search that holds one
            The release. Scalers may precede the PCA.
        known_rows : {array-like, sparse matrix} of shape (n_samples - 1, n_features)
            All its training rows but one, in any order.

        Returns
        -------
        ndarray of shape (n_features,)
            The attacker's estimate.
        """
        release, rows = intercept(estimator, known_rows, self.n_intercepted)
        release.check_trained_on(None, rows.shape[0] + 1, "known_rows plus one")
        examples = sample_rows(rows.shape[0], _N_EXAMPLES, draw_seed(self.random_state))
        means = published_means(release, known_rows, rows.shape[0] + 1, rows.shape[1])
        return _solve(release, means, _Sums.of(release, rows), dense(rows[examples]))

    def evaluate(self, estimator: Any, members: Any) -> ReconstructionResult:
        """Leave out members one at a time, and recover each from the rest.

        The baseline is the best constant guess for each column. There is no control.

        Parameters
        ----------
        estimator : fitted PCA, or a pipeline or search that holds one
            The release. Scalers may precede the PCA.
        members : {array-like, sparse matrix} of shape (n_samples, n_features)
            All its training rows.

        Returns
        -------
        ReconstructionResult
            The accuracy, and the estimates of ``members[result.rows]``.

        Warns
        -----
        UserWarning
            If nothing is recovered from a PCA with no known defence. Slightly wrong
            `members`, or an approximate solver, can hide a leak from this attack.
        """
        release, rows = intercept(estimator, members, self.n_intercepted)
        n_rows, n_features = rows.shape
        release.check_trained_on(rows, n_rows, "members")
        if n_rows < 2:
            raise ValueError("members has one row, so none is left to know. Give more.")
        seed = draw_seed(self.random_state)
        targets = sample_rows(n_rows, self.max_samples, seed)
        chosen = sample_rows(n_rows, _N_EXAMPLES, seed + 1)
        truth, examples = dense(rows[targets]), dense(rows[chosen])
        sums = _Sums.of(release, rows)
        means = published_means(release, members, n_rows, n_features)
        estimates = np.array(
            [
                _solve(
                    release,
                    means,
                    sums.without(release, row),
                    examples[chosen != target],
                )
                for target, row in zip(targets, truth, strict=True)
            ]
        )
        columns = Columns.of(members, rows)
        levels = find_levels(rows, columns, "auto")
        judge = Judge(np.arange(n_features), levels, self.tolerance)
        slack = 0.01 * examples.std(axis=0) + 1e-6 * np.abs(examples).max()
        is_close = np.abs(estimates - truth) <= slack
        # A row that DPPCA clipped is exposed if what it was clipped to comes back.
        clipped = release.unscale(release.as_trained(truth))
        is_exact = (is_close | (np.abs(estimates - clipped) <= slack)).all(axis=1)
        # The attacker answers with the origin where the release says nothing.
        is_exact &= (np.abs(release.scaler(estimates)) > 1e-9).any(axis=1)
        is_exact_column = is_close.all(axis=0) & (np.ptp(truth, axis=0) > 2 * slack)
        result = summarize(
            # A relative tolerance alone would call 1e-12 a wrong guess at 0.
            judge.hits(judge.snap(estimates), truth) | is_close,
            judge.hits(judge.best_constant(examples), truth),
            None,
            n_exact=int(is_exact.sum()),
            exact_features=[columns.label(c) for c in np.flatnonzero(is_exact_column)],
            features=[columns.label(column) for column in judge.columns],
            X_reconstructed=estimates,
            rows=targets,
        )
        if not (result.leak_detected or isinstance(release.pca, DPPCA | SyntheticPCA)):
            warnings.warn(
                f"No row was recovered from {release.steps[-1]}. Unless it adds noise, "
                "that is a failed audit, not privacy. Check that members are exactly its "
                "training rows, unrounded. If its solver is approximate, audit a fit by "
                "an exact one, such as TruncatedSVD(algorithm='arpack').",
                UserWarning,
                stacklevel=2,
            )
        return result


class _Sums(NamedTuple):
    """All that the attacker needs of the known rows: their count, sums and V C."""

    n_rows: int
    raw_total: np.ndarray
    total: np.ndarray
    image: np.ndarray

    @classmethod
    def of(cls, release: Release, rows: Rows) -> "_Sums":
        raw_total, total = (
            np.zeros(rows.shape[1]),
            np.zeros(release.components.shape[1]),
        )
        image = np.zeros_like(release.components)
        for _, block in row_blocks(rows):
            scaled = release.as_trained(block)
            raw_total += block.sum(axis=0)
            total += scaled.sum(axis=0)
            image += (release.components @ scaled.T) @ scaled
        return cls(rows.shape[0], raw_total, total, image)

    def without(self, release: Release, row: np.ndarray) -> "_Sums":
        return _Sums(*map(operator.sub, self, _Sums.of(release, row[None])))


def _solve(
    release: Release, means: np.ndarray, known: _Sums, examples: np.ndarray
) -> np.ndarray:
    from_scalers = (known.n_rows + 1) * means - known.raw_total
    if not np.isnan(means).any():
        return from_scalers
    return np.where(np.isnan(means), _from_pca(release, known, examples), from_scalers)


def _from_pca(release: Release, known: _Sums, examples: np.ndarray) -> np.ndarray:
    if release.mean is not None:
        return release.unscale((known.n_rows + 1) * release.mean[None] - known.total)[0]

    components, eigenvalues = release.components, release.eigenvalues
    if eigenvalues is None:
        eigenvalues = _infer_eigenvalues(known.image @ components.T)
    # With a = V x, this is the outer product of a and x.
    outer = eigenvalues[:, None] * components - known.image
    squares, directions = np.linalg.eigh(outer @ components.T)
    if squares[-1] <= 1e-15 * eigenvalues[0]:
        return release.unscale(np.zeros_like(components[:1]))[0]
    row = directions[:, -1] @ outer / squares[-1] ** 0.5
    candidates = release.unscale(np.array([row, -row]))
    return max(candidates, key=lambda candidate: _likeness(candidate, examples))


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


def _likeness(row: np.ndarray, examples: np.ndarray) -> tuple[float, float]:
    """Rank first by how common the row's exact values are, then by nearness."""
    spread = examples.std(axis=0) + 1e-3 * examples.std() + 1e-300
    n_equal = (np.abs(examples - row) <= 1e-7 * spread).sum(axis=0)
    distance = np.abs((row - examples.mean(axis=0)) / spread).sum()
    return float(np.log1p(100 * n_equal).sum()), -float(distance)
