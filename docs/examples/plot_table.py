"""
From a raw table to a proved recall
===================================

Loan applicants who are bad risks may overstate their income, ask for a little less, and
claim another job. We choose the number of components on what can be proved against them.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import skpca_robust as sr

# %%
# A made-up table, with text, missing values, and columns in their own units.
rng, n = np.random.default_rng(0), 1200
X = pd.DataFrame(
    {
        "Income": rng.lognormal(4.8, 0.5, n).round(),
        "Amount": rng.integers(300, 3000, n),
        "Seniority": rng.poisson(6, n),
        "Job": rng.choice(["fixed", "freelance", "part-time"], n),
        "Records": rng.choice(["no", "yes"], n, p=[0.8, 0.2]),
    }
)
risk = np.log(X.Amount / X.Income) - 0.25 * X.Seniority + 1.5 * (X.Records == "yes")
risk += 0.6 * (X.Job != "fixed") + rng.normal(0, 0.4, n)
y = np.where(risk > risk.quantile(0.7), "bad", "good")
X.loc[rng.random(n) < 0.08, "Income"] = np.nan
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

# %%
# The threat speaks of the raw columns, whatever the pipeline does to them.
threat = sr.Threat(
    "linf",
    1.0,
    mutable=["Income", "Amount", "Job"],
    feature_scale={"Income": 20, "Amount": 200},
    bounds=(0, None),
    direction={"Income": "up"},
    integer=["Amount"],
    categorical=["Job"],
    classes=["bad"],
)
numbers = sr.make_pipeline(
    SimpleImputer(strategy="median"), FunctionTransformer(np.log1p), StandardScaler()
)
prepare = make_column_transformer(
    (numbers, ["Income", "Amount", "Seniority"]), (OneHotEncoder(), ["Job", "Records"])
)
mlp = sr.RobustMLPClassifier(
    (16,),
    threat=threat,
    attack="fast",
    class_weight="balanced",
    learning_rate=0.03,
    max_epochs=15,
    random_state=0,
)
search = GridSearchCV(
    sr.make_pipeline(prepare, sr.PCAProjector(center=True), mlp),
    {"pcaprojector__n_components": [2, 4, 6]},
    scoring=sr.RobustnessScorer(
        threat=threat, metric="balanced_accuracy", certify=True
    ),
    cv=2,
).fit(X_train, y_train)
print(search.best_params_)

# %%
# On held-out rows: the share of bad risks that are refused whatever they claim.
scorer = sr.RobustnessScorer(threat=threat, metric="recall", certify=True)
result = scorer.evaluate(search, X_test, y_test)
print(result)

# %%
# How that falls as the attacker grows bolder, and what those who got through changed.
_, (left, right) = plt.subplots(1, 2, figsize=(9, 3.2), layout="constrained")
sr.RobustnessCurveDisplay.from_estimator(
    search,
    X_test,
    y_test,
    eps=[0, 1, 2, 4],
    threat=threat,
    metric="recall",
    certify=True,
    ax=left,
)
sr.ChangedColumnsDisplay.from_result(result, X_test, ax=right)
plt.show()
