import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import (
    GridSearchCV,
    HalvingGridSearchCV,
    RandomizedSearchCV,
)

import skpca_robust as sr


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def search_over(digits, grid, kind=GridSearchCV, **settings):
    pipe = sr.Pipeline([("pca", sr.PCAProjector()), ("ridge", RidgeClassifier())])
    return kind(pipe, grid, cv=3, **settings).fit(digits[1], digits[3])


def test_a_line_for_each_other_setting_and_a_panel_for_each_score(digits):
    grid = {
        "pca": [sr.PCAProjector(), sr.RandomProjector(random_state=0)],
        "pca__n_components": [32, 2, 8],
    }
    scoring = {"accuracy": "accuracy", r"$\robust$": sr.RobustnessScorer()}
    search = search_over(digits, grid, scoring=scoring, refit="accuracy")
    display = sr.SearchCurveDisplay.from_search(search)
    display.figure_.canvas.draw()
    for ax, name in zip(display.axes_, scoring, strict=True):
        mean, spread = (
            search.cv_results_[f"{kind}_test_{name}"] for kind in ("mean", "std")
        )
        assert_allclose(
            display.lines_[name][1].get_xydata(), np.c_[[2, 8, 32], mean[[4, 5, 3]]]
        )
        band, _, star = ax.collections
        assert band.get_paths()[0].vertices[:, 1].max() == pytest.approx(
            (mean + spread)[:3].max()
        )
        assert_allclose(
            star.get_offsets()[0],
            [search.best_params_["pca__n_components"], mean[search.best_index_]],
        )
    assert display.lines_["accuracy"][0].get_label() == "pca=PCAProjector()"


def test_values_that_are_not_numbers_and_bad_requests(digits):
    search = search_over(digits, {"pca__n_components": [4, None]}, refit=False)
    (ax,) = sr.SearchCurveDisplay.from_search(search).axes_
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ["4", "None"]
    with pytest.raises(ValueError, match="pca__n_components"):
        sr.SearchCurveDisplay.from_search(search, param_name="m")
    with pytest.raises(ValueError, match="among"):
        sr.SearchCurveDisplay.from_search(search, scoring="robust")


def points_of(display, name="score"):
    return [line.get_xydata() for line in display.lines_[name]]


def test_each_round_of_a_halving_search_has_its_own_line(digits):
    grid = {"pca__n_components": [2, 4, 8, 16]}
    search = search_over(
        digits, grid, HalvingGridSearchCV, factor=2, min_resources=100, random_state=0
    )
    results = search.cv_results_
    points = np.c_[results["param_pca__n_components"], results["mean_test_score"]]
    lines = points_of(sr.SearchCurveDisplay.from_search(search))
    assert [len(line) for line in lines] == [4, 2]
    for index, line in enumerate(lines):
        assert_allclose(line, sorted(points[results["iter"] == index].tolist()))


def test_the_draws_of_a_randomized_search_are_not_joined(digits):
    space = {"pca__n_components": stats.randint(2, 40), "ridge__alpha": stats.expon()}
    search = search_over(digits, space, RandomizedSearchCV, n_iter=14, random_state=0)
    display = sr.SearchCurveDisplay.from_search(search)
    assert [len(line) for line in points_of(display)] == [1] * 14
    assert_allclose(
        np.vstack(points_of(display))[:, 1], search.cv_results_["mean_test_score"]
    )
    assert len(display.axes_[0].get_legend().get_texts()) == 1


def test_settings_that_print_alike_are_not_joined(digits):
    class Terse(RidgeClassifier):
        def __repr__(self):
            return "ridge"

    grid = {"pca__n_components": [2, 4], "ridge": [Terse(1), Terse(1000)]}
    display = sr.SearchCurveDisplay.from_search(search_over(digits, grid))
    assert [line[:, 0].tolist() for line in points_of(display)] == [[2, 4], [2, 4]]


def test_a_band_runs_from_one_score_to_another(digits):
    scoring = {"low": "f1_macro", "clean": "accuracy", "high": lambda *_: 0.99}
    grid = {"pca__n_components": [2, 8, 32]}
    search = search_over(digits, grid, scoring=scoring, refit="low")
    display = sr.SearchCurveDisplay.from_search(search, band=("low", "high"))
    assert [ax.get_ylabel() for ax in display.axes_] == ["clean", "low to high"]
    outline = display.axes_[1].collections[0].get_paths()[0].vertices
    for m, low in zip([2, 8, 32], search.cv_results_["mean_test_low"], strict=True):
        heights = outline[outline[:, 0] == m, 1]
        assert_allclose([heights.min(), heights.max()], [low, 0.99])
    for band in ["low", ("low", "low"), ("low", "proved")]:
        with pytest.raises(ValueError, match="band must name two"):
            sr.SearchCurveDisplay.from_search(search, band=band)
