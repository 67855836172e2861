"""Increasing functions of single raw columns, computed by the steps themselves."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._utils._rows import like
from .._utils._table import Table
from ._flatten import Step


@dataclass(frozen=True)
class Stage:
    """A step that maps each column alone, from values `inputs` to values `outputs`.

    `positions` says where those stand in `template`, an input of the step, and
    `labels` which raw columns they come from.
    """

    step: Step
    template: Table
    dtype: type
    positions: np.ndarray
    inputs: np.ndarray
    outputs: np.ndarray
    labels: list[Any]

    def __call__(self, values: np.ndarray) -> np.ndarray:
        is_gap = np.isnan(values)
        # Every known step takes a 1.
        rows: np.ndarray = np.ones((len(values), self.template.width), self.dtype)
        rows[:, self.positions] = np.where(is_gap, 1, values)
        try:
            with np.errstate(all="ignore"):
                output = self.step.estimator.transform(like(self.template.data, rows))
        except ValueError as error:
            raise self._undefined(values, np.nanargmin(values)) from error
        result = Table(output).numbers(self.positions)
        if not np.isfinite(result).all():
            raise self._undefined(values, np.isfinite(result).argmin())
        return np.where(is_gap, np.nan, result)

    def _undefined(self, values: np.ndarray, entry: Any) -> ValueError:
        return ValueError(
            f"The threat can take column {self.labels[entry % values.shape[1]]!r} to "
            f"where {self.step} gets {values.flat[entry]:g}, and has no finite value. "
            "Give that column bounds that keep it in the step's domain."
        )


@dataclass(frozen=True)
class Curves:
    """The value of each path, which is a monotone function of one movable column.

    The first values are the movable columns, and each stage adds more. The real
    steps are run because one with ties, such as QuantileTransformer, jumps where a
    formula rounded otherwise would not.
    """

    stages: Sequence[Stage]
    paths: np.ndarray
    sources: np.ndarray

    def __call__(self, X: np.ndarray) -> np.ndarray:
        values = np.empty((len(X), self.stages[-1].outputs.max() + 1))
        values[:, : X.shape[1]] = X
        for stage in self.stages:
            values[:, stage.outputs] = stage(values[:, stage.inputs])
        return values[:, self.paths]

    @property
    def has_one_path_each(self) -> bool:
        """Whether no column reaches the features along two curves."""
        return len(set(self.sources)) == len(self.sources)


def needed_stages(stages: Sequence[Stage], paths: np.ndarray) -> list[Stage]:
    """Return the stages that `paths` depend on, in order."""
    needed: list[Stage] = []
    for stage in reversed(stages):
        if np.isin(stage.outputs, paths).any():
            needed.insert(0, stage)
            paths = np.r_[paths, stage.inputs]
    return needed
