"""Adversarial training against the plainest defence, on phishing addresses.

The table is ``tables/url.csv`` in the folder that SKPCA_ROBUST_DATA names. Its split and
threat are TabularBench's, less the rules between columns.
"""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import skpca_robust as sr

from ._results import report

N_SEEDS = 3


def phishing():
    folder = Path(os.environ["SKPCA_ROBUST_DATA"]) / "tables"
    X = pd.read_csv(folder / "url.csv")
    y, kinds = (
        X.pop("is_phishing"),
        pd.read_csv(folder / "url_metadata.csv", index_col=0),
    )
    spans = X.max() - X.min()
    # A whole step in a binary column is beyond the radius.
    moving = [name for name in X if spans[name] > 1 or kinds.type[name] != "int"]
    threat = sr.Threat(
        "l2",
        0.5,
        mutable=moving,
        bounds=(X.min(), X.max()),
        feature_scale=spans,
        integer=[name for name in moving if kinds.type[name] == "int"],
        classes=[1],
    )
    return train_test_split(X, y, test_size=0.2, stratify=y, random_state=42), threat


def narrow(threat):
    """Return moves of 5% of each column's range, in L-inf."""
    stuck = {name for name in threat.integer if threat.feature_scale[name] < 20}
    moving = [name for name in threat.mutable if name not in stuck]
    whole = [name for name in threat.integer if name in moving]
    return replace(threat, norm="linf", eps=0.05, mutable=moving, integer=whole)


def contenders(threat, seed):
    dropped = make_column_transformer(
        ("drop", threat.mutable), remainder=StandardScaler()
    )
    normal = sr.RobustMLPClassifier(random_state=seed)
    adversarial = sr.RobustMLPClassifier(threat=threat, random_state=seed)
    return {
        "logistic regression, columns dropped": (dropped, LogisticRegression()),
        "network, columns dropped": (dropped, normal),
        "network, normal": (StandardScaler(), normal),
        "network, adversarial": (StandardScaler(), adversarial),
    }


def measure():
    (X, X_test, y, y_test), threat = phishing()
    scorer = sr.RobustnessScorer(
        threat=threat, metric="balanced_accuracy", certify=True
    )
    figures = {}
    for seed in range(N_SEEDS):
        for name, steps in contenders(threat, seed).items():
            found = scorer.evaluate(make_pipeline(*steps).fit(X, y), X_test, y_test)
            scores = found.clean_score, found.attacked_score, found.score
            figures.setdefault(name, []).append(100 * np.array(scores))
    for name, scores in figures.items():
        cells = map(
            "{:.1f} ± {:.1f}".format, np.mean(scores, 0), np.std(scores, 0, ddof=1)
        )
        yield {"model": name} | dict(
            zip(["clean", "attacked", "proved"], cells, strict=True)
        )


if __name__ == "__main__":
    report("phishing", list(measure()))
