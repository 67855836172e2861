"""CatBoost, by name: it is not imported."""

import json
from functools import partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from ..data._rounding import least_single
from ..graph._links import Name
from ..graph._ops import Opaque
from ..graph._trees import Nodes, Trees, for_classes
from ._registry import regression_trees, trees

_CLASSES = "Logloss", "CrossEntropy", "MultiClass", "Focal"
_SETTINGS = """
    allow_const_label allow_writing_files bagging_temperature best_model_min_trees
    boost_from_average boosting_type bootstrap_type border_count cat_features
    colsample_bylevel custom_metric depth devices early_stopping_rounds eta eval_fraction
    eval_metric feature_border_type feature_weights grow_policy has_time ignored_features
    iterations l2_leaf_reg langevin leaf_estimation_backtracking leaf_estimation_iterations
    leaf_estimation_method learning_rate logging_level loss_function max_bin
    max_ctr_complexity max_depth max_leaves metric_period min_child_samples min_data_in_leaf
    model_shrink_rate model_size_reg monotone_constraints n_estimators nan_mode
    num_boost_round num_leaves num_trees objective od_pval od_type od_wait one_hot_max_size
    posterior_sampling random_seed random_state random_strength reg_lambda rsm
    sampling_frequency score_function silent subsample task_type thread_count train_dir
    use_best_model used_ram_limit verbose
"""
_WEIGHTS = """auto_class_weights class_names class_weights classes_count custom_loss
    scale_pos_weight"""


@trees("catboost.CatBoostClassifier", f"{_SETTINGS} {_WEIGHTS}")
def _classifier(model: Any) -> Trees | Opaque:
    if (loss := _loss(model)) not in _CLASSES:
        return Opaque(f"has the loss {loss!r}. Use one of {_CLASSES}.")
    if len(model.classes_) == 2 and model.get_probability_threshold() != 0.5:
        return Opaque("has a threshold of its own. Use a FixedThresholdClassifier.")
    return _read(model, "logistic", len(model.classes_))


@regression_trees("catboost.CatBoostRegressor", _SETTINGS)
def _regressor(model: Any) -> Trees | Opaque:
    # Its predict goes by the settings, and not by what was saved.
    settings = model.get_params()
    loss = str(settings.get("objective") or settings.get("loss_function"))
    return _read(
        model, "exp" if loss.startswith(("Poisson", "Tweedie")) else "identity"
    )


def as_classifier(model: Any) -> Any:
    """Return what `catboost.train` gives as a classifier, if it is one."""
    has_classes = model.is_fitted() and _loss(model) in _CLASSES
    return import_module("catboost").to_classifier(model) if has_classes else model


def _loss(model: Any) -> str:
    return model.get_all_params().get("loss_function", "").partition(":")[0]


def _read(model: Any, link: Name, n_classes: int = 1) -> Trees | Opaque:
    others = "cat", "text", "embedding"
    if any(getattr(model, f"get_{kind}_feature_indices")() for kind in others):
        return Opaque(
            "has categorical, text or embedding features, whose statistics cannot be "
            "read. Encode those columns before it, as with a TargetEncoder."
        )
    with TemporaryDirectory() as folder:
        model.save_model(str(path := Path(folder, "model.json")), format="json")
        dump = json.loads(path.read_bytes())
    scale, bias = dump["scale_and_bias"]
    if n_classes != len(bias) and (n_classes, len(bias)) != (2, 1):
        return Opaque("has other outputs than one for each class, or for one target.")
    columns = {c["feature_index"]: c for c in dump["features_info"]["float_features"]}

    def nodes(splits: list[Any], at: Any, left: np.ndarray, values: Any) -> Nodes:
        """Take, for each node, the split `at` that place; -1 is for a leaf."""
        read = [columns[split["float_feature_index"]] for split in splits]
        feature = np.array([*(column["flat_feature_index"] for column in read), 0])
        is_high = [c["has_nans"] and c["nan_value_treatment"] == "AsTrue" for c in read]
        borders = np.array([*(split["border"] for split in splits), 0], np.float32)
        limit = least_single(np.nextafter(borders.astype(np.float64), np.inf))
        sides = left, left + (left >= 0), ~np.array([*is_high, False])[at]
        return Nodes(feature[at], limit[at], *sides, for_classes(scale * values))

    members = [nodes(*_symmetric(tree)) for tree in dump.get("oblivious_trees", ())]
    members += [nodes(*_uneven(tree, len(bias))) for tree in dump.get("trees", ())]
    names = [columns[j]["feature_id"] for j in sorted(columns)]
    return Trees(
        members,
        partial(model.predict, prediction_type="RawFormulaVal"),
        link,
        base=for_classes(bias),
        names=names if all(names) else (),
    )


def _symmetric(tree: dict[str, Any]) -> tuple[Any, ...]:
    """Lay out a tree with one split for each level. Its first is a leaf's lowest bit."""
    splits = tree["splits"] or []
    levels = np.arange(len(splits) + 1)
    at = np.repeat(len(splits) - 1 - levels, 2**levels)
    leaves = np.reshape(tree["leaf_values"], (2 ** len(splits), -1))
    left = np.where(at < 0, -1, 2 * np.arange(len(at)) + 1)
    return splits, at, left, np.vstack([0 * leaves[1:], leaves])


def _uneven(root: dict[str, Any], n_outputs: int) -> tuple[Any, ...]:
    nodes, splits, at = [root], list[Any](), []
    for node in nodes:
        at.append(len(splits) if "split" in node else -1)
        if "split" in node:
            splits.append(node["split"])
            nodes += node["left"], node["right"]
    values = np.array([np.resize(node.get("value", 0), n_outputs) for node in nodes])
    return splits, at, np.where(np.less(at, 0), -1, 2 * np.array(at) + 1), values
