"""Al-Najjar and Megyeri's models, trained once and cached in benchmarks/.cache."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

from joblib import Memory
from sklearn.frozen import FrozenEstimator

from skpca_robust import PCAProjector, Pipeline, RandomProjector, RobustMLPClassifier
from skpca_robust.datasets import fetch_fashion_mnist, fetch_mnist

CACHE = Memory(Path(__file__).parent / ".cache", verbose=0)

TABLE_1 = {
    "mnist": (16, 23, 34, 53, 103, 281, 458),
    "fashion-mnist": (2, 4, 6, 16, 65, 319, 619),
}
THREATS = {"l1": 10.0, "l2": 1.0, "linf": 0.1}

# The paper's way to train: no penalty, and the epoch with the best validation accuracy.
PLAIN = {"alpha": 0, "monitor": "accuracy"}
FALLING = {"learning_rate": 5e-3, "schedule": "linear"}
FAST = FALLING | {"attack": "fast", "max_epochs": 12, "warmup_epochs": 2}
PAPER = {"learning_rate": 1e-4, "batch_size": 50, "max_epochs": 100}
SCHEDULES = {
    ("fast", "normal"): FALLING | {"max_epochs": 16},
    ("fast", "adversarial"): FAST,
    ("double", "normal"): FALLING | {"max_epochs": 32},
    ("double", "adversarial"): FAST | {"max_epochs": 24},
    ("pgd", "adversarial"): FAST | {"attack": "pgd"},
    ("paper", "normal"): PAPER,
    ("paper", "adversarial"): PAPER,
    ("short", "normal"): {"learning_rate": 3e-3, "batch_size": 200, "max_epochs": 4},
    ("short", "adversarial"): {
        "learning_rate": 3e-3,
        "batch_size": 200,
        "max_epochs": 2,
    },
}


class Model(NamedTuple):
    dataset: str
    projector: str
    m: int
    depth: int
    training: str
    schedule: str = "short"
    seed: int = 0


@cache
def images(dataset):
    return {"mnist": fetch_mnist, "fashion-mnist": fetch_fashion_mnist}[dataset]()


def trained(model):
    """Return the fitted pipeline of a `Model`."""
    return _train(*model, SCHEDULES[model.schedule, model.training])


@CACHE.cache
def _pca(dataset, m):
    return PCAProjector(m).fit(images(dataset)[0])


@CACHE.cache
def _train(dataset, projector, m, depth, training, schedule, seed, settings):
    X, _, y, _ = images(dataset)
    if projector == "learned":
        first = "passthrough"
    elif projector == "random":
        first = RandomProjector(m, random_state=seed)
    else:
        pca = _pca(dataset, m).set_params(reconstruct=projector == "pca-reconstruct")
        first = FrozenEstimator(pca)
    mlp = RobustMLPClassifier(
        (256,) * depth,
        bottleneck=m if projector == "learned" else None,
        adversarial=training == "adversarial",
        validation_size=1000,
        patience=None,
        random_state=seed,
        **PLAIN,
    ).set_params(**settings)
    return Pipeline([("projector", first), ("mlp", mlp)]).fit(X, y)
