"""
Adversarial images
==================

What the attack finds in each norm, and how robust accuracy falls with the radius.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import skpca_robust as sr

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X / 16, y, random_state=0)


def train(adversarial):
    mlp = sr.RobustMLPClassifier(
        adversarial=adversarial, learning_rate=0.01, max_epochs=30, random_state=0
    )
    return sr.make_pipeline(sr.PCAProjector(32), mlp).fit(X_train, y_train)


model = train(adversarial=False)

# %%
# Each image carries the class that the model gives it. L1 changes a few pixels a
# lot, and L∞ changes all of them a little.

images = {"original": X_test}
fooled = model.predict(X_test) == y_test
for norm, eps in [("l1", 1.5), ("l2", 0.5), ("linf", 0.1)]:
    result = sr.RobustnessScorer(norm, eps).evaluate(model, X_test, y_test)
    images[f"{norm} {eps}"] = result.X_adv
    fooled &= ~result.robust

shown = np.flatnonzero(fooled)[:8]
_, axes = plt.subplots(4, 8, figsize=(8, 4.8), layout="constrained")
for row, (name, rows) in zip(axes, images.items(), strict=True):
    for ax, image, label in zip(
        row, rows[shown], model.predict(rows[shown]), strict=True
    ):
        ax.imshow(image.reshape(8, 8), cmap="gray_r", vmin=0, vmax=1)
        ax.set(title=label, xticks=[], yticks=[])
    row[0].set_ylabel(name)

# %%
# Adversarial training at L∞ 0.1 lifts the curve around that radius.

_, ax = plt.subplots(figsize=(5, 3.4), layout="constrained")
for name, fitted in [("normal", model), ("adversarial", train(adversarial=True))]:
    sr.RobustnessCurveDisplay.from_estimator(
        fitted,
        X_test,
        y_test,
        eps=np.linspace(0, 0.25, 11),
        name=f"{name} training",
        ax=ax,
    )
plt.show()
