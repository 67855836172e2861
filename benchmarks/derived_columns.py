"""Proofs and exports of models with two ratios, on held-out rows of the credit table.

The table is ``tables/credit.csv`` in the folder that SKPCA_ROBUST_DATA names.
"""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from skpca_robust import (
    DerivedColumns,
    RobustMLPClassifier,
    RobustnessScorer,
    Threat,
    make_pipeline,
    to_onnx,
)

from ._results import report

FORMULAS = {
    "Financed": "Amount / Price",
    "Cover": "(Income - Expenses) / (Amount / Time)",
}
WORDS = ["Home", "Marital", "Records", "Job"]
MOVES = {"mutable": ["Income", "Amount"], "bounds": (0, None)}
THREATS = {
    # Amount reaches 0, the pole of Cover, in loans of up to 200.
    "20 and 200": Threat(
        "linf", 1.0, feature_scale={"Income": 20, "Amount": 200}, **MOVES
    ),
    "20% each": Threat("linf", 1.0, relative={"Income": 0.2, "Amount": 0.2}, **MOVES),
    "20 and 200, L2": Threat(
        "l2", 1.0, feature_scale={"Income": 20, "Amount": 200}, **MOVES
    ),
}


def pipeline(head, takes_missing=False):
    words = make_pipeline(
        SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore")
    )
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    encode = make_column_transformer(
        (words, WORDS),
        remainder="passthrough" if takes_missing else numbers,
        sparse_threshold=0,
    )
    return make_pipeline(DerivedColumns(FORMULAS), encode, head)


def models():
    network = RobustMLPClassifier(threat=THREATS["20 and 200"], random_state=0)
    booster = LGBMClassifier(verbose=-1, n_jobs=1)
    return {
        "logistic regression": pipeline(LogisticRegression()),
        "LightGBM": pipeline(booster, takes_missing=True),
        "RobustMLPClassifier": pipeline(network),
    }


def served(model, X):
    import onnxruntime

    session = onnxruntime.InferenceSession(to_onnx(model, X).SerializeToString())
    columns = {
        name: X[name].fillna("").to_numpy(object)
        if name in WORDS
        else X[name].to_numpy(float)
        for name in X
    }
    feed = {given.name: columns[given.name][:, None] for given in session.get_inputs()}
    return session.run(None, feed)[0].ravel()


def measure(model, threat, X, y):
    result = RobustnessScorer(threat=threat, certify=True).evaluate(model, X, y)
    return {
        "accuracy": model.score(X, y),
        "attacked": result.robust.mean(),
        "proved": result.certified.mean(),
        "unknown": np.mean(result.robust & ~result.certified),
    }


def split():
    X = pd.read_csv(Path(os.environ["SKPCA_ROBUST_DATA"]) / "tables" / "credit.csv")
    y = X.pop("Status")
    return train_test_split(X, y, random_state=0, stratify=y)


def main():
    X, X_test, y, y_test = split()
    rows = []
    for name, model in models().items():
        model.fit(X, y)
        agrees = {
            "onnx_agrees": np.mean(served(model, X_test) == model.predict(X_test))
        }
        for label, threat in THREATS.items():
            found = measure(model, threat, X_test, y_test)
            rows.append({"model": name, "threat": label} | found | agrees)
    report("derived_columns", rows)


if __name__ == "__main__":
    main()
