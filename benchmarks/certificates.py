"""What is proved, beside the attack and optimised linear bounds.

Results go to benchmarks/results/certificates.csv. Delete it to measure afresh. The
trained models are kept in scikit-learn's data folder.
"""

from functools import partial, reduce
from pathlib import Path
from typing import NamedTuple

import joblib
import numpy as np
import torch
from sklearn.datasets import get_data_home
from tabulate import tabulate

import skpca_robust as sr
from skpca_robust.graph._relaxed import ReluModel
from skpca_robust.threat._norms import BALLS
from skpca_robust.verify._linear import LinearBounds

from ._models import PLAIN, THREATS, images
from ._peers import apgd_robust, as_torch
from ._results import RESULTS, read, run_missing, workers
from ._timing import timed

SIZES = {"mnist": (16, 34, 103), "fashion-mnist": (16, 65, 103)}
DEEP_SIZES = {"mnist": 34, "fashion-mnist": 40}
DEEP_ROWS = 200
HIGH_EFFORT = {"steps": 100, "restarts": 3}


class Line(NamedTuple):
    dataset: str
    m: int
    depth: int
    training: str
    norm: str


def lines():
    groups = [
        ("adversarial", "linf"),
        ("adversarial", "l2"),
        ("normal", "linf"),
        ("normal", "l2"),
        ("adversarial", "l1"),
    ]
    for dataset, m in DEEP_SIZES.items():
        yield from (Line(dataset, m, 2, *group) for group in groups[:2])
    for group in groups:
        for dataset, sizes in SIZES.items():
            yield from (Line(dataset, m, 1, *group) for m in sizes)


def model_path(dataset, m, depth, training):
    folder = Path(get_data_home()) / "skpca_robust_certificates"
    return folder / f"{dataset}-{m}-{depth}-{training}.joblib"


def trained(dataset, m, depth, training):
    path = model_path(dataset, m, depth, training)
    if not path.exists():
        X, _, y, _ = images(dataset)
        mlp = sr.RobustMLPClassifier(
            (256,) * depth,
            adversarial=training == "adversarial",
            max_epochs=8,
            learning_rate=3e-3,
            random_state=0,
            **PLAIN,
        )
        path.parent.mkdir(exist_ok=True)
        draft = path.with_suffix(".part")
        joblib.dump(sr.make_pipeline(sr.PCAProjector(m), mlp).fit(X, y), draft)
        draft.replace(path)
    return joblib.load(path)


def optimised_linear(pipe, X, y, norm, eps, steps=20):
    """Count the rows that CROWN proves, with slopes tuned for each row and class."""
    X, y = torch.tensor(X, dtype=torch.float64), torch.tensor(y).long()
    mlp = pipe[-1]
    (stem, shift), *layers = [
        (torch.tensor(weight).double(), torch.tensor(bias).double())
        for weight, bias in zip(mlp.coefs_, mlp.intercepts_, strict=True)
    ]
    factors = [torch.tensor(pipe[0].components_.T).double(), stem]
    first = reduce(torch.matmul, factors)
    origin = X @ first + shift
    radius = torch.full_like(X[:, :1], eps)
    ball = BALLS[norm](radius, (-X).maximum(-radius), (1 - X).minimum(radius))
    model = ReluModel(origin, factors, layers, 0 * origin)
    ranges = LinearBounds(model, ball, first).ranges
    eye = torch.eye(len(mlp.classes_), dtype=torch.float64)
    rows, targets = (eye[y] == 0).nonzero().T
    slopes = [
        (upper > -lower)[rows].double().requires_grad_() for lower, upper in ranges
    ]
    optimiser = torch.optim.Adam(slopes, lr=0.2)
    pairs = torch.arange(len(rows))
    for _ in range(steps):
        i = rows[pairs]
        weights, bound = eye[targets[pairs]] - eye[y[i]], 0
        for (weight, bias), sides, slope in reversed(
            list(zip(layers, ranges, slopes, strict=True))
        ):
            below, above = (-sides[0][i]).relu(), sides[1][i].relu()
            chord = above / (above + below)
            bound, weights = bound + weights @ bias, weights @ weight.T
            bound = bound + (weights.relu() * chord * below).sum(dim=1)
            is_tuned = (weights < 0) & (above * below > 0)
            weights = weights * slope[pairs].where(is_tuned, chord)
        gradient = weights @ stem.T @ factors[0].T
        worst = ball[i].linear_maximiser(gradient.detach())
        bound = bound + (weights * origin[i]).sum(dim=1) + (gradient * worst).sum(dim=1)
        pairs = pairs[bound >= 0]
        if not len(pairs):
            break
        optimiser.zero_grad()
        bound.sum().backward()
        optimiser.step()
        for slope in slopes:
            slope.data.clamp_(0, 1)
    return len(X) - len(rows[pairs].unique())


def measure(line, n_rows):
    pipe, norm, eps = trained(*line[:-1]), line.norm, THREATS[line.norm]
    n_rows = n_rows if line.depth == 1 else min(n_rows, DEEP_ROWS)
    _, X, _, y = images(line.dataset)
    X, y = X[:n_rows], y[:n_rows]
    scorer = sr.RobustnessScorer(norm, eps, certify=True)
    result, seconds = timed(partial(scorer.evaluate, pipe, X, y))
    robust, proved = result.robust, result.certified
    linear = sum(
        optimised_linear(pipe, X[rows], y[rows], norm, eps)
        for rows in np.split(np.flatnonzero(robust), range(50, robust.sum(), 50))
        if len(rows)
    )
    if proved.any():
        X, y = X[proved], y[proved]
        hard = sr.RobustnessScorer(norm, eps, attack=sr.MarginAttack(**HIGH_EFFORT))
        survives = hard.evaluate(pipe, X, y).robust
        network = as_torch(pipe)
        # Constant pixels leave subnormal weights, which would only slow APGD down.
        network[1].weight[network[1].weight.abs() < 1e-20] = 0
        survives &= apgd_robust(network, X, y, norm, eps)
        if not survives.all():
            raise AssertionError(
                f"{line}: {(~survives).sum()} proved rows were fooled."
            )
    yield {
        "rows": n_rows,
        "attack": 100 * robust.mean(),
        "linear": 100 * linear / n_rows,
        "proved": 100 * proved.mean(),
        "shortfall": 100 * (robust & ~proved).mean(),
        "s/row": round(seconds / max(robust.sum(), 1), 3),
    }


if __name__ == "__main__":
    parser = workers(__doc__)
    parser.add_argument("--rows", type=int, default=500, help="test rows for each line")
    options, path = parser.parse_args(), RESULTS / "certificates.csv"
    run_missing(
        path, list(lines()), partial(measure, n_rows=options.rows), options.jobs
    )
    print(tabulate(read(path), headers="keys"))
