"""The tree heads to draw from, all tiny, and all free to split off a single row."""

from contextlib import suppress

import numpy as np
from sklearn import ensemble, tree
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.frozen import FrozenEstimator

from skpca_robust.convert._parse import library_of

from .containment import fit
from .steps import OFF, FromSchema, Recipe

CATEGORICAL = FromSchema(lambda table, _: table.having("text", "code"))
EARLY_STOPPING = ["early_stopping", "early_stopping_round", "early_stopping_rounds"]


class Members(Recipe):
    """The named members of a vote, of which the second may be dropped."""

    def __init__(self, recipes):
        self.kind, self.recipes = list, recipes

    def make(self, draw, table, columns):
        members = {n: draw.pick(n, self.recipes).make(draw.within(n)) for n in "abc"}
        return [
            *(members | ({"b": "drop"} if draw.chance("drop", 0.3) else {})).items()
        ]


def _with_aliases(recipe, **aliases):
    options = {aliases.get(name, name): v for name, v in recipe.options.items()}
    return Recipe(recipe.kind, **options)


def respelt(recipe):
    """Return CatBoost's recipe in each spelling: it refuses two at once."""
    seeded = Recipe(recipe.kind, **recipe.options, random_state=[None], random_seed=[0])
    return [
        recipe,
        _with_aliases(seeded, iterations="n_estimators", depth="max_depth"),
        _with_aliases(recipe, iterations="num_trees", learning_rate="eta"),
        _with_aliases(recipe, iterations="num_boost_round", loss_function="objective"),
    ]


# fmt: off
GROWN = {"max_depth": [None, None, 4], "class_weight": [None, None, "balanced"]}
# An even number of votes can tie.
FOREST = {"n_estimators": [2, 3, 4], "bootstrap": OFF, "max_features": [None, 1], **GROWN}
BOOSTED = {"learning_rate": [1.0, 0.3], "max_depth": [6, 3]}
HISTOGRAMS = {"max_iter": [2, 3], "min_samples_leaf": [1], "max_bins": [255, 255, 16],
              "l2_regularization": [0.1], **BOOSTED}
LIGHTGBM = {
    "n_estimators": [2, 3], "min_child_samples": [1], "min_data_in_bin": [1],
    "min_data_per_group": [1], "cat_smooth": [0.0], "max_cat_to_onehot": [4, 1],
    "n_jobs": [1], "verbose": [-1], "boosting_type": ["gbdt", "gbdt", "dart"],
    "reg_lambda": [0.1], "use_missing": [True] * 5 + [False],
    "zero_as_missing": [False] * 3 + [True], **BOOSTED,
}
XGBOOST = {
    "n_estimators": [2, 3], "min_child_weight": [0], "reg_lambda": [0.1],
    "enable_categorical": [True], "max_cat_to_onehot": [4, 1], "n_jobs": [1],
    "tree_method": ["hist", "hist", "approx", "exact"], "num_parallel_tree": [1, 1, 2],
    **BOOSTED,
}
CATBOOST = {
    "iterations": [2, 3], "depth": [4, 2], "learning_rate": [1.0, 0.3], "thread_count": [1],
    "allow_writing_files": [False], "nan_mode": ["Min", "Max"],
    "grow_policy": ["SymmetricTree", "SymmetricTree", "Depthwise"],
}
VOTERS = [
    Recipe(tree.DecisionTreeClassifier, **GROWN),
    Recipe(tree.ExtraTreeClassifier, **GROWN),
    Recipe(ensemble.RandomForestClassifier, **FOREST),
    Recipe(ensemble.ExtraTreesClassifier, **FOREST),
]
ADAPTIVE = {"estimator": [None, *VOTERS[:2]], "n_estimators": [3, 5],
            "learning_rate": [1.0, 0.3]}
BAGGED = {"estimator": [None, *VOTERS], "n_estimators": [2, 3, 4]}
SUBSETS = {"max_features": [1.0, 0.6], "bootstrap_features": OFF, **BAGGED}
COMMITTEES = [
    Recipe(ensemble.AdaBoostClassifier, **ADAPTIVE),
    Recipe(ensemble.BaggingClassifier, **SUBSETS),
    Recipe(ensemble.VotingClassifier, estimators=[Members(VOTERS)],
           voting=["soft"] * 7 + ["hard"], weights=[None, [1, 2, 0.5]]),
]
with suppress(ImportError):
    from imblearn import ensemble as balanced

    COMMITTEES += [
        Recipe(balanced.BalancedRandomForestClassifier, **FOREST),
        Recipe(balanced.BalancedBaggingClassifier, **SUBSETS),
        Recipe(balanced.EasyEnsembleClassifier, **BAGGED),
        Recipe(balanced.RUSBoostClassifier, **ADAPTIVE),
    ]
CATS, BOOSTERS = [], []
with suppress(ImportError):
    from catboost import CatBoostClassifier

    CATS = respelt(Recipe(
        CatBoostClassifier, loss_function=[None, None, "MultiClass"], **CATBOOST))
with suppress(ImportError):
    from lightgbm import LGBMClassifier

    BOOSTERS.append(Recipe(LGBMClassifier, **LIGHTGBM))
with suppress(ImportError):
    from xgboost import XGBClassifier, XGBRFClassifier

    BOOSTERS += [Recipe(kind, **XGBOOST) for kind in (XGBRFClassifier, XGBClassifier)]
TREES = [
    *VOTERS,
    Recipe(ensemble.GradientBoostingClassifier, n_estimators=[2, 3], init=[None, "zero"],
           loss=["log_loss"] * 3 + ["exponential"], **BOOSTED),
    Recipe(ensemble.HistGradientBoostingClassifier, **HISTOGRAMS),
    *COMMITTEES,
    *CATS,
    *BOOSTERS * 2,
]
# fmt: on


class Native(ClassifierMixin, BaseEstimator):
    """Gives the oracle a `predict` for a booster. The library gets the booster alone."""

    def __init__(self, wrapper):
        self.wrapper = wrapper

    def fit(self, X, y):
        fitted = clone(self.wrapper).fit(X, y)
        self.booster_ = getattr(fitted, "booster_", None) or fitted.get_booster()
        self.classes_ = getattr(fitted, "classes_", None)
        return self

    def _outputs(self, X):
        if hasattr(self.booster_, "inplace_predict"):
            return self.booster_.inplace_predict(X)
        return self.booster_.predict(X)

    def predict_proba(self, X):
        shares = self._outputs(X)
        return shares if shares.ndim > 1 else np.c_[1 - shares, shares]

    def predict(self, X):
        is_number = self.classes_ is None
        return self._outputs(X) if is_number else self.predict_proba(X).argmax(axis=1)


def with_early_stopping(head, features, y):
    """Fit a booster that needs an `eval_set`, which a pipeline would not transform."""
    settings = head.get_params()
    is_booster = library_of(type(head)) in ("lightgbm", "xgboost")
    if not (is_booster and any(settings.get(name) for name in EARLY_STOPPING)):
        return head
    # On the wrong labels, the best round is not the last.
    held_out = [(features(), np.roll(y, 1))]
    fit(head, features(), y, eval_set=held_out)
    return FrozenEstimator(head)


def taking_categories(table, recipes):
    """Return those of these heads that read this table's categories with no encoder."""
    told = {
        "HistGradientBoosting": {"categorical_features": [CATEGORICAL]},
        # It aborts the process if a column of categories is monotone.
        "LGBM": {"categorical_feature": [CATEGORICAL], "monotone_constraints": [None]},
    }
    if all(
        table.columns[j].flavour == "category" for j in table.having("text", "code")
    ):
        told["HistGradientBoosting"]["categorical_features"] += ["from_dtype"]
        told |= {"LGBM": {}, "XGB": {}}
    if table.container == "polars":
        # It aborts the process on an Enum.
        del told["LGBM"]
    recipes = [
        Recipe(recipe.kind, **recipe.options, **told[family_of(recipe)])
        for recipe in dict.fromkeys(recipes)
        if family_of(recipe) in told
    ]
    return recipes + [
        _with_aliases(recipe, categorical_feature="categorical_column")
        for recipe in recipes
        if "categorical_feature" in recipe.options
    ]


def family_of(recipe):
    return recipe.kind.__name__.removesuffix("Classifier").removesuffix("Regressor")
