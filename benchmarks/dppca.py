"""Utility and speed of DPPCA, beside exact PCA and diffprivlib's.

It needs the diffprivlib extra, and tables/credit.csv under SKPCA_ROBUST_DATA.
"""

import multiprocessing
import os
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from diffprivlib.mechanisms import Bingham
from diffprivlib.models import PCA

from skpca_robust import DPPCA, PCAProjector
from skpca_robust.datasets import fetch_libsvm, fetch_mnist

from ._results import report
from ._timing import timed

TIME_LIMIT = 60


def captured(pca, X):
    return float(np.sum((X @ pca.components_.T) ** 2))


def fit_peer(X, m, data_norm):
    pca = PCA(m, epsilon=1, data_norm=data_norm, centered=True, random_state=0)
    return timed(partial(pca.fit, X))


def measure(name, X, m, data_norm):
    exact, exact_time = timed(partial(PCAProjector(m).fit, X), 3)
    fits = [
        timed(
            partial(DPPCA(m, delta=1e-5, data_norm=data_norm, random_state=seed).fit, X)
        )
        for seed in range(3)
    ]
    with multiprocessing.Pool(1) as pool:
        try:
            peer, seconds = pool.apply_async(fit_peer, (X, m, data_norm)).get(
                TIME_LIMIT
            )
            outcome = f"{captured(peer, X) / captured(exact, X):.1%} in {seconds:.1f} s"
        except multiprocessing.TimeoutError:
            outcome = f"unfinished after {TIME_LIMIT} s"
    return {
        "data": f"{name}, m={m}",
        "variance, % of exact (least of 3 seeds)": 100
        * min(captured(pca, X) for pca, _ in fits)
        / captured(exact, X),
        "time over PCAProjector's": min(seconds for _, seconds in fits) / exact_time,
        "diffprivlib's PCA": outcome,
    }


def compare(name, X, target, m, epsilon, settings):
    """Measure how much of `target`, which is X restated, the outputs account for."""
    gram = target.T.astype(float) @ target
    best = np.linalg.eigvalsh(gram)[-m:].sum()
    unit = X.std(axis=0) if target is not X else 1
    for label, params in settings.items():
        kept = []
        for seed in range(5):
            pca = DPPCA(m, epsilon=epsilon, delta=1e-5, random_state=seed, **params)
            basis, _ = np.linalg.qr((pca.fit(X).components_ * unit / pca.scale_).T)
            kept.append(100 * np.trace(basis.T @ gram @ basis) / best)
        yield {
            "data": f"{name}, m={m}, epsilon {epsilon}",
            "settings": label,
            "variance, % of exact": f"{np.mean(kept):.1f} ({min(kept):.1f})",
        }


def measure_options(mnist):
    path = Path(os.environ["SKPCA_ROBUST_DATA"], "tables", "credit.csv")
    X = pd.read_csv(path).select_dtypes("number").dropna().to_numpy(float)
    # A benchmark's licence: real bounds never come from the data.
    wide = {"bounds": (0, 100 * X.std(axis=0))}
    settings = {
        "center, bounds 100 deviations wide": {"center": True} | wide,
        "standardize, the same bounds": {"standardize": True} | wide,
        "standardize, bounds (0, 1e6)": {"standardize": True, "bounds": (0, 1e6)},
    }
    yield from compare(
        "credit", X, (X - X.mean(axis=0)) / X.std(axis=0), 3, 1, settings
    )
    settings = {"default": {}, 'data_norm="auto"': {"data_norm": "auto"}}
    yield from compare("MNIST", mnist, mnist, 16, 0.1, settings)


def check_bingham_sampler():
    """Compare its draws with the density that it aims at, exp(epsilon u'Au / 4)."""
    mechanism = Bingham(epsilon=1, random_state=0)
    drawn = np.mean(
        [mechanism.randomise(np.diag([4.0, 0]))[1] ** 2 for _ in range(5000)]
    )
    angles = np.linspace(0, np.pi, 10_000)
    exact = np.average(np.sin(angles) ** 2, weights=np.exp(np.cos(angles) ** 2))
    print(f"Bingham sampler, mean of u2^2: {drawn:.3f}; it should be {exact:.3f}")


if __name__ == "__main__":
    check_bingham_sampler()
    report("dppca-options", list(measure_options(fetch_mnist()[0])))
    report(
        "dppca",
        [
            measure("a9a", fetch_libsvm("a9a")[0], 10, 14**0.5),
            measure("MNIST", fetch_mnist()[0], 16, 12),
        ],
    )
