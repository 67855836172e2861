"""Put a threat's rules into a network, for the bounds that know only a ball and a box.

Each rule is one more ReLU, which is 0 where the rule holds and else lowers the margins.
So a proof of the larger network on the whole ball is one of the real network under the
rules, and tuning that ReLU's relaxation finds the rule's Lagrange multiplier.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..graph._criterion import Criterion
from ..graph._relaxed import ReluModel
from ._linear import LinearBounds

# To break a rule by all that the box allows costs so many times a margin's range.
_PRICE = 8


def penalised(bounds: LinearBounds, criterion: Criterion) -> ReluModel | None:
    """Return that network for one row; None if no rule binds, or a layer is sparse."""
    model, ball, rules = bounds.model, bounds.ball, bounds.ball.rules
    stem: Sequence[Any] = model.factors if _are_dense(model.factors) else [bounds.first]
    first, *factors = stem
    weights = [first, *(part[0] for part in (*model.layers, *model.slack))]
    if rules is None or not _are_dense(weights):
        return None
    normals, room = rules.widened(ball.low)[0], rules.room[0]
    binds = ball.loose_support(normals[None])[0] > room
    if model.gain is not None:
        normals = (normals / model.gain).where(normals != 0, 0)
    binds &= normals.isfinite().all(dim=1)
    if not (count := int(binds.sum())):
        return None

    def passed(weight: Tensor) -> Tensor:
        return torch.block_diag(weight, torch.eye(count).to(weight))

    after, way = (0, count), _way_down(bounds, criterion)
    dense: Sequence[Any] = model.layers
    *layers, (last, bias) = dense
    roundings: Sequence[Any] = model.slack
    # The new units add nothing to the rounding that one layer has for several.
    extras = [count] * len(layers) + [0]
    slack = [
        (pad(terms, (0, extra, 0, count)), pad(size, (0, extra)))
        for (terms, size), extra in zip(roundings, extras, strict=False)
    ]
    return replace(
        model,
        origin=torch.cat([model.origin, -room[None, binds]], dim=1),
        error=pad(model.error, after),
        factors=[torch.cat([first, normals[binds].T], dim=1), *map(passed, factors)],
        layers=[
            *((passed(weight), pad(offset, after)) for weight, offset in layers),
            (torch.cat([last, way.expand(count, -1)]), bias),
        ],
        slack=slack,
        passes=[m if m is None else pad(m, after) for m in model.passes],
    )


def _are_dense(matrices: Sequence[Any]) -> bool:
    return all(isinstance(each, Tensor) and not each.is_sparse for each in matrices)


def _way_down(bounds: LinearBounds, criterion: Criterion) -> Tensor:
    """Return a change of the outputs that lowers the margins that are not yet proved."""
    ceilings = bounds.margins(criterion)[0]
    weights = criterion.all_weights(bounds.errors[-1])[0, ~(ceilings < 0)]
    way = -weights.mean(dim=0)
    outputs = bounds.model.origin
    for depth, (weight, bias) in enumerate(bounds.model.layers):
        outputs = bounds.model.activate(depth, outputs) @ weight + bias
    reach = ceilings.amax() - criterion(outputs)[0]
    return (way * _PRICE * reach / way.square().sum()).nan_to_num(0, 0, 0)
