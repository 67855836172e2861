"""How well a guard's distance ranks gamed phishing addresses above honest suspects.

The split and the threat are those of `benchmarks.phishing`. A figure is the AUC, among the
suspects, of gamed rows against legitimate ones that the model lets through.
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

N_ROWS = 100
MODELS = {
    "logistic regression": make_pipeline(StandardScaler(), LogisticRegression()),
    "network": make_pipeline(
        StandardScaler(), sr.RobustMLPClassifier((32,), max_epochs=15, random_state=0)
    ),
    "LightGBM": LGBMClassifier(n_estimators=30, num_leaves=8, verbose=-1),
}


def timed_check(guard, rows, distance):
    start = time.process_time()
    return guard.check(rows, distance), time.process_time() - start


def measure(name, model):
    (X, X_test, y, y_test), threat = phishing()
    guard = sr.GuardedClassifier(model, threat=threat).fit(X, y)
    is_right = guard.predict(X_test) == y_test
    honest, caught = (X_test[is_right & (y_test == label)][:N_ROWS] for label in (0, 1))
    given = guard.estimator_, caught, np.ones(N_ROWS, int)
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
            "model": name,
            "attacker": attacker,
            "honest suspect, %": round(100 * found.suspect.mean()),
            "gamed suspect, %": round(100 * checked.suspect.mean()),
            "AUC of distance": f"{roc_auc_score(is_gamed, -distance):.2f}",
            "AUC of predict_proba": f"{roc_auc_score(is_gamed, score):.2f}",
            "time over a plain check": round(seconds / plain),
        }


if __name__ == "__main__":
    report("guard-distance", [row for pair in MODELS.items() for row in measure(*pair)])
