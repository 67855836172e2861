import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import BaggingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_union
from sklearn.preprocessing import (
    FunctionTransformer,
    MinMaxScaler,
    Normalizer,
    OneHotEncoder,
    OrdinalEncoder,
    StandardScaler,
)

from skpca_robust import (
    DPPCA,
    DPMLPClassifier,
    RandomProjector,
    SyntheticPCA,
    make_pipeline,
    privacy_report,
    set_privacy_budget,
)
from skpca_robust.mechanisms._noise import analytic_sigma
from tests.privacy.second_accountant import replace_one_delta

pytest.importorskip("dp_accounting")
pytestmark = pytest.mark.filterwarnings("ignore:The components are mostly noise")

X = np.random.default_rng(0).integers(2, size=(300, 3)).astype(float)
Y = X[:, 0].astype(int)
LEVELS = [[0.0, 1.0]] * 3


def mlp(**params):
    return DPMLPClassifier((), **{"classes": [0, 1], "n_steps": 40} | params)


def pca(**params):
    return DPPCA(1, **{"data_norm": 2} | params)


def gram_sigma(fitted):
    """The noise at sensitivity 1, read from what was drawn."""
    return fitted.noise_scale_ / (2**0.5 * fitted.data_norm**2)


@pytest.mark.parametrize("epsilon", [0.3, 4])
def test_a_shared_budget_is_spent_exactly(epsilon):
    pipe = make_pipeline(pca(), mlp(sampling_rate=0.2))
    assert set_privacy_budget(pipe, epsilon, 1e-5) is pipe
    pipe = clone(pipe).fit(X, Y)
    assert pipe[0].epsilon + pipe[1].epsilon > 1.25 * epsilon
    noise = 0.2, 40, pipe[1].noise_multiplier_, gram_sigma(pipe[0])
    assert replace_one_delta(epsilon, *noise) <= 1e-5
    assert replace_one_delta(0.99 * epsilon, *noise) > 1e-5
    report = privacy_report(pipe)
    assert (report.is_private, report.delta) == (True, 1e-5)
    assert 0.999 * epsilon < report.epsilon <= epsilon
    stricter = privacy_report(pipe, 1e-8).epsilon
    assert 0.8e-8 < replace_one_delta(stricter, *noise) <= 1e-8


def test_gaussian_steps_in_any_nesting_compose_in_closed_form():
    columns = make_column_transformer((pca(), [0]), remainder=pca())
    pipe = make_pipeline(make_union(columns, pca()), "passthrough", pca(data_norm=9))
    set_privacy_budget(pipe, 2, 1e-6).fit(X)
    assert gram_sigma(pipe[-1]) == pytest.approx(
        4**0.5 * analytic_sigma(2, 1e-6), rel=2e-4
    )
    report = privacy_report(pipe)
    assert [step.verdict for step in report.steps] == ["private"] * 4
    assert 1.999 < report.epsilon <= 2


def test_the_epsilon_of_a_laplace_step_is_added():
    pipe = set_privacy_budget(make_pipeline(pca(delta=0), mlp()), 5, 1e-6).fit(X, Y)
    assert (pipe[0].epsilon, pipe[0].delta) == (pytest.approx(1, rel=1e-3), 0)
    assert pipe[1].epsilon == pytest.approx(4, rel=1e-3)
    assert 4.99 < privacy_report(pipe).epsilon <= 5
    union = set_privacy_budget(make_union(pca(), pca()), 3, 0).fit(X)
    report = privacy_report(union)
    assert (report.epsilon, report.delta) == (3, 0)


@pytest.mark.parametrize("step", [pca(), mlp()], ids=["pca", "mlp"])
def test_a_lone_step_gets_the_whole_budget(step):
    step = set_privacy_budget(clone(step), 3, 1e-7)
    assert (step.epsilon, step.delta) == (pytest.approx(3, rel=1e-3), 1e-7)


@pytest.mark.parametrize(
    ("estimator", "delta", "message"),
    [
        (make_pipeline(PCA(), RidgeClassifier()), 1e-6, "no private step"),
        (make_pipeline(pca(), BaggingClassifier(mlp())), 1e-6, "many times"),
        (GridSearchCV(make_pipeline(pca(), mlp()), {}), 1e-6, "many times"),
        (make_pipeline(FrozenEstimator(pca()), mlp()), 1e-6, "not at all"),
        (make_pipeline(pca(), mlp()), 0, "delta of at least"),
    ],
)
def test_a_budget_that_cannot_be_kept_is_refused(estimator, delta, message):
    with pytest.raises(ValueError, match=message):
        set_privacy_budget(estimator, 1, delta)


@pytest.mark.parametrize(
    ("step", "epsilon", "message"),
    [
        (mlp(), 1e-5, "epsilon=1e-05 is too small.*at least 1e-06"),
        (pca(), 1e-5, "epsilon=1e-05 is too small.*at least 1e-06"),
        (mlp(sampling_rate=1e-9), 1, "Raise sampling_rate"),
        (mlp(n_steps=10**8), 1, "At most 10,000,000 steps"),
    ],
)
def test_a_budget_beyond_a_limit_is_told_the_limit(step, epsilon, message):
    with pytest.raises(ValueError, match=message):
        set_privacy_budget(make_pipeline(pca(), step), epsilon, 1e-5)


def test_rare_draws_get_a_budget_that_holds():
    pipe = make_pipeline(pca(), mlp(sampling_rate=1e-6))
    assert (
        0.99 < privacy_report(set_privacy_budget(pipe, 1, 1e-6).fit(X, Y)).epsilon <= 1
    )


@pytest.mark.filterwarnings("ignore:.*guarantee is empty")
def test_an_epsilon_that_overflows_the_accountant():
    pipe = make_pipeline(pca(epsilon=720), mlp(sampling_rate=1)).fit(X, Y)
    assert 720 < privacy_report(pipe).epsilon < 730
    set_privacy_budget(pipe, 720, 1e-6)
    assert 299 < privacy_report(pipe.fit(X, Y)).epsilon <= 300


class Subclass(DPPCA):
    pass


class OtherPipeline(Pipeline):
    pass


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        (StandardScaler(), "exact statistics"),
        (MinMaxScaler(), "exact statistics"),
        (FrozenEstimator(StandardScaler().fit(X)), "exact statistics"),
        (SimpleImputer(), "a statistic"),
        (SimpleImputer(strategy="constant"), "which columns are empty"),
        (SimpleImputer(strategy="constant", add_indicator=True), "add_indicator"),
        (OneHotEncoder(), "learns its categories"),
        (OrdinalEncoder(), "learns its categories"),
        (OneHotEncoder(categories=LEVELS, min_frequency=2), "min_frequency"),
        (FunctionTransformer(lambda rows: rows - rows.mean()), "may mix rows"),
        (pca(random_state=0), "seed"),
        (pca(random_state=np.random.RandomState(0)), "seed"),
        (PCA(), "not known"),
        (SyntheticPCA(), "not known"),
        (Subclass(), "not known"),
        (OtherPipeline([("inner", Normalizer())]), "not known"),
        (make_union(Normalizer(), make_pipeline(MinMaxScaler())), "exact statistics"),
        (make_column_transformer((pca(), [0]), remainder=PCA()), "not known"),
        (make_column_transformer((pca(), lambda rows: [0])), "chooses its columns"),
        (
            make_column_transformer(
                (OneHotEncoder(categories=LEVELS, drop="first"), [0, 1, 2])
            ),
            "if its output is sparse",
        ),
    ],
)
def test_one_step_that_reads_the_rows_voids_the_guarantee(step, reason):
    report = privacy_report(make_pipeline(step, pca(data_norm=9)).fit(X))
    assert (report.is_private, report.epsilon) == (False, np.inf)
    (culprit,) = (s for s in report.steps if s.verdict == "not private")
    assert reason in culprit.reason
    assert repr(report).startswith("NOT PRIVATE")


@pytest.mark.parametrize(
    "step",
    [
        Normalizer(),
        RandomProjector(2, random_state=0),
        FunctionTransformer(np.log1p),
        SimpleImputer(strategy="constant", keep_empty_features=True),
        OneHotEncoder(categories=LEVELS),
        OrdinalEncoder(categories=LEVELS),
        make_column_transformer(
            (OneHotEncoder(categories=LEVELS[:1], handle_unknown="ignore"), [0]),
            (StandardScaler(), []),
            ("drop", [1]),
            remainder="passthrough",
            sparse_threshold=0,
        ),
    ],
)
def test_a_step_called_independent_is_the_same_on_other_rows(step):
    pipe = make_pipeline(step, pca(data_norm=9)).fit(X)
    report = privacy_report(pipe)
    assert (report.is_private, report.epsilon, report.delta) == (True, 1, 1e-6)
    assert {s.verdict for s in report.steps[:-1]} == {"independent"}
    assert abs(clone(step).fit(0 * X).transform(X) - pipe[0].transform(X)).max() == 0


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (mlp(classes=None, random_state=0), "classes were read"),
        (mlp(random_state=0), "seed"),
        (RidgeClassifier(), "not known"),
        (BaggingClassifier(mlp(random_state=0), n_estimators=1), "not known"),
        (GridSearchCV(mlp(), {"n_steps": [40]}, cv=2), "its choice"),
        (GridSearchCV(mlp(), {"n_steps": [40]}, cv=2, refit=False), "its choice"),
    ],
)
def test_a_classifier_that_is_not_private_is_named(model, reason):
    for estimator in (model, make_pipeline(pca(), model)):
        report = privacy_report(estimator.fit(X, Y))
        assert not report.is_private
        assert reason in " ".join(step.reason for step in report.steps)


def test_the_report_goes_by_the_fit_and_not_by_later_settings():
    assert privacy_report(pca(epsilon=5).fit(X).set_params(epsilon=0.1)).epsilon == 5
    seeded = pca(random_state=0).fit(X).set_params(random_state=None)
    assert not privacy_report(seeded).is_private


@pytest.mark.parametrize(
    ("step", "advice"),
    [
        (SimpleImputer(), {"strategy": "constant", "keep_empty_features": True}),
        (OneHotEncoder(sparse_output=False), {"categories": [[0.0]] * 3}),
    ],
)
def test_advice_that_is_taken_without_a_refit_changes_no_verdict(step, advice):
    assert not privacy_report(clone(step).fit(X).set_params(**advice)).is_private


def test_an_earlier_fit_that_a_column_transformer_keeps_is_found():
    earlier = pca(epsilon=50).fit(X).set_params(epsilon=1)
    reports = [
        privacy_report(make_column_transformer((step, [0, 1, 2])).fit(X))
        for step in (earlier, clone(earlier))
    ]
    assert [report.is_private for report in reports] == [False, True]


def test_a_container_that_is_declared_public_still_pays_for_its_steps():
    joint = make_column_transformer((pca(epsilon=8), lambda X: [0, 1, 2]))
    report = privacy_report(make_pipeline(joint).fit(X), public=["columntransformer"])
    assert report.epsilon == pytest.approx(8)


def test_sparsity_that_a_nested_encoder_decides_is_found():
    encoder = OneHotEncoder(categories=[[0.0, 2.0]], handle_unknown="ignore")
    joint = make_column_transformer((make_union(encoder), [0])).fit(X)
    assert "sparse_threshold=0" in repr(privacy_report(joint))


def test_a_step_can_be_declared_public():
    frame = pd.DataFrame(X, columns=list("abc"))
    pipe = make_pipeline(FunctionTransformer(lambda rows: rows / 2), pca()).fit(frame)
    report = privacy_report(pipe, public=["functiontransformer"])
    assert report.is_private
    assert "declared public by the caller" in repr(report)
    with pytest.raises(ValueError, match=r"public names \['scaler'\]"):
        privacy_report(pipe, public=["scaler"])


def test_the_headline_rounds_epsilon_up():
    assert "epsilon 1.01 at" in repr(privacy_report(pca(epsilon=1.001).fit(X)))


def test_a_report_refuses_what_it_cannot_state():
    with pytest.raises(NotFittedError):
        privacy_report(make_pipeline(pca(), mlp()))
    with pytest.raises(ValueError, match="larger delta"):
        privacy_report(pca().fit(X), delta=0)
    with pytest.warns(UserWarning, match="guarantee is empty"):
        privacy_report(pca().fit(X), delta=0.1)
