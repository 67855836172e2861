"""What the network classifiers share: prediction, weights and the adversary."""

from collections.abc import Sequence
from copy import copy
from typing import Any, Self, TypeVar

import numpy as np
import torch
from scipy.special import softmax
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from torch import Tensor, nn

from ..convert._callers import feeding_pipeline
from ..convert._recoding import check_labels_reach_workers, is_binary_problem
from ..convert._registry import classifier
from ..convert._scores import Module, Scores
from ..data._columns import PlainSettings
from ..data._matrices import check_rows, row_blocks
from ..graph._logits import Logits
from ..graph._ops import Opaque
from ..mechanisms._step import PrivateStep
from ..threat._fields import as_list
from ..threat._threat import Threat, threat_of
from ._adversary import Adversary
from ._mlp import MLP
from ._upstream import Upstream

Network = TypeVar("Network", bound="BaseNetworkClassifier")


class BaseNetworkClassifier(ClassifierMixin, PlainSettings):
    """A classifier that trains a torch network, and keeps its weights as arrays.

    A subclass's `fit` ends in `_keep` and `record_columns`.
    """

    hidden_layer_sizes: int | Sequence[int]
    threat: Threat | None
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

    def set_params(self, **params: Any) -> Self:
        """Set parameters; ``threat__eps`` and the like reach the threat's fields.

        Parameters
        ----------
        **params : dict
            Parameters by name.

        Returns
        -------
        self
            The classifier, with its own copy of a threat that was changed.
        """
        if any(name.startswith("threat__") for name in params):
            # A scorer may hold the same threat, and must go on meaning what it did.
            threat = params.get("threat", self.threat)
            if threat is None:
                raise ValueError(
                    "threat is None, so it has no fields to set. Pass threat=Threat(...)."
                )
            params["threat"] = copy(threat)
        return super().set_params(**params)

    def __sklearn_clone__(self) -> Self:
        # The last moment at which the user's labels are in sight.
        for setting, named in self._named_labels().items():
            check_labels_reach_workers(named, setting)
        twin = super().__sklearn_clone__()
        vars(twin).update(self._feeder())
        return twin

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | self._feeder()

    def _feeder(self) -> dict[str, Any]:
        """Mark a copy that must find this pipeline in `fit`, or else refuse."""
        token = feeding_pipeline(self) if self._needs_raw_rows else None
        return {"_fed_by": token} if token else {}

    def _named_labels(self) -> dict[str, list[Any]]:
        """Return the labels that each setting names."""
        return {"the threat's classes": as_list(getattr(self.threat, "classes", None))}

    @property
    def _is_adversarial(self) -> bool:
        return self.threat is not None

    @property
    def _needs_raw_rows(self) -> bool:
        return self._is_adversarial or getattr(self, "augment", None) is not None

    def _threat(self) -> Threat:
        """Return the threat, or what the shorthand stands for."""
        return threat_of(self)

    def _adversary(
        self,
        upstream: Upstream,
        classes: np.ndarray,
        device: torch.device,
    ) -> Adversary:
        if self._threat().classes is not None and is_binary_problem():
            raise ValueError(
                "A wrapper such as OneVsRestClassifier recodes the labels in each of its "
                "two-class problems, so the threat's classes cannot name them. Drop the "
                "wrapper: this classifier takes many classes."
            )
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
