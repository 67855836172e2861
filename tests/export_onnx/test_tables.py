"""Raw frames in onnxruntime: text, gaps, unseen categories and columns far from 0."""

import os

import numpy as np
import pandas as pd
import pytest
from onnxruntime import InferenceSession
from sklearn import pipeline
from sklearn.compose import ColumnTransformer, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    OrdinalEncoder,
    StandardScaler,
    TargetEncoder,
)

from skpca_robust import PCAProjector, SchemaEncoder, Threat, make_pipeline, to_onnx
from tests.tables import applicants

from .serving import assert_agrees, assert_transforms, network, serve

pytestmark = pytest.mark.filterwarnings("ignore:Found unknown categories")
X, Y = applicants()


def prepare(**settings):
    numbers = make_pipeline(
        SimpleImputer(strategy="median", add_indicator=True),
        FunctionTransformer(np.log1p),
        StandardScaler(),
    )
    words = make_pipeline(
        SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore")
    )
    return make_column_transformer(
        (numbers, ["income", "loans"]),
        (words, ["job", "home"]),
        (StandardScaler(), ["stamp"]),
        **settings,
    )


def roughened(X, numbers, words):
    """Return rows with gaps in all these columns, and with unseen categories."""
    rng, X = np.random.default_rng(1), X.astype(dict.fromkeys(words, object))
    for name in words:
        X[name] = X[name].mask(
            rng.random(len(X)) < 0.1, rng.choice(["ñew", ""], len(X))
        )
    return X.assign(**{c: X[c].mask(rng.random(len(X)) < 0.2) for c in numbers + words})


NEW = roughened(applicants(300, seed=1)[0], ["income", "loans"], ["job", "home"])


@pytest.mark.parametrize("make", [make_pipeline, pipeline.make_pipeline])
def test_table_in_mixed_units(make):
    threat = Threat("linf", 1.0, mutable=["loans"], bounds=(0, None))
    head = network(threat=threat if make is make_pipeline else None, max_epochs=3)
    model = make(prepare(), PCAProjector(6), head).fit(X, Y)
    exported = to_onnx(model, X.dropna()[:3])
    assert [i.name for i in exported.graph.input] == list(X.columns.drop("note"))
    assert_agrees(exported, model, NEW)
    assert_agrees(exported, model, NEW[:1])


@pytest.mark.skipif(
    not os.environ.get("SKPCA_ROBUST_DATA"),
    reason="set SKPCA_ROBUST_DATA to run tests on the real data sets",
)
def test_credit_pipeline():
    from benchmarks import tables

    X, y = tables.credit()
    model = tables.pipeline(network(max_epochs=2)).fit(X[:3000], y[:3000])
    exported = to_onnx(model, X[:100])
    assert_agrees(exported, model, X)
    numbers = ["Income", "Assets", "Debt", "Amount", "Price"]
    rough = roughened(X, numbers, ["Home", "Marital", "Records", "Job"])
    assert_agrees(exported, model, rough)


@pytest.mark.parametrize(
    "step", [StandardScaler(), PCAProjector(2, center=True)], ids=repr
)
@pytest.mark.parametrize("dtype", [float, int])
def test_seconds_of_a_timestamp_decide(step, dtype):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"at": 1.7e9 + rng.uniform(0, 60, 400), "x": rng.random(400)})
    rows = rows.astype({"at": dtype})
    y = rows["at"] > 1.7e9 + 30
    model = make_pipeline(step, network()).fit(rows[:200], y[:200])
    # float32 rounds all these to one value.
    assert rows["at"].astype("f").nunique() == 1
    assert model.score(rows, y) > 0.9
    assert_agrees(to_onnx(model, rows[:20]), model, rows)


@pytest.mark.parametrize(
    "encoder",
    [
        OneHotEncoder(handle_unknown="ignore", drop="first"),
        OneHotEncoder(handle_unknown="infrequent_if_exist", min_frequency=12),
        OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1),
        OrdinalEncoder(
            handle_unknown="use_encoded_value", unknown_value=np.nan, max_categories=3
        ),
        TargetEncoder(),
        make_pipeline(
            SimpleImputer(strategy="constant", add_indicator=True),
            OneHotEncoder(handle_unknown="ignore"),
        ),
    ],
    ids=lambda encoder: type(encoder).__name__,
)
@pytest.mark.parametrize("columns", [["job", "home"], ["income", "loans"]], ids=str)
def test_encoder_of_words_or_numbers(encoder, columns):
    step = encoder.fit(X[columns], applicants(n_classes=3)[1])
    assert_transforms(to_onnx(step, X[columns]), step, NEW[columns])


def test_markers_none_and_empty_columns():
    rows = pd.DataFrame(
        {
            "marked": np.float32([1, -9.9, 3, 4]),
            "empty": np.nan,
            "flag": [True, False, True, True],
            "word": pd.Series(["a", None, "b", np.nan], dtype=object),
            "asked": ["?", "y", "y", "n"],
        }
    )
    asked = SimpleImputer(missing_values="?", strategy="most_frequent")
    step = make_column_transformer(
        (SimpleImputer(missing_values=-9.9, add_indicator=True), ["marked"]),
        (SimpleImputer(), ["empty", "flag"]),
        (OneHotEncoder(), ["word", "flag"]),
        (make_pipeline(asked, OrdinalEncoder()), ["asked"]),
    )
    with pytest.warns(UserWarning, match="without any observed values"):
        assert_transforms(to_onnx(step.fit(rows), rows), step, rows, 1e-6)


def test_nested_branches_weights_and_pandas_output():
    inner = ColumnTransformer(
        [("words", OneHotEncoder(sparse_output=False), ["home"])],
        remainder="passthrough",
        transformer_weights={"words": 0.1},
    )
    union = pipeline.make_union(PCAProjector(2), "passthrough")
    step = make_column_transformer((make_pipeline(inner, union), ["loans", "home"]))
    step.set_output(transform="pandas").fit(X)
    assert_transforms(to_onnx(step, X[X.columns[::-1]]), step, X)


def test_inputs_keep_any_name():
    names = ["loan amount", "loan_amount", "label", "2024 (€)", "constant"]
    rows = pd.DataFrame(np.random.default_rng(0).random((len(Y), 5)), columns=names)
    model = make_pipeline(PCAProjector(4), network()).fit(rows, Y)
    exported = to_onnx(model, rows)
    assert [i.name for i in exported.graph.input] == names
    assert [o.name for o in exported.graph.output] == ["label_", "probabilities"]
    assert_agrees(exported, model, rows)


def test_polars_frame():
    pl = pytest.importorskip("polars")
    rows = pl.from_pandas(X.astype({"home": object}))
    step = make_column_transformer(
        (SimpleImputer(), ["income"]), (OneHotEncoder(handle_unknown="ignore"), ["job"])
    )
    model = make_pipeline(step, network()).fit(rows, Y)
    assert_agrees(to_onnx(model, rows), model, rows)


def test_what_predict_refuses_is_an_error_in_onnxruntime():
    step = make_column_transformer(
        (OneHotEncoder(), ["home"]), ("passthrough", ["loans"])
    )
    exported = to_onnx(make_pipeline(step, network()).fit(X, Y), X)
    with pytest.raises(Exception, match="unknown_category_in_column__home"):
        serve(exported, X.assign(home="boat"))
    for value in (np.nan, np.inf):
        with pytest.raises(Exception, match="NaN_or_infinity_reached_the_classifier"):
            serve(exported, X.assign(loans=value))


def test_a_refusal_needs_no_index_out_of_range():
    """A GPU would let that pass."""
    step = make_column_transformer(
        (OneHotEncoder(), ["home"]), ("passthrough", ["loans"])
    )
    exported = to_onnx(make_pipeline(step, network()).fit(X, Y), X)
    for rows in (X.assign(home="boat"), X.assign(loans=np.nan)):
        with pytest.raises(Exception, match="running Reshape node"):
            serve(exported, rows)
    assert [len(output) for output in serve(exported, X[:0])] == [0, 0]


def test_a_schemas_categories_in_float32():
    rows = pd.DataFrame({"rate": np.float32([0.1, 0.3, 0.2, 0.25, np.nan])})
    step = SchemaEncoder({"rate": [0.1, 0.2, 0.3]}).fit(rows)
    assert step.transform(rows)[:3].sum() == 3
    assert_transforms(to_onnx(step, rows[:1]), step, rows)


def test_words_that_the_sample_of_a_long_table_lacks():
    rows = pd.DataFrame({"note": pd.Series([np.nan] * 20_000, dtype=object)})
    rows.iloc[[7, 11], 0] = "late", "lost"
    step = OneHotEncoder().fit(rows)
    assert_transforms(to_onnx(step, rows), step, rows[:20])


@pytest.mark.parametrize("unknown", ["error", "ignore"])
def test_the_model_is_asked_no_more_for_a_longer_or_wider_table(unknown, monkeypatch):
    def n_rows_asked(shape):
        rows = pd.DataFrame(np.random.default_rng(0).choice([*"abc"], shape))
        step, asked = OneHotEncoder(handle_unknown=unknown).fit(rows), []
        real = OneHotEncoder.transform
        with monkeypatch.context() as patch:
            patch.setattr(
                OneHotEncoder,
                "transform",
                lambda s, X: asked.append(len(X)) or real(s, X),
            )
            to_onnx(step, rows)
        return asked

    assert n_rows_asked((2_500, 9)) == n_rows_asked((9_000, 27))


def test_an_arrow_dictionary_whose_values_are_all_missing():
    pa = pytest.importorskip("pyarrow")
    rows = pa.table({"job": pa.array(["a", None, "b", None]).dictionary_encode()})
    step = SchemaEncoder({"job": {"a", "b"}}).fit(rows)
    session = InferenceSession(to_onnx(step, rows).SerializeToString())
    (got,) = session.run(None, {"job": np.array([rows["job"].to_pylist()], object).T})
    np.testing.assert_array_equal(got, step.transform(rows))
