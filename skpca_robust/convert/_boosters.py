"""LightGBM and XGBoost, by name: neither is imported."""

import json
import re
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from ..data._frames import category_columns
from ..data._rounding import least_single
from ..data._rows import Rows
from ..graph._ops import Opaque
from ..graph._trees import Nodes, Trees, for_class
from ._registry import trees

_LOGISTIC = "binary:logistic", "multi:softprob", "multi:softmax"

# Those of the scikit-learn classes, then the library's own with their usual aliases, and
# last some that it ignores, which live on in people's code.
_LIGHTGBM = """
    boosting_type class_weight colsample_bytree importance_type learning_rate max_depth
    min_child_samples min_child_weight min_split_gain n_estimators n_jobs num_leaves
    objective random_state reg_alpha reg_lambda subsample subsample_for_bin subsample_freq

    bagging_fraction bagging_freq bagging_seed boost_from_average boosting cat_l2 cat_smooth
    categorical_column categorical_feature cegb_penalty_split cegb_tradeoff colsample_bynode
    data_random_seed data_sample_strategy deterministic device device_type drop_rate
    drop_seed early_stopping early_stopping_min_delta early_stopping_round
    early_stopping_rounds enable_bundle eta extra_seed extra_trees feature_contri
    feature_fraction feature_fraction_bynode feature_fraction_seed feature_pre_filter
    first_metric_only force_col_wise force_row_wise interaction_constraints is_unbalance
    lambda_l1 lambda_l2 linear_tree max_bin max_bin_by_feature max_cat_threshold
    max_cat_to_onehot max_delta_step max_drop max_leaves metric min_data min_data_in_bin
    min_data_in_leaf min_data_per_group min_gain_to_split min_sum_hessian_in_leaf
    monotone_constraints monotone_constraints_method monotone_penalty neg_bagging_fraction
    nthread num_boost_round num_class num_iterations num_threads other_rate path_smooth
    pos_bagging_fraction pred_early_stop scale_pos_weight seed sigmoid skip_drop top_rate
    uniform_drop use_missing use_quantized_grad verbose verbosity xgboost_dart_mode
    zero_as_missing

    bagging gpu_device_id gpu_platform_id gpu_use_dp histogram_pool_size l1_regularization
    l2_regularization lambda max_bins max_iter metrics min_hessian min_samples_leaf
    num_leaf num_round num_trees random_seed shrinkage_rate sub_feature sub_row tree_learner
    two_round unbalance

    eval_metric gamma min_data_per_groups silent verbose_eval
"""
_XGBOOST = """
    base_score booster callbacks colsample_bylevel colsample_bynode colsample_bytree device
    early_stopping_rounds enable_categorical eval_metric feature_types feature_weights gamma
    grow_policy importance_type interaction_constraints learning_rate max_bin
    max_cat_threshold max_cat_to_onehot max_delta_step max_depth max_leaves min_child_weight
    missing monotone_constraints multi_strategy n_estimators n_jobs num_parallel_tree
    objective random_state reg_alpha reg_lambda sampling_method scale_pos_weight subsample
    tree_method validate_parameters verbosity

    alpha eta lambda min_split_loss normalize_type nthread num_class one_drop rate_drop
    sample_type seed skip_drop use_label_encoder

    metric min_child_samples n_thread num_boost_round num_leaves predictor silent
    single_precision_histogram verbose
"""


@trees("lightgbm.LGBMClassifier", _LIGHTGBM)
def _lightgbm(model: Any) -> Trees | Opaque:
    dump = model.booster_.dump_model()
    objective = dump.get("objective", "custom")
    n_outputs = dump["num_tree_per_iteration"]
    if objective.split()[0] not in ("binary", "multiclass", "cross_entropy"):
        return Opaque(f"has the objective {objective!r}.")
    if model.get_params().get("pred_early_stop"):
        return Opaque("has pred_early_stop set.")
    # For each categorical feature, its categories and the code of each.
    known: dict[int, dict[Any, int]] = {}
    labels = iter(dump["pandas_categorical"] or ())
    listed = model.booster_.params.get("categorical_column") or ()
    for j, name in enumerate(dump["feature_names"]):
        codes = dump["feature_infos"].get(name, {}).get("values")
        if codes or j in listed:
            known[j] = {code: code for code in sorted(codes or ()) if code >= 0}
    # After init_model, those are the last fit's codes alone.
    is_continued = len(dump["tree_info"]) > model.n_estimators * n_outputs
    for j, code in _split_codes(dump):
        is_continued |= code not in known.setdefault(j, {})
        known[j][code] = code
    if dump["pandas_categorical"]:
        if len(known) != len(dump["pandas_categorical"]):
            return Opaque("reads other columns as categories than the frame declares.")
        known = {
            j: {value: i for i, value in enumerate(next(labels))} for j in sorted(known)
        }

    # The dump writes 1e300 for any threshold beyond it, and the text does not.
    cuts = re.findall("^threshold=(.*)", model.booster_.model_to_string(), re.MULTILINE)
    members, forgets = [], set()
    for index, info in enumerate(dump["tree_info"]):
        nodes, rows, subsets = [info["tree_structure"]], [], {}
        for i, node in enumerate(nodes):
            if "leaf_const" in node or node.get("missing_type") == "Zero":
                return Opaque("has linear_tree or zero_as_missing set.")
            if "leaf_value" in node:
                rows.append((0, 0.0, -1, -1, False, node["leaf_value"]))
                continue
            feature, cut = node["split_feature"], node["threshold"]
            if node["decision_type"] == "==":
                chosen = list(map(int, cut.split("||")))
                subsets[i] = np.isin([*known[feature].values(), -1], chosen)
                cut, missing_left = 0.0, False
                # Fit took negative and rare codes for missing values, and noted only that.
                if node["missing_type"] == "NaN" or is_continued:
                    forgets.add(feature)
            else:
                if abs(cut) >= 1e300:
                    cut = float(cuts[index].split()[node["split_index"]])
                # A feature that had no missing values in fit reads one as 0.
                missing_left = (
                    node["default_left"] if node["missing_type"] == "NaN" else cut >= 0
                )
            rows.append(
                (
                    feature,
                    np.nextafter(cut, np.inf),
                    len(nodes),
                    len(nodes) + 1,
                    missing_left,
                    0,
                )
            )
            nodes += node["left_child"], node["right_child"]
        feature, limit, left, right, defaults, values = map(
            np.array, zip(*rows, strict=True)
        )
        values = for_class(values, index % n_outputs, n_outputs)
        members.append(Nodes(feature, limit, left, right, defaults, values, subsets))
    is_plain = not dump["average_output"] and objective.partition("sigmoid:")[2] in (
        "",
        "1",
    )
    return Trees(
        members,
        partial(model.predict, raw_score=True),
        "logistic" if is_plain else "other",
        categories={j: list(codes) for j, codes in known.items()},
        truncates_codes=bool(known) and not dump["pandas_categorical"],
        forgets=() if dump["pandas_categorical"] else forgets,
        refusal=_lightgbm_refusal,
    )


def _split_codes(dump: dict[str, Any]) -> Iterator[tuple[int, int]]:
    """Yield each feature and code that a split of LightGBM names."""
    nodes = [info["tree_structure"] for info in dump["tree_info"]]
    for node in nodes:
        if "left_child" in node:
            nodes += node["left_child"], node["right_child"]
        if node.get("decision_type") == "==":
            for code in node["threshold"].split("||"):
                yield node["split_feature"], int(code)


def _lightgbm_refusal(forest: Trees, features: Rows) -> str | None:
    # It pairs its lists of categories with a pandas frame's category columns, in order.
    expected = [] if forest.truncates_codes else list(forest.categories)
    if category_columns(features.data) != expected:
        return (
            "LightGBM reads other columns as categories than those that have pandas' "
            "category dtype here. Give that dtype, unordered, to just those, as in fit."
        )
    limits = abs(forest.nodes.limit[forest.nodes.left >= 0])
    is_rounded = not features.is_frame and features.dtypes[0] in "iIlLqQ"
    if is_rounded and ((limits >= 2**24) & (limits < 1e299)).any():
        return (
            "LightGBM rounds an array of integers to float32, and has splits beyond "
            "2**24. Cast X to float64."
        )
    return None


@trees("xgboost.XGBClassifier", _XGBOOST)
@trees("xgboost.XGBRFClassifier", _XGBOOST)
def _xgboost(model: Any) -> Trees | Opaque:
    booster = model.get_booster()
    if hasattr(model, "best_iteration"):
        booster = booster[: model.best_iteration + 1]
    learner = json.loads(booster.save_raw("json"))["learner"]
    dump, name = learner["gradient_booster"], learner["objective"]["name"]
    if dump["name"] == "gblinear":
        return Opaque("is a linear booster. Use booster='gbtree'.")
    if name not in _LOGISTIC:
        return Opaque(f"has the objective {name!r}. Use one of {_LOGISTIC}.")
    if model.missing == model.missing:
        return Opaque(f"has missing={model.missing!r}. Use NaN, with missing=nan.")
    # Dropout leaves a weight on each tree. From 3.4 on, it is saved beside them.
    outer, dump = dump, dump.get("gbtree", dump)["model"]
    weights = (outer | dump).get("weight_drop") or [1.0] * len(dump["trees"])
    n_outputs = max(int(learner["learner_model_param"]["num_class"]), 1)
    if any(int(tree["tree_param"]["size_leaf_vector"]) > 1 for tree in dump["trees"]):
        return Opaque("has several outputs in a leaf.")
    categories = {}
    for j in [j for j, kind in enumerate(learner["feature_types"]) if kind == "c"]:
        stored = (dump.get("cats", {}).get("enc") or {j: {"values": []}})[j]
        values = stored["values"]
        if not values or ("offsets" in stored and min(values) < 0):
            return Opaque(
                "does not store its categories whole, as when they are not ASCII."
            )
        cuts = pairwise(stored.get("offsets", ()))
        categories[j] = [bytes(values[a:b]).decode() for a, b in cuts] or values

    def read(tree: dict[str, Any], k: int, weight: float) -> Nodes:
        feature, subsets = np.array(tree["split_indices"]), {}
        spans = (tree[f"categories_{part}"] for part in ("nodes", "segments", "sizes"))
        for i, start, size in zip(*spans, strict=True):
            codes = np.arange(len(categories[feature[i]]) + 1)
            subsets[i] = ~np.isin(codes, tree["categories"][start : start + size])
        # A leaf's value stands in the place of its threshold.
        cuts = np.array(tree["split_conditions"], np.float32).astype(np.float64)
        left, right, missing_left = (
            np.array(tree[key])
            for key in ("left_children", "right_children", "default_left")
        )
        values = for_class(cuts * np.float32(weight), k, n_outputs)
        return Nodes(
            feature, least_single(cuts), left, right, missing_left, values, subsets
        )

    members = list(map(read, dump["trees"], dump["tree_info"], weights))
    real = partial(model.predict, output_margin=True)
    # To it, a sparse matrix's zeros are missing values.
    return Trees(
        members,
        real,
        dtype="f",
        categories=categories,
        takes_sparse=False,
        refusal=_xgboost_refusal,
    )


def _xgboost_refusal(forest: Trees, features: Rows) -> str | None:
    # It takes numbers for its categories' positions, and other categories for numbers.
    own = list(forest.categories)
    is_coded = own and (not features.is_frame or (features.dtypes[own] != "O").any())
    if is_coded or {*category_columns(features.data)} - {*own}:
        return (
            "XGBoost reads other columns as categories than those that have a categorical "
            "dtype here. Give it a frame with that dtype for just those, as in fit."
        )
    if any(isinstance(v, bytes | tuple) for j in own for v in features.column(j)):
        return "XGBoost stores categories as text or integers: convert them, and refit."
    return None
