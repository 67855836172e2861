"""Data as people bring it, through every estimator, scorer and attack."""

import tracemalloc
from io import BytesIO

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import dump_svmlight_file, load_svmlight_file
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

import skpca_robust as sr

RNG = np.random.default_rng(0)
X = np.c_[
    RNG.integers(40, size=(80, 3)), RNG.integers(2, size=80), np.full(80, 5)
].astype(float)
Y = (X[:, 0] + X[:, 1] > 40).astype(int)
FRAME = pd.DataFrame(X, columns=["age", "$dose$", "_visits", "smoker", "site"])
THREAT = {"eps": 2, "bounds": (0, 40)}


def pipeline(*steps, **threat):
    mlp = sr.RobustMLPClassifier(
        (8,),
        adversarial=True,
        attack_steps=2,
        learning_rate=0.05,
        max_epochs=20,
        random_state=0,
    )
    return sr.make_pipeline(*steps, mlp.set_params(**{**THREAT, **threat}))


# Each takes the rows to fit on, then the rows to use, and returns numbers.
JOBS = {
    "pca": lambda A, B: sr.PCAProjector(2, center=True).fit(A).transform(B),
    "partial_fit": lambda A, B: (
        sr.PCAProjector(2).partial_fit(A).partial_fit(B).components_
    ),
    "random": lambda A, B: sr.RandomProjector(2, random_state=0).fit(A).transform(B),
    "dppca": lambda A, B: (
        sr.DPPCA(2, bounds=(0, 40), random_state=0).fit(A).transform(B)
    ),
    "synthetic": lambda A, B: sr.SyntheticPCA(2, random_state=0).fit(A).transform(B),
    "classifier": lambda A, B: pipeline().fit(A, Y).predict_proba(B),
    "scorer": lambda A, B: (
        sr.RobustnessScorer(**THREAT)
        .evaluate(pipeline(sr.PCAProjector(3)).fit(A, Y), B, Y)
        .X_adv
    ),
    "curve": lambda A, B: sr.robustness_curve(
        pipeline().fit(A, Y), B, Y, eps=[1, 4], bounds=None
    ),
    "slides": lambda A, B: (
        sr.ReconstructionAttack()
        .evaluate(sr.PCAProjector(2).fit(A), A, B)
        .X_reconstructed
    ),
    "informed": lambda A, B: (
        sr.InformedReconstructionAttack()
        .evaluate(sr.PCAProjector(2).fit(A), B)
        .X_reconstructed
    ),
    "membership": lambda A, B: (
        sr.MembershipInferenceAttack().evaluate(sr.PCAProjector(2).fit(A), A, B).scores
    ),
}


def memmap(folder):
    np.save(folder / "X.npy", X)
    return np.load(folder / "X.npy", mmap_mode="r")


def svmlight(folder):
    file = BytesIO()
    dump_svmlight_file(X, Y, file)
    return load_svmlight_file(BytesIO(file.getvalue()))[0]


FORMS = {
    "mixed": lambda _: FRAME.astype(
        {"age": "int16", "$dose$": "float32", "smoker": bool}
    ),
    "nullable": lambda _: FRAME.astype(
        {"age": "Int64", "$dose$": "Float64", "smoker": "boolean"}
    ),
    "numbered": lambda _: pd.DataFrame(
        X, columns=[9, 7, 5, 3, 1], index=range(500, 420, -1)
    ),
    "polars": lambda _: pl.DataFrame(FRAME.to_dict("list")).cast(
        {"age": pl.Int32, "smoker": pl.Boolean}
    ),
    "list": lambda _: X.astype(int).tolist(),
    "uint8": lambda _: X.astype(np.uint8),
    "object": lambda _: X.astype(object),
    "fortran": lambda _: np.asfortranarray(X),
    "memmap": memmap,
    "svmlight": svmlight,
    "coo": lambda _: sparse.coo_array(X.astype(int)),
}


@pytest.mark.filterwarnings("error", "ignore:The components are mostly noise")
@pytest.mark.parametrize("job", JOBS)
def test_every_form_gives_the_result_of_a_clean_array(job, tmp_path):
    expected = JOBS[job](X, X)
    for name, form in FORMS.items():
        data = form(tmp_path)
        assert_allclose(JOBS[job](data, data), expected, atol=1e-9, err_msg=name)


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["007", "=1+1"])[Y],
        Y.astype(bool),
        (4 * Y + 3).tolist(),
        pd.Series(Y, index=range(80, 0, -1)).map({0: "a", 1: "b"}),
        pd.Series(Y).map({0: "a", 1: "b"}).astype("category"),
        pd.Series(Y.astype(bool), dtype="boolean"),
        pd.Series(Y, dtype="Int64"),
        pl.Series(np.array(["a", "b"])[Y], dtype=pl.Categorical),
    ],
)
def test_every_kind_of_label(labels):
    clean, model = pipeline().fit(X, Y), pipeline().fit(X, labels)
    assert_array_equal(model.predict_proba(X), clean.predict_proba(X))
    assert list(map(str, model.classes_)) == sorted({str(label) for label in labels})
    scorer = sr.RobustnessScorer(**THREAT)
    assert scorer(model, X, labels) == scorer(clean, X, Y) > 0.5


@pytest.mark.parametrize(
    "frame", [FRAME, FORMS["polars"](None)], ids=["pandas", "polars"]
)
def test_settings_accept_column_names(frame):
    high = pd.Series([40, 41, 42, 1, 5], index=FRAME.columns)
    named = {"bounds": (0, high[::-1]), "feature_scale": {"smoker": 0, "age": 2}}
    plain = {"bounds": (0, high.to_numpy()), "feature_scale": [2, 1, 1, 0, 1]}

    def outcomes(data, threat, sensitive, discrete):
        model = pipeline(StandardScaler(), **threat).fit(data, Y)
        yield sr.RobustnessScorer(eps=2, **threat).evaluate(model, data, Y).X_adv
        pca = sr.DPPCA(2, bounds=threat["bounds"], random_state=0).fit(data)
        yield sr.MembershipInferenceAttack().evaluate(pca, data, data).scores
        attack = sr.ReconstructionAttack(sensitive=sensitive, discrete=discrete)
        yield attack.evaluate(pca, data).X_reconstructed

    by_name = outcomes(frame, named, ["smoker", "age"], ["age"])
    for ours, expected in zip(by_name, outcomes(X, plain, [0, 3], [0]), strict=True):
        assert_allclose(ours, expected, atol=1e-4)
    with pytest.raises(ValueError, match=r"no value for columns \['\$dose\$'"):
        sr.DPPCA(bounds={"age": (0, 40)}).fit(frame)


BAD = {
    "NaN, first in row 3, column 1.*SimpleImputer": FRAME.astype("Float64").mask(
        np.arange(400).reshape(80, 5) == 16
    ),
    "infinity, first in row 0, column (4|'site')": FRAME.assign(site=-np.inf),
    r"not numbers: \['site'\].*OneHotEncoder": FRAME.assign(site="Oslo"),
    r"not numbers: \['site'\].*Drop them": FORMS["polars"](None).with_columns(
        site=pl.lit("Oslo")
    ),
    r"3 dimensions.*reshape": np.zeros((80, 5, 5)),
}


@pytest.mark.parametrize("job", JOBS)
def test_bad_data_names_the_cause_and_the_fix(job):
    for message, bad in BAD.items():
        for fit_on, use in [(bad, FRAME), (FRAME, bad)]:
            with pytest.raises(ValueError, match=message):
                JOBS[job](fit_on, use)
    for frame in FRAME, FORMS["polars"](None):
        with pytest.raises(ValueError, match="same order"):
            JOBS[job](frame, frame[frame.columns[::-1]])


def test_pixels_up_to_255_under_the_default_bounds(model, digits):
    X, y = (digits[1] * 255).astype(np.uint8), digits[3]
    with pytest.raises(ValueError, match=r"bounds \(0, 1\).*X / 255"):
        sr.RobustnessScorer()(model, X, y)
    with pytest.raises(ValueError, match=r"bounds \(0, 1\).*X / 255"):
        pipeline(sr.PCAProjector(), bounds=(0, 1)).fit(X, y)


@pytest.mark.parametrize(
    "kind", [sr.PCAProjector, sr.RandomProjector, sr.DPPCA, sr.SyntheticPCA]
)
def test_too_many_components(kind):
    with pytest.raises(ValueError, match="Use at most 5"):
        kind(6).fit(X)


def test_bad_labels():
    with pytest.raises(ValueError, match=r"one class.*two or more"):
        pipeline().fit(X, ["a"] * 80)
    with pytest.raises(ValueError, match="missing labels"):
        pipeline().fit(X, ["a", "b", "a", None] * 20)
    with pytest.raises(ValueError, match=r"never saw.*Spell them as in fit"):
        sr.RobustnessScorer(**THREAT)(pipeline().fit(X, Y), X, Y.astype(str))


@pytest.mark.parametrize(
    "scorer",
    [
        sr.RobustnessScorer(**THREAT),
        sr.ReconstructionAttack(),
        sr.MembershipInferenceAttack(X),
    ],
)
def test_an_unfitted_estimator(scorer):
    with pytest.raises(NotFittedError, match="Call 'fit'"):
        scorer(pipeline(sr.PCAProjector()), X, Y)


@pytest.mark.parametrize("reconstruct", [False, True])
def test_wide_data_needs_no_square_array(reconstruct):
    y = np.arange(40) % 2
    wide = np.random.default_rng(0).random((40, 50_000)) * 0.9 + 0.1 * y[:, None]
    pipe = pipeline(
        StandardScaler(),
        sr.PCAProjector(5, reconstruct=reconstruct),
        eps=0.01,
        bounds=(0, 1),
    )
    pipe[-1].set_params(max_epochs=20, learning_rate=0.05)
    tracemalloc.start()
    curve = sr.robustness_curve(pipe.fit(wide, y), wide, y, eps=[0.001, 0.2])
    recovered = sr.InformedReconstructionAttack().reconstruct(pipe, wide[1:])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert curve[0] > 0.9
    assert curve[1] == 0
    assert_allclose(recovered, wide[0], atol=1e-6)
    assert peak < 0.5e9


def test_integer_labels_that_differ_from_positions_are_refused():
    rows = np.random.default_rng(0).random((80, 3))
    model = pipeline(sr.PCAProjector(2)).fit(rows, Y)

    def attacked(labels, scale):
        table = pd.DataFrame(rows, columns=labels)
        scorer = sr.RobustnessScorer(eps=1, feature_scale=scale)
        return scorer.evaluate(model, table, Y).X_adv

    expected = attacked([0, 1, 2], [0, 1, 1])
    assert_allclose(attacked([0, 1, 2], {0: 0}), expected)
    assert_allclose(attacked([2, 1, 0], pd.Series([0, 1, 1], [2, 1, 0])), expected)
    for labels, scale in [([1, 2, 3], {1: 0}), ([2, 1, 0], pd.Series([1, 1, 0]))]:
        with pytest.raises(ValueError, match="labels or positions"):
            attacked(labels, scale)


def test_labels_that_the_model_never_saw_warn(model, digits):
    _, rows, _, labels = digits
    with pytest.warns(UserWarning, match=r"never saw, such as \[10\]"):
        sr.RobustnessScorer()(model, rows, labels + 1)


def by_name(name):
    """Each way in, with a setting that names a column."""
    threat = sr.Threat(eps=2, bounds=None, mutable=[name], direction={name: "up"})
    linear = LogisticRegression().fit(X[:, :2], Y)
    mlp = sr.RobustMLPClassifier((4,), threat=threat, max_epochs=1, random_state=0)
    attack = sr.ReconstructionAttack(sensitive=name)
    return [
        lambda T: sr.RobustnessScorer(threat=threat).evaluate(linear, T, Y).robust,
        lambda T: mlp.fit(T, Y).predict_proba(T),
        lambda T: attack.evaluate(sr.PCAProjector(1).fit(T), T).X_reconstructed,
    ]


@pytest.mark.filterwarnings("ignore:X has feature names")
@pytest.mark.parametrize(
    ("table", "name"),
    [
        (pa.table({"a": X[:, 0], "b": X[:, 1]}), "b"),
        (pd.DataFrame(X[:, :2], columns=[2020, 2019]), 2019),
    ],
    ids=["pyarrow", "years"],
)
def test_a_columns_label_means_its_position(table, name):
    for named, placed in zip(by_name(name), by_name(1), strict=True):
        assert_allclose(named(table), placed(X[:, :2]))


def test_a_series_is_matched_by_years_in_any_order():
    table = pd.DataFrame(X[:, :2], columns=[2020, 2019])
    model = LogisticRegression().fit(table, Y)
    by_year, in_order = (
        sr.RobustnessScorer(eps=1, bounds=None, feature_scale=scale)(model, table, Y)
        for scale in (pd.Series({2019: 9, 2020: 0}), [0, 9])
    )
    assert by_year == in_order < model.score(table, Y)


@pytest.mark.filterwarnings("ignore:X has feature names")
@pytest.mark.parametrize(
    ("table", "message"),
    [
        (pl.DataFrame({"a": X[:0, 0], "b": X[:0, 1]}), "no rows"),
        (pd.DataFrame({"a": X[:, 0], "b": [" ", *map(str, X[1:, 1])]}), "to_numeric"),
    ],
)
def test_a_table_that_was_read_wrongly_is_told_so(table, message):
    for call in by_name("b"):
        with pytest.raises(ValueError, match=message):
            call(table)
