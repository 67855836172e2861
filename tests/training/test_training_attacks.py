"""What the network is trained on, and what that costs in reads from the device."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from skorch.callbacks import Callback
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from skpca_robust import PCAProjector, RobustMLPClassifier, make_pipeline
from skpca_robust.data._tensors import flush_underflow
from tests.oracles import assert_within, best_gain

BUDGETS = [("l1", 1.5), ("l2", 0.5), ("linf", 0.1)]
UNION = tuple(zip(*BUDGETS, strict=True))
RNG = np.random.default_rng(0)
X = RNG.uniform(-0.2, 1.2, (16, 12)).clip(0, 1).astype(np.float32)
Y = np.arange(16) % 2
W = RNG.normal(size=(2, 12)).astype(np.float32)


class Linear(nn.Module):
    def __init__(self, gain):
        super().__init__()
        self.weight = nn.Parameter(torch.tensor(gain * W))

    def forward(self, rows):
        if self.training:
            self.moved = rows.numpy(force=True)
        return rows @ self.weight.T


class KeepBatch(Callback):
    def on_batch_begin(self, net, batch, **kwargs):
        net.history.record("batch", [part.cpu().numpy() for part in batch])


def trained_on(norm, eps, gain=1, **params):
    """Return the one batch, its attack, and the gradient of each row's margin."""
    mlp = RobustMLPClassifier(module=Linear(gain), adversarial=True, norm=norm, eps=eps)
    mlp.set_params(max_epochs=1, callbacks=[KeepBatch()], random_state=0, **params)
    rows, labels = mlp.fit(X, Y).history_[0]["batch"]
    return rows, mlp.module_.moved, W[1 - labels] - W[labels]


def best_gains(rows, gradients, norm, eps):
    pairs = zip(gradients.astype(float), rows.astype(float), strict=True)
    return np.array([best_gain(g, -x, 1 - x, norm, eps) for g, x in pairs])


@pytest.mark.parametrize("gain", [1, 1000])
@pytest.mark.parametrize(("attack", "share"), [("fast", 0.99), ("pgd", 0.9)])
@pytest.mark.parametrize(("norm", "eps"), BUDGETS)
def test_a_linear_model_meets_its_worst_case(norm, eps, attack, share, gain):
    rows, moved, gradients = trained_on(norm, eps, gain, attack=attack)
    assert_within(moved, rows, norm, eps, slack=1e-5)
    found = ((moved - rows) * gradients).sum()
    assert found >= share * best_gains(rows, gradients, norm, eps).sum()


def test_each_row_meets_the_worst_of_several_norms():
    norms, radii = ("l1", "linf"), (0.45, 0.1)
    rows, moved, gradients = trained_on(norms, radii, 0.1, attack="fast")
    best = np.array(
        [best_gains(rows, gradients, *b) for b in zip(norms, radii, strict=True)]
    )
    assert set(best.argmax(axis=0)) == {0, 1}
    assert_allclose(((moved - rows) * gradients).sum(axis=1), best.max(axis=0), 1e-4)


def test_the_settings_of_pgd_leave_the_fast_attack_alone():
    settings = {"attack_steps": 1, "attack_step_size": 1e-3}
    for attack in ("fast", "pgd"):
        usual, changed = (
            trained_on("linf", 0.1, attack=attack, **params)[1]
            for params in ({}, settings)
        )
        assert np.array_equal(usual, changed) == (attack == "fast")


class HostReads(TorchDispatchMode):
    """Count the operations whose result, or its shape, the host must wait for."""

    count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        waits = torch.Tag.data_dependent_output in func.tags
        if func is torch.ops.aten.index.Tensor:
            waits = any(i is not None and i.dtype == torch.bool for i in args[1])
        elif torch.Tag.dynamic_output_shape in func.tags:
            waits = True
        self.count += waits
        return func(*args, **(kwargs or {}))


def host_reads(job):
    with HostReads() as reads, pytest.MonkeyPatch.context() as patch:
        # On a CPU, these two reach no dispatcher.
        for name in ("tolist", "numpy"):

            def counted(*args, read=getattr(torch.Tensor, name), **kwargs):  # noqa: B008
                reads.count += 1
                return read(*args, **kwargs)

            patch.setattr(torch.Tensor, name, counted)
        job()
    return reads.count


def test_the_counter_sees_each_kind_of_read():
    def read_six_ways():
        x = torch.ones(2)
        return x.nonzero(), x.tolist(), x.numpy(), x[0].item(), x[x > 0], bool(x[0])

    assert host_reads(read_six_ways) == 6


@pytest.mark.parametrize(
    "params", [{}, {"attack": "fast", "loss": "trades", "alpha": 1}]
)
def test_no_batch_reads_back_from_the_device(params):
    mlp = RobustMLPClassifier((4,), adversarial=True, norm=UNION[0], eps=UNION[1])
    mlp.set_params(max_epochs=1, attack_steps=2, validation_size=4, **params)

    def reads(batch_size):
        pipe = make_pipeline(PCAProjector(3), mlp.set_params(batch_size=batch_size))
        return host_reads(
            lambda: pipe.fit(X, Y, robustmlpclassifier__sample_weight=1 + Y)
        )

    assert reads(4) == reads(12)


def test_only_underflowing_entries_are_flushed():
    values = torch.tensor([1e-40, -1e-30, 1e-18, -1.0, 1e30])
    assert torch.equal(flush_underflow(values), values * torch.tensor([0, 0, 1, 1, 1]))
