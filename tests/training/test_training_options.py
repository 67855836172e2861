"""Each option of training, against something that shares no code with it."""

import pickle
import signal
from contextlib import suppress

import numpy as np
import pytest
import sklearn.pipeline
import skops.io
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_softmax, rel_entr, softmax
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from skorch import NeuralNet, callbacks
from torch import nn

from skpca_robust import (
    PCAProjector,
    RandomProjector,
    RobustMLPClassifier,
    make_pipeline,
)

RNG = np.random.default_rng(0)
X = RNG.uniform(0.2, 0.8, (120, 3))
Y = (8 * X + RNG.gumbel(size=X.shape)).argmax(axis=1)
FULL_BATCH = {"batch_size": 10_000, "validation_size": None}
ATTACKS = [
    {},
    {"adversarial": True, "attack_steps": 2, "warmup_epochs": 3},
    {"adversarial": True, "attack_steps": 2, "attack": "fast", "loss": "trades"},
]


def small(**params):
    settings = {"hidden_layer_sizes": (8,), "learning_rate": 0.02, "max_epochs": 4}
    return RobustMLPClassifier(
        **{**settings, "batch_size": 40, "random_state": 0, **params}
    )


def column(mlp, name):
    return [epoch[name] for epoch in mlp.history_]


class Recorder(nn.Linear):
    """A linear network that keeps each batch that it is trained on."""

    def __init__(self, n_classes=3):
        super().__init__(3, n_classes)
        self.weight.data, self.seen = torch.eye(3)[:n_classes] * 4, []
        self.bias.data.zero_()

    def forward(self, rows):
        if self.training:
            self.seen.append(rows.numpy(force=True).copy())
        return super().forward(rows)


def test_alpha_and_weights_give_penalised_logistic_regression():
    weights = np.random.default_rng(1).exponential(3, len(Y))
    ours = small(hidden_layer_sizes=(), alpha=4, learning_rate=0.1, **FULL_BATCH)
    ours.set_params(max_epochs=200).fit(X - 0.5, Y, weights)
    theirs = LogisticRegression(C=1 / 4, tol=1e-10).fit(X - 0.5, Y, weights)
    assert_allclose(ours.coefs_[0], theirs.coef_.T, atol=1e-3)


@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize("params", [{}, {"adversarial": True, "attack": "fast"}])
def test_a_whole_weight_is_a_repeated_row(params, class_weight):
    counts = np.arange(len(Y)) % 3 + (Y == 0)
    mlp = small(alpha=1, class_weight=class_weight, **FULL_BATCH, **params)
    weighted = clone(mlp).fit(X, Y, sample_weight=counts)
    repeated = clone(mlp).fit(X.repeat(counts, axis=0), Y.repeat(counts))
    assert_array_equal(weighted.predict_proba(X), repeated.predict_proba(X))
    assert_allclose(
        column(weighted, "train_loss"), column(repeated, "train_loss"), 1e-5
    )
    assert not np.allclose(mlp.fit(X, Y).coefs_[0], weighted.coefs_[0], atol=1e-3)


@pytest.mark.parametrize("unit", [1e-60, 1, 1e60])
def test_rows_of_weight_zero_are_absent_and_the_unit_is_free(unit):
    kept = np.arange(len(Y)) >= 10
    weighted, absent = small().fit(X, Y, unit * kept), small().fit(X[kept], Y[kept])
    assert weighted.history_ == absent.history_


def test_validation_scores_are_weighted():
    class HeldOut(callbacks.Callback):
        def on_epoch_end(self, net, dataset_valid, **kwargs):
            net.history.record("rows", dataset_valid.indices)

    weights = np.random.default_rng(1).exponential(size=len(Y))
    mlp = small(validation_size=50, callbacks=[HeldOut()]).fit(X, Y, weights)
    best = mlp.history_[mlp.best_epoch_]
    rows = best["rows"]
    expected = accuracy_score(
        Y[rows], mlp.predict(X[rows]), sample_weight=weights[rows]
    )
    assert best["valid_accuracy"] == pytest.approx(expected)


def test_weights_reach_the_classifier_with_or_without_routing():
    weights = 1.0 + (Y == 0)
    pipe = make_pipeline(PCAProjector(2), small(adversarial=True, attack="fast"))
    named = clone(pipe).fit(X, Y, robustmlpclassifier__sample_weight=weights)
    with config_context(enable_metadata_routing=True):
        pipe[-1].set_fit_request(sample_weight=True)
        pipe.fit(X, Y, sample_weight=weights)
    assert named[-1].history_ == pipe[-1].history_ != clone(pipe).fit(X, Y)[-1].history_


@pytest.mark.parametrize("weights", [[1, 2], -np.ones(120), np.full(120, np.nan), 0])
def test_bad_weights_are_refused(weights):
    with pytest.raises(ValueError, match="sample_weight"):
        small().fit(X, Y, weights)


@pytest.mark.parametrize(
    "params",
    [
        *ATTACKS,
        {"module": Recorder(), "validation_size": None},
        {"bottleneck": 2, "learning_rate": 1.0},
        {"callbacks": [callbacks.LRScheduler("ExponentialLR", gamma=0.5)]},
        {
            "callbacks": [
                callbacks.LRScheduler("StepLR", step_every="batch", step_size=4)
            ]
        },
    ],
)
def test_warm_fits_add_up_to_a_long_one(params):
    long = small(max_epochs=6, **params).fit(X, Y)
    warm = small(max_epochs=2, warm_start=True, **params)
    warm.fit(X, Y).fit(X, Y).fit(X, Y)
    assert (warm.history_, warm.best_epoch_) == (long.history_, long.best_epoch_)
    assert_array_equal(warm.decision_function(X), long.decision_function(X))


def test_a_warm_start_survives_skops():
    warm = small(max_epochs=2, warm_start=True).fit(X, Y)
    saved = skops.io.dumps(warm)
    untrusted = skops.io.get_untrusted_types(data=saved)
    assert all(name.endswith(".RobustMLPClassifier") for name in untrusted)
    loaded = skops.io.loads(saved, trusted=untrusted)
    assert loaded.fit(X, Y).history_ == small().fit(X, Y).history_


def test_a_cold_fit_can_be_hardened_later():
    mlp = small(module=Recorder(), random_state=None, learning_rate=1e-9, **FULL_BATCH)
    first = mlp.fit(X, Y).module_
    mlp.set_params(warm_start=True, adversarial=True, attack="fast", warmup_epochs=4)
    mlp.fit(X, Y)
    assert (len(first.seen), len(mlp.history_)) == (4, 8)
    assert np.all(np.diff(column(mlp, "train_loss")[3:]) > 0.01)


@pytest.mark.parametrize(
    ("params", "labels"),
    [
        ({"hidden_layer_sizes": (9,)}, Y),
        ({"hidden_layer_sizes": (), "bottleneck": 8}, Y),
        ({"module": Recorder()}, Y),
        ({}, Y + 1),
    ],
)
def test_a_warm_start_refuses_another_network(params, labels):
    mlp = small(warm_start=True, max_epochs=1).fit(X, Y)
    with pytest.raises(ValueError, match="warm_start=False"):
        mlp.set_params(**params).fit(X, labels)


@pytest.mark.parametrize("attack", ["pgd", "fast"])
def test_the_radius_ramps_up_batch_by_batch(attack):
    rows, labels = np.full((40, 3), 0.5), np.arange(40) % 2
    mlp = small(module=Recorder(2), adversarial=True, attack=attack, warmup_epochs=2)
    mlp.set_params(batch_size=20, max_epochs=3, validation_size=None).fit(rows, labels)
    radii = [np.abs(batch - 0.5).max() for batch in mlp.module_.seen]
    assert_allclose(radii, [0.025, 0.05, 0.075, 0.1, 0.1, 0.1], atol=1e-6)


def test_patience_waits_for_the_ramp():
    mlp = small(adversarial=True, attack_steps=1, learning_rate=1e-30, patience=2)
    mlp.set_params(max_epochs=20, warmup_epochs=4, batch_size=1)
    assert len(mlp.fit(X, Y).history_) == 6
    with pytest.raises(ValueError, match="never meet the full eps"):
        mlp.set_params(max_epochs=1).fit(X, Y)


@pytest.mark.parametrize("attack", ["pgd", "fast"])
def test_trades_is_its_formula(attack):
    class Gradient(callbacks.Callback):
        def on_grad_computed(self, net, named_parameters, batch, **kwargs):
            net.history.record("labels", batch[1].cpu().numpy())
            _, weight = next(iter(named_parameters))
            net.history.record("gradient", weight.grad.cpu().numpy())

    mlp = small(module=Recorder(), adversarial=True, attack=attack, loss="trades")
    mlp.set_params(
        trades_weight=2.5, max_epochs=1, callbacks=[Gradient()], **FULL_BATCH
    )
    (epoch,) = mlp.fit(X, Y).history_
    clean, moved = np.split(mlp.module_.seen[0].astype(float), 2)

    def divergence(rows, W):
        return rel_entr(softmax(clean @ W.T, 1), softmax(rows @ W.T, 1)).sum(axis=-1)

    def trades(W):
        own = log_softmax(clean @ W.T, 1)[np.arange(len(Y)), epoch["labels"]]
        return np.mean(2.5 * divergence(moved, W) - own)

    W, nudges = 4 * np.eye(3), 1e-6 * np.eye(9).reshape(9, 3, 3)
    assert epoch["train_loss"] == pytest.approx(trades(W), rel=1e-5)
    numeric = [(trades(W + h) - trades(W - h)) / 2e-6 for h in nudges]
    assert_allclose(epoch["gradient"].ravel(), numeric, atol=1e-6)
    # The divergence is convex in the row, so its peak is at a corner of the ball.
    corners = 0.2 * np.array(list(np.ndindex(2, 2, 2))) - 0.1
    peak = np.max([divergence(clean + corner, W) for corner in corners], axis=0)
    assert 0.75 < divergence(moved, W).sum() / peak.sum() <= 1 + 1e-5


def test_a_schedule_sets_the_learning_rate():
    schedule = callbacks.LRScheduler("StepLR", step_size=2, gamma=0.0)
    mlp = small(callbacks=[("schedule", schedule)], validation_size=None).fit(X, Y)
    assert column(mlp, "event_lr") == [0.02, 0.02, 0, 0]
    stopped = small(max_epochs=2, validation_size=None).fit(X, Y)
    assert_array_equal(mlp.coefs_[0], stopped.coefs_[0])
    assert not hasattr(schedule, "lr_scheduler_")


def test_early_stopping_ends_the_fit_and_keeps_the_model():
    stop = callbacks.EarlyStopping(patience=2, threshold=0.99)
    mlp = small(max_epochs=50, callbacks=[stop]).fit(X, Y)
    assert_array_equal(mlp.coefs_[0], small(max_epochs=3).fit(X, Y).coefs_[0])
    assert len(mlp.history_) == 3


def test_skorchs_other_callbacks_work(tmp_path, capsys):
    hooks = [
        callbacks.EpochScoring("accuracy", lower_is_better=False, name="cached"),
        callbacks.EpochScoring("neg_log_loss", name="afresh", use_caching=False),
        callbacks.GradientNormClipping(1e-3),
        callbacks.Freezer("weight0"),
        callbacks.Checkpoint(dirname=tmp_path),
        callbacks.EpochTimer(),
        callbacks.ProgressBar(),
        callbacks.PrintLog(),
    ]
    mlp = clone(small(callbacks=hooks, validation_size=60, alpha=1, verbose=1)).fit(
        X, Y
    )
    assert_allclose(column(mlp, "cached"), column(mlp, "valid_accuracy"))
    assert_allclose(column(mlp, "afresh"), -np.array(column(mlp, "valid_loss")), 1e-5)
    untrained = small(learning_rate=1e-30, max_epochs=1).fit(X, Y)
    assert_array_equal(mlp.coefs_[0], untrained.coefs_[0])
    assert not np.allclose(mlp.coefs_[1], untrained.coefs_[1])
    assert (tmp_path / "params.pt").exists()
    assert "valid_loss" in capsys.readouterr().out


@pytest.mark.parametrize("params", [*ATTACKS, {"module": Recorder(), **ATTACKS[1]}])
def test_the_callers_torch_settings_change_nothing(params):
    mlp = small(max_epochs=3, **params)
    expected = clone(mlp).fit(X, Y).predict_proba(X)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert_array_equal(clone(mlp).fit(X, Y).predict_proba(X), expected)
            assert not torch.is_grad_enabled()
    torch.set_default_dtype(torch.float64)
    try:
        assert_array_equal(clone(mlp).fit(X, Y).predict_proba(X), expected)
    finally:
        torch.set_default_dtype(torch.float32)


def test_equal_rows_of_different_classes_all_count():
    rows, y = np.zeros((8, 1)), [0, 0, 0, 0, 0, 0, 1, 1]
    mlp = small(hidden_layer_sizes=(), learning_rate=0.1, max_epochs=150, patience=None)
    assert_allclose(mlp.fit(rows, y).predict_proba([[0]]), [[0.75, 0.25]], atol=1e-3)


@pytest.mark.parametrize("make", [make_pipeline, sklearn.pipeline.make_pipeline])
@pytest.mark.parametrize(
    "step",
    [
        PCAProjector(2),
        RandomProjector(2),
        make_column_transformer((StandardScaler(), [0]), remainder="passthrough"),
    ],
    ids=["pca", "unseeded", "branch"],
)
def test_a_warm_start_refuses_a_step_that_has_changed(make, step):
    inner = make_pipeline(small(max_epochs=1))
    pipe = make(clone(step), inner).fit(X[:60], Y[:60])
    pipe = pickle.loads(pickle.dumps(pipe)).set_params(
        pipeline__robustmlpclassifier__warm_start=True
    )
    name = type(step).__name__
    before = pipe.predict_proba(X)
    with pytest.raises(ValueError, match=f"warm_start.*{name}.*FrozenEstimator"):
        pipe.fit(X[60:], Y[60:])
    if make is make_pipeline:
        assert_array_equal(pipe.predict_proba(X), before)


@pytest.mark.filterwarnings("error")
def test_a_warm_start_is_quiet_behind_steps_that_stay():
    pipe = make_pipeline(
        FunctionTransformer(lambda rows: rows - 0.5),
        RandomProjector(3, random_state=0),
        PCAProjector(2),
        small(max_epochs=1, warm_start=True),
    )
    pipe.fit(X, Y).fit(X[::-1], Y[::-1])
    pipe.set_params(pcaprojector=FrozenEstimator(pipe[2])).fit(X[:60], Y[:60])
    assert len(pipe[-1].history_) == 3


@pytest.mark.filterwarnings("error")
def test_freezing_a_branch_is_enough_for_a_warm_start():
    joint = make_column_transformer((StandardScaler(), [0]), remainder="passthrough")
    pipe = make_pipeline(joint, small(max_epochs=1, warm_start=True)).fit(X, Y)
    scaler = joint.named_transformers_["standardscaler"]
    joint.set_params(standardscaler=FrozenEstimator(scaler))
    assert len(pipe.fit(X[:60], Y[:60])[-1].history_) == 2


class PressesCtrlC(callbacks.Callback):
    def __init__(self, swallowed=()):
        self.swallowed = swallowed

    def on_epoch_end(self, net, **kwargs):
        with suppress(*self.swallowed):
            signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize("swallowed", [(), (KeyboardInterrupt,)])
def test_ctrl_c_in_a_callback_aborts_the_fit(swallowed):
    mlp = small(callbacks=[PressesCtrlC(swallowed)])
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            mlp.fit(X, Y)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)
    assert not hasattr(mlp, "classes_")


@pytest.mark.parametrize(
    "params",
    [
        {"callbacks__es__patience": 3},
        {"callbacks__LRScheduler__gamma": 0.1},
        {"callbacks__es": callbacks.EarlyStopping(patience=7)},
        {"callbacks__es": None},
    ],
)
def test_callbacks_take_parameters_as_in_skorch(params):
    def own():
        schedule = callbacks.LRScheduler("ExponentialLR", gamma=0.5)
        return [("es", callbacks.EarlyStopping(patience=9)), schedule]

    def settings(items):
        found = [item[1] if isinstance(item, tuple) else item for item in items]
        return [(vars(c).get("patience"), vars(c).get("gamma")) for c in found[-2:]]

    net = NeuralNet(nn.Linear(3, 3), nn.MSELoss, callbacks=own())
    theirs = settings(net.set_params(**params).initialize().callbacks_[:-1])
    given = own()
    mlp = clone(small(callbacks=given).set_params(**params)).fit(X, Y)
    assert settings(mlp.callbacks) == [pair for pair in theirs if any(pair)]
    assert settings(given) == settings(own())


@pytest.mark.parametrize(
    ("key", "message"), [("stop__patience", r"\['es'\]"), ("es__wait", "'patience'")]
)
def test_a_misspelt_callback_parameter_is_refused(key, message):
    mlp = small(callbacks=[("es", callbacks.EarlyStopping())])
    with pytest.raises(ValueError, match=message):
        mlp.set_params(**{f"callbacks__{key}": 3})
