"""Prove that no point of a ball meets a row's criterion: see docs/certificates.rst."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from threading import Lock
from typing import NamedTuple

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor

from ..graph._affine import chain
from ..graph._criterion import Criterion
from ..graph._heads import DenseHead
from ..graph._relaxed import ReluModel
from ..graph._sparse import product
from ..threat._ball import Ball
from ._branching import Bound, unproved
from ._cells import prove_by_cells
from ._lagrangian import checked_bound, checked_bounds
from ._linear import OWN_ROUNDING, LinearBounds, in_blocks
from ._low_rank import guess_multipliers
from ._penalties import penalised
from ._program import Array, Problem, Program, fits, has_vertices
from ._quadratic import QuadraticBound
from ._vertices import VertexBound, Vertices

DEFAULT_EFFORT = 300
_LEAST_ROOM, _SHARED_ROOM, _GROWTHS = 0.03, 0.3, (1.02, 1.07)
# NumPy and SciPy each bring a pool of threads, and on small matrices the two fight.
# The limit is the whole process's, so callers take turns, or one could fail to lift it.
_THREAD_LIMIT = Lock()
# Finding the pools takes longer than proving a row.
_pools = cache(ThreadpoolController)


class Verdicts(NamedTuple):
    """The proved rows, and for each row a counterexample, or zeros.

    A counterexample holds for the model without its errors: confirm it on the real one.
    """

    proved: Tensor
    counterexamples: Tensor


Certifier = Callable[[ReluModel, Ball, Criterion, int], Verdicts]


def certify_affine(
    model: ReluModel, ball: Ball, criterion: Criterion, effort: int
) -> Verdicts:
    """Decide each row of a model with no hidden layer, at any `effort`."""
    first = product(model.factors)
    gain = first.new_ones(len(ball.low), 1) if model.gain is None else model.gain
    (error,) = LinearBounds(model, ball, first).errors
    leads = criterion.each(model.origin)
    level = leads + criterion.error(error) + criterion.tolerance
    # Most targets fall short even without the box.
    reach = ball.radius * gain.abs().amax(1, keepdim=True) * (1 + OWN_ROUNDING)
    is_unknown = ~(level + reach * criterion.slopes(first, ball.dual_order) < 0)
    found = Verdicts(
        torch.ones(len(level), dtype=torch.bool), torch.zeros_like(ball.low)
    )
    for pairs in is_unknown.nonzero().split(len(level)) if is_unknown.any() else ():
        rows, targets = pairs.T
        gradient = criterion[rows].gradient(error[rows], targets) @ first.T * gain[rows]
        bound = level[rows, targets] + ball[rows].support(gradient[:, None])[:, 0]
        rows, targets, gradient = (v[~(bound < 0)] for v in (rows, targets, gradient))
        if len(rows):
            u = ball[rows].linear_maximiser(gradient)
            wins = leads[rows, targets] + (gradient * u).sum(dim=1) > 0
            found.proved[rows], found.counterexamples[rows[wins]] = False, u[wins]
    return found


@torch.no_grad()
def certify_network(
    model: ReluModel, ball: Ball, criterion: Criterion, effort: int
) -> Verdicts:
    """Prove or refute each row, in `effort` steps of tuning for each target."""
    if not model.layers:
        return certify_affine(model, ball, criterion, effort)
    found = Verdicts(torch.zeros(len(ball.low)).bool(), torch.zeros_like(ball.low))
    for rows, bounds in in_blocks(model, ball):
        is_unknown = ~(bounds.margins(criterion[rows]) < 0)
        found.proved[rows] = ~is_unknown.any(dim=1)
        if not (effort and is_unknown.any()):
            continue
        is_unknown &= (_is_hopeful(bounds, criterion[rows]) & fits(bounds))[:, None]
        with _tuning():
            for row, targets in _targets(bounds, criterion[rows], is_unknown):
                search = _RowSearch(bounds[row], criterion[rows[row]], effort)
                found.proved[rows[row]] = search.run(targets)
                found.counterexamples[rows[row]] = search.counterexample
        is_left = is_unknown.any(dim=1) & ~found.proved[rows]
        for row in (is_left & ~found.counterexamples[rows].any(dim=1)).nonzero():
            own, at = criterion[rows[row]], rows[row]
            if ball.rules is not None and (larger := penalised(bounds[row], own)):
                verdicts = certify_network(larger, ball[at].under(None), own, effort)
                found.proved[at], found.counterexamples[at] = verdicts
    return found


@contextmanager
def _tuning() -> Iterator[None]:
    with (
        _THREAD_LIMIT,
        _pools().limit(limits=1, user_api="blas"),
        np.errstate(all="ignore"),
    ):
        yield


class _Target(NamedTuple):
    """A margin to bound, and the parts of a `Guess` for it, if there is one."""

    position: int
    room: float = -np.inf
    multipliers: tuple[Array, ...] = ()


def _leads(bounds: LinearBounds, criterion: Criterion, u: Tensor) -> Tensor:
    model = bounds.model
    moves = chain(u if model.gain is None else u * model.gain, model.factors)
    head = DenseHead(model.layers, passes=model.passes)
    return criterion.each(head.forward(model.origin + moves)[-1])


def _is_hopeful(bounds: LinearBounds, criterion: Criterion) -> Tensor:
    """Mark the rows that do not meet the criterion, can move, and have finite errors."""
    ball = bounds.ball
    is_kept = _leads(bounds, criterion, 0 * ball.low).amax(dim=1) < -criterion.tolerance
    is_finite = torch.cat(bounds.errors, dim=1).isfinite().all(dim=1)
    return is_kept & is_finite & (ball.high > ball.low).any(dim=1)


def _targets(
    bounds: LinearBounds, criterion: Criterion, is_unknown: Tensor
) -> Iterator[tuple[Tensor, list[_Target]]]:
    """Yield each row with its unknown targets, the likeliest to stay unknown first."""
    rows, positions = is_unknown.nonzero().T
    if bounds.ball.order == 1 or not len(rows):
        ease = -_leads(bounds, criterion, 0 * bounds.ball.low)[rows, positions]
        targets = [_Target(position) for position in positions.tolist()]
    else:
        ease, *parts = guess_multipliers(bounds, criterion, rows, positions)
        each = zip(*(part.numpy() for part in parts), strict=True)
        targets = list(map(_Target, positions.tolist(), ease.tolist(), each))
    order = ease.argsort(stable=True)
    for row in rows.unique():
        yield row[None], [targets[i] for i in order[rows[order] == row].tolist()]


class _RowSearch:
    """The search for a proof of one row, which may meet a counterexample instead."""

    def __init__(self, bounds: LinearBounds, criterion: Criterion, effort: int) -> None:
        self.bounds, self.criterion, self.effort = bounds, criterion, effort
        self.counterexample = torch.zeros_like(bounds.ball.low)
        self._vertices: Vertices | None = None

    def run(self, targets: list[_Target]) -> bool:
        # Once one target is left unknown, the rest do not matter.
        left = self._not_held_together(targets)
        if all(self._holds_at_once(t) or not self._tune(t)[0] for t in left):
            return True
        return self._holds_in_cells()

    def guessed(self, target: _Target) -> float:
        """Bound the margin by the guess alone, but by no less than 0."""
        if not target.multipliers:
            return np.inf
        (box, budget, units), program = target.multipliers, self._quick
        problem = program.problem(self.criterion, target.position)
        tries = (program.multipliers(g * box, g * budget, units) for g in _GROWTHS)
        least = min(checked_bound(problem, values / problem.scale) for values in tries)
        return problem.scale * max(least, 0)

    def ceiling(self, target: _Target) -> float:
        """Bound the margin of the only target, but by no less than 0."""
        if self._holds_at_once(target):
            return 0.0
        parts, scale = self._tune(target)
        if not parts or self._holds_in_cells():
            return 0.0
        return scale * float(np.max([0, *(part.checked() for part in parts)]))

    def _holds_in_cells(self) -> bool:
        return not self.counterexample.any() and prove_by_cells(
            self.bounds, self.criterion, self.effort, self._refutes
        )

    @cached_property
    def _quick(self) -> Program:
        return Program(self.bounds, is_orthonormal=False)

    @cached_property
    def _orthonormal(self) -> Program:
        return Program(self.bounds, is_orthonormal=True)

    def _not_held_together(self, targets: list[_Target]) -> Iterator[_Target]:
        """Yield the tight targets, and then those that one shared check leaves."""
        yield from (target for target in targets if not target.room > _SHARED_ROOM)
        ample = [target for target in targets if target.room > _SHARED_ROOM]
        if len(ample) > 1:
            bounds = checked_bounds(*zip(*map(self._inward, ample), strict=True))
            ample = [t for t, bound in zip(ample, bounds, strict=True) if not bound < 0]
        yield from ample

    def _holds_at_once(self, target: _Target) -> bool:
        return target.room > _LEAST_ROOM and checked_bound(*self._inward(target)) < 0

    def _inward(self, target: _Target) -> tuple[Problem, Array]:
        """Spend the room on a step inward: the guess is at the edge of what is fit."""
        (box, budget, units), growth = target.multipliers, 1 + min(0.6 * target.room, 1)
        values = self._quick.multipliers(growth * box, growth * budget, units)
        problem = self._quick.problem(self.criterion, target.position)
        return problem, values / problem.scale

    def _tune(self, target: _Target) -> tuple[list[Bound], float]:
        """Return the parts that are left unknown, and the scale of their bounds."""
        program = self._quick if has_vertices(self.bounds) else self._orthonormal
        problem, start = program.problem(self.criterion, target.position), None
        if target.multipliers:
            start = program.multipliers(*target.multipliers) / problem.scale

        def refutes(x: Array) -> bool:
            return self._refutes(torch.from_numpy(program.perturbation(x))[None])

        root: Bound
        if has_vertices(self.bounds):
            self._vertices = self._vertices or Vertices(problem)
            root = VertexBound(problem, self._vertices)
        else:
            root = QuadraticBound(problem, start)
        return unproved(root, self.effort, refutes), problem.scale

    def _refutes(self, points: Tensor) -> bool:
        """Move the points into the ball, and keep the worst if it meets the criterion."""
        ball, criterion = (
            self.bounds.ball,
            self.criterion[torch.zeros(len(points)).long()],
        )
        points = ball.shrink(points.clamp(ball.low, ball.high))
        margin, worst = _leads(self.bounds, criterion, points).amax(dim=1).max(dim=0)
        if margin > 0:
            self.counterexample = points[worst][None]
        return bool(margin > 0)
