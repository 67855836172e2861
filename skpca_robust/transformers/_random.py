"""Frozen Gaussian random projection."""

from typing import Any, Self

from sklearn.utils import check_random_state

from ..data._matrices import check_rows, record_columns
from ..data._params import RandomState
from ..data._saving import saved_by_name
from ._base import BaseProjector, check_n_components
from ._spectrum import check_gram_side


@saved_by_name
class RandomProjector(BaseProjector):
    """Project rows with a frozen matrix of entries drawn from N(0, 1/m).

    Parameters
    ----------
    n_components : int or None, default=None
        The number of outputs, m. None means as many as there are inputs.
    random_state : int, RandomState or None, default=None
        Seeds the matrix.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The random matrix.
    n_components_ : int
        The number of outputs.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of str
        Their names, if all were strings.

    See Also
    --------
    PCAProjector : Projects onto the directions that hold most of the data.
    sklearn.random_projection.GaussianRandomProjection : The same distribution.

    References
    ----------
    A. Al-Najjar and I. Megyeri, "PCA improves the adversarial robustness of neural
    networks", University of Szeged. This is one of their baselines.

    Examples
    --------
    >>> import numpy as np
    >>> from skpca_robust import RandomProjector
    >>> RandomProjector(3, random_state=0).fit_transform(np.ones((5, 20))).shape
    (5, 3)
    """

    def __init__(
        self, n_components: int | None = None, *, random_state: RandomState = None
    ) -> None:
        self.n_components = n_components
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Draw the matrix.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Only its columns matter.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted projector.
        """
        rows = check_rows(X)
        n_features = rows.shape[1]
        check_n_components(self.n_components, n_features)
        count = int(self.n_components or n_features)
        check_gram_side(count, "Set a smaller n_components.")
        rng = check_random_state(self.random_state)
        self.components_ = rng.normal(scale=count**-0.5, size=(count, n_features))
        self.n_components_ = count
        record_columns(self, X, rows)
        return self
