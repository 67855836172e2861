"""Membership inference against a released PCA, or against a classifier's answers."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass, field, replace
from itertools import islice
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted
from tqdm.auto import tqdm

from ..data._labels import check_labels
from ..data._matrices import Matrix, dense
from ..data._params import RandomState, check_count, check_flag, draw_seed
from ..data._people import People, check_ids
from ..data._rows import Rows
from ..data._saving import saved_by_name
from ..data._searches import is_sent_to_a_worker, stops_a_search
from ..mechanisms._step import has_taken_groups
from ._blockwise import LazyRows
from ._membership_result import MembershipResult, summarize
from ._predictions import delta_of, is_classifier, prediction_scores, says_nothing
from ._raw_columns import check_same_spelling
from ._release import Release, has_pca, intercept
from ._scorer import AuditScorer
from ._shadows import MAX_HELD, N_FOLDS, Candidates
from ._sides import not_among, people_of

_N_ROUNDS = 2
_TARGETS = "auto", "pca", "predictions"
_NEEDS_LABELS = (
    "This model is equally sure of all rows, so only its mistakes can betray one. "
    "Pass y_members and y_non_members to evaluate, or y_data to use this as a scorer."
)
_NO_LABELS = "none found by confidence, but labels may show one: pass them too"


@saved_by_name
@dataclass(eq=False)
class MembershipInferenceAttack(AuditScorer):
    """Tell the rows that a model was fitted on from rows that it never saw.

    A PCA fits its own rows better. The plain attack of Zari et al. (2022) ranks
    rows by reconstruction error, but mostly finds rows that are easy anyway. The
    calibrated one compares each row's error, and its Mahalanobis distance under
    the released variances, with what 16 shadow PCAs give with and without it, in
    units of how much those shadows vary.

    A classifier is audited by its answers alone. Rows are ranked by their loss (Yeom et
    al., 2018), or by confidence if no labels are given.

    With groups it tests people, each by the mean score of their rows.

    Parameters
    ----------
    data : {array-like, sparse matrix, data frame} or None, default=None
        For use as a scorer: all the rows given to the search. The members are then
        these less the validation rows. They reach parallel workers, but are not saved:
        after loading, set `data`, `y_data` and `groups_data` again.
    target : {"auto", "pca", "predictions"}, default="auto"
        What the attacker sees: the first PCA's fitted attributes, or the classifier's
        probabilities, scores or labels. "auto" tries each that the model has, and
        reports the worse. `calibrate` and `n_intercepted` are for a PCA.
    y_data : array-like or None, default=None
        The labels of `data`, with which a scorer ranks rows by their loss.
    groups_data : array-like or None, default=None
        The id of each row's person in `data`, with which a scorer tests people. The
        search must split by person, as ``GroupKFold`` does.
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
    target: str = "auto"
    y_data: Any = field(default=None, repr=False)
    groups_data: Any = field(default=None, repr=False)
    calibrate: bool = True
    n_intercepted: int | None = None
    random_state: RandomState = 0
    verbose: int = 0

    def __post_init__(self) -> None:
        check_flag(self.calibrate, "calibrate")
        check_count(self.n_intercepted, "n_intercepted", optional=True)
        if self.target not in _TARGETS:
            raise ValueError(f"target must be one of {_TARGETS}, got {self.target!r}.")
        if self.target == "predictions" and self.n_intercepted is not None:
            raise ValueError(
                "n_intercepted counts components. Drop it, or use target='pca'."
            )

    def __getstate__(self) -> dict[str, Any]:
        # A saved search holds its scorers.
        if is_sent_to_a_worker():
            return vars(self)
        return vars(self) | {"data": None, "y_data": None, "groups_data": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"target": "pca"} | state)  # Formats 1 and 2 have no other.

    def __copy__(self) -> Self:
        return replace(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return replace(self, random_state=deepcopy(self.random_state, memo))

    @stops_a_search
    def __call__(
        self, estimator: Any, X: Any, y: Any = None, sample_weight: Any = None
    ) -> float:
        """Return minus the AUC, with `X` as the non-members. Weights are ignored."""
        if self.data is None:
            raise ValueError(
                "As a scorer, this attack needs the rows that the search is given: use "
                "MembershipInferenceAttack(data=X). They are not saved, so after loading, "
                "set its data again."
            )
        if isinstance(estimator, BaseEstimator):
            check_is_fitted(estimator)
        whole, others = Rows.of(self.data), Rows.of(X)
        labels: Any = None, None
        if self.y_data is not None and y is not None:
            labels = check_labels(self.y_data, whole.data), check_labels(y, others.data)
        ids = None
        if self.groups_data is not None:
            ids = check_ids(self.groups_data, len(whole), "groups_data")
        people = People.of(ids, len(whole))
        is_kept = not_among(whole, others, labels[0], labels[1], people)
        kept, left = np.flatnonzero(is_kept), np.flatnonzero(~is_kept)
        own, theirs = None if labels[0] is None else labels[0][kept], labels[1]
        groups: Any = None, None
        if people.owners is not None:
            # These are the rows of X, in the order of their ids.
            X, theirs = whole.take(left).data, None if own is None else labels[0][left]
            groups = people.owners[kept], people.owners[left]
        sides = people_of(estimator, groups, (len(kept), len(left)))

        def read_members(release: Release) -> Matrix:
            inputs = release.read(self.data).inputs
            shape = len(kept), inputs.shape[1]
            members = LazyRows(lambda rows: dense(inputs[kept[rows]]), shape, shape[1])
            # A sampler's choice depends on the order of the fold, which is not known here.
            if not release.samplers:
                what = "data less the validation rows"
                weights = np.ones(len(kept))
                if has_taken_groups(release.pca):
                    weights = people.weighted(weights, kept)
                release.check_trained_on(members, weights, what)
            return members

        result = self._audit(
            estimator, read_members, lambda: whole.take(kept), X, (own, theirs), sides
        )
        # Whoever can tell the groups apart the wrong way round can tell them apart.
        return -(1 - result.auc if result.interval[1] < 0.45 else result.auc)

    def evaluate(
        self,
        estimator: Any,
        members: Any,
        non_members: Any,
        *,
        y_members: Any = None,
        y_non_members: Any = None,
        groups_members: Any = None,
        groups_non_members: Any = None,
    ) -> MembershipResult:
        """Score each row, and measure how well the scores separate the two groups.

        Parameters
        ----------
        estimator : fitted PCA, classifier, pipeline or search
            The release. Any steps may precede the PCA, samplers too.
        members : array-like, sparse matrix or data frame
            Raw rows that it was fitted on. The attack is strongest with all of them.
        non_members : array-like, sparse matrix or data frame
            Rows that it never saw. They must come from the same source, as from a
            random split: any other difference would pass for a leak.
        y_members, y_non_members : array-like or None, default=None
            Their labels, which make the audit of predictions much stronger. Without
            them, finding nothing there is no verdict.
        groups_members, groups_non_members : array-like or None, default=None
            The id of each row's person. Nobody may be in both. The result is then of
            people, in the order of their first rows.

        Returns
        -------
        MembershipResult
            The AUC, the rates at few false alarms, and a bound on epsilon.
        """
        if (y_members is None) != (y_non_members is None):
            raise ValueError("Give both y_members and y_non_members, or neither.")
        if y_members is not None and "predictions" not in self._targets(estimator):
            raise ValueError(
                "An audit of the PCA has no use for labels. Leave them out, or audit a "
                "classifier, with target='auto' and no n_intercepted."
            )

        def read_members(release: Release) -> Matrix:
            inputs = release.read(members).inputs
            n_rows = inputs.shape[0]
            is_all = not release.samplers and n_rows >= (release.n_samples or np.inf)
            if is_all and not release.agrees_with(inputs, np.ones(n_rows)):
                raise ValueError(
                    "The PCA was not fitted on members: their moments differ, so a leak "
                    "could go unseen. Check their units, and that the two groups are not "
                    "swapped; if a scaler came first, pass the whole pipeline."
                )
            check_same_spelling(Rows.of(members), Rows.of(non_members))
            return inputs

        labels, groups = (
            (y_members, y_non_members),
            (groups_members, groups_non_members),
        )
        sides = people_of(
            estimator, groups, (len(Rows.of(members)), len(Rows.of(non_members)))
        )
        return self._audit(
            estimator,
            read_members,
            lambda: Rows.of(members),
            non_members,
            labels,
            sides,
        )

    def _targets(self, estimator: Any) -> list[str]:
        if self.target != "auto":
            return [self.target]
        if self.n_intercepted is not None or not is_classifier(estimator):
            return ["pca"]
        return ["pca"] * has_pca(estimator) + ["predictions"]

    def _audit(
        self,
        estimator: Any,
        read_members: Callable[[Release], Matrix],
        members: Callable[[], Rows],
        others: Any,
        labels: tuple[Any, Any],
        sides: tuple[People, np.ndarray],
    ) -> MembershipResult:
        """Attack each target, and return the result that shows most."""
        targets, seed = self._targets(estimator), draw_seed(self.random_state)
        found: list[MembershipResult] = []
        people, is_member = sides
        if "pca" in targets:
            release = intercept(estimator, self.n_intercepted)
            parts = read_members(release), release.read(others).inputs
            candidates = Candidates(release, parts, people)
            scores = people.means(self._pca_scores(candidates, is_member.mean(), seed))
            delta = getattr(release.pca, "delta", 0.0)
            found.append(summarize(scores, is_member, delta, seed, len(targets)))
            unexamined = release.unexamined([release.step])
            doubt = release.doubt([release.step])
        if "predictions" in targets:
            scores = prediction_scores(estimator, members(), Rows.of(others), *labels)
            unexamined = ("what the model stores",)
            doubt = _NO_LABELS if labels[0] is None else None
            if not (doubt and says_nothing(scores)):
                scores, delta = people.means(scores), delta_of(estimator)
                found.append(summarize(scores, is_member, delta, seed, len(targets)))
            elif not (found and found[0].leak_detected):
                raise ValueError(_NEEDS_LABELS)
        worst = max(found, key=lambda result: (bool(result.leak_detected), result.auc))
        return replace(
            worst,
            epsilon_lower_bound=max(result.epsilon_lower_bound for result in found),
            unexamined=unexamined,
            doubt=next((result.doubt for result in found if result.doubt), doubt),
        )

    def _pca_scores(
        self, candidates: Candidates, member_share: float, seed: int
    ) -> np.ndarray:
        distances = np.hstack(
            [candidates.distances(candidates.released, b) for b in candidates.blocks()]
        )
        if not self.calibrate:
            return -distances[0]
        midpoint, spread = self._calibration(candidates, member_share, seed)
        return ((midpoint - np.log(distances)) / spread).sum(axis=0)

    def _calibration(
        self, candidates: Candidates, member_share: float, seed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each log distance's midpoint in and out of shadows, and its spread."""
        n_rows, n_shadows = candidates.count, _N_ROUNDS * N_FOLDS
        if (people := candidates.people).count < N_FOLDS:
            raise ValueError(
                f"Calibration needs {N_FOLDS} {people.unit}s in all, got {people.count}. "
                "Give more, or set calibrate=False."
            )
        rng = np.random.default_rng(seed)
        n_folds_in = int(np.clip(round(N_FOLDS * member_share), 2, N_FOLDS - 2))
        shares = np.array([n_folds_in, N_FOLDS - n_folds_in]) / N_FOLDS
        means, squares = np.zeros((2, 2, n_rows)), np.zeros((2, n_rows))
        with tqdm(total=n_shadows, unit="shadow", disable=not self.verbose) as progress:
            for _ in range(_N_ROUNDS):
                folds = (rng.permutation(people.count) % N_FOLDS).astype(np.int8)
                folds = folds if people.owners is None else folds[people.owners]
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
