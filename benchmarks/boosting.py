"""RobustBoostingClassifier on five public tasks, and what it costs beside a plain booster.

The data is in the folder that SKPCA_ROBUST_DATA names. Settings were chosen on rows held
out of each training set. The first table resumes from its CSV file.
"""

import os
import tracemalloc
from pathlib import Path
from typing import NamedTuple

import numpy as np
from lightgbm import LGBMClassifier
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier
from xgboost import XGBClassifier

import skpca_robust as sr
from skpca_robust.evaluation._evaluation import Evaluation

from ._models import images
from ._results import RESULTS, report, run_missing, workers
from ._timing import timed

COMMON = {"monotone_constraints_method": "intermediate", "force_col_wise": True}
COMMON |= {"n_jobs": 1, "verbose": -1, "random_state": 0}
PIXELS = {"max_bin": 15, "min_child_samples": 10, "reg_lambda": 1.0}
TEN_CLASSES = {"n_estimators": 220, "learning_rate": 0.06, "colsample_bytree": 0.5}
TEN_CLASSES |= {"num_leaves": 127, "min_child_samples": 5}


class Task(NamedTuple):
    data: str
    classes: tuple
    radius: float
    published: str
    settings: dict


# Andriushchenko and Hein's own logs give what their attack found, and what they proved.
TASKS = {
    "cod-rna": Task(
        "cod-rna", (), 0.025, "21.26 to 21.37", {"n_estimators": 400, "max_bin": 1023}
    ),
    "sandals and sneakers": Task(
        "fashion-mnist",
        (5, 7),
        0.1,
        "7.70 to 8.10",
        PIXELS | {"n_estimators": 800, "learning_rate": 0.02},
    ),
    "MNIST, 2 and 6": Task(
        "mnist",
        (2, 6),
        0.3,
        "3.77 to 4.07",
        PIXELS | {"n_estimators": 600, "learning_rate": 0.02},
    ),
    "MNIST, 1 and 5": Task(
        "mnist",
        (1, 5),
        0.3,
        "1.33 to 1.43",
        PIXELS | {"n_estimators": 600, "learning_rate": 0.02},
    ),
    "Fashion-MNIST": Task("fashion-mnist", (), 0.1, "23.2", PIXELS | TEN_CLASSES),
}
BOOSTERS = {
    "scikit-learn": HistGradientBoostingClassifier(early_stopping=False),
    "LightGBM": LGBMClassifier(n_jobs=1, verbose=-1),
    "XGBoost": XGBClassifier(n_jobs=1),
}


class Job(NamedTuple):
    task: str


def rows_of(task):
    """Return the training and the test rows, each with their labels."""
    if task.data == "cod-rna":
        stem = Path(os.environ["SKPCA_ROBUST_DATA"]) / "trees" / "cod-rna"
        parts = (
            np.loadtxt(f"{stem}.{p}.csv.gz", delimiter=",") for p in ("train", "test")
        )
        return [(rows[:, 1:], rows[:, 0].astype(int)) for rows in parts]
    X, X_test, y, y_test = images(task.data)
    parts = (X, y), (X_test, y_test)
    masks = [np.isin(y, task.classes or y) for _, y in parts]
    return [(X[kept], y[kept]) for (X, y), kept in zip(parts, masks, strict=True)]


def by_corners(scorer, model, X, y):
    """Return which rows the corners prove, with no solver."""
    run = Evaluation(scorer, scorer.threat, model, X, y)
    blocks = run.map(
        lambda _, block: run._proved_at_once(block, block.attacks, run.budgets)
    )
    return np.concatenate([proved for *_, proved in blocks])


def measure(job):
    task = TASKS[job.task]
    train, test = rows_of(task)
    threat = sr.Threat("linf", task.radius)
    booster = LGBMClassifier(**COMMON | task.settings)
    model = sr.RobustBoostingClassifier(booster, threat=threat, refit_leaves=True)
    seconds = timed(lambda: model.fit(*train))[1]
    scorer = sr.RobustnessScorer(threat=threat, certify=True)
    line = {
        "radius": task.radius,
        "error": f"{100 - 100 * model.score(*test):.2f}",
        "by corners": f"{100 - 100 * by_corners(scorer, model, *test).mean():.2f}",
        "with the solver": "",
        "published": task.published,
        "training, s": round(seconds),
    }
    if len(model.classes_) == 2:
        found = scorer.evaluate(model, *test)
        errors = {f"{100 - 100 * s:.2f}" for s in (found.attacked_score, found.score)}
        line["with the solver"] = " to ".join(sorted(errors, key=float))
    return [line]


def peak(job):
    tracemalloc.start()
    job()
    _, size = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return size


def cost(name, library, booster):
    task = TASKS[name]
    (X, y), (X_test, y_test) = rows_of(task)
    y, y_test = (labels == y.max() for labels in (y, y_test))
    threat = sr.Threat("linf", task.radius)
    model = sr.RobustBoostingClassifier(booster, threat=threat)
    ours, plain = (timed(lambda m=m: m.fit(X, y))[1] for m in (model, clone(booster)))
    scorer = sr.RobustnessScorer(threat=threat, certify=True)
    settled = np.resize(
        np.flatnonzero(by_corners(scorer, model, X_test, y_test)), 100_000
    )
    X_test, y_test = X_test[settled], y_test[settled]
    proofs = timed(lambda: scorer(model, X_test, y_test), 2)[1]
    return {
        "task": name,
        "booster": library,
        "fit / plain fit": round(ours / plain, 1),
        "proofs / predict": round(
            proofs / timed(lambda: model.predict(X_test), 2)[1], 1
        ),
    }


def memory():
    """Measure what NumPy holds, which leaves out the booster's own bins."""
    rng, threat = np.random.default_rng(0), sr.Threat("linf", 0.1)
    model = sr.RobustBoostingClassifier(
        LGBMClassifier(n_estimators=2, n_jobs=1, verbose=-1), threat=threat
    )
    for n_rows, n_classes in [(20_000, 2), (200_000, 2), (200_000, 10)]:
        X, y = rng.random((n_rows, 20)), rng.integers(n_classes, size=n_rows)
        size = peak(lambda X=X, y=y: model.fit(X, y)) / X.nbytes
        yield {"rows": n_rows, "classes": n_classes, "peak / table": round(size, 1)}


if __name__ == "__main__":
    jobs = [*map(Job, TASKS)]
    run_missing(
        RESULTS / "boosting.csv", jobs, measure, workers(__doc__).parse_args().jobs
    )
    tasks = "cod-rna", "MNIST, 2 and 6"
    report(
        "boosting-cost", [cost(t, *pair) for t in tasks for pair in BOOSTERS.items()]
    )
    report("boosting-memory", list(memory()))
