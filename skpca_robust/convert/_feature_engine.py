"""The encoders and imputers of feature-engine. Each puts a frame in the order of fit."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..data._frames import category_columns
from ..data._rows import Rows
from ..graph._ops import Fill, Op, Opaque
from ._columnwise import _ANY_MISSING
from ._named import by_name, holds_words, lookup
from ._registry import transformer

_ENCODER = "variables ignore_format"
_FILLER = "Missing"


def _listed(name: str, settings: str) -> Callable[..., Any]:
    return transformer(f"feature_engine.{name}", settings)


def _takes_missing(step: Any) -> bool:
    return getattr(step, "missing_values", "raise") != "raise"


@_listed("OrdinalEncoder", f"{_ENCODER} missing_values unseen encoding_method")
@_listed("CountFrequencyEncoder", f"{_ENCODER} missing_values unseen encoding_method")
@_listed("MeanEncoder", f"{_ENCODER} missing_values unseen smoothing")
@_listed("WoEEncoder", f"{_ENCODER} unseen fill_value")
@_listed(
    "DecisionTreeEncoder",
    f"{_ENCODER} unseen fill_value encoding_method cv scoring param_grid regression "
    "random_state precision",
)
def _in_place(step: Any) -> Op:
    # A category that only the dtype listed has no mean.
    categories = {
        name: [category for category, code in codes.items() if code == code]
        for name, codes in step.encoder_dict_.items()
    }
    takes_unseen = step.unseen != "raise"
    layout = step.feature_names_in_, categories, takes_unseen and _takes_missing(step)
    return by_name(
        step, lambda names, _: lookup(names, *layout, takes_unseen=takes_unseen)
    )


@_listed(
    "RareLabelEncoder",
    f"{_ENCODER} missing_values tol n_categories max_n_categories replace_with",
)
def _rare_labels(step: Any) -> Op:
    layout = (
        step.feature_names_in_,
        step.encoder_dict_,
        _takes_missing(step),
        step.variables_,
    )
    return by_name(
        step, lambda names, _: lookup(names, *layout, pooled=step.replace_with)
    )


def _appended(step: Any) -> list[Any]:
    """Return the other columns, and then each encoded one for each of its outputs."""
    others = [name for name in step.feature_names_in_ if name not in step.variables_]
    return others + [name for name in step.variables_ for _ in step.encoder_dict_[name]]


@_listed("OneHotEncoder", f"{_ENCODER} top_categories drop_last drop_last_binary")
def _one_hot(step: Any) -> Op:
    def forgets(name: Any) -> bool:
        count = len(step.encoder_dict_[name])
        if name in step.variables_binary_:
            return count < 2
        return count == step.top_categories if step.top_categories else step.drop_last

    layout = (
        _appended(step),
        step.encoder_dict_,
        False,
        [*filter(forgets, step.variables_)],
    )
    return by_name(step, lambda names, _: lookup(names, *layout))


@_listed(
    "StringSimilarityEncoder", f"{_ENCODER} missing_values top_categories keywords"
)
def _similarity(step: Any) -> Op:
    def build(names: list[Any], given: Rows | None) -> Op:
        categories: dict[Any, list[str]] = {}
        forgets = []
        for name, words in step.encoder_dict_.items():
            is_own = name not in (step.keywords or ()) and holds_words(
                names, name, given
            )
            # It writes a missing value as "".
            is_blank = step.missing_values == "impute"
            categories[name] = [w for w in words if is_own and (w or not is_blank)]
            if not is_own or len(words) == step.top_categories:
                forgets.append(name)
        layout = _appended(step), categories, _takes_missing(step), forgets
        return lookup(names, *layout, reads_words=True)

    return by_name(step, build)


def _fill(step: Any, names: list[Any], fills: dict[Any, Any], flags: Any = ()) -> Fill:
    places = {name: j for j, name in enumerate(names)}
    return Fill(
        np.array([places[name] for name in step.feature_names_in_], int),
        np.fromiter((fills.get(name, np.nan) for name in names), object),
        np.array([places[name] for name in flags], int),
        spellings=_ANY_MISSING,
    )


@_listed("MeanMedianImputer", "variables imputation_method")
@_listed("EndTailImputer", "variables imputation_method tail fold")
@_listed("ArbitraryNumberImputer", "variables arbitrary_number imputer_dict")
@_listed("CategoricalImputer", f"{_ENCODER} imputation_method fill_value return_object")
def _imputer(step: Any) -> Op:
    method = getattr(step, "imputation_method", None)

    def build(names: list[Any], given: Rows | None) -> Op:
        filler = step.fill_value if method == "missing" else None
        # It refuses a categorical dtype that lists its filler. Other columns may hold that.
        listed = {names[j] for j in category_columns(given.data)} if given else set()
        if filler != _FILLER and not listed.issuperset(step.variables_):
            filler = None
        op = _fill(step, names, step.imputer_dict_)
        op = replace(op, filler=filler, filler_may_be_real=True)
        return (given and _if_fill_widens(op, given, step)) or op

    return by_name(step, build)


def _if_fill_widens(op: Fill, given: Rows, step: Any) -> Op | None:
    """In pandas, one filled row decides the dtype in which later steps compute on all."""
    for code, value in zip(given.dtypes, op.values, strict=False):
        with np.errstate(over="ignore"):
            is_narrow = code in "ef" and isinstance(value, float | int | np.number)
            if is_narrow and value == value and np.dtype(code).type(value) != value:
                reason = (
                    f"In {type(step).__name__}, pandas widens a column of {np.dtype(code)} "
                    "only if some row of the batch is filled. Cast X to float64."
                )
                return Opaque.inexact(reason, op)
    return None


@_listed("AddMissingIndicator", "variables missing_only")
def _indicator(step: Any) -> Op:
    return by_name(step, lambda names, _: _fill(step, names, {}, step.variables_))


@_listed("RandomSampleImputer", "variables random_state seed seeding_method")
def _random_fill(step: Any) -> Op:
    reason = (
        "fills missing values at random. Use MeanMedianImputer or CategoricalImputer."
    )
    return _only_attacked(step, reason)


@_listed("DropMissingData", "variables missing_only threshold")
def _drop_rows(step: Any) -> Op:
    reason = "drops rows, which then have no prediction. Drop them before the pipeline."
    return _only_attacked(step, reason)


def _only_attacked(step: Any, reason: str) -> Op:
    """Let an attack follow the values that are not missing, which it passes on."""
    passing = by_name(step, lambda names, _: _fill(step, names, {}))

    def variant(op: Opaque, given: Rows) -> Op:
        if len(given.given_to(step.transform)) < len(given):
            raise ValueError(op.reason)
        return replace(op, stand_in=replace(passing, source=op.source).on(given))

    return replace(Opaque.inexact(reason), is_unlisted=True, variant=variant)
