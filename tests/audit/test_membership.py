import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.decomposition import PCA
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold, cross_val_score
from sklearn.preprocessing import StandardScaler

from skpca_robust import DPPCA, MembershipInferenceAttack, PCAProjector, make_pipeline
from skpca_robust.audit import _blockwise
from skpca_robust.audit._membership_result import summarize
from skpca_robust.data import _matrices as _rows
from skpca_robust.mechanisms import _noise

pytestmark = pytest.mark.filterwarnings(
    "ignore:Rows were clipped", "ignore:.*mostly noise", "ignore:.*guarantee is empty"
)


@pytest.fixture
def groups(digits):
    return digits[0][:300], digits[0][300:600]


def test_plain_attack_ranks_by_reconstruction_error(groups):
    pca, rows = PCA(20).fit(groups[0]), np.vstack(groups)
    result = MembershipInferenceAttack(calibrate=False, n_intercepted=9).evaluate(
        pca, *groups
    )
    top = PCA(9).fit(groups[0])
    errors = ((top.inverse_transform(top.transform(rows)) - rows) ** 2).sum(axis=1)
    assert_allclose(result.scores, -errors, rtol=1e-3)
    assert result.auc == pytest.approx(
        roc_auc_score(np.arange(600) < 300, result.scores)
    )
    cut = np.sort(result.scores[300:])[-31]
    assert result.tpr_at(0.1) == (result.scores[:300] > cut).mean()


def test_mnist_leaks_from_exact_pca_and_not_from_dppca(real_data):
    members, others = np.split(
        np.random.default_rng(0).permutation(real_data("mnist")[0][:1000, ::3]), 2
    )
    attack = MembershipInferenceAttack()
    assert attack.evaluate(PCAProjector(60).fit(members), members, others).auc >= 0.95
    private = attack.evaluate(
        DPPCA(60, data_norm=7, random_state=0).fit(members), members, others
    )
    assert private.interval[0] < 0.5 < private.interval[1]
    assert "no leak detected" in repr(private)


def test_keeping_every_component_is_not_mistaken_for_safety(groups):
    assert (
        MembershipInferenceAttack().evaluate(PCAProjector().fit(groups[0]), *groups).auc
        > 0.85
    )


def test_erratic_rows_do_not_hide_the_leak_at_few_false_alarms(digits):
    members, others = digits[0][::2], digits[0][1::2]
    pca = PCAProjector(50).fit(members)
    result = MembershipInferenceAttack().evaluate(pca, members, others)
    assert result.auc > 0.7
    assert result.tpr_at(0.01) > 0.03


def test_a_pca_of_other_rows_is_refused(digits, groups):
    pca = PCAProjector(20).fit(digits[0][600:900])
    with pytest.raises(ValueError, match="not fitted on members"):
        MembershipInferenceAttack().evaluate(pca, *groups)


def test_the_audit_passes_dppca_and_catches_too_little_noise(monkeypatch):
    members, others = np.random.default_rng(0).normal(size=(2, 300, 120))

    def audit():
        pca = DPPCA(epsilon=1, data_norm=1, random_state=0).fit(members)
        return (
            MembershipInferenceAttack()
            .evaluate(pca, members, others)
            .epsilon_lower_bound
        )

    assert audit() < 1
    monkeypatch.setattr(_noise, "analytic_sigma", lambda epsilon, delta: 0.01)
    assert audit() > 1.5


def test_bound_and_interval_cover_the_truth_of_a_known_mechanism():
    """Laplace noise of scale 1 on a shift of 1 has epsilon 1, and a known AUC."""
    rng, is_member = np.random.default_rng(0), np.arange(2000) < 1000
    results = [
        summarize(rng.laplace(is_member), is_member, 0, seed) for seed in range(100)
    ]
    bounds = np.array([result.epsilon_lower_bound for result in results])
    assert (bounds > 1).mean() <= 0.05
    assert np.median(bounds) > 0.6
    auc = 1 - 0.75 / np.e
    n_covered = sum(
        low < auc < high for low, high in (result.interval for result in results)
    )
    assert stats.binomtest(n_covered, 100, 0.95).pvalue > 0.01


def test_too_few_non_members_for_a_rate_are_refused(groups):
    result = MembershipInferenceAttack().evaluate(
        PCAProjector(9).fit(groups[0]), groups[0], groups[1][:50]
    )
    with pytest.raises(ValueError, match="50 non-members are too few"):
        result.tpr_at(0.001)


def test_as_a_scorer_the_members_are_the_training_fold(groups):
    X = np.vstack([groups[0], groups[0][:40]])
    y, cv = X[:, 20] > 0.5, KFold(3)
    pipe = make_pipeline(StandardScaler(), PCAProjector(20), RidgeClassifier())
    scores = cross_val_score(
        pipe, X, y, cv=cv, scoring=MembershipInferenceAttack(X), error_score="raise"
    )
    expected = [
        -MembershipInferenceAttack()
        .evaluate(pipe.fit(X[train], y[train]), X[train], X[test])
        .auc
        for train, test in cv.split(X)
    ]
    assert_allclose(scores, expected, atol=0.03)
    assert scores.max() < -0.7


def test_as_a_scorer_it_refuses_data_that_cannot_be_the_training_set(groups):
    members, others = groups
    pca, both = PCAProjector(5).fit(members), np.vstack(groups)
    for data, validation in [
        (members, others),
        (both[1:], others),
        (both, members),
        (others, others),
    ]:
        with pytest.raises(ValueError, match=r"cannot be (the|its) training set"):
            MembershipInferenceAttack(data)(pca, validation)
    with pytest.raises(ValueError, match="data=X"):
        MembershipInferenceAttack()(pca, others)


def test_an_auc_below_a_half_is_no_leak():
    is_member = np.arange(1000) < 500
    result = summarize(
        np.random.default_rng(0).normal(-0.3 * is_member), is_member, 0, 0
    )
    assert result.interval[1] < 0.5
    assert not result.leak_detected


@pytest.mark.parametrize(("n_rows", "shift"), [(5, 0), (10, 2), (30, 3)])
def test_the_interval_covers_with_few_rows_and_near_an_auc_of_one(n_rows, shift):
    rng, is_member = np.random.default_rng(0), np.arange(2 * n_rows) < n_rows
    auc = stats.norm.cdf(shift / 2**0.5)
    results = (
        summarize(rng.normal(shift * is_member), is_member, 0, 0) for _ in range(60)
    )
    assert sum(r.interval[0] <= auc <= r.interval[1] for r in results) >= 57


@pytest.mark.parametrize(
    "settings", [{"standardize": True}, {"data_norm": "auto", "center": True}], ids=str
)
def test_dppca_that_finds_its_own_scales_is_audited_quietly(groups, settings, recwarn):
    weak, strong = (
        DPPCA(50, epsilon=epsilon, random_state=0, **settings).fit(groups[0])
        for epsilon in (1000, 0.5)
    )
    recwarn.clear()
    assert MembershipInferenceAttack().evaluate(weak, *groups).auc > 0.75
    assert not MembershipInferenceAttack().evaluate(strong, *groups).leak_detected
    assert not recwarn.list


@pytest.mark.parametrize("scaler", ["passthrough", StandardScaler()], ids=str)
def test_memory_grows_with_the_scores_and_not_with_the_rows(monkeypatch, scaler):
    for module in (_blockwise, _rows):
        monkeypatch.setattr(module, "BLOCK_SIZE", 20_000)

    def peak(n_rows):
        members, others = np.random.default_rng(0).random((2, n_rows // 2, 100))
        pipe = make_pipeline(scaler, PCAProjector(3)).fit(members)
        tracemalloc.start()
        MembershipInferenceAttack().evaluate(pipe, members, others)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    # A row takes 800 bytes.
    assert (peak(8_000) - peak(4_000)) / 4_000 < 200
