"""The steps to draw from. Each is a class and its options, plainest first."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from sklearn import decomposition as dec
from sklearn import feature_selection as sel
from sklearn import preprocessing as pre
from sklearn import random_projection as rp
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils import _safe_indexing

import skpca_robust as sr
from skpca_robust.convert._columnwise import INCREASING_FUNCTIONS
from tests.convert.examples import TRANSFORMERS

from .settings import vary


@dataclass(frozen=True)
class FromSchema:
    """An option's value, as a function of the table and the columns that a step reads."""

    value: Callable


class Recipe:
    def __init__(self, kind, **options):
        self.kind, self.options = kind, options

    def make(self, draw, table=None, columns=()):
        # Options come and go between versions of scikit-learn.
        known = inspect.signature(self.kind).parameters
        takes_any = any(p.kind is p.VAR_KEYWORD for p in known.values())
        settings = {"random_state": 0} if "random_state" in known else {}
        for name, values in self.options.items():
            value = draw.pick(name, values)
            if isinstance(value, Recipe):
                value = value.make(draw.within(name), table, columns)
            elif isinstance(value, FromSchema):
                value = value.value(table, columns)
            if name in known or takes_any:
                settings[name] = value
        return self.kind(**settings)

    def make_varied(self, draw, table, columns, data):
        """Also take a few other listed settings off their defaults; see `vary`."""
        return vary(draw, self.make(draw, table, columns), self.options, data)


@dataclass(frozen=True)
class Palette:
    """The steps for each place in a pipeline."""

    imputers: list
    elementwise: list
    mixing: list
    encoders: list
    is_varied: bool = False


class Watcher(TransformerMixin, BaseEstimator):
    """A user's step that gives no column, and keeps a row under a name of its own."""

    def fit(self, X, y=None):
        self.last = repr(_safe_indexing(X, [X.shape[0] - 1]))
        return self

    def transform(self, X):
        return np.empty((X.shape[0], 0))


def _is_text(columns):
    return any(column.role == "text" for column in columns)


def _declared(column):
    """Some rows lie outside a range, so that it clips."""
    ends = column.offset - column.unit, column.offset + 6 * column.unit
    return {*column.decoded(column.categories)} or ends


def _inside_its_domain(step):
    """Few tables suit a logarithm as they are, and hardly any the logit."""
    return make_pipeline(pre.MinMaxScaler((0.3, 0.7)), step)


ON, OFF = [True, False], [False, True]
WIDTHS = [2, 1, 3]
TEXT_FILLER, NUMBER_FILLER = "filler", 7
MARKER = FromSchema(
    lambda table, columns: np.nan if _is_text(columns) else table.marker
)
FILLER = FromSchema(
    lambda _, columns: TEXT_FILLER if _is_text(columns) else NUMBER_FILLER
)
CATEGORIES = FromSchema(lambda _, columns: [c.decoded(c.categories) for c in columns])
MIDDLE = FromSchema(lambda table, _: float(np.nan_to_num(table.cells[0, 0])))
SCHEMA = FromSchema(lambda _, columns: dict(enumerate(map(_declared, columns))))
RIDGE = Recipe(RidgeClassifier)

# fmt: off
IMPUTERS = [
    *[Recipe(SimpleImputer, missing_values=[MARKER], copy=ON, add_indicator=OFF,
             strategy=["most_frequent", "constant", "mean", "median"],
             fill_value=[None, FILLER], keep_empty_features=OFF)] * 5,
    Recipe(MissingIndicator, missing_values=[MARKER], features=["all", "missing-only"],
           sparse=["auto", False, True], error_on_new=OFF),
]
FUNCTION = Recipe(pre.FunctionTransformer, func=[None, *INCREASING_FUNCTIONS], validate=OFF,
                  accept_sparse=ON, feature_names_out=["one-to-one", None])
ELEMENTWISE = [
    Recipe(pre.StandardScaler, with_mean=ON, with_std=ON, copy=ON),
    Recipe(pre.RobustScaler, with_centering=ON, with_scaling=ON, unit_variance=OFF,
           quantile_range=[(25.0, 75.0), (5.0, 60.0)], copy=ON),
    Recipe(pre.MinMaxScaler, feature_range=[(0, 1), (-3, 2), (1e6, 1e6 + 1)], clip=OFF,
           copy=ON),
    Recipe(pre.MaxAbsScaler, clip=OFF, copy=ON),
    Recipe(pre.PowerTransformer, method=["yeo-johnson", "box-cox"], standardize=ON,
           copy=ON),
    Recipe(pre.QuantileTransformer, n_quantiles=[24, 5, 2], copy=ON,
           output_distribution=["uniform", "normal"], ignore_implicit_zeros=OFF),
    FUNCTION, FUNCTION, Recipe(_inside_its_domain, step=[FUNCTION]),
    Recipe(sr.SchemaEncoder, schema=[SCHEMA]),
    Recipe(SimpleImputer, missing_values=[np.nan, 0, 1], add_indicator=OFF, copy=ON),
    Recipe(pre.Binarizer, threshold=[0.0, 0.1, MIDDLE], copy=ON),
    Recipe(pre.KBinsDiscretizer, n_bins=[2, 5, 12], strategy=["uniform", "quantile"],
           encode=["ordinal", "onehot", "onehot-dense"], dtype=[None, np.float32]),
    Recipe(pre.FunctionTransformer, func=[np.clip], feature_names_out=["one-to-one", None],
           kw_args=[{"a_min": -0.3, "a_max": 2.1}, {"a_min": 0.1, "a_max": None}]),
]
SELECTORS = [
    Recipe(sel.VarianceThreshold, threshold=[0.0, 0.2]),
    Recipe(sel.SelectKBest, k=[1, 2, "all"]),
    Recipe(sel.SelectPercentile, percentile=[50, 80]),
    Recipe(sel.GenericUnivariateSelect, mode=["fpr", "fdr", "fwe"], param=[0.9]),
    Recipe(sel.SelectFromModel, estimator=[RIDGE], threshold=["median", "mean"]),
    Recipe(sel.RFE, estimator=[RIDGE], n_features_to_select=[1, 2]),
    Recipe(sel.RFECV, estimator=[RIDGE], cv=[2]),
    Recipe(sel.SequentialFeatureSelector, estimator=[RIDGE], n_features_to_select=[1],
           cv=[2]),
    *[Recipe(kind, alpha=[0.9]) for kind in (sel.SelectFdr, sel.SelectFpr, sel.SelectFwe)],
]
RANDOM_PROJECTIONS = [
    Recipe(rp.GaussianRandomProjection, n_components=WIDTHS,
           compute_inverse_components=OFF),
    Recipe(rp.SparseRandomProjection, n_components=WIDTHS, density=["auto", 1.0],
           dense_output=OFF),
    Recipe(sr.RandomProjector, n_components=[None, 1, 2]),
]
PROJECTIONS = [
    *[Recipe(dec.PCA, n_components=[None, 1, 2, 0.9], whiten=OFF, copy=ON,
             svd_solver=["auto", "full", "covariance_eigh", "arpack", "randomized"])] * 2,
    Recipe(dec.IncrementalPCA, n_components=[None, 1, 2], whiten=OFF, copy=ON,
           batch_size=[None, 8]),
    Recipe(dec.TruncatedSVD, n_components=[1, 2], algorithm=["randomized", "arpack"]),
    Recipe(dec.FastICA, n_components=[None, 1, 2], max_iter=[5],
           whiten=["unit-variance", "arbitrary-variance", False],
           whiten_solver=["svd", "eigh"]),
    Recipe(LinearDiscriminantAnalysis, solver=["svd", "eigen"], n_components=[None, 1]),
    Recipe(sr.PCAProjector, n_components=[None, 1, 2], center=OFF, reconstruct=OFF),
    Recipe(sr.SyntheticPCA, n_components=[None, 1], center=OFF, reconstruct=OFF),
    Recipe(sr.DPPCA, n_components=[None, 1], epsilon=[100.0], bounds=[(-50, 50)],
           center=OFF, standardize=OFF, reconstruct=OFF),
    *RANDOM_PROJECTIONS,
]
ONE_HOT = {
    "drop": [None, None, "first", "if_binary"], "sparse_output": OFF,
    "handle_unknown": ["error", "ignore", "infrequent_if_exist"],
    "dtype": [np.float64, np.float64, np.float32, np.uint8, np.int64, bool],
}
ORDINAL = {
    "dtype": [np.float64, np.float32, np.int8], "encoded_missing_value": [-2, np.nan],
    "categories": ["auto", "auto", CATEGORIES],
}
UNKNOWN = {"handle_unknown": ["use_encoded_value"], "unknown_value": [-1]}
RARE = {"min_frequency": [None, None, 6], "max_categories": [None, None, 2, 3]}
ENCODERS = [
    *[Recipe(pre.OneHotEncoder, categories=["auto", "auto", CATEGORIES], **ONE_HOT,
             **RARE)] * 3,
    Recipe(pre.OrdinalEncoder, **ORDINAL, **RARE),
    Recipe(pre.OrdinalEncoder, **ORDINAL, **UNKNOWN),
    Recipe(pre.TargetEncoder, smooth=["auto", 1.0], cv=[2],
           categories=["auto", "auto", CATEGORIES]),
    Recipe(sr.SchemaEncoder, schema=[SCHEMA]),
]
# fmt: on


def _from_examples(recipes):
    """Draw a step that has no recipe as its example stands, so that it needs no more."""
    kinds = {recipe.kind for recipe in recipes}
    for step in (step for step in TRANSFORMERS if type(step) not in kinds):
        known, given = inspect.signature(type(step)).parameters, step.get_params(False)
        options = {k: [v] for k, v in given.items() if v is not known[k].default}
        yield Recipe(type(step), **options)


MIXING = [*PROJECTIONS * 2, *SELECTORS]
MIXING += _from_examples(IMPUTERS + ELEMENTWISE + MIXING)
KNOWN = Palette(IMPUTERS, ELEMENTWISE, MIXING, ENCODERS, True)
