"""One request, as a dict or a Series, is the same as a table of that row."""

import pickle
from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import skops.io
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import skpca_robust as sr
from skpca_robust.data._requests import as_table, form_of
from skpca_robust.data._rows import Rows
from tests.test_saved_guards import load

MIXED = pd.DataFrame(
    {
        "count": np.int8([1, 2]),
        "single": np.float32([0.1, np.nan]),
        "flag": [True, False],
        "nullable": pd.array([2**60 + 1, None], "Int64"),
        "arrow": pd.array([1, None], "int32[pyarrow]"),
        "maybe": pd.array([True, None], "boolean"),
        "text": pd.array(["a", None], "string"),
        "plain": ["a", np.nan],
        "object": pd.Series(["a", None], dtype=object),
        "grade": pd.Categorical(["b", None], ["c", "b", "a"], ordered=True),
        "day": pd.to_datetime(["2020-01-01", None], utc=True),
    }
)


def table_of(request, like):
    return as_table(request, pickle.loads(pickle.dumps(form_of(Rows.of(like)))))


@pytest.mark.parametrize("row", [0, 1])
def test_a_request_gets_the_dtypes_of_fit(row):
    series, expected = MIXED.iloc[row], MIXED.iloc[[row]]
    assert_frame_equal(table_of(series, MIXED), expected)
    for mark in (None, np.nan, pd.NA):
        request = {k: mark if pd.isna(v) else v for k, v in series[::-1].items()}
        found = table_of(request, MIXED)
        assert_frame_equal(found, expected.reset_index(drop=True))
        assert found["object"][0] is expected["object"][row]


def test_other_containers_are_kept():
    frame = pl.DataFrame(
        {"n": [1, None], "x": [0.1, None], "s": ["a", None], "c": ["a", None]}
    ).cast({"n": pl.Int16, "x": pl.Float32, "c": pl.Categorical})
    frame = frame.with_columns(t=pl.Series([datetime(2020, 1, 1), None]))
    arrow = frame.drop("c").to_arrow()
    arrow = arrow.set_column(2, "s", arrow["s"].cast(pa.string()))
    frame = frame.with_columns(e=frame["s"].cast(pl.Enum(["z", "a"])))
    for i in range(2):
        found = table_of(frame.row(i, named=True), frame)
        assert (found.schema, found.rows()) == (frame.schema, [frame.row(i)])
        assert table_of(arrow.to_pylist()[i], arrow).equals(arrow.slice(i, 1))
    found = table_of({1: 2, 0: None}, np.zeros((3, 2), "f"))
    assert_array_equal(found, np.float32([[np.nan, 2]]), strict=True)
    assert sparse.issparse(table_of(pd.Series({"b": 0, "a": 1}), sparse.eye(2).tocsr()))


@pytest.mark.parametrize("container", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("value", [2.5, 300, -1e30])
def test_no_value_is_cut_to_fit_a_dtype(container, value):
    like = container({"count": np.int8([1, 2]), "flag": [True, False]})
    found = table_of({"count": value, "flag": value}, like)
    assert found["count"][0] == found["flag"][0] == value


def test_a_new_category_is_not_taken_for_a_missing_one():
    assert table_of({"grade": "f"}, MIXED[["grade"]]).grade.tolist() == ["f"]


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"count": 1}, r"lacks the columns \['text'\]"),
        ({"count": 1, "text": "a", "id": 7}, r"has \['id'\] beside"),
        ({"count": [1, 2], "text": ["a", "b"]}, "Several rows go in a table"),
        ({"count": "1", "text": "a"}, "'count' is '1', where fit had a number"),
        ({"count": 1, "text": 7}, "'text' is 7, where fit had text"),
    ],
)
def test_a_bad_request_is_refused(request_, message):
    with pytest.raises(ValueError, match=message):
        table_of(request_, MIXED[["count", "text"]])


@pytest.mark.parametrize("dtype", [object, "category"])
def test_a_saved_guard_answers_a_request_as_it_does_the_table(dtype):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"job": ["cook", "vet", np.nan] * 20, "pay": rng.normal(size=60)})
    X = X.astype({"job": dtype}).assign(
        name=pd.array([f"person {i}" for i in range(60)], "string[pyarrow]")
    )
    front = make_column_transformer(
        (OneHotEncoder(), ["job"]), (SimpleImputer(), ["pay"])
    )
    guard = sr.GuardedClassifier(
        make_pipeline(front, LogisticRegression()),
        threat=sr.Threat(eps=5, mutable=["pay"], bounds=None),
    ).fit(X, X.pay + X.job.isna() > 0)
    saved = pickle.dumps(guard)
    assert b"person" not in saved
    assert not any(value.tobytes() in saved for value in X.pay.to_numpy())
    data = skops.io.dumps(guard)
    loaded = skops.io.loads(data, trusted=skops.io.get_untrusted_types(data=data))
    for i in range(3):
        expected = guard.check(X.iloc[[i]], distance=True)
        request = {k: None if pd.isna(v) else v for k, v in X.iloc[i][::-1].items()}
        for given in (request, X.iloc[i]):
            assert loaded.check(given, distance=True).to_dict() == expected.to_dict()
        assert expected.suspect.all()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_guard_that_was_saved_without_dtypes_asks_for_a_table():
    with pytest.raises(ValueError, match="Pass a table of one row"):
        load("tables")["guard"].check({"a": 1})


def test_a_list_of_requests_is_refused_with_the_way_to_pass_them():
    X = pd.DataFrame({"a": np.arange(40.0)})
    threat = sr.Threat(eps=1, bounds=None)
    guard = sr.GuardedClassifier(LogisticRegression(), threat=threat).fit(X, X.a > 20)
    with pytest.raises(ValueError, match=r"pandas.DataFrame\(X\)"):
        guard.check([{"a": 1.0}, {"a": 2.0}])
