"""Categories that a careless reading would miss, or would write as other values."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.ensemble import BaggingClassifier, StackingClassifier, VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

import skpca_robust as sr


def encoded(*first):
    encoder = OneHotEncoder(handle_unknown="ignore")
    return make_pipeline(*first, encoder, LogisticRegression(C=100))


def proof(model, X, column, attack="auto"):
    threat = sr.Threat("linf", 0, mutable=[column], categorical=[column])
    scorer = sr.RobustnessScorer(threat=threat, attack=attack, certify=True)
    return scorer.evaluate(model, X, model.predict(X))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_hashes_on_both_sides_of_int64(frame):
    X = frame({"c": np.array([5, 2**63 + 1, 2**63 + 3], np.uint64)})
    model = encoded().fit(X, [0, 0, 1])
    assert model.predict(X).tolist() == [0, 0, 1]
    assert proof(model, X, "c").robust_accuracy == 0


def test_times_finer_than_a_microsecond():
    X = pd.DataFrame(
        {"c": pd.date_range("2020", periods=3, unit="ns") + pd.Timedelta(5)}
    )
    model = encoded().fit(X, [0, 0, 1])
    assert model.predict(X).tolist() == [0, 0, 1]
    assert proof(model, X, "c").robust_accuracy == 0
    with pytest.raises(ValueError, match="array of dates"):
        proof(encoded().fit(X.to_numpy(), [0, 0, 1]), X.to_numpy(), 0)


@pytest.mark.parametrize("is_frozen", [True, False])
def test_a_member_that_was_fitted_beforehand(is_frozen):
    old, new = (pd.DataFrame({"c": [*words] * 10}) for words in ("abz", "ab"))
    first, y = encoded().fit(old, old.c == "z"), np.arange(20) >= 18
    if is_frozen:
        members = [("old", FrozenEstimator(first)), ("new", encoded())]
        model = VotingClassifier(members, voting="soft").fit(new, y)
    else:
        members = [("old", first), ("new", encoded().fit(new, y))]
        model = StackingClassifier(members, cv="prefit").fit(old, old.c == "z")
    assert model.predict(old[:3]).tolist() == [False, False, True]
    assert proof(model, old[:2], "c", "search").robust_accuracy == 0


def test_members_that_read_columns_of_their_own():
    rng = np.random.default_rng(0)
    X = np.c_[rng.integers(0, 3, (200, 7)), rng.integers(0, 6, 200)]
    model = BaggingClassifier(encoded(), bootstrap_features=True, random_state=0)
    model.fit(X, X[:, 7] == 5)
    rows = X[X[:, 7] < 3][:10]
    assert (model.predict(np.c_[rows[:, :7], [5] * 10]) != model.predict(rows)).all()
    assert proof(model, rows, 7, "search").robust_accuracy == 0


def test_a_column_is_not_followed_to_where_its_twin_stands():
    X = np.array(list(np.ndindex(2, 4, 2)) * 3)
    model = encoded(FunctionTransformer(lambda X: X[:, 1:])).fit(X, X[:, 1] == 3)
    with pytest.raises(ValueError, match="categories are unknown"):
        proof(model, np.array([[0, 0, 0], [1, 1, 1]]), 1, "search")
