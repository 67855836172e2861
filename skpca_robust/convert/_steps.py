"""From the steps before a classifier to ops."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import FeatureUnion, Pipeline

from ..graph._ops import Branch, Join, Op, Opaque
from . import (  # noqa: F401 (they fill the registry)
    _category_encoders,
    _columnwise,
    _encoders,
    _feature_engine,
    _projections,
)
from ._parse import Step
from ._registry import converted, converts, listing_of, not_listed, unlisted_setting

_CHAIN = "steps transform_input memory verbose"
_JOIN = "n_jobs transformer_weights verbose verbose_feature_names_out"
_COLUMNS = "transformers remainder sparse_threshold"

# `parse` sees through these, so that only their settings are left to list.
for _kind, _settings in [
    (Pipeline, _CHAIN),
    ("imblearn.Pipeline", _CHAIN),
    (FrozenEstimator, "estimator"),
    (FeatureUnion, f"transformer_list {_JOIN}"),
    (ColumnTransformer, f"{_COLUMNS} {_JOIN}"),
]:
    converts("container", _kind, _settings)(lambda container: container)


def convert_steps(steps: Sequence[Step]) -> list[Op]:
    """Return an op for each of these fitted steps."""
    return [_convert(step) for step in steps]


def opaque_containers(tree: Step) -> list[Opaque]:
    """Mark each container that `sequence` sees through, but that may do anything."""
    if tree.role in ("leaf", "branches", "sampler"):
        return []
    inner = [op for part in tree.parts for op in opaque_containers(part)]
    reason = _container_fault(tree)
    return [Opaque(reason, has_gradient=True), *inner] if reason else inner


def _container_fault(step: Step) -> str | None:
    if step.has_own_code:
        return not_listed(step)
    kinds = type(step.estimator).__mro__
    listing = next(
        filter(None, (listing_of("container", kind) for kind in kinds)), None
    )
    return unlisted_setting(step, listing) if listing else None


def _convert(step: Step) -> Op:
    op: Op
    if step.role != "branches":
        op = converted("transformer", step)
    elif reason := _container_fault(step) if step.is_stock else not_listed(step):
        op = Opaque(reason, is_unlisted=True)
    else:
        op = Join([_branch(step, index) for index in range(len(step.parts))])
    inner = [part.estimator for part in step.walk()]
    if isinstance(op, Opaque):
        markers = (getattr(model, "missing_values", None) for model in inner)
        op = replace(op, markers=tuple(m for m in markers if isinstance(m, Real)))
    works_in_place = any(getattr(model, "copy", True) is False for model in inner)
    return replace(op, source=step, works_in_place=works_in_place)


def _branch(joint: Step, index: int) -> Branch:
    part, route = joint.parts[index], joint.routes[index]
    ops = [*opaque_containers(part), *convert_steps(part.sequence())]
    take, is_flat = joint.take(route), bool(np.isscalar(route.keys))
    return Branch(take, ops, part, route.weight, route.width, is_flat)
