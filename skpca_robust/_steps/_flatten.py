"""Flatten any nesting of pipelines, searches and frozen estimators."""

from typing import Any, NamedTuple

from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline


class Step(NamedTuple):
    """An estimator, with the name by which `set_params` would reach it."""

    name: str
    estimator: Any

    def __str__(self) -> str:
        kind = type(self.estimator).__name__
        return f"step {self.name!r} ({kind})" if self.name else kind


def flatten(estimator: Any, name: str = "", *, samplers: bool = False) -> list[Step]:
    """Return the steps that a row passes through, in order.

    Samplers act only in `fit`, and are left out unless `samplers` asks for them.
    """
    if estimator is None or isinstance(estimator, str):
        return []
    if isinstance(estimator, FrozenEstimator):
        return flatten(estimator.estimator, name, samplers=samplers)
    if is_sampler(estimator) and not samplers:
        return []
    if hasattr(estimator, "best_estimator_"):
        return flatten(estimator.best_estimator_, name, samplers=samplers)
    if isinstance(estimator, Pipeline):
        return [
            step
            for key, child in estimator.steps
            for step in flatten(
                child, f"{name}__{key}" if name else key, samplers=samplers
            )
        ]
    return [Step(name, estimator)]


def is_sampler(estimator: Any) -> bool:
    """Whether this is one of imbalanced-learn's samplers, and not a pipeline of them."""
    transforms = isinstance(estimator, Pipeline) or hasattr(estimator, "transform")
    return hasattr(estimator, "fit_resample") and not transforms


def overriding_wrappers(estimator: Any) -> list[Step]:
    """Return the wrappers that `flatten` sees through, but that have code of their own."""
    if isinstance(estimator, FrozenEstimator):
        inner = [estimator.estimator]
    elif hasattr(estimator, "best_estimator_"):
        inner = [estimator.best_estimator_]
    elif isinstance(estimator, Pipeline):
        inner = [child for _, child in estimator.steps]
    else:
        return []
    overrides = any(
        kind.__module__.split(".")[0] not in ("sklearn", "imblearn")
        and not {"predict", "transform", "__getattr__"}.isdisjoint(vars(kind))
        for kind in type(estimator).__mro__
    )
    found = [step for child in inner for step in overriding_wrappers(child)]
    return [Step("", estimator)] * overrides + found


def parts_of(estimator: Any) -> list[Any]:
    """Return an estimator and all that it holds, but for what is frozen."""
    if isinstance(estimator, FrozenEstimator) or not hasattr(estimator, "get_params"):
        return []
    frozen = [
        f"{name}__"
        for name, value in estimator.get_params().items()
        if isinstance(value, FrozenEstimator)
    ]
    return [estimator] + [
        value
        for name, value in estimator.get_params().items()
        if hasattr(value, "get_params") and not name.startswith(tuple(frozen))
    ]
