"""Audits of whole pipelines: raw tables, samplers, searches, and steps left unexamined."""

import os
import pickle
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn import preprocessing as pp
from sklearn.compose import ColumnTransformer, make_column_transformer
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline, make_union

import skpca_robust as sr
from skpca_robust.audit import _blockwise

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*mostly noise")
INFORMED = sr.InformedReconstructionAttack(max_samples=40)
NUMBERS, TEXT = ["income", "age", "stamp"], ["job", "zip"]


def applicants(n_rows=240):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "job": rng.choice(["fixed", "$free$", "other"], n_rows, p=[0.6, 0.3, 0.1]),
            "income": rng.lognormal(10, 1, n_rows),
            "zip": pd.Categorical(rng.choice(["007", "07", "7"], n_rows)),
            "age": rng.integers(18, 80, n_rows),
            "stamp": rng.uniform(1.6e12, 1.7e12, n_rows),
        },
        index=range(n_rows, 0, -1),
    )
    table.loc[table.index[::9], "income"] = np.nan
    table.loc[table.index[::11], "job"] = np.nan
    return table


TABLE = applicants()
MEMBERS, OTHERS = TABLE[:120], TABLE[120:]
Y = np.arange(len(TABLE)) % 4 == 0
X = np.random.default_rng(1).random((240, 6))


def prepared(*numeric, encoder=None, pca=None):
    steps = make_pipeline(
        SimpleImputer(strategy="median", add_indicator=True), *numeric
    )
    branches = [("text", encoder or pp.OneHotEncoder(), TEXT), ("num", steps, NUMBERS)]
    return make_pipeline(ColumnTransformer(branches), pca or sr.PCAProjector(4))


def audits(pipe, members, others):
    return (
        INFORMED.evaluate(pipe, members),
        sr.MembershipInferenceAttack(target="pca").evaluate(pipe, members, others),
        sr.ReconstructionAttack().evaluate(pipe, members, others),
    )


def log(values):
    return np.log1p(values)


@pytest.mark.parametrize(
    ("numeric", "encoder"),
    [
        ([], pp.OneHotEncoder(drop="first")),
        ([pp.FunctionTransformer(np.log1p), pp.StandardScaler()], None),
        ([pp.FunctionTransformer(log)], pp.OrdinalEncoder(encoded_missing_value=-1)),
        ([pp.MinMaxScaler(), pp.PowerTransformer()], None),
        ([pp.QuantileTransformer(n_quantiles=20)], None),
    ],
    ids=["raw", "log", "own function", "power", "quantile"],
)
def test_rows_come_back_in_the_users_columns(numeric, encoder):
    pipe = prepared(*numeric, encoder=encoder).fit(MEMBERS)
    result = INFORMED.evaluate(pipe, MEMBERS)
    expected = MEMBERS.fillna({"income": MEMBERS.income.median()}).astype(
        {"age": float}
    )
    assert_frame_equal(result.X_reconstructed, expected.iloc[result.rows], rtol=2e-3)
    assert (result.accuracy, result.n_exact, result.not_undone) == (1, 40, ())
    assert result.features == result.exact_features == list(TABLE.columns)
    poorest = MEMBERS.income.idxmin()
    row = pd.Series(INFORMED.reconstruct(pipe, MEMBERS.drop(poorest)), TABLE.columns)
    assert row[TEXT].tolist() == MEMBERS.loc[poorest, TEXT].tolist()
    assert_allclose(row[NUMBERS].tolist(), MEMBERS.loc[poorest, NUMBERS].tolist(), 1e-6)


def test_membership_is_that_of_the_encoded_rows():
    pipe = prepared(pp.StandardScaler()).fit(MEMBERS)
    attack, encode = sr.MembershipInferenceAttack(), pipe[0].transform
    assert_allclose(
        attack.evaluate(pipe, MEMBERS, OTHERS).scores,
        attack.evaluate(pipe[-1], encode(MEMBERS), encode(OTHERS)).scores,
    )


def test_a_hidden_category_takes_no_part_in_the_alignment():
    """The columns are independent, so no attacker can beat the commonest value."""
    table = applicants(1500)
    pipe = prepared(pp.StandardScaler(), pca=sr.PCAProjector()).fit(table)
    for sensitive in (None, "zip"):
        result = sr.ReconstructionAttack(sensitive=sensitive).evaluate(pipe, table)
        accuracy = result.per_feature[result.features.index("zip")]
        assert accuracy == pytest.approx(1 / 3, abs=0.05)
        assert accuracy == (result.X_reconstructed.zip == table.zip).mean()


def test_a_category_is_guessed_from_the_columns_that_tell_it():
    table = TABLE.assign(job=np.where(TABLE.age > 50, "retired", "working"))
    pipe = prepared(pp.StandardScaler(), pca=sr.PCAProjector()).fit(table)
    assert (
        sr.ReconstructionAttack(sensitive="job").evaluate(pipe, table).accuracy > 0.75
    )


def as_polars(frame):
    columns = frame.astype(object).where(frame.notna(), None).to_dict("list")
    return pl.DataFrame(columns).cast({"zip": pl.Categorical})


def as_objects(frame):
    return frame.to_numpy(dtype=object)


@pytest.mark.parametrize("form", [as_polars, as_objects, "in blocks"])
def test_every_form_of_a_table_gives_the_same_audits(form, monkeypatch):
    def run(form):
        numeric = make_pipeline(SimpleImputer(), pp.StandardScaler())
        steps = (pp.OneHotEncoder(), [0, 2]), (numeric, [1, 3, 4])
        pipe = make_pipeline(make_column_transformer(*steps), PCA(4)).fit(form(MEMBERS))
        informed, membership, synthetic = audits(pipe, form(MEMBERS), form(OTHERS))
        assert type(informed.X_reconstructed) is type(form(MEMBERS))
        return [informed.n_exact, membership.auc, *synthetic.per_feature]

    expected = run(pd.DataFrame)
    if form == "in blocks":
        form = pd.DataFrame
        monkeypatch.setattr(_blockwise, "BLOCK_SIZE", 600)
    assert_allclose(run(form), expected)


def test_columns_that_cannot_be_undone_are_named():
    table = TABLE.assign(name=[f"n{i}" for i in range(240)], note=["ab cd", "cd"] * 120)
    table = table.assign(a=X[:, 0], b=X[:, 1], c=X[:, 2])
    prepare = make_column_transformer(
        (pp.OneHotEncoder(), TEXT),
        (pp.StandardScaler(), ["age"]),
        (CountVectorizer(), "note"),
        (pp.Normalizer(), ["a", "b"]),
        (pp.Binarizer(threshold=0.5), ["c"]),
    )
    pipe = make_pipeline(prepare, PCA(3)).fit(table[:120])
    informed, _, synthetic = audits(pipe, table[:120], table[120:])
    lost = ("income", "stamp", "name", "note", "a", "b", "c")
    for result in (informed, synthetic):
        assert (result.features, result.not_undone) == (["job", "zip", "age"], lost)
        assert "not undone: 'income', 'stamp', 'name'" in repr(result)
    assert informed.X_reconstructed[list(lost)].isna().all(axis=None)
    with pytest.raises(ValueError, match=r"\['note'\].*cannot be undone"):
        sr.ReconstructionAttack(sensitive="note").evaluate(pipe, table[:120])


def test_a_scaler_behind_an_imputer_and_a_log_leaks_through_dppca():
    steps = pp.FunctionTransformer(np.log1p), pp.StandardScaler()
    pipe = prepared(*steps, pca=sr.DPPCA(2, data_norm=3, random_state=0)).fit(MEMBERS)
    result = INFORMED.evaluate(pipe, MEMBERS)
    assert (result.leak_detected, result.exact_features) == (True, NUMBERS)
    assert result.unexamined == (
        "'columntransformer__text' (OneHotEncoder)",
        "'columntransformer__num__simpleimputer' (SimpleImputer)",
    )


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (SimpleImputer(strategy="most_frequent"), LogisticRegression()),
        (pp.MinMaxScaler(clip=True), pp.StandardScaler()),
    ],
)
def test_each_result_names_the_fitted_steps_that_it_did_not_examine(before, after):
    stateless, pca = pp.FunctionTransformer(), sr.DPPCA(2, random_state=0)
    pipe = make_pipeline(before, stateless, pca, after).fit(X[:120], Y[:120])
    names = [type(step).__name__ for step in (before, after)]
    for result in audits(pipe, X[:120], X[120:]):
        assert result.unexamined == tuple(
            f"'{name.lower()}' ({name})" for name in names
        )
        assert f"not examined: {', '.join(result.unexamined)}" in repr(result)
        assert result.leak_detected is None
    assert "examined" not in repr(audits(pca, X[:120], X[120:]))


def test_a_target_encoder_is_not_taken_for_wrong_members():
    pipe = prepared(pp.MinMaxScaler(), encoder=pp.TargetEncoder(), pca=PCA(3))
    informed, _, _ = audits(pipe.fit(MEMBERS, Y[:120]), MEMBERS, OTHERS)
    assert set(informed.exact_features) >= set(NUMBERS)
    assert informed.leak_detected


def test_audits_borrow_nothing():
    pipe = make_pipeline(pp.StandardScaler(copy=False), sr.DPPCA(2, data_norm=4))
    pipe.fit(X[:120].copy())
    rows, saved, filters = X.copy(), pickle.dumps(pipe), list(warnings.filters)
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    audits(pipe, rows[:120], rows[120:])
    INFORMED.reconstruct(pipe, rows[1:120])
    sr.MembershipInferenceAttack(rows)(pipe, rows[120:])
    assert_array_equal(rows, X)
    assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002
    assert (pickle.dumps(pipe), warnings.filters) == (saved, filters)


def test_a_search_on_a_raw_frame_with_weights_scores_each_person_once():
    pipe = make_pipeline(prepared(pp.StandardScaler()), LogisticRegression())
    scoring = {
        "membership": sr.MembershipInferenceAttack(TABLE),
        "reconstruction": sr.ReconstructionAttack(),
    }
    # A pipeline takes no bare sample_weight, so the search holds one that does.
    weighted = type("Weighted", (type(pipe),), {"fit": fit_weighted})(pipe.steps)
    search = GridSearchCV(
        weighted, {}, scoring=scoring, cv=KFold(2), refit=False, error_score="raise"
    ).fit(TABLE, Y, sample_weight=1.0 + Y)
    pipe.fit(MEMBERS, Y[:120])
    auc = sr.MembershipInferenceAttack().evaluate(pipe, MEMBERS, OTHERS).auc
    assert search.cv_results_["split1_test_membership"] == pytest.approx(-auc)


def fit_weighted(self, X, y, sample_weight):
    make_pipeline(*(step for _, step in self.steps)).fit(
        X, y, logisticregression__sample_weight=sample_weight
    )
    return self


def sampled(name, pca, **settings):
    imblearn = pytest.importorskip("imblearn")
    kind = getattr(imblearn.over_sampling, name, None)
    sampler = (kind or getattr(imblearn.under_sampling, name))(
        random_state=0, **settings
    )
    steps = pp.MinMaxScaler(), sampler, pca, LogisticRegression()
    return imblearn.pipeline.make_pipeline(*steps).fit(X[:120], Y[:120])


@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize("name", ["RandomUnderSampler", "RandomOverSampler"])
def test_the_rows_that_a_sampler_passes_on_are_recovered(name, center):
    pipe = sampled(name, sr.PCAProjector(3, center=center))
    result, *_ = results = audits(pipe, X[:120], X[120:])
    errors = np.abs(result.X_reconstructed - X[result.rows]).max(axis=1)
    assert_array_equal(errors < 1e-6, np.isin(result.rows, pipe[1].sample_indices_))
    assert result.leak_detected
    assert all(name in repr(result) for result in results)
    with pytest.raises(ValueError, match="in the same order"):
        INFORMED.evaluate(pipe, X[:120][::-1])
    with pytest.raises(ValueError, match=rf"{name}.*Use evaluate"):
        INFORMED.reconstruct(pipe, X[1:120])


def test_a_sampler_that_makes_rows_up_fails_the_informed_audit_aloud():
    pipe = sampled("SMOTE", PCA(3))
    informed, membership, _ = audits(pipe, X[:120], X[120:])
    assert informed.leak_detected is None
    assert "NO VERDICT" in repr(informed)
    assert "failed: step 'smote'" in informed.doubt
    assert "'pca' (PCA)" in informed.unexamined
    assert "'pca' (PCA)" not in membership.unexamined
    scorer = sr.MembershipInferenceAttack(X, target="pca")
    scores = cross_val_score(
        pipe, X, Y, cv=KFold(2), scoring=scorer, error_score="raise"
    )
    assert scores[1] == pytest.approx(-membership.auc)


def test_the_credit_table(real_data):
    path = Path(os.environ["SKPCA_ROBUST_DATA"], "tables", "credit.csv")
    if not path.exists():
        pytest.skip("the credit table is not there")
    table = pd.read_csv(path).drop(columns="Status").sample(2000, random_state=0)
    members, others, text = (
        table[:1000],
        table[1000:],
        ["Home", "Marital", "Records", "Job"],
    )
    numeric = make_pipeline(SimpleImputer(), pp.FunctionTransformer(np.log1p))
    encoder = pp.OneHotEncoder(handle_unknown="ignore")
    prepare = make_column_transformer((encoder, text), remainder=numeric)
    pipe = make_pipeline(prepare, sr.PCAProjector(8)).fit(members)
    informed, _, synthetic = audits(pipe, members, others)
    assert (informed.accuracy, informed.exact_features) == (1, list(table.columns))
    assert synthetic.accuracy == pytest.approx(synthetic.control, abs=0.02)


def test_steps_that_return_frames_keep_their_index():
    pipe = prepared(pp.StandardScaler(), encoder=pp.OneHotEncoder(sparse_output=False))
    pipe.set_output(transform="pandas").fit(MEMBERS)
    assert INFORMED.evaluate(pipe, MEMBERS).n_exact == 40


def test_a_scaler_inside_a_step_is_blamed_on_that_step():
    rows = np.random.default_rng(0).gamma(2, size=(200, 3))
    pipe = sr.make_pipeline(pp.PowerTransformer(), sr.DPPCA(1, data_norm=4)).fit(rows)
    result = sr.InformedReconstructionAttack().evaluate(pipe, rows)
    assert result.leak_detected
    assert result.leaking_scalers == ("'powertransformer' (PowerTransformer)",)
    assert not result.unexamined


@pytest.mark.parametrize("keys", [["stamp", "age"], [4, 3], slice("age", "stamp")])
@pytest.mark.parametrize("is_nested", [False, True])
def test_a_pca_in_a_branch_is_audited_as_it_is_on_its_own_columns(keys, is_nested):
    branch = make_pipeline(pp.MinMaxScaler(), sr.PCAProjector(1))
    joint = ColumnTransformer(
        [("text", pp.OneHotEncoder(), TEXT), ("numbers", branch, keys)]
    )
    pipe = make_pipeline(
        make_union(joint) if is_nested else joint, LogisticRegression()
    )
    found = audits(pipe.fit(MEMBERS, Y[:120]), MEMBERS, OTHERS)

    alone = joint.named_transformers_["numbers"]
    own = list(alone.feature_names_in_)
    expected = audits(alone, MEMBERS[own], OTHERS[own])
    assert found[0].n_exact == expected[0].n_exact == 40
    assert_allclose(
        found[0].X_reconstructed[own].astype(float), MEMBERS[own].iloc[found[0].rows]
    )
    assert found[1].auc == pytest.approx(expected[1].auc)
    assert set(found[2].features) == set(own)
    assert found[2].not_undone == ("job", "income", "zip")
    for result in found:
        kinds = [label.split()[-1] for label in result.unexamined]
        assert kinds == ["(MinMaxScaler)", "(OneHotEncoder)", "(LogisticRegression)"]


def test_other_branches_are_named_and_not_taken_for_examined():
    joint = make_column_transformer(
        (pp.StandardScaler(), [0]), (PCA(1), [3, 1, 2]), remainder=PCA(1)
    ).fit(X)
    result = INFORMED.evaluate(joint, X)
    assert result.unexamined == (
        "'standardscaler' (StandardScaler)",
        "'remainder' (PCA)",
    )
    assert result.exact_features == [1, 2, 3]
    assert_allclose(INFORMED.reconstruct(joint, X[1:])[1:4], X[0, 1:4])
    with pytest.raises(ValueError, match="has 5 columns"):
        INFORMED.evaluate(joint, X[:, :5])


def test_a_branch_of_text_is_audited_for_membership():
    rng = np.random.default_rng(0)
    notes = [" ".join(f"w{i}" for i in rng.integers(60, size=8)) for _ in range(80)]
    table = pd.DataFrame({"age": 30, "note": notes})
    branch = make_pipeline(CountVectorizer(), TruncatedSVD(20, random_state=0))
    joint = make_column_transformer((branch, "note")).fit(table[:40])
    assert (
        sr.MembershipInferenceAttack().evaluate(joint, table[:40], table[40:]).auc > 0.9
    )
    with pytest.raises(ValueError, match="No column can be recovered"):
        sr.ReconstructionAttack().evaluate(joint, table[:40])
