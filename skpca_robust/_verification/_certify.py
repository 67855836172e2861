"""Prove that no point of a ball changes a row's class: see docs/certificates.rst."""

from functools import reduce
from threading import Lock
from typing import NamedTuple

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from .._geometry._ball import Ball
from .._model._heads import DenseHead
from .._model._relaxed import ReluModel
from ._branching import prove
from ._cells import prove_by_cells
from ._linear import LinearBounds, certify_linear
from ._program import Array, Program
from ._quadratic import QuadraticBound
from ._vertices import VertexBound

__all__ = ["DEFAULT_EFFORT", "Verdicts", "certify", "certify_linear"]

DEFAULT_EFFORT = 300
# NumPy and SciPy each bring a pool of threads, and on small matrices the two fight.
# The limit is the whole process's, so callers take turns, or one could fail to lift it.
_THREAD_LIMIT = Lock()


class Verdicts(NamedTuple):
    """The proved rows, and for each row a perturbation that breaks it, or zeros."""

    proved: Tensor
    counterexamples: Tensor


@torch.no_grad()
def certify(model: ReluModel, ball: Ball, labels: Tensor, effort: int) -> Verdicts:
    """Prove or break each row, in `effort` steps of tuning for each other class.

    A counterexample breaks the model without its errors: confirm it on the real one.
    """
    first = reduce(torch.matmul, model.factors)
    proved = certify_linear(model, ball, labels)
    counterexamples = torch.zeros_like(ball.low)
    with _THREAD_LIMIT, threadpool_limits(1, "blas"), np.errstate(all="ignore"):
        for row in (~proved).nonzero():
            search = _RowSearch(model[row], ball[row], first, int(labels[row]))
            proved[row] = search.run(effort)
            counterexamples[row] = search.counterexample
    return Verdicts(proved, counterexamples)


class _RowSearch:
    """The search for a proof of one row, which may meet a counterexample instead."""

    def __init__(self, model: ReluModel, ball: Ball, first: Tensor, label: int) -> None:
        self.model, self.ball, self.first, self.label = model, ball, first, label
        self.counterexample = torch.zeros_like(ball.low)

    def run(self, effort: int) -> bool:
        model, ball, label = self.model, self.ball, self.label
        logits = self._logits(self.counterexample)[0]
        if logits.argmax() != label or not (ball.high > ball.low).any():
            return False
        bounds = LinearBounds(model, ball, self.first)
        margins = bounds.margins(torch.tensor([label]))[0]
        if not all(error.isfinite().all() for error in bounds.errors):
            return False
        # The likeliest class goes first: once one is left open, the rest are moot.
        order = logits.argsort(descending=True, stable=True)
        targets = order[~(margins[order] < 0)].tolist()
        if not model.layers:
            gain = torch.ones_like(ball.low) if model.gain is None else model.gain
            for target in targets:
                gradient = gain * (self.first[:, target] - self.first[:, label])
                if self._breaks(ball.linear_maximiser(gradient)):
                    break
            return False

        program = Program(bounds)
        is_shallow_l1 = ball.order == 1 and len(model.layers) == 1
        bound = VertexBound if is_shallow_l1 else QuadraticBound

        def breaks(x: Array) -> bool:
            return self._breaks(torch.from_numpy(program.perturbation(x))[None])

        roots = (bound(program.problem(label, target)) for target in targets)
        if all(prove(root, effort, breaks) for root in roots):
            return True
        is_broken = self.counterexample.any()
        return not is_broken and prove_by_cells(bounds, label, effort, self._breaks)

    def _logits(self, u: Tensor) -> Tensor:
        model = self.model
        values = (
            model.origin + (u if model.gain is None else u * model.gain) @ self.first
        )
        return DenseHead(model.layers).trace(values)[-1]

    def _breaks(self, points: Tensor) -> bool:
        """Move the points into the ball, and keep the worst if it changes the class."""
        points = self.ball.shrink(points.clamp(self.ball.low, self.ball.high))
        logits = self._logits(points)
        margin, worst = (logits.amax(dim=1) - logits[:, self.label]).max(dim=0)
        if margin > 0:
            self.counterexample = points[worst][None]
        return bool(margin > 0)
