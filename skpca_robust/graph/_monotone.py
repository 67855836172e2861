"""Increasing functions of single raw columns, computed by the steps themselves."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from ..data._frames import like
from ..data._rows import Rows
from ._ops import Factor
from ._source import Source


@dataclass(frozen=True)
class Stage:
    """A step that maps each column alone, from values `inputs` to values `outputs`.

    `positions` says where those stand in `template`, an input of the step, and
    `labels` which raw columns they come from. Where the rows' dtypes may give the step
    another precision than `dtype`, it errs by up to ``slack * (|output| + shift)``.
    The coarsest is its `precision`.

    For bins, the values are the step's output times `sums`, and come from the inputs at
    `owners`.
    """

    step: Source
    template: Rows
    positions: np.ndarray
    inputs: np.ndarray
    outputs: np.ndarray
    labels: list[Any]
    dtype: np.dtype = field(default=np.dtype("d"))
    slack: float = 0.0
    shift: Any = 0.0
    sums: Factor | None = None
    owners: np.ndarray | None = None
    precision: np.dtype = field(default=np.dtype("d"))

    def __call__(self, values: np.ndarray) -> np.ndarray:
        try:
            result = self.unchecked(values)
        except ValueError as error:
            raise self._undefined(values, np.nanargmin(values)) from error
        if self.sums is None:
            is_finite = np.isfinite(result) | np.isnan(values)
            if not is_finite.all():
                raise self._undefined(values, is_finite.argmin())
        return result

    def unchecked(self, values: np.ndarray) -> np.ndarray:
        """Return what the step gives, finite or not, and NaN for a missing value."""
        is_missing = np.isnan(values)
        result = self._transform(np.where(is_missing, 0.5, values))
        is_missing = is_missing if self.sums is None else is_missing[:, self.owners]
        return np.where(is_missing, np.nan, result)

    def at_missing(self) -> np.ndarray:
        """Return what the step makes of missing values: NaN if it keeps or refuses them."""
        try:
            return self._transform(np.full((1, len(self.inputs)), np.nan))[0]
        except ValueError:
            return np.full(len(self.outputs), np.nan)

    def part(self, is_chosen: np.ndarray) -> Self:
        """Return it for some of its inputs."""
        if is_chosen.all():
            return self
        is_given, sums, owners = is_chosen, None, None
        if self.sums is not None and self.owners is not None:
            is_given = is_chosen[self.owners]
            sums = self.sums[:, np.flatnonzero(is_given)]
            owners = (is_chosen.cumsum() - 1)[self.owners[is_given]]
        return replace(
            self,
            positions=self.positions[is_chosen],
            inputs=self.inputs[is_chosen],
            outputs=self.outputs[is_given],
            labels=[self.labels[i] for i in np.flatnonzero(is_chosen)],
            shift=np.broadcast_to(self.shift, is_given.shape)[is_given],
            sums=sums,
            owners=owners,
        )

    def _transform(self, values: np.ndarray) -> np.ndarray:
        # Every listed step takes a half.
        rows: np.ndarray = np.full((len(values), self.template.width), 0.5, self.dtype)
        with np.errstate(all="ignore"):
            rows[:, self.positions] = values
            output = Rows(self.step.estimator.transform(like(self.template.data, rows)))
        if self.sums is not None:
            return output.numbers() @ self.sums
        return output.numbers(self.positions)

    def _undefined(self, values: np.ndarray, entry: Any) -> ValueError:
        return ValueError(
            f"The threat can take column {self.labels[entry % values.shape[1]]!r} to "
            f"where {self.step} gets {values.flat[entry]:g}, and has no finite value. "
            "Give that column bounds that keep it in the step's domain."
        )


@dataclass(frozen=True)
class MonotonePaths:
    """The value of each path, which is a monotone function of one movable column.

    The first values are the movable columns, and each stage adds more. The real
    steps are run because one with ties, such as QuantileTransformer, jumps where a
    formula rounded otherwise would not.
    """

    stages: Sequence[Stage]
    outputs: np.ndarray
    sources: np.ndarray

    def __call__(self, X: np.ndarray, side: int = 0) -> np.ndarray:
        """Return the values; at `side` -1 or 1, a bound on them in any precision."""
        if not self.stages:
            return X.take(self.outputs, axis=1).astype(np.float64, copy=False)
        width = max([X.shape[1], *(stage.outputs.max() + 1 for stage in self.stages)])
        values = np.empty((len(X), width))
        values[:, : X.shape[1]] = X
        for stage in self.stages:
            output = stage(values[:, stage.inputs])
            if side and stage.slack:
                output += side * stage.slack * (np.abs(output) + stage.shift)
            values[:, stage.outputs] = output
        return values[:, self.outputs]

    @property
    def sides(self) -> tuple[int, ...]:
        """The sides that differ."""
        return (-1, 1) if any(stage.slack for stage in self.stages) else (0,)

    @property
    def has_one_path_each(self) -> bool:
        """Whether no column reaches the features along two paths."""
        return len(set(self.sources)) == len(self.sources)


def needed_stages(stages: Sequence[Any], paths: np.ndarray) -> list[Any]:
    """Return the stages that `paths` depend on, in order."""
    needed: list[Any] = []
    for stage in reversed(stages):
        if np.isin(stage.outputs, paths).any():
            needed.insert(0, stage)
            paths = np.r_[paths, stage.inputs]
    return needed
