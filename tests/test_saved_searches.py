"""A search, its scorers and results, as pickled by an earlier release."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import skpca_robust as sr
from tests.saved_models import SAVED, X, Y

FOLDER = SAVED / "release-ae3ff26"

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.InconsistentVersionWarning", "error:.*another space"
)


def load(name):
    return pickle.loads((FOLDER / f"{name}.pickle").read_bytes())


def test_a_search_predicts_scores_and_runs_again():
    search, saved = load("search"), load("results")["robustness"]
    assert_allclose(search.predict_proba(X), np.load(FOLDER / "probabilities.npy"))
    assert search.score(X, Y) == saved.robust_accuracy
    assert_array_equal(
        search.scoring["robust"].evaluate(search, X, Y).robust, saved.robust
    )
    assert search.scoring["thorough"].attack == sr.MarginAttack(30, 5)
    again = clone(search).set_params(param_grid={"mlp__max_epochs": [2]}).fit(X, Y)
    assert set(search.scoring) == set(again.scorer_)


def test_results_keep_their_figures_and_gain_the_rest():
    results = load("results")
    robustness = results["robustness"]
    assert robustness.score == robustness.robust.mean()
    assert (robustness.certified, robustness.exact) == (None, False)
    assert f"at most {robustness.score:.1%}" in repr(robustness)
    assert all(type(r).__name__ in repr(r) for r in results.values())
    assert results["informed"].leak_detected


def test_settings_and_displays_open():
    saved = load("settings")
    assert (saved["informed"].tolerance, saved["synthesizer"].epochs) == (0.25, 3)
    assert list(saved["curve"].plot().line_.get_ydata()) == [1, 0]
    assert saved["search_curve"].plot().figure_.axes


def test_they_open_before_anything_is_imported():
    code = "import pickle, sys; [pickle.load(open(p, 'rb')) for p in sys.argv[1:]]"
    paths = sorted(FOLDER.glob("*.pickle"))
    assert len(paths) == 3
    subprocess.run([sys.executable, "-W", "ignore", "-c", code, *paths], check=True)
