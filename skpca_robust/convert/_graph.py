"""From a fitted model to its graph."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from sklearn.base import BaseEstimator, is_regressor

from ..data._matrices import dense
from ..data._rounding import function_rounding, unit_rounding
from ..data._rows import Rows
from ..graph._decision import Decision
from ..graph._graph import Graph
from ..graph._links import LINKS
from ..graph._ops import Monotone, Op, Opaque, run, walk
from ..graph._trees import Trees
from . import (  # noqa: F401 (they fill the registry)
    _catboost,
    _classifiers,
    _committees,
    _ensembles,
    _regressors,
)
from ._averages import with_average
from ._networks import with_module
from ._original import BareModule, Estimator, Parts, check_one_label
from ._parse import Step
from ._registry import Role, converted, listing_of, unlisted_setting
from ._scores import Module, Scores
from ._shifts import with_shift
from ._steps import convert_steps, opaque_containers
from ._thresholds import wrapped

_N_ROWS = 32
_CLASSES = "classes_", "predict_proba", "decision_function"
SEARCH = Opaque("A search proves nothing.", is_unlisted=True)


def convert(
    estimator: Any,
    table: Rows,
    is_searched: bool = False,
    takes_regressor: bool = False,
) -> Graph:
    """Return the graph of a fitted classifier that takes such rows.

    If it `is_searched`, what can be learned only by running it is left out. If it
    `takes_regressor`, so is any model that has no classes, or a module with one output.
    """
    parts, sample = Parts.of(estimator), table.take(np.arange(min(len(table), _N_ROWS)))
    role = role_of(parts.last)
    if takes_regressor and not any(hasattr(parts.last.estimator, n) for n in _CLASSES):
        role = "regressor"
    check_one_label(parts.last, takes_regressor or role == "classifier")
    if isinstance(estimator, torch.nn.Module):
        return convert_parts(parts, lambda steps: sample, role)
    check_one_label(parts.last, hasattr(estimator, "predict"))
    if is_searched:
        return convert_parts(parts, None, role)
    graph = convert_parts(parts, lambda steps: run(steps, sample), role)
    return with_average(graph, parts, sample, convert_parts)


def role_of(last: Step) -> Role:
    """Return what a model says that it is; a classifier, if it says nothing."""
    model = last.estimator
    is_tagged = isinstance(model, BaseEstimator) and is_regressor(model)
    is_listed = listing_of("regressor", type(model))
    return "regressor" if is_tagged or is_listed else "classifier"


def convert_parts(
    parts: Parts,
    features_of: Callable[[list[Op]], Rows] | None = None,
    role: Role = "classifier",
) -> Graph:
    """Do so, given a way from the steps' ops to some features, which is rarely needed."""
    tree, _, last, wrappers = parts
    trees = [tree, *(wrapped(wrapper)[0] for wrapper in wrappers)]
    steps: list[Op] = [op for inner in trees for op in opaque_containers(inner)]
    steps += convert_steps(parts.steps)
    if role == "regressor":
        decision = Decision(np.arange(2), is_regressor=True, output=np.positive)
    else:
        labels = getattr(parts.outermost, "classes_", None)
        decision = Decision(None if labels is None else np.asarray(labels))
    graph = Graph(steps, [], decision, last, Estimator(parts), None, bool(wrappers))

    found, marks = classifier_of(last, role)
    features = features_of and cache(lambda: features_of(steps))
    if isinstance(found, Trees):
        graph = _with_trees(graph, found)
    elif isinstance(found, Scores):
        graph = _with_scores(graph, found)
    elif isinstance(found, Module) and features:
        graph = with_module(graph, found, features(), bool(wrappers))
    else:
        graph = _with_opaque(
            graph, last, role, SEARCH if isinstance(found, Module) else found
        )
    graph = replace(graph, classifier=[*graph.classifier, *marks])

    if isinstance(tree.estimator, torch.nn.Module):
        return replace(graph, original=BareModule(graph.decision.own_scores))
    if wrappers and features and not isinstance(found, Opaque):
        return with_shift(graph, found, wrappers, features)
    if wrappers:
        # No gradient that a probe finds would take the threshold into account.
        reason = [*graph.opaque, SEARCH][0].reason
        return replace(graph, classifier=[*graph.classifier, Opaque(reason)])
    return graph


def classifier_of(
    last: Step, role: Role = "classifier"
) -> tuple[Scores | Module | Trees | Opaque, list[Opaque]]:
    """Return what its converter gives; or a stand-in for that, and what marks it as one."""
    if isinstance(last.estimator, torch.nn.Module):
        return Module(last.estimator), []
    found = converted(role, last)
    if isinstance(found, Opaque) and found.is_unlisted:
        for kind in type(last.estimator).__mro__:
            listing = listing_of(role, kind)
            guides = listing and listing.guides_attacks
            if listing and guides and (stand_in := listing.convert(last.estimator)):
                return stand_in, [replace(found, has_gradient=True)]
    return found, []


def _with_trees(graph: Graph, trees: Trees) -> Graph:
    if trees.skips_zeros and any(map(_may_store_zeros, walk(graph.steps))):
        trees = replace(trees, refusal=partial(_on_dense_rows, trees.refusal))
    compares_shares = trees.link == "logistic" and not graph.decision.is_regressor
    tolerance = compares_shares * 8 * unit_rounding(trees.dtype) / min(trees.scale, 1)
    return replace(
        graph,
        classifier=[replace(trees, source=graph.last)],
        decision=replace(graph.decision, tolerance=tolerance, output=trees.output),
        searches_unasked=True,
    )


def _may_store_zeros(op: Op) -> bool:
    """Whether it may take a range of numbers to 0, as quantiles do."""
    return isinstance(op, Monotone) and not (op.formula or op.jumps)


def _on_dense_rows(refusal: Any, trees: Trees, features: Rows) -> str | None:
    if not features.is_sparse:
        return refusal(trees, features)
    return (
        f"{trees.source} tells the zeros that a sparse matrix stores from the others, and "
        "a step before it may give either. Fit it on dense rows, as with "
        "sparse_threshold=0 in a ColumnTransformer."
    )


def _with_scores(graph: Graph, scores: Scores) -> Graph:
    method, link = getattr(graph.last.estimator, scores.method), LINKS[scores.link]
    are_probabilities = scores.method == "predict_proba"
    tolerance = 8 * unit_rounding(scores.dtype) * are_probabilities
    decision = replace(
        graph.decision,
        tolerance=function_rounding(scores.dtype)
        if scores.link == "exp"
        else tolerance,
        dtype=scores.dtype,
        own_scores=lambda features: link.margin(dense(features.given_to(method))),
        are_probabilities=are_probabilities,
        output=link.output if graph.decision.is_regressor else None,
    )
    ops = list(scores.ops)
    if any(isinstance(op, Monotone) for op in ops):
        reason = f"{graph.last} has another activation than ReLU, which a proof needs."
        ops.append(Opaque(reason, has_gradient=True))
    return replace(graph, classifier=ops, decision=decision)


def _with_opaque(graph: Graph, last: Step, role: Role, op: Opaque) -> Graph:
    """Trees, thresholds and calibration that are opaque are searched without asking."""
    kind = type(last.estimator)
    if wrapper := listing_of("wrapper", kind):
        reason = unlisted_setting(last, wrapper) or (
            f"{last} calibrates several models, or more than two classes, which is no "
            "shift of a margin. For two classes, use ensemble=False."
        )
        op = op if last.is_patched else Opaque(reason)
    inside = (listing_of(role, type(step.estimator)) for step in last.walk())
    has_trees = listing_of(role, kind) and any(one and one.has_trees for one in inside)
    return replace(
        graph,
        classifier=[replace(op, source=last, members=lambda: _members(last))],
        searches_unasked=bool(graph.searches_unasked or has_trees or wrapper),
    )


def _members(step: Step) -> Iterator[tuple[Graph, np.ndarray | None]]:
    for inner, columns in [(one, None) for one in wrapped(step)] or step.members():
        # It may hold a splitter, say, or a model that is not fitted.
        with suppress(ValueError, TypeError, IndexError, AttributeError):
            parts = Parts.of(inner.estimator, inner.name)
            yield convert_parts(parts, role=role_of(parts.last)), columns
