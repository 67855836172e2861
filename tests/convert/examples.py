"""An example of each known step. A new entry needs one line here, and no other test."""

import numpy as np
import pandas as pd
from sklearn import (
    decomposition,
    impute,
    linear_model,
    naive_bayes,
    preprocessing,
    random_projection,
    svm,
)
from sklearn.calibration import CalibratedClassifierCV
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neural_network import MLPClassifier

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
    SelectKBest(k=3),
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
]
# Their entries say what they store, and earn no proof.
UNREAD = [
    preprocessing.Normalizer(),
    preprocessing.PolynomialFeatures(),
]
WRAPPERS = [
    FixedThresholdClassifier(linear_model.LogisticRegression(), threshold=0.51),
    TunedThresholdClassifierCV(linear_model.LogisticRegression(), cv=2),
    CalibratedClassifierCV(linear_model.LogisticRegression(), cv=2, ensemble=False),
]
# A container, which is read as what it holds.
GUARDS = [sr.GuardedClassifier(linear_model.LogisticRegression(), threat=sr.Threat())]
# It is read as its branches: see tests/transformers/test_schema_encoder.py.
SCHEMAS = [_SCHEMA := sr.SchemaEncoder({0: (0, 1), 1: [0]}).fit(X.to_numpy())]
SCHEMAS += [branch for _, branch, _ in _SCHEMA._branches()]
# Trees are in tests/trees/brute_force.py, since some need another library.
