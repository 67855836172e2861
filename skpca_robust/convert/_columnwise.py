"""The steps that keep the columns apart."""

import warnings
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from narwhals.dependencies import is_pandas_dataframe
from scipy import special
from sklearn import feature_selection, impute, preprocessing

from ..data._rows import Rows
from ..graph._ops import (
    Bins,
    Fill,
    Linear,
    Monotone,
    Op,
    Opaque,
    Take,
    precision_of_output,
)
from ..transformers._schema_parts import MissingFlags, Ranges
from . import _formulas  # noqa: F401 (it fills the registry)
from ._registry import transformer

INCREASING_FUNCTIONS = (
    *(np.log, np.log1p, np.log2, np.log10, np.sqrt, np.cbrt, np.exp, np.expm1),
    *(np.arcsinh, np.arctan, np.tanh, special.expit, special.logit),
)
_FILLER = "missing_value"


def _dividing(step: Any, scale: Any, centre: Any = None) -> Linear:
    scale = np.broadcast_to(scale, step.n_features_in_)
    centre = 0.0 if centre is None else centre

    def on_sparse(op: Op, given: Rows) -> Op | None:
        # A sparse matrix is multiplied by the reciprocal, rounded to the scale's own type.
        if not given.is_sparse:
            return None
        return replace(op, factors=Linear.diagonal(1 / scale).factors)  # type: ignore[call-arg]

    return Linear.diagonal(1 / scale.astype(np.float64), centre, variant=on_sparse)


@transformer(preprocessing.StandardScaler, "copy with_mean with_std")
def _standard(step: Any) -> Op:
    return _dividing(step, step.scale_ if step.with_std else 1, step.mean_)


@transformer(
    preprocessing.RobustScaler,
    "with_centering with_scaling quantile_range copy unit_variance",
)
def _robust(step: Any) -> Op:
    return _dividing(step, step.scale_ if step.with_scaling else 1, step.center_)


@transformer(preprocessing.MaxAbsScaler, "copy clip")
def _max_abs(step: Any) -> Op:
    scaling = _dividing(step, step.scale_)
    if not step.clip:
        return scaling
    return Monotone([replace(scaling, offset=np.zeros(1)), ("clip", -1, 1)])


@transformer(preprocessing.MinMaxScaler, "feature_range copy clip")
def _min_max(step: Any) -> Op:
    scaling = Linear.diagonal(step.scale_, step.data_min_)
    if not step.clip:
        return scaling
    scaling = replace(scaling, offset=np.array(step.feature_range[:1], float))
    return Monotone([scaling, ("clip", *step.feature_range)], np.abs(step.min_))


@transformer(preprocessing.PowerTransformer, "method standardize copy")
def _power(step: Any) -> Op:
    # Before it is standardised, the function is 0 here.
    root = np.full((1, step.n_features_in_), float(step.method == "box-cox"))
    with warnings.catch_warnings(action="ignore"):  # Of a row without names.
        return Monotone(shift=abs(Rows(step.transform(root)).numbers()[0]))


@transformer(
    preprocessing.QuantileTransformer,
    "n_quantiles output_distribution ignore_implicit_zeros subsample random_state copy",
)
def _quantiles(step: Any) -> Op:
    def on_sparse(op: Op, given: Rows) -> Op | None:
        is_normal = step.output_distribution == "normal"
        if not (given.is_sparse and (is_normal or (step.quantiles_[0] < 0).any())):
            return None
        reason = (
            f"{op.source} maps a sparse matrix's zeros otherwise than a dense array's, so "
            "it is not increasing there. Give it dense rows, or fit it on sparse ones with "
            "output_distribution='uniform'."
        )
        return Opaque(reason, source=op.source)

    return Monotone(shift=1.0, variant=on_sparse)


@transformer(preprocessing.Binarizer, "threshold copy")
def _binarizer(step: Any) -> Op:
    return Monotone([("above", step.threshold)], jumps=True)


@transformer(
    preprocessing.KBinsDiscretizer,
    "n_bins encode strategy quantile_method dtype subsample random_state",
)
def _bins(step: Any) -> Op:
    if step.encode == "ordinal":
        return Monotone()
    return Bins(np.repeat(np.arange(len(step.n_bins_)), step.n_bins_))


@transformer(
    preprocessing.FunctionTransformer,
    """func inverse_func validate accept_sparse check_inverse feature_names_out kw_args
    inv_kw_args""",
)
def _function(step: Any) -> Op:
    if step.func is None:
        return Take()
    if clips_to_numbers(step):
        ends = {name.removeprefix("a_"): end for name, end in step.kw_args.items()}
        return Monotone(
            [("clip", ends.get("min"), ends.get("max"))],
            precision=_function_precision,
            variant=lambda op, given: _if_clip_widens(op, given, step.kw_args),
        )
    if step.kw_args or not any(step.func is known for known in INCREASING_FUNCTIONS):
        name = getattr(step.func, "__name__", "a function")
        reason = (
            f"applies {name}, which is not known. Write it as formulas in DerivedColumns, "
            "or pass one of NumPy's increasing functions itself, such as np.log1p."
        )
        return Opaque(reason, is_unlisted=True)
    return Monotone([(step.func.__name__,)], precision=_function_precision)


def clips_to_numbers(step: Any) -> bool:
    """Whether a FunctionTransformer is NumPy's clip, with a number for each end."""
    ends = step.kw_args if step.func is np.clip else None
    return bool(ends) and all(
        name in ("a_min", "a_max", "min", "max") and isinstance(end, Real | None)
        for name, end in step.kw_args.items()
    )


def _extremes(dtype: np.dtype) -> np.ndarray:
    if dtype.kind == "b":
        return np.array([False, True])
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    return np.array([limits.min, limits.max], dtype)


def _if_clip_widens(op: Op, given: Rows, ends: dict[str, Any]) -> Op | None:
    """In pandas, one clipped row decides the dtype in which later steps compute on all."""
    narrow = {*given.dtypes} & {*"?bBhHiIef"} if is_pandas_dataframe(given.data) else ()
    for dtype in map(np.dtype, sorted(narrow)):
        with warnings.catch_warnings(action="ignore"):
            clipped = np.clip(type(given.data)(_extremes(dtype)), **ends)
        if Rows(clipped).dtypes[0] != dtype.char:
            reason = (
                f"In {op.source}, pandas widens a column of {dtype} only if some row of "
                "the batch is clipped. Cast X to float64."
            )
            return Opaque.inexact(reason, op)
    return None


def _function_precision(given: Rows, output: Rows) -> np.dtype:
    """Allow for pandas, which holds a half-precision result in a nullable Float32."""
    is_kept = is_pandas_dataframe(output.data) and given.width == output.width
    if is_kept and (np.isin(given.dtypes, [*"?bB"]) & (output.dtypes == "f")).any():
        return np.dtype("e")
    return precision_of_output(given, output)


@transformer(
    impute.SimpleImputer,
    "missing_values strategy fill_value copy add_indicator keep_empty_features",
)
def _imputer(step: Any) -> Op:
    values = step.statistics_
    kept = np.flatnonzero([step.keep_empty_features or not _is_nan(v) for v in values])
    makes_up = step.strategy == "constant" and step.fill_value is None
    return Fill(
        kept,
        values,
        step.indicator_.features_ if step.add_indicator else kept[:0],
        *_marker(step),
        _FILLER if makes_up and _FILLER in values.tolist() else None,
        variant=lambda op, given: _if_fill_truncates(op, given, step),
    )


def _if_fill_truncates(op: Fill, given: Rows, step: Any) -> Op | None:
    """Two strategies write into X's own dtype, which one fraction or null changes."""
    if step.strategy not in ("constant", "most_frequent") or op.marker is None:
        return None
    dtype = np.result_type(*map(np.dtype, set(given.dtypes)))
    if step._fit_dtype.kind != "f" or dtype.kind not in "iu":
        return None
    fills, limits = np.nan_to_num(op.values.astype(float)), np.iinfo(dtype)
    if ((fills % 1 == 0) & (limits.min <= fills) & (fills <= limits.max)).all():
        return None
    reason = (
        f"In {op.source}, a table of integers cannot hold what fills its missing values. "
        "Cast X to float64."
    )
    return Opaque.inexact(reason, op)


@transformer(impute.MissingIndicator, "missing_values features sparse error_on_new")
def _indicator(step: Any) -> Op:
    return Fill(np.arange(0), np.empty(0), np.asarray(step.features_), *_marker(step))


_ANY_MISSING = "<NA>", "nan", "None"


def _marker(step: Any) -> tuple[Any, tuple[str, ...]]:
    """Return the value besides NaN that it takes for missing, and that as text."""
    value = step.missing_values
    # scikit-learn takes pandas.NA to stand for a missing value of any kind.
    spellings = _ANY_MISSING if str(value) == "<NA>" else (str(value),)
    return value if np.isscalar(value) and not _is_nan(value) else None, spellings


def _is_nan(value: Any) -> bool:
    return isinstance(value, float | np.floating) and bool(np.isnan(value))


@transformer(feature_selection.VarianceThreshold, "threshold")
@transformer(feature_selection.SelectKBest, "score_func k")
@transformer(feature_selection.SelectPercentile, "score_func percentile")
@transformer(feature_selection.SelectFdr, "score_func alpha")
@transformer(feature_selection.SelectFpr, "score_func alpha")
@transformer(feature_selection.SelectFwe, "score_func alpha")
@transformer(feature_selection.GenericUnivariateSelect, "score_func mode param")
@transformer(
    feature_selection.SelectFromModel,
    "estimator threshold prefit norm_order max_features importance_getter",
)
@transformer(
    feature_selection.RFE,
    "estimator n_features_to_select step verbose importance_getter",
)
@transformer(
    feature_selection.RFECV,
    "estimator step min_features_to_select cv scoring verbose n_jobs importance_getter",
)
@transformer(
    feature_selection.SequentialFeatureSelector,
    "estimator n_features_to_select tol direction scoring cv n_jobs",
)
def _selector(step: Any) -> Op:
    return Take(step.get_support(indices=True))


@transformer(Ranges)
def _ranges(step: Ranges) -> Op:
    width = step.high - step.low
    return Monotone([("rescale", step.low, width), ("fill", 0.0), ("clip", 0, 1)], 1.0)


@transformer(MissingFlags)
def _missing_flags(step: MissingFlags) -> Op:
    flags = np.arange(step.width)
    return Fill(flags[:0], np.empty(0), flags, None, _ANY_MISSING, None, step.words)
