"""The part of a model that follows its leading affine map, with its gradient."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

# A head's input, perhaps followed by later values, up to the logits.
Trace = list[Tensor]
# Maps the logits to the gradient of an objective on them.
Objective = Callable[[Tensor], Tensor]


class Head(Protocol):
    """A differentiable map from features to logits."""

    def trace(self, features: Tensor) -> Trace:
        """Return `features`, any values worth keeping for a gradient, and the logits."""

    def gradient(self, trace: Trace, objective: Objective, blur: float = 0) -> Tensor:
        """Return the gradient at ``trace[0]``.

        With `blur`, it may also count units that are nearly switched on.
        """


@dataclass(frozen=True)
class ModuleHead:
    """Any torch module that returns logits. It gets copies, and may work in place."""

    module: torch.nn.Module

    def trace(self, features: Tensor) -> Trace:
        """Return the features and the logits."""
        return [features, self.module(features.clone()).to(features.dtype)]

    def gradient(self, trace: Trace, objective: Objective, blur: float = 0) -> Tensor:
        """Differentiate with autograd, and leave no gradient on the weights."""
        leaf = trace[0].detach().requires_grad_()
        with torch.enable_grad():
            logits = self.module(leaf.clone()).to(leaf.dtype)
        (gradient,) = torch.autograd.grad(logits, leaf, objective(logits.detach()))
        # After a sum, autograd returns a broadcast view, which callers cannot write to.
        return gradient.contiguous()


@dataclass(frozen=True)
class DenseHead:
    """An activation before each of `layers`; with no layer, the identity."""

    layers: Sequence[tuple[Tensor, Tensor]]
    activation: str = "relu"

    def trace(self, features: Tensor) -> Trace:
        """Return the input of each activation, and the logits."""
        activate, _ = _ACTIVATIONS[self.activation]
        trace = [features]
        for weight, bias in self.layers:
            trace.append(torch.addmm(bias, activate(trace[-1]), weight))
        return trace

    def gradient(self, trace: Trace, objective: Objective, blur: float = 0) -> Tensor:
        """Differentiate by hand: on small batches, autograd's overhead dominates."""
        _, step_back = _ACTIVATIONS[self.activation]
        *inputs, logits = self.trace(trace[0]) if len(trace) == 1 else trace
        gradient = objective(logits)
        for (weight, _), values in zip(self.layers[::-1], inputs[::-1], strict=True):
            width = None
            if blur:
                width = values.abs().mean(dim=1, keepdim=True) * blur + 1e-30
            gradient = step_back(gradient @ weight.T, values, width)
        return gradient


def _relu_back(gradient: Tensor, inputs: Tensor, width: Tensor | None) -> Tensor:
    if width is None:
        return torch.ops.aten.threshold_backward.default(gradient, inputs, 0)
    return gradient.mul_((inputs / width).sigmoid_())


def _tanh_back(gradient: Tensor, inputs: Tensor, width: Tensor | None) -> Tensor:
    outputs = (inputs if width is None else inputs / (1 + width)).tanh()
    # A saturated unit rounds to a slope of 0, which would hide the gradient.
    return gradient.mul_((1 - outputs * outputs).clamp_min_(1e-7))


def _logistic_back(gradient: Tensor, inputs: Tensor, width: Tensor | None) -> Tensor:
    return _tanh_back(gradient / 4, inputs / 2, width)


_ACTIVATIONS: dict[str, tuple[Callable[[Tensor], Tensor], Callable[..., Tensor]]] = {
    "relu": (torch.relu, _relu_back),
    "tanh": (torch.tanh, _tanh_back),
    "logistic": (torch.sigmoid, _logistic_back),
}
