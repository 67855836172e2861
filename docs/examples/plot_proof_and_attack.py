"""
Between attack and proof
========================

The truth lies between what the attack leaves and what the certificate proves. The fewer
the components, the fewer directions the attacker has, and the closer the two come.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV, ShuffleSplit

import skpca_robust as sr

X, y = load_digits(return_X_y=True)
scorer = sr.RobustnessScorer("linf", 0.1, certify=20)


def both_sides(model, X, y):
    result = scorer.evaluate(model, X, y)
    return {"proved": result.certified_accuracy, "attacked": result.robust_accuracy}


mlp = sr.RobustMLPClassifier(
    (128,),
    adversarial=True,
    attack="fast",
    learning_rate=0.01,
    max_epochs=20,
    random_state=0,
)
search = GridSearchCV(
    sr.Pipeline([("pca", sr.PCAProjector()), ("mlp", mlp)]),
    {"pca__n_components": [4, 8, 16, 32, 60]},
    scoring=both_sides,
    refit=False,
    cv=ShuffleSplit(1, test_size=100, random_state=0),
).fit(X / 16, y)

sr.SearchCurveDisplay.from_search(search, band=("proved", "attacked"))
plt.show()
