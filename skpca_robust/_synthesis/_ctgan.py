"""The ctgan package, behind the synthesizer interface."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from .._utils._columns import Columns
from .._utils._extras import import_extra
from .._utils._levels import find_levels
from .._utils._params import RandomState, check_count, draw_seed
from .._utils._rows import check_rows, dense, record_columns


class CTGANSynthesizer(BaseEstimator):
    """Synthesise table rows with CTGAN (Xu et al., 2019).

    It needs the ``ctgan`` extra, which is under the Business Source License.

    Parameters
    ----------
    epochs : int, default=300
        The number of passes over the rows.
    batch_size : int, default=500
        The number of rows in a batch. It must be even.
    ctgan_params : dict or None, default=None
        Further arguments of ``ctgan.CTGAN``, such as ``{"enable_gpu": True}``.
    random_state : int, RandomState or None, default=None
        Seeds training and sampling.
    verbose : int, default=0
        Whether to show a progress bar.

    Attributes
    ----------
    model_ : ctgan.CTGAN
        The trained model.
    n_features_in_ : int
        The number of columns seen in `fit`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skpca_robust import CTGANSynthesizer
    >>> synthesizer = CTGANSynthesizer(epochs=1, random_state=0).fit(load_iris().data)
    >>> synthesizer.sample(5).shape
    (5, 4)
    """

    def __init__(
        self,
        epochs: int = 300,
        *,
        batch_size: int = 500,
        ctgan_params: Mapping[str, Any] | None = None,
        random_state: RandomState = None,
        verbose: int = 0,
    ) -> None:
        self.epochs = epochs
        self.batch_size = batch_size
        self.ctgan_params = ctgan_params
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, *, discrete_columns: Any = "auto") -> Self:
        """Train the GAN.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The real rows.
        y : None
            Ignored.
        discrete_columns : "auto" or list of int or str, default="auto"
            The columns whose samples must be values seen in `X`. "auto" takes
            those with few values. Constant columns always count.

        Returns
        -------
        self
            The fitted synthesizer.
        """
        check_count(self.epochs, "epochs")
        check_count(self.batch_size, "batch_size", 2)
        if self.batch_size % 2:
            raise ValueError(f"CTGAN needs an even batch_size, got {self.batch_size}.")
        ctgan = import_extra("ctgan")
        rows = dense(check_rows(X))
        discrete = set(find_levels(rows, Columns.of(X, rows), discrete_columns))
        discrete.update(np.flatnonzero(np.ptp(rows, axis=0) == 0).tolist())
        settings = {
            "epochs": int(self.epochs),
            "batch_size": int(self.batch_size),
            # The discriminator judges rows in packs, which must divide a batch.
            "pac": max(size for size in range(1, 11) if self.batch_size % size == 0),
            "verbose": bool(self.verbose),
            "enable_gpu": False,
        }
        model = ctgan.CTGAN(**{**settings, **(self.ctgan_params or {})})
        model.set_random_state(draw_seed(self.random_state))
        model.fit(rows, sorted(discrete))
        self.model_ = model
        record_columns(self, X, rows)
        return self

    def sample(self, n_samples: int) -> np.ndarray:
        """Draw synthetic rows.

        Parameters
        ----------
        n_samples : int
            How many.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            The rows, as float64.
        """
        check_is_fitted(self)
        check_count(n_samples, "n_samples")
        return dense(self.model_.sample(int(n_samples)))
