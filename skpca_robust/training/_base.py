"""What the network classifiers share: prediction, weights and the adversary."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from scipy.special import softmax
from sklearn.utils import Tags
from torch import Tensor, nn

from ..convert._registry import classifier
from ..convert._scores import Module, Scores
from ..data._matrices import check_rows, row_blocks
from ..graph._logits import Logits
from ..graph._ops import Opaque
from ..mechanisms._step import PrivateStep
from ._adversary import Adversary
from ._mlp import MLP
from ._threatened import ThreatenedClassifier
from ._upstream import Upstream

Network = TypeVar("Network", bound="BaseNetworkClassifier")


class BaseNetworkClassifier(ThreatenedClassifier):
    """A classifier that trains a torch network, and keeps its weights as arrays.

    A subclass's `fit` ends in `_keep` and `record_columns`.
    """

    hidden_layer_sizes: int | Sequence[int]
    classes_: np.ndarray
    bottleneck_: int | None

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the logits.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples, n_classes) or (n_samples,)
            With two classes, the second logit less the first.
        """
        logits = self._logits(X)
        return logits[:, 1] - logits[:, 0] if len(self.classes_) == 2 else logits

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probability of each class.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            In the order of `classes_`.
        """
        return softmax(self._logits(X), axis=1)

    def predict(self, X: Any) -> np.ndarray:
        """Return the likeliest class.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from `classes_`.
        """
        best = self._logits(X).argmax(axis=1)
        return self.classes_[best]

    @torch.no_grad()
    def _logits(self, X: Any) -> np.ndarray:
        rows = check_rows(X, self)
        network = self._fitted_network()
        logits = np.empty((rows.shape[0], len(self.classes_)))
        for span, block in row_blocks(rows, width=2048):
            logits[span] = network(torch.tensor(block)).numpy()
        return logits

    def _fitted_network(self, dtype: torch.dtype = torch.float64) -> nn.Module:
        """Return `module_` itself, or a copy of the MLP in this precision."""
        if hasattr(self, "module_"):
            return Logits(self.module_)
        layers = [
            (torch.tensor(weight, dtype=dtype), torch.tensor(bias, dtype=dtype))
            for weight, bias in zip(self.coefs_, self.intercepts_, strict=True)
        ]
        return MLP(layers, 1 if self.bottleneck_ is None else 2)

    def _hidden_sizes(self) -> list[int]:
        sizes = self.hidden_layer_sizes
        return list(sizes) if np.ndim(sizes) else [sizes]  # type: ignore[arg-type, list-item]

    def _adversary(
        self,
        upstream: Upstream,
        classes: np.ndarray,
        device: torch.device,
    ) -> Adversary:
        self._check_named_classes()
        is_private = isinstance(self, PrivateStep)
        return Adversary(self._threat(), upstream, classes, device, is_private)

    def _keep(self, network: nn.Module, classes: np.ndarray) -> None:
        """Store a trained `MLP` or `Logits` on the CPU."""
        for stale in ("module_", "coefs_", "intercepts_"):
            self.__dict__.pop(stale, None)
        self.classes_ = classes
        self.bottleneck_ = None
        if not isinstance(network, MLP):
            self.module_: Any = network.cpu().module
            return
        self.coefs_: list[np.ndarray] = [to_array(w) for w, _ in network.layers]
        self.intercepts_: list[np.ndarray] = [to_array(b) for _, b in network.layers]
        if network.n_linear > 1:
            self.bottleneck_ = self.coefs_[0].shape[1]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def converted(kind: type[Network]) -> type[Network]:
    """List a subclass among the classifiers that earn a proof."""
    classifier(kind, guides_attacks=True)(_scores)
    return kind


def _scores(model: BaseNetworkClassifier) -> Scores | Module | Opaque:
    if hasattr(model, "module_"):
        return Module(model.module_, model.classes_)
    layers = list(zip(model.coefs_, model.intercepts_, strict=True))
    return Scores.of_layers(layers, 1 if model.bottleneck_ is None else 2)


def to_array(values: Tensor) -> np.ndarray:
    """Return a copy that shares nothing with torch."""
    return values.numpy(force=True).copy()
