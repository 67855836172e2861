"""DPGridSearch: what it spends, what it keeps, and what it chooses."""

import pickle
from copy import copy
from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pytest
import skops.io
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import skpca_robust as sr
from skpca_robust.data._frames import categories
from skpca_robust.data._rows import Rows
from skpca_robust.mechanisms._composition import composed_epsilon
from skpca_robust.mechanisms._events import (
    Gaussian,
    Laplace,
    OneOf,
    Training,
    restored,
    stored,
)
from skpca_robust.mechanisms._noise import analytic_sigma
from skpca_robust.mechanisms._samplers import Sampler
from skpca_robust.mechanisms._sums import NoisySums
from skpca_robust.search._scores import noised_leads
from tests.privacy.test_private_classifier import sums_of

pytest.importorskip("dp_accounting")
pytestmark = pytest.mark.filterwarnings("ignore:The components are mostly noise")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(4000, 3)) * [3, 2, 1]
Y = (X[:, 2] > 0) * 1
GRID = {"pca__n_components": [1, 3, 2]}


def pipeline(**params):
    settings = {
        "classes": [0, 1],
        "n_steps": 20,
        "sampling_rate": 1,
        "learning_rate": 0.3,
    }
    mlp = sr.DPMLPClassifier((), **settings | params)
    return sr.Pipeline([("pca", sr.DPPCA(3, data_norm=5)), ("mlp", mlp)])


def search(grid=GRID, estimator=None, **params):
    settings = {"epsilon": 3, "delta": 1e-6} | params
    return sr.DPGridSearch(estimator or pipeline(), grid, **settings)


@pytest.fixture(scope="module")
def fitted():
    return search().fit(X, Y)


def test_it_finds_the_only_candidate_that_sees_the_signal(fitted):
    assert fitted.best_params_ == {"pca__n_components": 3}
    assert fitted.score(X, Y) > 0.9
    balanced = copy(fitted).set_params(scoring="balanced_accuracy")
    assert balanced.score(X, Y) == balanced_accuracy_score(Y, fitted.predict(X))
    assert {name for name in vars(fitted) if name.endswith("_")} == {
        "best_params_",
        "best_estimator_",
    }


@pytest.mark.parametrize("grid", [GRID, {"mlp__n_steps": [10, 30]}, {}], ids=str)
@pytest.mark.parametrize("scoring", ["accuracy", "balanced_accuracy"])
def test_the_noise_that_was_drawn_adds_up_to_the_budget(monkeypatch, grid, scoring):
    """With full batches every query is Gaussian, so their costs add in closed form."""
    add, batch, costs = Sampler.add, NoisySums.batch, []

    def of_a_pca(self, values, scale, sensitivity, is_gaussian):
        # The diagonal of the Gram matrix stands for that whole query.
        if sensitivity == pytest.approx(2**0.5 * 25):
            costs.append((sensitivity / scale) ** 2)
        return add(self, values, scale, sensitivity, is_gaussian)

    def of_a_step(self, people):
        costs.append((2 / self.run.noise_multiplier) ** 2)
        return batch(self, people)

    monkeypatch.setattr(Sampler, "add", of_a_pca)
    monkeypatch.setattr(NoisySums, "batch", of_a_step)
    report = sr.privacy_report(search(grid, scoring=scoring).fit(X, Y))
    assert 0.97 < sum(costs) * analytic_sigma(3, 1e-6) ** 2 <= 1
    assert sum(costs) * analytic_sigma(report.epsilon, 1e-6) ** 2 <= 1
    assert report.epsilon <= 3


@pytest.mark.parametrize("n_groups", [1, 3])
@pytest.mark.parametrize("n_models", [2, 3, 6])
def test_no_rows_term_in_the_scores_is_longer_than_1(monkeypatch, n_models, n_groups):
    lengths = []
    monkeypatch.setattr(
        NoisySums, "release", lambda _, total: lengths.append(total @ total) or total
    )
    for passes in product([0.0, 1.0], repeat=n_models):
        noised_leads(
            np.array([passes]), np.eye(n_groups, 1, dtype=bool), sums_of(1, 1, 1)
        )
    assert 0.88 < max(lengths) <= 1 + 1e-12


def test_without_noise_the_leads_are_those_of_balanced_accuracy():
    passes, y = RNG.random((900, 3)) < [0.5, 0.6, 0.9], np.arange(900) < 100
    recalls = (passes[y].mean(axis=0) + passes[~y].mean(axis=0)) / 2
    leads = noised_leads(passes * 1.0, [y, ~y], sums_of(1, 1, 1e-30))
    assert np.corrcoef(leads, recalls)[0, 1] == pytest.approx(1)


def test_a_choice_of_events_costs_no_less_than_the_worst():
    before, gaussian = Training(0.1, 50, 6.0), Gaussian(1, 1e-6)
    options = (
        (gaussian,),
        (Training(0.01, 3, 0.6),),
        (Laplace(0.6),),
        (Gaussian(0.2, 1e-6),),
    )
    each = [composed_epsilon([before, OneOf((option,))], 1e-6) for option in options]
    assert each[0] == pytest.approx(
        composed_epsilon([before, gaussian], 1e-6), rel=1e-3
    )
    assert composed_epsilon([before, OneOf(options[::3])], 1e-6) == pytest.approx(
        each[0]
    )
    assert composed_epsilon([before, OneOf(options)], 1e-6) >= max(each)
    assert restored(stored((before, OneOf(options)))) == (before, OneOf(options))


def test_the_report_counts_the_search_once_wherever_it_is_met(fitted):
    final = fitted.best_estimator_
    trusted = skops.io.get_untrusted_types(data=(saved := skops.io.dumps(fitted)))
    for model in (
        fitted,
        final,
        final[:1],
        pickle.loads(pickle.dumps(final)),
        skops.io.loads(saved, trusted=trusted),
        FixedThresholdClassifier(FrozenEstimator(fitted), threshold=0.3).fit(X, Y),
    ):
        assert sr.privacy_report(model).epsilon == pytest.approx(3, rel=0.01)
    assert 2 < sr.privacy_report(clone(final).fit(X, Y)).epsilon < 2.5
    refitted = pickle.loads(pickle.dumps(fitted))
    refitted.best_estimator_.fit(X, Y)
    assert sr.privacy_report(refitted).epsilon > 3.8


@pytest.mark.parametrize(
    "step",
    [
        StandardScaler(),
        SimpleImputer(),
        SimpleImputer(strategy="constant"),
        OneHotEncoder(),
        MissingIndicator(),
        FunctionTransformer(lambda rows: rows - rows.mean(axis=0)),
        FrozenEstimator(StandardScaler().fit(X)),
        make_column_transformer((StandardScaler(), [0]), remainder="passthrough"),
        make_column_transformer((OneHotEncoder(categories=[[0, 1]]), [0])),
        make_column_transformer(("passthrough", lambda rows: [0])),
    ],
    ids=lambda step: type(step).__name__,
)
def test_a_step_that_is_not_private_is_refused_before_a_row_is_read(step):
    estimator = sr.Pipeline([("scale", "passthrough"), *pipeline().steps])
    with pytest.raises(ValueError, match=r"step 'scale.*is not private"):
        search([{}, {"scale": [step]}], estimator).fit(None, None)
    with pytest.raises(ValueError, match=r"step 'scale.*is not private"):
        sr.set_privacy_budget(estimator.set_params(scale=step), 1, 1e-6)


def test_what_only_a_fit_shows_is_refused_too():
    fill = SimpleImputer(strategy="constant", keep_empty_features=True)
    found = search(estimator=sr.Pipeline([("fill", fill), *pipeline().steps]))
    with pytest.raises(ValueError, match=r"would not be private.*cast to float64"):
        found.fit(pd.DataFrame(X, columns=list("abc"), dtype="float32"), Y)
    assert not hasattr(found, "best_estimator_")
    with pytest.raises(ValueError, match="fitted beforehand"):
        search(estimator=pipeline().fit(X, Y)).fit(X, Y)


def test_a_seeded_search_runs_and_is_not_private():
    assert not sr.privacy_report(search(random_state=0).fit(X, Y)).is_private


@pytest.mark.parametrize("is_in_grid", [False, True])
def test_a_public_step_stays_public_in_the_report(is_in_grid):
    frozen = FrozenEstimator(StandardScaler().fit(X[:50] + 1))
    first = "passthrough" if is_in_grid else frozen
    estimator = sr.Pipeline([("scale", first), *pipeline().steps])
    grid = {"mlp__n_steps": [9, 20]} | ({"scale": [frozen]} if is_in_grid else {})
    found = search(grid, estimator, public=["scale"]).fit(X, Y)
    for model in (found, found.best_estimator_, sr.Pipeline([("s", found)])):
        assert 2.9 < sr.privacy_report(model).epsilon <= 3
    outer = sr.Pipeline([("scale", StandardScaler().fit(X)), ("s", found)])
    assert not sr.privacy_report(outer).is_private


def test_no_word_covers_a_step_that_the_search_itself_would_fit():
    estimator = sr.Pipeline([("scale", StandardScaler()), *pipeline().steps])
    with pytest.raises(ValueError, match="FrozenEstimator"):
        search(estimator=estimator, public=["scale"]).fit(X, Y)
    with pytest.raises(ValueError, match="FrozenEstimator"):
        search(estimator=pipeline(random_state=0), public=["mlp"]).fit(X, Y)
    with pytest.raises(ValueError, match=r"public names \['scaler'\]"):
        sr.set_privacy_budget(estimator, 1, 1e-6, public="scaler")


def test_the_winner_of_an_ordinary_search_is_not_private():
    found = GridSearchCV(pipeline(), {"mlp__n_steps": [9, 20]}, cv=2).fit(X, Y)
    report = sr.privacy_report(found.best_estimator_)
    assert not report.is_private
    assert "DPGridSearch" in repr(report)
    assert sr.privacy_report(clone(found.best_estimator_).fit(X, Y)).is_private


def test_a_refit_does_not_clear_the_trials():
    found = search(estimator=pipeline(random_state=0)).fit(X, Y)
    assert repr(sr.privacy_report(found)).count("its seed") == 1
    found.best_estimator_.set_params(mlp__random_state=None).fit(X, Y)
    assert not sr.privacy_report(found).is_private


def test_a_scorers_generator_does_not_count_the_rows():
    states = []
    for size in (3, 12):
        seed = np.random.RandomState(0)
        scorer = sr.RobustnessScorer(bounds=None, max_samples=size, random_state=seed)
        search({"mlp__n_steps": [9, 20]}, scoring=scorer).fit(X, Y)
        states.append(seed.randint(2**30))
    assert states[0] == states[1]


def test_no_swap_ends_on_a_category_that_another_row_put_in_the_dtype():
    rows = pd.DataFrame({"x": X[:40, 2], "c": pd.Categorical([0, 1] * 19 + [1, 10**4])})
    threat = sr.Threat(mutable=["c"], categorical=["c"], bounds=None)
    scorer = sr.RobustnessScorer(threat=threat, attack="search")
    estimator = pipeline().set_params(pca="passthrough")
    with pytest.raises(ValueError, match="categories are unknown"):
        search({"mlp__n_steps": [9, 20]}, estimator, scoring=scorer).fit(rows, Y[:40])


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_the_scorers_rows_list_no_categories(monkeypatch, library):
    jobs = ["cook", "vet"] * 19 + [None, "spy"]
    rows = pd.DataFrame({"job": pd.Categorical(jobs)})
    if library == "polars":
        rows = pl.DataFrame({"job": jobs}, {"job": pl.Enum(["cook", "spy", "vet"])})
    call, seen = sr.RobustnessScorer.__call__, []

    def spy(self, model, row, y):
        seen.append((*Rows(row).column(0), categories(row, 0)))
        return call(self, model, row, y)

    monkeypatch.setattr(sr.RobustnessScorer, "__call__", spy)
    encoder = sr.SchemaEncoder({"job": ["cook", "vet"]})
    scorer = sr.RobustnessScorer(threat=sr.Threat(categorical=["job"], bounds=None))
    estimator = pipeline().set_params(pca=encoder)
    search({"mlp__n_steps": [9, 20]}, estimator, scoring=scorer).fit(rows, Y[:40])
    assert seen == [(job, []) for job in jobs] * 2


def test_a_robustness_scorer_gets_one_row_at_a_time(monkeypatch):
    y = RNG.integers(2, size=4000)
    rows = np.c_[4 * y - 2 + RNG.normal(size=4000), 0.6 * y - 0.3, 0 * y]
    threat = sr.Threat("linf", 1, bounds=None, mutable=[1])
    call, sizes = sr.RobustnessScorer.__call__, []

    def spy(self, model, rows, y):
        sizes.append(len(y))
        return call(self, model, rows, y)

    monkeypatch.setattr(sr.RobustnessScorer, "__call__", spy)
    scorer = sr.RobustnessScorer(threat=threat, certify=True, max_samples=120)
    estimator = pipeline(learning_rate=1).set_params(pca="passthrough")
    grid = {"mlp__threat": [None, threat]}
    found = search(grid, estimator, scoring=scorer, epsilon=8).fit(
        rows * [0.2, 3, 1], y
    )
    assert set(sizes) == {1}
    assert 140 < len(sizes) < 340
    assert found.best_params_ == {"mlp__threat": threat}
    assert 7.8 < sr.privacy_report(found).epsilon <= 8


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"scoring": "roc_auc"}, "one row's part is bounded"),
        (
            {"scoring": sr.RobustnessScorer(attack=lambda module, X, y, norm, eps: X)},
            "could keep the rows",
        ),
        ({"grid": {"mlp__epsilon": [1, 2]}}, "the search sets each step's budget"),
        ({"grid": {"mlp__n_steps": range(1, 99)}}, "from 1 to 50"),
        ({"grid": {}, "estimator": StandardScaler()}, "no private step"),
        ({"delta": 0}, "delta of at least"),
        ({"epsilon": 1e-5}, "too small to share"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        search(**settings).fit(X, Y)
