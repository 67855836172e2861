"""What protecting people costs on the credit table, and what an audit finds without it.

It needs the dp extra.
"""

import warnings

import numpy as np
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold

import skpca_robust as sr

from ._private_credit import DELTA, SCHEMA, pipeline
from ._results import report
from .tables import credit

N_SEEDS, N_PEOPLE, N_ROWS, N_COLUMNS = 10, 100, 60, 200


def accuracy():
    """Repeat each training row one to eight times. No two fits share a seed."""
    X, y = credit()
    X, y = sr.SchemaEncoder(SCHEMA).fit_transform(X), np.asarray(y == "bad")
    rng, found = np.random.default_rng(0), {"one row for each person": [], "groups": []}
    for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(X, y):
        for _ in range(N_SEEDS):
            ids = rng.permutation(np.repeat(train, rng.integers(1, 9, len(train))))
            for aucs, rows, groups in zip(
                found.values(), (train, ids), (None, ids), strict=True
            ):
                model = sr.set_privacy_budget(pipeline(rng.integers(2**31)), 1, DELTA)
                model.fit(X[rows], y[rows], groups)
                aucs.append(roc_auc_score(y[test], model.predict_proba(X[test])[:, 1]))
    return [
        {
            "fitted on": name,
            "fits": len(aucs),
            "mean AUC": f"{np.mean(aucs):.4f}",
            "standard error within folds": f"{_error(aucs):.4f}",
        }
        for name, aucs in found.items()
    ]


def _error(aucs):
    within = np.reshape(aucs, (-1, N_SEEDS)).var(axis=1, ddof=1).mean()
    return (within / len(aucs)) ** 0.5


def audit(has_groups, seed):
    """Each person has near copies of one row, and a label that only memory can tell."""
    rng = np.random.default_rng(seed)
    ids = np.repeat(np.arange(2 * N_PEOPLE), N_ROWS)
    X = rng.normal(size=(2 * N_PEOPLE, N_COLUMNS))[ids]
    X, y = X + 0.1 * rng.normal(size=X.shape), rng.integers(2, size=2 * N_PEOPLE)[ids]
    own, others = ids < N_PEOPLE, ids >= N_PEOPLE
    model = sr.make_pipeline(
        sr.DPPCA(100, data_norm=N_COLUMNS**0.5, random_state=seed),
        sr.DPMLPClassifier((), classes=[0, 1], random_state=seed + N_SEEDS),
    )
    sr.set_privacy_budget(model, 1, DELTA)
    return sr.MembershipInferenceAttack().evaluate(
        model.fit(X[own], y[own], ids[own] if has_groups else None),
        X[own],
        X[others],
        y_members=y[own],
        y_non_members=y[others],
        groups_members=ids[own],
        groups_non_members=ids[others],
    )


def leaks():
    for unit, has_groups in {"row": False, "group": True}.items():
        results = [audit(has_groups, seed) for seed in range(N_SEEDS)]
        yield {
            "epsilon 1 for each": unit,
            "mean AUC of the audit": f"{np.mean([r.auc for r in results]):.2f}",
            "greatest epsilon found": f"{max(r.epsilon_lower_bound for r in results):.2f}",
        }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    report("private-groups", accuracy())
    report("private-groups-audit", list(leaks()))
