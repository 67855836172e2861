"""Count how often the intervals of ranking and error metrics cover the truth.

Two models score the same rows. Each sample gives an interval for the first one's metric,
and a paired one for its lead. The truth is scikit-learn's metric on a million rows.
Results go to benchmarks/results/metric-coverage.csv. Delete it to measure afresh.
"""

from functools import cache, partial
from itertools import product
from typing import NamedTuple

import numpy as np
from sklearn import metrics
from tabulate import tabulate

from skpca_robust.evaluation._error_metrics import NegativeError
from skpca_robust.evaluation._ranking_metrics import AveragePrecision, RocAuc
from skpca_robust.evaluation._recall_at_fpr import RecallAtFpr

from ._results import RESULTS, read, run_missing, workers

N_SAMPLES, N_TRUTH, MAX_FPR = 1000, 1_000_000, 0.05


def noise(rng, n):
    """Return standard normal noise for two models, correlated by 0.8."""
    return 0.8**0.5 * rng.normal(size=n) + 0.2**0.5 * rng.normal(size=(2, n))


def classified(rng, n, share, gap=(1.8, 1.4), evading=0.0, step=None):
    """Return labels, two models' scores, and the rows that are hard for the first."""
    y = rng.random(n) < share
    y[:2] = True, False
    scores = noise(rng, n) + np.outer(gap, y)
    scores[0] -= 4 * y * (rng.random(n) < evading)
    if step:
        scores = np.round(scores / step)
        scores *= step
    return y, scores, np.where(y, scores[0] < 1, scores[0] > 1)


def regressed(rng, n, shape):
    """Return targets, two models' predictions, and the rows that are hard for the first."""
    errors = shape(noise(rng, n)) * [[1], [1.2]]
    return np.zeros(n), errors, np.abs(errors[0]) > 1


RANKINGS = {
    "balanced": partial(classified, share=0.5),
    "rare positives": partial(classified, share=0.02),
    "rare, nearly perfect": partial(classified, share=0.02, gap=(3.5, 3)),
    "a tenth evades": partial(classified, share=0.2, gap=(3, 2), evading=0.1),
    "tied scores": partial(classified, share=0.2, step=0.5),
}
ERRORS = {
    "normal": partial(regressed, shape=lambda z: z),
    "log-normal": partial(regressed, shape=np.exp),
    "rare large errors": partial(
        regressed, shape=lambda z: np.where(z > 2.33, 10, 1) * z
    ),
}


def recall_at(y, scores, sample_weight):
    fpr, recall, _ = metrics.roc_curve(
        y, scores, sample_weight=sample_weight, drop_intermediate=False
    )
    return recall[fpr <= MAX_FPR].max()


def negated(error):
    return lambda *args, **kwargs: -error(*args, **kwargs)


# Ours, scikit-learn's, and the cases.
METRICS = {
    "ROC AUC": (RocAuc, metrics.roc_auc_score, RANKINGS),
    "average precision": (AveragePrecision, metrics.average_precision_score, RANKINGS),
    "recall at 5%": (partial(RecallAtFpr, max_fpr=MAX_FPR), recall_at, RANKINGS),
    "MAE": (
        partial(NegativeError, power=1),
        negated(metrics.mean_absolute_error),
        ERRORS,
    ),
    "RMSE": (
        partial(NegativeError, power=2),
        negated(metrics.root_mean_squared_error),
        ERRORS,
    ),
}
# The spread of the log of the weights, and their mean from the labels and the hard rows.
WEIGHTS = {
    "equal": (0, lambda y, is_hard: np.ones(len(y))),
    "uneven": (0.75, lambda y, is_hard: 1.0 + is_hard),
    "heavy negatives": (0, lambda y, is_hard: np.where(y, 1.0, 20)),
}


class Job(NamedTuple):
    metric: str
    case: str
    rows: int
    weights: str


@cache
def truths(metric, case, weights, n_rows):
    """Return the first model's metric, and its lead."""
    _, reference, cases = METRICS[metric]
    y, scores, is_hard = cases[case](np.random.default_rng(1), n_rows)
    mean_weights = WEIGHTS[weights][1](y, is_hard)
    first, second = (reference(y, each, sample_weight=mean_weights) for each in scores)
    return np.array([first, first - second])


def simulate(job, n_samples, n_truth=N_TRUTH):
    """Return the shares of intervals that cover and that lie too high, and their width.

    Each is a pair, for the metric and for the lead. The width is the median, relative to
    the middle 95% of the estimates.
    """
    rng, (build, _, cases) = np.random.default_rng(0), METRICS[job.metric]
    (spread, mean_weights), found = WEIGHTS[job.weights], []
    for _ in range(n_samples):
        y, (ours, theirs), is_hard = cases[job.case](rng, job.rows)
        metric = build(y, rng.lognormal(0, spread, len(y)) * mean_weights(y, is_hard))
        score = metric(ours)
        lead = metric.lead_at_least(ours, theirs), -metric.lead_at_least(theirs, ours)
        alone = metric.at_least(ours), metric.at_most(ours)
        found.append([(score, *alone), (score - metric(theirs), *lead)])
    estimate, low, high = np.transpose(found, (2, 0, 1))
    truth = truths(job.metric, job.case, job.weights, n_truth)
    needed = np.ptp(np.quantile(estimate, [0.025, 0.975], axis=0), axis=0)
    covered = np.mean((low <= truth) & (truth <= high), axis=0)
    return covered, np.mean(low > truth, axis=0), np.median(high - low, axis=0) / needed


def measure(job):
    row = {}
    for name, covered, above, width in zip(
        ("", "lead "), *simulate(job, N_SAMPLES), strict=True
    ):
        row[f"{name}covered %"] = round(100 * covered, 1)
        row[f"{name}too high %"] = round(100 * above, 1)
        row[f"{name}width"] = round(width, 2)
    yield row


def jobs():
    for metric, (_, _, cases) in METRICS.items():
        for case in cases:
            sizes = [100, 2000] if cases is ERRORS else [500]
            sizes += [5000] * (case in ("balanced", "rare positives"))
            for rows, weights in product(sizes, ("equal", "uneven")):
                yield Job(metric, case, rows, weights)
            if case in ("balanced", "a tenth evades"):
                yield Job(metric, case, 500, "heavy negatives")


if __name__ == "__main__":
    path = RESULTS / "metric-coverage.csv"
    run_missing(path, [*jobs()], measure, workers(__doc__).parse_args().jobs)
    print(tabulate(read(path), headers="keys"))
