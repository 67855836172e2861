"""The steps of the optimizer, without what slows them on a small network."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from ..data._tensors import flush_underflow
from ._mlp import MLP
from ._muon import muon_step

_FLUSH_EVERY = 128
_STATE = ("exp_avg", "exp_avg_sq", "step")
_RISING_SHARE = 0.05


def linear_schedule(done: float) -> float:
    """Return the share of the peak rate, when this share of a fit is `done`."""
    return min(done / _RISING_SHARE, (1 - done) / (1 - _RISING_SHARE))


def check_decay(learning_rate: float, weight_decay: float) -> None:
    """Refuse a decay that would take a weight past 0."""
    if learning_rate * weight_decay >= 1:
        raise ValueError(
            "learning_rate * weight_decay is the share of each weight that a step "
            "removes, so it must be under 1. Lower weight_decay."
        )


@dataclass(frozen=True)
class UpdateRule:
    """The classifier's settings of these names."""

    solver: str
    schedule: str
    weight_decay: float


class Updates:
    """The steps of one epoch, on a fused Adam, which also holds Muon's state.

    Unless the optimizer `is_watched`, an MLP's steps after the first call torch's
    functional Adam: `Optimizer.step` makes a small network's fit up to a fifth slower.
    """

    def __init__(
        self,
        optimizer: torch.optim.Adam,
        network: nn.Module,
        rule: UpdateRule,
        is_watched: bool,
    ) -> None:
        self.optimizer, self.rule, self.count = optimizer, rule, 0
        self.is_plain = isinstance(network, MLP) and not is_watched
        self.hidden: list[Tensor] = []
        if rule.solver == "muon" and isinstance(network, MLP):
            self.hidden = [w for w, _ in network.layers[network.n_linear - 1 : -1]]
        (self.group,), by_muon = optimizer.param_groups, set(self.hidden)
        self.parameters = [p for p in self.group["params"] if p not in by_muon]
        for parameter, state in list(optimizer.state.items()):
            # A warm start may have changed the solver.
            if ("step" in state) == (parameter in by_muon):
                del optimizer.state[parameter]

    def step(self, done: float) -> None:
        """Move the parameters along their gradients, when this share of a fit is `done`."""
        peak = self.group["lr"]
        if self.rule.schedule == "linear":
            self.group["lr"] = peak * linear_schedule(done)
        if self.rule.weight_decay:
            self._decay()
        for weight in self.hidden:
            if weight.grad is not None:
                muon_step(weight, self.optimizer.state[weight], self.group["lr"])
        if self.is_plain and self.count:
            self._plain_step()
        else:
            self.optimizer.step()
        self.group["lr"] = peak
        if self.count % _FLUSH_EVERY == 0:
            # A dead unit's momentum decays to a subnormal number, and stays there. Under
            # a penalty, so do its weights.
            for parameter, state in self.optimizer.state.items():
                parameter.data.copy_(flush_underflow(parameter.data))
                state["exp_avg"].copy_(flush_underflow(state["exp_avg"]))
        for parameter in self.parameters:
            parameter.grad = None
        self.count += 1

    @torch.no_grad()
    def _decay(self) -> None:
        for weight in self.group["params"]:
            if weight.ndim > 1 and weight.grad is not None:
                weight.mul_(1 - self.group["lr"] * self.rule.weight_decay)

    @cached_property
    def _operands(self) -> list[list[Tensor]]:
        """The parameters, out of autograd's sight, and each part of their state."""
        states = [self.optimizer.state[parameter] for parameter in self.parameters]
        parts = [[state[name] for state in states] for name in _STATE]
        return [[parameter.detach() for parameter in self.parameters], *parts]

    def _plain_step(self) -> None:
        group = self.group
        values, means, squares, steps = self._operands
        beta1, beta2 = group["betas"]
        adam(
            values,
            [parameter.grad for parameter in self.parameters],
            means,
            squares,
            [],
            steps,
            fused=True,
            beta1=beta1,
            beta2=beta2,
            **{
                k: group[k]
                for k in ("lr", "eps", "weight_decay", "amsgrad", "maximize")
            },
        )
