"""Bisect the boxes of rows whose moves reach formulas, for a proof or a counterexample.

The enclosure of a formula tightens as its box shrinks. A part that a verifier leaves
unknown is tried at a few points, on the model itself, and is then cut in two.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..graph._check import check_formulas
from ..graph._criterion import Criterion, OtherClass
from ..graph._enclosure import Enclosure, LayerEnclosure, TreeEnclosure, surroundings
from ..graph._formula_paths import Parts
from ..graph._formula_stages import MISSING, PRESENT
from ..graph._intervals import Interval
from ..graph._network_model import NetworkModel
from ..graph._ops import Opaque
from ..graph._predictor import Batch, LocalPredictor, Predictor
from ..graph._tree_model import TreeModel
from ..threat._ball import Ball
from ..verify._ceilings import bound_layers
from ..verify._certify import DEFAULT_EFFORT, Verdicts
from ..verify._tree_ceilings import bound_trees
from ..verify._tree_search import certify_trees
from ._by_solver import attack_trees

# Up to this many columns are all cut, even if some feed no formula.
_FEW_COLUMNS = 4
_PARTS_AT_ONCE, _MOST_VALUES = 256, 2**24
_THINNEST = 1e-12


def certify_by_parts(
    predictor: Predictor,
    batch: Batch,
    norm: str,
    radius: np.ndarray,
    certify: Callable[..., Verdicts],
    effort: int,
) -> Verdicts:
    """Go on with rows that `certify` has left unknown over their whole boxes."""
    assert isinstance(predictor, NetworkModel | TreeModel)
    plain = batch._replace(clean=None)
    model, ball = predictor.around(plain, norm, radius)
    if isinstance(checked := check_formulas(predictor, plain, model, ball), Opaque):
        return Verdicts(torch.zeros(len(radius), dtype=torch.bool), 0 * ball.low.cpu())
    criterion = predictor.margins(batch, predictor.decision.tolerance).cpu()
    return Bisection(checked, batch, criterion, norm, certify).run(effort)


def bound_by_parts(
    enclosure: Enclosure, criterion: Criterion, gaps: np.ndarray, effort: int
) -> np.ndarray:
    """Return a bound on each row's one margin, and its rounding. Work ends at `gaps`."""
    return Bisection(enclosure, enclosure.batch, criterion).ceilings(gaps, effort)


def attack_trees_by_parts(
    effort: Any, seed: int, model: LocalPredictor, ball: Ball, criterion: OtherClass
) -> Tensor:
    """Attack trees. Behind formulas, a bisection settles most rows before any search."""
    predictor, batch = model.predictor, model.batch
    if not predictor.is_bisected:
        return attack_trees(effort, seed, model, ball, criterion)
    trees = TreeEnclosure(predictor, batch, surroundings(predictor, batch, ball))
    wanted = replace(criterion.cpu(), tolerance=predictor.decision.tolerance)
    bisection = Bisection(trees, batch, wanted, model.norm)
    proved, u = (part.to(ball.low.device) for part in bisection.run(DEFAULT_EFFORT))
    if len(rows := (~proved & ~u.any(dim=1)).nonzero()[:, 0]):
        u[rows] = attack_trees(effort, seed, model[rows], ball[rows], criterion[rows])
    return u


@dataclass(frozen=True)
class Bisection:
    """The search of an `enclosure`'s rows. `batch` says which moves count."""

    enclosure: Enclosure
    batch: Batch
    criterion: Criterion
    norm: str = "linf"
    certify: Callable[..., Verdicts] = certify_trees

    def run(self, effort: int) -> Verdicts:
        """Prove or refute each row, with a number of parts that grows with the `effort`."""
        whole, predictor = self.enclosure.surroundings.whole, self.enclosure.predictor
        turns = [(4 * effort, 0)]
        if predictor.family == "trees":
            turns = [(effort, -(-effort // 30))]
        elif predictor.family != "linear" and not self._is_cut.all():
            # Cuts do nothing for what linear bounds lose in the other columns.
            turns.append((effort // 20, effort))
        proved, u = np.zeros(len(whole.rows), bool), np.zeros(whole.low.shape)
        width = max(len(self.enclosure.surroundings.base), predictor.width)
        for n_parts, each in turns:
            rows = np.flatnonzero(~proved & ~u.any(axis=1))
            size = max(1, _MOST_VALUES // (width * max(n_parts, 1)))
            for start in range(0, len(rows), size):
                own = rows[start : start + size]
                proved[own] = self._search(whole.take(own), n_parts, each, u)[own]
        return Verdicts(torch.from_numpy(proved), torch.from_numpy(u))

    def ceilings(self, gaps: np.ndarray, effort: int) -> np.ndarray:
        """Cut the highest parts of each row, until the `effort` is spent."""
        around, spent = self.enclosure.surroundings, np.zeros(len(gaps))
        is_trees = isinstance(self.enclosure, TreeEnclosure)
        most, each = (effort // 10, -(-effort // 30)) if is_trees else (effort, 1)
        parts, found = around.whole, np.full((2, len(gaps)), -np.inf)
        own, results = self._bounded(parts, np.full(len(gaps), np.inf), each)
        while True:
            tops, above = found[0].copy(), own[0]
            np.maximum.at(tops, parts.rows, above)
            is_open = above > np.maximum(gaps, found[0])[parts.rows]
            is_open &= spent[parts.rows] < most
            np.maximum.at(found.T, parts.rows[~is_open], own.T[~is_open])
            if not is_open.any():
                return found
            is_cut = is_open & (above >= np.fmin(tops, tops / 2)[parts.rows])
            is_kept = is_open & ~is_cut
            halves, is_stuck = self._halves(
                parts.take(is_cut), results.at(np.s_[:, is_cut])
            )
            np.add.at(spent, halves.rows, np.where(is_stuck, np.inf, 1))
            halves, is_inside = self._inside(halves)
            new, more = self._bounded(
                halves, np.tile(above[is_cut], 2)[is_inside], each
            )
            pairs = zip(results.at(np.s_[:, is_kept]), more, strict=True)
            results = Interval(*map(np.hstack, pairs))
            parts, own = parts.take(is_kept).joined(halves), np.c_[own[:, is_kept], new]

    def _bounded(
        self, parts: Parts, known: np.ndarray, effort: int
    ) -> tuple[np.ndarray, Interval]:
        """Return bounds under the `known`, with their rounding; and enclose the results."""
        around, found = self.enclosure.surroundings, np.zeros((2, len(known)))
        if not len(known):
            return found, around.box.at(np.ix_(around.stages.results, parts.rows))
        is_trees = isinstance(self.enclosure, TreeEnclosure)
        bound: Any = bound_trees if is_trees else bound_layers
        bounds, found[0] = around.enclose(parts), -np.inf
        for at, *form in self._forms(parts, bounds):
            ceilings, errors, *_ = bound(*form, effort)
            found[0, at] = np.fmin(known[at], ceilings.numpy())
            found[1, at] = errors.nan_to_num(torch.inf).numpy()
        return found, bounds.at(around.stages.results)

    def _search(
        self, parts: Parts, most: int, effort: int, u: np.ndarray
    ) -> np.ndarray:
        """Return which rows are proved in `most` parts. Counterexamples go in `u`."""
        is_open, spent = np.zeros(len(u), bool), np.zeros(len(u), int)
        rng = np.random.default_rng(0)
        while len(parts.rows):
            spent += np.bincount(parts.rows, minlength=len(u))
            is_open |= spent > most
            parts, _ = self._inside(parts.take(~is_open[parts.rows]))
            parts, bounds = self._unknown(parts, effort)
            if len(parts.rows):
                self._try(parts, rng, effort, u)
                is_open |= u.any(axis=1)
                parts, is_stuck = self._halves(parts, bounds)
                is_open[parts.rows[is_stuck]] = True
        return ~is_open

    def _inside(self, parts: Parts) -> tuple[Parts, np.ndarray]:
        """Cut the parts down to the rules. Return those that are left, and a mask."""
        ball = self.enclosure.surroundings.ball
        is_inside = np.ones(len(parts.rows), bool)
        if ball.rules is not None and len(parts.rows):
            own = ball[torch.from_numpy(parts.rows).to(ball.low.device)]
            low, high, is_inside = own.narrowed(parts.low, parts.high)
            parts = parts._replace(low=low, high=high)
        is_inside &= ~np.isnan(parts.nearest(ball)[1][:, 0])
        return parts.take(is_inside), is_inside

    def _are_empty(self, bounds: Interval) -> np.ndarray:
        """Mark the parts in which some result is neither there nor missing."""
        results = bounds.at(self.enclosure.surroundings.stages.results)
        return (np.isnan(results.low) & ~results.may_be_missing).any(axis=0)

    def _forms(self, parts: Parts, bounds: Interval) -> Iterator[tuple[Any, ...]]:
        """Yield the positions of some parts, with what a verifier takes for them."""
        chosen = np.flatnonzero(~self._are_empty(bounds))
        for start in range(0, len(chosen), _PARTS_AT_ONCE):
            own = parts.take(at := chosen[start : start + _PARTS_AT_ONCE])
            model, ball = self.enclosure.over(own, bounds.at(np.s_[:, at]))
            yield at, model, ball, self.criterion[torch.from_numpy(own.rows)]

    def _unknown(self, parts: Parts, effort: int) -> tuple[Parts, Interval | None]:
        """Return the parts that are not proved, with the enclosures of their results."""
        if not len(parts.rows):
            return parts, None
        around = self.enclosure.surroundings
        bounds, is_unknown = around.enclose(parts), np.zeros(len(parts.rows), bool)
        for at, *form in self._forms(parts, bounds):
            is_unknown[at] = ~self.certify(*form, effort).proved.numpy()
        results = bounds.at(np.ix_(around.stages.results, is_unknown))
        return parts.take(is_unknown), results

    def _halves(
        self, parts: Parts, results: Interval | None
    ) -> tuple[Parts, np.ndarray]:
        """Cut each part in two. Also return which halves are the whole."""
        assert results is not None
        around, at = self.enclosure.surroundings, np.arange(len(parts.rows))
        first, second = parts.take(at), parts.take(at)
        # An interval cannot leave out what lies between a value and its imputed one.
        is_either = results.is_either.T
        has_cases = is_either.any(axis=1)
        place = np.nonzero(is_either & (is_either.cumsum(axis=1) == 1))
        first.cases[place], second.cases[place] = PRESENT, MISSING

        whole = around.whole.take(parts.rows)
        with np.errstate(invalid="ignore"):
            shares = np.nan_to_num((parts.high - parts.low) / (whole.high - whole.low))
        scores = shares * (shares > _THINNEST) * self._weights[parts.rows]
        place = at[~has_cases], scores.argmax(axis=1)[~has_cases]
        threat = around.threat[parts.rows]
        scale = np.broadcast_to(threat.scale, shares.shape)[place]
        low, high = parts.low[place], parts.high[place]
        steps = (np.rint(low * scale) + np.rint(high * scale)) // 2
        is_whole, middle = threat.is_integer[place[1]], (low + high) / 2
        first.high[place] = np.where(is_whole, steps / scale, middle).clip(low, high)
        second.low[place] = np.where(is_whole, (steps + 1) / scale, middle).clip(
            low, high
        )
        is_stuck = ~has_cases & ~scores.any(axis=1)
        return first.joined(second), np.tile(is_stuck, 2)

    @cached_property
    def _is_cut(self) -> np.ndarray:
        around = self.enclosure.surroundings
        is_cut = np.isin(range(around.X.shape[1]), around.stages.feeds)
        # These verifiers are exact in the other columns of a box.
        is_exact = self.enclosure.predictor.family in ("linear", "trees")
        is_exact &= around.ball.order == np.inf and around.ball.rules is None
        return is_cut | (len(is_cut) <= _FEW_COLUMNS and not is_exact)

    @cached_property
    def _weights(self) -> np.ndarray:
        """For each row, how much of the formulas' change is due to each column."""
        around = self.enclosure.surroundings
        (rows, low, high, _), results = around.whole, around.stages.results
        rises = np.zeros((len(self._is_cut), len(results), len(rows)))
        for j in around.stages.feeds:
            is_moved = np.arange(len(rises)) == j
            ends = [around.values(rows, u * is_moved)[results] for u in (low, high)]
            rises[j] = sum(np.abs(end - around.base[results]) for end in ends)
        with np.errstate(all="ignore"):
            known = np.nansum(rises, axis=0)
            shares = np.where(
                np.isnan(rises), ~np.isnan(around.base[results]), rises / known
            )
        weights = np.nan_to_num(shares).max(axis=1, initial=0).T.clip(0.1, 1)
        is_feed = np.isin(range(len(rises)), around.stages.feeds)
        return np.where(is_feed, weights, 0.5) * self._is_cut

    def _try(
        self, parts: Parts, rng: np.random.Generator, effort: int, u: np.ndarray
    ) -> None:
        """Ask the model at the middle of each part, and at a corner."""
        ball = self.enclosure.surroundings.ball
        middle = (parts.low + parts.high) / 2 * self._is_cut
        if isinstance(self.enclosure, LayerEnclosure):
            corner = self._steepest(self.enclosure, parts, middle)
            middle = np.where(self._is_cut, middle, corner)
        else:
            is_high = rng.random(middle.shape[1]) < 0.5
            corner = np.where(is_high, parts.high, parts.low) * self._is_cut
        rows, moves = np.tile(parts.rows, 2), np.vstack([middle, corner])
        if isinstance(self.enclosure, TreeEnclosure) and not self._is_cut.all():
            _, at = np.unique(parts.rows, return_index=True)
            for point in (middle[at], corner[at]):
                own = parts.take(at)
                criterion = self.criterion[torch.from_numpy(own.rows)]
                found = self.certify(
                    *self.enclosure.at_points(own, point), criterion, effort
                )
                others = found.counterexamples.numpy()
                rows = np.r_[rows, own.rows]
                moves = np.vstack([moves, np.where(self._is_cut, point, others)])
        chosen = torch.from_numpy(rows).to(ball.low.device)
        own_ball = ball[chosen]
        tries = own_ball.round(own_ball.shrink(ball.low.new_tensor(moves)))
        real = LocalPredictor(self.enclosure.predictor, self.batch, self.norm)[chosen]
        is_won = real.flips(tries, own_ball.radius).numpy(force=True)
        u[rows[is_won]] = tries.numpy(force=True)[is_won]

    def _steepest(
        self, enclosure: LayerEnclosure, parts: Parts, middle: np.ndarray
    ) -> np.ndarray:
        """Return the point of each part that the gradient at its middle favours."""
        ball, rows = enclosure.surroundings.ball, torch.from_numpy(parts.rows)
        model, criterion = (
            enclosure.model[rows.to(ball.low.device)],
            self.criterion[rows],
        )
        features = model.features(start := ball.low.new_tensor(middle))
        slopes = model.head.gradient(
            [features], lambda logits: criterion.gradient(logits.cpu()).to(logits)
        )
        point, radius = parts.nearest(ball)
        sides = [
            (side - point).clip(-radius, radius) for side in (parts.low, parts.high)
        ]
        radii, low, high = map(ball.low.new_tensor, (radius, *sides))
        rest = replace(ball, radius=radii, low=low, high=high, step=None)
        return point + rest.linear_maximiser(model.to_input(slopes, start)).numpy(
            force=True
        )
