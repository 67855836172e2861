"""From a fitted model to its graph."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch
from sklearn.base import BaseEstimator, is_regressor

from ..data._matrices import dense
from ..data._rounding import unit_rounding
from ..data._rows import Rows
from ..graph._decision import Decision
from ..graph._graph import Graph
from ..graph._ops import Monotone, Op, Opaque, run
from ..graph._trees import Trees
from . import _boosters, _classifiers, _ensembles  # noqa: F401 (they fill the registry)
from ._networks import with_module
from ._original import BareModule, Estimator, Parts, check_one_label
from ._parse import Step
from ._registry import converted, listing_of, unlisted_setting
from ._scores import Module, Scores
from ._shifts import with_shift
from ._steps import convert_steps, opaque_containers
from ._thresholds import wrapped

_N_ROWS = 32
SEARCH = Opaque("A search proves nothing.", is_unlisted=True)


def convert(estimator: Any, table: Rows, is_searched: bool = False) -> Graph:
    """Return the graph of a fitted classifier that takes such rows.

    If it `is_searched`, what can be learned only by running it is left out.
    """
    parts, sample = Parts.of(estimator), table.take(np.arange(min(len(table), _N_ROWS)))
    has_tags = isinstance(model := parts.last.estimator, BaseEstimator)
    check_one_label(parts.last, not (has_tags and is_regressor(model)))
    if isinstance(estimator, torch.nn.Module):
        return convert_parts(parts, lambda steps: sample)
    check_one_label(parts.last, hasattr(estimator, "predict"))
    return convert_parts(
        parts, None if is_searched else lambda steps: run(steps, sample)
    )


def convert_parts(
    parts: Parts, features_of: Callable[[list[Op]], Rows] | None = None
) -> Graph:
    """Do so, given a way from the steps' ops to some features, which is rarely needed."""
    tree, _, last, wrappers = parts
    trees = [tree, *(wrapped(wrapper)[0] for wrapper in wrappers)]
    steps: list[Op] = [op for inner in trees for op in opaque_containers(inner)]
    steps += convert_steps(parts.steps)
    labels = getattr(parts.outermost, "classes_", None)
    decision = Decision(None if labels is None else np.asarray(labels))
    graph = Graph(steps, [], decision, last, Estimator(parts), None, bool(wrappers))

    found, marks = classifier_of(last)
    features = features_of and cache(lambda: features_of(steps))
    if isinstance(found, Trees):
        tolerance = 8 * unit_rounding(found.dtype) * (found.link != "vote")
        graph = replace(
            graph, classifier=[replace(found, source=last)], searches_unasked=True
        )
        graph = replace(graph, decision=replace(decision, tolerance=tolerance))
    elif isinstance(found, Scores):
        graph = _with_scores(graph, found)
    elif isinstance(found, Module) and features:
        graph = with_module(graph, found, features(), bool(wrappers))
    else:
        graph = _with_opaque(
            graph, last, SEARCH if isinstance(found, Module) else found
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


def classifier_of(last: Step) -> tuple[Scores | Module | Trees | Opaque, list[Opaque]]:
    """Return what its converter gives; or a stand-in for that, and what marks it as one."""
    if isinstance(last.estimator, torch.nn.Module):
        return Module(last.estimator), []
    found = converted("classifier", last)
    if isinstance(found, Opaque) and found.is_unlisted:
        for kind in type(last.estimator).__mro__:
            if (listing := listing_of("classifier", kind)) and listing.guides_attacks:
                return listing.convert(last.estimator), [
                    replace(found, has_gradient=True)
                ]
    return found, []


def _with_scores(graph: Graph, scores: Scores) -> Graph:
    method = getattr(graph.last.estimator, scores.method)
    are_probabilities = scores.method == "predict_proba"
    decision = replace(
        graph.decision,
        tolerance=8 * unit_rounding(scores.dtype) * are_probabilities,
        dtype=scores.dtype,
        own_scores=lambda features: dense(features.given_to(method)),
        are_probabilities=are_probabilities,
    )
    ops = list(scores.ops)
    if any(isinstance(op, Monotone) for op in ops):
        reason = f"{graph.last} has another activation than ReLU, which a proof needs."
        ops.append(Opaque(reason, has_gradient=True))
    return replace(graph, classifier=ops, decision=decision)


def _with_opaque(graph: Graph, last: Step, op: Opaque) -> Graph:
    """Trees, thresholds and calibration that are opaque are searched without asking."""
    kind = type(last.estimator)
    if wrapper := listing_of("wrapper", kind):
        reason = unlisted_setting(last, wrapper) or (
            f"{last} calibrates several models, or more than two classes, which is no "
            "shift of a margin. For two classes, use ensemble=False."
        )
        op = op if last.is_patched else Opaque(reason)
    has_trees = (listing := listing_of("classifier", kind)) and listing.has_trees
    return replace(
        graph,
        classifier=[replace(op, source=last, members=lambda: _members(last))],
        searches_unasked=bool(graph.searches_unasked or has_trees or wrapper),
    )


def _members(step: Step) -> Iterator[tuple[Graph, np.ndarray | None]]:
    for inner, columns in [(one, None) for one in wrapped(step)] or step.members():
        # It may hold a splitter, say, or a model that is not fitted.
        with suppress(ValueError, TypeError, IndexError, AttributeError):
            yield convert_parts(Parts.of(inner.estimator, inner.name)), columns
