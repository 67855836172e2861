"""Prove that no point of a ball changes a row's class: see docs/certificates.rst."""

from collections.abc import Callable, Iterator
from functools import cache, cached_property, reduce
from threading import Lock
from typing import NamedTuple

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor

from ..graph._affine import chain
from ..graph._criterion import OtherClass
from ..graph._heads import DenseHead
from ..graph._relaxed import ReluModel
from ..threat._ball import Ball
from ._branching import prove
from ._cells import prove_by_cells
from ._lagrangian import checked_bound
from ._linear import OWN_ROUNDING, LinearBounds, in_blocks
from ._low_rank import guess_multipliers
from ._program import Array, Program
from ._quadratic import QuadraticBound
from ._vertices import VertexBound, Vertices

DEFAULT_EFFORT = 300
_LEAST_ROOM = 0.03
# NumPy and SciPy each bring a pool of threads, and on small matrices the two fight.
# The limit is the whole process's, so callers take turns, or one could fail to lift it.
_THREAD_LIMIT = Lock()
# Finding the pools takes longer than proving a row.
_pools = cache(ThreadpoolController)


class Verdicts(NamedTuple):
    """The proved rows, and for each row a perturbation that breaks it, or zeros.

    A counterexample breaks the model without its errors: confirm it on the real one.
    """

    proved: Tensor
    counterexamples: Tensor


Certifier = Callable[[ReluModel, Ball, OtherClass, int], Verdicts]


def certify_affine(
    model: ReluModel, ball: Ball, margins: OtherClass, effort: int
) -> Verdicts:
    """Decide each row of a model with no hidden layer, at any `effort`."""
    first = reduce(torch.matmul, model.factors)
    gain = first.new_ones(len(ball.low), 1) if model.gain is None else model.gain
    (error,) = LinearBounds(model, ball, first).errors
    leads = margins.each(model.origin)
    level = leads + error + error.gather(1, margins.labels[:, None]) + margins.doubt
    # Most classes fall short even without the box.
    reach = ball.radius * gain.abs().amax(1, keepdim=True) * (1 + OWN_ROUNDING)
    is_open = ~(level + reach * margins.slopes(first, ball.dual_order) < 0)
    found = Verdicts(
        torch.ones(len(level), dtype=torch.bool), torch.zeros_like(ball.low)
    )
    for pairs in is_open.nonzero().split(len(level)) if is_open.any() else ():
        rows, targets = pairs.T
        gradient = margins[rows].gradient(level[rows], targets) @ first.T * gain[rows]
        bound = level[rows, targets] + ball[rows].support(gradient[:, None])[:, 0]
        rows, targets, gradient = (v[~(bound < 0)] for v in (rows, targets, gradient))
        if len(rows):
            u = ball[rows].linear_maximiser(gradient)
            wins = leads[rows, targets] + (gradient * u).sum(dim=1) > 0
            found.proved[rows], found.counterexamples[rows[wins]] = False, u[wins]
    return found


@torch.no_grad()
def certify_network(
    model: ReluModel, ball: Ball, margins: OtherClass, effort: int
) -> Verdicts:
    """Prove or break each row, in `effort` steps of tuning for each other class."""
    found = Verdicts(torch.zeros(len(ball.low)).bool(), torch.zeros_like(ball.low))
    for rows, bounds in in_blocks(model, ball):
        is_open = ~(bounds.margins(margins[rows]) < 0)
        found.proved[rows] = ~is_open.any(dim=1)
        if not (effort and is_open.any()):
            continue
        is_open &= _is_hopeful(bounds, margins[rows])[:, None]
        with (
            _THREAD_LIMIT,
            _pools().limit(limits=1, user_api="blas"),
            np.errstate(all="ignore"),
        ):
            for row, rivals in _rivals(bounds, margins[rows], is_open):
                search = _RowSearch(bounds[row], margins[rows[row]], effort)
                found.proved[rows[row]] = search.run(rivals)
                found.counterexamples[rows[row]] = search.counterexample
    return found


class _Rival(NamedTuple):
    """A class to bound, and the parts of a `Guess` for it, if there is one."""

    target: int
    room: float = -np.inf
    multipliers: tuple[Array, ...] = ()


def _leads(bounds: LinearBounds, margins: OtherClass, u: Tensor) -> Tensor:
    model = bounds.model
    moves = chain(u if model.gain is None else u * model.gain, model.factors)
    return margins.each(DenseHead(model.layers).forward(model.origin + moves)[-1])


def _is_hopeful(bounds: LinearBounds, margins: OtherClass) -> Tensor:
    """Mark the rows that keep their class, can move, and have finite errors."""
    ball = bounds.ball
    is_kept = _leads(bounds, margins, 0 * ball.low).amax(dim=1) < -margins.doubt
    is_finite = torch.cat(bounds.errors, dim=1).isfinite().all(dim=1)
    return is_kept & is_finite & (ball.high > ball.low).any(dim=1)


def _rivals(
    bounds: LinearBounds, margins: OtherClass, is_open: Tensor
) -> Iterator[tuple[Tensor, list[_Rival]]]:
    """Yield each row with its open classes, the likeliest to stay open first."""
    rows, targets = is_open.nonzero().T
    if bounds.ball.order == 1 or not len(rows):
        ease = -_leads(bounds, margins, 0 * bounds.ball.low)[rows, targets]
        rivals = [_Rival(target) for target in targets.tolist()]
    else:
        ease, *parts = guess_multipliers(bounds, margins, rows, targets)
        each = zip(*(part.numpy() for part in parts), strict=True)
        rivals = list(map(_Rival, targets.tolist(), ease.tolist(), each))
    order = ease.argsort(stable=True)
    for row in rows.unique():
        yield row[None], [rivals[i] for i in order[rows[order] == row].tolist()]


class _RowSearch:
    """The search for a proof of one row, which may meet a counterexample instead."""

    def __init__(self, bounds: LinearBounds, margins: OtherClass, effort: int) -> None:
        self.bounds, self.margins, self.effort = bounds, margins, effort
        self.counterexample = torch.zeros_like(bounds.ball.low)
        self._vertices: Vertices | None = None

    def run(self, rivals: list[_Rival]) -> bool:
        # Once one class is left open, the rest are moot.
        if all(self._holds_at_once(rival) or self._tune(rival) for rival in rivals):
            return True
        return not self.counterexample.any() and prove_by_cells(
            self.bounds, self.margins, self.effort, self._breaks
        )

    @cached_property
    def _quick(self) -> Program:
        return Program(self.bounds, is_orthonormal=False)

    @cached_property
    def _orthonormal(self) -> Program:
        return Program(self.bounds, is_orthonormal=True)

    def _holds_at_once(self, rival: _Rival) -> bool:
        if not rival.room > _LEAST_ROOM:
            return False
        # The guess lies at the edge of what is fit, so spend the room on a step inward.
        (box, budget, units), growth = rival.multipliers, 1 + min(0.6 * rival.room, 1)
        values = self._quick.multipliers(growth * box, growth * budget, units)
        problem = self._quick.problem(self.margins, rival.target)
        return checked_bound(problem, values / problem.scale) < 0

    def _tune(self, rival: _Rival) -> bool:
        has_vertices = self.bounds.ball.order == 1 and len(self.bounds.ranges) == 1
        program = self._quick if has_vertices else self._orthonormal
        problem, start = program.problem(self.margins, rival.target), None
        if rival.multipliers:
            start = program.multipliers(*rival.multipliers) / problem.scale

        def breaks(x: Array) -> bool:
            return self._breaks(torch.from_numpy(program.perturbation(x))[None])

        if has_vertices:
            self._vertices = self._vertices or Vertices(problem)
            return prove(VertexBound(problem, self._vertices), self.effort, breaks)
        return prove(QuadraticBound(problem, start), self.effort, breaks)

    def _breaks(self, points: Tensor) -> bool:
        """Move the points into the ball, and keep the worst if it changes the class."""
        ball, margins = self.bounds.ball, self.margins[torch.zeros(len(points)).long()]
        points = ball.shrink(points.clamp(ball.low, ball.high))
        margin, worst = _leads(self.bounds, margins, points).amax(dim=1).max(dim=0)
        if margin > 0:
            self.counterexample = points[worst][None]
        return bool(margin > 0)
