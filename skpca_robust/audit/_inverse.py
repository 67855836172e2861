"""Undo the steps before the PCA, one raw column at a time."""

from collections.abc import Sequence

import numpy as np
from sklearn.metrics import pairwise_distances_argmin

from ..convert._parse import Step, transform
from ..convert._steps import convert_steps
from ..data._matrices import Matrix, dense, row_blocks
from ..data._rows import Rows
from ..graph._undo import raw_columns
from ._branch_input import BranchInput
from ._matching import snap
from ._raw_columns import RawColumns
from ._release import Release

# A column may lose a few values, as to a category of infrequent ones.
_LEAST_SHARE_UNDONE = 0.9
_N_SECANT_STEPS = 30


class Inverse:
    """Maps the PCA's inputs back to the members' columns.

    The steps only suggest which inputs come from which column. A column counts as
    undone if the members' own values come back. The attacker holds the steps, so
    reading their curves off the members is a short cut, and tells nothing more.

    Attributes
    ----------
    undone, not_undone
        Positions of raw columns.
    sources
        For each input, the undone column that it alone depends on, or -1.
    levels
        The values of each text or encoded column, sorted.
    """

    def __init__(self, release: Release, raw: RawColumns, inputs: Matrix) -> None:
        self.release, self.raw, width = release, raw, raw.table.width
        self.sources, self.undone = np.arange(width), np.arange(width)
        self.levels = {j: np.arange(len(c), dtype=float) for j, c in raw.codes.items()}
        self._first, self._is_linear = np.arange(width), np.ones(width, dtype=bool)
        self._gain, self._offset = np.ones(width), np.zeros(width)
        self._knots: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        self._codebooks: dict[int, tuple[np.ndarray, np.ndarray, np.ndarray]] = {}
        if release.transformers:
            self._learn(inputs)
        self.not_undone = np.setdiff1d(np.arange(width), self.undone)

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """Return raw values, with NaN in the columns that are not undone."""
        values = inputs[:, self._first] * self._gain + self._offset
        for j, knots in self._knots.items():
            values[:, j] = np.interp(inputs[:, self._first[j]], *knots)
        for j, (outputs, images, levels) in self._codebooks.items():
            unit = np.ptp(images, axis=0) + (np.ptp(images, axis=0) == 0)
            points, images = (
                (z - images[0]) / unit for z in (inputs[:, outputs], images)
            )
            values[:, j] = levels[pairwise_distances_argmin(points, images)]
        return np.where(
            np.isin(np.arange(values.shape[1]), self.undone), values, np.nan
        )

    def of_new_row(self, inputs: np.ndarray) -> np.ndarray:
        """Invert one row that may lie between or beyond the knots of the curves."""
        values = self(inputs[None])[0]
        for j, (images, known) in self._knots.items():
            wanted = inputs[self._first[j]]
            nearest = np.argsort(np.abs(images - wanted))[:2]
            points = list(zip(images[nearest] - wanted, known[nearest], strict=True))
            row, damping = self.raw.typical.copy(), 1.0
            # The secant method, with shorter steps where one leaves a step's domain.
            for _ in range(_N_SECANT_STEPS if len(points) == 2 else 0):
                (error, best), (other_error, other) = points[:2]
                if error in (0, other_error):
                    break
                row[j] = best - damping * error * (best - other) / (error - other_error)
                try:
                    with np.errstate(all="ignore"):
                        points.append((self._encode(row[None])[0, j] - wanted, row[j]))
                    points.sort(key=lambda point: abs(point[0]))
                    damping = 1.0 if points[0][1] == row[j] else damping / 2
                except ValueError:
                    damping /= 2
            values[j] = points[0][1]
        return values

    def admissible(self, values: np.ndarray) -> np.ndarray:
        """Keep made-up rows to known categories, and in range unless a step is linear."""
        stats, values = self.raw.stats, snap(values, self.levels)
        return np.where(self._is_linear, values, np.clip(values, stats.low, stats.high))

    def _encode(self, values: np.ndarray) -> np.ndarray:
        """Return the first of each raw column's inputs."""
        return self.release.encode(self.raw.write(values))[:, self._first]

    def _learn(self, inputs: Matrix) -> None:
        release, raw, encoded = self.release, self.raw, set(self.raw.codes)
        sample = raw.table.take(raw.examples[:8])
        self.sources = _sources(release.transformers, sample, self.sources, encoded)
        self.undone, first = np.unique(self.sources, return_index=True)
        self._first = np.zeros_like(self._first)
        self._first[self.undone[self.undone >= 0]] = first[self.undone >= 0]
        self.undone = self.undone[self.undone >= 0]
        known = dense(inputs[raw.examples]), dense(raw.values[raw.examples])

        self._is_linear = np.isin(np.arange(raw.table.width), self.undone)
        self._is_linear[list(encoded)] = False
        self._learn_lines()
        self._is_linear &= self._share_undone(*known) == 1
        others = np.setdiff1d(self.undone, np.flatnonzero(self._is_linear))
        values = _columns(raw.values, others)
        images = _columns(inputs, self._first[others])
        for j, column, image in zip(others.tolist(), values.T, images.T, strict=True):
            if j in encoded:
                self._learn_codebook(j, column, inputs)
            elif knots := _monotone_knots(image, column):
                self._knots[j] = knots
            else:
                self.undone = self.undone[self.undone != j]
        self.undone = np.flatnonzero(self._share_undone(*known) >= _LEAST_SHARE_UNDONE)
        self.sources[~np.isin(self.sources, self.undone)] = -1
        if not len(self.undone):
            raise ValueError(
                "No column can be recovered from the PCA's inputs: they are mixed or "
                f"dropped by {', '.join(map(str, release.transformers))}. Attack the PCA "
                "step alone, on the rows that it receives."
            )

    def _learn_lines(self) -> None:
        low, high = self.raw.stats.low, self.raw.stats.high
        probes = np.array([low, high, low + 0.3 * (high - low)])
        probes = np.where(self._is_linear, probes, self.raw.typical)
        start, end, between = self._encode(probes)
        span = end - start
        self._gain = np.divide(
            high - low, span, out=np.zeros_like(span), where=span != 0
        )
        self._offset = low - start * self._gain
        self._is_linear &= np.abs(between - start - 0.3 * span) <= 1e-5 * np.abs(span)

    def _learn_codebook(self, j: int, column: np.ndarray, inputs: Matrix) -> None:
        levels, rows, counts = np.unique(column, return_index=True, return_counts=True)
        self.levels[j] = levels[~np.isnan(levels)]
        # Of values that are encoded alike, keep the commonest that is not a missing value.
        order = np.lexsort((-counts, np.isnan(levels)))
        outputs = np.flatnonzero(self.sources == j)
        images = dense(inputs[rows[order]])[:, outputs]
        images, kept = np.unique(images, axis=0, return_index=True)
        self._codebooks[j] = outputs, images, levels[order][kept]

    def _share_undone(self, inputs: np.ndarray, truth: np.ndarray) -> np.ndarray:
        values = self(inputs)
        is_back = self.raw.stats.are_close(values, truth) & ~np.isnan(values)
        share = (is_back | np.isnan(truth)).mean(axis=0)
        return share * np.isin(np.arange(len(share)), self.undone)


def _columns(rows: Matrix, positions: np.ndarray) -> np.ndarray:
    if not len(positions):
        return np.empty((0, 0))
    return np.vstack([block[:, positions] for _, block in row_blocks(rows)])


def _monotone_knots(
    image: np.ndarray, column: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return points of the function from `image` to `column`, if it keeps one way."""
    is_known = ~np.isnan(column)
    image, rows = np.unique(image[is_known], return_index=True)
    values = column[is_known][rows]
    steps = np.diff(values)
    # An imputer that takes a number for a missing value puts one point out of line.
    n_against = min((steps < 0).sum(), (steps > 0).sum())
    return (image, values) if len(image) and n_against <= 1 else None


def _sources(
    steps: Sequence[Step], table: Rows, sources: np.ndarray, encoded: set[int]
) -> np.ndarray:
    """Return each output's raw column, or -1. Add those with an encoder to `encoded`."""
    for i, step in enumerate(steps):
        if not isinstance(step.estimator, BranchInput):
            sources = raw_columns(convert_steps([step]), table, sources, encoded)
        elif step.estimator.is_flat:
            return np.full(transform(steps[i:], table).width, -1)
        else:
            sources = sources[step.estimator.positions(table)]
        table = transform([step], table)
    return sources
