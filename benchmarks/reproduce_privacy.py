"""Rerun the experiments of Kwatra and Torra, beside two stronger attacks.

Results go to benchmarks/results/privacy.csv, and a rerun adds what it lacks.
"""

from typing import NamedTuple

import numpy as np
from sklearn.model_selection import train_test_split

from skpca_robust import (
    DPPCA,
    CTGANSynthesizer,
    InformedReconstructionAttack,
    MembershipInferenceAttack,
    PCAProjector,
    ReconstructionAttack,
    SyntheticPCA,
)
from skpca_robust.datasets import fetch_libsvm

from ._results import RESULTS, run_missing, workers

# CTGAN's epochs; the public bound on a row's norm; the numbers of components.
SETTINGS = {
    "heart_scale": (300, 13**0.5, (1, 2, 3, 5, 8, 13)),
    "mushrooms": (20, 21**0.5, (1, 3, 10, 30, 112)),
    "a9a": (5, 14**0.5, (1, 3, 10, 30, 123)),
}
FRACTIONS = (0.1, 0.3, 0.5, 0.7, 1.0)
EPSILONS = (0.01, 0.1, 0.5, 1, 2, 5)
N_ATTACKED = 500
# The default of Xu et al.
AS_PUBLISHED = {"log_frequency": True}


class Job(NamedTuple):
    dataset: str
    fraction: float


class Drawn:
    """Rows that CTGAN drew already, so that a sample of members can be attacked."""

    def __init__(self, rows):
        self.rows = rows

    def fit(self, X):
        return self

    def sample(self, n_rows):
        return self.rows


def releases(job, members):
    """Yield the name, epsilon, fitted PCA and intercepted counts of each release."""
    epochs, data_norm, counts = SETTINGS[job.dataset]
    yield "none", "", PCAProjector().fit(members), counts
    if job.fraction == 1:
        curator = CTGANSynthesizer(epochs, ctgan_params=AS_PUBLISHED, random_state=1)
        yield "synthetic", "", SyntheticPCA(synthesizer=curator).fit(members), counts
        for seed, epsilon in enumerate(EPSILONS):
            pca = DPPCA(3, epsilon=epsilon, data_norm=data_norm, random_state=seed)
            yield "dppca", epsilon, pca.fit(members), (1, 2, 3)


def measure(job):
    X, _ = fetch_libsvm(job.dataset)
    members, others = train_test_split(X, test_size=0.25, random_state=0)
    known = members[: round(job.fraction * len(members))]
    epochs = SETTINGS[job.dataset][0]
    ctgan = CTGANSynthesizer(epochs, ctgan_params=AS_PUBLISHED, random_state=0)
    ctgan.fit(known)
    synthetic = Drawn(ctgan.sample(min(len(members), 2000)))
    discrete = [j for j, column in enumerate(X.T) if len(np.unique(column)) <= 10]
    for defence, epsilon, pca, counts in releases(job, members):
        for m in counts:
            attack = ReconstructionAttack(
                synthesizer=synthetic, discrete=discrete, n_intercepted=m
            )
            result = attack.evaluate(pca, members[:N_ATTACKED], others[:N_ATTACKED])
            row = {
                "defence": defence,
                "epsilon": epsilon,
                "m": m,
                "accuracy": result.accuracy,
            }
            row |= dict(zip(("low", "high"), result.interval, strict=True))
            row |= {"control": result.control, "baseline": result.baseline}
            row |= {"leak": result.leak_detected}
            stronger = ("informed", "informed_baseline", "auc", "auc_low", "auc_high")
            values = [""] * len(stronger)
            if job.fraction == 1:
                informed = InformedReconstructionAttack(n_intercepted=m).evaluate(
                    pca, members
                )
                audit = MembershipInferenceAttack(n_intercepted=m).evaluate(
                    pca, members, others
                )
                values = [
                    informed.accuracy,
                    informed.baseline,
                    audit.auc,
                    *audit.interval,
                ]
            yield row | dict(zip(stronger, values, strict=True))


if __name__ == "__main__":
    parser = workers(__doc__)
    jobs = [Job(dataset, fraction) for dataset in SETTINGS for fraction in FRACTIONS]
    run_missing(RESULTS / "privacy.csv", jobs, measure, parser.parse_args().jobs)
