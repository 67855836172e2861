"""Formulas in onnxruntime, against the step itself, also at their poles."""

import os

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures

import skpca_robust as sr

from .serving import assert_agrees, serve

VALUES = [
    0,
    -0.0,
    1,
    -1,
    0.1,
    -3.7,
    1e-300,
    709.9,
    -800,
    1e300,
    np.inf,
    -np.inf,
    np.nan,
]
PAIRS = pd.DataFrame([(a, b) for a in VALUES for b in VALUES], columns=["a", "b"])
EXACT = [
    "a + b",
    "a - b",
    "a * b",
    "a / b",
    "1 / a * b",
    "-a",
    "abs(a)",
    "sqrt(a)",
    "3",
]
EXACT += ["min(a, b, 2)", "max(a, b)", "1 / (1 / a)", "min(a / b, 1)", "a * 0.1 + 0"]
ROUNDED = ["log(a)", "log1p(a)", "exp(a)", "a ** 0", "a ** 2", "a ** 3", "a ** -0.5"]


@pytest.mark.parametrize(("formulas", "rtol"), [(EXACT, 0), (ROUNDED, 1e-15)])
def test_every_operation(formulas, rtol):
    step = sr.DerivedColumns({f"f{i}": text for i, text in enumerate(formulas)})
    exported = sr.to_onnx(step.fit(PAIRS), PAIRS[:1])
    np.testing.assert_allclose(serve(exported, PAIRS)[0], step.transform(PAIRS), rtol)


def test_a_formula_reads_the_one_before_and_replaces_a_column():
    step = sr.DerivedColumns({"c": "a / b", "d": "c / b", "a": "d / a", "e": "a / 2"})
    exported = sr.to_onnx(step.fit(PAIRS), PAIRS[:1])
    np.testing.assert_array_equal(serve(exported, PAIRS)[0], step.transform(PAIRS))


def test_a_polynomial_takes_few_nodes_and_refuses_what_the_step_does():
    rows = np.random.default_rng(0).normal(size=(9, 12)) * np.geomspace(1e-6, 1e6, 12)
    step = PolynomialFeatures(3).fit(rows)
    exported = sr.to_onnx(step, rows)
    assert len(exported.graph.node) < 200 < step.n_output_features_
    np.testing.assert_allclose(serve(exported, rows)[0], step.transform(rows), 1e-15)
    with pytest.raises(Exception, match="NaN_or_infinity"):
        serve(exported, rows * np.nan)


@pytest.mark.parametrize("formula", ["a / b", "log1p(a)", "log(a / b)"])
def test_trees_that_split_right_on_a_formulas_value(formula):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.integers(0, 40, (1500, 2)), columns=["a", "b"])
    # With more values than bins, it splits at percentiles, which are values.
    trees = HistGradientBoostingClassifier(max_iter=8, max_bins=30, min_samples_leaf=2)
    keep = make_column_transformer(("passthrough", ["c"]))
    model = sr.make_pipeline(sr.DerivedColumns({"c": formula}), keep, trees)
    model.fit(rows, rng.integers(0, 2, len(rows)))
    assert_agrees(sr.to_onnx(model, rows[:1]), model, rows)


def test_text_passes_by():
    rows = PAIRS.query("0 < abs(a) < 9 and 0 < abs(b) < 9").assign(word="x")
    encode = make_column_transformer(
        (OneHotEncoder(), ["word"]), remainder="passthrough"
    )
    model = sr.make_pipeline(
        sr.DerivedColumns({"c": "a * b"}), encode, LogisticRegression()
    )
    assert_agrees(sr.to_onnx(model.fit(rows, rows.a > 0), rows), model, rows)


@pytest.mark.skipif(
    not os.environ.get("SKPCA_ROBUST_DATA"),
    reason="set SKPCA_ROBUST_DATA to run tests on the real data sets",
)
def test_ratios_on_the_credit_table():
    for name in ("lightgbm", "xgboost", "tabulate"):
        pytest.importorskip(name)
    from benchmarks import onnx_export, tables

    X, y = tables.credit()
    for model in onnx_export.with_ratios(max_epochs=2).values():
        model.fit(X[:3000], y[:3000])
        assert_agrees(sr.to_onnx(model, X[:3000]), model, X[3000:])
