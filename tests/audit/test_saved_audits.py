"""An audit's rows reach the workers of a search, and stay out of its file."""

import copy
import io
import pickle

import joblib
import numpy as np
import pytest
import skops.io
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline

import skpca_robust as sr

X = np.random.default_rng(0).random((80, 3))
Y = np.where(X[:, 0] > 0.5, "ill", "well")


def search(**settings):
    return GridSearchCV(
        make_pipeline(sr.PCAProjector(), LogisticRegression()),
        {"pcaprojector__n_components": [1, 2]},
        scoring=sr.MembershipInferenceAttack(X, y_data=Y),
        cv=KFold(2),
        **settings,
    )


def by_joblib(value):
    joblib.dump(value, saved := io.BytesIO())
    return saved.getvalue()


@pytest.mark.parametrize("save", [pickle.dumps, by_joblib, skops.io.dumps])
def test_a_saved_search_holds_no_row(save):
    fitted = search().fit(X, Y)
    in_a_worker = joblib.Parallel(2, "threading")([joblib.delayed(save)(fitted)])
    for saved in (save(fitted), *in_a_worker):
        assert not any(value.tobytes() in saved for value in X.ravel())
        assert Y.tobytes() not in saved
    assert fitted.scoring.data is X


def test_after_loading_it_asks_for_the_rows_again():
    fitted = search().fit(X, Y)
    loaded = pickle.loads(pickle.dumps(fitted))
    with pytest.raises(ValueError, match="after loading, set its data again"):
        loaded.fit(X, Y)
    loaded.scoring.data, loaded.scoring.y_data = X, Y
    assert loaded.fit(X, Y).best_score_ == fitted.best_score_


@pytest.mark.parametrize("backend", ["loky", "multiprocessing", "threading"])
def test_workers_and_copies_get_the_rows(backend):
    serial = search().fit(X, Y).cv_results_["mean_test_score"]
    with joblib.parallel_config(backend):
        parallel = copy.deepcopy(clone(search(n_jobs=2))).fit(X, Y)
    assert_allclose(parallel.cv_results_["mean_test_score"], serial)
