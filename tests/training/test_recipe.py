"""The settings that train for a proof, each against plain torch."""

from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
import sklearn.pipeline
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.preprocessing import StandardScaler
from skorch.callbacks import Callback, LRScheduler
from torch import nn

import skpca_robust as sr
from skpca_robust.training._adversary import Adversary
from tests.training.test_training_options import FULL_BATCH, Recorder, X, Y, small

UNITS = np.array([1e-3, 1, 1e4])


class FirstGradient(Callback):
    seen: ClassVar = {}

    def on_grad_computed(self, net, named_parameters, **_):
        self.seen.update(
            {n: (p.data.clone(), p.grad.clone()) for n, p in named_parameters}
        )


def first_step(model, rows=X, y=Y):
    """Return the first weights and their gradients, layer by layer."""
    FirstGradient.seen.clear()
    model = clone(model)
    model[-1].set_params(max_epochs=1, callbacks=[FirstGradient()])
    model.fit(rows, y)
    weights, gradients = zip(*FirstGradient.seen.values(), strict=True)
    weights = [weight.cpu().double().requires_grad_() for weight in weights]
    return model, weights, [gradient.cpu() for gradient in gradients]


@pytest.mark.parametrize("bottleneck", [None, 2])
@pytest.mark.parametrize("n_classes", [3, 120])
@pytest.mark.parametrize(("norm", "dual"), [("l1", np.inf), ("l2", 2), ("linf", 1)])
@pytest.mark.filterwarnings("ignore:The number of unique classes")
def test_the_gradient_of_the_penalty(monkeypatch, norm, dual, n_classes, bottleneck):
    monkeypatch.setattr(Adversary, "attack", lambda _, net, rows, z, *rest: [z + 0.01])
    y = Y if n_classes == 3 else np.arange(len(X)) % n_classes
    threat = sr.Threat(norm, 0.03, bounds=None, feature_scale=UNITS)
    mlp = small(
        threat=threat, alpha=0, proof_penalty=7, bottleneck=bottleneck, **FULL_BATCH
    )
    model = sr.make_pipeline(StandardScaler(), sr.PCAProjector(2), mlp)
    model, weights, gradients = first_step(model, X * UNITS, y)

    def units(rows):
        scaled = (rows - torch.tensor(model[0].mean_)) / torch.tensor(model[0].scale_)
        t = scaled @ torch.tensor(model[1].components_.T) + 0.01
        for weight, bias in zip(weights[:-2:2], weights[1:-2:2], strict=True):
            t = t @ weight + bias
        return t

    t = units(torch.tensor(X * UNITS))
    slopes = units(torch.tensor(np.diag(UNITS))) - units(torch.zeros(1, 3))
    reach = 0.7 * 0.3 * torch.linalg.vector_norm(slopes, dual, dim=0)
    losses = []
    for row, label in zip(t, y, strict=True):
        leads = (weights[-2] - weights[-2][:, [label]]).relu()
        charge = ((row**2 + reach**2).sqrt() - row.abs()) / 2 @ leads
        losses.append(
            -(row.relu() @ weights[-2] + weights[-1] + charge).log_softmax(0)[label]
        )
    expected = torch.autograd.grad(torch.stack(losses).mean(), weights)
    for ours, theirs in zip(gradients, expected, strict=True):
        assert_allclose(ours, theirs, atol=2e-5)


@pytest.mark.parametrize("solver", ["adam", "muon"])
def test_decay_schedule_and_solver_follow_torch(solver):
    n_steps, rate, decay = 40, 0.03, 0.5
    mlp = small(
        solver=solver, learning_rate=rate, weight_decay=decay, schedule="linear"
    )
    mlp.set_params(max_epochs=n_steps, **FULL_BATCH)
    _, weights, _ = first_step(sr.make_pipeline(mlp))
    first, bias, last, shift = weights = [nn.Parameter(w.float()) for w in weights]
    matrices = [last] if solver == "muon" else [first, last]
    groups = [{"params": matrices}, {"params": [bias, shift], "weight_decay": 0}]
    optimizers = [torch.optim.AdamW(groups, weight_decay=decay)]
    if solver == "muon":
        options = {"weight_decay": decay, "adjust_lr_fn": "match_rms_adamw"}
        optimizers.append(torch.optim.Muon([first], **options))
    for done in (np.arange(n_steps) + 0.5) / n_steps:
        logits = (torch.tensor(X).float() @ first + bias).relu() @ last + shift
        nn.functional.cross_entropy(logits, torch.tensor(Y)).backward()
        for optimizer in optimizers:
            for group in optimizer.param_groups:
                group["lr"] = rate * float(np.interp(done, [0, 0.05, 1], [0, 1, 0]))
            optimizer.step()
            optimizer.zero_grad()
    # torch's Muon works in bfloat16.
    tolerance = 0.02 if solver == "muon" else 1e-4
    for ours, theirs in zip(mlp.fit(X, Y).coefs_, (first, last), strict=True):
        assert_allclose(ours, theirs.detach(), atol=tolerance)


def test_augment_gets_raw_rows_before_the_attack():
    frame, kinds = pd.DataFrame(X * UNITS, columns=[*"abc"]), set()

    def mirror(rows, rng):
        kinds.add((type(rows), type(rng)))
        rows["c"] = 1e4 - rows["c"]
        return rows

    threat = sr.Threat("linf", 0.05, bounds=None, feature_scale=UNITS, mutable=["a"])
    mlp = small(
        module=Recorder(), threat=threat, augment=mirror, max_epochs=1, **FULL_BATCH
    )
    model = sr.make_pipeline(StandardScaler(), mlp).fit(frame, Y)
    assert kinds == {(pd.DataFrame, np.random.Generator)}
    assert_array_equal(frame, X * UNITS)
    seen = model[0].inverse_transform(np.asarray(mlp.module_.seen[-1], float)) / UNITS
    moves = seen[seen[:, 1].argsort()] - (X * [1, 1, -1] + [0, 0, 1])[X[:, 1].argsort()]
    assert_allclose(moves[:, 1:], 0, atol=1e-6)
    assert_allclose(abs(moves[:, 0]).max(), 0.05, rtol=1e-4)


@pytest.mark.filterwarnings("error")
def test_augment_gets_a_frame_of_its_own_and_keeps_its_order():
    def add(rows, rng):
        rows["a"] += pd.Series(rng.normal(size=len(rows)))
        return rows

    frame = pd.DataFrame(X, columns=[*"abc"])
    assert np.isfinite(small(augment=add).fit(frame, Y).coefs_[0]).all()
    with pytest.raises(ValueError, match="in the same order"):
        small(augment=lambda rows, rng: rows[::-1]).fit(frame, Y)


def jitter(rows, rng):
    return rows + rng.uniform(-0.1, 0.1, rows.shape)


@pytest.mark.parametrize("solver", ["adam", "muon"])
def test_two_short_fits_equal_a_long_one(solver):
    mlp = small(solver=solver, augment=jitter, weight_decay=0.1, adversarial=True)
    mlp.set_params(proof_penalty=0.1, validation_size=None)
    short = clone(mlp).set_params(max_epochs=2, warm_start=True).fit(X, Y).fit(X, Y)
    assert_allclose(short.coefs_[0], mlp.fit(X, Y).coefs_[0], atol=1e-6)
    assert not np.allclose(
        mlp.coefs_[0], mlp.set_params(augment=None).fit(X, Y).coefs_[0]
    )
    short.set_params(solver={"adam": "muon", "muon": "adam"}[solver]).fit(X, Y)
    assert len(short.history_) == 6


def test_the_penalty_leaves_fewer_units_that_can_change_sign():
    rows, y = load_digits(return_X_y=True)
    scorer, stable = sr.RobustnessScorer("linf", 0.1, certify=1), []
    for penalty in (0, 1):
        mlp = small(hidden_layer_sizes=(64,), adversarial=True, attack="fast")
        mlp.set_params(proof_penalty=penalty, validation_size=None).fit(rows / 16, y)
        units = rows / 16 @ mlp.coefs_[0] + mlp.intercepts_[0]
        stable.append((abs(units) > 0.1 * abs(mlp.coefs_[0]).sum(axis=0)).mean())
        assert scorer(mlp, rows[:50] / 16, y[:50]) > 0.5
    assert stable[1] > stable[0] + 0.05


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"proof_penalty": 0.1, "hidden_layer_sizes": (4, 4)}, "several hidden layers"),
        ({"proof_penalty": 0.1, "loss": "trades"}, "trades"),
        ({"proof_penalty": 0.1, "module": Recorder}, "a module"),
        ({"proof_penalty": -1}, "proof_penalty"),
        ({"solver": "muon", "module": Recorder}, "solver='adam'"),
        ({"schedule": "cosine"}, "constant"),
        ({"schedule": "linear", "callbacks": [LRScheduler()]}, "Drop one"),
        ({"weight_decay": 100}, "Lower weight_decay"),
        ({"augment": "shift"}, "must be a function"),
        ({"augment": lambda rows, rng: rows[1:]}, "of shape"),
        ({"augment": lambda rows, rng: rows * np.nan}, "augment gave rows"),
        ({"augment": lambda rows, rng: None}, "NoneType"),
        ({"augment": lambda rows, rng: rows + 1}, "clip them"),
    ],
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        small(adversarial=True, **settings).fit(X, Y)


def test_a_stock_pipeline_augments_the_raw_rows_too():
    ours, stock = (
        make(StandardScaler(), small(augment=jitter)).fit(X, Y).predict_proba(X)
        for make in (sr.make_pipeline, sklearn.pipeline.make_pipeline)
    )
    assert_array_equal(ours, stock)


@pytest.mark.parametrize("solver", ["adam", "muon"])
def test_a_plain_fit_can_go_on_with_autograd(solver):
    rows = np.random.default_rng(0).random((60, 4))
    labels = rows[:, 0] > 0.5
    model = sr.RobustMLPClassifier(
        (8,), solver=solver, batch_size=10, max_epochs=2, warm_start=True
    ).set_params(adversarial=False, validation_size=None, random_state=0)
    before = model.fit(rows, labels).coefs_[0].copy()
    assert not torch.is_inference_mode_enabled()
    model.set_params(adversarial=True, proof_penalty=0.5).fit(rows, labels)
    assert len(model.history_) == 4
    assert not np.array_equal(model.coefs_[0], before)
