"""The threat run backward, against brute force and against real attacks."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import Binarizer, FunctionTransformer, OneHotEncoder
from skorch import NeuralNetClassifier

import skpca_robust as sr
from skpca_robust.evaluation import _suspects
from tests.graph.hand_made import line
from tests.threat.brute_force import (
    FIELDS,
    JOBS,
    fitted,
    neighbours,
    reaches,
    table,
    threat_with,
)

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
X, Y = table(1, 60)


def guarded(model, threat, rows=X):
    guard = sr.GuardedClassifier(FrozenEstimator(model), threat=threat)
    return guard.fit(rows, model.predict(rows))


def has_origin(model, threat, rows):
    copies, origins = neighbours(rows, [*JOBS, "never seen"])
    theirs = model.predict(origins)
    is_other_class = (theirs != model.predict(copies)) & np.isin(
        theirs, threat.classes or theirs
    )
    return (
        (is_other_class & reaches(threat, origins, copies))
        .reshape(len(rows), -1)
        .any(axis=1)
    )


def assert_true_origins(model, threat, rows, result):
    assert reaches(threat, result.X_original, rows).all()
    theirs = model.predict(result.X_original)
    assert_array_equal(theirs != result.prediction, result.suspect)
    assert np.isin(theirs[result.suspect], threat.classes or theirs).all()


@pytest.mark.parametrize(
    ("head", "fields"),
    [("linear", name) for name in FIELDS]
    + [
        (h, name)
        for h in ("bent", "network", "trees")
        for name in ("all but valid", "all")
    ],
)
def test_the_masks_equal_brute_force(head, fields):
    model, threat = fitted(head), threat_with(FIELDS[fields])
    result = guarded(model, threat).check(X)
    assert_array_equal(result.prediction, model.predict(X))
    assert_array_equal(result.suspect, has_origin(model, threat, X))
    assert_true_origins(model, threat, X, result)
    loose = has_origin(model, threat.set_params(valid=None), X)
    assert not (result.proved & loose).any()
    assert result.proved.sum() >= (~loose).sum() - 2 * (head == "network") > 0


@pytest.mark.parametrize("head", ["linear", "network", "trees"])
def test_only_an_attacking_class_is_an_origin(head):
    model, threat = fitted(head, 3), threat_with({"classes": [0]})
    result, truth = guarded(model, threat).check(X), has_origin(model, threat, X)
    assert_array_equal(result.suspect, truth)
    assert_true_origins(model, threat, X, result)
    assert not (result.proved & truth).any()
    assert (result.proved & has_origin(model, threat_with({}), X))[
        result.prediction > 0
    ].any()


@pytest.mark.parametrize("norm", ["l1", "l2", "linf"])
@pytest.mark.parametrize("head", ["linear", "bent", "network", "trees"])
def test_no_row_that_an_attack_made_is_proved(head, norm):
    model, (rows, _) = fitted(head), table(3, 120)
    rows[["a", "b"]] += np.random.default_rng(0).uniform(-0.5, 0.5, (120, 2)).round(1)
    threat = threat_with(FIELDS["all but valid"], norm, integer=())
    y = model.predict(rows)
    attacked = sr.RobustnessScorer(threat=threat).evaluate(model, rows, y)
    made = attacked.X_adv[~attacked.robust]
    result = guarded(model, threat).check(made)
    assert len(made) >= 10
    assert not result.proved.any()
    assert result.suspect.mean() >= 0.9
    assert_true_origins(model, threat, made, result)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_share_is_of_the_origin_and_not_of_the_row(sign, dtype):
    rows = sign * np.array([[0], [79], [81], [119], [121]], dtype)
    threat = sr.Threat(eps=1, bounds=None, relative={0: 0.2})
    result = guarded(line([sign], -100), threat, rows).check(rows)
    assert result.suspect.tolist() == [False, False, True, True, False]
    assert_array_equal(result.proved, ~result.suspect)
    assert result.X_original.dtype == dtype
    assert (
        abs(result.X_original - rows) <= 0.2 * abs(result.X_original.astype("d"))
    ).all()


def test_a_rise_of_more_than_all():
    rows, settings = np.array([[0.0], [299], [301]]), {"eps": 2, "relative": {0: 1}}
    threat = sr.Threat(bounds=(0, None), direction={0: "up"}, **settings)
    assert guarded(line([1], -100), threat, rows).check(rows).proved.tolist() == [
        1,
        0,
        1,
    ]
    # From 250, a fall of 200% passes 0; and from -200, a rise of 200% ends on 200.
    threat = sr.Threat(bounds=(-400, 400), **settings)
    assert guarded(line([1], -100), threat, rows).check(rows).suspect.tolist() == [
        1,
        1,
        1,
    ]
    with pytest.raises(ValueError, match="finite bounds"):
        guarded(line([1], -100), threat.set_params(bounds=None), rows)


def test_an_unseen_category_is_an_origin_if_the_model_takes_it():
    rows = pd.DataFrame({"job": ["cook", "vet"]})
    for handle_unknown, is_suspect in [("ignore", True), ("error", False)]:
        encoder = OneHotEncoder(handle_unknown=handle_unknown).fit(rows)
        model = make_pipeline(encoder, line([1, 1], -0.5))
        result = guarded(model, sr.Threat(categorical=["job"]), rows).check(rows)
        assert result.suspect.tolist() == (~result.proved).tolist() == [is_suspect] * 2


def test_a_row_outside_the_bounds_is_left_unknown():
    guard = guarded(line([1], -0.5), sr.Threat(), np.array([[0.0], [1]]))
    guard.set_params(threat__eps=0.6).fit([[0.0], [1]], [0, 1])
    result = guard.check([[1.05], [7]])
    assert not (result.proved | result.suspect).any()


def test_a_row_whose_origin_a_step_refuses_costs_no_other_row():
    rows = np.array([[500.0], [5], [105], [50]])
    model = make_pipeline(FunctionTransformer(np.log), line([1], -np.log(100)))
    threat = sr.Threat(eps=10, bounds=(0, None), direction={0: "up"})
    with pytest.warns(UserWarning, match="left unknown.*no finite value"):
        result = guarded(model, threat, rows).check(rows)
    assert (result.proved.tolist(), result.suspect.tolist()) == (
        [1, 0, 0, 1],
        [0, 0, 1, 0],
    )


def test_a_refused_request_spoils_no_later_one():
    guard = pickle.loads(pickle.dumps(guarded(fitted("linear"), threat_with({}))))
    rows = X.astype({"a": float})
    with pytest.raises(ValueError, match="NaN"):
        guard.check(rows.assign(a=np.nan))
    assert_array_equal(guard.check(rows).proved, guard.check(X).proved)
    assert guard.check(rows).proved.any()


def test_an_imputers_filler_is_an_origin():
    rows = pd.DataFrame({"job": ["cook", np.nan]})
    front = make_pipeline(SimpleImputer(strategy="constant"), OneHotEncoder()).fit(rows)
    model = make_pipeline(front, line([1, -1], 0))
    result = guarded(model, sr.Threat(categorical=["job"]), rows).check(rows[:1])
    assert result.X_original.job.tolist() == ["missing_value"]


@pytest.mark.parametrize(
    ("values", "steps"),
    [
        (
            pd.cut([1, 9], 2),
            [OneHotEncoder(handle_unknown="ignore"), LogisticRegression()],
        ),
        (
            [1, 2],
            [
                make_union(OneHotEncoder(handle_unknown="ignore"), "passthrough"),
                KNeighborsClassifier(1),
            ],
        ),
    ],
)
def test_unseen_values_that_cannot_be_listed_prevent_a_proof(values, steps):
    rows = pd.DataFrame({"k": values})
    model = make_pipeline(*steps).fit(rows, [0, 1])
    with pytest.warns(UserWarning, match="could come from any value"):
        guarded(model, sr.Threat(categorical=["k"]), rows)


def test_a_bare_module_is_pointed_to_skorch():
    guard = sr.GuardedClassifier(torch.nn.Linear(1, 2), threat=sr.Threat())
    with pytest.raises(TypeError, match="wrap a torch module in skorch"):
        guard.fit([[0.0], [1]], [0, 1])


def test_an_undeclared_marker_is_refused():
    rows = np.array([[-9.0], [50]])
    model = make_pipeline(SimpleImputer(missing_values=-9).fit(rows), line([1], 0))
    with pytest.raises(ValueError, match=r"Threat\(missing"):
        guarded(model, sr.Threat(bounds=None), rows)


def test_a_model_that_cannot_be_read_gets_suspects_and_no_proof():
    rows = np.array([[0.0], [0.45], [0.55], [1]])
    model = KNeighborsClassifier(1).fit(rows, [0, 0, 1, 1])
    with pytest.warns(UserWarning, match="can prove nothing"):
        result = guarded(model, sr.Threat(), rows).check(rows)
    assert (result.suspect.tolist(), result.proved.any()) == ([0, 1, 1, 0], False)


def test_a_model_that_changed_after_fit_proves_nothing():
    model = line([1], -0.5)
    guard = guarded(model, sr.Threat(), np.array([[0.0], [1]]))
    model.coef_, model.intercept_ = np.array([[10.0]]), np.array([-8.5])
    with pytest.warns(UserWarning, match="left unknown"):
        assert not guard.check([[0.9]]).proved.any()


@pytest.mark.parametrize(
    "container", [pl.from_pandas, pa.table, lambda X: X[::-1][::-1]]
)
def test_the_origins_come_in_the_users_container(container):
    threat = threat_with(FIELDS["all but valid"])
    expected, rows = guarded(fitted("linear"), threat).check(X), container(X)
    model = make_pipeline(*[clone(step) for step in fitted("linear")])
    model.fit(container(table(0, 500)[0]), table(0, 500)[1])
    result = guarded(model, threat, rows).check(rows)
    assert type(result.X_original) is type(rows)
    assert_array_equal(result.X_original["a"], expected.X_original.a)
    assert_array_equal(result.proved, expected.proved)


def test_sparse_rows():
    rows = sparse.csr_array([[0, 0.45], [0, 0.9]])
    result = guarded(line([1, 1], -0.5), sr.Threat(), rows).check(rows)
    assert result.X_original.toarray().round(2).tolist() == [[0.1, 0.55], [0, 0.9]]


@pytest.mark.parametrize("head", ["network", "trees"])
def test_threads_pickles_and_single_rows_agree(head, monkeypatch):
    guard = guarded(fitted(head), threat_with(FIELDS["all but valid"]))
    expected, saved = guard.check(X[:16]), pickle.dumps(guard)
    assert_array_equal(pickle.loads(saved).check(X[:16]).proved, expected.proved)
    monkeypatch.setattr(_suspects, "convert", lambda *_: pytest.fail("read again"))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(guard.check, [X[i : i + 1] for i in range(16)]))
    for name in ("proved", "suspect", "prediction"):
        assert [getattr(r, name)[0] for r in results] == getattr(
            expected, name
        ).tolist()


def test_a_saved_guard_holds_no_training_row():
    rows = np.random.default_rng(0).random((40, 2))
    guard = sr.GuardedClassifier(LogisticRegression(), threat=sr.Threat())
    saved = pickle.dumps(guard.fit(rows, rows[:, 0] > 0.5))
    assert not any(value.tobytes() in saved for value in rows.flat)
    assert not sr.privacy_report(guard).is_private


def test_other_columns_are_refused():
    with pytest.raises(ValueError, match="in that order"):
        guarded(fitted("linear"), threat_with({})).check(X[X.columns[::-1]])


def test_the_scorer_sees_through_a_guard():
    model, threat = fitted("linear"), threat_with({})
    scorer = sr.RobustnessScorer(threat=threat, certify=True)
    assert scorer(guarded(model, threat), X, Y) == scorer(model, X, Y) > 0


def test_an_opaque_reason_from_fit_outlasts_saving_and_other_dtypes():
    rows = pd.DataFrame({"a": np.arange(40.0), "b": [np.nan, 1, 2, 9] * 10})
    fill = FunctionTransformer(fill_from_the_batch)
    model = make_pipeline(
        make_column_transformer((fill, ["b"]), remainder="passthrough"),
        LogisticRegression(),
    ).fit(rows, rows.a > 20)
    with pytest.warns(UserWarning, match="can prove nothing"):
        guard = guarded(model, sr.Threat("linf", 1, mutable=["a"], bounds=None), rows)
    ordinary = rows.iloc[[1]]
    assert not guard.check(ordinary.astype({"a": int})).proved.any()
    assert not pickle.loads(pickle.dumps(guard)).check(ordinary).proved.any()


def fill_from_the_batch(rows):
    return rows.fillna(rows.median())


@pytest.mark.parametrize(
    "flat_above",
    [
        FunctionTransformer(np.clip, kw_args={"a_min": 0, "a_max": 4}),
        Binarizer(threshold=2.5),
        Binarizer(threshold=50),
    ],
)
def test_an_unseen_code_may_lie_anywhere(flat_above):
    rows = pd.DataFrame({"grade": [1, 2, 3, 4, 60] * 4})
    encoder = OneHotEncoder(categories=[[1, 2, 3, 4]], handle_unknown="ignore")
    both = make_union(encoder, flat_above)
    model = make_pipeline(both, LogisticRegression()).fit(rows, rows.grade > 2)
    with pytest.warns(UserWarning, match="any value that the model has not seen"):
        guard = guarded(model, sr.Threat(categorical=["grade"]), rows)
    assert not guard.check(rows).proved.any()


@pytest.mark.parametrize("cast", [np.float32, str, lambda value: Decimal(str(value))])
def test_a_category_in_another_type_does_not_pass_for_one_that_no_swap_reaches(cast):
    rows = pd.DataFrame({"tier": [0.1, 0.2, 0.3] * 5})
    model = LogisticRegression(C=1e4).fit(rows, rows.tier > 0.15)
    threat = sr.Threat(categorical=["tier"], transitions={"tier": {0.1: [0.2]}})
    guard = guarded(model, threat, rows)
    assert guard.check(rows[1:2]).suspect.all()
    with pytest.raises(ValueError, match=r"not quite its category 0\.2"):
        guard.check(pd.DataFrame({"tier": [cast(0.2)]}))


def test_a_wrong_column_is_named_however_late_it_comes():
    rows = pd.DataFrame(np.eye(10), columns=[*"abcdefghij"])
    guard = sr.GuardedClassifier(LogisticRegression(), threat=sr.Threat())
    guard.fit(rows, [0, 1] * 5)
    with pytest.raises(ValueError, match="position 9 it has 'z', and fit had 'j'"):
        guard.check(rows.rename(columns={"j": "z"}))


@pytest.mark.parametrize("classes", [["bad", "good"], [1, 2]])
def test_classes_that_predict_never_gives_prove_nothing(classes):
    net = NeuralNetClassifier(torch.nn.Linear(1, 2).double(), classes=classes)
    threat = sr.Threat(classes=classes[:1])
    guard = sr.GuardedClassifier(FrozenEstimator(net.initialize()), threat=threat)
    with pytest.raises(ValueError, match="other labels than its classes_"):
        guard.fit(np.zeros((2, 1)), classes)


def test_an_origin_on_a_bound_is_whole_steps_away_in_float32():
    rows = np.float32([[10022.19140625], [10027.19140625]])
    fields = {"bounds": (10022.19140625, 10134), "integer": [0], "relative": {0: 0.5}}
    model = FrozenEstimator(KNeighborsClassifier(1).fit([[10022.0], [10023.0]], [0, 1]))
    guard = sr.GuardedClassifier(model, threat=sr.Threat("linf", 1, **fields))
    assert guard.fit(rows, [0, 1]).check(rows[1:]).X_original == rows[:1]
