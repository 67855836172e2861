"""epsilon_add_remove, against measured sensitivities and other accountants."""

import pickle

import numpy as np
import pytest
from scipy import optimize, stats
from sklearn.base import clone

import skpca_robust as sr
from skpca_robust.data._people import People
from skpca_robust.mechanisms._samplers import Sampler
from skpca_robust.mechanisms._sums import NoisySums
from tests.privacy.saved_private import SAVED
from tests.privacy.test_groups import PCAS, STRANGERS, X, Y, mlp, with_stranger

dp = pytest.importorskip("dp_accounting")
pytestmark = pytest.mark.filterwarnings(
    "ignore::UserWarning", "ignore::sklearn.exceptions.InconsistentVersionWarning"
)


def gaussian_epsilon(mu, delta):
    def excess(epsilon):
        near, far = stats.norm.cdf([mu / 2 - epsilon / mu, -mu / 2 - epsilon / mu])
        return near - np.exp(epsilon) * far - delta

    return optimize.brentq(excess, 0, 200)


def accounted(delta, *events):
    accountant = dp.pld.PLDAccountant(value_discretization_interval=1e-3)
    return accountant.compose(dp.ComposedDpEvent(events)).get_epsilon(delta)


def training(model):
    noise = dp.GaussianDpEvent(model.noise_multiplier_)
    step = dp.PoissonSampledDpEvent(model.sampling_rate, noise)
    return dp.SelfComposedDpEvent(step, model.n_steps)


@pytest.fixture
def zeroing(monkeypatch):
    """Fit with a stranger, and replay the answers with that person's terms zeroed.

    Return, for each release, the change of its exact sum over the scale of its noise.
    """
    add, shares = Sampler.add, People.shares.func

    def changes(model, stranger):
        answers, found, data = [], [], with_stranger(*stranger)

        def record(self, values, *rest):
            answers.append((values.copy(), add(self, values, *rest)))
            return answers[-1][1].copy()

        def replay(self, values, scale, sensitivity, is_gaussian):
            # The batches come from the same stream.
            add(self, values, scale, sensitivity, is_gaussian)
            exact, answer = answers[len(found)]
            found.append(
                np.linalg.norm(values - exact, 2 if is_gaussian else 1) / scale
            )
            return answer.copy()

        with monkeypatch.context() as patch:
            patch.setattr(Sampler, "add", record)
            clone(model).fit(*data)
            patch.setattr(Sampler, "add", replay)
            zeroed = property(lambda it: shares(it) * (it.owners < it.count - 1))
            patch.setattr(People, "shares", zeroed)
            clone(model).fit(*data)
        return np.array(found)

    return changes


@pytest.mark.parametrize("delta", [0, 1e-6])
@pytest.mark.parametrize("params", PCAS, ids=str)
def test_zeroing_a_person_costs_dppca_no_more_than_it_says(zeroing, params, delta):
    pca = sr.DPPCA(epsilon=60, delta=delta, **params)
    report = sr.privacy_report(pca.fit(*with_stranger(*STRANGERS[0])))
    pca.set_params(random_state=0)
    changes = np.array([zeroing(pca, stranger) for stranger in STRANGERS])
    # Each query may have its own worst person. The Gram matrix is the last two releases.
    order = 2 if delta else 1
    costs = (changes[:, :-2] ** order).max(axis=0).sum()
    costs += (changes[:, -2:] ** order).sum(axis=1).max()
    measured = gaussian_epsilon(costs**0.5, delta) if delta else costs
    assert measured <= report.epsilon_add_remove * (1 + 1e-9) < report.epsilon
    is_tight = delta and not params.get("standardize")
    assert measured > (0.94 if is_tight else 0.6) * report.epsilon_add_remove


@pytest.mark.parametrize(
    "params",
    [{"class_weight": "balanced"}, {"threat": sr.Threat("l2", 0.3, bounds=None)}],
    ids=["balanced", "threat"],
)
def test_zeroing_a_person_moves_a_step_of_training_by_1(zeroing, monkeypatch, params):
    model = mlp(max_grad_norm=0.1, **params).fit(X, Y)
    batch, release, is_first = NoisySums.batch, NoisySums.release, []
    monkeypatch.setattr(NoisySums, "batch", lambda *a: is_first.append(1) or batch(*a))
    monkeypatch.setattr(
        NoisySums, "release", lambda *a: is_first.append(0) or release(*a)
    )
    greatest = []
    for stranger in [STRANGERS[-1], (np.full((400, 3), -9.0), [1] * 400)]:
        is_first.clear()
        changes = zeroing(model, stranger) * model.noise_multiplier_
        steps = np.cumsum(is_first)[np.equal(is_first, 0)][: len(changes)]
        greatest.append(np.bincount(steps, changes**2).max())
    assert max(greatest) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(
    ("epsilon", "rate", "n_steps"), [(1, 0.05, 30), (6, 0.02, 300), (6, 1, 4)]
)
def test_training_agrees_with_the_add_or_remove_accountant(epsilon, rate, n_steps):
    model = mlp(epsilon=epsilon, sampling_rate=rate, n_steps=n_steps, random_state=None)
    ours = sr.privacy_report(model.fit(X, Y), 1e-5).epsilon_add_remove
    assert ours == pytest.approx(accounted(1e-5, training(model)), rel=0.004)
    if rate == 1:
        assert ours >= gaussian_epsilon(n_steps**0.5 / model.noise_multiplier_, 1e-5)


def test_a_pipeline_agrees_with_it_too():
    steps = (
        sr.DPPCA(data_norm=2, delta=0),
        sr.DPPCA(data_norm=3),
        mlp(random_state=None),
    )
    pipe = sr.set_privacy_budget(sr.make_pipeline(*steps), 3, 1e-6).fit(X, Y)
    # A row of norm R is R squared of the Gram matrix, in the Frobenius norm.
    gram = dp.GaussianDpEvent(pipe[1].noise_scale_ / 3**2)
    expected = pipe[0].epsilon / 2**0.5 + accounted(1e-6, gram, training(pipe[2]))
    report = sr.privacy_report(pipe)
    assert report.epsilon_add_remove == pytest.approx(expected, rel=0.004)
    assert "as Opacus counts, epsilon is 1." in repr(report)


@pytest.mark.parametrize("grid", [{"dppca__n_components": [1, 2]}, {}], ids=str)
def test_a_search_costs_what_its_noise_adds_up_to(monkeypatch, grid):
    """With full batches every query is Gaussian, so their costs add in closed form."""
    add, batch, costs = Sampler.add, NoisySums.batch, []

    def of_a_pca(self, values, scale, sensitivity, is_gaussian):
        if sensitivity == pytest.approx(2**0.5 * 9):
            costs.append((9 / scale) ** 2)
        return add(self, values, scale, sensitivity, is_gaussian)

    def of_a_step(self, people):
        costs.append(self.run.noise_multiplier**-2)
        return batch(self, people)

    monkeypatch.setattr(Sampler, "add", of_a_pca)
    monkeypatch.setattr(NoisySums, "batch", of_a_step)
    head = mlp(sampling_rate=1, n_steps=4, random_state=None)
    pipe = sr.make_pipeline(sr.DPPCA(data_norm=3), head)
    search = sr.DPGridSearch(pipe, grid, epsilon=6, delta=1e-6).fit(X, Y)
    exact = gaussian_epsilon(sum(costs) ** 0.5, 1e-6)
    for model in (search, search.best_estimator_):
        assert exact <= sr.privacy_report(model).epsilon_add_remove < 1.004 * exact


def test_a_search_covers_whichever_candidate_could_have_won():
    def figure(values):
        pipe = sr.make_pipeline(
            sr.DPPCA(bounds=(-9, 9)), mlp(n_steps=4, random_state=None)
        )
        search = sr.DPGridSearch(
            pipe, {"dppca__standardize": values}, epsilon=6, delta=1e-6
        )
        return sr.privacy_report(search.fit(X, Y)).epsilon_add_remove

    cheap, either, dear = map(figure, ([False] * 2, [False, True], [True] * 2))
    # Only one trial of the two is cheaper, and the final fit is most of the cost.
    assert cheap + 0.7 * (dear - cheap) < either < dear


@pytest.mark.parametrize("epsilon", [1e-6, 1e-3, 1e4, 1e12])
@pytest.mark.parametrize("delta", [0, 1e-100, 1e-6, 0.5])
def test_extreme_budgets_have_one(epsilon, delta):
    pca = sr.DPPCA(epsilon=epsilon, delta=delta, data_norm="auto", center=True).fit(X)
    assert 0 < sr.privacy_report(pca).epsilon_add_remove <= epsilon


@pytest.mark.parametrize(
    "path", sorted(SAVED.glob("private-*/pipeline.pickle")), ids=str
)
def test_a_saved_pipeline_has_the_figure_of_a_fresh_fit(path):
    pipe = pickle.loads(path.read_bytes())
    saved = sr.privacy_report(pipe)
    rows = np.random.default_rng(0).normal(size=(pipe[0].n_samples_, 3))
    pipe.set_params(**{"dppca-1__sampler": "numpy", "dpmlpclassifier__threat": None})
    fresh = sr.privacy_report(pipe.fit(rows, np.resize(["no", "yes"], len(rows))))
    assert saved.unit == "row"
    assert saved.epsilon_add_remove == pytest.approx(fresh.epsilon_add_remove, rel=1e-3)


def test_what_was_saved_without_enough_to_derive_it_has_none():
    folder = SAVED / "release-f64a9f4"
    search = pickle.loads((folder / "tables.pickle").read_bytes())["private search"]
    report = pickle.loads((folder / "results.pickle").read_bytes())["report"]
    pca = pickle.loads((SAVED / "private-3" / "pipeline.pickle").read_bytes())[0]
    state = vars(pca) | {"standardize": False}
    state["_spent"] = {k: v for k, v in pca._spent.items() if k != "zeroed_events"}
    (changed := sr.DPPCA()).__setstate__(state)
    for found in (report, sr.privacy_report(search), sr.privacy_report(changed)):
        assert (found.is_private, found.unit, found.epsilon_add_remove) == (
            True,
            "row",
            None,
        )
        assert found.to_dict()["epsilon_add_remove"] is None


def test_settings_changed_after_the_fit_do_not_lower_it():
    pca = sr.DPPCA(standardize=True, bounds=(-9, 9)).fit(X)
    report = sr.privacy_report(pca)
    saved = pickle.dumps(pca.set_params(standardize=False, epsilon=0.1))
    assert sr.privacy_report(pickle.loads(saved)) == report
