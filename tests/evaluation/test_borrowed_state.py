"""We change nothing of the caller's, and work under their settings."""

import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
import sklearn
import torch
from numpy.testing import assert_array_equal
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import FunctionTransformer, PowerTransformer, StandardScaler

import skpca_robust as sr

X = np.random.default_rng(0).random((60, 3))
Y = X[:, 0] + X[:, 1] > 1


def everything(*steps):
    """Train, attack, prove and export, and return numbers that depend on each."""
    threat, rows = sr.Threat("l2", 0.1), X.copy()
    mlp = sr.RobustMLPClassifier(
        (8,),
        threat=threat,
        attack_steps=2,
        learning_rate=0.1,
        max_epochs=8,
        random_state=0,
    )
    model = sr.make_pipeline(*steps or [StandardScaler()], mlp).fit(rows, Y)
    result = sr.RobustnessScorer(threat=threat, certify=5).evaluate(model, rows, Y)
    assert_array_equal(rows, X)
    assert 0 < result.certified_accuracy < result.accuracy
    exported = sr.to_torch(mlp)(torch.ones(1, 3, dtype=torch.float32)).numpy(force=True)
    return np.r_[result.X_adv.ravel(), result.certified, exported.ravel()]


@contextmanager
def float64_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    "setting",
    [
        float64_default,
        torch.no_grad,
        torch.inference_mode,
        lambda: sklearn.config_context(transform_output="pandas"),
        lambda: np.errstate(all="raise", under="ignore"),
    ],
)
def test_the_callers_settings_change_no_result(setting):
    expected = everything()
    with setting():
        assert everything() == pytest.approx(expected, abs=1e-5)


def test_steps_that_work_in_place_change_neither_rows_nor_results():
    results = [
        everything(
            PowerTransformer(copy=copy), StandardScaler(copy=copy), PCA(copy=copy)
        )
        for copy in (True, False)
    ]
    assert results[0] == pytest.approx(results[1], abs=1e-5)


def test_threads_leave_filters_generators_and_the_environment_alone():
    steps = FunctionTransformer(lambda Z: 2 * Z), LogisticRegression(C=100)
    model, scorer = sr.make_pipeline(*steps).fit(X, Y), sr.RobustnessScorer()

    def state():
        generators = torch.get_rng_state().tolist(), np.random.get_state()[2]  # noqa: NPY002
        return (
            [*warnings.filters],
            generators,
            dict(os.environ),
            torch.is_grad_enabled(),
        )

    expected, before = scorer(model, X, Y), state()
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: scorer(model, X, Y), range(60))) == {expected}
    assert state() == before
