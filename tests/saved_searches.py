"""A fitted search with its scorers, and one result of each kind.

``python -m tests.saved_searches NAME`` writes tests/saved/NAME. Run it with the
release that NAME stands for, and never again.
"""

import pickle
import sys

import numpy as np
from sklearn.model_selection import GridSearchCV, KFold

import skpca_robust as sr
from tests.saved_models import SAVED, X, Y


def fitted_search():
    mlp = sr.RobustMLPClassifier(
        (32,),
        adversarial=True,
        eps=0.01,
        max_epochs=60,
        patience=None,
        learning_rate=0.03,
        random_state=0,
    )
    scoring = {
        "robust": sr.RobustnessScorer("l2", 0.02, feature_scale={X.columns[0]: 0}),
        "thorough": sr.RobustnessScorer(eps=0.02, attack=sr.MarginAttack(30, 5)),
        "membership": sr.MembershipInferenceAttack(data=X.to_numpy()),
        "reconstruction": sr.ReconstructionAttack(sensitive=0),
    }
    return GridSearchCV(
        sr.Pipeline([("pca", sr.PCAProjector()), ("mlp", mlp)]),
        {"pca__n_components": [2, 3]},
        scoring=scoring,
        refit="robust",
        cv=KFold(2, shuffle=True, random_state=0),
        error_score="raise",
    ).fit(X, Y)


def results(search):
    pca = sr.PCAProjector(2).fit(X[::2])
    return {
        "robustness": search.scoring["robust"].evaluate(search, X, Y),
        "membership": sr.MembershipInferenceAttack().evaluate(pca, X[::2], X[1::2]),
        "informed": sr.InformedReconstructionAttack().evaluate(pca, X[::2]),
        "reconstruction": sr.ReconstructionAttack().evaluate(pca, X[::2], X[1::2]),
    }


def settings():
    return {
        "informed": sr.InformedReconstructionAttack(tolerance=0.25),
        "synthesizer": sr.CTGANSynthesizer(epochs=3),
        "curve": sr.RobustnessCurveDisplay(eps=[0, 1], robust_accuracy=[1, 0]),
        "search_curve": sr.SearchCurveDisplay(
            param_name="m", param_values=[1, 2], scores={"score": np.eye(2)}
        ),
    }


if __name__ == "__main__":
    folder = SAVED / sys.argv[1]
    folder.mkdir()
    search = fitted_search()
    saved = {"search": search, "results": results(search), "settings": settings()}
    for name, value in saved.items():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(value))
    np.save(folder / "probabilities.npy", search.predict_proba(X))
