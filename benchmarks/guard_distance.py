"""How well a guard's distance ranks gamed phishing addresses above honest suspects.

The split is that of `benchmarks.phishing`. The threat is TabularBench's, or the gallery's
rewording of an address. An AUC is among the suspects: gamed rows against honest ones.
"""

import time

import numpy as np
from lightgbm import LGBMClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import skpca_robust as sr

from ._results import report
from .phishing import phishing

STEPS = {"nb_www": 1, "nb_dots": 2, "nb_hyphens": 3, "nb_slash": 2, "phish_hints": 2}
REWORDING = sr.Threat(
    "linf",
    1.0,
    mutable=[*STEPS],
    feature_scale=STEPS,
    integer=[*STEPS],
    bounds=(0, None),
    classes=[1],
)
NETWORK = sr.RobustMLPClassifier((32,), max_epochs=15, random_state=0)
# Each has its threat, or None for TabularBench's, and its number of rows of each class.
CASES = {
    "LightGBM, rewording": (LGBMClassifier(n_jobs=1, verbose=-1), REWORDING, 500),
    "logistic regression, rewording": (
        make_pipeline(StandardScaler(), LogisticRegression()),
        REWORDING,
        500,
    ),
    "network, TabularBench": (make_pipeline(StandardScaler(), NETWORK), None, 100),
}


def timed_check(guard, rows, distance):
    start = time.process_time()
    return guard.check(rows, distance), time.process_time() - start


def measure(name, model, threat, n_rows):
    (X, X_test, y, y_test), published = phishing()
    threat = threat or published
    guard = sr.GuardedClassifier(model, threat=threat).fit(X, y)
    is_right = guard.predict(X_test) == y_test
    honest, caught = (X_test[is_right & (y_test == label)][:n_rows] for label in (0, 1))
    given = guard.estimator_, caught, np.ones(n_rows, int)
    attackers = {
        "stops once through": sr.robust_radius(*given, threat=threat),
        "the scorer's attack": sr.RobustnessScorer(threat=threat).evaluate(*given),
    }
    _, plain = timed_check(guard, honest, False)
    found, seconds = timed_check(guard, honest, True)
    for attacker, result in attackers.items():
        gamed = result.X_adv[guard.predict(result.X_adv) == 0]
        checked = guard.check(gamed, distance=True)
        is_gamed = np.repeat([0, 1], [found.suspect.sum(), checked.suspect.sum()])
        distance = np.r_[
            found.distance[found.suspect], checked.distance[checked.suspect]
        ]
        suspects = honest[found.suspect], gamed[checked.suspect]
        score = np.concatenate([guard.predict_proba(rows)[:, 1] for rows in suspects])
        yield {
            "model and threat": name,
            "attacker": attacker,
            "gamed rows": len(gamed),
            "honest suspect, %": round(100 * found.suspect.mean()),
            "gamed suspect, %": round(100 * checked.suspect.mean()),
            "AUC of distance": f"{roc_auc_score(is_gamed, -distance):.2f}",
            "AUC of predict_proba": f"{roc_auc_score(is_gamed, score):.2f}",
            "time over a plain check": round(seconds / plain),
        }


if __name__ == "__main__":
    rows = [row for name, case in CASES.items() for row in measure(name, *case)]
    report("guard-distance", rows)
