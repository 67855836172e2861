"""Columns that trees read otherwise than a table of floats would have them."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import skpca_robust as sr
from skpca_robust.graph._trees import Trees

pytest.importorskip("veritas")
lightgbm, xgboost = map(pytest.importorskip, ["lightgbm", "xgboost"])

GROUP, AMOUNT = np.arange(900) % 3, np.arange(900.0) // 3 % 100
# Only in group 0 is there a thin cell of class 1, which no corner of a box meets.
Y = ((AMOUNT > 80) | ((GROUP == 0) & (abs(AMOUNT - 41.5) < 2))).astype(int)
NEAR = np.flatnonzero((GROUP == 0) & (AMOUNT == 39))[:1]
THREAT = sr.Threat("linf", 5, bounds=(0, None), mutable=["amount"])
BOOSTERS = [
    HistGradientBoostingClassifier(max_iter=10, learning_rate=0.5, min_samples_leaf=5),
    lightgbm.LGBMClassifier(
        n_estimators=10, learning_rate=0.5, min_child_samples=5, verbose=-1
    ),
]


def proof(model, X, threat=THREAT):
    scorer = sr.RobustnessScorer(threat=threat, certify=True)
    return scorer.evaluate(model, X, model.predict(X))


@pytest.mark.parametrize("model", BOOSTERS)
@pytest.mark.parametrize(
    "ratios",
    [
        (np.inf, np.nan, np.nan),
        (np.inf, 2, np.nan),
        (-np.inf, 0, np.nan),
        (1e305, 1, np.nan),
    ],
)
def test_values_at_the_far_ends_of_a_frozen_column(model, ratios):
    X = pd.DataFrame({"ratio": np.take(ratios, GROUP), "amount": AMOUNT})
    has_cell = X.ratio.notna() if ratios[1] == 2 else GROUP == 0
    model.fit(X, (AMOUNT > 80) | (has_cell & (abs(AMOUNT - 41.5) < 2)))
    rows = X[AMOUNT == 39][:3]
    is_robust = model.predict(rows) == model.predict(rows.assign(amount=41.0))
    for row, expected in enumerate(is_robust):
        assert proof(model, rows[row : row + 1]).certified == [expected]


@pytest.mark.parametrize("model", [DecisionTreeClassifier(random_state=0), BOOSTERS[0]])
def test_trees_that_split_on_dates_are_searched(model):
    days = pl.DataFrame({"day": 19000 + GROUP, "amount": AMOUNT})
    X = days.cast({"day": pl.Date})
    model.fit(X, Y)
    with pytest.raises(ValueError, match="column 'day', which holds no numbers"):
        proof(model, X[NEAR])
    assert sr.RobustnessScorer(threat=THREAT)(model, X[NEAR], [0]) == 0
    assert proof(model, days[NEAR]).robust_accuracy == 0


def test_a_linear_model_of_dates_is_refused_by_column():
    X = pl.DataFrame({"day": pl.Series(GROUP).cast(pl.Date), "amount": AMOUNT})
    with pytest.raises(ValueError, match="column 'day', which holds no numbers"):
        proof(LogisticRegression().fit(X, Y), X)


def categorical(labels, **settings):
    X = pd.DataFrame(
        {"group": pd.Categorical.from_codes(GROUP, labels), "amount": AMOUNT}
    )
    model = xgboost.XGBClassifier(n_estimators=10, enable_categorical=True, **settings)
    return model.fit(X, Y), X


def test_xgboost_takes_an_array_for_the_positions_of_its_categories():
    model, _ = categorical([1, 2, 3])
    assert model.predict(np.array([[1, 41], [0, 41]])).tolist() == [0, 1]
    row, threat = np.array([[1, 41]]), sr.Threat(mutable=[0], categorical=[0])
    with pytest.raises(ValueError, match="its categories are unknown"):
        proof(model, row, threat)
    listed = sr.Threat(mutable=[0], categorical=[0], transitions={0: {1: [0, 2]}})
    rows = np.array([[1, 41], [0, 10], [2, 10]])
    assert (
        sr.RobustnessScorer(threat=listed).evaluate(model, rows, [0] * 3).robust.sum()
        == 2
    )


@pytest.mark.parametrize(
    ("labels", "settings"),
    [([5, 6, 7], {"feature_types": ["q", "q"]}), ([b"a", b"b", b"c"], {})],
)
def test_categories_that_xgboost_does_not_keep_as_they_are(labels, settings):
    model, X = categorical(labels, **settings)
    with pytest.raises(ValueError, match=r"XGBoost (reads other|stores categories)"):
        proof(model, X.iloc[NEAR])


def test_a_swap_keeps_the_dtype_of_narrow_categories():
    model, X = categorical(np.int8([1, 2, 3]))
    rows = X[AMOUNT == 41][:3]
    result = proof(model, rows, sr.Threat(mutable=["group"], categorical=["group"]))
    assert result.robust_accuracy == 0
    assert result.X_adv.group.cat.categories.dtype == np.int8


def test_a_wrong_first_row_does_not_set_the_constant(monkeypatch):
    X = pd.DataFrame({"group": GROUP, "amount": AMOUNT})
    model, X = BOOSTERS[0].fit(X, Y), X[AMOUNT == 41]
    monkeypatch.setattr(Trees, "encode", lambda self, rows: rows.floats.clip(1))
    with pytest.warns(UserWarning, match="not what the fitted attributes say"):
        guard = sr.GuardedClassifier(FrozenEstimator(model), threat=THREAT).fit(
            X, [1, 0, 0] * 3
        )
    assert not guard.check(X).proved.any()
