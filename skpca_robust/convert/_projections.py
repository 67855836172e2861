"""The steps that mix the columns."""

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import decomposition, random_projection
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from ..data._rows import Rows
from ..graph._ops import Linear, Op, precision_of_output
from ..transformers._dppca import DPPCA
from ..transformers._pca import PCAProjector
from ..transformers._random import RandomProjector
from ..transformers._synthetic import SyntheticPCA
from ._registry import transformer

DISCRIMINANT_SETTINGS = (
    "solver shrinkage priors n_components store_covariance tol covariance_estimator"
)
_SOLVER = "n_components tol n_oversamples power_iteration_normalizer random_state"
_RANDOM = "n_components eps compute_inverse_components random_state"


def _precision_of_either(given: Rows, output: Rows) -> np.dtype:
    """Allow for a step that centres its input before it widens it."""
    is_single = "f" in given.dtypes and np.isin(given.dtypes, [*"?bBhHef"]).all()
    return min(precision_of_output(given, output), np.dtype("f" if is_single else "d"))


_dense = partial(Linear, precision=_precision_of_either)


@transformer(decomposition.PCA, f"{_SOLVER} copy whiten svd_solver iterated_power")
@transformer(decomposition.IncrementalPCA, "n_components whiten copy batch_size")
def _pca(step: Any) -> Op:
    matrix = step.components_.T.astype(np.float64)
    if step.whiten:
        deviation = np.sqrt(step.explained_variance_)
        matrix /= np.maximum(deviation, np.finfo(deviation.dtype).eps)
    return _dense((matrix,), step.mean_)


@transformer(decomposition.TruncatedSVD, f"{_SOLVER} algorithm n_iter")
@transformer(
    decomposition.FastICA,
    """n_components algorithm whiten fun fun_args max_iter tol w_init whiten_solver
    random_state""",
)
@transformer(random_projection.GaussianRandomProjection, _RANDOM)
def _components(step: Any) -> Op:
    return _dense((step.components_.T,), getattr(step, "mean_", 0.0))


@transformer(
    random_projection.SparseRandomProjection, f"{_RANDOM} density dense_output"
)
def _sparse_components(step: Any) -> Op:
    return Linear((step.components_.T,))


@transformer(LinearDiscriminantAnalysis, DISCRIMINANT_SETTINGS)
def _discriminants(step: Any) -> Op:
    count = len(step.explained_variance_ratio_)
    return Linear((step.scalings_[:, :count],), getattr(step, "xbar_", 0.0))


@transformer(PCAProjector)
@transformer(RandomProjector)
@transformer(SyntheticPCA)
@transformer(DPPCA)
def _projector(step: Any) -> Op:
    factors = [step.components_.T]
    if getattr(step, "reconstruct", False):
        factors.append(step.components_)
    if (scale := getattr(step, "scale_", None)) is not None:
        factors[0] = sparse.diags_array(1 / scale) @ factors[0]
        factors[1:] = [factor * scale for factor in factors[1:]]
    return _dense(tuple(factors), getattr(step, "mean_", 0.0))
