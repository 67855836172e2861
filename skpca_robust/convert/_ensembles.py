"""scikit-learn's trees."""

from typing import Any

import numpy as np
from sklearn import ensemble, tree
from sklearn.dummy import DummyClassifier

from ..data._frames import as_objects
from ..data._rounding import least_single
from ..graph._ops import Opaque
from ..graph._trees import Nodes, Trees, for_class
from ._registry import trees

_TREE = """criterion max_depth min_samples_split min_samples_leaf min_weight_fraction_leaf
    max_features random_state max_leaf_nodes min_impurity_decrease ccp_alpha"""
_VOTER = f"{_TREE} class_weight monotonic_cst"
_FOREST = (
    f"{_VOTER} n_estimators bootstrap oob_score n_jobs verbose warm_start max_samples"
)
_BOOSTER = (
    "loss learning_rate verbose warm_start validation_fraction n_iter_no_change tol"
)


def _nodes(model: Any, values: np.ndarray) -> Nodes:
    """Read one tree, which goes left if a value, rounded to float32, is at most its own."""
    nodes = model.tree_
    limit = least_single(np.nextafter(nodes.threshold, np.inf))
    sides = nodes.children_left, nodes.children_right, nodes.missing_go_to_left
    return Nodes(nodes.feature, limit, *sides, values)


@trees(tree.DecisionTreeClassifier, f"{_VOTER} splitter")
@trees(tree.ExtraTreeClassifier, f"{_VOTER} splitter")
@trees(ensemble.RandomForestClassifier, _FOREST)
@trees(ensemble.ExtraTreesClassifier, _FOREST)
def _votes(model: Any) -> Trees | None:
    if model.n_outputs_ > 1:
        return None
    members = getattr(model, "estimators_", [model])
    found = [_nodes(member, member.tree_.value[:, 0]) for member in members]
    return Trees(found, model.predict_proba, "vote")


@trees(
    ensemble.GradientBoostingClassifier,
    f"{_TREE} {_BOOSTER} n_estimators subsample init",
)
def _boosting(model: Any) -> Trees | Opaque:
    prior = isinstance(model.init_, DummyClassifier) and model.init_.strategy == "prior"
    if not (prior or isinstance(model.init_, str)):
        return Opaque("starts from an init that is not a constant.")
    found = [
        _nodes(
            member, for_class(model.learning_rate * member.tree_.value, k, len(stage))
        )
        for stage in model.estimators_
        for k, member in enumerate(stage)
    ]
    link: Any = "logistic" if model.loss == "log_loss" else "other"
    return Trees(found, model.decision_function, link)


@trees(
    ensemble.HistGradientBoostingClassifier,
    f"""{_BOOSTER} max_iter max_leaf_nodes max_depth min_samples_leaf l2_regularization
    max_features max_bins categorical_features monotonic_cst interaction_cst early_stopping
    scoring random_state class_weight""",
)
def _histograms(model: Any) -> Trees:
    """Read private attributes, as there are no others. The conversion check guards it."""
    order, categories = np.arange(model.n_features_in_), {}
    if model.is_categorical_ is not None:
        # It encodes these columns, and puts them first.
        order = np.argsort(~model.is_categorical_, kind="stable")
        known = model._preprocessor.named_transformers_["encoder"].categories_
        categories = {
            j: [v for v in as_objects(values) if v == v]
            for j, values in zip(order.tolist(), known, strict=False)
        }

    def read(predictor: Any, k: int) -> Nodes:
        nodes, subsets = predictor.nodes, {}
        feature, missing_left = order[nodes["feature_idx"]], nodes["missing_go_to_left"]
        for i in np.flatnonzero(nodes["is_categorical"]).tolist():
            codes = np.arange(len(categories[feature[i]]))
            words = predictor.raw_left_cat_bitsets[nodes["bitset_idx"][i]]
            subsets[i] = (
                np.r_[words[codes // 32] >> codes % 32 & 1, missing_left[i]] > 0
            )
        left = np.where(nodes["is_leaf"], -1, nodes["left"].astype(int))
        limit = np.nextafter(nodes["num_threshold"], np.inf)
        values = for_class(nodes["value"], k, model.n_trees_per_iteration_)
        return Nodes(
            feature,
            limit,
            left,
            nodes["right"].astype(int),
            missing_left,
            values,
            subsets,
        )

    found = [read(one, k) for stage in model._predictors for k, one in enumerate(stage)]
    # To it, None is a category and NaN is a missing value. `Rows` does not tell them apart.
    has_none = any(None in values for values in categories.values())
    return Trees(
        found,
        model.decision_function,
        categories=categories,
        own_codes=model._preprocessor.transform if has_none else None,
        names=getattr(model, "feature_names_in_", ()) if categories else (),
    )
