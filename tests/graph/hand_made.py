"""Models with chosen weights, and the check that a known break defeats every claim."""

from copy import deepcopy

import numpy as np
from sklearn.linear_model import LogisticRegression

import skpca_robust as sr


def line(weights, bias, dtype=np.float64):
    head = LogisticRegression()
    head.classes_, head.n_features_in_ = np.arange(2), len(weights)
    head.coef_, head.intercept_ = np.array([weights], dtype), np.array([bias], dtype)
    return head


def scored(model, rows, witness, threat):
    """Return the result of the attack, once no claim has survived the witness."""
    y = model.predict(deepcopy(rows))
    assert (model.predict(witness) != y).all()
    proof = sr.RobustnessScorer(threat=threat, certify=True).evaluate(model, rows, y)
    assert not proof.certified.any()
    result = sr.RobustnessScorer(threat=threat).evaluate(model, rows, y)
    assert not (result.exact and result.robust.any())
    assert (model.predict(result.X_adv) != y)[~result.robust].all()
    return result
