import matplotlib.pyplot as plt
import pytest
from numpy.testing import assert_allclose

import skpca_robust as sr


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_robustness_curve_is_drawn_in_order(model, digits):
    rows, name = (digits[1], digits[3]), r"_costs $\5 or $6"
    display = sr.RobustnessCurveDisplay.from_estimator(
        model, *rows, eps=[0.5, 0], norm="l2", name=name
    )
    display.figure_.canvas.draw()
    expected = [
        [0, model.score(*rows)],
        [0.5, sr.RobustnessScorer("l2", 0.5)(model, *rows)],
    ]
    assert_allclose(display.line_.get_xydata(), expected)
    assert len(display.ax_.get_legend().get_texts()) == 1
