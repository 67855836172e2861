import numpy as np
import pytest
import torch
from joblib import Parallel, delayed
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from torch import nn

from skpca_robust import (
    PCAProjector,
    RobustMLPClassifier,
    RobustnessScorer,
    make_pipeline,
)


def quick(**params):
    settings = {"hidden_layer_sizes": (16,), "learning_rate": 0.02, "max_epochs": 5}
    return RobustMLPClassifier(**{**settings, "random_state": 0, **params})


def dropout_net():
    return nn.Sequential(
        nn.Linear(64, 16),
        nn.BatchNorm1d(16),
        nn.Dropout(),
        nn.ReLU(),
        nn.Linear(16, 10),
    )


def test_no_hidden_layer_is_logistic_regression():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 3))
    y = (X + rng.gumbel(size=X.shape)).argmax(axis=1)
    for weight in (None, {0: 3, 1: 1, 2: 0.5}, "balanced"):
        ours = quick(
            hidden_layer_sizes=(),
            alpha=0,
            batch_size=300,
            max_epochs=150,
            validation_size=None,
        )
        ours.set_params(class_weight=weight, learning_rate=0.1).fit(X, y)
        theirs = LogisticRegression(C=1e9, tol=1e-9, class_weight=weight).fit(X, y)
        assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-3)


@pytest.mark.parametrize("bottleneck", [None, 5])
def test_gradients_by_hand_are_autograds(digits, bottleneck):
    X, _, y, _ = digits
    mlp = quick(hidden_layer_sizes=(16, 8), bottleneck=bottleneck, max_epochs=1)
    start = clone(mlp).set_params(learning_rate=1e-30).fit(X, y)
    module = nn.Sequential()
    for depth, weight in enumerate(start.coefs_):
        layer = nn.Linear(*weight.shape)
        layer.weight.data = torch.tensor(weight.T).contiguous()
        layer.bias.data.zero_()
        module.extend([nn.ReLU(), layer] if depth > bool(bottleneck) else [layer])
    # In one full batch, the order of the rows does not matter.
    mlp.set_params(batch_size=len(y), max_epochs=5, alpha=1, class_weight={0: 5})
    ours = clone(mlp).fit(X, y)
    theirs = mlp.set_params(module=module, bottleneck=None).fit(X, y)
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-3)
    assert ours.history_[-1] == pytest.approx(theirs.history_[-1], rel=1e-4)


def test_bottleneck_is_a_linear_first_layer(digits):
    X, _, y, _ = digits
    mlp = quick(bottleneck=5).fit(X, y)
    (P, W, V), (p, w, v) = mlp.coefs_, mlp.intercepts_
    assert [P.shape, W.shape, V.shape] == [(64, 5), (5, 16), (16, 10)]
    assert_allclose(
        mlp.decision_function(X), np.maximum((X @ P + p) @ W + w, 0) @ V + v
    )
    assert mlp.score(X, y) > 0.7


@pytest.mark.parametrize("adversarial", [False, True])
def test_the_best_epoch_is_kept(digits, adversarial):
    X, _, y, _ = digits
    mlp = quick(
        adversarial=adversarial, learning_rate=0.1, max_epochs=60, patience=3
    ).fit(X, y)
    key = "valid_robust_accuracy" if adversarial else "valid_accuracy"
    assert mlp.history_[mlp.best_epoch_][key] == max(
        epoch[key] for epoch in mlp.history_
    )
    assert len(mlp.history_) == mlp.best_epoch_ + 1 + 3
    stopped = clone(mlp).set_params(max_epochs=mlp.best_epoch_ + 1).fit(X, y)
    assert_array_equal(stopped.coefs_[0], mlp.coefs_[0])


@pytest.mark.parametrize("params", [{}, {"module": dropout_net}])
def test_a_seed_gives_one_model_even_under_threads(digits, params):
    X, _, y, _ = digits
    state = torch.get_rng_state()
    mlp = quick(adversarial=True, attack_steps=2, max_epochs=2, **params)
    fits = Parallel(3, backend="threading")(
        delayed(clone(mlp).set_params(random_state=seed).fit)(X, y)
        for seed in (0, 0, 1)
    )
    first, again, other = (fit.decision_function(X) for fit in fits)
    assert_array_equal(first, again)
    assert not np.allclose(first, other)
    assert torch.equal(state, torch.get_rng_state())


def test_rows_sorted_by_class_are_shuffled(digits):
    X, X_test, y, y_test = digits
    order = np.argsort(y)
    assert (
        quick(batch_size=20, max_epochs=1).fit(X[order], y[order]).score(X_test, y_test)
        > 0.8
    )


@pytest.mark.parametrize("ending", [[], [nn.Softmax(dim=1)]])
def test_a_cnn_can_follow_a_reconstruction(digits, ending):
    X, X_test, y, y_test = digits
    torch.manual_seed(0)
    layers = [nn.Unflatten(1, (1, 8, 8)), nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Flatten()]
    cnn = nn.Sequential(*layers, nn.Linear(144, 10), *ending)
    before = cnn[1].weight.clone()
    mlp = quick(module=cnn, adversarial=True, attack_steps=2, eps=0.05)
    pipe = make_pipeline(PCAProjector(20, reconstruct=True), mlp).fit(X, y)
    assert torch.equal(cnn[1].weight, before)
    result = RobustnessScorer(eps=0.05).evaluate(pipe, X_test[:50], y_test[:50])
    assert 0.5 < result.robust_accuracy < result.accuracy


@pytest.mark.parametrize(("norm", "eps"), [("l1", 1.5), ("l2", 0.5), ("linf", 0.1)])
def test_adversarial_training_raises_robust_accuracy(digits, norm, eps):
    X, X_test, y, y_test = digits
    attack = {"adversarial": True, "norm": norm, "eps": eps}
    normal, *hardened = (
        RobustnessScorer(norm, eps)(
            quick(hidden_layer_sizes=(64,), max_epochs=15, **params).fit(X, y),
            X_test,
            y_test,
        )
        for params in ({}, attack, attack | {"attack": "fast"})
    )
    assert min(hardened) > normal + 0.05


def test_ctrl_c_is_not_swallowed(digits):
    class Interrupted(nn.Linear):
        def forward(self, X):
            if self.training:
                raise KeyboardInterrupt
            return super().forward(X)

    with pytest.raises(KeyboardInterrupt):
        quick(module=Interrupted(64, 10)).fit(digits[0], digits[2])


@pytest.mark.parametrize("size", [0.1, 3])
def test_tiny_data_and_a_class_of_one_row(size):
    X, y = np.c_[np.eye(3)[[0, 0, 0, 1, 1, 2]], np.ones(6)], list("aaabbc")
    mlp = quick(max_epochs=100, patience=None, validation_size=size, adversarial=True)
    assert list(mlp.fit(X, y).predict(X)) == y


def test_progress_shows_only_when_asked(digits, capsys):
    for verbose in (0, 1):
        quick(verbose=verbose, max_epochs=2).fit(digits[0], digits[2])
        assert ("2/2" in capsys.readouterr().err) == bool(verbose)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"learning_rate": 1e4}, "diverged.*Lower learning_rate"),
        ({"learning_rate": 1e30}, "diverged.*Lower learning_rate"),
        ({"device": "cuda:99"}, "Use device='cpu'"),
        ({"device": "gpu"}, "'cpu' or 'cuda'"),
        ({"norm": "inf"}, "norm must be"),
        ({"norm": ("l1", "l2")}, "one eps for each"),
        ({"validation_size": 5000}, "leaves too few"),
        ({"validation_size": 1.0}, "validation_size"),
        ({"hidden_layer_sizes": (0,)}, "hidden_layer_sizes"),
        ({"module": nn.Linear(64, 3)}, "3 outputs, but y has 10"),
        ({"module": nn.Linear(5, 10)}, "flat rows of 64"),
        ({"module": nn.Linear(64, 10), "bottleneck": 3}, "bottleneck=None"),
        ({"class_weight": {0: -1}}, "not negative"),
        ({"attack": "fgsm"}, "attack must be one of"),
        ({"loss": "kl"}, "loss must be one of"),
        ({"alpha": -1}, "alpha"),
        ({"trades_weight": np.inf}, "trades_weight"),
        ({"warmup_epochs": -1}, "warmup_epochs"),
    ],
)
def test_bad_settings_name_the_fix(digits, params, message):
    with pytest.raises(ValueError, match=message):
        quick(**params).fit(digits[0], digits[2])
