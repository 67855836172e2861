"""standardize=True and data_norm="auto"."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.preprocessing import StandardScaler

from skpca_robust import DPPCA, PCAProjector, make_pipeline
from skpca_robust.mechanisms._samplers import opendp_measurement

RNG = np.random.default_rng(0)
HIDDEN = RNG.normal(size=(6000, 2)) @ RNG.normal(size=(2, 5)) + RNG.normal(
    size=(6000, 5)
)
HIDDEN /= HIDDEN.std(axis=0)
# Tiny, a timestamp, skewed, mostly zero, and a flag.
TABLE = np.c_[
    1e-6 * HIDDEN[:, 0],
    1.7e12 + 1e9 * HIDDEN[:, 1],
    1e4 * np.exp(0.6 * HIDDEN[:, 2]),
    np.maximum(HIDDEN[:, 3] - 0.6, 0),
    HIDDEN[:, 4] > 0,
]
LOOSE = TABLE.min(axis=0), TABLE.min(axis=0) + 100 * TABLE.std(axis=0)

pytestmark = pytest.mark.filterwarnings("ignore:.*guarantee is empty")


def share_of_exact_variance(pca, rows):
    """The variance of standardised rows that lies in the span of the outputs."""
    correlation = np.corrcoef(rows.T)
    basis, _ = np.linalg.qr((pca.components_ * rows.std(axis=0) / pca.scale_).T)
    best = np.linalg.eigvalsh(correlation)[-pca.n_components_ :].sum()
    return np.trace(basis.T @ correlation @ basis) / best


def test_skewed_columns_in_loose_bounds_are_standardised():
    fits = [
        DPPCA(2, standardize=True, bounds=LOOSE, random_state=seed).fit(TABLE)
        for seed in range(40)
    ]
    of_scales = [abs(pca.scale_ / TABLE.std(axis=0) - 1) for pca in fits]
    of_means = [abs(pca.mean_ - TABLE.mean(axis=0)) / TABLE.std(axis=0) for pca in fits]
    for errors in (of_scales, of_means):
        assert (np.median(errors, axis=0) < 0.1).all()
        assert np.mean(np.less(errors, 0.15)) > 0.88
        assert np.max(errors) < 0.5
    shares = [share_of_exact_variance(pca, TABLE) for pca in fits]
    assert np.median(shares) > 0.97
    assert min(shares) > 0.85


def test_the_credit_table_keeps_90_percent_of_the_exact_variance(real_data):
    path = Path(os.environ["SKPCA_ROBUST_DATA"], "tables", "credit.csv")
    rows = pd.read_csv(path).select_dtypes("number").dropna().to_numpy(float)
    for seed in range(3):
        pca = DPPCA(3, standardize=True, bounds=(0, 1e6), random_state=seed).fit(rows)
        assert share_of_exact_variance(pca, rows) > 0.9


@pytest.mark.parametrize("reconstruct", [False, True])
def test_a_huge_budget_gives_exact_standardised_pca(reconstruct):
    # An odd count, so that the median is one row's value.
    rows, unit = TABLE[:501], TABLE.std(axis=0)
    pca = DPPCA(
        2, epsilon=1e13, delta=0, standardize=True, bounds=LOOSE, random_state=0
    )
    output = pca.set_params(reconstruct=reconstruct).fit_transform(rows)
    exact = make_pipeline(StandardScaler(), PCAProjector(2)).fit(rows)
    back = exact.inverse_transform(exact.transform(rows))
    assert_allclose(pca.inverse_transform(output) / unit, back / unit, atol=1e-4)
    if not reconstruct:
        assert_allclose(output, exact.transform(rows), atol=1e-4)


def test_the_units_of_a_column_change_nothing():
    gain, shift = np.array([1e9, 1e-9, 3, 1, 7]), np.array([5, -1, 0, 1e3, 0])
    bounds = LOOSE[0] - TABLE.std(axis=0) / 3, LOOSE[1]
    first = DPPCA(2, standardize=True, bounds=bounds, random_state=0)
    second = DPPCA(2, standardize=True, random_state=0)
    second.set_params(bounds=tuple(side * gain + shift for side in bounds))
    assert_allclose(
        first.fit_transform(TABLE),
        second.fit_transform(TABLE * gain + shift),
        atol=1e-6,
    )


@pytest.mark.filterwarnings("ignore:Noise hid", "ignore:The components are mostly")
def test_a_nearly_constant_column_is_not_blown_up():
    shares = np.array([0, 0.002, 0.02, 0.05, 0.08, 0.12, 0.2, 0.3])
    flags = (np.random.default_rng(0).random((3000, 8)) < shares).astype(float)
    for seed in range(15):
        pca = DPPCA(1, standardize=True, random_state=seed).fit(flags)
        assert pca.scale_.min() > 0.05


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_auto_finds_the_median_norm_in_any_unit(unit):
    rng = np.random.default_rng(0)
    rows = unit * rng.random((4000, 60)) * rng.lognormal(size=(4000, 1))
    pca = DPPCA(1, data_norm="auto", random_state=0).fit(rows)
    assert 0.42 < np.mean(np.linalg.norm(rows, axis=1) <= pca.data_norm_) < 0.58


@pytest.mark.parametrize("center", [False, True])
def test_auto_with_a_huge_budget_gives_exact_pca(center):
    rows = HIDDEN[:300] + 3
    pca = DPPCA(
        2, epsilon=1e12, delta=0, data_norm="auto", center=center, random_state=0
    )
    exact = PCAProjector(2, center=center).fit_transform(rows)
    assert_allclose(pca.fit_transform(rows), exact, atol=1e-5)


def test_a_given_norm_applies_to_standardised_rows():
    pca = DPPCA(2, standardize=True, bounds=LOOSE, data_norm=2, random_state=0).fit(
        TABLE
    )
    assert pca.data_norm_ == 2
    assert np.linalg.norm(pca._clipping()(TABLE), axis=1).max() == pytest.approx(2)


def test_sparse_rows_give_the_dense_answer():
    pca = DPPCA(2, standardize=True, bounds=LOOSE, random_state=0)
    assert_allclose(
        pca.fit_transform(sparse.csr_array(TABLE)), pca.fit_transform(TABLE)
    )


@pytest.mark.parametrize("is_gaussian", [False, True])
@pytest.mark.parametrize("sensitivity", [1e-50, 3.0, 1e50])
def test_opendp_itself_confirms_the_cost_of_its_noise(is_gaussian, sensitivity):
    pytest.importorskip("opendp")
    cost = opendp_measurement(5000, 4 * sensitivity, sensitivity, is_gaussian).map(
        sensitivity
    )
    # It states rho for Gaussian noise, and epsilon for Laplace noise.
    nominal = 1 / 4**2 / 2 if is_gaussian else 1 / 4
    assert nominal * (1 - 1e-8) < cost <= nominal * (1 + 1e-15)


def test_opendp_ignores_the_seed():
    pytest.importorskip("opendp")
    pca = DPPCA(2, standardize=True, bounds=LOOSE, sampler="opendp", random_state=0)
    first = pca.fit(TABLE).explained_variance_
    assert (first != pca.fit(TABLE).explained_variance_).all()
    assert share_of_exact_variance(pca, TABLE) > 0.8


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_ones_of_a_one_hot_column_are_seldom_taken_for_a_tail():
    """Cut off, the column would get a tiny scale, and its 1s would swamp the rest."""
    rng = np.random.default_rng(0)
    rows = np.c_[rng.random((3500, 8)), rng.random((3500, 12)) < 0.3]
    fits = (
        DPPCA(standardize=True, epsilon=0.45, random_state=s).fit(rows)
        for s in range(40)
    )
    assert np.mean([pca.scale_[8:] < 0.1 for pca in fits]) < 0.03
