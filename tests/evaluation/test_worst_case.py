"""Rankings and errors in the scorer, the curve and the comparison, against closed forms."""

import json
import pickle
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.neural_network import MLPClassifier
from sklearn.tree import DecisionTreeClassifier

import skpca_robust as sr
from benchmarks.metric_coverage import METRICS

RNG = np.random.default_rng(0)
UNITS = {"Income": 1e4, "Ratio": 0.01}
Z = RNG.normal(size=(150, 2))
X = pd.DataFrame(Z * [*UNITS.values()], columns=[*UNITS])
TARGET = Z @ [3, -1] + RNG.normal(size=150)
Y = np.where(TARGET > 1, "bad", "good")
WEIGHTS = RNG.integers(0, 4, 150)
THREAT = sr.Threat("linf", 0.3, bounds=None, feature_scale=UNITS)
REFERENCES = {
    "roc_auc": METRICS["ROC AUC"][1],
    "average_precision": METRICS["average precision"][1],
    "recall": METRICS["recall at 5%"][1],
    "neg_mean_absolute_error": METRICS["MAE"][1],
    "neg_root_mean_squared_error": METRICS["RMSE"][1],
}
RANKINGS, ERRORS = [*REFERENCES][:3], [*REFERENCES][3:]


def linear(kind, y, **params):
    """Return a linear model of X, which was fitted in even units."""
    model = kind(**params).fit(pd.DataFrame(Z, columns=X.columns), y)
    model.coef_ = model.coef_ / [*UNITS.values()]
    return model


CLASSIFIER, REGRESSOR = linear(LogisticRegression, Y), linear(Ridge, TARGET)


def settings(metric, **params):
    own = {"max_fpr": 0.05} if metric == "recall" else {}
    own |= {"pos_label": "bad"} if metric in RANKINGS else {}
    return {"threat": THREAT, "metric": metric} | own | params


def job(metric):
    return (CLASSIFIER, X, Y) if metric in RANKINGS else (REGRESSOR, X, TARGET)


def on_rows(metric, model, rows, weights=None, positive="bad"):
    """Return scikit-learn's metric of the model's own numbers."""
    if metric in ERRORS:
        return REFERENCES[metric](TARGET, model.predict(rows), sample_weight=weights)
    scores = model.predict_proba(rows)[:, int(positive == "good")]
    return REFERENCES[metric](positive == Y, scores, sample_weight=weights)


def worst_rows(model, eps=0.3, attacks=True):
    is_classifier = hasattr(model, "classes_")
    rises = Y == "bad" if is_classifier else model.predict(X) > TARGET
    ways = np.where(rises, 1, -1) * attacks
    return X + eps * np.outer(ways, np.sign(model.coef_)) * [*UNITS.values()]


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize("metric", REFERENCES)
def test_a_linear_model_has_its_closed_form(metric, weights):
    model, _, y = job(metric)
    scorer = sr.RobustnessScorer(**settings(metric, certify=True))
    result = scorer.evaluate(model, X, y, weights)
    truth = on_rows(metric, model, worst_rows(model), weights)
    assert result.attacked_score == pytest.approx(truth)
    assert on_rows(metric, model, result.X_adv, weights) == pytest.approx(truth)
    assert result.clean_score == pytest.approx(on_rows(metric, model, X, weights))
    assert result.score == result.certified_score == scorer(model, X, y, weights)
    assert (
        result.interval[0] < result.score <= result.attacked_score < result.interval[1]
    )
    is_loose = metric == "average_precision" and weights is not None
    assert result.score == pytest.approx(truth, abs=0.02 if is_loose else 1e-6)
    attacked = replace(scorer, certify=False).evaluate(model, X, y, weights)
    assert result.exact is attacked.exact is not is_loose
    assert result.accuracy is result.robust_accuracy is result.robust is None
    assert json.loads(json.dumps(result.to_dict()))["score"] == result.score
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result)


@pytest.mark.parametrize("positive", ["bad", "good"])
@pytest.mark.parametrize("attacker", ["bad", "good"])
@pytest.mark.parametrize("metric", RANKINGS)
def test_only_the_attacking_class_moves_whichever_is_positive(
    metric, attacker, positive
):
    threat = replace(THREAT, classes=[attacker])
    named = None if positive == attacker else positive
    scorer = sr.RobustnessScorer(**settings(metric, threat=threat, pos_label=named))
    rows = worst_rows(CLASSIFIER, attacks=attacker == Y)
    result = scorer.evaluate(CLASSIFIER, X, Y)
    assert result.score == pytest.approx(
        on_rows(metric, CLASSIFIER, rows, None, positive)
    )
    assert_allclose(result.X_adv, rows, rtol=1e-5)
    if metric == "recall":
        served = FixedThresholdClassifier(
            CLASSIFIER, threshold=result.threshold, pos_label=positive
        )
        is_flagged = served.predict(rows) == positive
        assert is_flagged[positive == Y].mean() == result.score
        assert is_flagged[positive != Y].mean() == result.fpr <= 0.05


def test_a_decision_function_is_ranked_too():
    model = linear(RidgeClassifier, Y)
    scores = -model.decision_function(worst_rows(model))
    scorer = sr.RobustnessScorer(**settings("average_precision"))
    assert scorer(model, X, Y) == pytest.approx(
        metrics.average_precision_score(Y == "bad", scores)
    )


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "model",
    [
        DecisionTreeClassifier(max_depth=2),
        GradientBoostingClassifier(n_estimators=5, max_depth=2, random_state=0),
        MLPClassifier(4, solver="lbfgs", alpha=1, max_iter=30, random_state=0),
    ],
    ids=["tree", "boosting", "network"],
)
def test_no_rows_within_the_threat_score_below_the_proof(model):
    if not isinstance(model, MLPClassifier):
        pytest.importorskip("veritas")
    model.fit(Z, Y)
    moves = np.random.default_rng(0).choice([-0.3, -0.1, 0, 0.1, 0.3], (100, 150, 2))
    scores = model.predict_proba((Z + moves).reshape(-1, 2))[:, 0].reshape(100, 150)
    ends = np.where(Y == "bad", scores.min(axis=0), scores.max(axis=0))
    for metric in RANKINGS:
        own = settings(metric, threat=sr.Threat("linf", 0.3, bounds=None), certify=True)
        result = sr.RobustnessScorer(**own).evaluate(model, Z, Y)
        sampled = [
            REFERENCES[metric](Y == "bad", each, sample_weight=None)
            for each in (ends, *scores[:10])
        ]
        assert result.score <= min(sampled) + 1e-12
        assert result.attacked_score == pytest.approx(
            on_rows(metric, model, result.X_adv)
        )
        assert result.exact or metric == "average_precision" or hasattr(model, "coefs_")


def test_positives_that_fall_into_a_tie_do_not_beat_the_clean_rows():
    rows, y = np.array([[0.1], [0.2], [0.3], [0.9]]), np.array([1, 1, 1, 0])
    model = LogisticRegression().fit([[0], [1]], [0, 1])
    threat = sr.Threat(eps=0.5, bounds=(0, 1))
    scorer = sr.RobustnessScorer(
        threat=threat, metric="average_precision", certify=True
    )
    result = scorer.evaluate(model, rows, y)
    assert result.attacked_score == pytest.approx((1 / 2 + 2 / 3 + 3 / 4) / 3)
    assert_allclose(result.X_adv, rows)


@pytest.mark.parametrize("metric", REFERENCES)
def test_the_curve_has_the_closed_form_and_is_drawn_in_the_metrics_own_terms(metric):
    model, _, y = job(metric)
    eps = [0.3, 0, 0.1]
    display = sr.RobustnessCurveDisplay.from_estimator(
        model, X, y, eps=eps, certify=True, **settings(metric)
    )
    truth = [on_rows(metric, model, worst_rows(model, radius)) for radius in eps]
    assert_allclose(
        [display.certified, display.robust_accuracy], [truth] * 2, rtol=1e-6
    )
    drawn, (low, high) = display.line_.get_ydata(), display.ax_.get_ylim()
    assert_allclose(drawn, np.abs(truth)[[1, 2, 0]], rtol=1e-6)
    assert low <= 0 < drawn.max() < high
    assert ("5%" in display.ax_.get_ylabel()) == (metric == "recall")
    plt.close(display.figure_)


@pytest.mark.parametrize("metric", REFERENCES)
def test_a_comparison_gives_the_lead_and_a_paired_interval(metric):
    new, _, y = job(metric)
    old = pickle.loads(pickle.dumps(new))
    old.coef_ = old.coef_ * [1, -2]
    found = sr.compare_robustness(
        {"old": old, "new": new}, X, y, sample_weight=WEIGHTS, **settings(metric)
    )
    before, after = (on_rows(metric, m, worst_rows(m), WEIGHTS) for m in (old, new))
    low, high = found.lead_interval["new"]
    assert low < found.lead["new"] == pytest.approx(after - before)
    assert 0 < found.lead["new"] < high
    assert ("false positives" in repr(found)) == (metric == "recall")
    assert json.loads(json.dumps(found.to_dict()))["lead"] == found.lead
    display = sr.ComparisonDisplay.from_result(found)
    factor = 100 if metric == "recall" else 1
    assert_allclose(
        display.intervals_["new"].get_xdata(), [factor * low, factor * high]
    )
    plt.close(display.figure_)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_comparison_of_recall_gives_each_false_positive_rate(n_classes):
    y = np.where((Z[:, 1] > 0.5) & (Y == "good") & (n_classes == 3), "odd", Y)
    models = {
        name: linear(LogisticRegression, y, class_weight={"bad": weight})
        for name, weight in {"old": 1, "eager": 9}.items()
    }
    found = sr.compare_robustness(models, X, y, **settings("recall", max_fpr=None))
    for line, (name, model) in enumerate(models.items(), 2):
        rate = (model.predict(X[y != "bad"]) == "bad").mean()
        assert found.results[name].fpr == pytest.approx(rate)
        assert repr(found).splitlines()[line].split()[:2] == [name, f"{rate:.1%}"]
    assert "more of them buy recall" in found._repr_html_()


@pytest.mark.parametrize(
    ("metric", "proved", "text"),
    [
        (
            "roc_auc",
            0.6,
            "AUC at least 0.600, at most 0.700, 95% interval 0.500",
        ),
        ("roc_auc", None, "robust ROC AUC at most 0.700"),
        (
            ERRORS[0],
            None,
            "under attack at least 30,000, 95% interval 20,000 to 50,000",
        ),
        (ERRORS[0], 0.6, "under attack at least 30,000, at most 40,000,"),
    ],
)
def test_each_figure_says_which_side_it_errs_on(metric, proved, text):
    def scaled(score):
        return 1e5 * (score - 1) if score and metric in ERRORS else score

    result = sr.RobustnessResult(
        *(None, None, (scaled(0.5), scaled(0.8)), None, None, np.arange(9)),
        score=scaled(proved or 0.7),
        metric=metric,
        attacked_score=scaled(0.7),
        clean_score=scaled(0.9),
        certified_score=scaled(proved),
    )
    assert text in repr(result)
    assert ("stronger attack" in result._repr_html_()) == (proved is None)


@pytest.mark.parametrize("metric", [RANKINGS[0], RANKINGS[1], *ERRORS])
def test_with_no_threat_a_search_gets_scikit_learns_scores(metric):
    model, y = (
        (LogisticRegression(), Y == "bad") if metric in RANKINGS else (Ridge(), TARGET)
    )
    ours = sr.RobustnessScorer(eps=0, bounds=None, metric=metric)
    scoring = {"ours": ours, "theirs": metric}
    search = GridSearchCV(model, {"tol": [1e-4]}, scoring=scoring, refit=False, cv=2)
    found = search.fit(Z, y, sample_weight=WEIGHTS).cv_results_
    assert found["mean_test_ours"] == pytest.approx(found["mean_test_theirs"])


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"max_fpr": 0.05}, "means nothing to 'accuracy'"),
        ({"metric": "roc_auc", "max_fpr": 0.05}, "means nothing to 'roc_auc'"),
        *(
            ({"metric": "recall", "max_fpr": rate}, "above 0 and below 1")
            for rate in (0, 1, 5, True, "5%", np.nan)
        ),
        ({"metric": ERRORS[0], "pos_label": 1}, "pos_label means nothing"),
        ({"metric": ERRORS[0], "threat": sr.Threat(classes=[1])}, "has no classes"),
        ({"metric": "roc_auc", "attack": "foolbox"}, "seeks another label"),
        ({"metric": "mean_absolute_error"}, "neg_mean_absolute_error"),
    ],
)
def test_bad_settings_are_refused_when_the_scorer_is_built(params, message):
    with pytest.raises(ValueError, match=message):
        sr.RobustnessScorer(**params)


@pytest.mark.parametrize(
    ("metric", "model", "y", "message"),
    [
        ("roc_auc", REGRESSOR, Y, "is a regressor"),
        ("accuracy", REGRESSOR, TARGET, "neg_mean_absolute_error"),
        ("accuracy", REGRESSOR, TARGET.round(), "neg_mean_absolute_error"),
        (ERRORS[0], CLASSIFIER, TARGET, "needs a regressor"),
        (ERRORS[0], REGRESSOR, Y, "text or missing"),
        (ERRORS[0], REGRESSOR, pd.array([None, *TARGET[1:]]), "NaN|missing"),
        ("roc_auc", CLASSIFIER, np.full(150, "bad"), "one class against one other"),
        ("roc_auc", CLASSIFIER, Y == "bad", "never saw"),
        ("average_precision", CLASSIFIER, Y, "needs pos_label"),
    ],
)
def test_a_model_or_labels_that_do_not_fit_the_metric(metric, model, y, message):
    with pytest.raises(ValueError, match=message):
        sr.RobustnessScorer(threat=THREAT, metric=metric)(model, X, y)


@pytest.mark.parametrize("metric", REFERENCES)
def test_what_adds_up_rows_refuses_them(metric):
    pytest.importorskip("dp_accounting")
    scorer = sr.RobustnessScorer(**settings(metric))
    search = sr.DPGridSearch(
        sr.DPMLPClassifier(),
        {"max_epochs": [1, 2]},
        epsilon=1,
        delta=1e-5,
        scoring=scorer,
    )
    with pytest.raises(ValueError, match="must count rows"):
        search.fit(X, Y)
    with pytest.raises(TypeError, match="works row by row"):
        sr.robust_radius(*job(metric), **settings(metric))
