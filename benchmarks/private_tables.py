"""Private models of the credit table, beside plain logistic regression and two peers.

It needs the dp and diffprivlib extras, and so scikit-learn 1.8, and opacus.
"""

import warnings
from functools import partial
from unittest import mock

import numpy as np
import torch
from diffprivlib.models import LogisticRegression as PrivateLogisticRegression
from opacus import PrivacyEngine
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import StandardScaler
from torch.utils.data import DataLoader, TensorDataset

import skpca_robust as sr

from ._private_credit import DELTA, SCHEMA, pipeline
from ._results import report
from .tables import credit

N_SEEDS = 4


def plain(X, y, epsilon, seed):
    model = LogisticRegression(class_weight="balanced")
    return sr.make_pipeline(StandardScaler(), model).fit(X, y).predict_proba


def ours(X, y, epsilon, seed, hidden=()):
    model = sr.set_privacy_budget(pipeline(seed, hidden), epsilon, DELTA)
    return model.fit(X, y).predict_proba


def searched(X, y, epsilon, seed):
    grid, budget = (
        {"dppca__n_components": [3, 12, None]},
        {"epsilon": epsilon, "delta": DELTA},
    )
    search = sr.DPGridSearch(
        pipeline(None), grid, **budget, scoring="balanced_accuracy"
    )
    return search.fit(X, y).predict_proba


def diffprivlib(X, y, epsilon, seed, C):
    """Tell it the true share of bad risks, since it has no class weights."""
    # It passes multi_class on, which scikit-learn 1.8 no longer takes.
    build = LogisticRegression.__init__
    with mock.patch.object(
        LogisticRegression,
        "__init__",
        lambda it, multi_class, **rest: build(it, **rest),
    ):
        model = PrivateLogisticRegression(
            epsilon=epsilon, data_norm=len(SCHEMA) ** 0.5, C=C, random_state=seed
        )
    model.multi_class = "ovr"
    model.fit(X, y)

    def chances(rows):
        weighted = model.predict_proba(rows) / np.bincount(y)
        return weighted / weighted.sum(axis=1, keepdims=True)

    return chances


def opacus(X, y, epsilon, seed, rate):
    """Tell it the true weights. It accounts for add-or-remove, at half the noise."""
    torch.manual_seed(seed)
    layer, counts = torch.nn.Linear(X.shape[1], 2), np.bincount(y)
    rows = TensorDataset(torch.tensor(X).float(), torch.tensor(y).long())
    module, optimizer, batches = PrivacyEngine(
        accountant="rdp"
    ).make_private_with_epsilon(
        module=layer,
        optimizer=torch.optim.Adam(layer.parameters(), rate),
        data_loader=DataLoader(rows, len(y) // 19),
        target_epsilon=epsilon,
        target_delta=DELTA,
        epochs=15,
        max_grad_norm=2,
    )
    weights = torch.tensor(counts.min() / counts).float()
    for _ in range(15):
        for features, labels in batches:
            optimizer.zero_grad()
            losses = torch.nn.functional.cross_entropy(
                module(features), labels, reduction="none"
            )
            (weights[labels] * losses).mean().backward()
            optimizer.step()
    return lambda rows: layer(torch.tensor(rows).float()).softmax(1).numpy(force=True)


# Of a peer's settings, the one with the best AUC on the test folds is shown.
MODELS = {
    "ours": [ours],
    "ours, 32 hidden units": [partial(ours, hidden=(32,))],
    "ours, a search over three m": [searched],
    "diffprivlib": [partial(diffprivlib, C=C) for C in (0.01, 0.1, 1, 10)],
    "Opacus, add-or-remove": [partial(opacus, rate=rate) for rate in (0.03, 0.1)],
}


def scores(fit, X, y, epsilon, n_seeds):
    figures = []
    folds = StratifiedKFold(5, shuffle=True, random_state=0).split(X, y)
    for fold, (train, test) in enumerate(folds):
        for seed in range(fold * n_seeds, (fold + 1) * n_seeds):
            bad = fit(X[train], y[train], epsilon, seed)(X[test])[:, 1]
            auc, is_extreme = roc_auc_score(y[test], bad), abs(bad - 0.5) > 0.49
            figures.append(
                [auc, balanced_accuracy_score(y[test], bad > 0.5), is_extreme.mean()]
            )
    return np.mean(figures, axis=0)


def line(name, fits, X, y, epsilon):
    n_seeds = N_SEEDS if name.startswith(("ours", "diff")) else 1
    auc, balanced, extreme = max(
        (scores(fit, X, y, epsilon, n_seeds) for fit in fits), key=lambda row: row[0]
    )
    return {
        "epsilon": epsilon,
        "model": name,
        "AUC": f"{auc:.3f}",
        "balanced accuracy": f"{balanced:.3f}",
        "under 1% or over 99%": f"{extreme:.1%}",
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    X, y = credit()
    X, y = sr.SchemaEncoder(SCHEMA).fit_transform(X), np.asarray(y == "bad")
    rows = [line("logistic regression", [plain], X, y, "none")]
    rows += [
        line(*model, X, y, epsilon) for epsilon in (1, 3) for model in MODELS.items()
    ]
    report("private-tables", rows)
