"""A model as one number for each row: a probability, a score or a prediction."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy.special import logit
from torch import Tensor

from ..data._rounding import function_rounding
from ..data._rows import Rows
from ..graph._decision import Decision
from ..graph._graph import Graph
from ..graph._logits import Logits
from ._original import Estimator, Parts

# Beyond the log odds of any probability but 0 and 1.
_SURE = 750.0


class Number(Estimator):
    """The user's model, which gives every row the same label: only its number counts.

    `labels` has its two classes, and is None for a regressor. If the number `is_first`,
    it is for the first class, and is given with a minus, so that it rises with the margin.
    `dtype` is the coarsest in which the model has answered.
    """

    is_first = False

    def __init__(self, parts: Parts, graph: Graph, sample: Rows) -> None:
        super().__init__(parts)
        self.dtype, is_regressor = np.dtype("d"), graph.decision.is_regressor
        self.labels = None if is_regressor else graph.decision.labels
        if not is_regressor and (self.labels is None or len(self.labels) != 2):
            raise ValueError(
                f"{parts.last} is no regressor, and no classifier of two classes, so it "
                "has no single score. Fit it on one class against the rest."
            )
        if isinstance(self.model, torch.nn.Module):
            self.method = _Outputs(graph.module, sample)
            self.is_probability = self.method.are_probabilities
            return
        names = ["predict"] if is_regressor else ["predict_proba", "decision_function"]
        name = next((name for name in names if hasattr(self.model, name)), None)
        if name is None:
            raise ValueError(
                f"{parts.last} has no predict_proba and no decision_function, so it has "
                "no score. Score its labels with RobustnessScorer."
            )
        self.method = getattr(self.model, name)
        self.is_probability = name == "predict_proba"

    def __call__(self, table: Rows) -> np.ndarray:
        """Return each row's number, in float64."""
        self._refuse_null_categories(table)
        values = np.asarray(table.given_to(self.method)).reshape(len(table), -1)
        if values.shape[1] > 1 + (self.labels is not None):
            raise ValueError(
                f"{self.parts.last} gives {values.shape[1]} numbers for each row, and a "
                "range is of one. Fit a model for each target."
            )
        if values.dtype.kind == "f":
            self.dtype = min(self.dtype, values.dtype)
        values = values.astype(np.float64)
        if self.is_first and self.is_probability:
            return -values[:, 0] if values.shape[1] > 1 else values[:, 0] - 1
        return values[:, -1]

    def in_any_batch(
        self, way: int, reached: np.ndarray, score: np.ndarray
    ) -> np.ndarray:
        """Raise answers, which are times `way`, by the rounding of another batch."""
        sizes = np.maximum(abs(reached), abs(score)).clip(min=self.is_probability)
        raised = reached + function_rounding(self.dtype) * sizes
        # A module's predict_proba need not keep to 0 and 1.
        top = (way > 0) != self.is_first
        is_share = self.is_probability & (reached <= top)
        return np.where(is_share, raised.clip(max=top), raised)

    def predict(self, table: Rows) -> np.ndarray:
        """Return zeros, unless the model refuses these rows."""
        return np.zeros(len(self(table)), int)

    def predict_features(self, table: Rows, features: Rows) -> np.ndarray:
        """Return zeros."""
        return np.zeros(len(table), int)

    def scores(self, table: Rows, labels: np.ndarray) -> np.ndarray:
        """Return 0 beside the number; for a probability, log odds, which do not flatten."""
        values, sign = self(table), -1 if self.is_first else 1
        if self.is_probability and not (abs(sign * values - 0.5) > 0.5).any():
            values = sign * logit(sign * values).clip(-_SURE, _SURE)
        return np.c_[np.zeros(len(values)), values]


class _Outputs:
    """A bare module's one output, its second probability, or its second logit's lead."""

    def __init__(self, network: Logits, sample: Rows) -> None:
        self.module = network.module
        outputs = self._run(sample.data)
        is_squashed = network.ends_in_squash(torch.tensor(sample.numbers()))
        self.are_probabilities = is_squashed and bool((outputs >= 0).all())

    def __call__(self, X: Any) -> np.ndarray:
        outputs = self._run(X)
        takes_lead = outputs.shape[1] == 2 and not self.are_probabilities
        return np.diff(outputs) if takes_lead else outputs

    def _run(self, X: Any) -> np.ndarray:
        rows = torch.tensor(Rows(X).numbers())
        outputs = self.module(rows.to(next(self.module.parameters(), rows)))
        outputs = outputs[0] if isinstance(outputs, tuple) else outputs
        return outputs.reshape(len(rows), -1).numpy(force=True)


@dataclass(frozen=True)
class _NoDecision(Decision):
    def positions(self, predicted: Any, scores: Tensor, slack: Any) -> Tensor:
        return scores.new_zeros(len(scores), dtype=torch.long)


def convert_number(graph: Graph, estimator: Any, sample: Rows) -> tuple[Graph, Number]:
    """Return a graph whose second score, less its first, rises with the model's number.

    A threshold changes no number, so it is left out.
    """
    number = Number(Parts.of(estimator), graph, sample)
    number(sample)
    if graph.module is not None:
        graph.module.shift = 0.0
    decision = replace(_NoDecision(**vars(graph.decision)), labels=np.arange(2))
    if decision.shift is not None:
        decision = replace(decision, shift=None, tolerance=0.0)
    return replace(graph, decision=decision, original=number), number
