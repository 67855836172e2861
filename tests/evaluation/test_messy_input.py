"""Rows as people really bring them give the clean figure, or an error that says why."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import Normalizer, OneHotEncoder, StandardScaler

import skpca_robust as sr

lightgbm = pytest.importorskip("lightgbm")
RNG = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "net income": RNG.normal(100, 30, 300),
        "amount": RNG.normal(1000, 200, 300),
        "job": RNG.choice(["fixed", "free", "part time"], 300),
    }
)
Y = np.where(X["net income"] + RNG.normal(0, 30, 300) > 100, "good", "bad")
NUMBERS = X.drop(columns="job")
THREAT = sr.Threat(eps=5, bounds=None)
PREPARE = make_column_transformer(
    (OneHotEncoder(handle_unknown="ignore"), ["job"]), remainder=StandardScaler()
)
MODEL = sr.make_pipeline(PREPARE, LogisticRegression()).fit(X[:150], Y[:150])
SWAPS = sr.Threat(eps=5, bounds=None, categorical=["job"])
RESPELT = [str.upper, str.title, " {}".format, "{} ".format]


def audit(model, rows, others=None, y=Y, y_others=None):
    others, y_others = (
        (rows if others is None else others),
        (y if y_others is None else y_others),
    )
    return sr.MembershipInferenceAttack().evaluate(
        model, rows[:150], others[150:], y_members=y[:150], y_non_members=y_others[150:]
    )


def test_columns_in_another_order():
    trees = lightgbm.LGBMClassifier(n_estimators=9, verbose=-1).fit(
        NUMBERS[:150], Y[:150]
    )
    turned = NUMBERS[NUMBERS.columns[::-1]]
    for use in (
        lambda: sr.RobustnessScorer(threat=THREAT)(trees, turned, Y),
        lambda: sr.GuardedClassifier(FrozenEstimator(trees), threat=THREAT).fit(
            turned, Y
        ),
        lambda: audit(trees, turned),
        lambda: audit(trees, NUMBERS, turned),
    ):
        with pytest.raises(ValueError, match="not in the order of fit"):
            use()
    assert audit(MODEL, X[X.columns[::-1]]).auc == audit(MODEL, X).auc


@pytest.mark.parametrize("respell", RESPELT)
def test_categories_in_another_spelling(respell):
    listed = sr.Threat(
        **SWAPS.get_params() | {"transitions": {"job": {"free": ["fixed"]}}}
    )
    for rows in (
        X.assign(job=X.job.map(respell)),
        X.replace({"job": {"free": respell("free")}}),
    ):
        for threat in (SWAPS, listed):
            with pytest.raises(ValueError, match="not quite its category"):
                sr.RobustnessScorer(threat=threat)(MODEL, rows, Y)
        with pytest.raises(ValueError, match="Spell them alike"):
            audit(MODEL, X, rows)


def test_categories_that_were_recoded():
    rows = X.assign(job=X.job.map({"fixed": "F", "free": "L", "part time": "P"}))
    with pytest.raises(ValueError, match="none of the model's categories"):
        sr.RobustnessScorer(threat=SWAPS)(MODEL, rows, Y)


@pytest.mark.parametrize("respell", [*RESPELT, lambda label: "ok"])
def test_labels_in_another_spelling(respell):
    labels = np.where(Y == "good", respell("good"), Y)
    with pytest.raises(ValueError, match="Spell them as in fit"):
        sr.RobustnessScorer(threat=SWAPS)(MODEL, X, labels)
    for members, others in ((Y, labels), (labels, Y)):
        with pytest.raises(ValueError, match="Spell them as in fit"):
            audit(MODEL, X, y=members, y_others=others)


def test_a_rare_class_that_the_fit_lacked_counts_as_wrong():
    with pytest.warns(UserWarning, match="count as wrong"):
        result = sr.RobustnessScorer(threat=SWAPS).evaluate(MODEL, X, ["new", *Y[1:]])
    assert not result.robust[0]


@pytest.mark.parametrize("attack", ["auto", "search"])
def test_answers_that_are_not_labels(attack):
    settings, y = {"objective": "regression", "verbose": -1}, (Y == "good") * 1
    booster = lightgbm.train(settings, lightgbm.Dataset(NUMBERS, y), 3)
    with pytest.raises(ValueError, match=r"not labels|not a classifier"):
        sr.RobustnessScorer(threat=THREAT, attack=attack)(booster, NUMBERS, y)


def test_nulls_in_a_pyarrow_dictionary():
    pa = pytest.importorskip("pyarrow")
    jobs = pa.array([None, *X.job[1:]]).dictionary_encode()
    rows = pa.table({**NUMBERS, "job": jobs})
    with pytest.raises(ValueError, match="pyarrow dictionary with nulls"):
        sr.RobustnessScorer(threat=SWAPS)(MODEL, rows, Y)


def test_a_classifier_that_looks_at_its_batch_proves_nothing():
    class Ranking(ClassifierMixin, BaseEstimator):
        classes_ = np.arange(2)

        def fit(self, X, y):
            return self

        def __sklearn_is_fitted__(self):
            return True

        def predict(self, X):
            return (X[:, 0] > X[:, 0].mean()) * 1

    rows, threat = (
        np.arange(9.0)[::-1, None],
        sr.Threat(eps=1, bounds=None, integer=[0]),
    )
    with pytest.raises(ValueError, match="changes with the rows beside it"):
        sr.RobustnessScorer(threat=threat, attack="search", certify=True)(
            Ranking(), rows, Ranking().predict(rows)
        )


def test_a_flag_with_transitions_needs_no_encoder():
    rows = NUMBERS.assign(flag=(X.job == "fixed") * 1)
    model = sr.make_pipeline(StandardScaler(), LogisticRegression()).fit(rows, Y)
    threat = sr.Threat(
        mutable="flag", categorical="flag", transitions={"flag": {1: [0], 0: [1]}}
    )
    unset = rows[rows.flag == 0]
    with warnings.catch_warnings(action="error"):
        result = sr.RobustnessScorer(threat=threat).evaluate(
            model, unset, model.predict(unset)
        )
    assert (
        result.robust == (model.predict(unset.assign(flag=1)) == model.predict(unset))
    ).all()


def test_advice_can_be_taken():
    pipe = sr.make_pipeline(
        Normalizer(), sr.RobustMLPClassifier(threat=THREAT, max_epochs=1)
    )
    with pytest.raises(
        ValueError, match="DerivedColumns, or keep them to imputers"
    ) as caught:
        pipe.fit(NUMBERS, Y)
    assert "search" not in str(caught.value)
    pipe = sr.make_pipeline(Normalizer(), LogisticRegression()).fit(NUMBERS, Y)
    with pytest.raises(ValueError, match="attack='search'"):
        sr.RobustnessScorer(threat=THREAT)(pipe, NUMBERS, Y)
    with pytest.raises(ValueError, match="attack='search'") as caught:
        sr.RobustnessScorer(threat=THREAT)(
            DummyClassifier().fit(NUMBERS, Y), NUMBERS, Y
        )
    assert "end the pipeline" not in str(caught.value)


@pytest.mark.parametrize("unit", [1e308, 1e-320])
def test_weights_of_any_size(unit):
    models = {
        "a": MODEL,
        "b": sr.make_pipeline(PREPARE, LogisticRegression(C=0.01)).fit(X, Y),
    }
    plain, scaled = (
        sr.compare_robustness(
            models, X, Y, threat=SWAPS, sample_weight=np.full(300, weight)
        )
        for weight in (1, unit)
    )
    assert repr(plain) == repr(scaled)


def test_an_escape_code_in_a_name_stays_text():
    name = "new\x1b[2J\x9b\r"
    comparison = sr.compare_robustness(
        {name: MODEL, f"{name}2": MODEL}, X, Y, threat=SWAPS
    )
    report = sr.privacy_report(sr.Pipeline([(name, StandardScaler())]).fit(NUMBERS))
    for text in (repr(comparison), repr(report), str(sr.Threat(mutable=[name]))):
        assert r"new\x1b[2J" in text
        assert text.replace("\n", "").isprintable()


def test_a_model_that_nearly_always_gives_one_answer_gets_a_warning():
    rows = np.r_[[[9.0]], np.zeros((99, 1))]
    model, y = LogisticRegression().fit(rows, rows[:, 0] > 0), np.arange(100) < 20
    with pytest.warns(UserWarning, match="nearly every row"):
        sr.RobustnessScorer(bounds=None)(model, rows, y)
    with warnings.catch_warnings(action="error"):
        sr.RobustnessScorer(bounds=None, metric="balanced_accuracy")(model, rows, y)
