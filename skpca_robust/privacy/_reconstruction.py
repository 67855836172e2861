"""The reconstruction attack of Kwatra and Torra."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from .._synthesis._draw import check_synthesizer, synthesize
from .._utils._columns import Columns
from .._utils._levels import find_levels
from .._utils._params import RandomState, check_count, check_size
from .._utils._rows import Rows, float_dtype, row_blocks
from ._alignment import nearest_rows
from ._reconstruction_result import ReconstructionResult, summarize
from ._release import intercept
from ._schema import Judge

# Aligning costs rows x synthetic rows x columns.
_MAX_SYNTHETIC_ROWS = 5000


@dataclass(eq=False, kw_only=True)
class ReconstructionAttack:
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
        data set in each process. None is a Gaussian copula.
    fraction : float, default=1.0
        The share of the rows that the synthesizer learns from.
    tolerance : float, default=0.5
        A guess S at a continuous value O is right if ``|O - S| <= tolerance * |S|``.
    sensitive : int, str, list of those or None, default=None
        The columns to guess, all hidden at once. With None, each takes its turn.
    discrete : "auto", list of int or str, or None, default="auto"
        The columns where a guess is snapped to a valid value, and must be exact.
        "auto" takes those with at most 10 values (fewer, below 50 rows).
    n_intercepted : int or None, default=None
        The attacker has only this many leading components.
    random_state : int, RandomState or None, default=0
        Seeds the choice of rows, and the synthesizer unless it has its own seed.
    verbose : int, default=0
        Whether to show a progress bar.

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

    def __call__(self, estimator: Any, X: Any, y: Any = None) -> float:
        """Return minus the reconstruction accuracy on `X`."""
        attacker = _Attacker(self, estimator, X)
        return -float(attacker.attack(attacker.members, attacker.projected).mean())

    def evaluate(
        self, estimator: Any, members: Any, non_members: Any = None
    ) -> ReconstructionResult:
        """Attack the members, and compare with a baseline and a control.

        The baseline takes, for each column, the better of the best constant guess
        and the same alignment with synthetic rows that were not projected.

        Parameters
        ----------
        estimator : fitted PCA, or a pipeline or search that holds one
            The release. Scalers may precede the PCA.
        members : {array-like, sparse matrix} of shape (n_members, n_features)
            Rows that it was fitted on.
        non_members : {array-like, sparse matrix}, default=None
            Rows from the same source that it never saw, for the control.

        Returns
        -------
        ReconstructionResult
            The accuracy, and what it must beat to show a leak.
        """
        attacker = _Attacker(self, estimator, members)
        rows, judge = attacker.members, attacker.judge
        control = None
        if non_members is not None:
            others = attacker.release.check_rows(non_members)
            control = attacker.attack(others, attacker.projected)
        reconstructed = np.empty(rows.shape, float_dtype(rows))
        hits = attacker.attack(rows, attacker.projected, reconstructed)
        unaided = attacker.attack(rows, attacker.synthetic)
        guess = judge.best_constant(judge.snap(attacker.synthetic[:, judge.columns]))
        constant = np.vstack(
            [judge.hits(guess, b[:, judge.columns]) for _, b in row_blocks(rows)]
        )
        return summarize(
            hits,
            np.where(unaided.mean(axis=0) > constant.mean(axis=0), unaided, constant),
            control,
            features=[attacker.columns.label(column) for column in judge.columns],
            X_reconstructed=reconstructed,
            rows=np.arange(rows.shape[0]),
        )


class _Attacker:
    """The synthetic rows, before and after projection, in the units of the input."""

    def __init__(self, settings: ReconstructionAttack, estimator: Any, X: Any) -> None:
        release, rows = intercept(estimator, X, settings.n_intercepted)
        self.release, self.members, self.verbose = release, rows, settings.verbose
        self.columns = Columns.of(X, rows)
        self.hidden = None
        if settings.sensitive is not None:
            self.hidden = self.columns.select(settings.sensitive, "sensitive")
            if not 0 < len(self.hidden) < rows.shape[1]:
                raise ValueError(
                    "sensitive must name some columns, and leave others to align on. "
                    "With None, each column takes its turn."
                )
        levels = find_levels(rows, self.columns, settings.discrete)
        attacked = np.arange(rows.shape[1]) if self.hidden is None else self.hidden
        self.judge = Judge(attacked, levels, settings.tolerance)
        self.synthetic = synthesize(
            settings.synthesizer,
            rows,
            list(levels),
            n_known=max(round(settings.fraction * rows.shape[0]), 2),
            n_drawn=min(rows.shape[0], _MAX_SYNTHETIC_ROWS),
            random_state=settings.random_state,
        )
        scores = release.centred(self.synthetic) @ release.components.T
        mean = 0 if release.mean is None else release.mean
        self.projected = release.unscale(scores @ release.components + mean)

    def attack(
        self, rows: Rows, pool: np.ndarray, out: np.ndarray | None = None
    ) -> np.ndarray:
        """Return which guesses from `pool` are right; write the guessed rows to `out`."""
        columns, scale = self.judge.columns, self.release.scaler
        answers, scaled_pool = self.judge.snap(pool[:, columns]), scale(pool)
        hidden = None if self.hidden is None else self.release.outputs_of(self.hidden)
        order = self.release.outputs_of(columns) if hidden is None else slice(None)
        hits = np.empty((rows.shape[0], len(columns)), dtype=bool)
        with tqdm(
            total=rows.shape[0], unit="row", disable=not self.verbose
        ) as progress:
            for span, block in row_blocks(rows, width=512):
                nearest = nearest_rows(scale(block), scaled_pool, hidden)[:, order]
                guesses = np.take_along_axis(answers, nearest, axis=0)
                hits[span] = self.judge.hits(guesses, block[:, columns])
                if out is not None:
                    out[span] = block
                    out[span, columns] = guesses
                progress.update(len(block))
        return hits
