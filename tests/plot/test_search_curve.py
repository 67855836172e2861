import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV

import skpca_robust as sr


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def search_over(digits, grid, **settings):
    pipe = sr.Pipeline([("pca", sr.PCAProjector()), ("ridge", RidgeClassifier())])
    return GridSearchCV(pipe, grid, cv=3, **settings).fit(digits[1], digits[3])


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
