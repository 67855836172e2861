"""A column in very large or very small units neither hides a leak nor invents one."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import skpca_robust as sr
from tests.audit.test_reconstruction import Fixed

X = np.random.default_rng(0).random((300, 6))
UNITS = np.array([1, 1e-6, 1, 1e12, 1e3, 1e-6])


@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize("n_members", [100, 50], ids=["tall", "wide"])
@pytest.mark.parametrize("unit", [1e-9, 1e6, 1e12])
def test_one_more_column_does_not_hide_members(digits, unit, n_members, center):
    rows = digits[0][: 2 * n_members]
    wider = np.c_[rows, unit * X[: len(rows), 0]]
    plain, ours = (
        sr.MembershipInferenceAttack()
        .evaluate(sr.PCAProjector(m, center=center).fit(Z[::2]), Z[::2], Z[1::2])
        .auc
        for Z, m in ((rows, 30), (wider, 30 + (unit > 1)))
    )
    assert plain > 0.95
    assert ours == pytest.approx(plain, abs=0.02)


@pytest.mark.parametrize("calibrate", [False, True])
@pytest.mark.parametrize("unit", [2.0**-200, 2.0**100])
def test_membership_is_the_same_in_any_common_unit(digits, unit, calibrate):
    plain, ours = (
        sr.MembershipInferenceAttack(calibrate=calibrate)
        .evaluate(sr.PCAProjector(20).fit(Z[:100]), Z[:100], Z[100:200])
        .auc
        for Z in (digits[0], digits[0] * unit)
    )
    assert ours == pytest.approx(plain, abs=1e-3)


def test_all_components_leak_alike_in_mixed_units():
    """The Mahalanobis distance does not depend on the units at all."""
    plain, ours = (
        sr.MembershipInferenceAttack().evaluate(
            sr.PCAProjector().fit(Z[:20]), Z[:20], Z[20:40]
        )
        for Z in (X, X * UNITS)
    )
    assert_allclose(ours.scores, plain.scores, atol=1e-3)


@pytest.mark.parametrize(
    "pca",
    [sr.PCAProjector(1), sr.PCAProjector(), sr.PCAProjector(2, center=True), PCA(2)],
    ids=repr,
)
def test_rows_in_mixed_units_are_recovered_to_each_columns_own_scale(pca):
    result = sr.InformedReconstructionAttack().evaluate(pca.fit(X * UNITS), X * UNITS)
    assert_allclose(result.X_reconstructed / UNITS, X[result.rows], atol=1e-6)
    assert result.n_exact == 100


def test_a_row_that_is_zero_in_the_huge_column_is_recovered():
    rows = X * UNITS
    rows[0, 3] = 0
    pca = sr.PCAProjector(4).fit(rows)
    row = sr.InformedReconstructionAttack().reconstruct(pca, rows[1:])
    assert_allclose(row / UNITS, rows[0] / UNITS, atol=1e-6)


def test_a_timestamp_does_not_make_wrong_guesses_right():
    rows = np.c_[X[:, :5], 1.6e12 + 1e11 * X[:, 5]]
    public = FrozenEstimator(MinMaxScaler().fit([[0] * 6, [1] * 5 + [2e12]]))
    pipe = sr.make_pipeline(public, sr.DPPCA(3, random_state=0)).fit(rows)
    result = sr.InformedReconstructionAttack().evaluate(pipe, rows)
    assert (result.leak_detected, result.n_exact, result.exact_features) == (
        None,
        0,
        [],
    )
    assert result.accuracy < result.baseline


@pytest.mark.filterwarnings("ignore:Rows were clipped", "ignore:.*mostly noise")
@pytest.mark.parametrize("settings", [{"bounds": (0, 1)}, {"data_norm": 1.0}], ids=str)
def test_rows_far_outside_the_bounds_invent_no_leak(settings):
    rows = 1e9 * (1 + X)
    pca = sr.DPPCA(3, random_state=0, **settings).fit(rows)
    assert not sr.InformedReconstructionAttack().evaluate(pca, rows).leak_detected


@pytest.mark.parametrize("unit", [1e-9, 1e12])
def test_one_column_does_not_decide_the_alignment(unit):
    rng = np.random.default_rng(0)
    members, others = (rng.random((2, 20, 300)) < 0.5).astype(float)
    noisy = np.repeat(members, 3, axis=0) + 0.7 * rng.normal(size=(60, 300))
    members, others, noisy = (
        np.c_[rows, unit * rng.random(len(rows))] for rows in (members, others, noisy)
    )
    attack = sr.ReconstructionAttack(synthesizer=Fixed(noisy))
    result = attack.evaluate(sr.PCAProjector().fit(members), members, others)
    assert result.accuracy > result.control + 0.1
    assert result.leak_detected


def test_behind_a_scaler_no_audit_depends_on_the_units():
    def audit(rows):
        members, others = rows[:150], rows[150:]
        pipe = sr.make_pipeline(StandardScaler(), sr.PCAProjector(3)).fit(members)
        return [
            sr.MembershipInferenceAttack().evaluate(pipe, members, others).auc,
            *sr.ReconstructionAttack().evaluate(pipe, members, others).per_feature,
            *sr.InformedReconstructionAttack().evaluate(pipe, members).per_feature,
        ]

    assert_array_equal(audit(X * UNITS), audit(X))
