"""The informed attack on many members in turn, and the resamples that test it."""

from typing import NamedTuple

import numpy as np

from ..data._levels import find_levels
from ..data._matrices import dense, row_blocks, sample_rows
from ._blockwise import ColumnStats
from ._inverse import Inverse
from ._matching import MatchRule, snap
from ._missing_row import KnownSums, Solver
from ._raw_columns import N_EXAMPLES, RawColumns
from ._release import Release, Sample
from ._scaler_means import ScalerMeans

# Beating all of so many is a test at 2.5%.
_N_NULL_RESAMPLES = 39
_N_HALF_SAMPLES = 32


class Recovery(NamedTuple):
    """Estimates of the targets' raw values, and how they compare with the truth."""

    values: np.ndarray
    hits: np.ma.MaskedArray
    n_exact: int
    is_exact_column: np.ndarray


class LeaveOneOut:
    """The targets, and all that stays the same from one attack on them to the next."""

    def __init__(
        self,
        release: Release,
        members: Sample,
        tolerance: float,
        max_samples: int | None,
        seed: int,
    ) -> None:
        self.release, self.inputs, n_rows = release, members.inputs, len(members.table)
        self.weights = release.multiplicities(n_rows)
        release.check_trained_on(self.inputs, self.weights, "members")
        if n_rows < 2:
            raise ValueError("members has one row, so none is left to know. Give more.")
        self.targets = sample_rows(n_rows, max_samples, seed)
        self.chosen = sample_rows(n_rows, N_EXAMPLES, seed + 1)
        self.rng = np.random.default_rng(seed + 2)
        self.raw = raw = RawColumns(release, members)
        self.truth = dense(raw.values[self.targets])
        self.inverse = inverse = Inverse(release, raw, self.inputs)
        levels = find_levels(raw.values, raw.columns, "auto") | inverse.levels
        self.rule = MatchRule(inverse.undone, levels, tolerance)
        self.as_trained = ColumnStats.of(
            release.as_trained(block) for _, block in row_blocks(self.inputs)
        )

        self.sums = KnownSums.of(release, self.inputs, self.weights)
        self.trained_targets = release.as_trained(dense(self.inputs[self.targets]))
        self.solver = Solver(
            release, release.as_trained(dense(self.inputs[self.chosen]))
        )

        self.scalers = ScalerMeans(release, members.table, n_rows)
        self.scalers.drop_foreign()
        self.is_exposed = self.scalers.exposed()
        exposed_sources = inverse.sources[self.is_exposed]
        self.is_exposed_column = np.isin(np.arange(raw.table.width), exposed_sources)
        self.from_scalers = np.zeros(len(self.is_exposed))
        if self.is_exposed.any():
            self.from_scalers = self.scalers.each_left_out(
                members.table.take(self.targets)
            )

    def attack(self, sums: KnownSums) -> Recovery:
        """Recover each target, from these sums less its own share."""
        release, rows = self.release, self.trained_targets
        solved, is_solved = np.zeros_like(rows), np.ones(len(rows), dtype=bool)
        if not self.is_exposed.all():
            solved, is_solved = self.solver.each_left_out(
                sums,
                rows,
                self.weights[self.targets],
                np.isin(self.targets, self.chosen),
            )
        # A row that DPPCA clipped is exposed if what it was clipped to comes back.
        is_back = self.as_trained.are_close(solved, rows)
        is_whole = (is_back | self.is_exposed).all(axis=1) & is_solved
        says_anything = self.as_trained.std.any() or self.is_exposed.any()

        estimates = np.where(
            self.is_exposed, self.from_scalers, release.as_inputs(solved)
        )
        values, truth, rule = self.inverse(estimates), self.truth, self.rule
        is_close = self.raw.stats.are_close(values, truth) & ~np.isnan(values)
        for j in self.inverse.levels:
            is_close[:, j] = values[:, j] == truth[:, j]
        guesses = snap(values, rule.levels)[:, rule.columns]
        # A relative tolerance alone would call 1e-12 a wrong guess at 0.
        hits = rule.hits(guesses, truth[:, rule.columns]) | is_close[:, rule.columns]
        varies = (
            np.fmax.reduce(truth) - np.fmin.reduce(truth) > 0.02 * self.raw.stats.std
        )
        is_exact_column = (is_close | np.isnan(truth)).all(axis=0) & varies
        return Recovery(
            values, hits, int(is_whole.sum() * says_anything), is_exact_column
        )

    def confirm(self, found: Recovery, is_accurate: bool) -> np.ndarray:
        """Say if the whole rows, the whole columns and the accuracy are beyond chance.

        At best, a release that leaks nothing is the exact PCA of the population. The
        members stand for that population, and resamples of them for its samples. A
        finding counts only if no resample gives as much.
        """

        def measure(recovery: Recovery) -> np.ndarray:
            from_pca = recovery.is_exact_column & ~self.is_exposed_column
            return np.array([recovery.n_exact, from_pca.sum(), recovery.hits.sum()])

        observed = measure(found)
        is_claimed = [True, True, is_accurate and not self.is_exposed.any()]
        stands = (observed > 0) & is_claimed
        if found.n_exact < len(self.targets) / 4:
            for _ in range(_N_NULL_RESAMPLES):
                if stands.any():
                    sums = self._resample(1).less_error(self.release, self.sums)
                    stands &= observed > measure(self.attack(sums))
        return stands

    def variance_of_known_rows(self, found: Recovery) -> float:
        """Return the accuracy's variance over the known rows, for a fixed release.

        It is far from normal, so the variance is raised until an interval spans three
        deviations. Those hold 95% of any distribution with one mode.
        """
        # Half samples lie as far from the members as another sample would.
        accuracies = [
            self.attack(self._resample(2)).hits.mean() for _ in range(_N_HALF_SAMPLES)
        ]
        shifts = np.subtract(accuracies, found.hits.mean())
        return float((3 / 1.96) ** 2 * np.square(shifts).mean())

    def _resample(self, thinning: int) -> KnownSums:
        n_rows = self.weights.sum()
        counts = self.rng.multinomial(max(n_rows // thinning, 1), self.weights / n_rows)
        return KnownSums.of(self.release, self.inputs, counts * n_rows / counts.sum())
