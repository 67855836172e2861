"""Membership inference against a released PCA, or against a classifier's answers."""

import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, field, replace
from itertools import islice, repeat
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from .._utils._labels import check_labels
from .._utils._params import RandomState, check_count, check_flag, draw_seed
from .._utils._rows import Rows, dense
from .._utils._table import Table
from ._blockwise import LazyRows
from ._membership_result import MembershipResult, summarize
from ._predictions import check_unequal, delta_of, sureness, without_rounding
from ._raw_columns import check_same_columns
from ._release import Release, intercept
from ._scorer import AuditScorer
from ._shadows import MAX_HELD, N_FOLDS, Candidates

_N_ROUNDS = 2


@dataclass(eq=False)
class MembershipInferenceAttack(AuditScorer):
    """Tell the rows that a model was fitted on from rows that it never saw.

    A PCA fits its own rows better. The plain attack of Zari et al. (2022) ranks
    rows by reconstruction error, but mostly finds rows that are easy anyway. The
    calibrated one compares each row's error, and its Mahalanobis distance under
    the released variances, with what 16 shadow PCAs give with and without it, in
    units of how much those shadows vary.

    With ``target="predictions"`` it audits any classifier by its answers alone. Rows are
    ranked by their loss (Yeom et al., 2018), or by confidence if no labels are given.

    Parameters
    ----------
    data : {array-like, sparse matrix, data frame} or None, default=None
        For use as a scorer: all the rows given to the search. The members are then
        these less the validation rows. **A saved search holds its scorers, and so
        these rows**: share only its ``best_estimator_``.
    target : {"pca", "predictions"}, default="pca"
        What the attacker sees: the first PCA's fitted attributes, or the classifier's
        probabilities, scores or labels. `calibrate` and `n_intercepted` are for a PCA.
    y_data : array-like or None, default=None
        The labels of `data`, with which a scorer ranks rows by their loss.
    calibrate : bool, default=True
        Whether to fit shadow PCAs. Each gets a random half of the candidate rows,
        or from a quarter to three quarters where members are that scarce or common.
    n_intercepted : int or None, default=None
        The attacker has only this many leading components.
    random_state : int, RandomState or None, default=0
        Seeds the shadows, and the split for the bound on epsilon.
    verbose : int, default=0
        Whether to show a progress bar.

    See Also
    --------
    InformedReconstructionAttack : Recovers a row, given all the others.
    DPPCA : Bounds what this attack can find.

    References
    ----------
    O. Zari, J. Parra-Arnau, A. Ünsal, T. Strufe and M. Önen, "Membership inference
    attack against principal component analysis", Privacy in Statistical Databases,
    2022. The plain attack.

    N. Carlini, S. Chien, M. Nasr, S. Song, A. Terzis and F. Tramèr, "Membership
    inference attacks from first principles", IEEE Symposium on Security and Privacy,
    2022. Calibration by shadow models.

    S. Yeom, I. Giacomelli, M. Fredrikson and S. Jha, "Privacy risk in machine learning:
    analyzing the connection to overfitting", IEEE CSF, 2018.

    M. Jagielski, J. Ullman and A. Oprea, "Auditing differentially private machine
    learning: how private is private SGD?", NeurIPS, 2020. The lower bound on epsilon.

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
    target: str = "pca"
    y_data: Any = field(default=None, repr=False)
    calibrate: bool = True
    n_intercepted: int | None = None
    random_state: RandomState = 0
    verbose: int = 0

    def __post_init__(self) -> None:
        check_flag(self.calibrate, "calibrate")
        check_count(self.n_intercepted, "n_intercepted", optional=True)
        if self.target not in ("pca", "predictions"):
            raise ValueError(
                f"target must be 'pca' or 'predictions', got {self.target!r}."
            )
        if self.target == "predictions" and self.n_intercepted is not None:
            raise ValueError(
                "n_intercepted counts components. Drop it, or use target='pca'."
            )

    def __call__(
        self, estimator: Any, X: Any, y: Any = None, sample_weight: Any = None
    ) -> float:
        """Return minus the AUC, with `X` as the non-members. Weights are ignored."""
        if self.data is None:
            raise ValueError(
                "As a scorer, this attack needs the rows that the search is given: use "
                "MembershipInferenceAttack(data=X)."
            )
        if self.target == "predictions":
            whole, held_out = Table.of(self.data), Table.of(X)
            labels: Any = None, None
            if self.y_data is not None and y is not None:
                labels = (
                    check_labels(self.y_data, whole.data),
                    check_labels(y, held_out.data),
                )
            kept = np.flatnonzero(_not_among(whole, held_out, *labels))
            own = None if labels[0] is None else labels[0][kept]
            return -self._by_predictions(
                estimator, whole.take(kept), held_out, own, labels[1]
            ).auc
        release = intercept(estimator, self.n_intercepted)
        others, data = release.read(X), release.read(self.data)
        kept = np.flatnonzero(_not_among(data.table, others.table))
        shape = len(kept), data.inputs.shape[1]
        members = LazyRows(lambda rows: dense(data.inputs[kept[rows]]), shape, shape[1])
        # A sampler's choice depends on the order of the fold, which is not known here.
        if not release.samplers:
            what = "data less the validation rows"
            release.check_trained_on(members, np.ones(len(kept)), what)
        return -self._attack(release, members, others.inputs).auc

    def evaluate(
        self,
        estimator: Any,
        members: Any,
        non_members: Any,
        *,
        y_members: Any = None,
        y_non_members: Any = None,
    ) -> MembershipResult:
        """Score each row, and measure how well the scores separate the two groups.

        Parameters
        ----------
        estimator : fitted PCA, or a pipeline or search that holds one
            The release. Any steps may precede the PCA, samplers too. With
            ``target="predictions"``, any fitted classifier.
        members : array-like, sparse matrix or data frame
            Raw rows that it was fitted on. The attack is strongest with all of them.
        non_members : array-like, sparse matrix or data frame
            Rows that it never saw. They must come from the same source, as from a
            random split: any other difference would pass for a leak.
        y_members, y_non_members : array-like or None, default=None
            Their labels, which make the audit of predictions much stronger.

        Returns
        -------
        MembershipResult
            The AUC, the rates at few false alarms, and a bound on epsilon.
        """
        if (y_members is None) != (y_non_members is None):
            raise ValueError("Give both y_members and y_non_members, or neither.")
        if self.target == "predictions":
            tables = Table.of(members), Table.of(non_members)
            return self._by_predictions(estimator, *tables, y_members, y_non_members)
        if y_members is not None:
            raise ValueError(
                "An audit of the PCA has no use for labels. To audit the classifier, use "
                "MembershipInferenceAttack(target='predictions')."
            )
        release = intercept(estimator, self.n_intercepted)
        inputs = release.read(members).inputs
        n_rows = inputs.shape[0]
        could_be_all = not release.samplers and n_rows >= (release.n_samples or np.inf)
        if could_be_all and not release.agrees_with(inputs, np.ones(n_rows)):
            warnings.warn(
                "The PCA was not fitted on members: their moments differ, so a leak may "
                "go unseen. Check their units, and that the two groups are not swapped; "
                "if a scaler came first, pass the whole pipeline.",
                UserWarning,
                stacklevel=2,
            )
        return self._attack(release, inputs, release.read(non_members).inputs)

    def _by_predictions(
        self, model: Any, members: Table, others: Table, y_members: Any, y_others: Any
    ) -> MembershipResult:
        scores = np.r_[
            sureness(model, members, y_members, "y_members"),
            sureness(model, others, y_others, "y_non_members"),
        ]
        scores = without_rounding(scores)
        if y_members is None:
            check_unequal(scores)
        is_member = np.arange(len(scores)) < len(members)
        seed, unexamined = draw_seed(self.random_state), ("what the model stores",)
        result = summarize(scores, is_member, delta_of(model), seed, unexamined)
        if result.interval[1] < 0.45:
            warnings.warn(
                "The model is surer of the non-members than of the members, which may be a "
                "leak. Check that the two groups are not swapped.",
                UserWarning,
                stacklevel=3,
            )
        return result

    def _attack(
        self, release: Release, members: Rows, others: Rows
    ) -> MembershipResult:
        candidates = Candidates(release, (members, others))
        is_member = np.arange(candidates.count) < members.shape[0]
        seed = draw_seed(self.random_state)
        distances = np.hstack(
            [candidates.distances(candidates.released, b) for b in candidates.blocks()]
        )
        scores = -distances[0]
        if self.calibrate:
            midpoint, spread = self._calibration(candidates, is_member.mean(), seed)
            scores = ((midpoint - np.log(distances)) / spread).sum(axis=0)
        delta = getattr(release.pca, "delta", 0.0)
        result = summarize(
            scores, is_member, delta, seed, release.unexamined([release.step])
        )
        has_classifier = hasattr(release.steps[-1].estimator, "predict")
        return replace(result, _skips_predictions=has_classifier)

    def _calibration(
        self, candidates: Candidates, member_share: float, seed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each log distance's midpoint in and out of shadows, and its spread."""
        n_rows, n_shadows = candidates.count, _N_ROUNDS * N_FOLDS
        if n_rows < N_FOLDS:
            raise ValueError(
                f"Calibration needs {N_FOLDS} rows in all, got {n_rows}. Give more, or "
                "set calibrate=False."
            )
        rng = np.random.default_rng(seed)
        n_folds_in = int(np.clip(round(N_FOLDS * member_share), 2, N_FOLDS - 2))
        shares = np.array([n_folds_in, N_FOLDS - n_folds_in]) / N_FOLDS
        means, squares = np.zeros((2, 2, n_rows)), np.zeros((2, n_rows))
        with tqdm(total=n_shadows, unit="shadow", disable=not self.verbose) as progress:
            for _ in range(_N_ROUNDS):
                folds = (rng.permutation(n_rows) % N_FOLDS).astype(np.int8)
                for span, is_in, logs in _shadow_distances(
                    candidates, folds, n_folds_in, rng
                ):
                    for mean, side, share in zip(
                        means, (is_in, ~is_in), shares, strict=True
                    ):
                        mean[:, span] += logs * side / (share * n_shadows)
                    squares[:, span] += logs**2 / n_shadows
                    progress.update(span.stop == n_rows)
        variance = squares - np.tensordot(shares, means**2, 1)
        # So few shadows can give a row too small a variance by chance.
        variance += 0.1 * np.median(variance, axis=1, keepdims=True) + 1e-6
        return means.mean(axis=0), np.sqrt(variance)


def _shadow_distances(
    candidates: Candidates, folds: np.ndarray, n_folds_in: int, rng: np.random.Generator
) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """Yield a block's rows, which of them a shadow has, and their log distances to it."""
    shadows = candidates.shadows(folds, n_folds_in, rng)
    # Shadows share a pass over the rows, as far as memory allows.
    n_at_once = max(1, MAX_HELD // candidates.released.components.size)
    while batch := list(islice(shadows, n_at_once)):
        span = slice(0, 0)
        for block in candidates.blocks():
            span = slice(span.stop, span.stop + len(block))
            for has_fold, shadow in batch:
                distances = candidates.distances(shadow, block)
                yield span, has_fold[folds[span]], np.log(distances)


def _not_among(
    data: Table, others: Table, y: Any = None, y_others: Any = None
) -> np.ndarray:
    """Return a mask of `data` with one copy of each row of `others` struck out."""
    check_same_columns(data, others)
    text = data.text(strict=True)
    labels, other_labels = (
        repeat(None) if v is None else v.tolist() for v in (y, y_others)
    )
    unmatched = Counter(zip(others.keys(text), other_labels, strict=False))
    keep = np.ones(len(data), dtype=bool)
    for position, key in enumerate(zip(data.keys(text), labels, strict=False)):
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
