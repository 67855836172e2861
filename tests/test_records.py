"""Each public result makes strict JSON, and an escaped table."""

import dataclasses
import json
import pickle
from datetime import date
from decimal import Decimal
from functools import cache
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

import skpca_robust as sr
from skpca_robust.data._records import Record, plain
from tests.saved_models import SAVED

ODD = "<b>$1 & $2</b>"
PUBLIC = [name for name in sr.__all__ if name.endswith(("Result", "Report"))]


@cache
def results():
    numbers = np.random.default_rng(0).normal(size=(40, 3))
    X = pd.DataFrame(numbers).add_prefix("x").assign(day=date(2020, 1, 1), gap=np.nan)
    y, front = numbers[:, 0] > 0, make_column_transformer(("passthrough", ["x0", "x1"]))
    model = Pipeline([("front", front), (ODD, LogisticRegression())]).fit(X, y)
    regressor = Pipeline([("front", front), ("line", LinearRegression())]).fit(X, y)
    given = {"threat": sr.Threat(eps=0.5, mutable=["x0"], bounds=None)}
    pca = Pipeline([(ODD, StandardScaler()), ("pca", sr.PCAProjector(2))]).fit(numbers)
    error = sr.RobustnessScorer(**given, metric="neg_mean_absolute_error")
    return [
        sr.RobustnessScorer(**given, certify=True).evaluate(model, X, y),
        error.evaluate(regressor, X, numbers[:, 2]),
        sr.compare_robustness({ODD: model, 1: model}, X, y, metric="roc_auc", **given),
        sr.robust_radius(model, X, y, certify=True, **given),
        sr.score_range(model, X, certify=True, **given),
        sr.GuardedClassifier(model, **given).fit(X, y).check(X, distance=True),
        sr.MembershipInferenceAttack().evaluate(pca, numbers, numbers + 1),
        sr.InformedReconstructionAttack().evaluate(pca, numbers),
        sr.privacy_report(pca),
    ]


def travel(result):
    data = result.to_dict()
    assert json.loads(json.dumps(data, allow_nan=False)) == data
    assert {field.name for field in dataclasses.fields(result)} <= data.keys()
    page = ElementTree.fromstring(result._repr_html_())
    assert len({len(row) for row in page.iter("tr")}) == 1
    assert not [*page.iter("b")]
    text = " ".join(page.itertext())
    for words in (ODD, "at least", "at most", "LEAK DETECTED", "NOT PRIVATE"):
        assert words in text or words not in repr(result)


@pytest.mark.parametrize("name", PUBLIC)
def test_each_public_result_travels(name):
    found = [result for result in results() if type(result) is getattr(sr, name)]
    assert found
    for result in found:
        travel(result)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("path", sorted(SAVED.glob("*/results.pickle")))
def test_saved_results_travel(path):
    saved = pickle.loads(path.read_bytes()).values()
    found = [result for result in saved if isinstance(result, Record)]
    assert found
    for result in found:
        travel(result)


def test_no_figure_is_lost_or_turned_into_another():
    *_, guard, membership, _, privacy = (result.to_dict() for result in results())
    assert float(privacy["epsilon"]) == np.inf
    assert [d == "Infinity" for d in guard["distance"]] == guard["proved"]
    assert membership["leak_detected"] is results()[-3].leak_detected
    assert guard["X_original"]["data"][0][3:] == ["2020-01-01", None]


@pytest.mark.parametrize("container", [pd.DataFrame, pl.DataFrame, pa.table])
def test_each_frame_gives_the_same_data(container):
    cells = {"a": [-np.inf, None], "b": ["x", None], "c": [date(2020, 1, 2), None]}
    data = [["-Infinity", "x", "2020-01-02"], [None] * 3]
    assert plain(container(cells)) == {"columns": [*cells], "data": data}


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({1: 0, "1": 1, None: 2}, {"1": 0, "'1'": 1, "None": 2}),
        ({np.int64(1): np.float32(0.5), (1, 2): np.True_}, {"1": 0.5, "(1, 2)": True}),
        (
            [np.uint64(2**64 - 1), Decimal("NaN"), pd.NA, pd.NaT],
            [2**64 - 1, *[None] * 3],
        ),
        (np.array(["2020-01-02", "NaT"], "M8[D]"), ["2020-01-02", None]),
        (
            sparse.csr_array([[0, np.nan]]),
            {"shape": [1, 2], "row": [0], "col": [1], "data": [None]},
        ),
    ],
)
def test_odd_values_become_plain(value, expected):
    assert json.dumps(plain(value), allow_nan=False) == json.dumps(expected)
