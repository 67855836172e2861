"""Thresholds, bins and clips, against a grid that holds each side of every jump."""

from itertools import product

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import (
    Binarizer,
    FunctionTransformer,
    KBinsDiscretizer,
    MinMaxScaler,
)

import skpca_robust as sr

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
RNG = np.random.default_rng(0)
X = RNG.uniform(0, 1, (400, 3))
Y = (X @ [1, -1, 0.5] + 0.4 * np.sin(7 * X[:, 2]) > 0.3).astype(int)
EPS = 0.12
STEPS = {
    "threshold": Binarizer(threshold=0.45),
    "ordinal": KBinsDiscretizer(4, strategy="uniform", encode="ordinal"),
    "one-hot": KBinsDiscretizer(4, strategy="uniform"),
    "range": FunctionTransformer(np.clip, kw_args={"a_min": 0.3, "a_max": 0.6}),
    "scaler": MinMaxScaler(clip=True),
}
HEADS = {
    "linear": LogisticRegression(),
    "network": MLPClassifier(8, solver="lbfgs", max_iter=60, random_state=0),
}


def survivors(model, rows, y, order):
    grid = np.array([*product(np.linspace(-EPS, EPS, 17), repeat=3)])
    grid = grid[np.linalg.norm(grid, order, axis=1) <= EPS]
    labels = model.predict((rows[:, None] + grid).reshape(-1, 3))
    return (labels.reshape(len(rows), -1) == y[:, None]).all(axis=1)


@pytest.mark.parametrize(("norm", "order"), [("linf", np.inf), ("l2", 2), ("l1", 1)])
@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("step", STEPS)
def test_the_grid_lies_between_the_proof_and_the_attack(step, head, norm, order):
    model = sr.make_pipeline(clone(STEPS[step]), clone(HEADS[head])).fit(X, Y)
    rows, y = X[:40], Y[:40]
    scorer = sr.RobustnessScorer(norm, EPS, bounds=None, certify=20)
    result, truth = scorer.evaluate(model, rows, y), survivors(model, rows, y, order)
    assert (result.certified <= truth).all()
    assert (result.robust & ~truth).sum() <= 1
    assert result.certified.sum() >= truth.sum() * (0.8 if norm == "linf" else 0.3)
    assert (
        np.linalg.norm(result.X_adv - rows, order, axis=1) <= EPS * (1 + 1e-9)
    ).all()
    assert (model.predict(result.X_adv) != y)[~result.robust].all()


@pytest.mark.parametrize("step", STEPS)
def test_training_attacks_the_raw_rows(step):
    """Only the first column can be moved across the middle, and it predicts best."""
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=600)
    noisy = np.where(rng.random(600) < 0.85, y, 1 - y)
    rows = np.c_[0.42 + 0.12 * y, noisy]
    rows[:2, 0] = 0, 1
    threat, scores = sr.Threat("linf", 0.15), []
    for against in (None, threat):
        mlp = sr.RobustMLPClassifier(
            8, threat=against, learning_rate=0.05, random_state=0
        )
        mlp.set_params(max_epochs=25, validation_size=None, alpha=0)
        mlp.set_params(attack="fast" if against else None)
        mlp.set_params(proof_penalty=0.05 * bool(against))
        model = sr.make_pipeline(clone(STEPS[step]), mlp).fit(rows, y)
        scores.append(sr.RobustnessScorer(threat=threat, certify=True)(model, rows, y))
    assert scores[0] < 0.5
    assert scores[1] > 0.8
