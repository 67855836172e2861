"""The entries of the steps that mix the columns."""

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import decomposition, preprocessing, random_projection

from ..data._rows import Rows
from ..graph._entry import Entry, Mixing, Reading, nothing, precision_of_either
from ..transformers._base import BaseProjector
from ..transformers._random import RandomProjector

_dense = partial(Entry, precision=precision_of_either, density=lambda step: (1, 1))


def _components(step: Any, given: Rows) -> Reading:
    return Mixing((step.components_.T,), getattr(step, "mean_", 0.0))


def _pca(step: Any, given: Rows) -> Reading:
    matrix = step.components_.T.astype(np.float64)
    if step.whiten:
        deviation = np.sqrt(step.explained_variance_)
        matrix /= np.maximum(deviation, np.finfo(deviation.dtype).eps)
    return Mixing((matrix,), step.mean_)


def _projector(step: Any, given: Rows) -> Reading:
    factors = [step.components_.T]
    if getattr(step, "reconstruct", False):
        factors.append(step.components_)
    if (scale := getattr(step, "scale_", None)) is not None:
        factors[0] = sparse.diags_array(1 / scale) @ factors[0]
        factors[1:] = [factor * scale for factor in factors[1:]]
    return Mixing(tuple(factors), getattr(step, "mean_", 0.0))


ENTRIES = {
    decomposition.PCA: _dense(_pca),
    decomposition.IncrementalPCA: _dense(_pca),
    decomposition.TruncatedSVD: _dense(_components),
    decomposition.FastICA: _dense(_components),
    random_projection.GaussianRandomProjection: _dense(_components, stores=nothing),
    random_projection.SparseRandomProjection: Entry(_components, stores=nothing),
    RandomProjector: _dense(_projector, stores=nothing),
    BaseProjector: _dense(_projector, covers_subclasses=True),
    preprocessing.Normalizer: Entry(stores=nothing),
    preprocessing.PolynomialFeatures: Entry(stores=nothing),
}
