"""The part of a model that follows its leading affine map, with its gradient."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear
from torch.overrides import TorchFunctionMode

from ._sparse import SparseMatrix, affine

# A head's input, perhaps followed by later values, up to the logits.
Activations = list[Tensor]
# Maps the logits to the gradient of an objective on them.
Objective = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class ModuleHead:
    """Any torch module that returns logits. It gets copies, and may work in place."""

    module: torch.nn.Module

    def to(self, dtype: torch.dtype) -> "ModuleHead":
        """Keep the module's own precision."""
        return self

    def forward(self, features: Tensor) -> Activations:
        """Return the features and the logits."""
        return [features, self.module(features.clone()).to(features.dtype)]

    def gradient(
        self, values: Activations, objective: Objective, blur: float = 0
    ) -> Tensor:
        """Differentiate with autograd, and leave no gradient on the weights."""
        leaf = values[0].detach().requires_grad_()
        with torch.enable_grad(), _Blurred(blur) if blur else nullcontext():
            logits = self.module(leaf.clone()).to(leaf.dtype)
            logits = logits + 0 * leaf[:, :1]  # The module may detach its input.
        (gradient,) = torch.autograd.grad(logits, leaf, objective(logits.detach()))
        # After a sum, autograd returns a broadcast view, which callers cannot write to.
        return gradient.contiguous()

    def share_on(self, values: Activations) -> Tensor:
        """Return zeros, since its units are out of sight."""
        return values[0].new_zeros(len(values[0]))


@dataclass(frozen=True)
class DenseHead:
    """Dense layers, with an activation before all but the first `n_linear`.

    Attacks, proofs and both kinds of training share its two passes. They are by hand,
    since autograd would double the time of a small batch. `passes` marks, for each
    layer, the units before it that skip the activation. A weight may be a `SparseMatrix`.
    """

    layers: Sequence[tuple[Any, Tensor]]
    activation: str = "relu"
    n_linear: int = 0
    passes: Sequence[Tensor | None] = ()

    def to(self, dtype: torch.dtype) -> "DenseHead":
        """Return it in another precision."""
        layers = [(weight.to(dtype), bias.to(dtype)) for weight, bias in self.layers]
        return replace(self, layers=layers)

    def forward(self, features: Tensor, in_place: bool = False) -> Activations:
        """Return the layers' inputs (`in_place`: after their ReLU), and the logits."""
        activate = torch.relu_ if in_place else _ACTIVATIONS[self.activation][0]
        values = [features]
        for depth, (weight, bias) in enumerate(self.layers):
            inputs = values[-1]
            if self.passes and (mask := self.passes[depth]) is not None:
                inputs = inputs.where(mask, activate(inputs.clone()))
            elif depth >= self.n_linear:
                inputs = activate(inputs)
            values.append(affine(inputs, weight, bias))
        return values

    def backward(
        self, values: Activations, gradient: Tensor, blur: float = 0
    ) -> Iterator[Tensor]:
        """Yield the gradient on each of `values`, from the logits back, as it is wanted.

        With `blur`, it also counts units that are nearly switched on.
        """
        _, step_back = _ACTIVATIONS[self.activation]
        yield gradient
        for depth in reversed(range(len(self.layers))):
            weight, inputs = self.layers[depth][0], values[depth]
            if isinstance(weight, SparseMatrix):
                gradient = gradient @ weight.T
            else:
                gradient = linear(gradient, weight)
            if self.passes and (mask := self.passes[depth]) is not None:
                gated = step_back(gradient.clone(), inputs, _width(inputs, blur))
                gradient = gradient.where(mask, gated)
            elif depth >= self.n_linear:
                gradient = step_back(gradient, inputs, _width(inputs, blur))
            yield gradient

    def gradient(
        self, values: Activations, objective: Objective, blur: float = 0
    ) -> Tensor:
        """Return the gradient at ``values[0]``, which may be all that is given."""
        values = self.forward(values[0]) if len(values) == 1 else values
        return [*self.backward(values, objective(values[-1]), blur)][-1]

    def share_on(self, values: Activations) -> Tensor:
        """Return the least share of a layer's ReLUs that are on; 0 for other units."""
        share = values[0].new_full((len(values[0]),), self.activation == "relu")
        for inputs in values[self.n_linear : -1]:
            share = share.minimum((inputs > 0).sum(dim=1) / inputs.shape[1])
        return share


Head = DenseHead | ModuleHead


class _Blurred(TorchFunctionMode):
    """Give a module's activations the blurred slopes of a `DenseHead`; values stay."""

    def __init__(self, blur: float) -> None:
        super().__init__()
        self.blur = blur

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        kind = name.removesuffix("_").replace("sigmoid", "logistic")
        if kind not in _ACTIVATIONS or not args or args[0].ndim < 2:
            return func(*args, **kwargs)
        activate, step_back = _ACTIVATIONS[kind]
        fixed = args[0].detach()
        slope = step_back(torch.ones_like(fixed), fixed, _width(fixed, self.blur))
        outputs = activate(fixed) + slope * (args[0] - fixed)
        in_place = name.endswith("_") or kwargs.get("inplace")
        return args[0].copy_(outputs) if in_place else outputs


def _width(inputs: Tensor, blur: float) -> Tensor | None:
    """Return how far each row's activations are smeared."""
    if not blur:
        return None
    return inputs.abs().mean([*range(1, inputs.ndim)], keepdim=True) * blur + 1e-30


_mask_gradient = torch.ops.aten.threshold_backward.default


def _relu_back(gradient: Tensor, inputs: Tensor, width: Tensor | None) -> Tensor:
    if width is None:
        return _mask_gradient(gradient, inputs, 0)
    # Without the clamp, subnormal slopes would slow the next product many times.
    return gradient.mul_((inputs / width).clamp_min_(-20).sigmoid_())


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
