"""Small tables in mixed units, and brute force over every row that a threat allows."""

from itertools import combinations, product

import numpy as np
import pandas as pd

from tests.oracles import ORDERS


def applicants(n_rows=120, seed=0, n_classes=2):
    """Return a frame with text, a category, gaps and a timestamp, and its labels."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "income": rng.lognormal(3, 0.7, n_rows).round(),
            "loans": rng.integers(0, 9, n_rows),
            "job": rng.choice(
                ["fixed", "freelance", "none", "=1+1"], n_rows, p=[0.5, 0.3, 0.15, 0.05]
            ),
            "home": pd.Categorical(rng.choice(["own", "rent", "other"], n_rows)),
            "stamp": rng.uniform(1.6e12, 1.7e12, n_rows),
            "note": rng.choice(["calls often", "never calls"], n_rows),
        },
        index=rng.permutation(n_rows) + 500,
    )
    merit = np.log1p(X.income) - 0.25 * X.loans + 0.5 * (X.job == "fixed")
    merit += 0.3 * (X.home == "own") + (X.stamp - 1.6e12) / 2e11
    merit += rng.normal(0, 0.2, n_rows)
    y = pd.qcut(merit, n_classes, labels=["bad", "good", "best"][:n_classes])
    X.loc[X.index[1:3], "job"] = "=1+1"
    X.loc[X.index[::11], "income"] = np.nan
    X.loc[X.index[::13], "job"] = np.nan
    return X, np.asarray(y, dtype=object)


def brute_force(model, X, y, threat, categories):
    """Return which rows survive, for a threat whose numeric columns are integers."""
    scale = {name: (threat.feature_scale or {}).get(name, 1) for name in threat.integer}
    reaches = [int(threat.eps * size + 1e-9) for size in scale.values()]
    moves = np.array(list(product(*(range(-r, r + 1) for r in reaches))))
    lengths = np.linalg.norm(moves / [*scale.values()], ORDERS[threat.norm], axis=1)
    moves = moves[lengths <= threat.eps + 1e-9]
    for index, name in enumerate(scale):
        way = {"up": 1, "down": -1, None: 0}[(threat.direction or {}).get(name)]
        moves = moves[moves[:, index] * way >= 0]
    swaps = [
        dict(zip(names, values, strict=True))
        for count in range(threat.max_swaps + 1)
        for names in combinations(categories, count)
        for values in product(*(categories[name] for name in names))
    ]

    survives = model.predict(X) == y
    attacking = np.flatnonzero(survives & np.isin(y, threat.classes or y))
    rows = np.repeat(attacking, len(moves))
    moved = X.iloc[rows].copy()
    moved[list(scale)] += np.tile(moves, (len(attacking), 1))
    is_inside = ~(moved[list(scale)] < threat.bounds[0]).any(axis=1).to_numpy()
    rows, moved = rows[is_inside], moved[is_inside]
    for swap in swaps:
        tried = moved.assign(
            **{k: moved[k].where(moved[k].isna(), v) for k, v in swap.items()}
        )
        survives[rows[model.predict(tried) != y[rows]]] = False
    return survives


def assert_obeys(result, model, X, y, threat, categories):
    """Check every field of the threat, and the verdicts, on the adversarial rows."""
    moved, categorical = result.X_adv, list(categories)
    assert moved.index.equals(X.index)
    assert moved.columns.equals(X.columns)
    assert moved.isna().equals(X.isna())
    np.testing.assert_array_equal(model.predict(moved) == y, result.robust)
    numeric = [name for name in threat.mutable if name not in categorical]
    fractional = [name for name in numeric if name not in (threat.integer or [])]
    assert moved.dtypes.drop(fractional).equals(X.dtypes.drop(fractional))
    assert moved.drop(columns=threat.mutable).equals(X.drop(columns=threat.mutable))

    delta = (moved[numeric].astype(float) - X[numeric].astype(float)).fillna(0)
    scale = [(threat.feature_scale or {}).get(name, 1) for name in numeric]
    lengths = np.linalg.norm(delta / scale, ORDERS[threat.norm], axis=1)
    assert lengths.max() <= (threat.eps or 0) * (1 + 1e-11)
    assert not (moved[numeric] < threat.bounds[0]).any(axis=None)
    assert (delta[threat.integer or []] % 1 == 0).all(axis=None)
    for name, way in (threat.direction or {}).items():
        assert (delta[name] * {"up": 1, "down": -1}[way] >= 0).all()
    swapped = (moved[categorical] != X[categorical]) & X[categorical].notna()
    assert swapped.sum(axis=1).max() <= threat.max_swaps
    for name, known in categories.items():
        assert moved[name][swapped[name]].isin(known).all()
    is_changed = (swapped.any(axis=1) | (lengths > 0)).to_numpy()
    assert not (is_changed & (result.robust | ~np.isin(y, threat.classes or y))).any()
