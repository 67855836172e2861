"""Small tables on a grid, and what the model's own `predict` says of every move there."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble, tree

SIZE = {"n_estimators": 12, "max_depth": 3, "random_state": 0}


def _lightgbm(**settings):
    model = pytest.importorskip("lightgbm").LGBMClassifier
    return model(
        verbose=-1, min_child_samples=5, min_data_per_group=5, **SIZE | settings
    )


def _xgboost(name="XGBClassifier", **settings):
    model = getattr(pytest.importorskip("xgboost"), name)
    return model(enable_categorical=True, **SIZE | settings)


TREES = {
    "tree": lambda: tree.DecisionTreeClassifier(max_depth=6, random_state=0),
    "extra tree": lambda: tree.ExtraTreeClassifier(max_depth=6, random_state=0),
    "forest": lambda: ensemble.RandomForestClassifier(8, random_state=0),
    "shallow forest": lambda: ensemble.RandomForestClassifier(**SIZE),
    "extra forest": lambda: ensemble.ExtraTreesClassifier(**SIZE),
    "boosting": lambda: ensemble.GradientBoostingClassifier(**SIZE),
    "histograms": lambda: ensemble.HistGradientBoostingClassifier(
        max_iter=12, max_depth=3
    ),
    "lightgbm": _lightgbm,
    "xgboost": _xgboost,
    "xgboost forest": lambda: _xgboost("XGBRFClassifier"),
}


def _catboost(**settings):
    model = pytest.importorskip("catboost").CatBoostClassifier
    quiet = {"verbose": 0, "thread_count": 1, "allow_writing_files": False}
    return model(**SIZE | quiet | settings)


def _balanced(name, **settings):
    model = getattr(pytest.importorskip("imblearn.ensemble"), name)
    return model(n_estimators=5, random_state=0, **settings)


def _vote():
    members = [(name, TREES[name]()) for name in ("tree", "shallow forest")]
    return ensemble.VotingClassifier(members, voting="soft", weights=[1, 2.5])


# These read only numbers.
MORE_TREES = {
    "catboost": _catboost,
    "uneven catboost": lambda: _catboost(grow_policy="Lossguide", nan_mode="Max"),
    "adaboost": lambda: ensemble.AdaBoostClassifier(
        tree.DecisionTreeClassifier(max_depth=2), n_estimators=12, random_state=0
    ),
    "bagging": lambda: ensemble.BaggingClassifier(
        n_estimators=6, bootstrap_features=True, random_state=0
    ),
    "vote": _vote,
    "balanced forest": lambda: _balanced("BalancedRandomForestClassifier"),
    "balanced bagging": lambda: _balanced("BalancedBaggingClassifier"),
    "easy ensemble": lambda: _balanced(
        "EasyEnsembleClassifier", estimator=TREES["tree"]()
    ),
    "undersampled boosting": lambda: _balanced(
        "RUSBoostClassifier", estimator=TREES["tree"]()
    ),
    "lightgbm dart": lambda: _lightgbm(boosting_type="dart", drop_rate=0.5),
    "xgboost dart": lambda: _xgboost(booster="dart", rate_drop=0.3),
}


def table(seed, n_rows=400, n_classes=2, step=1.0):
    """Return whole multiples of `step`, so that splits fall on them or halfway."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.integers(1, 12, (n_rows, 3)) * step, columns=[*"abc"])
    X["job"] = pd.Categorical(rng.choice(["cook", "nurse", "pilot", "vet"], n_rows))
    score = (
        np.sin(X.a / step / 2)
        + (X.b * X.c / step**2 > 30)
        + X.job.isin(["cook", "vet"])
    )
    score = score + rng.normal(0, 0.4, n_rows)
    return X, pd.qcut(score, n_classes, labels=False).to_numpy()


def withstands(model, X, y, moves, swaps=()):
    """Return which rows keep their label under every move, `{column: changes}`."""
    grid = pd.DataFrame(product(*moves.values()), columns=list(moves))
    rows = X.iloc[np.repeat(range(len(X)), len(grid))].reset_index(drop=True)
    for name in moves:
        moved = rows[name] + np.tile(grid[name], len(X))
        rows[name] = moved.astype(X[name].dtype)
    versions = [
        rows,
        *(rows.assign(job=rows.job.where(rows.job.isna(), to)) for to in swaps),
    ]
    predicted = np.array([model.predict(version) for version in versions])
    return (predicted.reshape(len(versions), len(X), -1) == y[:, None]).all(axis=(0, 2))
