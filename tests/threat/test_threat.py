import pickle

import numpy as np
import pandas as pd
import pytest
import skops.io
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

from skpca_robust import RobustMLPClassifier, RobustnessScorer, Threat, make_pipeline

X = pd.DataFrame(np.random.default_rng(0).random((60, 3)), columns=list("abc"))
Y = X.a + X.b > 1
MODEL = LogisticRegression(C=100).fit(X, Y)


def classifier(**params):
    return RobustMLPClassifier(
        (4,), learning_rate=0.1, max_epochs=10, attack_steps=2, random_state=0, **params
    )


def test_the_shorthand_stands_for_a_threat():
    fields = {"norm": "l2", "eps": 0.2, "bounds": (0, None), "feature_scale": (1, 0, 2)}
    short, long = (
        RobustnessScorer(**settings).evaluate(MODEL, X, Y)
        for settings in (fields, {"threat": Threat(**fields)})
    )
    assert_array_equal(short.X_adv, long.X_adv)
    assert (type(short.X_adv), type(long.X_adv)) == (np.ndarray, pd.DataFrame)
    assert short.robust_accuracy < short.accuracy
    assert_array_equal(
        classifier(adversarial=True, **fields).fit(X, Y).coefs_[0],
        classifier(threat=Threat(**fields)).fit(X, Y).coefs_[0],
    )


def test_columns_that_are_not_mutable_are_frozen_and_need_no_bounds():
    frozen = Threat(eps=0.1, feature_scale={"b": 0, "c": 0})
    results = [
        RobustnessScorer(threat=threat).evaluate(MODEL, X, Y).X_adv
        for threat in (frozen, Threat(mutable="a", bounds={"a": (0, 1)}))
    ]
    assert results[0].equals(results[1])
    assert (results[0] != X).any().tolist() == [True, False, False]


@pytest.mark.parametrize(
    "shorthand",
    [{"eps": 0.2}, {"norm": "l2"}, {"bounds": None}, {"feature_scale": X.std()}],
)
def test_shorthand_beside_a_threat_is_an_error(shorthand):
    message = f"(?s){next(iter(shorthand))}=.*beside a threat"
    with pytest.raises(ValueError, match=message):
        RobustnessScorer(threat=Threat(), **shorthand)
    with pytest.raises(ValueError, match=message):
        classifier(threat=Threat(), **shorthand).fit(X, Y)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"norm": "l3"}, "norm must be"),
        ({"bounds": {"a": (1, 0)}}, "column 'a' has low"),
        ({"direction": {"a": "left"}}, "'up' or 'down'"),
        ({"direction": ["a"]}, "'up' or 'down'"),
        ({"max_swaps": -1}, "max_swaps"),
        ({"mutable": []}, "mutable is empty"),
        ({"classes": []}, "classes is empty"),
        ({"integer": iter("a")}, "only once"),
    ],
)
def test_a_bad_field_fails_at_once_and_changes_nothing(fields, message):
    with pytest.raises(ValueError, match=message):
        Threat(**fields)
    threat = Threat()
    with pytest.raises(ValueError, match=message):
        threat.set_params(eps=3, **fields)
    assert threat == Threat()


def test_a_search_varies_a_field_and_leaves_the_scorers_threat_alone():
    threat = Threat(eps=0.05, mutable=X.columns[:2])
    pipe = make_pipeline(classifier(threat=threat))
    name = "robustmlpclassifier__threat__eps"
    scorer = RobustnessScorer(threat=threat)
    search = GridSearchCV(
        pipe, {name: [0.02]}, scoring=scorer, cv=2, error_score="raise"
    )
    assert search.fit(X, Y).best_estimator_[-1].threat.eps == 0.02
    assert pipe.set_params(**{name: 0.3}).get_params()[name] == 0.3
    assert threat.eps == 0.05
    with pytest.raises(ValueError, match="no field 'radius'"):
        pipe.set_params(robustmlpclassifier__threat__radius=1)


def test_a_threat_is_saved_without_pandas_and_means_the_same():
    threat = Threat("l2", 0.3, feature_scale=X.std(), mutable=X.columns[:2])
    model = classifier(threat=threat).fit(X, Y)
    assert b"pandas" not in pickle.dumps(model)
    saved = skops.io.dumps(model)
    loaded = skops.io.loads(saved, trusted=skops.io.get_untrusted_types(data=saved))
    assert loaded.threat == clone(threat) == threat != Threat("l2", 0.3)
    assert_array_equal(clone(loaded).fit(X, Y).coefs_[0], model.coefs_[0])


@pytest.mark.parametrize("is_short", [True, False])
def test_a_series_with_integer_labels_means_the_same_after_a_pickle(is_short):
    fields = {"eps": 0.1, "feature_scale": pd.Series([0.0, 1, 3], index=[2, 0, 1])}
    model = classifier(
        adversarial=True, **fields if is_short else {"threat": Threat(**fields)}
    )
    saved = pickle.loads(pickle.dumps(model))
    for each in (model, saved):
        with pytest.raises(ValueError, match="labels or positions"):
            each.fit(X.set_axis([0, 1, 2], axis=1), Y)
    matching = X.set_axis([2, 0, 1], axis=1)
    assert_array_equal(*(each.fit(matching, Y).coefs_[0] for each in (model, saved)))


def test_a_tiny_column_is_held_to_its_bounds_like_any_other():
    model = LogisticRegression().fit(X * 1e-8, Y)
    with pytest.raises(ValueError, match="outside its bounds"):
        RobustnessScorer(eps=1e-9, bounds=(0, 5e-9))(model, X * 1e-8, Y)
