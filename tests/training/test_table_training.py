"""Adversarial training on raw tables, and inside wrappers."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble, preprocessing
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from torch import nn

import skpca_robust as sr
from tests.tables import applicants

X = np.random.default_rng(0).random((60, 3))
Y = X[:, 0] > 0.6


def classifier(**params):
    settings = {
        "threat": sr.Threat(),
        "attack": "fast",
        "max_epochs": 2,
        "random_state": 0,
    }
    settings |= params
    return sr.RobustMLPClassifier(
        (8,), adversarial=bool(settings["threat"]), **settings
    )


class Watcher(nn.Linear):
    """A network that never learns, and keeps what it is trained on."""

    def __init__(self, weights):
        super().__init__(len(weights), 2)
        self.weight.data = self.weight.new_tensor([[0] * len(weights), weights])
        self.seen = []

    def forward(self, X):
        if self.training:
            self.seen.append(X.numpy(force=True).copy())
        return super().forward(X)


@pytest.mark.parametrize("attack", ["pgd", "fast"])
@pytest.mark.parametrize("max_swaps", [1, 2])
def test_each_training_row_is_the_worst_that_the_threat_allows(attack, max_swaps):
    table = pd.DataFrame(
        {
            "id": range(5),
            "pay": [10, 10, np.nan, 2, 10],
            "debt": [5, 5, 5, 1, 5],
            "job": ["a", "b", "a", np.nan, "c"],
            "home": ["x", "x", "y", "x", "x"],
        }
    )
    y = ["bad", "bad", "bad", "bad", "good"]
    prepare = make_column_transformer(
        ("passthrough", ["id", "debt"]),
        (
            sr.make_pipeline(
                SimpleImputer(strategy="constant"),
                preprocessing.FunctionTransformer(np.log1p),
            ),
            ["pay"],
        ),
        (preprocessing.OrdinalEncoder(encoded_missing_value=-1), ["job", "home"]),
    )
    threat = sr.Threat(
        eps=2.5,
        mutable=["pay", "debt", "job", "home"],
        bounds=(0, None),
        direction={"pay": "up"},
        integer=["debt"],
        categorical=["job", "home"],
        max_swaps=max_swaps,
        classes=["bad"],
    )
    mlp = classifier(
        threat=threat, attack=attack, module=Watcher([0, -1, 1, 1, 1.5]), max_epochs=1
    )
    sr.make_pipeline(prepare, mlp).fit(table, y)
    (seen,) = mlp.module_.seen
    seen = seen[seen[:, 0].argsort()]
    assert_array_equal(seen[:, 1], [3, 3, 3, 0, 5])
    assert_allclose(np.expm1(seen[:, 2]), [12.5, 12.5, 0, 4.5, 10], rtol=1e-5)
    one, two = [[2, 0], [1, 1]], [[2, 1], [2, 1]]
    assert seen[:, 3:].tolist() == [*[one, two][max_swaps - 1], [2, 1], [-1, 1], [2, 0]]


def test_training_against_a_table_threat_buys_robustness():
    table, y = applicants(300)
    prepare = make_column_transformer(
        (
            sr.make_pipeline(SimpleImputer(), preprocessing.PowerTransformer()),
            ["income"],
        ),
        (preprocessing.StandardScaler(), ["loans", "stamp"]),
        (
            sr.make_pipeline(
                preprocessing.TargetEncoder(), preprocessing.StandardScaler()
            ),
            ["job", "home"],
        ),
    )
    threat = sr.Threat(
        "l2",
        1,
        mutable=["income", "job"],
        bounds=(0, None),
        feature_scale=30,
        categorical=["job"],
    )
    normal, hardened = (
        sr.RobustnessScorer(threat=threat, attack=sr.MarginAttack(3, 0))(
            sr.make_pipeline(
                prepare, classifier(threat=each, learning_rate=0.05, max_epochs=15)
            ).fit(table, y),
            table,
            y,
        )
        for each in (None, threat)
    )
    assert hardened > normal + 0.15


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (ensemble.BaggingClassifier(classifier(), max_features=2), "other columns"),
        (ensemble.BaggingClassifier(classifier(), max_features=1), "other columns"),
        (
            ensemble.StackingClassifier([("a", LogisticRegression())], classifier()),
            "final_estimator",
        ),
    ],
)
def test_whatever_changes_the_rows_on_their_way_is_refused(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, Y)


def test_samplers_are_scored_through_and_go_before_adversarial_training():
    pipeline = pytest.importorskip("imblearn.pipeline")
    from imblearn.over_sampling import SMOTE

    scaler, sampler = preprocessing.StandardScaler(), SMOTE(random_state=0)
    model = pipeline.make_pipeline(scaler, sampler, LogisticRegression()).fit(X, Y)
    scorer = sr.RobustnessScorer(certify=True)
    without = sr.make_pipeline(model[0], model[-1])
    assert 0 < scorer(model, X, Y) == scorer(without, X, Y) < model.score(X, Y)

    with pytest.raises(ValueError, match=r"SMOTE.*Put it first"):
        pipeline.make_pipeline(scaler, sampler, classifier()).fit(X, Y)
    nested = pipeline.make_pipeline(sampler, sr.make_pipeline(scaler, classifier()))
    by_hand = sr.make_pipeline(preprocessing.StandardScaler(), classifier())
    by_hand.fit(*sampler.fit_resample(X, Y))
    assert_array_equal(nested.fit(X, Y).predict_proba(X), by_hand.predict_proba(X))
