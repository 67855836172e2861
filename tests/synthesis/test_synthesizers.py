import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import KernelDensity

from skpca_robust import (
    DPPCA,
    CTGANSynthesizer,
    PCAProjector,
    ReconstructionAttack,
    SyntheticPCA,
)
from skpca_robust._synthesis._copula import GaussianCopula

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


def test_the_slides_attack_with_ctgan_on_heart_scale(real_data):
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
