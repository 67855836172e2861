"""Normal against adversarial training on the credit table, and the time to score it.

The table is ``tables/credit.csv`` in the folder that SKPCA_ROBUST_DATA names.
"""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import ttest_rel
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from skpca_robust import (
    PCAProjector,
    RobustMLPClassifier,
    RobustnessScorer,
    Threat,
    make_pipeline,
)

from ._results import report
from ._timing import timed

THREAT = Threat(
    "linf",
    1.0,
    mutable=["Income", "Amount", "Job"],
    feature_scale={"Income": 20, "Amount": 200},
    bounds=(0, None),
    direction={"Income": "up"},
    integer=["Amount"],
    categorical=["Job"],
    classes=["bad"],
)
SCORER = RobustnessScorer(threat=THREAT, metric="balanced_accuracy")


def network(threat):
    return RobustMLPClassifier(
        (32,),
        threat=threat,
        learning_rate=0.01,
        max_epochs=15,
        class_weight="balanced",
        random_state=0,
    )


HEADS = {
    "logistic regression": LogisticRegression(class_weight="balanced"),
    "network, normal": network(None),
    "network, adversarial": network(THREAT),
}


def pipeline(head):
    numbers = make_pipeline(
        SimpleImputer(strategy="median", add_indicator=True),
        FunctionTransformer(np.log1p),
        StandardScaler(),
    )
    words = make_pipeline(
        SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore")
    )
    prepare = make_column_transformer(
        (numbers, ["Income", "Assets", "Debt", "Amount", "Price"]),
        (words, ["Home", "Marital", "Records", "Job"]),
        remainder=StandardScaler(),
    )
    return make_pipeline(prepare, PCAProjector(16), head)


def without_pca(head):
    prepare, _, head = pipeline(clone(head))
    return make_pipeline(prepare, head)


def training(X, y):
    splits = list(StratifiedKFold(5, shuffle=True, random_state=0).split(X, y))
    clean = RobustnessScorer(threat=replace(THREAT, eps=0, max_swaps=0))
    clean.metric, prover = SCORER.metric, replace(SCORER, certify=True)
    scores = {}
    for name, head in HEADS.items():
        figures = []
        for train, test in splits:
            model = pipeline(head).fit(X.iloc[train], y[train])
            result = prover.evaluate(model, X.iloc[test], y[test])
            unattacked = clean(model, X.iloc[test], y[test])
            recalls = result.per_class["bad"], result.per_class["good"]
            figures.append([unattacked, result.attacked_score, result.score, *recalls])
        scores[name] = 100 * np.array(figures)
    columns = ["clean", "attacked", "proved", "proved recall, bad", "recall, good"]
    for name, figures in scores.items():
        cells = map("{:.1f} ± {:.1f}".format, figures.mean(0), figures.std(0, ddof=1))
        lead = ""
        if name != "network, normal":
            test = ttest_rel(figures[:, 1], scores["network, normal"][:, 1])
            lead = "{:+.1f} to {:+.1f}".format(*test.confidence_interval())
        yield {"model": name, **dict(zip(columns, cells, strict=True)), "lead": lead}


def speed(X, y):
    many = pd.concat([X] * 10), np.tile(y, 10)
    for name in ("logistic regression", "network, adversarial"):
        model = pipeline(HEADS[name]).fit(X, y)
        for scorer in (SCORER, replace(SCORER, certify=True)):
            once, tenfold = (
                timed(lambda: scorer(model, *rows))[1]  # noqa: B023
                for rows in ((X, y), many)
            )
            yield {
                "model": name,
                "certify": scorer.certify,
                "seconds, 4,454 rows": round(once, 2),
                "ten times the rows, times as long": round(tenfold / once, 1),
            }


def credit():
    table = pd.read_csv(Path(os.environ["SKPCA_ROBUST_DATA"]) / "tables" / "credit.csv")
    return table.drop(columns="Status"), table.Status.to_numpy()


if __name__ == "__main__":
    report("tables", list(training(*credit())))
    report("tables-speed", list(speed(*credit())))
