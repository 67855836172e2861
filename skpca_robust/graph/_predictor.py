"""Any fitted classifier under a threat, known by its `predict` alone."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ..data._frames import categories
from ..data._matrices import sample_rows
from ..data._rounding import unit_rounding
from ..data._rows import Rows
from ..data._tensors import to_tensor
from ..threat._ball import Ball
from ..threat._box import Box
from ..threat._lattice import lattice
from ..threat._region import Region
from ._batches import may_round_over, mixes_answers
from ._claim import Claim, Level, UnsupportedModelError
from ._criterion import OtherClass
from ._graph import Graph
from ._ops import Opaque
from ._preprocessing import Preprocessing
from ._refusals import answered
from ._swaps import MAX_LISTED

_N_SAMPLED, _LEAST_LEVELS = 64, 16


# Bounding a row's swaps holds the features of each category.
_MOST_FEATURE_VALUES = 2**25


class Setting(NamedTuple):
    """A threat with its largest radii, and the `rows` of a table with their labels."""

    threat: Region
    budgets: Sequence[tuple[str, float]]
    table: Rows
    rows: np.ndarray
    y: np.ndarray
    device: torch.device

    def follow(self, graph: Graph, is_searched: bool = False) -> Preprocessing:
        """Return the graph's steps under this threat."""
        radius = max(radius for _, radius in self.budgets)
        given = self.threat, self.table, radius, self.rows
        return Preprocessing(graph.steps, *given, graph.classifier, is_searched)


class Batch(NamedTuple):
    """Raw rows, their movable columns, the head's input, and the predicted classes.

    `threat` has their limits. Its rule is asked only if there are `clean` rows, from
    before any swap.
    """

    table: Rows
    X: np.ndarray
    origin: Tensor
    predicted: Tensor
    threat: Region
    clean: Rows | None = None

    def take(self, rows: np.ndarray) -> "Batch":
        """Return some of the rows."""
        if np.array_equal(rows, np.arange(len(self.X))):
            return self
        origin, predicted = self.origin[rows], self.predicted[rows]
        table, threat = self.table.take(rows), self.threat[rows]
        clean = None if self.clean is None else self.clean.take(rows)
        return Batch(table, self.X[rows], origin, predicted, threat, clean)


class Predictor:
    """What all families share. The real model has the last word.

    `opaque` has the ops in a move's way, without which it would reach the level `best`.
    `width` is the most numbers that are held for a row. If it `is_sampled`, the default
    attack only asks it for answers.
    """

    family, best = "opaque", Level.SEARCHED
    # Whether a move must land exactly on its bound.
    has_jumps = True
    # Whether the steps need to run only once at the corners of a proof.
    trusts_chain = False
    # Whether its scores mean nothing once a feature is missing.
    needs_finite = False
    # Whether a proof gains by cutting a row's box, as it does behind formulas.
    is_bisected = False
    # Whether its work is in torch. Trees and searches would only copy to and fro.
    gains_by_gpu = False

    def __init__(self, graph: Graph, setting: Setting, steps: Preprocessing) -> None:
        self.graph, self.threat = graph, setting.threat
        self.device = setting.device if self.gains_by_gpu else torch.device("cpu")
        self.preprocessing, self.opaque = steps, steps.opaque + graph.opaque
        self._box = Box(
            self.threat, torch.float64, self.device, self.preprocessing.has_missing
        )
        self.decision = graph.decision
        if self.decision.labels is None:
            self.decision = replace(self.decision, labels=np.unique(setting.y))
        self.width = self.preprocessing.traced.dense_width
        self._sample = setting.table.take(
            np.resize(sample_rows(len(setting.table), _N_SAMPLED, 0), _N_SAMPLED)
        )
        # Only a change to one of these classes counts; None is all.
        self.goals: np.ndarray | None = None
        self.is_sampled, self.is_enumerable = False, False
        if not len(self.threat.movable):
            self._enumerate(setting.table)

    @classmethod
    def searched(cls, graph: Graph, setting: Setting, cause: Opaque) -> Self:
        """Return a model that is only asked for answers, for this cause."""
        model = cls(graph, setting, steps := setting.follow(graph, is_searched=True))
        model.opaque.insert(0, cause)
        model.is_sampled = True
        model._refuse_moving_categories(setting.table)
        threats: Iterable[Region] = [setting.threat]
        if setting.threat.varies and len(setting.rows):
            blocks = setting.table.blocks(setting.rows)
            threats = (setting.threat.at(t, steps.numbers(t)) for _, t in blocks)
        if not model.is_enumerable and all(
            lattice(threat, *budget) is not None
            for threat in threats
            for budget in setting.budgets
        ):
            model._enumerate(setting.table)
        return model

    def _refuse_moving_categories(self, table: Rows) -> None:
        """Refuse to move a column off its categories, if the model insists on them."""
        movable, row = self.threat.movable, table.take(np.arange(1))
        if not (listed := [j for j in movable.tolist() if categories(row.data, j)]):
            return
        self.predict(row)
        try:
            self.predict(row.with_numbers(listed, row.numbers(listed) + 0.5))
        except ValueError as error:
            raise UnsupportedModelError(
                f"Columns {[row.columns.label(j) for j in listed[:5]]} hold categories, "
                "and the model refuses them once the threat moves them as numbers. List "
                "them in Threat(categorical=...), or leave them out of mutable."
            ) from error

    def _enumerate(self, table: Rows) -> None:
        """Note that every move is tried, which settles a row if its answer is its own."""
        self.is_enumerable = True
        if any(op.is_unlisted for op in self.graph.opaque):
            self.opaque += mixes_answers(self.scores, self.graph.last, table)

    @property
    def claim(self) -> Claim:
        """The most that can be said of its score."""
        if self.preprocessing.swaps.listed is not None:
            return Claim.of(self.opaque, self.best, self.is_enumerable)
        opaque = self.opaque or self._unbounded_swaps()
        return Claim.of(opaque, min(self.best, Level.PROVED), False)

    def _unbounded_swaps(self) -> list[Opaque]:
        """Say why swaps that are too many to try cannot be bounded either, if so."""
        traced, count = self.preprocessing.traced, sum(self.preprocessing.swaps.sizes)
        if traced.coupled:
            cause = "a formula reads a swapped column"
        elif count * traced.widest > _MOST_FEATURE_VALUES:
            cause = f"{count} categories are too many for {traced.widest} features"
        else:
            return []
        return [
            Opaque.inexact(
                f"There are over {MAX_LISTED} ways to swap, and no bound covers them: "
                f"{cause}. Lower max_swaps, or list fewer columns or transitions."
            )
        ]

    def under(self, threat: Region) -> Self:
        """Return a copy for one caller, under other limits on the same columns."""
        other = copy(self)
        other.threat, other._box = threat, Box(threat, torch.float64, self.device)
        return other

    def prepare(self, threat: Region, table: Rows, radius: float) -> None:
        """Do ahead the work that rows like these will need."""

    def read(self, table: Rows) -> Batch:
        """Return rows as the attacks and the certificates start from them."""
        predicted, labels = self.predict(table), self.decision.labels
        if len(new := np.unique(predicted[~np.isin(predicted, labels)])):
            self.decision = replace(
                self.decision, labels=(labels := np.r_[labels, new])
            )
        positions = (predicted[:, None] == labels).argmax(axis=1)
        X = self.preprocessing.numbers(table)
        positions = to_tensor(positions, self.device, torch.long)
        return Batch(
            table, X, self.tensor(X[:, :0]), positions, self.threat.at(table, X)
        )

    def predict(self, table: Rows) -> np.ndarray:
        """Return the model's own labels."""
        return self.graph.original.predict(table)

    def scores(self, table: Rows) -> np.ndarray:
        """Return how much the model itself favours each of the decision's labels."""
        return self.graph.original.scores(table, self.decision.labels)

    def are_close(self, table: Rows) -> np.ndarray:
        """Return the rows whose class one call of `predict` does not settle."""
        return may_round_over(self.graph, table, self.decision.labels)

    @cached_property
    def is_graded(self) -> bool:
        """Whether its scores take enough values for a search to climb them."""
        table, X = self._sample, self.preprocessing.numbers(self._sample)
        threat = self.threat.at(table, X)
        ball = Box(threat, torch.float64, self.device).ball(
            self.tensor(X), "linf", self.preprocessing.radius
        )
        shares = self.tensor(np.random.default_rng(0).random(X.shape))
        tables = [table]
        if X.size:
            u = ball.round(ball.low.lerp(ball.high, shares)).numpy(force=True)
            values = threat.perturb(X, u, "linf", np.inf, False)
            tables.append(table.with_numbers(threat.movable, values, threat.is_integer))
        levels = set()
        for rows in tables:
            with suppress(ValueError):
                levels |= {*self.scores(rows).ravel().round(9).tolist()}
        return len(levels) >= _LEAST_LEVELS

    def predict_traced(self, table: Rows, features: Rows) -> np.ndarray:
        """Do so for rows that the real steps have already taken to `features`."""
        if not self.trusts_chain:
            return self.predict(table)
        return self.graph.original.predict_features(table, features)

    def around(self, batch: Batch, norm: str, radius: np.ndarray) -> tuple[Any, Ball]:
        """Return the model as a function of `u`, and the set of `u`, in float64."""
        ball = self.box(batch).ball(self.tensor(batch.X), norm, self.tensor(radius))
        return LocalPredictor(self, batch, norm), ball

    def around_or_still(
        self, batch: Batch, norm: str, radius: np.ndarray
    ) -> tuple[Any, Ball]:
        """Do so where a radius may be 0, which makes the box a point."""
        model, ball = self.around(batch, norm, np.where(radius > 0, radius, 1.0))
        if radius.all():
            return model, ball
        moves = ball.low.new_tensor(radius > 0)
        return model, replace(ball, low=ball.low * moves, high=ball.high * moves)

    def box(self, batch: Batch) -> Box:
        """Return the limits of these rows, on the device."""
        if batch.threat.is_shared:
            return self._box
        return Box(batch.threat, torch.float64, self.device)

    def try_moves(
        self, batch: Batch, u: np.ndarray, norm: str, radius: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return which moves change the class, and their values: NaN where unchanged."""
        threat = batch.threat
        values = self.landed(batch, u, norm, radius)
        np.putmask(values, values == batch.X, np.nan)
        is_won, whole = np.zeros(len(values), bool), threat.is_integer
        # One move out of a column's dtype would change how all others are computed on.
        for rows in batch.table.rows_by_dtypes(threat.movable[whole], values[:, whole]):
            part = batch.take(rows)
            moved = part.table.with_numbers(threat.movable, values[rows], whole)
            is_won[rows] = self.counts(part, moved, self._labels_of_moves(part, moved))
        return is_won, values

    def landed(
        self, batch: Batch, u: np.ndarray, norm: str, radius: np.ndarray
    ) -> np.ndarray:
        """Return the movable values after these moves, as stored and within any rules."""
        values = batch.threat.perturb(batch.X, u, norm, radius, self.has_jumps)
        return self.answered(batch, batch.threat.obeying(batch.X, values))

    def answered(self, batch: Batch, values: np.ndarray) -> np.ndarray:
        """Undo the moves that the model refuses, unless a proof rests on trying each."""
        return values if self.is_enumerable else answered(self, batch, values)

    def _labels_of_moves(self, batch: Batch, moved: Rows) -> np.ndarray:
        """Predict, but for rows that both the model and the user's rule refuse."""
        try:
            return self.predict(moved)
        except ValueError:
            if batch.clean is None or not batch.threat.has_rule:
                raise
        labels = self.labels(batch).copy()
        if len(rows := np.flatnonzero(batch.threat.allows(batch.clean, moved))):
            labels[rows] = self.predict(moved.take(rows))
        return labels

    def are_wins(self, batch: Batch, labels: np.ndarray) -> np.ndarray:
        """Return which labels are other than the rows' own, and among the goals."""
        is_won = labels != self.labels(batch)
        return is_won if self.goals is None else is_won & np.isin(labels, self.goals)

    def counts(self, batch: Batch, changed: Rows, labels: np.ndarray) -> np.ndarray:
        """Return which `changed` rows, predicted as `labels`, are adversarial examples."""
        if batch.clean is None:
            return labels != self.labels(batch)
        is_won = self.are_wins(batch, labels)
        if batch.threat.has_rule and len(rows := np.flatnonzero(is_won)):
            tables = batch.clean.take(rows), changed.take(rows)
            is_won[rows] = batch.threat[rows].allows(*tables)
        return is_won

    def margins(self, batch: Batch, tolerance: float = 0.0) -> OtherClass:
        """Return the margins of the classes that count."""
        if self.goals is None:
            return OtherClass(batch.predicted, tolerance)
        is_idle = torch.from_numpy(~np.isin(self.decision.labels, self.goals))
        return OtherClass(batch.predicted, tolerance, is_idle)

    def labels(self, batch: Batch) -> np.ndarray:
        """Return what was predicted for these rows."""
        return self.decision.labels[batch.predicted.numpy(force=True)]

    def stored(self, batch: Batch, u: Tensor) -> np.ndarray:
        """Return the movable values after a move within the box, as they are stored."""
        if not (moves := u.numpy(force=True)).size:
            return batch.X
        return batch.threat.perturb(batch.X, moves, "linf", np.inf, self.has_jumps)

    def storable(self, batch: Batch, ball: Ball) -> Ball:
        """Cut the box to what float32 holds, or a stuck column may take the budget."""
        threat = batch.threat
        most = 1e-3 / unit_rounding("f") * threat.scale * float(ball.radius.min())
        coarse = threat.is_single & (np.maximum(-threat.low, threat.high) > most)
        is_coarse = coarse.any() and (coarse & (abs(batch.X) > most)).any()
        if ball.order == torch.inf or not is_coarse:
            return ball
        ends = (self.stored(batch, side) - batch.X for side in (ball.low, ball.high))
        low, high = (self.tensor(np.nan_to_num(end / threat.scale)) for end in ends)
        low, high = low.maximum(ball.low), high.minimum(ball.high)
        return replace(ball, low=low, high=high).under(ball.rules)

    def tensor(self, array: Any) -> Tensor:
        """Return a matrix in float64, on the device."""
        return to_tensor(array, self.device, torch.float64)


@dataclass(frozen=True)
class LocalPredictor:
    """A model around a batch of rows, which can only be asked for its answers."""

    predictor: Any
    batch: Batch
    norm: str

    def __getitem__(self, rows: Tensor) -> Self:
        return replace(self, batch=self.batch.take(rows.numpy(force=True)))

    def flips(self, u: Tensor, radius: Tensor) -> Tensor:
        """Return which moves change the class."""
        moves, radii = u.numpy(force=True), radius.numpy(force=True)
        is_won, _ = self.predictor.try_moves(self.batch, moves, self.norm, radii)
        return torch.from_numpy(is_won).to(u.device)

    def scores(self, u: Tensor) -> Tensor:
        """Return the model's own scores, after moves within the box."""
        return u.new_tensor(self.predictor.scores(self._moved(u)))

    def are_close(self, u: Tensor, radius: Tensor) -> Tensor:
        """Return which moves end within rounding of another class."""
        return torch.from_numpy(self.predictor.are_close(self._moved(u))).to(u.device)

    def _moved(self, u: Tensor) -> Rows:
        batch, threat = self.batch, self.batch.threat
        values = threat.moved(batch.X, u.numpy(force=True))
        values = self.predictor.answered(batch, values)
        return batch.table.with_numbers(threat.movable, values, threat.is_integer)
