"""Print the figures that docs/reproduction.rst quotes, from benchmarks/results."""

import pandas as pd
from scipy.stats import ttest_1samp

from ._models import THREATS
from ._results import RESULTS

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
    return pd.Series(
        {"lead": leads.mean(), "low": low, "high": high, "seeds": len(leads)}
    )


def lead_tables():
    results = percent("leads", "accuracy")
    sides = by_side(results, [*PANEL, "seed"], "accuracy")
    yield "Test accuracy of the models that validation chose", sides.xs(0, level="seed")
    for pca in ("pca", "pca-reconstruct"):
        lead = (sides[pca] - sides.baseline).dropna()
        seeded = lead[lead.groupby(PANEL).transform("size") > 1]
        by_seed = seeded.groupby(["training", "score", "depth", "seed"]).mean()
        yield (
            f"Lead of {pca}, averaged over the data sets",
            by_seed.groupby(["training", "score", "depth"]).apply(interval).unstack(),
        )
        yield (
            f"Lead of {pca} in each data set",
            seeded.groupby(PANEL).apply(interval).unstack(),
        )
        first = lead.xs(0, level="seed").groupby(["training", "score"])
        yield (
            f"Lead of {pca} over data sets and depths, first seed",
            first.agg(["mean", "min", "max", lambda leads: (leads > 0).sum()]),
        )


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
    proofs = percent("proofs", "attacked", "proved")
    yield "Proved accuracy", by_side(proofs, PANEL, ["m", "attacked", "proved"])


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
