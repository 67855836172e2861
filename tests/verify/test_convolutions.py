"""Bounds on sparse layers, skip connections and maxima."""

from dataclasses import replace
from functools import cache
from unittest import mock

import numpy as np
import pytest
import torch
from scipy import sparse
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close

from skpca_robust.attacks._margin import MarginAttack, attack_network
from skpca_robust.data._tensors import to_tensor
from skpca_robust.graph._criterion import OtherClass
from skpca_robust.graph._heads import DenseHead
from skpca_robust.graph._local import LocalModel
from skpca_robust.graph._relaxed import ReluModel
from skpca_robust.graph._sparse import SparseMatrix
from skpca_robust.threat._norms import BALLS
from skpca_robust.verify import _certify, _linear, _program
from tests.small_networks import (
    certify,
    certify_linear,
    exact_margin,
    random_case,
)
from tests.verify.lowered import Skip, lowered

NETS = {
    "strided": lambda: [
        nn.Conv2d(1, 3, 2, 2),
        nn.ReLU(),
        nn.Conv2d(3, 4, 2),
        nn.ReLU(),
    ],
    "skip": lambda: [nn.Conv2d(1, 2, 2, 2), nn.ReLU(), Skip(2)],
    "max": lambda: [nn.Conv2d(1, 2, 3), nn.MaxPool2d(2), Skip(2), nn.ReLU()],
}
EPS = {"l1": 1.5, "l2": 0.7, "linf": 0.15}


def ball_around(X, norm, eps):
    radius = torch.full_like(X[:, :1], eps)
    return BALLS[norm](radius, (-X).maximum(-radius), (1 - X).minimum(radius))


@torch.no_grad()
def convolutional(make, size, n_rows, rank):
    """Return a network as a function of the rows, its lowering, and some rows."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        net = nn.Sequential(*make(), nn.Flatten())
        net.append(nn.Linear(net(torch.zeros(1, 1, size, size)).shape[1], 3)).double()
        X = torch.rand(n_rows, size**2, dtype=torch.float64)
        V = torch.linalg.qr(torch.randn(size**2, rank).double())[0].T if rank else None
    for weight in net.requires_grad_(False).parameters():
        weight *= 2

    def real(rows):
        return net((rows @ V.T @ V if rank else rows).view(-1, 1, size, size))

    return real, lowered(net, (1, size, size), X, V), X


@cache
def small(name, rank):
    return convolutional(NETS[name], 6, 5, rank)


def in_dense_form(model):
    layers = [(weight.to_dense(), bias) for weight, bias in model.layers]
    return replace(model, factors=[f.to_dense() for f in model.factors], layers=layers)


def bounds_of(model, ball):
    ((_, bounds),) = _linear.in_blocks(model, ball)
    return bounds


def extreme_points(local, ball, row, generator):
    """Return random points of a row's ball, and some that push each unit either way."""
    n_units = sum(part.shape[1] for part in local.head.forward(local.origin))
    copies = torch.full((2 * n_units,), row)
    model, ball = local[copies], ball[copies]
    signs = torch.cat([torch.eye(n_units), -torch.eye(n_units)]).double()
    points = [ball.random_start(generator)]
    for _ in range(3):
        u = points[-1].clone().requires_grad_()
        units = torch.cat(model.head.forward(model.features(u)), dim=1)
        points.append(ball.linear_maximiser(torch.autograd.grad(units, u, signs)[0]))
    return torch.cat(points)


def is_proved(model, ball, labels, rise):
    """Add to the logits, and hide no false proof behind a counterexample."""
    *earlier, (weight, bias) = model.layers
    raised = replace(model, layers=[*earlier, (weight, bias + rise)])
    with mock.patch.object(_certify._RowSearch, "_refutes", return_value=False):
        return bool(certify(raised, ball, labels, 32).proved)


def test_a_sparse_matrix_acts_as_its_dense_form():
    array = sparse.coo_array(([1, -2, 3, 4, 0], ([0, 0, 2, 2, 1], [0, 3, 1, 1, 2])))
    matrix, dense = (
        SparseMatrix.of(array, "cpu"),
        torch.tensor(array.toarray()).double(),
    )
    values = torch.arange(24.0).double().view(2, 4, 3).sin()
    assert (len(matrix), matrix.shape) == (3, (3, 4))
    assert matrix.count_nonzero(dim=0).tolist() == [1, 1, 0, 1]
    assert_close(values @ matrix, values @ dense)
    assert_close(values[0] @ matrix.abs(), values[0] @ dense.abs())
    assert_close(matrix @ values, dense @ values)
    assert_close((matrix.T @ matrix).to_dense(), dense.T @ dense)
    assert_close(values.float() @ matrix.to(torch.float32), (values @ dense).float())
    assert (values[:0] @ matrix).shape == (0, 4, 4)


@pytest.mark.parametrize("name", NETS)
def test_the_lowering_has_the_outputs_and_the_gradient_of_the_network(name):
    real, local, X = small(name, 8)
    u = (X.flip(0) - X).requires_grad_()
    (expected,) = torch.autograd.grad(real(X + u)[:, 0].sum(), u)
    u = u.detach()
    assert_close(local.logits(u), real(X + u))
    first = torch.eye(3).double()[[0] * len(X)]
    gradient = local.head.gradient([local.features(u)], lambda logits: first)
    assert_close(local.to_input(gradient), expected)


@pytest.mark.parametrize("rank", [0, 8])
@pytest.mark.parametrize("name", NETS)
@pytest.mark.parametrize("norm", BALLS)
def test_no_point_passes_a_linear_bound(norm, name, rank):
    real, local, X = small(name, rank)
    ball, criterion = ball_around(X, norm, EPS[norm]), OtherClass(real(X).argmax(dim=1))
    bounds, generator = (
        bounds_of(*local.relaxed(ball)),
        torch.Generator().manual_seed(0),
    )
    for row in range(len(X)):
        u = extreme_points(local, ball, row, generator)
        copies = torch.full((len(u),), row)
        *hidden, _ = local.head.forward(local[copies].features(u))
        for values, (lower, upper) in zip(hidden, bounds.ranges, strict=True):
            assert ((lower[row] <= values) & (values <= upper[row])).all()
        margins = criterion[copies].each(real(X[row] + u))
        assert (margins <= bounds.margins(criterion)[row]).all()


@pytest.mark.parametrize("name", NETS)
@pytest.mark.parametrize("norm", BALLS)
def test_dense_sparse_and_chunked_bounds_agree(monkeypatch, norm, name):
    real, local, X = small(name, 8)
    model, ball = local.relaxed(ball_around(X, norm, EPS[norm]))
    model = replace(
        model, gain=X - 0.3, slack=[(w.abs(), b.abs()) for w, b in model.layers]
    )
    whole, plain = bounds_of(model, ball), bounds_of(in_dense_form(model), ball)
    criterion = OtherClass(real(X).argmax(dim=1))
    margins = whole.margins(criterion)
    monkeypatch.setattr(_linear, "MOST_DENSE", 100)
    monkeypatch.setattr(_linear._blocks, "__defaults__", (1000,))
    chunked = _linear.LinearBounds(in_dense_form(model), ball, None)
    assert_close(chunked.ranges, whole.ranges)
    assert_close(chunked.errors, whole.errors)
    assert_close(chunked.margins(criterion), margins)
    # Skipping the stable units loses nothing on the others.
    is_unstable = whole.is_unstable(1)
    assert (whole.ranges[1][1] <= plain.ranges[1][1] + 1e-12)[is_unstable].all()


@pytest.mark.parametrize("name", NETS)
@pytest.mark.parametrize("norm", BALLS)
def test_tuning_improves_on_linear_bounds_and_never_passes_an_attack(norm, name):
    real, local, X = small(name, 8)
    n_tighter = 0
    for row in torch.arange(2)[:, None]:
        ball, label = (
            ball_around(X[row], norm, 2 * EPS[norm]),
            real(X[row]).argmax(dim=1),
        )
        u = extreme_points(local[row], ball, 0, torch.Generator().manual_seed(0))
        margins = OtherClass(label.expand(len(u))).each(real(X[row] + u))
        worst, target = margins.amax(dim=0).max(dim=0)
        model, ball = local[row].relaxed(ball)
        by_lines = bounds_of(model, ball).margins(OtherClass(label))[0, target]
        rise = torch.full((3,), -100.0).double()
        rise[label], rise[target] = 0, 1e-5 - worst
        assert not is_proved(model, ball, label, rise)
        rise[target] = -by_lines.lerp(worst, 0.15)
        n_tighter += is_proved(model, ball, label, rise)
    # The quadratic bound is loose in L1.
    assert n_tighter or norm == "l1"


@pytest.mark.parametrize("hidden", [(8,), (5, 5)], ids=str)
@pytest.mark.parametrize("norm", ["l1", "linf"])
@pytest.mark.parametrize("n_inputs", [3, 6])
def test_units_that_skip_the_relu_are_proved_up_to_the_exact_worst_case(
    norm, hidden, n_inputs
):
    """The integer program sees each such unit as relu(t) - relu(-t)."""
    n_proved = 0
    for seed in range(4):
        model, ball, labels = random_case(
            seed, norm, hidden, n_inputs=n_inputs, n_classes=2
        )
        passes = [torch.arange(width) % 3 == 0 for width in hidden]
        weights = [model.factors[0], *(weight for weight, _ in model.layers)]
        biases = [model.origin, *(bias for _, bias in model.layers)]
        for i, mask in enumerate(passes):
            weights[i] = torch.cat([weights[i], -weights[i][:, mask]], dim=1)
            biases[i] = torch.cat([biases[i], -biases[i][..., mask]], dim=-1)
            weights[i + 1] = torch.cat([weights[i + 1], -weights[i + 1][mask]])
        layers = [*zip(weights[1:], biases[1:], strict=True)]
        doubled = ReluModel(biases[0], weights[:1], layers, 0 * biases[0])
        target = 1 - int(labels)
        worst = exact_margin(doubled, ball, int(labels), target)
        layers = [(SparseMatrix.of(sparse.csr_array(w)), b) for w, b in model.layers]
        model, rise = (
            replace(model, layers=layers, passes=passes),
            torch.eye(2).double(),
        )
        assert not is_proved(model, ball, labels, (1e-4 - worst) * rise[target])
        n_proved += is_proved(model, ball, labels, (-0.1 - worst) * rise[target])
    assert n_proved >= 2


def test_the_attack_on_a_lowered_network_fools_the_real_one():
    real, local, X = small("max", 8)
    ball, labels = ball_around(X, "linf", 0.5), real(X).argmax(dim=1)
    u = attack_network(MarginAttack(), 0, local, ball, OtherClass(labels)).double()
    has_fallen = real(X + u).argmax(dim=1) != labels
    assert has_fallen.any()
    assert torch.equal(has_fallen, u.any(dim=1))
    assert not certify(*local.relaxed(ball), labels, 8).proved[has_fallen].any()


def test_rounding_counts_a_columns_own_terms_and_a_passing_units_magnitude():
    one = torch.ones(1, 100, dtype=torch.float64)
    weight = torch.zeros(100, 2, dtype=torch.float64)
    weight[:3, 0], weight[:, 1] = 1, 1
    ball = BALLS["linf"](one[:, :1], 0 * one[:, :1], 0 * one[:, :1])
    for matrix in weight, SparseMatrix.of(sparse.csr_array(weight)):
        layers = [(matrix, 0 * weight[0])]
        model = ReluModel(-one, [one], layers, 0 * one, passes=[one[0] > 0])
        expected = np.array([5 * 3, (4 + 2 * 101**0.5) * 100]) * 2.0**-24
        np.testing.assert_allclose(bounds_of(model, ball).errors[1][0], expected, 1e-4)


def test_a_row_that_is_too_large_is_left_to_linear_bounds(monkeypatch):
    model, ball, labels = random_case(
        2, "l2", (24, 24), n_rows=16, n_inputs=12, eps=0.4
    )
    by_lines = certify_linear(model, ball, labels)
    assert certify(model, ball, labels, 8).proved.sum() > by_lines.sum()
    monkeypatch.setattr(_program, "_MOST_VARIABLES", 4)
    assert torch.equal(certify(model, ball, labels, 8).proved, by_lines)


class Largest(TorchFunctionMode):
    """Note the most entries in any dense tensor."""

    size = 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and not result.is_sparse:
            self.size = max(self.size, result.numel())
        return result


@pytest.mark.parametrize("rank", [0, 40])
def test_ten_thousand_units_are_bounded_without_a_large_matrix(rank):
    def layers():
        first = nn.Conv2d(1, 16, 3), nn.ReLU(), nn.MaxPool2d(2)
        return [*first, nn.Conv2d(16, 32, 3), nn.ReLU(), nn.MaxPool2d(2)]

    real, local, X = convolutional(layers, 28, 2, rank)
    ball = ball_around(X, "l2", 1.0)
    ball.radius[0], ball.low[0], ball.high[0] = 1e-3, -1e-3, 1e-3
    with Largest() as largest:
        proved = certify(*local.relaxed(ball), real(X).argmax(dim=1), 300).proved
    assert proved.tolist() == [True, False]
    assert largest.size <= 2**22


def test_a_large_sparse_tensor_stays_sparse_in_a_proof():
    width = 3000
    factor = to_tensor(sparse.eye_array(width), torch.device("cpu"), torch.float64)
    X = torch.full((2, width), 0.5, dtype=torch.float64)
    weight = torch.cat([X[:1], -X[:1]]).T
    head = DenseHead([(weight, torch.tensor([-1000.0, 0]).double())])
    ball = ball_around(X, "linf", 0.1)
    ball.low[1], ball.radius[1] = -0.2, 0.2
    with Largest() as largest:
        relaxed = LocalModel(X, [factor], head).relaxed(ball)
        proved = certify(*relaxed, torch.zeros(2).long(), 1).proved
    assert proved.tolist() == [True, False]
    assert largest.size < width**2
