"""Adam's steps, without what slows them on a small network."""

import torch
from torch.optim.adam import adam

from .._geometry._device import flush_underflow

_FLUSH_EVERY = 128
_STATE = ("exp_avg", "exp_avg_sq", "step")


class AdamSteps:
    """The steps of one epoch, on a fused Adam.

    `is_plain` says that every parameter gets a gradient, and that nothing watches the
    optimizer. Steps after the first then skip its Python, which outlasts their sums.
    """

    def __init__(self, optimizer: torch.optim.Adam, is_plain: bool) -> None:
        self.optimizer, self.is_plain = optimizer, is_plain
        self.parameters = [
            p for group in optimizer.param_groups for p in group["params"]
        ]
        self.count = 0

    def step(self) -> None:
        """Move the parameters along their gradients, and drop those."""
        if self.is_plain and self.count:
            self._plain_step()
        else:
            self.optimizer.step()
        if self.count % _FLUSH_EVERY == 0:
            # A dead unit's momentum decays to a subnormal number, and stays there.
            for state in self.optimizer.state.values():
                state["exp_avg"] = flush_underflow(state["exp_avg"])
        for parameter in self.parameters:
            parameter.grad = None
        self.count += 1

    @torch.no_grad()
    def _plain_step(self) -> None:
        (group,) = self.optimizer.param_groups
        states = [self.optimizer.state[parameter] for parameter in self.parameters]
        means, squares, steps = ([state[name] for state in states] for name in _STATE)
        beta1, beta2 = group["betas"]
        adam(
            self.parameters,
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
