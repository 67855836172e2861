"""The membership audit, with a person as its unit."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GroupKFold, KFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier

import skpca_robust as sr

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

RNG = np.random.default_rng(0)
IDS = np.repeat(np.arange(200), 60)
X = (RNG.normal(size=(200, 40))[IDS] + 0.1 * RNG.normal(size=(len(IDS), 40))) / 40**0.5
Y = RNG.integers(2, size=200)[IDS]
IS_MEMBER = IDS < 100
GROUPS = {"groups_members": IDS[IS_MEMBER], "groups_non_members": IDS[~IS_MEMBER]}


def audit(model, attack=None, **params):
    attack = attack or sr.MembershipInferenceAttack()
    return attack.evaluate(model, X[IS_MEMBER], X[~IS_MEMBER], **GROUPS | params)


def test_a_guarantee_for_rows_leaks_people_and_one_for_groups_does_not():
    pca = sr.DPPCA(20, epsilon=2, data_norm=1, random_state=0)
    by_row = audit(pca.fit(X[IS_MEMBER]))
    by_group = audit(pca.fit(X[IS_MEMBER], groups=IDS[IS_MEMBER]))
    assert_array_equal(by_row.is_member, np.arange(200) < 100)
    assert by_row.auc > 0.85
    assert by_row.epsilon_lower_bound > 0.5
    assert (by_group.leak_detected, by_group.epsilon_lower_bound) == (False, 0)
    assert (
        audit(pca.set_params(epsilon=5e3).fit(X[IS_MEMBER], None, IDS[IS_MEMBER])).auc
        > 0.85
    )


def test_copies_of_a_row_are_no_more_evidence_than_the_row():
    rows, y = X[::60], Y[::60]
    model = sr.make_pipeline(sr.PCAProjector(20), KNeighborsClassifier(3))
    model.fit(rows[:100], y[:100])
    copies = np.repeat(np.arange(100), 1 + np.arange(100) % 7)
    for target in ("predictions", "pca"):
        attack = sr.MembershipInferenceAttack(target=target, calibrate=False)
        results = []
        for own, others, ids in [
            (np.arange(100), np.arange(100, 200), {}),
            (
                np.arange(100),
                100 + copies,
                {"groups_members": range(100), "groups_non_members": 100 + copies},
            ),
        ]:
            if target == "predictions":
                ids |= {"y_members": y[own], "y_non_members": y[others]}
            results.append(attack.evaluate(model, rows[own], rows[others], **ids))
        assert_allclose(results[1].scores, results[0].scores)
        assert_allclose(results[1].interval, results[0].interval)


def test_a_scorer_tests_people_and_saves_no_id():
    rows, ids = X[::10], np.char.add("patient ", IDS[::10].astype(str))
    scorer = sr.MembershipInferenceAttack(rows, groups_data=ids)
    train, test = next(GroupKFold(2).split(rows, groups=ids))
    sides = {"groups_members": ids[train], "groups_non_members": ids[test]}
    for groups in (None, ids[train]):
        pca = sr.DPPCA(20, epsilon=500, data_norm=1, random_state=0)
        pca.fit(rows[train], groups=groups)
        result = scorer.evaluate(pca, rows[train], rows[test], **sides)
        assert scorer(pca, rows[test]) == -result.auc < -0.7
    with pytest.raises(ValueError, match="split by person"):
        cross_val_score(
            pca, rows, scoring=scorer, cv=KFold(2, shuffle=True, random_state=0)
        )
    assert b"patient" not in pickle.dumps(scorer)
    assert pickle.loads(pickle.dumps(scorer)).groups_data is None


@pytest.mark.parametrize(
    ("params", "message"),
    [
        (dict.fromkeys(GROUPS), "was fitted with groups"),
        ({"groups_members": None}, "or neither"),
        ({"groups_non_members": IDS[~IS_MEMBER] - 2}, "2 people have rows among both"),
        (
            {"groups_non_members": IDS[~IS_MEMBER].astype(str)},
            "all text or all numbers",
        ),
        ({"groups_members": [None] * 6000}, "groups_members has missing ids"),
        ({"groups_members": IDS}, "each of the 6000 rows"),
    ],
)
def test_bad_groups_are_refused(params, message):
    pca = sr.DPPCA(2, data_norm=1).fit(X[IS_MEMBER], groups=IDS[IS_MEMBER])
    with pytest.raises(ValueError, match=message):
        audit(pca, **params)


def test_the_informed_attack_says_that_it_cannot_test_people():
    pca = sr.DPPCA(2, data_norm=1).fit(X[IS_MEMBER], groups=IDS[IS_MEMBER])
    with pytest.raises(ValueError, match="fitted on 100 groups"):
        sr.InformedReconstructionAttack().evaluate(pca, X[IS_MEMBER])
