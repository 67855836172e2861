"""What a second worker gains on jobs of about a minute. It needs two idle cores."""

import time

import numpy as np
import pandas as pd
from joblib.externals.loky import get_reusable_executor
from lightgbm import LGBMClassifier
from numpy.testing import assert_array_equal
from sklearn.frozen import FrozenEstimator
from threadpoolctl import threadpool_limits

import skpca_robust as sr

from . import certificates
from ._models import images
from ._results import report
from .phishing import narrow, phishing


def network(n_jobs):
    _, X, _, y = images("mnist")
    scorer = sr.RobustnessScorer("l2", 1.0, certify=True, n_jobs=n_jobs)
    model = certificates.trained("mnist", 103, 1, "adversarial")
    return lambda: scorer.evaluate(model, X[:7000], y[:7000]).certified


def guard(n_jobs):
    (X, _, y, _), threat = phishing()
    model = FrozenEstimator(LGBMClassifier(verbose=-1, n_jobs=1).fit(X, y))
    guarded = sr.GuardedClassifier(model, threat=narrow(threat), n_jobs=n_jobs).fit(
        X, y
    )
    # Trees would otherwise know a row from its last turn.
    rows = pd.concat(
        [X.assign(ratio_digits_url=X.ratio_digits_url * s) for s in SHARES]
    )
    return lambda: guarded.check(rows).proved


SHARES = np.linspace(0.9, 1, 5)
JOBS = {"proofs for a network, MNIST": network, "a guard of LightGBM, phishing": guard}


def elapsed(job):
    """Return what `job` returns, and its seconds. Its workers start within them."""
    get_reusable_executor().shutdown()
    start = time.perf_counter()
    with threadpool_limits(1):
        return job(), time.perf_counter() - start


def measure():
    for name, prepare in JOBS.items():
        (alone, one), (shared, two) = (elapsed(prepare(n_jobs)) for n_jobs in (None, 2))
        assert_array_equal(alone, shared)
        yield {
            "job": name,
            "rows": len(alone),
            "one process, s": round(one),
            "speed-up with n_jobs=2": round(one / two, 2),
        }


if __name__ == "__main__":
    report("workers", list(measure()))
