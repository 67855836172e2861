"""Boosted trees that are robust by construction."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from scipy.special import softmax
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.utils import Tags, gen_batches
from sklearn.utils.validation import check_is_fitted

from ..convert._constrained import Booster, booster_of
from ..convert._recoding import as_named
from ..convert._registry import trees
from ..data._labels import check_labels, check_several
from ..data._matrices import BLOCK_SIZE, check_columns, record_columns
from ..data._params import check_flag, check_size, draw_seed
from ..data._rows import Rows
from ..data._saving import saved_by_name
from ..data._weights import check_sample_weight
from ..graph._ops import Opaque
from ..graph._trees import Trees, for_class, for_classes
from ..graph._twins import TwinBoosters, Twins
from ..threat._region import Region
from ..threat._threat import Threat, budgets
from ._boosted_features import follow
from ._class_boosters import Boosting
from ._corner_rows import corner_rows
from ._split import class_weight_of_rows, split_rows
from ._threatened import ThreatenedClassifier
from ._upstream import Upstream


@saved_by_name
class RobustBoostingClassifier(ThreatenedClassifier):
    """Boosted trees that are trained on their worst case, and proved by one `predict`.

    A stock booster gets each feature that the threat can change twice, and must rise in
    one copy and fall in the other. Its score over the whole threat then lies between
    those at two corners, and each row trains at the worse one. As the last step of a
    pipeline, it measures the threat on the pipeline's input. See :doc:`/robust_boosting`.

    Parameters
    ----------
    estimator : classifier, default=None
        A ``HistGradientBoostingClassifier``, an ``LGBMClassifier`` or an
        ``XGBClassifier``, with any settings, its own monotone constraints included. If it
        is set to stop early, it does so on the proved loss of held-out rows. None is a
        ``HistGradientBoostingClassifier`` with ``min_samples_leaf=1`` and
        ``l2_regularization=3``, which does not stop early.
    threat : Threat
        What an attacker may change. Its `valid` is ignored, which errs on the safe side.
    clean_weight : float, default=0.0
        The weight with which each attacking row also trains as it is. More gives a better
        clean accuracy, and a worse one under attack.
    refit_leaves : bool, default=False
        Whether to refit all the leaves together at the end, under their constraints. That
        helps where the model underfits, as on images, and overfits a noisy table.
    n_jobs : int, default=None
        How many classes to fit at once, as in scikit-learn.
    verbose : bool, default=False
        Whether to show a progress bar over the boosters. Each has its own `verbose` too.

    Attributes
    ----------
    estimators_ : list of classifiers
        The fitted boosters: one for each class, or one for two. They take both copies
        of the features, so predict through this classifier.
    classes_ : ndarray of shape (n_classes,)
        The labels.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if `X` had any.

    See Also
    --------
    RobustMLPClassifier : A network, which suits L2 threats on many columns.
    RobustnessScorer : Proves how robust it is.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from skpca_robust import RobustBoostingClassifier, RobustnessScorer, Threat
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> threat = Threat("linf", 0.25, bounds=None, feature_scale=X.std(axis=0))
    >>> model = RobustBoostingClassifier(threat=threat).fit(X[:400], y[:400])
    >>> scorer = RobustnessScorer(threat=threat, certify=True)
    >>> round(scorer(model, X[400:], y[400:]), 2)
    0.84
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        threat: Threat,
        clean_weight: float = 0.0,
        refit_leaves: bool = False,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.estimator = estimator
        self.threat = threat
        self.clean_weight = clean_weight
        self.refit_leaves = refit_leaves
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train a booster for each class, or one for two.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The training rows. They may have missing values, and categories as text or
            in a categorical dtype.
        y : array-like of shape (n_samples,)
            Their labels.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row counts. Rows of weight 0 are left out.

        Returns
        -------
        self
            The fitted classifier.
        """
        booster, given = self._booster(), Rows.of(X)
        y = check_labels(y, given.data)
        weights = check_sample_weight(sample_weight, len(y))
        weights *= class_weight_of_rows(
            booster.settings.get("class_weight"), y, weights
        )
        classes, labels = np.unique(y, return_inverse=True)
        _check_classes(classes, np.bincount(labels, weights))
        if len(classes) > 2 and booster.signs(given.columns).any():
            raise ValueError(
                f"{booster.constraints} would make every class's score follow a column, "
                "which says nothing of their probabilities. Leave it out."
            )
        self._check_named_classes()
        upstream = Upstream.of(self, X, given.data)
        threat, raw = self._threat(), upstream.table
        region, limits = Region.of(threat, raw), budgets(threat.norm, threat.eps)
        reach = follow(booster, given, upstream, region, max(r for _, r in limits))

        # Without a seed, LightGBM and XGBoost still repeat themselves.
        seed = draw_seed(booster.settings["random_state"] or 0)
        split = split_rows(labels, weights, booster.held_out(len(y)), seed)
        attacks = region.attacking(as_named(classes, region.classes or ()))[labels]
        # Held-out rows measure the proved loss alone.
        clean = np.where(np.isin(range(len(y)), split[0]), self.clean_weight, 0)
        corners = corner_rows(reach, limits, raw, given, attacks, clean)
        merges = self.estimator is None
        train, valid = (corners.part(rows, labels, weights, merges) for rows in split)

        table = reach.twins, given.columns, corners, train, valid
        task = Boosting(booster, *table, len(classes), self.refit_leaves)
        self.estimators_ = task.run(self.n_jobs, self.verbose)
        self.classes_, self._layout = classes, vars(reach.twins).copy()
        record_columns(self, X, given.data)
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the score of each class.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples, n_classes) or (n_samples,)
            With two classes, the log-odds of the second.
        """
        scores = self._scores(X)
        return scores[:, 1] if len(self.classes_) == 2 else scores

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probability of each class: the softmax of the scores.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            In the order of `classes_`.
        """
        return softmax(self._scores(X), axis=1)

    def predict(self, X: Any) -> np.ndarray:
        """Return the likeliest class.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from `classes_`.
        """
        best = self._scores(X).argmax(axis=1)
        return self.classes_[best]

    def set_params(self, **params: Any) -> Self:
        """Set parameters; ``estimator__max_iter`` and the like reach the booster.

        Parameters
        ----------
        **params : dict
            Parameters by name.

        Returns
        -------
        self
            The classifier.
        """
        is_default = params.get("estimator", self.estimator) is None
        if is_default and any(name.startswith("estimator__") for name in params):
            params["estimator"] = _default_booster()
        return super().set_params(**params)

    def _scores(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        given, twins = Rows.of(X), Twins(**self._layout)
        check_columns(self, X, given.data)
        boosters = [*map(booster_of, self.estimators_)]
        scores = np.zeros((len(given), len(self.classes_)))
        for span in gen_batches(len(given), max(1, BLOCK_SIZE // len(twins.features))):
            is_all = span == slice(0, len(given))
            table = twins.table(given if is_all else given.take(np.r_[span]))
            for k, booster in enumerate(boosters, len(boosters) == 1):
                scores[span, int(k)] = booster.scores(table)
        return scores

    def _booster(self) -> Booster:
        """Check the settings."""
        if not isinstance(self.threat, Threat):
            raise TypeError(f"threat must be a Threat, got {self.threat!r}.")
        check_size(self.clean_weight, "clean_weight", zero=True)
        check_flag(self.refit_leaves, "refit_leaves")
        is_default = self.estimator is None
        booster = booster_of(_default_booster() if is_default else self.estimator)
        booster.check()
        return booster

    def _named_labels(self) -> dict[str, list[Any]]:
        weights = getattr(self.estimator, "class_weight", None)
        weighted = weights if isinstance(weights, Mapping) else ()
        return super()._named_labels() | {"class_weight": list(weighted)}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags


def _default_booster() -> HistGradientBoostingClassifier:
    # A penalty counts weights, where a least size of leaf would count rows.
    return HistGradientBoostingClassifier(
        min_samples_leaf=1, l2_regularization=3.0, early_stopping=False, random_state=0
    )


def _check_classes(classes: np.ndarray, totals: np.ndarray) -> None:
    check_several(classes)
    if not totals.all():
        raise ValueError(
            f"The classes {classes[totals == 0].tolist()} have no weight. Give them some, "
            "or drop their rows."
        )


@trees(RobustBoostingClassifier)
def _trees(model: RobustBoostingClassifier) -> Trees | Opaque:
    twins, members = Twins(**model._layout), []
    for estimator in model.estimators_:
        member = booster_of(estimator).trees()
        if isinstance(member, Opaque):
            return Opaque(f"holds a booster that cannot be read. {member.reason}")
        if member.gaps:
            return Opaque("holds a booster that takes some numbers for missing values.")
        members.append(member)
    found = [
        tree._replace(
            values=for_class(member.scale * tree.values[:, 1], k, len(members))
        )
        for k, member in enumerate(members)
        for tree in twins.folded(member)
    ]
    base = [member.scale * np.ravel(member.base)[-1] for member in members]
    scores = [booster_of(estimator).scores for estimator in model.estimators_]
    return Trees(
        found,
        model.decision_function,
        dtype=members[0].dtype,
        base=for_classes(base),
        categories=twins.categories,
        twins=TwinBoosters(twins, members, scores),
    )
