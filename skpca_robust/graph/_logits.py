"""Get logits out of a user's module, whatever it ends in."""

import copy
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_SQUASHES = {"softmax", "log_softmax", "sigmoid"}


class _LastSquash(TorchFunctionMode):
    """Remember what went into the last softmax or sigmoid, and what came out."""

    last: tuple[Tensor, Tensor] | None = None

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if args and getattr(func, "__name__", None) in _SQUASHES:
            self.last = (args[0], result)
        return result


class Logits(nn.Module):
    """Wrap a module so that it returns one float32 logit for each class.

    A final softmax or sigmoid is bypassed rather than inverted: once it saturates,
    its output has no gradient left to follow.
    """

    def __init__(self, module: nn.Module, threshold: float = 0.5) -> None:
        super().__init__()
        self.module = module
        self.cutoff = math.log(threshold / (1 - threshold))
        self.is_probability, self.shift = False, 0.0

    def notice_probability(self, features: Tensor) -> bool:
        """Take a single output for a probability, if it stays within 0 and 1 here."""
        output, is_bypassed = self._run(features)
        is_within = bool(((output >= 0) & (output <= 1)).all())
        self.is_probability = output.shape[1] == 1 and is_within and not is_bypassed
        return self.is_probability

    def has_one_output(self, features: Tensor) -> bool:
        """Whether the module gives one number for a row."""
        return self._run(features)[0].shape[1] == 1

    def ends_in_squash(self, features: Tensor) -> bool:
        """Whether there is a final softmax or sigmoid to bypass."""
        return self._run(features)[1]

    def forward(self, features: Tensor) -> Tensor:
        """Return logits of shape (n_rows, n_classes)."""
        output, is_bypassed = self._run(features)
        if self.is_probability:
            output = output.logit(torch.finfo(output.dtype).eps)
        elif not is_bypassed and _are_probabilities(output):
            output = output.clamp_min(torch.finfo(output.dtype).tiny).log()
        if output.shape[1] == 1:
            output = torch.cat([torch.full_like(output, self.cutoff), output], dim=1)
        if self.shift:
            output = output - output.new_tensor([0, self.shift])
        return output.float()

    def _run(self, features: Tensor) -> tuple[Tensor, bool]:
        dtype = next((p.dtype for p in self.module.parameters()), features.dtype)
        with _LastSquash() as squash:
            output = self.module(features.to(dtype))
        output = output[0] if isinstance(output, tuple) else output
        output = output.reshape(len(features), -1)
        if squash.last and torch.equal(squash.last[1].flatten(), output.flatten()):
            return squash.last[0].reshape(output.shape), True
        return output, False


def private_copy(module: nn.Module) -> nn.Module:
    """Copy a module, also one whose weights are computed, as by pruning."""
    state = (value for part in module.modules() for value in vars(part).values())
    computed = [v for v in state if isinstance(v, Tensor) and not v.is_leaf]
    return copy.deepcopy(module, {id(v): v.detach().clone() for v in computed})


def _are_probabilities(output: Tensor) -> bool:
    sums_to_one = (output.sum(dim=1) - 1).abs().max() < 1e-5
    return output.shape[1] > 1 and bool(sums_to_one and output.min() >= 0)
