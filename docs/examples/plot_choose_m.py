"""
Choosing m
==========

One search over the projector and the number of components. Clean accuracy hardly
tells the candidates apart, and robust accuracy does.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV

import skpca_robust as sr

X, y = load_digits(return_X_y=True)
mlp = sr.RobustMLPClassifier((64,), learning_rate=0.01, max_epochs=25, random_state=0)
search = GridSearchCV(
    sr.Pipeline([("projector", sr.PCAProjector()), ("mlp", mlp)]),
    {
        "projector": [sr.PCAProjector(), sr.RandomProjector(random_state=0)],
        "projector__n_components": [4, 8, 16, 32, 60],
    },
    scoring={"accuracy": "accuracy", "robust accuracy": sr.RobustnessScorer("l2", 0.5)},
    refit="robust accuracy",
    cv=3,
).fit(X / 16, y)

sr.SearchCurveDisplay.from_search(search)
plt.show()
