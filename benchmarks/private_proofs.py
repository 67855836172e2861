"""The accuracy that we can prove of a private model, beside DP-CERT's.

It needs the dp extra. Each fit goes to benchmarks/results/private-proofs-runs.csv, and its
model to benchmarks/.cache: delete both to measure afresh. Every setting was chosen with
--held-out, which trains on 55,000 rows and scores the other 5,000. The noise is not seeded.
"""

from functools import partial
from typing import NamedTuple

import pandas as pd

import skpca_robust as sr

from ._models import CACHE, images
from ._results import RESULTS, report, run_missing, workers
from ._timing import timed
from .recipe import N_TRAINED, count_fooled

# For replacing a row. That comes to just under 3 for adding or removing one.
EPSILON, DELTA, N_RUNS = 5.8, 1e-5, 3
SHARED = {
    "attack_steps": 1,
    "sampling_rate": 0.1,
    "n_steps": 400,
    "learning_rate": 0.02,
}
SHIFTED = {"image_shape": (28, 28), "max_grad_norm": 1, "learning_rate": 0.03}
WIDE = {"hidden_layer_sizes": (512,), "weight_decay": 0.2}
N_COMPONENTS = {"mnist": 44, "fashion-mnist": 50}
# By data set and proved radius: DP-CERT's figure, the radius of training, and settings.
RECIPES = {
    ("mnist", 0.5): (93.3, 0.8, SHIFTED | WIDE),
    ("mnist", 1.0): (81.3, 1.4, {"weight_decay": 0.2}),
    ("mnist", 1.5): (49.8, 1.4, {"weight_decay": 0.2}),
    ("fashion-mnist", 0.5): (69.0, 0.6, {}),
    ("fashion-mnist", 1.0): (54.9, 1.1, {"weight_decay": 0.2}),
    ("fashion-mnist", 1.5): (40.7, 1.3, {"weight_decay": 0.3}),
}


class Run(NamedTuple):
    dataset: str
    radius: float
    run: int


def rows(dataset, is_held_out):
    X, X_test, y, y_test = images(dataset)
    if is_held_out:
        return X[:N_TRAINED], X[N_TRAINED:], y[:N_TRAINED], y[N_TRAINED:]
    return X, X_test, y, y_test


@CACHE.cache
def trained(dataset, is_held_out, eps, settings, run):
    threat = sr.Threat("l2", eps)
    mlp = sr.DPMLPClassifier(classes=range(10), threat=threat, **settings)
    pca = sr.DPPCA(N_COMPONENTS[dataset], data_norm="auto", center=True)
    pipe = sr.set_privacy_budget(sr.make_pipeline(pca, mlp), EPSILON, DELTA)
    return timed(partial(pipe.fit, *rows(dataset, is_held_out)[::2]))


def measure(job, is_held_out):
    _, eps, settings = RECIPES[job[:2]]
    pipe, to_train = trained(job.dataset, is_held_out, eps, SHARED | settings, job.run)
    privacy, threat = sr.privacy_report(pipe), sr.Threat("l2", job.radius)
    if not (privacy.is_private and privacy.epsilon_add_remove <= 3):
        raise AssertionError(privacy)
    X, y = rows(job.dataset, is_held_out)[1::2]
    scorer = sr.RobustnessScorer(threat=threat, certify=True)
    result, to_prove = timed(partial(scorer.evaluate, pipe, X, y))
    proved = result.certified
    yield {
        "clean": 100 * result.accuracy,
        "attacked": 100 * result.robust_accuracy,
        "proved": 100 * result.score,
        "add-or-remove epsilon": privacy.epsilon_add_remove,
        "train, s": round(to_train),
        "prove, s": round(to_prove),
        "proved rows fooled": count_fooled(pipe, threat, X[proved], y[proved]),
    }


def summary(runs):
    for key, (published, *_) in RECIPES.items():
        own = runs.set_index(["dataset", "radius"]).sort_index().loc[key]
        means = {k: f"{own[k].mean():.2f}" for k in ("clean", "attacked", "proved")}
        yield (
            dict(zip(["dataset", "radius"], key, strict=True))
            | means
            | {
                "proved, worst run": f"{own.proved.min():.2f}",
                "DP-CERT": f"{published:.1f}",
                "train, s": round(own["train, s"].mean()),
                "prove, s": round(own["prove, s"].mean()),
            }
        )


if __name__ == "__main__":
    parser = workers(__doc__)
    parser.add_argument(
        "--held-out", action="store_true", help="leave the test rows alone"
    )
    options = parser.parse_args()
    name = f"private-proofs{'-held-out' * options.held_out}"
    jobs = [Run(*key, run) for run in range(N_RUNS) for key in RECIPES]
    path = RESULTS / f"{name}-runs.csv"
    run_missing(
        path, jobs, partial(measure, is_held_out=options.held_out), options.jobs
    )
    report(name, list(summary(runs := pd.read_csv(path))))
    if runs["proved rows fooled"].any():
        raise SystemExit("A proved row was fooled.")
