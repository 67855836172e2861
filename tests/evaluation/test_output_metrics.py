"""Rankings and errors, against scikit-learn's, brute force and simulation."""

from itertools import product

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics

from benchmarks import metric_coverage
from skpca_robust.evaluation._error_metrics import NegativeError
from skpca_robust.evaluation._ranking_metrics import AveragePrecision, RocAuc
from skpca_robust.evaluation._recall_at_fpr import RecallAtFpr


def drawn(seed, n=60):
    """Return labels, scores and weights; with ties or without, even or not."""
    rng = np.random.default_rng(seed)
    y = np.r_[True, False, rng.random(n - 2) < 0.3]
    scores = np.round(y + rng.normal(size=n), [0, 9][seed % 2])
    return y, scores, rng.lognormal(0, [0, 0, 1, 3][seed % 4], n)


@pytest.mark.parametrize("name", metric_coverage.METRICS)
def test_each_is_scikit_learns_and_lies_in_its_interval(name):
    build, reference, _ = metric_coverage.METRICS[name]
    for y, scores, weights in map(drawn, range(12)):
        metric, other = build(y, weights), np.roll(scores, 1)
        assert metric(scores) == pytest.approx(
            reference(y, scores, sample_weight=weights)
        )
        assert metric.at_least(scores) <= metric(scores) <= metric.at_most(scores)
        assert metric.lead_at_least(scores, other) < metric(scores) - metric(other)


@pytest.mark.parametrize("kind", [RocAuc, AveragePrecision])
def test_a_rows_influence_is_the_derivative_in_its_weight(kind):
    for y, scores, weights in (drawn(seed, 15) for seed in range(4)):
        nudged = [kind(y, row)(scores) for row in weights * (1 + 1e-6 * np.eye(15))]
        metric = kind(y, weights)
        slopes = (np.array(nudged) - metric(scores)) / 1e-6
        assert metric._influence(scores).parts == pytest.approx(slopes, abs=1e-5)


def precisions(y, scores, weights):
    """Return the average precision of each row of `scores`, by its definition."""
    is_flagged = scores[:, None, :] >= scores[:, y, None]
    precision = (is_flagged @ (weights * y)) / (is_flagged @ weights)
    return np.average(precision, weights=weights[y], axis=1)


@pytest.mark.parametrize("spread", [0, 0.3, 2])
def test_no_scores_within_the_bounds_have_a_lower_average_precision(spread):
    rng, y, n_below = np.random.default_rng(0), np.arange(6) < 4, 0
    moves = np.array([*product(*[np.arange(0, 3, 0.5)] * 4, *[[0, -0.5]] * 2)])
    for _ in range(40):
        bounds = rng.integers(3, size=6).astype(float)
        weights = np.where(y, 3 * rng.lognormal(0, spread, 6), rng.lognormal(0, 1, 6))
        metric = AveragePrecision(y, weights)
        least = precisions(y, bounds + moves, weights).min()
        assert metric(bounds, is_proved=True) <= least + 1e-12
        n_below += least < metric(bounds) - 1e-9
    # The bounds themselves are often not the worst case.
    assert n_below > 10


def test_the_proved_average_precision_is_tight():
    y, scores, weights = drawn(3, 3000)
    even = AveragePrecision(y, np.where(y, 1, weights))
    assert even(scores, is_proved=True) == pytest.approx(even(scores), rel=1e-12)
    uneven = AveragePrecision(y, weights ** (1 / 3))
    assert 0 < uneven(scores) - uneven(scores, is_proved=True) < 0.005
    tied = AveragePrecision(np.array([True, True, False]), np.ones(3))
    assert tied(np.zeros(3), is_proved=True) == pytest.approx((1 / 2 + 2 / 3) / 2)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("max_fpr", [0.001, 0.1, 0.5])
def test_the_threshold_gives_the_recall_and_the_rate(max_fpr, dtype):
    for y, scores, weights in map(drawn, range(8)):
        own = (1 + scores * 3 * np.finfo(dtype).eps).astype(dtype)
        metric, scores = RecallAtFpr(y, weights, max_fpr), own.astype(float)
        flagged = own >= metric.threshold(scores)
        rates = metrics.confusion_matrix(
            y, flagged, sample_weight=weights, normalize="true"
        )
        assert [metric.fpr(scores), metric(scores)] == pytest.approx(rates[:, 1])
        one_more = scores >= scores[~flagged].max()
        assert (
            metric.fpr(scores) <= max_fpr < np.average(one_more, weights=weights * ~y)
        )


@pytest.mark.parametrize("weight", [1, 0.1, 1 / 3])
def test_a_rate_of_just_max_fpr_is_allowed(weight):
    y, scores = np.arange(200) % 2 == 1, np.arange(200.0)
    for count in range(1, 100):
        metric = RecallAtFpr(y, np.full(200, weight), count / 100)
        assert metric(scores) == pytest.approx((count + 1) / 100)


def test_the_interval_of_a_recall_includes_the_error_of_its_threshold():
    def ends(positives, negatives):
        y = np.arange(len(positives) + len(negatives)) < len(positives)
        metric, scores = (
            RecallAtFpr(y, np.ones(len(y)), 0.05),
            np.r_[positives, negatives],
        )
        return metric.at_least(scores), metric.at_most(scores)

    negatives = np.linspace(0, 1, 200)
    # Where no threshold in question changes a positive, it is Clopper and Pearson's.
    alone = ends(np.where(np.arange(100) < 70, 2, -1), negatives)
    assert alone == pytest.approx(binomtest(70, 100).proportion_ci(), abs=0.01)
    low, high = ends(np.linspace(0.9, 1, 20_000), negatives)
    assert low < 0.3
    assert high > 0.7
    # Twenty negatives cannot show a rate of 5%.
    assert ends(np.full(100, 2), negatives[:20])[0] == 0


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("power", [1, 2])
def test_errors_have_any_unit_and_may_be_none_or_unbounded(power):
    _, errors, weights = drawn(3)
    metric, none = NegativeError(np.zeros(60), weights, power), np.zeros(60)

    def figures(unit):
        own = unit * errors
        lead = metric.lead_at_least(own, own[::-1])
        return np.array([metric(own), metric.at_least(own), metric.at_most(own), lead])

    for unit in (1e-200, 1e200):
        assert figures(unit) / unit == pytest.approx(figures(1))
    assert (
        metric(none) == metric.at_least(none) == metric.lead_at_least(none, none) == 0
    )
    unbounded = np.r_[np.inf, errors[1:]]
    assert (
        metric.at_least(unbounded) == metric.lead_at_least(unbounded, none) == -np.inf
    )


@pytest.mark.parametrize(
    ("metric", "case", "weights"),
    [
        ("ROC AUC", "a tenth evades", "uneven"),
        ("average precision", "a tenth evades", "equal"),
        ("average precision", "rare positives", "uneven"),
        ("recall at 5%", "tied scores", "equal"),
        ("recall at 5%", "balanced", "uneven"),
        ("MAE", "log-normal", "equal"),
        ("RMSE", "normal", "uneven"),
    ],
)
def test_intervals_cover_in_simulation(metric, case, weights):
    job = metric_coverage.Job(metric, case, 500, weights)
    covered, _, width = metric_coverage.simulate(job, 150, n_truth=100_000)
    assert covered.min() >= 0.92
    assert width[0] < 1.7
