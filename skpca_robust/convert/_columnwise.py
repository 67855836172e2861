"""The entries of the steps that keep the columns apart."""

import warnings
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from narwhals.dependencies import is_pandas_dataframe
from scipy import special
from sklearn import impute, preprocessing
from sklearn.feature_selection import SelectorMixin

from ..data._frames import like
from ..data._rows import Rows
from ..graph._entry import (
    PLAIN_COLUMNS,
    Binning,
    Entry,
    Increasing,
    Reading,
    Scaling,
    Selection,
    Unreadable,
    nothing,
    precision_of_output,
)

_INCREASING_FUNCTIONS = (
    *(np.log, np.log1p, np.log2, np.log10, np.sqrt, np.cbrt, np.exp, np.expm1),
    *(np.arcsinh, np.arctan, np.tanh, special.expit, special.logit),
)
_FILLER = "missing_value"
_scaler = partial(
    Entry,
    stores=lambda _: (
        "stores exact statistics of each column: use DPPCA(standardize=True)"
    ),
)


def _scaling(scale: Any, given: Rows, centre: Any = None) -> Scaling:
    scale = np.asarray(scale)
    # A sparse matrix is multiplied by the reciprocal, rounded to the scale's own type.
    gain = 1 / (scale if given.is_sparse else scale.astype(np.float64))
    return Scaling(gain, 0.0 if centre is None else centre)


def _min_max(step: Any, given: Rows) -> Reading:
    if step.clip:
        return Increasing(np.abs(step.min_))
    return Scaling(step.scale_, step.data_min_)


def _power(step: Any, given: Rows) -> Reading:
    # Before it is standardised, the function is 0 here.
    root = np.full((1, given.width), float(step.method == "box-cox"))
    return Increasing(abs(Rows(step.transform(like(given.data, root))).numbers()[0]))


def _quantiles(step: Any, given: Rows) -> Reading:
    is_normal = step.output_distribution == "normal"
    if given.is_sparse and (is_normal or (step.quantiles_[0] < 0).any()):
        return Unreadable(
            "maps a sparse matrix's zeros otherwise than a dense array's, so it is not "
            "increasing there. Give it dense rows, or fit it on sparse ones with "
            "output_distribution='uniform'."
        )
    return Increasing(1.0)


def _bins(step: Any, given: Rows) -> Reading:
    if step.encode == "ordinal":
        return Increasing()
    return Binning(np.repeat(np.arange(len(step.n_bins_)), step.n_bins_))


def _clips_to_numbers(step: Any) -> bool:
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


def _clip_widens(step: Any, given: Rows) -> str | None:
    """In pandas, one clipped row decides the dtype in which later steps compute on all."""
    if not is_pandas_dataframe(given.data):
        return None
    for dtype in map(np.dtype, sorted({*given.dtypes} & {*"?bBhHiIef"})):
        extremes = type(given.data)(_extremes(dtype))
        with warnings.catch_warnings(action="ignore"):
            clipped = np.clip(extremes, **step.kw_args)
        if Rows(clipped).dtypes[0] != dtype.char:
            return (
                f"pandas widens a column of {dtype} only if some row of the batch is "
                "clipped. Cast X to float64."
            )
    return None


def _function_assumes(step: Any) -> str | None:
    return None if step.func is None else PLAIN_COLUMNS


def _function(step: Any, given: Rows) -> Reading | None:
    if step.func is None:
        return Selection(np.arange(given.width))
    if _clips_to_numbers(step):
        return Increasing(doubt=_clip_widens(step, given))
    is_increasing = any(step.func is known for known in _INCREASING_FUNCTIONS)
    return Increasing() if is_increasing and not step.kw_args else None


def _function_precision(given: Rows, output: Rows) -> np.dtype:
    """Allow for pandas, which holds a half-precision result in a nullable Float32."""
    is_kept = is_pandas_dataframe(output.data) and given.width == output.width
    if is_kept and (np.isin(given.dtypes, [*"?bB"]) & (output.dtypes == "f")).any():
        return np.dtype("e")
    return precision_of_output(given, output)


def _function_stores(step: Any) -> str | None:
    # np.frompyfunc makes a ufunc of any function.
    name = getattr(step.func, "__name__", "")
    is_stock = any(getattr(home, name, None) is step.func for home in (np, special))
    is_ufunc = is_stock and isinstance(step.func, np.ufunc)
    is_elementwise = is_ufunc and step.func.signature is None
    is_plain = (is_elementwise and not step.kw_args) or _clips_to_numbers(step)
    if step.func is None or is_plain:
        return None
    return "its function may mix rows or hold their values: if not, name it in public"


def _function_mixes(step: Any) -> str | None:
    if step.func is np.square:
        return "np.square multiplies a sparse matrix by itself: give it dense rows"
    return None


def _imputer(step: Any, given: Rows) -> Reading:
    kept = [step.keep_empty_features or not _is_nan(s) for s in step.statistics_]
    n_flags = len(step.indicator_.features_) if step.add_indicator else 0
    inputs = np.r_[np.flatnonzero(kept), np.full(n_flags, -1)]
    makes_up = step.strategy == "constant" and step.fill_value is None
    filler = _FILLER if makes_up and _FILLER in step.statistics_.tolist() else None
    return Selection(inputs, _gap(step), filler, doubt=_imputer_truncates(step, given))


def _imputer_truncates(step: Any, given: Rows) -> str | None:
    """Two strategies write into X's own dtype, which one fraction or null changes."""
    if step.strategy not in ("constant", "most_frequent") or _gap(step) is None:
        return None
    dtype = np.result_type(*map(np.dtype, set(given.dtypes)))
    if step._fit_dtype.kind != "f" or dtype.kind not in "iu":
        return None
    fills = np.nan_to_num(step.statistics_.astype(float))
    limits = np.iinfo(dtype)
    if ((fills % 1 == 0) & (limits.min <= fills) & (fills <= limits.max)).all():
        return None
    return "a table of integers cannot hold what fills its gaps. Cast X to float64."


def _imputer_stores(step: Any) -> str | None:
    """Hold the settings to the fitted state, since they may have changed since."""
    fills = [0, _FILLER] if step.fill_value is None else [step.fill_value]
    statistics = step.statistics_.tolist()
    is_constant = all(value in fills or value != value for value in statistics)
    if step.strategy != "constant" or not is_constant:
        return "stores a statistic of each column: use strategy='constant', and refit"
    if step.indicator_ is not None:
        return "its indicator learned which columns have gaps"
    if not step.keep_empty_features or any(value != value for value in statistics):
        return (
            "learned which columns are empty: set keep_empty_features=True, and refit"
        )
    return _imputer_widens(step) if step._fit_dtype.kind in "biu" else None


def _imputer_will_store(step: Any) -> str | None:
    if (
        step.strategy == "constant"
        and step.keep_empty_features
        and not step.add_indicator
    ):
        return None
    return "learns from the rows unless strategy='constant', keep_empty_features=True"


def _imputer_widens(step: Any) -> str | None:
    """One null turns a frame's integers into floats: narrow ones, into float32."""
    if _gap(step) is None and (dtype := step._fit_dtype).char in "?bBhHiIlLqQef":
        return (
            f"a gap may decide that its columns are {dtype}: cast to float64, and refit"
        )
    return None


def _imputer_assumes(step: Any) -> str | None:
    """Wide integers with a null look like floats. Without it, their dtype is stored."""
    if _gap(step) is None and step._fit_dtype.kind == "f":
        return "no imputed column held integers; if one did, cast to float64 and refit"
    return None


def _indicator_stores(step: Any) -> str | None:
    is_whole = step.features == "all" and (
        not hasattr(step, "features_") or len(step.features_) == step.n_features_in_
    )
    return None if is_whole else "learned which columns have gaps: use features='all'"


def _is_nan(value: Any) -> bool:
    return isinstance(value, float | np.floating) and bool(np.isnan(value))


def _gap(step: Any) -> Any:
    value = step.missing_values
    return value if np.isscalar(value) and not _is_nan(value) else None


ENTRIES = {
    preprocessing.StandardScaler: _scaler(
        lambda it, given: _scaling(it.scale_ if it.with_std else 1, given, it.mean_)
    ),
    preprocessing.RobustScaler: _scaler(
        lambda it, given: _scaling(
            it.scale_ if it.with_scaling else 1, given, it.center_
        )
    ),
    preprocessing.MaxAbsScaler: _scaler(
        lambda it, given: Increasing() if it.clip else _scaling(it.scale_, given)
    ),
    preprocessing.MinMaxScaler: _scaler(_min_max),
    preprocessing.PowerTransformer: Entry(_power),
    preprocessing.QuantileTransformer: Entry(_quantiles),
    preprocessing.FunctionTransformer: Entry(
        _function,
        precision=_function_precision,
        stores=_function_stores,
        stores_of_sparse=_function_mixes,
        assumes_of_frames=_function_assumes,
        keeps_index=lambda step: not (step.validate or _function_stores(step)),
    ),
    preprocessing.Binarizer: Entry(
        lambda step, _: Increasing(jumps=True), stores=nothing
    ),
    preprocessing.KBinsDiscretizer: Entry(_bins),
    impute.SimpleImputer: Entry(
        _imputer,
        stores=_imputer_stores,
        will_store=_imputer_will_store,
        stores_of_frames=_imputer_widens,
        assumes_of_frames=_imputer_assumes,
        keeps_dtype=True,
    ),
    impute.MissingIndicator: Entry(
        lambda step, _: Selection(np.full(len(step.features_), -1), _gap(step)),
        stores=_indicator_stores,
        density=lambda step: None if step.sparse == "auto" else (1 - step.sparse, 1),
    ),
    SelectorMixin: Entry(
        lambda step, _: Selection(step.get_support(indices=True)),
        covers_subclasses=True,
    ),
}
