"""The conversion check: compare a graph with the user's own model, and bound its rounding.

Each column is largest at one end of the box, so the corners bound the rounding. The real
steps are run on them, in the user's container and dtypes. Behind formulas that is not so,
and an `Enclosure` bounds the rounding that a move adds to a row's own.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.utils import gen_batches
from torch import Tensor

from ..data._matrices import BLOCK_SIZE
from ..data._rounding import rounding_factor
from ..data._rows import Rows
from ..threat._ball import Ball
from ._affine import chain, n_terms, rounding
from ._cells import Cells
from ._enclosure import Enclosure, LayerEnclosure, TreeEnclosure, surroundings
from ._feature_bounds import affine_ends, relax_features
from ._formula_paths import Surroundings
from ._intervals import LARGEST, Interval
from ._local import LocalModel
from ._network_model import NetworkModel
from ._ops import Opaque
from ._predictor import Batch, Predictor
from ._refusals import answered
from ._relaxed import ReluModel
from ._trace import Trace
from ._tracing import trace
from ._tree_model import TreeModel

_N_CORNERS = 3


class _Corners(NamedTuple):
    """Some `rows` of a batch at each corner: their movable values, and all columns."""

    rows: Tensor
    X: np.ndarray
    scale: np.ndarray
    values: np.ndarray
    table: Rows
    traced: Trace


def check_layers(
    predictor: NetworkModel, batch: Batch, model: LocalModel, ball: Ball
) -> tuple[ReluModel, Ball] | Opaque:
    """Return a model and a ball for a proof, with the real model's rounding in them."""
    if predictor.preprocessing.traced.formulas:
        return _whole(check_formulas(predictor, batch, model, ball))
    model = predictor.in_layers(model)
    found = _corners(predictor, batch, ball, len(predictor.layers.stem.offset))
    if isinstance(error := _first_layer_error(predictor, model, found), Opaque):
        return error
    relaxed, ball = model.relaxed(ball)
    total = relaxed.error + error
    return replace(relaxed, error=total, slack=predictor.slack_on_cpu), ball


def check_formulas(
    predictor: NetworkModel | TreeModel, batch: Batch, model: Any, ball: Ball
) -> Enclosure | Opaque:
    """Return a model whose moves reach a formula, for proofs over parts of the ball."""
    if isinstance(predictor, TreeModel):
        width, plain = 0, surroundings(predictor, batch, ball)
    else:
        width, plain = len(predictor.layers.stem.offset), model.paths.surroundings
    found = list(_corners(predictor, batch, ball, width))
    around = _with_rounding(predictor, replace(plain, ball=ball), found)
    if isinstance(around, Opaque):
        return around
    if isinstance(predictor, TreeModel):
        trees = TreeEnclosure(predictor, batch, around)
        return _fault_in_trees(predictor, trees.whole()[0], found) or trees
    paths = replace(model.paths, surroundings=around)
    model = replace(predictor.in_layers(model), paths=paths)
    if isinstance(error := _first_layer_error(predictor, model, found), Opaque):
        return error
    return LayerEnclosure(predictor, batch, around, model, error)


def check_loose(predictor: TreeModel, batch: Batch, ball: Ball) -> Interval | Opaque:
    """Check the steps alone, and enclose the trees' features that mix columns, by row."""
    loose = None if predictor.formulas else _relax_loose(predictor, batch, ball)
    found = list(_corners(predictor, batch, ball, predictor.width))
    if predictor.formulas:
        around = _with_rounding(predictor, surroundings(predictor, batch, ball), found)
        return around if isinstance(around, Opaque) else around.enclosed_outputs
    for corners in found:
        if fault := _fault_in_steps(corners.traced):
            return fault
    ends = _loose_ends(predictor, loose, found, is_quick=True)
    return Interval.of(*np.zeros((2, len(batch.X), 0)) if ends is None else ends)


def _with_rounding(
    predictor: Predictor, around: Surroundings, found: list[_Corners]
) -> Surroundings | Opaque:
    own = []
    for corners in found:
        if fault := _fault_in_steps(corners.traced):
            return fault
        stages = corners.traced.formulas
        if stages is None or not np.array_equal(stages.sources, around.stages.sources):
            return _mismatch(*_sources(predictor))
        own.append(stages)
    stages = replace(around.stages, share=max(stages.share for stages in own))
    return replace(around, stages=stages, slack=np.hstack([s.slack for s in own]))


def _whole(checked: Enclosure | Opaque) -> tuple[Any, Ball] | Opaque:
    return checked if isinstance(checked, Opaque) else checked.whole()


def _first_layer_error(
    predictor: NetworkModel, model: LocalModel, found: Iterable[_Corners]
) -> Tensor | Opaque:
    (stem, *_, slack), errors = predictor.layers, []
    for corners in found:
        if fault := _fault_in_steps(traced := corners.traced):
            return fault
        real = stem(traced.features.floats).reshape(_N_CORNERS, len(corners.X), -1)
        _, error = rounding(
            stem.factors,
            traced.size,
            traced.error,
            abs(real).max(0),
            predictor.decision.dtype,
        )
        for terms, constant in filter(None, slack[:1]):
            error += traced.size @ terms + constant
        # Once more for the row itself, whose origin the real steps gave.
        errors.append(bound := predictor.tensor(2 * error))
        first = predictor.tensor(real)
        if not _stem_agrees(predictor, corners, model[corners.rows], first, bound):
            return _mismatch(*_sources(predictor), predictor.graph.last)
        if not _head_agrees(predictor, corners, model.head, first.flatten(0, 1), bound):
            return _mismatch(predictor.graph.last)
    return torch.cat(errors).cpu()


def check_trees(
    predictor: TreeModel, batch: Batch, model: Any, ball: Ball
) -> tuple[Cells, Ball] | Opaque:
    """Return the trees for a proof, with a range for each feature that mixes columns."""
    if predictor.formulas:
        return _whole(check_formulas(predictor, batch, model, ball))
    # First, since it names a column that can leave a step's domain, and the corners do not.
    loose = _relax_loose(predictor, batch, ball)
    found = list(_corners(predictor, batch, ball, predictor.width))
    for corners in found:
        if fault := _fault_in_steps(corners.traced):
            return fault
    cells = predictor.cells(batch, ball, _loose_ends(predictor, loose, found))
    around = cells
    if len(predictor.loose) and (ball.order != torch.inf or ball.rules is not None):
        # The corners lie outside such a ball, and so may their features.
        box = predictor.box(batch).ball(predictor.tensor(batch.X), "linf", ball.radius)
        loose = _relax_loose(predictor, batch, box.under(None))
        around = predictor.cells(batch, box, _loose_ends(predictor, loose, found))
    return _fault_in_trees(predictor, around, found) or (cells, ball)


def _fault_in_trees(
    predictor: TreeModel, around: Cells, found: list[_Corners]
) -> Opaque | None:
    for corners in found:
        features = corners.traced.features
        copies = corners.rows.cpu().repeat(_N_CORNERS)
        at = around[copies]
        values = _as_variables(predictor, corners, at)
        loose = features.floats[:, predictor.loose]
        if predictor.formulas:
            ends = loose.T.clip(-LARGEST, LARGEST)
            loose = predictor.loose_ends(Interval(ends, ends, np.isnan(ends)))[0]
        point = np.c_[values, loose]
        if ((point < at.low) | (point > at.high)).any():
            return _mismatch(*_sources(predictor) or [predictor.graph.last])
        at = replace(at, low=point, high=point)
        if not _totals_agree(predictor, at, features, corners.table):
            return _mismatch(predictor.graph.last)
    return None


def _as_variables(predictor: TreeModel, corners: _Corners, at: Cells) -> np.ndarray:
    """Return the corners' values, and in whole columns their steps."""
    threat, values = predictor.threat, np.concatenate(corners.values)
    X = np.tile(corners.X, (_N_CORNERS, 1))
    steps = np.rint(values - X)
    # In float32, the last step may be stored as a value beyond it.
    last = steps.clip(at.low[:, : X.shape[1]], at.high[:, : X.shape[1]])
    is_last = threat.is_single & ((X + last).astype(np.float32) == values)
    return np.where(threat.is_integer, np.where(is_last, last, steps), values)


def _totals_agree(predictor: TreeModel, at: Cells, features: Rows, table: Rows) -> bool:
    totals = at.totals()
    real = predictor.forest.own_totals(features) - predictor.shift
    labels = predictor.decision.positions(
        predictor.predict_traced(table, features), torch.tensor(totals), predictor.error
    )
    return labels is not None and bool(
        (abs(real - totals) <= predictor.error / 2).all()
    )


def _relax_loose(
    predictor: TreeModel, batch: Batch, ball: Ball
) -> tuple[ReluModel, Ball] | None:
    """Return the features that mix columns as an affine model, if there are any."""
    if not len(predictor.loose):
        return None
    rows = batch.threat, batch.X, batch.origin
    return relax_features(predictor.preprocessing, *rows, predictor.loose, ball)


def _loose_ends(
    predictor: TreeModel,
    loose: tuple[ReluModel, Ball] | None,
    found: list[_Corners],
    is_quick: bool = False,
) -> np.ndarray | None:
    if loose is None:
        return None
    errors = np.vstack([c.traced.error[:, predictor.loose] for c in found])
    return affine_ends(*loose, 2 * torch.tensor(errors), is_quick)


def _corners(
    predictor: Predictor, batch: Batch, ball: Ball, width: int
) -> Iterator[_Corners]:
    """Run the steps at the corners, and hold each to its op."""
    threat, steps = predictor.threat, predictor.preprocessing
    size = max(1, BLOCK_SIZE // 8 // max(steps.traced.widest, predictor.width, width))
    pattern = np.random.default_rng(0).permutation(batch.X.shape[1])
    for span in gen_batches(len(batch.X), size):
        rows = np.arange(span.start, span.stop)
        part, chosen = batch.take(rows), torch.from_numpy(rows).to(predictor.device)
        low, high = (
            predictor.stored(part, side[chosen]) for side in (ball.low, ball.high)
        )
        is_high = np.add.outer(rows, pattern) % 2
        values = np.array([low, high, np.where(is_high, high, low)])
        if steps.traced.formulas:
            ends = values[2], np.where(is_high, low, high)
            values = np.array(
                [*(answered(predictor, part, end) for end in ends), part.X]
            )
        table = batch.table.take(np.tile(rows, _N_CORNERS))
        table = table.with_numbers(
            threat.movable, np.concatenate(values), threat.is_integer
        )
        columns = threat.movable, threat.groups
        traced = trace(steps.steps, table, *columns, steps.traced, _N_CORNERS)
        yield _Corners(chosen, part.X, part.threat.scale, values, table, traced)


def _fault_in_steps(traced: Trace) -> Opaque | None:
    if traced.mismatched:
        return _mismatch(traced.mismatched[0])
    return next((op for op in traced.opaque if op.is_enumerable), None)


def _stem_agrees(
    predictor: NetworkModel,
    corners: _Corners,
    model: LocalModel,
    real: Tensor,
    bound: Tensor,
) -> bool:
    """Compare the head's real input at each corner with where our factors take the row."""
    for values, given in zip(corners.values, real, strict=True):
        u = predictor.tensor(np.nan_to_num((values - corners.X) / corners.scale))
        changes = model.paths.span(u, values)
        distance = (model.origin + chain(changes[0], model.factors) - given).abs()
        if len(changes) > 1:
            sizes = [factor.abs() for factor in model.factors]
            distance -= chain((changes[1] - changes[0]).abs(), sizes)
        if not (distance <= bound).all():
            return False
    return True


def _head_agrees(
    predictor: NetworkModel, corners: _Corners, head: Any, first: Tensor, bound: Tensor
) -> bool:
    """Compare the classifier's own scores with ours, and then the whole model's classes."""
    decision, (*inputs, scores) = predictor.decision, head.forward(first)
    error = bound.repeat(_N_CORNERS, 1)
    for depth, (weight, bias) in enumerate(head.layers):
        passes, values = head.passes[depth], inputs[depth]
        size = error + (values.relu() if passes is None else values.abs())
        share = rounding_factor(n_terms(predictor.layers.later[depth][0]) + 1)
        error = (error + share * size) @ weight.abs() + share * bias.abs()
        for terms, constant in predictor.slack[depth : depth + 1]:
            error += size @ terms + constant
    slack = 2 * error.amax(dim=1)
    real = predictor.tensor(decision.own_scores(corners.traced.features))
    real = real.reshape(len(scores), -1)
    plain = (
        scores + scores.new_tensor([0, decision.shift]) if decision.shift else scores
    )
    if decision.are_probabilities:
        expected, spacing = plain.softmax(dim=1), 8 * rounding_factor(0, decision.dtype)
        tolerance = (expected + real) * slack[:, None].expm1().clamp_max(1) + spacing
    else:
        real = real - real[:, :1] if real.shape[1] > 1 else real
        expected = (plain - plain[:, :1])[:, -real.shape[1] :]
        tolerance = (error + error[:, :1])[:, -real.shape[1] :] + decision.tolerance
    is_near = bool(((real - expected).abs() <= tolerance).all())
    labels = predictor.predict_traced(corners.table, corners.traced.features)
    return is_near and decision.positions(labels, scores, slack) is not None


def _sources(predictor: Predictor) -> list[Any]:
    return [op.source for op in predictor.graph.steps if op.source]


def _mismatch(*steps: Any) -> Opaque:
    return Opaque(
        f"The output of {', '.join(map(str, steps))} is not what the fitted attributes "
        "say, so nothing can be proved. Look for a step that works in place, or was "
        "changed after fit. Without certify, the model is searched."
    )
