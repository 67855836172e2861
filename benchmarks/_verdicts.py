"""The tables of docs/reproduction.rst, from the results of `reproduce_robustness`."""

from functools import cache
from itertools import product

import pandas as pd
from scipy.stats import t

from ._models import TABLE_1, THREATS, Model
from ._results import RESULTS
from .reproduce_robustness import (
    CHECKED,
    COMPARED,
    DEPTHS,
    PROVED_DEPTHS,
    SCORES,
    SEEDS,
    SIDES,
    at_end,
    chosen,
    grid,
)

# "As accurate" allows PCA to be this many points behind.
LEVEL = 2
NAMES = {
    "mnist": "MNIST",
    "fashion-mnist": "Fashion-MNIST",
    "clean": "clean",
    "l1": "L1",
    "l2": "L2",
    "linf": "L∞",
}
BASELINES = {"learned": "baseline", "random": "baseline"}


def percent(name, *columns):
    results = pd.read_csv(RESULTS / f"{name}.csv")
    return results.assign(**{column: 100 * results[column] for column in columns})


def interval(by_seed):
    """Return the mean over seeds, and half the width of its 95% t interval."""
    if by_seed.count() != len(SEEDS):
        raise ValueError("A seed is missing: run reproduce_robustness --parts leads.")
    return by_seed.mean(), t.ppf(0.975, len(SEEDS) - 1) * by_seed.sem()


def verdict(by_seed, threshold):
    mean, half = interval(by_seed)
    if mean - half > threshold:
        return "holds"
    return "fails" if mean + half <= threshold else "too close"


def over_depths(points):
    return points.unstack("depth").mean(axis=1, skipna=False)


def text(by_seed):
    return "{:z.1f} ± {:.1f}".format(*interval(by_seed))


def on_test_rows(trials):
    """Return the trials, once for each seed, with their accuracy."""
    trials = pd.DataFrame(trials).drop(columns="seed")
    trials = trials.merge(pd.DataFrame({"seed": SEEDS}), how="cross")
    return trials.merge(percent("leads", "accuracy"), how="left", validate="m:1")


def by_panel(trials):
    return on_test_rows(trials).set_index(["dataset", "depth", "seed"]).accuracy


@cache
def _chosen(depths):
    return list(chosen(grid("fast", depths)))


def best(side, score, training, depths=DEPTHS):
    return [
        trial
        for trial in _chosen(tuple(depths))
        if trial.projector in SIDES[side]
        and (trial.score, trial.training) == (score, training)
    ]


def claims_on_leads(training):
    """Yield each claim's words, its points, and what those must exceed."""
    level = ["clean"] if training == "normal" else ["clean", "linf"]
    for side, name in [("pca", "PCA"), ("pca-reconstruct", "Reconstruction")]:
        for score in sorted(SCORES, key=level.__contains__):
            own, other = (best(s, score, training) for s in (side, "baseline"))
            lead = by_panel(own) - by_panel(other)
            if score not in level:
                yield f"{name} leads in {NAMES[score]}", lead, 0
            elif score == "clean":
                yield f"{name} is as accurate", lead, -LEVEL
            else:
                yield f"{name} is as robust in {NAMES[score]}", lead, -LEVEL


def claims_on_m():
    for norm in THREATS:
        least, most = (by_panel(at_end("pca", end, DEPTHS, [norm])) for end in (0, -1))
        peak = by_panel(best("pca", norm, "normal"))
        over_ends = peak - least.combine(most, max)
        yield f"In {NAMES[norm]}, the best m beats both ends", over_ends, 0


def judged(by_seed, threshold):
    return f"{verdict(by_seed, threshold)}: {text(by_seed)}"


def verdicts(claims):
    """Yield a verdict for each depth, since a mean would hide how the lead shrinks."""
    for (words, points, threshold), dataset in product(claims, TABLE_1):
        yield {"claim": words, "data": NAMES[dataset]} | {
            f"depth {depth}": judged(by_seed, threshold)
            for depth, by_seed in points[dataset].groupby("depth")
        }


def narrowest_verdicts():
    flat, deep = (
        by_panel(at_end("learned", 0, [depth], ["clean"])).droplevel("depth")
        - by_panel(at_end("pca", 0, [depth], ["clean"])).droplevel("depth")
        for depth in (0, 4)
    )
    for words, points, threshold in [
        ("With no hidden layer, a learned projection is more accurate", flat, 0),
        ("Four hidden layers narrow that lead", flat - deep, 0),
        ("With four, PCA is as accurate", -deep, -LEVEL),
    ]:
        yield {"claim": words} | {
            NAMES[dataset]: judged(points[dataset], threshold) for dataset in TABLE_1
        }


def normal_verdicts():
    return verdicts([*claims_on_leads("normal"), *claims_on_m()])


def adversarial_verdicts():
    return verdicts(claims_on_leads("adversarial"))


def advice():
    """Yield what the m that is best in one norm loses in the others, with hidden layers."""
    depths = DEPTHS[1:]
    for training, dataset, norm in product(("normal", "adversarial"), TABLE_1, THREATS):
        own = best("pca", norm, training, depths)
        row = {"training": training, "data": NAMES[dataset], "chosen in": NAMES[norm]}
        row["m"] = ", ".join(str(trial.m) for trial in own if trial.dataset == dataset)
        for score in SCORES:
            reached = by_panel([trial._replace(score=score) for trial in own])
            loss = by_panel(best("pca", score, training, depths)) - reached
            row[NAMES[score]] = (
                "" if score == norm else text(over_depths(loss[dataset]))
            )
        yield row


def proved_leads():
    """Yield PCA's proved accuracy less the baseline's attacked one."""
    proofs = percent("proofs", "attacked", "proved").replace({"projector": BASELINES})
    proofs = proofs.set_index(["training", "dataset", "score", "depth", "projector"])
    proofs = proofs.sort_index()
    for training, dataset, norm in product(("normal", "adversarial"), TABLE_1, THREATS):
        row = {"training": training, "data": NAMES[dataset], "norm": NAMES[norm]}
        for depth in PROVED_DEPTHS:
            sides = proofs.loc[training, dataset, norm, depth]
            pca, rival = sides.loc["pca"], sides.attacked["baseline"]
            row[f"depth {depth}"] = (
                f"{pca.proved - rival:+.1f} ({pca.attacked - rival:+.1f})"
            )
        yield row


def schedules():
    """Yield each checked model's scores under our schedule, and under the others."""
    model = list(Model._fields[:5])
    others = percent("variants", *SCORES)
    ours = percent("robustness", *SCORES).merge(others[model].drop_duplicates())
    runs = pd.concat([ours, others]).set_index([*model, "schedule"]).sort_index()
    for checked in CHECKED:
        names = ["fast", *COMPARED[checked.training]]
        if any((*checked[:5], name) not in runs.index for name in names):
            continue
        scores = runs.loc[checked[:5]].loc[names]
        row = {"training": checked.training, "data": NAMES[checked.dataset]}
        row |= {"projection": checked.projector, "m": checked.m, "depth": checked.depth}
        yield row | {
            NAMES[score]: " / ".join(f"{value:.0f}" for value in scores[score])
            for score in SCORES
        }


SUMMARIES = {
    "verdicts-normal": normal_verdicts,
    "verdicts-narrowest": narrowest_verdicts,
    "verdicts-adversarial": adversarial_verdicts,
    "advice": advice,
    "proofs-summary": proved_leads,
    "variants-summary": schedules,
}
