"""Relative units, named bounds, transitions, markers and rules, against brute force."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import skpca_robust as sr
from skpca_robust.attacks._frank_wolfe import FrankWolfe
from skpca_robust.convert._parse import parse
from skpca_robust.data._rows import Rows
from skpca_robust.training._adversary import Adversary
from skpca_robust.training._upstream import Upstream
from tests.graph.hand_made import line

from .brute_force import FIELDS, JOBS, fitted, neighbours, reaches, table, threat_with

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
X, Y = table(1, 60)
ROWS, GRID = neighbours(X, reach=(2, 2))


def withstands(model, threat):
    is_wrong = model.predict(GRID) != np.repeat(Y, len(GRID) // len(X))
    return ~(is_wrong & reaches(threat, ROWS, GRID)).reshape(len(X), -1).any(axis=1)


def test_the_table_has_the_hard_rows():
    assert (
        (X.a == 0).any()
        & (X.a < 0).any()
        & (X.b > X.price).any()
        & (X.a < X.floor).any()
    )


@pytest.mark.parametrize("fields", FIELDS)
@pytest.mark.parametrize("head", ["linear", "bent", "network", "trees"])
def test_the_score_equals_brute_force(head, fields):
    model, threat = fitted(head), threat_with(FIELDS[fields])
    result = sr.RobustnessScorer(threat=threat, certify=True).evaluate(model, X, Y)
    assert_array_equal(result.robust, truth := withstands(model, threat))
    assert (truth != withstands(model, threat_with({}))).any()
    assert reaches(threat, X, result.X_adv).all()
    assert (model.predict(result.X_adv) != Y)[~truth].all()
    # A proof ignores the rule, and a network's lets whole steps be fractions.
    loose = withstands(model, threat.set_params(valid=None))
    assert (result.certified <= loose).all()
    assert result.certified.sum() >= loose.sum() - 2 * (head == "network")


@pytest.mark.parametrize("norm", ["l1", "l2"])
@pytest.mark.parametrize(
    ("head", "attack"),
    [("linear", "auto"), ("network", "auto"), ("trees", "auto"), ("bent", "search")],
)
def test_so_it_does_in_the_other_norms(head, attack, norm):
    model, threat = fitted(head), threat_with(FIELDS["all but valid"], norm)
    scorer = sr.RobustnessScorer(threat=threat, attack=attack, certify=attack == "auto")
    result = scorer.evaluate(model, X, Y)
    assert_array_equal(result.robust, withstands(model, threat))
    assert result.exact or head in ("linear", "network")


@pytest.mark.parametrize("norm", ["l1", "l2", "linf"])
def test_a_relative_radius_has_a_closed_form(norm):
    rows = np.array([[4e-6, -3e9], [-1e-6, 0], [0, 2e9], [0, 0]])
    model, shares = line([1e6, 1e-9], 0.5), np.array([0.1, 0.5])
    threat = sr.Threat(norm, 50, bounds=None, relative=dict(enumerate(shares)))
    result = sr.robust_radius(
        model, rows, model.predict(rows), threat=threat, certify=True
    )
    dual = {"l1": np.inf, "l2": 2, "linf": 1}[norm]
    slopes = np.linalg.norm(model.coef_ * shares * rows, dual, axis=1)[:3]
    radii = abs(model.decision_function(rows))[:3] / slopes
    assert_allclose(result.radius, [*radii, np.inf], rtol=1e-4)
    assert_allclose(result.certified_radius, [*radii, 50], rtol=1e-4)
    eps = np.sort(radii) * 1.01
    curve = sr.robustness_curve(
        model, rows, model.predict(rows), eps=eps, threat=threat
    )
    assert curve.tolist() == [0.75, 0.5, 0.25]


@pytest.mark.parametrize("integer", [None, [0]])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("head", [LogisticRegression, DecisionTreeClassifier])
def test_no_move_ends_on_an_imputers_marker(head, dtype, integer):
    values = np.array([-9, -12, -11, -10, -8, -7, -6, -5], dtype)[:, None].repeat(9, 0)
    imputer = SimpleImputer(missing_values=-9, strategy="constant", fill_value=50)
    model = make_pipeline(imputer, head()).fit(values, values[:, 0] == -9)
    threat = sr.Threat(eps=1, bounds=None, missing=[-9], integer=integer)
    result = sr.RobustnessScorer(threat=threat, certify=True).evaluate(
        model, values[::9], values[::9, 0] == -9
    )
    assert result.certified.all()


def test_a_marker_may_lie_outside_the_bounds_and_a_missing_value_opens_a_named_bound():
    rows = pl.DataFrame({"a": [-9, 1, 1, 1], "cap": [5, None, -9, 1]})
    model = make_pipeline(SimpleImputer().fit(rows), line([1, 0], -1.5))
    threat = sr.Threat(eps=20, mutable=["a"], bounds=(0, "cap"), missing=[-9])
    result = sr.RobustnessScorer(threat=threat).evaluate(model, rows, [0] * 4)
    assert result.robust.tolist() == [True, False, False, True]


def test_transitions_in_a_one_hot_group_and_in_plain_codes():
    rows, model = np.c_[np.eye(3), [1, 2, 3]], line([-3, -3, 0, 1], 0.5)
    group = sr.Threat(
        mutable=[0, 1, 2], categorical=[[0, 1, 2]], transitions={(0, 1, 2): {1: [2]}}
    )
    codes = sr.Threat(mutable=[3], categorical=[3], transitions={3: {1: [3]}})
    for threat, robust in [(group, [True, False, True]), (codes, [False, True, True])]:
        result = sr.RobustnessScorer(threat=threat).evaluate(model, rows, [0, 0, 1])
        assert (result.robust.tolist(), result.exact) == (robust, True)


def test_an_attack_function_gets_each_rows_limits():
    def to_the_top(module, X, y, *, norm, eps, high, scale):
        return torch.minimum(X + eps * scale, high)

    rows = pd.DataFrame({"a": [1.0, 4, 4, -9], "cap": [9.0, 9, 4.2, 9]})
    model = LogisticRegression().fit(rows, [0, 1, 0, 1])
    model.coef_, model.intercept_ = np.array([[1.0, 0]]), np.array([-4.5])
    threat = sr.Threat(
        eps=1, mutable=["a"], bounds=(0, "cap"), relative={"a": 0.5}, missing=[-9]
    )
    for attack in (to_the_top, "foolbox"):
        scorer = sr.RobustnessScorer(threat=threat, attack=attack)
        assert scorer.evaluate(model, rows, [0] * 4).robust.tolist() == [1, 0, 1, 1]


@pytest.mark.parametrize("fields", ["all but valid", "all"])
def test_training_attacks_stay_in_the_threat_and_use_it(fields):
    threat, steps = threat_with(FIELDS[fields]), parse(fitted("linear")).sequence()[:-1]
    prepare, head = fitted("linear")
    network = torch.nn.Linear(8, 2, bias=False)
    network.weight.data = torch.tensor(np.r_[0 * head.coef_, head.coef_]).float()
    cpu = torch.device("cpu")
    adversary = Adversary(threat, Upstream(Rows(X), steps), np.arange(2), cpu, False)
    clean, labels = torch.tensor(prepare.transform(X)).float(), torch.tensor(Y)
    features, *_ = adversary.attack(
        network, torch.arange(len(X)), clean, labels, FrankWolfe(2)
    )
    raw = prepare["remainder"].inverse_transform(features[:, 4:].double()).round()
    jobs = np.array(JOBS)[features[:, :4].argmax(dim=1)]
    changed = pd.DataFrame(raw, columns=X.columns[:4]).assign(job=jobs)
    assert reaches(threat, X, changed).all()
    harm = head.decision_function(prepare.transform(GRID)).reshape(len(X), -1)
    sign = 1 - 2 * Y
    is_allowed = reaches(threat, ROWS, GRID).reshape(harm.shape)
    worst = np.where(is_allowed, sign[:, None] * harm, -np.inf).max(axis=1)
    is_worst = np.isclose(sign * head.decision_function(features), worst, atol=1e-4)
    assert is_worst.mean() >= (0.7 if threat.valid else 1)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_both_classifiers_train_under_every_field():
    pytest.importorskip("dp_accounting")
    threat, (rows, y) = threat_with(FIELDS["all"]), table(2, 300)
    settings = {"threat": threat, "learning_rate": 0.05, "random_state": 0}
    for head in (
        sr.RobustMLPClassifier((8,), attack="fast", max_epochs=12, **settings),
        sr.DPMLPClassifier((), epsilon=50, n_steps=40, classes=[0, 1], **settings),
    ):
        model = sr.make_pipeline(clone(fitted("linear")[0]), head).fit(rows, y)
        assert model.score(X, Y) > 0.75


@pytest.mark.parametrize("is_listed", [False, True])
def test_a_rule_on_a_column_that_the_model_drops(is_listed):
    rows = pd.DataFrame({"job": ["cook", "vet"], "firm": ["inn", "zoo"]})
    front = make_column_transformer((OneHotEncoder(), ["job"])).fit(rows)
    threat = sr.Threat(
        categorical=["job", "firm"],
        max_swaps=2,
        transitions={"firm": {"inn": ["zoo"]}} if is_listed else None,
        valid=lambda X, changed: (changed.job == "vet") == (changed.firm == "zoo"),
    )
    model = make_pipeline(front, line([-1, 1], 0))
    result = sr.RobustnessScorer(threat=threat).evaluate(model, rows[:1], [0])
    assert (result.robust[0], result.exact) == (not is_listed, is_listed)


@pytest.mark.filterwarnings("ignore:invalid value encountered in sqrt")
def test_a_rule_may_keep_a_column_inside_a_steps_domain():
    rows = np.array([[1.0], [4], [16], [25]])
    steps = FunctionTransformer(np.sqrt), sr.PCAProjector(1), DecisionTreeClassifier()
    model = make_pipeline(*steps).fit(rows, [0, 0, 1, 1])
    threat = sr.Threat(eps=6, bounds=None, valid=lambda X, changed: changed[:, 0] >= 0)
    scorer = sr.RobustnessScorer(threat=threat)
    # The tree cuts at 9.
    assert scorer.evaluate(model, rows, [0, 0, 1, 1]).robust.tolist() == [1, 0, 1, 1]
    with pytest.raises(ValueError, match="Give that column bounds"):
        sr.RobustnessScorer(threat=threat, certify=True)(model, rows, [0, 0, 1, 1])


def test_a_rule_that_refuses_everything_is_refused():
    threat = sr.Threat(eps=1, valid=lambda X, changed: changed[:, 0] > 7)
    with pytest.raises(ValueError, match="refuses even the rows that were not changed"):
        sr.RobustnessScorer(threat=threat)(
            line([1], -0.5), [[0.0], [1]] * 20, [0, 1] * 20
        )


def test_an_undeclared_marker_in_a_bound_is_refused():
    rows = pd.DataFrame({"a": [1.0, 2], "cap": [5, -9]})
    model = make_pipeline(
        SimpleImputer(missing_values=-9).fit(rows), line([1, 0], -1.5)
    )
    threat = sr.Threat(
        mutable=["a"], bounds=(0, pd.Series({"a": "cap"})), missing=[pd.NA]
    )
    with pytest.raises(ValueError, match="'cap' is a bound, and holds -9"):
        sr.RobustnessScorer(threat=threat)(model, rows, [0, 1])


def test_private_training_warns_of_no_value_in_the_rows(recwarn):
    pytest.importorskip("dp_accounting")
    threat = sr.Threat(mutable=[0], categorical=[0], transitions={0: {7: [1]}})
    model = sr.DPMLPClassifier((), threat=threat, classes=[0, 1], n_steps=2)
    model.fit(np.resize([1.0, 4242], (50, 1)), np.arange(50) % 2)
    assert not [w for w in recwarn if "transitions" in str(w.message)]


NAMED = {"mutable": ["a", "job"], "categorical": ["job"]}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"relative": 0.2}, "column: share"),
        ({"relative": {"a": -1}}, "above 0"),
        ({"relative": {"b": 0.2}}, "Add it to mutable"),
        ({"relative": {"job": 0.2}}, "not a mutable numeric"),
        ({"transitions": {"job": ["vet"]}}, "from: "),
        ({"transitions": {"a": {1: [2]}}}, "not in categorical"),
        ({"transitions": {"job": {"vet": [None]}}}, "makes or fills a missing value"),
        ({"transitions": {"job": {"vet": ["cook"]}}, "max_swaps": 0}, "allows none"),
        ({"missing": [[-9]]}, "must be a list"),
        ({"valid": True}, "must be a function"),
        ({"bounds": {"a": (0, "job")}}, "lets change"),
    ],
)
def test_what_needs_no_table_is_refused_at_once(fields, message):
    with pytest.raises(ValueError, match=message):
        sr.Threat(**NAMED | fields)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"bounds": (-9, "prize")}, "Did you mean 'price'"),
        ({"bounds": (-9, "a"), "mutable": [0, 4]}, "lets change"),
        ({"bounds": (-9, "job"), "mutable": ["a"], "categorical": None}, "not numbers"),
        ({"missing": {"prize": [-9]}}, "Did you mean 'price'"),
        ({"relative": {"a": 0.1}, "feature_scale": {"a": 0}}, "freezes"),
        ({"transitions": {"job": {"Cook": ["vet"]}}}, "Did you mean 'cook'"),
        ({"transitions": {"job": {"cook": ["astronaut"]}}}, "whose categories are"),
        ({"transitions": {"job": {"cook": ["vet"]}}, "missing": ["vet"]}, "out of one"),
        ({"valid": lambda X, changed: True}, "True or False for each"),
    ],
)
def test_the_rest_is_refused_with_the_table(fields, message):
    scorer = sr.RobustnessScorer(
        threat=sr.Threat(eps=3, **NAMED | {"bounds": None} | fields)
    )
    with pytest.raises(ValueError, match=message):
        scorer(fitted("linear"), X, Y)


def test_a_bound_that_is_a_number_in_text_stays_one():
    scorer = sr.RobustnessScorer(eps=9, bounds=("0", "1.2"))
    assert scorer(line([1], -1.5), [[1.0]], [0]) == 1


def test_a_threat_prints_every_field():
    threat = threat_with(FIELDS["all"] | {"classes": [0]}, "l2")
    assert str(threat).split("\n- ") == [
        "A row of class 0 may be changed as follows.",
        "'a' may rise by up to 40% of its size in whole steps, and stays at or above the "
        "row's 'floor', unless it was already past that: then it may only move back.",
        "'b' may rise or fall by up to 2 in whole steps, and stays at or above -9 and at "
        "or below the row's 'price', unless it was already past that: then it may only "
        "move back.",
        "The moves share one budget: as shares of their limits, their squares add up to at "
        "most 1.",
        "'job' may change only from 'cook' to 'vet', or from 'pilot' to 'cook' or 'vet'.",
        "In 'b', -1 or -2 means missing.",
        "In 'a', 3 means missing.",
        "In 'job', 'nurse' means missing.",
        "In 'price', -1 means missing.",
        "A change counts only if the rule no_windfall accepts it. Proofs hold without it.",
        "Nothing else changes, and a missing value stays missing.",
    ]


@pytest.mark.parametrize(
    ("threat", "words"),
    [
        (
            sr.Threat(),
            "Any column may rise or fall by up to 0.1, and stays at or above 0",
        ),
        (
            sr.Threat(("l1", "linf"), (2, 1)),
            "Or else:\n- Any column may rise or fall by up to 1,",
        ),
        (
            sr.Threat(eps=0.1, feature_scale=[1, 20], mutable=[1]),
            "Column 1 may rise or fall by up to 2,",
        ),
        (sr.Threat(eps=0.1, feature_scale=[1, 20]), "0.1 times its feature_scale"),
        (
            sr.Threat(eps=1, feature_scale=pd.Series({"x": 0, "y": 3})),
            "'x' cannot change",
        ),
        (sr.Threat(mutable=[0], direction={"a": "up"}), "may be incomplete"),
        (sr.Threat(eps=1, mutable=[-1], relative={2: 0.2}), "may be incomplete"),
        (
            sr.Threat(categorical=["job"], transitions={4: {"a": ["b"]}}),
            "may be incomplete",
        ),
        (sr.Threat(("l1", "l2"), (2, 1), categorical=[0]), "knows.\n- Also, either:"),
        (sr.Threat(categorical=[["p", "q"], "r"]), "at most 1 may change in one row"),
    ],
)
def test_other_spellings_print(threat, words):
    assert words in str(threat)
