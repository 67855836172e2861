"""Convolutional networks behind PCA with reconstruction, attacked and proved.

The settings were chosen on training rows that were held out.
"""

from functools import partial

import torch
from torch import nn

import skpca_robust as sr

from ._models import images
from ._peers import apgd_robust
from ._results import report
from ._timing import timed

M, N_ROWS, THREAT = 40, 500, sr.Threat("l2", 1.0)


def one_convolution():
    layers = nn.Conv2d(1, 16, 8, stride=4), nn.ReLU(), nn.Flatten(), nn.Linear(576, 10)
    return nn.Sequential(nn.Unflatten(1, (1, 28, 28)), *layers)


def two_convolutions():
    return nn.Sequential(
        nn.Unflatten(1, (1, 28, 28)),
        *(nn.Conv2d(1, 8, 4, stride=2), nn.ReLU()),
        *(nn.Conv2d(8, 16, 4, stride=2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(400, 10)),
    )


def measure(network):
    X, X_test, y, y_test = images("mnist")
    X_test, y_test = X_test[:N_ROWS], y_test[:N_ROWS]
    cnn = sr.RobustMLPClassifier(
        module=network,
        threat=THREAT,
        attack="fast",
        max_epochs=3,
        learning_rate=5e-3,
        batch_size=100,
        validation_size=None,
        random_state=0,
    )
    pipe = sr.make_pipeline(sr.PCAProjector(M, reconstruct=True), cnn)
    _, training = timed(partial(pipe.fit, X, y))
    scorer = sr.RobustnessScorer(threat=THREAT, certify=True)
    result, seconds = timed(partial(scorer.evaluate, pipe, X_test, y_test))
    proved, module = result.certified, nn.Sequential(nn.Flatten(), sr.to_torch(pipe))
    torch.set_flush_denormal(True)  # Constant pixels would only slow APGD down.
    survives = apgd_robust(
        module.eval(), X_test[proved], y_test[proved], "l2", THREAT.eps
    )
    return {
        "network": network.__name__.replace("_", " "),
        "rows": N_ROWS,
        "clean": 100 * result.accuracy,
        "attack": 100 * result.robust_accuracy,
        "proved": 100 * result.certified_accuracy,
        "proved rows that fall to APGD": int((~survives).sum()),
        "training, s": round(training),
        "s/row": round(seconds / result.robust.sum(), 2),
    }


if __name__ == "__main__":
    report("convolutions", [*map(measure, (one_convolution, two_convolutions))])
