"""The attack that only calls `predict`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.ensemble import AdaBoostClassifier, BaggingClassifier, StackingClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVC

import skpca_robust as sr
from tests.oracles import assert_within
from tests.trees.brute_force import TREES, table, withstands

X, Y = table(0)
X = X.assign(job=X.job.astype(str))


def prepared(head):
    prepare = make_column_transformer(
        (OneHotEncoder(), ["job"]), remainder=StandardScaler()
    )
    return make_pipeline(prepare, head)


def with_ratio(rows):
    return rows.assign(ratio=rows.b / (rows.c + 2))[["ratio", "job", "a"]]


MODELS = {
    "svm": prepared(SVC()),
    "neighbours": prepared(KNeighborsClassifier()),
    "ratio": make_pipeline(
        FunctionTransformer(with_ratio), prepared(LogisticRegression())
    ),
    "stack": StackingClassifier(
        [("a", prepared(SVC())), ("b", prepared(SVC(C=9)))], cv=2
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_small_threat_is_enumerated(name):
    model, rows, y = MODELS[name].fit(X, Y), X[:40], Y[:40]
    threat = sr.Threat(
        eps=1,
        bounds=None,
        mutable=["b", "c", "job"],
        integer=["b", "c"],
        categorical=["job"],
    )
    with pytest.raises(ValueError, match="attack='search'"):
        sr.RobustnessScorer(threat=threat)(model, rows, y)
    truth = withstands(model, rows, y, {"b": [-1, 0, 1], "c": [-1, 0, 1]}, set(X.job))
    for certify in (False, True):
        scorer = sr.RobustnessScorer(threat=threat, attack="search", certify=certify)
        result = scorer.evaluate(model, rows, y)
        assert result.exact
        assert_array_equal(result.robust, truth)
        assert 0 < result.score == truth.mean() < result.accuracy


@pytest.mark.parametrize("norm", ["l1", "l2", "linf"])
@pytest.mark.parametrize("head", [LogisticRegression, TREES["histograms"]])
def test_it_nearly_meets_an_exact_method(head, norm):
    rng = np.random.default_rng(1)
    rows = rng.random((500, 4))
    y = rows @ [1, 2, -1, 1] + rng.normal(0, 0.2, 500) > 1.5
    model, rows, y = head().fit(rows, y), rows[:60], y[:60]
    exact, found = (
        sr.RobustnessScorer(norm, 0.15, attack=attack).evaluate(model, rows, y)
        for attack in ("auto", "search")
    )
    assert exact.exact
    assert not found.exact
    assert (exact.robust <= found.robust).all()
    assert (found.robust > exact.robust).sum() <= 1 < (~exact.robust).sum()
    assert_within(found.X_adv, rows, norm, 0.15)


class Rules:
    def predict(self, rows):
        return np.where(np.asarray(rows).sum(axis=1) > 1, "yes", "no")


def test_an_object_with_predict_alone():
    rows, threat = [[0.1, 0.1], [0.3, 0.4], [0.9, 0.9]], sr.Threat(eps=0.5)
    result = sr.robust_radius(
        Rules(), rows, ["no", "no", "yes"], threat=threat, attack="search"
    )
    assert result.radius == pytest.approx([0.4, 0.15, 0.4], rel=0.01)


def test_it_says_when_it_cannot_be_trusted_or_prove():
    rows = np.random.default_rng(0).random((9, 6)) / 3
    with pytest.raises(ValueError, match=r"too few values.*6 moving columns"):
        sr.RobustnessScorer(attack="search")(Rules(), rows, Rules().predict(rows))
    model = SVC().fit(rows, np.arange(9) % 2)
    with pytest.raises(ValueError, match="cannot be certified"):
        sr.RobustnessScorer(attack="search", certify=True)(
            model, rows, np.arange(9) % 2
        )
    with pytest.raises(ValueError, match="not a classifier"):
        sr.RobustnessScorer(attack="search")(
            Ridge().fit(rows, range(9)), rows, range(9)
        )


class Spike:
    """Its second class is a narrow cone, whose tip alone is within 1 of the origin."""

    def predict(self, rows):
        rows = np.asarray(rows)
        along = rows @ np.array([3, -1, 2, 1, -1]) / 4
        across = np.sqrt(abs((rows**2).sum(axis=1) - along**2))
        return (across < along - 0.93).astype(int)


@pytest.mark.parametrize("eps", [0.92, 1.0])
def test_it_follows_a_class_inward_to_a_tip_that_sampling_misses(eps):
    scorer = sr.RobustnessScorer("l2", eps, bounds=None, attack="search")
    assert scorer(Spike(), np.zeros((1, 5)), [0]) == (eps < 0.93)


@pytest.mark.parametrize("ensemble", [AdaBoostClassifier, BaggingClassifier])
def test_an_ensemble_that_keeps_an_unfitted_template(ensemble):
    rows, y = X[[*"abc"]][:60], Y[:60]
    model = ensemble(n_estimators=3, random_state=0).fit(rows, y)
    threat = sr.Threat(eps=1, bounds=None, mutable=["b"], integer=["b"])
    result = sr.RobustnessScorer(threat=threat, attack="search").evaluate(
        model, rows, y
    )
    assert_array_equal(result.robust, withstands(model, rows, y, {"b": [-1, 0, 1]}))


def test_a_model_that_needs_its_rows_numbered_in_order():
    def joined(rows):
        return pd.concat([rows[["a"]], pd.DataFrame({"b": rows.b.to_numpy()})], axis=1)

    model = make_pipeline(FunctionTransformer(joined), SVC()).fit(X, Y)
    threat = sr.Threat(eps=1, bounds=None, mutable=["b"], integer=["b"])
    result = sr.RobustnessScorer(threat=threat, attack="search").evaluate(model, X, Y)
    kept = [model.predict(X.assign(b=X.b + step)) == Y for step in (-1, 0, 1)]
    assert_array_equal(result.robust, np.all(kept, axis=0))
