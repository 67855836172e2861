import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA, IncrementalPCA, TruncatedSVD
from sklearn.feature_selection import SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from skpca_robust import (
    DPPCA,
    InformedReconstructionAttack,
    PCAProjector,
    SyntheticPCA,
    make_pipeline,
)

pytestmark = pytest.mark.filterwarnings(
    "ignore:Rows were clipped",
    "ignore:Noise hid",
    "ignore:.*mostly noise",
    "ignore:.*guarantee is empty",
)
X = np.random.default_rng(0).random((300, 8))


@pytest.mark.parametrize("n_intercepted", [1, None])
@pytest.mark.parametrize(
    "scaler", ["passthrough", MinMaxScaler(), StandardScaler()], ids=str
)
@pytest.mark.parametrize(
    "pca",
    [
        PCAProjector(4),
        PCAProjector(4, center=True),
        PCA(4, whiten=True),
        IncrementalPCA(4),
        TruncatedSVD(4, algorithm="arpack", random_state=0),
    ],
    ids=repr,
)
def test_the_missing_row_is_recovered(pca, scaler, n_intercepted):
    pipe = make_pipeline(scaler, pca).fit(X)
    attack = InformedReconstructionAttack(n_intercepted=n_intercepted)
    assert_allclose(attack.reconstruct(pipe, X[:0:-1]), X[0], atol=1e-8)


def test_three_eigenvectors_do_without_eigenvalues():
    pca = PCAProjector(3).fit(X)
    del pca.explained_variance_, pca.mean_
    assert_allclose(
        InformedReconstructionAttack().reconstruct(pca, X[1:]), X[0], atol=1e-6
    )
    with pytest.raises(ValueError, match="three components"):
        InformedReconstructionAttack(n_intercepted=2).reconstruct(pca, X[1:])


@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize("name", ["heart_scale", "mushrooms", "a9a"])
def test_real_rows_leak_from_exact_pca_and_not_from_dppca(real_data, name, center):
    rows = real_data(name)[0][:1000]
    attack = InformedReconstructionAttack(max_samples=40)
    exact = attack.evaluate(PCAProjector(3, center=center).fit(rows), rows)
    assert_allclose(exact.X_reconstructed, rows[exact.rows], atol=1e-6)
    assert (exact.accuracy, exact.leak_detected) == (1, True)
    private = attack.evaluate(
        DPPCA(3, bounds=(-1, 1), center=center, random_state=0).fit(rows), rows
    )
    assert private.accuracy <= private.baseline
    assert not private.leak_detected


@pytest.mark.parametrize(
    ("steps", "exposed"),
    [
        ([StandardScaler(with_mean=False)], range(8)),
        ([MinMaxScaler(), StandardScaler(), MinMaxScaler()], range(8)),
        (
            [
                make_column_transformer(
                    (StandardScaler(), [5, 2]), remainder="passthrough"
                )
            ],
            [2, 5],
        ),
        ([FrozenEstimator(StandardScaler().fit(X[:50] + 1))], []),
    ],
)
def test_a_scaler_fitted_before_dppca_leaks(steps, exposed):
    pipe = make_pipeline(*steps, DPPCA(2, data_norm=4, random_state=0)).fit(X)
    result = InformedReconstructionAttack().evaluate(pipe, X)
    errors = np.abs(result.X_reconstructed - X[result.rows]).max(axis=0)
    assert np.flatnonzero(errors < 1e-9).tolist() == list(exposed)
    assert result.exact_features == list(exposed)
    assert result.leak_detected is (True if exposed else None)


def test_a_column_that_comes_back_whole_is_a_leak_whatever_the_average():
    table = pd.DataFrame(X, columns=list("abcdefgh")).assign(constant=1.0)
    scaler = make_column_transformer(
        (StandardScaler(), ["c", "constant"]), remainder="passthrough"
    )
    pipe = make_pipeline(scaler, DPPCA(2, data_norm=4, random_state=0)).fit(table)
    result = InformedReconstructionAttack().evaluate(pipe, table)
    assert result.accuracy < result.baseline
    assert result.exact_features == ["c"]
    assert "LEAK DETECTED" in repr(result)
    assert "1 of 9 columns" in repr(result)


@pytest.mark.parametrize("kind", [np.asarray, pd.DataFrame])
def test_dropped_columns_are_named_and_the_rest_recovered(kind):
    rows = kind(X)
    pipe = make_pipeline(SelectKBest(k=5), PCA(2)).fit(rows, X[:, 0] > 0.5)
    result, kept = (
        InformedReconstructionAttack().evaluate(pipe, rows),
        pipe[0].get_support(),
    )
    assert result.not_undone == tuple(np.flatnonzero(~kept))
    assert_allclose(result.X_reconstructed, np.where(kept, X[result.rows], np.nan))


@pytest.mark.parametrize(
    ("pca", "rows"),
    [
        (PCA(2), X + 100),
        (PCAProjector(2), X - 0.5),
        (DPPCA(2, epsilon=1e12, delta=0, data_norm=0.1, random_state=0), X),
    ],
    ids=["baseline of 1", "sign is ambiguous", "rows are clipped"],
)
def test_rows_that_come_back_whole_are_a_leak_whatever_the_average(pca, rows):
    result = InformedReconstructionAttack().evaluate(pca.fit(rows), rows)
    assert result.n_exact > 30
    assert "LEAK DETECTED" in repr(result)


def test_a_row_of_zeros_is_recovered():
    pca = PCAProjector(2).fit(np.vstack([X, np.zeros(8)]))
    assert_allclose(InformedReconstructionAttack().reconstruct(pca, X), 0, atol=1e-5)


@pytest.mark.parametrize("pca", [PCAProjector(2), PCA(2)], ids=repr)
def test_the_wrong_rows_are_refused_rather_than_found_safe(pca):
    attack = InformedReconstructionAttack()
    pca.fit(X[:150])
    for call, rows in [
        (attack.reconstruct, X[:150]),
        (attack.evaluate, X[:99]),
        (attack.evaluate, X[150:]),
    ]:
        with pytest.raises(ValueError, match="cannot be its training set"):
            call(pca, rows)


@pytest.mark.parametrize(
    ("pca", "members"),
    [
        (PCA(2), X.round(2)),
        (TruncatedSVD(2, algorithm="arpack", random_state=0), X[:200]),
        (TruncatedSVD(2, n_iter=0, n_oversamples=1, random_state=0), X),
    ],
    ids=["rounded rows", "too few rows", "approximate solver"],
)
def test_recovering_nothing_from_an_undefended_pca_is_no_verdict(pca, members):
    result = InformedReconstructionAttack(tolerance=0.01).evaluate(pca.fit(X), members)
    assert result.leak_detected is None
    assert "the audit failed" in repr(result)


@pytest.mark.filterwarnings("error:No row")
@pytest.mark.parametrize(
    "pca", [PCA(2), DPPCA(2, random_state=0), SyntheticPCA(2, random_state=0)], ids=repr
)
def test_a_sound_audit_does_not_warn(pca):
    result = InformedReconstructionAttack().evaluate(pca.fit(X), X)
    assert result.leak_detected == isinstance(pca, PCA)


@pytest.mark.parametrize(
    "settings",
    [
        {"standardize": True, "bounds": (-100, 100)},
        {"standardize": True, "bounds": (-100, 100), "data_norm": 2.5},
        {"data_norm": "auto"},
        {"data_norm": "auto", "center": True},
    ],
    ids=str,
)
def test_dppca_that_finds_its_own_scales_leaks_only_without_noise(settings):
    rows = X * np.arange(1, 9)
    exposed, private = (
        InformedReconstructionAttack().evaluate(
            DPPCA(3, epsilon=epsilon, delta=0, random_state=0, **settings).fit(rows),
            rows,
        )
        for epsilon in (1e12, 1)
    )
    assert exposed.n_exact > 50
    assert exposed.leak_detected
    assert not private.leak_detected


def test_rows_that_were_centred_beforehand_get_the_right_sign():
    rows = X - X.mean(axis=0)
    assert (
        InformedReconstructionAttack().evaluate(PCAProjector(2).fit(rows), rows).n_exact
        == 100
    )
