"""The reconstruction attack of Kwatra and Torra."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from tqdm.auto import tqdm

from ..data._levels import find_levels
from ..data._matrices import dense, row_blocks
from ..data._params import RandomState, check_count, check_size
from ..data._saving import saved_by_name
from ..data._searches import stops_a_search
from ..transformers._draw import check_draw_size, check_synthesizer, synthesize
from ._alignment import comparable_units, nearest_rows
from ._blockwise import ColumnStats, LazyRows, batches
from ._inverse import Inverse
from ._matching import MatchRule, snap
from ._raw_columns import RawColumns
from ._reconstruction_result import (
    ReconstructionResult,
    accuracies,
    beats_baseline,
    beats_control,
    verdict,
)
from ._release import Sample, intercept
from ._scorer import AuditScorer

# Aligning costs rows x synthetic rows x columns.
_MAX_SYNTHETIC_ROWS = 5000


@saved_by_name
@dataclass(eq=False, kw_only=True)
class ReconstructionAttack(AuditScorer):
    """Guess sensitive values from synthetic rows projected by a released PCA.

    The attacker synthesises as many rows as there are real ones, up to 5,000, and
    projects them onto the intercepted components and back. Each real row is then
    aligned with the nearest of these on its other attributes, whose sensitive
    values are the guess. That alignment is our reading of Kwatra and Torra (2023).

    This attack is weak. Where it detects no leak, run
    :class:`InformedReconstructionAttack` and :class:`MembershipInferenceAttack`.

    Parameters
    ----------
    synthesizer : object or None, default=None
        Anything with ``fit(X)`` and ``sample(n)``; a copy is trained, once for each
        data set in each process. None is a Gaussian copula. It gets the raw columns, with
        text as codes, and a median for each missing value.
    fraction : float, default=1.0
        The share of the rows that the synthesizer learns from.
    tolerance : float, default=0.5
        A guess S at a continuous value O is right if ``|O - S| <= tolerance * |S|``.
    sensitive : int, str, list of those or None, default=None
        The columns to guess, all hidden at once. With None, each takes its turn.
    discrete : "auto", list of int or str, or None, default="auto"
        The columns where a guess is snapped to a valid value, and must be exact.
        "auto" takes those with at most 10 values (fewer, below 50 rows). Text and
        encoded columns always count.
    n_intercepted : int or None, default=None
        The attacker has only this many leading components.
    random_state : int, RandomState or None, default=0
        Seeds the choice of rows, and the synthesizer unless it has its own seed.
    verbose : int, default=0
        Whether to show a progress bar.

    See Also
    --------
    InformedReconstructionAttack : A far stronger attacker, who knows the other rows.
    CTGANSynthesizer : The synthesizer that Kwatra and Torra use.

    References
    ----------
    S. Kwatra and V. Torra, "Data reconstruction attack against principal component
    analysis", slides, SocialSec, 2023.

    M. Giomi, F. Boenisch, C. Wehmeyer and B. Tasnádi, "A unified framework for
    quantifying privacy risk in synthetic data", PoPETs, 2023. The control.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from skpca_robust import PCAProjector, ReconstructionAttack
    >>> X = load_wine().data
    >>> members, others = X[::2], X[1::2]
    >>> ReconstructionAttack().evaluate(PCAProjector(3).fit(members), members, others)
    ReconstructionResult(no leak detected: accuracy 0.8..., control 0.8..., baseline ...)
    """

    synthesizer: Any = None
    fraction: float = 1.0
    tolerance: float = 0.5
    sensitive: Any = None
    discrete: Any = "auto"
    n_intercepted: int | None = None
    random_state: RandomState = 0
    verbose: int = 0

    def __post_init__(self) -> None:
        check_synthesizer(self.synthesizer)
        check_size(self.fraction, "fraction")
        if self.fraction > 1:
            raise ValueError(f"fraction must be in (0, 1], got {self.fraction}.")
        check_size(self.tolerance, "tolerance", zero=True)
        check_count(self.n_intercepted, "n_intercepted", optional=True)

    @stops_a_search
    def __call__(
        self, estimator: Any, X: Any, y: Any = None, sample_weight: Any = None
    ) -> float:
        """Return minus the reconstruction accuracy on `X`. Weights are ignored."""
        attacker = _Attacker(self, estimator, X)
        hits, _ = attacker.attack(attacker.members, attacker.projected)
        return -float(hits.mean())

    def evaluate(
        self, estimator: Any, members: Any, non_members: Any = None
    ) -> ReconstructionResult:
        """Attack the members, and compare with a baseline and a control.

        The baseline takes, for each column, the better of the best constant guess
        and the same alignment with synthetic rows that were not projected.

        Parameters
        ----------
        estimator : fitted PCA, or a pipeline or search that holds one
            The release. Imputers, encoders, scalers and samplers may precede the PCA.
        members : array-like, sparse matrix or data frame
            Raw rows that it was fitted on.
        non_members : array-like, sparse matrix or data frame, default=None
            Rows from the same source that it never saw, for the control.

        Returns
        -------
        ReconstructionResult
            The accuracy, and what it must beat to show a leak.
        """
        attacker = _Attacker(self, estimator, members)
        release, raw, rule = attacker.release, attacker.raw, attacker.rule
        others = None if non_members is None else release.read(non_members)
        hits, nearest = attacker.attack(attacker.members, attacker.projected)
        baseline = attacker.baseline()
        leak, control = beats_baseline(hits, baseline), None
        if others is not None:
            control, _ = attacker.attack(others, attacker.projected)
            leak = leak and beats_control(hits, control)

        is_single = (raw.table.dtypes == "f").all()
        guessed = np.empty(raw.values.shape, np.float32 if is_single else np.float64)
        for span, block in row_blocks(raw.values):
            guessed[span] = block
            guessed[span, rule.columns] = attacker.projected.guesses(nearest[span])
        rows = np.arange(len(guessed))
        return ReconstructionResult(
            **accuracies(hits, _variance_of_pool(hits, nearest)),
            features=raw.labels(rule.columns),
            control=None if control is None else float(control.mean()),
            baseline=float(baseline.mean()),
            n_exact=None,
            exact_features=None,
            **verdict(leak, release.doubt([release.step])),
            X_reconstructed=raw.report(guessed, rows),
            rows=rows,
            unexamined=release.unexamined([release.step]),
            not_undone=tuple(raw.labels(attacker.inverse.not_undone)),
        )


class _Pool(NamedTuple):
    """Synthetic rows: as the PCA's inputs, and their values in the attacked columns."""

    inputs: np.ndarray
    answers: np.ndarray

    def guesses(self, nearest: np.ndarray) -> np.ndarray:
        return np.take_along_axis(self.answers, nearest, axis=0)


class _Attacker:
    """The synthetic rows before and after projection, and the means to align with them."""

    def __init__(self, settings: ReconstructionAttack, estimator: Any, X: Any) -> None:
        self.release = release = intercept(estimator, settings.n_intercepted)
        self.members, self.verbose = release.read(X), settings.verbose
        n_rows, width = self.members.inputs.shape
        n_drawn = min(n_rows, _MAX_SYNTHETIC_ROWS)
        check_draw_size(n_drawn, width)
        self.raw = raw = RawColumns(release, self.members)
        self.inverse = inverse = Inverse(release, raw, self.members.inputs)
        attacked = self._choose_columns(settings.sensitive)
        levels = (
            find_levels(raw.values, raw.columns, settings.discrete) | inverse.levels
        )
        self.rule = MatchRule(attacked, levels, settings.tolerance)

        hidden = attacked[:, None] if settings.sensitive is None else [attacked]
        self.groups = [np.flatnonzero(np.isin(inverse.sources, h)) for h in hidden]
        stats = ColumnStats.of(block for _, block in row_blocks(self.members.inputs))
        # An input that mixes columns would carry the hidden ones into the alignment.
        ranges = np.where(inverse.sources >= 0, stats.high - stats.low, 0)
        scale = release.clipping.scale
        self.units = scale * comparable_units(ranges / scale)

        values = synthesize(
            settings.synthesizer,
            LazyRows(raw.filled, raw.values.shape, raw.table.width),
            [j for j in levels if j in inverse.undone],
            n_known=max(round(settings.fraction * n_rows), 2),
            n_drawn=n_drawn,
            random_state=settings.random_state,
        )
        inputs = release.encode(raw.write(inverse.admissible(values)))
        self.synthetic = _Pool(inputs, snap(values, levels)[:, attacked])
        inputs = release.project(inputs)
        self.projected = _Pool(inputs, snap(inverse(inputs), levels)[:, attacked])

    def attack(
        self, sample: Sample, pool: _Pool
    ) -> tuple[np.ma.MaskedArray, np.ndarray]:
        """Return which guesses from `pool` are right, and the row that each is from."""
        values, columns = self.raw.read(sample), self.rule.columns
        n_rows, scaled_pool = values.shape[0], pool.inputs / self.units
        nearest = np.empty(
            (n_rows, len(self.groups)), np.min_scalar_type(len(scaled_pool))
        )
        hits = np.ma.masked_all((n_rows, len(columns)), dtype=bool)
        with tqdm(total=n_rows, unit="row", disable=not self.verbose) as progress:
            for span, block in row_blocks(sample.inputs, width=512):
                nearest[span] = nearest_rows(
                    block / self.units, scaled_pool, self.groups
                )
                truth = dense(values[span])[:, columns]
                hits[span] = self.rule.hits(pool.guesses(nearest[span]), truth)
                progress.update(len(block))
        return hits, nearest

    def baseline(self) -> np.ma.MaskedArray:
        """Return the hits of the better guess without the release, for each column."""
        rule = self.rule
        unaided, _ = self.attack(self.members, self.synthetic)
        guess = rule.best_constant(self.synthetic.answers)
        constant = np.ma.vstack(
            [
                rule.hits(guess, b[:, rule.columns])
                for _, b in row_blocks(self.raw.values)
            ]
        )
        is_better = unaided.mean(axis=0) > constant.mean(axis=0)
        return np.ma.where(is_better.filled(False), unaided, constant)

    def _choose_columns(self, sensitive: Any) -> np.ndarray:
        undone = self.inverse.undone
        if sensitive is None:
            return undone
        chosen = self.raw.columns.select(sensitive, "sensitive")
        if lost := self.raw.labels(np.setdiff1d(chosen, undone)):
            raise ValueError(
                f"sensitive names {lost}, which the steps before the PCA drop, mix or "
                "merge, so that they cannot be undone. Choose among "
                f"{self.raw.labels(undone[:10])}, or use MembershipInferenceAttack."
            )
        if not 0 < len(chosen) < len(undone):
            raise ValueError(
                "sensitive must name some columns, and leave others to align on. "
                "With None, each column takes its turn."
            )
        return chosen


def _variance_of_pool(hits: np.ma.MaskedArray, nearest: np.ndarray) -> float:
    """Return the accuracy's variance from guesses that share a synthetic row.

    With that from the real rows, this is the two-way clustered variance of Cameron,
    Gelbach and Miller (2011).
    """
    rates, n_pool = hits.mean(axis=0), int(nearest.max()) + 1
    totals, squares = np.zeros(n_pool), 0.0
    for span in batches(*hits.shape):
        residuals = (hits[span] - rates).filled(0)
        sources = np.broadcast_to(nearest[span], residuals.shape)
        totals += np.bincount(sources.ravel(), residuals.ravel(), n_pool)
        squares += np.square(residuals).sum()
    return max(float(totals @ totals - squares), 0.0) / int(hits.count()) ** 2
