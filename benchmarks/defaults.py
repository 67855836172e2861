"""The network with its defaults, beside scikit-learn's defaults, on small tables and MNIST.

The tables are scikit-learn's own, and those in the folder that SKPCA_ROBUST_DATA names.
Fits go to benchmarks/results/defaults-fits.csv. Delete it to measure afresh.
"""

import os
import warnings
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from sklearn import datasets
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from skpca_robust import RobustMLPClassifier

from ._models import images
from ._results import RESULTS, report, run_missing, workers

N_SEEDS, N_TEST_ROWS = 5, 5000
SIZES = {
    "iris": [100],
    "wine": [120],
    "heart": [150],
    "breast cancer": [150, 400],
    "digits": [150, 1200],
    "credit": [150, 500, 3000],
    "adult": [150, 500, 3000],
    "phishing": [150, 500, 3000],
    "cod-rna": [150, 500, 3000],
    "MNIST": [60_000],
}
MODELS = {
    "logistic regression": LogisticRegression,
    "MLPClassifier": MLPClassifier,
    "ours": RobustMLPClassifier,
}


class Job(NamedTuple):
    table: str
    rows: int
    seed: int


@cache
def table(name):
    folder = Path(os.environ["SKPCA_ROBUST_DATA"])
    if file := {"heart": "heart_scale", "adult": "a9a"}.get(name):
        X, y = datasets.load_svmlight_file(folder / "libsvm" / file)
        return pd.DataFrame(X.toarray()), y
    if name == "cod-rna":
        rows = pd.read_csv(folder / "trees" / "cod-rna.train.csv.gz", header=None)
        return rows, rows.pop(0)
    if name in ("credit", "phishing"):
        file, label = (
            ("credit", "Status") if name == "credit" else ("url", "is_phishing")
        )
        rows = pd.read_csv(folder / "tables" / f"{file}.csv")
        return rows, rows.pop(label)
    load = getattr(datasets, f"load_{name.replace(' ', '_')}")
    return load(return_X_y=True, as_frame=True)


def prepared(job):
    if job.table == "MNIST":
        return images("mnist")
    X, y = table(job.table)
    n_test = min(N_TEST_ROWS, len(y) - job.rows)
    X, X_test, y, y_test = train_test_split(
        X, y, train_size=job.rows, test_size=n_test, stratify=y, random_state=job.seed
    )
    words = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    prepare = make_column_transformer(
        (words, make_column_selector(dtype_exclude="number")),
        remainder=make_pipeline(SimpleImputer(), StandardScaler()),
    )
    return prepare.fit_transform(X), prepare.transform(X_test), y, y_test


def measure(job):
    warnings.simplefilter("ignore", ConvergenceWarning)
    X, X_test, y, y_test = prepared(job)
    # Every network has an AUC of nearly 1 on MNIST.
    scorer = get_scorer("accuracy" if job.table == "MNIST" else "roc_auc_ovr")
    yield {
        name: scorer(kind(random_state=job.seed).fit(X, y), X_test, y_test)
        for name, kind in MODELS.items()
    }


def summary(path):
    fits = pd.read_csv(path)
    for name, sizes in SIZES.items():
        for size in sizes:
            scores = fits[(fits.table == name) & (fits.rows == size)][list(MODELS)]
            peers, means = scores.drop(columns="ours"), scores.mean()
            yield {
                "table": name,
                "rows": size,
                **means.map("{:.3f}".format),
                "lead": f"{means.ours - peers.mean().max():+.3f}",
                "least lead": f"{(scores.ours - peers.max(axis=1)).min():+.3f}",
            }


if __name__ == "__main__":
    path = RESULTS / "defaults-fits.csv"
    jobs = [Job(t, n, seed) for t in SIZES for n in SIZES[t] for seed in range(N_SEEDS)]
    run_missing(path, jobs, measure, workers(__doc__).parse_args().jobs)
    report("defaults", list(summary(path)))
