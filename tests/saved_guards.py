"""Guards, schemas, private searches and comparisons, with all that they hold.

``python -m tests.saved_guards COMMIT`` writes tests/saved/release-COMMIT. It was run on
f64a9f4, whose settings these are. Never run it again for a release that has its folder.
"""

import json
import pickle
import sys

import numpy as np
import pandas as pd
import skops.io
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold

import skpca_robust as sr
from tests.saved_models import SAVED

ROWS = np.arange(2000)
X = pd.DataFrame(
    {
        "Income": 100 + 60 * np.sin(ROWS),
        "Amount": (1000 + 500 * np.cos(3 * ROWS)).round(),
        "Term": np.where(ROWS % 3, 36.0, 60.0),
        "Job": np.array(["fixed", "freelance"], object)[ROWS // 2 % 2],
    }
).astype({"Job": object})
X.columns = pd.Index(X.columns, dtype=object)
Y = np.where(X.Amount / X.Income > 11, "bad", "good")
CUBE = np.abs(np.sin(ROWS[:120, None] * [1, 2, 3]))
SIDE = (CUBE[:, 0] > 0.7).astype(int)


def threat():
    return sr.Threat(
        "linf",
        1.0,
        mutable=["Income", "Amount", "Job"],
        relative={"Income": 0.2},
        feature_scale={"Amount": 50},
        bounds=(0, None),
        missing={"Income": [-9]},
        categorical=["Job"],
        transitions={"Job": {"freelance": ["fixed"]}},
        classes=["bad"],
    )


def encoder():
    ranges = {"Income": (0, 300), "Amount": (0, 3000)}
    return sr.SchemaEncoder(ranges | {"Term": [36, 60], "Job": ["fixed", "freelance"]})


def network(**settings):
    return sr.RobustMLPClassifier(
        (4,), max_epochs=5, learning_rate=0.1, random_state=0, **settings
    )


def table_models():
    head = sr.DPMLPClassifier((), classes=["bad", "good"], n_steps=50)
    private = sr.make_pipeline(encoder(), sr.DPPCA(standardize=True), head)
    grid = {"dppca__n_components": [2, None]}
    recipe = network(
        threat=threat(),
        attack="fast",
        solver="muon",
        schedule="linear",
        proof_penalty=0.1,
        weight_decay=0.01,
        warm_start=True,
    )
    linear = sr.make_pipeline(encoder(), LogisticRegression(C=100))
    models = {
        "guard": sr.GuardedClassifier(linear, threat=threat()),
        "private search": sr.DPGridSearch(private, grid, epsilon=3, delta=1e-5),
        "recipe": sr.make_pipeline(encoder(), sr.PCAProjector(0.99), recipe),
    }
    return {name: model.fit(X, Y) for name, model in models.items()}


def cube_models():
    """Each leaves out a setting that has a default."""
    models = {
        "unused attack": network(eps=0.2, attack="fast"),
        "shorthand": network(adversarial=True, feature_scale=[1, 0.5, 0.5]),
        "private": sr.make_pipeline(sr.DPPCA(2), sr.DPMLPClassifier((), n_steps=20)),
        "guard": sr.GuardedClassifier(
            LogisticRegression(), threat=sr.Threat(relative={0: 0.5})
        ),
    }
    return {name: model.fit(CUBE, SIDE) for name, model in models.items()}


def audited_search():
    return GridSearchCV(
        sr.make_pipeline(sr.PCAProjector(), network()),
        {"pcaprojector__n_components": [1, 2]},
        scoring={
            "robust": sr.RobustnessScorer(feature_scale=[1, 0.5, 0.5]),
            "pca": sr.MembershipInferenceAttack(CUBE),
            "predictions": sr.MembershipInferenceAttack(
                CUBE, target="predictions", y_data=SIDE
            ),
        },
        refit="robust",
        cv=KFold(2, shuffle=True, random_state=0),
    ).fit(CUBE, SIDE)


def results(tables, cubes, search):
    pair = {"guard": cubes["guard"], "network": cubes["shorthand"]}
    members, others = CUBE[::2], CUBE[1::2]
    pipe = sr.make_pipeline(sr.PCAProjector(2), network()).fit(members, SIDE[::2])
    return {
        "guard": cubes["guard"].check(CUBE),
        "comparison": sr.compare_robustness(
            pair, CUBE, SIDE, threat=sr.Threat(), certify=True
        ),
        "radius": sr.robust_radius(search, CUBE, SIDE, threat=sr.Threat(eps=0.5)),
        "report": sr.privacy_report(tables["private search"]),
        "pca": sr.MembershipInferenceAttack().evaluate(pipe, members, others),
        "predictions": sr.MembershipInferenceAttack(target="predictions").evaluate(
            pipe, members, others
        ),
        "informed": sr.InformedReconstructionAttack().evaluate(pipe, members),
    }


if __name__ == "__main__":
    folder = SAVED / f"release-{sys.argv[1]}"
    folder.mkdir()
    tables, cubes, search = table_models(), cube_models(), audited_search()
    found = results(tables, cubes, search)
    display = sr.ComparisonDisplay.from_result(found["comparison"])
    for name in [name for name in vars(display) if name.endswith("_")]:
        delattr(display, name)
    saved = {"tables": tables, "cubes": cubes, "search": search, "results": found}
    for name, value in (saved | {"display": display}).items():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(value))
    for name in ("tables", "cubes"):
        skops.io.dump(saved[name], folder / f"{name}.skops", compression=8)
    np.savez(
        folder / "outputs.npz",
        **{f"tables {k}": model.predict_proba(X[:20]) for k, model in tables.items()},
        **{f"cubes {k}": model.predict_proba(CUBE[:20]) for k, model in cubes.items()},
        suspect=tables["guard"].check(X[:200]).suspect,
        search=search.predict_proba(CUBE[:20]),
        score=search.score(CUBE, SIDE),
    )
    printed = {name: repr(result) for name, result in found.items()}
    (folder / "printed.json").write_text(json.dumps(printed, indent=1) + "\n")
