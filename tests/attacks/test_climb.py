"""Attacks that climb a model's scores, beside exact answers and brute force."""

from itertools import combinations, product

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

import skpca_robust as sr
from tests.attacks.test_plateaus import classifier


@pytest.mark.parametrize(("norm", "eps"), [("linf", 0.08), ("l2", 0.5), ("l1", 1.5)])
def test_a_search_of_64_columns_finds_what_the_closed_form_does(digits, norm, eps):
    X, rows, y, labels = digits
    model = LogisticRegression(max_iter=300).fit(X, y)
    exact, found = (
        sr.RobustnessScorer(norm, eps, attack=attack).evaluate(
            model, rows[:16], labels[:16]
        )
        for attack in ("auto", "search")
    )
    assert 0 < exact.score < 1
    assert_array_equal(found.robust, exact.robust)


def test_an_average_of_calibrated_folds_is_no_safer_than_a_signed_step_shows(digits):
    X, rows, y, labels = digits
    model, rows, labels = CalibratedClassifierCV(cv=2).fit(X, y), rows[:12], labels[:12]
    weights = np.mean(
        [fold.estimator.coef_ for fold in model.calibrated_classifiers_], 0
    )
    moved = [(rows + 0.08 * np.sign(w - weights[labels])).clip(0, 1) for w in weights]
    left = np.all([model.predict(each) == labels for each in moved], axis=0)
    assert not left.all()
    assert (
        sr.RobustnessScorer(eps=0.08).evaluate(model, rows, labels).robust <= left
    ).all()


def test_answers_too_coarse_to_climb_are_refused(digits):
    X, rows, y, labels = digits
    with pytest.raises(ValueError, match="too few values"):
        sr.RobustnessScorer(attack="search")(
            KNeighborsClassifier().fit(X, y), rows, labels
        )


def test_too_many_swaps_to_list_are_ranked_by_the_scores():
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(600, 16)).astype(float)
    y = X @ rng.normal(size=16) + 2 * X[:, 0] * X[:, 1] > 0
    model, rows = HistGradientBoostingClassifier(max_iter=15).fit(X, y), X[:25]
    flips = {j: {0: [1], 1: [0]} for j in range(16)}
    threat = sr.Threat(categorical=[*flips], transitions=flips, max_swaps=3)
    masks = [
        np.isin(range(16), c) for k in (1, 2, 3) for c in combinations(range(16), k)
    ]
    labels = model.predict(rows)
    truth = [
        (model.predict(abs(r - masks)) == c).all()
        for r, c in zip(rows, labels, strict=True)
    ]
    assert 0 < np.mean(truth) < 1
    assert_array_equal(
        sr.RobustnessScorer(threat=threat).evaluate(model, rows, labels).robust, truth
    )


@pytest.mark.parametrize("n_idle", [0, 45])
def test_a_class_between_whole_steps_does_not_hide_one_on_them(n_idle):
    """Each row can reach a tall ridge at half a step, and some a bump at a whole one."""
    peaks = [(0, 0.5, 0.25, 400), (1, -2, 0.9, 2)]
    first = np.zeros((2 + n_idle, 6))
    bias, last = np.zeros(6), np.zeros((6, 3))
    for i, (column, place, width, slope) in enumerate(peaks):
        first[column, 3 * i : 3 * i + 3] = 1
        bias[3 * i : 3 * i + 3] = -place + np.array([width, 0, -width])
        last[3 * i : 3 * i + 3, 1] = slope * np.array([1, -2, 1])
    model = classifier([(first, bias), (last, np.array([1.0, 0, -9]))])
    rows = np.pad([*product([0.0, 1], [-4.0, -3, -1, 0, 1, 3])], [(0, 0), (0, n_idle)])
    threat = sr.Threat(eps=2, bounds=None, integer=range(2 + n_idle))
    result = sr.RobustnessScorer(threat=threat).evaluate(model, rows, [0] * len(rows))
    assert_array_equal(result.robust, abs(rows[:, 1] + 2) > 2)
