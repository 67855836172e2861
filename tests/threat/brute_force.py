"""A small table, and a threat's fields as their documentation states them."""

from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import skpca_robust as sr

JOBS = ["cook", "nurse", "pilot", "vet"]
ORDERS = {"l1": 1, "l2": 2, "linf": np.inf}


def no_windfall(X, changed):
    return (changed.a - X.a + changed.b - X.b <= 1) & (
        (changed.job == X.job) | (changed.b != X.b)
    )


FIELDS = {
    "relative": {"relative": {"a": 0.4}},
    "named bounds": {"bounds": {"a": ("floor", None), "b": (-9, "price")}},
    "transitions": {
        "transitions": {"job": {"cook": ["vet", "nurse"], "pilot": ["cook"]}}
    },
    "missing": {"missing": {"b": [-1, -2], "a": [3], "job": ["nurse"], "price": [-1]}},
    "valid": {"valid": no_windfall},
}
FIELDS["all but valid"] = (
    FIELDS["relative"]
    | FIELDS["named bounds"]
    | FIELDS["missing"]
    | {
        "transitions": {"job": {"cook": ["vet"], "pilot": ["cook", "vet"]}},
        "direction": {"a": "up"},
    }
)
FIELDS["all"] = FIELDS["all but valid"] | FIELDS["valid"]
HEADS = {
    "linear": LogisticRegression,
    "bent": LogisticRegression,
    "network": lambda: MLPClassifier(6, solver="lbfgs", max_iter=60, random_state=0),
    "trees": lambda: HistGradientBoostingClassifier(max_iter=15, max_depth=3),
}


def table(seed, n_rows, n_classes=2):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        rng.integers(-7, 8, (n_rows, 4)), columns=["a", "b", "floor", "price"]
    )
    X["job"] = rng.choice(JOBS, n_rows)
    score = X.a + X.b + 2 * np.sin(X.b) + X.price / 2 + 5 * X.job.isin(["vet", "nurse"])
    cuts = [2] if n_classes == 2 else [-1, 6]
    return X, np.digitize(score + rng.normal(size=n_rows), cuts)


@cache
def fitted(head, n_classes=2):
    if head == "trees":
        pytest.importorskip("veritas")
    numbers = StandardScaler()
    if head == "bent":
        numbers = make_pipeline(
            SimpleImputer(), FunctionTransformer(np.arcsinh), numbers
        )
    words = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    prepare = make_column_transformer((words, ["job"]), remainder=numbers)
    return make_pipeline(prepare, HEADS[head]()).fit(*table(0, 500, n_classes))


def threat_with(fields, norm="linf", integer=("a", "b")):
    settings = {
        "bounds": None,
        "feature_scale": {"a": 2, "b": 2},
        "integer": [*integer],
    }
    return sr.Threat(
        norm, 1.0, mutable=["a", "b", "job"], categorical=["job"], **settings | fields
    )


def neighbours(X, jobs=JOBS, reach=(5, 2)):
    """Return each row many times, and beside it each row of a grid around it."""
    steps = (range(-most, most + 1) for most in reach)
    grid = pd.DataFrame(product(*steps, jobs), columns=["a", "b", "job"])
    rows = X.iloc[np.repeat(range(len(X)), len(grid))].reset_index(drop=True)
    grid = pd.concat([grid] * len(X), ignore_index=True)
    return rows, rows.assign(a=rows.a + grid.a, b=rows.b + grid.b, job=grid.job)


def reaches(threat, X, changed):
    """Return which rows the threat takes to the `changed` ones."""
    X, changed = (part.reset_index(drop=True) for part in (X, changed))
    is_allowed = (X[["floor", "price"]] == changed[["floor", "price"]]).all(axis=1)
    missing, lengths = threat.missing or {}, []
    for name in ("a", "b", "job"):
        is_missing = X[name].isin(gaps := missing.get(name, [])) | changed[name].isin(
            gaps
        )
        is_allowed &= ~is_missing | (X[name] == changed[name])
    for name in "ab":
        move, share = changed[name] - X[name], (threat.relative or {}).get(name)
        lengths.append((move / (share * X[name].abs() if share else 2)).fillna(0))
        is_allowed &= (move >= 0) | (name not in (threat.direction or {}))
        sides = threat.bounds[name] if threat.bounds else ()
        for way, side in zip((-1, 1), sides, strict=False):
            if isinstance(side, str):
                is_open = X[side].isin(missing.get(side, []))
                side = np.where(is_open, way * np.inf, X[side])
            if side is not None:
                is_allowed &= (way * (changed[name] - side) <= 0) | (way * move <= 0)
    is_allowed &= np.linalg.norm(lengths, ORDERS[threat.norm], axis=0) <= 1 + 1e-11
    swaps = (threat.transitions or {}).get("job")
    is_allowed &= pd.Series(
        old == new or new in (JOBS if swaps is None else swaps.get(old, ()))
        for old, new in zip(X.job, changed.job, strict=True)
    )
    return (
        is_allowed & (threat.valid(X, changed) if threat.valid else True)
    ).to_numpy()
