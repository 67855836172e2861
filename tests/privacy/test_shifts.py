"""Shifted copies of an image, inside its one clipped gradient."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import ndimage, sparse
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import skpca_robust as sr
from skpca_robust.training import _private
from tests.privacy.test_private_classifier import autograd_sum

pytest.importorskip("dp_accounting")

RNG = np.random.default_rng(0)
X, Y = RNG.random((40, 24)), RNG.integers(2, size=40)


def pipeline(shape=(4, 6), **params):
    settings = {"classes": [0, 1], "sampling_rate": 1, "n_steps": 2, "random_state": 0}
    mlp = sr.DPMLPClassifier((8,), image_shape=shape, **settings | params)
    return make_pipeline(sr.RandomProjector(5, random_state=0), mlp)


@pytest.fixture
def noiseless(monkeypatch):
    """Fit, and return what releases the gradients at the first weights, less its noise."""

    def fit(model, rows, labels=Y):
        seen = []
        monkeypatch.setattr(_private, "train_privately", lambda *a: seen.append(a[1]))
        monkeypatch.setattr(_private, "calibrate_probabilities", lambda *a: None)
        model.fit(rows, labels)
        sums = seen[0].sums
        run = sums.run._replace(noise_multiplier=1e-12)
        return replace(seen[0], sums=replace(sums, run=run), large=None)

    return fit


@pytest.mark.parametrize(
    ("shape", "first"), [((4, 6), 1), ((2, 4, 3), 1), ((2, 2, 6), 2)]
)
@pytest.mark.parametrize("axis", [0, 1])
def test_the_sum_equals_autograd_on_scipys_shifts(noiseless, shape, first, axis):
    gradient = noiseless(pipe := pipeline(shape, max_grad_norm=0.5), X)
    images, way = X.reshape(-1, *shape), np.eye(len(shape) + 1)[first + axis]
    copies = [
        pipe[0].transform(moved.reshape(X.shape))
        for k in (0, -1, 1)
        for moved in [ndimage.shift(images, k * way, order=0, mode="nearest")]
    ]
    copies = torch.tensor(np.array(copies), dtype=torch.float32)
    expected = autograd_sum(gradient.network, copies, gradient.labels, 0.5)
    assert_allclose(0.5 * gradient(axis), expected, atol=1e-4)


@pytest.mark.parametrize("threat", [None, sr.Threat("l2", 0.5, bounds=None)], ids=str)
def test_replacing_a_row_moves_the_sum_within_the_sensitivity(noiseless, threat):
    pipe, sums = pipeline(threat=threat, max_grad_norm=0.01), []
    for row in X[0], np.zeros(24), np.arange(24) % 2, 1e4 * X[1], np.full(24, 1e30):
        for label in 0, 1:
            gradient = noiseless(pipe, np.r_[[row], X[1:]], np.r_[label, Y[1:]])
            sums.append([gradient(0), gradient(1)])
    sums = np.array(sums)
    changes = np.linalg.norm(sums[:, None] - sums, axis=-1)
    assert 1.5 < changes.max() <= 2 * (1 + 1e-4)


@pytest.mark.parametrize(
    "container",
    [
        lambda rows: rows.astype(np.uint8),
        lambda rows: pd.DataFrame(rows.astype(np.uint8)).add_prefix("pixel"),
        sparse.csr_array,
    ],
)
def test_pixels_may_come_in_any_container(container):
    pixels = np.floor(9 * X)
    expected = pipeline().fit(pixels, Y)[-1].coefs_[0]
    assert_allclose(pipeline().fit(container(pixels), Y)[-1].coefs_[0], expected, 1e-3)


def test_shifts_cost_no_privacy():
    pipe = pipeline(random_state=None)
    plain = clone(pipe).set_params(dpmlpclassifier__image_shape=None)
    reports = [sr.privacy_report(model.fit(X, Y)) for model in (pipe, plain)]
    assert reports[0].is_private
    assert reports[0].epsilon == reports[1].epsilon


@pytest.mark.parametrize("shape", [24, (24,), (4, 6.0), (-4, -6), (1, 1, 4, 6), "4x6"])
def test_what_is_no_shape_is_refused(shape):
    with pytest.raises(ValueError, match=r"image_shape must be \(height, width\)"):
        pipeline(shape).fit(X, Y)


def test_a_shape_of_another_size_is_refused():
    with pytest.raises(ValueError, match=r"has 5 values, but .* has 24 columns"):
        pipeline((1, 5)).fit(X, Y)
