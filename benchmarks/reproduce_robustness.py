"""Rerun Figures 1 and 2 of Al-Najjar and Megyeri, and measure PCA's lead.

Results go to benchmarks/results, and a rerun adds what they lack. The first 1,000
rows of each test set serve as validation rows: they give the curves, and choose m.
Each seed is then tested on its own later rows, so that seeds are independent.
"""

from itertools import product
from typing import NamedTuple

import pandas as pd

from skpca_robust import RobustnessScorer

from ._models import TABLE_1, THREATS, Model, images, trained
from ._results import RESULTS, run_missing, workers

PROJECTORS = ("learned", "random", "pca", "pca-reconstruct")
SIDES = {
    "pca": ["pca"],
    "baseline": ["learned", "random"],
    "pca-reconstruct": ["pca-reconstruct"],
}
PANEL = ["training", "dataset", "depth"]
SCORES = ("clean", *THREATS)
DEPTHS, PROVED_DEPTHS = (0, 1, 2, 4), (0, 1, 2)
SEEDS = (0, 1, 2)
N_VALIDATION, N_TEST, N_PROVED = 1000, 3000, 200


class Trial(NamedTuple):
    """A model, and one score to measure of it."""

    dataset: str
    projector: str
    m: int
    depth: int
    training: str
    schedule: str
    seed: int
    score: str

    @property
    def model(self):
        return Model(*self[:-1])


def grid(schedule, depths=DEPTHS):
    return [
        Model(dataset, projector, m, depth, training, schedule)
        for training in ("normal", "adversarial")
        for depth, dataset, projector in product(depths, TABLE_1, PROJECTORS)
        for m in TABLE_1[dataset]
    ]


def rows_of(dataset, start, count):
    _, X, _, y = images(dataset)
    return X[start : start + count], y[start : start + count]


def accuracy(score, pipe, X, y, attack="auto"):
    if score == "clean":
        return pipe.score(X, y)
    return RobustnessScorer(score, THREATS[score], attack=attack)(pipe, X, y)


def scores(pipe, X, y, attack="auto"):
    return {"rows": len(y)} | {
        name: accuracy(name, pipe, X, y, attack) for name in SCORES
    }


def levelling(mlp):
    """Return the epoch kept, and what the last quarter added to the score that chose it."""
    name = "valid_robust_accuracy" if mlp.adversarial else "valid_accuracy"
    curve = [epoch[name] for epoch in mlp.history_]
    late_gain = max(curve) - max(curve[: len(curve) * 3 // 4])
    return {"epoch": mlp.best_epoch_ + 1, "late_gain": late_gain}


def on_validation_rows(model):
    pipe = trained(model)
    yield levelling(pipe[-1]) | scores(pipe, *rows_of(model.dataset, 0, N_VALIDATION))


def on_test_rows(trial):
    X, y = rows_of(trial.dataset, N_VALIDATION + trial.seed * N_TEST, N_TEST)
    yield {
        "rows": N_TEST,
        "accuracy": accuracy(trial.score, trained(trial.model), X, y),
    }


def under_both_attacks(model):
    X, y = rows_of(model.dataset, 0, N_VALIDATION)
    for attack in ("auto", "foolbox"):
        yield {"attack": attack} | scores(trained(model), X, y, attack)


def proved(trial):
    X, y = rows_of(trial.dataset, N_VALIDATION, N_PROVED)
    # A lead is proved by a certificate for PCA, and an attack on the baseline.
    certify = trial.projector not in SIDES["baseline"]
    scorer = RobustnessScorer(trial.score, THREATS[trial.score], certify=certify)
    result = scorer.evaluate(trained(trial.model), X, y)
    yield {
        "rows": N_PROVED,
        "attacked": result.robust_accuracy,
        "proved": result.certified_accuracy if certify else "",
    }


def chosen(models):
    """Return each side's best model on the validation rows, for each panel and score."""
    curves = pd.read_csv(RESULTS / "robustness.csv")
    curves = pd.DataFrame(models).merge(curves, how="left", validate="1:1")
    if curves.clean.isna().any():
        raise SystemExit("Some models have no curve yet: run --parts curves first.")
    curves = curves.sort_values(["m", "projector"])
    return [
        Trial(*models[panel[panel.projector.isin(side)][score].idxmax()], score)
        for _, panel in curves.groupby(PANEL)
        for side, score in product(SIDES.values(), SCORES)
    ]


def at_end(projector, end, depths, names):
    """Return trials of normal training at the smallest m (0) or the largest (-1)."""
    return [
        Trial(
            dataset, projector, TABLE_1[dataset][end], depth, "normal", "fast", 0, score
        )
        for score, dataset, depth in product(names, TABLE_1, depths)
    ]


def trials_at(depth):
    """Return all that the verdicts need at one depth, for every seed."""
    best = chosen(grid("fast", [depth]))
    trials = [
        *best,
        # What PCA's best m in one norm gives in the others.
        *(
            trial._replace(score=score)
            for trial, score in product(best, SCORES)
            if trial.projector == "pca" and trial.score in THREATS
        ),
        *at_end("pca", 0, [depth], THREATS),
        *at_end("pca", -1, [depth], THREATS),
    ]
    return with_seeds(trials)


def proofs_at(depth):
    return [
        trial
        for trial in chosen(grid("fast", [depth]))
        if trial.score in THREATS and trial.projector != "pca-reconstruct"
    ]


def with_seeds(trials):
    # A model's trials lie apart, so that two workers seldom train the same one.
    unique = sorted(dict.fromkeys(trials), key=lambda trial: trial.score)
    return [trial._replace(seed=seed) for seed in SEEDS for trial in unique]


NARROWEST = with_seeds(
    at_end("pca", 0, (0, 4), ["clean"]) + at_end("learned", 0, (0, 4), ["clean"])
)
PAPER_SLICE = [
    Model("fashion-mnist", projector, m, 1, "normal", "paper")
    for projector, m in product(("pca", "learned"), TABLE_1["fashion-mnist"])
]
# Each projection under each training, and between them every depth and both data sets.
CHECKED = [
    Model("fashion-mnist", "pca", 16, 1, "normal"),
    Model("fashion-mnist", "learned", 16, 1, "normal"),
    Model("mnist", "pca", 53, 4, "normal"),
    Model("mnist", "random", 281, 2, "normal"),
    Model("mnist", "pca-reconstruct", 53, 0, "normal"),
    Model("fashion-mnist", "pca", 16, 1, "adversarial"),
    Model("fashion-mnist", "learned", 16, 1, "adversarial"),
    Model("mnist", "pca", 34, 2, "adversarial"),
    Model("mnist", "random", 281, 1, "adversarial"),
    Model("mnist", "pca-reconstruct", 53, 0, "adversarial"),
]
COMPARED = {"normal": ("double", "paper"), "adversarial": ("double", "pgd", "paper")}
VARIANTS = [
    model._replace(schedule=schedule)
    for model in CHECKED
    for schedule in COMPARED[model.training]
]
PARTS = ("curves", "leads", "proofs", "protocol", "variants")


def reproduce(parts, depths, schedule, n_jobs):
    def run(name, jobs, measure):
        run_missing(RESULTS / f"{name}.csv", jobs, measure, n_jobs)

    if "curves" in parts:
        run("robustness", grid(schedule, depths), on_validation_rows)
    if "leads" in parts:
        for trials in [*map(trials_at, depths), NARROWEST]:
            run("leads", trials, on_test_rows)
    if "proofs" in parts:
        for depth in sorted({*depths} & {*PROVED_DEPTHS}):
            run("proofs", proofs_at(depth), proved)
    if "protocol" in parts:
        run("protocol", PAPER_SLICE, under_both_attacks)
    if "variants" in parts:
        run("variants", VARIANTS, on_validation_rows)


if __name__ == "__main__":
    parser = workers(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--depths", nargs="+", type=int, choices=DEPTHS, default=DEPTHS)
    parser.add_argument(
        "--grid",
        choices=["thin", "full", "paper"],
        default="full",
        help="full: all 448 models; thin: --depths 1; paper: the curves by the "
        "published protocol",
    )
    options = parser.parse_args()
    reproduce(
        options.parts,
        [1] if options.grid == "thin" else options.depths,
        "paper" if options.grid == "paper" else "fast",
        options.jobs,
    )
