"""Audits on neighbouring data sets: none may show more than the claimed epsilon."""

from unittest import mock

import numpy as np
import pytest
from scipy import stats
from sklearn.model_selection import FixedThresholdClassifier

from skpca_robust import (
    DPPCA,
    DPGridSearch,
    DPMLPClassifier,
    Threat,
    make_pipeline,
    set_privacy_budget,
)
from skpca_robust.mechanisms._noise import analytic_sigma
from skpca_robust.mechanisms._samplers import Sampler
from skpca_robust.training import _private

pytest.importorskip("dp_accounting")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

EPSILON, DELTA = 1.0, 1e-6


def planted(rows, first, second):
    return [np.vstack([row, rows]) for row in (first, second)]


def audited_epsilon(statistic, n_runs):
    """Bound epsilon from below, at 99%. `statistic` should be larger on side 1."""
    pilot, runs = (
        np.array([[statistic(side, 2 * s + side) for s in seeds] for side in (0, 1)])
        for seeds in (range(5), range(5, 5 + n_runs))
    )
    false, true = (
        stats.binomtest(int(hits), n_runs).proportion_ci(0.99)
        for hits in (runs > np.median(pilot, axis=1).mean()).sum(axis=1)
    )
    return np.log(max(true.low - DELTA, 1e-9) / false.high)


def radius(side, seed):
    # The planted row decides whether the median norm is 1 or 100.
    rows = np.repeat([1.0, 100.0], 30)[:, None] * np.eye(9)[0]
    rows = planted(rows, rows[0], rows[-1])[side]
    return np.log(DPPCA(1, data_norm="auto", random_state=seed).fit(rows).data_norm_)


def column_mean(side, seed):
    rows = planted(np.full((700, 1), 0.5), [0], [1])[side]
    return DPPCA(1, standardize=True, random_state=seed).fit(rows).mean_[0]


def column_scale(side, seed):
    rows = planted(np.full((99, 1), 0.5), [0.5], [1])[side]
    return DPPCA(1, standardize=True, random_state=seed).fit(rows).scale_[0]


def opendp_gram(side, seed):
    pytest.importorskip("opendp")
    rows = planted(np.ones((50, 1)), [0], [1])[side]
    return DPPCA(1, sampler="opendp").fit(rows).explained_variance_[0]


def classifier(seed, **params):
    schedule = {
        "sampling_rate": 0.8,
        "n_steps": 4,
        "learning_rate": 1,
        "max_grad_norm": 0.1,
    }
    return DPMLPClassifier((), classes=[0, 1], random_state=seed, **schedule, **params)


def planted_label(model, side):
    """Only the planted row has a value, so it alone moves the weights."""
    rows = np.r_[[[1.0]], np.zeros((20, 1))]
    model.fit(rows, [side] + [0, 1] * 10)
    return np.subtract(*model.decision_function(rows[:2]))


def training(side, seed):
    return planted_label(classifier(seed), side)


def adversarial_pipeline(side, seed):
    mlp = classifier(seed, threat=Threat("l2", 0.001, bounds=None))
    pipe = make_pipeline(DPPCA(1, data_norm="auto", random_state=seed), mlp)
    return planted_label(set_privacy_budget(pipe, EPSILON, DELTA), side)


def weighted_training(side, seed):
    return planted_label(classifier(seed, class_weight={0: 50, 1: 100}), side)


def class_counts(side, seed):
    """The planted row decides which class is the rarer, and so the weight of each."""
    mlp, seen = (
        classifier(seed, class_weight="balanced").set_params(sampling_rate=1),
        [],
    )
    with mock.patch.object(
        _private, "train_privately", lambda *a: seen.append(a[1].class_weights)
    ):
        mlp.fit(np.zeros((401, 1)), [side] + [0, 1] * 200)
    return float(seen[0][0] - seen[0][1])


def choice(side, seed):
    """The two candidates answer alike whatever they learn, so only the scores can leak."""
    model = FixedThresholdClassifier(classifier(seed).set_params(sampling_rate=1))
    grid = {"threshold": [2.0, -1.0]}
    search = DPGridSearch(model, grid, epsilon=EPSILON, delta=DELTA, random_state=seed)
    search.fit(np.zeros((21, 1)), [side] + [0, 1] * 10)
    return float(search.best_params_["threshold"] < 0)


def final_fit(side, seed):
    grid, budget = {"max_grad_norm": [0.1, 0.2]}, {"epsilon": EPSILON, "delta": DELTA}
    return planted_label(
        DPGridSearch(classifier(seed), grid, **budget, random_state=seed), side
    )


AUDITS = [
    weighted_training,
    class_counts,
    choice,
    final_fit,
    radius,
    column_mean,
    column_scale,
    opendp_gram,
    training,
    adversarial_pipeline,
]


@pytest.mark.parametrize("statistic", AUDITS)
def test_an_audit_shows_no_more_than_the_claim(statistic):
    assert audited_epsilon(statistic, 50) <= EPSILON


@pytest.mark.parametrize("statistic", AUDITS)
def test_an_audit_catches_noise_that_was_cut(monkeypatch, statistic):
    add = Sampler.add

    def cut_add(self, values, scale, *rest):
        return add(self, values, scale / 1000, *rest)

    monkeypatch.setattr(Sampler, "add", cut_add)
    assert audited_epsilon(statistic, 30) > EPSILON


@pytest.mark.parametrize("delta", [0, DELTA])
@pytest.mark.parametrize(
    "params",
    [
        {"data_norm": "auto"},
        {"data_norm": "auto", "center": True},
        {"standardize": True, "bounds": (-99, 99)},
        {"standardize": True, "bounds": (-99, 99), "data_norm": 1},
        {"standardize": True, "bounds": (-99, 99), "epsilon": 0.05},
    ],
    ids=str,
)
def test_every_query_keeps_its_sensitivity_and_all_add_up(monkeypatch, params, delta):
    """Replay one fit's noised answers on a neighbour, and compare the exact ones.

    Unlike an audit by sampling, this sees an excess of any size.
    """
    order, epsilon = 2 if delta else 1, params.get("epsilon", 5)
    pca = DPPCA(2, delta=delta, random_state=0, **params | {"epsilon": epsilon})
    rows = np.random.default_rng(0).normal(size=(2000, 3))
    rows[0] = 0
    add, ledger = Sampler.add, []

    def record(self, values, scale, sensitivity, is_gaussian):
        answer = add(self, values, scale, sensitivity, is_gaussian)
        ledger.append((values.copy(), scale, sensitivity, answer))
        return answer

    monkeypatch.setattr(Sampler, "add", record)
    released = vars(pca.fit(rows)).copy()
    # The last two draws are one query: the Gram matrix's diagonal, and the rest.
    cost = sum(
        (sensitivity / scale) ** order for _, scale, sensitivity, _ in ledger[:-1]
    )
    assert cost == pytest.approx(
        analytic_sigma(epsilon, delta) ** -2 if delta else epsilon
    )

    for rows[0] in ([1e9, 1e9, 1e9], [-1e300, 0, 0], [-50, 70, 2], [1, -1, 1]):
        losses = []

        def replay(self, values, scale, sensitivity, is_gaussian, losses=losses):
            before, same_scale, _, answer = ledger[len(losses)]
            assert scale == same_scale
            losses.append(np.sum((np.abs(values - before) / sensitivity) ** order))
            return answer

        monkeypatch.setattr(Sampler, "add", replay)
        state = vars(pca.fit(rows))
        assert len(losses) == len(ledger)
        assert 0 < max(*losses[:-2], sum(losses[-2:])) <= 1 + 1e-9
        # With the answers fixed, nothing that is released may differ.
        assert all(np.array_equal(state[name], released[name]) for name in state)
