"""What the converter of a classifier gives, unless that is `Trees`."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ..graph._links import Name
from ..graph._ops import Linear, Max, Monotone, Op, Opaque


class Scores(NamedTuple):
    """Ops for what `method` returns, whose largest it predicts, in the precision `dtype`.

    If `is_logistic`, any probabilities of two classes are their softmax. A regressor
    predicts the `link` of its second score.
    """

    ops: Sequence[Op]
    dtype: np.dtype
    method: str = "decision_function"
    is_logistic: bool = True
    link: Name = "identity"

    @classmethod
    def of_layers(
        cls,
        layers: Sequence[tuple[np.ndarray, np.ndarray]],
        n_linear: int = 1,
        activation: str = "relu",
        slack: tuple[np.ndarray, np.ndarray] | None = None,
        **fields: Any,
    ) -> Self | Opaque:
        """Take dense layers, with `activation` before all but the first `n_linear`."""
        if any(np.isnan(abs(weight).sum()) for weight, _ in layers):
            return Opaque(
                "has NaN among its weights, so its scores mean nothing. "
                "Refit it: look for features that are constant, or training that diverged."
            )
        dtype = min(np.result_type(weight.dtype, np.float16) for weight, _ in layers)
        *layers, (weight, bias) = layers
        if len(bias) == 1:
            weight, bias = weight @ np.eye(2)[1:], bias * [0, 1]
        ops: list[Op] = []
        for depth, (matrix, offset) in enumerate([*layers, (weight, bias)]):
            if depth >= n_linear:
                ops.append(Max() if activation == "relu" else Monotone([(activation,)]))
            ops.append(Linear((matrix,), offset=offset, slack=slack))
        return cls(ops, dtype, **fields)


class Module(NamedTuple):
    """A torch module, which has to be run on some features before it is known.

    Without `labels`, its classes are the positions of its outputs.
    """

    module: Any
    labels: np.ndarray | None = None
