"""The interval on a lead, against enumeration, sampling and the normal limit."""

import numpy as np
import pytest
from scipy.stats import binomtest, multinomial

from benchmarks import lead_coverage
from skpca_robust.evaluation._metrics import Metric


def at_least(n_won, n_lost, n):
    rows = np.arange(n)
    return Metric([rows], np.ones(n)).lead_at_least(rows < n_won, rows >= n - n_lost)


@pytest.mark.parametrize("n", [1, 2, 5, 12, 20, 30])
def test_neither_end_misses_often_whatever_the_chances(n):
    counts = np.array(
        [(a, b, n - a - b) for a in range(n + 1) for b in range(n + 1 - a)]
    )
    low = np.array([at_least(a, b, n) for a, b, _ in counts])
    for a, b in np.ndindex(33, 33):
        if a + b <= 32:
            chance = multinomial.pmf(counts, n, np.array([a, b, 32 - a - b]) / 32)
            assert chance[low > (a - b) / 32].sum() < 0.03


@pytest.mark.parametrize("n_won", [10, 50, 90, 100])
def test_without_ties_it_is_clopper_and_pearsons(n_won):
    rate = binomtest(n_won, 100).proportion_ci().low
    assert at_least(n_won, 100 - n_won, 100) == pytest.approx(2 * rate - 1, abs=2e-3)


def test_three_moments_give_the_quantile_of_the_dirichlet_mean():
    won, lost, _ = np.random.default_rng(0).dirichlet([7, 2 + 1, 51], 100_000).T
    assert at_least(7, 2, 60) == pytest.approx(np.quantile(won - lost, 0.025), abs=3e-3)


def test_a_trade_between_classes_does_not_widen_it():
    y, draw = np.arange(20_000) % 4 == 0, np.random.default_rng(0).random(20_000)
    ours, theirs = y & (draw < 0.8), ~y & (draw < 0.6)
    metric = Metric.of("balanced_accuracy", y, np.ones(len(y)))
    error = np.sqrt(0.8 * 0.2 / 5_000 + 0.6 * 0.4 / 15_000) / 2
    margin = metric(ours) - metric(theirs) - metric.lead_at_least(ours, theirs)
    assert margin == pytest.approx(1.96 * error, rel=0.05)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_the_unit_of_the_weights_and_rows_without_any_do_not_matter(scale):
    rows = np.arange(40)
    metric = Metric([rows], scale * (rows < 30))
    assert metric.lead_at_least(rows < 9, rows >= 28) == pytest.approx(
        at_least(9, 2, 30)
    )


@pytest.mark.parametrize("weights", lead_coverage.WEIGHTS)
@pytest.mark.parametrize(
    "metric", ["accuracy", "recall of a tenth", "balanced, 9 to 1"]
)
def test_it_covers_in_simulation(metric, weights):
    job = lead_coverage.Job(metric, 300, weights)
    covered, _, width = lead_coverage.simulate(job, (0.2, 0.1), 300)
    assert covered >= 0.94
    assert width < 1.7
