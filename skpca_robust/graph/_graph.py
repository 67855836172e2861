"""A fitted model, as ops and then a decision."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from ..data._rows import Rows
from ._decision import Decision
from ._ops import Op, Opaque
from ._source import Source


class Original(Protocol):
    """The user's own model, which has the last word."""

    def predict(self, table: Rows) -> np.ndarray:
        """Return its labels."""

    def predict_features(self, table: Rows, features: Rows) -> np.ndarray:
        """Do so for rows that its steps have already taken to `features`."""

    def scores(self, table: Rows, labels: np.ndarray) -> np.ndarray:
        """Return how much it favours each of these labels."""

    def leads(self, table: Rows, labels: np.ndarray) -> np.ndarray:
        """Return the share by which each row's scores must change, for another class."""


@dataclass(frozen=True)
class Graph:
    """`steps` take raw rows to features, and `classifier` takes those to scores.

    Attributes
    ----------
    last
        The classifier, inside any threshold.
    module
        A torch module that gives the shifted scores, if the classifier has one.
    searches_unasked
        Whether, if no move can be followed, the default attack turns to a search.
    has_plateaus
        Whether its gradients may miss what a search finds, as in an average of models.
    """

    steps: Sequence[Op]
    classifier: Sequence[Op]
    decision: Decision
    last: Source
    original: Original
    module: Any = None
    searches_unasked: bool = False
    has_plateaus: bool = False

    @property
    def opaque(self) -> list[Opaque]:
        """The classifier's opaque ops. One among the steps counts if a move reaches it."""
        return [op for op in self.classifier if isinstance(op, Opaque)]

    @property
    def layers(self) -> list[Op]:
        """The classifier's other ops."""
        return [op for op in self.classifier if not isinstance(op, Opaque)]
