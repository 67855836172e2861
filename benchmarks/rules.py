"""Attacks under linear rules, against repairing the rows of an attack that ignores them.

The table, its split and the threat are those of `phishing`. Rules are judged by pandas,
and rows are repaired by SciPy.
"""

import warnings
from time import process_time

import numpy as np
from lightgbm import LGBMClassifier
from scipy.optimize import Bounds, LinearConstraint, milp
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import skpca_robust as sr

from ._results import report
from .phishing import phishing

SIGNS = ["dots", "hyphens", "at", "qm", "and", "eq", "underscore", "percent", "slash"]
# Each holds in all 11,430 rows.
RULES = [
    "length_hostname + longest_word_path <= length_url",
    " + ".join(f"nb_{sign}" for sign in SIGNS) + " <= length_url",
    "nb_subdomains <= nb_dots",
    "longest_word_host <= length_hostname",
    "longest_word_host <= longest_words_raw",
    "longest_word_path <= longest_words_raw",
    "shortest_words_raw <= avg_words_raw",
    "avg_words_raw <= longest_words_raw",
    "shortest_word_host <= avg_word_host",
    "avg_word_host <= longest_word_host",
    "shortest_word_path <= avg_word_path",
    "avg_word_path <= longest_word_path",
]
MODELS = {
    "logistic regression": make_pipeline(StandardScaler(), LogisticRegression()),
    "network": make_pipeline(StandardScaler(), sr.RobustMLPClassifier(random_state=0)),
    "LightGBM": LGBMClassifier(
        n_estimators=30, num_leaves=12, random_state=0, verbose=-1
    ),
}
RADII, N_ROWS = (0.1, 0.25, 0.5), 100


def obeys(X):
    return np.all([X.eval(rule) for rule in RULES], axis=0)


def repaired(X, X_adv, threat, may_spend):
    """Return the nearest rows, in L1, that obey; and `X`'s where those leave the ball.

    Columns may only go back toward `X`, unless the repair `may_spend` more of the radius.
    """
    units = X.iloc[:0].reindex(range(X.shape[1])).fillna(0) + np.eye(X.shape[1])
    weights = np.array([units.eval(f"{r.replace('<=', '- (')})") for r in RULES])
    scale = np.where(X.columns.isin(threat.mutable), threat.feature_scale, 0)
    costs = np.tile(1 / np.where(scale > 0, scale, 1), 2)
    is_whole, rows = X.columns.isin(threat.integer), X_adv.to_numpy(float, copy=True)
    for i in np.flatnonzero(~obeys(X_adv)):
        start, end = X.iloc[i].to_numpy(float), rows[i]
        low, high = np.sort([start, end], axis=0)
        if may_spend:
            low, high = np.where(scale > 0, threat.bounds, start)
        rises, falls = milp(
            costs,
            integrality=np.tile(is_whole, 2),
            bounds=Bounds(0, np.r_[high - end, end - low]),
            constraints=LinearConstraint(np.c_[weights, -weights], ub=-weights @ end),
        ).x.reshape(2, -1)
        rows[i] = np.where(is_whole, np.rint(end + rises - falls), end + rises - falls)
        # The repair is let off the solver's tolerance, on the rules and on the radius.
        if (
            np.linalg.norm((rows[i] - start) * costs[: len(end)])
            > threat.eps * 1.000001
        ):
            rows[i] = start
    return X * 0 + rows


def attack(model, X, threat, **options):
    start, y = process_time(), np.ones(len(X), int)
    result = sr.RobustnessScorer(threat=threat, **options).evaluate(model, X, y)
    return result, process_time() - start


def measure():
    (X, X_test, y, y_test), threat = phishing()
    assert obeys(X).all()
    assert obeys(X_test).all()
    rows = X_test[y_test == 1][:N_ROWS]
    for name, model in MODELS.items():
        model.fit(X, y)
        for eps in RADII:
            free = clone(threat).set_params(eps=eps)
            ignoring, before = attack(model, rows, free)
            ruled = clone(free).set_params(rules=RULES)
            obeying, seconds = attack(model, rows, ruled)
            repairs = (
                repaired(rows, ignoring.X_adv, free, way) for way in (False, True)
            )
            is_left = np.all([model.predict(each) == 1 for each in repairs], axis=0)
            is_caught = model.predict(rows) == 1
            yield {
                "model": name,
                "eps": eps,
                "recall": 100 * is_caught.mean(),
                "rules ignored": 100 * ignoring.robust.mean(),
                "then repaired": 100 * (is_caught & is_left).mean(),
                "under rules": 100 * obeying.robust.mean(),
                "rows fooled only by repair": (obeying.robust & ~is_left).sum(),
                "rows that break one, ignored": (~obeys(ignoring.X_adv)).sum(),
                "rows that break one, under rules": (~obeys(obeying.X_adv)).sum(),
                "times as long": round(seconds / before, 1),
            }


if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".*mutable numeric columns cannot move")
    report("rules", list(measure()))
