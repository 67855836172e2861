"""SchemaEncoder against stock steps, on rows of any kind, and as a known step."""

import pickle
from decimal import Decimal
from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.tree import DecisionTreeClassifier

import skpca_robust as sr

pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning",
    "error::RuntimeWarning",
    "ignore::sklearn.exceptions.ConvergenceWarning",
)
JOBS = ["cook", "=vet", "pilot"]
SCHEMA = {"income": (-2e4, 1e6), "job": JOBS, "loans": (0, 6), "grade": {1, 2}}


def applicants(n_rows=300):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "id": np.arange(n_rows),
            "income": rng.lognormal(12.5, 1, n_rows),
            "job": rng.choice([*JOBS, "other"], n_rows),
            "loans": rng.integers(-1, 9, n_rows),
            "grade": rng.integers(1, 4, n_rows),
        }
    )
    y = (
        X.income / 3e5 - X.loans / 2 + (X.job == "pilot") > rng.normal(size=n_rows)
    ) * 1
    X.loc[::7, "income"], X.loc[::11, "job"] = np.nan, None
    return X, y.to_numpy()


X, Y = applicants()
CONTAINERS = {
    "pandas": lambda X: X,
    "nullable": lambda X: X.convert_dtypes(),
    "category": lambda X: X.astype({"job": "category", "grade": "category"}),
    "text": lambda X: X.assign(loans=X.loans.astype(str)),
    "polars": pl.from_pandas,
    "pyarrow": pa.Table.from_pandas,
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_the_output_is_as_declared(container):
    expected = pd.DataFrame(
        {
            "income": ((X.income + 2e4) / 1.02e6).clip(0, 1).fillna(0),
            "loans": (X.loans / 6).clip(0, 1),
        }
        | {f"{c} is missing": X[c].isna() for c in ("income", "loans", "job", "grade")}
        | {f"{c}={v}": X[c] == v for c in ("job", "grade") for v in SCHEMA[c]}
    )
    encoder = sr.SchemaEncoder(SCHEMA)
    output = encoder.fit_transform(CONTAINERS[container](X))
    assert output.dtype == np.float64
    assert_allclose(output, expected.astype(float), atol=1e-15)
    assert encoder.get_feature_names_out().tolist() == list(expected)


ODD = [
    None,
    np.nan,
    pd.NA,
    pd.NaT,
    np.inf,
    -1e308,
    10**400,
    "n/a",
    "",
    b"x",
    [1],
    {},
    1j,
    np.complex128(1j),
    np.arange(2),
    np.ma.masked,
    True,
]


@pytest.mark.parametrize("as_frame", [False, True])
def test_no_value_changes_the_state_or_another_row_or_causes_a_message(as_frame):
    def table(cell):
        rows = np.array([[3, "a"], [None, "b"], [0, 0]], object)
        rows[-1, 0] = rows[-1, 1] = cell
        return pd.DataFrame(rows, dtype=object) if as_frame else rows

    encoder = sr.SchemaEncoder({0: (0, 4), 1: ["a", "b"]})
    expected, state = encoder.fit_transform(table(0)), pickle.dumps(encoder)
    for cell in ODD:
        output = encoder.fit_transform(table(cell))
        assert pickle.dumps(encoder) == state
        assert_array_equal(output[:-1], expected[:-1])
        assert ((output >= 0) & (output <= 1)).all()


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({}, "at least one column"),
        (["income"], "must be a dict"),
        ({"incme": (0, 1)}, "Did you mean 'income'"),
        ({"income": (0, 1), 1: (0, 2)}, "twice"),
        *[
            ({"income": ends}, "two finite")
            for ends in [(1, 1), (0, np.inf), (0, None)]
        ],
        ({"job": ("cook", "vet")}, "Give categories as a list"),
        *[
            ({"job": v}, "distinct words")
            for v in ("cook", [], ["a", "a"], ["a", None])
        ],
    ],
)
def test_a_bad_schema_is_named(schema, message):
    with pytest.raises(ValueError, match=message):
        sr.SchemaEncoder(schema).fit(X)


@pytest.mark.parametrize(
    "pair", [[0, 6], [6, 0], [1, 2], [-0.5, 0.5], np.array([0, 6])]
)
def test_two_numbers_in_a_list_are_ambiguous(pair):
    with pytest.raises(ValueError, match=r"Write \(.*\) for the range, or \{.*\} for"):
        sr.SchemaEncoder({"loans": pair}).fit(X)
    assert sr.SchemaEncoder({"loans": set(pair)}).fit_transform(X).shape[1] == 3
    assert sr.SchemaEncoder({"loans": [0, 1]}).fit_transform(X).shape[1] == 3


@pytest.mark.parametrize("dtype", ["float16", "float32", "Float32", "float32[pyarrow]"])
def test_fractions_are_the_same_categories_in_any_float(dtype):
    rates = pd.DataFrame({"rate": [0.1, 0.2, 0.3, 0.4]})
    encoder = sr.SchemaEncoder({"rate": [0.1, 0.2, 0.3]}).fit(rates)
    assert_array_equal(encoder.transform(rates.astype(dtype))[:, 1:], np.eye(4, 3))


THREAT = sr.Threat(
    "linf",
    1,
    bounds=None,
    mutable=["income", "loans", "job"],
    feature_scale={"income": 1e5, "loans": 2},
    integer=["loans"],
    categorical=["job"],
)
HEADS = {
    "linear": LogisticRegression(C=100),
    "network": MLPClassifier(6, solver="lbfgs", max_iter=40, random_state=0),
    "trees": DecisionTreeClassifier(max_depth=4, random_state=0),
}


@pytest.mark.parametrize("head", HEADS)
def test_proofs_and_attacks_equal_brute_force(head):
    if head == "trees":
        pytest.importorskip("veritas")
    model = sr.make_pipeline(sr.SchemaEncoder(SCHEMA), clone(HEADS[head])).fit(X, Y)
    rows, y = X[:60], Y[:60]
    moved = [
        rows.assign(income=rows.income + a, loans=rows.loans + b, job=jobs)
        for a, b in product(np.linspace(-1e5, 1e5, 21), range(-2, 3))
        for jobs in [rows.job, *(rows.job.where(rows.job.isna(), job) for job in JOBS)]
    ]
    truth = (model.predict(pd.concat(moved)).reshape(-1, 60) == y).all(axis=0)
    result = sr.RobustnessScorer(threat=THREAT, certify=True).evaluate(model, rows, y)
    assert 5 < truth.sum() < 55
    assert_array_equal(result.robust, truth)
    assert_array_equal(result.certified, truth)


def test_the_export_to_onnx_agrees():
    pytest.importorskip("onnxruntime")
    from tests.export_onnx.serving import assert_transforms

    encoder = sr.SchemaEncoder(SCHEMA).fit(X)
    assert_transforms(sr.to_onnx(encoder, X[:5]), encoder, X)
    with pytest.raises(ValueError, match="'None' from a missing value"):
        sr.to_onnx(sr.SchemaEncoder({"job": ["None", "cook"]}).fit(X), X[:5])


def test_the_report_and_the_audits_know_it():
    pipe = sr.make_pipeline(
        sr.SchemaEncoder(SCHEMA), sr.DPPCA(2, epsilon=50, data_norm=2)
    )
    report = sr.privacy_report(pipe.fit(X))
    assert [step.verdict for step in report.steps] == ["independent", "private"]
    assert not report.assumes
    exact = sr.make_pipeline(sr.SchemaEncoder(SCHEMA), sr.PCAProjector(3)).fit(X)
    assert sr.InformedReconstructionAttack().evaluate(exact, X).leak_detected


def test_a_subclass_earns_no_verdict():
    class Own(sr.SchemaEncoder):
        def fit(self, X, y=None):
            self.mean_ = X.income.mean()
            return super().fit(X)

    assert not sr.privacy_report(Own(SCHEMA).fit(X)).is_private


FAR_DAYS = pa.array([0, 2**30, None], pa.int32()).cast(pa.date32())
FAR_TIMES = pa.array([0, 2**62, None]).cast(pa.timestamp("us"))
FAR_LISTS = pa.ListArray.from_arrays(pa.array([0, 1, None, 2]), FAR_DAYS)


@pytest.mark.parametrize(
    "cells", [FAR_DAYS, FAR_TIMES, FAR_LISTS], ids=["D", "us", "list"]
)
@pytest.mark.parametrize(
    "convert",
    [lambda t: t, pl.from_arrow, lambda t: t.to_pandas(types_mapper=pd.ArrowDtype)],
    ids=["pyarrow", "polars", "pandas"],
)
def test_a_time_beyond_python_is_like_any_other(cells, convert):
    X = convert(pa.table({"a": cells, "b": cells}))
    output = sr.SchemaEncoder({"a": (0, 1), "b": ["x"]}).fit_transform(X)
    assert_array_equal(output, [[0, 1, 0, 0], [0, 1, 0, 0], [0, 1, 1, 0]])


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame])
def test_numbers_that_float64_refuses_cause_no_message(container):
    encoder = sr.SchemaEncoder({0: (0, 2)})
    signalling = container(np.array([[Decimal(1)], [Decimal("sNaN")]]))
    assert_array_equal(encoder.fit_transform(signalling), [[0.5, 0], [0, 1]])
    huge = container(np.array([[1], [np.finfo(np.longdouble).max]], np.longdouble))
    assert_array_equal(encoder.fit_transform(huge), [[0.5, 0], [1, 0]])
