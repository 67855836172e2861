"""The transformer and its grammar, against pandas and against garbage."""

from random import Random

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import skpca_robust as sr
from skpca_robust.data._formulas import MAX_DEPTH, MAX_LENGTH, parse
from skpca_robust.graph._intervals import Interval, enclose

RNG = np.random.default_rng(0)
NUMBERS = pd.DataFrame(
    {
        "a": RNG.normal(size=40),
        "net pay": RNG.integers(-2, 3, 40) * 1e6,
        "c": np.where(RNG.random(40) < 0.2, np.nan, RNG.lognormal(size=40) * 1e-3),
    }
)
# Each as we write it, and as pandas computes it.
SHAPES = {
    "{} + {}": pd.Series.add,
    "{} - {}": pd.Series.sub,
    "{} * {}": pd.Series.mul,
    "{} / {}": pd.Series.div,
    "-{}": lambda x: -x,
    "2.5 - {}": lambda x: 2.5 - x,
    "{} ** 2": lambda x: x**2,
    "{} ** -1": lambda x: x**-1.0,
    "{} ** (1 / 3)": lambda x: x ** (1 / 3),
    "abs({})": pd.Series.abs,
    "min({}, {})": lambda *xs: pd.concat(xs, axis=1).min(axis=1, skipna=False),
    "max({}, {}, {})": lambda *xs: pd.concat(xs, axis=1).max(axis=1, skipna=False),
    **{f"{name}({{}})": getattr(np, name) for name in ("log", "log1p", "sqrt", "exp")},
}


def draw(random, depth):
    """Return a formula, and its values by pandas."""
    if not depth or random.random() < 0.15:
        name = random.choice([*NUMBERS])
        return f"`{name}`", NUMBERS[name]
    shape = random.choice([*SHAPES])
    parts = [draw(random, depth - 1) for _ in range(shape.count("{}"))]
    with np.errstate(all="ignore"):
        values = SHAPES[shape](*(values for _, values in parts))
    text = shape.format(*(f"({text})" for text, _ in parts))
    return text, values.replace([np.inf, -np.inf], np.nan)


def test_formulas_give_what_pandas_does():
    random = Random(0)
    drawn = {f"f{i}": draw(random, 3) for i in range(200)}
    step = sr.DerivedColumns({name: text for name, (text, _) in drawn.items()})
    result = step.fit_transform(NUMBERS)
    for name, (text, values) in drawn.items():
        np.testing.assert_allclose(result[name], values, rtol=1e-12, err_msg=text)
    assert 0.2 < result.isna().to_numpy().mean() < 0.7


def test_an_interval_holds_every_value_between_its_ends():
    random, keys = Random(1), {name: j for j, name in enumerate(NUMBERS)}
    low, high = np.sort([NUMBERS.T, NUMBERS[::-1].T], axis=0)
    high[np.isnan(low + high)] = low[np.isnan(low + high)] = np.nan
    shares = np.random.default_rng(1).choice([0, 1, 0.5, 0.3, 0.9], (3, 60, 40))
    points = low[:, None] + shares * (high - low)[:, None]
    # Poles and kinks lie at 0.
    points[:, :10] *= shares[:, 10:20] < 0.6
    points = points.clip(low[:, None], high[:, None])
    for _ in range(300):
        formula = parse(text := draw(random, 3)[0], keys)
        bounds = enclose(formula, Interval.of(low, high))
        values = formula.evaluate(points)
        is_inside = (bounds.low <= values) & (values <= bounds.high)
        assert np.where(np.isnan(values), bounds.may_be_missing, is_inside).all(), text


def test_garbage_is_computed_or_refused_with_its_place():
    random, errors = Random(0), []
    tokens = [
        *"ac+-*/(),.`'[]{}:=<%@#\\ \n\t\0é²٣_019",
        "**",
        "1e999",
        "0x1",
        "1j",
        "1_",
    ]
    tokens += [
        "`net pay`",
        "log(",
        "min(",
        " if ",
        "lambda",
        "None",
        "\ud800",
        "9" * 400,
    ]
    for _ in range(3000):
        text = [*draw_text(random)]
        for _ in range(random.randrange(1, 4)):
            at = random.randrange(len(text) + 1)
            text[at : at + random.randrange(3)] = [random.choice(tokens)]
        try:
            formula = parse("".join(text), {name: name for name in NUMBERS})
        except ValueError as error:
            errors.append(str(error))
        else:
            assert not np.isinf(formula.evaluate(NUMBERS)).any()
    assert 1500 < len(errors) < 2950
    assert all("is wrong at character" in e and e.isprintable() for e in errors)


def draw_text(random, depth=2):
    if not depth:
        return random.choice(["a", "c", "2"])
    shape = random.choice([*SHAPES])
    return shape.format(*(draw_text(random, depth - 1) for _ in range(3)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a / cc", "character 5: 'cc' is not a column. Did you mean 'c'"),
        ("a / net pay", "backticks"),
        ("a ** c", "character 6: the exponent is not a constant"),
        ("sin(a)", "character 1: 'sin' is not a function"),
        ("min(a)", "two or more"),
        ("a.real", "not arithmetic"),
        ("a + 1 / 0", "character 5: a constant is not finite"),
        ("a" + " + a" * MAX_LENGTH, "goes on past"),
        ("-" * (MAX_DEPTH + 2) + "a", "nested"),
        ("(" * 900 + "a" + ")" * 900, "nested"),
        ("-" * 1900 + "a", "nested"),
        (len, "A formula is text"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_bad_formula_is_refused_in_fit(text, message):
    with pytest.raises(ValueError, match=message):
        sr.DerivedColumns({"new": text}).fit(NUMBERS)


FORMULAS = {"share": "a / b", "a": "share * 2"}
COLUMNS = {"a": [1, 3, None], "job": ["x", "y", "x"], "b": [4, 0, 1]}


@pytest.mark.parametrize("library", ["pandas", "nullable", "polars", "pyarrow"])
def test_a_frame_keeps_its_kind_and_its_other_columns(library):
    if library in ("polars", "pyarrow"):
        module = pytest.importorskip(library)
        X = module.table(COLUMNS) if library == "pyarrow" else module.DataFrame(COLUMNS)
    else:
        X = pd.DataFrame(COLUMNS, index=[7, 7, 2])
        X = X.convert_dtypes() if library == "nullable" else X
    result = (step := sr.DerivedColumns(FORMULAS)).fit_transform(X)
    assert type(result) is type(X)
    names = getattr(result, "column_names", result.columns)
    assert [*names] == [*step.get_feature_names_out()] == ["a", "job", "b", "share"]
    np.testing.assert_array_equal(result["a"].to_numpy(), [0.5, np.nan, np.nan])
    assert result["job"].equals(X["job"])
    assert result["b"].equals(X["b"])


@pytest.mark.parametrize("kind", [np.array, sparse.csr_array, sparse.csr_matrix])
def test_a_matrix_has_numbered_columns(kind):
    X = kind(np.array([[1, 4], [0, 2]]))
    result = sr.DerivedColumns({"share": "x0 / x1"}).fit_transform(X)
    assert type(result) is type(X)
    assert sparse.csr_array(result).toarray().tolist() == [[1, 4, 0.25], [0, 2, 0]]


def test_skops_saves_it_as_text():
    io = pytest.importorskip("skops.io")
    X, y = NUMBERS[["a"]], NUMBERS.a.abs() > 0.5
    model = sr.make_pipeline(sr.DerivedColumns({"b": "a * a"}), LogisticRegression())
    saved = io.dumps(model.fit(X, y))
    ours = ["skpca_robust.DerivedColumns", "skpca_robust.Pipeline"]
    again = io.loads(saved, trusted=ours)
    np.testing.assert_array_equal(again.predict_proba(X), model.predict_proba(X))
