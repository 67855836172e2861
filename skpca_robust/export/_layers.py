"""Rebuild a fitted pipeline from stock torch layers."""

from functools import reduce
from importlib import import_module
from importlib.util import find_spec
from operator import matmul
from typing import Any

import numpy as np
import torch
from torch import nn

from ..convert._graph import convert_parts
from ..convert._original import Parts, check_one_label
from ..convert._parse import Step, transform
from ..convert._steps import convert_steps
from ..data._matrices import dense, sample_rows
from ..data._rows import Rows
from ..graph._affine import Affine, chain, compose, fold
from ..graph._claim import UnsupportedModelError
from ..graph._graph import Graph
from ..graph._layers import is_dense, lower
from ..graph._ops import Lookup, Opaque, walk
from ..graph._probing import with_gradient
from ..graph._trace import Trace
from ..graph._tracing import trace
from ..graph._trees import Trees
from ..mechanisms._step import PrivateStep
from ._fill_layer import MissingValues
from ._formula_layer import formula_layer, not_affine

_MADE_UP = 2.0**-20
_ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "logistic": nn.Sigmoid}


def export(
    parts: Parts, table: Rows | None, fills_missing: bool = False
) -> tuple[nn.Sequential, Graph, np.ndarray]:
    """Return float32 layers from raw rows to scores, their graph, and a central row.

    A user's module comes wrapped in `Logits`. Without a `table` of rows, the model
    must say what its columns are. The layers hold no value of those rows.
    """
    tree, steps, last, wrappers = parts
    for op in walk(ops := convert_steps(steps)):
        if isinstance(op, Lookup):
            raise not_affine(op.source)
    rows = _made_up_row(steps, last) if table is None else table
    rows = rows.take(sample_rows(len(rows), 101, 0))
    numeric = np.delete(np.arange(rows.width), rows.text())
    is_private = any(isinstance(step.estimator, PrivateStep) for step in tree.walk())
    is_made_up = is_private or table is None
    if is_private:
        # Nothing in a private model's export may depend on the rows at all.
        made_up = np.full((1, len(numeric)), _MADE_UP)
        rows = rows.take(np.arange(1)).with_numbers(numeric, made_up)
        _check_taken(steps, rows)
    traced = trace(ops, rows, np.arange(rows.width))
    for op in (op for op in traced.opaque if not op.has_gradient):
        raise UnsupportedModelError(op.reason)
    monotone = [stage.step for stage in traced.paths.stages] if traced.paths else []
    for step in [*monotone[-1:], *(imputer for _, imputer in traced.markers.values())]:
        raise not_affine(step)

    centre = _rough_centre(rows.floats)
    centre[list(traced.centres)] = list(traced.centres.values())
    centre = centre.astype(np.float32).astype(np.float64)
    row = rows.take(np.arange(1)).with_numbers(numeric, centre[None, numeric])
    # A formula may have no value at the centre.
    features = traced.features if traced.formulas else transform(steps, row)
    graph = _with_layers(convert_parts(parts, lambda ops: features), traced, is_made_up)
    is_plain = bool(graph.layers) and is_dense(graph.layers)
    later: list[Any] = []
    stem, activation = Affine.identity(features.width), "relu"
    if is_plain:
        stem, later, activation, *_ = lower(
            graph.layers, features.width, graph.decision.shift
        )

    layers: list[nn.Module] = []
    if traced.formulas:
        layers.append(formula_layer(ops, rows, stem))
    elif steps or stem.factors:
        factors, origin = traced.factors, centre
        if (
            fills_missing
            and steps
            and (missing := MissingValues.of(ops, traced, row, numeric))
        ):
            layers.append(missing.layer(centre))
            factors = (np.vstack([dense(reduce(matmul, factors)), missing.effects]),)
            origin = np.r_[centre, np.zeros(len(missing.marked))]
        affine = Affine(compose(factors, stem.factors), stem(features.numbers())[0])
        layers += _affine_layers(affine, origin)
    if not is_plain:
        layers.append(graph.module)
    elif not (wrappers or graph.module):
        labels = features.given_to(last.estimator.predict)
        check_one_label(last, np.size(labels) == len(features))
    for weight, bias in later:
        layers += [_ACTIVATIONS[activation](), linear_layer(dense(weight), bias)]
    return nn.Sequential(*layers).eval(), graph, centre


def _with_layers(graph: Graph, traced: Trace, is_made_up: bool) -> Graph:
    """Return a graph that has layers or a module, which a probe may have to find."""
    check_one_label(graph.last, graph.decision.labels is not None)
    found: Graph | Opaque = Opaque("It is made of trees.")
    if not any(isinstance(op, Trees) for op in graph.classifier):
        found = with_gradient(graph, traced.features)
    if isinstance(found, Opaque):
        raise UnsupportedModelError(
            f"{graph.last} has no layers, so no torch module can stand for it. "
            f"{found.reason}"
        )
    probed = traced.opaque + [op for op in graph.opaque if not op.has_gradient]
    # Around one made-up row, any smooth function looks linear.
    for op in (op for op in probed if op.is_unlisted and is_made_up):
        raise UnsupportedModelError(
            f"{op.source} is opaque, and is tried for linearity on the rows of X, unless "
            "the pipeline is private. Pass some rows, or replace the step."
        )
    return found


def linear_layer(weight: Any, bias: Any = None) -> nn.Linear:
    """Return ``x @ weight + bias``, without a draw from the global generator."""
    layer = nn.utils.skip_init(
        nn.Linear, *weight.shape, bias=bias is not None, dtype=torch.float32
    )
    with torch.no_grad():
        layer.weight.copy_(torch.tensor(np.asarray(weight)).T)
        if bias is not None:
            layer.bias.copy_(torch.tensor(np.asarray(bias)))
    return layer


def _rough_centre(rows: np.ndarray) -> np.ndarray:
    """Return a round number near each column's values, which tells little of any one."""
    known = np.ma.masked_invalid(rows)
    spread = np.maximum(known.ptp(axis=0), 1e-5 * abs(known).max(axis=0)).filled(0)
    step = np.ldexp(1.0, np.frexp(spread)[1])
    return np.rint(known.mean(axis=0).filled(0) / step) * step


def _affine_layers(affine: Affine, centre: np.ndarray) -> list[nn.Module]:
    """Return ``affine(x - centre)``. Far from 0, float32 must subtract first."""
    *first, final = factors = fold([dense(factor) for factor in affine.factors])
    layers: list[nn.Module] = [*map(linear_layer, first)]
    if (
        chain(abs(centre), [*map(abs, factors)]) <= 1e3 * abs(affine.offset).max()
    ).all():
        return [*layers, linear_layer(final, affine(-centre))]
    shift = nn.BatchNorm1d(len(centre), eps=1e-30, affine=False, dtype=torch.float32)
    shift.running_mean = torch.tensor(centre, dtype=torch.float32)
    return [shift, *layers, linear_layer(final, affine.offset)]


def _check_taken(steps: list[Step], row: Rows) -> None:
    try:
        transform(steps, row)
    except ValueError as error:
        raise UnsupportedModelError(
            "A private model is read at a made-up row near 0, which its steps refuse. Put "
            "an imputer after any formula that has no value there."
        ) from error


def _made_up_row(steps: list[Step], last: Step) -> Rows:
    """Return one row that the steps take, in a frame if they expect names."""
    first = [*steps, last][0]
    try:
        row: Any = np.full((1, first.estimator.n_features_in_), _MADE_UP)
        if names := list(getattr(first.estimator, "feature_names_in_", ())):
            library = import_module("pandas" if find_spec("pandas") else "polars")
            row = library.DataFrame(dict(zip(names, row.T, strict=True)))
        with np.errstate(all="ignore"):
            transform(steps, Rows(row))
    except (AttributeError, ValueError) as error:
        raise ValueError(
            f"{first} does not say how many columns it takes, or what they may hold. "
            "Pass some rows as X."
        ) from error
    return Rows(row)
