"""Steps and settings whose effect no fitted attribute shows."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import MissingIndicator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from skorch import NeuralNetBinaryClassifier
from torch import nn

import skpca_robust as sr
from skpca_robust.data._rows import Rows
from tests.graph.hand_made import line, scored

SWAP = sr.Threat(mutable=["k"], categorical=["k"])


def evaluate(model, X, threat, **options):
    scorer = sr.RobustnessScorer(threat=threat, **options)
    return scorer.evaluate(model, X, model.predict(X))


@pytest.mark.parametrize(
    ("last", "criterion", "threshold", "boundary"),
    [
        (nn.Sigmoid(), nn.BCEWithLogitsLoss, 0.6, -0.38274),  # logit(logit(0.6))
        (nn.Sigmoid(), nn.BCEWithLogitsLoss, 0.7, 1.71359),
        (nn.Identity(), nn.BCELoss, 0.6, 0.6),
        (nn.Sigmoid(), nn.BCELoss, 0.6, 0.40547),
        (nn.Identity(), nn.BCEWithLogitsLoss, 0.6, 0.40547),
    ],
)
def test_no_sigmoid_or_two_before_a_threshold(last, criterion, threshold, boundary):
    # The logit is x where |x| > 1 or so, and passes the boundary at one peak inside.
    first, second = nn.Linear(1, 3), nn.Linear(3, 1)
    first.weight.data, first.bias.data = torch.ones(3, 1), torch.tensor([0, -0.1, -0.2])
    second.weight.data = torch.tensor([[30.0, -60, 30]])
    second.bias.data = torch.tensor([boundary - 2.98])
    module = nn.Sequential(first, nn.ReLU(), second, last)
    net = NeuralNetBinaryClassifier(module, criterion=criterion, threshold=threshold)
    net.initialize()
    row, threat = np.float32([[-0.1]]), sr.Threat(eps=0.5, bounds=None)
    assert not scored(net, row, np.float32([[0.1]]), threat).robust.any()
    net.module_[2].bias.data -= 0.04
    assert evaluate(net, row, threat, certify=True).certified.all()


@pytest.mark.parametrize(("threshold", "label"), [(0.01, 1), (0.8, 0)])
def test_two_sigmoids_that_never_cross_the_threshold(threshold, label):
    module = nn.Sequential(nn.Linear(1, 1), nn.Sigmoid())
    module[0].weight.data[:], module[0].bias.data[:] = 1, 0
    net = NeuralNetBinaryClassifier(module, threshold=threshold).initialize()
    rows = np.float32([[-30], [0], [30]])
    assert (net.predict(rows) == label).all()
    assert (sr.to_torch(net, rows)(torch.tensor(rows)).argmax(dim=1) == label).all()


@pytest.mark.parametrize("learned", [True, False])
def test_a_step_that_fills_missing_values_from_its_batch(learned):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"k": rng.choice([*"ab"], 200), "x": rng.normal(size=200)})
    y, X.loc[150, "x"] = X.x > 0, np.nan
    fill = FunctionTransformer(lambda d: d.fillna(0.0 if learned else d.median()))
    steps = make_column_transformer((OneHotEncoder(), ["k"]), (fill, ["x"]))
    model = make_pipeline(steps, LogisticRegression()).fit(X, y)
    assert evaluate(model, X, SWAP).exact == learned
    if not learned:
        with pytest.raises(ValueError, match="changes with the rows beside it"):
            evaluate(model, X, SWAP, certify=True)
        with pytest.warns(UserWarning, match="changes with the rows beside it"):
            assert (
                not sr.GuardedClassifier(model, threat=SWAP)
                .fit(X, y)
                .check(X)
                .proved.any()
            )


def test_a_step_that_regroups_a_category_that_the_first_rows_lack():
    def regroup(rows):
        return rows.assign(is_rare=1.0 * (rows.k == "c"), k=rows.k.replace("c", "a"))

    X = pd.DataFrame({"k": [*"ab"] * 30 + ["c"] * 20})
    encode = make_column_transformer((OneHotEncoder(), ["k"]), remainder="passthrough")
    model = make_pipeline(FunctionTransformer(regroup), encode, LogisticRegression())
    model.fit(X, X.k == "c")
    assert not evaluate(model, X, SWAP, attack="search").robust.any()
    with pytest.raises(ValueError, match="transitions"):
        evaluate(model, X, SWAP, attack="search", certify=True)


@pytest.mark.parametrize("attack", ["auto", "search"])
def test_a_marker_that_is_a_number_to_another_branch_is_not_exact(attack):
    X = np.resize([0.0, 1, 2, 3], (40, 1))
    union = make_union(StandardScaler(), MissingIndicator(missing_values=0))
    model = make_pipeline(union, DecisionTreeClassifier()).fit(X, X[:, 0] > 1)
    threat = sr.Threat(eps=2, bounds=(0, 3), integer=[0])
    result = evaluate(model, X, threat, attack=attack)
    assert not (result.exact and result.robust.any())


def test_a_transition_that_only_an_indicator_sees():
    X = pd.DataFrame({"k": ["a", "?"] * 10})
    model = make_pipeline(MissingIndicator(missing_values="?"), LogisticRegression())
    model.fit(X, X.k == "?")
    threat = sr.Threat(categorical=["k"], transitions={"k": {"a": ["?"]}})
    assert not scored(model, X[:1], X[1:2], threat).robust.any()


@pytest.mark.parametrize(
    ("threat", "front"),
    [
        (sr.Threat(eps=2, bounds=None, integer=[0]), lambda X: X + np.uint8(1)),
        (
            sr.Threat(categorical=[0], transitions={0: {254: [255, 300]}}),
            lambda X: X + np.uint8(1),
        ),
    ],
)
def test_a_change_past_the_dtype_hides_none_that_wraps_around(threat, front):
    row = np.uint8([[254]])
    model = make_pipeline(FunctionTransformer(front).fit(row), line([1], -100))
    assert model.predict(row + 1) != model.predict(row)
    assert not evaluate(model, row, threat, attack="search").robust.any()


def test_dates_as_categories():
    X = pd.DataFrame({"k": pd.to_datetime(["2020-01-01", "2021-01-01"] * 10)})
    X["k"] = X.k.astype("datetime64[ns]")
    model = make_pipeline(OneHotEncoder(), LogisticRegression()).fit(X, [0, 1] * 10)
    result = scored(model, X[:1], X[1:2], SWAP)
    assert result.X_adv.k.tolist() == X.k[1:2].tolist()
    assert result.X_adv.k.dtype == X.k.dtype


def test_booleans_as_categories_of_a_frame():
    X = pd.DataFrame({"k": pd.Categorical([False, True] * 10)})
    model = make_pipeline(OneHotEncoder(), LogisticRegression()).fit(X, [0, 1] * 10)
    assert scored(model, X[:1], X[1:2], SWAP).X_adv.k.tolist() == [True]


def test_a_swap_to_a_boolean_in_categories_that_are_integers():
    X = pd.DataFrame({"k": pd.Categorical([0, 1])})
    swapped = Rows(X).with_categories({0: (np.array([0]), np.array([True], object))})
    assert swapped.data.k.tolist() == [1, 1]
    assert swapped.data.k.dtype == X.k.dtype


def test_a_threshold_of_ten_trillion():
    model = FixedThresholdClassifier(
        FrozenEstimator(line([1e13], 0)),
        threshold=1e13,
        response_method="decision_function",
    ).fit([[0.0], [2.0]], [0, 1])
    result = evaluate(model, [[0.7], [0.95]], sr.Threat(bounds=None), certify=True)
    assert result.certified.tolist() == [True, False]


def clip_then_log(dtype, low):
    X = pd.DataFrame({"a": np.arange(200)}, dtype=dtype)
    clip = FunctionTransformer(np.clip, kw_args={"a_min": low, "a_max": None})
    model = make_pipeline(clip, FunctionTransformer(np.log), LogisticRegression())
    threat = sr.Threat("linf", 2, bounds=(0, 255), integer=["a"])
    return model.fit(X, X.a > 50), X, threat


@pytest.mark.parametrize(
    ("dtype", "low"), [("uint8", 0.5), ("float32", np.float64(0.1))]
)
def test_a_clip_whose_batch_decides_the_dtype_is_not_proved(dtype, low):
    model, X, threat = clip_then_log(dtype, low)
    assert model[0].transform(X).a.dtype != model[0].transform(X[1:]).a.dtype
    with pytest.raises(ValueError, match=f"widens a column of {dtype}"):
        evaluate(model, X, threat, certify=True)
    assert "exact" not in repr(evaluate(model, X, threat))


@pytest.mark.parametrize(
    ("dtype", "low"), [("int64", 0.5), ("float32", 0.1), ("int32", 1)]
)
def test_a_clip_that_leaves_the_precision_alone_is_proved(dtype, low):
    assert evaluate(*clip_then_log(dtype, low), certify=True).certified.sum() == 196
