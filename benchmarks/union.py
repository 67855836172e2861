"""Training in each norm and in their union, with each of the two attacks."""

from functools import partial
from itertools import product
from typing import NamedTuple

from sklearn.frozen import FrozenEstimator

from skpca_robust import (
    PCAProjector,
    RobustMLPClassifier,
    RobustnessScorer,
    make_pipeline,
)

from ._models import THREATS, images
from ._results import RESULTS, run_missing
from ._timing import timed

BUDGETS = {norm: (norm, eps) for norm, eps in THREATS.items()}
BUDGETS["union"] = tuple(THREATS), tuple(THREATS.values())
N_TRAIN, N_TEST = 20_000, 1000


class Job(NamedTuple):
    against: str
    attack: str


def measure(job):
    X, X_test, y, y_test = images("mnist")
    norm, eps = BUDGETS[job.against]
    mlp = RobustMLPClassifier(
        adversarial=True,
        norm=norm,
        eps=eps,
        attack=job.attack,
        learning_rate=6e-3,
        max_epochs=5,
        validation_size=None,
        random_state=0,
    )
    pca = FrozenEstimator(PCAProjector(34).fit(X))
    pipe, seconds = timed(
        partial(make_pipeline(pca, mlp).fit, X[:N_TRAIN], y[:N_TRAIN])
    )
    X_test, y_test = X_test[:N_TEST], y_test[:N_TEST]
    row = {"fit (s)": seconds, "clean (%)": 100 * pipe.score(X_test, y_test)}
    for name, budget in BUDGETS.items():
        row[f"{name} (%)"] = 100 * RobustnessScorer(*budget)(pipe, X_test, y_test)
    yield row


if __name__ == "__main__":
    RobustMLPClassifier(max_epochs=1).fit(
        [[0], [1]], [0, 1]
    )  # torch imports on first use
    jobs = [Job(*job) for job in product(BUDGETS, ("pgd", "fast"))]
    run_missing(RESULTS / "union.csv", jobs, measure)
