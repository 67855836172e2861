"""An average of differentiable classifiers, as a graph that attacks can follow.

The members' steps and first layers stand side by side in a `Join`, so that moves and swaps
are traced as through any pipeline. A torch module does the rest. No proof rests on this.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier, VotingClassifier
from torch import Tensor, nn

from ..data._matrices import dense
from ..data._rows import Rows
from ..graph._graph import Graph
from ..graph._heads import DenseHead
from ..graph._layers import is_dense, lower
from ..graph._ops import Branch, Join, Linear, Op, Opaque, Take, run
from ..graph._probing import with_gradient
from ..graph._source import Source
from ..graph._trees import Trees
from ._original import Parts
from ._parse import Step, joined, parse
from ._probabilities import Function, calibration, one_against_rest, softmax
from ._thresholds import find_shift, logistic

Convert = Callable[[Parts, Callable[[list[Op]], Rows]], Graph]

# How near our probabilities must be to a model's own.
_TOLERANCE = 1e-3
# In the logits, this gives a tie to the first class, as argmax does.
_TIE = 1e-6


class _Model(NamedTuple):
    """`ops` take its input to `width` numbers, and `head` takes those to its answers."""

    ops: list[Op]
    width: int
    head: Function
    modules: Sequence[nn.Module] = ()


class _Member(NamedTuple):
    """A model in an average, whose `method` gives its answers for some of the `classes`.

    It reads these `columns`, as an array if it has any.
    """

    estimator: Any
    method: str
    classes: np.ndarray
    weight: float = 1.0
    columns: np.ndarray | None = None
    calibration: Function | None = None


@dataclass(frozen=True)
class _Transformer:
    """Stands as the source of an op that is no step of the user's."""

    function: Callable[[Rows], Any]

    def transform(self, X: Any) -> Any:
        return self.function(Rows(X))


class _Logits(nn.Module):
    """The logarithms of the average's probabilities, less any `shift` of the second."""

    def __init__(self, model: _Model, shift: float) -> None:
        super().__init__()
        self.head, self.shift = model.head, shift
        self.members = nn.ModuleList(model.modules)

    def forward(self, features: Tensor) -> Tensor:
        logits = self.head(features.double()).log()
        classes = torch.arange(logits.shape[1]).to(logits)
        return logits - _TIE * classes - self.shift * (classes == 1)


def with_average(graph: Graph, parts: Parts, sample: Rows, convert: Convert) -> Graph:
    """Give gradients to a graph whose classifier is such an average; leave any other."""
    model, wrappers = parts.last.estimator, parts.wrappers
    if graph.layers or not (members := _members(parts.last, "predict_proba")):
        return graph
    # A wrapper would read the decision function, which the probabilities do not tell.
    if wrappers and hasattr(model, "decision_function"):
        return graph
    features = run(graph.steps, sample)
    average = _average(parts.last, members, features, convert)
    shifted = find_shift(wrappers, logistic, np.dtype("d")) if wrappers else (0.0, 0.0)
    if (
        not average
        or isinstance(shifted, Opaque)
        or not _agrees(average, model, features)
    ):
        return graph
    reason = (
        f"{parts.last} is an average of models, or calibrates more than two classes, which "
        "can only be attacked. Score one model; to calibrate two classes, use "
        "ensemble=False."
    )
    return replace(
        graph,
        steps=[*graph.steps, *average.ops],
        classifier=[Opaque(reason, has_gradient=True, source=parts.last)],
        # A member that rounds otherwise than we do may fall on a calibrator's next step.
        decision=replace(graph.decision, tolerance=1.0),
        module=_Logits(average, shifted[0]),
        searches_unasked=True,
        has_plateaus=True,
    )


def _members(step: Step, method: str) -> list[_Member]:
    """Return the models whose mean is a step's `method`; none if it is no such mean."""
    model: Any = step.estimator
    kind = None if step.is_patched else type(model)
    if kind is VotingClassifier and model.voting == "soft":
        is_kept = [estimator != "drop" for _, estimator in model.estimators]
        weights = compress(is_kept if model.weights is None else model.weights, is_kept)
        pairs = zip(model.estimators_, weights, strict=True)
        return [_Member(e, method, np.arange(len(model.classes_)), w) for e, w in pairs]
    if kind is BaggingClassifier and hasattr(model.estimator_, method):
        pairs = zip(model.estimators_, model.estimators_features_, strict=True)
        return [_Member(e, method, e.classes_, columns=columns) for e, columns in pairs]
    if kind is CalibratedClassifierCV:
        return [*map(_fold, model.calibrated_classifiers_)]
    return []


def _fold(fold: Any) -> _Member:
    model = fold.estimator
    method = (
        "decision_function" if hasattr(model, "decision_function") else "predict_proba"
    )
    classes = np.arange(len(model.classes_))
    if fold.method != "temperature":
        classes = np.searchsorted(fold.classes, model.classes_)
    return _Member(
        model, method, classes, 1, None, calibration(fold, method == "predict_proba")
    )


def _average(
    step: Step, members: list[_Member], given: Rows, convert: Convert
) -> _Model | None:
    models, branches = [], []
    for member in members:
        inner = parse(member.estimator, joined(step.name, "estimator"))
        first = []
        if (columns := member.columns) is not None:
            first = [Take(columns, source=_source(step, partial(_as_array, columns)))]
        if not (model := _model(inner, member.method, run(first, given), convert)):
            return None
        models.append(
            _linked(model, member.calibration) if member.calibration else model
        )
        branches.append(Branch(Take(), [*first, *model.ops], inner, width=model.width))
    widths, n_classes = [model.width for model in models], len(step.estimator.classes_)
    total = sum(member.weight for member in members)

    def side_by_side(rows: Rows) -> np.ndarray:
        return np.hstack([run(branch.ops, rows).numbers() for branch in branches])

    def head(features: Tensor) -> Tensor:
        mean = features.new_zeros(len(features), n_classes)
        inputs = features.split(widths, dim=1)
        for member, model, own in zip(members, models, inputs, strict=True):
            answers = model.head(own)
            classes = torch.tensor(member.classes, dtype=torch.long, device=mean.device)
            mean = mean.index_add(
                1, classes, answers, alpha=float(member.weight / total)
            )
        return mean

    modules = [module for model in models for module in model.modules]
    join = Join(branches, source=_source(step, side_by_side))
    return _Model([join], sum(widths), head, modules)


def _model(tree: Step, method: str, given: Rows, convert: Convert) -> _Model | None:
    """Follow a member through its own steps, to its `method`."""
    *steps, last = tree.sequence()
    graph = convert(Parts(tree, steps, last, []), partial(run, table=given))
    features = run(graph.steps, given)
    if members := _members(last, method):
        model = _average(last, members, features, convert)
    elif (model := _network(graph, features)) and method == "predict_proba":
        options = (_linked(model, link) for link in (softmax, one_against_rest))
        model = next((m for m in options if _agrees(m, last.estimator, features)), None)
    return model and model._replace(ops=[*graph.steps, *model.ops])


def _network(graph: Graph, features: Rows) -> _Model | None:
    """Return the scores of a single classifier, if they have a gradient."""
    if any(isinstance(op, Trees) for op in graph.classifier):
        return None
    if isinstance(found := with_gradient(graph, features), Opaque):
        return None
    if not (found.layers and is_dense(found.layers)):
        module = found.module
        return _Model([], features.width, lambda x: module(x.clone()).to(x), [module])
    stem, later, activation, *_ = lower(found.layers, features.width)
    layers = [(torch.tensor(dense(w)), torch.tensor(b)) for w, b in later]

    def head(x: Tensor) -> Tensor:
        return DenseHead([(w.to(x), b.to(x)) for w, b in layers], activation).forward(
            x
        )[-1]

    source = _source(graph.last, lambda rows: dense(stem(rows.matrix())))
    return _Model([Linear(stem.factors, source=source)], len(stem.offset), head)


def _linked(model: _Model, link: Function) -> _Model:
    return model._replace(head=lambda x: link(model.head(x)))


def _agrees(model: _Model, estimator: Any, given: Rows) -> bool:
    """Whether it gives the estimator's probabilities, but for a row on a steep rise."""
    ours = model.head(torch.tensor(run(model.ops, given).numbers())).numpy(force=True)
    distances = abs(ours - given.given_to(estimator.predict_proba)).max(axis=1)
    return bool(np.mean(distances <= _TOLERANCE) >= 0.9)


def _source(step: Source, function: Callable[[Rows], Any]) -> Source:
    return Source(step.name, _Transformer(function))


def _as_array(columns: np.ndarray, rows: Rows) -> Any:
    """Take them from an array, since a frame may not hold a column twice."""
    return (Rows(np.asarray(rows.data)) if rows.is_frame else rows).select(columns).data
