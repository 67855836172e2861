"""
What privacy costs
==================

One pipeline, private from end to end and trained against an attacker, at four budgets.
With only 1,600 rows the noise is felt at all of them; more rows would move the
curves to the left. Nothing is seeded, as in a real release, so each run differs.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import skpca_robust as sr

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(
    X / 16, y, train_size=1600, random_state=0
)
threat = sr.Threat("linf", 0.05)
pipe = sr.make_pipeline(
    sr.DPPCA(16, data_norm="auto"),
    sr.DPMLPClassifier((32,), classes=range(10), threat=threat),
)
scorer = sr.RobustnessScorer(threat=threat, certify=True)

epsilons, accuracy, proved = [1, 2, 4, 8], [], []
for epsilon in epsilons:
    sr.set_privacy_budget(pipe, epsilon, delta=1e-5).fit(X_train, y_train)
    accuracy.append(pipe.score(X_test, y_test))
    proved.append(scorer(pipe, X_test, y_test))

_, ax = plt.subplots()
ax.plot(epsilons, accuracy, "o-", label="accuracy")
ax.plot(epsilons, proved, "s-", label="proved robust, L-inf radius 0.05")
ax.set(xscale="log", xlabel="epsilon of the whole pipeline", ylim=(0, 1))
ax.set_xticks(epsilons, epsilons)
ax.minorticks_off()
ax.set_ylabel("share of test rows")
ax.legend()
plt.show()

# %%
# The report covers the last fit. Publishing all four would spend all four budgets.
print(sr.privacy_report(pipe))
