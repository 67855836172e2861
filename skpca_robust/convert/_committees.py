"""Ensembles of other estimators, where what they give is a sum of their members' trees."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn import ensemble

from ..data._rows import Rows
from ..graph._ops import Opaque
from ..graph._trees import Nodes, Trees, for_class, takes_any
from ._parse import parse
from ._registry import Role, classifier, converted, regressor
from ._steps import opaque_containers

_BOOSTED = "estimator n_estimators learning_rate random_state"
_BAGGED = """estimator n_estimators max_samples max_features bootstrap bootstrap_features
    oob_score warm_start n_jobs random_state verbose"""
_VOTING = "estimators weights n_jobs verbose"
_SAMPLED = "sampling_strategy replacement"


def _members(model: Any, role: Role) -> list[Trees] | None:
    """Return the trees of each member, if all are trees with at most samplers before."""
    found = []
    for member in map(parse, model.estimators_):
        *steps, last = member.sequence()
        if steps or opaque_containers(member):
            return None
        trees = converted(role, last)
        link = "vote" if role == "classifier" else "identity"
        if isinstance(trees, Opaque) or getattr(trees, "link", None) != link:
            return None
        # Scores have a link too, and a frame's categories do not survive bagging.
        if not isinstance(trees, Trees) or trees.categories or trees.gaps:
            return None
        found.append(trees)
    return found


def _no_sum(members: str) -> Opaque:
    return Opaque(
        f"is not a sum of trees, which a proof needs. It is one if it has {members}, "
        "with no steps of their own.",
        is_unlisted=True,
    )


_NO_VOTE = _no_sum("soft votes of decision trees or forests")
_NO_MEAN = _no_sum("members that add up trees, on numbers alone")


@classifier(ensemble.AdaBoostClassifier, _BOOSTED)
@classifier("imblearn.RUSBoostClassifier", f"{_BOOSTED} {_SAMPLED} algorithm")
def _adaptive(model: Any) -> Trees | Opaque:
    members, count = _members(model, "classifier"), len(model.classes_)
    if not members or count < 2 or any(len(member.trees) > 1 for member in members):
        return _no_sum("single decision trees")
    found, weights = [], model.estimator_weights_ / model.estimator_weights_.sum()
    for own, member, weight in zip(model.estimators_, members, weights, strict=False):
        (tree,) = member.trees
        is_chosen = own.classes_[tree.values.argmax(axis=1), None] == model.classes_
        votes = np.where(is_chosen, weight, -weight / (count - 1))
        values = votes if count > 2 else for_class(2 * votes[:, 1], 0, 1)
        found.append(tree._replace(values=values))
    return Trees(found, model.decision_function, scale=1 / (count - 1))


@classifier(ensemble.BaggingClassifier, _BAGGED)
@classifier("imblearn.BalancedBaggingClassifier", f"{_BAGGED} {_SAMPLED} sampler")
@classifier(
    "imblearn.EasyEnsembleClassifier",
    f"estimator n_estimators warm_start n_jobs random_state verbose {_SAMPLED}",
)
def _bagged_votes(model: Any) -> Trees | Opaque:
    if not (members := _members(model, "classifier")):
        return _NO_VOTE
    # A member's classes are positions, and its rows may have lacked some.
    every = np.eye(len(model.classes_))
    for i, own in enumerate(model.estimators_):
        spread = every if len(own.classes_) == len(every) else every[own.classes_]
        trees = [t._replace(values=t.values @ spread) for t in members[i].trees]
        members[i] = replace(members[i], trees=trees)
    return _votes(model, _on_all_columns(model, members))


@classifier(ensemble.VotingClassifier, f"{_VOTING} voting flatten_transform")
def _soft_votes(model: Any) -> Trees | Opaque:
    members = model.voting == "soft" and _members(model, "classifier")
    return _votes(model, members, _weights(model)) if members else _NO_VOTE


@regressor(ensemble.BaggingRegressor, _BAGGED)
def _bagged_means(model: Any) -> Trees | Opaque:
    members = _members(model, "regressor")
    # They get an array, so what they refuse cannot be told from the features.
    if not members or any(member.refusal is not takes_any for member in members):
        return _no_sum("scikit-learn's trees")
    return _mean(model, _on_all_columns(model, members))


@regressor(ensemble.VotingRegressor, _VOTING)
def _means(model: Any) -> Trees | Opaque:
    members = _members(model, "regressor")
    return _mean(model, members, _weights(model)) if members else _NO_MEAN


def _weights(model: Any) -> Sequence[float] | None:
    if model.weights is None:
        return None
    pairs = zip(model.estimators, model.weights, strict=True)
    return [weight for (_, member), weight in pairs if not isinstance(member, str)]


def _on_all_columns(model: Any, members: list[Trees]) -> list[Trees]:
    """Give the members' features the whole model's positions."""
    return [
        replace(member, trees=[tree.on_columns(own) for tree in member.trees])
        for member, own in zip(members, model.estimators_features_, strict=True)
    ]


def _shares(members: list[Trees], weights: Sequence[float] | None) -> np.ndarray:
    shares = np.ones(len(members)) if weights is None else np.array(weights, float)
    return shares / shares.sum()


def _scaled(members: list[Trees], factors: np.ndarray) -> list[Nodes]:
    return [
        tree._replace(values=tree.values * factor)
        for member, factor in zip(members, factors, strict=True)
        for tree in member.trees
    ]


def _votes(
    model: Any, members: list[Trees], weights: Sequence[float] | None = None
) -> Trees:
    """Scale the leaves so that their plain mean is the weighted mean of means."""
    counts = np.array([len(member.trees) for member in members])
    is_plain = weights is None and counts.sum() == len(counts)
    factors = _shares(members, weights) * counts.sum() / counts
    trees = _scaled(members, np.ones(len(counts)) if is_plain else factors)
    return Trees(trees, model.predict_proba, "vote", is_reweighted=not is_plain)


def _mean(
    model: Any, members: list[Trees], weights: Sequence[float] | None = None
) -> Trees:
    factors = _shares(members, weights) * [member.scale for member in members]

    def refusal(forest: Trees, features: Rows) -> str | None:
        for member in members:
            if isinstance(own := member.on(features), Opaque):
                return own.reason
            if own.gaps or own.places(features) is not None:
                return (
                    "The members of a vote read this input in different ways. Give them "
                    "dense rows, with the columns in the order of fit."
                )
        return None

    is_plain = all(m.refusal is takes_any and not len(m.names) for m in members)
    return Trees(
        _scaled(members, factors),
        model.predict,
        "identity",
        "f" if any(member.dtype == "f" for member in members) else "d",
        base=sum(f * member.base for f, member in zip(factors, members, strict=True)),
        refusal=takes_any if is_plain else refusal,
    )
