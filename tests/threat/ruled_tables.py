"""A small table in mixed units under rules, and judges that do not ask the library."""

import numpy as np
import pandas as pd

from skpca_robust import Threat

UNITS = np.array([1e5, 3e5, 1e-3, 10.0, 10.0])
NAMES = ["loan", "price", "rate", "dots", "url length"]
RULES = [
    "loan <= 0.2 * price",
    "(dots + 1) * 2 - 2 <= `url length` + 1e4 * rate",
    "loan / 1e5 + dots / 10 - 0.3 * dots / 10 >= 1e3 * rate - 0.5",
]
# The same, as WEIGHTS @ x <= LEVELS.
WEIGHTS = np.array([[1, -0.2, 0, 0, 0], [0, 0, -1e4, 2, -1], [-1e-5, 0, 1e3, -0.07, 0]])
LEVELS = np.array([0, 0, 0.5])


def table(n_rows, seed=0, dtype=float):
    """Return rows of which a part break each rule, and labels that moves want to."""
    rng = np.random.default_rng(seed)
    Z = rng.uniform(0.2, 1.4, (n_rows, 5))
    y = Z @ [2, -1.5, 0.7, 1.5, -1] + 0.3 * np.sin(6 * Z[:, 0]) > 1.3
    X = pd.DataFrame(Z * UNITS, columns=NAMES)
    return X.round({"dots": 0, "url length": 0}).astype(dtype), y


def threat(norm, eps=None, **fields):
    eps = eps or {"linf": 0.2, "l2": 0.35, "l1": 0.5}[norm]
    given = {"bounds": (0, None), "feature_scale": UNITS, "rules": RULES} | fields
    return Threat(norm, eps, **given)


def gaps(X):
    """Return how far each row passes each of `RULES`, as Python computes them."""
    loan, price, rate, dots, length = np.asarray(X, dtype=float).T
    return np.c_[
        loan - 0.2 * price,
        ((dots + 1) * 2 - 2) - (length + 1e4 * rate),
        (1e3 * rate - 0.5) - (loan / 1e5 + dots / 10 - 0.3 * dots / 10),
    ]


def obeys(X, changed):
    """Return which changes keep to the rules, with no tolerance."""
    return ~(gaps(changed) > np.maximum(gaps(X), 0)).any(axis=1)
