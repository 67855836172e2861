"""Settings that name a class, inside wrappers that turn the labels into 0, 1, 2."""

import numpy as np
import pytest
from joblib import parallel_config
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier, StackingClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier

import skpca_robust as sr

X = np.random.default_rng(0).random((60, 2))
CODES = np.digitize(X.sum(axis=1), [0.8, 1.2])
SHIFTED, WORDS = np.array([1, 2, 3]), np.array(["bad", "fair", "good"])
pytestmark = pytest.mark.filterwarnings("error::UserWarning:skpca_robust")


def robust(**params):
    return sr.RobustMLPClassifier(
        (4,), attack="fast", learning_rate=0.1, max_epochs=3, random_state=0, **params
    )


def private(labels, **params):
    pytest.importorskip("dp_accounting")
    return sr.DPMLPClassifier(
        (), classes=labels, sampling_rate=1, n_steps=3, random_state=0, **params
    )


def attacked(labels):
    return robust(threat=sr.Threat(eps=0.3, classes=[labels[0]]))


MODELS = {
    "threat": attacked,
    "pipeline": lambda labels: sr.make_pipeline(sr.PCAProjector(), attacked(labels)),
    "class_weight": lambda labels: robust(class_weight={labels[0]: 5}),
    "private": lambda labels: private(labels, threat=sr.Threat(classes=[labels[0]])),
}
WRAPPERS = {
    "calibrated": lambda m: CalibratedClassifierCV(m, cv=2, ensemble=False),
    "temperature": lambda m: CalibratedClassifierCV(m, cv=2, method="temperature"),
    "voting": lambda m: VotingClassifier([("m", m)], voting="soft"),
    "stacking": lambda m: StackingClassifier([("m", m)], cv=2),
    "bagging": lambda m: BaggingClassifier(m, 2, random_state=0),
}


def out_of_fold(model, y, **params):
    return cross_val_predict(model, X, y, cv=KFold(2), method="predict_proba", **params)


@pytest.mark.parametrize("labels", [SHIFTED, WORDS], ids=["numbers", "words"])
@pytest.mark.parametrize("name", MODELS)
def test_cross_val_predict_equals_a_loop_over_the_folds(name, labels):
    y = labels[CODES]
    by_hand = [
        MODELS[name](labels).fit(X[train], y[train]).predict_proba(X[test])
        for train, test in KFold(2).split(X)
    ]
    assert_array_equal(out_of_fold(MODELS[name](labels), y), np.vstack(by_hand))


# Temperature scaling recodes words alone.
@pytest.mark.parametrize(
    ("name", "labels"),
    [(name, WORDS) for name in WRAPPERS]
    + [(name, SHIFTED) for name in WRAPPERS if name != "temperature"],
)
def test_no_wrapper_changes_who_attacks(name, labels):
    def fitted(named, y):
        return WRAPPERS[name](attacked(named)).fit(X, y).predict_proba(X)

    assert_allclose(fitted(labels, labels[CODES]), fitted([0], CODES))
    assert not np.allclose(fitted([1], CODES), fitted([0], CODES))


def test_a_setting_may_name_the_codes_instead():
    expected = out_of_fold(attacked([0]), CODES)
    assert_array_equal(out_of_fold(attacked([0]), WORDS[CODES]), expected)
    assert out_of_fold(private([0, 1, 2]), WORDS[CODES]).shape == (60, 3)


def test_a_scorer_in_a_nested_search_names_the_users_labels():
    def best_score(labels):
        scorer = sr.RobustnessScorer(
            threat=sr.Threat(classes=[labels[0]]), metric="recall", pos_label=labels[0]
        )
        search = GridSearchCV(
            LogisticRegression(C=100), {}, scoring=scorer, cv=2, error_score="raise"
        )
        voting = VotingClassifier([("search", search)]).fit(X, labels[CODES])
        return voting.estimators_[0].best_score_

    assert 0 < best_score(SHIFTED) == best_score(np.arange(3)) < 1


@pytest.mark.parametrize("name", MODELS)
def test_workers_are_refused_only_where_they_would_mistake_a_label(name):
    with parallel_config("threading"):
        with pytest.raises(ValueError, match=r"cross_val_predict recodes.*n_jobs=None"):
            out_of_fold(MODELS[name](SHIFTED), SHIFTED[CODES], n_jobs=2)
        model = MODELS[name]([0, 1, 2])
        assert_allclose(out_of_fold(model, CODES, n_jobs=2), out_of_fold(model, CODES))


def test_workers_further_inside_are_refused_too():
    search = GridSearchCV(attacked(SHIFTED), {}, cv=2, n_jobs=2)
    with pytest.raises(ValueError, match="VotingClassifier recodes"):
        VotingClassifier([("search", search)]).fit(X, SHIFTED[CODES])


def test_a_private_class_that_never_occurs_has_no_code():
    with pytest.raises(ValueError, match=r"cross_val_predict.*only those that occur"):
        out_of_fold(private([*WORDS, "none"]), WORDS[CODES])


@pytest.mark.parametrize("wrap", [OneVsRestClassifier, OneVsOneClassifier])
def test_two_class_problems_are_refused(wrap):
    with pytest.raises(ValueError, match="recodes the labels"):
        wrap(attacked(SHIFTED)).fit(X, SHIFTED[CODES])


def test_a_guard_in_an_ensemble_names_the_users_labels():
    threat = sr.Threat(eps=0.1, bounds=None, classes=["bad"])
    guard = sr.GuardedClassifier(LogisticRegression(), threat=threat)
    labels = np.array(["bad", "fair", "good"])[CODES]
    inner = VotingClassifier([("guard", guard)]).fit(X, labels).estimators_[0]
    assert (inner.check(X).suspect == guard.fit(X, labels).check(X).suspect).all()
