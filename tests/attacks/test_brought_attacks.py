"""Attacks that a user brings, and the record that ours keep."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from skpca_robust import RobustnessScorer, Threat
from skpca_robust.attacks._best import Best
from skpca_robust.attacks._foolbox import import_foolbox
from skpca_robust.graph._criterion import OtherClass
from skpca_robust.graph._heads import DenseHead
from skpca_robust.graph._local import LocalModel
from skpca_robust.threat._norms import LinfBall

UNITS = np.array([1, 1e-3, 1e5, 1])
X = np.random.default_rng(0).random((80, 4)) * UNITS
Y = np.where((X / UNITS) @ [1, -1, 1, 1] > 1, "yes", "no")
MODEL = make_pipeline(StandardScaler(), LogisticRegression()).fit(X, Y)
THREAT = Threat(
    eps=0.1,
    bounds=(0, UNITS),
    feature_scale=UNITS,
    mutable=[0, 1, 2],
    direction={0: "up"},
)


def fgsm(module, X, y, *, norm, eps, low, high, scale):
    X.requires_grad_()
    loss = torch.nn.functional.cross_entropy(module(X), y)
    (gradient,) = torch.autograd.grad(loss, X)
    return (X + eps * scale * gradient.sign()).clamp(low, high)


def test_one_sign_step_gives_the_exact_answer_for_two_classes():
    exact = RobustnessScorer(threat=THREAT).evaluate(MODEL, X, Y)
    with torch.inference_mode():
        result = RobustnessScorer(threat=THREAT, attack=fgsm).evaluate(MODEL, X, Y)
    assert_array_equal(result.robust, exact.robust)
    assert (np.abs(result.X_adv - X) <= 0.1 * UNITS * (1 + 1e-12)).all()
    assert result.robust_accuracy < result.accuracy
    assert (exact.exact, result.exact) == (True, False)


def test_it_runs_in_place_of_ours():
    scorer = RobustnessScorer(threat=THREAT, attack=lambda module, X, y, norm, eps: X)
    assert scorer(MODEL, X, Y) == MODEL.score(X, Y)


@pytest.mark.parametrize(
    ("move", "message"),
    [
        ([0, 0, 10_100, 0], "moved a row by 0.101"),
        ([0, 0, 0, 0.01], "column 3 it changed a value that may not move"),
        ([-0.001, 0, 0, 0], "column 0 it broke a bound or a direction"),
        ([0, -9e-5, 0, 0], "column 1 it broke a bound"),
        ([0, np.nan, 0, 0], "column 1 it gave NaN"),
        ([[[0]], [[0]]], "must return the rows"),
    ],
)
def test_a_point_outside_the_threat_is_an_error(move, message):
    def attack(module, X, y, *, norm, eps):
        return X + X.new_tensor(move)

    with pytest.raises(ValueError, match=message):
        RobustnessScorer(threat=THREAT, attack=attack)(MODEL, X, Y)


def test_a_wrong_signature_fails_when_the_scorer_is_built():
    with pytest.raises(ValueError, match=r"\(module, X, y, \*, norm, eps\)"):
        RobustnessScorer(attack=lambda model, X, y: X)


def test_foolbox_gets_finite_bounds_where_columns_differ():
    attack = import_foolbox().attacks.L2CarliniWagnerAttack(
        5, 40, 0.05, initial_const=0.1
    )
    threat = Threat("l2", 0.3, bounds=(0, UNITS), feature_scale=UNITS)
    exact = RobustnessScorer(threat=threat)(MODEL, X, Y)
    assert RobustnessScorer(threat=threat, attack=attack)(MODEL, X, Y) <= exact + 0.05


def test_foolbox_works_behind_a_monotone_transform():
    model = make_pipeline(FunctionTransformer(np.log1p), clone(MODEL)).fit(X, Y)
    attack = import_foolbox().attacks.LinfPGD(
        rel_stepsize=1, steps=2, random_start=False
    )
    assert RobustnessScorer(threat=THREAT, attack=attack)(
        model, X, Y
    ) == RobustnessScorer(threat=THREAT)(model, X, Y)


def test_a_row_that_is_offered_many_wins_keeps_the_first_of_the_widest():
    model = LocalModel(torch.tensor([[1.0, 0]] * 2), [], DenseHead([]))
    ball = LinfBall(torch.ones(2, 1), -torch.ones(2, 1), torch.ones(2, 1))
    best = Best(model, ball, OtherClass(torch.zeros(2, dtype=torch.long)))
    logits = torch.tensor([[0, 1], [0, 3], [0, 2], [0, 3], [0, 2], [0, -1.0]])
    best.offer(torch.tensor([0, 0, 1, 0, 0, 1]), torch.arange(6.0)[:, None], logits)
    assert best.u.flatten().tolist() == [1, 2]
