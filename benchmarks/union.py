"""Training against the union of three norms, beside training against L-inf alone."""

from skpca_robust import (
    PCAProjector,
    RobustMLPClassifier,
    RobustnessScorer,
    make_pipeline,
)

from ._models import PLAIN, THREATS, images
from ._results import report

UNION = tuple(THREATS), tuple(THREATS.values())


def measure(name, norm, eps):
    X, X_test, y, y_test = images("mnist")
    mlp = RobustMLPClassifier(
        adversarial=True,
        norm=norm,
        eps=eps,
        learning_rate=3e-3,
        max_epochs=5,
        validation_size=1000,
        random_state=0,
        verbose=1,
        **PLAIN,
    )
    pipe = make_pipeline(PCAProjector(34), mlp).fit(X, y)
    X_test, y_test = X_test[:2000], y_test[:2000]
    row = {"trained against": name, "clean (%)": 100 * pipe.score(X_test, y_test)}
    for label, threat in [*((n, (n, e)) for n, e in THREATS.items()), ("union", UNION)]:
        row[f"{label} (%)"] = 100 * RobustnessScorer(*threat)(pipe, X_test, y_test)
    return row


if __name__ == "__main__":
    report("union", [measure("linf", "linf", 0.1), measure("union", *UNION)])
