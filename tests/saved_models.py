"""One small fitted model of each kind.

``python -m tests.saved_models N`` writes tests/saved/format-N. Do that once, when
the format changes, and never for a format that has been released.
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import skops.io
from sklearn.datasets import load_iris

import skpca_robust as sr

SAVED = Path(__file__).parent / "saved"
IRIS = load_iris()
X = pd.DataFrame(IRIS.data / 8, columns=pd.Index(IRIS.feature_names, dtype=object))
Y = IRIS.target_names[IRIS.target]


def fitted_models():
    mlp = {
        "hidden_layer_sizes": (4,),
        "max_epochs": 5,
        "learning_rate": 0.1,
        "random_state": 0,
    }
    models = {
        "pca": sr.PCAProjector(2, center=True, reconstruct=True),
        "random": sr.RandomProjector(2, random_state=0),
        "dppca": sr.DPPCA(2, bounds=(0, X.max().round() + 1), random_state=0),
        "synthetic": sr.SyntheticPCA(2, random_state=0),
        "classifier": sr.RobustMLPClassifier(
            bottleneck=2, class_weight="balanced", **mlp
        ),
        "pipeline": sr.make_pipeline(
            sr.PCAProjector(3),
            sr.RobustMLPClassifier(
                adversarial=True, eps=0.01, feature_scale=X.std(), **mlp
            ),
        ),
    }
    fitted = {name: model.fit(X, Y) for name, model in models.items()}
    return fitted | {"streamed": sr.PCAProjector(2).partial_fit(X)}


def output(model):
    return (
        model.predict_proba(X[::15])
        if hasattr(model, "predict")
        else model.transform(X[::15])
    )


if __name__ == "__main__":
    folder = SAVED / f"format-{sys.argv[1]}"
    folder.mkdir()
    models = fitted_models()
    (folder / "models.pickle").write_bytes(pickle.dumps(models))
    skops.io.dump(models, folder / "models.skops", compression=8)
    np.savez(
        folder / "outputs.npz",
        **{name: output(model) for name, model in models.items()},
    )
