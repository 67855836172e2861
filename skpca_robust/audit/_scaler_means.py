"""What scalers give away by their means, wherever they sit before the PCA."""

import copy
from typing import Any

import numpy as np

from ..convert._parse import Step, transform
from ..convert._published import published_mean
from ..data._frames import like
from ..data._rows import Rows
from ._release import Release


class ScalerMeans:
    """Recovers the missing row's input to each scaler, as n times its mean less the rest.

    It works on a copy of the steps, in which those scalers record what they are given
    and can be given something else. The steps after them may then be of any kind.
    """

    def __init__(self, release: Release, known: Rows, n_samples: int) -> None:
        self._copies: dict[int, Any] = {}
        self._steps = [
            Step(step.name, copy.deepcopy(step.estimator, self._copies))
            for step in release.transformers
        ]
        self._taps = []
        for model in self._copies.values():
            if getattr(model, "n_jobs", None):
                model.n_jobs = None  # Another process would keep what is recorded.
            if (mean := published_mean(model, n_samples)) is not None:
                self._taps.append(_Tap(model, mean, n_samples))
        for _, block in known.blocks() if self._taps else ():
            transform(self._steps, block)
        for tap in self._taps:
            tap.is_recording = False
        self._probe = known.take(np.linspace(0, len(known) - 1, 8, dtype=int))
        self._width = release.components.shape[1]

    def drop_foreign(self) -> None:
        """Given all the members, forget the scalers whose means are not theirs."""
        self._taps = [tap for tap in self._taps if tap.has_nothing_left()]

    def among(self, steps: list[Step]) -> list[Step]:
        """Return those of the original steps that hold a mean which is used."""
        tapped = {id(tap.scaler) for tap in self._taps}
        held = (
            {id(self._copies.get(id(p.estimator))) for p in s.walk()} for s in steps
        )
        return [step for step, ids in zip(steps, held, strict=True) if ids & tapped]

    def exposed(self) -> np.ndarray:
        """Return which of the PCA's inputs depend on these scalers' inputs alone."""
        if not self._taps:
            return np.zeros(self._width, dtype=bool)
        low, high = (
            self._run(self._probe, 0, [tap.extremes[side] for tap in self._taps])
            for side in (0, 1)
        )
        return (low != high).any(axis=0) & (low == low[0]).all(axis=0)

    def missing_row(self) -> np.ndarray:
        """Return the PCA's inputs for the one row that is not among the known."""
        return self._run(self._probe, 0, [tap.left for tap in self._taps])[0]

    def _run(self, table: Rows, weight: float, rows: list[np.ndarray]) -> np.ndarray:
        for tap, row in zip(self._taps, rows, strict=True):
            tap.weight, tap.added = weight, row
        with np.errstate(all="ignore"):
            return transform(self._steps, table).numbers()

    def each_left_out(self, members: Rows) -> np.ndarray:
        """Return the PCA's inputs for each of some known rows, were it the missing one."""
        return self._run(members, 1, [tap.left for tap in self._taps])


class _Tap:
    """Stands in for a scaler's `transform`. `left` is n times its mean less all seen."""

    def __init__(self, scaler: Any, mean: np.ndarray, n_samples: int) -> None:
        self.scaler, self._transform, self._mean = scaler, scaler.transform, mean
        self._n_unseen, self._total = n_samples, np.zeros(len(mean))
        self.extremes = np.array([mean, mean])
        self.is_recording, self.weight = True, 1.0
        self.added = np.zeros_like(self._total)
        scaler.transform = self

    def __call__(self, X: Any) -> Any:
        values = Rows(X).numbers()
        if self.is_recording:
            # Sums about the mean lose no digits to a large one.
            self._total += (values - self._mean).sum(axis=0)
            self._n_unseen -= len(values)
            both = np.vstack([self.extremes, values])
            self.extremes = np.array([both.min(axis=0), both.max(axis=0)])
        changed = like(X, self.weight * values + self.added)
        if hasattr(X, "iloc"):
            changed.index = X.index  # A ColumnTransformer joins frames on it.
        return self._transform(changed)

    @property
    def left(self) -> np.ndarray:
        return self._n_unseen * self._mean - self._total

    def has_nothing_left(self) -> bool:
        ranges = np.ptp(self.extremes, axis=0)
        is_constant = ranges <= 1e-12 * np.abs(self._mean)
        return bool(((np.abs(self.left) <= 1e-3 * ranges) | is_constant).all())
