import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.stats import binomtest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.preprocessing import StandardScaler

from skpca_robust import (
    MarginAttack,
    PCAProjector,
    RobustMLPClassifier,
    RobustnessScorer,
    make_pipeline,
    robustness_curve,
)
from skpca_robust.attacks._foolbox import import_foolbox
from skpca_robust.graph._local import LocalModel
from tests.oracles import assert_within

THREATS = [("l1", 1.0), ("l2", 0.4), ("linf", 0.08)]


@pytest.fixture
def rows(digits):
    return digits[1], digits[3]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("attack", ["auto", "foolbox"])
@pytest.mark.parametrize(("norm", "eps"), THREATS)
def test_adversarial_rows_are_valid_and_fool_predict(
    model, rows, norm, eps, attack, dtype
):
    X = np.vstack([rows[0][:40], np.zeros(64), np.ones(64)]).astype(dtype)
    y = np.r_[rows[1][:40], model.predict(X[-2:])]
    y[0] = (model.predict(X[:1])[0] + 1) % 10
    result = RobustnessScorer(norm, eps, attack=attack).evaluate(model, X, y)
    assert_within(result.X_adv, X, norm, eps)
    assert_array_equal(model.predict(result.X_adv) == y, result.robust)
    assert not result.robust[0]
    assert result.accuracy == model.score(X, y)
    assert 0 < result.robust_accuracy == result.robust.sum() / len(X) < result.accuracy
    exact = binomtest(int(result.robust.sum()), len(X)).proportion_ci()
    assert result.interval == pytest.approx(tuple(exact))


@pytest.mark.parametrize(("norm", "eps"), THREATS)
def test_auto_fools_every_row_that_foolbox_does(model, rows, norm, eps):
    ours, theirs = (
        RobustnessScorer(norm, eps, attack=attack).evaluate(model, *rows).robust
        for attack in ("auto", "foolbox")
    )
    assert not (ours & ~theirs).any()


def test_auto_is_far_below_the_papers_protocol_in_l1_on_mnist(real_data):
    X, X_test, y, y_test = real_data("mnist")
    mlp = RobustMLPClassifier(max_epochs=5, random_state=0)
    pipe = make_pipeline(PCAProjector(34), mlp).fit(X[:10_000], y[:10_000])
    ours, theirs = (
        RobustnessScorer("l1", 10, attack=attack, max_samples=100)(pipe, X_test, y_test)
        for attack in ("auto", "foolbox")
    )
    assert ours < theirs - 0.3


@pytest.mark.parametrize("factor", [1e-6, 1000])
@pytest.mark.parametrize(("norm", "eps"), THREATS)
def test_the_scale_of_the_logits_does_not_matter(model, rows, norm, eps, factor):
    scaled = copy.deepcopy(model)
    scaled[-1].coefs_[-1] *= factor
    scaled[-1].intercepts_[-1] *= factor
    scorer = RobustnessScorer(norm, eps)
    assert scorer(scaled, *rows) == scorer(model, *rows)


@pytest.mark.parametrize(("norm", "eps"), THREATS)
def test_more_effort_only_adds_fooled_rows(model, rows, norm, eps):
    masks = [
        RobustnessScorer(norm, eps, attack=MarginAttack(*effort))
        .evaluate(model, *rows)
        .robust
        for effort in [(1, 0, 1), (1, 0), (2, 0), (2, 2), (10, 2), (10, 6), (40, 6)]
    ]
    assert (np.diff(np.array(masks, dtype=int), axis=0) <= 0).all()
    assert masks[-1].sum() < masks[0].sum()


def test_rows_do_not_depend_on_their_batch(model, rows):
    scorer = RobustnessScorer("l1", 1.0)
    many = scorer.evaluate(model, np.tile(rows[0], (11, 1)), np.tile(rows[1], 11))
    assert_array_equal(many.robust, np.tile(scorer.evaluate(model, *rows).robust, 11))


def test_union_is_robust_only_to_all(model, rows):
    norms, radii = zip(*THREATS, strict=True)
    each = [
        RobustnessScorer(*threat).evaluate(model, *rows).robust for threat in THREATS
    ]
    union = RobustnessScorer(norms, radii).evaluate(model, *rows)
    assert_array_equal(union.robust, np.all(each, axis=0))
    assert_array_equal(model.predict(union.X_adv) == rows[1], union.robust)


@pytest.mark.parametrize("attack", ["auto", "foolbox"])
def test_bounds_and_scales_for_each_feature(model, rows, attack):
    X, y = rows[0][:50], rows[1][:50]
    scale = np.tile([0, 0.5, 1, 3], 16)
    bounds = X.min(axis=0) - 0.01, X.max(axis=0) + 0.02
    scorer = RobustnessScorer(
        "l2", 0.4, bounds=bounds, feature_scale=scale, attack=attack
    )
    result = scorer.evaluate(model, X, y)
    assert assert_within(result.X_adv, X, "l2", 0.4, bounds, scale).max() > 0.39
    assert result.robust_accuracy < result.accuracy - 0.2


def test_a_radius_of_0_gives_the_accuracy(model, rows):
    assert RobustnessScorer(eps=0)(model, *rows) == model.score(*rows)


def count_gradients(monkeypatch, job):
    counts, original = [], LocalModel.to_input
    monkeypatch.setattr(
        LocalModel,
        "to_input",
        lambda self, g, u=None: counts.append(len(g)) or original(self, g, u),
    )
    return job(), sum(counts)


def test_cost_is_capped_with_many_classes(monkeypatch):
    X, y = np.eye(300), np.arange(300)
    mlp = RobustMLPClassifier((64,), learning_rate=0.05, max_epochs=30, patience=None)
    mlp.set_params(alpha=0, random_state=0).fit(X, y)
    score, cost = count_gradients(
        monkeypatch, lambda: RobustnessScorer(eps=1e-5)(mlp, X, y)
    )
    assert score == 1
    # One for each of nine classes, two for the tangents, one for the walk outward, and a
    # round of long jumps for the rows whose tangent misfits.
    assert cost <= 15 * len(X)


def test_curve_never_rises_and_is_the_scorers_or_just_below(model, rows):
    radii = np.random.default_rng(0).permutation(np.linspace(0, 0.15, 5))
    curve = robustness_curve(model, *rows, eps=radii)
    separate = np.array([RobustnessScorer(eps=eps)(model, *rows) for eps in radii])
    assert (np.diff(curve[np.argsort(radii)]) <= 0).all()
    assert ((separate - 0.006 < curve) & (curve <= separate)).all()


def test_curve_over_a_union(model, rows):
    norms, radii = ("l1", "linf"), [(1.0, 0.08), (0.5, 0.04)]
    expected = [RobustnessScorer(norms, eps)(model, *rows) for eps in radii]
    assert list(robustness_curve(model, *rows, norm=norms, eps=radii)) == expected
    with pytest.raises(ValueError, match="grow together"):
        robustness_curve(model, *rows, norm=norms, eps=[(1, 0), (0, 1)])


def test_any_foolbox_attack_of_the_right_norm(model, rows):
    attacks = import_foolbox().attacks
    ours = RobustnessScorer("l2", 0.4)(model, *rows)
    for attack in (
        attacks.L2DeepFoolAttack(steps=10),
        attacks.L2PGD(steps=40).repeat(2),
    ):
        assert (
            ours
            <= RobustnessScorer("l2", 0.4, attack=attack)(model, *rows)
            < ours + 0.15
        )
    with pytest.raises(ValueError, match="same norm"):
        RobustnessScorer("l2", 0.4, attack=attacks.LinfPGD())


def test_a_sample_of_rows_with_progress_after_pickling(model, rows, capsys):
    scorer = pickle.loads(pickle.dumps(RobustnessScorer(max_samples=30, verbose=1)))
    result = scorer.evaluate(model, *rows)
    assert "30/30" in capsys.readouterr().err
    assert_array_equal(
        result.robust, RobustnessScorer().evaluate(model, *rows).robust[result.rows]
    )
    assert type(scorer(model, *rows)) is float
    assert "30 rows" in repr(result)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"norm": "Linf"}, "norm must be"),
        ({"eps": -0.1}, "eps"),
        ({"eps": np.nan}, "eps"),
        ({"eps": (1, 2)}, "one eps for each"),
        ({"attack": "pgd"}, "attack must be"),
        ({"bounds": (1, 0)}, "Swap"),
        ({"bounds": 1}, r"\(low, high\)"),
        ({"feature_scale": [1, -1]}, "not negative"),
        ({"max_samples": 0}, "max_samples"),
        ({"device": "cuda:99"}, "GPU"),
    ],
)
def test_bad_settings_fail_when_the_scorer_is_built(settings, message):
    with pytest.raises(ValueError, match=message):
        RobustnessScorer(**settings)


class LargestColumn(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.classes_ = np.arange(X.shape[1])
        return self

    def decision_function(self, X):
        return X

    def predict(self, X):
        return X.argmax(axis=1)


@pytest.mark.parametrize("steps", [[], [StandardScaler(with_std=False)]])
@pytest.mark.parametrize(("norm", "gain"), [("l1", 1), ("l2", 2**0.5), ("linf", 2)])
def test_a_classifier_whose_weights_are_diagonal(steps, norm, gain):
    X = np.random.default_rng(0).normal(size=(50, 3))
    pipe = make_pipeline(*steps, LargestColumn()).fit(X, np.arange(50) % 3)
    _, second, first = np.sort(pipe.decision_function(X)).T
    scorer = RobustnessScorer(norm, 0.3, bounds=None)
    result = scorer.evaluate(pipe, X, pipe.predict(X))
    assert_array_equal(result.robust, first - second > 0.3 * gain)
