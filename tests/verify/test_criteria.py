"""Attacks and proofs of general linear criteria, beside exact answers."""

from dataclasses import replace
from itertools import product
from unittest import mock

import numpy as np
import pytest
import torch
from sklearn.ensemble import RandomForestClassifier
from torch import nn

import skpca_robust as sr
from skpca_robust.attacks import _by_solver
from skpca_robust.attacks._margin import (
    MarginAttack,
    attack_linear,
    attack_network,
    attack_other,
)
from skpca_robust.graph._criterion import LinearCriterion, OtherClass
from skpca_robust.graph._heads import DenseHead, ModuleHead
from skpca_robust.graph._local import LocalModel
from skpca_robust.threat._norms import BALLS
from skpca_robust.verify import _certify
from skpca_robust.verify._certify import certify_affine, certify_network
from skpca_robust.verify._tree_search import certify_trees
from tests.small_networks import exact_margin, logits, random_case

# The number of outputs, and of functions.
SHAPES = [(1, 1), (1, 2), (3, 5)]


def normal(*shape):
    return torch.tensor(np.random.default_rng(0).normal(size=shape))


def near_the_edge(weights, worst, room, share):
    """Return a criterion with one margin that peaks at `share` of its room, for each row.

    The others peak well below 0. Rows take turns, so that each function is the one.
    """
    is_chosen = torch.eye(worst.shape[1]).bool()[
        torch.arange(len(worst)) % worst.shape[1]
    ]
    return LinearCriterion(weights, torch.where(is_chosen, share, -1.0) * room - worst)


def at_rows(model, weights):
    return (weights @ logits(model, 0 * model.factors[0].T[:1])[..., None])[..., 0]


def is_met(criterion, outputs):
    values = torch.einsum("nko,no->nk", criterion.weights, outputs.double())
    return (values + criterion.offsets >= 0).any(dim=1)


def exact_maxima(model, ball, weights):
    """Return each function's maximum, as the lead of one output over a constant one."""
    *earlier, (weight, bias) = model.layers
    worst = torch.zeros(weights.shape[:2], dtype=torch.float64)
    for row, k in product(*map(range, worst.shape)):
        pair = torch.stack([0 * weights[row, k], weights[row, k]], dim=1)
        two = replace(model, layers=[*earlier, (weight @ pair, bias @ pair)])
        rows = torch.tensor([row])
        worst[row, k] = exact_margin(two[rows], ball[rows], 0, 1)
    return worst


@pytest.mark.parametrize(("n_outputs", "n_functions"), SHAPES)
@pytest.mark.parametrize("norm", BALLS)
def test_a_linear_model_is_decided_as_holders_inequality_says(
    norm, n_outputs, n_functions
):
    model, ball, _ = random_case(
        0, norm, (), n_rows=10, n_inputs=7, n_classes=n_outputs
    )
    ball = replace(ball, low=-ball.radius.repeat(1, 7), high=ball.radius.repeat(1, 7))
    weights = normal(10, n_functions, n_outputs)
    slopes = np.linalg.norm(weights @ model.factors[0].T, ball.dual_order, axis=2)
    room = ball.radius * torch.tensor(slopes)
    local = LocalModel(model.origin, model.factors, DenseHead([]))
    for share in -1e-4, 1e-4:
        criterion = near_the_edge(weights, at_rows(model, weights) + room, room, share)
        proved, counterexamples = certify_affine(model, ball, criterion, 0)
        assert (proved == (share < 0)).all()
        for u in (
            counterexamples,
            attack_linear(MarginAttack(), 0, local, ball, criterion),
        ):
            assert (is_met(criterion, logits(model, u)) == (share > 0)).all()


def test_the_error_of_each_output_counts_by_its_weight():
    model, ball, _ = random_case(0, "linf", (), n_classes=2, eps=1e-9)
    model.error[0] = torch.tensor([0.1, 0.2])
    weights = torch.tensor([[[3.0, -2.0]]]).double()
    for lead, is_proved in (0.69, False), (0.71, True):
        criterion = LinearCriterion(weights, -lead - at_rows(model, weights))
        assert certify_affine(model, ball, criterion, 0).proved.item() is is_proved


@pytest.mark.parametrize(("n_outputs", "n_functions"), [(1, 1), (3, 2)])
@pytest.mark.parametrize(
    ("norm", "hidden"), [("linf", (8,)), ("linf", (5, 5)), ("l1", (8,)), ("l2", (5, 5))]
)
def test_a_network_is_decided_near_its_exact_worst_case(
    norm, hidden, n_outputs, n_functions
):
    options = (
        {} if norm == "l2" else {"n_inputs": 6, "error": 0.02 * (len(hidden) == 1)}
    )
    model, ball, _ = random_case(
        1, norm, hidden, n_rows=4, n_classes=n_outputs, **options
    )
    weights = 3 * normal(4, n_functions, n_outputs)
    if norm == "l2":
        ticks = torch.linspace(0, 1, 101).double()
        grid = ball.low.lerp(ball.high, torch.cartesian_prod(ticks, ticks)[:, None])
        inside = grid * (ball.radius / grid.norm(dim=2, keepdim=True)).clamp_max(1)
        outputs = logits(model, inside)
        worst = torch.einsum("nko,gno->gnk", weights, outputs).amax(dim=0)
    else:
        worst = exact_maxima(model, ball, weights)
    room = worst - at_rows(model, weights)

    with mock.patch.object(_certify._RowSearch, "_refutes", return_value=False):
        past, short = (
            certify_network(
                model, ball, near_the_edge(weights, worst, room, s), 40
            ).proved
            for s in (1e-4, -0.1)
        )
    assert not past.any()
    assert short.sum() >= 2


@pytest.mark.parametrize(("n_outputs", "n_functions"), [(1, 1), (3, 2)])
@pytest.mark.parametrize("n_inputs", [6, 60])
@pytest.mark.parametrize("attack", [attack_network, attack_other])
def test_attacks_come_near_the_exact_worst_case(
    attack, n_inputs, n_outputs, n_functions
):
    options = {"n_inputs": n_inputs, "n_classes": n_outputs, "eps": 2 / n_inputs}
    model, ball, _ = random_case(1, "linf", (8,), n_rows=6, **options)
    weights = 3 * normal(6, n_functions, n_outputs)
    worst = exact_maxima(model, ball, weights)
    head = DenseHead(model.layers)
    if attack is attack_other:
        last = nn.Linear(8, n_outputs)
        last.weight.data, last.bias.data = (v.float().t() for v in model.layers[0])
        head = ModuleHead(nn.Sequential(nn.ReLU(), last).requires_grad_(False))
    local = LocalModel(model.origin, model.factors, head)
    for share in -0.01, 0.05:
        criterion = near_the_edge(
            weights, worst, worst - at_rows(model, weights), share
        )
        u = attack(MarginAttack(), 0, local, ball, criterion).double()
        assert (u.any(dim=1) == (share > 0)).all()
        assert (is_met(criterion, logits(model, u)) == (share > 0)).all()


def test_another_class_is_the_general_criterion_of_its_contrasts():
    model, ball, labels = random_case(
        2, "l2", (24, 24), n_rows=16, n_inputs=12, eps=0.4
    )
    eye = torch.eye(3).double()
    weights = eye[(labels[:, None] + torch.tensor([1, 2])) % 3] - eye[labels, None]
    general = LinearCriterion(weights, torch.zeros(16, 2), tolerance=0.05)
    expected = certify_network(model, ball, OtherClass(labels, 0.05), 8).proved
    assert 0 < expected.sum() < 16
    assert torch.equal(certify_network(model, ball, general, 8).proved, expected)


@pytest.mark.parametrize(("n_outputs", "n_functions"), SHAPES)
def test_trees_are_decided_as_a_full_grid_decides_them(n_outputs, n_functions):
    pytest.importorskip("veritas")
    rng = np.random.default_rng(0)
    X = rng.integers(8, size=(200, 2)).astype(float)
    model = RandomForestClassifier(5, max_depth=4, random_state=0)
    model.fit(X, (X.sum(axis=1) + rng.integers(4, size=200)) // 4 % 3)
    X = X[:10]
    with mock.patch.object(_by_solver, "certify_trees", wraps=certify_trees) as solver:
        sr.RobustnessScorer("linf", 2.2, bounds=None)(model, X, model.predict(X))
    cells, ball, *_ = solver.call_args.args
    trees = [t._replace(values=t.values[:, :n_outputs]) for t in cells.forest.trees]
    forest = replace(cells.forest, trees=trees)
    cells = replace(cells, forest=forest, base=cells.base[:n_outputs])

    def totals(rows):
        return torch.tensor(5 * model.predict_proba(rows)[:, :n_outputs])

    weights = normal(10, n_functions, n_outputs)
    grid = torch.stack([totals(X + move) for move in product(range(-2, 3), repeat=2)])
    worst = torch.einsum("nko,gno->gnk", weights, grid).amax(dim=0)
    # The second call also shows that a proof of one criterion is not kept for another.
    for share in -1e-4, 1e-4:
        criterion = near_the_edge(weights, worst, 1, share)
        proved, u = certify_trees(cells, ball, criterion, 300)
        assert (proved == (share < 0)).all()
        assert (is_met(criterion, totals(X + u.numpy())) == (share > 0)).all()
    # `predict` cannot settle a tie of these.
    tied = near_the_edge(weights, worst, 1, 0.0)
    assert not certify_trees(cells, ball, tied, 300).proved.any()
