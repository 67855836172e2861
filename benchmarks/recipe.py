"""The most accuracy that we can prove on MNIST and Fashion-MNIST, beside published figures.

Results go to benchmarks/results/recipe.csv. Delete it to measure afresh. Every setting was
chosen with --held-out, which trains on 55,000 rows and scores the other 5,000.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from scipy.stats import binomtest
from sklearn.preprocessing import Binarizer, FunctionTransformer, MinMaxScaler
from tabulate import tabulate

import skpca_robust as sr

from ._models import images
from ._peers import apgd_robust, linear
from ._results import RESULTS, read, run_missing, workers
from ._timing import timed

EFFORT, N_TRAINED = 600, 55_000


def shift(rows, rng):
    """Move a third of the batch by up to one pixel."""
    n = len(rows) // 3
    padded = np.pad(rows[:n].reshape(n, 28, 28), [(0, 0), (1, 1), (1, 1)])
    down, across = rng.integers(3, size=2)
    rows[:n] = padded[:, down : down + 28, across : across + 28].reshape(n, 784)
    return rows


def clip(low, high):
    ends = {"a_min": low, "a_max": high}
    return FunctionTransformer(np.clip, kw_args=ends), MinMaxScaler()


class Recipe(NamedTuple):
    dataset: str
    threat: sr.Threat
    published: str
    m: int
    units: int
    epochs: int
    penalty: float
    steps: tuple = ()


L2, LINF = sr.Threat("l2", 1.58), sr.Threat("linf", 0.1)
RECIPES = {
    "MNIST, L2 1.58": Recipe(
        "mnist", sr.Threat("l2", 1.58, bounds=None), "73.0", 128, 1024, 24, 0.11
    ),
    "MNIST, L2 1.58, pixels in [0, 1]": Recipe("mnist", L2, "", 128, 1024, 24, 0.1),
    "MNIST, L-inf 0.1": Recipe("mnist", LINF, "98.43", 200, 512, 40, 0.1),
    "MNIST, L-inf 0.1, thresholded": Recipe(
        "mnist", LINF, "98.43", 160, 512, 20, 0.05, (Binarizer(threshold=0.5),)
    ),
    "Fashion, L-inf 0.1": Recipe("fashion-mnist", LINF, "79.23", 300, 512, 20, 0.12),
    "Fashion, L-inf 0.1, clipped": Recipe(
        "fashion-mnist", LINF, "79.23", 160, 512, 12, 0.05, clip(0.1, 0.2)
    ),
}


class Task(NamedTuple):
    task: str


def pipeline(recipe):
    mlp = sr.RobustMLPClassifier(
        (recipe.units,),
        threat=recipe.threat,
        attack="fast",
        proof_penalty=recipe.penalty,
        augment=shift if recipe.dataset == "mnist" else None,
        solver="muon",
        learning_rate=0.015,
        schedule="linear",
        alpha=0,
        weight_decay=0.05,
        batch_size=256,
        max_epochs=recipe.epochs,
        warmup_epochs=max(recipe.epochs // 10, 1),
        validation_size=None,
        random_state=0,
    )
    return sr.make_pipeline(*recipe.steps, sr.PCAProjector(recipe.m, center=True), mlp)


class ForAPGD(torch.nn.Module):
    """The pipeline on ``(x - low) / span``, since APGD keeps its input in [0, 1].

    The gradient passes straight through the steps, which would otherwise hide it.
    """

    def __init__(self, pipe, low, span):
        super().__init__()
        pca, mlp = pipe[-2], pipe[-1]
        self.steps, self.low, self.span = pipe[:-2], low, span
        # Constant pixels leave subnormal weights, which would only slow APGD down.
        axes = np.where(abs(pca.components_) > 1e-20, pca.components_, 0).T
        first, last = map(linear, mlp.coefs_, mlp.intercepts_)
        self.layers = torch.nn.Sequential(
            linear(axes, -pca.mean_ @ axes), first, torch.nn.ReLU(), last
        )

    def forward(self, scaled):
        x = scaled.flatten(1) * self.span + self.low
        if len(self.steps):
            x = torch.tensor(self.steps.transform(x.numpy(force=True))) + (
                x - x.detach()
            )
        return self.layers(x)


def count_fooled(pipe, threat, X, y):
    hard = sr.MarginAttack(steps=100, restarts=3)
    survives = (
        sr.RobustnessScorer(threat=threat, attack=hard).evaluate(pipe, X, y).robust
    )
    low, span = (0, 1) if threat.bounds else (-2, 5)
    # APGD rounds in float32, and so may pass eps by enough to cross a threshold.
    network, eps = ForAPGD(pipe, low, span), threat.eps / span * (1 - 1e-5)
    for rows in np.array_split(range(len(y)), -(-len(y) // 250)):
        survives[rows] &= apgd_robust(
            network, (X[rows] - low) / span, y[rows], threat.norm, eps
        )
    return int((~survives).sum())


def percent(mask):
    low, high = binomtest(int(mask.sum()), len(mask)).proportion_ci()
    return f"{100 * mask.mean():.1f} ({100 * low:.1f} to {100 * high:.1f})"


def measure(job, is_held_out):
    recipe = RECIPES[job.task]
    X, X_test, y, y_test = images(recipe.dataset)
    if is_held_out:
        X, X_test, y, y_test = (
            X[:N_TRAINED],
            X[N_TRAINED:],
            y[:N_TRAINED],
            y[N_TRAINED:],
        )
    pipe, to_train = timed(partial(pipeline(recipe).fit, X, y))
    scorer = sr.RobustnessScorer(threat=recipe.threat, certify=EFFORT)
    result, to_prove = timed(partial(scorer.evaluate, pipe, X_test, y_test))
    proved = result.certified
    yield {
        "clean": percent(pipe.predict(X_test) == y_test),
        "attacked": percent(result.robust),
        "proved": percent(proved),
        "published": recipe.published,
        "train, s": round(to_train),
        "prove, s": round(to_prove),
        "proved rows fooled": count_fooled(
            pipe, recipe.threat, X_test[proved], y_test[proved]
        ),
    }


if __name__ == "__main__":
    parser = workers(__doc__)
    parser.add_argument(
        "--held-out", action="store_true", help="leave the test rows alone"
    )
    options = parser.parse_args()
    path = RESULTS / f"recipe{'-held-out' * options.held_out}.csv"
    jobs = [Task(name) for name in RECIPES]
    run_missing(
        path, jobs, partial(measure, is_held_out=options.held_out), options.jobs
    )
    print(tabulate(read(path), headers="keys"))
    if any(int(row["proved rows fooled"]) for row in read(path)):
        raise SystemExit("A proved row was fooled.")
