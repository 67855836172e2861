"""XGBoost, by name: it is not imported."""

import json
from collections.abc import Callable, Collection
from functools import partial
from importlib import import_module
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import softmax

from ..data._frames import category_columns
from ..data._rounding import least_single
from ..data._rows import Rows
from ..graph._links import LINKS, Name
from ..graph._ops import Opaque
from ..graph._trees import Nodes, Trees, for_class, for_classes
from ._registry import regression_trees, trees

_CLASSES = "binary:logistic", "reg:logistic", "multi:softprob", "multi:softmax"
_PLAIN = """reg:squarederror reg:squaredlogerror reg:pseudohubererror reg:absoluteerror
    reg:quantileerror binary:logitraw rank:ndcg rank:map rank:pairwise"""
_COUNTS = "count:poisson reg:gamma reg:tweedie survival:cox survival:aft"
_LINKS: dict[str, Name] = {
    **dict.fromkeys(_PLAIN.split(), "identity"),
    **dict.fromkeys(_COUNTS.split(), "exp"),
    **dict.fromkeys(_CLASSES, "logistic"),
}

# Those of the scikit-learn classes, then the library's own, and last some that it
# ignores, which live on in people's code.
_SETTINGS = """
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
_REGRESSION = "huber_slope quantile_alpha tweedie_variance_power"


@trees("xgboost.XGBClassifier", _SETTINGS)
@trees("xgboost.XGBRFClassifier", _SETTINGS)
def _classifier(model: Any) -> Trees | Opaque:
    return _wrapper(model, _CLASSES)


@regression_trees("xgboost.XGBRegressor", f"{_SETTINGS} {_REGRESSION}")
@regression_trees("xgboost.XGBRFRegressor", f"{_SETTINGS} {_REGRESSION}")
def _wrapper(model: Any, objectives: Collection[str] = _LINKS) -> Trees | Opaque:
    booster = model.get_booster()
    if hasattr(model, "best_iteration") and model.booster != "gblinear":
        booster = booster[: model.best_iteration + 1]
    real = partial(model.predict, output_margin=True)
    return _read(booster, real, objectives, model.missing)


def count_classes(booster: Any) -> int:
    """Return how many classes a native booster tells apart; 0 for a regressor."""
    learner = _configuration(booster)
    sizes = learner["learner_model_param"]
    has_classes = learner["objective"]["name"] in (*_CLASSES, "binary:hinge")
    return (
        max(int(sizes["num_class"]), 2) * has_classes * (int(sizes["num_target"]) < 2)
    )


def outputs(booster: Any, X: Any, is_raw: bool = False) -> np.ndarray:
    """Return a native booster's probabilities or numbers, from all its rounds."""
    learner = _configuration(booster)
    if learner["objective"]["name"] == "multi:softmax" and not is_raw:
        return softmax(outputs(booster, X, True), axis=1)
    if learner["gradient_booster"]["name"] == "gblinear":
        matrix = import_module("xgboost").DMatrix(X)
        return booster.predict(matrix, output_margin=is_raw)
    return booster.inplace_predict(X, predict_type="margin" if is_raw else "value")


def read_booster(booster: Any) -> Trees | Opaque:
    """Convert a native booster. It does not keep what its training took for missing."""
    return _read(booster, partial(outputs, booster, is_raw=True), _LINKS)


def trees_of(booster: dict[str, Any]) -> tuple[dict[str, Any], list[float]]:
    """Return the part of a saved booster that has its trees, and the weight of each."""
    # Dropout leaves a weight on each tree. From 3.4 on, it is saved beside them.
    dump = booster.get("gbtree", booster)["model"]
    return dump, (booster | dump).get("weight_drop") or [1.0] * len(dump["trees"])


def _configuration(booster: Any) -> dict[str, Any]:
    return json.loads(booster.save_config())["learner"]


def _read(
    booster: Any,
    real: Callable[[Any], np.ndarray],
    objectives: Collection[str],
    missing: float = np.nan,
) -> Trees | Opaque:
    learner = json.loads(booster.save_raw("json"))["learner"]
    dump, name = learner["gradient_booster"], learner["objective"]["name"]
    sizes = learner["learner_model_param"]
    if dump["name"] == "gblinear":
        return Opaque("is a linear booster. Use booster='gbtree'.")
    if name not in objectives:
        return Opaque(f"has the objective {name!r}. Use one of {tuple(objectives)}.")
    if int(sizes["num_target"]) > 1:
        return Opaque("predicts several targets. Fit a model to each.")
    gaps = []
    if not np.isnan(marker := np.float32(missing)):
        if np.isinf(marker) or "c" in learner["feature_types"]:
            return Opaque(f"has missing={missing!r}. Use NaN, with missing=nan.")
        # It compares in float32.
        ends = np.array([marker, np.nextafter(marker, np.float32("inf"))], np.float64)
        gaps.append(tuple(least_single(ends).tolist()))
    dump, weights = trees_of(dump)
    n_outputs = max(int(sizes["num_class"]), 1)
    if any(int(tree["tree_param"]["size_leaf_vector"]) > 1 for tree in dump["trees"]):
        return Opaque("has several outputs in a leaf.")
    categories, refusal = {}, _refusal
    for j in [j for j, kind in enumerate(learner["feature_types"]) if kind == "c"]:
        stored = (dump.get("cats", {}).get("enc") or {j: {"values": []}})[j]
        values = stored["values"]
        if not values or ("offsets" in stored and min(values) < 0):
            # Its codes serve only a caller who knows what they stand for.
            last = max(max(tree["categories"], default=0) for tree in dump["trees"])
            categories[j], refusal = [*range(last + 1)], _lacks_categories
            continue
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
    # Of one output, it saves the prediction and not the margin.
    start = np.resize(
        np.array(sizes["base_score"].strip("[]").split(","), "f"), n_outputs
    )
    base = start if n_outputs > 1 else LINKS[_LINKS[name]].margin(start)
    if n_outputs == 1 and _LINKS[name] == "logistic":
        # To the last digit: it takes the odds in float32.
        base = -np.log(1 / start - 1, dtype="d").astype("f")
    return Trees(
        members,
        real,
        _LINKS[name],
        "f",
        base=for_classes(base),
        categories=categories,
        gaps=gaps,
        skips_zeros=True,
        refusal=refusal,
    )


def _lacks_categories(forest: Trees, features: Rows) -> str:
    return "XGBoost does not store these categories whole, as when they are not ASCII."


def _refusal(forest: Trees, features: Rows) -> str | None:
    if sparse.issparse(features.data) and not features.data.data.all():
        return (
            "XGBoost takes a sparse matrix's zeros for missing values, but for those that "
            "it stores, as this one does. Call eliminate_zeros() on it, and refit."
        )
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
