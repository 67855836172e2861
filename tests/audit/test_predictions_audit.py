"""The membership audit of a classifier's answers."""

import numpy as np
import pytest
from sklearn.datasets import make_classification
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OutputCodeClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import skpca_robust as sr
from tests.transformers.test_schema_encoder import SCHEMA, applicants

X, Y = make_classification(
    1200, n_informative=6, n_classes=3, flip_y=0.3, random_state=0
)
Y = np.array(["a", "b", "c"])[Y]
AUDIT = sr.MembershipInferenceAttack(target="predictions")


def audit(model, X=X, y=Y, labels=True):
    half = len(y) // 2
    given = {"y_members": y[:half], "y_non_members": y[half:]} if labels else {}
    return AUDIT.evaluate(model, X[:half], X[half:], **given)


def trees():
    return ExtraTreesClassifier(50, random_state=0)


@pytest.mark.parametrize("labels", [True, False])
def test_fully_grown_trees_are_found_where_the_pca_shows_nothing(labels):
    rows, y = applicants(1200)
    y = np.where(np.random.default_rng(0).random(1200) < 0.3, 1 - y, y)
    model = sr.make_pipeline(sr.SchemaEncoder(SCHEMA), sr.PCAProjector(6), trees())
    model = model.set_params(pcaprojector__n_components=None).fit(rows[:600], y[:600])
    assert audit(model, rows, y, labels).auc > (0.9 if labels else 0.8)
    model = sr.make_pipeline(sr.PCAProjector(3), trees()).fit(X[:600], Y[:600])
    result = audit(model, labels=labels)
    assert result.auc > 0.9
    assert result.tpr_at(0.01) > 0.9
    assert result.epsilon_lower_bound > 3
    of_pca, by_default = (
        sr.MembershipInferenceAttack(calibrate=False, **target).evaluate(
            model, X[:600], X[600:]
        )
        for target in ({"target": "pca"}, {})
    )
    assert of_pca.auc < 0.55
    assert of_pca.leak_detected is None
    assert by_default.leak_detected
    assert by_default.auc > 0.9


def test_the_scores_rank_rows_by_loss_or_by_confidence():
    model = LogisticRegression().fit(X[:600], Y[:600])
    chances, is_member = model.predict_proba(X), np.arange(1200) < 600
    own = chances[Y[:, None] == model.classes_]
    assert audit(model).auc == pytest.approx(roc_auc_score(is_member, own), abs=1e-4)
    by_confidence = roc_auc_score(is_member, chances.max(axis=1))
    assert audit(model, labels=False).auc == pytest.approx(by_confidence, abs=1e-4)


def test_false_alarms_are_rare():
    """The model has seen neither group, and its probabilities are full of ties."""
    model, rng = trees().fit(X[:200], Y[:200]), np.random.default_rng(0)
    scores = audit(model, X[200:], Y[200:]).scores

    class Replay:
        classes_, predict = np.arange(2), None

        def decision_function(self, rows):
            return rows[:, 0]

    draws = (rng.choice(scores, (200, 1)) for _ in range(200))
    alarms = [audit(Replay(), rows, np.ones(200, int)).leak_detected for rows in draws]
    assert alarms.count(True) <= 10


def test_models_without_probabilities():
    assert audit(SVC(gamma=1).fit(X[:600], Y[:600])).auc > 0.9
    votes = OutputCodeClassifier(trees(), code_size=3, random_state=0).fit(
        X[:600], Y[:600]
    )
    assert audit(votes).auc > 0.65
    with pytest.raises(ValueError, match="Pass y_members"):
        audit(votes, labels=False)


def test_as_a_scorer_it_prefers_the_shallow_trees():
    scorer = sr.MembershipInferenceAttack(X, target="predictions")
    search = GridSearchCV(trees(), {"max_depth": [None, 2]}, scoring=scorer, cv=2).fit(
        X, Y
    )
    assert search.cv_results_["mean_test_score"] == pytest.approx([-1, -0.5], abs=0.05)


def test_mistakes_are_named():
    model = LogisticRegression().fit(X, Y)
    of_pca = sr.MembershipInferenceAttack(target="pca")
    with pytest.raises(ValueError, match="target='predictions'"):
        of_pca.evaluate(model, X, X)
    with pytest.raises(ValueError, match="no use for labels"):
        of_pca.evaluate(model, X, X, y_members=Y, y_non_members=Y)
    swapped = audit(trees().fit(X[600:], Y[600:]))
    assert swapped.leak_detected is None
    assert "not swapped" in repr(swapped)
    with pytest.raises(ValueError, match="or neither"):
        AUDIT.evaluate(model, X, X, y_members=Y)
    with pytest.raises(ValueError, match="Spell them as in fit"):
        audit(model, y=np.zeros(1200))
    with pytest.raises(ValueError, match="target='pca'"):
        audit(sr.PCAProjector(2).fit(X))
    with pytest.raises(ValueError, match="target must be"):
        sr.MembershipInferenceAttack(target="labels")


def test_a_model_that_is_always_sure_needs_labels():
    tree = DecisionTreeClassifier(random_state=0)
    with pytest.raises(ValueError, match="Pass y_members"):
        audit(tree.fit(X[:600], Y[:600]), labels=False)
    scorer = sr.MembershipInferenceAttack(X, y_data=Y, target="predictions")
    assert scorer(tree, X[600:], Y[600:]) == -audit(tree).auc < -0.7


def test_rounding_that_follows_the_group_is_no_leak():
    rows, y = (
        np.random.default_rng(0).choice([0.1, 0.7], (3000, 3)),
        np.tile(Y, 3)[:3000],
    )
    model = LogisticRegression().fit(rows[:500], y[:500])
    result = AUDIT.evaluate(model, rows[1000:2000], rows[2000:].astype(np.float32))
    assert len(set(result.scores)) == 8
    assert not result.leak_detected


def test_scores_of_three_pairs_are_not_taken_for_those_of_three_classes():
    model = SVC(C=100, gamma=0.1, decision_function_shape="ovo").fit(X[:600], Y[:600])
    is_right = model.predict(X) == Y
    assert audit(model).auc == pytest.approx(
        roc_auc_score(np.arange(1200) < 600, is_right)
    )


@pytest.mark.parametrize("n_others", [1, 3, 10])
def test_too_few_rows_never_clear_a_model_that_leaks(n_others):
    model = ExtraTreesClassifier(20, min_samples_leaf=2, random_state=0).fit(
        X[:600], Y[:600]
    )
    assert audit(model).leak_detected
    for start in range(600, 700, 10):
        others = slice(start, start + n_others)
        labels = {"y_members": Y[:600], "y_non_members": Y[others]}
        assert (
            AUDIT.evaluate(model, X[:600], X[others], **labels).leak_detected
            is not False
        )


def test_a_private_table_pipeline_gets_a_verdict():
    schema = sr.SchemaEncoder(dict.fromkeys(range(4), (-5, 5)))
    last = sr.DPMLPClassifier((), classes=[*"abc"], n_steps=20)
    model = sr.make_pipeline(schema, sr.DPPCA(2), last).fit(X[:600], Y[:600])
    result = sr.MembershipInferenceAttack(target="pca").evaluate(
        model, X[:600], X[600:]
    )
    assert result.doubt is None
    assert abs(result.auc - 0.5) < 0.08
