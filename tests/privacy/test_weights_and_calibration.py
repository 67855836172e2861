"""Class weights, the temperature and OpenDP's noise, all within the accounted steps."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit
from sklearn.metrics import balanced_accuracy_score

from skpca_robust import DPMLPClassifier, privacy_report
from skpca_robust.mechanisms._samplers import Sampler
from skpca_robust.mechanisms._sums import NoisySums
from skpca_robust.training._clipping import clipped_gradient_sum
from tests.privacy.test_private_classifier import autograd_sum, problem

pytest.importorskip("dp_accounting")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(12_000, 6))
CHANCES = expit(X @ [1, -1, 0.5, 0, 0, 0] - 2)
Y = (RNG.random(len(X)) < CHANCES) * 1


def linear(**params):
    return DPMLPClassifier((), **{"classes": [0, 1], "random_state": 0} | params)


def test_weights_apply_to_the_clipped_gradients():
    network, features, labels = problem((5, 16, 3))
    weights = torch.tensor([1, 0.2, 0.5])
    expected = sum(
        weight * autograd_sum(network, features[labels == k], labels[labels == k], 2)
        for k, weight in enumerate(weights)
    )
    ours = clipped_gradient_sum(network, features[None], labels, 2, weights[labels])
    assert_allclose(ours, expected, atol=1e-4)


@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 3, 1: 1e6}], ids=str)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_each_step_keeps_its_sensitivity_and_the_steps_add_up(
    monkeypatch, class_weight
):
    """Replay one fit's noised answers on neighbours, and compare the exact sums."""
    rows, y = X[:600].copy(), Y[:600].copy()
    mlp = linear(class_weight=class_weight, sampling_rate=1, n_steps=50, epsilon=8)
    mlp.set_params(max_grad_norm=0.3)
    batch, release, steps = NoisySums.batch, NoisySums.release, []

    def new_step(self, people):
        steps.append([])
        return batch(self, people)

    def record(self, total):
        assert self.run.noise_multiplier == noise
        steps[-1].append((total.copy(), release(self, total)))
        return steps[-1][-1][1].copy()

    noise = mlp.fit(rows, y).noise_multiplier_
    monkeypatch.setattr(NoisySums, "batch", new_step)
    monkeypatch.setattr(NoisySums, "release", record)
    released, first = mlp.fit(rows, y).coefs_[0], list(steps)
    assert len(first) == 50

    def replay(self, total):
        before, answer = first[len(steps) - 1][len(steps[-1])]
        steps[-1].append(np.square(total - before).sum())
        return answer.copy()

    monkeypatch.setattr(NoisySums, "release", replay)
    for rows[0], y[0] in [(-50 * X[0], Y[0]), (X[0], 1 - Y[0]), (1e3, 0), (-1e30, 1)]:
        steps.clear()
        assert (mlp.fit(rows, y).coefs_[0] == released).all()
        assert 0 < max(map(sum, steps)) ** 0.5 <= 2 * (1 + 1e-4)


def test_balanced_weights_find_the_rare_class():
    best = balanced_accuracy_score(Y, Y.mean() < CHANCES)
    plain, *weighted = (
        balanced_accuracy_score(Y, linear(**params).fit(X[:4000], Y[:4000]).predict(X))
        for params in (
            {},
            {"class_weight": "balanced"},
            {"class_weight": {1: 4.5}},
            {"class_weight": "balanced", "classes": [0, 1, 2]},
        )
    )
    assert plain < best - 0.07
    assert min(weighted) > best - 0.015


def test_a_class_too_rare_to_count_gets_a_warning():
    with pytest.warns(UserWarning, match="stands clear of the noise"):
        linear(class_weight="balanced").fit(X[:500], np.arange(500) < 3)


@pytest.mark.parametrize("hidden", [(), (64,)], ids=str)
def test_probabilities_are_near_the_true_ones(hidden):
    mlp = linear(max_grad_norm=1).set_params(hidden_layer_sizes=hidden).fit(X, Y)
    ours = mlp.predict_proba(X)[:, 1]
    assert np.mean(abs(ours - CHANCES)) < 0.05
    assert np.mean(ours < 0.01) < np.mean(CHANCES < 0.01) + 0.05


def test_opendp_draws_all_the_noise_and_takes_no_seed(monkeypatch):
    pytest.importorskip("opendp")
    add, noise = Sampler.add, []

    def spy(self, values, scale, *rest):
        assert self.name == "opendp"
        noise.extend(((answer := add(self, values, scale, *rest)) - values) / scale)
        return answer

    monkeypatch.setattr(Sampler, "add", spy)
    mlp = linear(sampler="opendp", class_weight="balanced", n_steps=50)
    first = mlp.fit(X, Y).coefs_[0]
    assert (mlp.fit(X, Y).coefs_[0] != first).all()
    assert privacy_report(mlp).epsilon == pytest.approx(1, rel=1e-3)
    assert stats.kstest(noise, "norm").pvalue > 1e-6
    assert stats.kstest(Sampler.of("opendp", 0).uniform(9999), "uniform").pvalue > 1e-6


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"class_weight": "auto"}, "a dict, 'balanced' or None"),
        ({"class_weight": {0: -1}}, "not negative"),
        ({"class_weight": {"a": 2}}, "not in class_weight"),
        ({"class_weight": "balanced", "n_steps": 1}, "Raise n_steps"),
        ({"sampler": "diffprivlib"}, "'numpy' or 'opendp'"),
    ],
)
def test_bad_settings_are_refused(params, message):
    with pytest.raises(ValueError, match=message):
        linear(**params).fit(X, Y)
