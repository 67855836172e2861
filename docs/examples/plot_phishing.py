"""
From a phishing filter to a page for its reviewer
=================================================

A LightGBM flags phishing addresses, and may raise a false alarm on 5% of the honest
ones. We find how much it still catches when phishers reword their addresses, train a
better one, and write the report. It reads ``tables/url.csv`` in the folder that
``SKPCA_ROBUST_DATA`` names: Hannousse and Yahiouche's data (CC BY 4.0), in the columns
that TabularBench chose.
"""

import html
import os
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.model_selection import train_test_split

import skpca_robust as sr

X = pd.read_csv(Path(os.environ["SKPCA_ROBUST_DATA"]) / "tables" / "url.csv")
y = X.pop("is_phishing").map({0: "honest", 1: "phishing"})
X_train, X_test, y_train, y_test = train_test_split(
    X, y, test_size=600, stratify=y, random_state=0
)
incumbent = LGBMClassifier(
    n_estimators=40, num_leaves=12, random_state=0, n_jobs=1, verbose=-1
)
incumbent.fit(X_train, y_train)

# %%
# A phisher writes the address, but cannot buy a domain's age or its rank.
steps = {"nb_www": 1, "nb_dots": 2, "nb_hyphens": 3, "nb_slash": 2, "phish_hints": 2}
threat = sr.Threat(
    "linf",
    1.0,
    mutable=[*steps],
    feature_scale=steps,
    integer=[*steps],
    bounds=(0, None),
    classes=["phishing"],
)
print(threat)

# %%
# The threshold is set for 5% of false alarms. Recall is then measured under attack.
settings = {"threat": threat, "metric": "recall", "max_fpr": 0.05}
print(sr.RobustnessScorer(**settings, certify=True).evaluate(incumbent, X_test, y_test))

# %%
# Train the same booster again, on each address as an attacker would reword it.
better = sr.RobustBoostingClassifier(incumbent, threat=threat).fit(X_train, y_train)

# %%
# Write the page. It needs no network and no script, so it can go in an email.
path = Path(tempfile.mkdtemp()) / "review.html"
models = {"in production": incumbent, "robust": better}
comparison = sr.write_report(path, models, X_test, y_test, **settings)
print(comparison)
sr.ComparisonDisplay.from_result(comparison)
plt.show()


# %%
# This is what the reviewer gets.
class Preview:
    def _repr_html_(self):
        page = html.escape(path.read_text(encoding="utf-8"))
        return f'<iframe srcdoc="{page}" width="100%" height="900"></iframe>'


Preview()
