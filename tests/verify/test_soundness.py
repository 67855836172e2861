"""No row is proved that a grid or an integer program refutes, even by a hair."""

from dataclasses import replace
from functools import cache
from unittest import mock

import numpy as np
import pytest
import torch

from skpca_robust.graph._relaxed import ReluModel
from skpca_robust.threat._ball import Ball
from skpca_robust.threat._norms import BALLS
from skpca_robust.verify import _certify, _lagrangian, _linear, _quadratic, _vertices
from skpca_robust.verify._program import Problem, Program
from tests.small_networks import (
    certify,
    certify_linear,
    exact_margin,
    grid_margins,
    logits,
    random_case,
    with_logit_raised,
)

SHAPES = [(), (8,), (5, 5), (4, 4, 4)]
HAIR = 1e-4


@cache
def knife_edges(norm, hidden):
    """Return rows whose worst margin is 0, each with the margin that it starts from."""
    cases = []
    for seed in range(6):
        options = {"gain": seed % 2, "n_classes": 2}
        if norm != "l2":
            options |= {"n_inputs": 6, "components": (3 + seed // 2,)}
            options |= {"error": 0.1 * (seed % 3)}
        model, ball, labels = random_case(seed, norm, hidden, **options)
        label, target = int(labels), 1 - int(labels)
        if norm == "l2":
            worst = float(grid_margins(model, ball, label)[target])
        else:
            worst = exact_margin(model, ball, label, target)
        model = with_logit_raised(model, target, -worst)
        at_row = logits(model, 0 * ball.low)[0]
        room = float(at_row[label] - at_row[target])
        if room > 0.01:
            cases.append((model, ball, labels, room))
    return cases


def proofs(norm, hidden, share):
    """Yield the verdicts once the worst margin is `share` of the room above 0.

    The search for counterexamples is off, so that it can hide no false proof.
    """
    for model, ball, y, room in knife_edges(norm, hidden):
        raised = with_logit_raised(model, 1 - int(y), share * room)
        with mock.patch.object(_certify._RowSearch, "_refutes", return_value=False):
            verdicts = certify(raised, ball, y, 64 if len(hidden) == 1 else 32)
        yield bool(verdicts.proved)


@pytest.mark.parametrize("hidden", SHAPES, ids=str)
@pytest.mark.parametrize("norm", BALLS)
def test_proofs_stop_short_of_the_exact_worst_case(norm, hidden):
    assert not any(proofs(norm, hidden, HAIR))
    assert sum(proofs(norm, hidden, -0.05)) >= 2


def shrink_support(patch):
    support = Ball.support
    patch.setattr(Ball, "support", lambda *args: 0.99 * support(*args))


def shrink_image(patch):
    support = Ball.support

    def smaller(ball, gradient):
        is_image = gradient.shape[1] > 2
        return support(ball, gradient) * (0.98 if is_image else 1)

    patch.setattr(Ball, "support", smaller)


def shrink_ranges(patch):
    support = Ball.loose_support

    def smaller(ball, gradient):
        is_range = gradient.shape[1] > 2
        return support(ball, gradient) * (0.9 if is_range else 1)

    patch.setattr(Ball, "loose_support", smaller)


def shrink_ellipsoid(patch):
    covering = _lagrangian.Ellipsoid.covering

    def smaller(*args):
        ellipsoid = covering(*args)
        return ellipsoid._replace(axes=0.99 * ellipsoid.axes)

    patch.setattr(_lagrangian.Ellipsoid, "covering", smaller)


def shrink_objective(patch):
    problem = Program.problem

    def lower(*args):
        whole = problem(*args)
        whole.objective[0] -= 0.005
        return whole

    patch.setattr(Program, "problem", lower)


def shrink_errors(patch):
    init = _linear.LinearBounds.__init__

    def smaller(self, model, *args):
        init(self, replace(model, error=0.9 * model.error), *args)

    patch.setattr(_linear.LinearBounds, "__init__", smaller)


def shrink_vertices(patch):
    part = _vertices.VertexBound._relu_part

    def smaller(*args):
        level, rises = part(*args)
        return level, 0.95 * rises

    patch.setattr(_vertices.VertexBound, "_relu_part", smaller)


def drop_a_branch(patch):
    split = Problem.split
    patch.setattr(
        Problem, "split", lambda self, unit, active: split(self, unit, active=False)
    )


@pytest.mark.parametrize(
    ("sabotage", "norm", "hidden"),
    [
        (shrink_support, "l2", ()),
        (shrink_image, "l2", (5, 5)),
        (shrink_ranges, "linf", (8,)),
        (shrink_ellipsoid, "l2", (8,)),
        (shrink_ellipsoid, "linf", (5, 5)),
        (shrink_objective, "l2", (4, 4, 4)),
        (shrink_errors, "linf", (8,)),
        (shrink_vertices, "l1", (8,)),
        (drop_a_branch, "linf", (8,)),
    ],
)
def test_a_slightly_unsound_bound_is_caught(monkeypatch, sabotage, norm, hidden):
    sabotage(monkeypatch)
    assert any(proofs(norm, hidden, HAIR))


def test_the_float32_tuner_cannot_prove_anything_by_itself(monkeypatch):
    worst_case = _quadratic._worst_case

    def hopeful(*args):
        worst = worst_case(*args)
        return worst and worst._replace(bound=worst.bound - 1)

    monkeypatch.setattr(_quadratic, "_worst_case", hopeful)
    assert not any(proofs("linf", (5, 5), HAIR))


@pytest.mark.parametrize("hidden", SHAPES[1:], ids=str)
@pytest.mark.parametrize("norm", BALLS)
def test_rows_of_two_inputs_are_decided_and_rightly(norm, hidden):
    wide = tuple(2 * width for width in hidden)
    verdicts = []
    for seed in range(2):
        model, ball, labels = random_case(seed, norm, wide, n_rows=25, gain=seed)
        proved, u = certify(model, ball, labels, 60)
        broken = logits(model, u).argmax(dim=1) != labels
        assert torch.equal(broken, u.any(dim=1))
        assert ((ball.low <= u) & (u <= ball.high)).all()
        assert (ball.lengths(u) <= ball.radius * (1 + 1e-15)).all()
        for row in proved.nonzero():
            assert grid_margins(model[row], ball[row], int(labels[row])).max() == 0
        verdicts.append(torch.stack([proved, broken]))
    proved, broken = torch.hstack(verdicts).double().mean(dim=1)
    assert min(proved, broken) > 0
    assert proved + broken >= 0.97


@pytest.mark.parametrize("norm", BALLS)
def test_the_support_is_exact_and_sound_under_a_poor_maximiser(norm):
    _, ball, _ = random_case(0, norm, (), n_rows=40, n_inputs=30, eps=2)
    gradient = torch.tensor(np.random.default_rng(0).normal(size=(40, 30)) ** 3)
    best = (ball.linear_maximiser(gradient) * gradient).sum(dim=1, keepdim=True)
    np.testing.assert_allclose(ball.support(gradient[:, None]), best, rtol=1e-10)
    assert (
        replace(ball, n_sorted=1).support(gradient[:, None]) > best * (1 - 1e-12)
    ).all()


def test_a_margin_that_float32_loses_is_not_proved():
    """Class 0 leads by 1e-9 of its logit, and in float32 the two are equal."""
    one = torch.ones(1, 1, dtype=torch.float64)
    weight = torch.tensor([[1 + 1e-9, 1]], dtype=torch.float64)
    ball, labels = BALLS["linf"](one / 2, -one / 2, one / 2), torch.tensor([0])
    for lead, is_proved in [(0, False), (1e-5, True)]:
        layers = [(weight, torch.tensor([lead, 0], dtype=torch.float64))]
        model = ReluModel(one, [one], layers, 0 * one)
        assert certify(model, ball, labels, 50).proved.item() is is_proved


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
@pytest.mark.parametrize("hidden", SHAPES[:3], ids=str)
def test_an_unbounded_error_proves_nothing(hidden, value):
    model, ball, labels = random_case(0, "l2", hidden, n_rows=5, eps=1e-3)
    assert certify_linear(model, ball, labels).all()
    model.error[:, 0] = value
    assert not certify(model, ball, labels, 20).proved.any()


@pytest.mark.parametrize("norm", BALLS)
def test_the_least_likely_of_many_classes_is_bounded(norm):
    model, ball, labels = random_case(0, norm, (8,), n_classes=60, eps=0.01)
    assert certify(model, ball, labels, 50).proved
    # A steep unit that is off at the row lifts only the last class.
    first, (weight, bias) = model.factors[0], model.layers[0]
    last = logits(model, 0 * ball.low).argmin()
    first[:, 0] = torch.stack(
        [(ball.high + ball.low + 1e-9)[0, 0].sign(), weight.new_zeros(())]
    )
    weight[0], weight[0, last], model.origin[0, 0] = 0, 1e5, -ball.radius.item() / 2
    bias[labels] += 5
    proved, u = certify(model, ball, labels, 50)
    assert not proved
    assert logits(model, u).argmax() == last
