"""Reconstruction by an attacker who knows every training row but one."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data._matrices import dense, sample_rows
from ..data._params import RandomState, check_count, check_size, draw_seed
from ..data._saving import saved_by_name
from ..transformers._dppca import DPPCA
from ..transformers._synthetic import SyntheticPCA
from ._inverse import Inverse
from ._leave_one_out import LeaveOneOut
from ._missing_row import KnownSums, Solver
from ._raw_columns import N_EXAMPLES, RawColumns
from ._reconstruction_result import (
    ReconstructionResult,
    accuracies,
    beats_baseline,
    verdict,
)
from ._release import Release, intercept
from ._scaler_means import ScalerMeans


@saved_by_name
@dataclass(eq=False, kw_only=True)
class InformedReconstructionAttack:
    """Recover one training row from a released PCA and all the other rows.

    This is the attacker that differential privacy guards against. With C the Gram
    matrix of the known rows, each released eigenpair satisfies
    ``lambda v - C v = (x . v) x``. One pair gives x up to its sign, which is settled
    by likeness to the known rows. With no eigenvalues, it takes three eigenvectors. A
    released mean gives x at once, and so does a ``StandardScaler`` that was fitted
    on the same rows, whatever PCA follows it. The result names the other steps.

    Parameters
    ----------
    tolerance : float, default=0.5
        A guess S at a continuous value O is right if ``|O - S| <= tolerance * |S|``.
        Columns with few values need an exact guess.
    n_intercepted : int or None, default=None
        The attacker has only this many leading components.
    max_samples : int or None, default=100
        How many members `evaluate` attacks, each in turn as the missing row.
    random_state : int, RandomState or None, default=0
        Seeds the choice of those members.

    See Also
    --------
    MembershipInferenceAttack : Needs only the row in question.
    DPPCA : The defence against this attacker.

    References
    ----------
    B. Balle, G. Cherubin and J. Hayes, "Reconstructing training data with informed
    adversaries", IEEE Symposium on Security and Privacy, 2022. The threat model.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skpca_robust import InformedReconstructionAttack, PCAProjector
    >>> X = load_iris().data
    >>> pca = PCAProjector(1).fit(X)
    >>> InformedReconstructionAttack().reconstruct(pca, X[1:]).round(6), X[0]
    (array([5.1, 3.5, 1.4, 0.2]), array([5.1, 3.5, 1.4, 0.2]))
    """

    tolerance: float = 0.5
    n_intercepted: int | None = None
    max_samples: int | None = 100
    random_state: RandomState = 0

    def __post_init__(self) -> None:
        check_size(self.tolerance, "tolerance", zero=True)
        check_count(self.n_intercepted, "n_intercepted", optional=True)
        check_count(self.max_samples, "max_samples", optional=True)

    def reconstruct(self, estimator: Any, known_rows: Any) -> Any:
        """Return the one training row that is missing from `known_rows`.

        Parameters
        ----------
        estimator : fitted PCA, or a pipeline or search that holds one
            The release. Imputers, encoders and scalers may precede the PCA.
        known_rows : array-like, sparse matrix or data frame
            All its raw training rows but one, in any order.

        Returns
        -------
        ndarray of shape (n_features,)
            The attacker's estimate, as objects if there is text. A column that cannot
            be undone is NaN, and a missing value comes back as it was imputed.
        """
        release = intercept(estimator, self.n_intercepted)
        if step := next(iter(release.samplers), release.unrepeatable_step):
            raise ValueError(
                f"What {step} gave the PCA cannot be worked out from known_rows alone. "
                "Use evaluate, with all the members."
            )
        known = release.read(known_rows)
        n_known = len(known.table)
        release.check_count(n_known + 1, "known_rows plus one")
        raw = RawColumns(release, known)
        inverse = Inverse(release, raw, known.inputs)
        scalers = ScalerMeans(release, known.table, n_known + 1)
        is_exposed = scalers.exposed()
        row = scalers.missing_row() if is_exposed.any() else np.zeros(len(is_exposed))
        if not is_exposed.all():
            chosen = sample_rows(n_known, N_EXAMPLES, draw_seed(self.random_state))
            examples = release.as_trained(dense(known.inputs[chosen]))
            sums = KnownSums.of(release, known.inputs, np.ones(n_known))
            solved = Solver(release, examples).missing_row(sums)
            row = np.where(is_exposed, row, release.as_inputs(solved))
        values = inverse.of_new_row(row)
        if not raw.codes:
            return values
        table = raw.write(values[None])
        return np.concatenate([table.column(j) for j in range(table.width)])

    def evaluate(self, estimator: Any, members: Any) -> ReconstructionResult:
        """Leave out members one at a time, and recover each from the rest.

        The baseline is the best constant guess for each column. There is no control.
        All rows share one release, so their errors go together, and one lucky draw of
        noise can look like a leak. Unless many rows come back whole, a finding must
        therefore beat 39 simulated audits of a release that knows only the population.

        Parameters
        ----------
        estimator : fitted PCA, or a pipeline or search that holds one
            The release. Imputers, encoders, scalers and samplers may precede the PCA.
        members : array-like, sparse matrix or data frame
            All its raw training rows; behind a sampler, in their order.

        Returns
        -------
        ReconstructionResult
            The accuracy, and the estimates of ``members[result.rows]``. If nothing is
            recovered from a PCA with no known defence, there is no verdict: slightly
            wrong `members`, or an approximate solver, can hide a leak from this attack.
        """
        release = intercept(estimator, self.n_intercepted)
        seed, sample = draw_seed(self.random_state), release.read(members)
        audit = LeaveOneOut(release, sample, self.tolerance, self.max_samples, seed)
        raw, rule = audit.raw, audit.rule
        found = audit.attack(audit.sums)
        guess = rule.best_constant(raw.filled(audit.chosen)[:, rule.columns])
        baseline = rule.hits(guess, audit.truth[:, rule.columns])
        has_rows, has_columns, has_accuracy = audit.confirm(
            found, beats_baseline(found.hits, baseline)
        )
        # A PCA that gives rows away would follow other known rows, and not stay fixed.
        is_fixed = not (has_rows or has_columns)
        variance = audit.variance_of_known_rows(found) if is_fixed else 0.0
        is_exact = found.is_exact_column & (has_columns | audit.is_exposed_column)
        leak = bool(
            has_rows or is_exact.any() or has_accuracy or audit.is_exposed.any()
        )
        scalers = audit.scalers.among(release.fitted_steps)
        examined = scalers + [release.step] * (leak or not release.unrepeatable_step)
        return ReconstructionResult(
            **accuracies(found.hits, variance),
            features=raw.labels(rule.columns),
            control=None,
            baseline=float(baseline.mean()),
            n_exact=found.n_exact if has_rows else 0,
            exact_features=raw.labels(np.flatnonzero(is_exact)),
            **verdict(leak, _failure(release) or release.doubt(examined)),
            X_reconstructed=raw.report(found.values, audit.targets),
            rows=audit.targets,
            unexamined=release.unexamined(examined),
            not_undone=tuple(raw.labels(audit.inverse.not_undone)),
            leaking_scalers=tuple(s.label for s in scalers if audit.is_exposed.any()),
        )


def _failure(release: Release) -> str | None:
    """Say why recovering nothing would be a failed audit, and not privacy."""
    if step := release.unrepeatable_step:
        return (
            f"the audit failed: {step} gave the PCA rows that the members do not give "
            "again, so audit the PCA alone on those, or use MembershipInferenceAttack"
        )
    if isinstance(release.pca, DPPCA | SyntheticPCA):
        return None
    return (
        "the audit failed, unless this PCA adds noise: give exactly its training rows, "
        "unrounded, and a fit by an exact solver, such as TruncatedSVD(algorithm='arpack')"
    )
