"""Whether each fitted step is private, independent of the data, or neither."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from decimal import ROUND_CEILING, Context
from typing import Any

import numpy as np
from sklearn import preprocessing, random_projection
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils.validation import check_is_fitted

from .._dp._step import PrivateStep, Spend
from .._steps._flatten import Step, flatten, parts_of
from ..projection._random import RandomProjector

PRIVATE, INDEPENDENT, NOT_PRIVATE = "private", "independent", "not private"

# These learn nothing but the number of columns, and treat each row by itself.
_DATA_BLIND = (
    preprocessing.Binarizer,
    preprocessing.Normalizer,
    preprocessing.PolynomialFeatures,
    random_projection.GaussianRandomProjection,
    random_projection.SparseRandomProjection,
    RandomProjector,
)
_SCALERS = (
    preprocessing.MaxAbsScaler,
    preprocessing.MinMaxScaler,
    preprocessing.RobustScaler,
    preprocessing.StandardScaler,
)
_ENCODERS = (preprocessing.OneHotEncoder, preprocessing.OrdinalEncoder)
_CONTAINERS = (ColumnTransformer, FeatureUnion, Pipeline)
_UNKNOWN = "not known to be private or to ignore the rows"


@dataclass(frozen=True)
class StepVerdict:
    """One step's line in a report. A step that is not private has infinite epsilon."""

    name: str
    kind: str
    verdict: str
    reason: str
    epsilon: float
    delta: float


Finding = tuple[StepVerdict, Spend | None]


def rounded_up(cost: float) -> str:
    """Write three digits that do not understate, but for a float's last bits."""
    return f"{float(Context(3, ROUND_CEILING).create_decimal(f'{cost:.12g}')):g}"


def children(step: Step, *, fitted: bool) -> list[Step] | None:
    """Return the steps in a container, which fits each once; None for all else."""
    container = step.estimator
    if isinstance(container, Pipeline):
        parts = container.steps
    elif isinstance(container, FeatureUnion):
        parts = container.transformer_list
    elif isinstance(container, ColumnTransformer) and fitted:
        check_is_fitted(container)
        # A part with no columns is never fitted, and has no output.
        spans = container.output_indices_
        parts = [
            (key, part)
            for key, part, _ in container.transformers_
            if spans[key].stop > spans[key].start or _is_fitted(part)
        ]
    elif isinstance(container, ColumnTransformer):
        parts = [(key, part) for key, part, _ in container.transformers]
        parts.append(("remainder", container.remainder))
    else:
        return None
    return [
        Step(f"{step.name}__{key}" if step.name else key, part)
        for key, part in parts
        if not (part is None or isinstance(part, str))
    ]


def judge(step: Step, public: Collection[str]) -> Iterator[Finding]:
    """Yield a verdict on each step inside `step`, with the spend of private ones."""
    estimator = step.estimator
    if step.name in public:
        yield _finding(step, INDEPENDENT, "declared public by the caller; not checked")
        # The word covers a container, and not what was fitted inside it.
        if isinstance(estimator, _CONTAINERS):
            yield from _judge_parts(step, public)
    elif type(estimator) is FrozenEstimator:
        yield from judge(Step(step.name, estimator.estimator), public)
    elif hasattr(estimator, "cv_results_"):
        reason = "its choice and scores come from the rows, and each fit spent again"
        yield _finding(step, NOT_PRIVATE, reason)
        if hasattr(estimator, "best_estimator_"):
            yield from judge(Step(step.name, estimator.best_estimator_), public)
    elif isinstance(estimator, _CONTAINERS):
        if fault := _container_fault(estimator):
            yield _finding(step, NOT_PRIVATE, fault)
        yield from _judge_parts(step, public)
    elif isinstance(estimator, PrivateStep) and _is_ours(estimator):
        check_is_fitted(estimator)
        yield _judge_private(step, Spend(**estimator._spent))
    elif fault := _fault(estimator):
        yield _finding(step, NOT_PRIVATE, fault)
    else:
        yield _finding(step, INDEPENDENT, "learns nothing from the rows")


def _judge_parts(step: Step, public: Collection[str]) -> Iterator[Finding]:
    for part in children(step, fitted=True) or ():
        yield from judge(part, public)
    if not isinstance(step.estimator, ColumnTransformer):
        return
    # It fits clones, and keeps the originals with whatever they had learned.
    for original in children(step, fitted=False) or ():
        for part in parts_of(original.estimator) if original.name not in public else ():
            if _holds_own_fit(part) and (isinstance(part, PrivateStep) or _fault(part)):
                reason = "was fitted beforehand, and that fit is kept too: pass a clone"
                yield _finding(Step(original.name, part), NOT_PRIVATE, reason)


def _holds_own_fit(estimator: Any) -> bool:
    is_frozen = type(estimator) is FrozenEstimator
    return not is_frozen and "n_features_in_" in vars(estimator)


def _finding(
    step: Step, verdict: str, reason: str, spend: Spend | None = None
) -> Finding:
    cost = spend[:2] if spend else (0.0 if verdict == INDEPENDENT else np.inf, 0.0)
    kind = type(step.estimator).__name__
    return StepVerdict(step.name, kind, verdict, reason, *cost), spend


def _judge_private(step: Step, spend: Spend) -> Finding:
    faults = []
    if spend.is_seeded:
        faults.append("its seed gives the noise away: fit with random_state=None")
    if spend.has_read_classes:
        faults.append("its classes were read from y: give classes")
    if faults:
        return _finding(step, NOT_PRIVATE, "; ".join(faults))
    noise = "Gaussian noise" if spend.delta else "Laplace noise"
    if spend.training:
        noise = f"{spend.training[1]} steps of DP-SGD"
    epsilon, delta = rounded_up(spend.epsilon), rounded_up(spend.delta)
    reason = f"epsilon {epsilon}, delta {delta}, by {noise}"
    return _finding(step, PRIVATE, reason, spend)


def _fault(estimator: Any) -> str | None:
    """Say how a step without noise depends on the rows. A subclass is not known."""
    kind = type(estimator)
    if kind in _DATA_BLIND:
        return None
    if kind in _SCALERS:
        return "stores exact statistics of each column: use DPPCA(standardize=True)"
    if kind in _ENCODERS:
        return _encoder_fault(estimator)
    if kind is SimpleImputer:
        return _imputer_fault(estimator)
    if kind is preprocessing.FunctionTransformer:
        function = estimator.func
        is_elementwise = isinstance(function, np.ufunc) and function.signature is None
        if function is None or (is_elementwise and not estimator.kw_args):
            return None
        return (
            "its function may mix rows or hold their values: if not, name it in public"
        )
    return _UNKNOWN


def _encoder_fault(encoder: Any) -> str | None:
    """Hold the settings to the fitted state, since they may have changed since."""
    given = encoder.categories
    if isinstance(given, str) or not _are_equal(given, encoder.categories_):
        return "learned its categories from the rows: give categories, and refit"
    limits = encoder.min_frequency, encoder.max_categories
    if limits != (None, None) or hasattr(encoder, "infrequent_categories_"):
        return "counted which categories are infrequent"
    return None


def _imputer_fault(imputer: Any) -> str | None:
    fills = [0, "missing_value"] if imputer.fill_value is None else [imputer.fill_value]
    statistics = imputer.statistics_.tolist()
    is_constant = all(value in fills or value != value for value in statistics)
    if imputer.strategy != "constant" or not is_constant:
        return "stores a statistic of each column: use strategy='constant', and refit"
    if imputer.indicator_ is not None:
        return "its indicator learned which columns have gaps"
    if not imputer.keep_empty_features or any(value != value for value in statistics):
        return (
            "learned which columns are empty: set keep_empty_features=True, and refit"
        )
    return None


def _are_equal(given: Any, fitted: Any) -> bool:
    def values(lists: Any) -> list[list[Any]]:
        return [[v if v == v else None for v in column] for column in lists]

    return values(given) == values(fitted)


def _container_fault(container: Any) -> str | None:
    if type(container) not in _CONTAINERS and not _is_ours(container):
        return _UNKNOWN
    if not isinstance(container, ColumnTransformer):
        return None
    for *_, columns in container.transformers:
        if callable(columns) and type(columns) is not make_column_selector:
            return "a function chose its columns, and may have read the rows"
    least, most = _density_range(container)
    if least < container.sparse_threshold <= most:
        return "the rows decided if its output is sparse: refit with sparse_threshold=0"
    return None


def _density_range(container: ColumnTransformer) -> tuple[float, float]:
    """Bound the share of stored entries in its output, whatever the rows."""
    least = most = total = 0
    for key, part, _ in container.transformers_:
        span = container.output_indices_[key]
        low = high = width = span.stop - span.start
        for step in flatten(part) if width else ():
            encoder = step.estimator
            if (
                isinstance(encoder, preprocessing.OneHotEncoder)
                and encoder.sparse_output
            ):
                high = encoder.n_features_in_
                is_full = encoder.drop is None and encoder.handle_unknown == "error"
                low = high if is_full else 0
            elif isinstance(encoder, PrivateStep):
                low = high = width
            elif high < width or isinstance(encoder, _CONTAINERS):
                low, high = 0, width
        least, most, total = least + low, most + high, total + width
    return least / max(total, 1), most / max(total, 1)


def _is_ours(estimator: Any) -> bool:
    return type(estimator).__module__.startswith("skpca_robust.")


def _is_fitted(estimator: Any) -> bool:
    return hasattr(estimator, "n_features_in_")
