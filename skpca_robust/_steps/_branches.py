"""The branches of a ColumnTransformer or a FeatureUnion."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion

from .._utils._table import Table
from ._flatten import Step, flatten


class Branch(NamedTuple):
    """Steps that read some columns. `width` is that of their output, if it is known."""

    estimator: Any
    steps: list[Step]
    inputs: np.ndarray
    weight: float
    width: int | None
    takes_vector: bool = False


def has_branches(estimator: Any) -> bool:
    """Whether the step runs others side by side."""
    return type(estimator) in (ColumnTransformer, FeatureUnion)


def branches(step: Step, table: Table) -> Iterator[Branch]:
    """Yield the branches that have an output, in the order of the output's columns."""
    joint, prefix = step.estimator, f"{step.name}__" if step.name else ""
    weights = joint.transformer_weights or {}
    if isinstance(joint, FeatureUnion):
        for name, child in joint.transformer_list:
            if not (isinstance(child, str) and child == "drop"):
                steps = flatten(child, prefix + name)
                yield Branch(
                    child, steps, np.arange(table.width), weights.get(name, 1), None
                )
        return
    for name, child, keys in joint.transformers_:
        span = joint.output_indices_[name]
        if width := span.stop - span.start:
            steps, inputs = (
                flatten(child, prefix + name),
                _positions(joint, keys, table),
            )
            yield Branch(
                child, steps, inputs, weights.get(name, 1), width, np.isscalar(keys)
            )


def _positions(joint: ColumnTransformer, keys: Any, table: Table) -> np.ndarray:
    """Resolve `keys` as in fit, and then by name: a frame may come in another order."""
    names = list(getattr(joint, "feature_names_in_", ()))
    fitted = {name: position for position, name in enumerate(names)}
    if isinstance(keys, slice):
        stop = fitted[keys.stop] + 1 if isinstance(keys.stop, str) else keys.stop
        keys = slice(fitted.get(keys.start, keys.start), stop, keys.step)
    else:
        keys = [keys] if np.isscalar(keys) else list(keys)
        keys = np.array([fitted.get(key, key) for key in keys])
    positions = np.arange(joint.n_features_in_)[keys]
    if not (names and table.is_frame):
        return positions
    columns = table.columns
    return np.array([columns.position(names[p], "The pipeline") for p in positions])
