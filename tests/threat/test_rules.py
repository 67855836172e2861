"""Linear rules between columns: what they mean, and that every model is held to them."""

import pickle
from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog, minimize
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import skpca_robust as sr
from skpca_robust.attacks._foolbox import import_foolbox
from skpca_robust.data._rows import Rows
from skpca_robust.threat._box import Box
from skpca_robust.threat._region import Region
from skpca_robust.training._adversary import Adversary

from .ruled_tables import LEVELS, NAMES, UNITS, WEIGHTS, gaps, obeys, table, threat

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

NORMS = {"linf": np.inf, "l2": 2, "l1": 1}


def fitted(head, *first):
    return make_pipeline(*first, StandardScaler(), head).fit(*table(400, seed=1))


def evaluate(model, X, threat, **options):
    return sr.RobustnessScorer(threat=threat, **options).evaluate(
        model, X, model.predict(X)
    )


def best_value(gradient, low, high, normals, room, norm, eps):
    """Maximise ``gradient @ u`` by SciPy; -inf where no point is allowed."""
    if norm == "l2":
        found = minimize(
            lambda u: -gradient @ u,
            np.clip(0, low, high),
            jac=lambda u: -gradient,
            bounds=list(zip(low, high, strict=True)),
            constraints={
                "type": "ineq",
                "fun": lambda u: np.r_[room - normals @ u, eps**2 - u @ u],
            },
            options={"ftol": 1e-13},
        )
        return -found.fun
    # Further variables bound each column's magnitude.
    eye, width = np.eye(len(low)), len(low)
    found = linprog(
        np.r_[-gradient, np.zeros(width)],
        np.block(
            [[normals, 0 * normals], [eye, -eye], [-eye, -eye], [0 * low, eye.sum(0)]]
        ),
        np.r_[room, np.zeros(2 * width), eps if norm == "l1" else width * eps],
        bounds=[*zip(low, high, strict=True), *[(0, eps)] * width],
    )
    return -found.fun if found.success else -np.inf


def half_spaces(x, scale):
    """Return the rules on one row's moves, without those that a missing value frees."""
    binds = ~np.isnan(gaps(x[None])[0])
    room = np.maximum(LEVELS - WEIGHTS @ np.nan_to_num(x), 0)
    sizes = abs(WEIGHTS * scale).sum(axis=1)
    return (WEIGHTS * scale / sizes[:, None])[binds], (room / sizes)[binds]


@pytest.mark.parametrize("norm", NORMS)
def test_the_maximiser_and_its_bound_meet_scipys_optimum(norm):
    X, given = table(25)[0], threat(norm, direction={"price": "down"})
    region = Region.of(given, rows := Rows(X)).at(rows, X.to_numpy())
    box = Box(region, torch.float64, torch.device("cpu"))
    ball = box.ball(torch.tensor(X.to_numpy()), norm, eps := given.eps)
    gradient = torch.randn(25, 5, generator=torch.Generator().manual_seed(0)).double()
    best = [
        best_value(
            g,
            np.maximum(-x / UNITS, -eps),
            np.array([eps, 0, eps, eps, eps]),
            *half_spaces(x, UNITS),
            norm,
            eps,
        )
        for x, g in zip(X.to_numpy(), gradient.numpy(), strict=True)
    ]
    assert_allclose(ball.support(gradient[:, None])[:, 0], best, atol=1e-6)
    assert_allclose(
        (ball.linear_maximiser(gradient) * gradient).sum(1), best, atol=1e-6
    )
    assert (
        ball.under(None).support(gradient[:, None])[:, 0].numpy() - best
    ).max() > 0.05


@pytest.mark.parametrize("norm", NORMS)
def test_a_linear_model_is_exact(norm):
    model, (X, _) = fitted(LogisticRegression(), SimpleImputer()), table(60)
    X.iloc[::7, 1] = np.nan
    given = threat(norm, relative={"loan": 1.5}, direction={"rate": "up"})
    result, eps = evaluate(model, X, given, certify=True), given.eps
    slopes, robust = model[-1].coef_[0] / model[-2].scale_, []
    for x, score in zip(X.to_numpy(), model.decision_function(X), strict=True):
        scale = np.r_[1.5 * x[0], UNITS[1:]]
        low = np.nan_to_num(np.maximum(-x / scale, -eps)) * [1, 1, 0, 1, 1]
        limits = low, eps * ~np.isnan(x), *half_spaces(x, scale), norm, eps
        robust.append(
            best_value(-np.sign(score) * slopes * scale, *limits) < abs(score)
        )
    assert result.exact
    assert_array_equal(result.robust, robust)
    assert_array_equal(result.certified, robust)
    assert obeys(X, result.X_adv).all()
    assert sum(robust) > evaluate(model, X, given.set_params(rules=None)).robust.sum()


@pytest.mark.parametrize("norm", ["linf", "l1"])
def test_a_tree_is_exact(norm):
    pytest.importorskip("veritas")
    model = DecisionTreeClassifier(max_leaf_nodes=10, random_state=0)
    model, (X, _), given = model.fit(*table(400, seed=1)), table(30), threat(norm)
    tree, eps = model.tree_, given.eps

    def leaves(node, low, high):
        if (j := tree.feature[node]) < 0:
            return [(model.classes_[tree.value[node].argmax()], low, high)]
        is_it, cut = np.arange(5) == j, tree.threshold[node]
        below = leaves(tree.children_left[node], low, np.where(is_it, cut, high))
        return below + leaves(
            tree.children_right[node], np.where(is_it, cut, low), high
        )

    def reaches(x, low, high):
        low, high = (
            np.maximum((low - x) / UNITS, -eps),
            np.minimum((high - x) / UNITS, eps),
        )
        limits = low, high, *half_spaces(x, UNITS), norm, eps
        return (low <= high).all() and best_value(0 * x, *limits) == 0

    cells = leaves(0, np.zeros(5), np.full(5, np.inf))
    robust = [
        not any(reaches(x, *ends) for label, *ends in cells if label != own)
        for x, own in zip(X.to_numpy(), model.predict(X), strict=True)
    ]
    result = evaluate(model, X, given, certify=True)
    assert result.exact
    assert_array_equal(result.robust, robust)
    assert obeys(X, result.X_adv).all()


def counts(n_rows, seed):
    X = pd.DataFrame(np.random.default_rng(seed).integers(0, 9, (n_rows, 4)))
    X.columns = ["a", "b", "c", "cap"]
    return X, (X.a + X.b - 0.8 * X.c + 2 * np.sin(X.a * X.c) > 5).to_numpy()


def count_gaps(X):
    a, b, c, cap = np.asarray(X, dtype=float).T
    return np.c_[(a + b) - 1.5 * c, 2 * c - (3 * a + 1), b - cap]


def count_threat(norm):
    return sr.Threat(
        norm,
        {"linf": 2, "l2": 2.5, "l1": 3}[norm],
        bounds=(0, 9),
        mutable=["a", "b", "c"],
        integer=["a", "b", "c"],
        rules=["a + b <= 1.5 * c", "3 * a + 1 >= 2 * c", "b <= cap"],
    )


def all_changes(X, threat, is_backward=False):
    steps = np.array([*product(*[range(-3, 4)] * 3, [0])])
    steps = steps[np.linalg.norm(steps, NORMS[threat.norm], axis=1) <= threat.eps]
    start = X.to_numpy().repeat(len(steps), axis=0)
    end = start + np.tile(steps, (len(X), 1))
    before, after = (end, start) if is_backward else (start, end)
    is_allowed = (count_gaps(after) <= np.maximum(count_gaps(before), 0)).all(axis=1)
    is_allowed &= ((end >= 0) & (end <= 9)).all(axis=1)
    tables = (pd.DataFrame(v.clip(0, 9), columns=X.columns) for v in (start, end))
    return *tables, is_allowed


def can_change_class(model, X, threat, is_backward=False):
    *tables, is_allowed = all_changes(X, threat, is_backward)
    labels = map(model.predict, tables)
    return (is_allowed & np.not_equal(*labels)).reshape(len(X), -1).any(axis=1)


HEADS = {
    "linear": LogisticRegression(),
    "network": MLPClassifier((8,), solver="lbfgs", max_iter=60, random_state=0),
    "trees": HistGradientBoostingClassifier(max_iter=10, max_leaf_nodes=8),
    "search": KNeighborsClassifier(),
}


@pytest.mark.parametrize(
    ("head", "norm"),
    [*product(["linear", "trees"], NORMS), ("network", "linf"), ("search", "l2")],
)
def test_whole_steps_agree_with_enumeration(head, norm):
    pytest.importorskip("veritas")
    model = make_pipeline(StandardScaler(), HEADS[head]).fit(*counts(400, 0))
    X, given = counts(50, 1)[0], count_threat(norm)
    options = {"attack": "search"} if head == "search" else {"certify": 5}
    result = evaluate(model, X, given, **options)
    robust = ~can_change_class(model, X, given)
    assert_array_equal(result.robust, robust)
    assert head == "search" or not (result.certified & ~robust).any()
    assert result.exact or head in ("linear", "network")
    assert (result.X_adv.dtypes == X.dtypes).all()
    assert (count_gaps(result.X_adv) <= np.maximum(count_gaps(X), 0)).all()


@pytest.mark.parametrize(("head", "norm"), [("linear", "linf"), ("trees", "l2")])
def test_a_proof_behind_a_formula_uses_them(head, norm):
    pytest.importorskip("veritas")
    derive = sr.DerivedColumns({"share": "(a + b) / (1 + c)"})
    model = make_pipeline(derive, StandardScaler(), HEADS[head]).fit(*counts(400, 0))
    X, given = counts(50, 1)[0], count_threat(norm)
    result = evaluate(model, X, given, certify=True)
    assert_array_equal(result.certified, ~can_change_class(model, X, given))
    free = evaluate(model, X, given.set_params(rules=None))
    assert result.certified.sum() > free.robust.sum()


@pytest.mark.parametrize("head", ["linear", "trees"])
def test_the_guard_obeys_them_backward(head):
    pytest.importorskip("veritas")
    model = make_pipeline(StandardScaler(), HEADS[head])
    X, given = counts(60, 1)[0], count_threat("l2")
    guard = sr.GuardedClassifier(model, threat=given).fit(*counts(400, 0))
    result = guard.check(X)
    has_origin = can_change_class(guard.estimator_, X, given, is_backward=True)
    assert (has_origin != can_change_class(guard.estimator_, X, given)).any()
    assert_array_equal(result.suspect, has_origin)
    assert not (result.proved & has_origin).any()
    assert result.proved.sum() >= (~has_origin).sum() * (1 if head == "trees" else 0.7)
    assert (count_gaps(X) <= np.maximum(count_gaps(result.X_original), 0)).all()


def foolbox_attack():
    return import_foolbox().attacks.L2PGD(rel_stepsize=0.25, steps=20)


def sign_attack(module, X, y, *, norm, eps, low, high, scale):
    loss = torch.nn.functional.cross_entropy(module(X.requires_grad_()), y)
    return (X + eps * scale * torch.autograd.grad(loss, X)[0].sign()).clamp(low, high)


@pytest.mark.parametrize(
    ("head", "norm", "attack"),
    [
        ("network", "l1", "auto"),
        ("network", "l2", "auto"),
        ("trees", "l2", "auto"),
        ("linear", "linf", sign_attack),
        ("linear", "l2", foolbox_attack),
    ],
)
def test_rows_in_float32_obey_them_in_float64(head, norm, attack):
    pytest.importorskip("veritas")
    model, (X, _) = fitted(HEADS[head]), table(30, dtype=np.float32)
    attack = attack() if attack is foolbox_attack else attack
    result = evaluate(model, X, threat(norm), attack=attack)
    assert (result.X_adv.dtypes == np.float32).all()
    assert obeys(X, result.X_adv).all()
    free = evaluate(model, X, threat(norm, rules=None), attack=attack)
    assert not obeys(X, free.X_adv).all()
    # The attack leaves no row that cannot be proved.
    assert_array_equal(
        result.robust, evaluate(model, X, threat(norm), certify=30).robust
    )


@pytest.mark.parametrize(
    ("widths", "norm"), [((8,), "l1"), ((8,), "linf"), ((8, 6), "l2")]
)
def test_rules_tighten_a_networks_proof(widths, norm):
    head = MLPClassifier(widths, solver="lbfgs", max_iter=40, alpha=1, random_state=0)
    model, X, given = fitted(head), table(90)[0], threat(norm, relative={"loan": 1.2})
    X = X[~evaluate(model, X, clone(given).set_params(rules=None)).robust]
    robust = evaluate(model, X, given).robust
    assert robust.sum() >= 3
    # With no attack to speak of, each row that can be fooled is offered for proof too.
    proved = evaluate(model, X, given, certify=100, attack=lambda m, X, y, **_: X)
    assert_array_equal(proved.certified, robust)


@pytest.mark.parametrize("head", ["linear", "trees"])
def test_a_range_ends_where_enumeration_does(head):
    pytest.importorskip("veritas")
    model = make_pipeline(StandardScaler(), HEADS[head]).fit(*counts(400, 0))
    X, given = counts(20, 1)[0], count_threat("linf")
    _, end, is_allowed = all_changes(X, given)
    scores = np.where(is_allowed, model.predict_proba(end)[:, 1], np.nan)
    scores = scores.reshape(len(X), -1)
    found = sr.score_range(model, X, threat=given, certify=True)
    assert_allclose(found.low, np.nanmin(scores, axis=1))
    assert_allclose(found.high, np.nanmax(scores, axis=1))
    for changed in (found.X_low, found.X_high):
        assert (count_gaps(changed) <= np.maximum(count_gaps(X), 0)).all()


def test_a_cut_just_past_a_rule_is_out_of_reach():
    pytest.importorskip("veritas")
    X = pd.DataFrame({"loan": [900.0, 1100.0] * 20, "price": 1000.0})
    model = HistGradientBoostingClassifier(max_iter=5).fit(X, X.loan > 1000)
    given = sr.Threat(eps=200, bounds=None, mutable=["loan"], rules=["loan <= price"])
    X = pd.DataFrame({"loan": 900.0, "price": [1000.0, np.nextafter(1000, 2000)]})
    result = evaluate(model, X, given)
    assert result.exact
    assert result.X_adv.loan.tolist() == [900, X.price[1]]


def attacked_in_training(monkeypatch, classifier, X, y):
    """Return the rows of each batch, and what the attack made of them."""
    attack, seen = Adversary.attack, []

    def spy(self, network, rows, features, *others):
        made = attack(self, network, rows, features, *others)
        seen.append((rows, features, made[0]))
        return made

    monkeypatch.setattr(Adversary, "attack", spy)
    classifier.fit(X, y)
    return [torch.cat(part).cpu().numpy() for part in zip(*seen, strict=True)]


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("kind", [sr.RobustMLPClassifier, sr.DPMLPClassifier])
def test_training_obeys_them(monkeypatch, kind, norm):
    X, y = counts(100, 0)
    given = count_threat(norm).set_params(integer=["a"])
    work = {"max_epochs": 2} if kind is sr.RobustMLPClassifier else {"n_steps": 6}
    classifier = kind((8,), threat=given, random_state=0, **work)
    rows, before, after = attacked_in_training(monkeypatch, classifier, X, y)
    raw = X.to_numpy()[rows]
    moves = (after - before) * np.ptp(raw, axis=0) / np.ptp(before, axis=0)
    excess = count_gaps(raw + moves) - np.maximum(count_gaps(raw), 0)
    assert excess.max() < 1e-3
    assert_allclose(moves[:, 0], moves[:, 0].round(), atol=1e-4)
    assert np.linalg.norm(moves, NORMS[norm], axis=1).max() > 0.9 * given.eps


@pytest.mark.parametrize("norm", NORMS)
def test_with_fixed_work_a_row_depends_on_no_other(norm):
    def attacked(X):
        given = threat(norm, integer=["dots"])
        region = Region.of(given, rows := Rows(X)).at(rows, X.to_numpy())
        box = Box(region, torch.float64, torch.device("cpu"))
        ball = box.ball(torch.tensor(X.to_numpy()), norm, given.eps).to(torch.float32)
        ball = type(ball)(ball.radius, ball.low, ball.high, ball.step, 8).under(
            ball.rules
        )
        gradient = torch.randn(40, 5, generator=torch.Generator().manual_seed(0))
        return ball.round(ball.linear_maximiser(gradient))

    X, other = table(40)[0], table(40)[0]
    other.iloc[0], other.iloc[1, 1] = 1e30, np.nan
    assert_array_equal(attacked(X)[2:], attacked(other)[2:])
    assert attacked(other).isfinite().all()


def test_an_arrays_columns_are_numbered_and_a_search_varies_the_rules():
    X, y = counts(30, 0)
    scorer = sr.RobustnessScorer(
        threat=sr.Threat(eps=1, bounds=None, rules=["x0 <= x2"])
    )
    given = sr.Threat(eps=1, bounds=None)
    model = sr.RobustMLPClassifier((4,), threat=given, max_epochs=1, random_state=0)
    grid = {"threat__rules": [None, ["x0 + x1 <= 20"]]}
    search = GridSearchCV(model, grid, scoring=scorer, cv=2, error_score="raise")
    assert np.isfinite(search.fit(X.to_numpy(), y).cv_results_["mean_test_score"]).all()


def test_they_are_printed_and_saved():
    given = sr.Threat(eps=1, rules="a  <= 2 * b")
    assert "- The changed row obeys a <= 2 * b.\n" in str(given)
    assert (
        pickle.loads(pickle.dumps(given))
        == sr.Threat.from_dict(given.to_dict())
        == given
    )
    assert given != sr.Threat(eps=1)


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        (["a == b"], "An equality is a derived column"),
        (["a + 0.3 <= 3 * b", "c <= 1", "b <= 0.1 + a / 3"], "makes an equality"),
        (["a < b"], r"a \+ 1 <= b"),
        (["a + b"], "has 0 comparisons"),
        (["0 <= a <= b"], "a rule of its own"),
        (["a / b <= 2"], "is not linear"),
        (["a * b <= 2"], "is not linear"),
        (["abs(a) <= 2"], "is not linear"),
        (["a / 0 <= 2"], "not finite"),
        (["a + 1 >= a"], "depends on no column"),
        (["a <= b +"], "at character 9"),
        (["a <= "], "cannot be read"),
        (["a <= job"], "which is categorical"),
        ([lambda X: X], "goes in Threat"),
        ({"a": "<= b"}, "must be a list"),
        (iter(["a <= b"]), "only once"),
    ],
)
def test_a_bad_rule_is_refused_at_once(rules, message):
    with pytest.raises(ValueError, match=message):
        sr.Threat(categorical=["job"], rules=rules)


def test_a_rule_is_held_to_the_table():
    X, _ = table(60)
    model = fitted(LogisticRegression(), SimpleImputer(missing_values=-9))
    with pytest.raises(ValueError, match="Did you mean 'price'"):
        evaluate(model, X, threat("l2", rules=["loan <= prize"]))
    derived = fitted(LogisticRegression(), sr.DerivedColumns({"ratio": "loan / price"}))
    with pytest.raises(
        ValueError, match=r"'ratio', which is not.*write out its formula"
    ):
        evaluate(derived, X, threat("l2", rules=["ratio <= 0.2"]))
    with pytest.raises(ValueError, match="'job', which is not numbers"):
        Region.of(
            sr.Threat(mutable=NAMES, rules=["loan <= job"]), Rows(X.assign(job="none"))
        )
    with pytest.warns(UserWarning, match="right way round"):
        evaluate(model, X, threat("l2", rules=["loan <= 1e-3 * price"]))
    X.iloc[0, 1] = -9
    with pytest.raises(ValueError, match="'price' is in a rule, and holds -9"):
        evaluate(model, X, threat("l2", mutable=["loan"]))
