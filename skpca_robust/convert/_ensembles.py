"""scikit-learn's trees."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import logit
from scipy.stats import gmean
from sklearn import ensemble, tree
from sklearn.dummy import DummyClassifier, DummyRegressor

from ..data._frames import as_objects
from ..data._rounding import least_single
from ..graph._links import Name
from ..graph._ops import Opaque
from ..graph._trees import Nodes, Trees, for_class, for_classes
from ._registry import regression_trees, trees

_GROWN = """criterion max_depth min_samples_split min_samples_leaf min_weight_fraction_leaf
    max_features random_state max_leaf_nodes min_impurity_decrease ccp_alpha"""
_TREE = f"{_GROWN} monotonic_cst splitter"
_FOREST = f"""{_GROWN} monotonic_cst n_estimators bootstrap oob_score n_jobs verbose
    warm_start max_samples"""
_BOOSTER = (
    "loss learning_rate verbose warm_start validation_fraction n_iter_no_change tol"
)
_BOOSTING = f"{_GROWN} {_BOOSTER} n_estimators subsample init"
_HISTOGRAMS = f"""{_BOOSTER} max_iter max_leaf_nodes max_depth min_samples_leaf max_bins
    l2_regularization max_features categorical_features monotonic_cst interaction_cst
    early_stopping scoring random_state"""
_LOSSES: dict[str, Name] = {
    "squared_error": "identity",
    "absolute_error": "identity",
    "quantile": "identity",
    "poisson": "exp",
    "gamma": "exp",
}
_EPS = np.finfo(np.float64).eps
_NO_CONSTANT = Opaque("starts from an init that is not a constant.")


def _nodes(model: Any, values: np.ndarray) -> Nodes:
    """Read one tree, which goes left if a value, rounded to float32, is at most its own."""
    nodes = model.tree_
    limit = least_single(np.nextafter(nodes.threshold, np.inf))
    sides = nodes.children_left, nodes.children_right, nodes.missing_go_to_left
    return Nodes(nodes.feature, limit, *sides, values)


@trees(tree.DecisionTreeClassifier, f"{_TREE} class_weight")
@trees(tree.ExtraTreeClassifier, f"{_TREE} class_weight")
@trees(ensemble.RandomForestClassifier, f"{_FOREST} class_weight")
@trees(ensemble.ExtraTreesClassifier, f"{_FOREST} class_weight")
@trees(
    "imblearn.BalancedRandomForestClassifier",
    f"{_FOREST} class_weight sampling_strategy replacement",
)
def _votes(model: Any) -> Trees | None:
    if model.n_outputs_ > 1:
        return None
    members = getattr(model, "estimators_", [model])
    found = [_nodes(member, member.tree_.value[:, 0]) for member in members]
    return Trees(found, model.predict_proba, "vote")


@regression_trees(tree.DecisionTreeRegressor, _TREE)
@regression_trees(tree.ExtraTreeRegressor, _TREE)
@regression_trees(ensemble.RandomForestRegressor, _FOREST)
@regression_trees(ensemble.ExtraTreesRegressor, _FOREST)
def _means(model: Any) -> Trees | None:
    if model.n_outputs_ > 1:
        return None
    members = getattr(model, "estimators_", [model])
    found = [_nodes(m, for_class(m.tree_.value / len(members), 0, 1)) for m in members]
    return Trees(found, model.predict, "identity")


@trees(ensemble.GradientBoostingClassifier, _BOOSTING)
def _boosted_classes(model: Any) -> Trees | Opaque:
    scale, start = 2 if model.loss == "exponential" else 1, model.init_
    base = [0.0] * model.n_trees_per_iteration_
    if type(start) is DummyClassifier and start.strategy == "prior":
        prior = start.class_prior_.clip(_EPS, 1 - _EPS)
        base = (
            np.log(prior / gmean(prior)) if len(prior) > 2 else logit(prior[1:]) / scale
        )
    elif not isinstance(start, str):
        return _NO_CONSTANT
    return Trees(
        _stages(model),
        model.decision_function,
        scale=scale,
        base=for_classes(base),
        second_wins_ties=len(base) == 1,
    )


@regression_trees(ensemble.GradientBoostingRegressor, f"{_BOOSTING} alpha")
def _boosted_numbers(model: Any) -> Trees | Opaque:
    if not (type(model.init_) is DummyRegressor or isinstance(model.init_, str)):
        return _NO_CONSTANT
    base = for_classes(np.ravel(getattr(model.init_, "constant_", 0)))
    return Trees(_stages(model), model.predict, "identity", base=base)


def _stages(model: Any) -> list[Nodes]:
    rate = model.learning_rate
    return [
        _nodes(member, for_class(rate * member.tree_.value, k, len(stage)))
        for stage in model.estimators_
        for k, member in enumerate(stage)
    ]


@trees(ensemble.HistGradientBoostingClassifier, f"{_HISTOGRAMS} class_weight")
def _histogram_classes(model: Any) -> Trees:
    return _histograms(model, "logistic", model.decision_function)


@regression_trees(ensemble.HistGradientBoostingRegressor, f"{_HISTOGRAMS} quantile")
def _histogram_numbers(model: Any) -> Trees | None:
    link = _LOSSES.get(model.loss)
    return link and _histograms(model, link, model._raw_predict)


def _histograms(model: Any, link: Name, real: Callable[[Any], np.ndarray]) -> Trees:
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
        real,
        link,
        base=for_classes(model._baseline_prediction.ravel()),
        categories=categories,
        own_codes=model._preprocessor.transform if has_none else None,
        names=getattr(model, "feature_names_in_", ()) if categories else (),
    )
