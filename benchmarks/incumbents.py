"""Each defence beside what a team would try first, on the credit and phishing tables.

Every model gets the same tuning: three settings, and any threshold, chosen by the proved
score on a quarter of its training rows. The tables are in the folder that
SKPCA_ROBUST_DATA names.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    FixedThresholdClassifier,
    StratifiedKFold,
    train_test_split,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import skpca_robust as sr

from ._results import RESULTS, read, report, run_missing, workers
from .phishing import narrow, phishing
from .tables import THREAT, credit, network, pipeline

CREDIT = {
    "mild": replace(THREAT, mutable=["Income", "Amount"], categorical=None, eps=0.5),
    "manual": THREAT,
    "strong": replace(THREAT, eps=3.0),
}
PHISHING = "L2 0.5", "L∞ 0.05"
DEFENCES = [
    "logistic regression, columns dropped",
    "boosting, columns dropped",
    "our network",
    "robust boosting",
]
N_FOLDS, MOST_HELD_OUT = 5, 1000
THRESHOLDS = np.linspace(0.1, 0.9, 17)
FITS = RESULTS / "incumbents-fits.csv"


class Job(NamedTuple):
    threat: str
    model: str
    fold: int


def heads(name, threat, is_credit):
    """Return three settings, from the simplest model up."""
    if name.startswith("logistic"):
        linear = LogisticRegression(class_weight="balanced", max_iter=1000)
        return [clone(linear).set_params(C=C) for C in (0.03, 1, 30)]
    if name == "our network":
        own = sr.RobustMLPClassifier(threat=threat, random_state=0)
        own = network(threat) if is_credit else own
        return [clone(own).set_params(hidden_layer_sizes=(n,)) for n in (8, 32, 128)]
    booster = HistGradientBoostingClassifier(class_weight="balanced", random_state=0)
    found = [clone(booster).set_params(max_depth=depth) for depth in (2, 4, None)]
    if name == "robust boosting":
        return [sr.RobustBoostingClassifier(one, threat=threat) for one in found]
    return found


def preparation(is_credit, dropped):
    if not is_credit:
        return make_column_transformer(("drop", dropped), remainder=StandardScaler())
    prepare = pipeline(None)[0]
    kept = [
        (step, [name for name in names if name not in dropped])
        for _, step, names in prepare.transformers
    ]
    return make_column_transformer(*kept, ("drop", dropped), remainder=StandardScaler())


def tuned(candidates, threat, X, y):
    """Return the best of them, with its best threshold, unfitted."""
    size = min(len(y) // 4, MOST_HELD_OUT)
    X, X_held, y, y_held = train_test_split(
        X, y, test_size=size, stratify=y, random_state=0
    )
    attacks, scores = y_held == (label := threat.classes[0]), []
    for model in candidates:
        model = clone(model).fit(X, y)
        ranges = sr.score_range(model, X_held[attacks], threat=threat, certify=True)
        honest = model.predict_proba(X_held[~attacks])[:, 1]
        worst = ranges.proved_low
        if label == model.classes_[0]:
            honest, worst = 1 - honest, 1 - ranges.proved_high
        scores.append([np.mean(worst >= t) + np.mean(honest < t) for t in THRESHOLDS])
    best, cut = np.unravel_index(np.argmax(scores), np.shape(scores))
    return FixedThresholdClassifier(
        candidates[best], threshold=THRESHOLDS[cut], pos_label=label
    )


def measure(job):
    if is_credit := job.threat in CREDIT:
        (X, y), threat = credit(), CREDIT[job.threat]
        folds = StratifiedKFold(N_FOLDS, shuffle=True, random_state=0).split(X, y)
        train, test = [*folds][job.fold]
        X, X_test, y, y_test = X.iloc[train], X.iloc[test], y[train], y[test]
    else:
        (X, X_test, y, y_test), threat = phishing()
        threat, y = threat if job.threat == "L2 0.5" else narrow(threat), y.to_numpy()
    prepare = preparation(is_credit, threat.mutable * job.model.endswith("dropped"))
    candidates = [
        make_pipeline(prepare, h) for h in heads(job.model, threat, is_credit)
    ]
    model = tuned(candidates, threat, X, y).fit(X, y)
    scorer = sr.RobustnessScorer(
        threat=threat, metric="balanced_accuracy", certify=True
    )
    found = scorer.evaluate(model, X_test, y_test)
    scores = 100 * np.array([found.clean_score, found.attacked_score, found.score])
    return [dict(zip(["clean", "attacked", "proved"], scores.tolist(), strict=True))]


def summary(threats, models):
    fits = read(FITS)
    for model in models:
        line = {"model": model}
        for threat in threats:
            own = [f for f in fits if (f["threat"], f["model"]) == (threat, model)]
            clean, proved = ([float(f[k]) for f in own] for k in ("clean", "proved"))
            spread = f" ± {np.std(proved, ddof=1):.1f}" if len(own) > 1 else ""
            line[f"{threat}: clean"] = f"{np.mean(clean):.1f}"
            line[f"{threat}: proved"] = f"{np.mean(proved):.1f}{spread}"
        yield line


if __name__ == "__main__":
    models = ["logistic regression", "boosting", *DEFENCES]
    jobs = [Job(t, m, fold) for t in CREDIT for m in models for fold in range(N_FOLDS)]
    jobs += [Job(threat, model, 0) for threat in PHISHING for model in DEFENCES]
    run_missing(FITS, jobs, measure, workers(__doc__).parse_args().jobs)
    report("incumbents", list(summary(CREDIT, models)))
    report("incumbents-phishing", list(summary(PHISHING, DEFENCES)))
