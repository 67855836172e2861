"""Membership inference against a released PCA."""

import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone
from tqdm.auto import tqdm

from .._dp._domain import BoxDomain
from .._steps._affine import Affine
from .._utils._params import RandomState, check_count, check_flag, draw_seed
from .._utils._rows import Rows, float_dtype, row_blocks
from ..projection._pca import PCAProjector
from ..projection._private import DPPCA
from ._membership_result import MembershipResult, summarize
from ._release import Release, intercept

_N_FOLDS = 8
_N_ROUNDS = 2


@dataclass(eq=False)
class MembershipInferenceAttack:
    """Tell the rows that a PCA was fitted on from rows that it never saw.

    A PCA fits its own rows better. The plain attack of Zari et al. (2022) ranks
    rows by reconstruction error, but mostly finds rows that are easy anyway. The
    calibrated one compares each row's error, and its Mahalanobis distance under
    the released variances, with what 16 shadow PCAs give with and without it, in
    units of how much those shadows vary.

    Parameters
    ----------
    data : {array-like, sparse matrix} or None, default=None
        For use as a scorer: all the rows given to the search. The members are then
        these less the validation rows. **A saved search holds its scorers, and so
        these rows**: share only its ``best_estimator_``.
    calibrate : bool, default=True
        Whether to fit shadow PCAs. Each gets a random half of the candidate rows,
        or from a quarter to three quarters where members are that scarce or common.
    n_intercepted : int or None, default=None
        The attacker has only this many leading components.
    random_state : int, RandomState or None, default=0
        Seeds the shadows, and the split for the bound on epsilon.
    verbose : int, default=0
        Whether to show a progress bar.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from skpca_robust import MembershipInferenceAttack, PCAProjector
    >>> X = load_digits().data[:600] / 16
    >>> members, others = X[::2], X[1::2]
    >>> pca = PCAProjector(30).fit(members)
    >>> MembershipInferenceAttack().evaluate(pca, members, others)
    MembershipResult(LEAK DETECTED: AUC 0.8..., epsilon at least ...)
    """

    data: Any = field(default=None, repr=False)
    _: KW_ONLY
    calibrate: bool = True
    n_intercepted: int | None = None
    random_state: RandomState = 0
    verbose: int = 0

    def __post_init__(self) -> None:
        check_flag(self.calibrate, "calibrate")
        check_count(self.n_intercepted, "n_intercepted", optional=True)

    def __call__(self, estimator: Any, X: Any, y: Any = None) -> float:
        """Return minus the AUC, with the rows of `X` as the non-members."""
        if self.data is None:
            raise ValueError(
                "As a scorer, this attack needs the rows that the search is given: use "
                "MembershipInferenceAttack(data=X)."
            )
        release, others = intercept(estimator, X, self.n_intercepted)
        data = release.check_rows(self.data)
        members = data[_not_among(data, others)]
        release.check_trained_on(
            members, members.shape[0], "data less the validation rows"
        )
        return -self._attack(release, members, others).auc

    def evaluate(
        self, estimator: Any, members: Any, non_members: Any
    ) -> MembershipResult:
        """Score each row, and measure how well the scores separate the two groups.

        Parameters
        ----------
        estimator : fitted PCA, or a pipeline or search that holds one
            The release. Affine steps may precede the PCA.
        members : {array-like, sparse matrix} of shape (n_members, n_features)
            Rows that it was fitted on. The attack is strongest with all of them.
        non_members : {array-like, sparse matrix} of shape (n_others, n_features)
            Rows that it never saw. They must come from the same source, as from a
            random split: any other difference would pass for a leak.

        Returns
        -------
        MembershipResult
            The AUC, the rates at few false alarms, and a bound on epsilon.
        """
        release, rows = intercept(estimator, members, self.n_intercepted)
        could_be_all = rows.shape[0] >= (release.n_samples or np.inf)
        if could_be_all and not release.agrees_with(rows):
            warnings.warn(
                "The PCA was not fitted on members: their moments differ, so a leak may "
                "go unseen. Check their units, and that the two groups are not swapped; "
                "if a scaler came first, pass the whole pipeline.",
                UserWarning,
                stacklevel=2,
            )
        return self._attack(release, rows, release.check_rows(non_members))

    def _attack(
        self, release: Release, members: Rows, others: Rows
    ) -> MembershipResult:
        candidates = _stack_scaled(release.scaler, members, others)
        is_member = np.arange(candidates.shape[0]) < members.shape[0]
        release = replace(release, scaler=Affine.identity(candidates.shape[1]))
        seed = draw_seed(self.random_state)
        if self.calibrate:
            midpoint, spread = self._calibration(
                release, candidates, is_member.mean(), seed
            )
            misfit = np.log(_distances(release, candidates))
            scores = ((midpoint - misfit) / spread).sum(axis=0)
        else:
            scores = -_distances(release, candidates)[0]
        return summarize(scores, is_member, getattr(release.pca, "delta", 0.0), seed)

    def _calibration(
        self, release: Release, candidates: Rows, member_share: float, seed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each log distance's midpoint in and out of shadows, and its spread."""
        n_rows = candidates.shape[0]
        if n_rows < _N_FOLDS:
            raise ValueError(
                f"Calibration needs {_N_FOLDS} rows in all, got {n_rows}. Give more, or "
                "set calibrate=False."
            )
        rng = np.random.default_rng(seed)
        n_folds_in = np.clip(round(_N_FOLDS * member_share), 2, _N_FOLDS - 2)
        means, squares = np.zeros((2, 2, n_rows)), np.zeros((2, n_rows))
        shares = np.array([n_folds_in, _N_FOLDS - n_folds_in]) / _N_FOLDS
        shadows = range(_N_ROUNDS * _N_FOLDS)
        for index in tqdm(shadows, unit="shadow", disable=not self.verbose):
            if index % _N_FOLDS == 0:
                folds = rng.permutation(n_rows) % _N_FOLDS
            # Rotating the folds puts every row in the same number of shadows.
            is_in = (folds + index) % _N_FOLDS < n_folds_in
            shadow = _shadow(release, candidates[is_in], int(rng.integers(2**31)))
            misfit = np.log(_distances(shadow, candidates))
            for mean, side, share in zip(means, (is_in, ~is_in), shares, strict=True):
                mean += misfit * side / (share * len(shadows))
            squares += misfit**2 / len(shadows)
        variance = squares - np.average(means**2, axis=0, weights=shares)
        # So few shadows can give a row too small a variance by chance.
        variance += 0.1 * np.median(variance, axis=1, keepdims=True) + 1e-6
        return means.mean(axis=0), np.sqrt(variance)


def _shadow(release: Release, rows: Rows, seed: int) -> Release:
    """Imitate the release on other rows, noise and all."""
    pca = PCAProjector(center=release.mean is not None)
    if isinstance(release.pca, DPPCA):
        pca = clone(release.pca).set_params(
            accountant=None, sampler="numpy", random_state=seed
        )
        if isinstance(release.domain, BoxDomain):
            pca.bounds = release.domain.low, release.domain.high
    pca.set_params(n_components=min(len(release.components), rows.shape[0]))
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        shadow, _ = intercept(pca.fit(rows), rows[:1], None)
    return (
        shadow if release.eigenvalues is not None else replace(shadow, eigenvalues=None)
    )


def _distances(release: Release, rows: Rows) -> np.ndarray:
    """Return each row's reconstruction error, and its Mahalanobis distance.

    The second keeps the attack alive where no component is discarded.
    """
    variances = np.ones(len(release.components))
    if release.eigenvalues is not None:
        variances = np.maximum(
            release.eigenvalues, 1e-9 * release.eigenvalues[0] + 1e-100
        )
    distances = np.empty((2, rows.shape[0]))
    for span, block in row_blocks(rows):
        block = release.centred(block)
        squares = (block @ release.components.T) ** 2
        lengths = np.einsum("ij,ij->i", block, block)
        # The floor keeps rounding from passing for a signal when all is explained.
        error = np.maximum(lengths - squares.sum(axis=1), 1e-9 * lengths + 1e-100)
        distances[:, span] = error, squares @ (1 / variances) + error / variances[-1]
    return distances


def _stack_scaled(scaler: Affine, members: Rows, others: Rows) -> Rows:
    if not scaler.factors and sparse.issparse(members):
        return sparse.vstack([members, sparse.csr_array(others)], format="csr")
    dtype = np.result_type(float_dtype(members), float_dtype(others))
    stacked = np.empty((members.shape[0] + others.shape[0], len(scaler.offset)), dtype)
    for rows, part in zip(
        (members, others), np.split(stacked, [members.shape[0]]), strict=True
    ):
        for span, block in row_blocks(rows):
            part[span] = scaler(block)
    return stacked


def _not_among(data: Rows, others: Rows) -> np.ndarray:
    """Return a mask of `data` with one copy of each row of `others` struck out."""
    unmatched = Counter(_row_keys(others))
    keep = np.ones(data.shape[0], dtype=bool)
    for position, key in enumerate(_row_keys(data)):
        if unmatched[key]:
            unmatched[key] -= 1
            keep[position] = False
    if unmatched.total() or not keep.any():
        raise ValueError(
            f"data less the validation rows cannot be the training set: {unmatched.total()}"
            f" validation rows are not in data, and {keep.sum()} rows are left. Pass as "
            "data the very X that the search is given."
        )
    return keep


def _row_keys(rows: Rows) -> Iterator[int]:
    for _, block in row_blocks(rows):
        # Adding 0 turns -0.0 into 0.0.
        yield from (hash(row.tobytes()) for row in block + 0.0)
