"""The refusal of a frozen column that follows from a moving one."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import RidgeClassifier
from sklearn.preprocessing import StandardScaler

import skpca_robust as sr

RNG = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "amount": RNG.integers(100, 3000, 300),
        "price": RNG.integers(500, 5000, 300),
        "time": RNG.normal(1.7e12, 1e10, 300),
        "rate": RNG.lognormal(-12, 1, 300),
    }
)
Y = X.amount > X.price / 2
THREAT = sr.Threat(eps=50, mutable=["amount"], bounds=None)


def refusal(rows, front=None, threat=THREAT):
    steps = front or SimpleImputer(), StandardScaler(), RidgeClassifier()
    model = sr.make_pipeline(*steps).fit(rows, Y)
    try:
        sr.RobustnessScorer(threat=threat)(model, rows, Y)
    except ValueError as error:
        return str(error).partition(", which")[0]
    return None


@pytest.mark.parametrize(
    ("column", "formula"),
    [
        (X.amount, "'amount'"),
        (2030 - X.amount / 12, "'amount'"),
        (X.amount + X.price, "'amount' + 'price'"),
        (X.price - X.amount, "'amount' - 'price'"),
        (X.amount * X.rate, "'amount' * 'rate'"),
        ((X.amount / X.price).astype("f4"), "'amount' / 'price'"),
        ((X.amount / X.price).round(2).mask(X.index % 5 == 0), "'amount' / 'price'"),
        ((100 * X.price / X.amount).round(), "'price' / 'amount'"),
    ],
)
def test_an_evident_function_is_named(column, formula):
    assert refusal(X.assign(made=column)) == (
        f"Column 'made' is not mutable, but follows from {formula}"
    )


@pytest.mark.parametrize(
    "column",
    [X.time, X.price * X.rate, X.amount + RNG.normal(0, 30, 300), 0, X.index == 7],
)
def test_other_columns_are_not(column):
    assert not refusal(X.assign(made=column))


def test_nor_is_one_that_the_model_drops():
    front = make_column_transformer(("drop", ["made"]), remainder="passthrough")
    assert not refusal(X.assign(made=X.amount / X.price), front)


def test_nor_is_one_that_is_frozen_on_purpose():
    threat = sr.Threat(
        eps=50, mutable=["amount", "made"], feature_scale={"made": 0}, bounds=None
    )
    assert not refusal(X.assign(made=X.amount / X.price), threat=threat)


def test_training_refuses_too():
    model = sr.RobustMLPClassifier((), threat=THREAT, max_epochs=1)
    with pytest.raises(ValueError, match="'made' is not mutable"):
        sr.make_pipeline(StandardScaler(), model).fit(X.assign(made=X.amount), Y)


def test_one_row_in_common_is_no_evidence_of_a_quotient():
    rows = np.zeros((60, 3))
    rows[:30, 0], rows[0, 1:], rows[30:, 2] = 1, 1, np.arange(30) / 7
    model = RidgeClassifier().fit(rows, rows[:, 0])
    threat = sr.Threat(eps=0.1, mutable=[0], bounds=None)
    assert sr.RobustnessScorer(threat=threat)(model, rows, rows[:, 0]) > 0.5
