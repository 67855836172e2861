"""What ten times the categories, columns, trees and rows cost. It needs Linux.

Results go to benchmarks/results/growth.csv. Delete it to measure afresh.
"""

import multiprocessing
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from joblib import parallel_config
from lightgbm import LGBMClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import OneHotEncoder
from tabulate import tabulate

import skpca_robust as sr

from ._results import RESULTS, read, run_missing
from ._timing import timed
from .scale import megabytes


def scoring(n_categories):
    X = pd.DataFrame({"zip": [f"z{i}" for i in range(n_categories)]})
    y = np.arange(n_categories) % 2
    model = sr.make_pipeline(OneHotEncoder(), LogisticRegression(C=1e3)).fit(X, y)
    scorer = sr.RobustnessScorer(threat=sr.Threat(categorical=["zip"]))
    return partial(scorer, model, X[:1000], y[:1000])


def training(n_columns):
    codes = np.random.default_rng(0).integers(5, size=(4000, n_columns))
    X = pd.DataFrame(np.array([*"abcde"])[codes]).rename(columns=str)
    mlp = sr.RobustMLPClassifier(
        (64,), threat=sr.Threat(categorical=list(X)), max_epochs=5, random_state=0
    )
    y = codes[:, :9].sum(axis=1) > 18
    return partial(sr.make_pipeline(OneHotEncoder(), mlp).fit, X, y)


def drawn(n_rows, n_columns):
    X = np.random.default_rng(0).random((n_rows, n_columns))
    X[:, 10:] /= 4  # So that PCA finds the ten columns that matter.
    return X, X[:, :10].sum(axis=1) > 5


def trees(n_rows=2000, n_columns=20, n_trees=100, has_guard=False):
    """More trees take shorter steps, so that the model and its margins stay alike."""
    X, y = drawn(5000 + n_rows, n_columns)
    model = LGBMClassifier(
        n_estimators=n_trees, learning_rate=10 / n_trees, n_jobs=1, verbose=-1
    ).fit(X[:5000], y[:5000])
    return proofs(model, sr.Threat(eps=0.02), X[5000:], y[5000:], has_guard)


def network(n_rows=2000, n_columns=100, has_guard=False):
    X, y = drawn(5000 + n_rows, n_columns)
    mlp = sr.RobustMLPClassifier((64,), max_epochs=10, random_state=0)
    model = sr.make_pipeline(sr.PCAProjector(16), mlp).fit(X[:5000], y[:5000])
    return proofs(model, sr.Threat("l2", 0.1), X[5000:], y[5000:], has_guard)


def proofs(model, threat, X, y, has_guard):
    if not has_guard:
        return partial(sr.RobustnessScorer(threat=threat, certify=True), model, X, y)
    guard = sr.GuardedClassifier(FrozenEstimator(model), threat=threat)
    return partial(guard.fit(X[:100], y[:100]).check, X)


WORK = {
    "proofs for trees; rows": (2000, trees),
    "proofs for trees; columns": (20, lambda n: trees(n_columns=n)),
    "proofs for trees; trees": (100, lambda n: trees(500, n_trees=n)),
    "a guard of trees; rows": (2000, partial(trees, has_guard=True)),
    "proofs for a network; rows": (2000, network),
    "proofs for a network; columns": (100, lambda n: network(n_columns=n)),
    "a guard of a network; rows": (2000, partial(network, has_guard=True)),
    "scoring 1,000 rows; categories in a column": (3000, scoring),
    "training on 4,000 rows; categorical columns": (20, training),
}


class Job(NamedTuple):
    work: str


def run(work, factor):
    size, prepare = WORK[work]
    job = prepare(size * factor)
    Path("/proc/self/clear_refs").write_text("5")
    before = megabytes("VmRSS")
    _, seconds = timed(job, 2)
    return seconds, round(megabytes("VmHWM") - before)


def measure(job):
    with multiprocessing.get_context("forkserver").Pool(1, maxtasksperchild=1) as pool:
        usual, large = (pool.apply(run, (job.work, factor)) for factor in (1, 10))
    yield {
        "size": WORK[job.work][0],
        "seconds": usual[0],
        "MB": usual[1],
        "time ratio at 10x": large[0] / usual[0],
        "MB at 10x": large[1],
    }


if __name__ == "__main__":
    multiprocessing.set_forkserver_preload(["skpca_robust", "torch._dynamo"])
    path = RESULTS / "growth.csv"
    with parallel_config(backend="threading"):
        run_missing(path, list(map(Job, WORK)), measure, 1)
    print(tabulate(read(path), headers="keys"))
