"""A sum of trees behind converted steps, with its splits taken back to the raw columns."""

from typing import Any, Self, cast

import numpy as np
import torch

from ..data._extras import import_extra
from ..data._rounding import least_single, least_true, rounding_factor
from ..data._rows import Rows
from ..threat._ball import Ball
from ..threat._box import Box
from ..threat._region import Region
from ..threat._threat import ORDERS
from ._cells import Cells, Splits
from ._claim import Level
from ._gaps import unfolded
from ._graph import Graph
from ._intervals import LARGEST, Interval
from ._ops import Opaque, run
from ._predictor import Batch, LocalPredictor, Predictor, Setting
from ._preprocessing import Preprocessing
from ._trees import GRID, Trees

_MOST_KNOWN = 2**17
# A cell is thin beside its column's cuts, or if it holds little but 0.
_THIN, _ZERO = 1e-13, 1e-25


def _may_be_integers(features: Rows, raw: Rows) -> bool:
    """Whether it may be one null, or one clipped row, that made floats of this array."""
    has_integers = raw.is_frame and np.isin(raw.dtypes, [*"iIlLqQ"]).any()
    if not has_integers or features.is_frame or features.is_sparse:
        return False
    return bool((np.nan_to_num(features.floats) % 1 == 0).all(axis=1).any())


def _thin_cells(
    variable: np.ndarray, cut: np.ndarray, threat: Region
) -> dict[int, np.ndarray]:
    """Return, by movable column, the ends of cells that a rounded move could miss."""
    cells = {}
    is_used = np.isin(variable, np.flatnonzero(~threat.is_integer)) & np.isfinite(cut)
    for j in np.unique(variable[is_used]).tolist():
        cuts = np.unique(cut[is_used & (variable == j)])
        is_thin = np.diff(cuts) <= _THIN * max(abs(cuts).max(), _ZERO / _THIN)
        if is_thin.any():
            cells[j] = np.array([cuts[:-1][is_thin], cuts[1:][is_thin]])
    return cells


class TreeModel(Predictor):
    """Trees under a threat. A `loose` feature mixes columns, so it has no raw cut."""

    family = "trees"

    def __init__(
        self,
        graph: Graph,
        setting: Setting,
        steps: Preprocessing,
        forest: Trees,
        base: np.ndarray,
    ) -> None:
        super().__init__(graph, setting, steps)
        self.forest, traced = forest, steps.traced
        if _may_be_integers(traced.features, setting.table):
            integers = Rows(np.zeros((1, traced.features.width), int))
            if reason := forest.refusal(forest, integers):
                self.opaque.append(Opaque.inexact(reason))
        self.width = max(self.width, traced.features.width)
        self._paths, self._straight = traced.columnwise, traced.straight
        self.loose = traced.loose
        self.is_sampled = bool(len(self.loose))
        self.formulas = traced.formulas and traced.formulas.only(
            traced.derived[self.loose]
        )
        self.is_bisected = bool(self.formulas) and self.is_sampled
        self.best = Level.PROVED if len(self.loose) else Level.EXACT
        self._set_constant(base)
        self._range = np.full((2, len(self.threat.movable)), np.nan)
        self._splits: Splits | None = None
        self._thin: dict[int, np.ndarray] = {}
        self._known: dict[bytes, float] = {}

    @classmethod
    def of(
        cls, graph: Graph, setting: Setting, steps: Preprocessing
    ) -> "TreeModel | Opaque":
        """Return it, or the op that hides where a split lies."""
        # Their corners settle most rows of twin boosters.
        if not cast(Trees, graph.layers[0]).twins:
            import_extra("veritas", "trees")
        features = steps.traced.features
        forest = graph.layers[0].on(features)
        for op in (forest, *steps.opaque, *graph.opaque):
            if isinstance(op, Opaque) and op.is_enumerable:
                return op
        assert isinstance(forest, Trees)
        forest = unfolded(forest, steps.traced.tags, setting.threat.movable)
        if isinstance(forest, Opaque):
            return forest
        if reason := forest.cannot_follow(features):
            return Opaque(reason)
        rest = np.zeros((1, forest.nodes.values.shape[1]))
        if forest.link != "vote":
            rest = forest.own_totals(features) - [
                *map(forest.totals, forest.encode(features))
            ]
        if not (abs(rest - rest[0]) <= forest.error(rest[0])).all():
            # Such a row would pass its error to the constant, and seem right.
            return Opaque(
                f"The output of {graph.last} is not what the fitted attributes say. Look "
                "for a column in another dtype than in fit, or a model changed since."
            )
        return cls(graph, setting, steps, forest, rest[0])

    def under(self, threat: Region) -> Self:
        """Return a copy for one caller, which remembers no row."""
        other = super().under(threat)
        other._known = {}
        return other

    def prepare(self, threat: Region, table: Rows, radius: float) -> None:
        """Find the raw cuts that these rows can reach."""
        for _, block in table.blocks() if len(threat.movable) else ():
            X = self.preprocessing.numbers(block)
            own = threat.at(block, X)
            ball = Box(own, torch.float64, self.device).ball(
                self.tensor(X), "linf", radius
            )
            sides = ball.low.numpy(force=True), ball.high.numpy(force=True)
            self._cover(np.vstack([own.beyond(X, u) for u in sides]))

    def read(self, table: Rows) -> Batch:
        """Return rows with their features, as the trees compare them."""
        features = self.forest.encode(run(self.graph.steps, table))
        return super().read(table)._replace(origin=self.tensor(features))

    def landed(
        self, batch: Batch, u: np.ndarray, norm: str, radius: np.ndarray
    ) -> np.ndarray:
        """Land inside a cell that is thinner than the rounding of the move.

        LightGBM gives 0 such a cell, and behind a scaler that is the imputed mean.
        """
        values, threat, X = (
            super().landed(batch, u, norm, radius),
            batch.threat,
            batch.X,
        )
        if not self._thin:
            return values
        snapped, aims = values.copy(), X + u * threat.scale
        for j, (starts, ends) in self._thin.items():
            slack = 16 * np.spacing(np.fmax(abs(X[:, j]), abs(aims[:, j])))
            at = np.searchsorted(ends, aims[:, j] - slack).clip(max=len(ends) - 1)
            dtype = np.float32 if threat.is_single[j] else np.float64
            last = np.nextafter(ends[at].astype(dtype), dtype(-np.inf))
            inside = np.clip(0, starts[at], last)
            gap = np.maximum(starts[at] - aims[:, j], aims[:, j] - ends[at])
            is_near = (gap <= slack) & (u[:, j] != 0)
            snapped[is_near, j] = inside[is_near]
        moves = np.nan_to_num((snapped - X) / threat.scale)
        is_within = np.linalg.norm(moves, ORDERS[norm], axis=1, keepdims=True) <= radius
        is_barred = (snapped < threat.low) | (snapped > threat.high)
        is_barred |= (snapped == threat.holes[:, None]).any(axis=0)
        is_barred |= moves * threat.direction < 0
        snapped = np.where(is_within & ~is_barred, snapped, values)
        return self.answered(batch, threat.obeying(X, snapped))

    def answered(self, batch: Batch, values: np.ndarray) -> np.ndarray:
        """Keep every move where one point must stand for its cell."""
        return super().answered(batch, values) if len(self.loose) else values

    def loose_ends(self, bounds: Interval) -> np.ndarray:
        """Return the ends of two variables for each loose feature, behind formulas.

        Splits that send a missing value left test the first, in which it is -inf. The
        others test the second, in which it is inf.
        """
        low, high, may_be_missing = (part.T for part in bounds)
        high, is_missing = np.minimum(high, np.nextafter(LARGEST, 0)), np.isnan(low)
        low = np.minimum(low, high)
        lows = np.where(may_be_missing, -np.inf, low), np.where(is_missing, np.inf, low)
        highs = (
            np.where(is_missing, -np.inf, high),
            np.where(may_be_missing, np.inf, high),
        )
        return np.array([np.hstack(lows), np.hstack(highs)])

    def cells(self, batch: Batch, ball: Ball, loose: Any = None) -> Cells:
        """Return the trees over a box around the ball, with the `loose` features' ends."""
        sides = ball.low, ball.high
        outer = np.array(
            [batch.threat.beyond(batch.X, u.numpy(force=True)) for u in sides]
        )
        inner = np.array([self.stored(batch, u) for u in sides])
        self._cover(np.vstack([*outer, *inner]))
        assert self._splits is not None
        steps = np.rint(
            np.array([u.numpy(force=True) for u in sides]) * batch.threat.scale
        )
        outer, inner = (
            np.where(self.threat.is_integer, steps + 0 * batch.X, ends)
            for ends in (outer, inner)
        )
        low, high = outer if loose is None else np.concatenate([outer, loose], axis=2)
        if len(self._known) > _MOST_KNOWN:
            self._known.clear()
        model = self.forest, self._splits, self.base, self._error, batch.threat
        features = batch.origin.numpy(force=True)
        # One point of a cell stands for all, so no rule may have a say.
        real = LocalPredictor(self, batch._replace(clean=None), "linf")
        return Cells(*model, features, batch.X, low, high, inner, self._known, real)

    def _set_constant(self, base: np.ndarray) -> None:
        """Take any threshold off the constant scores, and bound a margin's rounding."""
        forest, shift, classes = (
            self.forest,
            self.decision.shift or 0.0,
            np.arange(len(base)),
        )
        # A threshold that always gives one class shifts the scores far beyond their size.
        self.error = forest.error(base)
        self.error += (
            2 * rounding_factor(len(forest.trees) + 2, np.float64) * abs(shift)
        )
        self._error = self.error * (not forest.is_exact)
        # On the grid, no score ties with another: the first class wins a real tie.
        ties = GRID / 4 / len(base) * forest.is_exact * classes
        self.shift = np.where(classes == 1, shift, 0) + ties
        self.base = base - self.shift

    def _cover(self, values: np.ndarray) -> None:
        """Find the raw cuts again, if these values lie beyond the range searched."""
        values = np.vstack([values, self._range])
        ends = np.array([np.fmin.reduce(values), np.fmax.reduce(values)])
        is_covered = not self._paths.stages or np.array_equal(ends, self._range, True)
        if self._splits is not None and is_covered:
            return
        self._range, nodes, threat = ends, self.forest.nodes, self.threat
        variables = np.full(self.preprocessing.traced.features.width, -1)
        variables[self._straight] = self._paths.sources[: len(self._straight)]
        variables[self.loose] = len(threat.movable) + np.arange(len(self.loose))
        variable = np.where(nodes.left < 0, -1, variables[nodes.feature])
        cut = nodes.limit.copy()
        if self.formulas:
            is_loose = variable >= len(threat.movable)
            variable += len(self.loose) * (is_loose & ~nodes.gap_goes_left)
            cut[is_loose] = cut[is_loose].clip(-LARGEST, LARGEST)
        at = np.flatnonzero(np.isin(variable, range(len(threat.movable))))
        if self._paths.stages and len(at):
            cut[at] = self._raw_cuts(
                np.searchsorted(self._straight, nodes.feature[at]), cut[at]
            )
        # A float32 column holds no value between two of its own; a whole step is rounded.
        at = at[threat.is_single[variable[at]]]
        least = cut[at] if self._paths.stages else least_single(cut[at])
        cut[at] = np.where(
            threat.is_integer[variable[at]], least, least.astype(np.float32)
        )
        self._thin = _thin_cells(variable, cut, threat)
        self._splits = Splits.of(self.forest, variable, cut)

    def _raw_cuts(self, paths: np.ndarray, limits: np.ndarray) -> np.ndarray:
        """Return the least raw value that the real steps take to each limit."""
        sources, is_single = self._paths.sources[paths], self.threat.is_single
        pairs, first, inverse = np.unique(
            np.c_[sources, paths, limits],
            axis=0,
            return_index=True,
            return_inverse=True,
        )
        paths, limits, sources = paths[first], limits[first], sources[first]
        # Each column's cuts are sought in rows of their own, beside the other columns'.
        rows = np.arange(len(pairs)) - np.searchsorted(sources, sources)

        def is_right(values: np.ndarray) -> np.ndarray:
            X = np.full((rows.max() + 1, len(is_single)), np.nan)
            X[rows, sources] = np.where(is_single[sources], values.astype("f"), values)
            return self._paths(X)[rows, paths] >= limits

        with np.errstate(over="ignore", invalid="ignore"):
            return least_true(is_right, *self._range[:, sources])[inverse.ravel()]
