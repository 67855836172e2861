"""An example of each listed class. A new converter needs one line here."""

from contextlib import suppress

import numpy as np
import pandas as pd
from sklearn import (
    decomposition,
    feature_selection,
    impute,
    linear_model,
    naive_bayes,
    preprocessing,
    random_projection,
    svm,
)
from sklearn.calibration import CalibratedClassifierCV
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neural_network import MLPClassifier
from skorch import NeuralNetBinaryClassifier, NeuralNetClassifier

import skpca_robust as sr

UNITS = np.array([1e-3, 1, 5, 1e3])
Y = np.arange(60) % 3
X = pd.DataFrame(
    (1 + (np.random.default_rng(0).random((60, 4)) + np.eye(3, 4)[Y]) / 2) * UNITS,
    columns=list("abcd"),
)

TRANSFORMERS = [
    preprocessing.StandardScaler(),
    preprocessing.StandardScaler(with_std=False),
    preprocessing.StandardScaler(with_mean=False, with_std=False),
    preprocessing.RobustScaler(unit_variance=True),
    preprocessing.MinMaxScaler((-3, 2)),
    preprocessing.MaxAbsScaler(),
    preprocessing.MaxAbsScaler(clip=True),
    preprocessing.PowerTransformer("box-cox"),
    preprocessing.QuantileTransformer(n_quantiles=9, output_distribution="normal"),
    preprocessing.FunctionTransformer(np.log),
    preprocessing.FunctionTransformer(np.clip, kw_args={"a_min": 1.4, "a_max": 7}),
    preprocessing.Binarizer(threshold=1.5),
    preprocessing.KBinsDiscretizer(3, strategy="uniform", encode="ordinal"),
    preprocessing.KBinsDiscretizer(3, strategy="uniform"),
    impute.SimpleImputer(add_indicator=True),
    feature_selection.SelectKBest(k=3),
    feature_selection.SelectPercentile(percentile=75),
    feature_selection.GenericUnivariateSelect(mode="k_best", param=3),
    feature_selection.SelectFdr(alpha=1),
    feature_selection.SelectFpr(alpha=1),
    feature_selection.SelectFwe(alpha=1),
    feature_selection.VarianceThreshold(),
    feature_selection.SelectFromModel(linear_model.RidgeClassifier(), threshold=0),
    feature_selection.RFE(linear_model.RidgeClassifier(), n_features_to_select=3),
    feature_selection.RFECV(
        linear_model.RidgeClassifier(), min_features_to_select=3, cv=2
    ),
    feature_selection.SequentialFeatureSelector(
        linear_model.RidgeClassifier(), n_features_to_select=3, cv=2
    ),
    decomposition.PCA(3, whiten=True),
    decomposition.IncrementalPCA(3),
    decomposition.TruncatedSVD(3),
    decomposition.FastICA(2, random_state=0, tol=1),
    random_projection.GaussianRandomProjection(3, random_state=0),
    random_projection.SparseRandomProjection(3, density=0.9, random_state=0),
    LinearDiscriminantAnalysis(),
    LinearDiscriminantAnalysis(solver="eigen", n_components=1),
    sr.PCAProjector(2, center=True, reconstruct=True),
    sr.RandomProjector(3, random_state=0),
    sr.SyntheticPCA(2, random_state=0),
    sr.DPPCA(2, epsilon=50, bounds=(0, 2 * UNITS), standardize=True, reconstruct=True),
]
# No number moves through these.
ENCODERS = [
    preprocessing.OneHotEncoder(),
    preprocessing.OrdinalEncoder(),
    preprocessing.TargetEncoder(),
]
FORMULAS = [
    preprocessing.PolynomialFeatures(),
    sr.DerivedColumns({"ratio": "a / b", "b": "max(b - a, 0) ** 2"}),
]
INDICATORS = [impute.MissingIndicator(features="all")]
CLASSIFIERS = [
    linear_model.LogisticRegression(),
    linear_model.LogisticRegressionCV(Cs=[1], cv=2),
    linear_model.RidgeClassifier(),
    linear_model.RidgeClassifierCV(),
    linear_model.SGDClassifier(random_state=0),
    linear_model.Perceptron(),
    svm.LinearSVC(),
    svm.SVC(kernel="linear"),
    svm.NuSVC(kernel="linear"),
    LinearDiscriminantAnalysis(),
    naive_bayes.MultinomialNB(),
    naive_bayes.ComplementNB(),
    OneVsRestClassifier(linear_model.LogisticRegression()),
    MLPClassifier((4,), solver="lbfgs", alpha=1, random_state=0),
    sr.RobustMLPClassifier((4,), learning_rate=0.05, max_epochs=30, random_state=0),
    sr.DPMLPClassifier((4,), epsilon=50, n_steps=20, random_state=0),
]
# These are run in tests/graph/test_modules.py.
MODULES = [NeuralNetClassifier(None), NeuralNetBinaryClassifier(None)]
# These are not listed, and earn no proof.
UNREAD = [preprocessing.Normalizer()]
WRAPPERS = [
    FixedThresholdClassifier(linear_model.LogisticRegression(), threshold=0.51),
    TunedThresholdClassifierCV(linear_model.LogisticRegression(), cv=2),
    CalibratedClassifierCV(linear_model.LogisticRegression(), cv=2, ensemble=False),
]
# These are run in tests/transformers/test_schema_encoder.py.
_SCHEMA = sr.SchemaEncoder({0: (0, 1), 1: [0]}).fit(X.to_numpy())
SCHEMA_PARTS = [branch for _, branch, _ in _SCHEMA._branches()]
# These take a whole frame, and find their own columns in it.
FRAME_ENCODERS, FRAME_IMPUTERS = [], []
# These are listed to be attacked, or refused in plain words.
UNPROVED_IMPUTERS = []
with suppress(ImportError):
    import category_encoders as ce
    from category_encoders.wrapper import NestedCVWrapper, PolynomialWrapper

    FRAME_ENCODERS += [
        *(getattr(ce, name)() for name in ce.__all__ if name != "HashingEncoder"),
        ce.HashingEncoder(max_process=1),
        NestedCVWrapper(ce.TargetEncoder(), cv=2, random_state=0),
        PolynomialWrapper(ce.TargetEncoder()),
    ]
with suppress(ImportError):
    from feature_engine import encoding, imputation

    FRAME_ENCODERS += [
        encoding.OneHotEncoder(),
        encoding.OrdinalEncoder(),
        encoding.CountFrequencyEncoder(),
        encoding.MeanEncoder(),
        encoding.WoEEncoder(fill_value=0.1),
        encoding.StringSimilarityEncoder(),
        encoding.DecisionTreeEncoder(regression=False, cv=2),
        encoding.RareLabelEncoder(tol=0.2, n_categories=2),
    ]
    FRAME_IMPUTERS += [
        imputation.MeanMedianImputer(),
        imputation.EndTailImputer(),
        imputation.ArbitraryNumberImputer(-1),
        imputation.CategoricalImputer(),
        imputation.AddMissingIndicator(),
    ]
    UNPROVED_IMPUTERS += [
        imputation.RandomSampleImputer(random_state=0),
        imputation.DropMissingData(),
    ]
# Trees are in tests/trees/brute_force.py, since some need another library.
