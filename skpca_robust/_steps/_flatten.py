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


def flatten(estimator: Any, name: str = "") -> list[Step]:
    """Return the steps that a row passes through, in order."""
    if estimator is None or isinstance(estimator, str):
        return []
    if isinstance(estimator, FrozenEstimator):
        return flatten(estimator.estimator, name)
    if hasattr(estimator, "best_estimator_"):
        return flatten(estimator.best_estimator_, name)
    if isinstance(estimator, Pipeline):
        return [
            step
            for key, child in estimator.steps
            for step in flatten(child, f"{name}__{key}" if name else key)
        ]
    return [Step(name, estimator)]
