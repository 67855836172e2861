"""Training, attacks and proofs on a GPU, beside one thread and all of the processor.

Times are on the clock, after a small run that pays for starting each device.
"""

import time
from functools import partial

import numpy as np
import torch
from sklearn.frozen import FrozenEstimator
from threadpoolctl import threadpool_limits
from torch import nn

import skpca_robust as sr

from . import certificates, convolutions
from ._models import THREATS, images
from ._results import report


def wide_convolutions():
    return nn.Sequential(
        nn.Unflatten(1, (1, 28, 28)),
        *(nn.Conv2d(1, 32, 4, stride=2), nn.ReLU()),
        *(nn.Conv2d(32, 64, 4, stride=2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(1600, 10)),
    )


def train(projector, settings, n_rows, device):
    X, _, y, _ = images("mnist")
    mlp = sr.RobustMLPClassifier(
        adversarial=True, attack="fast", max_epochs=1, validation_size=None, alpha=0
    ).set_params(random_state=0, device=device, **settings)
    return sr.make_pipeline(projector, mlp).fit(X[:n_rows], y[:n_rows])


def score(model, norm, certify, n_rows, device):
    _, X, _, y = images("mnist")
    scorer = sr.RobustnessScorer(norm, THREATS[norm], certify=certify, device=device)
    result = scorer.evaluate(model, X[:n_rows], y[:n_rows])
    return 100 * np.mean(result.certified if certify else result.robust)


def jobs():
    """Yield a name, a count of rows, and a function of such a count and a device."""
    X = images("mnist")[0]
    pca = FrozenEstimator(sr.PCAProjector(34).fit(X))
    pixels = FrozenEstimator(sr.PCAProjector(40, reconstruct=True).fit(X))
    for size in (50, 1000):
        job = partial(train, pca, {"batch_size": size})
        yield f"epoch, m=34, batches of {size}", len(X), job
    job = partial(train, pixels, {"module": wide_convolutions, "batch_size": 200})
    yield "epoch, 32 and 64 channels, batches of 200", 10_000, job
    settings = {"module": convolutions.one_convolution, "threat": convolutions.THREAT}
    cnn = train(pixels, settings, len(X), "cpu")
    dense = partial(certificates.trained, "mnist", training="adversarial")
    for name, model, norm in [
        ("m=34", dense(34, 1), "linf"),
        ("m=103", dense(103, 1), "l1"),
        ("m=34, two hidden layers", dense(34, 2), "linf"),
        ("one convolution", cnn, "l2"),
    ]:
        count = 500 if model is cnn else 10_000
        yield f"attack, {name}, {norm}", count, partial(score, model, norm, False)
        yield f"proof, {name}, {norm}", 100, partial(score, model, norm, True)


def clocked(job, n_rows, device, n_threads):
    torch.set_num_threads(n_threads)
    with threadpool_limits(n_threads):
        job(n_rows // 10, device)
        start = time.perf_counter()
        # Both a fit and a score end by copying to the CPU, which waits for the GPU.
        return job(n_rows, device), time.perf_counter() - start


def measure():
    n_cores = torch.get_num_threads()
    for name, n_rows, job in jobs():
        (ours, alone), (_, together), (theirs, on_gpu) = (
            clocked(job, n_rows, *means)
            for means in (("cpu", 1), ("cpu", n_cores), ("cuda", 1))
        )
        if name.startswith("epoch"):
            _, X, _, y = images("mnist")
            ours, theirs = (100 * model.score(X, y) for model in (ours, theirs))
        yield {
            "work": name,
            "rows": n_rows,
            "one thread (s)": round(alone, 2),
            f"{n_cores} threads (s)": round(together, 2),
            "GPU (s)": round(on_gpu, 2),
            "speed-up over the quicker": round(min(alone, together) / on_gpu, 1),
            "score, CPU": ours,
            "score, GPU": theirs,
        }


if __name__ == "__main__":
    report("gpu", list(measure()))
