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
SCORES = ("clean", *THREATS)
DEPTHS = (1, 2, 4, 0)
SEEDS = (0, 1, 2)
N_ROWS = 1000
N_PROVED = 200

# Around each projector's best values, in a pilot of all seven on the validation rows.
THIN = {
    "mnist": {"pca": (16, 34, 103), "learned": (34, 103), "random": (103, 458)},
    "fashion-mnist": {
        "pca": (6, 16, 65, 319),
        "learned": (16, 65),
        "random": (319, 619),
    },
}


class Trial(NamedTuple):
    """A model that the validation rows chose for one score."""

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


def grid(training, schedule, thin=False):
    return [
        Model(dataset, projector, m, depth, training, schedule)
        for depth, dataset, projector in product(DEPTHS, TABLE_1, PROJECTORS)
        for m in (THIN[dataset].get(projector, ()) if thin else TABLE_1[dataset])
    ]


def rows_of(dataset, start, count=N_ROWS):
    _, X, _, y = images(dataset)
    return X[start : start + count], y[start : start + count]


def scores(pipe, X, y, names=SCORES, attack="auto"):
    return {
        name: RobustnessScorer(name, THREATS[name], attack=attack)(pipe, X, y)
        if name in THREATS
        else pipe.score(X, y)
        for name in names
    }


def on_validation_rows(model):
    for attack in ("auto", "foolbox") if model.schedule == "paper" else ("auto",):
        found = scores(trained(model), *rows_of(model.dataset, 0), attack=attack)
        yield {"attack": attack, "rows": N_ROWS} | found


def on_test_rows(trial):
    X, y = rows_of(trial.dataset, (1 + trial.seed) * N_ROWS)
    found = scores(trained(trial.model), X, y, [trial.score])
    yield {"rows": N_ROWS, "accuracy": found[trial.score]}


def on_more_test_rows(model):
    X, y = rows_of(model.dataset, N_ROWS, 2 * N_ROWS)
    yield {"rows": len(y)} | scores(trained(model), X, y)


def proved(trial):
    X, y = rows_of(trial.dataset, N_ROWS, N_PROVED)
    # A lead is proved by a certificate for PCA, and an attack on the baseline.
    certify = trial.projector == "pca"
    scorer = RobustnessScorer(trial.score, THREATS[trial.score], certify=certify)
    result = scorer.evaluate(trained(trial.model), X, y)
    yield {
        "rows": N_PROVED,
        "attacked": result.robust_accuracy,
        "proved": result.certified_accuracy if certify else "",
    }


def chosen(models):
    """Return each side's best model on the validation rows, for each panel and score."""
    curves = pd.read_csv(RESULTS / "robustness.csv").query("attack == 'auto'")
    curves = pd.DataFrame(models).merge(curves, how="left", validate="1:1")
    curves = curves.sort_values(["m", "projector"])
    return [
        Trial(*models[side[score].idxmax()], score)
        for _, panel in curves.groupby(["training", "depth", "dataset"])
        for projectors, score in product(SIDES.values(), SCORES)
        if len(side := panel[panel.projector.isin(projectors)])
    ]


def with_seeds(trials, depths):
    return trials + [
        trial._replace(seed=seed)
        for depth, seed, trial in product(depths, SEEDS[1:], trials)
        if trial.depth == depth and trial.projector != "pca-reconstruct"
    ]


def variants(dataset, projector, m, depth, *schedules):
    return [Model(dataset, projector, m, depth, "adversarial", s) for s in schedules]


PAPER_SLICE = [
    Model("fashion-mnist", projector, m, 1, "normal", "paper")
    for projector, m in product(("pca", "learned"), TABLE_1["fashion-mnist"])
]
VARIANTS = [
    *variants("fashion-mnist", "pca", 16, 1, "fast", "pgd"),
    *variants("fashion-mnist", "pca", 65, 2, "fast", "pgd"),
    *variants("mnist", "pca", 34, 1, "fast", "pgd"),
    *variants("mnist", "random", 34, 1, "no-ramp", "long-ramp"),
    *variants("mnist", "learned", 34, 1, "fast", "last-of-30"),
]
GRIDS = {
    "thin": grid("adversarial", "fast", thin=True) + grid("normal", "short"),
    "full": grid("adversarial", "fast-20") + grid("normal", "short"),
    "paper": grid("adversarial", "paper") + grid("normal", "paper"),
}
PARTS = ("curves", "leads", "variants", "proofs")


def reproduce(size="thin", parts=PARTS, n_jobs=1):
    models = GRIDS[size]
    if "curves" in parts:
        jobs = list(dict.fromkeys(models + PAPER_SLICE))
        run_missing(RESULTS / "robustness.csv", jobs, on_validation_rows, n_jobs)
    if "leads" in parts:
        jobs = with_seeds(chosen(models), DEPTHS[:1] if size == "thin" else DEPTHS)
        run_missing(RESULTS / "leads.csv", jobs, on_test_rows, n_jobs)
    if "variants" in parts:
        run_missing(RESULTS / "variants.csv", VARIANTS, on_more_test_rows, n_jobs)
    if "proofs" in parts:
        jobs = [
            trial
            for trial in chosen(models)
            if trial.depth == 1
            and trial.score in THREATS
            and trial.projector != "pca-reconstruct"
        ]
        run_missing(RESULTS / "proofs.csv", jobs, proved, n_jobs)


if __name__ == "__main__":
    parser = workers(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument(
        "--grid",
        choices=list(GRIDS),
        default="thin",
        help="full: every m and projector, 20 adversarial epochs, and three seeds at "
        "every depth; paper: the same by the published protocol",
    )
    options = parser.parse_args()
    reproduce(options.grid, options.parts, options.jobs)
