"""A differentiable copy of a fitted pipeline."""

import warnings
from typing import Any

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from .._geometry._box import Threat
from .._geometry._device import to_tensor
from .._steps._affine import Affine, affine_of_steps, chain, fold
from .._steps._flatten import Step, flatten
from ._classifiers import read_classifier
from ._heads import DenseHead
from ._local import LocalModel


class Twin:
    """An affine map and a head that give the same classes as a pipeline."""

    def __init__(
        self, estimator: Any, sample: Any, threat: Threat, device: torch.device
    ) -> None:
        *steps, self.last = flatten(estimator)
        check_is_fitted(self.last.estimator)
        preprocessing, sample = affine_of_steps(steps, sample)
        stem, head, self.labels = read_classifier(self.last, sample, device)
        _warn_if_trained_elsewhere(self.last, preprocessing)
        affine = preprocessing.then(stem)

        self.device = device
        self.is_linear = head is None
        self.head = head or DenseHead([])
        self.dtype = torch.float64 if self.is_linear else torch.float32
        self._offset = to_tensor(affine.offset, device, torch.float64)
        self._factors = self._tensors(affine.factors, torch.float64)
        self._effect = [f.to(self.dtype) for f in self._factors]
        if threat.is_scaled:
            self._effect = self._tensors(threat.effect(affine), self.dtype)

    def _tensors(self, factors: tuple[Any, ...], dtype: torch.dtype) -> list[Tensor]:
        tensors = [to_tensor(f, self.device, torch.float64) for f in factors]
        if self.is_linear:
            # From the right, so that no product is wider than the classes.
            product = tensors[-1].to_dense()
            for tensor in reversed(tensors[:-1]):
                product = tensor @ product
            tensors = [product]
        return [tensor.to(dtype) for tensor in fold(tensors)]

    def surface(self, X: Tensor) -> LocalModel:
        """Return the logits around float64 rows, as a function of the perturbation."""
        origin = chain(X, self._factors) + self._offset
        return LocalModel(origin.to(self.dtype), self._effect, self.head)

    def confirm(self, surface: LocalModel, predicted: np.ndarray) -> Tensor:
        """Require that `predicted` is what the twin predicts; return its positions."""
        logits = surface.head.trace(surface.origin)[-1]
        matches = torch.from_numpy(predicted.reshape(-1, 1) == self.labels)
        positions = matches.byte().argmax(dim=1).to(self.device)
        top = logits.amax(dim=1)
        spread = top - logits.amin(dim=1)
        shortfall = top - logits.gather(1, positions[:, None])[:, 0]
        # The pipeline may work in float32, and so decide a near tie differently.
        slack = 0.01 * spread.clamp_min(spread.median()) + 1e-5 * (1 + top.abs())
        if not (matches.any(dim=1).all() and (shortfall <= slack).all()):
            raise ValueError(
                f"{self.last} predicts other classes than its largest score gives, so an"
                " attack on those scores would mislead. Use a deterministic classifier "
                "that predicts its largest score."
            )
        return positions


def _warn_if_trained_elsewhere(last: Step, preprocessing: Affine) -> None:
    trained = getattr(last.estimator, "_trained_through", None)
    if trained is None:
        return
    scored = preprocessing.fingerprint()
    if not np.allclose(trained, scored, rtol=0, atol=1e-4 * np.abs(scored).max()):
        warnings.warn(
            f"{last} was trained adversarially in another space than the one being "
            "scored, so it is defended against another threat. Fit and score the whole "
            "pipeline as a skpca_robust.Pipeline.",
            UserWarning,
            stacklevel=2,
        )
