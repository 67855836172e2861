"""Audit releases that leak nothing, 400 times each, and count misses and false alarms.

Each release is fitted once, on other people's rows, and each audit draws its own members.
The true AUC is then 0.5, and the true accuracy is taken as the mean over the audits.
Results go to benchmarks/results/coverage.csv. Delete it to measure afresh.
"""

from typing import NamedTuple

import numpy as np
from tabulate import tabulate

import skpca_robust as sr

from ._results import RESULTS, read, run_missing, workers

N_AUDITS, N_ROWS = 400, 100


def mixed(rng):
    """Return two flags and four correlated measures, all between 0 and 1."""
    latent = rng.normal(size=(N_ROWS, 6)) + rng.normal(size=(N_ROWS, 1))
    return np.c_[latent[:, :2] > 1, 1 / (1 + np.exp(-latent[:, 2:]))]


def flags(rng):
    """Return five flags, some rare, so that many rows are alike."""
    return (rng.random((N_ROWS, 5)) < [0.02, 0.05, 0.2, 0.4, 0.5]).astype(float)


TABLES = {"mixed": mixed, "flags": flags}
# Unlike an exact PCA, these do not make an audit refuse members that they never saw.
RELEASES = {
    "DPPCA": lambda: sr.DPPCA(3, epsilon=20, bounds=(0, 1), random_state=0),
    "centred SyntheticPCA": lambda: sr.SyntheticPCA(3, center=True, random_state=0),
}


def membership(pca, members, others, seed):
    return sr.MembershipInferenceAttack(random_state=seed).evaluate(
        pca, members, others
    )


def reconstruction(pca, members, others, seed):
    return sr.ReconstructionAttack(random_state=seed).evaluate(pca, members, others)


def informed(pca, members, others, seed):
    attack = sr.InformedReconstructionAttack(random_state=seed)
    return attack.evaluate(pca, members)


AUDITS = {audit.__name__: audit for audit in (membership, reconstruction, informed)}


class Job(NamedTuple):
    audit: str
    table: str
    release: str


def simulate(job, n_audits):
    """Return the share of intervals that cover the truth, and of leaks reported."""
    rng, draw = np.random.default_rng(0), TABLES[job.table]
    pca = RELEASES[job.release]().fit(draw(rng))
    results = [AUDITS[job.audit](pca, draw(rng), draw(rng), i) for i in range(n_audits)]
    truth = 0.5 if job.audit == "membership" else np.mean([r.accuracy for r in results])
    low, high = np.array([result.interval for result in results]).T
    alarms = [bool(result.leak_detected) for result in results]
    return np.mean((low <= truth) & (truth <= high)), np.mean(alarms)


def measure(job):
    coverage, alarms = simulate(job, N_AUDITS)
    yield {"covered %": 100 * coverage, "false alarms %": 100 * alarms}


if __name__ == "__main__":
    path = RESULTS / "coverage.csv"
    jobs = [Job(a, table, r) for a in AUDITS for table in TABLES for r in RELEASES]
    run_missing(path, jobs, measure, workers(__doc__).parse_args().jobs)
    print(tabulate(read(path), headers="keys"))
