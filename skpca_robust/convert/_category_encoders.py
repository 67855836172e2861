"""The encoders of category_encoders. Each keeps the order of the frame that it is given."""

from collections.abc import Callable
from numbers import Real
from typing import Any

from ..data._rows import Rows
from ..graph._ops import Op, Opaque
from ._named import by_name, holds_words, lookup
from ._parse import parse
from ._registry import converted, transformer

_BASE = "verbose cols drop_invariant return_df"
_HANDLING = f"{_BASE} handle_unknown handle_missing"
_GROUPS = "min_group_size min_group_name combine_min_nan_groups"
_USUAL = f"{_HANDLING} {_GROUPS}"
_SUPERVISED = f"{_USUAL} composite_cols keep_components"
# Noise is added only where `transform` is given the labels, which is in fit.
_NOISY = f"{_SUPERVISED} random_state sigma"


def _listed(name: str, settings: str) -> Callable[..., Any]:
    return transformer(f"category_encoders.{name}", settings)


@_listed("OrdinalEncoder", f"{_USUAL} mapping index_start")
@_listed("OneHotEncoder", f"{_USUAL} use_cat_names")
@_listed("RankHotEncoder", f"{_USUAL} use_cat_names")
@_listed("BaseNEncoder", f"{_USUAL} mapping base")
@_listed("BinaryEncoder", f"{_USUAL} mapping base")
@_listed("GrayEncoder", f"{_USUAL} mapping base")
@_listed("BackwardDifferenceEncoder", f"{_USUAL} mapping")
@_listed("HelmertEncoder", f"{_USUAL} mapping")
@_listed("PolynomialEncoder", f"{_USUAL} mapping")
@_listed("SumEncoder", f"{_USUAL} mapping")
@_listed("CountEncoder", f"{_USUAL} normalize")
@_listed("CountTargetEncoder", f"{_HANDLING} min_samples_leaf smoothing")
@_listed("TargetEncoder", f"{_SUPERVISED} min_samples_leaf smoothing hierarchy")
@_listed("QuantileEncoder", f"{_SUPERVISED} quantile m")
@_listed("WOEEncoder", f"{_NOISY} randomized regularization")
@_listed("MEstimateEncoder", f"{_NOISY} randomized m")
@_listed("JamesSteinEncoder", f"{_NOISY} randomized model")
@_listed("GLMMEncoder", f"{_NOISY} randomized binomial_target")
@_listed("CatBoostEncoder", f"{_NOISY} a")
@_listed("LeaveOneOutEncoder", _NOISY)
def _encoder(step: Any) -> Op:
    tables = _tables(step)
    if type(step).__name__ in ("CatBoostEncoder", "LeaveOneOutEncoder"):
        tables = {}  # Their tables hold sums and counts, and not the outputs.
    outputs = {
        name: getattr(table, "columns", [name]) for name, table in tables.items()
    }
    return _fault(step) or _in_place(step, [step], outputs)


@_listed("SummaryEncoder", f"{_HANDLING} quantiles m")
def _summary(step: Any) -> Op:
    parts = step.encoder_list
    outputs = {name: [name] for name in step.cols}
    return _fault(parts[0]) or _in_place(step, parts, outputs)


def _in_place(step: Any, parts: list[Any], outputs: dict[Any, Any]) -> Op:
    """Put the outputs of all `parts` for a column in the place of that column."""
    categories = _categories(parts[0])

    def build(names: list[Any], given: Rows | None) -> Op:
        # An encoder of several parts restores the order of fit.
        order = names if step is parts[0] else step.feature_names_in_
        owners = [
            name
            for name in order
            for part in parts
            if name in categories or part is parts[0]
            for output in outputs.get(name, [name])
            if output not in _dropped(part)
        ]
        return _lookup(parts[0], names, owners, categories)

    return by_name(step, build)


@_listed("MultiHotEncoder", f"{_HANDLING} delimiter use_cat_names")
def _multi_hot(step: Any) -> Op:
    """List the items in the cells of fit. It forgets which of them came together."""
    tables = {table["col"]: table for table in step.mapping}

    def build(names: list[Any], given: Rows | None) -> Op:
        owners = [
            name
            for name in names
            for output in (tables[name]["columns"] if name in tables else [name])
            if output not in _dropped(step)
        ]
        items = {
            name: table["item_pos"] if holds_words(names, name, given) else ()
            for name, table in tables.items()
        }
        return _lookup(step, names, owners, items, forgets=items, reads_words=True)

    return by_name(step, build)


@_listed(
    "HashingEncoder",
    f"{_BASE} {_GROUPS} n_components hash_method max_process max_sample "
    "process_creation_method",
)
def _hashing(step: Any) -> Op:
    """List no category: it counts those of all its columns together, and keeps none."""
    owner = step.cols[0] if len(step.cols) == 1 else None
    counts = {f"col_{k}" for k in range(step.n_components * bool(step.cols))}
    categories = dict.fromkeys(step.cols, ())

    def build(names: list[Any], given: Rows | None) -> Op:
        owners = [owner] * len(counts - {*_dropped(step)})
        owners += [name for name in names if name not in (*step.cols, *_dropped(step))]
        return _lookup(
            step, names, owners, categories, forgets=step.cols, reads_words=True
        )

    return by_name(step, build)


@_listed("NestedCVWrapper", "feature_encoder cv shuffle random_state")
def _cross_fitted(step: Any) -> Op | None:
    op = converted("transformer", parse(step.feature_encoder))
    return None if isinstance(op, Opaque) else op


@_listed("PolynomialWrapper", "feature_encoder")
def _for_each_class(step: Any) -> Op | None:
    """Put the other columns first, and then the encoded ones, once for each class."""
    parts = list(step.feature_encoders.values())
    for part in parts:
        op = converted("transformer", parse(part))
        if (
            isinstance(op, Opaque)
            or getattr(op, "reads_words", False)
            or _dropped(part)
        ):
            return None
    categories = _categories(parts[0])

    def build(names: list[Any], given: Rows | None) -> Op:
        owners = [name for name in names if name not in categories]
        return _lookup(parts[0], names, owners + parts[0].cols * len(parts), categories)

    return by_name(parts[0], build)


def _lookup(
    step: Any, names: list[Any], owners: list[Any], categories: Any, **fields: Any
) -> Op:
    fields["takes_unseen"] = step.handle_unknown != "error"
    return lookup(names, owners, categories, step.handle_missing != "error", **fields)


def _dropped(step: Any) -> list[Any]:
    return step.invariant_cols if step.drop_invariant else []


def _tables(step: Any) -> dict[Any, Any]:
    """Return an encoder's table for each column. With no `cols`, it applies none."""
    if not list(step.cols):
        return {}
    if isinstance(step.mapping, dict):
        return step.mapping
    return {table["col"]: table["mapping"] for table in step.mapping}


def _categories(step: Any) -> dict[Any, list[Any]]:
    """Return the raw categories, with the rare ones in place of the name of their group."""
    found = {}
    for name, table in _tables(getattr(step, "ordinal_encoder", None) or step).items():
        rare = getattr(step, "min_group_lumping_", {}).get(name, {})
        groups = {*rare.values()}
        found[name] = [*(value for value in table.index if value not in groups), *rare]
    return found


def _fault(step: Any) -> Opaque | None:
    """Say why a row's output is no fixed function of each category, if it is not."""
    if getattr(step, "composite_cols", None):
        reason = "encodes several columns as one. Leave out composite_cols, and refit."
    elif callable(step.handle_unknown) or callable(step.handle_missing):
        reason = (
            "calls a function for unknown or missing values, which may do anything. Give "
            "a number or a named option instead."
        )
    elif getattr(step, "mapping_supplied", False) and not all(
        isinstance(code, Real) and code % 1 == 0
        for table in _tables(step).values()
        for code in table
    ):
        reason = (
            "cuts the numbers of its mapping to whole ones, unless another row of the "
            "batch is unknown. Map to whole numbers."
        )
        return Opaque(reason, is_enumerable=False)
    else:
        return None
    return Opaque(reason, is_unlisted=True)
