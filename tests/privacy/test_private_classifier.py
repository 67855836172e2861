import copy
import pickle
import sys
import warnings

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.datasets import make_blobs
from torch import nn

from skpca_robust import DPPCA, DPMLPClassifier, privacy_report
from skpca_robust.data._people import People
from skpca_robust.mechanisms._composition import calibrate, composed_epsilon
from skpca_robust.mechanisms._events import Training
from skpca_robust.mechanisms._noise import analytic_sigma
from skpca_robust.mechanisms._samplers import Sampler
from skpca_robust.mechanisms._sums import NoisySums
from skpca_robust.training import _private_training
from skpca_robust.training._clipping import clipped_gradient_sum
from skpca_robust.training._large_rows import LargeRows
from skpca_robust.training._mlp import MLP
from skpca_robust.training._private_training import NoisyGradient
from tests.privacy.second_accountant import replace_one_delta

pytest.importorskip("dp_accounting")

X, Y = make_blobs(900, centers=[[-2, 0], [2, 0], [0, 3]], random_state=0)


def quick(**params):
    defaults = {"classes": [0, 1, 2], "n_steps": 20, "sampling_rate": 0.2}
    return DPMLPClassifier((8,), **defaults | params)


def sums_of(*run):
    return NoisySums(Training(*run), Sampler.of("numpy", 0))


def problem(sizes, n_rows=40):
    generator = torch.Generator().manual_seed(0)
    lengths = torch.logspace(-2, 2, n_rows)[:, None]
    features = lengths * torch.randn(n_rows, sizes[0], generator=generator)
    labels = torch.randint(sizes[-1], (n_rows,), generator=generator)
    return MLP.random(sizes, 1, generator), features, labels


def autograd_sum(network, features, labels, max_norm):
    """Features of three axes are copies, of which the first weighs as much as the rest."""
    copies, total = features.view(-1, *features.shape[-2:]), 0
    others = len(copies) - 1
    shares = torch.tensor([1] + [1 / max(others, 1)] * others) / (2 if others else 1)
    for row, label in zip(copies.transpose(0, 1), labels, strict=True):
        with torch.enable_grad():
            losses = nn.functional.cross_entropy(
                network(row), label.repeat(len(row)), reduction="none"
            )
            parts = [*torch.autograd.grad(shares @ losses, list(network.parameters()))]
        if len(parts) > 2:
            parts[-2:] = [part / 2 for part in parts[-2:]]
        gradient = torch.cat([part.flatten() for part in parts])
        total = total + gradient * min(1, max_norm / gradient.norm())
    return total


@pytest.mark.parametrize("sizes", [(5, 2), (5, 16, 3), (5, 16, 7, 4)])
@pytest.mark.parametrize("max_norm", [0.01, 2, 1e6])
@pytest.mark.parametrize("n_copies", [1, 3])
def test_clipped_sums_equal_autograd(sizes, max_norm, n_copies):
    network, features, labels = problem(sizes)
    copies = torch.stack([features.roll(k, 1) for k in range(n_copies)])
    expected = autograd_sum(network, copies, labels, max_norm)
    ours = clipped_gradient_sum(network, copies, labels, max_norm)
    assert_allclose(ours, expected, atol=2e-4 * expected.abs().max().item())


@pytest.mark.filterwarnings("ignore")
def test_clipped_sums_equal_opacus():
    opacus = pytest.importorskip("opacus")
    network, features, labels = problem((5, 16, 3))
    theirs = nn.Sequential(nn.Linear(5, 16), nn.ReLU(), nn.Linear(16, 3))
    for layer, (weight, bias) in zip(theirs[::2], network.layers, strict=True):
        layer.load_state_dict({"weight": weight.T, "bias": bias})
    module = opacus.GradSampleModule(theirs, loss_reduction="sum")
    optimizer = opacus.optimizers.DPOptimizer(
        torch.optim.SGD(module.parameters(), lr=0),
        noise_multiplier=0,
        max_grad_norm=2,
        expected_batch_size=1,
        loss_reduction="sum",
    )
    nn.functional.cross_entropy(module(features), labels, reduction="sum").backward()
    for parameter in theirs[-1].parameters():
        parameter.grad_sample /= 2
    optimizer.step()
    expected = torch.cat([p.grad.t().flatten() for p in theirs.parameters()])
    assert_allclose(
        clipped_gradient_sum(network, features[None], labels, 2), expected, atol=1e-4
    )


@pytest.mark.parametrize("size", [0, 1e-30, 1e5, 1e11, 1e19, 1e38, np.inf, np.nan])
@pytest.mark.parametrize("changed", [[0], [0, 1, 2], [2]], ids=str)
def test_no_row_moves_the_sum_by_more_than_the_clipping_norm(size, changed):
    network, features, labels = problem((5, 16, 3))
    copies = torch.stack([features.roll(k, 1) for k in range(changed[-1] + 1)])
    others = clipped_gradient_sum(network, copies[:, 1:], labels[1:], 2)
    copies[changed, 0] = size
    for labels[0] in range(3):
        change = clipped_gradient_sum(network, copies, labels, 2) - others
        assert change.norm() <= 2 * (1 + 1e-5)


def test_copies_whose_long_gradients_cancel_are_still_clipped():
    network = MLP.random((64, 2), 1, torch.Generator().manual_seed(0))
    network.layers[0][0].data.zero_()
    generator, label = torch.Generator().manual_seed(0), torch.tensor([0])
    for _ in range(50):
        row, small = torch.randn(2, 1, 64, generator=generator)
        copies = torch.stack([1e5 * row, small - 1e5 * row])
        assert clipped_gradient_sum(network, copies, label, 0.1).norm() <= 0.1


@pytest.mark.filterwarnings("ignore:Many rows have values beyond")
def test_a_fit_draws_poisson_batches_and_gaussian_noise(monkeypatch):
    batches, released = [], []

    def nothing(network, copies, *rest):
        batches.append(copies[0, :, 0].int().tolist())
        return torch.zeros(sum(p.numel() for p in network.parameters()))

    def spy(self, step, call=NoisyGradient.__call__):
        gradient = call(self, step)
        released.append(gradient.numpy().copy())
        return gradient

    monkeypatch.setattr(_private_training, "clipped_gradient_sum", nothing)
    monkeypatch.setattr(NoisyGradient, "__call__", spy)
    mlp = quick(n_steps=300, random_state=0).fit(np.arange(900.0)[:, None], Y)
    assert len(released) == 285  # the rest calibrate the probabilities
    noise = np.array(released) / mlp.noise_multiplier_
    assert stats.kstest(noise.ravel(), stats.norm.cdf).pvalue > 0.01
    assert abs(np.mean(noise[1:] * noise[:-1])) < 0.03
    # Both are binomial: the size of a batch, and how often a row is drawn.
    sizes, draws = list(map(len, batches)), np.bincount(np.concatenate(batches))
    for counts, n in (sizes, 900), (draws, 285):
        assert np.mean(counts) == pytest.approx(0.2 * n, rel=0.02)
        assert np.var(counts) == pytest.approx(0.16 * n, rel=0.2)


@pytest.mark.parametrize("sizes", [(5, 3), (5, 300, 3)])
def test_a_batch_in_several_blocks_adds_each_row_once(monkeypatch, sizes):
    monkeypatch.setattr(_private_training, "_BLOCK", 3)
    monkeypatch.setattr(_private_training, "_WIDTH", 20)
    ours = NoisyGradient(*problem(sizes), People(40), sums_of(1, 1, 1e-12), 2)(1)
    assert_allclose(2 * ours, autograd_sum(*problem(sizes), 2), atol=1e-4)


def test_an_empty_batch_still_gets_noise():
    sums = sums_of(1e-12, 1, 3)
    gradient = NoisyGradient(*problem((5, 16, 3)), People(40), sums, 1)(1)
    assert gradient.std() == pytest.approx(3, rel=0.2)


@pytest.mark.parametrize("epsilon", [0.01, 1, 8])
def test_full_batches_cost_what_the_analytic_gaussian_does(epsilon):
    mlp = quick(epsilon=epsilon, sampling_rate=1, n_steps=9).fit(X, Y)
    # Replacing a row moves the sum by twice the clipping norm.
    assert 1 <= mlp.noise_multiplier_ / (2 * 3 * analytic_sigma(epsilon, 1e-6)) < 1.005


@pytest.mark.parametrize(
    ("epsilon", "rate", "n_steps"), [(0.5, 0.05, 300), (8, 0.05, 300), (2, 0.3, 10)]
)
def test_epsilon_agrees_with_a_second_accountant(epsilon, rate, n_steps):
    run = calibrate(epsilon, 1e-5, rate, n_steps)
    assert (
        replace_one_delta(epsilon, *run)
        <= 1e-5
        < replace_one_delta(0.99 * epsilon, *run)
    )


@pytest.mark.filterwarnings("error")
def test_the_defaults_learn_a_table_and_images(digits):
    assert DPMLPClassifier(classes=range(3), random_state=0).fit(X, Y).score(X, Y) > 0.9
    train, test, y_train, y_test = digits
    pca = DPPCA(16, epsilon=3, data_norm="auto", random_state=0).fit(train)
    mlp = DPMLPClassifier(epsilon=7, classes=range(10), random_state=0)
    assert (
        mlp.fit(pca.transform(train), y_train).score(pca.transform(test), y_test) > 0.85
    )


def test_classes_are_public_whatever_y_holds():
    mlp = quick(classes=["c", "a", "a longer name"]).fit(X, ["c"] * len(X))
    assert mlp.classes_.tolist() == ["a", "a longer name", "c"]
    assert mlp.predict_proba(X).shape == (len(X), 3)
    seeded = quick(classes=None, random_state=0)
    assert seeded.fit(X, Y + 3).classes_.tolist() == [3, 4, 5]
    with pytest.raises(ValueError, match="needs classes"):
        seeded.set_params(random_state=None).fit(X, Y)


def test_only_the_weights_depend_on_the_rows():
    other = np.r_[[[1e3, -1e3]], X[1:]]
    first, second = (
        vars(quick(random_state=0, sampling_rate=1).fit(rows, Y)) for rows in (X, other)
    )
    differ = {
        k for k in first | second if pickle.dumps(first[k]) != pickle.dumps(second[k])
    }
    assert differ == {"coefs_", "intercepts_"}


def test_global_seeds_neither_fix_the_noise_nor_change():
    weights = []
    for _ in range(2):
        np.random.seed(0)  # noqa: NPY002
        torch.manual_seed(0)
        before = pickle.dumps(np.random.get_state()), torch.get_rng_state()  # noqa: NPY002
        mlp = quick().fit(X, Y)
        assert pickle.dumps(np.random.get_state()) == before[0]  # noqa: NPY002
        assert torch.equal(torch.get_rng_state(), before[1])
        weights.append(mlp.intercepts_[-1])
    assert not np.allclose(*weights)
    assert b"random" not in pickle.dumps(mlp).replace(b"random_state", b"")


def test_the_callers_torch_settings_change_nothing():
    rows, mlp = X.astype(np.float32), quick(random_state=0)
    expected = copy.deepcopy(mlp).fit(rows, Y).coefs_[0]
    for setting in (torch.no_grad(), torch.inference_mode(), torch.autocast("cpu")):
        with setting:
            assert_array_equal(mlp.fit(rows, Y).coefs_[0], expected)
    torch.set_default_dtype(torch.float64)
    try:
        assert_array_equal(mlp.fit(rows, Y).coefs_[0], expected)
    finally:
        torch.set_default_dtype(torch.float32)
    assert_array_equal(rows, X.astype(np.float32))


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"delta": 0}, "delta of at least 1e-12"),
        ({"delta": 1e-20}, "delta of at least 1e-12"),
        ({"epsilon": 1e-12}, "cannot be computed"),
        ({"sampling_rate": 64}, "divide it by the number of rows"),
        ({"sampling_rate": 0}, "sampling_rate"),
        ({"n_steps": 0}, "n_steps"),
        ({"max_grad_norm": 1e-50}, "max_grad_norm"),
        ({"weight_decay": -1}, "weight_decay"),
        ({"weight_decay": 50}, "Lower weight_decay"),
        ({"classes": [0, 1]}, "not in classes"),
        ({"classes": ["0", "1", "2"]}, "not in classes"),
        ({"classes": 3}, "list of two or more"),
    ],
)
def test_bad_settings_are_refused(params, message):
    with pytest.raises(ValueError, match=message):
        quick(**params).fit(X, Y)


@pytest.mark.filterwarnings("ignore:.*guarantee is empty")
def test_an_empty_guarantee_gets_a_warning():
    with pytest.warns(UserWarning, match="guarantee is empty"):
        quick(delta=0.01).fit(X, Y)
    with pytest.warns(UserWarning, match="guarantee is empty"):
        mlp = quick(epsilon=1e9).fit(X, Y)
    assert 299 < privacy_report(mlp).epsilon <= 300


@pytest.mark.parametrize(
    ("module", "extra", "estimator"),
    [("dp_accounting", "dp", quick()), ("opendp", "opendp", DPPCA(sampler="opendp"))],
)
def test_a_missing_extra_says_how_to_install_it(monkeypatch, module, extra, estimator):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf"pip install '\.\[{extra}\]'"):
        estimator.fit(X, Y)


def test_calibration_ends_where_no_noise_would_be_too_little():
    assert 0.01 < calibrate(1, 0.5, 0.2, 1).noise_multiplier < 0.1


@pytest.mark.parametrize("classes", [{2, 0, 1}, dict.fromkeys([2, 0, 1]).keys()])
def test_classes_may_be_any_collection(classes):
    listed = quick(random_state=0).fit(X, Y)
    mlp = quick(classes=classes, random_state=0).fit(X, Y)
    assert_array_equal(mlp.predict_proba(X), listed.predict_proba(X))


@pytest.mark.parametrize(("n_steps", "delta"), [(5000, 1e-12), (20_000, 4e-12)])
@pytest.mark.parametrize("rate", [0.01, 1])
def test_the_least_delta_is_kept_and_a_smaller_one_refused(rate, n_steps, delta):
    assert (
        delta / 4 < replace_one_delta(1, *calibrate(1, delta, rate, n_steps)) <= delta
    )
    with pytest.raises(ValueError, match=f"delta of at least {delta:g}"):
        quick(delta=0.9 * delta, n_steps=n_steps).fit(X, Y)


def test_a_long_run_agrees_with_a_second_accountant():
    run = Training(0.05, 10**6 + 500, 400.0)
    epsilon = composed_epsilon([run], 1e-6)
    assert 0.95e-6 < replace_one_delta(epsilon, *run) <= 1e-6


def test_raw_columns_get_a_refusal_that_one_row_cannot_cause():
    with pytest.raises(ValueError, match=r"Divide the columns.*may be published"):
        quick(random_state=None).fit(X + np.array([0, 3000]), Y)
    with warnings.catch_warnings(action="error"):
        quick(random_state=0).fit(np.r_[[[1e9, 1e9]], X[1:]], Y)


@pytest.mark.parametrize("size", [1, 99, 101, 1e6])
def test_a_row_and_its_count_stay_within_the_clipping_norm(size):
    network, features, labels = problem([5, 7, 3], 1)
    features *= size / features.abs().max()
    labels[0] = network(features).argmin()
    large = LargeRows(features, sums := sums_of(1, 1, 1e-30), People(1))
    gradient = NoisyGradient(
        network, features, labels, People(1), sums, 0.1, large=large
    )(1)
    assert np.hypot(float(gradient.norm()), large.total) == pytest.approx(1, abs=1e-5)
    assert (large.total > 1e-9) == (size > 100)


def test_the_count_of_large_rows_has_the_gradients_noise():
    large = LargeRows(torch.zeros(1, 1), sums_of(1, 1, 3), People(1))
    totals = [0.0]
    for _ in range(500):
        large.count(torch.tensor([0]))
        totals.append(large.total)
    assert stats.kstest(np.diff(totals) / 3, stats.norm.cdf).pvalue > 0.01
