"""The list of what is safe in a private pipeline: exact classes, and their settings.

All else is not private. So is a setting that is not listed and not at its default.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from inspect import signature
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import special
from sklearn import compose, impute, pipeline, preprocessing, random_projection
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier

from . import _safe_state
from ._columnwise import clips_to_numbers

# A container or a wrapper fits each step in it once at most. A row-wise step treats each
# row by itself, and learns the columns' number, names and types alone.
Kind = Literal["private", "search", "container", "wrapper", "row-wise"]


class Limit(NamedTuple):
    """What must hold of a step for one of its settings to be safe, and the fault if not."""

    holds: Callable[[Any], bool]
    fault: str


@dataclass(frozen=True)
class Safe:
    """What has been read of one class.

    Attributes
    ----------
    free, limited
        The settings that are safe at any value, and those that are within a limit.
    state_fault
        From the fitted step, to what it holds of the rows although its settings are safe.
    gives_sparse
        From the step and whether its input may be sparse, to whether its output may be.
    sparse_fault
        From the step, to what would go wrong on sparse input.
    keeps_index
        From the step, to whether it gives a pandas frame for one, without `set_output`.
    follows_dtype
        From the step, to whether it stores its input's dtype, or computes in it.
    """

    kind: Kind
    free: Collection[str] = ()
    limited: Mapping[str, Limit] = field(default_factory=dict)
    state_fault: Callable[[Any], str | None] = lambda step: None
    gives_sparse: Callable[[Any, bool], bool] = lambda step, given: given
    sparse_fault: Callable[[Any], str | None] = lambda step: None
    keeps_index: Callable[[Any], bool] = lambda step: False
    follows_dtype: Callable[[Any], bool] = lambda step: False


def _is_elementwise(function: Any) -> bool:
    # np.frompyfunc makes a ufunc of any function.
    name = getattr(function, "__name__", "")
    return function is None or (
        isinstance(function, np.ufunc)
        and function.signature is None
        and any(getattr(home, name, None) is function for home in (np, special))
    )


def _has_plain_function(step: Any) -> bool:
    return (_is_elementwise(step.func) and not step.kw_args) or clips_to_numbers(step)


def _selects_without_rows(step: Any) -> bool:
    return all(
        not callable(columns) or type(columns) is compose.make_column_selector
        for *_, columns in step.transformers
    )


def _squares_matrix(step: Any) -> str | None:
    if step.func is np.square:
        return "np.square multiplies a sparse matrix by itself: give it dense rows"
    return None


def _dense(step: Any, given: bool) -> bool:
    return False


_OWN_FUNCTION = "may mix rows or hold their values: if not, name it in public"
_PLAIN_FUNCTION = Limit(_has_plain_function, f"its function {_OWN_FUNCTION}")
_GIVEN_CATEGORIES = Limit(
    lambda step: not isinstance(step.categories, str),
    "learns its categories from the rows: give categories, or use SchemaEncoder",
)
_PIPELINE = Safe("container", ("steps", "memory", "verbose"))
_JOIN = "n_jobs", "transformer_weights", "verbose", "verbose_feature_names_out"
_PROJECTION = "n_components", "eps", "compute_inverse_components", "random_state"
# A seed is no fault until a fit has used it, which that fit records.
_NOISE = "epsilon", "delta", "random_state"

# Ours go by their public paths, since most are defined above this package.
SAFE_STEPS: dict[type | str, Safe] = {
    "skpca_robust.DPPCA": Safe(
        "private",
        (
            *(*_NOISE, "sampler", "accountant", "n_components", "bounds", "data_norm"),
            *("center", "standardize", "reconstruct"),
        ),
        gives_sparse=_dense,
    ),
    "skpca_robust.DPMLPClassifier": Safe(
        "private",
        (
            *(*_NOISE, "sampler", "hidden_layer_sizes", "classes", "class_weight"),
            *("threat", "attack_steps", "sampling_rate", "n_steps", "max_grad_norm"),
            *("learning_rate", "weight_decay", "image_shape", "verbose"),
        ),
    ),
    "skpca_robust.DPGridSearch": Safe(
        "search", (*_NOISE, "estimator", "param_grid", "scoring", "public", "verbose")
    ),
    "skpca_robust.Pipeline": _PIPELINE,
    pipeline.Pipeline: _PIPELINE,
    pipeline.FeatureUnion: Safe("container", ("transformer_list", *_JOIN)),
    compose.ColumnTransformer: Safe(
        "container",
        ("remainder", "sparse_threshold", *_JOIN),
        {
            "transformers": Limit(
                _selects_without_rows,
                "a function chooses its columns, and may read the rows: list them",
            )
        },
        state_fault=_safe_state.of_column_transformer,
    ),
    FrozenEstimator: Safe("container", ("estimator",)),
    FixedThresholdClassifier: Safe(
        "wrapper", ("estimator", "threshold", "pos_label", "response_method")
    ),
    "skpca_robust.SchemaEncoder": Safe("row-wise", ("schema",), gives_sparse=_dense),
    "skpca_robust.DerivedColumns": Safe(
        "row-wise", ("formulas",), keeps_index=lambda step: True
    ),
    "skpca_robust.RandomProjector": Safe(
        "row-wise", ("n_components", "random_state"), gives_sparse=_dense
    ),
    random_projection.GaussianRandomProjection: Safe(
        "row-wise", _PROJECTION, gives_sparse=_dense
    ),
    random_projection.SparseRandomProjection: Safe(
        "row-wise", (*_PROJECTION, "density", "dense_output")
    ),
    preprocessing.Normalizer: Safe("row-wise", ("norm", "copy")),
    preprocessing.Binarizer: Safe("row-wise", ("threshold", "copy")),
    preprocessing.PolynomialFeatures: Safe(
        "row-wise", ("degree", "interaction_only", "include_bias", "order")
    ),
    preprocessing.FunctionTransformer: Safe(
        "row-wise",
        ("validate", "accept_sparse", "check_inverse", "feature_names_out"),
        {
            "func": _PLAIN_FUNCTION,
            "kw_args": _PLAIN_FUNCTION,
            # A fit calls it on some of the rows.
            "inverse_func": Limit(
                lambda step: _is_elementwise(step.inverse_func),
                f"its inverse_func {_OWN_FUNCTION}",
            ),
        },
        sparse_fault=_squares_matrix,
        keeps_index=lambda step: _has_plain_function(step) and not step.validate,
        follows_dtype=lambda step: step.func is not None,
    ),
    preprocessing.OneHotEncoder: Safe(
        "row-wise",
        ("drop", "sparse_output", "dtype", "handle_unknown", "feature_name_combiner"),
        {"categories": _GIVEN_CATEGORIES},
        state_fault=_safe_state.of_encoder,
        gives_sparse=lambda step, given: bool(step.sparse_output),
        follows_dtype=lambda step: True,
    ),
    preprocessing.OrdinalEncoder: Safe(
        "row-wise",
        ("dtype", "handle_unknown", "unknown_value", "encoded_missing_value"),
        {"categories": _GIVEN_CATEGORIES},
        state_fault=_safe_state.of_encoder,
        follows_dtype=lambda step: True,
    ),
    impute.SimpleImputer: Safe(
        "row-wise",
        ("missing_values", "fill_value", "copy"),
        {
            "strategy": Limit(
                lambda step: step.strategy == "constant",
                "stores a statistic of each column: use strategy='constant'",
            ),
            "keep_empty_features": Limit(
                lambda step: step.keep_empty_features,
                "learns which columns are empty: set keep_empty_features=True",
            ),
        },
        state_fault=_safe_state.of_imputer,
        follows_dtype=lambda step: True,
    ),
    impute.MissingIndicator: Safe(
        "row-wise",
        ("missing_values", "sparse", "error_on_new"),
        {
            "features": Limit(
                lambda step: step.features == "all",
                "learns which columns have missing values: use features='all'",
            )
        },
        state_fault=_safe_state.of_indicator,
        gives_sparse=lambda step, given: (
            given if step.sparse == "auto" else step.sparse
        ),
    ),
}
_SCALERS = (
    *(preprocessing.StandardScaler, preprocessing.RobustScaler),
    *(preprocessing.MinMaxScaler, preprocessing.MaxAbsScaler),
)


def key_of(model: Any) -> type | str:
    """Return what its exact class would be listed under."""
    kind = type(model)
    return (
        f"skpca_robust.{kind.__name__}" if kind.__module__ == "skpca_robust" else kind
    )


def listed(model: Any) -> Safe | None:
    """Return its entry, unless the instance replaces one of its class's methods."""
    own = getattr(model, "__dict__", ())
    if any(callable(getattr(type(model), name, None)) for name in own):
        return None
    return SAFE_STEPS.get(key_of(model))


def settings_fault(model: Any) -> str | None:
    """Say why its class, or a setting of its own, is not on the list."""
    if not (safe := listed(model)):
        return _why_unlisted(model)
    for name, setting in signature(type(model)).parameters.items():
        is_listed = name in safe.free or name in safe.limited
        if not (
            is_listed or _is(getattr(model, name, setting.default), setting.default)
        ):
            return f"{name} is not known to be safe: leave it at {setting.default!r}"
    # scikit-learn 1.9's set_callbacks, which is a setting by another way.
    if vars(model).get("_skl_callbacks"):
        return "its callbacks see the rows, and may keep their scores: set none"
    limits = safe.limited.values()
    return next((limit.fault for limit in limits if not limit.holds(model)), None)


def _is(value: Any, default: Any) -> bool:
    return value is default or (np.isscalar(value) and bool(value == default))


def _why_unlisted(model: Any) -> str:
    if type(model) in _SCALERS:
        return "stores exact statistics of each column: use DPPCA(standardize=True)"
    if key_of(model) == "skpca_robust.GuardedClassifier":
        return "keeps a few rows in memory: report on its estimator_"
    if hasattr(model, "cv_results_"):
        return (
            "its choice and scores come from the rows, and each fit spent again: use "
            "DPGridSearch"
        )
    return "not known to be private or to ignore the rows"
