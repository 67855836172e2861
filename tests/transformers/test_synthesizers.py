import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import KernelDensity

from skpca_robust import (
    DPPCA,
    CTGANSynthesizer,
    PCAProjector,
    ReconstructionAttack,
    SyntheticPCA,
)
from skpca_robust.transformers import _draw
from skpca_robust.transformers._copula import GaussianCopula

RNG = np.random.default_rng(0)
X = RNG.normal(size=(2000, 3)) @ [[3, 1, 0], [0, 1, 1], [0, 0, 0.3]]


def test_the_copula_keeps_marginals_and_rank_correlations():
    real = np.c_[np.exp(X[:, :2]), X[:, 2] > 1, np.full(len(X), 7)]
    drawn = GaussianCopula(0).fit(real, [2]).sample(4000)
    assert min(stats.ks_2samp(real[:, j], drawn[:, j]).pvalue for j in range(4)) > 0.01
    assert set(drawn[:, 2]) == {0, 1}
    ranks = [
        stats.spearmanr(rows[:, 0], rows[:, 1]).statistic for rows in (real, drawn)
    ]
    assert ranks[0] == pytest.approx(ranks[1], abs=0.03)


@pytest.mark.parametrize(
    "synthesizer", [None, GaussianMixture(), KernelDensity(bandwidth=0.1)]
)
def test_synthetic_pca_is_near_the_real_one_but_not_it(synthesizer):
    exact = PCAProjector(2, center=True).fit(X)
    pca = SyntheticPCA(2, synthesizer=synthesizer, center=True, random_state=0).fit(X)
    assert 1e-4 < np.abs(pca.components_ - exact.components_).max() < 0.05
    assert_allclose(pca.explained_variance_, exact.explained_variance_, rtol=0.15)


def test_ctgan_on_awkward_columns():
    pytest.importorskip("ctgan")
    frame = pd.DataFrame(
        np.c_[X[:60, 0], X[:60, 1] > 0, np.full(60, 3)], columns=[10, 20, 30]
    )
    first, second = (
        CTGANSynthesizer(1, batch_size=16, random_state=np.int64(0))
        .fit(frame)
        .sample(40)
        for _ in range(2)
    )
    assert_array_equal(first, second)
    assert [set(first[:, 1]), set(first[:, 2])] == [{0, 1}, {3}]
    assert len(set(first[:, 0])) == 40
    with pytest.raises(ValueError, match="even batch_size"):
        CTGANSynthesizer(batch_size=15).fit(frame)


def test_kwatra_and_torras_attack_with_ctgan_on_heart_scale(real_data):
    pytest.importorskip("ctgan")
    members, others = np.split(real_data("heart_scale")[0], [200])
    attack = ReconstructionAttack(synthesizer=CTGANSynthesizer(5), n_intercepted=3)
    result = attack.evaluate(PCAProjector().fit(members), members, others)
    assert 0.25 < result.accuracy < 0.65
    assert result.control == pytest.approx(result.accuracy, abs=0.06)
    assert not result.leak_detected


@pytest.mark.parametrize(
    ("extra", "estimator"),
    [("ctgan", CTGANSynthesizer()), ("diffprivlib", DPPCA(sampler="diffprivlib"))],
)
def test_a_missing_extra_says_how_to_install_it(monkeypatch, extra, estimator):
    monkeypatch.setitem(sys.modules, extra, None)
    with pytest.raises(ImportError, match=rf"pip install '\.\[{extra}\]'"):
        estimator.fit(X)


def small_ctgan(epochs=1, batch_size=20, **params):
    pytest.importorskip("ctgan")
    sizes = {"embedding_dim": 4, "generator_dim": (16,), "discriminator_dim": (16,)}
    return CTGANSynthesizer(
        epochs, batch_size=batch_size, ctgan_params=sizes | params, random_state=0
    )


def test_ctgan_draws_a_rare_category_at_its_own_frequency():
    rows = (np.arange(400) < 19)[:, None].astype(float)
    drawn = small_ctgan(40, 100, generator_lr=0.02).fit(rows).sample(4000)
    assert drawn.mean() == pytest.approx(0.0475, abs=0.025)


def test_ctgan_repeats_in_threads_and_leaves_the_global_generators_alone():
    def draw(_):
        return small_ctgan(3).fit(X[:60] > 0).sample(50)

    expected, before = draw(0), torch.get_rng_state()
    with ThreadPoolExecutor(3) as pool:
        for drawn in pool.map(draw, range(3)):
            assert_array_equal(drawn, expected)
    assert torch.equal(torch.get_rng_state(), before)


def test_ctgan_works_under_the_callers_torch_settings():
    expected = small_ctgan().fit(X[:40] > 0).sample(50)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode():
            assert_array_equal(small_ctgan().fit(X[:40] > 0).sample(50), expected)
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_ctgan_draws_the_same_rows_in_any_units():
    plain, tiny = (small_ctgan().fit(X[:60, :1] * u).sample(20) for u in (1, 2**-30))
    assert_allclose(tiny * 2**30, plain)


@pytest.mark.parametrize("shape", [(20_000, 20_000), (5_000, 1_000_000)])
def test_synthetic_pca_refuses_past_its_limit_before_any_work(monkeypatch, shape):
    monkeypatch.delattr(_draw, "_train_and_draw")
    with pytest.raises(ValueError, match="the limit is"):
        SyntheticPCA(2).fit(sparse.eye_array(*shape, format="csr"))


@pytest.mark.parametrize(("random_state", "n_cached"), [(None, 0), (0, 1)])
def test_only_seeded_draws_are_cached(monkeypatch, random_state, n_cached):
    monkeypatch.setattr(_draw, "_cache", type(_draw._cache)())
    for _ in range(3):
        SyntheticPCA(2, random_state=random_state).fit(X[:50])
    assert len(_draw._cache) == n_cached
