"""Each figure in the README is the one in its benchmark's file."""

import math
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).parents[1]
README = " ".join((ROOT / "README.rst").read_text(encoding="utf-8").split())
MINUS = "\N{MINUS SIGN}"


def results(name, *index):
    table = pd.read_csv(ROOT / "benchmarks" / "results" / f"{name}.csv")
    return table.set_index(list(index)) if index else table


def private_and_proved():
    lines = results("private-proofs", "dataset", "radius")
    row = lines.loc["mnist", 1.0]
    yield f"private and proved: {row.proved:.1f}% of MNIST"
    yield f"reaches {row['DP-CERT']:.1f}%"
    yield f"after {'half a minute' if row['train, s'] <= 30 else row['train, s']}"
    yield (
        "ahead at all three" if (lines.proved > lines["DP-CERT"]).all() else "behind at"
    )
    runs = results("private-proofs-runs")
    yield f"at epsilon {math.ceil(runs['add-or-remove epsilon'].max())} for adding"


def record():
    row = results("recipe", "task").loc["MNIST, L2 1.58"]
    proved, interval = row.proved.strip(")").split(" (")
    yield f"{proved}% of MNIST test digits are proved robust"
    yield f"interval is {interval}"
    yield f"is {row.published:.1f}%"
    yield f"{row['train, s'] / 60:.0f} minutes of training"


def certificates():
    lines = results("certificates").query("depth == 1 and training == 'adversarial'")
    worst = lines.groupby("norm").shortfall.max()
    yield f"at most {worst['linf']:g} points in L∞ and {worst['l2']:g} in L2"
    line = lines.query("dataset == 'mnist' and m == 103 and norm == 'linf'").iloc[0]
    yield f"prove {line.proved:.1f}% where optimised linear bounds prove {line.linear:.1f}%"


def attack():
    row = results("scoring-summary", "norm").loc["all, without linear models"]
    yield f"more than {row['above the better peer, worst']} points above the better"
    yield f"{row['speed-up over Foolbox']:g} times faster than Foolbox"
    hard = results("hard-networks-summary")
    worst = hard["above APGD, worst"].max()
    yield f"more than {worst} points above APGD" if worst > 0 else "never above APGD"
    yield f"at least {hard['over APGD, least'].min()} times faster"


def training():
    speed_up = results("training").iloc[0]["speed-up"]
    yield f"an epoch is {speed_up:.0f} times faster"
    attacked = results("tables", "model").attacked.str.split().str[0].astype(float)
    normal, ours = attacked[["network, normal", "network, adversarial"]]
    yield f"from {normal:.0f}% to {ours:.0f}%"


def boosting():
    row = results("boosting", "task").loc["cod-rna"]
    yield f"proves {100 - float(row['with the solver']):.1f}% of cod-rna"
    yield f"after {row['training, s']} seconds"
    yield f"reach {100 - float(row.published.split()[0]):.1f}% after"


def leads():
    for training in ("normal", "adversarial"):
        claims = results(f"verdicts-{training}", "claim")
        cells = claims["depth 1"].filter(like="PCA leads")
        lead = cells.str.extract(r": (\S+) ±")[0].astype(float)
        yield f"by {lead.min():.0f} to {lead.max():.0f} points".replace("-", MINUS)
    deepest = claims.loc["PCA leads in L1", "depth 4"].str.extract(r": (\S+) ±")[0]
    yield f"fall {-deepest.astype(float).min():.0f} points behind in L1"


def privacy():
    accuracy = results("private-accuracy", "epsilon").loc[2, "replace-one"].split()[0]
    yield f"{accuracy}% on MNIST at epsilon 2"
    auc = results("private-tables", "epsilon", "model").AUC
    yield f"an AUC of {auc['1', 'ours']:.3f}"
    yield f"without privacy has {auc['none', 'logistic regression']:.3f}"


@pytest.mark.parametrize(
    "phrases",
    [
        private_and_proved,
        record,
        certificates,
        attack,
        training,
        boosting,
        leads,
        privacy,
    ],
)
def test_the_readme_quotes_the_results(phrases):
    assert [phrase for phrase in phrases() if phrase not in README] == []
