"""scikit-learn's own checks, on every estimator."""

import inspect

import pytest
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks as checks

import skpca_robust
from skpca_robust import (
    DPPCA,
    CTGANSynthesizer,
    DerivedColumns,
    DPGridSearch,
    DPMLPClassifier,
    GuardedClassifier,
    PCAProjector,
    Pipeline,
    RandomProjector,
    RobustBoostingClassifier,
    RobustMLPClassifier,
    SchemaEncoder,
    SyntheticPCA,
    Threat,
)

QUICK = {"hidden_layer_sizes": (16,), "learning_rate": 0.05, "max_epochs": 15}
ESTIMATORS = [
    PCAProjector(),
    PCAProjector(2, center=True, reconstruct=True),
    RandomProjector(),
    DPPCA(bounds=(-200, 200)),
    DPPCA(2, delta=0, data_norm=5, center=True, reconstruct=True),
    DPPCA(2, standardize=True, bounds=(-200, 200), reconstruct=True),
    DPMLPClassifier(
        (16,),
        epsilon=30,
        sampling_rate=0.5,
        n_steps=20,
        learning_rate=0.1,
        random_state=0,
    ),
    DPGridSearch(
        DPMLPClassifier((16,), sampling_rate=0.5, n_steps=20, random_state=0),
        {"learning_rate": [0.1, 0.2]},
        epsilon=12,
        delta=1e-6,
    ),
    DerivedColumns({"square": "x0 ** 2"}),
    SchemaEncoder({0: (-5, 5)}),
    SyntheticPCA(),
    SyntheticPCA(2, center=True, reconstruct=True),
    GuardedClassifier(LogisticRegression(), threat=Threat(eps=0.1, bounds=None)),
    RobustBoostingClassifier(threat=Threat(eps=0.1, bounds=None)),
    RobustMLPClassifier(),
    RobustMLPClassifier(
        eps=0.1,
        bounds=None,
        attack="fast",
        loss="trades",
        attack_steps=1,
        **QUICK,
    ),
]
PIPELINE = Pipeline(
    [
        ("pca", PCAProjector()),
        (
            "mlp",
            RobustMLPClassifier(eps=0.1, bounds=None, attack_steps=2, **QUICK),
        ),
    ]
).set_params(mlp__random_state=0)

pytestmark = pytest.mark.filterwarnings(
    "ignore:Rows were clipped",
    "ignore:The components are mostly noise",
    "ignore:Noise hid",
    "ignore:Many rows have values beyond",
)


def test_every_estimator_is_checked():
    public = (getattr(skpca_robust, name) for name in skpca_robust.__all__)
    classes = {c for c in public if inspect.isclass(c) and issubclass(c, BaseEstimator)}
    assert classes == {*map(type, ESTIMATORS), Pipeline, CTGANSynthesizer}


@checks.parametrize_with_checks(ESTIMATORS)
def test_estimator_checks(estimator, check):
    # These fit once for each of ten formats, and ask nothing of the accuracy.
    if "estimator_sparse" in check.func.__name__ and "max_epochs" in vars(estimator):
        estimator = clone(estimator).set_params(max_epochs=2)
    check(estimator)


@checks.parametrize_with_checks([PIPELINE])
def test_the_pipeline_passes_each_check_that_scikit_learns_passes(estimator, check):
    """Any Pipeline fits its steps in place, and two checks forbid that."""
    try:
        check(estimator)
    except AssertionError:
        with pytest.raises(AssertionError, match=r"(changes|change or mutate) .*steps"):
            check(make_pipeline(StandardScaler(), LogisticRegression()))


@checks.parametrize_with_checks([CTGANSynthesizer(1, batch_size=10)])
def test_synthesizer_checks(estimator, check, monkeypatch):
    # The checks call nothing but fit, and the GAN's own training is slow.
    monkeypatch.setattr(pytest.importorskip("ctgan").CTGAN, "fit", lambda *args: None)
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_column_names_are_checked(estimator):
    checks.check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


@pytest.mark.filterwarnings(
    "ignore:X does not have valid feature names", "ignore:X has feature"
)
@pytest.mark.parametrize(
    "estimator", [e for e in ESTIMATORS if isinstance(e, TransformerMixin)], ids=repr
)
@pytest.mark.parametrize(
    "check",
    [
        checks.check_get_feature_names_out_error,
        checks.check_transformer_get_feature_names_out,
        checks.check_transformer_get_feature_names_out_pandas,
        checks.check_set_output_transform,
        checks.check_set_output_transform_pandas,
        checks.check_global_output_transform_pandas,
        checks.check_set_output_transform_polars,
        checks.check_global_set_output_transform_polars,
    ],
)
def test_output_containers_and_names(estimator, check):
    check(type(estimator).__name__, estimator)
