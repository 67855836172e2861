"""DPPCA says when a true figure would mislead, and is otherwise silent."""

import pickle

import numpy as np
import pytest
from scipy import stats
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.ensemble import BaggingClassifier
from sklearn.linear_model import RidgeClassifier
from sklearn.preprocessing import minmax_scale, normalize

from skpca_robust import DPPCA, make_pipeline
from skpca_robust.mechanisms._noise import Mechanism, analytic_sigma

DIGITS = load_digits().data / 16
CANCER = minmax_scale(load_breast_cancer().data)
FLAT = np.random.default_rng(0).random((3000, 20))

silent = pytest.mark.filterwarnings("error")


@silent
@pytest.mark.parametrize(
    ("params", "rows"),
    [
        ({}, DIGITS),
        ({"data_norm": "auto"}, DIGITS),
        ({"data_norm": np.median(np.linalg.norm(DIGITS, axis=1))}, DIGITS),
        ({"data_norm": 1}, normalize(DIGITS)),
        ({"center": True, "epsilon": 10}, DIGITS),
        ({"standardize": True, "bounds": (-50, 50)}, FLAT[:, :5]),
    ],
)
def test_ordinary_use_is_silent(params, rows):
    assert DPPCA(2, random_state=0, **params).fit(rows).n_components_ == 2


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"delta": 1 / len(DIGITS)}, "at least 1/n.*guarantee is empty"),
        ({"epsilon": 1000}, "epsilon=1000.*guarantee is empty"),
        ({"data_norm": 0.1}, "shrinks most.*do not publish"),
        ({"epsilon": 0.01}, "mostly noise"),
        ({"delta": 0}, "mostly noise"),
    ],
)
def test_a_misleading_fit_warns_at_the_callers_line(params, message):
    with pytest.warns(UserWarning, match=message) as caught:
        DPPCA(2, random_state=0, **params).fit(DIGITS)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.filterwarnings("ignore:The components are mostly noise")
def test_scales_that_noise_hid_get_a_warning():
    with pytest.warns(UserWarning, match="hid the standard deviation"):
        DPPCA(standardize=True, bounds=(-1e3, 1e3), random_state=0).fit(CANCER)


@pytest.mark.parametrize("width", [2, 30])
@pytest.mark.parametrize("delta", [0, 1e-6])
@pytest.mark.parametrize("center", [False, True])
def test_pure_noise_nearly_always_warns(recwarn, width, delta, center):
    for seed in range(40):
        DPPCA(1, delta=delta, data_norm=1, center=center, random_state=seed).fit(
            np.zeros((500, width))
        )
    assert sum("mostly noise" in str(w.message) for w in recwarn) >= 34


@pytest.mark.filterwarnings("ignore:The components are mostly noise")
@pytest.mark.parametrize(
    "rows", [DIGITS, CANCER, FLAT], ids=["digits", "cancer", "flat"]
)
@pytest.mark.parametrize("epsilon", [1, 10, 50])
def test_noise_is_not_counted_as_explained_variance(rows, epsilon):
    covariance, excess = np.cov(rows.T), []
    for seed in range(5):
        pca = DPPCA(5, epsilon=epsilon, center=True, random_state=seed).fit(rows)
        kept = np.trace(pca.components_ @ covariance @ pca.components_.T)
        excess.append(pca.explained_variance_ratio_.sum() - kept / covariance.trace())
    assert np.mean(excess) < 0.03
    assert epsilon < 50 or np.mean(excess) > -0.1


@silent
def test_a_seed_from_an_ensemble_is_refused():
    member = make_pipeline(DPPCA(2, data_norm=5), RidgeClassifier())
    with pytest.raises(ValueError, match=r"ensemble.*saved with the model"):
        BaggingClassifier(member, n_estimators=1).fit(DIGITS, DIGITS[:, 20] > 0.5)
    assert clone(DPPCA()).set_params(random_state=1).random_state == 1


@pytest.mark.parametrize("epsilon", [1e-6, 1e-3, 1, 1e3])
@pytest.mark.parametrize("delta", [1e-100, 1e-16, 1e-6])
def test_every_accepted_budget_gets_enough_noise(epsilon, delta):
    mp = pytest.importorskip("mpmath").mp.clone()
    mp.dps = 60

    def spent(sigma):
        near, far = 1 / (2 * mp.mpf(sigma)), epsilon * mp.mpf(sigma)
        return mp.ncdf(near - far) - mp.exp(epsilon) * mp.ncdf(-near - far)

    sigma = analytic_sigma(epsilon, delta)
    assert spent(sigma) <= delta < spent(sigma * (1 - 1e-5))


@pytest.mark.filterwarnings("ignore:The components are mostly noise")
def test_bounds_far_from_zero_do_not_round_the_noise_away(monkeypatch):
    perturb, added = Mechanism.perturb, []

    def spy(self, values, sensitivity):
        noised = perturb(self, values, sensitivity)
        added.append((noised - values) / self.scale(sensitivity))
        return noised

    monkeypatch.setattr(Mechanism, "perturb", spy)
    pca = DPPCA(1, epsilon=50, bounds=(1e15, 1e15 + 1), center=True, random_state=0)
    pca.fit(np.full((2000, 100), 1e15))
    assert stats.kstest(added[0], stats.norm.cdf).pvalue > 0.01


def test_an_unseeded_model_holds_no_generator():
    assert b"numpy.random" not in pickle.dumps(DPPCA(2, data_norm=5).fit(DIGITS))


def test_the_default_accountant_is_not_charged():
    diffprivlib = pytest.importorskip("diffprivlib", exc_type=ImportError)
    with diffprivlib.BudgetAccountant() as accountant:
        DPPCA(2, data_norm=5).fit(DIGITS)
        assert len(accountant) == 0
        DPPCA(2, data_norm=5, accountant=accountant).fit(DIGITS)
        assert len(accountant) == 1
