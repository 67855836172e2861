"""Wrap a drawn booster in RobustBoostingClassifier."""

from dataclasses import replace

import numpy as np

import skpca_robust as sr

CONSTRAINED = "HistGradientBoosting", "LGBM", "XGB"


def made_robust(draw, booster, threat):
    """Train on the scored threat, or a smaller one. Its limits may not hold these rows."""
    threat = threat or sr.Threat(eps=0.01, bounds=None)
    share = draw.pick("share", [1.0, 0.3, 0.05])
    eps = np.multiply(share, threat.eps).tolist()
    threat = replace(threat, eps=eps, bounds=None, valid=None, rules=None)
    if share < 1:
        threat = replace(threat, integer=None)
    if draw.chance("no swaps", 0.1):
        threat = replace(threat, max_swaps=0)
    if type(booster).__name__ == "LGBMClassifier":
        method = draw.pick("method", ["basic", "intermediate", "advanced"])
        booster.set_params(monotone_constraints_method=method, zero_as_missing=False)
    return sr.RobustBoostingClassifier(
        booster,
        threat=threat,
        clean_weight=draw.pick("clean weight", [0.0, 0.5, 5.0]),
        refit_leaves=draw.pick("refit", [False, True]),
        n_jobs=draw.pick("jobs", [None, 1]),
    )
