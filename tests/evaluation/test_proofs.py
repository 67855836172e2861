"""Certificates as users meet them: in the scorer, the curve and the radius."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_moons
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler, minmax_scale
from torch import nn

from skpca_robust import (
    MarginAttack,
    RobustMLPClassifier,
    RobustnessScorer,
    Threat,
    make_pipeline,
    robust_radius,
    robustness_curve,
)
from tests.oracles import ORDERS

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, Y = make_moons(60, noise=0.2, random_state=0)
X = minmax_scale(X)


@pytest.fixture(scope="module")
def moons():
    mlp = MLPClassifier((8, 6), solver="lbfgs", max_iter=100, random_state=0)
    return make_pipeline(StandardScaler(), mlp).fit(X, Y), X, Y


def test_both_sides_are_reported(deep_model, digits):
    model, rows = deep_model, (digits[1][:20], digits[3][:20])
    scorer = RobustnessScorer("l1", 1.0, certify=1)
    result = scorer.evaluate(model, *rows)
    assert scorer(model, *rows) == result.score == result.certified.mean()
    assert 0 < result.certified_accuracy < result.robust_accuracy
    assert (
        f"at least {result.certified_accuracy:.1%}, at most {result.robust_accuracy:.1%}"
    ) in repr(result)
    assert RobustnessScorer("l1", 1.0).evaluate(model, *rows).certified is None


def test_a_counterexample_from_the_proof_fools_a_row_that_the_attack_missed(moons):
    def idle(module, X, y, *, norm, eps):
        return X

    result = RobustnessScorer(attack=idle, certify=True).evaluate(*moons)
    assert_array_equal(result.robust, RobustnessScorer().evaluate(*moons).robust)
    assert_array_equal(moons[0].predict(result.X_adv) == Y, result.robust)
    assert "(exact)" in repr(result)


def test_a_union_is_proved_where_each_norm_is(moons):
    budgets = ("l1", "l2", "linf"), (0.12, 0.1, 0.075)
    each = [
        RobustnessScorer(*budget, certify=True).evaluate(*moons).certified
        for budget in zip(*budgets, strict=True)
    ]
    union = RobustnessScorer(*budgets, certify=True).evaluate(*moons)
    assert_array_equal(union.certified, np.all(each, axis=0))
    assert 0 < union.certified_accuracy < max(map(np.mean, each))


def test_a_row_that_float32_rounding_could_tip_is_not_proved():
    """At 2**24, float32 has whole numbers only, and the scaler's output jumps."""
    rows = np.float32([[2**24 - 40], [2**24 - 20], [2**24 - 21], [2**24]])
    y = [0, 1, 0, 1]
    model = make_pipeline(StandardScaler(), LogisticRegression(C=1e4)).fit(rows, y)
    scorer = RobustnessScorer(eps=0.25, bounds=None, certify=True)
    assert scorer.evaluate(model, rows.astype(float), y).certified[[0, 3]].all()
    assert not scorer.evaluate(model, rows, y).certified[[1, 2]].any()


@pytest.mark.parametrize(
    "head",
    [
        MLPClassifier((3,), "tanh", max_iter=1),
        RobustMLPClassifier(
            module=nn.Sequential(nn.Linear(2, 2), nn.ELU()), max_epochs=1
        ),
    ],
)
def test_other_models_are_refused_by_name(head):
    model = make_pipeline(head).fit(X, Y)
    with pytest.raises(ValueError, match=f"'{model.steps[0][0]}'.*cannot be certified"):
        RobustnessScorer(certify=True)(model, X, Y)


def test_the_curve_is_a_band_that_never_rises(moons):
    radii = [0.2, 0, 0.05, 0.1]
    proved, attacked = robustness_curve(*moons, eps=radii, norm="l2", certify=3)
    separate = [
        RobustnessScorer("l2", eps, certify=3).evaluate(*moons) for eps in radii
    ]
    assert (proved >= [result.certified_accuracy for result in separate]).all()
    assert (attacked <= [result.robust_accuracy for result in separate]).all()
    assert (proved <= attacked).all()
    assert (
        np.diff([proved[np.argsort(radii)], attacked[np.argsort(radii)]]) <= 0
    ).all()


@pytest.mark.parametrize(("norm", "dual"), [("l1", np.inf), ("l2", 2), ("linf", 1)])
def test_a_linear_radius_is_the_distance_to_the_plane(norm, dual):
    scale = np.array([1e-4, 1e6])
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(X * scale, Y)
    weights = model[-1].coef_[0] / model[0].scale_ * scale
    margin = model.decision_function(X * scale) * (2 * Y - 1)
    distance = np.maximum(margin, 0) / np.linalg.norm(weights, dual)
    threat = Threat(norm, 0.25, bounds=None, feature_scale=scale)
    found = robust_radius(model, X * scale, Y, threat=threat, certify=True)
    assert_allclose(
        found.radius, np.where(distance < 0.25, distance, np.inf), rtol=3e-6
    )
    assert_allclose(found.certified_radius, np.minimum(distance, 0.25), rtol=3e-6)
    assert (found.certified_radius <= distance).all()


def test_a_networks_radii_enclose_the_distance_on_a_grid(moons):
    model, rows, y = moons[0], X[:12], Y[:12]
    found = robust_radius(model, rows, y, threat=Threat("l2", 0.5), certify=True)
    grid = np.stack(np.meshgrid(*[np.linspace(0, 1, 301)] * 2), axis=-1).reshape(-1, 2)
    is_wrong = model.predict(grid) != y[:, None]
    distance = np.linalg.norm(grid - rows[:, None], axis=2).min(
        1, where=is_wrong, initial=9
    )
    assert (found.certified_radius <= np.minimum(distance, found.radius)).all()
    assert (found.radius <= 1.005 * distance).all()
    assert (found.certified_radius >= 0.9 * found.radius).all()
    assert_allclose(
        np.linalg.norm(found.X_adv - rows, ORDERS["l2"], axis=1), found.radius
    )
    assert (model.predict(found.X_adv) != y).all()


def test_a_radius_needs_one_norm_and_our_attack(moons):
    with pytest.raises(ValueError, match="one norm"):
        robust_radius(*moons, threat=Threat(("l1", "l2"), (1, 1)))
    with pytest.raises(ValueError, match="robustness_curve"):
        robust_radius(*moons, threat=Threat(), attack="foolbox")
    found = robust_radius(
        *moons, threat=Threat(eps=1, classes=[1]), attack=MarginAttack(2, 0)
    )
    assert np.isinf(found.radius[(Y == 0) & (moons[0].predict(X) == 0)]).all()


@pytest.mark.parametrize("eps", [1e6, 1e30])
def test_a_generous_eps_leaves_the_radii_as_they_are(moons, eps):
    def radii(model, eps):
        threat = Threat("l2", eps, bounds=None)
        found = robust_radius(model, X[:6], Y[:6], threat=threat, certify=True)
        return found.radius, found.certified_radius

    linear = LogisticRegression().fit(X, Y)
    lead = linear.decision_function(X[:6]) * (2 * Y[:6] - 1)
    distance = lead.clip(0) / np.linalg.norm(linear.coef_)
    assert_allclose(radii(linear, eps), [distance] * 2, rtol=1e-5)
    assert_allclose(radii(moons[0], eps), radii(moons[0], 1), rtol=0.03)


def test_tied_logits_are_left_open_without_a_search(monkeypatch):
    model = RobustMLPClassifier((8,), max_epochs=1).fit(X, Y)
    model.coefs_[-1][:], model.intercepts_[-1][:] = 0, 0
    monkeypatch.delattr("skpca_robust.verify._certify.Program")
    result = RobustnessScorer(certify=True).evaluate(model, X, Y)
    assert_array_equal(result.robust, Y == 0)
    assert not result.certified.any()
