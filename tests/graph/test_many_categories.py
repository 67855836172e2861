"""Swaps that are too many to try, against the worst ones by brute force."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import RidgeClassifier
from sklearn.preprocessing import OneHotEncoder

import skpca_robust as sr
from skpca_robust.convert._parse import parse, transform
from skpca_robust.convert._steps import convert_steps
from skpca_robust.data._rows import Rows
from skpca_robust.graph._preprocessing import Preprocessing
from skpca_robust.graph._ranking import Ranking
from skpca_robust.threat._region import Region

SIZES = [1200, 2, 7, 30]
RNG = np.random.default_rng(0)
X = pd.DataFrame({f"k{n}": RNG.permutation(1200) % n for n in SIZES})


@pytest.mark.parametrize("max_swaps", [1, 3])
@pytest.mark.parametrize("is_sparse", [True, False])
def test_a_linear_model_is_fooled_wherever_it_can_be(is_sparse, max_swaps):
    model = sr.make_pipeline(OneHotEncoder(sparse_output=is_sparse), RidgeClassifier())
    head = model.fit(X, X.k2)[-1]
    head.coef_ = np.random.default_rng(1).normal(size=head.coef_.shape)
    weights = np.split(head.coef_.ravel(), np.cumsum(SIZES)[:-1])
    gains = [w.max() - w[X[k]] for w, k in zip(weights, X, strict=True)]
    worst = model.decision_function(X) + np.sort(gains, axis=0)[-max_swaps:].sum(axis=0)
    cut = worst.mean()
    head.intercept_ -= cut
    chosen = np.flatnonzero(model.predict(X) == 0)[:200]
    rows, is_robust = X.iloc[chosen], worst[chosen] < cut
    threat = sr.Threat(categorical=list(X), max_swaps=max_swaps)
    result = sr.RobustnessScorer(threat=threat).evaluate(
        model, rows, np.zeros(200, int)
    )
    assert 0 < is_robust.mean() < 1
    assert_array_equal(result.robust, is_robust)


@pytest.mark.parametrize("rest", [[], [sr.PCAProjector(3)]])
def test_the_change_that_training_adds_is_the_real_one(rest):
    steps = parse(sr.make_pipeline(OneHotEncoder(), *rest).fit(X)).sequence()
    table, threat = Rows(X[:20]), sr.Threat(categorical=list(X), max_swaps=2)
    swaps = Preprocessing(
        convert_steps(steps), Region.of(threat, table), table, 0
    ).swaps
    ranking = Ranking(swaps, Rows(X[-1:]), torch.device("cpu"), torch.float64)
    before, codes = transform(steps, table).numbers(), torch.tensor(swaps.codes(table))
    gradient = torch.tensor(np.random.default_rng(2).normal(size=before.shape))
    chosen = ranking.propose(gradient, codes, 3)
    for slot, change in enumerate(ranking.change(codes, chosen).unbind(1)):
        after = transform(steps, swaps.apply(table, chosen[:, slot].numpy())).numbers()
        assert change.any(dim=1).all()
        assert_allclose(change, after - before, atol=1e-12)
