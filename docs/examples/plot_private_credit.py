"""
From the raw credit file to a model that is private and proved
==============================================================

One search, under one privacy budget, picks the number of components on what can be proved
against applicants who game the form. It reads ``tables/credit.csv`` in the folder that
``SKPCA_ROBUST_DATA`` names: that is ``credit_data`` of the R package modeldata, from Lluís
Belanche. Nothing is seeded, as in a real release, so each run differs.
"""

import os
from pathlib import Path

import pandas as pd
from sklearn.model_selection import train_test_split

import skpca_robust as sr

X = pd.read_csv(Path(os.environ["SKPCA_ROBUST_DATA"]) / "tables" / "credit.csv")
y = X.pop("Status")
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)

# %%
# The schema is what the application form allows. Loose ranges do little harm.
schema = {
    "Seniority": (0, 60),
    "Time": (0, 120),
    "Age": (18, 100),
    "Expenses": (0, 300),
    "Income": (0, 1000),
    "Assets": (0, 500_000),
    "Debt": (0, 50_000),
    "Amount": (0, 10_000),
    "Price": (0, 20_000),
    "Home": ["ignore", "other", "owner", "parents", "priv", "rent"],
    "Marital": ["divorced", "married", "separated", "single", "widow"],
    "Records": ["no", "yes"],
    "Job": ["fixed", "freelance", "others", "partime"],
}
threat = sr.Threat(
    "linf",
    1.0,
    mutable=["Income", "Amount"],
    feature_scale={"Income": 20, "Amount": 200},
    bounds=(0, None),
    direction={"Income": "up"},
    classes=["bad"],
)
head = sr.DPMLPClassifier(
    (),
    classes=["bad", "good"],
    class_weight="balanced",
    threat=threat,
    max_grad_norm=2,
    learning_rate=0.02,
)
pipe = sr.make_pipeline(sr.SchemaEncoder(schema), sr.DPPCA(standardize=True), head)
scorer = sr.RobustnessScorer(threat=threat, metric="balanced_accuracy", certify=True)
search = sr.DPGridSearch(
    pipe, {"dppca__n_components": [3, None]}, epsilon=3, delta=1e-5, scoring=scorer
).fit(X_train, y_train)
print(search.best_params_)
print(sr.privacy_report(search))

# %%
# The guarantee covers the training rows. These figures are exact functions of the test
# rows, and do not protect those.
result = scorer.evaluate(search, X_test, y_test)
print(f"Balanced accuracy: {result.clean_score:.1%} clean, {result.score:.1%} proved")
sr.RobustnessCurveDisplay.from_estimator(
    search,
    X_test,
    y_test,
    eps=[0, 0.5, 1, 2, 4],
    threat=threat,
    certify=True,
    metric="balanced_accuracy",
)
