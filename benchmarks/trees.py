"""The time to decide boosted trees, and what a search through predict misses.

The table is ``tables/credit.csv`` in the folder that SKPCA_ROBUST_DATA names.
"""

from functools import partial

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier

from skpca_robust import RobustnessScorer, Threat, make_pipeline

from ._results import report
from ._timing import timed
from .tables import credit

BOOSTERS = {
    "HistGradientBoosting": HistGradientBoostingClassifier(random_state=0),
    "LightGBM": LGBMClassifier(verbose=-1, n_jobs=1),
    "XGBoost": XGBClassifier(
        max_depth=5, learning_rate=0.1, enable_categorical=True, n_jobs=1
    ),
}
COLUMNS = ["Income", "Amount", "Seniority", "Price", "Expenses"]


def speed(X, y, rows, labels):
    numbers = list(X.select_dtypes("number"))
    many = pd.concat([rows.assign(Age=rows.Age + k) for k in range(10)])
    for name, model in BOOSTERS.items():
        model.fit(X, y)
        for eps in (0.1, 0.25):
            scale = X[numbers].std().to_dict()
            threat = Threat(
                eps=eps, bounds=(0, None), mutable=numbers, feature_scale=scale
            )
            scorer = RobustnessScorer(threat=threat, certify=True)
            result, once = timed(partial(scorer.evaluate, model, rows, labels))
            _, tenfold = timed(partial(scorer, model, many, np.tile(labels, 10)))
            yield {
                "model": name,
                "eps": eps,
                "proved": 100 * result.certified_accuracy,
                "unknown rows": (result.robust & ~result.certified).sum(),
                "seconds": round(once, 1),
                "ten times the rows, times as long": round(tenfold / once, 1),
            }


def misses(X, y, rows, labels):
    X, rows = (part.select_dtypes("number").astype(float) for part in (X, rows))
    network = MLPClassifier((32,), early_stopping=True, random_state=0)
    models = {
        "LightGBM": BOOSTERS["LightGBM"],
        "random forest": RandomForestClassifier(30, max_depth=8, random_state=0),
        "network": make_pipeline(SimpleImputer(), StandardScaler(), network),
    }
    for name, model in models.items():
        model.fit(X, y)
        for norm, width, eps in [
            ("linf", 2, 0.4),
            ("linf", 5, 0.2),
            ("l2", 5, 0.3),
            ("l1", 5, 0.5),
        ]:
            settings = {"mutable": COLUMNS[:width], "feature_scale": X.std().to_dict()}
            threat = Threat(norm, eps, bounds=(0, None), **settings)
            exact = RobustnessScorer(threat=threat, certify=True).evaluate(
                model, rows, labels
            )
            search = RobustnessScorer(threat=threat, attack="search")
            found, seconds = timed(partial(search.evaluate, model, rows, labels))
            is_fooled = (model.predict(rows) == labels) & ~exact.robust
            yield {
                "model": name,
                "norm": norm,
                "columns": width,
                "adversarial examples": is_fooled.sum(),
                "unknown": (exact.robust & ~exact.certified).sum(),
                "missed by the search": (is_fooled & found.robust).sum(),
                "seconds": round(seconds, 1),
            }


if __name__ == "__main__":
    table, status = credit()
    table = table.astype(dict.fromkeys(table.select_dtypes(object), "category"))
    X, rows, y, labels = train_test_split(
        table, (status == "bad").astype(int), test_size=500, random_state=0
    )
    report("trees", list(speed(X, y, rows, labels)))
    report("search", list(misses(X, y, rows, labels)))
