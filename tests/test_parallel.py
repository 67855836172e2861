"""Searches in other processes: joblib's workers, and a Dask cluster on loopback."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from itertools import chain

import pytest
import torch
from joblib import cpu_count, parallel_config
from numpy.testing import assert_array_equal
from sklearn.model_selection import GridSearchCV, StratifiedKFold

import skpca_robust as sr

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


def search(X, y, scoring, cv=2, **settings):
    mlp = sr.RobustMLPClassifier(
        (16,), adversarial=True, max_epochs=8, learning_rate=0.03, random_state=0
    )
    pipe = sr.Pipeline([("pca", sr.PCAProjector()), ("mlp", mlp)])
    grid = {"pca__n_components": [4, 8, 16]}
    fitted = GridSearchCV(
        pipe, grid, scoring=scoring, cv=cv, refit=False, error_score="raise", **settings
    )
    return fitted.fit(X, y).cv_results_["mean_test_score"]


@posix_only
def test_dask_gives_the_serial_scores_even_if_a_worker_dies(
    digits, tmp_path, two_workers
):
    scorer, grave, parent = (
        sr.RobustnessScorer(eps=0.03),
        tmp_path / "killed",
        os.getpid(),
    )

    def deadly(model, X, y):
        assert os.getpid() != parent
        if model[0].n_components == 8:
            # Both folds get here at once, and only one worker may die.
            with suppress(FileExistsError):
                grave.touch(exist_ok=False)
                os.kill(os.getpid(), signal.SIGKILL)
        return scorer(model, X, y)

    X, y = digits[0][:300], digits[2][:300]
    folds = list(StratifiedKFold(2).split(X, y))
    serial = search(X, y, scorer, folds)
    shared = [X, y, *chain(*folds)]
    with parallel_config(backend="dask", scatter=shared):
        # Whichever worker dies, the other has all the data.
        assert {*map(len, two_workers.who_has().values())} == {2}
        assert_array_equal(search(X, y, deadly, folds, n_jobs=-1), serial)
    assert len(two_workers.nthreads()) == 1
    assert grave.exists()
    assert len(set(serial)) == 3


def test_two_jobs_share_the_cores(digits, monkeypatch):
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    X, y = digits[1], digits[3]
    threads = search(X, y, lambda model, X, y: torch.get_num_threads(), n_jobs=2)
    assert threads.max() <= max(cpu_count() // 2, 1)


ENDLESS_SEARCH = """
import signal
import numpy as np
from sklearn.model_selection import GridSearchCV
from skpca_robust import RobustMLPClassifier
signal.signal(signal.SIGINT, signal.default_int_handler)
mlp = RobustMLPClassifier(max_epochs=10**7, patience=None, verbose=1)
GridSearchCV(mlp, {"alpha": [1, 2]}, cv=2).fit(np.eye(8), np.arange(8) % 2)
"""


@posix_only
def test_ctrl_c_stops_a_search():
    with subprocess.Popen(
        [sys.executable, "-c", ENDLESS_SEARCH], stderr=subprocess.PIPE, text=True
    ) as child:
        try:
            next(line for line in child.stderr if "train_loss" in line)
            child.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in child.communicate(timeout=60)[1]
        finally:
            child.kill()
    assert child.returncode == -signal.SIGINT
