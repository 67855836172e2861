"""The tree heads to draw from, all tiny, and all free to split off a single row."""

from contextlib import suppress

import numpy as np
from sklearn import ensemble, tree
from sklearn.frozen import FrozenEstimator

from .steps import OFF, FromSchema, Recipe

CATEGORICAL = FromSchema(lambda table, _: table.having("text", "code"))
EARLY_STOPPING = ["early_stopping", "early_stopping_round", "early_stopping_rounds"]

# fmt: off
GROWN = {"max_depth": [None, None, 4], "class_weight": [None, None, "balanced"]}
# An even number of votes can tie.
FOREST = {"n_estimators": [2, 3, 4], "bootstrap": OFF, "max_features": [None, 1], **GROWN}
BOOSTED = {"learning_rate": [1.0, 0.3], "max_depth": [6, 3]}
HISTOGRAMS = {"max_iter": [2, 3], "min_samples_leaf": [1], "max_bins": [255, 255, 16],
              "l2_regularization": [0.1], **BOOSTED}
BOOSTERS = []
with suppress(ImportError):
    from lightgbm import LGBMClassifier

    BOOSTERS.append(Recipe(
        LGBMClassifier, n_estimators=[2, 3], min_child_samples=[1], min_data_in_bin=[1],
        min_data_per_group=[1], cat_smooth=[0.0], max_cat_to_onehot=[4, 1], n_jobs=[1],
        verbose=[-1], boosting_type=["gbdt", "gbdt", "dart"], reg_lambda=[0.1],
        use_missing=[True] * 5 + [False], **BOOSTED,
    ))
with suppress(ImportError):
    from xgboost import XGBClassifier, XGBRFClassifier

    BOOSTERS += [Recipe(
        kind, n_estimators=[2, 3], min_child_weight=[0], reg_lambda=[0.1],
        enable_categorical=[True], max_cat_to_onehot=[4, 1], n_jobs=[1],
        tree_method=["hist", "hist", "approx", "exact"], num_parallel_tree=[1, 1, 2],
        **BOOSTED,
    ) for kind in (XGBRFClassifier, XGBClassifier)]
TREES = [
    Recipe(tree.DecisionTreeClassifier, **GROWN),
    Recipe(tree.ExtraTreeClassifier, **GROWN),
    Recipe(ensemble.RandomForestClassifier, **FOREST),
    Recipe(ensemble.ExtraTreesClassifier, **FOREST),
    Recipe(ensemble.GradientBoostingClassifier, n_estimators=[2, 3], init=[None, "zero"],
           loss=["log_loss"] * 3 + ["exponential"], **BOOSTED),
    Recipe(ensemble.HistGradientBoostingClassifier, **HISTOGRAMS),
    *BOOSTERS,
]
# fmt: on


def with_early_stopping(head, features, y):
    """Fit a booster that needs an `eval_set`, which a pipeline would not transform."""
    settings = head.get_params()
    is_booster = any(type(head) is recipe.kind for recipe in BOOSTERS)
    if not (is_booster and any(settings.get(name) for name in EARLY_STOPPING)):
        return head
    # On the wrong labels, the best round is not the last.
    held_out = [(features(), np.roll(y, 1))]
    return FrozenEstimator(head.fit(features(), y, eval_set=held_out))


def taking_categories(table):
    """Return the heads that read this table's categories with no encoder."""
    told = {
        "HistGradientBoostingClassifier": {"categorical_features": [CATEGORICAL]},
        # It aborts the process if a column of categories is monotone.
        "LGBMClassifier": {
            "categorical_feature": [CATEGORICAL],
            "monotone_constraints": [None],
        },
    }
    if all(
        table.columns[j].flavour == "category" for j in table.having("text", "code")
    ):
        told["HistGradientBoostingClassifier"]["categorical_features"] += ["from_dtype"]
        told |= {"LGBMClassifier": {}, "XGBClassifier": {}}
    if table.container == "polars":
        # It aborts the process on an Enum.
        del told["LGBMClassifier"]
    recipes = [
        Recipe(recipe.kind, **recipe.options, **told[recipe.kind.__name__])
        for recipe in TREES
        if recipe.kind.__name__ in told
    ]
    return recipes + [
        _with_alias(r) for r in recipes if "categorical_feature" in r.options
    ]


def _with_alias(recipe):
    options = dict(recipe.options)
    options["categorical_column"] = options.pop("categorical_feature")
    return Recipe(recipe.kind, **options)
