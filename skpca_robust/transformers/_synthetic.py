"""PCA of synthetic rows."""

from typing import Any, Self

from ..data._columns import Columns
from ..data._levels import find_levels
from ..data._matrices import check_finite, check_rows, record_columns
from ..data._params import RandomState
from ..data._saving import saved_by_name
from ._base import BasePCA
from ._draw import check_draw_size, check_synthesizer, synthesize
from ._pca import PCAProjector
from ._spectrum import check_gram_side

_MAX_ROWS = 50_000


@saved_by_name
class SyntheticPCA(BasePCA):
    """PCA computed on synthetic rows in place of the real ones.

    This has no formal guarantee: a synthesizer can pass on much of what it saw.
    Audit it, and use :class:`DPPCA` where a guarantee is needed.

    Parameters
    ----------
    n_components : int, float or None, default=None
        As in :class:`PCAProjector`.
    synthesizer : object or None, default=None
        Anything with ``fit(X)`` and ``sample(n)``; a copy is trained. None is a
        Gaussian copula. As many rows are drawn as `X` has, up to 50,000.
    center : bool, default=False
        Whether to subtract the mean of the synthetic rows.
    reconstruct : bool, default=False
        Whether `transform` maps back to the input space.
    random_state : int, RandomState or None, default=None
        Seeds the synthesizer, unless it has a seed of its own. With an integer, a
        search trains it once for each fold, not once for each candidate.

    Attributes
    ----------
    components_, n_components_, mean_ : ndarray or int
        As in :class:`PCAProjector`, for the synthetic rows.
    explained_variance_, explained_variance_ratio_ : ndarray
        Likewise.
    n_samples_ : int
        The number of real rows.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of str
        Their names, if all were strings.

    See Also
    --------
    DPPCA : A defence with a guarantee.
    CTGANSynthesizer : The synthesizer that Kwatra and Torra use.

    References
    ----------
    S. Kwatra and V. Torra, "Data reconstruction attack against principal component
    analysis", slides, SocialSec, 2023. This is one of their two defences.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skpca_robust import SyntheticPCA
    >>> SyntheticPCA(2, random_state=0).fit_transform(load_iris().data).shape
    (150, 2)
    """

    def __init__(
        self,
        n_components: int | float | None = None,
        *,
        synthesizer: Any = None,
        center: bool = False,
        reconstruct: bool = False,
        random_state: RandomState = None,
    ) -> None:
        self.n_components = n_components
        self.synthesizer = synthesizer
        self.center = center
        self.reconstruct = reconstruct
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Train the synthesizer on `X`, and find the components of its rows.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The real rows.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted projector, which keeps neither the synthesizer nor its rows.
        """
        check_synthesizer(self.synthesizer)
        rows = check_rows(X, finite=False)
        n_samples, n_features = rows.shape
        self._check_params(n_features, n_samples)
        n_drawn = min(n_samples, _MAX_ROWS)
        check_gram_side(min(n_drawn, n_features), "Use fewer rows or columns.")
        check_draw_size(n_drawn, n_features)
        check_finite(rows)
        synthetic = synthesize(
            self.synthesizer,
            rows,
            list(find_levels(rows, Columns.of(X, rows), "auto")),
            n_known=n_samples,
            n_drawn=n_drawn,
            random_state=self.random_state,
        )
        pca = PCAProjector(self.n_components, center=self.center).fit(synthetic)
        self.components_, self.n_components_ = pca.components_, pca.n_components_
        self.explained_variance_ = pca.explained_variance_
        self.explained_variance_ratio_ = pca.explained_variance_ratio_
        self.mean_, self.n_samples_ = pca.mean_, n_samples
        record_columns(self, X, rows)
        return self
