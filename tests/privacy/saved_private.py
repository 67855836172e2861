"""A private pipeline with every option that changes what is stored.

``python -m tests.privacy.saved_private N`` writes tests/saved/private-N. Do that once, when
the format changes, and never for a format that has been released.
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import skops.io

import skpca_robust as sr

SAVED = Path(__file__).parents[1] / "saved"
X = np.sin(np.arange(3000)[:, None] * [1, 2, 3]) * [1, 10, 100]
Y = np.where(X[:, 0] > 0, "yes", "no")


def fitted_pipeline():
    threat = sr.Threat("l2", 0.1, bounds=None, feature_scale=[1, 10, 100])
    pipe = sr.make_pipeline(
        sr.DPPCA(standardize=True, bounds=(-500, 500), sampler="opendp"),
        sr.DPPCA(data_norm="auto", center=True),
        sr.DPMLPClassifier((4,), classes=["no", "yes"], threat=threat, n_steps=50),
    )
    return sr.set_privacy_budget(pipe, 4, 1e-6).fit(X, Y)


if __name__ == "__main__":
    folder = SAVED / f"private-{sys.argv[1]}"
    folder.mkdir()
    pipe = fitted_pipeline()
    (folder / "pipeline.pickle").write_bytes(pickle.dumps(pipe))
    skops.io.dump(pipe, folder / "pipeline.skops", compression=8)
    np.save(folder / "probabilities.npy", pipe.predict_proba(X[:20]))
