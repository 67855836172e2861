"""What an attacker learns from a published PCA."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.utils.validation import check_is_fitted

from .._dp._domain import Domain, domain_of
from .._steps._affine import Affine, affine_of_steps
from .._steps._flatten import Step, flatten
from .._utils._columns import Columns
from .._utils._rows import Rows, check_rows, dense, like, row_blocks
from ..projection._pca import PCAProjector
from ..projection._private import DPPCA


@dataclass(frozen=True)
class Release:
    """The intercepted components, and all else that the fitted steps publish.

    `eigenvalues` are those of the Gram matrix. They, `mean` and `n_samples` are
    None where the estimator does not hold them. `domain` is what DPPCA clips to.
    """

    steps: list[Step]
    scaler: Affine
    components: np.ndarray
    eigenvalues: np.ndarray | None
    mean: np.ndarray | None
    n_samples: int | None
    domain: Domain | None

    @property
    def pca(self) -> Any:
        """The fitted PCA itself."""
        return self.steps[-1].estimator

    def check_rows(self, X: Any) -> Rows:
        """Validate more rows, which must have the training columns."""
        return check_rows(X, self.steps[0].estimator)

    def as_trained(self, raw: np.ndarray) -> np.ndarray:
        """Return rows as they went into the Gram matrix, but for centring."""
        scaled = self.scaler(raw)
        return scaled if self.domain is None else self.domain.clip(scaled)

    def centred(self, raw: np.ndarray) -> np.ndarray:
        """Return rows as the components see them."""
        scaled = self.scaler(raw)
        return scaled if self.mean is None else scaled - self.mean

    def unscale(self, scaled: np.ndarray) -> np.ndarray:
        """Undo the steps before the PCA."""
        matrix = self._scaling()
        return (scaled - self.scaler.offset)[:, matrix.indices] / matrix.data

    def outputs_of(self, columns: np.ndarray) -> np.ndarray:
        """Return where input columns are once scaled: a ColumnTransformer reorders."""
        return self._scaling().indices[columns]

    def _scaling(self) -> sparse.csr_array:
        first, *rest = self.scaler.factors or [
            sparse.eye_array(len(self.scaler.offset))
        ]
        matrix = sparse.csr_array(first)
        if rest or {*np.diff(matrix.indptr), *np.diff(matrix.tocsc().indptr)} != {1}:
            raise ValueError(
                "Only scalers may precede the PCA in a reconstruction attack, but columns"
                f" are mixed or dropped by {', '.join(map(str, self.steps[:-1]))}. Attack "
                "the PCA step alone, on the rows that it receives."
            )
        return matrix

    def check_trained_on(self, rows: Rows, n_rows: int, what: str) -> None:
        """Refuse `rows` that are visibly not the training set: it would hide a leak."""
        if self.n_samples not in (None, n_rows):
            raise ValueError(
                f"The PCA was fitted on {self.n_samples} rows, but {what} implies "
                f"{n_rows}, so this cannot be its training set. Give exactly the rows "
                "that were passed to fit."
            )
        if rows is not None and not self.agrees_with(rows):
            raise ValueError(
                f"The PCA was not fitted on {what}: their moments differ, so this cannot "
                "be its training set. Give exactly the rows that were passed to fit."
            )

    def agrees_with(self, rows: Rows) -> bool:
        """Whether an exact PCA has the moments of `rows`; any other passes."""
        if not isinstance(self.pca, PCAProjector | PCA) or self.eigenvalues is None:
            return True
        lead = self.components[0]
        scores = np.concatenate([self.centred(b) @ lead for _, b in row_blocks(rows)])
        if isinstance(self.pca, PCA):
            # Its eigenvalues may be approximate; its mean is exact but for float32.
            offset = 0 if self.mean is None else np.abs(self.mean) @ np.abs(lead)
            return bool(abs(scores.mean()) <= 1e-3 * (scores.std() + offset))
        return bool(np.isclose(scores @ scores, self.eigenvalues[0], 1e-4, 1e-12))


def intercept(
    estimator: Any, X: Any, n_intercepted: int | None
) -> tuple[Release, Rows]:
    """Find the first PCA in `estimator`; return its release, and `X` validated."""
    steps = flatten(estimator)
    for step in steps[:1]:
        check_is_fitted(step.estimator)
    position = next(
        (i for i, step in enumerate(steps) if _is_pca(step.estimator)), None
    )
    if position is None:
        raise ValueError(
            f"There is no fitted PCA in {', '.join(map(str, steps))}. Pass a PCA "
            "(PCAProjector, DPPCA, SyntheticPCA or scikit-learn's), or a pipeline with one "
            "as a step. For one inside a ColumnTransformer, pass it and its own columns."
        )
    rows = check_rows(X, steps[0].estimator)
    scaler, _ = affine_of_steps(steps[:position], like(X, dense(rows[:32])))
    pca = steps[position].estimator
    n_samples = getattr(pca, "n_samples_", getattr(pca, "n_samples_seen_", None))
    eigenvalues = None
    if hasattr(pca, "singular_values_"):
        eigenvalues = dense(pca.singular_values_) ** 2
    elif hasattr(pca, "explained_variance_") and n_samples is not None:
        eigenvalues = dense(pca.explained_variance_) * max(n_samples - 1, 1)
    is_centred = getattr(pca, "center", True) and hasattr(pca, "mean_")
    domain = None
    if isinstance(pca, DPPCA):
        columns = Columns(pca.n_features_in_, getattr(pca, "feature_names_in_", ()))
        domain = domain_of(columns, pca.bounds, pca.data_norm)
    release = Release(
        steps[: position + 1],
        scaler,
        dense(pca.components_[:n_intercepted]),
        None if eigenvalues is None else eigenvalues[:n_intercepted],
        dense(pca.mean_) if is_centred else None,
        None if n_samples is None else int(n_samples),
        domain,
    )
    return release, rows


def _is_pca(estimator: Any) -> bool:
    components = getattr(estimator, "components_", None)
    if not isinstance(components, np.ndarray):
        return False
    leading = components[:8]
    return np.allclose(leading @ leading.T, np.eye(len(leading)), atol=1e-4)
