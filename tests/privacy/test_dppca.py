import copy
import multiprocessing
import pickle
import warnings

import numpy as np
import pytest
from joblib import parallel_config
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, optimize, sparse, stats
from sklearn.base import clone
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV

from skpca_robust import DPPCA, PCAProjector, make_pipeline
from skpca_robust.mechanisms import _noise
from skpca_robust.transformers import _dppca as _private

X = np.random.default_rng(0).random((200, 5))

# Many fits here are of noise alone, on purpose. test_dppca_warnings.py has these.
pytestmark = pytest.mark.filterwarnings(
    "ignore:The components are mostly noise",
    "ignore:An unseeded",
    "ignore:.*guarantee is empty",
)


@pytest.fixture
def diffprivlib():
    return pytest.importorskip("diffprivlib", exc_type=ImportError)


@pytest.fixture
def released_gram(monkeypatch):
    """Fit, and return the noised matrix that was decomposed."""

    def fit(pca, rows):
        seen = []
        decompose = _private.decompose
        with monkeypatch.context() as patch:
            patch.setattr(
                _private, "decompose", lambda g, *a: seen.append(g) or decompose(g, *a)
            )
            pca.fit(rows)
        return seen[0]

    return fit


@pytest.mark.parametrize(
    ("epsilon", "sigma"), [(0.1, 30.749566), (1, 3.730632), (5, 0.891868)]
)
@pytest.mark.filterwarnings("ignore:Rows were clipped")
def test_analytic_gaussian_scale(epsilon, sigma):
    pca = DPPCA(epsilon=epsilon, delta=1e-5, data_norm=2**-0.25).fit(X)
    assert pca.noise_scale_ == pytest.approx(sigma, abs=1e-6)


@pytest.mark.parametrize(("epsilon", "delta"), [(0.01, 1e-3), (2, 1e-9), (50, 1e-6)])
def test_gaussian_noise_spends_exactly_delta(epsilon, delta):
    sigma = _noise.analytic_sigma(epsilon, delta)
    start = 0.5 + epsilon * sigma**2

    def excess(x):
        return stats.norm.pdf(x, 1, sigma) - np.exp(epsilon) * stats.norm.pdf(
            x, 0, sigma
        )

    spent, _ = integrate.quad(excess, start, start + 20 * sigma, epsabs=0)
    assert spent == pytest.approx(delta, rel=1e-5)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("width", [2, 4, 8])
def test_no_pair_of_rows_exceeds_the_sensitivity(order, width):
    def change(pair):
        x, y = (3 * row / max(np.linalg.norm(row), 1) for row in pair.reshape(2, width))
        difference = np.outer(x, x) - np.outer(y, y)
        return (
            np.abs(np.triu(difference)).sum()
            if order == 1
            else np.linalg.norm(difference)
        )

    starts = np.random.default_rng(0).normal(size=(5, 2 * width))
    worst = max(-optimize.minimize(lambda p: -change(p), start).fun for start in starts)
    bound = _noise.gram_sensitivity(width, 3, order)
    assert (0.8 if order == 1 else 0.9999) * bound < worst <= bound * (1 + 1e-12)


def test_mirrored_bounds_give_the_same_noise():
    up, down = DPPCA(bounds=(0, 100)).fit(X), DPPCA(bounds=(-100, 0)).fit(-X)
    assert (
        up.noise_scale_
        == down.noise_scale_
        == pytest.approx(1e4 * DPPCA().fit(X / 9).noise_scale_)
    )


@pytest.mark.parametrize("sampler", ["numpy", "diffprivlib", "opendp"])
@pytest.mark.parametrize("delta", [0, 1e-5])
def test_noise_fits_its_distribution(released_gram, delta, sampler):
    pytest.importorskip(sampler, exc_type=ImportError)
    # OpenDP cannot be seeded, so it gets a level that chance does not reach.
    level = 1e-7 if sampler == "opendp" else 0.01
    pca = DPPCA(1, delta=delta, data_norm=2, sampler=sampler)
    noise = [
        released_gram(pca.set_params(random_state=s), np.zeros((9, 20)))
        for s in range(20 if sampler == "opendp" else 60)
    ]
    sigma = 3.730632 * 2**0.5 * 4
    on = stats.norm(0, sigma) if delta else stats.laplace(0, (20 / 2**0.5 + 1) * 4)
    off = stats.norm(0, sigma / 2**0.5) if delta else on
    assert stats.kstest(np.ravel([n.diagonal() for n in noise]), on.cdf).pvalue > level
    assert (
        stats.kstest(
            np.ravel([n[np.triu_indices(20, 1)] for n in noise]), off.cdf
        ).pvalue
        > level
    )


@pytest.mark.parametrize("delta", [0, 1e-5])
@pytest.mark.parametrize("domain", [{"bounds": (-1, 1)}, {"data_norm": 2}])
def test_the_mean_takes_a_tenth_of_the_budget(delta, domain):
    """In four columns, both domains have diameter 4 in L2 and 8 in L1."""
    pca = DPPCA(1, epsilon=10, delta=10 * delta, center=True, **domain)
    fits = [
        clone(pca).set_params(random_state=s).fit(np.zeros((2000, 4)))
        for s in range(150)
    ]
    noise = stats.norm(0, 4 * 3.730632) if delta else stats.laplace(0, 8)
    assert (
        stats.kstest(np.ravel([2000 * fit.mean_ for fit in fits]), noise.cdf).pvalue
        > 0.01
    )
    mean = np.abs(fits[0].mean_)
    radius = (
        np.linalg.norm(1 + mean) if "bounds" in domain else 2 + np.linalg.norm(mean)
    )
    rest = DPPCA(epsilon=9, delta=9 * delta, data_norm=radius).fit(np.zeros((9, 4)))
    assert fits[0].noise_scale_ == pytest.approx(rest.noise_scale_)


@pytest.mark.parametrize("domain", [{"bounds": (-1, 1)}, {"data_norm": 5**0.5}])
def test_an_outlier_moves_the_release_by_at_most_the_sensitivity(released_gram, domain):
    other = np.vstack([1e6 * np.ones(5), X[1:]])
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Rows were clipped")
        first, second = (
            released_gram(DPPCA(random_state=0, **domain), rows) for rows in (X, other)
        )
    change = first - second
    assert 1 < np.linalg.norm(change + np.triu(change, 1).T) <= 2**0.5 * 5


def test_fitted_attributes_come_from_the_noised_matrix(released_gram):
    pca = DPPCA(0.9, epsilon=20, center=True, random_state=0)
    gram = released_gram(pca, X)
    values, vectors = (part[..., ::-1] for part in np.linalg.eigh(gram, "U"))
    m = pca.n_components_
    told = pca.explained_variance_ratio_
    assert told[:-1].sum() < 0.9 <= told.sum()
    assert_allclose(pca.explained_variance_, values[:m] / 199)
    assert_allclose(np.abs(pca.components_ @ vectors[:, :m]), np.eye(m), atol=1e-9)


@pytest.mark.parametrize("center", [False, True])
def test_a_huge_budget_gives_exact_pca(center):
    private = DPPCA(3, epsilon=1e9, delta=0, center=center, random_state=0).fit(X)
    assert_allclose(
        private.transform(X), PCAProjector(3, center=center).fit_transform(X), atol=1e-5
    )


@pytest.mark.parametrize(
    ("name", "m", "data_norm"), [("a9a", 10, 14**0.5), ("mnist", 16, 12)]
)
def test_captures_98_percent_of_the_exact_variance(real_data, name, m, data_norm):
    rows = real_data(name)[0]
    private = DPPCA(m, delta=1e-5, data_norm=data_norm, random_state=0)
    ours, exact = (
        (pca.fit_transform(rows) ** 2).sum(dtype=float)
        for pca in (private, PCAProjector(m))
    )
    assert 0.98 < ours / exact < 1


def test_fit_changes_neither_the_data_nor_the_parameters():
    rows, pca = 3 * X, DPPCA(2, center=True, bounds=[[0] * 5, [1] * 5], random_state=0)
    params = copy.deepcopy(pca.get_params())
    with pytest.warns(UserWarning, match="clipped.*column 0.*Rescale"):
        assert_array_equal(pca.fit_transform(rows), pca.fit(rows).transform(rows))
    assert_array_equal(rows, 3 * X)
    assert pca.get_params() == params


def test_numpys_global_seed_does_not_fix_the_noise():
    fits = []
    for _ in range(2):
        np.random.seed(0)  # noqa: NPY002
        fits.append(DPPCA().fit(X).explained_variance_)
    assert not np.allclose(*fits)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"epsilon": 0}, "epsilon"),
        ({"epsilon": np.inf}, "finite"),
        ({"delta": 1}, "below 1"),
        ({"n_components": 0.9}, "share of the variance.*center=True"),
        ({"bounds": (0, np.inf)}, "finite bounds, or data_norm"),
        ({"data_norm": 0}, "data_norm"),
        ({"data_norm": "median"}, "a number, 'auto' or None"),
        ({"epsilon": 1e-12}, "cannot be computed.*at least 1e-06"),
        ({"delta": 1e-320}, "cannot be computed"),
        ({"data_norm": 1e-170}, "data_norm is 1e-170. Rescale"),
        ({"data_norm": 1e170}, "Rescale"),
        ({"data_norm": 1e-170, "standardize": True}, "Rescale"),
        ({"bounds": (0, 1e-170)}, "Rescale"),
        ({"bounds": (-1e200, 1e200)}, "Rescale"),
        (
            {"bounds": (0, None), "data_norm": 1, "standardize": True},
            "always needs bounds",
        ),
        ({"sampler": "secure"}, "sampler must be"),
    ],
)
def test_bad_settings_are_refused(params, message):
    with pytest.raises(ValueError, match=message):
        DPPCA(**params).fit(X)


def test_too_many_columns_are_refused():
    with pytest.raises(ValueError, match=r"20\.0 GB.*limit is 10000"):
        DPPCA(2).fit(sparse.eye_array(200, 50_000, format="csr"))


def test_scale_agrees_with_diffprivlib(diffprivlib):
    theirs = diffprivlib.mechanisms.GaussianAnalytic(
        epsilon=0.3, delta=1e-6, sensitivity=5 * 2**0.5
    )
    assert DPPCA(epsilon=0.3).fit(X).noise_scale_ == pytest.approx(
        theirs.variance(0) ** 0.5
    )


def test_clones_share_the_accountant(diffprivlib):
    accountant = diffprivlib.BudgetAccountant(epsilon=3.5, delta=0.1)
    pca = DPPCA(accountant=accountant)
    with pytest.raises(ValueError, match="NaN"):
        pca.fit(X * np.nan)
    for twin in (clone(pca), clone(make_pipeline(pca)), copy.deepcopy(pca)):
        twin.fit(X)
    assert accountant.total()[0] == 3

    class Untouchable:
        def __array__(self, *args, **kwargs):
            raise AssertionError("the data was read")

    with pytest.raises(diffprivlib.utils.BudgetError):
        pca.fit(Untouchable())


def test_a_search_spends_on_threads_and_refuses_in_processes(diffprivlib):
    accountant = diffprivlib.BudgetAccountant()
    pipe = make_pipeline(DPPCA(accountant=accountant), RidgeClassifier())
    search = GridSearchCV(
        pipe, {"dppca__epsilon": [1, 2]}, cv=2, n_jobs=2, error_score="raise"
    )
    with parallel_config(backend="threading"):
        search.fit(X, X[:, 0] > 0.5)
    assert accountant.total()[0] == 6 + search.best_params_["dppca__epsilon"]
    with pytest.raises(RuntimeError, match="another process"):
        search.fit(X, X[:, 0] > 0.5)


def test_a_saved_copy_transforms_but_does_not_fit(diffprivlib):
    accountant = diffprivlib.BudgetAccountant()
    pca = DPPCA(accountant=accountant).fit(X)
    loaded = pickle.loads(pickle.dumps(pca))
    assert_array_equal(loaded.transform(X), pca.transform(X))
    with pytest.raises(RuntimeError, match="set accountant again"):
        clone(loaded).fit(X)
    loaded.set_params(accountant=accountant).fit(X)
    assert len(accountant) == 2


@pytest.mark.skipif(
    "fork" not in multiprocessing.get_all_start_methods(), reason="needs fork"
)
def test_a_forked_copy_does_not_fit(diffprivlib):
    pca = DPPCA(accountant=diffprivlib.BudgetAccountant())

    def child():
        with pytest.raises(RuntimeError, match="another process"):
            clone(pca).fit(X)

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(60)
    assert process.exitcode == 0
