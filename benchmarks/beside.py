"""One checkout beside another, on the other benchmarks' models and rows.

The two take turns, job by job. The models are trained once, here.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import joblib
import pandas as pd
from lightgbm import LGBMClassifier
from scipy.stats import gmean
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import train_test_split
from tqdm.auto import tqdm

import skpca_robust as sr

from . import certificates, guard, hard_networks, phishing, scoring, tables, trees
from ._models import PLAIN, THREATS, images
from ._results import RESULTS, read, report

N_PROVED_ROWS, N_PHISHING_ROWS = 200, 100


def on_images():
    for model in scoring.MODELS:
        X, y = (part[: scoring.N_ROWS] for part in images(model.dataset)[1::2])
        for norm, eps in THREATS.items():
            given = scoring.trained(model), X, y
            yield "scoring", "score", given, {"norm": norm, "eps": eps}
    for network in hard_networks.NETWORKS:
        X, y = (part[: hard_networks.N_ROWS] for part in images(network.dataset)[1::2])
        model, _ = hard_networks.hard_network(*network[1:])
        for norm, eps in hard_networks.THREATS.items():
            yield "hard networks", "score", (model, X, y), {"norm": norm, "eps": eps}
    for line in certificates.lines():
        X, y = (part[:N_PROVED_ROWS] for part in images(line.dataset)[1::2])
        settings = {"norm": line.norm, "eps": THREATS[line.norm], "certify": True}
        yield (
            "certificates",
            "score",
            (certificates.trained(*line[:-1]), X, y),
            settings,
        )


def on_credit():
    table, status = tables.credit()
    X, rows, y, labels = train_test_split(table, status, test_size=1000, random_state=0)
    for head in tables.HEADS.values():
        model = tables.pipeline(head).fit(X, y)
        for certify in (False, True):
            settings = {"threat": tables.THREAT, "certify": certify}
            yield "tables", "score", (model, table, status), settings
    yield "ONNX", "export", (model, rows), {}
    for model in guard.MODELS.values():
        given = FrozenEstimator(clone(model).fit(X, y)), X, y, guard.THREAT
        yield "guard", "guard", (*given, rows, len(rows)), {}
        yield "guard, row by row", "guard", (*given, rows[:50], 1), {}

    numbers = list(X.select_dtypes("number"))
    coded = table.astype(dict.fromkeys(table.columns.drop(numbers), "category"))
    fitted, scored = coded.loc[X.index], coded.loc[rows.index[:500]]
    y, labels = (y == "bad") * 1, (labels[:500] == "bad") * 1
    limits = {"bounds": (0, None), "feature_scale": X[numbers].std().to_dict()}
    for booster in trees.BOOSTERS.values():
        given = clone(booster).fit(fitted, y), scored, labels
        for eps in (0.1, 0.25):
            threat = sr.Threat(eps=eps, mutable=numbers, **limits)
            yield "trees", "score", given, {"threat": threat, "certify": True}
    model = clone(trees.BOOSTERS["LightGBM"]).fit(X[numbers], y)
    for norm, width, eps in [("linf", 2, 0.4), ("l2", 5, 0.3), ("l1", 5, 0.5)]:
        threat = sr.Threat(norm, eps, mutable=trees.COLUMNS[:width], **limits)
        given = model, scored[numbers][:100], labels[:100]
        yield "search", "score", given, {"threat": threat, "attack": "search"}


def on_phishing():
    (X, rows, y, labels), threat = phishing.phishing()
    model, threat = (
        LGBMClassifier(verbose=-1, n_jobs=1).fit(X, y),
        phishing.narrow(threat),
    )
    rows, labels = rows[:N_PHISHING_ROWS], labels[:N_PHISHING_ROWS]
    settings = {"threat": threat, "certify": True}
    yield "phishing trees", "score", (model, rows, labels), settings
    given = FrozenEstimator(model), X, y, threat, rows, len(rows)
    yield "phishing trees, guard", "guard", given, {}


def fits():
    X, y = (part[:10_000] for part in images("fashion-mnist")[::2])
    steps = [FrozenEstimator(sr.PCAProjector(65).fit(X))]
    epochs = {"max_epochs": 3, "batch_size": 50, "validation_size": None, **PLAIN}
    for attack in ({}, {"adversarial": True}, {"adversarial": True, "attack": "fast"}):
        yield "training", "fit", (steps, "RobustMLPClassifier", X, y), epochs | attack
    private = {"classes": range(10), "random_state": 0}
    yield "private training", "fit", (steps, "DPMLPClassifier", X, y), private
    for name in ("PCAProjector", "DPPCA"):
        yield "PCA", "fit", ([], name, *images("mnist")[::2]), {"n_components": 40}


PARTS = {
    "images": on_images,
    "credit": on_credit,
    "phishing": on_phishing,
    "fits": fits,
}


def worker(checkout):
    return subprocess.Popen(
        [sys.executable, "-P", Path(__file__).with_name("_worker.py")],
        env=os.environ | {"OMP_NUM_THREADS": "1", "PYTHONPATH": str(checkout)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def ask(process, path):
    print(path, file=process.stdin, flush=True)
    return pd.Series(json.loads(process.stdout.readline()), dtype=float)


def measure(jobs, workers, path):
    for benchmark, *job in tqdm(jobs):
        joblib.dump(job, path)
        ours, theirs = (ask(process, path) for process in workers)
        yield benchmark, *100 * (ours - theirs)[:2], ours[2] / theirs[2]


def summary(lines):
    columns = ["benchmark", "attacked", "proved", "time"]
    for name, part in pd.DataFrame(lines, columns=columns).groupby(
        columns[0], sort=False
    ):
        changes = {
            "attacked, mean": part.attacked.mean(),
            "attacked, worst": part.attacked.max(),
            "proved, mean": part.proved.mean(),
            "proved, worst": part.proved.min(),
        }
        yield {
            "benchmark": name,
            "jobs": len(part),
            **{k: "" if pd.isna(v) else f"{v:+.2f}" for k, v in changes.items()},
            "time": f"{gmean(part.time):#.3g}",
            "time, worst": f"{part.time.max():#.3g}",
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="the folder of the other checkout")
    parser.add_argument(
        "--only", nargs="+", choices=PARTS, default=PARTS, help="keep the others' lines"
    )
    options = parser.parse_args()
    other, jobs = (
        options.checkout,
        [job for name in options.only for job in PARTS[name]()],
    )
    with (
        worker(Path(__file__).parents[1]) as ours,
        worker(other) as theirs,
        TemporaryDirectory() as folder,
    ):
        lines = list(measure(jobs, (ours, theirs), Path(folder) / "job"))
    rows = [*read(RESULTS / "beside.csv"), *summary(lines)]
    report("beside", [*{row["benchmark"]: row for row in rows}.values()])
