"""Write a classifier: its scores, its probabilities and its label."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from ...convert._graph import convert_parts
from ...convert._original import Parts
from ...convert._outputs import (
    NUMBER,
    PROBABILITIES,
    SCORES,
    Calibration,
    Forest,
    Served,
    Threshold,
    Vote,
)
from ...convert._registry import Role
from ...convert._scores import Module, Scores
from ...data._rows import Rows
from ...graph._claim import UnsupportedModelError
from ._calibration import write_fold
from ._functions import is_not_finite
from ._made_up import quietly, zeros
from ._ops import naming, write_ops
from ._stock import convert_stock
from ._trees import as_read, write_trees
from ._writer import Columns, Writer, columns_of

_SLACK = 32 * np.finfo("d").eps


class Task(NamedTuple):
    """A classifier's features, some real rows of them, and the labels to choose from."""

    columns: Columns
    given: Rows | None
    labels: np.ndarray


class Answers(NamedTuple):
    """The `label`, and a matrix for each method. Two classes have one score.

    The model gives them in `dtype`. If they `are_exact`, every digit is the model's own.
    """

    label: str
    outputs: dict[str, str]
    dtype: str = "d"
    are_exact: bool = False


def write_classifier(g: Writer, model: Served, task: Task) -> Answers:
    """Write a model's steps, and then its head."""
    columns, given = write_ops(g, model.steps, task.columns, task.given)
    with naming(model.last):
        return _HEADS[type(model.head)](g, model, Task(columns, given, task.labels))


def _largest(g: Writer, scores: str, task: Task) -> str:
    return g("Gather", task.labels, g("ArgMax", scores, axis=1, keepdims=0))


def _either(g: Writer, condition: str, labels: np.ndarray) -> str:
    """Return the second label where the condition holds."""
    return g("Gather", labels, g("Reshape", g.cast(condition, np.int64), [-1]))


def _stock(g: Writer, model: Served, task: Task) -> Answers:
    label, *_, probabilities = convert_stock(g, model.last, task.columns)
    return Answers(g("Reshape", label, [-1]), {PROBABILITIES: g.double(probabilities)})


def write_layers(g: Writer, model: Served, columns: Columns) -> tuple[str, float]:
    """Return a score for each class, and the threshold that a net took off its second."""
    last, width = model.last, len(columns)
    role: Role = "regressor" if NUMBER in model.methods else "classifier"
    with quietly():
        graph = convert_parts(Parts(last, [], last, []), lambda _: zeros(width), role)
    for op in graph.opaque:
        if not op.is_exportable:
            raise UnsupportedModelError(op.reason)
        if not (op.has_gradient and graph.layers):
            cause = op.reason.replace(f"{last}", "it").partition(". ")[0]
            raise ValueError(f"{cause}. Try to_torch, and then torch.onnx.export.")
    x = g.matrix(columns)
    x = g.refuse(x, is_not_finite(g, x), f"NaN or infinity reached the {role}")
    scores = g.matrix(write_ops(g, graph.layers, columns_of(x, width))[0])
    return scores, getattr(graph.module, "cutoff", 0)


def _layers(g: Writer, model: Served, task: Task) -> Answers:
    scores, cutoff = write_layers(g, model, task.columns)
    label, logits = _largest(g, scores, task), scores
    if len(task.labels) == 2:
        logits = g.shift(scores, [0, cutoff])
        scores = g("Sub", g.pick(scores, 1), g.pick(scores, 0))
    return Answers(label, {PROBABILITIES: g("Softmax", logits, axis=1), SCORES: scores})


def _forest(g: Writer, model: Served, task: Task) -> Answers:
    assert isinstance(model.head, Forest)
    forest = as_read(model.head.trees, model.last, len(task.columns), task.given)
    sums = write_trees(g, forest, task.columns, task.given)
    if forest.link == "vote":
        shares = g("Div", sums, float(len(forest.trees)))
        return Answers(_largest(g, shares, task), {PROBABILITIES: shares}, "d", True)
    is_binary = len(task.labels) == 2
    logits = sums if forest.scale == 1 else g("Mul", sums, float(forest.scale))
    # Twin boosters hand their sums on, to a link in float64.
    dtype = "d" if forest.twins else forest.dtype
    shares = (_sigmoid if is_binary else _softmax)(g, logits, dtype)
    if model.head.ranks_probabilities:
        label = _largest(g, shares, task)
    elif is_binary:
        test = "GreaterOrEqual" if forest.second_wins_ties else "Greater"
        label = _either(g, g(test, sums, 0.0), task.labels)
    else:
        label = _largest(g, sums, task)
    return Answers(label, {PROBABILITIES: shares, SCORES: sums}, dtype)


def _sigmoid(g: Writer, margin: str, dtype: str) -> str:
    """Round each step as the model does: a calibration may be steep."""
    odds = g.rounded(g("Exp", g("Neg", margin)), dtype)
    second = g.rounded(g("Reciprocal", g.rounded(g("Add", odds, 1.0), dtype)), dtype)
    return g("Concat", g.rounded(g("Sub", 1.0, second), dtype), second, axis=1)


def _softmax(g: Writer, logits: str, dtype: str) -> str:
    best = g("GatherElements", logits, g("ArgMax", logits, axis=1), axis=1)
    terms = g.rounded(g("Exp", g.rounded(g("Sub", logits, best), dtype)), dtype)
    return g.rounded(
        g("Div", terms, g.rounded(g("ReduceSum", terms, [1]), dtype)), dtype
    )


def _threshold(g: Writer, model: Served, task: Task) -> Answers:
    assert isinstance(model.head, Threshold)
    inner, method, cut, positive = model.head
    answers = write_classifier(g, inner, task)
    score = answers.outputs[method]
    if method == PROBABILITIES:
        score = g.pick(score, positive)
    elif not positive:
        score = g("Neg", score)
    # Against float32 scores, NumPy rounds a Python threshold to float32.
    cut = float(np.array(cut, np.result_type(answers.dtype, cut)))
    # A threshold is often some row's own score, which must still reach it.
    cut *= 1 - _SLACK * np.sign(cut) * (not answers.are_exact)
    labels = task.labels[[1 - positive, positive]]
    return answers._replace(label=_either(g, g("GreaterOrEqual", score, cut), labels))


def _mean(
    g: Writer, terms: list[str], total: float, task: Task, is_exact: bool
) -> Answers:
    shares = g("Div", reduce(partial(g, "Add"), terms), float(total))
    return Answers(_largest(g, shares, task), {PROBABILITIES: shares}, "d", is_exact)


def _calibration(g: Writer, model: Served, task: Task) -> Answers:
    assert isinstance(model.head, Calibration)
    terms, folds = [], model.head.folds
    for fold in folds:
        method = SCORES if SCORES in fold.model.methods else PROBABILITIES
        output = write_classifier(g, fold.model, task).outputs[method]
        terms.append(write_fold(g, fold, output, method, len(task.labels)))
    return _mean(g, terms, len(folds), task, all(fold.is_isotonic for fold in folds))


def _bagged(task: Task, features: np.ndarray) -> Task:
    """Return the task on these columns, which bagging hands on as an array."""
    if (given := task.given) is not None:
        given = Rows(np.asarray(given.data)) if given.is_frame else given
        given = given.select(features)
    return Task([task.columns[j] for j in features], given, task.labels)


def _vote(g: Writer, model: Served, task: Task) -> Answers:
    assert isinstance(model.head, Vote)
    members, weights, is_hard, features = model.head
    # The members were fitted on the labels' positions.
    positions = np.arange(len(task.labels))
    whole = task._replace(labels=positions)
    tasks = [_bagged(whole, own) for own in features] or [whole] * len(members)
    votes = list(map(partial(write_classifier, g), members, tasks))
    terms = []
    for vote, weight in zip(votes, weights, strict=True):
        if is_hard:
            shares = g("Gather", np.eye(len(positions)), vote.label)
        else:
            shares = vote.outputs[PROBABILITIES]
        terms.append(g("Mul", shares, weight))
    mean = _mean(g, terms, weights.sum(), task, all(vote.are_exact for vote in votes))
    if SCORES in model.methods:
        total = reduce(partial(g, "Add"), [vote.outputs[SCORES] for vote in votes])
        mean.outputs[SCORES] = g("Div", total, float(len(votes)))
    return mean


_HEADS: dict[Any, Callable[[Writer, Served, Task], Answers]] = {
    Scores: _layers,
    Module: _layers,
    Forest: _forest,
    Threshold: _threshold,
    Calibration: _calibration,
    Vote: _vote,
    type(None): _stock,
}
