"""Claims about models behind formulas, against their own answers on a grid of moves."""

import pickle
from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_union
from sklearn.preprocessing import (
    FunctionTransformer,
    PolynomialFeatures,
    StandardScaler,
)

import skpca_robust as sr

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

RNG = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "debt": RNG.uniform(0, 4e3, 300),
        "rate": np.where(RNG.random(300) < 0.1, 0, RNG.uniform(0.01, 0.1, 300)),
        "price": RNG.uniform(2e3, 5e3, 300),
    }
)
Y = ((X.debt / X.price - 0.5).abs() * 0.2 > X.rate - 0.02) ^ (RNG.random(300) < 0.05)
ROWS = X[:20]
SCALE = {"debt": 400, "rate": 0.012}
THREAT = sr.Threat("linf", 1.0, mutable=[*SCALE], feature_scale=SCALE, bounds=(0, None))
FILL = SimpleImputer(add_indicator=True)
FRONTS = {
    # A rate of 0 is within reach of some rows, and others hold it.
    "pole": [
        sr.DerivedColumns({"a": "debt / rate", "b": "abs(debt / price - 0.5)"}),
        FILL,
    ],
    "domain": [sr.DerivedColumns({"a": "sqrt(debt - 2e4 * rate)"}), FILL],
    "polynomial": [StandardScaler(), PolynomialFeatures()],
}
HEADS = {
    "linear": LogisticRegression(),
    "network": MLPClassifier((6,), solver="lbfgs", max_iter=60, random_state=0),
    "trees": HistGradientBoostingClassifier(max_iter=8, max_depth=3, learning_rate=0.4),
}
DIAGONAL = [*zip(FRONTS, HEADS, strict=True)]


@cache
def fitted(front, head):
    steps = clone([*FRONTS[front], StandardScaler(), HEADS[head]])
    if head == "trees":
        pytest.importorskip("veritas")
        steps = [step for step in steps if not isinstance(step, SimpleImputer)]
    return sr.make_pipeline(*steps).fit(X, Y)


def grid(norm="linf"):
    """Return each row under each move, with the move as the slower index."""
    u = np.array([*product(np.linspace(-1, 1, 21), repeat=2)]) * (1 - 1e-9)
    if norm == "l2":
        u /= np.linalg.norm(u, axis=1, keepdims=True).clip(1) * (1 + 1e-9)
    moved = ROWS.to_numpy() + np.c_[u * [*SCALE.values()], np.zeros(len(u))][:, None]
    return pd.DataFrame(moved.clip(0).reshape(-1, 3), columns=X.columns)


def by_row(values):
    return np.reshape(values, (-1, len(ROWS)))


def unknown(model, threat, moved, is_allowed=True):
    """Hold the claims to the grid, and return the rows that have none."""
    labels = model.predict(ROWS)
    flips = ((by_row(model.predict(moved)) != labels) & is_allowed).any(axis=0)
    # A row that the attack breaks is never offered for proof.
    weak = sr.MarginAttack(steps=1, restarts=0)
    scorer = sr.RobustnessScorer(threat=threat, certify=True, attack=weak)
    result = scorer.evaluate(model, ROWS, labels)
    assert 0 < flips.sum() < len(ROWS)
    assert not result.robust[flips].any()
    assert (model.predict(result.X_adv) != labels)[~result.robust].all()
    return result.robust & ~result.certified


@pytest.mark.parametrize(("front", "head"), [*product(FRONTS, HEADS)])
def test_rows_are_settled_as_on_a_grid(front, head):
    norm = "l2" if (front, head) in DIAGONAL else "linf"
    is_open = unknown(fitted(front, head), replace(THREAT, norm=norm), grid(norm))
    # Only trees are bounded beside a pole.
    is_excused = (ROWS.rate <= SCALE["rate"]) & (front == "pole") & (head != "trees")
    assert (is_open & ~is_excused).sum() <= 1


@pytest.mark.parametrize("head", HEADS)
def test_rules_cut_the_parts(head):
    threat, moved = replace(THREAT, rules=["debt + 5e4 * rate <= 1000"]), grid()
    sums = by_row(moved.debt + 5e4 * moved.rate)
    is_allowed = sums <= (ROWS.debt + 5e4 * ROWS.rate).clip(lower=1000).to_numpy()
    assert unknown(fitted("polynomial", head), threat, moved, is_allowed).sum() <= 1


@pytest.mark.parametrize(("front", "head"), DIAGONAL)
def test_a_range_holds_the_grid_and_is_near_it(front, head):
    model = fitted(front, head)
    real = by_row(model.predict_proba(grid())[:, 1])
    found = sr.score_range(model, ROWS, threat=THREAT, certify=True)
    assert (found.proved_low <= np.minimum(found.low, real.min(axis=0))).all()
    assert (found.proved_high >= np.maximum(found.high, real.max(axis=0))).all()
    np.testing.assert_allclose(model.predict_proba(found.X_high)[:, 1], found.high)
    assert np.mean(np.ptp(real, axis=0) - (found.high - found.low)) < 0.005
    room = (found.proved_high - found.high) + (found.low - found.proved_low)
    assert room[ROWS.rate > SCALE["rate"]].mean() < 0.01


@pytest.mark.parametrize("head", HEADS)
def test_the_guard_proves_no_row_that_was_made(head):
    model, moved = fitted("pole", head), grid()
    is_made = (by_row(model.predict(moved)) != model.predict(ROWS)).ravel()
    guard = sr.GuardedClassifier(FrozenEstimator(model), threat=THREAT).fit(X, Y)
    guard = pickle.loads(pickle.dumps(guard))
    assert guard.check(moved[is_made].sample(15, random_state=0)).suspect.all()
    assert guard.check(ROWS).proved.any()


@pytest.mark.parametrize("head", ["linear", "trees"])
def test_a_ratio_whose_columns_cannot_move_costs_nothing(head):
    ratio = sr.DerivedColumns({"a": "debt / price"})
    model = sr.make_pipeline(ratio, *clone(fitted("pole", head)[-2:])).fit(X, Y)
    threat = sr.Threat("l2", 0.012, mutable=["rate"], bounds=(0, None))
    scorer = sr.RobustnessScorer(threat=threat)
    result = scorer.evaluate(model, X, Y)
    assert result.exact
    plain = scorer.evaluate(model[1:], ratio.transform(X), Y)
    np.testing.assert_array_equal(result.robust, plain.robust)


def test_a_move_that_the_model_refuses_changes_no_class():
    rows = pd.DataFrame({"a": np.linspace(0.1, 4, 40)})
    root = sr.DerivedColumns({"a": "sqrt(a)"})
    model = sr.make_pipeline(root, LogisticRegression(C=1e3)).fit(rows, rows.a > 2.05)
    scorer = sr.RobustnessScorer("linf", 0.5, bounds=None, certify=True)
    result = scorer.evaluate(model, rows, rows.a > 2.05)
    np.testing.assert_array_equal(result.robust, (rows.a - 2.05).abs() > 0.5)


def test_the_attack_alone_finds_the_sliver_beside_a_pole():
    rows = pd.DataFrame({"a": np.linspace(-2, 2, 20), "b": np.linspace(1, 2, 20)})
    pole = sr.DerivedColumns({"c": "1 / (a - 0.123 * b)"})
    model = sr.make_pipeline(pole, LogisticRegression()).fit(rows, rows.a > 0)
    model[-1].coef_[:], model[-1].intercept_[:] = [0, 0, 1e-7], 1
    scorer = sr.RobustnessScorer("linf", 0.5, bounds=None)
    result = scorer.evaluate(model, rows, rows.b > 0)
    is_far = (rows.a - 0.123 * rows.b).abs() > 0.5 * 1.123
    np.testing.assert_array_equal(result.robust, is_far)


def test_a_weight_of_zero_does_not_hide_a_missing_value():
    rows = pd.DataFrame({"a": np.linspace(-2, 2, 40)})
    root = make_union(sr.DerivedColumns({"a": "sqrt(a)"}))
    root.set_params(transformer_weights={"derivedcolumns": 0.0})
    fill = SimpleImputer(strategy="constant", fill_value=5)
    model = sr.make_pipeline(root, fill, LogisticRegression()).fit(rows, rows.a > 0)
    scorer = sr.RobustnessScorer("linf", 0.5, bounds=None, certify=True)
    with pytest.raises(sr.UnsupportedModelError, match="weight of 0"):
        scorer(model, rows, rows.a > 0)


def test_a_function_of_the_users_points_to_formulas():
    ratio = FunctionTransformer(lambda X: X.assign(a=X.debt / X.price))
    model = sr.make_pipeline(ratio, StandardScaler(), LogisticRegression()).fit(X, Y)
    with pytest.raises(sr.UnsupportedModelError, match="DerivedColumns"):
        sr.RobustnessScorer(threat=THREAT, certify=True)(model, X, Y)


@pytest.mark.parametrize(("front", "head"), [*product(FRONTS, ["linear", "network"])])
def test_to_torch_gives_the_same_probabilities_and_has_gradients(front, head):
    model, moved = fitted(front, head), grid()[::7].astype("f").astype("d")
    saved = pickle.dumps(sr.to_torch(model, X))
    assert b"skpca_robust" not in saved
    rows = torch.tensor(moved.to_numpy(), dtype=torch.float32, requires_grad=True)
    logits = pickle.loads(saved)(rows)
    given = logits.softmax(dim=1).detach()
    np.testing.assert_allclose(given, model.predict_proba(moved), atol=1e-4)
    logits.diff().sum().backward()
    # A root has no slope at 0.
    assert rows.grad[rows[:, 0] > 0].isfinite().all()
    assert rows.grad[:, 0].any()


def test_to_torch_follows_branches():
    ratio = sr.make_pipeline(
        sr.DerivedColumns({"a": "debt / price", "b": "a ** 0"}), FILL
    )
    both = make_column_transformer(
        (ratio, ["price", "debt"]), remainder=StandardScaler()
    ).set_params(transformer_weights={"remainder": 3})
    model = sr.make_pipeline(both, sr.PCAProjector(3), LogisticRegression()).fit(X, Y)
    rows = X.assign(price=X.price.where(X.index % 9 > 0))
    logits = sr.to_torch(model, X)(torch.tensor(rows.to_numpy(), dtype=torch.float32))
    given = logits.softmax(dim=1).detach()
    np.testing.assert_allclose(given, model.predict_proba(rows), atol=1e-4)


def test_training_hardens_the_raw_columns_behind_a_ratio():
    """The ratio tells the class best, and the threat takes it anywhere."""
    rng, y = np.random.default_rng(0), np.arange(400) % 2
    price = rng.uniform(1e3, 2e3, 400)
    rows = pd.DataFrame({"debt": price * (0.5 + 0.05 * y), "price": price})
    rows["age"] = 40 + 25 * y + 10 * rng.normal(size=400)
    threat = sr.Threat("linf", 150, mutable=["debt"], bounds=(0, None))

    def score(**settings):
        network = sr.RobustMLPClassifier(
            (8,), max_epochs=25, learning_rate=0.03, random_state=0, **settings
        )
        ratio = sr.DerivedColumns({"debt": "debt / price"})
        model = sr.make_pipeline(ratio, StandardScaler(), network).fit(rows, y)
        return sr.RobustnessScorer(threat=threat)(model, rows, y)

    assert score() < 0.2
    assert score(threat=threat) > 0.75


def test_private_training_stays_finite_and_private_beside_a_pole():
    pytest.importorskip("dp_accounting")
    schema = {"debt": (0, 4e3), "rate": (0, 0.1), "a": (0, 4e5)}
    network = sr.DPMLPClassifier(
        (4,), epsilon=5, n_steps=10, classes=[False, True], threat=THREAT
    )
    ratio = sr.DerivedColumns({"a": "debt / rate"})
    model = sr.make_pipeline(ratio, sr.SchemaEncoder(schema), network).fit(X, Y)
    assert sr.privacy_report(model).is_private
    assert np.isfinite(model.predict_proba(X)).all()
