"""Short runs of benchmarks/coverage.py: audits of releases that leak nothing."""

import numpy as np
import pytest
from scipy import stats

import skpca_robust as sr
from benchmarks import coverage

N_AUDITS = 30


@pytest.mark.parametrize("audit", coverage.AUDITS)
def test_intervals_cover_and_false_alarms_are_rare(audit):
    job = coverage.Job(audit, "flags", "centred SyntheticPCA")
    covered, alarms = coverage.simulate(job, N_AUDITS)
    most = stats.binom.ppf(0.99, N_AUDITS, 0.05) / N_AUDITS
    assert 1 - covered <= most
    assert alarms <= most


def test_rare_flags_whose_counts_match_by_chance_are_no_leak():
    """Of 200 such columns, a mean from other people gets dozens exactly right."""
    rng = np.random.default_rng(0)
    members, others = (rng.random((2, 100, 200)) < 0.02).astype(float)
    pca = sr.SyntheticPCA(2, center=True, random_state=0).fit(others)
    result = sr.InformedReconstructionAttack().evaluate(pca, members)
    assert np.isclose(result.X_reconstructed, members).all(axis=0).sum() > 20
    assert (result.leak_detected, result.exact_features) == (False, [])


@pytest.mark.filterwarnings("ignore:.*guarantee is empty")
def test_a_leak_short_of_whole_rows_is_still_found():
    members = np.random.default_rng(0).random((300, 8))
    pca = sr.DPPCA(2, epsilon=2000, delta=0, center=True, random_state=0).fit(members)
    result = sr.InformedReconstructionAttack().evaluate(pca, members)
    assert (result.n_exact, result.leak_detected) == (0, True)
