"""What all projectors share: the transform, feature names and tags."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    OneToOneFeatureMixin,
    TransformerMixin,
)
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ..data._matrices import check_rows, float_dtype, row_blocks
from ..data._params import check_flag
from ._spectrum import Spectrum, is_ratio


class BaseProjector(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A transformer that multiplies rows by ``components_.T``."""

    components_: np.ndarray
    n_components_: int

    def transform(self, X: Any) -> np.ndarray:
        """Project rows.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples, n_features_out)
            float32 if `X` is, and float64 otherwise.
        """
        rows = check_rows(X, self)
        dtype = float_dtype(rows)
        components = self.components_.astype(dtype, copy=False)
        if dtype is np.float32:
            # Constant columns get dust, and subnormal products are many times slower.
            components = np.where(abs(components) < 2.0**-103, 0, components)
        result = np.empty((rows.shape[0], self._n_features_out), dtype)
        for span, block in row_blocks(rows, dtype):
            result[span] = self._project(block, components)
        return result

    def _project(self, block: np.ndarray, components: np.ndarray) -> np.ndarray:
        return block @ components.T

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class BasePCA(BaseProjector):
    """A projector onto orthonormal components, about an optional mean."""

    n_components: int | float | None
    center: bool
    reconstruct: bool

    def inverse_transform(self, X: Any) -> np.ndarray:
        """Map the output of :meth:`transform` back to the input space.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features_out)
            Transformed rows. With ``reconstruct=True`` they are in the input
            space already, and come back unchanged.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            The rows in their own units, less what the discarded components held.
        """
        check_is_fitted(self)
        rows = check_rows(X)
        if rows.shape[1] != self._n_features_out:
            raise ValueError(
                f"X has {rows.shape[1]} columns, but transform returns "
                f"{self._n_features_out}. Pass the output of transform."
            )
        result = np.empty((rows.shape[0], self.n_features_in_), float_dtype(rows))
        for span, block in row_blocks(rows, width=self.n_features_in_):
            result[span] = block if self.reconstruct else self._restore(block)
        return result

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name the output columns.

        Parameters
        ----------
        input_features : array-like of str, default=None
            The names seen in `fit`.

        Returns
        -------
        ndarray of str
            The input names with ``reconstruct=True``; otherwise the class name in
            lower case, numbered from 0.
        """
        if self.reconstruct:
            return OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        return super().get_feature_names_out(input_features)

    def _project(self, block: np.ndarray, components: np.ndarray) -> np.ndarray:
        if self.mean_.any():
            # Subtract in float64: a large mean would swamp float32 rows.
            block = (block - self.mean_).astype(block.dtype, copy=False)
        scores = block @ components.T
        return scores @ components + self.mean_ if self.reconstruct else scores

    def _restore(self, scores: np.ndarray) -> np.ndarray:
        return scores @ self.components_ + self.mean_

    @property
    def _n_features_out(self) -> int:
        return self.n_features_in_ if self.reconstruct else self.n_components_

    def _check_params(self, n_features: int, n_samples: int | None = None) -> None:
        check_flag(self.center, "center")
        check_flag(self.reconstruct, "reconstruct")
        wanted: Any = self.n_components
        if not (is_ratio(wanted) and 0 < wanted < 1):
            check_n_components(
                wanted, n_features, n_samples, "a ratio between 0 and 1, "
            )

    def _keep(self, spectrum: Spectrum, mean: np.ndarray, n_samples: int) -> None:
        self.components_ = spectrum.components
        self.n_components_ = len(spectrum.components)
        self.explained_variance_ = spectrum.eigenvalues / max(n_samples - 1, 1)
        self.explained_variance_ratio_ = spectrum.ratios
        self.mean_ = mean
        self.n_samples_ = n_samples


def check_n_components(
    wanted: Any, n_features: int, n_samples: int | None = None, also: str = ""
) -> None:
    """Require None, or a count that the data allows."""
    if wanted is None:
        return
    if isinstance(wanted, bool) or not isinstance(wanted, Integral) or int(wanted) < 1:
        raise ValueError(
            f"n_components must be a positive integer, {also}or None; got {wanted!r}."
        )
    limit = min(n_features, n_samples or n_features)
    if int(wanted) > limit:
        rows = f"n_samples={n_samples}, " if n_samples else ""
        raise ValueError(
            f"n_components={wanted} is more than the data allows ({rows}n_features="
            f"{n_features}). Use at most {limit}."
        )
