"""A threat that is weaker than its author meant is refused, and not scored as robust."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.tree import DecisionTreeClassifier

import skpca_robust as sr

X = pd.DataFrame({"Debts": [0, 1, 2, 3] * 8})
Y = X.Debts > 1
MODEL = LogisticRegression().fit(X, Y)
USES = {
    "scorer": lambda threat: sr.RobustnessScorer(threat=threat)(MODEL, X, Y),
    "radius": lambda threat: sr.robust_radius(MODEL, X, Y, threat=threat),
    "guard": lambda threat: sr.GuardedClassifier(MODEL, threat=threat).fit(X, Y),
    "training": lambda threat: sr.RobustMLPClassifier(threat=threat).fit(X, Y),
}


@pytest.mark.parametrize("unit", [{"relative": {"Debts": 0.2}}, {"feature_scale": 2}])
def test_a_unit_needs_a_radius(unit):
    with pytest.raises(ValueError, match="Give eps too"):
        sr.Threat(**unit)
    with pytest.raises(ValueError, match="Give eps too"):
        sr.Threat().set_params(**unit)
    assert sr.Threat(eps=0.1, **unit).eps == 0.1


def test_so_does_the_shorthand():
    with pytest.raises(ValueError, match="Give eps too"):
        sr.RobustnessScorer(feature_scale=2)
    with pytest.raises(ValueError, match="Give eps too"):
        sr.RobustMLPClassifier(feature_scale=2).fit(X, Y)
    with pytest.raises(ValueError, match="beside a threat"):
        sr.RobustnessScorer(eps=0.1, threat=sr.Threat(eps=1))


def test_the_default_radius_is_for_values_of_unit_size():
    rows = X * 100
    model = LogisticRegression().fit(rows, Y)
    with pytest.raises(ValueError, match=r"eps was not given.*'Debts'"):
        sr.RobustnessScorer(bounds=None)(model, rows, Y)
    assert sr.RobustnessScorer(eps=0.1, bounds=None)(model, rows, Y) == 1


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize(
    "fields",
    [
        {"integer": ["Debts"]},
        {"feature_scale": {"Debts": 0}},
        {"integer": ["Debts"], "relative": {"Debts": 0.5}},
        {"categorical": ["Debts"], "max_swaps": 0},
        {"categorical": ["Debts"], "transitions": {"Debts": {1: []}}},
        {"missing": [0, 1, 2, 3]},
    ],
    ids=str,
)
def test_nothing_can_move(fields, use):
    with pytest.raises(ValueError, match=r"lets no (column|row of X) change"):
        USES[use](sr.Threat(eps=0.5, bounds=None, **fields))


def test_but_a_curve_may_start_there():
    threat = sr.Threat(bounds=None, integer=["Debts"])
    curve = sr.robustness_curve(MODEL, X, Y, eps=[0, 0.5, 1], threat=threat)
    assert_array_equal(curve, [1, 1, 0.5])


def test_stuck_columns_are_counted_alike_in_the_warning_and_the_sentences():
    rows = pd.DataFrame(np.random.default_rng(0).integers(9, size=(40, 14))).add_prefix(
        "c"
    )
    scale = dict.fromkeys(rows, 1) | {"c0": 40, "c1": 40}
    threat = sr.Threat(eps=0.05, bounds=None, feature_scale=scale, integer=[*rows])
    assert "- 12 columns cannot change" in str(threat)
    assert "'c0' and 'c1' may rise or fall by up to 2 in whole steps" in str(threat)
    model = LogisticRegression().fit(rows, rows.c0 > 4)
    with pytest.warns(UserWarning, match="12 of the 14 mutable"):
        sr.RobustnessScorer(threat=threat)(model, rows, rows.c0 > 4)


def test_a_rule_that_allows_nothing():
    threat = sr.Threat(eps=1, bounds=None, valid=lambda X, new: new.Debts > 9)
    with pytest.raises(ValueError, match="refuses even the rows"):
        USES["scorer"](threat)


def test_one_hot_columns_that_would_move_as_numbers():
    rows = pd.get_dummies(X.astype(str), dtype=float)
    model = LogisticRegression().fit(rows, Y)
    with pytest.raises(ValueError, match=r"one-hot.*categorical=\[\["):
        sr.RobustnessScorer()(model, rows, Y)
    assert (
        sr.RobustnessScorer(threat=sr.Threat(categorical=[[*rows]]))(model, rows, Y)
        == 0
    )


@pytest.mark.parametrize("marker", [-9, "-9", "-9.0", " -9"])
def test_a_marker_means_its_number_however_it_is_written(marker):
    rows = X.assign(Debts=X.Debts.replace(0, -9))
    model = DecisionTreeClassifier().fit(rows, Y)
    threat = sr.Threat(eps=20, bounds=None, missing={"Debts": [marker]})
    robust = sr.RobustnessScorer(threat=threat).evaluate(model, rows, Y).robust
    assert_array_equal(robust, rows.Debts == -9)


def test_an_origin_obeys_a_rule_on_the_changed_row():
    rows = pd.DataFrame(
        {"Amount": np.linspace(0, 10, 101), "Price": np.resize([4, 9], 101)}
    )
    model = LogisticRegression().fit(rows, rows.Amount > 5)
    threat = sr.Threat(
        eps=2,
        bounds=None,
        mutable="Amount",
        valid=lambda X, new: new.Amount <= new.Price,
    )
    guard = sr.GuardedClassifier(FrozenEstimator(model), threat=threat)
    result = guard.fit(rows, rows.Amount > 5).check(rows)
    origins = result.X_original[result.suspect]
    assert len(origins) > 10
    assert (origins.Amount <= origins.Price).all()


def test_a_guard_refuses_infinity():
    model = sr.make_pipeline(sr.SchemaEncoder({"Debts": (0, 3)}), LogisticRegression())
    guard = sr.GuardedClassifier(model, threat=sr.Threat(eps=1, bounds=None)).fit(X, Y)
    with pytest.raises(ValueError, match=r"infinity, first in row 1, column 'Debts'"):
        guard.check(pd.DataFrame({"Debts": [1, -np.inf]}))


@pytest.mark.parametrize("is_multiple", [False, True])
def test_a_refusal_stops_a_search_unless_it_has_an_error_score(is_multiple):
    scorer = sr.RobustnessScorer()
    scoring = {"score": scorer, "other": "accuracy"} if is_multiple else scorer
    search = GridSearchCV(MODEL, {"C": [1, 2]}, scoring=scoring, refit=False, cv=2)
    with pytest.raises(ValueError, match=r"^In X, column 'Debts' runs from 0 to 3"):
        search.fit(X, Y)
    with pytest.warns(UserWarning, match="Scoring failed"):
        scores = cross_validate(MODEL, X, Y, scoring=scoring, cv=2, error_score=0)
    assert scores["test_score"].tolist() == [0, 0]


def test_a_column_that_was_given_no_unit_beside_others():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.uniform(0, [400, 2000, 30], (60, 3)), columns=[*"IAT"])
    model = LogisticRegression().fit(rows, y := rows.A > 1000)

    def score(mutable, **fields):
        threat = sr.Threat("linf", 1, bounds=None, mutable=[*mutable], **fields)
        return sr.RobustnessScorer(threat=threat)(model, rows, y)

    for fields in ({"relative": {"I": 0.2}}, {"feature_scale": {"I": 50}}):
        with pytest.raises(ValueError, match="'A' was given no unit"):
            score("IA", **fields)
    with pytest.raises(ValueError, match="names column 'A', which is not mutable"):
        score("I", relative={"I": 0.2}, feature_scale={"A": 200})
    assert score("IT", relative={"I": 0.2}) > score("A", feature_scale=rows.std())
