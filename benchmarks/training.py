"""Speed of training and of PCA, beside skorch, Foolbox, ART and scikit-learn."""

import warnings
from functools import partial
from itertools import product

import numpy as np
import torch
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.frozen import FrozenEstimator
from sklearn.neural_network import MLPClassifier
from skorch import NeuralNetClassifier
from torch import nn

from skpca_robust import (
    PCAProjector,
    RobustMLPClassifier,
    RobustnessScorer,
    make_pipeline,
)

from ._models import Model, images, trained
from ._peers import linear
from ._results import report
from ._timing import timed

N_ROWS = 10_000
BATCH = 50


def network(first, m, depth):
    layers = [first]
    for n_in in [m] + [256] * (depth - 1):
        layers += [nn.Linear(n_in, 256), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(256, 10))


def our_epoch(depth, **params):
    return RobustMLPClassifier(
        (256,) * depth,
        batch_size=BATCH,
        max_epochs=1,
        alpha=0,
        validation_size=None,
        **params,
    )


def skorch_epoch(kind, module):
    return kind(
        module,
        criterion=nn.CrossEntropyLoss,
        optimizer=torch.optim.Adam,
        lr=1e-3,
        batch_size=BATCH,
        max_epochs=1,
        train_split=None,
        iterator_train__shuffle=True,
        verbose=0,
    )


class FoolboxNet(NeuralNetClassifier):
    def train_step(self, batch, **fit_params):
        import foolbox

        X, y = batch
        model = foolbox.PyTorchModel(self.module_.eval(), (0, 1), "cpu")
        attack = foolbox.attacks.LinfPGD(abs_stepsize=0.025, steps=10)
        return super().train_step(
            (attack.run(model, X, y, epsilon=0.1), y), **fit_params
        )


def art_epoch(module, X, y):
    from art.defences.trainer import AdversarialTrainerMadryPGD
    from art.estimators.classification import PyTorchClassifier

    optimizer = torch.optim.Adam(module.parameters())
    classifier = PyTorchClassifier(
        module,
        nn.CrossEntropyLoss(),
        (784,),
        10,
        optimizer,
        clip_values=(0, 1),
        device_type="cpu",
    )
    trainer = AdversarialTrainerMadryPGD(
        classifier, 1, BATCH, eps=0.1, eps_step=0.025, max_iter=10
    )
    trainer.fit(X, np.eye(10, dtype=np.float32)[y])


def compare(ours, peers, repeats=5):
    """Time each of our jobs against each peer."""
    jobs = ours | peers
    # Taking turns spreads any drift in the machine's speed over all contenders.
    rounds = [[timed(job)[1] for job in jobs.values()] for _ in range(repeats)]
    times = dict(zip(jobs, np.min(rounds, axis=0), strict=True))
    for work, peer in product(ours, peers):
        yield {
            "work": work,
            "peer": peer,
            "ours (s)": times[work],
            "peer (s)": times[peer],
            "speed-up": times[peer] / times[work],
        }


def adversarial_epochs(X, y, m, depth):
    pca = PCAProjector(m).fit(X)
    ours = {
        f'"{attack}" epoch, m={m}, depth {depth}': partial(
            make_pipeline(
                FrozenEstimator(pca), our_epoch(depth, adversarial=True, attack=attack)
            ).fit,
            X,
            y,
        )
        for attack in ("fast", "pgd")
    }
    module = network(linear(pca.components_.T), m, depth)
    peers = {
        "skorch with Foolbox, ten steps": partial(
            skorch_epoch(FoolboxNet, module).fit, X, y
        ),
    }
    if depth == 1:
        peers["ART, ten steps"] = partial(art_epoch, module, X, y)
    return compare(ours, peers, 3)


def normal_epochs(X, y):
    Z = PCAProjector(16).fit_transform(X)
    stock = skorch_epoch(NeuralNetClassifier, network(nn.Identity(), 16, 1))
    mlp = MLPClassifier((256,), batch_size=BATCH, max_iter=1)
    peers = {
        "skorch": partial(stock.fit, Z, y),
        "MLPClassifier": partial(mlp.fit, Z, y),
    }
    ours = {"normal epoch, m=16, depth 1": partial(our_epoch(1).fit, Z, y)}
    return compare(ours, peers)


def pca_fits(X):
    X = X.astype(np.float64)
    for center in (False, True):
        work = f"PCAProjector(16, center={center}).fit, float64"
        ours = partial(PCAProjector(16, center=center).fit, X)
        yield from compare(
            {work: ours}, {"scikit-learn's PCA": partial(PCA(16).fit, X)}, 3
        )


def scoring_a_reconstruction(X, y):
    ours, plain = (
        partial(
            RobustnessScorer(),
            trained(Model("fashion-mnist", projector, 16, 1, "normal")),
            X,
            y,
        )
        for projector in ("pca-reconstruct", "pca")
    )
    return compare(
        {"scoring with reconstruct=True, m=16": ours}, {"reconstruct=False": plain}
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore", ConvergenceWarning)
    X_train, X_test, y_train, y_test = images("fashion-mnist")
    X, y = X_train[:N_ROWS], y_train[:N_ROWS]
    report(
        "training",
        [
            *adversarial_epochs(X, y, 16, 1),
            *adversarial_epochs(X, y, 65, 2),
            *normal_epochs(X, y),
            *pca_fits(X_train),
            *scoring_a_reconstruction(X_test[:2000], y_test[:2000]),
        ],
    )
