"""Accuracy of a private pipeline on MNIST, and the speed of an epoch beside Opacus.

It needs the dp extra, and opacus.
"""

import math
from functools import partial

import dp_accounting as dp
import numpy as np
import torch
from opacus import PrivacyEngine
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import skpca_robust as sr
from skpca_robust.mechanisms._composition import composed_epsilon
from skpca_robust.mechanisms._events import Training
from skpca_robust.mechanisms._noise import analytic_sigma

from ._results import report
from ._timing import timed

DELTA, SEEDS = 1e-5, range(3)
ABADI = {0.5: 90, 2: 95, 8: 97}


def pipeline(epsilon, seed):
    pca = sr.DPPCA(40, data_norm="auto", random_state=seed)
    mlp = sr.DPMLPClassifier(classes=range(10), random_state=seed)
    return sr.set_privacy_budget(sr.make_pipeline(pca, mlp), epsilon, DELTA)


def relax_to_add_or_remove(pipe, epsilon):
    """Cut the classifier's noise to what add-or-remove neighbours need.

    DPPCA keeps its noise: removing a row moves its sums no more than replacing one.
    """
    pca, mlp = pipe[0], pipe[1]

    def event(noise):
        step = dp.PoissonSampledDpEvent(mlp.sampling_rate, dp.GaussianDpEvent(noise))
        gram = dp.GaussianDpEvent(analytic_sigma(pca.epsilon, DELTA))
        return dp.ComposedDpEvent([gram, dp.SelfComposedDpEvent(step, mlp.n_steps)])

    accountant = partial(dp.pld.PLDAccountant, value_discretization_interval=1e-3)
    interval = dp.ExplicitBracketInterval(0.5, 50)
    noise = dp.calibrate_dp_mechanism(
        accountant, event, epsilon, DELTA, interval, tol=1e-3
    )
    run = Training(mlp.sampling_rate, mlp.n_steps, noise)
    mlp.set_params(epsilon=composed_epsilon([run], DELTA))
    return pipe


def accuracy(epsilon, X, X_test, y, y_test):
    def percent(pipes):
        scores = [100 * pipe.fit(X, y).score(X_test, y_test) for pipe in pipes]
        return f"{np.mean(scores):.1f} ({min(scores):.1f})"

    return {
        "epsilon": epsilon,
        "replace-one": percent(pipeline(epsilon, seed) for seed in SEEDS),
        "add-or-remove": percent(
            relax_to_add_or_remove(pipeline(epsilon, seed), epsilon) for seed in SEEDS
        ),
        "Abadi et al., add-or-remove": ABADI[epsilon],
    }


def opacus_epoch(features, labels, rate, mode):
    """Return a job of one epoch. It indexes tensors, since a DataLoader is slower."""
    network = nn.Sequential(
        nn.Linear(features.shape[1], 256), nn.ReLU(), nn.Linear(256, 10)
    )
    criterion = nn.CrossEntropyLoss()
    module, optimizer, *rest = PrivacyEngine().make_private(
        module=network,
        optimizer=torch.optim.Adam(network.parameters(), 0.02),
        criterion=criterion,
        data_loader=DataLoader(
            TensorDataset(features, labels), round(rate * len(labels))
        ),
        noise_multiplier=5,
        max_grad_norm=4,
        grad_sample_mode=mode,
    )
    criterion = rest[0] if mode == "ghost" else criterion

    def epoch():
        for _ in range(round(1 / rate)):
            rows = (torch.rand(len(labels)) < rate).nonzero()[:, 0]
            optimizer.zero_grad()
            criterion(module(features[rows]), labels[rows]).backward()
            optimizer.step()

    return epoch


def speed(Z, y, rate):
    mlp = sr.DPMLPClassifier(
        classes=range(10), sampling_rate=rate, n_steps=round(1 / rate)
    )
    peer = partial(opacus_epoch, torch.tensor(Z), torch.tensor(y).long(), rate)
    jobs = {"ours": partial(mlp.fit, Z, y), "ghost": peer("ghost")}
    least = dict.fromkeys(jobs, math.inf)
    for _ in range(5):
        for name, job in jobs.items():
            least[name] = min(least[name], timed(job)[1])
    # The modes that form each row's gradient are too far behind to need repeats.
    least |= {mode: timed(peer(mode))[1] for mode in ("hooks", "ew")}
    ours = least.pop("ours")
    return {"rows a batch": round(rate * len(y)), "our epoch, s": round(ours, 2)} | {
        f"Opacus {mode}, over ours": round(seconds / ours, 1)
        for mode, seconds in least.items()
    }


if __name__ == "__main__":
    mnist = sr.datasets.fetch_mnist()
    projected = sr.PCAProjector(40).fit_transform(mnist[0])
    report("private-speed", [speed(projected, mnist[2], rate) for rate in (0.01, 0.05)])
    report("private-accuracy", [accuracy(epsilon, *mnist) for epsilon in ABADI])
