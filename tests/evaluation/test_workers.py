"""With n_jobs, each worker gets the model once, and the results stay the same."""

import os
import pickle
import threading

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from numpy.testing import assert_array_equal, assert_equal
from sklearn.compose import make_column_transformer
from sklearn.ensemble import BaggingClassifier, GradientBoostingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import skpca_robust as sr
from skpca_robust.evaluation import _blocks, _workers
from tests.trees.brute_force import table

pytest.importorskip("veritas")
X, Y = table(0, n_rows=150)
THREAT = sr.Threat(eps=0.7, bounds=(0, None), categorical=["job"])
HEADS = {
    "network": sr.RobustMLPClassifier((8,), max_epochs=30, random_state=0),
    "trees": GradientBoostingClassifier(n_estimators=10, random_state=0),
    "linear": LogisticRegression(),
}


def fitted(name):
    encode = (OneHotEncoder(sparse_output=False), ["job"])
    steps = make_column_transformer(encode, remainder=StandardScaler())
    return sr.make_pipeline(steps, HEADS[name]).fit(X, Y)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(_blocks.BlockEvaluator, "rows_at_a_time", lambda *args: 60)


def results(model, n_jobs):
    shared = {"threat": THREAT, "certify": 20, "n_jobs": n_jobs}
    guard = sr.GuardedClassifier(FrozenEstimator(model), threat=THREAT, n_jobs=n_jobs)
    found = [
        sr.RobustnessScorer(**shared).evaluate(model, X, Y),
        sr.score_range(model, X, **shared),
        guard.fit(X, Y).check(X),
    ]
    assert 0 < found[0].score < found[0].accuracy
    return [
        {
            k: v.to_dict() if isinstance(v, pd.DataFrame) else v
            for k, v in vars(r).items()
        }
        for r in found
    ]


def test_two_processes_give_the_rows_of_one():
    model = fitted("network")
    assert_equal(results(model, 2), results(model, None))


def test_a_dask_cluster_gives_the_rows_of_one_process(two_workers):
    model = fitted("trees")
    with parallel_config(backend="dask"):
        shared = results(model, -1)
    assert_equal(shared, results(model, None))
    assert all(
        two_workers.run(lambda dask_worker: dask_worker.state.executed_count).values()
    )


def test_an_average_of_models_can_be_sent():
    model = BaggingClassifier(LogisticRegression(), 2, random_state=0).fit(
        X[[*"abc"]], Y
    )
    scorers = (sr.RobustnessScorer(eps=0.5, bounds=None, n_jobs=n) for n in (None, 2))
    assert_array_equal(*(s.evaluate(model, X[[*"abc"]], Y).robust for s in scorers))


def test_a_curve_and_radii_are_shared_too():
    model, found = LogisticRegression().fit(rows := X[[*"abc"]], Y), []
    for n_jobs in None, 3:
        given = {
            "threat": sr.Threat(eps=0.7, bounds=None),
            "certify": True,
            "n_jobs": n_jobs,
        }
        with parallel_config(backend="threading"):
            curve = sr.robustness_curve(model, rows, Y, eps=[0.2, 0.7], **given)
            radii = sr.robust_radius(model, rows, Y, **given)
        found.append([curve, radii.radius, radii.certified_radius])
    assert_equal(*found)


class Counter:
    """Work that says in which process, and in which of its copies, it is done."""

    def __setstate__(self, state):
        self.name = os.urandom(8)

    def __getstate__(self):
        return True

    def __call__(self, start):
        return start, (os.getpid(), threading.get_ident()), self.name


def test_each_worker_unpacks_the_work_once_and_one_bar_covers_all(capfd):
    found = _workers.map_blocks(Counter(), lambda span: (span.start,), 95, 5, 2, True)
    starts, workers, copies = zip(*(result for _, result in found), strict=True)
    assert_array_equal(starts, range(0, 95, 5))
    assert len({*copies}) == len({*workers}) <= 2
    assert os.getpid() not in dict(workers)
    assert "95/95" in capfd.readouterr().err


@pytest.mark.parametrize("verbose", [False, True])
def test_a_guard_shows_its_progress_when_asked(capsys, verbose):
    model = FrozenEstimator(fitted("linear"))
    sr.GuardedClassifier(model, threat=THREAT, verbose=verbose).fit(X, Y).check(X)
    assert ("150/150" in capsys.readouterr().err) == verbose


def test_what_is_sent_does_not_grow_with_the_rows(monkeypatch):
    sizes, model = [], fitted("linear")

    def measured(work, blocks):
        sizes.append(len(_workers._pack(work)))
        raise InterruptedError

    monkeypatch.setattr(_workers, "starmap", measured)
    for rows in np.arange(300) % 150, np.arange(30_000) % 150:
        table, y = X.iloc[rows].reset_index(drop=True), Y[rows]
        for call in (
            lambda X, y: sr.RobustnessScorer(threat=THREAT)(model, X, y),
            lambda X, y: sr.score_range(model, X, threat=THREAT),
            lambda X, y: sr.GuardedClassifier(model, threat=THREAT).fit(X, y).check(X),
        ):
            with pytest.raises(InterruptedError):
                call(table, y)
    assert (np.array(sizes[3:]) < 1.1 * np.array(sizes[:3])).all()


def test_an_error_in_a_worker_reaches_the_caller():
    guard = sr.GuardedClassifier(fitted("linear"), threat=THREAT, n_jobs=2).fit(X, Y)
    rows = X.assign(a=np.where(np.arange(150) == 140, np.inf, X.a))
    with pytest.raises(ValueError, match="140"):
        pickle.loads(pickle.dumps(guard)).check(rows)


@pytest.mark.parametrize("n_jobs", [0, 1.5, "2"])
def test_what_is_no_number_of_workers_is_refused(n_jobs):
    with pytest.raises(ValueError, match="n_jobs must be"):
        sr.RobustnessScorer(n_jobs=n_jobs)
    with pytest.raises(ValueError, match="n_jobs must be"):
        sr.GuardedClassifier(HEADS["linear"], threat=THREAT, n_jobs=n_jobs).fit(X, Y)
