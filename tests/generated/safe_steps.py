"""The values to draw for each class and setting on the list of safe steps."""

from dataclasses import dataclass

import numpy as np
from scipy import special
from sklearn import preprocessing as pre
from sklearn import random_projection as rp
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import VarianceThreshold
from sklearn.frozen import FrozenEstimator
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import FeatureUnion, Pipeline

import skpca_robust as sr
from skpca_robust.convert._safe_steps import SAFE_STEPS

from .steps import CATEGORIES, FILLER, MARKER, OFF, ON, FromSchema, Palette, Recipe

# For a setting that holds steps or columns: the code that lays a pipeline out gives it.
LAID_OUT = None
LABELS = ["bad", "good"]


def mostly(plain, *others):
    return [*[plain] * 7, *others]


def _schema(table, columns):
    declared = [set(c.decoded(c.categories)) or (-1, 9) for c in columns]
    return dict(enumerate(declared or [(-1, 9)]))


@dataclass
class Ledger:
    """Stands in for diffprivlib's accountant, which needs an older scikit-learn."""

    spent: float = 0.0

    def check(self, epsilon, delta):
        pass

    def spend(self, epsilon, delta):
        self.spent += epsilon


def _spaced(feature, category):
    return f"{feature} {category}"


UFUNCS = [np.log1p, np.abs, np.sign, np.square, np.arcsinh, np.log, np.log2, np.sqrt]
UFUNCS += [
    np.cbrt,
    np.exp,
    np.expm1,
    np.tanh,
    np.negative,
    special.expit,
    special.logit,
]
CLIPS = [{"a_min": -0.3, "a_max": 2.1}, {"a_min": 0.1, "a_max": None}]
FORMULAS = [{"new": "abs(x0)"}, {"new": "x0 / x1"}, {"x0": "min(log(x0), x0 ** 2)"}]
NOISE = {
    # Each new budget costs the classifier a calibration.
    "epsilon": mostly(2.0, 5.0),
    "delta": mostly(1e-5, 1e-6),
    "random_state": [*[None] * 24, 0],
}
SAMPLER = {"sampler": mostly("numpy", "opendp")}
PIPELINE = {"steps": LAID_OUT, "memory": mostly(None, "cache"), "verbose": OFF}
JOIN = {
    "n_jobs": mostly(None, 2),
    "verbose": OFF,
    "transformer_weights": LAID_OUT,
    "verbose_feature_names_out": LAID_OUT,
}
# Two fits that draw their own matrices would differ, whatever the rows.
RANDOM = {"n_components": [2, 1, 3], "random_state": [0, 1]}
PROJECTION = RANDOM | {"eps": [0.1, 0.9], "compute_inverse_components": OFF}

# fmt: off
OPTIONS = {
    sr.DPPCA: NOISE | SAMPLER | {
        "n_components": [1, None], "data_norm": [10.0, 10.0, "auto"],
        "bounds": [None, (-9, 9), (-9, 9)], "center": OFF, "reconstruct": OFF,
        "standardize": mostly(False, True), "delta": [1e-5, 1e-6, 0],
        "accountant": mostly(None, Recipe(Ledger)),
    },
    sr.DPMLPClassifier: NOISE | SAMPLER | {
        "hidden_layer_sizes": [(), (2,)], "classes": [LABELS],
        "class_weight": [None, "balanced", {"bad": 3, "good": 1}],
        "threat": mostly(None, sr.Threat("linf", 0.1, bounds=None)), "attack_steps": [2, 1],
        "sampling_rate": mostly(1.0, 0.5), "n_steps": [2], "max_grad_norm": [4.0, 1.0],
        "learning_rate": [0.04, 0.5], "weight_decay": [0.1, 0], "image_shape": LAID_OUT,
        "verbose": OFF,
    },
    sr.DPGridSearch: NOISE | {
        "estimator": LAID_OUT, "param_grid": LAID_OUT, "public": LAID_OUT,
        "scoring": ["accuracy", "balanced_accuracy"], "verbose": OFF,
    },
    sr.Pipeline: PIPELINE,
    Pipeline: PIPELINE,
    FeatureUnion: JOIN | {"transformer_list": LAID_OUT, "verbose_feature_names_out": ON},
    ColumnTransformer: JOIN | dict.fromkeys(
        ["transformers", "remainder", "sparse_threshold"], LAID_OUT
    ),
    FrozenEstimator: {"estimator": LAID_OUT},
    FixedThresholdClassifier: {
        "estimator": LAID_OUT, "threshold": ["auto", 0.3], "pos_label": [None, "bad"],
        "response_method": ["auto", "predict_proba"],
    },
    sr.SchemaEncoder: {"schema": [FromSchema(_schema)]},
    sr.DerivedColumns: {"formulas": FORMULAS},
    sr.RandomProjector: RANDOM,
    rp.GaussianRandomProjection: PROJECTION,
    rp.SparseRandomProjection: PROJECTION | {"density": ["auto", 1.0], "dense_output": OFF},
    pre.Normalizer: {"norm": ["l2", "l1", "max"], "copy": ON},
    pre.Binarizer: {"threshold": [0.0, 2.0], "copy": ON},
    pre.PolynomialFeatures: {
        "degree": [2, 1], "interaction_only": OFF, "include_bias": ON, "order": ["C", "F"],
    },
    pre.FunctionTransformer: {
        "func": [None, *UFUNCS], "kw_args": [None], "inverse_func": [None, None, np.expm1],
        "validate": OFF, "accept_sparse": ON, "check_inverse": ON,
        "feature_names_out": ["one-to-one", None],
    },
    pre.OneHotEncoder: {
        "categories": [CATEGORIES], "drop": [None, None, "first", "if_binary"],
        "handle_unknown": ["error", "ignore", "infrequent_if_exist", "warn"],
        "dtype": [np.float64, np.float64, np.float32, np.uint8, np.int64, bool],
        "sparse_output": OFF, "feature_name_combiner": ["concat", _spaced],
    },
    pre.OrdinalEncoder: {
        "categories": [CATEGORIES], "dtype": [np.float64, np.float32, np.int8],
        "handle_unknown": ["error"], "unknown_value": [None],
        "encoded_missing_value": [-2, np.nan],
    },
    SimpleImputer: {
        "strategy": ["constant"], "keep_empty_features": [True], "copy": ON,
        "missing_values": [MARKER], "fill_value": [None, FILLER],
    },
    MissingIndicator: {
        "features": ["all"], "missing_values": [MARKER], "sparse": ["auto", False, True],
        "error_on_new": OFF,
    },
}
# fmt: on


def class_of(key):
    return getattr(sr, key.partition(".")[2]) if isinstance(key, str) else key


LISTED = {
    class_of(key): [*safe.free, *safe.limited] for key, safe in SAFE_STEPS.items()
}


def options_of(kind):
    """Return the values of each listed setting that there are values for."""
    known = OPTIONS.get(kind, {})
    return {name: known[name] for name in LISTED[kind] if known.get(name)}


def recipe(kind, **others):
    return Recipe(kind, **options_of(kind) | others)


IMPUTERS = [*[recipe(SimpleImputer)] * 4, recipe(MissingIndicator)]
ENCODERS = [
    *[recipe(pre.OneHotEncoder)] * 3,
    recipe(pre.OrdinalEncoder),
    recipe(
        pre.OrdinalEncoder, handle_unknown=["use_encoded_value"], unknown_value=[-1]
    ),
    recipe(sr.SchemaEncoder),
]
MIXING = [
    recipe(pre.PolynomialFeatures),
    *[recipe(sr.DerivedColumns)] * 2,
    recipe(sr.RandomProjector),
    recipe(rp.GaussianRandomProjection),
    recipe(rp.SparseRandomProjection),
]
ELEMENTWISE = [
    recipe(pre.Binarizer),
    recipe(pre.Normalizer),
    recipe(pre.FunctionTransformer),
    recipe(pre.FunctionTransformer, func=[np.clip], kw_args=CLIPS),
]
# Each place also gets a few steps that are just off the list, and that do leak.
MOSTLY_SAFE = Palette(
    imputers=[
        *IMPUTERS * 5,
        recipe(SimpleImputer, strategy=["mean", "most_frequent"]),
        recipe(SimpleImputer, keep_empty_features=[False]),
        recipe(SimpleImputer, add_indicator=[True]),
        recipe(MissingIndicator, features=["missing-only"]),
    ],
    elementwise=[
        *ELEMENTWISE * 7,
        *[recipe(SimpleImputer), recipe(sr.SchemaEncoder)] * 2,
        Recipe(pre.StandardScaler),
        Recipe(pre.MinMaxScaler),
        Recipe(pre.RobustScaler),
    ],
    mixing=[*MIXING * 5, Recipe(PCA), Recipe(VarianceThreshold)],
    encoders=[
        *ENCODERS * 3,
        recipe(pre.OneHotEncoder, categories=["auto"]),
        recipe(pre.OneHotEncoder, min_frequency=[6]),
    ],
)
