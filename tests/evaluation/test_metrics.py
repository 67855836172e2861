"""Metrics and weights against scikit-learn's, and the coverage of their intervals."""

import numpy as np
import pytest
import sklearn
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_validate

from skpca_robust import RobustnessScorer, Threat, robustness_curve
from skpca_robust.evaluation._metrics import Metric

RNG = np.random.default_rng(0)
X = RNG.random((200, 3))
Y = np.array(["a", "b", "c"])[np.digitize(X[:, 0] + X[:, 1], [1.1, 1.5])]
WEIGHTS = RNG.integers(0, 5, 200)
MODEL = LogisticRegression(C=100).fit(X, Y)


@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_each_metric_is_scikit_learns_on_the_adversarial_rows(weights):
    def found(metric, **params):
        scorer = RobustnessScorer(eps=0.05, metric=metric, **params)
        result = scorer.evaluate(MODEL, X, Y, weights)
        curve = robustness_curve(
            MODEL, X, Y, eps=[0.05], metric=metric, sample_weight=weights, **params
        )
        assert result.score == scorer(MODEL, X, Y, sample_weight=weights) == curve[0]
        clean = RobustnessScorer(eps=0, metric=metric, **params)(MODEL, X, Y, weights)
        assert result.clean_score == clean > result.score
        assert result.interval[0] < result.score < result.interval[1]
        return result

    result = found("accuracy")
    pair, options = (Y, MODEL.predict(result.X_adv)), {"sample_weight": weights}
    recalls = metrics.recall_score(*pair, average=None, **options)
    assert result.score == pytest.approx(metrics.accuracy_score(*pair, **options))
    assert result.per_class == pytest.approx(dict(zip("abc", recalls, strict=True)))
    assert found("recall", pos_label="b").score == pytest.approx(recalls[1])
    assert found("balanced_accuracy").score == pytest.approx(
        metrics.balanced_accuracy_score(*pair, **options)
    )


def test_recall_finds_its_class_or_asks_for_it():
    one = RobustnessScorer(threat=Threat(classes=["c"]), metric="recall")
    assert one(MODEL, X, Y) == RobustnessScorer(metric="recall", pos_label="c")(
        MODEL, X, Y
    )
    binary = LogisticRegression(C=100).fit(X, Y == "a")
    assert RobustnessScorer(eps=0, metric="recall")(
        binary, X, Y == "a"
    ) == metrics.recall_score(Y == "a", binary.predict(X))
    with pytest.raises(ValueError, match="needs pos_label"):
        RobustnessScorer(metric="recall")(MODEL, X, Y)
    with pytest.raises(ValueError, match="No scored row has pos_label='z'"):
        RobustnessScorer(metric="recall", pos_label="z")(MODEL, X, Y)


@pytest.mark.parametrize("name", ["accuracy", "balanced_accuracy", "recall"])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_intervals_cover(name, is_weighted):
    rng, rates = np.random.default_rng(0), np.array([0.95, 0.3])
    truth = {"accuracy": rates @ [0.9, 0.1], "balanced_accuracy": rates.mean()}
    ends = []
    for _ in range(300):
        y = (rng.random(150) < 0.1).astype(int)
        weights = rng.exponential(size=150) if is_weighted else np.ones(150)
        ends.append(Metric.of(name, y, weights).interval(rng.random(150) < rates[y]))
    low, high = np.transpose(ends)
    truth = truth.get(name, rates[1])
    assert 0.94 <= np.mean((low <= truth) & (truth <= high)) < 1


@pytest.mark.parametrize("scoring", ["alone", "among others"])
def test_a_search_hands_over_its_weights(scoring):
    def scores(scorer):
        several = {"score": scorer, "other": "accuracy"}
        search = GridSearchCV(
            LogisticRegression(),
            {"C": [1]},
            scoring=scorer if scoring == "alone" else several,
            refit=False,
            cv=2,
        )
        return search.fit(X, Y, sample_weight=WEIGHTS).cv_results_["mean_test_score"]

    assert scores(RobustnessScorer(eps=0)) == pytest.approx(scores("accuracy"))


@sklearn.config_context(enable_metadata_routing=True)
def test_routed_weights_reach_a_scorer_that_asks():
    def scores(scorer):
        model = LogisticRegression().set_fit_request(sample_weight=False)
        params = {"sample_weight": WEIGHTS}
        return cross_validate(model, X, Y, scoring=scorer, params=params, cv=2)[
            "test_score"
        ]

    ours, theirs = (
        scores(scorer.set_score_request(sample_weight=True))
        for scorer in (RobustnessScorer(eps=0), metrics.get_scorer("accuracy"))
    )
    assert ours == pytest.approx(theirs)
    with pytest.raises(sklearn.exceptions.UnsetMetadataPassedError):
        scores(RobustnessScorer())


@pytest.mark.parametrize("weights", [WEIGHTS[1:], -WEIGHTS, 0 * WEIGHTS])
def test_bad_weights(weights):
    with pytest.raises(ValueError, match="sample_weight"):
        RobustnessScorer()(MODEL, X, Y, weights)


def test_a_model_that_gives_one_answer_gets_a_warning():
    y = np.arange(200) % 50 == 0
    model = LogisticRegression(C=1e-4).fit(X, y)
    with pytest.warns(UserWarning, match="one class, False.*balanced_accuracy"):
        assert RobustnessScorer()(model, X, y) == 0.98
