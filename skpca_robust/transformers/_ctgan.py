"""The ctgan package, behind the synthesizer interface."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ..data._columns import Columns
from ..data._extras import import_extra
from ..data._levels import find_levels
from ..data._matrices import check_rows, dense, record_columns
from ..data._params import RandomState, check_count, draw_seed
from ..data._saving import saved_by_name

# ctgan draws from NumPy's and torch's global generators, which it swaps for its own.
_generators_lock = threading.RLock()


@saved_by_name
class CTGANSynthesizer(BaseEstimator):
    """Synthesise table rows with CTGAN (Xu et al., 2019).

    It needs the ``ctgan`` extra, which is under the Business Source License.

    **A fitted or pickled synthesizer holds training values**: every value of each
    discrete column, and which rows have it; and the means and spreads of clusters in
    the other columns. Guard it as you would the data.

    Parameters
    ----------
    epochs : int, default=300
        The number of passes over the rows.
    batch_size : int, default=500
        The number of rows in a batch. It must be even.
    ctgan_params : dict or None, default=None
        Further arguments of ``ctgan.CTGAN``, such as ``{"enable_gpu": True}``.
        ``log_frequency`` is False unless set here: with True, ctgan's default, rare
        categories are drawn several times too often.
    random_state : int, RandomState or None, default=None
        Seeds training and sampling. Fits in threads take turns, so that they repeat,
        unless other code draws from NumPy's or torch's global generator meanwhile.
    verbose : int, default=0
        Whether to show a progress bar.

    Attributes
    ----------
    model_ : ctgan.CTGAN
        The trained model. It works on standardised continuous columns.
    n_features_in_ : int
        The number of columns seen in `fit`.

    See Also
    --------
    SyntheticPCA : PCA of a synthesizer's rows.
    ReconstructionAttack : An attacker who has a synthesizer.

    References
    ----------
    L. Xu, M. Skoularidou, A. Cuesta-Infante and K. Veeramachaneni, "Modeling tabular
    data using conditional GAN", NeurIPS, 2019.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skpca_robust import CTGANSynthesizer
    >>> synthesizer = CTGANSynthesizer(epochs=1, random_state=0).fit(load_iris().data)
    >>> synthesizer.sample(5).shape
    (5, 4)
    """

    # For a saved synthesizer whose model works in the data's own units.
    _offset: Any = 0.0
    _scale: Any = 1.0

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
            "log_frequency": False,
        }
        model = ctgan.CTGAN(**{**settings, **(self.ctgan_params or {})})
        model.set_random_state(draw_seed(self.random_state))
        # ctgan's mixtures have an absolute floor on variance, and work in float32.
        is_discrete = np.isin(np.arange(rows.shape[1]), list(discrete))
        offset = np.where(is_discrete, 0, rows.mean(axis=0))
        scale = np.where(is_discrete, 1, rows.std(axis=0))
        with _ctgan_settings():
            model.fit((rows - offset) / scale, sorted(discrete))
        self.model_, self._offset, self._scale = model, offset, scale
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
        with _ctgan_settings():
            rows = dense(self.model_.sample(int(n_samples)))
        return rows * self._scale + self._offset

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


@contextmanager
def _ctgan_settings() -> Iterator[None]:
    """Give ctgan the global generators, gradients and float32, and then undo that."""
    import torch  # Importing the transformers must not load it.

    with _generators_lock, torch.inference_mode(False), torch.enable_grad():
        dtype = torch.get_default_dtype()
        torch.set_default_dtype(torch.float32)
        try:
            yield
        finally:
            torch.set_default_dtype(dtype)
