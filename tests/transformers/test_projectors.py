import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn.decomposition import PCA

from skpca_robust import PCAProjector, RandomProjector

SHAPES = [(60, 8), (8, 60), (9, 9)]
TABLE_1 = {
    "mnist": [16, 23, 34, 53, 103, 281, 458],
    "fashion-mnist": [2, 4, 6, 16, 65, 319, 619],
}


def rows(shape, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=shape) * rng.uniform(0.5, 3, shape[1]) + rng.normal(
        size=shape[1]
    )


def peak_bytes(job):
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", TABLE_1)
def test_second_moments_give_table_1(real_data, name):
    moments = PCAProjector().fit(real_data(name)[0]).explained_variance_
    ratios = 0.75, 0.8, 0.85, 0.9, 0.95, 0.99, 0.999
    found = np.searchsorted(moments.cumsum() / moments.sum(), ratios) + 1
    assert found.tolist() == TABLE_1[name]


@pytest.mark.parametrize("shape", [(500, 20), (30, 80)], ids=["tall", "wide"])
@pytest.mark.parametrize("mean", [0, 50, 1e5])
def test_a_ratio_is_of_the_variance_about_the_mean(shape, mean):
    rows = np.random.default_rng(0).normal(mean, np.linspace(1, 3, shape[1]), shape)
    pca = PCAProjector(0.8).fit(rows)
    shares = pca.transform(rows).var(axis=0) / rows.var(axis=0).sum()
    assert_allclose(pca.explained_variance_ratio_, shares, atol=1e-6)
    assert shares[:-1].sum() < 0.8 <= shares.sum()


def test_components_that_would_be_all_rounding_are_refused(monkeypatch):
    monkeypatch.setattr("skpca_robust.transformers._spectrum._MAX_JACOBI_SIDE", 5)
    rows = np.random.default_rng(0).normal(size=(50, 8)) * [1e9, *[1] * 7]
    assert PCAProjector(1).fit(rows).components_[0, 0] == pytest.approx(1)
    for part in (rows, rows[:6]):
        with pytest.raises(ValueError, match="Scale the columns"):
            PCAProjector(3).fit(part)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("n_components", [3, 0.8])
def test_centred_is_scikit_learns_pca(shape, n_components):
    X = rows(shape)
    ours = PCAProjector(n_components, center=True).fit(X)
    theirs = PCA(n_components, svd_solver="full").fit(X)
    for name in (
        "components_",
        "explained_variance_",
        "explained_variance_ratio_",
        "mean_",
    ):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-9)
    scores = theirs.transform(X)
    assert_allclose(ours.transform(X), scores, atol=1e-9)
    assert_allclose(
        ours.inverse_transform(scores), theirs.inverse_transform(scores), atol=1e-9
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("shape", SHAPES)
def test_reconstruction_is_the_best_of_its_rank(shape, seed):
    X = rows(shape, seed)
    left, values, right = np.linalg.svd(X, full_matrices=False)
    pca = PCAProjector(3, reconstruct=True).fit(X)
    once = pca.transform(X)
    assert_allclose(once, left[:, :3] * values[:3] @ right[:3], atol=1e-9)
    assert_allclose(pca.transform(once), once, atol=1e-9)
    assert_allclose(pca.inverse_transform(once), once)


@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("rank", [0, 2])
def test_components_stay_orthonormal_at_low_rank(shape, rank, center):
    X = rows((shape[0], rank)) @ rows((rank, shape[1]), 1)
    pca = PCAProjector(center=center).fit(X)
    assert_allclose(pca.components_ @ pca.components_.T, np.eye(min(shape)), atol=1e-9)
    assert_allclose(pca.inverse_transform(pca.transform(X)), X, atol=1e-7)
    assert_allclose(pca.explained_variance_ratio_.sum(), rank > 0, atol=1e-9)


def test_signs_do_not_depend_on_row_order():
    flag = np.random.default_rng(0).random((200, 1)) < 0.4
    X = np.hstack([flag, ~flag, 0.1 * rows((200, 2))])
    expected = PCAProjector(2, center=True).fit(X).components_
    for seed in range(10):
        shuffled = np.random.default_rng(seed).permutation(X)
        assert_allclose(
            PCAProjector(2, center=True).fit(shuffled).components_, expected, atol=1e-9
        )


def test_float32_far_from_zero_gives_the_float64_variances():
    X = (rows((1000, 5)) + 1e4).astype(np.float32)
    pca = PCAProjector(center=True).fit(X)
    expected = np.linalg.eigvalsh(np.cov(X.astype(float).T))[::-1]
    assert_allclose(pca.explained_variance_, expected, rtol=1e-9)
    assert pca.transform(X).dtype == np.float32
    assert_allclose(pca.transform(X).var(axis=0, ddof=1), expected, rtol=1e-4)


@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize("n_components", [4, 0.9, None])
def test_partial_fit_equals_fit(center, n_components):
    X = rows((300, 7)) + 100
    streamed = PCAProjector(n_components, center=center)
    for part in np.split(X, [1, 3, 120]):
        streamed = pickle.loads(pickle.dumps(streamed.partial_fit(part)))
        with pytest.raises(ValueError, match="NaN"):
            streamed.partial_fit(part * np.nan)
    whole = PCAProjector(n_components, center=center).fit(X)
    assert streamed.n_samples_ == 300
    assert_allclose(streamed.explained_variance_, whole.explained_variance_, rtol=1e-8)
    assert_allclose(streamed.transform(X), whole.transform(X), atol=1e-6)


def test_a_saved_fit_holds_no_gram_matrix():
    X = rows((300, 100))
    saved = pickle.dumps(PCAProjector(2).fit(X))
    assert len(saved) < 100 * 100
    with pytest.raises(ValueError, match="partial_fit from the start"):
        pickle.loads(saved).partial_fit(X)


def test_failed_refit_changes_nothing():
    X = rows((30, 5))
    pca = PCAProjector(4).fit(X)
    before = pca.transform(X)
    with pytest.raises(ValueError, match="at most 3"):
        pca.fit(X[:, :3])
    assert_array_equal(pca.transform(X), before)


@pytest.mark.parametrize("kind", ["memmap", "sparse"])
def test_fit_makes_no_dense_copy(kind, tmp_path):
    n, d = 400_000, 64
    rng = np.random.default_rng(0)
    if kind == "sparse":
        X = sparse.csr_array((np.ones(n), rng.integers(d, size=n), np.arange(n + 1)))
    else:
        np.save(tmp_path / "X.npy", rng.integers(256, size=(n, d), dtype=np.uint8))
        X = np.load(tmp_path / "X.npy", mmap_mode="r")
    assert peak_bytes(lambda: PCAProjector(3, center=True).fit(X)) < 8 * n * d / 3


def test_too_large_a_gram_matrix_is_refused():
    with pytest.raises(ValueError, match="limit is 10000"):
        PCAProjector(2).fit(sparse.eye_array(50_000, format="csr"))


@pytest.mark.parametrize("n_components", [0, -1, 1.0, 2.5, np.nan, True, "mle"])
def test_bad_n_components_is_refused(n_components):
    with pytest.raises(ValueError, match="n_components must be"):
        PCAProjector(n_components).fit(rows((9, 4)))


def test_random_entries_are_normal_with_variance_one_over_m():
    X = rows((3, 400))
    projector = RandomProjector(25, random_state=0).fit(X)
    assert stats.kstest(projector.components_.ravel(), "norm", (0, 0.2)).pvalue > 0.01
    assert_allclose(projector.transform(X), X @ projector.components_.T)


@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize("n_rows", [60, 5])
def test_small_columns_keep_their_digits_beside_huge_ones(n_rows, center):
    """Far apart, each group's eigenvalues are those of what larger groups leave."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 6)) @ rng.normal(size=(6, 6))
    units = np.array([1, 1e-6, 1e12, 1, 1e12, 1e-6])
    order = np.argsort(-units, kind="stable")
    triangle = np.linalg.qr((X - center * X.mean(axis=0))[:, order], mode="r")
    blocks = [triangle[i : i + 2, i : i + 2] * units[order[i]] for i in (0, 2)]
    expected = np.concatenate([np.linalg.svdvals(block) for block in blocks]) ** 2
    pca = PCAProjector(4, center=center).fit(X * units)
    assert_allclose(pca.explained_variance_ * (n_rows - 1), expected, rtol=1e-8)
    assert_allclose(pca.components_ @ pca.components_.T, np.eye(4), atol=1e-12)
