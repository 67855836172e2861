"""What a proved range costs beside a proof of the label, and how tight the AUC is.

Every row attacks, so each has two ends to prove, or one for the AUC. The tables are in the
folder that SKPCA_ROBUST_DATA names. Results go to benchmarks/results/score-ranges.csv.
Delete it to measure afresh.
"""

from dataclasses import replace
from typing import NamedTuple

from lightgbm import LGBMClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler
from tabulate import tabulate

import skpca_robust as sr

from ._results import RESULTS, read, run_missing, workers
from ._timing import timed
from .phishing import phishing
from .tables import THREAT, credit, network, pipeline, without_pca

N_ROWS = 2000
CREDIT = {
    "logistic regression": lambda: pipeline(LogisticRegression()),
    "network, normal": lambda: pipeline(network(None)),
    "network, adversarial": lambda: pipeline(network(THREAT)),
    "two layers, normal": lambda: pipeline(
        network(None).set_params(hidden_layer_sizes=(64, 64))
    ),
    "LightGBM": lambda: without_pca(LGBMClassifier(verbose=-1, n_jobs=1)),
    "random forest": lambda: without_pca(
        RandomForestClassifier(max_depth=8, random_state=0)
    ),
}


class Job(NamedTuple):
    table: str
    model: str


JOBS = [
    *(Job("credit", name) for name in CREDIT),
    Job("phishing", "network, adversarial"),
]


def fitted(job):
    """Return the model, the threat, and rows and labels that the model has not seen."""
    if job.table == "credit":
        model, threat = CREDIT[job.model](), THREAT
        X, X_test, y, y_test = train_test_split(
            *credit(), test_size=N_ROWS, random_state=0
        )
    else:
        (X, X_test, y, y_test), threat = phishing()
        head = sr.RobustMLPClassifier(threat=threat, random_state=0)
        model = sr.make_pipeline(StandardScaler(), head)
    return (
        model.fit(X, y),
        replace(threat, classes=None),
        X_test[:N_ROWS],
        y_test[:N_ROWS],
    )


def measure(job):
    model, threat, X, y = fitted(job)
    labels = sr.RobustnessScorer(threat=threat, certify=True)
    labels(model, X[:20], y[:20])  # The first call imports the solvers.
    _, unit = timed(lambda: labels.evaluate(model, X, y))
    _, both = timed(lambda: sr.score_range(model, X, threat=threat, certify=True))
    auc, one = timed(lambda: replace(labels, metric="roc_auc").evaluate(model, X, y))
    yield {
        "label, seconds": round(unit, 2),
        "range, times as long": round(both / unit, 1),
        "AUC, times as long": round(one / unit, 1),
        "clean AUC": auc.clean_score,
        "attacked": auc.attacked_score,
        "proved": auc.certified_score,
        "gap": round(auc.attacked_score - auc.certified_score, 5),
    }


if __name__ == "__main__":
    path = RESULTS / "score-ranges.csv"
    run_missing(path, JOBS, measure, workers(__doc__).parse_args().jobs)
    print(tabulate(read(path), headers="keys"))
