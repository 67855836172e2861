"""What fitted steps publish of their training rows, for the audits to attack."""

from typing import Any, Literal, NamedTuple

import numpy as np
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

from ..data._matrices import dense
from ..transformers._pca import PCAProjector


class PublishedPCA(NamedTuple):
    """A PCA's fitted values, whichever library it is from; None for one that it lacks.

    `eigenvalues` are those of the Gram matrix, and `mean` is what it centres on. `exact`
    names the one of them that is known to be the training rows' own.
    """

    components: np.ndarray
    eigenvalues: np.ndarray | None
    mean: np.ndarray | None
    n_samples: int | None
    exact: Literal["eigenvalues", "mean"] | None


def is_pca(model: Any) -> bool:
    """Whether it has orthonormal components. The audits take any library's PCA."""
    components = getattr(model, "components_", None)
    if not isinstance(components, np.ndarray):
        return False
    leading = components[:8]
    return np.allclose(leading @ leading.T, np.eye(len(leading)), atol=1e-4)


def published_pca(pca: Any) -> PublishedPCA:
    """Return what a model that `is_pca` holds. The components keep their dtype."""
    n_samples = getattr(pca, "n_samples_", getattr(pca, "n_samples_seen_", None))
    eigenvalues = None
    if hasattr(pca, "singular_values_"):
        eigenvalues = dense(pca.singular_values_) ** 2
    elif hasattr(pca, "explained_variance_") and n_samples is not None:
        eigenvalues = dense(pca.explained_variance_) * max(n_samples - 1, 1)
    centres = getattr(pca, "center", True) or getattr(pca, "standardize", False)
    return PublishedPCA(
        pca.components_,
        eigenvalues,
        dense(pca.mean_) if centres and hasattr(pca, "mean_") else None,
        None if n_samples is None else int(n_samples),
        _exact_part(pca),
    )


def published_mean(model: Any, n_samples: int) -> np.ndarray | None:
    """Return the exact mean that a scaler holds, if it is of so many whole rows."""
    mean = getattr(model, "mean_", None) if isinstance(model, StandardScaler) else None
    is_whole = mean is not None and np.all(model.n_samples_seen_ == n_samples)
    return mean if is_whole else None


def picked_rows(sampler: Any) -> np.ndarray:
    """Return the positions of the rows that a sampler which `picks_rows` passed on."""
    return sampler.sample_indices_


def _exact_part(pca: Any) -> Literal["eigenvalues", "mean"] | None:
    if isinstance(pca, PCAProjector):
        return "eigenvalues"
    # Some of its solvers only approximate the eigenvalues.
    return "mean" if isinstance(pca, PCA) else None
