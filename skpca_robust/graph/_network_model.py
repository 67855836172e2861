"""A model with gradients, as a function of the attacker's moves."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ..data._matrices import check_finite
from ..data._rows import Rows
from ..threat._ball import Ball
from ._affine import Affine, chain, compose, fold
from ._claim import Level
from ._decision import spread
from ._graph import Graph
from ._heads import DenseHead, ModuleHead
from ._layers import Layers, is_dense, lower
from ._local import LocalModel
from ._logits import Logits, private_copy
from ._ops import Factor, Opaque, run
from ._predictor import Batch, Predictor, Setting
from ._preprocessing import Preprocessing
from ._probing import with_gradient
from ._ranking import Ranking
from ._sparse import SparseMatrix


class NetworkModel(Predictor):
    """Steps that can be followed, and then a stem and a head.

    Attacks follow dense layers by hand, and any other network through its own module.
    """

    needs_finite = gains_by_gpu = True

    def __init__(self, graph: Graph, setting: Setting, steps: Preprocessing) -> None:
        super().__init__(graph, setting, steps)
        features = steps.traced.features
        features.refuse_text()
        check_finite(features.numbers())
        self.has_jumps = bool(steps.traced.paths or steps.traced.formulas)
        self.is_bisected = bool(steps.traced.formulas)
        head: DenseHead | ModuleHead
        if graph.layers and is_dense(graph.layers):
            stem, head = self.layers.stem, self._head
            self.family = "network" if head.layers else "linear"
            self.family = self.family if head.activation == "relu" else "other"
        else:
            module = graph.module
            if isinstance(module, Logits) and self.device.type != "cpu":
                # The model's own scores come from it, and a GPU may round them to TF32.
                module = private_copy(module)
            stem = Affine.identity(features.width)
            head = ModuleHead(module.to(self.device))
            self.family = "convolutional" if graph.layers else "other"
        self.best = Level.EXACT if self.family == "linear" else Level.PROVED
        self.stem = list(map(self.tensor, stem.factors))
        factors = fold(list(map(self.tensor, compose(steps.factors, stem.factors))))
        self.model = LocalModel(self.tensor(stem.offset), factors, head)
        self.width = max(self.width, len(stem.offset))
        self._row = setting.table.take(np.arange(1))

    @classmethod
    def of(
        cls, graph: Graph, setting: Setting, steps: Preprocessing
    ) -> "NetworkModel | Opaque":
        """Return it, or the op that has no gradient."""
        found = with_gradient(graph, steps.traced.features)
        return found if isinstance(found, Opaque) else cls(found, setting, steps)

    @cached_property
    def layers(self) -> Layers:
        """The classifier as a chain of layers."""
        width = self.preprocessing.traced.features.width
        return lower(self.graph.layers, width, self.decision.shift)

    @property
    def n_weights(self) -> int:
        """How many weights lie between a move and the scores of a chain of layers."""
        later = [weight for weight, _ in self.layers.later]
        matrices = *self.preprocessing.factors, *self.layers.stem.factors, *later
        return sum(matrix.size for matrix in matrices)

    def read(self, table: Rows) -> Batch:
        """Return rows with the head's input, which must agree with their classes."""
        predicted = self.predict(table)
        check_finite(features := run(self.graph.steps, table).matrix())
        origin = chain(self.tensor(features), self.stem).to_dense() + self.model.origin
        scores = self.model.head.forward(origin)[-1]
        # The pipeline may compare float32 probabilities, and decide a near tie otherwise.
        slack = 0.01 * spread(scores) + 1e-5 * (1 + scores.amax(dim=1).abs())
        if self.decision.shift is not None and self.family == "linear":
            for terms, _ in filter(None, self.layers.slack):
                slack += self.tensor(abs(features) @ terms).sum(dim=1)
        if (positions := self.decision.positions(predicted, scores, slack)) is None:
            raise ValueError(
                f"{self.graph.last} predicts other classes than its largest score gives, "
                "so an attack on those scores would mislead. Use attack='search', or a "
                "deterministic classifier that predicts its largest score."
            )
        X = self.preprocessing.numbers(table)
        return Batch(table, X, origin, positions, self.threat.at(table, X))

    def around(
        self, batch: Batch, norm: str, radius: np.ndarray
    ) -> tuple[LocalModel, Ball]:
        """Return the scores as a function of `u`, and the set of `u`, in float64."""
        _, ball = super().around(batch, norm, radius)
        paths = self.preprocessing.paths(
            batch.threat, self.tensor(batch.X), ball, batch.table
        )
        return replace(
            self.model, origin=batch.origin, paths=paths, table=batch.table
        ), ball

    def in_layers(self, model: LocalModel) -> LocalModel:
        """Return a model from `around` with its layers in place of any module."""
        if isinstance(model.head, DenseHead):
            return model
        stem, factors = self._stem
        origin = chain(model.origin, stem) + self.tensor(self.layers.stem.offset)
        return replace(model, origin=origin, factors=factors, head=self._head)

    def matrix(self, factor: Factor) -> Any:
        """Return a layer's weights on the device, and keep them sparse if they are."""
        if sparse.issparse(factor):
            return SparseMatrix.of(factor, self.device)
        return self.tensor(factor)

    @cached_property
    def slack(self) -> list[tuple[Any, Tensor]]:
        """What each later layer adds to its rounding; empty if none adds any."""
        (_, *slack), later = self.layers.slack, self.layers.later
        pairs = (
            pair or (sparse.csr_array(weight.shape), 0 * bias)
            for pair, (weight, bias) in zip(slack, later, strict=True)
        )
        return [(self.matrix(t), self.tensor(c)) for t, c in pairs if any(slack)]

    @property
    def slack_on_cpu(self) -> list[tuple[Any, Tensor]]:
        """The same, where proofs run."""
        return [(terms.to("cpu"), constant.cpu()) for terms, constant in self.slack]

    @cached_property
    def ranking(self) -> Ranking:
        """The effects of the categories, for when there are too many swaps to try."""
        return Ranking(self.preprocessing.swaps, self._row, self.device, torch.float64)

    @cached_property
    def _stem(self) -> tuple[list[Any], list[Any]]:
        """Its factors, from the features and from a move."""
        own = self.layers.stem.factors
        factors = compose(self.preprocessing.factors, own)
        return [*map(self.matrix, own)], fold([*map(self.matrix, factors)])

    @cached_property
    def _head(self) -> DenseHead:
        _, later, activation, passes, _ = self.layers
        return DenseHead(
            [(self.matrix(weight), self.tensor(bias)) for weight, bias in later],
            activation,
            passes=[
                None if m is None else torch.from_numpy(m).to(self.device)
                for m in passes
            ],
        )
