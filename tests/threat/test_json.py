"""A threat goes to strict JSON and back."""

import json
from datetime import date

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from skpca_robust import RobustnessScorer, Threat

FIELDS = [
    {},
    {"norm": ("l1", "linf"), "eps": (np.float32(0.1), 2)},
    {"eps": np.array([0.5]), "norm": ["l2"], "bounds": (-np.inf, np.inf)},
    {"bounds": {"a": (0, "b"), "$float": (None, np.inf)}, "mutable": ["a", "$float"]},
    {"bounds": (np.zeros(2), pd.Series({"a": 3, "b": np.inf}))},
    {"eps": 1, "feature_scale": pd.Series([1.0, 2.0], index=[2020, 2021])},
    {"eps": 1, "feature_scale": pd.DataFrame({"a": [1.0], "b": [2.0]})},
    {"eps": 1, "feature_scale": {np.int64(0): np.float64(2), 1: 0}},
    {"eps": 1, "relative": pd.Series({"a": 0.2}), "direction": {0: "up", "0": "down"}},
    {"mutable": pd.Index(["a", "b"]), "integer": range(2), "classes": np.array([True])},
    {"mutable": pd.Series({"a": True, "b": False}), "classes": {np.str_("bad")}},
    {"missing": [np.nan, -9, pd.NA, None, "?"], "max_swaps": np.int8(2)},
    {"missing": {3: np.array([-9.0, np.inf])}},
    {
        "categorical": [["x", "y"], "job", 4],
        "transitions": {("x", "y"): {"x": ["y"]}, "job": {True: (False,)}, 4: {1: {2}}},
    },
]


def round_trip(threat):
    text = json.dumps(threat.to_dict(), allow_nan=False, sort_keys=True)
    return Threat.from_dict(json.loads(text))


@pytest.mark.parametrize("fields", FIELDS)
def test_a_threat_comes_back_equal(fields):
    threat = Threat(**fields)
    back = round_trip(threat)
    assert back == threat
    assert back.to_dict() == threat.to_dict()
    assert back != Threat(**fields).set_params(max_swaps=7)


def test_a_series_keeps_its_labels():
    X = pd.DataFrame(
        np.random.default_rng(0).normal(size=(60, 2)), columns=[2020, 2021]
    )
    y = X[2020] > 0
    model = LogisticRegression().fit(X, y)

    def score(threat):
        return RobustnessScorer(threat=threat)(model, X, y)

    given = Threat(eps=1, bounds=None, feature_scale=pd.Series({2021: 0.0, 2020: 0.5}))
    by_position = Threat(eps=1, bounds=None, feature_scale=[0.5, 0])
    assert score(round_trip(given)) == score(by_position) < 0.8


def test_a_dict_written_by_hand_is_read():
    fields = {"eps": 2, "bounds": [0, None], "mutable": ["a"]}
    assert Threat.from_dict(fields) == Threat(eps=2, bounds=(0, None), mutable=["a"])


def test_what_json_cannot_hold_is_refused():
    with pytest.raises(ValueError, match="holds a function, valid"):
        Threat(valid=lambda X, changed: True).to_dict()
    with pytest.raises(ValueError, match=r"classes holds datetime\.date"):
        Threat(classes=[date(2020, 1, 1)]).to_dict()
    with pytest.raises(ValueError, match="no field 'epsilon'"):
        Threat.from_dict({"epsilon": 1})
    with pytest.raises(TypeError, match=r"json\.loads"):
        Threat.from_dict("{}")
