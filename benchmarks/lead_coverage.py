"""Count how often the interval on a lead covers the truth, in 2,000 samples a case.

A case says, for each class, how likely the challenger is to win a row and to lose one.
Results go to benchmarks/results/lead-coverage.csv. Delete it to measure afresh.
"""

from typing import NamedTuple

import numpy as np
from tabulate import tabulate

from skpca_robust.evaluation._metrics import Metric

from ._results import RESULTS, read, run_missing, workers

N_SAMPLES = 2000
# The chances of a win and of a loss: from hardly any discordant rows to nothing else.
CHANCES = [
    (0, 0.02),
    (0, 0.1),
    (0.05, 0.05),
    (0.2, 0.1),
    (0.5, 0.5),
    (0.5, 0),
    (0.97, 0),
]
# The metric, and each class's share of the rows.
METRICS = {
    "accuracy": ("accuracy", [1.0]),
    "recall of a tenth": ("recall", [0.9, 0.1]),
    "balanced, 9 to 1": ("balanced_accuracy", [0.9, 0.1]),
    "balanced, 10 classes": ("balanced_accuracy", [0.1] * 10),
}
# The spread of the log of the weights, and how much heavier a lost row is.
WEIGHTS = {"equal": (0, 1), "log-normal": (1, 1), "heavy losses": (0.5, 2)}


class Job(NamedTuple):
    metric: str
    rows: int
    weights: str


def simulate(job, chances, n_samples):
    """Return the shares of intervals that cover and that lie too high, and their width.

    The width is relative to 3.92 standard deviations of the lead itself.
    """
    rng = np.random.default_rng(0)
    (name, shares), (spread, heavier) = METRICS[job.metric], WEIGHTS[job.weights]
    y = np.repeat(range(len(shares)), np.rint(job.rows * np.array(shares)).astype(int))
    # A trade-off: in every other class, wins and losses change places and are halved.
    is_traded = np.arange(len(shares))[::-1] % 2 == 1
    win, loss = np.where(is_traded[:, None], np.divide(chances[::-1], 2), chances).T
    leads = (win - heavier * loss) / (1 + (heavier - 1) * loss)
    truth = leads[1] if name == "recall" else leads.mean()
    found = []
    for _ in range(n_samples):
        draw = rng.random(len(y))
        wins, losses = draw < win[y], 1 - draw <= loss[y]
        weights = rng.lognormal(0, spread, len(y)) * np.where(losses, heavier, 1)
        metric = Metric.of(name, y, weights)
        ends = metric.lead_at_least(wins, losses), -metric.lead_at_least(losses, wins)
        found.append((metric(wins) - metric(losses), *ends))
    lead, low, high = np.array(found).T
    covered = np.mean((low <= truth) & (truth <= high))
    return covered, np.mean(low > truth), np.mean(high - low) / (3.92 * lead.std())


def measure(job):
    covered, above, width = np.array([simulate(job, c, N_SAMPLES) for c in CHANCES]).T
    yield {
        "least covered %": round(100 * covered.min(), 1),
        "mean covered %": round(100 * covered.mean(), 1),
        "most too high %": round(100 * above.max(), 1),
        "median width": round(np.median(width), 2),
    }


if __name__ == "__main__":
    path = RESULTS / "lead-coverage.csv"
    jobs = [Job(m, n, w) for m in METRICS for w in WEIGHTS for n in (20, 100, 1000)]
    run_missing(path, jobs, measure, workers(__doc__).parse_args().jobs)
    print(tabulate(read(path), headers="keys"))
