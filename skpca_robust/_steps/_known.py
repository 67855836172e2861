"""What a fitted step does, for those whose type and settings we know.

Types must match exactly: a subclass may do anything.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse, special
from sklearn import decomposition, impute, preprocessing, random_projection
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectorMixin

from ..projection._base import BaseProjector
from ._affine import Factor
from ._flatten import Step, parts_of

_INCREASING_FUNCTIONS = (
    *(np.log, np.log1p, np.log2, np.log10, np.sqrt, np.cbrt, np.exp, np.expm1),
    *(np.arcsinh, np.arctan, np.tanh, special.expit, special.logit),
)


@dataclass(frozen=True)
class Selection:
    """Output j copies input ``inputs[j]``; at -1 it says only where gaps are.

    `gap` is a value besides NaN that counts as missing.
    """

    inputs: np.ndarray
    gap: Any = None


@dataclass(frozen=True)
class Scaling:
    """Each column less `centre` is multiplied by `gain`, and then shifted."""

    gain: Any
    centre: Any = 0.0


@dataclass(frozen=True)
class Mixing:
    """The row less `centre` is multiplied by each of `factors`, and then shifted."""

    factors: tuple[Factor, ...]
    centre: Any = 0.0


@dataclass(frozen=True)
class Increasing:
    """Each column goes through a function that never decreases."""


@dataclass(frozen=True)
class Encoding:
    """Output j depends on the category of input ``inputs[j]`` alone."""

    inputs: np.ndarray
    categories: list[np.ndarray]


Reading = Selection | Scaling | Mixing | Increasing | Encoding


def read_step(step: Any, n_inputs: int) -> Reading | None:
    """Return what the step does, or None if only a probe can tell."""
    if type(step) in _READERS:
        return _READERS[type(step)](step, n_inputs)
    if isinstance(step, SelectorMixin) and is_stock(step):
        return Selection(step.get_support(indices=True))
    if isinstance(step, BaseProjector) and is_stock(step):
        return _projector(step)
    return None


def check_takes_sparse_as_dense(step: Step) -> None:
    """Refuse a step that would give other values for the same rows in a dense array."""
    for part in parts_of(step.estimator):
        is_quantile = isinstance(part, preprocessing.QuantileTransformer)
        if is_quantile and part.output_distribution == "normal":
            raise ValueError(
                f"{step} maps a sparse matrix's zeros otherwise than a dense array's, so "
                "it is not increasing there. Give it dense rows, or use "
                "output_distribution='uniform'."
            )


def count_changes(steps: Sequence[Step]) -> int:
    """Count the steps, but for those that are set to pass their input on."""
    return sum(
        type(step) is not preprocessing.FunctionTransformer or step.func is not None
        for _, step in steps
    )


def is_stock(estimator: Any) -> bool:
    """Whether the class is one of scikit-learn's or ours, and not a user's subclass."""
    return type(estimator).__module__.split(".")[0] in ("sklearn", "skpca_robust")


def _or(value: Any, default: float) -> Any:
    return default if value is None else np.asarray(value, dtype=np.float64)


def _standard_scaler(step: Any, n_inputs: int) -> Reading:
    return Scaling(1 / _or(step.scale_, 1), _or(step.mean_, 0))


def _robust_scaler(step: Any, n_inputs: int) -> Reading:
    return Scaling(1 / _or(step.scale_, 1), _or(step.center_, 0))


def _min_max_scaler(step: Any, n_inputs: int) -> Reading:
    return Increasing() if step.clip else Scaling(_or(step.scale_, 1))


def _max_abs_scaler(step: Any, n_inputs: int) -> Reading:
    return Increasing() if step.clip else Scaling(1 / _or(step.scale_, 1))


def _function(step: Any, n_inputs: int) -> Reading | None:
    if step.func is None:
        return Selection(np.arange(n_inputs))
    is_increasing = any(step.func is known for known in _INCREASING_FUNCTIONS)
    return Increasing() if is_increasing and not step.kw_args else None


def _imputer(step: Any, n_inputs: int) -> Reading:
    kept = [step.keep_empty_features or not _is_nan(s) for s in step.statistics_]
    n_flags = len(step.indicator_.features_) if step.add_indicator else 0
    inputs = np.r_[np.flatnonzero(kept), np.full(n_flags, -1)]
    return Selection(inputs, _gap(step))


def _indicator(step: Any, n_inputs: int) -> Reading:
    return Selection(np.full(len(step.features_), -1), _gap(step))


def _is_nan(value: Any) -> bool:
    return isinstance(value, float | np.floating) and bool(np.isnan(value))


def _gap(step: Any) -> Any:
    value = step.missing_values
    return value if np.isscalar(value) and not _is_nan(value) else None


def _one_hot(step: Any, n_inputs: int) -> Reading:
    widths = np.array([len(categories) for categories in step.categories_])
    for index, rare in enumerate(getattr(step, "infrequent_categories_", ())):
        widths[index] -= 0 if rare is None else len(rare) - 1
    if step.drop_idx_ is not None:
        widths -= [dropped is not None for dropped in step.drop_idx_]
    return Encoding(np.repeat(np.arange(n_inputs), widths), step.categories_)


def _ordinal(step: Any, n_inputs: int) -> Reading:
    return Encoding(np.arange(n_inputs), step.categories_)


def _target(step: Any, n_inputs: int) -> Reading:
    width = len(step.encodings_) // n_inputs
    return Encoding(np.repeat(np.arange(n_inputs), width), step.categories_)


def _components(step: Any, n_inputs: int) -> Reading:
    return Mixing((step.components_.T,), _or(getattr(step, "mean_", None), 0))


def _pca(step: Any, n_inputs: int) -> Reading:
    matrix = step.components_.T.astype(np.float64)
    if step.whiten:
        deviation = np.sqrt(step.explained_variance_)
        matrix /= np.maximum(deviation, np.finfo(deviation.dtype).eps)
    return Mixing((matrix,), _or(step.mean_, 0))


def _discriminants(step: Any, n_inputs: int) -> Reading:
    count = len(step.explained_variance_ratio_)
    return Mixing((step.scalings_[:, :count],), _or(getattr(step, "xbar_", None), 0))


def _projector(step: Any) -> Reading:
    factors = [step.components_.T]
    if getattr(step, "reconstruct", False):
        factors.append(step.components_)
    if (scale := getattr(step, "scale_", None)) is not None:
        factors[0] = sparse.diags_array(1 / scale) @ factors[0]
        factors[1:] = [factor * scale for factor in factors[1:]]
    return Mixing(tuple(factors), _or(getattr(step, "mean_", None), 0))


_READERS: dict[type, Callable[[Any, int], Reading | None]] = {
    preprocessing.StandardScaler: _standard_scaler,
    preprocessing.RobustScaler: _robust_scaler,
    preprocessing.MinMaxScaler: _min_max_scaler,
    preprocessing.MaxAbsScaler: _max_abs_scaler,
    preprocessing.FunctionTransformer: _function,
    preprocessing.PowerTransformer: lambda step, n_inputs: Increasing(),
    preprocessing.QuantileTransformer: lambda step, n_inputs: Increasing(),
    preprocessing.OneHotEncoder: _one_hot,
    preprocessing.OrdinalEncoder: _ordinal,
    preprocessing.TargetEncoder: _target,
    impute.SimpleImputer: _imputer,
    impute.MissingIndicator: _indicator,
    decomposition.PCA: _pca,
    decomposition.IncrementalPCA: _pca,
    decomposition.TruncatedSVD: _components,
    decomposition.FastICA: _components,
    random_projection.GaussianRandomProjection: _components,
    random_projection.SparseRandomProjection: _components,
    LinearDiscriminantAnalysis: _discriminants,
}
