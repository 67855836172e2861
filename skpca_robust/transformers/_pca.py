"""Exact PCA from the Gram matrix."""

from typing import Any, Self

import numpy as np

from ..data._matrices import (
    Matrix,
    check_finite,
    check_rows,
    record_columns,
    row_blocks,
)
from ..data._saving import saved_by_name
from ._base import BasePCA
from ._moments import Moments, large_offset
from ._spectrum import (
    about_the_mean,
    check_gram_side,
    decompose,
    decompose_wide,
    prefers_dual,
)


@saved_by_name
class PCAProjector(BasePCA):
    """Project rows onto the leading eigenvectors of their Gram matrix X'X.

    Unlike :class:`sklearn.decomposition.PCA`, it does not subtract the mean
    unless asked, so the first component points roughly at the mean.
    ``center=True`` gives scikit-learn's answer. Sums are taken in float64, in
    blocks, so memory maps and sparse matrices are never copied whole. Up to 2,000
    columns, those in tiny units keep their digits beside those in huge ones.

    Parameters
    ----------
    n_components : int, float or None, default=None
        A count; or a ratio in (0, 1), for the fewest components that explain that
        share of the variance about the mean; or None, for ``min(n_samples, n_features)``.
    center : bool, default=False
        Whether to subtract the mean.
    reconstruct : bool, default=False
        Whether `transform` maps back to the input space (x P P'), so that a
        convolutional network can follow.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        Orthonormal rows, in float64. The largest entry of each is positive.
    n_components_ : int
        The number of components kept.
    mean_ : ndarray of shape (n_features,)
        What is subtracted: zeros unless ``center=True``.
    n_samples_ : int
        The number of training rows.
    explained_variance_ : ndarray of shape (n_components,)
        The eigenvalues, divided by ``n_samples_ - 1``. Unless ``center=True``, they are
        second moments about 0.
    explained_variance_ratio_ : ndarray of shape (n_components,)
        Each component's share of the variance about the mean. Unless ``center=True``,
        they need not be in order.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of str
        Their names, if all were strings.

    See Also
    --------
    DPPCA : The same projection, with differential privacy.
    RandomProjector : A baseline that ignores the data.
    sklearn.decomposition.PCA : Centred PCA, with approximate solvers and whitening.

    References
    ----------
    A. Al-Najjar and I. Megyeri, "PCA improves the adversarial robustness of neural
    networks", University of Szeged.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from skpca_robust import PCAProjector
    >>> X = load_digits().data / 16
    >>> PCAProjector(0.9).fit_transform(X).shape
    (1797, 21)
    """

    _sums: dict[str, Any] | None

    def __init__(
        self,
        n_components: int | float | None = None,
        *,
        center: bool = False,
        reconstruct: bool = False,
    ) -> None:
        self.n_components = n_components
        self.center = center
        self.reconstruct = reconstruct

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the components of `X`.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The training rows.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted projector.
        """
        rows = check_rows(X, finite=False)
        n_samples, n_features = rows.shape
        self._check_params(n_features, n_samples)
        check_gram_side(min(rows.shape), "Use fewer rows, or TruncatedSVD.")
        if prefers_dual(rows):
            check_finite(rows)
            self._keep(*decompose_wide(rows, self.n_components, self.center), n_samples)
            self._sums = None
        else:
            self._update(rows, None)
        self._is_streaming = False
        record_columns(self, X, rows)
        return self

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add rows, and give the answer of one `fit` on all rows so far.

        At most as many components are kept as rows have been seen. A projector
        saved after this call holds the whole d x d Gram matrix, so that it can go
        on; one saved after `fit` does not.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            More training rows.
        y : None
            Ignored.

        Returns
        -------
        self
            The updated projector.
        """
        is_first = not hasattr(self, "components_")
        rows = check_rows(X, None if is_first else self, finite=False)
        self._check_params(rows.shape[1])
        check_gram_side(rows.shape[1], "Use fit, which handles wide data.")
        if not is_first and self._sums is None:
            raise ValueError(
                "This projector has no Gram matrix to add to: it was saved after fit, "
                "or fitted on more columns than rows. Use partial_fit from the start."
            )
        self._update(rows, None if is_first else self._sums)
        self._is_streaming = True
        if is_first:
            record_columns(self, X, rows)
        return self

    def _update(self, rows: Matrix, earlier: dict[str, Any] | None) -> None:
        shift = large_offset(rows)
        blocks = (block for _, block in row_blocks(rows))
        sums = Moments.of(blocks, earlier["shift"] if earlier else shift)
        if not np.isfinite(sums.gram.diagonal()).all():
            check_finite(rows)
            raise ValueError("The squares of X overflow float64. Rescale X.")
        if earlier:
            sums += Moments(self.n_samples_, **earlier)
        scatter, mean = sums.scatter(self.center)
        limit = min(sums.n_rows, len(mean))
        spectrum = decompose(
            scatter, self.n_components, limit, is_exact=True, is_centred=self.center
        )
        if not self.center:
            upper = np.triu(sums.scatter(True)[0])
            V, squares = spectrum.components, upper.diagonal()
            variances = 2 * (V @ upper * V).sum(axis=1) - V**2 @ squares
            spectrum = about_the_mean(
                spectrum, variances, squares.sum(), self.n_components
            )
        self._keep(spectrum, mean, sums.n_rows)
        self._sums = {"gram": sums.gram, "total": sums.total, "shift": sums.shift}

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "_sums" in state and not self._is_streaming:
            # The Gram matrix would give away every component, not just those kept.
            state["_sums"] = None
        return state
