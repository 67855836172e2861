"""Print the figures that docs/reproduction.rst quotes, from benchmarks/results."""

import pandas as pd
from scipy.stats import ttest_1samp

from ._models import THREATS
from ._results import RESULTS, write

PANEL = ["training", "score", "dataset", "depth"]
SCORES = ["clean", *THREATS]


def percent(name, *columns):
    results = pd.read_csv(RESULTS / f"{name}.csv")
    return results.assign(**{column: 100 * results[column] for column in columns})


def by_side(results, index, value):
    side = results.projector.replace({"learned": "baseline", "random": "baseline"})
    return results.assign(side=side).pivot(index=index, columns="side", values=value)


def interval(leads):
    """Return the mean over seeds, each on its own rows, and its 95% interval."""
    low, high = ttest_1samp(leads, 0).confidence_interval()
    return f"{leads.mean():.1f} ± {(high - low) / 2:.1f}"


def lead_tables():
    results = percent("leads", "accuracy")
    sides = by_side(results, [*PANEL, "seed"], "accuracy")
    yield "Test accuracy of the models that validation chose", sides.xs(0, level="seed")
    for pca in ("pca", "pca-reconstruct"):
        first = (sides[pca] - sides.baseline).dropna().xs(0, level="seed")
        yield (
            f"Lead of {pca} over data sets and depths, first seed",
            first.groupby(["training", "score"]).agg(["mean", "min", "max"]),
        )


def seeded_leads():
    """Return PCA's lead, with its interval, where there are several seeds."""
    sides = by_side(percent("leads", "accuracy"), [*PANEL, "seed"], "accuracy")
    leads = (sides.pca - sides.baseline).dropna()
    seeded = leads[leads.groupby(PANEL).transform("size") == 3]
    return seeded.groupby(PANEL).apply(interval).unstack("score").reset_index()


def proved_leads():
    """Return PCA's proved accuracy, and its lead over the baseline's attacked one."""
    proofs = percent("proofs", "attacked", "proved")
    sides = by_side(proofs, PANEL, ["m", "proved", "attacked"])
    table = {
        "m": sides.m.pca,
        "PCA, attacked": sides.attacked.pca,
        "PCA, proved": sides.proved.pca,
        "baseline, attacked": sides.attacked.baseline,
        "lead, at least": sides.proved.pca - sides.attacked.baseline,
    }
    return pd.DataFrame(table).dropna().round(1).reset_index().drop(columns="depth")


def curve_tables():
    results = percent("robustness", *SCORES).melt(
        ["schedule", "attack", "training", "dataset", "depth", "projector", "m"],
        SCORES,
        var_name="score",
    )
    short = results.query("schedule == 'short'").pivot(
        index=[*PANEL, "m"], columns="projector", values="value"
    )
    gap = (short["learned"] - short["pca"]).loc["normal", "clean"]
    yield (
        "Clean accuracy, learned less pca, at the smallest m",
        gap.groupby(["dataset", "depth"]).first().unstack(),
    )
    yield "At the largest m", short.loc["normal"].groupby(PANEL[1:]).last()
    by_m = short["pca"].loc["normal"].unstack("m")
    yield "The peak of pca over m", by_m.agg(["idxmax", "max"], axis=1)
    exact = results.query(
        "schedule == 'paper' and dataset == 'fashion-mnist' and depth == 1"
        " and training == 'normal'"
    )
    scores = exact.set_index(["score", "attack", "projector", "m"]).value
    yield "The published protocol", scores.unstack("m")
    by_attack = scores.unstack("attack")
    excess = by_attack["foolbox"] - by_attack["auto"]
    yield "The most that Foolbox is above our attack", excess.groupby("score").max()


def robustness_tables():
    yield from lead_tables()
    yield from curve_tables()
    yield "Other ways to train", percent("variants", *SCORES)
    for name, table in [("leads", seeded_leads()), ("proofs", proved_leads())]:
        write(RESULTS / f"{name}-summary.csv", table.fillna("").to_dict("records"))
        yield f"Summary of {name}", table


def privacy_tables():
    results = pd.read_csv(RESULTS / "privacy.csv")
    excess = results.assign(excess=results.accuracy - results.control)
    yield (
        "Members less control, and the settings flagged as a leak",
        excess.groupby("dataset").agg(
            {"excess": ["mean", "min", "max"], "leak": ["sum", "count"]}
        ),
    )
    yield (
        "Accuracy without protection, by the share of rows that CTGAN saw",
        results.query("defence == 'none'").pivot(
            index=["dataset", "m"], columns="fraction", values="accuracy"
        ),
    )
    all_rows = results.query("fraction == 1").drop(columns="fraction")
    yield "Three components", all_rows.query("m == 3")
    yield "Every m, without protection", all_rows.query("defence == 'none'")


if __name__ == "__main__":
    for title, table in [*robustness_tables(), *privacy_tables()]:
        print(f"{title}\n{table.round(3).to_string()}\n")
