import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose

from skpca_robust import ComparisonDisplay, Threat
from tests.evaluation.test_compare import MODELS, NEW, THREAT, X, idle, y


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize(
    ("missed", "marker"), [([], "o"), (["new"], "<"), (["old"], ">"), (MODELS, "x")]
)
def test_the_mark_points_to_where_the_truth_may_lie(missed, marker):
    display = ComparisonDisplay.from_estimators(
        MODELS, X, y, threat=THREAT, attack=dict.fromkeys(missed, idle)
    )
    line, mark = display.intervals_["new"], display.leads_["new"]
    assert_allclose(
        line.get_xdata(), 100 * np.array(display.result.lead_interval["new"])
    )
    assert_allclose(mark.get_xydata(), [[100 * display.result.lead["new"], 1]])
    assert (mark.get_marker(), line.is_dashed()) == (marker, bool(missed))


def test_open_rows_make_a_bar(deep_model, digits):
    models, rows = {"a": deep_model, "b": deep_model}, (digits[1][:30], digits[3][:30])
    ax = plt.subplots()[1]
    display = ComparisonDisplay.from_estimators(
        models, *rows, threat=Threat("l1", 1.0), certify=1, ax=ax
    )
    result = display.result.results["b"]
    width = 100 * (result.attacked_score - result.score)
    assert_allclose(display.leads_["b"].get_xdata(), [-width, width])
    assert display.ax_ is ax


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("count", [2, 12])
def test_names_stay_text_and_leave_room(count):
    name = r"_costs $\5 or $6: boosted trees, calibrated and with a tuned threshold, of"
    models = {f"{name} {2000 + i}": NEW for i in range(count)}
    display = ComparisonDisplay.from_estimators(
        models, X, y, threat=THREAT, attack=idle
    )
    display.figure_.canvas.draw()
    assert display.ax_.get_position().width > 0.35
    labels = display.ax_.get_yticklabels()
    assert len({label.get_text() for label in labels}) == count
    boxes = [label.get_window_extent() for label in labels]
    assert all(box.x0 >= 0 and box.count_overlaps(boxes) == 1 for box in boxes)
