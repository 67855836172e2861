"""A fitted pipeline with gradients, read as a function of the attacker's moves."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

from ..convert._networks import read_classifier
from ..convert._parse import transform
from ..data._matrices import check_finite
from ..data._rows import Rows
from ..threat._ball import Ball
from ._affine import chain, compose, fold
from ._decision import spread
from ._local import LocalModel
from ._predictor import Batch, Parts, Predictor, Setting
from ._ranking import Ranking


class FittedPipeline(Predictor):
    """Steps that can be followed, and then a stem and a head."""

    family = "other"

    def __init__(self, parts: Parts, setting: Setting) -> None:
        super().__init__(parts, setting)
        reading, last = self.preprocessing, parts.last
        reading.traced.features.refuse_text()
        check_finite(reading.traced.features.numbers())
        self.classifier = read_classifier(
            last, reading.traced.features, self.device, parts.wrappers
        )
        stem, head, self.rule, self.family, *_ = self.classifier
        self.has_jumps = bool(reading.traced.bends)
        unknown = [f"{step}" for step in parts.with_own_code() + reading.unknown]
        if (cause := self.classifier.cause) is not None:
            unknown.append(f"{last}{cause}")
        if unknown:
            self.obstacle = (
                f"{unknown[0]} cannot be certified: a proof needs steps whose type and "
                "settings are known, and then a linear classifier, dense ReLU layers or "
                "trees. Replace it, or use certify=False."
            )
        self.stem = list(map(self.tensor, stem.factors))
        factors = fold(list(map(self.tensor, compose(reading.factors, stem.factors))))
        self.model = LocalModel(self.tensor(stem.offset), factors, head)
        self.width = max(self.width, len(stem.offset))
        self._row = setting.table.take(np.arange(1))

    def read(self, table: Rows) -> Batch:
        """Return rows with the head's input, which must agree with their classes."""
        predicted = self.predict(table)
        check_finite(features := transform(self.parts.steps, table).matrix())
        origin = chain(self.tensor(features), self.stem).to_dense() + self.model.origin
        scores = self.model.head.forward(origin)[-1]
        # The pipeline may compare float32 probabilities, and decide a near tie otherwise.
        slack = 0.01 * spread(scores) + 1e-5 * (1 + scores.amax(dim=1).abs())
        if self.parts.wrappers and self.classifier.family == "linear":
            for terms, _ in self.classifier.scores.slack:
                slack += self.tensor(abs(features) @ terms).sum(dim=1)
        if (positions := self.rule.positions(predicted, scores, slack)) is None:
            raise ValueError(
                f"{self.parts.last} predicts other classes than its largest score gives, "
                "so an attack on those scores would mislead. Use attack='search', or a "
                "deterministic classifier that predicts its largest score."
            )
        X = self.preprocessing.numbers(table)
        return Batch(table, X, origin, positions, self.threat.at(table, X))

    def predict(self, table: Rows) -> np.ndarray:
        """Return the model's own labels; a bare module's are its scores' positions."""
        if isinstance(self.parts.tree.estimator, torch.nn.Module):
            return self.classifier.real(table).argmax(axis=1)
        return super().predict(table)

    def scores(self, table: Rows) -> np.ndarray:
        """Return the model's own scores; a bare module has no other method."""
        if isinstance(self.parts.tree.estimator, torch.nn.Module):
            return self.classifier.real(table)
        return super().scores(table)

    def around(
        self, batch: Batch, norm: str, radius: np.ndarray
    ) -> tuple[LocalModel, Ball]:
        """Return the scores as a function of `u`, and the set of `u`, in float64."""
        _, ball = super().around(batch, norm, radius)
        bends = self.preprocessing.bends(batch.threat, self.tensor(batch.X), ball)
        return replace(
            self.model, origin=batch.origin, bends=bends, table=batch.table
        ), ball

    @cached_property
    def ranking(self) -> Ranking:
        """The effects of the categories, for when there are too many swaps to try."""
        return Ranking(self.preprocessing.swaps, self._row, self.device, torch.float64)
