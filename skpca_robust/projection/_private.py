"""Differentially private PCA."""

import warnings
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from sklearn.utils import check_random_state

from .._dp._accounting import SharedAccountant
from .._dp._domain import BoxDomain, domain_of
from .._dp._noise import Mechanism, gram_sensitivity
from .._utils._columns import Bounds, Columns, PlainSettings
from .._utils._extras import import_extra
from .._utils._params import RandomState, check_size
from .._utils._rows import (
    Rows,
    check_finite,
    check_rows,
    column_range,
    record_columns,
    row_blocks,
)
from ._base import BasePCA
from ._spectrum import check_gram_side, decompose, gram_matrix

MEAN_SHARE = 0.1


class DPPCA(BasePCA, SharedAccountant, PlainSettings):
    """PCA that adds noise to the Gram matrix before decomposing it.

    Every fitted attribute is (`epsilon`, `delta`)-differentially private, where
    neighbouring data sets differ by replacing one row and their size is public.
    The guarantee does not cover transformed rows, a classifier trained on them,
    a search's choice, or a `random_state` that others can read.

    Parameters
    ----------
    n_components : int, float or None, default=None
        As in :class:`PCAProjector`. A ratio is applied to the noised spectrum.
    epsilon : float, default=1.0
        The privacy budget of one `fit`.
    delta : float, default=1e-6
        Above 0, the analytic Gaussian mechanism is used. With 0, it is the
        Laplace mechanism, which needs far more noise.
    bounds : (low, high) or dict, default=(0, 1)
        The range that training rows are clipped to. Each side is a number, one
        number a column, or a mapping from column names. Never read it off the data.
    data_norm : float or None, default=None
        If given, training rows are scaled down to this Euclidean norm instead, and
        `bounds` is not used. A tight value means much less noise.
    center : bool, default=False
        Whether to subtract a noised mean, which takes a tenth of the budget.
    reconstruct : bool, default=False
        Whether `transform` maps back to the input space.
    sampler : {"numpy", "diffprivlib"}, default="numpy"
        Who draws the noise. diffprivlib's samplers are slower, and hardened
        against floating-point attacks. They need the ``diffprivlib`` extra.
    accountant : diffprivlib.BudgetAccountant or None, default=None
        Is charged for each `fit`, by this estimator and by its clones. A copy in
        another process, or from a pickle, refuses to fit.
    random_state : int, RandomState or None, default=None
        Seeds the noise, for tests. Leave it None for a real release: the noise
        then comes from fresh entropy, whatever NumPy's global seed.

    Attributes
    ----------
    components_, n_components_, mean_, n_samples_ : ndarray or int
        As in :class:`PCAProjector`.
    explained_variance_ : ndarray of shape (n_components,)
        The noised eigenvalues, at least 0, divided by ``n_samples_ - 1``.
    explained_variance_ratio_ : ndarray of shape (n_components,)
        Their shares of the noised trace, cut off where they add up to 1.
    noise_scale_ : float
        The scale of the noise on the diagonal of the Gram matrix: sigma for the
        Gaussian mechanism, and b for the Laplace one.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of str
        Their names, if all were strings.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from skpca_robust import DPPCA
    >>> pca = DPPCA(5, epsilon=1, delta=1e-5, data_norm=5).fit(load_digits().data / 16)
    >>> pca.components_.shape, round(pca.noise_scale_)
    ((5, 64), 132)
    """

    def __init__(
        self,
        n_components: int | float | None = None,
        *,
        epsilon: float = 1.0,
        delta: float = 1e-6,
        bounds: Bounds | None = (0, 1),
        data_norm: float | None = None,
        center: bool = False,
        reconstruct: bool = False,
        sampler: str = "numpy",
        accountant: Any = None,
        random_state: RandomState = None,
    ) -> None:
        self.n_components = n_components
        self.epsilon = epsilon
        self.delta = delta
        self.bounds = bounds
        self.data_norm = data_norm
        self.center = center
        self.reconstruct = reconstruct
        self.sampler = sampler
        self.accountant = accountant
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Spend the budget, and find noised components of `X`.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The training rows, with at most 10,000 columns.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted projector.
        """
        self._check_privacy_params()
        self._check_budget(self.epsilon, self.delta)
        rows = check_rows(X, finite=False)
        n_samples, n_features = rows.shape
        self._check_params(n_features, n_samples)
        check_gram_side(n_features, "Use fewer columns, or a RandomProjector first.")
        check_finite(rows)
        columns = Columns.of(X, rows)
        domain = domain_of(columns, self.bounds, self.data_norm)
        if isinstance(domain, BoxDomain):
            self._warn_of_clipping(rows, columns, domain)
        rng = self._generator()
        self._spend(self.epsilon, self.delta)

        def mechanism(share: float) -> Mechanism:
            epsilon, delta = share * self.epsilon, share * self.delta
            return Mechanism(
                epsilon, delta, self.sampler, rng, self.random_state is not None
            )

        def clipped() -> Iterator[np.ndarray]:
            return (domain.clip(block) for _, block in row_blocks(rows))

        mean, blocks, noise = np.zeros(n_features), clipped(), mechanism(1)
        if self.center:
            noise = mechanism(MEAN_SHARE)
            total = np.sum([block.sum(axis=0) for block in clipped()], axis=0)
            total = noise.perturb(total, noise.scale(domain.diameter(noise.order)))
            mean = domain.clip(total[None] / n_samples)[0]
            # The noised mean is public from here on, so it may set the radius.
            blocks, noise = (
                (block - mean for block in blocks),
                mechanism(1 - MEAN_SHARE),
            )
        scale = noise.scale(
            gram_sensitivity(n_features, domain.radius(mean), noise.order)
        )
        gram = noise.perturb_gram(gram_matrix(blocks, n_features), scale)
        self._keep(decompose(gram, self.n_components, min(rows.shape)), mean, n_samples)
        self.noise_scale_ = scale
        record_columns(self, X, rows)
        return self

    def _check_privacy_params(self) -> None:
        check_size(self.epsilon, "epsilon")
        check_size(self.delta, "delta", zero=True)
        if self.delta >= 1:
            raise ValueError(f"delta must be below 1, and below 1/n; got {self.delta}.")
        if self.data_norm is not None:
            check_size(self.data_norm, "data_norm")
        if self.sampler not in ("numpy", "diffprivlib"):
            raise ValueError(
                f"sampler must be 'numpy' or 'diffprivlib', got {self.sampler!r}."
            )
        if self.sampler == "diffprivlib":
            import_extra("diffprivlib")

    def _generator(self) -> np.random.Generator:
        if self.random_state is None:
            return np.random.default_rng()
        return np.random.default_rng(
            check_random_state(self.random_state).randint(2**31 - 1, size=4)
        )

    def _warn_of_clipping(self, rows: Rows, columns: Columns, box: BoxDomain) -> None:
        if breach := columns.breach(*column_range(rows), box.low, box.high):
            warnings.warn(
                f"Rows were clipped, which biases the components: {breach}. Rescale X "
                "(pixels: X / 255), or set bounds or data_norm in its units. This warning"
                " depends on the data, so do not publish it.",
                UserWarning,
                stacklevel=3,
            )
