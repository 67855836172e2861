"""Raw frames under every field of a threat, against brute force."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import preprocessing as steps
from sklearn.compose import ColumnTransformer, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_union

from skpca_robust import (
    PCAProjector,
    RobustMLPClassifier,
    RobustnessScorer,
    Threat,
    make_pipeline,
    robust_radius,
    robustness_curve,
)
from skpca_robust.graph import _swaps
from tests.tables import applicants, assert_obeys, brute_force

pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning:skpca_robust",
    "ignore::sklearn.exceptions.ConvergenceWarning",
    "ignore:Found unknown categories",
)

JOBS = {"job": ["fixed", "freelance", "none", "=1+1"]}
BOTH = JOBS | {"home": ["own", "rent", "other"]}
THREAT = Threat(
    "linf",
    1.0,
    mutable=["income", "loans", "job"],
    feature_scale={"income": 4},
    bounds=(0, None),
    integer=["income", "loans"],
    categorical=["job"],
)


def log():
    return steps.FunctionTransformer(np.log1p)


def preparation(numeric=None, encoder=None, **params):
    numeric = numeric or [log(), steps.StandardScaler()]
    encoder = encoder or steps.OneHotEncoder(handle_unknown="ignore")
    return make_column_transformer(
        (
            make_pipeline(SimpleImputer(add_indicator=True), *numeric),
            ["income", "loans"],
        ),
        (make_pipeline(SimpleImputer(strategy="constant"), encoder), ["job", "home"]),
        (steps.StandardScaler(), ["stamp"]),
        (CountVectorizer(), "note"),
        **params,
    )


def network():
    return MLPClassifier((8,), solver="lbfgs", alpha=0.1, max_iter=60, random_state=0)


def fitted(X, y, head=None, **params):
    head = head or LogisticRegression()
    return make_pipeline(preparation(**params), PCAProjector(7), head).fit(X, y)


@pytest.fixture(scope="module")
def table():
    X, y = applicants()
    return fitted(X, y), X, y


VARIANTS = {
    "log": {},
    "power": {"numeric": [steps.PowerTransformer()]},
    "quantile": {
        "numeric": [steps.RobustScaler(), steps.QuantileTransformer(n_quantiles=30)]
    },
    "clip": {"numeric": [steps.MinMaxScaler(clip=True), steps.StandardScaler()]},
    "drop": {"encoder": steps.OneHotEncoder(drop="first", sparse_output=False)},
    "infrequent": {"encoder": steps.OneHotEncoder(min_frequency=12)},
    "sparse": {"sparse_threshold": 1.0},
    "ordinal": {"encoder": make_pipeline(steps.OrdinalEncoder(), log())},
    "target": {"encoder": steps.TargetEncoder()},
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_linear_head_is_exact_behind_each_step(variant):
    seed = list(VARIANTS).index(variant)
    X, y = applicants(seed=seed, n_classes=2 + seed % 2)
    np.random.seed(seed)  # noqa: NPY002 (TargetEncoder's folds)
    model = fitted(X, y, **VARIANTS[variant])
    result = RobustnessScorer(threat=THREAT).evaluate(model, X, y)
    assert_array_equal(result.robust, brute_force(model, X, y, THREAT, JOBS))
    assert result.exact
    assert 0 < result.robust_accuracy < result.accuracy
    assert_obeys(result, model, X, y, THREAT, JOBS)


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_network_lies_between_proof_and_attack_behind_each_step(variant):
    seed = list(VARIANTS).index(variant)
    X, y = applicants(80, seed)
    np.random.seed(seed)  # noqa: NPY002
    model = fitted(X, y, network(), **VARIANTS[variant])
    threat = replace(THREAT, norm=["linf", "l2", "l1"][seed % 3], eps=1.25)
    result = RobustnessScorer(threat=threat, certify=20).evaluate(model, X, y)
    truth = brute_force(model, X, y, threat, JOBS)
    assert_array_equal(result.robust, truth)
    assert not (result.certified & ~truth).any()
    assert result.certified.sum() > 0.6 * truth.sum()
    assert_obeys(result, model, X, y, threat, JOBS)


@pytest.mark.parametrize(
    ("changes", "is_exact"),
    [
        ({"direction": {"income": "down", "loans": "up"}}, True),
        ({"classes": ["bad"]}, True),
        ({"max_swaps": 2}, True),
        ({"max_swaps": 0}, True),
        ({"eps": 0}, True),
        ({"norm": "l1", "eps": 1.75}, False),
        ({"norm": "l2", "eps": 1.3}, False),
    ],
    ids=str,
)
def test_each_field_against_brute_force(table, changes, is_exact):
    fields = {"mutable": [*THREAT.mutable, "home"], "categorical": list(BOTH)}
    threat = replace(THREAT, **fields, **changes)
    result = RobustnessScorer(threat=threat).evaluate(*table)
    assert_array_equal(result.robust, brute_force(*table, threat, BOTH))
    assert_obeys(result, *table, threat, BOTH)
    assert result.exact == is_exact
    assert ("exact" if is_exact else "at most") in repr(result)


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_a_column_on_two_paths_is_bounded_on_both_sides(norm):
    X, y = applicants()
    both = make_union(log(), steps.MaxAbsScaler())
    model = fitted(
        X, y, numeric=[both.set_params(transformer_weights={"maxabsscaler": -9})]
    )
    threat = replace(THREAT, norm=norm)
    assert not RobustnessScorer(threat=threat).evaluate(model, X, y).exact
    result = RobustnessScorer(threat=threat, certify=True).evaluate(model, X, y)
    truth = brute_force(model, X, y, threat, JOBS)
    assert_array_equal(result.robust, truth)
    assert not (result.certified & ~truth).any()
    assert result.certified.any()


@pytest.mark.parametrize("norm", ["l1", "l2"])
def test_fractions_behind_a_curve_against_a_grid(table, norm):
    model, X, y = table
    threat = replace(THREAT, norm=norm, integer=None, max_swaps=0)
    result = RobustnessScorer(threat=threat, certify=True).evaluate(model, X, y)
    assert_obeys(result, model, X, y, threat, JOBS)
    assert result.X_adv.loans.dtype == float

    class InTwentieths:
        def predict(self, rows):
            return model.predict(
                rows.assign(income=rows.income / 5, loans=rows.loans / 20)
            )

    fine = replace(
        threat, integer=["income", "loans"], feature_scale={"income": 20, "loans": 20}
    )
    grid = brute_force(
        InTwentieths(), X.assign(income=5 * X.income, loans=20 * X.loans), y, fine, {}
    )
    assert not (result.robust & ~grid).any()
    assert 0 < result.robust.sum() - 12 <= result.certified.sum()


def test_too_many_swaps_to_list_are_ranked_and_bounded(table, monkeypatch):
    fields = {"mutable": [*THREAT.mutable, "home"], "categorical": list(BOTH)}
    threat = replace(THREAT, max_swaps=2, **fields)
    monkeypatch.setattr(_swaps, "MAX_LISTED", 3)
    result = RobustnessScorer(threat=threat).evaluate(*table)
    assert_array_equal(result.robust, brute_force(*table, threat, BOTH))
    assert_obeys(result, *table, threat, BOTH)
    assert not result.exact
    proved = RobustnessScorer(threat=threat, certify=True).evaluate(*table).certified
    assert_array_equal(proved, result.robust)


def test_an_unknown_category_can_be_swapped_for_a_known_one(table):
    model, X, y = table
    X = X.assign(job=X.job.replace("fixed", "astronaut"))
    result = RobustnessScorer(threat=THREAT).evaluate(model, X, y)
    assert_array_equal(result.robust, brute_force(model, X, y, THREAT, JOBS))
    assert_obeys(result, model, X, y, THREAT, JOBS)


def swap_decides():
    """Rows that all fall to a swap to "z"."""
    X = pd.DataFrame({"job": list("abz") * 20, "pay": np.linspace(0, 1, 60)})
    return X, (X.job == "z").to_numpy()


@pytest.mark.parametrize(
    "branches",
    [
        [
            make_pipeline(
                SimpleImputer(strategy="constant", fill_value="z"),
                steps.OneHotEncoder(),
            )
        ],
        [
            steps.OneHotEncoder(categories=[["a", "b"]], handle_unknown="ignore"),
            steps.OneHotEncoder(),
        ],
    ],
    ids=["also the filler", "known to one encoder"],
)
def test_no_category_is_passed_over(branches):
    X, y = swap_decides()
    prepare = make_column_transformer(*((branch, ["job"]) for branch in branches))
    model = make_pipeline(prepare, LogisticRegression()).fit(X, y)
    scorer = RobustnessScorer(threat=Threat(categorical=["job"]), certify=True)
    assert scorer(model, X[~y], y[~y]) == 0


def test_a_weighted_branch_keeps_its_swaps():
    X, y = swap_decides()
    X = pd.get_dummies(X).iloc[:, ::-1]
    prepare = ColumnTransformer(
        [("all", "passthrough", slice(None))], transformer_weights={"all": 2}
    )
    model = make_pipeline(prepare, LogisticRegression()).fit(X, y)
    threat = Threat(categorical=[[0, 1, 2]])
    assert RobustnessScorer(threat=threat, certify=True)(model, X, y) == 0


def test_a_step_that_treats_sparse_zeros_apart_is_refused():
    X, y = applicants()
    rows = sparse.csr_array(X[["loans"]].to_numpy(float))
    normal = steps.QuantileTransformer(n_quantiles=9, output_distribution="normal")
    model = make_pipeline(normal, LogisticRegression()).fit(rows, y)
    with pytest.raises(ValueError, match=r"quantiletransformer.*dense rows"):
        RobustnessScorer(bounds=(0, None))(model, rows, y)


def test_a_one_hot_group_means_what_its_text_column_does():
    X, y = applicants()
    X, y = X[["loans", "home"]], X.loans - 2 * (X.home == "own") > 3
    encode = make_column_transformer(
        (steps.OneHotEncoder(), ["home"]), remainder="passthrough"
    )
    dummies = pd.get_dummies(X)
    group = list(dummies.columns[1:])
    results = [
        RobustnessScorer(
            threat=Threat(eps=1, bounds=(0, 8), integer="loans", categorical=[columns])
        ).evaluate(
            make_pipeline(step, LogisticRegression(tol=1e-9)).fit(rows, y), rows, y
        )
        for step, rows, columns in [
            (encode, X, "home"),
            ("passthrough", dummies, group),
        ]
    ]
    assert_array_equal(results[0].robust, results[1].robust)
    assert results[1].X_adv.dtypes.equals(dummies.dtypes)
    assert (results[1].X_adv[group].sum(axis=1) == 1).all()
    assert not results[1].X_adv[group].equals(dummies[group])


FORMS = {
    "nullable": lambda X: X.astype(
        {"loans": "Int16", "income": "Float32", "job": "category"}
    ),
    "reordered": lambda X: X[X.columns[::-1]],
    "polars": lambda X: pl.DataFrame(
        {k: v.astype(object).where(v.notna(), None).tolist() for k, v in X.items()}
    ).cast({"loans": pl.UInt8, "income": pl.Int64, "home": pl.Enum(BOTH["home"])}),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_frame_comes_back_as_it_came(form):
    X, y = applicants()
    X = X.assign(job=X.job.fillna("none"))
    fields = {"mutable": [*THREAT.mutable, "home"], "categorical": list(BOTH)}
    scorer, data = RobustnessScorer(threat=replace(THREAT, **fields)), FORMS[form](X)
    expected = scorer.evaluate(fitted(X, y), X, y)
    model = fitted(X if form == "reordered" else data, y)
    result = scorer.evaluate(model, data, y)
    assert_array_equal(result.robust, expected.robust)
    assert result.X_adv.equals(FORMS[form](expected.X_adv))
    assert list(result.X_adv.dtypes) == list(data.dtypes)


@pytest.mark.parametrize("form", [np.uint8, object, sparse.csr_array])
def test_a_matrix_comes_back_as_it_came(form):
    X, y = applicants()
    rows = np.c_[X.loans, X.home.cat.codes]
    rows = form(rows) if form is sparse.csr_array else rows.astype(form)
    if form is object:
        rows[:, 1] = X.home
    encode = ColumnTransformer(
        [("home", steps.OneHotEncoder(), [1])], remainder="passthrough"
    )
    model = make_pipeline(encode, LogisticRegression())
    model.fit(rows.toarray() if form is sparse.csr_array else rows, y)
    threat = Threat(eps=1, bounds=(0, 8), integer=[0], categorical=[1])
    result = RobustnessScorer(threat=threat).evaluate(model, rows, y)
    assert (type(result.X_adv), result.X_adv.dtype) == (type(rows), rows.dtype)
    moved = result.X_adv.toarray() if form is sparse.csr_array else result.X_adv
    assert_array_equal(model.predict(moved) == y, result.robust)
    assert 0 < result.robust_accuracy < result.accuracy


def test_a_number_that_marks_missing_values_stays_or_is_refused():
    X = np.r_[np.linspace(0, 0.4, 30), np.linspace(0.6, 1, 30), [-1] * 4][:, None]
    y = X[:, 0] > 0.5
    model = make_pipeline(SimpleImputer(missing_values=-1), LogisticRegression(C=99))
    result = RobustnessScorer(eps=2).evaluate(model.fit(X, y), X, y)
    assert_array_equal(result.X_adv[-4:], -1)
    assert not result.robust[:-4].any()
    with pytest.raises(ValueError, match=r"SimpleImputer.*-1 for missing"):
        RobustnessScorer(eps=2, bounds=None)(model, X, y)


def test_curve_and_radius_agree_with_the_scorer(table):
    table, radii = (table[0], table[1][:40], table[2][:40]), [0, 1, 2]
    proved, attacked = robustness_curve(*table, eps=radii, threat=THREAT, certify=True)
    found = robust_radius(*table, threat=replace(THREAT, eps=2), certify=True)
    truth = [
        brute_force(*table, replace(THREAT, eps=eps), JOBS).mean() for eps in radii
    ]
    assert_allclose([proved, attacked], [truth, truth])
    assert_allclose([(found.radius > eps).mean() for eps in radii], truth)
    assert (found.certified_radius <= found.radius).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"mutable": ["incme"]}, "'incme', which X lacks. Did you mean 'income'"),
        ({"mutable": ["job", "note"]}, r"not numbers: \['note'\]"),
        ({"classes": ["Bad"]}, r"'Bad', which is not a class.*\['bad', 'good'\]"),
        ({"categorical": ["job", "home"]}, "'home' is categorical but not mutable"),
        ({"categorical": ["job", "loans"]}, "'loans' is categorical, but no encoder"),
        ({"categorical": ["job", ["income", "loans"]]}, "one-hot group, but a row"),
        ({"direction": {"job": "up"}}, "direction names column 'job'"),
        ({"bounds": None, "eps": 3}, r"column '\w+' to where.*functiontransformer"),
        ({"bounds": (0, 7)}, "column 'income' runs from"),
        (
            {"mutable": ["note"], "categorical": ["note"]},
            r"CountVectorizer\) is not affine.*\['note'\]",
        ),
    ],
    ids=lambda value: "" if isinstance(value, dict) else value[:20],
)
def test_a_mistake_in_a_threat_is_named(table, changes, message):
    with pytest.raises(ValueError, match=message):
        RobustnessScorer(threat=replace(THREAT, **changes))(*table)


@pytest.mark.parametrize(
    ("numeric", "message"),
    [
        ([steps.SplineTransformer()], "SplineTransformer"),
        ([PCA(), steps.PowerTransformer()], "PowerTransformer.*mixes columns"),
        ([steps.OrdinalEncoder()], "OrdinalEncoder.*categorical"),
    ],
)
def test_any_step_may_read_fixed_columns_and_no_others(numeric, message):
    X, y = applicants()
    model = fitted(X, y, numeric=numeric)
    with pytest.raises(ValueError, match=f"(?=.*{message})(?=.*'(income|loans)')"):
        RobustnessScorer(threat=THREAT)(model, X, y)
    threat = Threat(mutable=["job"], categorical=["job"])
    result = RobustnessScorer(threat=threat, certify=True).evaluate(model, X, y)
    assert result.exact
    assert_obeys(result, model, X, y, replace(threat, bounds=(0, None)), JOBS)


def test_an_integer_column_that_cannot_move_gets_a_warning(table):
    with pytest.warns(UserWarning, match=r"1 of the 2 .* cannot move: \['loans'\]"):
        RobustnessScorer(threat=replace(THREAT, eps=0.5))(*table)


@pytest.fixture(scope="module")
def credit(real_data):
    X = pd.read_csv(Path(os.environ["SKPCA_ROBUST_DATA"]) / "tables" / "credit.csv")
    money = ["Income", "Assets", "Debt", "Amount", "Price"]
    prepare = make_column_transformer(
        (make_pipeline(SimpleImputer(), log(), steps.StandardScaler()), money),
        (
            make_pipeline(
                SimpleImputer(strategy="most_frequent"),
                steps.OneHotEncoder(handle_unknown="ignore"),
            ),
            ["Home", "Marital", "Records", "Job"],
        ),
        remainder=steps.StandardScaler(),
    )
    return prepare, X.drop(columns="Status"), X.Status.to_numpy()


@pytest.mark.parametrize("is_linear", [True, False])
def test_the_credit_table_against_brute_force(credit, is_linear):
    prepare, X, y = credit
    head = RobustMLPClassifier((32,), learning_rate=0.01, max_epochs=8, random_state=0)
    head = (LogisticRegression() if is_linear else head).set_params(
        class_weight="balanced"
    )
    model = make_pipeline(prepare, PCAProjector(12), head).fit(X, y)
    threat = Threat(
        "linf",
        1.0,
        mutable=["Income", "Seniority", "Job"],
        feature_scale={"Income": 10, "Seniority": 2},
        bounds=(0, None),
        direction={"Income": "up"},
        integer=["Income", "Seniority"],
        categorical=["Job"],
        classes=["bad"],
    )
    jobs = {"Job": X.Job.dropna().unique()}
    X, y = (X, y) if is_linear else (X[:1500], y[:1500])
    result = RobustnessScorer(threat=threat, certify=10).evaluate(model, X, y)
    truth = brute_force(model, X, y, threat, jobs)
    assert_array_equal(result.robust, truth)
    assert not (result.certified & ~truth).any()
    assert result.certified_accuracy > truth.mean() - (1e-9 if is_linear else 0.01)
    assert_obeys(result, model, X, y, threat, jobs)


def test_a_search_chooses_m_on_a_proved_balanced_accuracy():
    X, y = applicants(200)
    threat = replace(THREAT, direction={"income": "up"}, classes=["bad"])
    mlp = RobustMLPClassifier(
        (8,),
        threat=threat,
        attack="fast",
        learning_rate=0.05,
        max_epochs=15,
        random_state=0,
    )
    search = GridSearchCV(
        make_pipeline(preparation(), PCAProjector(), mlp),
        {"pcaprojector__n_components": [4, 8]},
        scoring=RobustnessScorer(threat=threat, metric="balanced_accuracy", certify=5),
        cv=2,
        error_score="raise",
    ).fit(X, y)
    assert 0.65 < search.best_score_ < 0.9
