"""The entries of scikit-learn's trees."""

from functools import partial
from typing import Any

import numpy as np
from sklearn import ensemble, tree
from sklearn.dummy import DummyClassifier

from ..data._frames import as_objects
from ..data._rounding import least_single
from ..graph._entry import Entry, Unreadable
from ..graph._forest import Forest, Nodes, for_class


def _nodes(model: Any, values: np.ndarray) -> Nodes:
    """Read one tree, which goes left if a value, rounded to float32, is at most its own."""
    nodes = model.tree_
    limit = least_single(np.nextafter(nodes.threshold, np.inf))
    sides = nodes.children_left, nodes.children_right, nodes.missing_go_to_left
    return Nodes(nodes.feature, limit, *sides, values)


def _votes(model: Any) -> Forest | None:
    if model.n_outputs_ > 1:
        return None
    members = getattr(model, "estimators_", [model])
    trees = [_nodes(member, member.tree_.value[:, 0]) for member in members]
    return Forest(trees, model.predict_proba, "vote")


def _boosting(model: Any) -> Forest | Unreadable:
    prior = isinstance(model.init_, DummyClassifier) and model.init_.strategy == "prior"
    if not (prior or isinstance(model.init_, str)):
        return Unreadable("starts from an init that is not a constant")
    trees = [
        _nodes(
            member, for_class(model.learning_rate * member.tree_.value, k, len(stage))
        )
        for stage in model.estimators_
        for k, member in enumerate(stage)
    ]
    link: Any = "logistic" if model.loss == "log_loss" else "other"
    return Forest(trees, model.decision_function, link)


def _histograms(model: Any) -> Forest:
    """Read private attributes, since there are no others. The tripwire guards this."""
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
        feature, gap = order[nodes["feature_idx"]], nodes["missing_go_to_left"]
        for i in np.flatnonzero(nodes["is_categorical"]).tolist():
            codes = np.arange(len(categories[feature[i]]))
            words = predictor.raw_left_cat_bitsets[nodes["bitset_idx"][i]]
            subsets[i] = np.r_[words[codes // 32] >> codes % 32 & 1, gap[i]] > 0
        left = np.where(nodes["is_leaf"], -1, nodes["left"].astype(int))
        limit = np.nextafter(nodes["num_threshold"], np.inf)
        values = for_class(nodes["value"], k, model.n_trees_per_iteration_)
        return Nodes(
            feature, limit, left, nodes["right"].astype(int), gap, values, subsets
        )

    trees = [read(one, k) for stage in model._predictors for k, one in enumerate(stage)]
    # To it, None is a category and NaN is a gap. `Rows` does not tell them apart.
    has_none = any(None in values for values in categories.values())
    return Forest(
        trees,
        model.decision_function,
        categories=categories,
        own_codes=model._preprocessor.transform if has_none else None,
        names=getattr(model, "feature_names_in_", ()) if categories else (),
    )


_voting = partial(Entry, scores=_votes)
ENTRIES = {
    tree.DecisionTreeClassifier: _voting(),
    tree.ExtraTreeClassifier: _voting(),
    ensemble.RandomForestClassifier: _voting(),
    ensemble.ExtraTreesClassifier: _voting(),
    ensemble.GradientBoostingClassifier: Entry(scores=_boosting),
    ensemble.HistGradientBoostingClassifier: Entry(scores=_histograms),
}
