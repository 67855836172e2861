"""Fold thresholds and calibration into a graph's decision."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ..data._frames import like
from ..data._rounding import unit_rounding
from ..data._rows import Rows
from ..graph._graph import Graph
from ..graph._heads import DenseHead
from ..graph._layers import lower
from ..graph._ops import Opaque
from ..graph._probing import probes
from ..graph._trees import GRID, Trees
from ._parse import Step
from ._scores import Module, Scores
from ._thresholds import find_shift, logistic


def with_shift(
    graph: Graph,
    found: Scores | Module | Trees,
    wrappers: Sequence[Step],
    features: Callable[[], Rows],
) -> Graph:
    """Take the margin at which the wrappers change class off the second score."""
    if isinstance(found, Trees):
        shifted = _shift_of_trees(found, wrappers)
    else:
        is_logistic = isinstance(found, Module) or found.is_logistic
        link = logistic if is_logistic and _is_logistic(graph, features()) else None
        shifted = find_shift(wrappers, link, graph.decision.dtype)
    if isinstance(shifted, Opaque):
        return replace(graph, classifier=[*graph.classifier, shifted])
    shift, tolerance = shifted
    # A margin of 0 is easily met, and gives the second class here, but argmax the first.
    if not (shift or isinstance(found, Trees)):
        shift = -max(tolerance, float(np.finfo("f").tiny))
        tolerance -= shift
    if isinstance(found, Scores) and found.method == "predict_joint_log_proba":
        graph = _with_normalising(graph, shift)
    if graph.module is not None:
        graph.module.shift = shift
    labels = np.asarray(wrappers[0].estimator.classes_)
    decision = replace(graph.decision, labels=labels, shift=shift, tolerance=tolerance)
    return replace(graph, decision=decision)


def _shift_of_trees(
    trees: Trees, wrappers: Sequence[Step]
) -> tuple[float, float] | Opaque:
    count = len(trees.trees)

    def shares(margins: np.ndarray) -> np.ndarray:
        return (count + np.c_[-margins, margins]) / 2 / count

    def scaled(margins: np.ndarray) -> np.ndarray:
        return logistic(trees.scale * margins)

    link = shares if trees.link == "vote" else scaled
    found = find_shift(wrappers, link, trees.dtype, trees.is_exact)
    if isinstance(found, Opaque) or not trees.is_exact:
        return found
    return (np.ceil(found[0] / GRID) - 0.5) * GRID, found[1]


def _is_logistic(graph: Graph, sample: Rows) -> bool:
    """Whether its probabilities are the logistic function of its margin."""
    if not hasattr(model := graph.last.estimator, "predict_proba"):
        return False
    tables = [sample]
    if graph.module is not None:
        # It may squash twice, or each output apart, which no row near a tie would show.
        far = probes(np.nan_to_num(sample.numbers()))
        dtype = "f" if (sample.dtypes == "f").all() else "d"
        tables.append(Rows(like(sample.data, far.astype(dtype))))
    for table in tables:
        shares = [table.given_to(model.predict_proba), logistic(_margins(graph, table))]
        # In logarithms, or confident rows would agree under any link.
        distances = np.ptp(np.log(np.clip(shares, 1e-4, None)), axis=0)
        # A far row may lie outside the module's domain, but the user's rows may not.
        if (distances > 1e-2).any() or (table is sample and np.isnan(distances).any()):
            return False
    return True


def _margins(graph: Graph, features: Rows) -> np.ndarray:
    if graph.module is not None:
        return np.diff(graph.decision.own_scores(features).astype(np.float64))[:, 0]
    stem, later, activation, *_ = lower(graph.layers, features.width)
    head = DenseHead([(torch.tensor(w), torch.tensor(b)) for w, b in later], activation)
    return head.forward(torch.tensor(stem(features.numbers())))[-1].diff().numpy()[:, 0]


def _with_normalising(graph: Graph, shift: float) -> Graph:
    """Allow for probabilities that round as coarsely as the joint log likelihood does.

    Near 0 or 1, an error in a probability is worth ``1 + exp(|margin|)`` of it in margin.
    """
    unit = unit_rounding(graph.decision.dtype)
    share = 4 * unit * (1 + np.exp(min(abs(shift), -np.log(unit))))
    op: Any = graph.layers[0]
    slack = share * abs(op.factors[0]), share * abs(op.offset)
    return replace(graph, classifier=[replace(op, slack=slack)])
